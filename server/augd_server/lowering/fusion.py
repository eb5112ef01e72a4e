"""Finds the stages of a job that need no pass over memory of their own."""

from typing import NamedTuple

from augd_protocol import plan

from ..kernels.profiles import Profile
from .pointwise import is_positional

# Their kernels write through a `Plane`.
_CAN_MIRROR = {plan.Warp, plan.Pointwise, plan.Filter, plan.Coarsen, plan.Band, plan.Relabel}
_MOST_OPERATIONS = 64  # in one pass, whose work-items must not run for long


class Filters(NamedTuple):
    """Short filters along increasing axes, each of the one before's result."""

    stages: list[plan.Filter]

    @property
    def source(self) -> int:
        return self.stages[0].source

    @property
    def target(self) -> int:
        return self.stages[-1].target

    def reads(self) -> list[int]:
        return [self.source]

    def writes(self) -> list[int]:
        return [self.target]


class Mirror(NamedTuple):
    """The array that a flip would have written. Bit n of `axes` reverses axis n."""

    target: int
    axes: int


Step = plan.Stage | Filters


class Fused(NamedTuple):
    steps: list[Step]
    mirrors: dict[int, Mirror]  # arrays that are written straight into their flip


def fuse(job: plan.Job, profile: Profile) -> Fused:
    # Only an array that one stage hands to one other may change its layout, or never be written at all.
    handed: set[int] = set()
    read: set[int] = set()
    for stage in job.stages:
        for index in stage.reads():
            if index in read:
                handed.discard(index)
            elif job.arrays[index].role == "temporary":
                handed.add(index)
            read.add(index)
    steps: list[Step] = []
    mirrors: dict[int, Mirror] = {}
    mirrorable: set[int] = set()
    unrounded: dict[int, plan.Pointwise] = {}  # by their targets
    for stage in job.stages:
        if type(stage) is plan.Recolor:
            mixture = plan.Operation(stage.kind, stage.rows, stage.groups)
            stage = plan.Pointwise(stage.source, stage.target, [mixture], (1, 1, 1))
        if type(stage) is plan.Pointwise:
            if stage.source in unrounded and (joined := _joined(unrounded[stage.source], stage)):
                steps.remove(unrounded[stage.source])
                stage = joined
            if stage.target in handed and job.arrays[stage.target].dtype == "float32":
                unrounded[stage.target] = stage
        if mirrorable and type(stage) is plan.Warp:
            flips = {layer.source: _as_flip(stage, layer, job) for layer in stage.layers if layer.source in mirrorable}
            mirrors |= {source: flip for source, flip in flips.items() if flip}
            layers = [layer for layer in stage.layers if layer.source not in mirrors]
            if not layers:
                continue
            stage = plan.Warp(stage.links, stage.border, layers)
        if handed and type(stage) in _CAN_MIRROR:
            mirrorable |= handed.intersection(stage.writes())
        if type(stage) is not plan.Filter or max(map(len, stage.weights)) > profile.fused_weights:
            steps.append(stage)
        elif steps and isinstance(last := steps[-1], Filters) and stage.source in handed and _follows(stage, last, job):
            last.stages.append(stage)
        else:
            steps.append(Filters([stage]))
    return Fused(steps, mirrors)


def _joined(first: plan.Pointwise, second: plan.Pointwise) -> plan.Pointwise | None:
    operations = first.operations + second.operations
    places = {(each.frame, each.origin) for each in (first, second) if is_positional(each)}
    if len(places) > 1 or len(operations) > _MOST_OPERATIONS:
        return None
    return plan.Pointwise(first.source, second.target, operations, *(places.pop() if places else (first.frame,)))


def _follows(stage: plan.Filter, filters: Filters, job: plan.Job) -> bool:
    last = filters.stages[-1]
    unrounded = job.arrays[last.target].dtype == "float32"
    alike = (stage.groups, stage.zeros) == (last.groups, last.zeros)
    return stage.source == last.target and stage.axis > last.axis and alike and unrounded


def _as_flip(warp: plan.Warp, layer: plan.Layer, job: plan.Job) -> Mirror | None:
    """None unless the layer copies its whole source, with any axes reversed."""
    source, target, link = job.arrays[layer.source], job.arrays[layer.target], warp.links[0]
    copies = layer.copies(source.dtype, target.dtype)
    if not (copies and source.shape == target.shape and len(warp.links) == 1 and type(link) is plan.Affine):
        return None
    axes = 0
    for axis, (length, start) in enumerate(zip(source.shape[1:], layer.origin)):
        row, unit = link.matrix[4 * axis : 4 * axis + 4], [int(axis == other) for other in range(3)]
        if row == [*(-number for number in unit), start + length - 1]:
            axes |= 1 << axis
        elif row != [*unit, start]:
            return None
    return Mirror(layer.target, axes)
