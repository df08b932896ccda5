"""What the caller asked for: its limits, its attempts and its verdict."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple, Protocol

from .._progress.bodies import SSE
from .._runtime import clock
from .._runtime.clock import Stamp
from .._runtime.process import unique_ids
from .._runtime.threads import Lock
from .._status import CallStatus, EventType
from . import endings, states, verdicts
from .attempt import Attempt
from .head import Head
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
    """Any thread may end a call or one of its attempts. Only an attempt's reader begins it.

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
        self.number = number
        """1, plus one for each resend, ours or an SDK's."""
        self.attempts: tuple[Attempt, ...] = (attempt,)
        """Oldest first."""
        self.attempt = attempt
        """The one that the caller gets. Until that is settled, the oldest that is running."""
        self.head: Head | None = None
        """The one that the caller has."""
        self.verdict: Verdict | None = None
        self.exceeded: dict[str, Verdict] = {}
        """With `enforce=False`, what would have ended the call, by setting."""
        self.on_release: Callable[[], object] | None = None
        """Set by an owner that waits without reading, so that the end of the call wakes it."""
        self._ceiling_from: float = previous._ceiling_start() if previous else self.started_at
        self._rescued_from: str | None = None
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
        before = self.state if self._endings else self._state
        state, effects = states.CALL.get((before, event), (None, ()))
        if state == "ending" and verdict:
            self._endings.append(Ending(verdict, *self._now()))
            self.verdict = self._endings[0].verdict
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
        verdict = self.verdict
        for attempt in self.attempts:
            if verdict:
                attempt.stop(verdict if attempt is self.attempt else verdicts.REPLACED)
            attempt.release()
        if wake := self.on_release:
            wake()

    def emit(self, kind: EventType, detail: str | None = None) -> None:
        if listener := self._listener:
            listener(kind, self, detail)

    # The steps of an attempt's reader.

    def start(self, *, holds: bool = False) -> None:
        """Unless it `holds` its response back, the caller gets the first attempt."""
        with self._lock:
            effects = self._advance("start_holding" if holds else "start")
        self._run(effects)

    def add(self, attempt: Attempt, detail: str, *, beside: Attempt | None = None) -> bool:
        """A resend, or a hedge `beside` a running attempt. False if it is too late for it."""
        with self._lock:
            if beside and beside.verdict:
                return False
            if effects := self._advance("hedge" if beside else "resend"):
                self.attempts += (attempt,)
                if not beside:
                    self.attempt, self.number = attempt, self.number + 1
        self._run(effects, detail)
        return bool(effects)

    def prefer(self, attempt: Attempt) -> None:
        """Cut the other attempts. Of two that ask at once, the second finds itself cut."""
        with self._lock:
            if effects := () if attempt.verdict else self._advance("prefer"):
                self._keep_only(attempt)
        self._run(effects)

    def commit(self, attempt: Attempt, seen: Verdict | None, rescued_from: str | None) -> bool:
        """Settle on the attempt that the caller gets, and cut the others.

        False if another has been chosen, the call has ended, or the attempt's verdict is no longer
        the one that was `seen` when it was chosen.
        """
        with self._lock:
            if effects := self._advance("commit") if attempt.verdict is seen else ():
                self._rescued_from = rescued_from
                self._keep_only(attempt)
        self._run(effects)
        return bool(effects)

    def _keep_only(self, attempt: Attempt) -> None:
        self.attempt = attempt
        for other in self.attempts:
            if other is not attempt:
                other.stop(verdicts.REPLACED)

    def respond(self, head: Head) -> None:
        """The headers go to the caller."""
        self.limits.headers_arrived(announce_sse=head.media == SSE)
        self.head = head
        self.emit("response_started")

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
        """If the call is committed to the attempt, it ends with it."""
        with self._lock:
            if self._state == "holding":
                if effects := self._advance("attempt_ends"):
                    attempt.stop(verdict)
                    self.attempt = next(iter(self.live_attempts), self.attempt)
            # Whoever wanted to replace it may not have seen that it has just won.
            elif attempt is self.attempt and verdict is not verdicts.REPLACED:
                effects = self._advance("attempt_ends", attempt.verdict or verdict)
            else:
                effects = ()
        self._run(effects)

    def finish(self, verdict: Verdict) -> bool:
        """End the call, whoever asks. True if this verdict is the one that stands."""
        with self._lock:
            is_first = not self._endings
            effects = self._advance("finish", verdict)
        self._run(effects)
        return is_first and self.verdict is verdict

    def abort(self, reason: object) -> bool:
        return self.finish(verdicts.aborted(self.info.host, reason))

    def close(self, reason: str | None = None) -> None:
        """The caller has no more use for the call.

        If somebody is waiting for it at this moment, that is an abort, for the `reason` given.
        Without one, nobody can be waiting any more.
        """
        if self.verdict:
            self.finish(self.verdict)
        elif reason and (self.head is None or self.attempt.stopwatch.running):
            self.abort(reason)
        else:
            verdict = endings.at_close(self.attempt, self.limits) if self.head else verdicts.CLOSED
            self.finish(verdict)

    def after_fork(self) -> None:
        """The call is the parent's to end and to report."""
        self._lock, self._listener, self.on_release = Lock(), None, None
        for attempt in self.attempts:
            attempt.lease.disown()
        self.abort("it belongs to the process that forked this one")

    # Questions.

    @property
    def live_attempts(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if not attempt.verdict]

    @property
    def ending(self) -> Ending | None:
        return self._endings[0] if self._endings else None

    @property
    def deadline(self) -> float:
        """When the ceiling is reached, by `clock.with_sleep`, unless more moves before then."""
        return self._ceiling_start() + self.limits.ceiling

    def _ceiling_start(self) -> float:
        """A default ceiling is only there to end what is stuck, so it leaves out transfers."""
        if self.limits.is_explicit("max_call_seconds"):
            return self._ceiling_from
        return self._ceiling_from + sum(map(_transfer_seconds, self.attempts))

    def _now(self) -> tuple[Stamp, float]:
        return self.attempt.stopwatch.stamp(clock.awake()), clock.with_sleep()

    def since_start(self, stamp: Stamp | None) -> float | None:
        return stamp[0] - self.attempts[0].began if stamp else None

    def status(self) -> CallStatus:
        attempt, attempts, ending = self.attempt, self.attempts, self.ending
        head, progress = attempt.head, attempt.progress
        verdict, (now, reading), now_with_sleep = ending or (None, *self._now())
        probes = None if ending else attempt.probes
        next_probe = probes.due_at(attempt) - now if probes else inf
        is_over = progress.finished or (attempt.verdict and attempt.verdict.is_whole)
        present_idle = 0.0 if is_over else reading - attempt.last_progress[1]
        longest_idle = max(progress.longest_idle, present_idle) if progress.first_output else None
        has_failed = verdict is not None and verdict.outcome not in ("completed", "closed")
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
            bytes_received=attempt.bytes_received,
            probe_active=probes is not None and probes.is_active,
            next_probe_seconds=max(0.0, next_probe) if next_probe < inf else None,
            first_output_seconds=self.since_start(progress.first_output),
            longest_idle_seconds=longest_idle,
            request_id=head.request_id if head else None,
            hedged=any(one.is_hedge for one in attempts),
            hedge_won=attempt.is_hedge and self._rescued_from is not None,
            requests_sent=sum(one.phase != "queued" for one in attempts),
            held_bytes=0 if ending else attempt.held_bytes,
            served_by=attempt.info.origin if self.head else None,
            stopped_at_length=progress.stopped_at_length,
            rescued_from=None if has_failed else self._rescued_from,
        )


def _transfer_seconds(attempt: Attempt) -> float:
    """For how long its upload moved, and then a body that is neither an answer nor frames."""
    if attempt.sending_since == inf or attempt.is_hedge:
        return 0.0
    is_download = not (attempt.info.is_model_call or attempt.progress.is_framed)
    return (attempt.last_progress if is_download else attempt.moved)[0] - attempt.sending_since
