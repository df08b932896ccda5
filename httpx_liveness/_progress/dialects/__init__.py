"""The dialects that model calls speak. To add one, write its file and list it here.

A path only proposes a dialect. The frames decide, since one path can carry several.
"""

from ..answer import Dialect
from .anthropic import ANTHROPIC
from .bedrock import BEDROCK
from .chat import CHAT
from .cohere import COHERE
from .gemini import GEMINI
from .interactions import INTERACTIONS
from .ollama import OLLAMA
from .responses import RESPONSES

__all__ = ["CHAT", "DIALECTS", "Dialect"]

DIALECTS = (CHAT, RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS, OLLAMA, COHERE, BEDROCK)
