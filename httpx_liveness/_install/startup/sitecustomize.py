"""Python imports this as it starts, since `run` has put this folder on PYTHONPATH.

It arranges for `install` to be called when an HTTP client is imported, and until then loads next
to nothing. Any Python that the program starts reads it, so any Python 3 must be able to parse it.

`run` speaks to it through these variables:

- `HTTPX_LIVENESS_RUN`: the arguments for `install`, as JSON.
- `HTTPX_LIVENESS_RUN_LINE`: when to print the line at exit: `always`, `terminal` or `never`.
- `HTTPX_LIVENESS_RUN_PID`: `run`'s own process id, by which the first process knows itself.
- `HTTPX_LIVENESS_RUN_MARK`: the path of an empty file, which a child creates at its first model
  call, and which the first process removes at its exit.
- `HTTPX_LIVENESS_RUN_HIDDEN`: the variables that it hid from Python in the place of `-E`, as JSON.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_ARGUMENTS = os.environ.get("HTTPX_LIVENESS_RUN")
_LINE = os.environ.get("HTTPX_LIVENESS_RUN_LINE")
_MARK = os.environ.get("HTTPX_LIVENESS_RUN_MARK", "")
_RUN_PID = os.environ.get("HTTPX_LIVENESS_RUN_PID")


def _is_the_first_process() -> bool:
    """`run` becomes the program, except on Windows, where it stays as the parent."""
    return str(os.getppid() if sys.platform == "win32" else os.getpid()) == _RUN_PID


def _restore_hidden_variables() -> None:
    hidden = os.environ.pop("HTTPX_LIVENESS_RUN_HIDDEN", None)
    if hidden:
        import json

        os.environ.update(json.loads(hidden))


def _mark_a_childs_call() -> None:
    if _MARK and not _is_the_first_process():
        try:
            os.close(os.open(_MARK, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError:  # Most likely, another child was first.
            return


def _remove_the_mark() -> bool:
    """Whether it was there."""
    try:
        os.unlink(_MARK)
    except OSError:
        return False
    return True


def _write_the_line() -> None:
    """A process that made no model call says so only if it is the first, and no child made one."""
    exit_line = sys.modules.get("httpx_liveness._reporting.exit_line")
    has_written = exit_line and exit_line.write()
    if _is_the_first_process() and not _remove_the_mark() and not has_written:
        from httpx_liveness._reporting.stderr import write_last_line

        unguarded = sys.modules.get("httpx_liveness._install.unguarded")
        what = "guarded" if unguarded and unguarded.has_warned() else "seen"
        write_last_line("no model calls were " + what + " in this process")


def _install(module: object) -> None:
    from httpx_liveness._install.installation import install

    install()


def _watch() -> None:
    """Loads the very copy of the package that `run` came from. This Python may have none."""
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER))))
    try:
        import httpx_liveness  # noqa: F401
    finally:
        del sys.path[0]
    from httpx_liveness._install.imports import WATCHED, from_run, watcher

    if _LINE == "always" or (_LINE == "terminal" and os.isatty(2)):
        import atexit

        from httpx_liveness._reporting import stderr

        stderr.wants_last_line = True
        stderr.on_first_call.append(_mark_a_childs_call)
        atexit.register(_write_the_line)  # The first to be registered is the last to run.
    from_run.append(_ARGUMENTS or "{}")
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
    _restore_hidden_variables()
    if _ARGUMENTS and sys.version_info >= (3, 10):
        _watch()
    elif _ARGUMENTS and _is_the_first_process():
        sys.stderr.write("httpx-liveness run: a Python older than 3.10 is not guarded\n")
finally:
    _run_the_hidden_one()
