"""The race between a call's attempts: what is sent, what is cut, and which one the caller gets.

`decide` is the only place where any of that is decided. It is pure, and never looks inside an
attempt. An event that has come too late changes nothing.

At most two attempts run at once: an older one, and a hedge beside it. When none is running, the
call is waiting for a back-off or for a turn, and then sends again. The race is *open* until the
caller has been handed one attempt. After that nothing is sent again.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import IntEnum, auto
from math import inf
from types import MappingProxyType
from typing import Literal, NamedTuple

from . import back_off, events, verdicts
from .attempt import Attempt
from .events import Effect, Event, Target
from .policy import SEND_ONCE, Policy
from .verdicts import Verdict

_RESENT_AT_ONCE = ("drop", "stall", "truncation")
_SERVER_REPLIED = ("status", "provider_error", "truncation")
_SHORTEST_FIXED_LIMIT, _SAME_TIME = 25.0, 1.0
_NO_WAIT = 1.0
"""A first turn that comes within this many seconds has not made its call wait."""
_BOTH: tuple[Target, ...] = ("first", "spare")

Effects = Iterator[Effect]


class _Rank(IntEnum):
    """Of two failures, the caller would rather get the one that comes first here."""

    FINAL_RESPONSE = auto()
    RESPONSE = auto()
    ERROR = auto()
    """It has no headers."""
    IRRELEVANT = auto()
    """It says nothing of the caller's request."""
    REPLACED = auto()


class AttemptState(NamedTuple):
    """What the race knows of one attempt."""

    attempt: Attempt
    target: Target = "first"
    is_hedge: bool = False
    began: float = 0.0
    status: int | None = None
    has_output: bool = False
    verdict: Verdict | None = None
    """Set once it has failed."""
    rank: _Rank = _Rank.FINAL_RESPONSE


class State:
    """Only `decide` writes to a state, and only to its own copy. So anybody may read one.

    Every value is immutable, so the defaults can be shared, and a shallow copy is a whole one.
    """

    policy: Policy = SEND_ONCE
    began: float = 0.0
    attempts_left: float = inf
    valid_until: Mapping[Target, float] = MappingProxyType({"first": inf})
    """The targets that are known, and when the signature on each one's request is too old."""
    spare: Literal["unsought", "sought", "known"] = "known"
    may_hedge: bool = True
    failure_durations: tuple[tuple[Target, float], ...] = ()
    """For each attempt that may have met a fixed limit, how long it had lasted."""

    # The attempts.
    running: tuple[AttemptState, ...] = ()
    """Oldest first."""
    kept: AttemptState | None = None
    """The one failure whose bytes are kept, in case no later attempt does better."""
    attempts: tuple[Attempt, ...] = ()
    """All that were sent, but for the refusals in a queue, of which there may be thousands."""
    queued_refusals: int = 0
    first_attempt: Attempt | None = None
    first_failure: str | None = None
    last_sent_at: float = -inf
    resends: int = 0
    hedges: int = 0
    failures_at_spare: int = 0
    lead: int = 0
    """How many more of the call's attempts the spare has used up than the first origin."""

    # What is to be sent next.
    asking: tuple[Target, ...] = ()
    """The queues that have been asked for a turn. The first to give one gets the attempt."""
    failure: events.Failed | None = None
    """The failure that the next resend answers. A hedge's counts only if there is no other."""
    failed_target: Target = "first"
    backs_off_for: Target | None = None
    wake_at: float = inf
    """The end of that back-off, or of the time that a hedge has to beat a failed response."""
    back_offs: int = 0
    has_resent_at_once: bool = False
    hedge_delay: float = inf
    ruled_out: tuple[Target, ...] = ()
    """The targets to which nothing more may be sent."""
    not_before: Mapping[Target, float] = MappingProxyType({})
    """When each target's last `Retry-After` is over, unless a queue waits for that."""
    is_paused: bool = False
    needs_new_signature: bool = False

    # The result.
    is_open: bool = True
    chosen: AttemptState | None = None
    shows_head: bool = False
    """Whether the caller gets the chosen attempt's headers. If not, it gets an error at once."""
    rescued_from: str | None = None
    end: events.Ended | None = None

    @property
    def timer(self) -> float:
        """When the race wants a `TimerDue`."""
        if self.policy.releases_in_pauses and any(one.has_output for one in self.running):
            return min(self.wake_at, self.began + self.policy.hold_seconds)
        return self.wake_at


