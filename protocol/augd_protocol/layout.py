"""Where the arrays that travel with a request lie. Both ends compute this, so their offsets are never sent."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .plan import ITEMSIZE, Array, Job

ALIGNMENT = 128
_MOST_ARRAYS_REMEMBERED = 256


Extent = tuple[int, int]  # a start and a stop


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
    extents: dict[str, list[Extent]] = {"input": [], "output": []}
    offset, ends, placed = 0, [], []
    for role, own in extents.items():
        with_places = 0
        for array in arrays:
            if array.role == role:
                size = math.prod(array.shape) * ITEMSIZE[array.dtype]
                if array.place is None:
                    own.append((offset, offset + size))
                    offset += size + -size % ALIGNMENT
                else:
                    with_places += size
        ends.append(offset)
        placed.append(with_places)
    return Layout(extents["input"], extents["output"], ends[0], ends[1], placed[0], placed[1])


_remembered = functools.lru_cache(maxsize=32)(_lay_out)


def span(array: Array) -> Extent:
    """From the lowest byte to just past the highest, of an array with a place."""
    assert array.place is not None
    start = array.place.offset
    if array.place.strides is None:
        return start, start + math.prod(array.shape) * ITEMSIZE[array.dtype]
    stop = start + ITEMSIZE[array.dtype]
    for length, stride in zip(array.shape, array.place.strides):
        if stride < 0:
            start += (length - 1) * stride
        else:
            stop += (length - 1) * stride
    return start, stop
