"""Runs a held call's race: turns what happens into events, and carries out the effects.

What to send and to hand over is for `_core/race.py` to decide, and the I/O is for the shells.

Three kinds of thread or task come here:

- The *owner* is the caller's. It takes the `steps`, and reads an attempt that runs alone.
- A *helper* reads a hedge, or runs `hedge=`. Under `hold_seconds`, helpers read every attempt.
- The *supervisor* looks for silence, and brings the turns that a call has had to wait for.

Any of them may be the one that carries out an effect, so no effect waits or runs user code.
"""

from __future__ import annotations

import contextvars
import functools
import logging
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import Generic, TypeVar

from .._core import causes, events, release, verdicts
from .._core.attempt import Attempt
from .._core.back_off import random_jitter
from .._core.call import Call, Waiting
from .._core.events import Effect, Target
from .._core.verdicts import Verdict
from .._policy.pace import pace_of
from .._queue.place import Place, Turn
from .._runtime import clock
from .._text import seconds
from .body import BodyBase, Holder
from .exchange import Exchange
from .hedging import Hedging
from .requests import Outgoing

_UNDER_WAY = 5.0
"""An attempt that has lasted this long will hardly be refused, so its call has stopped waiting."""
_SUSPECT_HOLD = 60.0

BodyT = TypeVar("BodyT", bound=BodyBase)

logger = logging.getLogger("httpx_liveness")


class Shell(ABC, Generic[BodyT]):
    """What only the sync or the async side can do. Any thread may ask, and none of it waits."""

    @abstractmethod
    def new_body(self, attempt: Attempt, outgoing: Outgoing, holder: Holder | None) -> BodyT: ...

    @abstractmethod
    def wake_owner(self) -> None: ...

    @abstractmethod
    def start_helper(self, context: contextvars.Context, job: BodyT | Callable[[], None]) -> bool:
        """Have a new thread or task read the body ahead, or call the function. False if there is
        no thread to be had, or the loop is closed."""

    @abstractmethod
    def after_readers_catch_up(self, function: Callable[[], None]) -> None:
        """Call the function once the attempts' readers have seen all that has arrived so far."""


