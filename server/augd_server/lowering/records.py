"""The byte layout of the structs that the kernels read, and the table that holds them."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from augd_protocol import plan

IN_SCRATCH = 1 << 63

# Each numbers its names in the order of the enum of the same meaning in kernels/.
DTYPES = {name: code for code, name in enumerate(plan.ITEMSIZE)}
BORDERS = {name: code for code, name in enumerate(get_args(plan.Border))}
OPERATIONS = {name: code for code, name in enumerate(get_args(plan.OperationKind))}
METHODS = {"copy": 0, "nearest": 1, "linear": 2, "cubic": 3, "vote": 4}
AFFINE_LINK, BOUNDS_LINK, SPLINE_LINK, FIELD_LINK = range(4)


class _Struct(struct.Struct):
    def pack(self, *values: Any) -> bytes:
        """Narrows a number too large for float32 to infinity, where newer Pythons raise."""
        try:
            return super().pack(*values)
        except OverflowError:
            with np.errstate(over="ignore"):
                return super().pack(*(np.float32(each) if isinstance(each, float) else each for each in values))


ARRAY = _Struct("Q6i")
SPLINE = _Struct("3i3f3fI")
WARP = _Struct("Ii12f40s2i")
LAYER = _Struct("32s32s32s3fif8s4x")
POSITIONS = _Struct("32sIi")
LINK = _Struct("32s12f40s2i")
TURN = _Struct("32s32s32s12fi4x")
POINTWISE = _Struct("32s32s3i3ii4x")
OPERATION = _Struct("32s32s2iiI2I8s3i4x")
RELABEL = _Struct("32s32sIi")
ID_PAIR = _Struct("8s8s")
FILTER = _Struct("32s32s2iiI")
COARSEN = _Struct("32s32s2i3i3iI4x")
MEASURE = _Struct("32s32s")
MERGE = _Struct("32s32s2ii4x")
ABSENT = b""  # packs as zeros: an array with no channels, or an unused spline


class Placed(NamedTuple):
    """An array with its place in memory."""

    place: int
    dtype: str
    shape: tuple[int, int, int, int]

    @property
    def packed(self) -> bytes:
        return ARRAY.pack(self.place, DTYPES[self.dtype], plan.ITEMSIZE[self.dtype], *self.shape)

    def bits(self, value: bytes) -> bytes:
        return value[: plan.ITEMSIZE[self.dtype]]


class Table:
    """The records and numbers of one request. It is the server's own memory, which no client can change."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, data: bytes) -> int:
        offset = len(self.data)
        self.data += data
        self.data += bytes(-len(data) % 16)
        return offset

    def add_numbers(self, code: str, numbers: Sequence[float]) -> int:
        return self.add(_Struct(f"{len(numbers)}{code}").pack(*numbers))

    def add_rows(self, rows: Sequence[Sequence[float] | None]) -> int:
        """Adds the rows, then a (start, length) for each."""
        extents: list[int] = []
        for row in rows:
            extents += (0, -1) if row is None else (self.add_numbers("f", row), len(row))
        return self.add_numbers("i", extents)

    def add_spline(self, spline: plan.Spline, matrix: Sequence[float]) -> bytes:
        """Adds the control points times the linear part of `matrix`, and returns the struct that finds them."""
        control = np.frombuffer(spline.control, "<f4").reshape(-1, 3)
        # Each point becomes (z, y, x, 0).
        (a, b, c, _), (d, e, f, _), (g, h, i, _) = matrix[:4], matrix[4:8], matrix[8:]
        with np.errstate(all="ignore"):
            points = control @ np.array([(a, d, g, 0), (b, e, h, 0), (c, f, i, 0)], np.float32)
        return SPLINE.pack(*spline.shape, *spline.scale, *spline.offset, self.add(points.tobytes()))
