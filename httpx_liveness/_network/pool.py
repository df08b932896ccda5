"""The connection pool, less its waiting, which differs between sync and async.

It stands in for httpcore's pool, whose wait cannot be aborted, which shares HTTP/2 connections
although it cannot end one stream alone, and which takes a connection back before the call on it
knows that it is over. Here a connection belongs to one lease until that is released, so a late
abort finds nothing to cut. No step depends on the number of calls in flight.

It also keeps a connection whose response was closed at its answer's last frame, once the rest of
the body has been drained. The stock transport closes those, so it never meets the servers that
close after each stream without saying so. To be as safe, the pool lends a drained connection only
when its origin is known to leave them open. It finds that out by keeping one unused, on trial.
"""

from __future__ import annotations

import math
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .._runtime import clock
from .._runtime.memory import recall
from .._runtime.process import reset_after_fork
from .._runtime.threads import Lock
from .._typing import PoolLimits
from .keepalive import SocketOptions
from .stock import Core, Route, StandIn
from .wire import Observer, Wire

if TYPE_CHECKING:
    import httpcore

POOL_REQUEST = "httpx_liveness.pool_request"
"""The request extension that carries a `PoolRequest` through the stock transport to the pool."""

TRIAL_SECONDS = 2.0
"""How long a drained connection must stay open, unused, before its origin's are lent."""


class OriginRecord:
    """What the process knows of one origin's drained connections. Each flag is only ever set."""

    has_left_one_open = False
    has_dropped_one = False
    """Whether one failed a request, which overrules any trial."""

    def after_fork(self) -> None:
        """What the parent has learnt holds for its child too."""


class Key(NamedTuple):
    """Which requests a connection can serve."""

    origin: tuple[bytes, bytes, int]
    route: object
    loop: object


@dataclass(eq=False)
class Connection:
    """httpcore's connection, on a wire of ours. Only the pool writes to it, under its lock."""

    key: Key
    core: Core
    wire: Wire
    was_drained: bool = False
    """Whether its last response was closed before its end, so that stock would not reuse it."""

    @property
    def record(self) -> OriginRecord:
        return recall(OriginRecord, self.key.origin)

    @property
    def is_stale(self) -> bool:
        """For an idle one. httpcore does not look whether an HTTP/2 server has said goodbye."""
        has_news = self.wire.is_http2 and self.wire.get_extra_info("is_readable")
        return bool(has_news) or self.core.has_expired()

    def discard(self, *, reset: bool = False) -> None:
        self.wire.report_to(None)
        self.wire.cut(reset=reset)


class Lease:
    """One attempt's claim on the pool: first a place in the queue, then a connection.

    It has no lock. The owner publishes what it takes and then reads `is_released`; `release`, on
    any thread, sets that and then reads what was published. So one of them sees the other.
    """

    def __init__(self, pool: Pool, route: Route, *, fresh: bool = False) -> None:
        """`fresh` asks for a connection that has not been used."""
        self.route = route
        self.fresh = fresh
        self.is_released = False
        self._pool: Pool | None = pool
        self._connection: Connection | None = None
        self._wake: Callable[[], object] | None = None

    @property
    def wire(self) -> Wire | None:
        connection = self._connection
        return connection.wire if connection else None

    def on_change(self, wake: Callable[[], object] | None) -> None:
        """`wake` tells the owner that the lease may have been granted or released."""
        self._wake = wake

    def wake(self) -> None:
        if wake := self._wake:
            wake()

    def take_free_slot(self, give_up: Callable[[], None] | None = None) -> bool:
        """Take a slot only if that needs no wait, as a hedge does.

        With `give_up`, the slot is only borrowed. When another lease has to wait for one, the pool
        may call `give_up`: once, outside its lock, and on any thread. It releases this lease.
        """
        return self._pool is not None and self._pool.grant_at_once(self, give_up)

    def keep_slot(self) -> None:
        """Make a borrowed slot this lease's own, once its hedge is the call's only attempt."""
        if pool := self._pool:
            pool.let_keep(self)

    def note_http2(self) -> None:
        if pool := self._pool:
            pool.widen_for_http2()

    def attach(self, connection: Connection) -> None:
        previous, self._connection = self._connection, connection
        if previous:
            previous.discard()
        if self.is_released:
            self.release(reset=True)

    def release(self, *, reuse: bool = False, reset: bool = False) -> None:
        """The connection is cut, unless `reuse` says that its response was all read."""
        self.is_released = True
        if reuse:
            self._connection = None
        elif connection := self._connection:
            connection.discard(reset=reset)
        if pool := self._pool:
            pool.take_back(self, reuse=reuse)
        self.wake()

    def start_draining(self) -> DrainingConnection | None:
        """Give up the slot, and take the connection out of the reach of a release."""
        connection, self._connection = self._connection, None
        if connection is None or (pool := self._pool) is None:
            return None
        draining = pool.start_draining(connection)
        self.release()
        return draining

    def hand_over(self) -> None:
        """After an upgrade, the connection is the response's to close. It takes no slot."""
        if connection := self._connection:
            connection.wire.report_to(None)
        self._connection = None
        self.release()

    def disown(self) -> None:
        """In a forked child: the slot and the connection are the parent's."""
        self._pool = self._connection = self._wake = None


