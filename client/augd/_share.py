"""`augd.share`: moves a sample's arrays into memory that the server reads in place."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from ._samples import arrays, containers, dtypes
from ._samples.dtypes import AnyArray
from ._samples.entries import Path, describe
from ._samples.lazy import LazyArray
from ._samples.locations import Locations
from ._sharing import pools
from ._sharing.arrays import SharedArray, view_of

_SLAB_BYTES = 2**24


def share(data: Any) -> Any:
    """Copies arrays into shared memory once, so that the server reads them in place from then on.

    A pipeline normally copies the part of each array that it needs, on every call. Share a dataset that fits in memory
    to save that copy. The results are the same. Sharing is itself a copy, so do it as you load the data, drop the
    originals, and do not call it in `__getitem__`.

    Forked and spawned workers map the same memory, so the data is held once. Any other pickle holds the values, and
    loads as a plain array. The memory is freed when the last process drops its last view of it. Where memory cannot be
    shared, the result works as any other array.

    Args:
        data: An array, or a sample or list of samples. An array that is read by slicing, such as a memmap or a zarr
            array, is read whole.

    Returns:
        The same containers, with a read-only NumPy array in place of each array. A write that ignores the flag, as
        torch's do, changes the array for that process and its later workers, as it would a plain array.

    Raises:
        InvalidInput: There is no array in `data`, or there is a tensor, a PIL image, an xarray array or a nibabel
            image, which would lose its type and its metadata.

    Examples:
        >>> cases = augd.share([{"image": np.ones((64, 64, 64), np.float32)} for _ in range(2)])
        >>> cases[0]["image"].flags.writeable
        False
        >>> aug = augd.Pipeline([augd.RandomCrop(32), augd.Rotate()], axes="ZYX")
        >>> aug(cases[0])["image"].shape
        (32, 32, 32)
    """
    found = {path: (value, _open(value, describe(path))) for path, value in _arrays_in(data)}
    if not found:
        raise InvalidInput(
            f"share needs an array of numbers, or a sample that holds some, and this {type(data).__name__} has none"
        )
    # An array that a sample holds twice is held once.
    distinct = {id(value): (value, opened) for value, opened in found.values()}
    shared = {key: _shared(*each) for key, each in distinct.items()}
    return containers.rebuild(data, {path: shared[id(value)] for path, (value, _) in found.items()})


def _arrays_in(data: Any) -> Iterator[tuple[Path, Any]]:
    for path, value in containers.walk(data, lambda each: isinstance(each, Locations) or arrays.rank(each)):
        is_array = not isinstance(value, Locations) and arrays.rank(value)
        if is_array and (not isinstance(value, np.ndarray) or dtypes.name_of(value.dtype) in dtypes.NAMES):
            yield path, value


def _open(value: Any, name: str) -> arrays.Opened:
    if arrays.is_tensor(value):
        raise InvalidInput(
            f"{name} is a tensor, and a shared array is NumPy's: share its `.numpy()`, and keep any metadata beside it"
        )
    if arrays.is_picture(value) or hasattr(value, "coords") or hasattr(value, "affine"):
        raise InvalidInput(
            f"{name} is a {type(value).__name__}, and a shared array would hold only its values: "
            f"share {arrays.readable_form(value)}, if that is all you need"
        )
    return arrays.open_array(value, name)


def _shared(value: Any, opened: arrays.Opened) -> AnyArray:
    data = opened.data
    if isinstance(value, SharedArray) and (found := pools.locate(value)):
        pool, span, _ = found
        if not pool.has_changed(span):
            return value
    dtype = (value if isinstance(value, np.ndarray) else data).dtype.newbyteorder("=")
    size = dtype.itemsize * math.prod(data.shape)
    try:
        room = pools.make_room(size, opened.dtype == "bool") if size else None
    except OSError:
        room = None
    if room is None:
        copy = _dense(data[...], opened.dtype).view(dtype).copy()
        copy.flags.writeable = False
        return copy
    hold, offset = room
    end = hold.span.start + offset
    for slab in _slabs(data, size):
        values = _dense(slab, opened.dtype).reshape(-1).view(np.uint8)
        hold.pool.fill(end, values)
        end += values.size
    return view_of(hold, tuple(data.shape), dtype, offset)


def _slabs(data: AnyArray | LazyArray, size: int) -> Iterator[AnyArray]:
    """So that an array from a file is never in memory twice."""
    length, *others = data.shape
    chunk = (getattr(data, "chunks", None) or [1])[0]
    chunk = chunk if isinstance(chunk, int) else 1
    step = chunk * max(1, _SLAB_BYTES * length // (size * chunk))
    for start in range(0, length, step):
        yield data[(slice(start, start + step), *[slice(None)] * len(others))]


def _dense(values: AnyArray, dtype: str) -> AnyArray:
    """In C order and this machine's byte order, with True as 1."""
    if dtype == "bool":
        values = values.view(np.uint8) != 0
    return np.ascontiguousarray(values, dtypes.storage(dtype))
