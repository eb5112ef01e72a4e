"""What needs no device: moving whole voxels. Mostly these are views."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from .._geometry.box import Box, Triple, fold
from .._geometry.run import Run
from .._samples import dtypes
from .._samples.dtypes import AnyArray

Moves = Sequence[tuple[int, int, int]]
_MOST_RUNS = 4  # along an axis


def wrapped_parts(box: Box, shape: Triple) -> list[Box]:
    """The parts of a grid that make up a box which may run off one end of an axis and on from the other."""
    return list(map(Box.spanning, itertools.product(*map(_wrapped_ranges, box.start, box.shape, shape))))


def read_wrapped(read: Callable[[Box], AnyArray], box: Box, shape: Triple, axis: int = 0) -> AnyArray:
    """Joins the `wrapped_parts` of a box."""
    if axis == 3:
        return read(box)
    ranges = _wrapped_ranges(box.start[axis], box.shape[axis], shape[axis])
    parts = [read_wrapped(read, box.along(axis, *part), shape, axis + 1) for part in ranges]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis - 3)


def _wrapped_ranges(first: int, count: int, length: int) -> list[tuple[int, int]]:
    start = first % length
    return [(start, start + count)] if start + count <= length else [(start, length), (0, start + count - length)]


class VoxelMove(Struct):
    """A run that moves whole voxels. It takes the part `held` of the run's source, and gives the part `wanted`."""

    step_number: int
    run: Run
    held: Box
    wanted: Box
    border: str
    fill: AnyArray

    def __call__(self, values: AnyArray) -> AnyArray:
        shape, moves = self.run.source_shape, self.run.whole_voxels or []
        return _move_voxels(values, self.held, shape, moves, self.wanted, self.border, self.fill)


def _move_voxels(
    values: AnyArray, held: Box, shape: Triple, moves: Moves, wanted: Box, border: str, fill: AnyArray
) -> AnyArray:
    order, axes = _orders(moves[0][0], moves[1][0], moves[2][0], values.ndim - 3)
    padding, folds = [], {}
    for axis, (output_axis, direction, offset) in enumerate(moves):
        first = direction * wanted.start[output_axis] + offset
        count = wanted.shape[output_axis]
        low = min(first, first + direction * (count - 1))
        before = (slice(None),) * (values.ndim - 3 + axis)
        start, stop = held.start[axis], held.stop[axis]
        if border == "constant" or start <= low <= stop - count:
            skipped = min(max(start - low, 0), count)
            part = values[(*before, slice(max(low - start, 0), max(low + count - start, 0)))]
            values = part[(*before, slice(None, None, direction))]
            padding.append(skipped if direction > 0 else count - skipped - part.shape[len(before)])
        else:
            indices = fold(first + direction * np.arange(count), shape[axis], border)
            folds[axis] = (indices - start) % shape[axis]
            padding.append(0)
    values = (_taken(values, folds) if folds else values).transpose(axes)
    if values.shape[-3:] == wanted.shape:
        return values
    padded = np.empty_like(values, shape=(*values.shape[:-3], *wanted.shape))  # laid out as the values are
    inside = Box.spanning([(padding[axis], padding[axis] + n) for axis, n in zip(order, values.shape[-3:])])
    fill_around(inside, padded, fill)[...] = values
    return padded


def _taken(values: AnyArray, indices: dict[int, AnyArray]) -> AnyArray:
    """As a `take` along each of those spatial axes, but by copying a few blocks where that will do."""
    blocks = [[(slice(None), slice(None))]] * 3
    for axis, own in indices.items():
        if len(runs := _straight_runs(own)) > _MOST_RUNS:
            values = values.take(own, axis - 3)
        else:
            blocks[axis] = runs
    lengths = [len(indices[axis]) if axis in indices else n for axis, n in enumerate(values.shape[-3:])]
    result = np.empty_like(values, shape=(*values.shape[:-3], *lengths))
    for block in itertools.product(*blocks):
        to, of = zip(*block)
        result[..., *to] = values[..., *of]
    return result


def _straight_runs(indices: AnyArray) -> list[tuple[slice, slice]]:
    """Where each lies among the indices, and what it reads. It stops once there are too many."""
    runs, start, steps = list[tuple[slice, slice]](), 0, np.diff(indices)
    while start < len(indices) and len(runs) <= _MOST_RUNS:
        step = int(steps[start]) if start < len(steps) else 0
        changes = np.flatnonzero(steps[start:] != step)
        stop = start + 1 + int(changes[0]) if len(changes) else len(indices)
        first, end = int(indices[start]), int(indices[stop - 1]) + (step or 1)
        runs.append((slice(start, stop), slice(first, end if end >= 0 else None, step or 1)))
        start = stop
    return runs


def fill_around(box: Box, array: AnyArray, fill: AnyArray) -> AnyArray:
    """Gives the box's part of the array, which is left as it is."""
    (z, y, x), (z_stop, y_stop, x_stop) = box
    array[..., :z, :, :] = array[..., z_stop:, :, :] = fill
    planes = array[..., z:z_stop, :, :]
    planes[..., :y, :] = planes[..., y_stop:, :] = fill
    rows = planes[..., y:y_stop, :]
    rows[..., :x] = rows[..., x_stop:] = fill
    return rows[..., x:x_stop]


@functools.cache
def _orders(z: int, y: int, x: int, channels: int) -> tuple[list[int], tuple[int, ...]]:
    """Given the output axis of each source axis: the source axis of each output axis, and what to transpose by."""
    order = sorted(range(3), key=(z, y, x).__getitem__)
    return order, (*range(channels), *(channels + axis for axis in order))


def through_window(values: AnyArray, run: Run) -> AnyArray | None:
    """All of a run's output from all of its source, if that is a view."""
    if (window := run.window) is None:
        return None
    index, order = window
    part: AnyArray = values[index]
    return part if order == (0, 1, 2) else part.transpose(_orders(*order, values.ndim - 3)[1])


def signs_of(run: Run, wanted: Box, border: str) -> list[AnyArray]:
    """For each source axis, its direction at each wanted voxel. A border's mirror images run the other way."""
    signs = []
    for (output_axis, direction, offset), length in zip(run.whole_voxels or [], run.source_shape):
        at = direction * np.arange(*wanted.ranges[output_axis]) + offset
        period = {"reflect": length, "mirror": length - 1}.get(border, 0)
        is_mirrored = ((at < 0) | (at >= length)) & (period > 0) & (at // max(period, 1) % 2 == 1)
        signs.append(np.where(is_mirrored, -direction, direction).reshape(-1, *[1] * (2 - output_axis)))
    return signs


def reorient_vectors(values: AnyArray, dtype: str, moves: Moves, signs: list[AnyArray]) -> AnyArray:
    """Swaps components, which are the last axis before Z, as `moves` does the axes, and gives them those signs."""
    first = 3 - values.shape[-4]
    turned = np.empty(values.shape, dtypes.storage(dtype))
    for axis, (output_axis, _, _) in list(enumerate(moves))[first:]:
        component = values[..., axis - first, :, :, :]
        if (is_negated := signs[axis] < 0).any():
            negated = component ^ 0x8000 if dtype == "bfloat16" else 0 - component
            component = negated if is_negated.all() else np.where(is_negated, negated, component)
        turned[..., output_axis - first, :, :, :] = component
    return turned
