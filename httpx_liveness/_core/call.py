"""What the caller asked for: its limits, the state of its race, and how it looks from outside."""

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
from . import causes, endings, events, verdicts
from .attempt import Attempt
from .events import Effect, Event
from .head import Head
from .limits import Limits
from .race import State, decide, no_race
from .verdicts import Verdict


class Listener(Protocol):
    """Hears a call's events, on any thread, and must neither wait nor run user code.

    It may hear `call_finished` twice, and other events after it.
    """

    def __call__(self, kind: EventType, call: Call, detail: str | None, /) -> None: ...


class Waiting(NamedTuple):
    """The time that a call has spent with no attempt running, in a queue or in a back-off."""

    earlier: float = 0.0
    """The seconds of the waits that are over."""
    since: float | None = None
    """When the present wait began, if the call is waiting."""
    explain: Callable[[], tuple[str | None, float | None]] | None = None
    """Gives the failure that it waits because of, and the seconds that are left."""

    def total(self, now: float) -> float:
        return self.earlier + (0.0 if self.since is None else max(0.0, now - self.since))


class Call:
    """Any thread may `tell` a call an event. The lock covers one step of `decide`, and no effect.

    The *owner* is the caller's thread or task. It alone writes `head` and `waiting`.
    """

    head: Head | None = None
    """The one that the caller has."""
    waiting = Waiting()
    carry_out: Callable[[Effect], None] | None = None
    """Set while the race is open. It does what the race asks, beyond cutting and cleaning up."""
    _is_cleaned_up = False

    def __init__(
        self,
        attempt: Attempt,
        limits: Limits,
        listener: Listener,
        *,
        race: State | None = None,
        number: int = 1,
        previous: Call | None = None,
        started_at: float | None = None,
    ) -> None:
        """`attempt` is the caller's own request. With a `race`, it is sent only when that says so.
        `previous` is the call that this one retries or follows by a redirect. `started_at` is read
        before the attempt is made, so that no other time in a status can exceed the call's age."""
        self.id = unique_ids.next()
        self.info = attempt.info
        self.limits = limits
        self.race = race or no_race(attempt)
        self.began = attempt.began
        self.started_at = clock.with_sleep() if started_at is None else started_at
        self.first_id: str = previous.first_id if previous else self.id
        self.exceeded: dict[str, Verdict] = {}
        """With `enforce=False`, what would have ended the call, by setting."""
        self._own_attempt = attempt
        self._first_number = number
        self._ceiling_from: float = previous._ceiling_start() if previous else self.started_at
        self._clean_ups: list[Callable[[], object]] = []
        self._listener: Listener | None = listener
        self._lock = Lock()

    def __repr__(self) -> str:
        state = self.verdict.outcome if self.verdict else "active"
        return f"<Call {self.id} {self.info.method} {self.info.origin} {state}>"

    # Steps.

    def tell(self, event: Event) -> State:
        """Take one step, and carry out its effects. Returns the state right after the step."""
        with self._lock:
            # The lock cannot keep out a signal handler that aborts the call on this same thread.
            # If one has changed the state meanwhile, the step is taken again from there. Python
            # runs handlers only at calls and when a loop goes round, so none can come between the
            # last test and the assignment.
            before = None
            while before is not self.race:
                before = self.race
                after, effects = decide(before, event, clock.awake())
            self.race = after
            carry_out = self.carry_out
        for effect in effects:
            if isinstance(effect, events.Cut):
                effect.attempt.stop(effect.verdict)
                effect.attempt.release()
            elif isinstance(effect, events.CleanUp):
                self._clean_up()
            if carry_out:
                carry_out(effect)
        return after

    def _clean_up(self) -> None:
        """Each part may run twice, so the supervisor can finish an interrupted thread's work."""
        if not (unsent := self._own_attempt).verdict:  # The call ended before its first turn.
            unsent.stop(verdicts.REPLACED)
            unsent.release()
        for clean_up in self._clean_ups:
            clean_up()
        self.emit("call_finished", self.verdict and self.verdict.message)
        self._listener, self._clean_ups, self._is_cleaned_up = None, [], True

    def at_end(self, clean_up: Callable[[], object]) -> None:
        """Have something given back when the call ends. It must be safe to do that twice."""
        self._clean_ups.append(clean_up)
        if self.verdict:  # Another thread may have cleaned up just before this was listed.
            clean_up()

    def emit(self, kind: EventType, detail: str | None = None) -> None:
        if listener := self._listener:
            listener(kind, self, detail)

    def respond(self, head: Head) -> None:
        """The headers go to the caller."""
        self.limits.headers_arrived(announce_sse=head.media == SSE)
        self.head = head
        self.emit("response_started")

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
        """If the caller has this attempt, the call ends with it.

        Otherwise its connection is cut, which wakes its reader, and that tells the race.
        """
        verdict = attempt.verdict or causes.explain(attempt, verdict, clock.awake())
        chosen = self.race.chosen
        if chosen and chosen.attempt is attempt:
            self.finish(verdict)
        else:
            attempt.stop(verdict)
            attempt.release()

    def finish(self, verdict: Verdict) -> bool:
        """End the call, whoever asks. True if this verdict is the one that stands."""
        if self._is_cleaned_up:
            return False
        ended = events.Ended(verdict, self._now())
        return self.tell(ended).end is ended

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
        elif self.head is None or self.attempt.stopwatch.running:
            self.finish(verdicts.CLOSED)  # A helper may be in a read, so the body is not judged.
        else:
            self.finish(endings.at_close(self.attempt, self.limits))

    def after_fork(self) -> None:
        """The call is the parent's to end and to report."""
        self._lock, self._listener, self.carry_out, self._clean_ups = Lock(), None, None, []
        for attempt in self.attempts:
            attempt.lease.disown()
        self.abort("it belongs to the process that forked this one")

    # Questions, for any thread.

    @property
    def verdict(self) -> Verdict | None:
        end = self.race.end
        return end.verdict if end else None

    @property
    def number(self) -> int:
        """1, plus one for each resend, ours or an SDK's."""
        return self._first_number + self.race.resends

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """Oldest first, and never empty."""
        return self.race.attempts or (self._own_attempt,)

    @property
    def attempt(self) -> Attempt:
        """The one that the caller gets. Until that is settled, the oldest that is running."""
        race = self.race
        one = race.chosen or (race.running[0] if race.running else race.kept)
        return one.attempt if one else self._own_attempt

    @property
    def live_attempts(self) -> list[Attempt]:
        return [attempt for attempt in self.race.attempts if not attempt.verdict]

    @property
    def is_waiting(self) -> bool:
        return self.waiting.since is not None

    @property
    def deadline(self) -> float:
        """When the ceiling is reached, by `clock.with_sleep`, unless more moves before then."""
        return self._ceiling_start() + self.limits.ceiling

    def _ceiling_start(self) -> float:
        """A default ceiling is only there to end what is stuck, so it leaves out transfers, and
        the waits for a queue or a back-off, which have limits of their own."""
        if self.limits.is_explicit("max_call_seconds"):
            return self._ceiling_from
        transfers = sum(map(_transfer_seconds, self.attempts))
        return self._ceiling_from + transfers + self.waiting.total(clock.awake())

    def _now(self) -> tuple[Stamp, float]:
        return self.attempt.stopwatch.stamp(clock.awake()), clock.with_sleep()

    def since_start(self, stamp: Stamp | None) -> float | None:
        return stamp[0] - self.began if stamp else None

    def status(self) -> CallStatus:
        race, attempt, waiting = self.race, self.attempt, self.waiting
        head, progress, verdict = attempt.head, attempt.progress, race.end and race.end.verdict
        (now, reading), now_with_sleep = race.end.at if race.end else self._now()
        probes = None if verdict else attempt.probes
        next_probe = probes.due_at(attempt) - now if probes else inf
        is_over = progress.finished or (attempt.verdict and attempt.verdict.is_whole)
        present_idle = 0.0 if is_over else reading - attempt.last_progress[1]
        has_failed = verdict is not None and verdict.outcome not in ("completed", "closed")
        is_waiting = waiting.since is not None and not verdict
        first_output = None if head and head.status >= 400 else progress.first_output
        longest_idle = max(progress.longest_idle, present_idle) if first_output else None
        waiting_on, wait_left = (
            waiting.explain() if is_waiting and waiting.explain else (None, None)
        )
        is_from_spare = self.head and race.chosen and race.chosen.target == "spare"
        sent = [one for one in race.attempts if one.phase != "queued"]
        refused = [one for one in sent if one.verdict and one.verdict.is_refusal]
        return CallStatus(
            call_id=self.id,
            label=self.limits.label,
            endpoint=self.info.origin + self.info.path,
            method=self.info.method,
            model=self.info.model,
            active=verdict is None,
            state=verdict.outcome if verdict else "active",
            phase="waiting" if is_waiting else attempt.phase,
            attempt=self.number,
            response_seen=head is not None,
            status_code=head.status if head else None,
            elapsed_seconds=now_with_sleep - self.started_at,
            idle_seconds=0.0 if is_waiting else max(0.0, now - attempt.last_progress[0]),
            silent_seconds=0.0 if is_waiting else max(0.0, now - attempt.heard_at),
            bytes_received=attempt.bytes_received,
            probe_active=probes is not None and probes.is_active,
            next_probe_seconds=max(0.0, next_probe) if next_probe < inf else None,
            first_output_seconds=self.since_start(first_output),
            longest_idle_seconds=longest_idle,
            request_id=head.request_id if head else None,
            hedged=race.hedges > 0,
            hedge_won=attempt.is_hedge and race.rescued_from is not None,
            requests_sent=len(sent) + race.queued_refusals,
            held_bytes=0 if verdict or is_waiting else attempt.held_bytes,
            served_by=attempt.info.origin if self.head else None,
            rescued_from=None if has_failed else race.rescued_from,
            waiting_on=waiting_on,
            wait_left_seconds=wait_left,
            waited_seconds=waiting.total(now),
            requests_refused=len(refused) + race.queued_refusals,
            served_model=attempt.info.model if is_from_spare else None,
            stopped_at_length=progress.stopped_at_length,
            hedges_sent=race.hedges,
        )


def _transfer_seconds(attempt: Attempt) -> float:
    """For how long its upload moved, and then a body that is neither an answer nor frames."""
    if attempt.sending_since == inf or attempt.is_hedge:
        return 0.0
    is_download = not (attempt.info.is_model_call or attempt.progress.is_framed)
    return (attempt.last_progress if is_download else attempt.moved)[0] - attempt.sending_since
