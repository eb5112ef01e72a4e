"""Copies between arrays whose axes lie in different orders, such as nibabel's, or any after a transpose."""

import functools
import itertools
from typing import Any

import numpy as np
import numpy.typing as npt

_CACHED_BYTES = 2**17
_RUN_BYTES, _ROWS = 512, 256  # of a tile, along the source's fastest axis and the result's
_SHORTEST = 16
_WORTH_WORDS, _SHORTEST_IN_WORDS = 2**15, 48


def copy_into(result: npt.NDArray[Any], source: npt.NDArray[Any]) -> None:
    """As `result[...] = source`. NumPy would miss the cache at every voxel, and take up to 20 times as long."""
    if (
        source.nbytes > _WORTH_WORDS
        and (source.strides[-1], result.strides[-1]) == (-1, 1)
        and _are_bytes(result, source)
    ):
        # NumPy reverses bytes one at a time, but swaps those of a word at once.
        whole = source.shape[-1] // 8 * 8
        result[..., :whole].view("<u8")[...] = source[..., whole - 1 :: -1].view(">u8")[..., ::-1]
        result[..., whole:] = source[..., whole:]
        return
    if source.nbytes < _CACHED_BYTES or abs(source.strides[-1]) == source.itemsize == result.strides[-1]:
        result[...] = source
        return
    along, across = _fastest_axis(source.shape, source.strides), _fastest_axis(result.shape, result.strides)
    span = abs(source.strides[across]) * source.shape[across]
    if along == across or span < _CACHED_BYTES or min(source.shape[along], source.shape[across]) < _SHORTEST:
        result[...] = source
        return
    result, source = (np.moveaxis(each[None], (along + 1, across + 1), (-2, -1)) for each in (result, source))
    *outer, planes, length, rows = source.shape
    run, height = min(length, _RUN_BYTES // source.itemsize), min(rows, _ROWS)
    depth = min(planes, max(1, _CACHED_BYTES // (run * height * source.itemsize)))
    # An odd number of cache lines apart, so that a tile's rows do not compete for the same few.
    pitch = ((run * source.itemsize + 63) // 128 * 128 + 64) // source.itemsize
    tile = np.empty((depth, height, pitch), source.dtype).swapaxes(1, 2)
    cuts = [
        [slice(at, at + step) for at in range(0, n, step)] for n, step in zip(source.shape[-3:], (depth, run, height))
    ]
    for index, window in itertools.product(np.ndindex(*outer), itertools.product(*cuts)):
        part = source[index + window]
        held = tile[tuple(map(slice, part.shape))]
        held[...] = part
        result[index + window] = held


def in_order(source: npt.NDArray[Any], order: Any, dtype: npt.DTypeLike | None = None) -> npt.NDArray[Any]:
    """The array itself if it is already in that order, "C" or "F", and of that dtype."""
    if source.flags[order] and source.dtype == (dtype or source.dtype):
        return source
    result = np.empty(source.shape, dtype or source.dtype, order)
    copy_into(result, source)
    return result


def _are_bytes(result: npt.NDArray[Any], source: npt.NDArray[Any]) -> bool:
    return source.itemsize == 1 and source.dtype == result.dtype and source.shape[-1] >= _SHORTEST_IN_WORDS


@functools.lru_cache(maxsize=256)
def _fastest_axis(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return min(range(len(shape)), key=lambda axis: (shape[axis] == 1, abs(strides[axis])))
