"""Places the arrays that live only between stages."""

import functools
import math

from augd_protocol import plan
from augd_protocol.layout import aligned

from .table import IN_SCRATCH, Placed, placed


class Scratch:
    """Hands a finished array's room to the next of its size, so that a long job needs few."""

    def __init__(self, reserved: int) -> None:
        self.size = reserved
        self._free: dict[int, list[int]] = {}

    def take(self, dtype: str, shape: tuple[int, int, int, int], interleaved: bool = False) -> Placed:
        size = _room(dtype, shape)
        if free := self._free.get(size):
            return placed(free.pop(), dtype, shape, None, 0, interleaved)
        self.size += size
        return placed(IN_SCRATCH | (self.size - size), dtype, shape, None, 0, interleaved)

    def release(self, array: Placed) -> None:
        self._free.setdefault(_room(array.dtype, array.shape), []).append(array.place)


@functools.lru_cache(maxsize=256)
def _room(dtype: str, shape: tuple[int, ...]) -> int:
    return aligned(math.prod(shape) * plan.ITEMSIZE[dtype])