def no_race(attempt: Attempt) -> State:
    """The state of a call that holds nothing back: its one attempt is the caller's at once."""
    race = State()
    race.attempts, race.chosen = (attempt,), AttemptState(attempt)
    race.is_open, race.shows_head = False, True
    return race


def new_race(
    policy: Policy, now: float, valid_until: float, *, may_have_spare: bool, earlier: State | None
) -> State:
    """`earlier` is the race of the call that this one continues, as an SDK's retry or redirect."""
    race = State()
    race.policy, race.began, race.attempts_left = policy, now, policy.max_attempts
    race.valid_until = {"first": valid_until}
    race.spare = "unsought" if may_have_spare else "known"
    if earlier and policy.shares_allowance:
        # A redirect has not failed, and so gives its attempt back. A retry is always sent once.
        is_redirect = earlier.chosen is not None and 300 <= (earlier.chosen.status or 0) < 400
        race.attempts_left = max(1, min(policy.max_attempts, earlier.attempts_left + is_redirect))
        race.failure_durations = earlier.failure_durations
    return race


def decide(state: State, event: Event, now: float) -> tuple[State, list[Effect]]:
    """The next state, and the effects that the caller of this function must carry out, in order."""
    race = State()
    vars(race).update(vars(state))
    return race, list(_step(race, event, now))


def _step(race: State, event: Event, now: float) -> Effects:
    match event:
        case events.Ended():
            yield from _end(race, event)
        case events.TurnGiven():
            yield from _take_turn(race, event, now)
        case _ if not race.is_open:
            return
        case events.Started():
            yield from _ask(race, "first")
        case events.HasHead(attempt, status) if one := _running(race, attempt):
            _update(race, one._replace(status=status))
        case events.HasOutput(attempt) if one := _running(race, attempt):
            yield from _note_output(race, one)
        case events.Ready(attempt, is_good) if one := _running(race, attempt):
            yield from _hand_over(race, one, is_good=is_good)
        case events.Failed(attempt) if one := _running(race, attempt):
            yield from _note_failure(race, one, event, now)
        case events.Silent(attempt, delay) if race.running and race.running[0].attempt is attempt:
            yield from _hedge(race, delay, now)
        case events.NoRoomForHedge() if race.running:
            yield from _withdraw(race)
        case events.SlotWanted(attempt) if len(race.running) > 1:
            if race.running[1].attempt is attempt:
                yield from _cut(race, race.running[1:])
        case events.QueuePaused(target) if target in race.asking and not race.running:
            race.is_paused = race.is_paused or target == "first"
            yield from _overflow(race, now)
        case events.SpareKnown():
            yield from _note_spare(race, event, now)
        case events.TimerDue() if race.timer <= now:
            yield from _on_timer(race, now)


# Sending.


def _ask(race: State, target: Target) -> Effects:
    race.asking += (target,)
    failure = race.failure
    after_timeout = (
        failure is not None
        and failure.verdict.timed_out_unanswered
        and target == race.failed_target
        and not race.running
    )
    yield events.AskForTurn(target, after_timeout)


def _withdraw(race: State) -> Effects:
    yield from map(events.Withdraw, race.asking)
    race.asking, race.is_paused = (), False


def _take_turn(race: State, turn: events.TurnGiven, now: float) -> Effects:
    attempt, target = turn.attempt, turn.target
    if target not in race.asking or turn.is_hedge != bool(race.running):
        yield events.Cut(attempt, verdicts.REPLACED)
        return
    race.asking = tuple(other for other in race.asking if other != target)
    # A first attempt is sent however old its signature is, unless we have made it wait.
    has_waited = race.first_attempt is not None or now - race.began > _NO_WAIT
    if has_waited and now >= race.valid_until[target]:
        yield events.Cut(attempt, verdicts.REPLACED)
        race.ruled_out += (target,)
        race.needs_new_signature = race.needs_new_signature or target == "first"
        if not (race.running or race.asking):
            yield from _resend(race, now)
        return

    yield from _withdraw(race)
    is_reported = race.first_attempt is not None
    if turn.is_hedge:
        race.hedges += 1
    elif race.failure:
        race.resends += 1
        is_reported = race.failure.queue_will_retry is None
        race.failure = None
    race.first_attempt = race.first_attempt or attempt
    race.last_sent_at = now
    race.attempts += (attempt,)
    _use_up(race, target, 1)
    race.running += (AttemptState(attempt, target, turn.is_hedge, now),)
    yield events.Send(attempt, is_reported)


def _use_up(race: State, target: Target, attempts: int) -> None:
    race.attempts_left -= attempts
    race.lead += attempts if target == "spare" else -attempts


