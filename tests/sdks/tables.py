import re

from support.checks import ROOT


def table(page, heading):
    """The first table under a heading, as a dict for each row."""
    section = (ROOT / page).read_text("utf-8").partition(f"# {heading}\n")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(titles, row, strict=True)) for row in rows]


def names_in(cell):
    return [name.strip(" `") for name in cell.split(",")]
