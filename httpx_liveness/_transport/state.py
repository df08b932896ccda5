"""What the calls of one transport share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._core.call import Call
from .._network.keepalive import SocketOptions
from .._network.pool import Pool
from .._network.routes import Routes
from .._policy.breaker import Breaker
from .._policy.precedence import Precedence
from .._progress.readings import IsProgress
from .._reporting.reporter import Reporter
from .library import Library
from .prober import Prober
from .retries import Chains

if TYPE_CHECKING:
    from .hedge_request import MakeHedge


@dataclass(eq=False, repr=False)
class TransportState:
    """Any thread may use each part. It is also the group that the supervisor lists them in."""

    library: Library
    precedence: Precedence
    is_unix: bool
    keeps_timeouts: bool
    is_progress: IsProgress | None
    make_hedge: MakeHedge | None
    options: SocketOptions
    pool: Pool
    routes: Routes
    prober: Prober
    reporter: Reporter
    breaker: Breaker
    chains: Chains
    newest: Call | None = None
