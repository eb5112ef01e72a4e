"""The CPU's resampling of one axis at a time: which warps can take it, and how it is cut into units."""

import functools
import operator

import numpy as np

from augd_protocol import plan
from augd_protocol.layout import aligned

from ..kernels.profiles import CPU, SEPARABLE_PLANE, SEPARABLE_ROWS
from .table import Placed

_ACROSS_AXES = [1, 2, 4, 6, 8, 9]  # of a matrix's numbers
_across_axes = operator.itemgetter(*_ACROSS_AXES)
_WIDEST_VECTOR = 16
_PLANES = 16
_SHARE = 0.25  # of a general warp's cost


def matrix_along_axes(links: list[plan.Link]) -> list[float] | None:
    """The only link's, if it does no more than scale and shift each axis."""
    if len(links) > 1 or type(link := links[0]) is not plan.Affine:
        return None
    return None if any(_across_axes(link.matrix)) else link.matrix


def all_keep_to_axes(matrices: bytes) -> bool:
    return not np.frombuffer(matrices, "<f4").reshape(-1, 12).take(_ACROSS_AXES, 1).any()


@functools.lru_cache(maxsize=4096)
def cut_up(target: Placed, is_deep: bool, by_plane: bool) -> tuple[tuple[int, int, int], int, float]:
    """A unit's box, the number of units, and what a linear one costs. A source that `is_deep` has several planes."""
    channels, z, y, x = target.shape
    width = channels if target.interleaved else -(-plan.ITEMSIZE[target.dtype] // 4)
    across, span = _evenly(x * width, CPU.columns("stretch"), _WIDEST_VECTOR)
    down, rows = _evenly(y, min(SEPARABLE_ROWS, SEPARABLE_PLANE // span) if is_deep else SEPARABLE_ROWS)
    deep, planes = _evenly(z, 1 if by_plane else _PLANES)
    elements = planes * rows * span * (1 if target.interleaved else channels)
    return (planes, rows, span), deep * down * across, _SHARE * elements


def _evenly(length: int, most: int, multiple: int = 1) -> tuple[int, int]:
    """How many parts there are, and their length."""
    count = -(-length // most)
    part = aligned(-(-length // count), multiple)
    return -(-length // part), part
