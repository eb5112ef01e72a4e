"""Each kind of stage as kernel calls."""

import math
from collections.abc import Callable
from typing import Any

from augd_protocol import plan

from ..kernels import records
from ..kernels.profiles import CPU, FILTER_TILE, GPU, Profile
from ..kernels.records import ABSENT
from . import chains, intensity, interleaving, pointwise, relabelling, separable, thin_arrays, warps
from .calls import KernelCall, on_boxes, on_runs, on_tiles
from .fusion import Filters, Step
from .scratch import Scratch
from .shrinking import Shrink
from .table import Placed, Table, as_one_channel, packed_groups
from .thin_arrays import Neighbouring

_Positions, _Turn = map(records.packer, ("Positions", "Turn"))
_Filter, _Coarsen = map(records.packer, ("Filter", "Coarsen"))
_Measure, _Merge, _Gather = map(records.packer, ("Measure", "Merge", "Gather"))
_Shrink, _Transpose = map(records.packer, ("Shrink", "Transpose"))

_ZEROS = [0.0] * CPU.lanes_of("shrink")  # a shrinking's weights are read in vectors, from the one before the first
_COPY = plan.Pointwise(0, 1, [], (1, 1, 1))
_UNCHANGED_AS_FLOATS = "uint8", "uint16", "float32"
_NUMBER_COST = 0.1  # of a filter's weight, in linear samples


