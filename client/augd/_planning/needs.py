"""Works back from the output to the part of each array that every step reads."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .._geometry.box import Box, Triple
from .._geometry.run import Run
from .._samples.targets import Vectors
from .._steps import Adjustment, PlannedStep
from . import adjustments
from .filters import radius
from .runs import antialias_sigmas, reads_of, sees_minimum
from .track import Track

# Working in parts takes up to eight more round trips, so it must spare at least this many voxels.
_WORTH_PARTS = 2**20


class Needs(NamedTuple):
    """The box that each track needs before each step from `first` on, and at the end.

    If `in_parts`, the first of those wraps around its frame. No stage can write such a box, so the earlier steps and
    the antialiasing of step `first` are worked out for each part of it on its own.
    """

    boxes: list[dict[Track, Box]]
    first: int = 0
    in_parts: bool = False


def find_needs(
    steps: Sequence[PlannedStep], tracks: list[Track], border: str, wanted: dict[Track, Box] | None = None
) -> Needs:
    """`wanted` is the part of the last frame that each track needs, and by default all of it."""
    shapes = [tracks[0].shape]
    for step in steps:
        shapes.append(step.shape if isinstance(step, Run) else shapes[-1])
    last = steps[-1] if steps else None
    needs = [wanted or dict.fromkeys(tracks, (last.live if isinstance(last, Run) else None) or Box.of(shapes[-1]))]
    for number, step in reversed(list(enumerate(steps))):
        after = needs[-1]
        if isinstance(step, Run):
            around = step.reads(_share_output(step, after))
            needs.append(_before_run(step, around, tracks, steps[:number], border))
            if border == "wrap" and (box := _box_in_parts(step, around, needs[-1], steps[:number])):
                return Needs([dict.fromkeys(tracks, box), *needs[-2::-1]], number, in_parts=True)
        elif isinstance(step, Adjustment):
            needs.append(adjustments.needs_before(step, after, shapes[number]))
        else:
            needs.append(after)
    return Needs(needs[::-1])


def before_antialiasing(track: Track, run: Run, box: Box) -> Box:
    return box.grown([radius(sigma) for sigma in antialias_sigmas(track, run)]).clipped(run.source_shape)


def _share_output(run: Run, after: dict[Track, Box]) -> Box:
    """One warp serves every track, so all get the same box of its output."""
    boxes = iter(after.values())
    output = next(boxes)
    for box in boxes:
        output = output.union(box)
    if len(run.backward) > 1 and any(isinstance(track.entry.target, Vectors) for track in after):
        # A field's Jacobian is one-sided at the ends of this box, which a patch of the frame must not show.
        output = output.grown((1, 1, 1)).clipped(run.shape)
    after.update(dict.fromkeys(after, output))
    return output


def _before_run(
    run: Run, around: Box, tracks: list[Track], earlier: Sequence[PlannedStep], border: str
) -> dict[Track, Box]:
    before, shape = {}, run.source_shape
    for track in tracks:
        wanted, sigmas = reads_of(track, run, around), antialias_sigmas(track, run)
        box = _resolve(wanted, shape, border, may_wrap=not earlier and not any(sigmas))
        if any(sigmas):
            box = before_antialiasing(track, run, box)
        if sees_minimum(track, run, wanted, border) and any(_changes_minimum(step, track) for step in earlier):
            box = Box.of(shape)
        before[track] = box
    return before


def _changes_minimum(step: PlannedStep, track: Track) -> bool:
    return not step.keeps_every_voxel if isinstance(step, Run) else step.applies_to(track.entry)


def _box_in_parts(run: Run, around: Box, at_once: dict[Track, Box], earlier: Sequence[PlannedStep]) -> Box | None:
    """The wrapped box that a run reads, if that is far smaller than the boxes that it would need `at_once`."""
    if any(map(adjustments.measures, earlier)):
        return None  # each part would read everything
    wanted = functools.reduce(Box.union, (reads_of(track, run, around) for track in at_once))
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
