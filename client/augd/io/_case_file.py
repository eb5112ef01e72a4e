"""One decoded case as one file: a header's length, the header, and then each array's bytes."""

import math
import os
import zlib
from collections.abc import Hashable, Iterable, Sequence
from typing import BinaryIO

import msgspec
import numpy as np

from augd_protocol.layout import aligned

from .. import Locations
from .._for_adapters import in_order, system, trusted_locations
from ._decoding import Decoded
from ._formats.stored import Array

_WORTH_MAPPING = 2**20  # bytes. A smaller file is read whole
_SLAB_BYTES = 2**24

Stamp = tuple[bytes, int, int, int]  # a path, with its size, its time, and what shows that it was replaced


class Placed(msgspec.Struct, array_like=True):
    shape: tuple[int, ...]
    dtype: str
    own_dtype: str  # before it was widened to that of the other cases
    start: int

    def view(self, data: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, data, self.start)


class Foreground(msgspec.Struct, array_like=True):
    shape: tuple[int, ...]
    axes: str
    ids: list[int | float]
    counts: list[int]
    stops: list[int]  # of each id's rows
    rows: Placed


class Header(msgspec.Struct, array_like=True):
    stamps: list[Stamp]
    arrays: list[Placed]
    spacing: tuple[float, ...] | None
    unit: str
    foreground: Foreground | None
    size: int  # of all that follows it


_headers = msgspec.msgpack.Decoder(Header)


def stamps_of(paths: Iterable[str | os.PathLike[str]]) -> list[Stamp]:
    """A folder stands for all that it holds, and `folder/*` for the names of its files."""
    stamps = []
    for path in map(os.fsencode, paths):
        if os.path.basename(path) == b"*":
            names = sorted(each.name for each in os.scandir(os.path.dirname(path)) if each.is_file())
            stamps.append((path, len(names), zlib.crc32(b"/".join(names)), 0))
            continue
        inside = (
            [
                os.path.join(folder, name)
                for folder, _, names in os.walk(path)
                for name in names
                if name[:1] != b"." or name[:2] == b".z"
            ]
            if os.path.isdir(path)
            else [path]
        )
        found = list(map(os.stat, inside))
        totals = [
            sum(getattr(each, field) for each in found) % 2**63
            for field in ("st_size", "st_mtime_ns", system.SHOWS_REPLACEMENT)
        ]
        stamps.append((path, totals[0], totals[1], totals[2]))
    return stamps


def write(file: BinaryIO, case: Decoded, stamps: list[Stamp], own_dtypes: Sequence[str], dtypes: Sequence[str]) -> None:
    arrays, placed, size = list(case.arrays.values()), [], 0
    if where := case.foreground:
        arrays.append(np.concatenate(list(where.voxels.values())))
        own_dtypes, dtypes = ([*each, arrays[-1].dtype.name] for each in (own_dtypes, dtypes))
    for array, dtype, own in zip(arrays, dtypes, own_dtypes):
        placed.append(Placed(array.shape, dtype, own, size))
        size = aligned(size + array.size * np.dtype(dtype).itemsize)
    foreground = None
    if where:
        stops = np.cumsum(list(map(len, where.voxels.values()))).tolist()
        foreground = Foreground(
            where.shape, where.axes or "", list(where.counts), list(where.counts.values()), stops, placed[-1]
        )
    header = msgspec.msgpack.encode(
        Header(stamps, placed[: len(case.arrays)], case.spacing, case.unit, foreground, size)
    )
    file.write(len(header).to_bytes(8, "little") + header)
    for array, place in zip(arrays, placed):
        file.write(bytes(-file.tell() % aligned(1)))
        _write_values(file, array, place.dtype)
    file.write(bytes(-file.tell() % aligned(1)))


def _write_values(file: BinaryIO, array: Array, dtype: str) -> None:
    """By slabs, so that one that must be reordered is never in memory twice."""
    step = _SLAB_BYTES // (math.prod(array.shape[1:]) * array.itemsize)
    for start in range(0, len(array), step or 1):
        if step:
            file.write(in_order(array[start : start + step], "C", dtype).data)
        else:
            _write_values(file, array[start], dtype)


def read_header(file: BinaryIO) -> Header | None:
    """None unless it is whole, and its sources are as they were."""
    size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
    try:
        header = _headers.decode(file.read(min(length, size)))
        is_current = stamps_of(os.fsdecode(stamp[0]) for stamp in header.stamps) == header.stamps
    except (ValueError, msgspec.DecodeError, FileNotFoundError):
        return None
    return header if is_current and size == aligned(8 + length) + header.size else None


def read_case(file: BinaryIO, header: Header, keys: Iterable[Hashable]) -> Decoded:
    """The arrays are the caller's own: a write changes neither the file nor another read's."""
    start = os.fstat(file.fileno()).st_size - header.size
    data: Array
    if header.size < _WORTH_MAPPING:
        file.seek(start)
        data = np.frombuffer(bytearray(file.read()), np.uint8)
    else:
        data = system.map_file(file, start + header.size)[start:]
    arrays = {key: placed.view(data) for key, placed in zip(keys, header.arrays)}
    return Decoded(arrays, header.spacing, header.unit, _locations(header.foreground, data), [])


def _locations(stored: Foreground | None, data: Array) -> Locations | None:
    if stored is None:
        return None
    rows = stored.rows.view(data)
    voxels = {id_: rows[start:stop] for id_, start, stop in zip(stored.ids, [0, *stored.stops], stored.stops)}
    return trusted_locations(stored.shape, dict(zip(stored.ids, stored.counts)), voxels, stored.axes)
