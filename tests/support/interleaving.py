"""Forces an interleaving: something else happens at a chosen point inside a piece of work.

The points are those at which CPython runs signal handlers and switches threads: the entry of a
function, and the return of a C function.
"""

import contextlib
import itertools
import os
import sys

import httpx_liveness

PACKAGE = os.path.dirname(httpx_liveness.__file__)
# These take and give back nothing, so one point in them is as good as the next point outside.
PURE = tuple(
    os.path.join(PACKAGE, *path.split("/"))
    for path in (
        *("_progress", "_settings", "_core/limits", "_core/head", "_transport/library"),
        *("_request", "_core/policy", "_core/causes", "_core/release"),
    )
)


class Point:
    """A context manager. At our code's `number`th point inside it, `action` runs, once.

    If `folders` of the package are named, only the points in those count.
    """

    def __init__(self, number, folders=()):
        self.number, self.where = number, None
        self._paths = tuple(os.path.join(PACKAGE, folder) for folder in folders) or PACKAGE

    @contextlib.contextmanager
    def runs(self, action):
        numbers = itertools.count()

        def profile(frame, event, function):
            # Newer Pythons report this too. Raising here would skip `__exit__`, in any code.
            if event == "c_return" and function.__name__ == "__enter__":
                return
            code = frame.f_code
            is_ours = event in ("call", "c_return") and code.co_filename.startswith(self._paths)
            if is_ours and not code.co_filename.startswith(PURE) and next(numbers) == self.number:
                sys.setprofile(None)
                self.where = f"{event} in {code.co_name}, line {frame.f_lineno}"
                action()

        sys.setprofile(profile)
        try:
            yield
        finally:
            sys.setprofile(None)

    def __repr__(self):
        return f"point {self.number}: {self.where}"


def every_point(folders=()):
    """Yields points until one lies past the end of the work."""
    for number in itertools.count():
        yield (point := Point(number, folders))
        if point.where is None:
            assert number > 0, "the work has no points"
            return
