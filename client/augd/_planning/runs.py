"""Plans a run: on the host where it only moves whole voxels, and otherwise as one warp of every array."""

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
from .track import Track
from .work import HostArray

_NO_BLUR = (0.0, 0.0, 0.0)


def interpolates(track: Track, run: Run) -> bool:
    return run.whole_voxels is None and track.method in ("linear", "cubic")


def antialias_sigmas(track: Track, run: Run) -> tuple[float, float, float]:
    return run.antialias if isinstance(track.entry.target, Image) and interpolates(track, run) else _NO_BLUR


def reads_of(track: Track, run: Run, around: Box) -> Box:
    """What a track's method reads, given the voxels on either side of the positions."""
    if track.method == "cubic" and run.whole_voxels is None:
        return around.grown([int(n > 1) for n in around.shape])
    return around


def sees_minimum(track: Track, run: Run, wanted: Box, border: str) -> bool:
    """Whether reading `wanted` can show a fill of "min"."""
    return track.fills_with_minimum and border == "constant" and wanted != wanted.clipped(run.source_shape)


def add_run(run: Run, tracks: list[Track], output: Box, border: plan.Border) -> None:
    around = run.reads(output) if any(track.fills_with_minimum for track in tracks) else output
    warped = []
    for track in tracks:
        sees_fill = sees_minimum(track, run, reads_of(track, run, around), border)
        if not interpolates(track, run):
            track.make_room_for_fill()
        if run.whole_voxels is not None and track.host is not None:
            _move_on_host(track, track.host, run, output, border, track.fill(sees_fill))
        else:
            warped.append((track, sees_fill))
    if warped:
        _warp(run, warped, output, "framed" if run.framed and border == "constant" else border)
    for track in tracks:
        track.shape = run.shape
        if track.fills_with_minimum and not run.keeps_every_voxel:
            track.changed = True


def _move_on_host(track: Track, values: HostArray, run: Run, output: Box, border: str, fill: float) -> None:
    moves, held, dtype = run.whole_voxels or [], track.box, values.dtype
    stored = dtypes.scalar(fill, dtype)
    values = values.then(lambda array: host.move_voxels(array, held, run.source_shape, moves, output, border, stored))
    if isinstance(track.entry.target, Vectors):
        values = values.then(lambda array: host.turn_vectors(array, dtype, moves))
    track.hold_on_host(values)
    track.box = output


def _warp(run: Run, warped: list[tuple[Track, bool]], output: Box, border: plan.Border) -> None:
    job = warped[0][0].job
    # Positions are counted from the smallest box, so that float32 is enough deep inside a huge array.
    origin = min((track.box for track, _ in warped), key=lambda box: math.prod(box.shape)).start
    layers = []
    for track, sees_fill in warped:
        minimum = track.minimum_on_device() if sees_fill else None
        fill = track.fill(sees_fill and minimum is None)
        if any(sigmas := antialias_sigmas(track, run)):
            add_blur(track, [sigmas], plan.Groups())
        offset = minus(track.box.start, origin)
        source, target = track.advance("float32" if interpolates(track, run) else None, output)
        method = "nearest" if run.whole_voxels else track.method
        bits = dtypes.scalar(fill, track.dtype).tobytes()
        layers.append(plan.Layer(source, target, method, offset, float(fill), bits, minimum))
    links = chain_on_wire(run, job, output, origin)
    for first in range(0, len(layers), plan.MAX_LAYERS):
        job.stages.append(plan.Warp(links, border, layers[first : first + plan.MAX_LAYERS]))
    for track, _ in warped:
        if isinstance(track.entry.target, Vectors):
            source, target = track.advance("float32")
            job.stages.append(plan.Turn(source, target, _without_bounds(links), len(track.entry.spatial)))


def _without_bounds(links: list[plan.Link]) -> list[plan.Link]:
    """The Jacobian at the last voxel inside a frame needs the position of the first one outside."""
    return [
        msgspec.structs.replace(link, wanted=None) if isinstance(link, plan.Spline) else link
        for link in links
        if not isinstance(link, plan.Bounds)
    ]
