"""Works back from the output to the part of each array that every step reads."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .._drawing.steps import IntensityStep, PlannedStep
from .._geometry.box import Box, Triple
from .._geometry.run import Run
from .._samples.targets import Vectors
from .effects import effect_of
from .filters import radius
from .planned_array import PlannedArray
from .runs import antialias_sigmas, reads_of, sees_minimum

# Working in parts takes up to eight more round trips, so it must spare at least this many voxels.
_WORTH_PARTS = 2**20


class Reads(NamedTuple):
    """The box that each array needs before each step from `first` on, and at the end.

    If `in_parts`, the first of those wraps around its grid. No stage can write such a box, so the earlier steps and
    the antialiasing of step `first` are worked out for each part of it on its own.
    """

    boxes: list[dict[PlannedArray, Box]]
    first: int = 0
    in_parts: bool = False


def find_reads(
    steps: Sequence[PlannedStep], arrays: list[PlannedArray], border: str, wanted: dict[PlannedArray, Box] | None = None
) -> Reads:
    """`wanted` is the part of the last grid that each array needs, and by default all of it."""
    shapes = [arrays[0].shape]
    for step in steps:
        shapes.append(step.shape if isinstance(step, Run) else shapes[-1])
    last = steps[-1] if steps else None
    boxes = [wanted or dict.fromkeys(arrays, (last.live if isinstance(last, Run) else None) or Box.of(shapes[-1]))]
    for number, step in reversed(list(enumerate(steps))):
        after = boxes[-1]
        if isinstance(step, Run):
            around = step.reads(_share_output(step, after))
            boxes.append(_before_run(step, around, arrays, steps[:number], border))
            if border == "wrap" and (box := _box_in_parts(step, around, boxes[-1], steps[:number])):
                return Reads([dict.fromkeys(arrays, box), *boxes[-2::-1]], number, in_parts=True)
        elif isinstance(step, IntensityStep):
            boxes.append(effect_of(step).boxes_before(step, after, shapes[number]))
        else:
            boxes.append(after)
    return Reads(boxes[::-1])


def before_antialiasing(array: PlannedArray, run: Run, box: Box) -> Box:
    return box.grown([radius(sigma) for sigma in antialias_sigmas(array, run)]).clipped(run.source_shape)


def _share_output(run: Run, after: dict[PlannedArray, Box]) -> Box:
    """One warp serves every array, so all get the same box of its output."""
    output = functools.reduce(Box.union, after.values())
    if len(run.backward) > 1 and any(isinstance(array.entry.target, Vectors) for array in after):
        # A field's Jacobian is one-sided at the ends of this box, which a patch of the grid must not show.
        output = output.grown((1, 1, 1)).clipped(run.shape)
    after.update(dict.fromkeys(after, output))
    return output


def _before_run(
    run: Run, around: Box, arrays: list[PlannedArray], earlier: Sequence[PlannedStep], border: str
) -> dict[PlannedArray, Box]:
    before, shape = {}, run.source_shape
    for array in arrays:
        wanted, sigmas = reads_of(array, run, around), antialias_sigmas(array, run)
        box = _resolve(wanted, shape, border, may_wrap=not earlier and not any(sigmas))
        if any(sigmas):
            box = before_antialiasing(array, run, box)
        if sees_minimum(array, run, wanted, border) and any(_changes_minimum(step, array) for step in earlier):
            box = Box.of(shape)
        before[array] = box
    return before


def _changes_minimum(step: PlannedStep, array: PlannedArray) -> bool:
    return not step.keeps_every_voxel if isinstance(step, Run) else step.applies_to(array.entry)


def _box_in_parts(
    run: Run, around: Box, at_once: dict[PlannedArray, Box], earlier: Sequence[PlannedStep]
) -> Box | None:
    """The wrapped box that a run reads, if that is far smaller than the boxes that it would need `at_once`."""
    if any(isinstance(step, IntensityStep) and effect_of(step).measures for step in earlier):
        return None  # each part would read everything
    wanted = functools.reduce(Box.union, (reads_of(array, run, around) for array in at_once))
    box = _resolve(wanted, run.source_shape, "wrap", may_wrap=True)
    if box == box.clipped(run.source_shape):
        return None
    most = max(math.prod(whole.shape) for whole in at_once.values())
    return box if most > 2 * math.prod(box.shape) + _WORTH_PARTS else None


def _resolve(wanted: Box, shape: Triple, border: str, may_wrap: bool) -> Box:
    """The voxels that a border makes of `wanted`.

    Each end of the result is either the array's own or is never reached, so the device can apply the border to
    the box as if it were the whole array. Only a box that is joined on the host may wrap around.
    """
    if border in ("constant", "nearest"):
        return wanted.clipped(shape)
    ranges = []
    for (start, stop), length in zip(wanted.ranges, shape):
        if start >= 0 and stop <= length:
            ranges.append((start, stop))
        elif border == "wrap":
            ranges.append((start, stop) if may_wrap and stop - start < length else (0, length))
        elif start < 0:
            ranges.append((0, min(max(stop, 1 - start), length)))
        else:
            ranges.append((max(min(start, 2 * length - 1 - stop), 0), length))
    return Box.spanning(ranges)
