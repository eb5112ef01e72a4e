"""Which steps read and write interleaved channels. Any other is given a copy whose channels lie apart."""

from augd_protocol import plan

from ..kernels.profiles import GPU, Profile
from . import fusion, pointwise, separable
from .shrinking import Shrink
from .table import Placed

MOST_TOGETHER = 4  # channels that a pointwise pass holds at once, as in channels.cl
_MOST_REACH = 60  # elements on either side of a filter's centre, within MOST_REACH of rows.cl


def kept(
    step: fusion.Step | Shrink,
    job: plan.Job,
    arrays: dict[int, Placed],
    mirrors: dict[int, fusion.Mirror],
    profile: Profile,
) -> set[int]:
    """The interleaved sources whose targets it writes interleaved too, and those targets."""
    found: set[int] = set()
    reads = step.reads()
    for part in step.layers if type(step) is plan.Warp else [step]:
        source, target = arrays[part.source], arrays.get(part.target)
        may_write = part.target not in mirrors and (target is None or target.interleaved)
        if source.interleaved and may_write and reads.count(part.source) == 1:
            if type(step) is plan.Warp and type(part) is plan.Layer:
                is_kept = _keeps_layer(step, part, part.copies(source.dtype, job.arrays[part.target].dtype), profile)
            else:
                is_kept = _keeps(step, source.shape[0], profile)
            found.update((part.source, part.target) * is_kept)
    return found


def _keeps_layer(warp: plan.Warp, layer: plan.Layer, is_copy: bool, profile: Profile) -> bool:
    if profile is GPU or layer.method == "vote":
        return False
    if is_copy or layer.method == "linear":
        return not plan.frames_in(warp.links)
    return separable.matrix_along_axes(warp.links) is not None


def _keeps(step: fusion.Step | Shrink, channels: int, profile: Profile) -> bool:
    if type(step) is plan.Pointwise:
        return channels > MOST_TOGETHER and pointwise.is_alike_everywhere(step)
    if profile is GPU:
        return False
    if isinstance(step, fusion.Filters):
        reach = len(step.stages[-1].weights[0]) // 2 if step.stages[-1].axis == 2 else 0
        return step.stages[0].groups.count == 1 and reach * channels <= _MOST_REACH
    if isinstance(step, Shrink):
        return step.axis < 2 and not (step.links or any(step.frame))
    if type(step) is plan.Median:
        return step.groups.count == 1 and channels <= MOST_TOGETHER
    return type(step) is plan.Coarsen and step.groups.count == 1


def is_read(step: fusion.Step, index: int, array: Placed) -> bool:
    """Whatever the layout of its target."""
    if type(step) is plan.Statistics or type(step) is plan.Percentiles:
        return step.groups.count == 1
    is_pass = type(step) is plan.Pointwise and step.reads().count(index) == (index == step.source)
    return is_pass and is_written(step, array)


def is_written(step: fusion.Step, array: Placed) -> bool:
    """Whatever the layout of its source."""
    return type(step) is plan.Pointwise and array.shape[0] <= MOST_TOGETHER
