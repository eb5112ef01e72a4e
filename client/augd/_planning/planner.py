"""Takes a sample's arrays through some steps, and writes the jobs that do so."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence

from msgspec import Struct

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._drawing.steps import IntensityStep, Names, PlannedStep
from .._geometry.box import Box, lift
from .._geometry.run import Run
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry, Path, is_named
from .._samples.sample import Pairs
from . import host
from .dtype_rule import DtypeRule, dtype_rule
from .effects import effect_of, rows_for
from .filters import add_blur
from .job_builder import HostArray, JobBuilder, reader
from .labels import add_relabel, add_swap
from .outputs import Part, PlannedJob
from .planned_array import PlannedArray
from .runs import add_run, antialias_sigmas, before_antialiasing, by_warp, find_reads


class Circumstances(Struct, frozen=True):
    """What a plan depends on, besides its entries and steps."""

    border: plan.Border
    intensity_only: tuple[Names, ...]
    before_lambda: bool
    swaps: tuple[tuple[Path, Pairs], ...]  # the ids or channels that trade places
    max_header: int


def plan_anew(
    entries: Sequence[ArrayEntry], steps: Sequence[PlannedStep], given: Circumstances
) -> tuple[list[PlannedJob], list[PlannedArray]]:
    """The jobs, and the arrays of the last."""
    rules = {entry: dtype_rule(entry, steps, given.intensity_only, given.before_lambda) for entry in entries}
    planner = _Planner(rules, given)
    arrays = planner.new_arrays()
    planner.add_steps(steps, arrays)
    return [*planner.jobs_for_parts, _finish(arrays)], arrays


class _Planner:
    def __init__(self, entries: dict[ArrayEntry, DtypeRule], given: Circumstances) -> None:
        self.jobs_for_parts: list[PlannedJob] = []
        self._entries = entries
        self._given = given

    def new_arrays(self) -> list[PlannedArray]:
        """One for each entry, in a new job."""
        job = JobBuilder(self._given.max_header)
        return [PlannedArray(entry, job, rule, self._given.border) for entry, rule in self._entries.items()]

    def add_steps(
        self, steps: Sequence[PlannedStep], arrays: list[PlannedArray], wanted: dict[PlannedArray, Box] | None = None
    ) -> None:
        groups = by_warp(arrays)
        boxes, first, in_parts = find_reads(steps, groups, wanted)
        for array in arrays:
            _check_size(array, boxes)
        if in_parts:
            run = steps[first]
            assert isinstance(run, Run)
            for group in groups:
                self._start_from_parts(steps[:first], run, group, boxes[0][group[0]])
            steps = [dataclasses.replace(run, antialias=(0, 0, 0)), *steps[first + 1 :]]
        else:
            for array in arrays:
                self._start_from_sample(array, boxes[0][array])
        waiting, grid = _replaced_unread(steps, arrays), lift(arrays[0].entry.grid, 1)
        for arrays[0].job.step_number, (step, before, after) in enumerate(zip(steps, boxes, boxes[1:])):
            if isinstance(step, Run):
                grid = step.shape
                for group in groups:
                    if live := [array for array in group if array not in waiting]:
                        add_run(group[0].entry.own_run(step), live, after[group[0]])
            elif isinstance(step, IntensityStep):
                for array in [array for array, first in waiting.items() if first is step]:
                    array.start_blank(array.entry.own_shape(grid), before[array])
                    del waiting[array]
                live = [array for array in arrays if array not in waiting]
                effect_of(step).add_stages(step, live)
                effect_of(step).follow_with_fills(step, live)
            else:
                for array in arrays:
                    if step.applies_to(array.entry):
                        add_relabel(array, step.pairs)

    def _start_from_sample(self, array: PlannedArray, box: Box) -> None:
        entry = array.entry
        array.box = box
        array.hold_on_host(HostArray(reader(entry, box), entry.dtype, entry))
        if array.rule.start != entry.dtype:
            array.convert_on_host(array.rule.start)
        # Swapping first leaves the fill as it is.
        if self._given.swaps and (pairs := dict(self._given.swaps).get(entry.path)):
            add_swap(array, pairs)

    def _start_from_parts(self, earlier: Sequence[PlannedStep], run: Run, group: list[PlannedArray], box: Box) -> None:
        """Leaves each of a warp's arrays holding `box`, which may wrap around the grid that `run` reads."""
        store: dict[tuple[ArrayEntry, Box], AnyArray] = {}
        entries = [array.entry for array in group]
        shape = entries[0].own_run(run).source_shape
        for part in host.wrapped_parts(box, shape):
            # The other arrays go along, since a step may read them.
            in_part, wanted = self.new_arrays(), {}
            for array in in_part:
                own_part = array.entry.box_under(entries[0], part)
                wanted[array] = before_antialiasing(array, array.entry.own_run(run), own_part)
            self.add_steps(earlier, in_part, wanted)
            made = [array for array in in_part if array.entry in entries]
            for array in made:
                add_blur(array, [antialias_sigmas(array, array.entry.own_run(run))], plan.Groups())
            self.jobs_for_parts.append(_finish(in_part, Part(part, entries, store)))

        def join(entry: ArrayEntry) -> AnyArray:
            return host.read_wrapped(lambda part: store[entry, part], box, shape)

        for array, last_part in zip(group, made):
            array.shape, array.box = shape, box
            array.hold_on_host(HostArray(functools.partial(join, array.entry), last_part.dtype))


