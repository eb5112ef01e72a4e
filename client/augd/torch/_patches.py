"""Where a prediction's patches lie, and how they are weighted."""

import bisect
from typing import NamedTuple

import numpy as np

from .._for_adapters import AnyArray, Box

_SIGMA = 1 / 8  # of a patch's side
_LEAST_WEIGHT = 1e-3


class Row(NamedTuple):
    """The patches along one axis."""

    starts: list[int]
    size: int
    weights: list[AnyArray]  # each patch's. They add up to 1 at every voxel, and so do their products over the axes

    @classmethod
    def along(cls, length: int, size: int, overlap: float) -> "Row":
        step = max(1, int(size * (1 - overlap)))
        starts = [*range(0, length - size, step), length - size]
        bell = np.maximum(np.exp(-(((np.arange(size) - (size - 1) / 2) / (_SIGMA * size)) ** 2) / 2), _LEAST_WEIGHT)
        total = np.zeros(length)
        for start in starts:
            total[start : start + size] += bell
        return cls(starts, size, [(bell / total[start : start + size]).astype(np.float32) for start in starts])

    def touching(self, start: int, stop: int) -> slice:
        return slice(bisect.bisect_right(self.starts, start - self.size), bisect.bisect_left(self.starts, stop))


Index = tuple[int, ...]


class Patches:
    """A patch goes by its index along each of three axes."""

    def __init__(self, grid: tuple[int, int, int], size: tuple[int, ...], overlap: float) -> None:
        self.grid, self.size = grid, size
        self.rows = [Row.along(length, side, overlap) for length, side in zip(grid, size)]
        self.counts = tuple(len(row.starts) for row in self.rows)

    def touching(self, box: Box) -> tuple[slice, ...]:
        return tuple(row.touching(*extent) for row, extent in zip(self.rows, box.ranges))

    def box_of(self, index: Index) -> Box:
        return Box.spanning([(row.starts[at], row.starts[at] + row.size) for row, at in zip(self.rows, index)])

    def weights_of(self, index: Index) -> list[AnyArray]:
        return [row.weights[at] for row, at in zip(self.rows, index)]


def common(first: Box, second: Box) -> Box:
    return Box.spanning([(max(a, c), min(b, d)) for (a, b), (c, d) in zip(first.ranges, second.ranges)])


def within(box: Box, outer: Box) -> tuple[slice, ...]:
    """Where a box lies in an array that holds `outer`."""
    return tuple(slice(start - at, stop - at) for (start, stop), at in zip(box.ranges, outer.start))
