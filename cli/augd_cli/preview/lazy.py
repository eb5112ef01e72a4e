"""Arrays that read only the part that is sliced. Each takes a plain slice for every axis, as augd gives."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from augd.io._arranging import read_part
from augd.io._formats.stored import SPATIAL, Array, Stored, admit, reading
from augd_protocol.errors import LimitExceeded
from augd_protocol.limits import format_size

Slices = tuple[slice, ...]


def chosen_index(axis: str, length: int) -> int:
    return length // 2 if axis in SPATIAL else 0


def select(stored: Stored, axes: str, wanted: str) -> "Array | Selection":
    """The array with the axes `wanted`. It is loaded if it is within the limit, and otherwise left in its file."""
    selection = Selection(stored, axes, wanted)
    if stored.reads_by_parts and math.prod(selection.shape) * selection.dtype.itemsize > stored.limit:
        return selection
    if type(stored.array) is not np.ndarray:
        admit(stored.name, selection.shape, selection.dtype.itemsize, stored.limit, is_preview=True)
    return selection.read((slice(None),) * len(wanted))


class Selection:
    """One index is taken along each axis that is not wanted, and a wanted one that is missing has length 1.

    It counts what is read, so that a pipeline which needs all of a huge array is stopped at the limit.
    """

    def __init__(self, stored: Stored, axes: str, wanted: str) -> None:
        self._stored, self._axes, self._wanted = stored, axes, wanted
        self._lengths = dict(zip(axes, map(int, stored.array.shape)))
        self._convert: Callable[[Array], Array] = np.asarray
        self.shape = tuple(self._lengths.get(axis, 1) for axis in wanted)
        self.dtype: np.dtype[Any] = stored.array.dtype
        chunks = dict(zip(axes, getattr(stored.array, "chunks", ())))
        self.chunks = tuple(chunks.get(axis, 1) for axis in wanted) if chunks else None
        self.name, self.limit = stored.name, stored.limit
        self.allowance: float = stored.limit

    def convert(self, function: Callable[[Array], Array], dtype: type) -> None:
        earlier = self._convert
        self._convert, self.dtype = lambda part: function(earlier(part)), np.dtype(dtype)

    def merge_last(self, function: Callable[[Array], Array], dtype: type) -> "Selection":
        """The function takes the whole of the last axis, and drops it."""
        self.convert(function, dtype)
        self.shape, self.chunks = self.shape[:-1], self.chunks and self.chunks[:-1]
        return self

    def first(self, count: int) -> "Selection":
        """Drops the rest along the first axis."""
        self.shape = (count, *self.shape[1:])
        return self

    def renew_allowance(self) -> None:
        self.allowance = self.limit

    def __getitem__(self, window: Slices) -> Array:
        shape = [len(range(length)[cut]) for length, cut in zip(self.shape, window)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        self.allowance -= math.prod(shape) * self._stored.array.dtype.itemsize
        if self.allowance < 0:
            raise LimitExceeded(
                f"one draw would read more of {self.name} than the limit of {format_size(self.limit)}. "
                "A pipeline reads everything if it has no crop, takes statistics before its crop, searches the image "
                "or has fill='min'. Change that, raise the limit with --max-image, or choose a coarser --level"
            )
        return self.read(window)

    def read(self, window: Slices) -> Array:
        fixed = {axis: chosen_index(axis, n) for axis, n in self._lengths.items() if axis not in self._wanted}
        cuts = {axis: slice(*cut.indices(n)[:2]) for axis, cut, n in zip(self._wanted, window, self.shape)}
        with reading(self.name, is_preview=True):
            return self._convert(read_part(self._stored.array, self._axes, self._wanted, cuts, fixed))


def regridded(source: Any, grid: Sequence[int]) -> Any:
    """The array on a grid with the same outer edges, by nearest. The grid is that of its last axes."""
    shape = (*source.shape[: len(source.shape) - len(grid)], *grid)
    return source if shape == source.shape else _Regridded(source, shape)


class _Regridded:
    def __init__(self, source: Any, shape: tuple[int, ...]) -> None:
        self._source, self.shape, self.dtype = source, shape, source.dtype

    def __getitem__(self, window: Slices) -> Array:
        indices = [
            (2 * np.arange(*cut.indices(new)) + 1) * old // (2 * new)
            for cut, old, new in zip(window, self._source.shape, self.shape)
        ]
        if not all(map(len, indices)):
            return np.empty(list(map(len, indices)), self.dtype)
        part: Array = self._source[tuple(slice(int(each[0]), int(each[-1]) + 1) for each in indices)]
        return part[np.ix_(*(each - each[0] for each in indices))]
