"""Plans built by hand: a few plain ones, and random ones that are valid but hold the worst numbers."""

import copy
import itertools
import math
import random
import struct
from array import array as array_of
from collections import defaultdict
from types import SimpleNamespace
from typing import get_args
from unittest import mock

import msgspec

from augd_protocol import plan
from augd_protocol.errors import InvalidInput
from augd_protocol.layout import aligned, lay_out, span
from augd_server.kernels.operations import SIGNATURES

IDENTITY = [1.0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0]
HOSTILE = [math.nan, math.inf, -math.inf, 1e300, -1e300, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**24, 1e9, 1e-40, -0.0]
SHARED_BYTES = 2**18
ARITHMETIC = sorted(plan.ARITHMETIC_DTYPES)
STAGE_KINDS = (*plan.STAGE_KINDS, "shrinking")


def copy_job(source=(1, 1, 4, 8), target=None, dtype="uint8"):
    """Copies voxels with the warp kernel. Beyond the source it writes zeros."""
    arrays = [plan.Array(dtype, source, "input"), plan.Array(dtype, target or source, "output")]
    return plan.Job(arrays, [plan.Warp([plan.Affine(IDENTITY)], "constant", [plan.Layer(0, 1, "nearest")])])


def filter_job(shape=(1, 1, 4, 8), weights=1):
    """Copies uint8 voxels with the filter kernel, at a cost that `weights` sets."""
    arrays = [plan.Array("uint8", shape, "input"), plan.Array("uint8", shape, "output")]
    zeros = [0.0] * (weights // 2)
    return plan.Job(arrays, [plan.Filter(0, 1, 2, [[*zeros, 1.0, *zeros]])])


def placed_copy(handle, view, whole):
    """Copies a view of `whole`, which lies at the start of the handle's memory."""
    place = plan.Place(handle, view.ctypes.data - whole.ctypes.data, view.strides, (0, whole.nbytes))
    job = copy_job(view.shape)
    return plan.Job([msgspec.structs.replace(job.arrays[0], place=place), job.arrays[1]], job.stages)


def inputs_for(jobs, seed=0):
    """Random bits, which as floats include NaN and huge values."""
    generator = random.Random(seed)
    return [generator.randbytes(stop - start) for start, stop in lay_out(jobs).inputs]


def check_placement(jobs):
    """Lowers the jobs for each kind of device. Every array that a kernel is told of must lie in its buffer."""
    from augd_server.execution.placement import Placement
    from augd_server.kernels import profiles
    from augd_server.lowering import launches, pointwise, table, warps

    layout, pack = lay_out(jobs), table.Placed.packed.fget
    mapping = SimpleNamespace(address=2**50, writable=True, memory=SimpleNamespace(size=SHARED_BYTES))
    placed = []
    for profile, whole_memory in [(profiles.CPU, object()), (profiles.GPU, None)]:
        placed.clear()
        warps._usual_layer.cache_clear()
        pointwise._cut_up.cache_clear()
        backend = SimpleNamespace(whole_memory=whole_memory, direct=whole_memory is not None)
        try:
            with mock.patch("augd_server.execution.placement.Mapping", SimpleNamespace):
                placement = Placement(jobs, layout, SimpleNamespace(address=0), defaultdict(lambda: mapping), backend)
        except InvalidInput:
            return
        with mock.patch.object(table.Placed, "packed", property(lambda array: placed.append(array) or pack(array))):
            lowered = launches.lower(jobs, placement.arrays, placement.scratch_bytes, profile)
        assert bool(placed) == any(job.stages for job in jobs)
        for array in placed:
            start, (channels, z, y, x) = array.place & ~table.IN_SCRATCH, array.shape
            if array.interleaved:
                channels, x = 1, x * channels
            steps = array.steps or (z * y * x, y * x, x)
            last = sum((length - 1) * step for length, step in zip((channels, z, y), steps)) + x
            stop = start + last * plan.ITEMSIZE[array.dtype]
            assert min(steps) >= 0
            if array.place & table.IN_SCRATCH:
                assert stop <= lowered.scratch_bytes, array
            elif start >= mapping.address:
                assert stop <= mapping.address + SHARED_BYTES, array
            else:
                assert any(low <= start and stop <= high for low, high in layout.inputs + layout.outputs), array
        for copied in placement.copied_in + placement.copied_out:
            start, stop = span(plan.Array(copied.copy.dtype, copied.copy.shape, "input", copied.place))
            assert 0 <= copied.whole[0] <= start < stop <= copied.whole[1]
            assert copied.whole[1] <= SHARED_BYTES
            assert copied.offset + copied.size <= placement.scratch_bytes
        for launch in lowered.launches:
            assert launch.directory + 4 * launch.records <= len(lowered.table.data)
            assert 0 < launch.units < 2**32
            assert launch.cost > 0


def with_places(job, chooser, to_read=bytes(16), to_write=bytes(16)):
    """The job with most inputs as odd views of SHARED_BYTES of memory, and most outputs side by side in as many."""
    arrays, offset = [], 0
    for array in job.arrays:
        place, size = None, plan.ITEMSIZE[array.dtype]
        if array.role == "input" and chooser.randint(0, 3):
            _, z, y, x = array.shape
            order = chooser.choice([(z * y * x, y * x, x, 1), (4001, 811, 37, 1), (1, 5, 23, 101), (4001, 811, 37, 1)])
            if array.interleaved and chooser.randint(0, 3):
                channels = array.shape[0]
                order = chooser.choice([(1, y * x * channels, x * channels, channels), (1, 811, 97, channels)])
            strides = tuple(size * step * chooser.choice([1] * 10 + [-1, 0]) for step in order)
            start = SHARED_BYTES // 2 + size * chooser.randint(0, 9)
            place = plan.Place(to_read, start, strides, chooser.choice([None, (0, SHARED_BYTES)]))
        elif array.role == "output" and chooser.randint(0, 3):
            place = plan.Place(to_write, offset + size)
            offset = aligned(place.offset + array.nbytes, 8)
        arrays.append(msgspec.structs.replace(array, place=place))
    return plan.Job(arrays, job.stages)


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


def replace_one_value(header, chooser):
    """The header with one value, at any depth, swapped for another of its type or for an odd one."""
    plain = msgspec.msgpack.decode(header)
    slots = list(_slots(plain))
    container, key = chooser.choice(slots)
    alike = [other[name] for other, name in slots if type(other[name]) is type(container[key])]
    odd = [None, -1, 0, 2**16 - 1, 2**23, 2**64 - 1, math.nan, "float64", "input", b"", [], {}]
    container[key] = copy.deepcopy(chooser.choice(chooser.choice([alike, odd])))
    return msgspec.msgpack.encode(plain)


class HostileJob:
    """`chooser` needs only the `choice` and `randint` of `random.Random`."""

    def __init__(self, chooser, longest=19):
        self._choose, self._between = chooser.choice, chooser.randint
        self._longest = longest
        self._arrays, self._stages = [], []

    def build(self, kinds=None):
        for kind in kinds or [self._choose(STAGE_KINDS) for _ in range(self._between(1, 4))]:
            self._stages.append(getattr(self, f"_{kind}")())
        return plan.Job(self._arrays, self._stages)

    def _number(self):
        return self._choose(HOSTILE) if self._between(0, 5) == 5 else self._between(-12, 12) / 4

    def _numbers(self, count):
        return [self._number() for _ in range(count)]

    def _origin(self):
        return tuple(self._choose([0, 0, 1, -3, plan.MAX_AXIS, -plan.MAX_AXIS]) for _ in range(3))

    def _frame(self):
        return tuple(self._choose([1, 2, 7, plan.MAX_AXIS]) for _ in range(3))

    def _grid(self):
        return self._between(1, 3), self._between(1, 4), self._between(1, self._longest)

    def _bits(self):
        return bytes(self._between(0, 255) for _ in range(self._choose([0, 1, 8])))

    def _flag(self):
        return self._choose([False, True])

    def _declare(self, dtype, shape, role=None):
        role = role or self._choose(["output", "output", "temporary"])
        may_interleave = role != "temporary" and plan.may_interleave(shape[0], dtype)
        self._arrays.append(plan.Array(dtype, shape, role, interleaved=may_interleave and self._flag()))
        return len(self._arrays) - 1

    def _source(self, dtypes=ARITHMETIC, channels=(1, 2, 3, 4, 6, 9)):
        """An array that an earlier stage read or wrote, or a new input."""
        earlier = [
            index
            for index in sorted({i for stage in self._stages for i in stage.reads() + stage.writes()})
            if self._arrays[index].dtype in dtypes and self._arrays[index].shape[0] in channels
        ]
        if earlier and self._flag():
            return self._choose(earlier)
        return self._declare(self._choose(dtypes), (self._choose(channels), *self._grid()), "input")

    def _unary(self, **wanted):
        source = self._source(**wanted)
        return source, self._declare(self._choose(ARITHMETIC), self._arrays[source].shape)

    def _groups(self, source):
        channels = self._arrays[source].shape[0]
        pairs = [(stride, count) for stride in (1, 2) for count in (1, 2, 3, 4) if channels % (stride * count) == 0]
        return plan.Groups(*self._choose(pairs))

    def _given_statistics(self, count):
        return self._declare("float32", (count, 1, 1, plan.STATISTICS_WIDTH), "input")

    def _affine(self):
        if self._flag():
            return plan.Affine(self._numbers(12))
        matrix = list(IDENTITY)  # mostly inside the source, where the fast paths are
        matrix[self._between(0, 11)] = self._number()
        return plan.Affine(matrix)

    def _bounds(self):
        return plan.Bounds(tuple(self._numbers(3)), tuple(self._numbers(3)))

    def _spline(self):
        shape = tuple(self._choose([1, 4, 5]) for _ in range(3))
        values = self._numbers(5)
        control = struct.pack("5f", *(math.copysign(math.inf, v) if abs(v) > 3e38 else v for v in values)) * 75
        scale, offset = tuple(self._numbers(3)), tuple(self._numbers(3))
        wanted = self._bounds() if self._flag() else None
        return plan.Spline(shape, control[: 12 * math.prod(shape)], scale, offset, self._between(0, 3) == 3, wanted)

    def _field(self):
        return plan.Field(self._source(["float32"], (2, 3)), self._origin(), self._between(0, 3) == 3)

    def _planes(self):
        matrices = [number for _ in range(self._between(1, 3)) for number in self._affine().matrix]
        return plan.Planes(self._between(0, 2), array_of("f", matrices).tobytes(), self._origin()[0])

    def _links(self):
        any_links = [
            self._choose([self._affine, self._bounds, self._spline, self._field, self._planes]) for _ in range(2)
        ]
        return [make() for make in self._choose([[self._affine], [self._spline, self._affine], any_links])]

    def _warp(self):
        links, grid, layers = self._links(), self._grid(), []
        for _ in range(self._between(1, 2)):
            method = self._choose(get_args(plan.Method))
            copies = method == "vote" or (method == "nearest" and self._flag())
            source = self._source(list(plan.ITEMSIZE) if copies else [*ARITHMETIC, *["uint8"] * 5])
            dtype = self._arrays[source].dtype if copies else self._choose(ARITHMETIC)
            target = self._declare(dtype, (self._arrays[source].shape[0], *grid))
            measured = self._given_statistics(1) if not copies and self._flag() else None
            origin = self._origin() if self._between(0, 2) == 2 else (0, 0, 0)
            fills = tuple((self._number(), self._bits()) for _ in range(source % 4))
            layers.append(plan.Layer(source, target, method, origin, self._number(), self._bits(), measured, fills))
        if not self._between(0, 3) and not any(layer.fill_statistics is not None for layer in layers):
            frames = math.gcd(*(self._arrays[layer.source].shape[0] for layer in layers))
            rows = [[1, 0, 0, 0, 0, *self._numbers(3), 0, *self._numbers(3)] for _ in range(frames)]
            by_frame = plan.Planes(plan.FRAME_AXIS, array_of("f", itertools.chain(*rows)).tobytes())
            links = [by_frame, *links * self._flag()]
        return plan.Warp(links, self._choose(get_args(plan.Border)), layers)

    def _shrinking(self):
        """No kind of stage, but filters and a warp that the server folds together."""
        source = self._source()
        shape, matrix, order = self._arrays[source].shape, [0.0] * 12, self._choose([(0, 1, 2), (0, 1, 2), (1, 2, 0)])
        for axis in range(3):
            matrix[4 * axis + order[axis]], matrix[4 * axis + 3] = 2 * self._number() or 3, self._number()
            if self._between(0, 3):
                self._arrays.append(plan.Array("float32", shape, "temporary"))
                weights = [self._numbers(self._choose([1, 3, 11]))]
                self._stages.append(plan.Filter(source, source := len(self._arrays) - 1, axis, weights))
        target = self._declare(self._choose(ARITHMETIC), (shape[0], *self._grid()))
        layer = plan.Layer(source, target, self._choose(["linear", "cubic"]), self._origin(), self._number())
        return plan.Warp([plan.Affine(matrix)], self._choose(get_args(plan.Border)), [layer])

    def _operation(self, source):
        kind, groups = self._choose(list(SIGNATURES)), self._groups(source)
        fixed, repeated, reads = SIGNATURES[kind]
        rows = [self._numbers(fixed + 2 * repeated) if self._between(0, 4) < 4 else None for _ in range(groups.count)]
        arrays = [
            self._given_statistics(self._choose([1, groups.count]))
            if read == "statistics"
            else self._source(list(plan.ITEMSIZE))
            for read in reads
        ]
        return plan.Operation(
            kind, rows, groups, arrays, (self._between(0, 2**32 - 1), 0), self._bits(), self._origin()
        )

    def _pointwise(self):
        source, target = self._unary()
        operations = [self._operation(source) for _ in range(self._between(0, 3))]
        return plan.Pointwise(source, target, operations, self._frame(), self._origin())

    def _filter(self):
        source, target = self._unary()
        groups = self._groups(source)
        weights = [self._numbers(self._choose([1, 3, 11, 35])) for _ in range(groups.count)]
        return plan.Filter(source, target, self._between(0, 2), weights, groups, self._flag())

    def _move(self):
        source, target = self._unary()
        channels, count = self._arrays[source].shape[0], self._groups(source).count
        groups = plan.Groups(self._choose([1, channels // count]), count)
        matrices = [self._affine() for _ in range(groups.count)]
        return plan.Move(source, target, matrices, self._given_statistics(1), groups)

    def _coarsen(self):
        source, target = self._unary()
        groups = self._groups(source)
        sizes = [self._frame() for _ in range(groups.count)]
        return plan.Coarsen(source, target, sizes, self._frame(), self._origin(), groups)

    def _band(self):
        source, axis = self._source(), self._between(0, 2)
        groups, shape = self._groups(source), list(self._arrays[source].shape)
        shape[axis + 1] = self._grid()[axis]
        count = groups.count * shape[axis + 1]
        starts = [self._choose([0, 1, 5, -1, 2**31 - 1, -(2**31)]) for _ in range(count)]
        weights = array_of("f", self._numbers(count * self._between(1, 4)))
        target = self._declare(self._choose(ARITHMETIC), tuple(shape))
        return plan.Band(source, target, axis, array_of("i", starts).tobytes(), weights.tobytes(), groups)

    def _convolution(self):
        source = self._source(["float32"])
        channels, *grid = self._arrays[source].shape
        inputs, outputs, size = self._choose([1, channels]), self._between(1, 2), [self._choose([1, 3]) for _ in grid]
        weights = array_of("f", self._numbers(2 * outputs * (1 + inputs * math.prod(size)))).tobytes()
        target = self._declare("float32", (channels // inputs * outputs, *grid))
        return plan.Convolution(source, target, inputs, tuple(size), weights, self._number(), plan.Groups(1, 2))

    def _statistics(self):
        source = self._source()
        groups = self._groups(source)
        return plan.Statistics(source, self._declare("float32", (groups.count, 1, 1, plan.STATISTICS_WIDTH)), groups)

    def _turn(self):
        components = self._between(2, 3)
        return plan.Turn(
            *self._unary(channels=(components, 2 * components)), self._links(), components, self._number() > 0
        )

    def _relabel(self):
        source = self._source(list(plan.ITEMSIZE))
        target = self._declare(self._arrays[source].dtype, self._arrays[source].shape)
        return plan.Relabel(source, target, [(self._bits(), self._bits()) for _ in range(self._between(0, 3))])

    def _rows(self, groups, length):
        return [self._numbers(length) if self._between(0, 4) < 4 else None for _ in range(groups.count)]

    def _median(self):
        source, target = self._unary()
        groups = self._groups(source)
        sizes = [self._choose([(1, 1, 1), (2, 3, 2), (1, 7, 7), (2, 1, 25), (3, 3, 3)]) for _ in range(groups.count)]
        return plan.Median(source, target, sizes, groups)

    def _circular(self):
        source, target = self._unary()
        shape, groups, axis = self._arrays[source].shape, self._groups(source), self._between(0, 2)
        addend, original = (
            self._declare(self._choose(ARITHMETIC), shape, "input") if self._flag() else None for _ in "ab"
        )
        weights = self._rows(groups, shape[1 + axis])
        return plan.Circular(source, target, axis, weights, groups, addend, self._flag(), original)

    def _recolor(self):
        source, target = self._unary(channels=(3, 6))
        groups, (kind, length) = self._groups(source), self._choose([("hue", 3), ("stain", 13)])
        return plan.Recolor(source, target, kind, self._rows(groups, length), groups)

    def _percentiles(self):
        stage = self._statistics()
        percentiles = tuple(self._choose([0.0, 1e-300, 50.0, 99.5, 100.0]) for _ in range(2))
        return plan.Percentiles(stage.source, stage.target, percentiles, stage.groups)
