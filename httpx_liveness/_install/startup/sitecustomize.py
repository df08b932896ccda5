"""Python imports this as it starts, since `run` has put this folder on PYTHONPATH.

It arranges for `install` to be called when httpx or httpx2 is imported, and until then loads next
to nothing. Any Python that the program starts reads it, so any Python 3 must be able to parse it.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_ARGUMENTS = os.environ.get("HTTPX_LIVENESS_RUN")


def _install(module: object) -> None:
    import json

    from httpx_liveness._install.installation import install

    install(**json.loads(_ARGUMENTS or "{}"))


def _watch() -> None:
    """Loads the very copy of the package that `run` came from. This Python may have none."""
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER))))
    try:
        import httpx_liveness  # noqa: F401
    finally:
        del sys.path[0]
    from httpx_liveness._install.imports import WATCHED, watcher

    watcher.start(_install)
    if any(name in sys.modules for name in WATCHED):  # By a .pth file, or a tracer.
        _install(None)


def _run_the_hidden_one() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    ours = sys.modules.pop("sitecustomize", None)
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        if ours:  # The import that is running this file expects to find a module there.
            sys.modules.setdefault("sitecustomize", ours)


try:
    if _ARGUMENTS and sys.version_info >= (3, 10):
        _watch()
finally:
    _run_the_hidden_one()