class StageWriter:
    """Writes one job's records into the table, and collects its calls in order."""

    def __init__(self, profile: Profile, table: Table, scratch: Scratch, arrays: dict[int, Placed]) -> None:
        self.calls: list[KernelCall] = []
        self.measured: set[int] = set()  # the arrays whose statistics a later stage takes
        self._parts: dict[int, Placed] = {}  # of those, measured as they were written
        self._profile = profile
        self._table = table
        self._scratch = scratch
        self._arrays = arrays

    def write(self, stage: Step | Shrink) -> None:
        if type(stage) is plan.Warp:
            self.calls += warps.lower(stage, self._arrays, self._table, self._profile)
            return
        source, target = self._arrays[stage.source], self._arrays[stage.target]
        if isinstance(stage, Neighbouring) and self._profile is not GPU and thin_arrays.is_thin(source):
            self._write_transposed(stage, source, target)
        else:
            _WRITERS[type(stage)](self, stage, source, target)

    def _write_transposed(self, step: Neighbouring, source: Placed, target: Placed) -> None:
        channels, z, y, x = source.shape
        before, after = (self._scratch.take(each.dtype, (channels, z, x, y)) for each in (source, target))
        self._transpose(source, before)
        _WRITERS[type(step)](self, thin_arrays.transposed(step), before, after)
        self._transpose(after, target)
        self._scratch.release(before)
        self._scratch.release(after)

    def _transpose(self, source: Placed, target: Placed) -> None:
        self._call_on_tiles("transpose", _Transpose(source=source.packed, target=target.packed), target.shape, 0.5)

    def write_copy(self, source: Placed, target: Placed, index: int | None = None) -> None:
        """Interleaves channels, or separates those of the job's array `index`. Every bit stays as it is."""
        if source.shape[0] > interleaving.MOST_TOGETHER:
            self._transpose(source.as_matrix, target.as_matrix)
            return
        if source.dtype not in _UNCHANGED_AS_FLOATS:
            dtype, index = _UNCHANGED_AS_FLOATS[plan.ITEMSIZE[source.dtype] // 2], None
            source, target = source._replace(dtype=dtype), target._replace(dtype=dtype)
        self._pass(_COPY, {0: source, 1: target}, index)

    def write_gather(self, target: Placed, first: int, steps: tuple[int, ...]) -> None:
        self._call_on_tiles("gather", _Gather(target=target.packed, first=first, steps=steps), target.shape, 0.5)

    def _call_on_tiles(self, kernel: str, record: bytes, shape: tuple[int, ...], voxel_cost: float) -> None:
        self.calls.append(on_tiles(kernel, self._table.add(record), shape, voxel_cost, self._profile))

    def _move(self, stage: plan.Move, source: Placed, target: Placed) -> None:
        """A warp for each group, of its channels alone."""
        layer = plan.Layer(0, 1, "linear", fill_statistics=2)
        for group, matrix in enumerate(stage.matrices):
            parts = [array.group(stage.groups, group) for array in (source, target)]
            arrays = dict(enumerate([*parts, self._arrays[stage.fill_statistics]]))
            self.calls += warps.lower(plan.Warp([matrix], "constant", [layer]), arrays, self._table, self._profile)

    def _positions(self, links: list[plan.Link], grid: tuple[int, ...]) -> Placed:
        z, y, x = (length + 2 for length in grid)
        positions = self._scratch.take("float32", (3, z, y, x))
        record = _Positions(target=positions.packed, chain=chains.packed(links, self._arrays, self._table))
        self._call_on_tiles("positions", record, (1, z, y, x), chains.cost(links))
        return positions

    def _turn(self, stage: plan.Turn, source: Placed, target: Placed) -> None:
        match stage.links:
            case [plan.Affine(matrix)]:
                positions = None
            case _:
                positions, matrix = self._positions(stage.links, target.shape[1:]), [0.0] * 12
        dense = positions.packed if positions else ABSENT
        record = _Turn(
            source=source.packed,
            target=target.packed,
            positions=dense,
            matrix=matrix,
            components=stage.components,
            keep_length=stage.keep_length,
            border=warps.BORDERS[stage.border],
            low=(stage.grid or chains.EVERYWHERE).low,
            high=(stage.grid or chains.EVERYWHERE).high,
        )
        self._call_on_tiles("turn", record, (target.shape[0] // stage.components, *target.shape[1:]), chains.LINK_COST)
        if positions:
            self._scratch.release(positions)

    def _pointwise(self, stage: plan.Pointwise, source: Placed, target: Placed) -> None:
        self._pass(stage, self._arrays, stage.target)

    def _pass(self, stage: plan.Pointwise, arrays: dict[int, Placed], index: int | None) -> None:
        """`index` is the job's array that the target holds."""
        for_parts = self._scratch if index in self.measured else None
        call, parts = pointwise.lower(stage, arrays, self._table, for_parts, self._profile)
        self.calls.append(call)
        if parts and index is not None:
            self._parts[index] = parts

    def _one_call(self, stage: Any, source: Placed, target: Placed) -> None:
        self.calls.append(_ONE_CALL[type(stage)](stage, source, target, self._table, self._profile))

    def _circular(self, stage: plan.Circular, source: Placed, target: Placed) -> None:
        self.calls.append(intensity.circular(stage, self._arrays, self._table, self._profile))

    def _percentiles(self, stage: plan.Percentiles, source: Placed, target: Placed) -> None:
        self.calls += intensity.percentiles(
            stage, source.merged if source.interleaved else source, target, self._table, self._scratch, self._profile
        )

    def _filter(self, step: plan.Filter | Filters, source: Placed, target: Placed) -> None:
        axis, stages = (-1, step.stages) if isinstance(step, Filters) else (step.axis, [step])
        groups, weights = stages[0].groups, {stage.axis: stage.weights for stage in stages}
        rows = [self._table.add_rows(weights.get(each) or [[1.0]] * groups.count * (axis < 0)) for each in range(3)]
        source, target, apart = as_one_channel(source, target)
        record = _Filter(
            source=source.packed,
            target=target.packed,
            groups=packed_groups(groups),
            axis=axis,
            zeros=stages[0].zeros,
            apart=apart,
            rows=rows,
        )
        cost = 0.5 + _NUMBER_COST * sum(max(map(len, stage.weights)) for stage in stages)
        if self._profile is not GPU:
            self._call_on_tiles("filter" if axis < 0 else "long_filter", record, target.shape, cost)
        elif axis < 0:
            square = 1, FILTER_TILE, FILTER_TILE
            self.calls.append(on_boxes("filter", self._table.add(record), target.shape, square, cost, GPU.group))
        else:
            self.calls.append(on_runs("long_filter", self._table.add(record), target.shape, axis, cost))

    def _shrink(self, stage: Shrink, source: Placed, target: Placed) -> None:
        source, target, _ = as_one_channel(source, target)
        _, z, y, x = target.shape
        # A CPU's unit has long rows, which the processor sees coming.
        box, positions = (1, 1, 1) if self._profile is GPU else (1, min(y, 16), min(x, 1024)), None
        if stage.links:
            box, positions = (1, 1, min(x, 16)), self._positions(list(stage.links), (z, y, x))
        record = _Shrink(
            layer=warps.packed_layer(source, target, stage.layer, self._arrays, self._table),
            positions=positions.packed if positions else ABSENT,
            matrix=stage.matrix,
            frame=stage.frame,
            axis=stage.axis,
            border=warps.BORDERS[stage.border],
            rows=box[1],
            span=box[2],
            count=len(stage.weights),
            count_along_x=len(stage.along_x),
            weights=self._table.add_numbers("f", [0, *stage.weights, *(stage.along_x or _ZEROS)]) + 4,
        )
        cost = 1 + _NUMBER_COST * len(stage.weights) * (2 + len(stage.along_x))
        self.calls.append(on_boxes("shrink", self._table.add(record), target.shape, box, cost, 1))
        if positions:
            self._scratch.release(positions)

    def _coarsen(self, stage: plan.Coarsen, source: Placed, target: Placed) -> None:
        box, units, cost = separable.cut_up(target, source.shape[1] > 1, False)
        record = _Coarsen(
            source=source.packed,
            target=target.packed,
            groups=packed_groups(stage.groups),
            frame=stage.frame,
            origin=stage.origin,
            sizes=self._table.add_numbers("i", [length for size in stage.sizes for length in size]),
            box=box,
        )
        if self._profile is GPU:
            self._call_on_tiles("coarsen", record, target.shape, 2)
        else:
            self.calls.append(KernelCall("coarsen", self._table.add(record), units, cost))

    def _statistics(self, stage: plan.Statistics, source: Placed, target: Placed) -> None:
        parts = self._parts.pop(stage.source, None) or self._measure(source.merged if source.interleaved else source)
        channels, _, count, _ = parts.shape
        # A GPU's team must not be left with every part of many channels.
        together = channels // stage.groups.count if self._profile is GPU else 1
        while count > 1 and count * together > self._profile.merged:
            count = -(-count // self._profile.merged)
            fewer = self._take_parts(channels, count)
            self._merge(parts, fewer, plan.Groups(1, channels))
            parts = fewer
        self._merge(parts, target, stage.groups)

    def _take_parts(self, channels: int, count: int) -> Placed:
        return self._scratch.take("float32", (channels, 1, count, plan.STATISTICS_WIDTH))

    def _measure(self, source: Placed) -> Placed:
        channels, voxels = source.shape[0], math.prod(source.shape[1:])
        group, measured = self._profile.group, self._profile.measured
        count = min(-(-voxels // (group * measured)) * group, voxels)
        parts = self._take_parts(channels, count)
        record = self._table.add(_Measure(source=source.packed, target=parts.packed))
        self.calls.append(KernelCall("measure", record, channels * count, min(measured, voxels) / 4))
        return parts

    def _merge(self, parts: Placed, target: Placed, groups: plan.Groups) -> None:
        team, fan_in = self._profile.group, self._profile.merged
        record = _Merge(source=parts.packed, target=target.packed, groups=packed_groups(groups), fan_in=fan_in)
        cost = min(fan_in, parts.shape[2]) * parts.shape[0] / groups.count / team
        self.calls.append(KernelCall("merge", self._table.add(record), groups.count * target.shape[2] * team, cost))
        self._scratch.release(parts)


_ONE_CALL: dict[type, Callable[[Any, Placed, Placed, Table, Profile], KernelCall]] = {
    plan.Median: intensity.median,
    plan.Relabel: relabelling.lower,
    plan.Band: intensity.band,
    plan.Convolution: intensity.convolution,
}
_WRITERS: dict[type, Callable[[StageWriter, Any, Placed, Placed], None]] = {
    plan.Pointwise: StageWriter._pointwise,
    plan.Filter: StageWriter._filter,
    Filters: StageWriter._filter,
    Shrink: StageWriter._shrink,
    plan.Move: StageWriter._move,
    plan.Coarsen: StageWriter._coarsen,
    plan.Statistics: StageWriter._statistics,
    plan.Turn: StageWriter._turn,
    **dict.fromkeys(_ONE_CALL, StageWriter._one_call),
    plan.Circular: StageWriter._circular,
    plan.Percentiles: StageWriter._percentiles,
}
