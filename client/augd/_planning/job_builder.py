"""A job under construction: the host arrays that go into it, and a run's links in coordinates that stay small."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._geometry.box import Box, Floats, Triple, lift, minus
from .._geometry.links import Dense, Linear, Spline
from .._geometry.planes import Planes
from .._geometry.run import Run, reached
from .._samples import dtypes
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry
from .._sharing.in_place import read_in_place
from .._transport.memory import InPlace
from .host import read_wrapped

_FLOAT_BYTES = 9  # in msgpack
_MOST_INTERLEAVED_BYTES = 2**26  # the server may need room for copies whose channels lie apart


def reader(entry: ArrayEntry, box: Box) -> Callable[[], AnyArray]:
    """Of a box that may wrap around the entry's grid."""
    shape = entry.whole.stop
    if box is entry.whole or box is box.clipped(shape):
        return functools.partial(entry.read, box)
    return functools.partial(read_wrapped, entry.read, box, shape)


class HostArray(NamedTuple):
    """(*channels, Z, Y, X) values that are read only when wanted, so that limits are checked first."""

    read: Callable[[], AnyArray]
    dtype: str
    entry: ArrayEntry | None = None  # of which `read` gives a part
    changes: tuple[Callable[[AnyArray], AnyArray], ...] = ()

    def load(self) -> AnyArray:
        values = self.read()
        for change in self.changes:
            values = change(values)
        return values

    def loaded(self) -> "HostArray":
        """The same, without a second read of a lazy array."""
        values = self.read()
        return self._replace(read=lambda: values)

    def then(self, change: Callable[[AnyArray], AnyArray], dtype: str | None = None) -> "HostArray":
        return HostArray(self.read, dtype or self.dtype, self.entry, (*self.changes, change))


# Values that are in memory already need no more than a view.
Source = AnyArray | HostArray


def values_of(source: Source) -> AnyArray:
    return source.load() if isinstance(source, HostArray) else source


class Input(NamedTuple):
    """The job's array `number`, whose values come from the host in `dtype`."""

    number: int
    dtype: str
    sent_as: str
    interleaved: bool

    def place_of(self, values: AnyArray) -> InPlace | None:
        """Where the server can read its loaded values as they are."""
        found = read_in_place(values)
        if (
            found is None
            or not (strides := _four_strides(values))
            or not (values.flags.aligned and values.dtype.isnative)
        ):
            return None
        if self.interleaved and strides[3] != len(values) * strides[0]:
            return None  # the server would copy it a few channels at a time
        pool, span, offset = found
        # In a view of other bytes as bool, True may not be 1.
        return InPlace(pool, offset, strides, span[:2]) if span.is_bool or self.sent_as != "bool" else None

    def write(self, values: AnyArray, memory: AnyArray) -> None:
        """Converts and reorders on the way."""
        target = laid_out(memory, values.shape, self.sent_as, self.interleaved)
        dtypes.convert_into(target, self.sent_as, values, self.dtype)


def travels_interleaved(entry: ArrayEntry | None, dtype: str, shape: tuple[int, ...]) -> bool:
    """Whether an array of the entry's has its channels last on the wire, as the entry does."""
    if entry is None or entry.axes != entry.spatial + "C":
        return False
    size = math.prod(shape) * dtypes.storage(dtype).itemsize
    return plan.may_interleave(shape[0], dtypes.on_wire(dtype)) and size <= _MOST_INTERLEAVED_BYTES


def laid_out(memory: AnyArray, shape: tuple[int, ...], dtype: str, interleaved: bool) -> AnyArray:
    """An array on the wire, as (*channels, Z, Y, X)."""
    if interleaved:
        return np.ndarray((*shape[1:], shape[0]), dtypes.storage(dtype), memory).transpose(3, 0, 1, 2)
    return np.ndarray(shape, dtypes.storage(dtype), memory)


