"""Draws the manual's pictures as plain SVG, in colours that show on light and dark pages."""

import bisect
import itertools
import math
from xml.sax.saxutils import escape

WIDTH, HEIGHT = 760, 380
LEFT, RIGHT, TOP, BOTTOM = 76, 730, 74, 326
INK = "#768390"
FAINT = ' stroke-opacity="0.3"'
# Colour, and dashes.
STYLES = (
    ("#b08800", "5 9"),
    ("#3b82c4", "12 6 1 6"),
    ("#d9622b", "2 5"),
    ("#a371f7", "9 5"),
    ("#1f9d74", "none"),
)


def _text(x, y, words, anchor="middle", more=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def _line(points, colour, width, more):
    path = " ".join(dict.fromkeys(f"{x:.0f},{y:.0f}" for x, y in points))
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{more}/>'


def runs_finished(title, curves):
    """`curves` maps a label to the share of runs that finished, at each fault rate."""
    rates = list(next(iter(curves.values())))

    def at(rate, share):
        return LEFT + (RIGHT - LEFT) * rate / rates[-1], BOTTOM - (BOTTOM - TOP) * share

    grid = [_text((LEFT + RIGHT) / 2, BOTTOM + 44, "share of attempts that are faulty")]
    for share in (0, 0.25, 0.5, 0.75, 1):
        grid.append(_line([at(0, share), at(rates[-1], share)], INK, 1, FAINT))
        grid.append(_text(LEFT - 8, at(0, share)[1] + 5, f"{share:.0%}", "end"))
    for rate in rates:
        grid.append(_line([at(rate, 0), at(rate, 1)], INK, 1, FAINT))
        grid.append(_text(at(rate, 0)[0], BOTTOM + 20, f"{rate:.0%}"))
    lines = {label: itertools.starmap(at, curve.items()) for label, curve in curves.items()}
    return _picture(f"Runs that finish: {title} (simulated)", grid, lines)


def answered(title, calls, curves):
    """`curves` maps a label to the sorted times at which its calls were answered."""
    seconds = 10 * math.ceil(max(times[-1] for times in curves.values()) / 10)

    def at(time, count):
        return LEFT + (RIGHT - LEFT) * time / seconds, BOTTOM - (BOTTOM - TOP) * count / calls

    def curve(times):
        """Half a second a point, and level from the last answer on."""
        for time in (half / 2 for half in range(2 * seconds + 1)):
            yield at(time, bisect.bisect(times, time))

    grid = [_text((LEFT + RIGHT) / 2, BOTTOM + 44, "seconds")]
    for count in range(0, calls + 1, calls // 4):
        grid.append(_line([at(0, count), at(seconds, count)], INK, 1, FAINT))
        grid.append(_text(LEFT - 8, at(0, count)[1] + 5, f"{count:,}", "end"))
    for time in range(0, seconds + 1, 10 * math.ceil(seconds / 100)):
        grid.append(_line([at(time, 0), at(time, calls)], INK, 1, FAINT))
        grid.append(_text(at(time, 0)[0], BOTTOM + 20, str(time)))
    lines = {label: curve(times) for label, times in curves.items()}
    return _picture(f"Calls answered: {title} (simulated)", grid, lines)


def _picture(title, grid, lines):
    """The last line is ours. It is drawn first and widest, so that one on top of it shows too."""
    parts, curves, x = [_text(LEFT, 20, title, "start", ' font-weight="bold"'), *grid], [], LEFT
    for (label, points), (colour, dashes) in zip(lines.items(), STYLES[-len(lines) :], strict=True):
        style = f' stroke-dasharray="{dashes}" stroke-linecap="round" stroke-linejoin="round"'
        width = 5 if dashes == "none" else 3
        curves.insert(0, _line(points, colour, width, style))
        parts.append(_line([(x, 43), (x + 30, 43)], colour, width, style))
        parts.append(_text(x + 38, 48, label, "start", f' fill="{colour}" font-weight="bold"'))
        x += 56 + 8 * len(label)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
            f'width="{WIDTH}" height="{HEIGHT}" role="img" '
            f'font-family="sans-serif" font-size="14" fill="{INK}">',
            f"<title>{escape(title)}</title>",
            *parts,
            *curves,
            "</svg>\n",
        ]
    )
