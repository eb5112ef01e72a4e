"""Plans a run: on the host where it only moves whole voxels, and otherwise as one warp of many arrays."""

import math

import msgspec

from augd_protocol import plan

from .._geometry.box import Box, minus
from .._geometry.run import Run
from .._samples import dtypes
from .._samples.targets import Image, Vectors
from . import host
from .chains import chain_on_wire
from .filters import add_blur
from .job_builder import HostArray
from .planned_array import PlannedArray
from .sampling import interpolates

_NO_BLUR = (0.0, 0.0, 0.0)


def antialias_sigmas(array: PlannedArray, run: Run) -> tuple[float, float, float]:
    return run.antialias if isinstance(array.entry.target, Image) and interpolates(array.method, run) else _NO_BLUR


def reads_of(array: PlannedArray, run: Run, around: Box) -> Box:
    """What an array's method reads, given the voxels on either side of the positions."""
    if array.method == "cubic" and run.whole_voxels is None:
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
    around = run.reads(output) if any(array.fills_with_minimum for array in arrays) else output
    warped = []
    for array in arrays:
        sees_fill = sees_minimum(array, run, reads_of(array, run, around))
        if not interpolates(array.method, run):
            array.make_room_for_fill()
        if run.whole_voxels is not None and array.host is not None:
            _move_on_host(array, array.host, run, output, array.fill(sees_fill))
        else:
            warped.append((array, sees_fill))
    if warped:
        _warp(run, warped, output, "framed" if run.framed and border == "constant" else border)
    for array in arrays:
        array.shape = run.shape
        if array.fills_with_minimum and not run.keeps_every_voxel:
            array.changed = True


def _move_on_host(array: PlannedArray, values: HostArray, run: Run, output: Box, fill: dtypes.Fill) -> None:
    moves, held, dtype, border = run.whole_voxels or [], array.box, values.dtype, array.border
    stored = dtypes.stored_fill(fill, dtype)
    values = values.then(lambda data: host.move_voxels(data, held, run.source_shape, moves, output, border, stored))
    if isinstance(array.entry.target, Vectors):
        values = values.then(lambda data: host.reorient_vectors(data, dtype, moves))
    array.hold_on_host(values)
    array.box = output


def _warp(run: Run, warped: list[tuple[PlannedArray, bool]], output: Box, border: plan.Border) -> None:
    job = warped[0][0].job
    # Positions are counted from the smallest box, so that float32 is enough deep inside a huge array.
    origin = min((array.box for array, _ in warped), key=lambda box: math.prod(box.shape)).start
    layers = []
    for array, sees_fill in warped:
        minimum = array.minimum_on_device() if sees_fill else None
        fill = array.fill(sees_fill and minimum is None)
        if any(sigmas := antialias_sigmas(array, run)):
            add_blur(array, [sigmas], plan.Groups())
        offset = minus(array.box.start, origin)
        source, target = array.advance("float32" if interpolates(array.method, run) else None, output)
        method = "nearest" if run.whole_voxels else array.method
        if isinstance(fill, tuple):
            fills = tuple((float(each), dtypes.scalar(each, array.dtype).tobytes()) for each in fill)
            layers.append(plan.Layer(source, target, method, offset, fills=fills))
        else:
            bits = dtypes.scalar(fill, array.dtype).tobytes()
            layers.append(plan.Layer(source, target, method, offset, float(fill), bits, minimum))
    links = chain_on_wire(run, job, output, origin)
    for first in range(0, len(layers), plan.MAX_LAYERS):
        job.stages.append(plan.Warp(links, border, layers[first : first + plan.MAX_LAYERS]))
    for array, _ in warped:
        if isinstance(vectors := array.entry.target, Vectors):
            source, target = array.advance("float32")
            components = len(array.entry.spatial)
            job.stages.append(plan.Turn(source, target, _without_bounds(links), components, not vectors.stretch))


def _without_bounds(links: list[plan.Link]) -> list[plan.Link]:
    """The Jacobian at the last voxel inside a grid needs the position of the first one outside."""
    return [
        msgspec.structs.replace(link, wanted=None) if isinstance(link, plan.Spline) else link
        for link in links
        if not isinstance(link, plan.Bounds)
    ]
