"""Resampling by averages over spans of voxels, one axis at a time."""

from collections.abc import Sequence

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._geometry.box import Box, Floats, Triple
from .planned_array import PlannedArray


def resize_by_area(array: PlannedArray, shape: Triple, output: Box) -> None:
    """As torch's mode "area", which takes whole voxels. The array holds all of its grid."""
    for axis in _shrinking_first(array.box.shape, output.shape):
        old, new, (start, stop) = array.shape[axis], shape[axis], output.ranges[axis]
        if (start, stop) != (0, old) or old != new:
            index = np.arange(start, stop)[None]
            low, high = index * old // new, -((index + 1) * -old // new)
            _add_averages(array, axis, low.astype(float), high.astype(float), start, plan.Groups(), "a resizing")


def thicken(array: PlannedArray, sizes: Sequence[Sequence[float]], groups: plan.Groups) -> None:
    """Averages over the cells of each group's coarser grid, and enlarges that again linearly."""
    later = []
    for axis, (start, stop) in enumerate(array.box.ranges):
        width = array.shape[axis] / np.array([[size[axis]] for size in sizes])
        if width.max() > 1:
            first, last = (start + 1e-6) // width, (stop - 1e-6) // width
            cells = np.minimum(first + np.arange((last - first).max() + 1), last)
            low, high = ((edge * width).clip(start, stop) - start for edge in (cells, cells + 1))
            _add_averages(array, axis, low, high, 0, groups, "LowResolution")
            later.append((axis, ((np.arange(start, stop) + 0.5) / width - 0.5).clip(first, last) - first, start))
    for axis, positions, start in reversed(later):
        _add_averages(array, axis, positions, positions + 1, start, groups, "LowResolution")


def _shrinking_first(old: Triple, new: Triple) -> list[int]:
    """X, along which a CPU must gather, then gets the fewest voxels."""
    return sorted(range(3), key=lambda axis: axis if new[axis] <= old[axis] else 5 - axis)


def _add_averages(
    array: PlannedArray, axis: int, low: Floats, high: Floats, start: int, groups: plan.Groups, name: str
) -> None:
    """`low` and `high` are (groups, new voxels). The first old voxel spans 0 to 1. The new box begins at `start`."""
    low, high = low.round(9), high.round(9)
    firsts = np.floor(low)
    taps = int((np.ceil(high) - firsts).max())
    if taps > plan.MAX_ROW:
        raise LimitExceeded(f"{name} would average {taps} voxels, and the limit is {plan.MAX_ROW}: shrink by less")
    array.job.make_room_for_weights(low.size * (taps + 1) // 2, name)  # they travel in half the usual room
    edges = (firsts[:, None] + np.arange(taps + 1)[:, None]).clip(low[:, None], high[:, None])
    weights = np.diff(edges, axis=1) / (high - low)[:, None]
    ranges = list(array.box.ranges)
    ranges[axis] = start, start + low.shape[1]
    source, target = array.advance("float32", Box.spanning(ranges))
    numbers = firsts.astype("<i4").tobytes(), weights.astype("<f4").tobytes()
    array.job.stages.append(plan.Band(source, target, axis, *numbers, groups))
