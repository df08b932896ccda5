"""How fast attempts may begin, as learnt from the provider's refusals. Pure.

The window limits the attempts that are not yet *accepted*: they have had no output, and may still
be refused. It does not limit calls in flight, which would slow a healthy batch of long answers and
take random failures for a limit.
"""

from __future__ import annotations

from math import inf

from .._core import back_off

_FIRST_SIZE = 64.0
_GAIN = 0.25
_LOSS_WITH_HINT = 1.0
_LOSS_WITHOUT_HINT = 0.3  # It may be a random failure, which is no reason to slow down.
_SOONEST_ACCEPTANCE = 0.5
LATEST_ACCEPTANCE = 10.0
_LONGEST_PAUSE_AT_FIRST = 4.0
_HINTS_TRUSTED = 5


def delay(hint: float | None, earlier_waits: int, jitter: float) -> float:
    """How long to wait after a refusal. `jitter` is a random number from 0 to 1."""
    if hint is None:
        return back_off.exponential(earlier_waits, jitter)
    # A provider that keeps refusing with a tiny hint must not be asked hundreds of times a second.
    shortest = back_off.exponential(min(earlier_waits - _HINTS_TRUSTED, 0), jitter)
    return max(back_off.after_hint(hint, jitter), shortest)


class Window:
    """Each acceptance widens it, and each refusal narrows it. Below a size of 1 it pauses."""

    def __init__(self) -> None:
        self.size = _FIRST_SIZE
        self.accept_after = _SOONEST_ACCEPTANCE
        """An attempt that is not refused this long after it was written counts as accepted."""
        self._hinted_pause_ends = -inf
        self._guessed_pause_ends = -inf
        self._pauses = 0  # Since the last acceptance.

    @property
    def paused_until(self) -> float:
        return max(self._hinted_pause_ends, self._guessed_pause_ends)

    def has_room(self, unaccepted: int) -> bool:
        """Whether one more attempt fits, once any pause is over. A first one always does."""
        return unaccepted + 1 <= self.size or not unaccepted

    def widen(self, unaccepted: int) -> None:
        """An attempt was accepted. The cap keeps a quiet hour from earning an unlimited burst."""
        self.size = min(max(self.size, 1.0) + _GAIN, _FIRST_SIZE + unaccepted)
        self._pauses = 0

    def narrow(self, *, has_hint: bool, was_accepted: bool, took: float) -> None:
        """An attempt was refused, `took` seconds after it was written."""
        loss = _LOSS_WITH_HINT if has_hint else _LOSS_WITHOUT_HINT
        self.size = max(0.0, self.size - loss - (_GAIN if was_accepted else 0.0))
        self.accept_after = min(max(_SOONEST_ACCEPTANCE, 2 * took), LATEST_ACCEPTANCE)

    def pause(self, hint: float | None, now: float, jitter: float, *, has_answered: bool) -> None:
        """Send nothing for the `hint`, or else for a back-off.

        A queue that has had no answer yet soon gives up. Other processes may be taking all that
        the limit allows, so it tries more often, to get its share in time.
        """
        # Attempts that were sent together are refused together, and make one pause between them.
        is_new = now >= self.paused_until
        if hint is not None:
            ends = now + delay(hint, self._pauses, jitter)
            self._hinted_pause_ends = max(self._hinted_pause_ends, ends)
        elif is_new:
            longest = inf if has_answered else _LONGEST_PAUSE_AT_FIRST
            self._guessed_pause_ends = now + back_off.exponential(self._pauses + 1, jitter, longest)
        if is_new:
            self._pauses += 1

    def end_guessed_pause(self, by: float = -inf) -> None:
        """Cut short a pause whose length the provider did not ask for."""
        self._guessed_pause_ends = min(self._guessed_pause_ends, by)
