"""Arrays as the kernels are told of them, and the table that holds a request's records."""

import array
import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augd_protocol import plan

from ..kernels import records

IN_SCRATCH = 1 << 63

DTYPES = records.numbered("Dtype")
_pack_array, _pack_spline, _pack_groups = map(records.packer, ("Array", "Spline", "Groups"))
_two_words = struct.Struct("<2I").unpack
_PADDING = [bytes(-length % 16) for length in range(16)]
_FLOAT = np.dtype("<f4")


class Placed(NamedTuple):
    """An array with its place in memory. `steps` count elements to the next channel, plane and row, if it has gaps."""

    place: int
    dtype: str
    shape: tuple[int, int, int, int]
    steps: tuple[int, int, int] | None = None
    mirrored: int = 0  # bit n reverses axis n as the array is written
    interleaved: bool = False

    @property
    @functools.lru_cache(maxsize=4096)  # noqa: B019, as most requests put their arrays where earlier ones did
    def packed(self) -> bytes:
        channels, z, y, x = self.shape
        dense = (1, y * x * channels, x * channels) if self.interleaved else (z * y * x, y * x, x)
        channel_step, plane_step, row_step = self.steps or dense
        return _pack_array(
            place=self.place,
            dtype=DTYPES[self.dtype],
            itemsize=plan.ITEMSIZE[self.dtype],
            channels=channels,
            z=z,
            y=y,
            x=x,
            interleaved=self.interleaved,
            channel_step=channel_step,
            plane_step=plane_step,
            row_step=row_step,
            mirrored=self.mirrored,
        )

    @property
    def merged(self) -> "Placed":
        """An interleaved array as one channel, with longer rows."""
        channels, z, y, x = self.shape
        return placed(self.place, self.dtype, (1, z, y, x * channels))

    @property
    def in_one_row(self) -> "Placed":
        """For an array that has no gaps, and is not mirrored."""
        channels, z, y, x = self.shape
        return Placed(self.place, self.dtype, (channels, 1, 1, z * y * x), None, 0, self.interleaved)

    @property
    def by_planes(self) -> "Placed":
        """The same, with a row for each plane."""
        channels, z, y, x = self.shape
        return Placed(self.place, self.dtype, (channels, z, 1, y * x), None, 0, self.interleaved)

    @property
    def as_matrix(self) -> "Placed":
        """The same, as one plane with a row for each channel, or for each voxel if it is interleaved."""
        channels, z, y, x = self.shape
        return Placed(
            self.place, self.dtype, (1, 1, *((z * y * x, channels) if self.interleaved else (channels, z * y * x)))
        )

    def group(self, groups: plan.Groups, number: int) -> "Placed":
        """The channels of one group, which must be evenly spaced."""
        channels, z, y, x = self.shape
        step, plane, row = self.steps or (z * y * x, y * x, x)
        return self._replace(
            place=self.place + number * groups.stride * step * plan.ITEMSIZE[self.dtype],
            shape=(channels // groups.count, z, y, x),
            steps=(step * (groups.count if groups.stride == 1 else 1), plane, row),
        )

    def words(self, bits: bytes) -> tuple[int, int]:
        """One element's bits, as the kernels hold them."""
        return _two_words(bits[: plan.ITEMSIZE[self.dtype]].ljust(8, b"\0"))


placed = functools.lru_cache(maxsize=4096)(Placed)  # finding one takes half as long as making it


@functools.lru_cache(maxsize=64)
def packed_groups(groups: plan.Groups) -> bytes:
    return _pack_groups(stride=groups.stride, count=groups.count)


def as_one_channel(source: Placed, target: Placed) -> tuple[Placed, Placed, int]:
    """Both merged if they are interleaved, and how many elements apart their neighbours along X then are."""
    return (source.merged, target.merged, source.shape[0]) if source.interleaved else (source, target, 1)


class Table:
    """The records and numbers of one request. It is the server's own memory, which no client can change."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, data: bytes) -> int:
        offset = len(self.data)
        self.data += data + _PADDING[len(data) % 16]
        return offset

    def add_numbers(self, code: str, numbers: Sequence[float]) -> int:
        """A number that is too large for float32 becomes infinity."""
        offset = len(self.data)
        self.data += array.array(code, numbers)
        self.data += _PADDING[len(self.data) % 16]
        return offset

    def add_rows(self, rows: Sequence[Sequence[float] | None]) -> int:
        """Adds the rows, then a (start, length) for each."""
        extents: list[int] = []
        data = self.data
        for row in rows:
            extents += (0, -1) if row is None else (len(data), len(row))
            data += array.array("f", row or ())
            data += _PADDING[len(data) % 16]
        return self.add_numbers("i", extents)

    def add_spline(self, spline: plan.Spline, matrix: Sequence[float]) -> bytes:
        """Adds the control points times the linear part of `matrix`, and returns the struct that finds them."""
        a, b, c, _, d, e, f, _, g, h, i, _ = matrix
        # Each point becomes (z, y, x, 0).
        linear = np.ndarray((3, 4), _FLOAT, array.array("f", (a, d, g, 0.0, b, e, h, 0.0, c, f, i, 0.0)))
        points = np.ndarray((len(spline.control) // 12, 3), _FLOAT, spline.control).dot(linear)
        return _pack_spline(
            shape=spline.shape, scale=spline.scale, offset=spline.offset, control=self.add(points.tobytes())
        )
