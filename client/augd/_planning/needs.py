"""Works back from the output to the part of each array that every step reads."""

from collections.abc import Sequence

from .._geometry.box import Box, Triple
from .._geometry.run import Run
from .._samples.targets import Vectors
from .._steps import Adjustment, PlannedStep
from . import adjustments
from .filters import radius
from .runs import antialias_sigmas, reads_of, sees_minimum
from .track import Track


def find_needs(steps: Sequence[PlannedStep], tracks: list[Track], border: str) -> list[dict[Track, Box]]:
    """The box that each track needs before each step, and at the end."""
    shapes = [tracks[0].shape]
    for step in steps:
        shapes.append(step.shape if isinstance(step, Run) else shapes[-1])
    last = steps[-1] if steps else None
    needs = [dict.fromkeys(tracks, (last.live if isinstance(last, Run) else None) or Box.of(shapes[-1]))]
    for number, step in reversed(list(enumerate(steps))):
        after = needs[-1]
        if isinstance(step, Run):
            needs.append(_before_run(step, after, steps[:number], border))
        elif isinstance(step, Adjustment):
            needs.append(adjustments.needs_before(step, after, shapes[number]))
        else:
            needs.append(after)
    return needs[::-1]


def _before_run(run: Run, after: dict[Track, Box], earlier: Sequence[PlannedStep], border: str) -> dict[Track, Box]:
    # One warp serves every track, so all get the same box of its output.
    boxes = iter(after.values())
    output = next(boxes)
    for box in boxes:
        output = output.union(box)
    if len(run.backward) > 1 and any(isinstance(track.entry.target, Vectors) for track in after):
        # A field's Jacobian is one-sided at the ends of this box, which a patch of the frame must not show.
        output = output.grown((1, 1, 1)).clipped(run.shape)
    after.update(dict.fromkeys(after, output))
    around, shape = run.reads(output), run.source_shape
    before = {}
    for track in after:
        wanted, sigmas = reads_of(track, run, around), antialias_sigmas(track, run)
        box = _resolve(wanted, shape, border, may_wrap=not earlier and not any(sigmas))
        if any(sigmas):
            box = box.grown([radius(sigma) for sigma in sigmas]).clipped(shape)
        if sees_minimum(track, run, wanted, border):
            adjusted = any(isinstance(step, Adjustment) and step.applies_to(track.entry) for step in earlier)
            box = Box.of(shape) if adjusted else box
        before[track] = box
    return before


def _resolve(wanted: Box, shape: Triple, border: str, may_wrap: bool) -> Box:
    """The voxels that a border makes of `wanted`.

    Each end of the result is either the array's own or is never reached, so the device can apply the border to
    the box as if it were the whole array. Only a box that is read straight from the sample may wrap around.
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
