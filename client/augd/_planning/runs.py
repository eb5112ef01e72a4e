"""Spatial steps. Backwards, they decide the box of each array that every step needs. Forwards, they become warps."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from augd_protocol import plan

from .._drawing.steps import IntensityStep, PlannedStep
from .._geometry import links
from .._geometry.box import Box, Triple, lift, minus
from .._geometry.run import Run
from .._samples import dtypes
from .._samples.targets import Image, Vectors
from . import host
from .averages import resize_by_area
from .dtype_rule import interpolates
from .effects import effect_of
from .filters import add_blur, radius
from .job_builder import HostArray, affine_on_wire, bounds_on_wire, chain_on_wire
from .planned_array import PlannedArray

_NO_BLUR = (0.0, 0.0, 0.0)


def antialias_sigmas(array: PlannedArray, run: Run) -> tuple[float, float, float]:
    return run.antialias if isinstance(array.entry.target, Image) and interpolates(array.method, run) else _NO_BLUR


def reads_of(method: plan.Method, run: Run, around: Box) -> Box:
    """What an array's method reads, given the voxels on either side of the positions."""
    if method == "cubic" and run.whole_voxels is None:
        return around.grown([int(n > 1) for n in around.shape])
    return around


def sees_minimum(array: PlannedArray, run: Run, wanted: Box) -> bool:
    """Whether reading `wanted` can show a fill of "min"."""
    return array.fills_with_minimum and array.border == "constant" and wanted != wanted.clipped(run.source_shape)


def by_warp(arrays: list[PlannedArray]) -> list[list[PlannedArray]]:
    """Arrays with one zoom and one border share each warp."""
    groups: dict[object, list[PlannedArray]] = {}
    for array in arrays:
        groups.setdefault((array.entry.zoom, array.border), []).append(array)
    return list(groups.values())


def add_run(run: Run, arrays: list[PlannedArray], output: Box) -> None:
    """`arrays` share a warp, and `run` is on their own grid."""
    border = arrays[0].border
    warped = []
    for array in arrays:
        array.job.may_be_kept &= not (array.fills_with_minimum or array.may_be_rescaled or array.entry.has_lost_fill)
        sees_fill = False  # worked out only where it matters
        if array.fills_with_minimum or array.has_scaled_fill:
            wanted = reads_of(array.method, run, run.reads(output))
            sees_fill = border == "constant" and wanted != wanted.within(run.readable)
            if sees_fill and not (run.framed and _stays_within_edges(run)):
                array.show_fill()
        if not interpolates(array.method, run):
            array.make_room_for_fill()
        if run.whole_voxels is not None and array.host is not None:
            _move_on_host(array, array.host, run, output, array.fill(sees_fill))
        elif run.averaged:
            resize_by_area(array, run.shape, output)
        else:
            if run.content and (box := run.extended(array.box)) != array.box:
                _repeat_edges(array, box)
            warped.append((array, sees_fill))
    if warped:
        _warp(run, warped, output, "framed" if run.framed and border == "constant" else border)
    for array in arrays:
        array.shape = run.shape
        if array.fills_with_minimum and not run.keeps_every_voxel:
            array.changed = True


def _stays_within_edges(run: Run) -> bool:
    low, high = links.bound(run.backward, (0, 0, 0), minus(run.shape, (1, 1, 1)))
    edges = run.content or links.bound_of_grid([], run.source_shape)
    return all(first <= a and b < last for a, b, first, last in zip(low, high, *edges))


def _move_on_host(array: PlannedArray, values: HostArray, run: Run, output: Box, fill: dtypes.Fill) -> None:
    moves, dtype = run.whole_voxels or [], values.dtype
    stored = dtypes.stored_fill(fill, dtype)
    values = values.then(host.VoxelMove(array.job.step_number, run, array.box, output, array.border, stored))
    if isinstance(array.entry.target, Vectors):
        signs = host.signs_of(run, output, array.border)
        values = values.then(lambda data: host.reorient_vectors(data, dtype, moves, signs))
    array.hold_on_host(values)
    array.box = output


