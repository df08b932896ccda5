"""The standard library as it is before gevent, eventlet or freezegun patch it."""

from __future__ import annotations

import importlib.util
from types import ModuleType


def unpatched(module: ModuleType) -> ModuleType:
    """A private instance of a module written in C, with functions of its own.

    It makes no difference whether the shared instance is patched before or after.
    """
    spec = module.__spec__
    assert spec and spec.loader
    fresh = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fresh)
    return fresh
