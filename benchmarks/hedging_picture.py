"""Draws latency tails as plain SVG, in colours that show on a light page and on a dark one."""

import math
from xml.sax.saxutils import escape

WIDTH, HEIGHT = 760, 380
LEFT, RIGHT, TOP, BOTTOM = 76, 730, 74, 326
INK = "#768390"
STYLES = (("#d9622b", "2 5"), ("#a371f7", "9 5"), ("#1f9d74", "none"))  # Colour, and dashes.
SHARES = (0.5, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
SECONDS = (1, 3, 10, 30, 100, 300, 1000)
FAILED = TOP - 4
_SLOWEST = TOP + 26


def _x(share):
    """Each further nine takes as much room as the last."""
    first, last = 1 - SHARES[0], 1 - SHARES[-1]
    return LEFT + (RIGHT - LEFT) * math.log(first / (1 - share)) / math.log(first / last)


def _y(seconds):
    if seconds == math.inf:
        return FAILED
    return BOTTOM - (BOTTOM - _SLOWEST) * math.log(max(seconds, SECONDS[0]), SECONDS[-1])


def _text(x, y, words, anchor="middle", more=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def _line(points, colour, width, more):
    path = " ".join(dict.fromkeys(f"{x:.0f},{y:.0f}" for x, y in points))
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{more}/>'


def _grid():
    faint = ' stroke-opacity="0.3"'
    for seconds in (*SECONDS, math.inf):
        y = _y(seconds)
        yield _line([(LEFT, y), (RIGHT, y)], INK, 1, faint)
        yield _text(LEFT - 8, y + 5, "an error" if y == FAILED else f"{seconds:,} s", "end")
    for share in SHARES:
        yield _line([(_x(share), FAILED), (_x(share), BOTTOM)], INK, 1, faint)
        yield _text(_x(share), BOTTOM + 20, f"p{100 * share:g}")
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 44, "percentile of calls")


def _tail(latencies):
    for rank, seconds in enumerate(latencies, 1):
        if SHARES[0] <= (share := rank / len(latencies)) <= SHARES[-1]:
            yield _x(share), _y(seconds)


def draw(title, curves):
    """`curves` maps a label to its sorted latencies, in which `math.inf` is an error."""
    title = f"Time to a whole answer: {title} (simulated)"
    parts = [_text(LEFT, 20, title, "start", ' font-weight="bold"'), *_grid()]
    x = LEFT
    for (label, latencies), (colour, dashes) in zip(curves.items(), STYLES, strict=True):
        style = f' stroke-dasharray="{dashes}" stroke-linecap="round" stroke-linejoin="round"'
        parts.append(_line(_tail(latencies), colour, 3, style))
        parts.append(_line([(x, 43), (x + 36, 43)], colour, 3, style))
        parts.append(_text(x + 44, 48, label, "start", f' fill="{colour}" font-weight="bold"'))
        x += 76 + 8.5 * len(label)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
            f'width="{WIDTH}" height="{HEIGHT}" role="img" '
            f'font-family="sans-serif" font-size="14" fill="{INK}">',
            f"<title>{escape(title)}</title>",
            *parts,
            "</svg>\n",
        ]
    )
