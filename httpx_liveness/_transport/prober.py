"""Sends probes. Each is a small call of its own, on a helper thread, under the same supervisor.

A probe goes straight to a sync pool, even for an async transport, so it waits for no busy loop
and takes no connection slot, and instrumentation does not mistake it for an attempt.
"""

from __future__ import annotations

import errno
import weakref
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from .._core import verdicts
from .._core.attempt import Attempt
from .._core.call import Call
from .._core.limits import Limits
from .._core.probes import Origin, Probe, ProbeResult
from .._network.keepalive import SocketOptions, system_error
from .._network.pool import POOL_REQUEST, Lease, PoolRequest
from .._network.pools import SyncPool
from .._network.routes import CallRoutes
from .._request.info import RequestInfo
from .._runtime import clock
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock, start_thread
from .._status import EventType
from .._watchdog.monitor import Monitor
from .._watchdog.supervisor import supervisor
from .library import Library

if TYPE_CHECKING:
    from httpx import Request

    MakeProbe = Callable[[Request], Request]

_LOCAL_SHORTAGES = frozenset(
    {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL}
)
_NO_OTHER_LIMITS = dict.fromkeys(
    ("stall_timeout", "connect_timeout", "probe_interval", "heartbeat_interval"), inf
)


class Prober:
    """One transport's probes, for any thread. The lock covers the origins."""

    def __init__(
        self,
        library: Library,
        options: SocketOptions,
        make_request: MakeProbe | None,
    ) -> None:
        self._library = library
        self._pool = SyncPool(library.Limits(max_keepalive_connections=0), options)
        self.may_leave_origin = make_request is not None
        self._make_request = make_request or self._default_request
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()
        self._origins: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()

    def obtain(
        self,
        request: Request,
        info: RequestInfo,
        routes: CallRoutes,
        timeout: float,
        now: float,
        since: float,
    ) -> Probe:
        """A probe that is running or started after `since`, or else a new one."""
        with self._lock:
            probe, is_new = self._origins.setdefault(info.origin, Origin()).probe(now, since)
        if is_new and not start_thread(
            "probe", partial(self._run, probe, request, info, routes, timeout)
        ):
            probe.finish(ProbeResult(None, "not sent: no thread"), now)
        return probe

    def close(self) -> None:
        for call in supervisor.calls(self):
            call.finish(verdicts.CLOSED)

    def _default_request(self, request: Request) -> Request:
        url = request.url.copy_with(userinfo=b"", raw_path=b"/", fragment=None)
        headers = {"User-Agent": "httpx-liveness"}
        if "Host" in request.headers:
            headers["Host"] = request.headers["Host"]
        extensions = {k: v for k, v in request.extensions.items() if k == "sni_hostname"}
        return self._library.Request("HEAD", str(url), headers=headers, extensions=extensions)

    def _run(
        self, probe: Probe, request: Request, info: RequestInfo, routes: CallRoutes, timeout: float
    ) -> None:
        result = ProbeResult(None, "not sent")
        try:
            result = self._send(self._make_request(request), info, routes, timeout)
        except Exception as error:  # Only its type: a message can quote a header.
            result = ProbeResult(None, f"not sent: {type(error).__name__}")
        finally:
            probe.finish(result, clock.awake())

    def _send(
        self, request: Request, info: RequestInfo, routes: CallRoutes, timeout: float
    ) -> ProbeResult:
        limits = Limits({**_NO_OTHER_LIMITS, "max_call_seconds": timeout}, info)
        url = request.url
        route = routes.for_url(url).for_probes()
        httpcore, lease = route.httpcore, Lease(self._pool, route, fresh=True)
        call = Call(Attempt(info, lease), limits, _leave_supervisor)
        outgoing = httpcore.Request(
            request.method,
            httpcore.URL(
                scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
            ),
            headers=request.headers.raw,
            content=request.stream,
            extensions={
                **request.extensions,
                "timeout": {},
                POOL_REQUEST: PoolRequest(lease, call.attempt),
            },
        )
        call.attempt.connect_started()
        supervisor.add(Monitor(call, supervisor.ring), outgoing, (self,))
        try:
            status = self._pool.handle_request(outgoing).status
        except (httpcore.LocalProtocolError, httpcore.UnsupportedProtocol):
            raise
        except Exception as error:
            cause = system_error(error)
            if call.verdict is verdicts.CLOSED or (cause and cause.errno in _LOCAL_SHORTAGES):
                raise
            why = f"timed out (probe_timeout={timeout:g})" if call.verdict else type(error).__name__
            return ProbeResult(False, f"no response: {why}")
        finally:
            call.finish(verdicts.DRAINED)
        return ProbeResult(True, f"status {status}")


def _leave_supervisor(kind: EventType, call: Call, detail: str | None) -> None:
    if kind == "call_finished":
        supervisor.remove(call)
