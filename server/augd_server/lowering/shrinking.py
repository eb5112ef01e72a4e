"""Folds filters into the warp that reads them, so that only the voxels that it keeps are filtered.

If the warp keeps to the axes, each axis gets one pass, which leaves the next less to do. Under any other map, a CPU
filters Y and X around each position, if there are few enough.
"""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from augd_protocol import plan

from ..kernels.profiles import CPU, GPU, Profile

_WIDEST_FILTER = 1023  # as in shrink_turned.cl
_LANES = CPU.lanes_of("shrink")


class Shrink(plan.Unary, frozen=True):
    """Filters `axis`, and samples it as `layer` and `matrix` say. Beyond `frame`, unless that is 0, lies fill.

    With `links` in place of the matrix, it also filters `along_x`, and samples every axis.
    """

    axis: int
    weights: list[float]
    layer: plan.Layer
    border: plan.Border
    matrix: tuple[float, ...] = (0,) * 12
    frame: tuple[int, ...] = (0, 0, 0)
    links: Sequence[plan.Link] = ()
    along_x: Sequence[float] = ()


def folded(job: plan.Job, profile: Profile) -> plan.Job:
    """The same results. The arrays that the folded filters wrote are left unused."""
    if plan.Warp not in map(type, job.stages):
        return job
    filters = {stage.target: stage for stage in job.stages if type(stage) is plan.Filter}
    readers = Counter(index for stage in job.stages for index in stage.reads())
    foldable = {
        index: stage
        for index, stage in filters.items()
        if (readers[index], stage.groups.count, stage.zeros) == (1, 1, False)
        and (job.arrays[index].role, job.arrays[index].dtype) == ("temporary", "float32")
    }
    arrays, gone = list(job.arrays), set[int]()
    stages: list[plan.Stage | Shrink] = []
    for stage in job.stages:
        if type(stage) is not plan.Warp:
            stages.append(stage)
            continue
        left, followed = [], _followed_axes(stage)
        for layer in stage.layers:
            found = _filters_under(layer, followed, foldable)
            if found and followed:
                stages += _passes(stage, layer, followed, found, arrays)
            elif profile is not GPU and _is_sparse(stage, layer, found := found[:2], arrays):
                [along_x], [along_y], source = found[0].weights, found[1].weights, found[1].source
                own = replace(layer, source=source)
                stages.append(
                    Shrink(source, layer.target, 1, along_y, own, stage.border, links=stage.links, along_x=along_x)
                )
            else:
                left.append(layer)
                continue
            gone.update(each.target for each in found)
        stages += [replace(stage, layers=left)] if left else []
    kept = [stage for stage in stages if not (type(stage) is plan.Filter and stage.target in gone)]
    return plan.Job(arrays, kept)  # type: ignore[arg-type]


# For each axis of the source: the output's axis that runs along it, and the scale and the offset of its positions.
_Followed = list[tuple[int, float, float]]


def _followed_axes(warp: plan.Warp) -> _Followed | None:
    link = warp.links[0]
    # A constant border would mix its fill into what a later pass filters.
    if len(warp.links) > 1 or type(link) is not plan.Affine or warp.border == "constant":
        return None
    rows = [link.matrix[first : first + 4] for first in (0, 4, 8)]
    if any(row[:3].count(0) != 2 for row in rows):
        return None
    followed = [(axis, row[axis], row[3]) for row in rows for axis in range(3) if row[axis]]
    return followed if len({axis for axis, _, _ in followed}) == 3 else None


def _filters_under(
    layer: plan.Layer, followed: _Followed | None, foldable: dict[int, plan.Filter]
) -> list[plan.Filter]:
    """From the last one back, as long as each is along another axis, which shrinks if it is followed."""
    found: dict[int, plan.Filter] = {}
    index = layer.source
    if layer.method in ("linear", "cubic") and layer.fill_statistics is None:
        while (stage := foldable.get(index)) and stage.axis not in found:
            if followed and not abs(followed[stage.axis][1]) > 1:
                break
            found[stage.axis], index = stage, stage.source
    return list(found.values())


def _is_sparse(warp: plan.Warp, layer: plan.Layer, filters: list[plan.Filter], arrays: list[plan.Array]) -> bool:
    """Whether `sample_filtered` can take the layer, and in fewer cycles than the filters would take."""
    if [stage.axis for stage in filters] != [2, 1] or layer.method != "linear" or warp.border == "wrap":
        return False
    source, (_, z, y, x) = arrays[layer.source].shape, arrays[layer.target].shape
    width, height = (len(stage.weights[0]) for stage in filters)
    if (
        source[3] < _LANES
        or width > _WIDEST_FILTER
        or any(type(link) in (plan.Field, plan.Planes) for link in warp.links)
    ):
        return False
    each = min(source[1], 2) * (6 * height * (width // 32 + 1) + 2 * width + 300)
    return z * y * x * each < 0.14 * math.prod(source[1:]) * (width + height)


def _passes(
    warp: plan.Warp, layer: plan.Layer, followed: _Followed, filters: list[plan.Filter], arrays: list[plan.Array]
) -> list[plan.Stage | Shrink]:
    """Adds their temporaries to `arrays`."""
    source, weights = filters[-1].source, {stage.axis: stage.weights[0] for stage in filters}
    channels, *lengths = arrays[source].shape
    frame = tuple(lengths)
    wanted = [arrays[layer.target].shape[1 + axis] for axis, _, _ in followed]
    matrix, turning = [0.0] * 12, [0.0] * 12
    for axis, (along, scale, offset) in enumerate(followed):
        matrix[5 * axis], matrix[4 * axis + 3], turning[4 * axis + along] = scale, offset, 1
    is_turned = any(along != axis for axis, (along, _, _) in enumerate(followed))
    changed = [axis for axis in range(3) if (wanted[axis], *followed[axis][1:]) != (frame[axis], 1, layer.origin[axis])]
    # No temporary is then larger than both ends, and X, along which a CPU must gather, gets the fewest voxels.
    changed.sort(key=lambda axis: axis if wanted[axis] <= frame[axis] else 5 - axis)
    passes: list[plan.Stage | Shrink] = []
    for axis in changed:
        lengths[axis], is_last, target = wanted[axis], axis == changed[-1], layer.target
        if is_turned or not is_last:
            target = len(arrays)
            arrays.append(plan.Array("float32", (channels, lengths[0], lengths[1], lengths[2]), "temporary"))
        own, row = replace(layer, source=source, target=target), weights.get(axis, [1.0])
        framing = frame if is_last and warp.border == "framed" else (0, 0, 0)
        passes.append(Shrink(source, target, axis, row, own, warp.border, tuple(matrix), framing))
        source = target
    if is_turned:
        passes.append(plan.Warp([plan.Affine(turning)], "nearest", [plan.Layer(source, layer.target, "nearest")]))
    return passes
