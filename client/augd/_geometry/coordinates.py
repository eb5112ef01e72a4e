"""Moves tables of points and boxes through a chain of links."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from . import links
from .box import Floats, lift_points
from .links import Linear, Link

# Probes along one edge of a box, at most a voxel apart up to these many. A face has their square.
_MOST_PROBES = {2: 1025, 3: 33}
_AT_ONCE = 2**14  # points. Solving for one takes about a kilobyte


def move_points(table: Floats, chain: Sequence[Link], ndim: int) -> Floats:
    moved = table.copy()
    for start in range(0, len(table), _AT_ONCE):
        part = moved[start : start + _AT_ONCE, :ndim]
        part[:] = links.move(chain, lift_points(part))[:, 3 - ndim :]
    return moved


def move_boxes(table: Floats, chain: Sequence[Link], spatial: str) -> Floats:
    ndim = len(spatial)
    lows = [sorted(spatial).index(name) for name in spatial]
    highs = [column + ndim for column in lows]
    curved = not all(isinstance(link, Linear) for link in chain)
    moved, first = table.copy(), 0
    # A pixel's edges are half a step from the index of its centre.
    for outlines in _in_batches(_outline(row[lows] - 0.5, row[highs] - 0.5, curved) for row in table):
        probes = move_points(np.concatenate(outlines), chain, ndim) + 0.5
        starts = np.cumsum([0] + [len(outline) for outline in outlines[:-1]])
        rows, first = moved[first : first + len(outlines)], first + len(outlines)
        rows[:, lows] = np.minimum.reduceat(probes, starts)
        rows[:, highs] = np.maximum.reduceat(probes, starts)
    return moved


def _in_batches(outlines: Iterable[Floats]) -> Iterator[list[Floats]]:
    batch: list[Floats] = []
    points = 0
    for outline in outlines:
        if points + len(outline) > _AT_ONCE:
            yield batch
            batch, points = [], 0
        batch.append(outline)
        points += len(outline)
    if batch:
        yield batch


def _outline(low: Floats, high: Floats, curved: bool) -> Floats:
    """Points on a box's surface. A map that does not fold takes the surface to the surface."""
    if not curved or not np.isfinite(high - low).all():
        return np.array(list(itertools.product(*zip(low, high))))
    counts = np.clip(np.ceil(np.abs(high - low)) + 1, 2, _MOST_PROBES[len(low)]).astype(int)
    edges = [np.linspace(first, last, count) for first, last, count in zip(low, high, counts)]
    faces = [np.meshgrid(*edges[:axis], edges[axis][[0, -1]], *edges[axis + 1 :]) for axis in range(len(low))]
    return np.concatenate([np.column_stack([axis.ravel() for axis in face]) for face in faces])
