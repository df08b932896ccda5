import contextlib
import pathlib
import subprocess
import sys
import time

import pytest

from httpx_liveness import find_error

ROOT = pathlib.Path(__file__).parents[2]
# How late a verdict may be. It allows for a loaded machine, and still fails a limit of 0.2 s that
# fires ten times late. benchmarks/ measures the real lateness.
VERDICT_SLACK = 1.5
# How late the caller may hear of it, which includes building the request and waking the caller.
SLACK = 3.0


@contextlib.contextmanager
def ends_at(limit, error, match=None):
    started = time.monotonic()
    with pytest.raises(error, match=match) as caught:
        yield caught
    elapsed = time.monotonic() - started
    assert limit - 0.02 * (sys.platform == "win32") <= elapsed < limit + SLACK
    ours = find_error(caught.value)
    ended = ours.call.elapsed_seconds if ours else elapsed  # A stock error has no time of its own.
    assert ended < limit + VERDICT_SLACK, f"a limit of {limit} s ended after {ended:.2f} s"


def python(*arguments, timeout=100, check=True, **options):
    """Runs a fresh interpreter, for what depends on the state of a whole process."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **{"cwd": ROOT / "tests", **options},
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