def _repeat_edges(array: PlannedArray, box: Box) -> None:
    link = affine_on_wire(np.eye(4), box.start, array.box.start)
    array.job.add_nearest(*array.advance(None, box), link)


def origin_of(boxes: list[Box]) -> Triple:
    """Positions are counted from the smallest box, so that float32 is enough deep inside a huge array."""
    return min(boxes, key=lambda box: math.prod(box.shape)).start


def _warp(run: Run, warped: list[tuple[PlannedArray, bool]], output: Box, border: plan.Border) -> None:
    job = warped[0][0].job
    origin = origin_of([array.box for array, _ in warped])
    layers = []
    for array, sees_fill in warped:
        measured = array.fill_on_device() if sees_fill else None
        fill = array.fill(sees_fill and measured is None)
        if any(sigmas := antialias_sigmas(array, run)):
            add_blur(array, [sigmas], plan.Groups())
        offset = minus(array.box.start, origin)
        source, target = array.advance("float32" if interpolates(array.method, run) else None, output)
        method = "nearest" if run.whole_voxels else array.method
        if isinstance(fill, tuple) and measured is None:
            fills = tuple((float(each), dtypes.scalar(each, array.dtype).tobytes()) for each in fill)
            layers.append(plan.Layer(source, target, method, offset, fills=fills))
        else:
            fill = fill[0] if isinstance(fill, tuple) else fill
            bits = dtypes.scalar(fill, array.dtype).tobytes()
            layers.append(plan.Layer(source, target, method, offset, float(fill), bits, measured))
    chain = chain_on_wire(run, job, output, origin)
    if plan.frames_in(chain):
        layers = [replace(layer, stride=array.entry.size_of("C")) for layer, (array, _) in zip(layers, warped)]
    for first in range(0, len(layers), plan.MAX_LAYERS):
        warp = plan.Warp(chain, border, layers[first : first + plan.MAX_LAYERS])
        job.stages.append(warped[0][0].renewed_by(None, warp))
    for array, _ in warped:
        if isinstance(vectors := array.entry.target, Vectors):
            source, target = array.advance("float32")
            components = len(array.entry.spatial)
            turn = plan.Turn(source, target, _without_bounds(chain), components, not vectors.stretch)
            job.stages.append(replace(turn, border=array.border, grid=bounds_on_wire(run.source_shape, 0.5, origin)))


def _without_bounds(chain: list[plan.Link]) -> list[plan.Link]:
    """The Jacobian at the last voxel inside a grid needs the position of the first one outside."""
    return [
        replace(link, wanted=None) if isinstance(link, plan.Spline) else link
        for link in chain
        if not isinstance(link, plan.Bounds)
    ]


# Working in parts takes up to eight more round trips, so it must spare at least this many voxels.
_WORTH_PARTS = 2**20


class Reads(NamedTuple):
    """The box that each array needs before each step from `first` on, and at the end.

    If `in_parts`, some of the first wrap around their grid. No stage can write such a box, so the earlier steps and
    the antialiasing of step `first` are worked out for each part of it on its own.
    """

    boxes: list[dict[PlannedArray, Box]]
    first: int = 0
    in_parts: bool = False


def find_reads(
    steps: Sequence[PlannedStep], groups: list[list[PlannedArray]], wanted: dict[PlannedArray, Box] | None = None
) -> Reads:
    """`groups` share warps. `wanted` is the part of its last grid that each array needs, and by default all of it."""
    shapes = [lift(groups[0][0].entry.grid, 1)]
    for step in steps:
        shapes.append(step.shape if isinstance(step, Run) else shapes[-1])
    boxes = [wanted or _whole_results(steps[-1] if steps else None, groups, shapes[-1])]
    for number, step in reversed(list(enumerate(steps))):
        after = boxes[-1]
        if isinstance(step, Run):
            boxes.append({})
            wraps = False
            for group in groups:
                run = group[0].entry.own_run(step)
                boxes[-1] |= _before_run(run, run.reads(_share_output(run, group, after)), group, steps[:number])
                wraps |= group[0].border == "wrap"
            if wraps and (in_parts := _boxes_in_parts(step, groups, after, boxes[-1], steps[:number])):
                return Reads([in_parts, *boxes[-2::-1]], number, in_parts=True)
        elif isinstance(step, IntensityStep):
            boxes.append(effect_of(step).boxes_before(step, after, shapes[number]))
        else:
            boxes.append(after)
    return Reads(boxes[::-1])


