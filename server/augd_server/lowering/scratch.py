"""Places the arrays that live only between stages."""

import functools
import math
from collections import defaultdict

from augd_protocol import plan
from augd_protocol.layout import aligned

from .table import IN_SCRATCH, Placed


class Scratch:
    """Hands a finished array's room to the next of its size, so that a long plan needs few."""

    def __init__(self, reserved: int) -> None:
        self.size = reserved
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, dtype: str, shape: tuple[int, int, int, int]) -> Placed:
        size = _room(dtype, shape)
        if self._free.get(size):
            return Placed(self._free[size].pop(), dtype, shape)
        self.size += size
        return Placed(IN_SCRATCH | (self.size - size), dtype, shape)

    def release(self, array: Placed) -> None:
        self._free[_room(array.dtype, array.shape)].append(array.place)

    def start_job(self) -> None:
        """Jobs share launches, and so run at the same time: none may reuse another's room."""
        self._free.clear()


@functools.lru_cache(maxsize=256)
def _room(dtype: str, shape: tuple[int, ...]) -> int:
    return aligned(math.prod(shape) * plan.ITEMSIZE[dtype])
