"""Boxes of voxels, lifting two dimensions to three, and the little arithmetic that they share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Triple = tuple[int, int, int]
T = TypeVar("T")
_ON_ONE_THREAD = 2**18  # multiplications in a product of matrices, for OpenBLAS


def lift(values: Sequence[T], for_z: T) -> tuple[T, T, T]:
    if len(values) == 3:
        return values[0], values[1], values[2]
    y, x = values
    return for_z, y, x


def lift_matrix(matrix: Floats) -> Floats:
    if len(matrix) == 4:
        return matrix
    lifted = np.zeros((4, 4))
    lifted[0, 0] = 1
    lifted[1:, 1:] = matrix
    return lifted


def lift_points(points: Floats) -> Floats:
    return points if points.shape[1] == 3 else np.column_stack([np.zeros(len(points)), points])


def product(first: npt.NDArray[Any], second: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """`first @ second`, in pieces too small for BLAS to wake its threads, which would then spin in every worker."""
    rows, columns = first.shape[-2], second.shape[-1]
    if rows * first.shape[-1] * columns <= _ON_ONE_THREAD:
        whole: npt.NDArray[Any] = first @ second
        return whole
    result = np.empty(
        (*np.broadcast_shapes(first.shape[:-2], second.shape[:-2]), rows, columns), np.result_type(first, second)
    )
    step = max(1, _ON_ONE_THREAD // (first.shape[-1] * min(rows, columns)))
    for start in range(0, max(rows, columns), step):
        part = slice(start, start + step)
        if rows > columns:
            np.matmul(first[..., part, :], second, result[..., part, :])
        else:
            np.matmul(first, second[..., part], result[..., part])
    return result


def minus(first: Triple, second: Triple) -> Triple:
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


class Box(NamedTuple):
    start: Triple
    stop: Triple

    @classmethod
    def of(cls, shape: Triple) -> "Box":
        return cls((0, 0, 0), shape)

    @classmethod
    def spanning(cls, ranges: Sequence[tuple[int, int]]) -> "Box":
        z, y, x = ranges
        return cls((z[0], y[0], x[0]), (z[1], y[1], x[1]))

    @property
    def shape(self) -> Triple:
        (z, y, x), (z_stop, y_stop, x_stop) = self
        return z_stop - z, y_stop - y, x_stop - x

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return list(zip(self.start, self.stop))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def part_of(self, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """A view of the box, on the last three axes."""
        (z, y, x), (z_stop, y_stop, x_stop) = self
        return array[..., z:z_stop, y:y_stop, x:x_stop]

    def along(self, axis: int, start: int, stop: int) -> "Box":
        ranges = self.ranges
        ranges[axis] = start, stop
        return Box.spanning(ranges)

    def union(self, other: "Box") -> "Box":
        if other == self:
            return self
        return Box.spanning([(min(a, c), max(b, d)) for (a, b), (c, d) in zip(self.ranges, other.ranges)])

    def grown(self, margins: Sequence[int]) -> "Box":
        return Box.spanning([(start - margin, stop + margin) for (start, stop), margin in zip(self.ranges, margins)])

    def within(self, other: "Box") -> "Box":
        """As `clipped`, to any box."""
        start, stop = Box(minus(self.start, other.start), minus(self.stop, other.start)).clipped(other.shape)
        return Box.spanning([(a + offset, b + offset) for a, b, offset in zip(start, stop, other.start)])

    def clipped(self, shape: Triple) -> "Box":
        """The part inside a grid. A box wholly outside gives the nearest voxel, so that none is empty."""
        (z, y, x), (z_stop, y_stop, x_stop), (depth, height, width) = *self, shape
        if z >= 0 and y >= 0 and x >= 0 and z_stop <= depth and y_stop <= height and x_stop <= width:
            return self
        start = min(max(z, 0), depth - 1), min(max(y, 0), height - 1), min(max(x, 0), width - 1)
        return Box(start, (max(min(z_stop, depth), 1), max(min(y_stop, height), 1), max(min(x_stop, width), 1)))


def fold(indices: npt.NDArray[np.intp], length: int, border: str) -> npt.NDArray[np.intp]:
    """The index that each one reads, under any border but a constant one."""
    if border == "nearest" or length == 1:
        return np.clip(indices, 0, length - 1)
    if border == "wrap":
        return indices % length
    period = 2 * length if border == "reflect" else 2 * length - 2
    rest = indices % period
    return np.where(rest < length, rest, period - (border == "reflect") - rest)