class DrainingConnection(NamedTuple):
    """A connection whose response has yet to end, and which no call is waiting for."""

    pool: Pool
    connection: Connection

    def release(self, *, reuse: bool) -> None:
        self.pool.finish_draining(self.connection, reuse=reuse)


class PoolRequest(NamedTuple):
    """What the pool needs to know of an attempt."""

    lease: Lease
    observer: Observer
    trace: object = None
    """An httpcore callback through which the observer follows a new connection."""
    on_response: Callable[[httpcore.Response], None] = lambda response: None
    on_error: Callable[[], None] = lambda: None
    """May raise a better error. Instrumentation of the stock transport sees that one."""
    caller_traces: bool = False
    has_small_body: bool = False
    """Whether the request's body is at hand, not empty, and cheap to copy."""


class Pool(StandIn):
    """Any thread may use it. The lock covers the collections.

    A signal handler can come back in, under the lock, to release a lease. So each change is one
    step on one of them, and a connection is taken by `pop`, at which only one taker can succeed.
    """

    http2_factor = 1
    """What the limit on connections is multiplied by, once a server has agreed to HTTP/2."""

    def __init__(self, limits: PoolLimits, options: SocketOptions) -> None:
        self._options = options
        self._max = self._max_as_given = _or_unlimited(limits.max_connections)
        self._max_idle = _or_unlimited(limits.max_keepalive_connections)
        self._expiry = _or_unlimited(limits.keepalive_expiry)
        self._wires: weakref.WeakSet[Wire] = weakref.WeakSet()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        for wire in list(self._wires):
            wire.disown()
        self._wires = weakref.WeakSet()
        self._lock = Lock()
        self._holders: set[Lease] = set()
        self._borrowers: dict[Lease, Callable[[], None]] = {}  # Holders, and their `give_up`.
        self._in_use: dict[Lease, Connection] = {}
        self._queue: OrderedDict[Lease, None] = OrderedDict()
        self._unwoken: set[Lease] = set()
        self._idle: dict[Connection, float] = {}  # With the time it came back. Oldest first.
        self._draining: dict[Connection, float] = {}
        self._on_trial: dict[Connection, float] = {}  # One for each origin, at most.
        self._unused = (self._draining, self._on_trial, self._idle)  # In the order they give way.

    @property
    def connections(self) -> list[Core]:
        """As httpcore's pool has it."""
        groups = (self._in_use.values(), *self._unused)
        return [connection.core for group in groups for connection in list(group)]

    # Slots.

    def grant_at_once(self, lease: Lease, give_up: Callable[[], None] | None = None) -> bool:
        with self._lock:
            if len(self._holders) < self._max and not self._queue:
                self._holders.add(lease)
                if give_up:
                    self._borrowers[lease] = give_up
            return lease in self._holders

    def widen_for_http2(self) -> None:
        self._max = self._max_as_given * self.http2_factor
        if self._queue:
            self._grant()

    def let_keep(self, lease: Lease) -> None:
        self._borrowers.pop(lease, None)

    def _claim(self, lease: Lease) -> None:
        if not self.grant_at_once(lease):
            with self._lock:
                self._queue[lease] = None
            if self._must_wait(lease):
                self._reclaim_a_slot()
        if lease.is_released:
            self.take_back(lease)

    def _reclaim_a_slot(self) -> None:
        """Have the newest borrower give up its slot, since it has the least to lose."""
        for borrower in reversed(list(self._borrowers)):
            if give_up := self._borrowers.pop(borrower, None):
                give_up()
                if borrower.is_released:  # If not, its hedge has only just won, and stays.
                    return

    def _must_wait(self, lease: Lease) -> bool:
        if lease not in self._holders:
            self._grant()
        return lease not in self._holders and not lease.is_released

    def _grant(self) -> None:
        with self._lock:
            while len(self._holders) < self._max and (waiter := self._first_in_queue()):
                self._unwoken.add(waiter)
                self._holders.add(waiter)
                self._queue.pop(waiter, None)
                if waiter.is_released:
                    self._holders.discard(waiter)
        for waiter in self._unwoken.copy():
            waiter.wake()
            self._unwoken.discard(waiter)

    def _first_in_queue(self) -> Lease | None:
        # Not `next(iter(...))`: a signal handler could change the queue between those two calls.
        for lease in self._queue:
            return lease
        return None

    def take_back(self, lease: Lease, *, reuse: bool = False) -> None:
        with self._lock:
            self._queue.pop(lease, None)
            self._holders.discard(lease)
            self._borrowers.pop(lease, None)
            connection = self._in_use.pop(lease, None)
            if connection and reuse and connection.core.is_available():
                connection.wire.report_to(None)
                connection.was_drained = False
                self._idle[connection], connection = clock.awake(), None
        if connection and reuse:
            connection.discard()
        if self._queue or self._unwoken:
            self._grant()
        self._trim()

    # Connections that are being drained. They take no slot, and go first when room is short.

    def start_draining(self, connection: Connection) -> DrainingConnection:
        connection.wire.report_to(None)
        with self._lock:
            self._draining[connection] = clock.awake()
        return DrainingConnection(self, connection)

    def finish_draining(self, connection: Connection, *, reuse: bool) -> None:
        record, origin = connection.record, connection.key.origin
        with self._lock:
            if not self._take(self._draining, connection):  # The pool has cut it, to make room.
                return
            if reuse and not record.has_dropped_one and connection.core.is_available():
                connection.was_drained = True
                # HTTP/2 needs no trial, since the stock transport keeps those connections too.
                if record.has_left_one_open or connection.wire.is_http2:
                    self._idle[connection] = clock.awake()
                    return
                if all(other.key.origin != origin for other in list(self._on_trial)):
                    self._on_trial[connection] = clock.awake()
                    return
        connection.discard(reset=not reuse)  # Only a reset stops a server that is still writing.

    def _end_trials(self) -> None:
        """Judge each connection that has been on trial for long enough."""
        for connection, since in self._on_trial.copy().items():
            if clock.awake() - since >= TRIAL_SECONDS and self._take(self._on_trial, connection):
                # A server has nothing to say on an idle connection, except that it has closed it.
                if connection.wire.is_stranded or connection.wire.get_extra_info("is_readable"):
                    connection.discard()
                else:
                    connection.record.has_left_one_open = True
                    self._idle[connection] = clock.awake()

    # Connections.

    def _checkout(
        self,
        pool_request: PoolRequest,
        request: httpcore.Request,
        place: object,
        new_wire: Callable[[], Wire],
    ) -> Connection:
        """Give the lease a connection, in place of any that turned out to be unusable.

        `place` is the event loop, if any. A connection cannot move to another.
        """
        lease, observer, trace = pool_request.lease, pool_request.observer, pool_request.trace
        origin = request.url.origin
        key = Key((origin.scheme, origin.host, origin.port), lease.route.pool, place)
        if self._must_wait(lease):
            raise lease.route.httpcore.PoolTimeout()
        self._end_trials()
        while not lease.is_released:
            idle = None if lease.fresh else self._take_idle(key)
            connection = idle or self._new_connection(key, lease.route, origin, new_wire())
            connection.wire.report_to(observer)
            self._in_use[lease] = connection
            lease.attach(connection)
            self._trim()
            if not (lease.is_released or (idle and idle.is_stale)):
                # Tracing costs a small request 5%, and a reused HTTP/1.1 connection can do without.
                if not idle or idle.wire.is_http2:
                    request.extensions["trace"] = trace
                else:
                    observer.send_started()
                    if pool_request.has_small_body:
                        idle.wire.join_next_two_writes()
                return connection
        raise lease.route.httpcore.ConnectError("The call has ended")

    def _note_drop(self, lease: Lease, connection: Connection) -> None:
        """The server has dropped `connection` before any response.

        It may have acted on the request, so this call fails. No later call should fail on a
        connection that the stock transport would not have had, so cut the idle ones of that kind.
        """
        if lease.is_released:  # It was we who cut it.
            return
        origin = connection.key.origin
        if connection.was_drained:
            connection.record.has_dropped_one = True
        if connection.was_drained or connection.wire.is_http2:
            for other in list(self._idle):
                is_alike = other.was_drained or other.wire.is_http2
                if other.key.origin == origin and is_alike and self._take(self._idle, other):
                    other.discard()

    def _new_connection(
        self, key: Key, route: Route, origin: httpcore.Origin, wire: Wire
    ) -> Connection:
        with self._lock:
            self._wires.add(wire)
        for unused in self._unused:
            for connection in list(unused):
                if connection.wire.is_stranded and self._take(unused, connection):
                    connection.discard()
        return Connection(key, route.connection(origin, wire), wire)

    def _take(self, unused: dict[Connection, float], connection: Connection) -> bool:
        with self._lock:
            return unused.pop(connection, None) is not None

    def _take_idle(self, key: Key) -> Connection | None:
        for connection in reversed(list(self._idle)):
            if connection.key == key and self._take(self._idle, connection):
                return connection
        return None

    def _trim(self) -> None:
        """Cut the unused connections that have expired, or for which there is no room."""
        self._end_trials()  # First, or a call that outlasts the expiry would spoil every trial.
        room = min(self._max_idle, self._max - len(self._in_use))
        for unused in filter(None, self._unused):
            for connection, since in unused.copy().items():
                has_room = sum(map(len, self._unused)) <= room
                if has_room and clock.awake() - since <= self._expiry:
                    break
                if self._take(unused, connection):
                    connection.discard()

    def _cut_all(self) -> list[Wire]:
        with self._lock:
            wires = list(self._wires)  # First, since `_wires` holds the idle ones only weakly.
            for unused in self._unused:
                unused.clear()
        for wire in wires:
            wire.cut()
        return wires


def _or_unlimited(limit: float | None) -> float:
    return math.inf if limit is None else limit
