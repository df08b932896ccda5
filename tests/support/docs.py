import re

from .checks import ROOT


def examples(page, wanted="python"):
    """A page's blocks in one language, as `(heading, code)`."""
    heading, found = "", []
    pattern = r"^#+ ([^\n]+)$|^```(\w*)\n(.*?)^```$"
    for title, language, code in re.findall(pattern, (ROOT / page).read_text("utf-8"), re.M | re.S):
        heading = title or heading
        if language == wanted:
            found.append((heading, code))
    return found
