"""Lays the findings out as one picture: a column for each view, with a row for each plane and one for the grid."""

import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from augd.io._formats.stored import Array, in_words

from . import panels
from .findings import Findings
from .survey import report
from .views import Plane

# Lengths are in pixels of the sheet.
_DPI = 100
_PANEL = 240
_THINNEST = 24
_GAP = 8
_MARGIN = 30
_LINE = 15
_SWATCH = (12, 22)
_CHARACTER = 7.2
_MOST_CAPTION_LINES = 20
_MOST_IDS = 12
_FONT: dict[str, Any] = {"fontsize": 8, "family": "monospace", "parse_math": False}
_WARNING_COLOUR = "#b00000"
_CELLS_IN_PATCH = 6
_CELLS_IN_ORIGINAL = (10, 40)


class _Page:
    """A figure on which places are counted in pixels from the top left."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.figure = Figure(figsize=((width + 0.001) / _DPI, (height + 0.001) / _DPI), dpi=_DPI)

    def write(self, lines: list[str], x: float, y: float, **style: Any) -> float:
        """Gives the place of the next line."""
        for number, line in enumerate(lines):
            middle = y + (number + 0.5) * _LINE
            self.figure.text(x / self.width, 1 - middle / self.height, line, va="center", **_FONT, **style)
        return y + len(lines) * _LINE

    def panel(self, x: float, y: float, size: panels.Size, runs_upwards: bool = False) -> Axes:
        down, across = size[0] / self.height, size[1] / self.width
        panel = self.figure.add_axes((x / self.width, 1 - y / self.height - down, across, down))
        panel.set(xlim=(0, 1), ylim=(0, 1) if runs_upwards else (1, 0), autoscale_on=False)
        panel.set_axis_off()
        return panel


def save(found: Findings, path: Path) -> None:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # the layout is in pixels, which a user's style would upset
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # for a letter in a name
        _lay_out(found).savefig(path, format="png")


def _lay_out(found: Findings) -> Figure:
    subject, views = found.subject, found.views
    width = _MARGIN + len(views) * (_PANEL + _GAP)
    header = [
        ([subject.summary], {"weight": "bold"}),
        (found.windows.lines, {}),
        (report(found.survey, _MOST_IDS) if found.survey else [], {}),
        ([f"Note: {note}" for note in found.notes], {}),
        ([f"Warning: {warning}" for warning in found.warnings], {"color": _WARNING_COLOUR}),
    ]
    header = [(_wrap(lines, width - _MARGIN), style) for lines, style in header]
    legend = _legend(found, width)
    facts = [_wrap(view.facts, _PANEL) for view in views]
    steps = [_wrap(view.steps, _PANEL) for view in views]
    steps = [s if len(s) <= _MOST_CAPTION_LINES else [*s[: _MOST_CAPTION_LINES - 1], "..."] for s in steps]
    rows = [*range(len(views[0].planes)), 0]
    heights = [max(_panel_size(view.planes[row])[0] for view in views) for row in rows]
    top = (sum(len(lines) for lines, _ in header) + legend[-1][1] + 2) * _LINE + 3 * _GAP
    captions = max(len(first) + len(second) for first, second in zip(facts, steps))
    page = _Page(width, top + sum(heights) + len(rows) * _GAP + captions * _LINE + _GAP)

    y: float = _GAP
    for lines, style in header:
        y = page.write(lines, _MARGIN, y, **style)
    for x, line, swatch, text in legend:
        panels.show_pixels(page.panel(x, y + _GAP // 2 + line * _LINE + 1, _SWATCH), swatch)
        page.write([text], x + _SWATCH[1] + _GAP // 2, y + _GAP // 2 + line * _LINE)
    cell = _grid_cell(found)
    for column, (view, window) in enumerate(zip(views, found.windows.of_views)):
        x, y = _MARGIN + column * (_PANEL + _GAP), top
        page.write([f"{view.title}: {in_words(view.shape)}"], x, y - _LINE - 2, weight="bold")
        for number, (row, room) in enumerate(zip(rows, heights)):
            plane, is_grid = view.planes[row], number == len(rows) - 1
            size = _panel_size(plane)
            panel = page.panel(x, y, size, plane.axes[0] in subject.upwards)
            panels.show_values(panel, plane, window, subject.is_inverted, 0.45 if is_grid else 1)
            if not is_grid:
                panels.show_marks(panel, plane, size)
            elif view.sources is not None:
                panels.show_grid(panel, *_places(view.sources, found), cell)
            if plane.place:
                backing = {"facecolor": "black", "alpha": 0.6, "pad": 1, "linewidth": 0}
                corner = 3 / size[1], 1 - 3 / size[0]
                panel.text(*corner, plane.place, transform=panel.transAxes, va="top", color="w", bbox=backing, **_FONT)
            if column == 0:
                name = "grid" if is_grid else plane.axes
                page.write([name], _MARGIN / 2, y + (size[0] - _LINE) / 2, rotation=90, ha="center", weight="bold")
            y += room + _GAP
        page.write(steps[column], x, page.write(facts[column], x, y), color="#555555")
    return page.figure


def _wrap(lines: list[str], pixels: int) -> list[str]:
    width = int(pixels / _CHARACTER)
    indents = ["    " if line.startswith(" ") else "  " for line in lines]
    return [
        part for line, indent in zip(lines, indents) for part in textwrap.wrap(line, width, subsequent_indent=indent)
    ]


def _panel_size(plane: Plane) -> panels.Size:
    down, across = (max(round(_PANEL * length / max(plane.extent)), _THINNEST) for length in plane.extent)
    return down, across


def _legend(found: Findings, width: int) -> list[tuple[int, int, Array, str]]:
    """Each item's place across, its line, its swatch and its words."""
    ring, cross = np.zeros(_SWATCH, bool), np.zeros(_SWATCH, bool)
    ring[2:-2, 2:-2], ring[3:-3, 3:-3] = True, False
    cross[_SWATCH[0] // 2] = cross[:, _SWATCH[1] // 2] = True
    beyond = "fill, from beyond the data's edge" if found.border == "constant" else f"made by the {found.border} border"
    items = [(panels.stripes(_SWATCH), panels.FILL_COLOUR, beyond)]
    if found.subject.label is not None:
        items.append((ring, tuple(panels.OUTLINE_COLOURS[0]), "label, coloured by id"))
    if any(not np.isfinite(plane.image).all() for view in found.views for plane in view.planes):
        items.append((np.ones(_SWATCH, bool), panels.NOT_FINITE_COLOUR, "NaN or infinite"))
    items.append((cross, panels.GRID_COLOUR, "a square grid on the input"))
    placed, x, row = [], _MARGIN, 0
    for pattern, colour, text in items:
        room = _SWATCH[1] + round(len(text) * _CHARACTER) + 2 * _GAP
        if x + room > width:
            x, row = _MARGIN, row + 1
        placed.append((x, row, np.where(pattern[..., None], colour, 0).astype(np.uint8), text))
        x += room
    return placed


def _places(sources: Array, found: Findings) -> tuple[Array, Array]:
    """Physical places on the input, and which of them lie outside it."""
    is_outside = (sources < -0.501) | (sources > np.subtract(found.subject.image.shape[1:], 0.499))
    return (sources + 0.5) * np.array(found.subject.spacing or 1), is_outside.any(axis=2)


def _grid_cell(found: Findings) -> float:
    """Fine enough to show the warp of a small patch, as far as the original can still show it."""
    places = [_places(view.sources, found)[0] for view in found.views if view.sources is not None]
    original, *patches = (float(np.ptp(each, axis=(0, 1)).max()) for each in places)
    coarsest, finest = (original / count for count in _CELLS_IN_ORIGINAL)
    return min(max(min(patches, default=original) / _CELLS_IN_PATCH, finest), coarsest)
