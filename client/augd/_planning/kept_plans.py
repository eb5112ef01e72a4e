"""Plans a sample by giving new numbers to the plan of an earlier one, wherever nothing else can differ.

A plan's outline is all that decides its arrays and stages: the entries' forms, and what each step says of itself. Only
the first step may read a part of its arrays, since a later one would change the boxes of all before it.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from augd_protocol import plan

from .._drawing.steps import IntensityStep, PlannedStep, RelabelStep
from .._geometry.box import Box, minus
from .._geometry.links import Dense, frames_in
from .._geometry.planes import Planes
from .._geometry.run import Run
from .._samples.entries import ArrayEntry
from .._samples.targets import Vectors
from . import host
from .effects import effect_of
from .job_builder import HostArray, Renew, Source, chain_on_wire, reader
from .outputs import PlannedJob
from .planned_array import PlannedArray
from .planner import Circumstances, plan_anew
from .runs import origin_of, reads_of, resolve

_MOST_KEPT, _MOST_SEEN = 256, 4096
_MOST_ENTRIES, _MOST_STAGES = 16, 64
_ORIGIN = (0, 0, 0)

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
    is_part = _starts_with_a_part(steps)
    parts: list[Hashable] = [given, None if is_part else entries[0].shape]
    for step in steps:
        if type(step) is Run:
            moves = step.whole_voxels
            reads_all = is_part or (step.keeps_every_voxel if moves else step.reads_all)
            if not reads_all or step.live or step.content or step.averaged or Dense in map(type, step.backward):
                return None
            frames = Planes in map(type, step.backward) and frames_in(step.backward)
            parts.append((step.shape, step.framed, moves is None, step.antialias, frames))
        elif type(step) is IntensityStep:
            if (numbers := effect_of(step).outline(step)) is None:
                return None
            parts.append((step.kind, step.per, step.drawn_per, step.only, step.reference, numbers))
        else:
            assert isinstance(step, RelabelStep)
            parts.append((step.only, *step.pairs))
        is_part = False
    for entry in entries:
        parts += entry.form, entry.is_tensor, entry.has_lost_fill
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


class _KeptSource(NamedTuple):
    array: HostArray
    entry: int | None
    moves: list[int] | None  # the steps that it goes through, if a view may be all that they need


class _KeptPlan:
    """It holds nothing of a sample's values."""

    def __init__(self, arrays: list[PlannedArray], steps: Sequence[PlannedStep], planned: PlannedJob) -> None:
        job, numbers = arrays[0].job, {array.entry: number for number, array in enumerate(arrays)}

        def renewal(made: Any) -> _Renewal | None:
            found = job.renewals.get(id(made))
            return found and _Renewal(found[0], found[1], numbers[found[2]])

        def kept(array: Source) -> _KeptSource:
            assert isinstance(array, HostArray)
            if array.entry is None:
                return _KeptSource(array, None, None)
            moves = [change.step_number for change in array.changes if isinstance(change, host.VoxelMove)]
            number = numbers[array.entry]
            is_view = len(moves) == len(array.changes) and (bool(moves) or arrays[number].border != "wrap")
            return _KeptSource(array._replace(read=_nothing, entry=None), number, moves if is_view else None)

        self._arrays, self._size = job.arrays, planned.size
        self._stages = job.stages
        self._renewed = [
            (number, own, [(each, renewal(each)) for each in getattr(stage, "operations", ())])
            for number, stage in enumerate(job.stages)
            if (own := renewal(stage)) or any(map(renewal, getattr(stage, "operations", ())))
        ]
        self._looks_at_values = plan.Recolor in map(type, job.stages)  # for their white
        self._inputs = planned.inputs
        self._sources = list(map(kept, planned.sources))
        self._outputs = {number: output.without_values() for number, output in planned.outputs.items()}
        self._on_host = [(output.without_values(), kept(array)) for output, array in planned.on_host]
        # Only cubic interpolation reads more than the others.
        self._readings = [(array.method if array.method == "cubic" else "linear", array.border) for array in arrays]
        self._starts_with_a_part = _starts_with_a_part(steps)
        # The inputs that the first step resamples, each with its entry.
        self._parts: dict[int, int] = {}
        # Its steps, boxes, job and size. A pipeline that draws nothing gives the very same steps each time.
        self._last: tuple[object, list[Box] | None, plan.Job | None, int] = None, None, None, 0
        if self._starts_with_a_part and isinstance(steps[0], Run) and steps[0].whole_voxels is None:
            found = zip(self._inputs, self._sources)
            self._parts = {each.number: source.entry for each, source in found if source.entry is not None}
            self._size -= sum(job.arrays[number].nbytes for number in self._parts)

    def again(self, entries: Sequence[ArrayEntry], steps: Sequence[Any]) -> PlannedJob | None:
        """None if a box is past a limit, of which the planner must tell."""
        last_steps, boxes, job, size = self._last
        if (steps is not last_steps or self._looks_at_values) and self._outputs:
            boxes = self._boxes(steps[0], entries) if self._parts else None
            if (made := self._job(entries, steps, boxes)) is None:
                return None
            job, size = made
            self._last = steps, boxes, job, size
        on_host, sources = [], []
        for output, source in self._on_host:
            on_host.append((output, self._source(source, entries, boxes, steps)))
        for source in self._sources:
            sources.append(self._source(source, entries, boxes, steps))
        return PlannedJob(job, size, self._inputs, sources, self._outputs, on_host)

    def _job(
        self, entries: Sequence[ArrayEntry], steps: Sequence[Any], boxes: list[Box] | None
    ) -> tuple[plan.Job, int] | None:
        arrays, size = self._arrays, self._size
        _, last_boxes, last_job, last_size = self._last
        if last_job and last_boxes == boxes:
            arrays, size = last_job.arrays, last_size
        elif boxes:
            arrays = arrays.copy()
            for number, entry in self._parts.items():
                shape = (arrays[number].shape[0], *boxes[entry].shape)
                if max(shape) > plan.MAX_AXIS or math.prod(shape) > plan.MAX_ELEMENTS:
                    return None
                arrays[number] = array = replace(arrays[number], shape=shape)
                size += array.nbytes
        stages = self._stages.copy()
        for number, own, of_operations in self._renewed:
            stage: Any = stages[number]
            if own is None:
                operations = []
                for each, its in of_operations:
                    operations.append(its.renew(each, steps[its.step], entries[its.entry]) if its else each)  # type: ignore[misc]
                stages[number] = replace(stage, operations=operations)
            elif own.renew:
                stages[number] = own.renew(stage, steps[own.step], entries[own.entry])
            else:
                stages[number] = self._warp(stage, steps[own.step], None if own.step else boxes)
        return plan.Job(arrays, stages), size

    def _source(
        self, kept: _KeptSource, entries: Sequence[ArrayEntry], boxes: list[Box] | None, steps: Sequence[Any]
    ) -> Source:
        array, number, moves = kept
        if number is None:
            return array
        entry = entries[number]
        if moves is not None and (values := entry.view()) is not None:
            if boxes and boxes[number] != entry.whole:
                values = boxes[number].part_of(values)
            for step in moves:
                if (values := host.through_window(values, steps[step])) is None:
                    break
            else:
                return values
        box = (boxes or self._boxes(steps[0], entries))[number] if self._starts_with_a_part else entry.whole
        changes = []
        for change in array.changes:
            if isinstance(change, host.VoxelMove):
                step = change.step_number
                held = change.held if step else box
                change = host.VoxelMove(step, steps[step], held, change.wanted, change.border, change.fill)
            changes.append(change)
        return HostArray(reader(entry, box), array.dtype, entry, tuple(changes))

    def _boxes(self, run: Run, entries: Sequence[ArrayEntry]) -> list[Box]:
        if self._parts and run.is_small_for(run.shape):
            return [entries[0].whole] * len(entries)
        around, found = run.reads(Box.of(run.shape)), {}
        for method, border in self._readings:
            if (method, border) not in found:
                found[method, border] = resolve(reads_of(method, run, around), run.source_shape, border, may_wrap=True)
        return list(map(found.__getitem__, self._readings))

    def _warp(self, warp: plan.Warp, run: Run, boxes: list[Box] | None) -> plan.Warp:
        origin, layers = _ORIGIN, warp.layers
        if boxes:
            origin, layers = boxes[0].start, []
            if boxes.count(boxes[0]) < len(boxes):
                origin = origin_of([boxes[self._parts[layer.source]] for layer in warp.layers])
            for layer in warp.layers:
                start = boxes[self._parts[layer.source]].start
                is_same = start == origin and layer.origin == _ORIGIN
                layers.append(layer if is_same else replace(layer, origin=minus(start, origin)))
        return plan.Warp(chain_on_wire(run, None, Box.of(run.shape), origin), warp.border, layers)


def _nothing() -> Any:
    raise AssertionError("a kept plan holds no values")
