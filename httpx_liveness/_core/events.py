"""What `race.decide` is told, and what it asks to be done. Times are by `clock.awake`."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._runtime.clock import Stamp
from .attempt import Attempt
from .verdicts import Verdict

Target = Literal["first", "spare"]
"""Where an attempt goes: where the caller sent it, or to another origin, model or key."""


# Events.


class Started(NamedTuple):
    """The call wants its first attempt."""


class TurnGiven(NamedTuple):
    """A queue lets the call send this attempt. `decide` answers with a `Send` or a `Cut`."""

    attempt: Attempt
    target: Target
    is_hedge: bool


class HasHead(NamedTuple):
    """An attempt's headers have arrived."""

    attempt: Attempt
    status: int


class HasOutput(NamedTuple):
    """An attempt has had its first good output, or more of it while another could replace it."""

    attempt: Attempt


class Ready(NamedTuple):
    """An attempt has reached its release point, or is a failure that nothing could replace."""

    attempt: Attempt
    is_good: bool
    """False for an error, which does not count as a rescue."""


class Failed(NamedTuple):
    """An attempt is over, and its reader has let go of it."""

    attempt: Attempt
    verdict: Verdict
    deadline: float
    """The time past which the call may not wait."""
    jitter: float
    """A random number from 0 to 1, for the back-off."""
    queue_will_retry: bool | None = None
    """For a refusal in a queue, whether that queue is still willing to wait. Otherwise None."""


class Silent(NamedTuple):
    """The oldest running attempt has been silent for long enough to be hedged."""

    attempt: Attempt
    hedge_delay: float


class NoRoomForHedge(NamedTuple):
    """A hedge's turn has come, but the pool has no free slot or the budget is spent."""


class SlotWanted(NamedTuple):
    """Another call is waiting for the slot in the pool that this hedge has borrowed."""

    attempt: Attempt


class QueuePaused(NamedTuple):
    """A queue in which the call waits has paused."""

    target: Target


class SpareKnown(NamedTuple):
    """The answer to `FindSpare`."""

    valid_until: float | None
    """When the spare's request becomes too old to send. None if there is no spare."""
    may_hedge: bool


class TimerDue(NamedTuple):
    """The time of the last `SetTimer` has come."""


class Ended(NamedTuple):
    """The call is over, whoever says so. It may be said again, and the first verdict stands."""

    verdict: Verdict
    at: tuple[Stamp, float]
    """By the stall clock, and by `clock.with_sleep`."""


Event = (
    Started
    | TurnGiven
    | HasHead
    | HasOutput
    | Ready
    | Failed
    | Silent
    | NoRoomForHedge
    | SlotWanted
    | QueuePaused
    | SpareKnown
    | TimerDue
    | Ended
)


# Effects.


class AskForTurn(NamedTuple):
    """Ask the target's queue for a turn."""

    target: Target
    after_timeout: bool = False
    """Whether the server is probably still at work on an attempt that the client gave up on."""


class Withdraw(NamedTuple):
    """Take back an `AskForTurn`."""

    target: Target


class FindSpare(NamedTuple):
    """Run `hedge=`, or make the request of the `spare` setting."""


class Send(NamedTuple):
    """Give the attempt a reader."""

    attempt: Attempt
    is_reported: bool
    """Whether it is a hedge or a resend that the user is to hear of."""


class Cut(NamedTuple):
    """Stop the attempt, and give back its connection."""

    attempt: Attempt
    verdict: Verdict


class Drop(NamedTuple):
    """Free all the bytes of an attempt that can no longer reach the caller."""

    attempt: Attempt


class SetTimer(NamedTuple):
    """`State.timer` has changed."""


class HandOver(NamedTuple):
    """The race is over, and `State.chosen` is what the caller gets."""


class WarnOfFixedLimit(NamedTuple):
    """Two attempts were cut this long after their start."""

    seconds: float


class CleanUp(NamedTuple):
    """Give back all else that the call has taken, and report its end."""


Effect = (
    AskForTurn
    | Withdraw
    | FindSpare
    | Send
    | Cut
    | Drop
    | SetTimer
    | HandOver
    | WarnOfFixedLimit
    | CleanUp
)