class HeaderTooSmall(Exception):
    """A job's weights, which have not been made, would take more of a header than the planner was allowed."""

    def __init__(self, needed: int, cause: str) -> None:
        self.needed = needed
        self.cause = cause  # the transform that needs the most


def _four_strides(values: AnyArray) -> tuple[int, int, int, int] | None:
    """Along channels, Z, Y and X. None if several axes of channels cannot be walked as one."""
    *channels, (_, z), (_, y), (_, x) = [(n, stride if n > 1 else 0) for n, stride in zip(values.shape, values.strides)]
    channels = [axis for axis in channels if axis[0] > 1]
    if any(outer != length * inner for (_, outer), (length, inner) in itertools.pairwise(channels)):
        return None
    return channels[-1][1] if channels else 0, z, y, x


# Takes a stage or an operation, and gives it with the numbers of another draw's step, for another sample's entry.
Renew = Callable[[Any, Any, ArrayEntry], Any]


class JobBuilder:
    def __init__(self, max_header: int) -> None:
        self.arrays: list[plan.Array] = []
        self.stages: list[plan.Stage] = []
        self.inputs: list[Input] = []
        self.sources: list[HostArray] = []  # of those
        self.weight_bytes = 0
        # What a later sample needs, to use the job again:
        self.step_number = 0  # of the step that is being added
        self.renewals: dict[int, tuple[Renew | None, int, ArrayEntry]] = {}  # by the id of a stage or an operation
        self.may_be_kept = True
        self._max_header = max_header
        self._weights_of: dict[str, int] = {}

    def add_input(self, host: HostArray, dtype: str, shape: tuple[int, int, int, int]) -> int:
        interleaved = travels_interleaved(host.entry, dtype, shape)
        self.inputs.append(Input(len(self.arrays), host.dtype, dtype, interleaved))
        self.sources.append(host)
        return self._declare(plan.Array(dtypes.on_wire(dtype), shape, "input", None, interleaved))

    def add_array(self, dtype: str, shape: tuple[int, int, int, int]) -> int:
        return self._declare(plan.Array(dtypes.on_wire(dtype), shape, "temporary"))

    def add_statistics(self, groups: plan.Groups) -> int:
        return self.add_array("float32", (groups.count, 1, 1, plan.STATISTICS_WIDTH))

    def add_nearest(self, source: int, target: int, link: plan.Affine) -> None:
        """A stage in which each voxel of the target copies the nearest of the source, also beyond its edge."""
        self.stages.append(plan.Warp([link], "nearest", [plan.Layer(source, target, "nearest")]))

    def make_output(self, index: int, dtype: str, entry: ArrayEntry) -> None:
        shape = self.arrays[index].shape
        interleaved = travels_interleaved(entry, dtype, shape)
        self.arrays[index] = plan.Array(dtypes.on_wire(dtype), shape, "output", None, interleaved)

    def arrays_read(self) -> set[int]:
        return {index for stage in self.stages for index in stage.reads()}

    def make_room_for_weights(self, count: int, transform: str) -> None:
        """Call before making them."""
        self._weights_of[transform] = self._weights_of.get(transform, 0) + count
        self.weight_bytes += _FLOAT_BYTES * count
        if self.weight_bytes > self._max_header:
            raise HeaderTooSmall(self.weight_bytes, max(self._weights_of, key=self._weights_of.__getitem__))

    def _declare(self, array: plan.Array) -> int:
        if len(self.arrays) == plan.MAX_ARRAYS:
            raise LimitExceeded(
                f"the sample needs over {plan.MAX_ARRAYS} arrays on the device, which is the limit. Each entry needs "
                "one for each transform: stack entries as the channels of one array"
            )
        self.arrays.append(array)
        return len(self.arrays) - 1


_WIRE_FLOAT = np.dtype("<f4")


