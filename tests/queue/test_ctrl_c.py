"""One Ctrl-C ends a program whose calls wait, and looking for it disturbs nothing."""

import sys
from subprocess import PIPE, Popen

import pytest
from support.checks import posix_only, python
from support.clients import CHAT, eventually
from support.run import RUN

from httpx_liveness.testing import Script

REFUSAL = Script(b"{}", status=429, headers={"Retry-After": "100"})


@pytest.fixture
def interrupt(provide, stack):
    """Runs a program until it has sent so many requests. Then it closes the program's input,
    which is the program's cue to send itself a SIGINT, and waits for it to end with that."""

    def run(program, argument, behaviour, requests):
        provider = provide(behaviour, lifetime=110)
        command = [sys.executable, *RUN, "--rescue-until", "end", "-c", program, provider.url]
        process = Popen([*command, argument], stdin=PIPE, stderr=PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        eventually(lambda: len(provider.requests) == requests, 60)
        _, errors = process.communicate(timeout=30)
        assert process.returncode != 0 and "KeyboardInterrupt" in errors, errors
        assert len(provider.requests) == requests

    return run


THREADS_WAIT = """
import asyncio, signal, sys, threading, time, openai
from concurrent.futures import ThreadPoolExecutor

def press_ctrl_c():
    sys.stdin.read()
    # Sent to the whole process, it could go to a thread that is just starting another, such as the
    # one that logs the first refusal. Python then leaves the main thread asleep in its wait.
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press_ctrl_c).start()

client = openai.OpenAI(base_url=sys.argv[1], api_key="dummy")
def ask(_=None):
    client.chat.completions.create(model="m", messages=[])
async def in_threads():
    await asyncio.gather(*(asyncio.to_thread(ask) for _ in range(4)))

if sys.argv[2] == "pool":
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(40)))
elif sys.argv[2] == "to_thread":
    asyncio.run(in_threads())
else:
    for _ in range(4):
        threading.Thread(target=ask).start()
    for _ in range(1200):  # Python misses a signal that lands just before a wait until that ends.
        time.sleep(0.05)
"""


@posix_only
@pytest.mark.parametrize(
    "program", ["pool", "threads", pytest.param("to_thread", marks=pytest.mark.full)]
)
def test_one_ctrl_c_ends_a_program_whose_threads_wait(interrupt, program):
    interrupt(THREADS_WAIT, program, REFUSAL, requests=4)


THE_MAIN_THREAD_WAITS = """
import signal, sys, threading, time, httpx

def press_ctrl_c():
    sys.stdin.read()
    time.sleep(1)  # The main thread has gone to sleep by then.
    signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press_ctrl_c).start()

httpx.post(sys.argv[1] + sys.argv[2], json={"model": "m", "stream": True}, timeout=None)
"""


@pytest.mark.parametrize("behaviour", [REFUSAL, "silence"], ids=["in a queue", "in a read"])
def test_the_main_thread_notices_a_ctrl_c_that_went_to_another(interrupt, behaviour):
    interrupt(THE_MAIN_THREAD_WAITS, CHAT, behaviour, requests=1)


COLLECTIONS = """
import gc, sys, threading
from httpx_liveness._queue import ctrl_c

done = threading.Event()
for _ in range(20):
    threading.Thread(target=done.wait).start()
# This needs the interpreter's lock on its threads, as the start of any thread does.
gc.callbacks.append(lambda *_: sys._current_frames())
gc.collect()
gc.set_threshold(1)
ctrl_c.stuck_since(0.0)
print(gc.isenabled(), end=" ")
gc.disable()
ctrl_c.stuck_since(0.0)
print(gc.isenabled())
done.set()
"""


def test_no_collection_runs_while_the_interpreters_threads_are_locked():
    assert python("-c", COLLECTIONS, timeout=20).stdout.strip() == "True False"
