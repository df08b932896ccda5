"""What the calls of one transport share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._network.keepalive import SocketOptions
from .._network.pool import Pool
from .._progress.readings import IsProgress
from .._reporting.reporter import Reporter
from .._settings import Precedence
from .._supervision.breaker import Breaker
from .._supervision.call import Call
from .library import Library
from .prober import Prober
from .retries import Chains
from .routes import Routes

if TYPE_CHECKING:
    from .hedge_request import MakeHedge


@dataclass(eq=False, repr=False)
class Shared:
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

    def note_newest(self, call: Call) -> None:
        self.newest = call