def chain_on_wire(run: Run, job: JobBuilder | None, output: Box, source_origin: Triple) -> list[plan.Link]:
    """Takes indices within `output` to positions counted from `source_origin`. Fields are added to the job."""
    if len(run.backward) > plan.MAX_LINKS:
        raise LimitExceeded(
            f"one resampling would chain {len(run.backward)} maps, and the limit is {plan.MAX_LINKS}. Each Elastic or "
            "Deform adds one or two, and an inverse adds two for each resampling that it undoes: use fewer "
            "deformations, or list the spatial transforms next to each other"
        )
    origin = output.start
    chain: list[plan.Link] = []
    for number, link in enumerate(run.backward):
        if isinstance(link, Linear):
            after = source_origin
            if link is not run.backward[-1]:
                after = reached(run.backward[: number + 1], output).clipped((plan.MAX_AXIS,) * 3).start
            chain.append(affine_on_wire(link.matrix.round() if run.whole_voxels else link.matrix, origin, after))
            origin = after
        elif isinstance(link, Spline):
            chain.append(_spline(link, origin))
        elif isinstance(link, Dense):
            assert job is not None
            chain.append(_field(link, job, reached(run.backward[:number], output), origin))
        elif isinstance(link, Planes):
            chain.append(_planes(link, job, reached(run.backward[:number], output), origin))
        else:
            chain.append(bounds_on_wire(link.shape, 0.5, origin))
    return chain


def affine_on_wire(matrix: Floats, before: Triple, after: Triple) -> plan.Affine:
    if before == after == (0, 0, 0):
        return plan.Affine(matrix[:3].ravel().tolist())
    numbers: list[float] = []
    for (z, y, x, offset), start in zip(matrix.tolist(), after):
        numbers += z, y, x, offset + z * before[0] + y * before[1] + x * before[2] - start
    return plan.Affine(numbers)


def _vector(values: Floats) -> plan.Vector:
    z, y, x = values.tolist()
    return z, y, x


def bounds_on_wire(shape: Triple, margin: Floats | float, origin: Triple) -> plan.Bounds:
    first = -np.array(origin, np.float64)
    return plan.Bounds(_vector(first - margin), _vector(first + shape - 1 + margin))


def _spline(spline: Spline, origin: Triple) -> plan.Spline:
    control, scale, (z, y, x) = spline.control.transpose(1, 2, 3, 0), spline.scale, spline.first_knot
    return plan.Spline(
        control.shape[:3],
        control.astype(_WIRE_FLOAT, copy=False).tobytes(),
        scale,
        (scale[0] * (origin[0] - z), scale[1] * (origin[1] - y), scale[2] * (origin[2] - x)),
        spline.inverse,
        # What starts this far out cannot end inside the grid, and need not be solved.
        bounds_on_wire(spline.shape, spline.reach + 0.51, origin) if spline.inverse else None,
    )


def _field(dense: Dense, job: JobBuilder, read_at: Box, origin: Triple) -> plan.Field:
    values = dense.field.values
    shape = lift(values.shape[1:], 1)
    box = Box.of(shape) if dense.inverse else read_at.grown((1, 1, 1)).clipped(shape)
    host = HostArray(lambda: box.part_of(values), "float32")
    return plan.Field(
        job.add_input(host, "float32", (len(values), *box.shape)), minus(box.start, origin), dense.inverse
    )


def _planes(planes: Planes, job: JobBuilder | None, read_at: Box, origin: Triple) -> plan.Planes:
    used = planes.reached(*read_at)
    matrices = planes.matrices[used, :3].copy()
    if job is not None:
        job.make_room_for_weights(matrices.size // 2, "a draw for each section or frame")
    if any(origin):
        matrices[..., 3] += matrices[..., :3] @ origin - origin
    first = 0 if planes.is_by_frame else min(max(used.start - origin[planes.axis], -plan.MAX_AXIS), plan.MAX_AXIS)
    return plan.Planes(planes.axis, matrices.astype(_WIRE_FLOAT).tobytes(), first)
