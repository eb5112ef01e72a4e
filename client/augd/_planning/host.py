"""What needs no device: moving whole voxels. Mostly these are views."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._geometry.box import Box, Triple, fold
from .._geometry.run import Run
from .._samples import dtypes
from .._samples.dtypes import AnyArray

Moves = Sequence[tuple[int, int, int]]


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


@dataclass(slots=True)
class VoxelMove:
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
    if window := _window_inside(held, moves, wanted):
        return values[..., window[0], window[1], window[2]].transpose(axes)
    padding = []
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
            values = values.take((indices - start) % shape[axis], len(before))
            padding.append(0)
    values = values.transpose(axes)
    if values.shape[-3:] == wanted.shape:
        return values
    padded = np.full_like(values, fill, shape=(*values.shape[:-3], *wanted.shape))  # laid out as the values are
    inside = Box.spanning([(padding[axis], padding[axis] + n) for axis, n in zip(order, values.shape[-3:])])
    inside.part_of(padded)[...] = values
    return padded


@functools.cache
def _orders(z: int, y: int, x: int, channels: int) -> tuple[list[int], tuple[int, ...]]:
    """Given the output axis of each source axis: the source axis of each output axis, and what to transpose by."""
    order = sorted(range(3), key=(z, y, x).__getitem__)
    return order, (*range(channels), *(channels + axis for axis in order))


def _window_inside(held: Box, moves: Moves, wanted: Box) -> list[slice] | None:
    """The slices of what is held that make up `wanted`, unless it reaches the border."""
    window = []
    for (axis, direction, offset), start, stop in zip(moves, *held):
        first = direction * wanted.start[axis] + offset - start
        end = direction * wanted.stop[axis] + offset - start
        if not (0 <= first < stop - start and -1 <= end <= stop - start):
            return None
        window.append(slice(first, end if end >= 0 else None, direction))
    return window


def reorient_vectors(values: AnyArray, dtype: str, moves: Moves) -> AnyArray:
    """Swaps and negates components, which are the last axis before Z, as `moves` does the axes."""
    first = 3 - values.shape[-4]
    turned = np.empty(values.shape, dtypes.storage(dtype))
    for axis, (output_axis, direction, _) in list(enumerate(moves))[first:]:
        component = values[..., axis - first, :, :, :]
        if direction < 0:
            component = component ^ 0x8000 if dtype == "bfloat16" else 0 - component
        turned[..., output_axis - first, :, :, :] = component
    return turned
