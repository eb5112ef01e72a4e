"""The plan: what the server does to one sample, as plain data with no randomness left in it.

Every array is (channels, Z, Y, X), and an image has Z = 1. Stages name arrays by their index in the job, and
write their targets in full. Decoding enforces the types and ranges here; `validation` checks how the parts fit.

Code that runs for every job asks `type(stage) is Warp`, as `isinstance` takes five times as long to say no of a struct.
"""

import math
from typing import Annotated, Literal, final, get_args

from msgspec import Meta, Struct

MAX_AXIS = 2**23  # float32 still resolves half a voxel
MAX_CHANNELS = 2**16
MAX_ELEMENTS = 2**31 - 1  # kernels index with 32 bits
MAX_CONTROL_POINTS = 258
MAX_ROW = 8192
MAX_ARRAYS = 2**16  # in one job
MAX_LINKS = 64
MAX_LAYERS = 1024
MAX_WINDOW = 729  # voxels under a median
MAX_MIXED = 64  # channels into or out of a convolution
MAX_INTERLEAVED, MAX_INTERLEAVED_ITEMSIZE = 512, 4  # channels, and bytes in an element
TOKEN_BYTES = 16
FRAME_AXIS = 3  # after Z, Y and X
# A position is in the plane floor(q + PLANE_TIE), so halves round up in spite of float32. It is then kept within
# PLANE_REACH of that plane, so that a label is read from no other. kernels/chain.cl has the same numbers.
PLANE_TIE, PLANE_REACH = 0.5 + 2**-14, 0.498

ITEMSIZE = {
    "uint8": 1,
    "int8": 1,
    "uint16": 2,
    "int16": 2,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "uint32": 4,
    "int32": 4,
    "uint64": 8,
    "int64": 8,
    "float64": 8,
}
# Arithmetic is in float32, which holds these exactly. The others are only ever copied.
ARITHMETIC_DTYPES = frozenset(["uint8", "int8", "uint16", "int16", "float16", "bfloat16", "float32"])
STATISTICS_WIDTH = 8

Index = Annotated[int, Meta(ge=0, lt=MAX_ARRAYS)]
Length = Annotated[int, Meta(ge=1, le=MAX_AXIS)]
Channels = Annotated[int, Meta(ge=1, le=MAX_CHANNELS)]
Offset = Annotated[int, Meta(ge=-MAX_AXIS, le=MAX_AXIS)]
Knots = Annotated[int, Meta(ge=1, le=MAX_CONTROL_POINTS)]
Word = Annotated[int, Meta(ge=0, lt=2**32)]
Bits = Annotated[bytes, Meta(max_length=8)]
Row = Annotated[list[float], Meta(max_length=MAX_ROW)]
Token = Annotated[bytes, Meta(min_length=TOKEN_BYTES, max_length=TOKEN_BYTES)]
ByteCount = Annotated[int, Meta(ge=-(2**48), le=2**48)]
Percent = Annotated[float, Meta(ge=0, le=100)]
Shape = tuple[Length, Length, Length]
Origin = tuple[Offset, Offset, Offset]
Vector = tuple[float, float, float]

Border = Literal["constant", "nearest", "reflect", "mirror", "wrap", "framed"]
Method = Literal["nearest", "linear", "cubic", "vote"]
Name = Annotated[str, Meta(max_length=32)]


