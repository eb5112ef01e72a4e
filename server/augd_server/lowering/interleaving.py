"""Which steps read and write interleaved channels. Any other is given a copy whose channels lie apart."""

from augd_protocol import plan

from ..kernels.profiles import GPU, Profile
from . import fusion
from .intensity import has_networks
from .shrinking import Shrink
from .table import Placed


def is_kept(step: fusion.Step | Shrink, profile: Profile) -> bool:
    """Whether it takes them as one channel with longer rows, and so writes its target as its source is."""
    if profile is GPU:
        return False
    if isinstance(step, fusion.Filters):
        return step.stages[0].groups.count == 1
    if isinstance(step, Shrink):
        return step.axis < 2 and not (step.links or any(step.frame))
    return type(step) is plan.Median and step.groups.count == 1 and has_networks(step)


def is_read(step: fusion.Step, index: int, array: Placed, profile: Profile) -> bool:
    if type(step) is plan.Warp:
        # A warp along the axes goes by rows, and not by pixels.
        turns = len(step.links) > 1 or not isinstance(link := step.links[0], plan.Affine) or link.matrix[6] != 0
        are_pixels = array.dtype == "uint8" and array.shape[0] > 2 and profile is not GPU
        turns &= not plan.frames_in(step.links)
        return turns and are_pixels and all(each.method == "linear" for each in step.layers if each.source == index)
    if type(step) is plan.Statistics:
        return step.groups.count == 1
    return type(step) is plan.Pointwise and not any(index in operation.arrays for operation in step.operations)


def is_written(step: fusion.Step, index: int, arrays: dict[int, Placed]) -> bool:
    if type(step) is plan.Warp and arrays[index].dtype == "uint8":
        return any(layer.target == index and arrays[layer.source].interleaved for layer in step.layers)
    return type(step) is plan.Pointwise