def before_antialiasing(array: PlannedArray, run: Run, box: Box) -> Box:
    return box.grown([radius(sigma) for sigma in antialias_sigmas(array, run)]).clipped(run.source_shape)


def _whole_results(last: PlannedStep | None, groups: list[list[PlannedArray]], grid: Triple) -> dict[PlannedArray, Box]:
    boxes: dict[PlannedArray, Box] = {}
    for group in groups:
        live = group[0].entry.own_run(last).live if isinstance(last, Run) else None
        boxes |= dict.fromkeys(group, live or Box.of(group[0].entry.own_shape(grid)))
    return boxes


def _share_output(run: Run, group: list[PlannedArray], after: dict[PlannedArray, Box]) -> Box:
    """One warp serves the group, so all get the same box of its output."""
    output = functools.reduce(Box.union, map(after.__getitem__, group))
    if len(run.backward) > 1 and any(isinstance(array.entry.target, Vectors) for array in group):
        # A field's Jacobian is one-sided at the ends of this box, which a patch of the grid must not show.
        output = output.grown((1, 1, 1)).clipped(run.shape)
    after.update(dict.fromkeys(group, output))
    return output


def _before_run(
    run: Run, around: Box, arrays: list[PlannedArray], earlier: Sequence[PlannedStep]
) -> dict[PlannedArray, Box]:
    before, shape = {}, run.source_shape
    for array in arrays:
        wanted, sigmas = reads_of(array.method, run, around), antialias_sigmas(array, run)
        box = resolve(wanted, shape, array.border, may_wrap=not earlier and not any(sigmas))
        if any(sigmas):
            box = before_antialiasing(array, run, box)
        if sees_minimum(array, run, wanted) and any(_changes_minimum(step, array) for step in earlier):
            box = Box.of(shape)
        before[array] = box.within(run.readable) if run.content else box
    return before


def _changes_minimum(step: PlannedStep, array: PlannedArray) -> bool:
    if isinstance(step, Run):
        return not array.entry.own_run(step).keeps_every_voxel
    return step.applies_to(array.entry)


def _boxes_in_parts(
    step: Run,
    groups: list[list[PlannedArray]],
    after: dict[PlannedArray, Box],
    at_once: dict[PlannedArray, Box],
    earlier: Sequence[PlannedStep],
) -> dict[PlannedArray, Box] | None:
    """The boxes that a run reads, if one wraps, and is far smaller than what its arrays would need `at_once`."""
    if any(isinstance(each, IntensityStep) and effect_of(each).measures for each in earlier):
        return None  # each part would read everything
    if any(array.fills_with_minimum and array.border == "constant" for array in at_once):
        return None  # no part knows the least of the whole
    boxes: dict[PlannedArray, Box] = {}
    is_worth_it = False
    for group in groups:
        run, border = group[0].entry.own_run(step), group[0].border
        around = run.reads(after[group[0]])
        wanted = functools.reduce(Box.union, (reads_of(array.method, run, around) for array in group))
        box = resolve(wanted, run.source_shape, border, may_wrap=True)
        boxes |= dict.fromkeys(group, box)
        if box != box.clipped(run.source_shape):
            most = max(math.prod(at_once[array].shape) for array in group)
            is_worth_it |= most > 2 * math.prod(box.shape) + _WORTH_PARTS
    return boxes if is_worth_it else None


def resolve(wanted: Box, shape: Triple, border: str, may_wrap: bool) -> Box:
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