def _replaced_unread(steps: Sequence[PlannedStep], arrays: list[PlannedArray]) -> dict[PlannedArray, IntensityStep]:
    """The images that a step replaces before any other has measured them. No work is done on those until then."""
    found: dict[PlannedArray, IntensityStep] = {}
    references: list[Hashable] = []
    for step in steps:
        if isinstance(step, IntensityStep):
            references += [] if step.reference is None else [step.reference]
            for array in arrays if effect_of(step).replaces_image else ():
                is_read = any(is_named(array.entry.path, name) for name in references)
                if step.applies_to(array.entry) and not is_read and None not in rows_for(step, array.entry):
                    found.setdefault(array, step)
    return found


def _finish(arrays: list[PlannedArray], part: Part | None = None) -> PlannedJob:
    """Makes outputs of the arrays that are on the device."""
    job = arrays[0].job
    outputs = {array.on_device(): array for array in arrays if array.host is None}
    read_later: set[int] = set()
    for index, array in outputs.items():
        last = array.rule.to_write_last(array.dtype)
        if last != array.dtype and part is None:
            read_later = read_later or job.arrays_read()
            if index not in read_later:
                array.dtype = last
        job.make_output(index, array.dtype, array.entry)
    on_device = {index: outputs[index].as_output(part is None) for index in sorted(outputs)}
    on_host = [(array.as_output(part is None), array.host) for array in arrays if array.host is not None]
    if not outputs:
        return PlannedJob(None, 0, [], [], {}, on_host, part)
    off_scale = [array.entry.path for array in arrays if array.is_fill_off_scale]
    size = job.weight_bytes + sum(array.nbytes for array in job.arrays if array.role != "temporary")
    return PlannedJob(
        plan.Job(job.arrays, job.stages), size, job.inputs, job.sources, on_device, on_host, part, off_scale
    )


def _check_size(array: PlannedArray, boxes: list[dict[PlannedArray, Box]]) -> None:
    entry = array.entry
    if entry.channels > plan.MAX_CHANNELS:
        raise LimitExceeded(
            f"{entry.name} has {entry.channels} channels in all of its time frames, and the limit is "
            f"{plan.MAX_CHANNELS}: put a crop along T first"
        )
    for at_step in boxes:
        shape = at_step[array].shape
        if entry.channels * math.prod(shape) > plan.MAX_ELEMENTS or max(shape) > plan.MAX_AXIS:
            raise LimitExceeded(
                f"{entry.name} would need a region of shape {entry.channel_shape + shape}, and the limit is "
                f"{plan.MAX_ELEMENTS} elements, or {plan.MAX_AXIS} along an axis: put a crop first, before any "
                "transform that computes statistics"
            )
