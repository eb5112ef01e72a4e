"""Keeps the planner's answer where only a warp's numbers differ from one sample to the next.

That is so for a stretch of one run that resamples whole arrays as they are. `outline` holds all else that the planner
looks at then, so whatever it comes to look at must be added there, or make the outline None.
"""

import copy
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from augd_protocol import plan

from .._drawing.steps import PlannedStep
from .._geometry.box import Box
from .._geometry.links import Dense
from .._geometry.run import Run
from .._samples.entries import ArrayEntry
from .._samples.targets import Vectors
from .._transport.jobs import BoundJob, LateRows
from .chains import chain_on_wire
from .job_builder import HostArray, Input, JobBuilder
from .outputs import PlannedJob
from .planned_array import PlannedArray

_MOST_KEPT = 128
_MOST_ENTRIES = 16


class KeptJob(NamedTuple):
    """It holds nothing of a sample's values. It does hold the targets, so no other object can get their ids."""

    arrays: list[plan.Array]
    border: plan.Border
    layers: list[plan.Layer]
    sent_as: list[str]
    outputs: list[PlannedArray]
    box: Box

    def again(self, entries: Sequence[ArrayEntry], run: Run) -> PlannedJob:
        warp = plan.Warp(chain_on_wire(run, _NO_JOB, self.box, (0, 0, 0)), self.border, self.layers)
        inputs, any_shared = [], False
        for entry, dtype in zip(entries, self.sent_as):
            any_shared |= (is_shared := entry.is_shared)
            inputs.append(Input(HostArray(entry.read_whole, entry.dtype, is_shared), dtype))
        job = BoundJob(plan.Job(self.arrays, [warp]), inputs, LateRows(), any_shared)
        return PlannedJob(job, self.outputs, [], None)


kept: dict[Hashable, KeptJob] = {}
_NO_JOB = JobBuilder()  # only a dense field would add to it


def outline(entries: Sequence[ArrayEntry], steps: Sequence[PlannedStep], settings: Hashable) -> Hashable:
    """Equal for stretches whose jobs differ only in their links. None if more may differ."""
    if len(steps) != 1 or not isinstance(run := steps[0], Run) or len(entries) > _MOST_ENTRIES:
        return None
    if run.whole_voxels or run.live or any(run.antialias) or Dense in map(type, run.backward) or not run.reads_all:
        return None
    return run.shape, run.framed, settings, *[entry.form for entry in entries]


def keep(key: Hashable, entries: Sequence[ArrayEntry], planned: PlannedJob) -> None:
    """Keeps a job that is one warp of the entries' own values, unless a fill depends on those or a grid is zoomed."""
    job = planned.job
    if any(entry.zoom for entry in entries):
        return
    if job is None or len(job.plan.stages) != 1 or not isinstance(warp := job.plan.stages[0], plan.Warp):
        return
    inputs = planned.on_device[0].job.inputs
    for entry, source, array in zip(entries, inputs, planned.on_device, strict=True):
        if source.host.dtype != entry.dtype or array.fills_with_minimum or isinstance(entry.target, Vectors):
            return
    outputs = list(map(copy.copy, planned.on_device))
    for array in outputs:
        array.entry, array.job = array.entry.without_values(), _NO_JOB
    if len(kept) >= _MOST_KEPT:
        kept.clear()
    sent_as = [source.sent_as for source in inputs]
    kept[key] = KeptJob(job.plan.arrays, warp.border, warp.layers, sent_as, outputs, outputs[0].box)
