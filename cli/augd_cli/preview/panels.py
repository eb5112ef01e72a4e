"""Draws one plane: its values, the marks on them, and the grid."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from augd.io._formats.stored import Array

from .views import Plane

Size = tuple[int, int]

FILL_COLOUR = (60, 120, 255)
NOT_FINITE_COLOUR = (255, 0, 0)
GRID_COLOUR = (0, 229, 255)
OUTLINE_COLOURS = np.array(
    [(255, 214, 0), (255, 130, 0), (0, 255, 200), (255, 70, 200), (80, 255, 80), (200, 160, 255), (255, 170, 170)]
)
_STRIPE = 7  # pixels from one to the next
# How much red, green and blue each channel gives: grey; green and magenta; or one each.
_MIXES = {1: np.ones((1, 3)), 2: np.array([[0, 1, 0], [1, 0, 1]]), 3: np.eye(3)}
_PLACING: dict[str, Any] = {"extent": (0, 1, 1, 0), "aspect": "auto"}


def show_values(panel: Axes, plane: Plane, window: Array, is_inverted: bool, brightness: float = 1) -> None:
    low, high = window.T
    scaled = np.nan_to_num((np.moveaxis(plane.image, 0, -1).clip(low, high) - low) / (high - low))
    panel.imshow((1 - scaled if is_inverted else scaled) @ _MIXES[len(plane.image)] * brightness, **_PLACING)


def show_marks(panel: Axes, plane: Plane, size: Size) -> None:
    """At the panel's own resolution, so that a line is one pixel wide whatever the image's size."""
    marks = np.zeros((*size, 4), np.uint8)
    marks[_any_under(np.logical_or.reduce(~np.isfinite(plane.image)), size)] = (*NOT_FINITE_COLOUR, 255)
    if plane.label is not None:
        ids = _nearest(plane.label, size).astype(np.int64)
        is_edge = _edges(ids)
        marks[is_edge] = np.insert(OUTLINE_COLOURS, 3, 255, axis=1)[(ids[is_edge] - 1) % len(OUTLINE_COLOURS)]
    if plane.fill is not None:
        fill = _nearest(plane.fill, size)
        marks[(fill & stripes(size)) | _edges(fill)] = (*FILL_COLOUR, 255)
    show_pixels(panel, marks)


def show_pixels(panel: Axes, pixels: Array) -> None:
    panel.imshow(pixels, interpolation="nearest", **_PLACING)


def stripes(size: Size) -> Array:
    """Fill is hatched and not painted over, so that its value can still be seen."""
    hatch: Array = np.indices(size).sum(axis=0) % _STRIPE == 0
    return hatch


def _nearest(plane: Array, size: Size) -> Array:
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(plane.shape, size))
    resized: Array = plane[rows][:, columns]
    return resized


def _any_under(mask: Array, size: Size) -> Array:
    """So that one voxel is seen even where a pixel of the panel covers several."""
    for axis, new in enumerate(size):
        mask = np.logical_or.reduceat(mask, np.arange(new) * mask.shape[axis] // new, axis)
    return mask


def _edges(ids: Array) -> Array:
    around = np.pad(ids, 1, mode="edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    is_edge: Array = (ids != 0) & np.any([ids != neighbour for neighbour in neighbours], axis=0)
    return is_edge


def show_grid(panel: Axes, places: Array, is_outside: Array, cell: float) -> None:
    """Square cells on the input, traced as level lines of the two input coordinates that vary most over the plane."""
    down, across = (np.linspace(0, 1, count) for count in is_outside.shape)
    for axis in np.argsort(np.ptp(places, axis=(0, 1)))[-2:] if not is_outside.all() else ():
        inside = places[..., axis][~is_outside]
        levels = (np.arange(np.ceil(inside.min() / cell - 0.5), inside.max() / cell - 0.5) + 0.5) * cell
        field = np.ma.masked_array(places[..., axis], is_outside)  # type: ignore[no-untyped-call,unused-ignore]
        if 0 < len(levels) <= len(down):
            panel.contour(across, down, field, levels, colors=[np.divide(GRID_COLOUR, 255)], linewidths=0.7)
