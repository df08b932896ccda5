import re

from .checks import ROOT


def examples(page):
    """A page's Python blocks, as `(heading, code)`."""
    heading, found = "", []
    pattern = r"^#+ ([^\n]+)$|^```(\w*)\n(.*?)^```$"
    for title, language, code in re.findall(pattern, (ROOT / page).read_text("utf-8"), re.M | re.S):
        heading = title or heading
        if language == "python":
            found.append((heading, code))
    return found
