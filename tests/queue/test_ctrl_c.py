"""Looking for a Ctrl-C must not disturb the program. test_batches.py sends real ones."""

from support.checks import python

PROGRAM = """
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
    assert python("-c", PROGRAM, timeout=20).stdout.strip() == "True False"