def _usable(race: State, last: Target) -> list[Target]:
    """The targets that are left, beginning with the one that the last attempt did not go to."""
    targets = [target for target in race.valid_until if target not in race.ruled_out]
    # A broken spare must not use up the attempts of a call that only has to wait for its turn. So
    # while the first origin is left, a spare that has failed may fail in at most half of them, and
    # does not get the last if it has had more of them than that origin.
    failures, is_last = race.failures_at_spare, race.attempts_left <= 1
    has_had_its_share = failures + 1 > race.policy.max_attempts / 2 or (is_last and race.lead > 0)
    if "first" in targets and failures and has_had_its_share:
        return ["first"]
    return sorted(targets, key=lambda target: target == last)


def _is_ready_for(race: State, target: Target, now: float) -> bool:
    return race.not_before.get(target, -inf) <= now < race.valid_until[target]


def _note_spare(race: State, spare: events.SpareKnown, now: float) -> Effects:
    race.spare, race.may_hedge = "known", spare.may_hedge
    if spare.valid_until is not None:
        race.valid_until = {**race.valid_until, "spare": spare.valid_until}
    if race.running or race.backs_off_for:
        return
    if not race.asking:
        yield from _resend(race, now)
    elif race.is_paused:
        yield from _overflow(race, now)


def _overflow(race: State, now: float) -> Effects:
    """The call waits in a paused queue, so it takes a place in the other one too."""
    policy = race.policy
    if policy.overflows and race.spare == "unsought":
        race.spare = "sought"
        yield events.FindSpare()
    for target in _usable(race, "first"):
        is_allowed = target == "first" or policy.overflows
        if is_allowed and target not in race.asking and _is_ready_for(race, target, now):
            yield from _ask(race, target)


# Hedges.


def hedge_target(race: State, now: float) -> Target | None:
    """Where a hedge would go now. None if none may be sent."""
    if not (race.running and race.may_hedge) or race.asking or race.spare == "sought":
        return None
    # The last attempt is kept for a resend, which is sent on evidence and not on a guess.
    if race.hedges >= race.policy.max_hedges or race.attempts_left <= 1:
        return None
    older, *younger = race.running
    # A hedge that has had output may be in the same healthy pause as the older attempt.
    if any(one.has_output for one in younger):
        return None
    targets = [one for one in _usable(race, older.target) if one in race.policy.hedge_targets]
    return next((target for target in targets if _is_ready_for(race, target, now)), None)


def _hedge(race: State, delay: float, now: float) -> Effects:
    if (target := hedge_target(race, now)) is None:
        return
    if race.spare == "unsought":  # The attempt is found silent again once the spare is known.
        race.spare = "sought"
        yield events.FindSpare()
        return
    race.hedge_delay = delay
    yield from _cut(race, race.running[1:])
    yield from _ask(race, target)


def _note_output(race: State, one: AttemptState) -> Effects:
    """The older attempt has the head start, so it only has to show that it is alive. If the first
    to finish won, short answers would be favoured."""
    older, *younger = race.running
    _update(race, one._replace(has_output=True))
    if one is older:
        yield from _withdraw(race)
        yield from _cut(race, tuple(younger))
    elif not older.has_output:
        yield from _cut(race, (older,))
    if race.policy.releases_in_pauses and not one.has_output:
        yield events.SetTimer()


def _on_timer(race: State, now: float) -> Effects:
    with_output = [one for one in race.running if one.has_output]
    if race.wake_at > now:  # So it is `hold_seconds` that is due.
        yield from _hand_over(race, with_output[0], is_good=True)
        return
    target, race.backs_off_for, race.wake_at = race.backs_off_for, None, inf
    if target:
        yield from _ask(race, target)
    elif not with_output:  # A failed response has waited long enough for a silent hedge.
        yield from _withdraw(race)
        yield from _cut(race, race.running)
        yield from _resend(race, now)


# Failures and resends.


