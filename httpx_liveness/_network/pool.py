"""The connection pool, less its waiting, which differs between sync and async.

It stands in for httpcore's pool, whose wait cannot be aborted, which shares HTTP/2 connections
although it cannot end one stream alone, and which takes a connection back before the call on it
knows that it is over. Here a connection belongs to one lease until that is released, once, so
a late abort finds nothing to cut. No step depends on the number of calls in flight.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .. import _clock
from .._process import reset_after_fork
from .keepalive import SocketOptions
from .stock import Route
from .wire import Observer, Wire

LEASE = "httpx_liveness.lease"
"""The request extension that carries a lease through the stock transport to the pool."""


class Connection:
    __slots__ = ("core", "idle_since", "key", "wire")

    def __init__(self, key: object, core: Any, wire: Wire) -> None:
        self.key = key
        self.core = core
        self.wire = wire
        self.idle_since = 0.0


class Lease:
    """One attempt's claim on the pool: first a place in the queue, then a connection."""

    def __init__(
        self,
        pool: Pool,
        route: Route,
        observer: Observer,
        *,
        trace: object = None,
        fresh: bool = False,
    ) -> None:
        """`trace` is an httpcore callback through which the observer follows a new connection."""
        self.trace = trace
        self.pool = pool
        self.route = route
        self.observer: Observer | None = observer
        self.fresh = fresh
        self.granted = False
        self.released = False
        self.connection: Connection | None = None
        self.wake: Callable[[], object] | None = None
        """Tells the owner that the lease was granted or released."""

    @property
    def wire(self) -> Wire | None:
        connection = self.connection
        return connection.wire if connection else None


class Pool:
    def __init__(self, limits: Any, options: SocketOptions) -> None:
        self._options = options
        self._max = _or_unlimited(limits.max_connections)
        self._max_idle = _or_unlimited(limits.max_keepalive_connections)
        self._expiry = _or_unlimited(limits.keepalive_expiry)
        self._wires: weakref.WeakSet[Wire] = weakref.WeakSet()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        for wire in list(self._wires):
            wire.disown()
        self._wires = weakref.WeakSet()
        self._lock = threading.RLock()
        self._holders: set[Lease] = set()
        self._queue: OrderedDict[Lease, None] = OrderedDict()
        self._idle: list[Connection] = []  # Oldest first.

    def _claim(self, lease: Lease) -> bool:
        """True if there is nothing to wait for. Otherwise the lease is in the queue."""
        with self._lock:
            if len(self._holders) < self._max and not lease.released:
                self._holders.add(lease)
                lease.granted = True
            elif not lease.released:
                self._queue[lease] = None
            return lease.granted or lease.released

    def _checkout(
        self, lease: Lease, request: Any, place: object, new_wire: Callable[[], Wire]
    ) -> Connection:
        """Give the lease a connection, in place of any that turned out to be unusable.

        `place` is the event loop, if any. A connection cannot move to another.
        """
        origin = request.url.origin
        key = (origin.scheme, origin.host, origin.port, place)
        while True:
            with self._lock:
                if lease.released:
                    raise lease.route.httpcore.ConnectError("The call has ended")
                if not lease.granted:
                    raise lease.route.httpcore.PoolTimeout()
                unusable = [lease.connection] if lease.connection else []
                connection = None if lease.fresh else self._take_idle(key)
                is_new = connection is None
                if connection is None:
                    wire = new_wire()
                    self._wires.add(wire)
                    connection = Connection(key, lease.route.connection(origin, wire), wire)
                connection.wire.observer = lease.observer
                lease.connection = connection
                unusable += self._take_surplus()
            for other in unusable:
                _discard(other)
            if is_new or not connection.core.has_expired():
                break
        # Tracing costs a small request 5%, and a reused HTTP/1.1 connection can do without.
        if is_new or connection.wire.is_http2:
            request.extensions["trace"] = lease.trace
        elif observer := lease.observer:
            observer.enter("sending")
        return connection

    def _take_idle(self, key: object) -> Connection | None:
        for index in reversed(range(len(self._idle))):
            if self._idle[index].key == key:
                return self._idle.pop(index)
        return None

    def _take_surplus(self) -> list[Connection]:
        idle, surplus = self._idle, []
        room = min(self._max_idle, self._max - len(self._holders))
        while idle and (len(idle) > room or _clock.awake() - idle[0].idle_since > self._expiry):
            surplus.append(idle.pop(0))
        return surplus

    def release(self, lease: Lease, *, reuse: bool = False, reset: bool = False) -> None:
        """From any thread. The connection is cut, unless `reuse` says its response was all read."""
        with self._lock:
            if lease.released:
                return
            lease.released = True
            self._queue.pop(lease, None)
            self._holders.discard(lease)
            connection, surplus = lease.connection, []
            if connection and reuse:
                lease.connection = connection.wire.observer = None
                if connection.core.is_idle() and connection.core.is_available():
                    connection.idle_since = _clock.awake()
                    self._idle.append(connection)
                    connection, surplus = None, self._take_surplus()
            to_wake = [lease.wake]
            lease.wake = lease.observer = lease.trace = None
            while self._queue and len(self._holders) < self._max:
                waiter = self._queue.popitem(last=False)[0]
                self._holders.add(waiter)
                waiter.granted = True
                to_wake.append(waiter.wake)
        if connection:
            _discard(connection, reset=reset)
        for other in surplus:
            _discard(other)
        for wake in filter(None, to_wake):
            wake()

    def hand_over(self, lease: Lease) -> None:
        """After an upgrade, the connection is the response's to close. It takes no slot."""
        with self._lock:
            if lease.connection and not lease.released:
                lease.connection.wire.observer = None
                lease.connection = None

    def _cut_all(self) -> list[Wire]:
        with self._lock:
            wires = list(self._wires)  # First: the list may be all that keeps an idle one alive.
            self._idle.clear()
        for wire in wires:
            wire.cut()
        return wires


def _discard(connection: Connection, *, reset: bool = False) -> None:
    connection.wire.observer = None
    connection.wire.cut(reset=reset)


def _or_unlimited(limit: float | None) -> float:
    return math.inf if limit is None else limit
