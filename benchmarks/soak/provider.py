"""The soak's server. It misbehaves as each path asks, and notes what only a server can see."""

import asyncio
import collections
import json
import math
import random
import socket
import struct
import sys
import time

from ..server import SSE, chunk, requests, serve, sized
from . import script
from .script import GRACE, MOST_REFUSALS, PING, RATE, STEADY_LIMIT, answer, error_frame, frame, tag

TICK = 0.005
FOR_EVER = 30.0
CUT_WITHIN = 2 * GRACE
"""How long a connection that should be cut may stay open."""
BUSY = SSE.replace(b"200 OK", b"503 Busy")
REFUSED = SSE.replace(b"200 OK", b"429 Too Many Requests")


async def until(condition, seconds):
    """It counts ticks, so that a pause of the whole machine uses up only one."""
    for _ in range(round(seconds / TICK)):
        if condition():
            return True
        await asyncio.sleep(TICK)
    return condition()


class Reply:
    """The response to one attempt. Once the client has hung up, its steps do nothing."""

    def __init__(self, work, name, reader, writer):
        self.work, self.name, self.frames = work, name, answer(work, name)
        self.has_head = self.has_ended = False
        self.is_over = asyncio.Event()
        self._reader, self._writer = reader, writer

    def is_gone(self):
        return self._reader.at_eof() or self._writer.is_closing()

    def write(self, data):
        if not self.is_gone():
            self._writer.write(data)

    def begin(self, head=SSE):
        if not self.has_head:
            self.has_head = True
            self.write(head[:-2] + b"X-For: %b\r\n\r\n" % self.name.encode())

    def send(self, *frames, end=False):
        self.begin()
        self.write(b"".join(map(chunk, frames)) + chunk(b"") * end)
        self.has_ended = end

    def go_on(self, count=None, *, end=False):
        """Sends the answer's next frames, or all that are left."""
        frames = self.frames[:count]
        del self.frames[:count]
        self.send(*frames, end=end)

    def reset(self):
        if not self.is_gone():
            sock = self._writer.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._writer.transport.abort()


