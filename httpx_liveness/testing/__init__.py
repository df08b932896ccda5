"""A faulty model provider on loopback, for testing what your code does when a call fails."""

from ._behaviours import BEHAVIOURS
from ._dialects.base import ANSWER
from ._fault import Fault
from ._provider import FaultyProvider
from ._rate_limit import RateLimit
from ._script import Script
from ._server import SeenRequest

__all__ = ["ANSWER", "BEHAVIOURS", "Fault", "FaultyProvider", "RateLimit", "Script", "SeenRequest"]
