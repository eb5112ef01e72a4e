"""Plans a sample by giving new numbers to the plan of an earlier one, wherever nothing else can differ.

A plan's outline is all that decides its arrays and stages: the entries' forms, and what each step says of itself. Only
the first step may read a part of its arrays, since a later one would change the boxes of all before it.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from augd_protocol import plan

from .._drawing.steps import IntensityStep, PlannedStep
from .._geometry.box import Box, lift, minus
from .._geometry.links import Dense
from .._geometry.planes import Planes
from .._geometry.run import Run
from .._samples.entries import ArrayEntry
from .._samples.targets import Vectors
from . import host
from .effects import effect_of
from .job_builder import HostArray, Input, JobBuilder, Renew, chain_on_wire, reader
from .outputs import Output, PlannedJob
from .planned_array import PlannedArray
from .planner import Circumstances, plan_anew
from .runs import origin_of, reads_of, resolve

_MOST_KEPT, _MOST_SEEN = 256, 4096
_MOST_ENTRIES, _MOST_STAGES = 16, 64
_NO_JOB = JobBuilder(0)  # only a dense field would add to it
_ORIGIN = (0, 0, 0)
_TABLES = frozenset([Dense, Planes])  # links that add to a job

_kept: dict[Hashable, "_KeptPlan | None"] = {}
_seen: set[int] = set()  # an outline that holds random numbers never comes again, and is not worth keeping


def plan_jobs(entries: Sequence[ArrayEntry], steps: Sequence[PlannedStep], given: Circumstances) -> list[PlannedJob]:
    """The last job gives the results, and is the only one unless a run reads across a large grid's wrapping border.

    The jobs before it then make the parts that it reads. Each must be collected before the next is submitted.
    """
    outline = _outline(entries, steps, given)
    if (kept := _kept.get(outline)) and (job := kept.again(entries, steps)):
        return [job]
    jobs, arrays = plan_anew(entries, steps, given)
    if outline is not None and outline not in _kept:
        if len(_kept) >= _MOST_KEPT or len(_seen) >= _MOST_SEEN:
            (_kept if len(_kept) >= _MOST_KEPT else _seen).clear()
        if hash(outline) not in _seen:
            _seen.add(hash(outline))
        else:
            _kept[outline] = _KeptPlan(arrays, steps, jobs[0]) if _may_keep(arrays, jobs, given) else None
    return jobs


def _outline(entries: Sequence[ArrayEntry], steps: Sequence[PlannedStep], given: Circumstances) -> Hashable:
    """None if the plan cannot be kept. Whatever else the planner comes to look at goes in here."""
    if len(entries) > _MOST_ENTRIES:
        return None
    parts: list[Hashable] = [given, None if _starts_with_a_part(steps) else entries[0].shape]
    for number, step in enumerate(steps):
        if isinstance(step, Run):
            is_part = number == 0 and parts[1] is None
            reads_all = is_part or (step.keeps_every_voxel if step.whole_voxels else step.reads_all)
            if not reads_all or step.live or step.averaged or not _TABLES.isdisjoint(map(type, step.backward)):
                return None
            parts.append((step.shape, step.framed, step.whole_voxels is None, step.antialias))
        elif isinstance(step, IntensityStep):
            if (numbers := effect_of(step).outline(step)) is None:
                return None
            parts.append((step.kind, step.per, step.drawn_per, step.only, step.reference, numbers))
        else:
            parts.append((step.only, *step.pairs))
    for entry in entries:
        parts.append(entry.form)
    return tuple(parts)


def _starts_with_a_part(steps: Sequence[PlannedStep]) -> bool:
    return bool(steps) and isinstance(steps[0], Run) and not any(steps[0].antialias)


def _may_keep(arrays: list[PlannedArray], jobs: list[PlannedJob], given: Circumstances) -> bool:
    job = arrays[0].job
    return (
        len(jobs) == 1
        and job.may_be_kept
        and len(job.stages) <= _MOST_STAGES
        and not any(
            array.entry.zoom
            or isinstance(array.entry.target, Vectors)
            or (array.may_be_rescaled and given.before_lambda)
            for array in arrays
        )
    )


class _Renewal(NamedTuple):
    renew: Renew | None
    step: int
    entry: int


class _KeptPlan:
    """It holds nothing of a sample's values. It does hold the targets, so no other object can get their ids."""

    def __init__(self, arrays: list[PlannedArray], steps: Sequence[PlannedStep], planned: PlannedJob) -> None:
        job, numbers = arrays[0].job, {array.entry: number for number, array in enumerate(arrays)}

        def renewal(made: Any) -> _Renewal | None:
            found = job.renewals.get(id(made))
            return found and _Renewal(found[0], found[1], numbers[found[2]])

        def source(array: HostArray) -> tuple[int | None, HostArray]:
            if array.entry is None:
                return None, array
            return numbers[array.entry], array._replace(read=_nothing, entry=None)

        def blank(output: Output) -> Output:
            return output._replace(entry=output.entry.without_values())

        self._arrays, self._size = job.arrays, planned.size
        self._stages = [
            (stage, renewal(stage), [(each, renewal(each)) for each in getattr(stage, "operations", ())])
            for stage in job.stages
        ]
        self._inputs = [(each.number, *source(each.host), each.sent_as, each.interleaved) for each in planned.inputs]
        self._outputs = {number: blank(output) for number, output in planned.outputs.items()}
        self._on_host = [(blank(output), *source(array)) for output, array in planned.on_host]
        # Only cubic interpolation reads more than the others.
        self._readings = [(array.method if array.method == "cubic" else "linear", array.border) for array in arrays]
        self._whole = None if _starts_with_a_part(steps) else Box.of(lift(arrays[0].entry.shape, 1))
        # The inputs that the first step resamples, each with its entry.
        self._parts: dict[int, int] = {}
        self._last: tuple[list[Box], list[plan.Array], int] = [], [], 0  # some boxes, and the arrays and size for them
        if self._whole is None and isinstance(steps[0], Run) and steps[0].whole_voxels is None:
            self._parts = {number: entry for number, entry, *_ in self._inputs if entry is not None}
            self._size -= sum(job.arrays[number].nbytes for number in self._parts)

    def again(self, entries: Sequence[ArrayEntry], steps: Sequence[Any]) -> PlannedJob | None:
        """None if a box is past a limit, of which the planner must tell."""
        boxes = [self._whole] * len(entries) if self._whole else self._boxes(steps[0])
        on_host = [(output, _host(array, number, entries, boxes, steps)) for output, number, array in self._on_host]
        if not self._outputs:
            return PlannedJob(None, 0, [], {}, on_host, None)
        arrays, size = self._arrays, self._size
        if self._parts and (last := self._last)[0] == boxes:
            _, arrays, size = last
        elif self._parts:
            arrays = arrays.copy()
            for number, entry in self._parts.items():
                shape = (arrays[number].shape[0], *boxes[entry].shape)
                if max(shape) > plan.MAX_AXIS or math.prod(shape) > plan.MAX_ELEMENTS:
                    return None
                arrays[number] = array = replace(arrays[number], shape=shape)
                size += array.nbytes
            self._last = boxes, arrays, size
        stages = []
        for stage, own, of_operations in self._stages:
            if own is not None:
                renew, step, entry = own
                stage = renew(stage, steps[step], entries[entry]) if renew else self._warp(stage, step, steps, boxes)
            elif of_operations:
                operations = [
                    each if its is None else its.renew(each, steps[its.step], entries[its.entry])  # type: ignore[misc]
                    for each, its in of_operations
                ]
                stage = replace(stage, operations=operations)
            stages.append(stage)
        inputs = [
            Input(number, _host(array, entry, entries, boxes, steps), sent_as, interleaved)
            for number, entry, array, sent_as, interleaved in self._inputs
        ]
        return PlannedJob(plan.Job(arrays, stages), size, inputs, self._outputs, on_host, None)

    def _boxes(self, run: Run) -> list[Box]:
        if run.whole_voxels is None and run.is_small_for(run.shape):
            return [Box.of(run.source_shape)] * len(self._readings)
        around, found = run.reads(Box.of(run.shape)), {}
        for method, border in self._readings:
            if (method, border) not in found:
                found[method, border] = resolve(reads_of(method, run, around), run.source_shape, border, may_wrap=True)
        return list(map(found.__getitem__, self._readings))

    def _warp(self, warp: Any, step: int, steps: Sequence[Any], boxes: list[Box]) -> plan.Warp:
        run, origin, layers = steps[step], _ORIGIN, warp.layers
        if step == 0 and self._parts:
            own = [boxes[self._parts[layer.source]] for layer in layers]
            origin = own[0].start if own.count(own[0]) == len(own) else origin_of(own)
            layers = [
                layer
                if box.start == origin and layer.origin == _ORIGIN
                else replace(layer, origin=minus(box.start, origin))
                for layer, box in zip(layers, own)
            ]
        return plan.Warp(chain_on_wire(run, _NO_JOB, Box.of(run.shape), origin), warp.border, layers)


def _nothing() -> Any:
    raise AssertionError("a kept plan holds no values")


def _host(
    array: HostArray, number: int | None, entries: Sequence[ArrayEntry], boxes: Sequence[Any], steps: Sequence[Any]
) -> HostArray:
    if number is None:
        return array
    entry, box, changes = entries[number], boxes[number], []
    for change in array.changes:
        if isinstance(change, host.VoxelMove):
            step = change.step_number
            held = change.held if step else box
            change = host.VoxelMove(step, steps[step], held, change.wanted, change.border, change.fill)
        changes.append(change)
    return HostArray(reader(entry, box), array.dtype, entry, tuple(changes))
