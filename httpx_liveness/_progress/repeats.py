"""Finds a model that loops, on one delta or on a phrase."""

from __future__ import annotations

from math import inf

BLOCK = 1024
LOOK_BACK = 8192
BLOCKS_IN_A_LOOP = 8


class Repeats:
    """Follows one answer's text. With an infinite `limit`, nothing is a loop.

    To find a phrase, the text is cut into blocks, and each is looked for in the text before it.
    Only exact repeats count, since healthy rows of data may differ in nothing but an id.
    """

    def __init__(self, limit: float) -> None:
        self.is_looping = False
        self._limit = limit
        self._delta = ""
        self._same_deltas = 0
        self._earlier = ""
        self._unfinished_block = ""
        self._repeated_blocks = 0

    def add(self, text: str) -> None:
        """`text` is empty for content that has none, such as an image."""
        if self._limit == inf:
            return
        delta = " " if text.isspace() else text
        self._same_deltas = self._same_deltas + 1 if delta == self._delta else 1
        self._delta = delta
        self._unfinished_block += text
        if len(self._unfinished_block) >= BLOCK:
            self._compare_blocks()
        is_repeat = self._same_deltas > self._limit or self._repeated_blocks >= BLOCKS_IN_A_LOOP
        self.is_looping = is_repeat and text != ""

    def _compare_blocks(self) -> None:
        text = self._unfinished_block
        end = len(text) - len(text) % BLOCK
        for start in range(0, end, BLOCK):
            block = text[start : start + BLOCK]
            # The earlier copy may run on into the block, as that of a short phrase does.
            is_repeat = block in self._earlier + block[:-1]
            self._repeated_blocks = self._repeated_blocks + 1 if is_repeat else 0
            self._earlier = (self._earlier + block)[-LOOK_BACK:]
        self._unfinished_block = text[end:]
