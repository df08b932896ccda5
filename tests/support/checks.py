import contextlib
import pathlib
import subprocess
import sys
import time

import pytest

ROOT = pathlib.Path(__file__).parents[2]
# Only to tell "ended at its limit" from "ended by something else". benchmarks/ measures lateness.
SLACK = 3.0


@contextlib.contextmanager
def ends_at(limit, error, match=None):
    started = time.monotonic()
    with pytest.raises(error, match=match) as caught:
        yield caught
    elapsed = time.monotonic() - started
    assert limit - 0.02 * (sys.platform == "win32") <= elapsed < limit + SLACK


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