class Provider:
    """A work such as `echo-eof` names one of its methods, and the manner to pass to that."""

    def __init__(self):
        self.counts = collections.Counter()
        self.late = []
        """The steady streams in which this server itself fell behind."""
        self.attempts = collections.Counter()
        self.races = {}
        self.at_work = 0
        self.room_at = 0.0
        """When the rate limit next has room for a request."""

    async def converse(self, reader, writer):
        previous = ""
        async for work, number in requests(reader):
            if work == "report":
                await until(lambda: not self.at_work, 2 * CUT_WITHIN)
                report = json.dumps({"counts": self.counts, "late": self.late}).encode()
                writer.write(sized(b"application/json", len(report)) + report)
                continue
            self.counts["connections kept"] += previous.startswith("done")
            self.counts["connections kept after late content"] += previous == "done-content"
            reply = Reply(work, tag(number, self.attempts[number]), reader, writer)
            self.attempts[number] += 1
            self._count_request(work, number)
            self.at_work += 1
            try:
                family, _, manner = work.partition("-")
                play = self.faulty if family in script.FAULTY else getattr(self, family)
                await play(reply, number, manner)
            finally:
                self.at_work -= 1
            if not reply.has_ended:
                return
            previous = work

    def _count_request(self, work, number):
        sent, allowance = self.attempts[number], script.allowance(work, number)
        if work.startswith("stateful") and sent > 1:
            self.counts["unrepeatable requests sent twice"] += 1
        if allowance and sent > allowance:
            self.counts["requests past the allowance"] += 1

    async def echo(self, reply, number, manner):
        if manner == "eof":
            reply.begin(SSE.replace(b"Transfer-Encoding: chunked", b"Connection: close"))
            for part in reply.frames:
                reply.write(part)
                await asyncio.sleep(0.002)
        else:
            reply.go_on(2)
            await asyncio.sleep(0)
            reply.go_on(end=True)

    async def silent(self, reply, number, manner):
        await until(reply.is_gone, FOR_EVER)

    async def pings(self, reply, number, manner):
        if manner == "once" and self.attempts[number] > 1:
            reply.go_on(end=True)
        else:
            await self._repeat(reply, PING, FOR_EVER)

    async def drip(self, reply, number, manner):
        await self._repeat(reply, reply.frames[1], FOR_EVER)

    async def _repeat(self, reply, part, seconds):
        """True if the client hung up in time."""
        for _ in range(round(seconds / 0.01)):
            reply.send(part)
            if await until(reply.is_gone, 0.01):
                return True
        return False

    async def reset(self, reply, number, manner):
        reply.go_on(2)
        await asyncio.sleep(0.01)
        reply.reset()

    async def steady(self, reply, number, manner):
        """A gap runs from before one write to after the next, so the client's was no longer.

        Half the limit is left for the kernel to deliver a frame.
        """
        longest_gap, previous = 0.0, time.monotonic()
        while reply.frames and not reply.is_gone():
            before = time.monotonic()
            # A stall after the answer's `finish_reason` would pass for its end.
            reply.go_on(1) if len(reply.frames) > 2 else reply.go_on(end=True)
            longest_gap, previous = max(longest_gap, time.monotonic() - previous), before
            if reply.frames:
                await asyncio.sleep(STEADY_LIMIT / 12)
        if max(longest_gap, time.monotonic() - previous) > STEADY_LIMIT / 2:
            self.late.append(number)

    async def race(self, reply, number, manner):
        """The first attempt to arrive plays both. In a full pool no hedge comes, so it gives up."""
        if rivals := self.races.get(number):
            rivals.append(reply)
            await reply.is_over.wait()
            return
        if self.attempts[number] > 1:  # The other has been answered already.
            await self._expect_cut([reply])
            return
        rng, rivals = random.Random(number), [reply]
        self.races[number] = rivals
        if rng.random() < 0.5:
            reply.go_on(1)
            reply.send(PING)
        await until(lambda: len(rivals) > 1 or reply.is_gone(), 0.2)
        del self.races[number]
        try:
            rng.shuffle(rivals)
            await self._decide(rivals, manner, rng)
        finally:
            for rival in rivals:
                rival.is_over.set()

    async def _decide(self, rivals, manner, rng):
        winner, *losers = rivals
        if manner == "hung":
            await self._expect_cut(rivals)
            return
        if manner == "tie":
            for rival in rivals:
                rival.go_on(end=True)
            return
        for loser in losers:
            if manner == "level":
                loser.go_on(2)
            elif manner == "failure":
                self._fail(loser, rng)
        winner.go_on(2)
        # The answer goes no further until one is cut, so a cut at the call's end is too late.
        if losers and not await until(lambda: any(one.is_gone() for one in rivals), CUT_WITHIN):
            self.counts["losers left running"] += 1
        # The winner may be a hedge that has given up its slot, and then the other has to answer.
        for rival in [winner] if manner == "failure" else rivals:
            rival.go_on(end=True)

    def _fail(self, reply, rng):
        if (way := rng.choice(("reset", "status", "frame"))) == "reset":
            reply.reset()
        else:
            reply.begin(BUSY if way == "status" else SSE)
            reply.send(error_frame(reply.name))

    async def _expect_cut(self, replies):
        is_cut = await until(lambda: all(reply.is_gone() for reply in replies), CUT_WITHIN)
        self.counts["losers left running"] += not is_cut

    async def faulty(self, reply, number, manner):
        if not script.failure(reply.work, reply.name):
            await self.echo(reply, number, "")
            return
        reply.begin(BUSY if manner == "busy" else SSE)
        reply.send(*script.failed_answer(reply.work, number, reply.name))
        # A silence is for a hedge to end. In a full pool none comes, so it ends in a reset.
        await until(reply.is_gone, 0.2 if manner == "silence" else TICK)
        if manner in ("reset", "silence"):
            reply.reset()
        else:
            reply.send(end=True)

    async def hold(self, reply, number, manner):
        """Part of an answer, which the client holds back until the rest has come."""
        reply.go_on(2)
        if manner == "long":
            await self._expect_cut([reply])
        else:
            await until(reply.is_gone, 0.5)
            reply.go_on(end=True)

    async def backoff(self, reply, number, manner):
        """The long wait outlasts the grace, so an abort that does not end it is counted."""
        if self.attempts[number] > 1:
            reply.go_on(end=True)
            return
        seconds = 1 if manner == "brief" else 2 * GRACE
        reply.begin(BUSY[:-2] + b"Retry-After: %d\r\n\r\n" % seconds)
        reply.send(error_frame(reply.name), end=True)

    async def limited(self, reply, number, manner):
        """A refusal has a `hint`, or is `bare`. With `once`, only the first request is refused."""
        now, sent = time.monotonic(), self.attempts[number]
        if sent > (1 if manner == "once" else MOST_REFUSALS) or (
            manner != "once" and now >= self.room_at
        ):
            self.room_at = max(self.room_at, now - 0.2) + 1 / RATE  # A few may come together.
            await self.echo(reply, number, "")
            return
        hint = b"Retry-After-Ms: %d\r\n" % math.ceil(1000 * max(self.room_at - now, 0.01))
        reply.begin(REFUSED[:-2] + hint * (manner != "bare") + b"\r\n")
        reply.send(error_frame(reply.name), end=True)

    async def done(self, reply, number, manner):
        """What follows `[DONE]`, at which the client closes the response."""
        reply.go_on(end=manner == "now")
        if manner == "now":
            return
        await asyncio.sleep(random.Random(number).random() ** 2 * 0.1)
        if manner == "reset":
            reply.reset()
        elif manner == "never":
            if number % 2:
                is_cut = await self._repeat(reply, PING, CUT_WITHIN)
            else:
                is_cut = await until(reply.is_gone, CUT_WITHIN)
            self.counts["kept connections left open"] += not is_cut
        else:
            late = {"content": [frame(reply.name, {"content": " late"})], "pings": [PING] * 2}
            reply.send(*late.get(manner, ()), end=True)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], Provider().converse))