def _note_failure(race: State, one: AttemptState, failed: events.Failed, now: float) -> Effects:
    verdict, is_first = failed.verdict, one.attempt is race.first_attempt
    race.running = tuple(other for other in race.running if other is not one)
    yield events.Cut(one.attempt, verdict)
    yield from _withdraw(race)
    if is_first:
        race.first_failure = verdict.name
    if race.failure is None or not one.is_hedge:
        race.failure, race.failed_target = failed, one.target

    _count(race, one, failed)
    is_turned_away = _is_turned_away(race, failed, now)
    if is_turned_away:
        race.ruled_out += (one.target,)
    elif verdict.hint is not None and failed.queue_will_retry is None:
        race.not_before = {**race.not_before, one.target: now + verdict.hint}
    race.ruled_out += _ruled_out_by(race.policy, verdict, one.target)
    if race.policy.backs_off and verdict.may_be_a_fixed_limit:
        yield from _look_for_a_fixed_limit(race, one.target, now - one.began)

    rank = _rank(one, verdict, is_first=is_first, is_turned_away=is_turned_away)
    yield from _keep_the_better(race, one._replace(verdict=verdict, rank=rank))

    is_final = verdict.outlook != "transient" and not _usable(race, one.target)
    if is_first and is_final and one.status is not None:
        yield from _cut(race, race.running)  # A hedge could only get the same response.
    if not race.running:
        yield from _resend(race, now)
    elif not one.is_hedge and verdict.cause in _SERVER_REPLIED:
        race.wake_at = now + race.hedge_delay
        yield events.SetTimer()


def _count(race: State, one: AttemptState, failed: events.Failed) -> None:
    """Every attempt was counted when it was sent. One that cost the provider nothing is free."""
    verdict = failed.verdict
    if failed.queue_will_retry is not None:
        race.queued_refusals += 1
        race.attempts = tuple(other for other in race.attempts if other is not failed.attempt)
    is_free = failed.queue_will_retry and race.policy.max_attempts > 1
    if is_free or verdict.cause == "circuit_open":
        _use_up(race, one.target, -1)
        return
    race.failures_at_spare += one.target == "spare"
    if verdict.outlook == "unknown":
        race.attempts_left = min(race.attempts_left, 1)


def _is_turned_away(race: State, failed: events.Failed, now: float) -> bool:
    """Whether the wait that this failure asks for is more than the call is willing to give."""
    policy, verdict = race.policy, failed.verdict
    if verdict.hint is not None and now + verdict.hint >= failed.deadline:
        return True
    if failed.queue_will_retry is not None:
        return not failed.queue_will_retry
    if verdict.is_refusal and not policy.waits_out_refusals:
        return True
    return (verdict.hint or 0) > policy.longest_hint


def _ruled_out_by(policy: Policy, verdict: Verdict, target: Target) -> tuple[Target, ...]:
    """A request that is bad at the first origin is bad everywhere. The spare only drops out."""
    if verdict.cause == "circuit_open":
        return ("first",)
    if verdict.outlook == "transient":
        return ()
    if verdict.outlook == "unknown" and verdict.cause in policy.causes:
        return ()
    is_the_targets_own = verdict.outlook == "out_of_credit" and policy.overflows
    return (target,) if is_the_targets_own or target == "spare" else _BOTH


def _look_for_a_fixed_limit(race: State, target: Target, lasted: float) -> Effects:
    """If two attempts were cut equally long after their start, a third would be too."""
    if lasted <= _SHORTEST_FIXED_LIMIT:
        return
    if any(
        where == target and abs(lasted - other) <= _SAME_TIME
        for where, other in race.failure_durations
    ):
        race.ruled_out += _BOTH if target == "first" else (target,)
        yield events.WarnOfFixedLimit(lasted)
    race.failure_durations += ((target, lasted),)


def _rank(one: AttemptState, verdict: Verdict, *, is_first: bool, is_turned_away: bool) -> _Rank:
    if verdict.cause == "replaced":
        return _Rank.REPLACED
    is_final = verdict.outlook != "transient"
    # A key that expired between two attempts says nothing of the request. Shown the earlier
    # failure instead, the SDK tries again with a new one.
    is_expired_key = not is_first and verdict.status in (401, 403)
    if is_final and (one.target == "spare" or is_expired_key):
        return _Rank.IRRELEVANT
    if one.status is None:
        return _Rank.ERROR
    is_last_word = is_final or (is_turned_away and one.target == "first")
    return _Rank.FINAL_RESPONSE if is_last_word else _Rank.RESPONSE


def _keep_the_better(race: State, failure: AttemptState) -> Effects:
    candidates = [failure] if race.kept is None else [race.kept, failure]
    race.kept, *worse = sorted(candidates, key=lambda one: (one.rank, one.began))
    yield from (events.Drop(one.attempt) for one in worse)