class WireStruct(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Base of everything on the wire."""


class Tagged(WireStruct, frozen=True, tag_field="type", tag=str.lower):
    """A struct that names its kind."""


class Place(WireStruct, frozen=True):
    """Where an array lies in shared memory that the server knows by `handle`. Everything counts bytes.

    `strides` are C order's if left out. An input that is a view of a larger array gives that array's start and stop as
    `whole`, which is what a GPU keeps.
    """

    handle: Token
    offset: ByteCount
    strides: tuple[ByteCount, ByteCount, ByteCount, ByteCount] | None = None
    whole: tuple[ByteCount, ByteCount] | None = None


class Array(WireStruct, frozen=True):
    """An input or output with a `place` is read or written there, and does not travel with the request.

    One that is `interleaved` lies in the order (Z, Y, X, channels). Strides say where a place's elements lie
    either way.
    """

    dtype: str
    shape: tuple[Channels, Length, Length, Length]
    role: Literal["input", "output", "temporary"]
    place: Place | None = None
    interleaved: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEMSIZE[self.dtype]


@final
class Affine(Tagged, frozen=True):
    """Moves q to M q + t. The twelve numbers are the rows of [M t]."""

    matrix: Annotated[list[float], Meta(min_length=12, max_length=12)]


class Bounds(Tagged, frozen=True):
    """Drops positions outside low <= q < high. A dropped position reads as fill."""

    low: Vector
    high: Vector


class Spline(Tagged, frozen=True):
    """Moves q by a cubic B-spline field, read at the knot coordinate q * scale + offset."""

    shape: tuple[Knots, Knots, Knots]
    control: bytes
    scale: Vector
    offset: Vector
    inverse: bool = False
    wanted: Bounds | None = None


class Field(Tagged, frozen=True):
    """Moves q by a dense displacement, read linearly at q - origin."""

    array: Index
    origin: Origin = (0, 0, 0)
    inverse: bool = False


@final
class Planes(Tagged, frozen=True):
    """Moves q by the matrix of the nearest plane along `axis`. `matrices` is float32 of (planes, 12), from `first` on.

    Along `FRAME_AXIS` there is one for each time frame, which is a group of a layer's channels.
    """

    axis: Annotated[int, Meta(ge=0, le=FRAME_AXIS)]
    matrices: bytes
    first: Offset = 0

    @property
    def count(self) -> int:
        return len(self.matrices) // 48


Link = Affine | Bounds | Spline | Field | Planes
Links = Annotated[list[Link], Meta(min_length=1, max_length=MAX_LINKS)]


class Layer(WireStruct, frozen=True):
    """One array that a warp samples. `origin` is the position of its first voxel.

    If there are `fills`, channel c takes its fill and its bits from entry c modulo their number. A time frame
    has `stride` channels.
    """

    source: Index
    target: Index
    method: Method
    origin: Origin = (0, 0, 0)
    fill: float = 0.0
    fill_bits: Bits = b""
    fill_statistics: Index | None = None
    fills: Annotated[tuple[tuple[float, Bits], ...], Meta(max_length=MAX_ROW)] = ()
    stride: Channels = 1

    def copies(self, source_dtype: str, target_dtype: str) -> bool:
        """Whether it only moves voxels, and keeps their bits."""
        return self.method == "nearest" and source_dtype == target_dtype and self.fill_statistics is None


@final
class Warp(Tagged, frozen=True):
    """Takes each output index through `links`, and samples every layer at the position that results."""

    links: Links
    border: Border
    layers: Annotated[list[Layer], Meta(min_length=1, max_length=MAX_LAYERS)]

    def reads(self) -> list[int]:
        found = []
        for layer in self.layers:
            found.append(layer.source)
            if layer.fill_statistics is not None:
                found.append(layer.fill_statistics)
        return found + _fields(self.links)

    def writes(self) -> list[int]:
        return [layer.target for layer in self.layers]


class Groups(WireStruct, frozen=True):
    """Channel c belongs to group (c // stride) % count."""

    stride: Channels = 1
    count: Channels = 1


class Operation(WireStruct, frozen=True):
    """One per-voxel operation. It has a row of numbers for each group, or nil to leave that group alone."""

    kind: Name
    rows: list[Row | None]
    groups: Groups = Groups()
    arrays: Annotated[list[Index], Meta(max_length=2)] = []
    key: tuple[Word, Word] = (0, 0)
    bits: Bits = b""
    origin: Origin = (0, 0, 0)


class Unary(Tagged, frozen=True):
    """A stage that writes one array from another."""

    source: Index
    target: Index

    def reads(self) -> list[int]:
        return [self.source]

    def writes(self) -> list[int]:
        return [self.target]


@final
class Pointwise(Unary, frozen=True):
    """Applies operations in order. The source is the part of `frame` that starts at `origin`."""

    operations: Annotated[list[Operation], Meta(max_length=64)]
    frame: Shape
    origin: Origin = (0, 0, 0)

    def reads(self) -> list[int]:
        found = [self.source]
        for operation in self.operations:
            found += operation.arrays
        return found


@final
class Filter(Unary, frozen=True):
    """Correlates one axis with each group's odd-length weights. Beyond the ends it reflects, or reads `zeros`."""

    axis: Annotated[int, Meta(ge=0, le=2)]
    weights: list[Row]
    groups: Groups = Groups()
    zeros: bool = False


class Move(Unary, frozen=True):
    """Samples each group linearly through its own matrix. Beyond the edge it reads the minimum in `fill_statistics`."""

    matrices: list[Affine]
    fill_statistics: Index
    groups: Groups = Groups()

    def reads(self) -> list[int]:
        return [self.source, self.fill_statistics]


class Coarsen(Unary, frozen=True):
    """Shrinks the frame to each group's size by nearest, and enlarges it again linearly."""

    sizes: list[Shape]
    frame: Shape
    origin: Origin = (0, 0, 0)
    groups: Groups = Groups()


class Band(Unary, frozen=True):
    """Multiplies one axis by each group's banded matrix, which may change its length.

    `starts` is int32 of (groups, new length), and `weights` is float32 of (groups, taps, new length).
    """

    axis: Annotated[int, Meta(ge=0, le=2)]
    starts: bytes
    weights: bytes
    groups: Groups = Groups()


class Convolution(Unary, frozen=True):
    """Mixes each block of `inputs` channels into a block of the target's, and multiplies what is negative by `leak`.

    `groups` count blocks. `weights` is float32 of (groups, outputs, 1 + inputs * Z * Y * X), with each bias first.
    """

    inputs: Annotated[int, Meta(ge=1, le=MAX_MIXED)]
    size: tuple[Literal[1, 3], Literal[1, 3], Literal[1, 3]]
    weights: bytes
    leak: float = 1
    groups: Groups = Groups()


@final
class Statistics(Unary, frozen=True):
    """Reduces each group to its minimum, maximum, mean and deviation."""

    groups: Groups = Groups()


class Turn(Unary, frozen=True):
    """Multiplies vectors by the inverse Jacobian of `links`. Components are the innermost channels.

    Where the links lead beyond `grid`, a component is first negated if `border` has mirrored its axis.
    """

    links: Links
    components: Annotated[int, Meta(ge=2, le=3)]
    keep_length: bool = False
    border: Border = "constant"
    grid: Bounds | None = None

    def reads(self) -> list[int]:
        return [self.source, *_fields(self.links)]


@final
class Relabel(Unary, frozen=True):
    """Replaces ids, all at once. Each pair is (old, new)."""

    pairs: Annotated[list[tuple[Bits, Bits]], Meta(max_length=MAX_ROW)]


class Median(Unary, frozen=True):
    """Takes the median of a box of each group's size, reflecting at the ends."""

    sizes: list[Shape]
    groups: Groups = Groups()


class Circular(Unary, frozen=True):
    """Convolves a whole axis circularly with each group's weights, and adds `addend`. Nil leaves a group alone.

    A voxel that is not finite counts as 0. In a series of these stages, the last puts it back from `original`.
    """

    axis: Annotated[int, Meta(ge=0, le=2)]
    weights: list[Row | None]
    groups: Groups = Groups()
    addend: Index | None = None
    keeps_bad: bool = True
    original: Index | None = None

    def reads(self) -> list[int]:
        return [index for index in (self.source, self.addend, self.original) if index is not None]


@final
class Recolor(Unary, frozen=True):
    """Mixes each three neighbouring channels as red, green and blue, by the row of the first one's group."""

    kind: Literal["hue", "stain"]
    rows: list[Row | None]
    groups: Groups = Groups()


@final
class Percentiles(Unary, frozen=True):
    """Reduces each group to two percentiles."""

    percentiles: tuple[Percent, Percent]
    groups: Groups = Groups()


Stage = (
    Warp
    | Pointwise
    | Filter
    | Move
    | Coarsen
    | Band
    | Convolution
    | Statistics
    | Turn
    | Relabel
    | Median
    | Circular
    | Recolor
    | Percentiles
)
STAGE_KINDS = tuple(kind.__name__.lower() for kind in get_args(Stage))


class Job(WireStruct, frozen=True):
    arrays: list[Array]
    stages: list[Stage]


def may_interleave(channels: int, dtype: str) -> bool:
    return channels <= MAX_INTERLEAVED and ITEMSIZE[dtype] <= MAX_INTERLEAVED_ITEMSIZE


def frames_in(links: list[Link]) -> int:
    """The number of time frames, if each has a map of its own, and otherwise 0."""
    for link in links:
        if type(link) is Planes and link.axis == FRAME_AXIS:
            return link.count
    return 0


def _fields(links: list[Link]) -> list[int]:
    return [link.array for link in links if type(link) is Field]
