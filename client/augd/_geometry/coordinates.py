"""Moves tables of points and boxes through a chain of links."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from . import links
from .box import Floats, lift_points
from .links import Linear, Link
from .placing import corners_of, product_of
from .planes import Planes

# Probes along one edge of a box, at most a voxel apart up to these many. A face has their square.
_MOST_PROBES = {2: 1025, 3: 33}
_ACROSS_SECTIONS = 257  # if each of those moves on its own
_AT_ONCE = 2**14  # points. Solving for one takes about a kilobyte


def move_points(table: Floats, chain: Sequence[Link], ndim: int, frames: Floats | None = None) -> Floats:
    moved = table.copy()
    for start in range(0, len(table), _AT_ONCE):
        part = moved[start : start + _AT_ONCE, :ndim]
        own = None if frames is None else frames[start : start + _AT_ONCE]
        part[:] = links.move(chain, lift_points(part), own)[:, 3 - ndim :]
    return moved


def edges_of(table: Floats, spatial: str) -> tuple[Floats, Floats]:
    """Each box's low and high corner, as indices along the spatial axes. An edge is half a step from a centre."""
    lows, highs = _columns(spatial)
    return table[:, lows] - 0.5, table[:, highs] - 0.5


def _columns(spatial: str) -> tuple[list[int], list[int]]:
    lows = [sorted(spatial).index(name) for name in spatial]
    return lows, [column + len(spatial) for column in lows]


def move_boxes(
    table: Floats, chain: Sequence[Link], spatial: str, are_round: bool, clip_to: tuple[int, ...] | None
) -> Floats:
    (low, high), ndim = edges_of(table, spatial), len(spatial)
    if all(isinstance(link, Linear) for link in chain):
        linear = product_of(chain)[3 - ndim : 3, 3 - ndim : 3]
        spans = linear * ((high - low) / 2)[:, None]
        radii = np.linalg.norm(spans, axis=2) if are_round else np.abs(spans).sum(axis=2)
        centres = move_points((low + high) / 2, chain, ndim)
        low, high = centres - radii, centres + radii
    else:
        most, first = _ACROSS_SECTIONS if Planes in map(type, chain) else _MOST_PROBES[ndim], 0
        for outlines in _in_batches(outline(*each, are_round, most) for each in zip(low.copy(), high.copy())):
            probes = move_points(np.concatenate(outlines), chain, ndim)
            starts = np.cumsum([0] + [len(each) for each in outlines[:-1]])
            rows, first = slice(first, first + len(outlines)), first + len(outlines)
            low[rows], high[rows] = np.minimum.reduceat(probes, starts), np.maximum.reduceat(probes, starts)
    moved = table.copy()
    for columns, edges in zip(_columns(spatial), (low, high)):
        moved[:, columns] = edges + 0.5 if clip_to is None else np.clip(edges + 0.5, 0, clip_to)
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


def outline(low: Floats, high: Floats, is_round: bool, most: int) -> Floats:
    """Points on the surface of a box, or of its ellipsoid. A map that does not fold keeps them on the surface."""
    if not np.isfinite(high - low).all():
        return corners_of(low, high)
    least = min(most, 17) if is_round else 2
    edges = [np.linspace(-1, 1, count) for count in np.clip(np.ceil(np.abs(high - low)) + 1, least, most).astype(int)]
    if most == _ACROSS_SECTIONS:  # a face lies halfway between two sections, and belongs to the one inside
        edges = [edge * max(1 - 0.004 / max(length, 0.004), 0) for edge, length in zip(edges, np.abs(high - low))]
    faces = [np.meshgrid(*edges[:axis], edges[axis][[0, -1]], *edges[axis + 1 :]) for axis in range(len(low))]
    points: Floats = np.concatenate([np.column_stack([axis.ravel() for axis in face]) for face in faces])
    if is_round:
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)
    return (low + high) / 2 + points * (high - low) / 2