class Recovery(Generic[BodyT]):
    """It has no lock. The race's state is the call's, and each entry of the dicts here is written
    before the step that makes its attempt known to other threads."""

    _owner_waits = False
    _has_said_waiting = False
    _last_failure: Verdict | None = None
    _why_resent = ""

    def __init__(self, exchange: Exchange, shell: Shell[BodyT]) -> None:
        self._shell = shell
        self._monitor, self._call = exchange.monitor, exchange.call
        self._policy = exchange.call.race.policy
        self._requests = exchange.requests
        self._read_timeout = exchange.read_timeout
        self._context = contextvars.copy_context()
        self._hedging: Hedging | None = None
        if self._policy.max_hedges:
            is_lifted = exchange.is_read_timeout_lifted
            self._hedging = Hedging(self._monitor, self._read_timeout, is_timeout_lifted=is_lifted)
        self._places: dict[Target, Place] = {}
        self._chains_places = exchange.places
        """The latest at each target, of this call and of those that an SDK retries with it."""
        self._unsent: Attempt | None = self._call.attempt
        """The attempt that the call was made with, until it has had its turn."""
        self._bodies: dict[Attempt, BodyT] = {}
        self._turns: dict[Attempt, Turn] = {}
        self._jobs: deque[BodyT | Callable[[], None]] = deque()
        """For the owner."""

    # The owner.

    def steps(self) -> Iterator[BodyT | float]:
        """Yields each body that the owner is to read ahead, or the seconds that it is to wait,
        unless it is woken sooner. Afterwards `take_chosen` gives the result."""
        call = self._call
        call.carry_out, self._monitor.check_race = self._carry_out, self._look
        if self._hedging:
            self._hedging.call_began()
        call.tell(events.Started())
        while (race := call.race).is_open:
            if self._jobs:
                self._stop_waiting()
                if isinstance(job := self._jobs.popleft(), BodyBase):
                    yield job
                else:
                    job()
            elif race.timer <= clock.awake():
                call.tell(events.TimerDue())
            elif not self._owner_waits:
                # From now on each effect wakes the owner. One may have come just before, so look
                # once more. Most calls never get here, and are spared the waking.
                self._owner_waits = True
            else:
                if race.running:
                    self._stop_waiting()
                else:
                    self._start_waiting()
                yield race.timer - clock.awake()

    def take_chosen(self) -> BodyT | None:
        """After the steps: the body that the caller gets. None if nothing was ever sent."""
        race = self._call.race
        if race.chosen is None:
            return None
        attempt = race.chosen.attempt
        if race.chosen.verdict is None and race.end is None:
            self._learn_from_success(attempt)
        return self._bodies.pop(attempt)

    def close(self) -> None:
        """The owner has taken its result, or is leaving without one."""
        # These callbacks refer to the shell. The supervisor keeps the call alive, so they would
        # stop a dropped response from being collected.
        self._call.carry_out = self._monitor.check_race = None
        self._stop_waiting()
        self._jobs.clear()
        for attempt in list(self._bodies):
            self._drop(attempt)

    def _start_waiting(self) -> None:
        call = self._call
        if not call.is_waiting:
            call.waiting = Waiting(call.waiting.earlier, clock.awake(), self._explain_wait)
        if not self._has_said_waiting:
            self._has_said_waiting = True
            call.emit("call_waiting")

    def _stop_waiting(self) -> None:
        if self._call.is_waiting:
            self._call.waiting = Waiting(self._call.waiting.total(clock.awake()))

    def _explain_wait(self) -> tuple[str | None, float | None]:
        race = self._call.race
        if race.asking and (place := self._places.get(race.asking[0])):
            return place.cause, place.seconds_left()
        left = max(0.0, race.wake_at - clock.awake()) if race.backs_off_for else None
        return self._last_failure and _name_for_a_wait(self._last_failure), left

    def warn_of_a_long_hold(self) -> None:
        """The caller has given up. If it has waited long, a timer of its own has probably fired."""
        output = self._call.attempt.progress.first_output
        if output and clock.awake() - output[0] > _SUSPECT_HOLD:
            _warn_of_a_long_hold()

    # An attempt's reader: the owner, or a helper.

    def note_head(self, attempt: Attempt, status: int) -> None:
        self._call.tell(events.HasHead(attempt, status))
        if turn := self._turns.get(attempt):
            turn.has_head()

    def must_hold(self, body: BodyT) -> bool:
        """Asked before each read. Once this is False, the reader lets go of the attempt."""
        call, attempt, progress = self._call, body.attempt, body.attempt.progress
        if attempt.verdict or not call.race.is_open:
            return False
        is_good = not causes.shows_failure(attempt)
        if is_good:
            self._note_output(body)
            is_ready = release.is_reached(call.race, attempt)
        else:
            is_own_request = body.outgoing is self._requests.own
            is_ready = not release.is_worth_holding(
                call.race, attempt, is_own_request=is_own_request
            )
        if not is_ready and attempt.held_bytes <= self._policy.hold_bytes:
            return True
        if is_ready or attempt is call.attempt or (is_good and progress.has_good_output):
            call.tell(events.Ready(attempt, not _is_error(attempt)))
        else:  # Mere size makes no hedge a winner.
            call.end_attempt(attempt, verdicts.REPLACED)
        return False

    def _note_output(self, body: BodyT) -> None:
        attempt, race = body.attempt, self._call.race
        output = attempt.progress.last_output
        if output == body.output_seen or not attempt.progress.has_good_output:
            return
        is_first, body.output_seen = body.output_seen is None, output
        if is_first:
            self._learn_from_output(attempt)
        if is_first or race.asking or len(race.running) > 1:
            self._call.tell(events.HasOutput(attempt))

    def report(self, body: BodyT) -> None:
        """The reader has let go. If the attempt is over, the race must hear how."""
        call, attempt = self._call, body.attempt
        if (verdict := attempt.verdict) is None or not call.race.is_open:
            return
        has_rival = attempt.is_hedge or len(call.race.running) > 1
        is_empty = attempt.info.is_model_call and not attempt.progress.has_good_output
        if verdict.cause is None and is_empty and has_rival:
            # A 200 with no output passes for an answer, as mocks send one. But it must not beat
            # another attempt, which may be healthy.
            verdict = verdict._replace(cause="truncation")
        if verdict.cause is None:
            self._note_output(body)
            call.tell(events.Ready(attempt, is_good=True))
            return
        queue_will_retry = None
        if verdict.is_refusal and self._policy.patience != 0 and (turn := self._turns.get(attempt)):
            queue_will_retry = turn.refused(_name_for_a_wait(verdict), verdict.hint)
            if self._hedging:  # The queue paces refused requests, and they cost nothing.
                self._hedging.refund(attempt)
        if verdict.cause != "replaced":
            self._last_failure, self._why_resent = verdict, self._describe(body, verdict)
        deadline = clock.awake() + self._monitor.time_left(clock.with_sleep(), to_wait=True)
        call.tell(events.Failed(attempt, verdict, deadline, random_jitter(), queue_will_retry))

    def _describe(self, body: BodyT, failure: Verdict) -> str:
        status = failure.status and f"status {failure.status}"
        what = status or failure.message or type(body.error).__name__
        origin = body.attempt.info.origin
        return what if origin == self._call.info.origin else f"{what} at the spare, {origin}"

    # The effects, on any thread.

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case events.AskForTurn(target, after_timeout):
                self._ask(target, after_timeout)
            case events.Withdraw(target) if place := self._places.get(target):
                place.withdraw()
                # Effects are not ordered between threads, so a later step may have asked already.
                if target in self._call.race.asking:
                    place.ask()
            case events.FindSpare():
                if not self._call.race.running:
                    self._give_the_owner(self._find_spare)
                elif not self._start_helper(self._find_spare):
                    self._call.tell(events.SpareKnown(None, may_hedge=False))
            case events.Send(attempt, is_reported):
                self._send(attempt, is_reported)
            case events.Cut(attempt):
                self._end_turn(attempt)
                if len(self._call.race.running) < 2:  # A hedge that is left is no longer extra.
                    self._call.attempt.lease.keep_slot()
            case events.Drop(attempt):
                self._drop(attempt)
            case events.SetTimer() | events.HandOver() | events.CleanUp():
                self._wake_owner()
            case events.WarnOfFixedLimit(lasted):
                logger.warning(
                    "two attempts to %s were cut after %s, which looks like a fixed limit on the "
                    "way there, so the call is not sent there again",
                    self._call.info.host,
                    seconds(lasted),
                )

    def _ask(self, target: Target, after_timeout: bool) -> None:
        if target not in self._call.race.asking:  # Another queue has just given a turn.
            return
        if self._unsent and self._unsent.verdict and target == "first":
            self._offer_attempt(target, None)  # The breaker has refused it, so it will not be sent.
        else:
            place = self._places.get(target) or self._new_place(target)
            place.ask(after_timeout=self._read_timeout if after_timeout else None)

    def _new_place(self, target: Target) -> Place:
        # The place lasts until the call ends, and so is kept alive by the supervisor. It must not
        # refer to the shell, or a dropped response would never be collected.
        call, (request, info, headers) = self._call, self._requests.to(target)
        place = Place(
            info.origin,
            info.model,
            headers,
            self._policy.patience,
            on_turn=partial(_give_turn, weakref.ref(self), target),
            on_pause=partial(call.tell, events.QueuePaused(target)) if self._may_overflow else None,
            on_interrupt=partial(_end_the_wait, call),
            earlier=self._chains_places.get(target),
            query=request.url.query,
        )
        place = self._chains_places[target] = self._places.setdefault(target, place)
        call.at_end(place.leave)
        return place

    @property
    def _may_overflow(self) -> bool:
        race = self._call.race
        return race.spare != "known" or "spare" in race.valid_until

    def _offer_attempt(self, target: Target, turn: Turn | None) -> None:
        """Make an attempt for the turn, and offer it to the race."""
        call, is_hedge = self._call, bool(self._call.race.running)
        outgoing = self._requests.to(target, is_hedge=is_hedge)
        attempt = self._new_attempt(outgoing, is_hedge)
        if turn:
            self._turns[attempt], attempt.on_sent = turn, turn.written
        hedging = self._hedging if is_hedge else None
        if hedging and not hedging.find_room(attempt):
            self._end_turn(attempt)
            return
        self._bodies[attempt] = self._shell.new_body(attempt, outgoing, self)
        if attempt not in call.tell(events.TurnGiven(attempt, target, is_hedge)).attempts:
            self._end_turn(attempt)
            self._drop(attempt)
            if hedging:
                hedging.refund(attempt)

    def _end_turn(self, attempt: Attempt) -> None:
        if turn := self._turns.pop(attempt, None):
            turn.end()

    def _new_attempt(self, outgoing: Outgoing, is_hedge: bool) -> Attempt:
        if outgoing is self._requests.own and not is_hedge and (attempt := self._unsent):
            self._unsent, attempt.began = None, clock.awake()
            return attempt
        # An idle connection to where an attempt has just failed may be as dead as that one was.
        # But a server that has answered with a rate limit is alive, and may do so many times.
        is_throttled = self._last_failure is not None and self._last_failure.status == 429
        fresh = is_hedge or not (is_throttled or self._last_failure is None)
        return self._requests.new_attempt(outgoing, is_hedge=is_hedge, fresh=fresh)

    def _send(self, attempt: Attempt, is_reported: bool) -> None:
        call, monitor = self._call, self._monitor
        if (body := self._bodies.get(attempt)) is None:  # It has been dropped since.
            return
        if attempt.is_hedge and self._hedging:
            call.emit("call_hedged", self._hedging.describe(attempt))
        elif is_reported and self._last_failure:
            call.emit("call_reconnected", self._why_resent)
        monitor.attempt_began()
        if self._hedging:
            self._hedging.attempt_began()
        if self._has_said_waiting:
            monitor.look_by(clock.awake() + _UNDER_WAY)

        # The owner can hand output over in the middle of a pause only if it is not itself blocked
        # in a read, so then even an attempt that runs alone gets a helper.
        body.has_helper = attempt.is_hedge or self._policy.releases_in_pauses
        if body.has_helper and self._start_helper(body):
            self._wake_owner()
            return
        body.has_helper = False
        if attempt.is_hedge:
            call.end_attempt(attempt, verdicts.REPLACED)
            self.report(body)
        else:
            self._give_the_owner(body)

    def _find_spare(self) -> None:
        known = events.SpareKnown(None, may_hedge=False)
        try:
            known = self._requests.find_spare()
        finally:
            self._call.tell(known)
            self._monitor.wake()

    def _drop(self, attempt: Attempt) -> None:
        if body := self._bodies.pop(attempt, None):
            body.drop()

    def _give_the_owner(self, job: BodyT | Callable[[], None]) -> None:
        self._jobs.append(job)
        self._wake_owner()

    def _wake_owner(self) -> None:
        if self._owner_waits:
            self._shell.wake_owner()

    def _start_helper(self, job: BodyT | Callable[[], None]) -> bool:
        return self._shell.start_helper(self._context.copy(), job)

    # The supervisor.

    def _look(self, now: float) -> float:
        """Part of each look at the call. Returns when to look again."""
        running = [one.attempt for one in self._call.race.running]
        if not running:
            return inf  # The next attempt asks for a look.
        if self._call.is_waiting:  # Its turn has come, but its thread or loop has yet to run.
            return now + _UNDER_WAY
        due = inf
        if self._has_said_waiting and (due := running[0].began + _UNDER_WAY) <= now:
            self._has_said_waiting, due = False, inf
            self._call.emit("call_progressing", "its wait is over")
        if self._hedging:
            due = min(due, self._hedging.look(running, now, self._shell.after_readers_catch_up))
        return due

    # What later calls learn from this one.

    def _learn_from_output(self, attempt: Attempt) -> None:
        if turn := self._turns.get(attempt):
            turn.answered()
        output = attempt.progress.first_output
        if output and self._policy.max_hedges and attempt.info.is_model_call:
            # Timed from the call's start instead, each rescued hang would raise the next delay.
            pace_of(attempt.info).to_first_output.record(output[1] - attempt.moved[1])

    def _learn_from_success(self, attempt: Attempt) -> None:
        policy = self._policy
        if not attempt.progress.has_good_output or _is_error(attempt):
            self._end_turn(attempt)
            return
        if policy.max_hedges and policy.release != "output":
            pace_of(attempt.info).longest_pauses.record(attempt.progress.longest_idle)
        if self._hedging and policy.refunds_winners:
            self._hedging.refund(attempt)


def _give_turn(reference: Callable[[], Recovery[BodyT] | None], target: Target, turn: Turn) -> None:
    if recovery := reference():
        recovery._offer_attempt(target, turn)
    else:
        turn.end()


def _end_the_wait(call: Call) -> None:
    """After a Ctrl-C. A call whose attempt is under way only loses the hedge that it wanted."""
    if call.race.running:
        call.tell(events.NoRoomForHedge())
    elif call.race.is_open:
        call.abort("the program was interrupted while the call waited")


def _is_error(attempt: Attempt) -> bool:
    return attempt.head is None or attempt.head.status >= 400 or attempt.progress.error is not None


def _name_for_a_wait(failure: Verdict) -> str:
    return "connect" if failure.cause == "connect" else failure.name


@functools.cache
def _warn_of_a_long_hold() -> None:
    logger.warning(
        "the program gave up on a call whose output had been held back for over %s. If a timeout "
        "of its own has fired, set hold_seconds below that.",
        seconds(_SUSPECT_HOLD),
    )
