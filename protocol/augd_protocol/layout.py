"""Where the arrays that travel with a request lie. Both ends compute this, so their offsets are never sent."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .plan import ITEMSIZE, Array, Job

ALIGNMENT = 128
_MOST_ARRAYS_REMEMBERED = 256


class Extent(NamedTuple):
    start: int
    stop: int


class Layout(NamedTuple):
    """All inputs in order of job and array, then all outputs likewise. Arrays with a place are left out."""

    inputs: list[Extent]
    outputs: list[Extent]
    input_bytes: int
    total_bytes: int
    placed_input_bytes: int
    placed_output_bytes: int

    @property
    def output_bytes(self) -> int:
        return self.total_bytes - self.input_bytes


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def lay_out(jobs: Sequence[Job]) -> Layout:
    """The result may be shared with other callers, so it must not be changed."""
    arrays: list[Array] = []
    for job in jobs:
        arrays += job.arrays
    return (_remembered if len(arrays) <= _MOST_ARRAYS_REMEMBERED else _lay_out)(tuple(arrays))


def _lay_out(arrays: tuple[Array, ...]) -> Layout:
    inputs, input_bytes, placed_input_bytes = _pack(arrays, "input", 0)
    outputs, total_bytes, placed_output_bytes = _pack(arrays, "output", input_bytes)
    return Layout(inputs, outputs, input_bytes, total_bytes, placed_input_bytes, placed_output_bytes)


_remembered = functools.lru_cache(maxsize=32)(_lay_out)


def span(array: Array) -> Extent:
    """From the lowest byte to just past the highest, of an array with a place."""
    assert array.place is not None
    start = array.place.offset
    if array.place.strides is None:
        return Extent(start, start + array.nbytes)
    stop = start + ITEMSIZE[array.dtype]
    for length, stride in zip(array.shape, array.place.strides):
        if stride < 0:
            start += (length - 1) * stride
        else:
            stop += (length - 1) * stride
    return Extent(start, stop)


def _pack(arrays: Sequence[Array], role: str, offset: int) -> tuple[list[Extent], int, int]:
    extents, placed = [], 0
    for array in arrays:
        if array.role != role:
            continue
        if array.place is None:
            stop = offset + array.nbytes
            extents.append(Extent(offset, stop))
            offset = aligned(stop)
        else:
            placed += array.nbytes
    return extents, offset, placed
