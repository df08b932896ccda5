"""Sends probes. Each is a small call of its own, on a helper thread, under the same supervisor.

A probe goes straight to a sync pool, even for an async transport, so it waits for no busy loop
and takes no connection slot, and instrumentation does not mistake it for an attempt.
"""

from __future__ import annotations

import errno
import threading
import weakref
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from .. import _clock
from .._limits import Limits
from .._network.keepalive import SocketOptions, system_error
from .._network.pool import LEASE, Lease
from .._network.pools import SyncPool
from .._process import reset_after_fork, start_thread
from .._status import EventType
from .._supervision import verdicts
from .._supervision.call import Call
from .._supervision.probes import Origin, Probe, ProbeResult
from .._supervision.supervisor import supervisor
from .._supervision.watch import Watch
from .library import Library
from .routes import Routes

_LOCAL_SHORTAGES = frozenset(
    {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL}
)
_NO_OTHER_LIMITS = dict.fromkeys(
    ("stall_timeout", "connect_timeout", "probe_interval", "heartbeat_interval"), inf
)


class Prober:
    def __init__(
        self,
        library: Library,
        sync_routes: Callable[[], Routes],
        options: SocketOptions,
        make_request: Callable[[Any], Any] | None,
    ) -> None:
        self._library = library
        self._sync_routes = sync_routes
        self._pool = SyncPool(library.module.Limits(max_keepalive_connections=0), options)
        self._make_request = make_request or self._default_request
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._origins: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()

    def obtain(self, request: Any, call: Call, now: float, since: float) -> Probe:
        with self._lock:
            origin = self._origins.setdefault(call.subject.origin, Origin())
            latest = origin.latest
            if latest and (latest.result is None or latest.started_at > since):
                return latest
            probe = origin.latest = Probe(origin, now)
        if not start_thread("probe", partial(self._run, probe, request, call)):
            probe.finish(ProbeResult(None, "not sent: no thread"), now)
        return probe

    def close(self) -> None:
        for watch in supervisor.watches():
            if watch.owner is self:
                watch.call.end(verdicts.CLOSED)

    def _default_request(self, request: Any) -> Any:
        url = request.url.copy_with(userinfo=b"", raw_path=b"/", fragment=None)
        headers = {"User-Agent": "httpx-liveness"}
        if "Host" in request.headers:
            headers["Host"] = request.headers["Host"]
        extensions = {k: v for k, v in request.extensions.items() if k == "sni_hostname"}
        return self._library.module.Request(
            "HEAD", str(url), headers=headers, extensions=extensions
        )

    def _run(self, probe: Probe, request: Any, silent_call: Call) -> None:
        result = ProbeResult(None, "not sent")
        try:
            result = self._send(self._make_request(request), silent_call)
        except Exception as error:  # Only its type: a message can quote a header.
            result = ProbeResult(None, f"not sent: {type(error).__name__}")
        finally:
            probe.finish(result, _clock.awake())

    def _send(self, request: Any, silent_call: Call) -> ProbeResult:
        timeout = silent_call.limits.probe_timeout
        limits = Limits({**_NO_OTHER_LIMITS, "max_call_seconds": timeout})
        call = Call(silent_call.subject, limits, _leave_supervisor)
        url = request.url
        route = self._sync_routes().for_url(url)
        httpcore, lease = route.httpcore, Lease(self._pool, route, call, fresh=True)
        outgoing = httpcore.Request(
            request.method,
            httpcore.URL(
                scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
            ),
            headers=request.headers.raw,
            content=request.stream,
            extensions={**request.extensions, "timeout": {}, LEASE: lease},
        )
        call.begin_attempt(lease)
        call.enter("connecting")
        watch = Watch(call, _clock.awake(), supervisor.look_by, owner=self)
        supervisor.add(watch, _clock.awake() + timeout)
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
            call.end(verdicts.COMPLETED)
        return ProbeResult(True, f"status {status}")


def _leave_supervisor(kind: EventType, call: Call, detail: str | None) -> None:
    if kind == "call_finished":
        supervisor.remove(call)