def _resend(race: State, now: float) -> Effects:
    """Nothing is running. Ask for a turn, begin a back-off, or give up."""
    policy, failure = race.policy, race.failure
    race.wake_at = inf
    is_allowed = race.attempts_left > 0 and race.resends < policy.max_resends
    if failure is None or failure.verdict.cause not in policy.causes or not is_allowed:
        yield from _give_up(race)
        return
    if policy.resends_to_spare and race.spare == "unsought" and "spare" not in race.ruled_out:
        race.spare = "sought"
        yield events.FindSpare()
        return

    targets = _usable(race, race.failed_target)
    targets = [target for target in targets if target == "first" or policy.resends_to_spare]
    if failure.queue_will_retry:
        # Each queue waits out its own refusals, so the call asks them all.
        for target in targets:
            if _is_ready_for(race, target, now):
                yield from _ask(race, target)
        if race.asking:
            return
    for target in targets:
        due = now + _delay(race, failure, target, now)
        if due >= race.valid_until[target]:
            race.needs_new_signature = race.needs_new_signature or target == "first"
        elif due < failure.deadline:
            race.has_resent_at_once |= failure.verdict.cause in _RESENT_AT_ONCE
            yield from _ask(race, target) if due <= now else _back_off(race, target, due)
            return
    yield from _give_up(race)


def _delay(race: State, failure: events.Failed, target: Target, now: float) -> float:
    is_first_switch = target != race.failed_target and race.resends + race.hedges == 0
    is_first_of_its_kind = failure.verdict.cause in _RESENT_AT_ONCE and not race.has_resent_at_once
    delay = 0.0
    if race.policy.backs_off and not (is_first_switch or is_first_of_its_kind):
        delay = back_off.exponential(race.back_offs, failure.jitter)
    if (asked := race.not_before.get(target, -inf) - now) > 0:
        delay = max(delay, back_off.after_hint(asked, failure.jitter))
    return delay


def _back_off(race: State, target: Target, due: float) -> Effects:
    race.backs_off_for, race.wake_at = target, due
    race.back_offs += 1
    yield events.SetTimer()


# The end of the race, and of the call.


def _give_up(race: State) -> Effects:
    kept = race.kept
    yield from _hand_over(race, kept, is_good=False)
    # Only the SDK can sign anew, and it tries again only after an error before the headers or a
    # status. Any other error comes after the headers, as it would have without the hold.
    if race.needs_new_signature and kept and kept.verdict and not kept.verdict.is_whole:
        race.shows_head = False


def _hand_over(race: State, chosen: AttemptState | None, *, is_good: bool) -> Effects:
    """The chosen attempt keeps all its bytes, and in the same step every other loses all."""
    yield from _withdraw(race)
    yield from _cut(race, tuple(one for one in race.running if one is not chosen))
    if race.kept and race.kept is not chosen:
        yield events.Drop(race.kept.attempt)
    race.is_open, race.running, race.kept, race.chosen = False, (), None, chosen
    race.shows_head = chosen is not None and chosen.status is not None
    if chosen and is_good and chosen.attempt is not race.first_attempt:
        race.rescued_from = race.first_failure or verdicts.REPLACED.name
    yield events.HandOver()


def _end(race: State, ended: events.Ended) -> Effects:
    """Said again, this repeats its effects, so anybody can finish an interrupted thread's work."""
    race.end = race.end or ended
    verdict = race.end.verdict
    if race.is_open:
        # An SDK retries an error that comes before the headers. It also retries a 5xx without
        # reading the body, and so would miss our error. So the caller gets the head of a 200, if
        # there is one, and the error after that.
        attempts = [one for one in (race.kept, *race.running) if one]
        opened = next((one for one in attempts if one.status == 200), None)
        oldest = race.running[0] if race.running else race.kept
        yield from (events.Cut(one.attempt, verdict) for one in race.running)
        yield from _hand_over(race, opened or oldest, is_good=False)
        race.shows_head = opened is not None
    for attempt in race.attempts:
        is_chosen = race.chosen is not None and attempt is race.chosen.attempt
        yield events.Cut(attempt, verdict if is_chosen else verdicts.REPLACED)
    yield events.CleanUp()


# The running attempts.


def _running(race: State, attempt: Attempt) -> AttemptState | None:
    return next((one for one in race.running if one.attempt is attempt), None)


def _update(race: State, changed: AttemptState) -> None:
    race.running = tuple(changed if one.attempt is changed.attempt else one for one in race.running)


def _cut(race: State, losers: tuple[AttemptState, ...]) -> Effects:
    race.running = tuple(one for one in race.running if one not in losers)
    for one in losers:
        yield from (events.Cut(one.attempt, verdicts.REPLACED), events.Drop(one.attempt))
