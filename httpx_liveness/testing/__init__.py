"""A faulty model provider on loopback, for testing what your code does when a call hangs."""

from ._behaviours import ANSWER, BEHAVIOURS
from ._provider import FaultyProvider
from ._script import Script
from ._server import SeenRequest

__all__ = ["ANSWER", "BEHAVIOURS", "FaultyProvider", "Script", "SeenRequest"]
