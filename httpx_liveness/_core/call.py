"""What the caller asked for: its limits, its attempts, its verdict and its status."""

from __future__ import annotations

from math import inf
from typing import NamedTuple, Protocol

from .._progress.bodies import SSE
from .._runtime import clock
from .._runtime.clock import Stamp
from .._runtime.process import unique_ids
from .._runtime.threads import Lock
from .._status import CallStatus, EventType
from .._text import seconds
from . import states, verdicts
from .attempt import Attempt, Head
from .limits import Limits
from .states import CallEffect, CallEvent, CallState
from .verdicts import Verdict


class Listener(Protocol):
    """Hears a call's events, on any thread, and must neither wait nor run user code.

    It may hear `call_finished` twice, and other events after it.
    """

    def __call__(self, kind: EventType, call: Call, detail: str | None, /) -> None: ...


class Ending(NamedTuple):
    """A verdict, and when it came."""

    verdict: Verdict
    stamp: Stamp
    at_with_sleep: float


class Call:
    """Any thread may end a call or one of its attempts. Only an attempt's owner begins it.

    The lock covers a step through `states.CALL`, with the fields that change in that step. It
    cannot keep out a signal handler that aborts on the same thread. So verdicts are only ever
    appended to a list, where the first one stands, and outranks any state that is stored later.
    """

    def __init__(
        self,
        attempt: Attempt,
        limits: Limits,
        listener: Listener,
        *,
        number: int = 1,
        previous: Call | None = None,
    ) -> None:
        """`previous` is the call that this one retries or follows by a redirect."""
        self.id = unique_ids.next()
        self.info = attempt.info
        self.limits = limits
        self.started_at = clock.with_sleep()
        self.first_id: str = previous.first_id if previous else self.id
        self.ceiling_from: float = previous.ceiling_from if previous else self.started_at
        self.attempt = attempt
        """The one that the caller gets, unless a hedge wins."""
        self.hedge: Attempt | None = None
        self.exceeded: dict[str, Verdict] = {}
        """With `enforce=False`, what would have ended the call, by setting."""
        self.head: Head | None = None
        """The one that the caller has, which a reconnect does not take back."""
        self.reconnects = 0
        self._first_number = number
        self._began = clock.awake()
        self._earlier_bytes = 0
        self._loser: Attempt | None = None
        self._state: CallState = "new"
        self._endings: list[Ending] = []
        self._listener: Listener | None = listener
        self._lock = Lock()

    def __repr__(self) -> str:
        return f"<Call {self.id} {self.info.method} {self.info.origin} {self.state}>"

    # The table.

    @property
    def state(self) -> CallState:
        return "ending" if self._endings and self._state != "ended" else self._state

    def _advance(self, event: CallEvent, verdict: Verdict | None = None) -> tuple[CallEffect, ...]:
        """Under the lock. Returns the effects, of which an event that came too late has none."""
        state, effects = states.CALL.get((self.state, event), (None, ()))
        if state == "ending" and verdict:
            self._endings.append(Ending(verdict, *self._now()))
        self._state = state or self._state
        return effects

    def _run(self, effects: tuple[CallEffect, ...], detail: str | None = None) -> None:
        for effect in effects:
            if effect == "release":
                self._release()
            elif effect == "confirm":
                with self._lock:
                    self._advance("cleaned_up")
                self._listener = None
            elif effect == "call_finished":
                self.emit(effect, self._endings[0].verdict.message)
            else:
                self.emit(effect, detail)

    def _release(self) -> None:
        for attempt in filter(None, (self.attempt, self.hedge, self._loser)):
            if verdict := self.verdict:
                attempt.stop(verdict if attempt is self.attempt else verdicts.DROPPED)
            attempt.release()

    def emit(self, kind: EventType, detail: str | None = None) -> None:
        if listener := self._listener:
            listener(kind, self, detail)

    # The owner's steps.

    def start(self) -> None:
        with self._lock:
            effects = self._advance("start")
        self._run(effects)

    def respond(self) -> None:
        """The attempt's headers go to the caller."""
        head = self.attempt.head
        assert head is not None
        was_unbounded = self.limits.first_progress == inf
        self.limits.headers_arrived(announce_sse=head.media == SSE)
        if was_unbounded and self.limits.first_progress < inf:
            self.attempt.restart_clock()  # A limit that begins now counts from now.
        self.head = head
        self.emit("response_started")

    def reconnect(self, attempt: Attempt, cause: str) -> bool:
        """Put `attempt` in the place of one that was dropped. False if the call has ended."""
        with self._lock:
            if effects := self._advance("reconnect"):
                self._earlier_bytes += self.attempt.bytes_received
                self.reconnects += 1
                self.attempt = attempt
        self._run(effects, cause)
        return bool(effects)

    def report_first(self, first: Attempt, *, is_good: bool) -> bool:
        """The first attempt of a race has shown what it is worth. True if the hedge has won, or
        still may."""
        with self._lock:
            effects = self._advance("first_wins" if is_good else "first_falters")
            if effects and self.hedge:
                self.hedge.stop(verdicts.DROPPED)
            is_open = self.state in ("racing", "rescuing") or self.attempt is not first
        self._run(effects)
        return is_open

    # The steps of the hedge's owner.

    def add_hedge(self, first: Attempt, hedge: Attempt) -> bool:
        """False if it is too late for one."""
        with self._lock:
            if effects := self._advance("hedge") if self.attempt is first else ():
                self.hedge = hedge
        waited = seconds(clock.awake() - first.moved[0])
        self._run(effects, f"no output after {waited}, so a second attempt to {hedge.info.host}")
        return bool(effects)

    def prefer_hedge(self) -> bool:
        """False if the first attempt has won, or the call has ended."""
        with self._lock:
            effects = self._advance("hedge_wins")
            if effects and self.hedge:
                self._loser, self.attempt = self.attempt, self.hedge
                self._loser.stop(verdicts.DROPPED)
        self._run(effects)
        return bool(effects)

    # Anybody's steps.

    def enforce(self, verdict: Verdict, attempt: Attempt | None = None) -> None:
        """A limit has been reached: the attempt's, or else the call's."""
        if not self.limits.enforce:
            if self.exceeded.setdefault(verdict.setting or "", verdict) is verdict:
                self.emit("limit_exceeded", verdict.message)
        elif attempt:
            self.end_attempt(attempt, verdict)
        else:
            self.finish(verdict)

    def end_attempt(self, attempt: Attempt, verdict: Verdict) -> None:
        """The call ends with it, unless another attempt may take its place."""
        is_curable = self.limits.reconnects and not self.has_given_progress
        with self._lock:
            if attempt is self.attempt:
                effects = self._advance("drop" if is_curable else "fail", verdict)
            else:
                effects = self._advance("drop_hedge") if attempt is self.hedge else ()
            if effects:
                attempt.stop(verdict)
        self._run(effects)

    def finish(self, verdict: Verdict) -> bool:
        """End the call, whoever asks. True if this verdict is the one that stands."""
        if not (verdict.is_whole or self._endings):
            self.catch_up(only_if_quick=True)  # For the breaker, and the last event's times.
        with self._lock:
            is_first = not self._endings
            effects = self._advance("finish", verdict)
        self._run(effects)
        return is_first and self.verdict is verdict

    def abort(self, reason: object) -> bool:
        return self.finish(verdicts.aborted(self.info.host, reason))

    def close(self, reason: str, *, is_stranger: bool = False) -> None:
        """The caller has no more use for the call. Under somebody who does, that is an abort."""
        if self.verdict:
            self.finish(self.verdict)
        elif self.head is None or self.attempt.stopwatch.running:
            self.abort(reason)
        else:
            self.give_up(verdicts.aborted(self.info.host, reason) if is_stranger else None)

    def give_up(self, verdict: Verdict | None = None) -> None:
        """End a call that nobody is reading. With the whole answer delivered, it is complete."""
        attempt = self.attempt
        attempt.catch_up()
        if attempt.head and attempt.progress and not attempt.is_holding:
            if attempt.bytes_received == attempt.head.length:
                verdict = verdicts.DRAINED
            elif attempt.progress.answered:
                verdict = verdicts.ANSWERED
        self.finish(verdict or verdicts.CLOSED)

    def after_fork(self) -> None:
        """The call is the parent's to end and to report."""
        self._lock, self._listener = Lock(), None
        for attempt in filter(None, (self.attempt, self.hedge, self._loser)):
            attempt.after_fork()
        self.abort("it belongs to the process that forked this one")

    # Questions. Those about progress are answered as of the last `catch_up`.

    def catch_up(self, *, only_if_quick: bool = False) -> bool:
        return self.attempt.catch_up(only_if_quick=only_if_quick)

    @property
    def live_attempts(self) -> list[Attempt]:
        attempts = dict.fromkeys((self.attempt, self.hedge))
        return [attempt for attempt in attempts if attempt and not attempt.verdict]

    @property
    def has_given_progress(self) -> bool:
        """Whether the caller may have had some. After that, nothing can be sent again."""
        return self.head is not None and self.attempt.has_progressed

    @property
    def ending(self) -> Ending | None:
        return self._endings[0] if self._endings else None

    @property
    def verdict(self) -> Verdict | None:
        return self._endings[0].verdict if self._endings else None

    @property
    def number(self) -> int:
        return self._first_number + self.reconnects

    @property
    def bytes_received(self) -> int:
        return self._earlier_bytes + self.attempt.bytes_received

    @property
    def status_code(self) -> int | None:
        return self.head.status if self.head else None

    @property
    def first_progress_seconds(self) -> float | None:
        progress = self.attempt.progress
        return self._since_start(progress.first) if progress else None

    def _since_start(self, stamp: Stamp | None) -> float | None:
        return stamp[0] - self._began if stamp else None

    def _now(self) -> tuple[Stamp, float]:
        return self.attempt.stopwatch.stamp(clock.awake()), clock.with_sleep()

    def fresh_status(self) -> CallStatus:
        self.catch_up()
        return self.status()

    def status(self) -> CallStatus:
        attempt, ending = self.attempt, self.ending
        verdict, (now, reading), now_with_sleep = ending or (None, *self._now())
        head = attempt.head or self.head
        probes = None if ending else attempt.probes
        next_probe = probes.due_at(attempt) - now if probes else inf
        return CallStatus(
            call_id=self.id,
            label=self.limits.label,
            endpoint=self.info.origin + self.info.path,
            method=self.info.method,
            model=self.info.model,
            active=verdict is None,
            state=verdict.outcome if verdict else "active",
            phase=attempt.phase,
            attempt=self.number,
            response_seen=head is not None,
            status_code=head.status if head else None,
            elapsed_seconds=now_with_sleep - self.started_at,
            idle_seconds=max(0.0, now - attempt.last_progress[0]),
            silent_seconds=max(0.0, now - attempt.heard_at),
            bytes_received=self.bytes_received,
            probe_active=probes is not None and probes.is_active,
            next_probe_seconds=max(0.0, next_probe) if next_probe < inf else None,
            first_output_seconds=self._since_start(attempt.first_output),
            longest_idle_seconds=attempt.longest_idle(reading),
            request_id=head.request_id if head else None,
            hedged=self.hedge is not None,
            hedge_won=self._loser is not None,
        )
