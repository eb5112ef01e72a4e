"""Lays the views out as one labelled picture: a column for each, with a row for each plane and one for the grid."""

import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .readers import Array
from .subject import Subject
from .views import Plane, View

# Lengths are in pixels of the sheet.
_DPI = 100
_PANEL = 240
_THINNEST = 24
_GAP = 8
_MARGIN = 30
_LINE = 15
_CHARACTER = 7.2
_MOST_CAPTION_LINES = 18
_GRID_CELLS = 10
_FONT: dict[str, Any] = {"fontsize": 8, "family": "monospace", "parse_math": False}

# How much red, green and blue each channel gives: grey; green and magenta; or one each.
_MIXES = {1: np.ones((1, 3)), 2: np.array([[0, 1, 0], [1, 0, 1]]), 3: np.eye(3)}
_OUTLINE_COLOURS = np.array(
    [(255, 214, 0), (255, 110, 0), (0, 220, 255), (255, 70, 200), (80, 255, 80), (150, 130, 255), (255, 50, 50)]
)


def draw(subject: Subject, views: list[View]) -> Figure:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # the layout is in pixels, which a user's style would upset
        return _lay_out(subject, views)


def _lay_out(subject: Subject, views: list[View]) -> Figure:
    ranges = _value_ranges(subject, views)
    width = _MARGIN + len(views) * (_PANEL + _GAP)
    shown = [f"{low.min():.4g} to {high.max():.4g}" for low, high in ranges[:2]]
    scale = f"black to white is {shown[0]}" + (f", and in the draws {shown[1]}" if shown[0] != shown[1] else "")
    header = _wrap([subject.summary, scale, *(f"Note: {note}" for note in subject.notes)], width - _MARGIN)
    captions = [_wrap(view.steps, _PANEL) for view in views]
    captions = [c if len(c) <= _MOST_CAPTION_LINES else [*c[: _MOST_CAPTION_LINES - 1], "..."] for c in captions]
    rows = [*range(len(views[0].planes)), 0]
    heights = [max(_panel_size(view.planes[row])[0] for view in views) for row in rows]
    top = (len(header) + 2) * _LINE + _GAP
    height = top + sum(heights) + len(rows) * _GAP + max(map(len, captions)) * _LINE + _GAP
    figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI)

    def write(lines: list[str], x: float, y: float, **style: Any) -> None:
        for number, line in enumerate(lines):
            figure.text(x / width, 1 - (y + (number + 0.5) * _LINE) / height, line, va="center", **_FONT, **style)

    write(header, _MARGIN, _GAP)
    for column, (view, caption, limits) in enumerate(zip(views, captions, ranges)):
        x, y = _MARGIN + column * (_PANEL + _GAP), top
        write([f"{view.title}: {' x '.join(map(str, view.shape))}"], x, y - _LINE - 2, weight="bold")
        for number, (row, room) in enumerate(zip(rows, heights)):
            plane, is_grid = view.planes[row], number == len(rows) - 1
            down, across = _panel_size(plane)
            panel = figure.add_axes((x / width, 1 - (y + down) / height, across / width, down / height))
            _show_plane(panel, plane, limits, dimmed=is_grid)
            if is_grid and view.sources is not None:
                _show_grid(panel, view.sources, subject)
            panel.set(xlim=(0, 1), ylim=(0, 1) if subject.runs_upwards else (1, 0))
            panel.set_axis_off()
            if column == 0:
                name = "grid" if is_grid else plane.axes
                write([name], _MARGIN / 2, y + (down - _LINE) / 2, rotation=90, ha="center", weight="bold")
            y += room + _GAP
        write(caption, x, y)
    return figure


def _wrap(lines: list[str], pixels: int) -> list[str]:
    return [part for line in lines for part in textwrap.wrap(line, int(pixels / _CHARACTER), subsequent_indent="  ")]


def _panel_size(plane: Plane) -> tuple[int, int]:
    down, across = (max(round(_PANEL * length / max(plane.extent)), _THINNEST) for length in plane.extent)
    return down, across


def _value_ranges(subject: Subject, views: list[View]) -> list[tuple[Array, Array]]:
    """Draws are shown on the original's scale, so that a change of brightness is seen, unless they have left it."""
    before, after = _percentiles(views[:1], subject.is_colour), _percentiles(views[1:], subject.is_colour)
    if subject.is_colour and subject.image.dtype == np.uint8:
        before = np.zeros(1), np.full(1, 255.0)
    shrunk = (after[1] - after[0]).max() < (before[1] - before[0]).max() / 50
    return [before, *(after if view.is_rescaled or shrunk else before for view in views[1:])]


def _percentiles(views: list[View], together: bool) -> tuple[Array, Array]:
    """For each channel, or for all of them `together`."""
    values = np.hstack([plane.image.reshape(len(plane.image), -1) for view in views for plane in view.planes])
    ends = []
    for channel in [values] if together else values:
        finite = channel[np.isfinite(channel)].astype(np.float64)
        low, high = np.percentile(finite, [0.2, 99.8]) if finite.size else (0, 1)
        ends.append((low, high) if low < high else (finite.min(), finite.max() if np.ptp(finite) else low + 1))
    low, high = np.array(ends, np.float64).T
    return low, high


def _show_plane(panel: Axes, plane: Plane, limits: tuple[Array, Array], dimmed: bool) -> None:
    low, high = limits
    scaled = np.nan_to_num((np.moveaxis(plane.image, 0, -1) - low) / np.maximum(high - low, 1e-30)).clip(0, 1)
    placing: dict[str, Any] = {"extent": (0, 1, 1, 0), "aspect": "auto"}
    panel.imshow(scaled @ _MIXES[len(plane.image)] * (0.45 if dimmed else 1), **placing)
    if plane.label is not None and not dimmed:
        panel.imshow(_outlines(plane.label, _panel_size(plane)), interpolation="nearest", **placing)
    if plane.place:
        backing = {"facecolor": "black", "alpha": 0.6, "pad": 1, "linewidth": 0}
        panel.text(0.015, 0.985, plane.place, transform=panel.transAxes, va="top", color="w", bbox=backing, **_FONT)


def _outlines(label: Array, size: tuple[int, int]) -> Array:
    """RGBA at the panel's own resolution, so that a line is one pixel wide whatever the image's size."""
    rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(label.shape, size))
    ids = label[rows][:, columns]
    around = np.pad(ids, 1, mode="edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    is_edge = (ids != 0) & np.any([ids != neighbour for neighbour in neighbours], axis=0)
    return np.dstack([_OUTLINE_COLOURS[(ids - 1) % len(_OUTLINE_COLOURS)], 255 * is_edge]).astype(np.uint8)


def _show_grid(panel: Axes, sources: Array, subject: Subject) -> None:
    """Square cells on the input, traced as level lines of the two input coordinates that vary most over the plane."""
    spacing = np.array(subject.spacing or 1)
    places, extents = (sources + 0.5) * spacing, np.multiply(subject.image.shape[1:], spacing)
    outside = ((places < -1e-6 * extents) | (places > (1 + 1e-6) * extents)).any(axis=2)
    cell = extents.max() / _GRID_CELLS
    down, across = (np.linspace(0, 1, count) for count in outside.shape)
    for axis in np.argsort(np.ptp(places, axis=(0, 1)))[-2:] if not outside.all() else ():
        levels = np.arange(cell / 2, extents[axis], cell)
        field = np.ma.masked_array(places[..., axis], outside)  # type: ignore[no-untyped-call,unused-ignore]
        panel.contour(across, down, field, levels, colors="#00e5ff", linewidths=0.7)
