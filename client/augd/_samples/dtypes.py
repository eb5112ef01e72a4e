"""Dtypes by name, and conversion between them. NumPy has no bfloat16, so that is held as its bits."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from augd_protocol.copying import copy_into
from augd_protocol.plan import ITEMSIZE

AnyArray = npt.NDArray[Any]
Fill = float | tuple[float, ...]  # for every channel, or for each along C

_FEW_CHANNELS = 4
_AT_ONCE = 2**15  # voxels
_FEWEST_FOR_A_TABLE = 3  # ids
_FEW_IDS = 64  # a pass for each then takes less time than a search for each voxel
_FAST_SIZES = (2, 4, 8, 16)  # of the items for which NumPy has a loop of its own
NAMES = ("bool", *ITEMSIZE)
_STORAGE: dict[str, np.dtype[Any]] = {name: np.dtype("uint16" if name == "bfloat16" else name) for name in NAMES}
storage = _STORAGE.__getitem__


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a dtype's name out anew on every access."""
    return dtype.name


def on_wire(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def is_float(dtype: str) -> bool:
    return "float" in dtype


@functools.cache
def integer_range(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def holds(dtype: str, value: Fill) -> bool:
    if isinstance(value, tuple):
        return all(holds(dtype, each) for each in value)
    if is_float(dtype):
        return dtype != "float16" or not abs(value) > 65504
    low, high = integer_range(dtype)
    return low <= value <= high and value == math.floor(value)


@functools.lru_cache(maxsize=256)
def scalar(value: float, dtype: str) -> AnyArray:
    """The stored form of a value that the dtype holds."""
    if dtype == "bfloat16":
        return convert(np.array([value], np.float32), "float32", dtype).reshape(())
    return np.array(value if is_float(dtype) else int(value), dtype)


def stored_fill(fill: Fill, dtype: str) -> AnyArray:
    """It broadcasts over (*channels, Z, Y, X), where C is the last of the channels' axes."""
    if isinstance(fill, tuple):
        return np.array([scalar(each, dtype) for each in fill]).reshape(-1, 1, 1, 1)
    return scalar(fill, dtype)


def numbers(array: AnyArray, dtype: str) -> AnyArray:
    """The array in a dtype that NumPy can compute with."""
    return (array.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else array


def least_finite(array: AnyArray, dtype: str) -> float:
    """Infinity if there is none, as on the device."""
    values = numbers(array, dtype)
    least: float = np.fmin.reduce(values, axis=None).item()
    if not math.isfinite(least):
        least = values.min(where=np.isfinite(values), initial=np.inf).item()
    return least


def convert(array: AnyArray, source: str, target: str) -> AnyArray:
    if source == target:
        return array
    result = np.empty(array.shape, storage(target))
    convert_into(result, target, array, source)
    return result


def convert_into(result: AnyArray, target: str, array: AnyArray, source: str) -> None:
    """Integers round to nearest and saturate, as they do on the device."""
    if source == target != "bool" and result.ndim and result.strides[-1] == array.strides[-1] == array.itemsize:
        result[...] = array
        return
    if result.ndim == 4 and 1 < len(result) <= _FEW_CHANNELS and result.strides[0] < result.strides[3]:
        # Channels last. Unless whole rows are alike, NumPy would loop over those few innermost, five times as slowly.
        pixel = len(array) * array.itemsize
        is_packed = array.strides[0] == array.itemsize and result.strides[0] == result.itemsize
        if not (is_packed and array.strides[3] == pixel):
            if is_packed and source == target != "bool" and pixel in _FAST_SIZES and array.dtype.isnative:
                result.transpose(1, 2, 3, 0).view(f"V{pixel}")[...] = array.transpose(1, 2, 3, 0).view(f"V{pixel}")
                return
            for channel, values in zip(result, array):
                convert_into(channel, target, values, source)
            return
    if source == target == "bool":
        # True can be any byte but 0: in a one-bit picture it is 255. The device reads those bytes as numbers.
        np.not_equal(array.view(np.uint8), 0, out=result)
        return
    if source == target:
        copy_into(result, array)
        return
    array = numbers(array, source)
    with np.errstate(over="ignore", invalid="ignore"):
        if target == "bfloat16":
            bits = array.astype(np.float32).view(np.uint32)
            array = np.where(array != array, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        if is_float(target) or source == "bool":
            copy_into(result, array)
            return
        if target == "bool":
            np.greater(array, 0.5, out=result)
            return
        low, high = integer_range(target)
        if source == "float32" and result.itemsize <= 2:
            _round_into(result, array, low, high)
            return
        if is_float(source):
            array = np.rint(array, dtype=np.promote_types(array.dtype, np.float32))
            np.copyto(result, array, casting="unsafe")
            result[array != array] = 0
        else:
            np.copyto(result, array, casting="unsafe")
        # Compared, not clipped: a wide integer's limit has no exact float.
        result[array <= low] = low
        result[array >= high] = high


def _round_into(result: AnyArray, array: AnyArray, low: int, high: int) -> None:
    """For limits that the floats hold exactly."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer([array, result], flags, [["readonly"], ["writeonly"]], buffersize=_AT_ONCE) as parts:
        for values, part in parts:
            rounded = np.rint(values).clip(low, high)
            rounded[rounded != rounded] = 0
            part[...] = rounded


def replace_ids(values: AnyArray, dtype: str, pairs: Sequence[tuple[int, int]]) -> AnyArray:
    replaced = values.copy()
    if len(pairs) > _FEWEST_FOR_A_TABLE and (table := _table_of_ids(replaced, dtype, pairs)) is not None:
        for part in _in_parts(replaced):
            part[...] = table.take(part, mode="wrap")
        return replaced
    if len(pairs) > _FEW_IDS:
        olds, news = np.array([[scalar(id_, dtype) for id_ in pair] for pair in pairs]).T
        order = olds.argsort()  # of the stored forms
        olds, news = olds[order], news[order]
        for part in _in_parts(replaced):
            found = olds.searchsorted(part)
            np.copyto(part, news.take(found, mode="clip"), where=olds.take(found, mode="clip") == part)
        return replaced
    for old, new in pairs:
        np.copyto(replaced, scalar(new, dtype), where=values == scalar(old, dtype))
    return replaced


def _table_of_ids(values: AnyArray, dtype: str, pairs: Sequence[tuple[int, int]]) -> AnyArray | None:
    """The new id for each that these may hold, where a negative one counts from the end. None if they are sparse."""
    if is_float(dtype) or dtype in ("bool", "uint64") or not values.size:
        return None
    low, high = min(int(values.min()), 0), max(int(values.max()), 0)
    if high - low > values.size // 8:
        return None
    table = np.roll(np.arange(low, high + 1).astype(dtype), low)
    for old, new in pairs:
        if low <= old <= high:
            table[int(old)] = new
    return table


def _in_parts(array: AnyArray) -> Iterator[AnyArray]:
    """Views of one in C order, whose temporary arrays stay in the cache."""
    flat = array.reshape(-1)
    return (flat[start : start + _AT_ONCE] for start in range(0, flat.size, _AT_ONCE))
