"""Folds filters into the warp that reads them, if that keeps to the axes and shrinks them.

Each axis then gets one pass, which filters only the voxels that are kept, and leaves the next pass less to do.
"""

from collections import Counter

from msgspec.structs import replace

from augd_protocol import plan


class Shrink(plan.Unary, frozen=True):
    """Filters `axis`, and samples it as `layer` and `matrix` say. Beyond `frame`, if there is one, lies fill."""

    axis: int
    weights: list[float]
    layer: plan.Layer
    matrix: list[float]
    border: plan.Border
    frame: tuple[int, ...] | None


def folded(job: plan.Job) -> plan.Job:
    """The same results. The arrays that the folded filters wrote are left unused."""
    filters = {stage.target: stage for stage in job.stages if isinstance(stage, plan.Filter)}
    if not filters or not any(isinstance(stage, plan.Warp) for stage in job.stages):
        return job
    readers = Counter(index for stage in job.stages for index in plan.reads(stage))
    foldable = {
        index: stage
        for index, stage in filters.items()
        if (readers[index], stage.groups.count, stage.zeros) == (1, 1, False)
        and (job.arrays[index].role, job.arrays[index].dtype) == ("temporary", "float32")
    }
    arrays, gone = list(job.arrays), set[int]()
    stages: list[plan.Stage | Shrink] = []
    for stage in job.stages:
        if isinstance(stage, plan.Warp) and (followed := _followed_axes(stage)):
            left = []
            for layer in stage.layers:
                if found := _filters_under(layer, followed, foldable):
                    gone.update(each.target for each in found)
                    stages += _passes(stage, layer, followed, found, arrays)
                else:
                    left.append(layer)
            stages += [replace(stage, layers=left)] if left else []
        else:
            stages.append(stage)
    kept = [stage for stage in stages if not (isinstance(stage, plan.Filter) and stage.target in gone)]
    return plan.Job(arrays, kept)  # type: ignore[arg-type]


# For each axis of the source: the output's axis that runs along it, and the scale and the offset of its positions.
_Followed = list[tuple[int, float, float]]


def _followed_axes(warp: plan.Warp) -> _Followed | None:
    link = warp.links[0]
    # A constant border would mix its fill into what a later pass filters.
    if len(warp.links) > 1 or not isinstance(link, plan.Affine) or warp.border == "constant":
        return None
    rows = [link.matrix[first : first + 4] for first in (0, 4, 8)]
    if any(row[:3].count(0) != 2 for row in rows):
        return None
    followed = [(axis, row[axis], row[3]) for row in rows for axis in range(3) if row[axis]]
    return followed if len({axis for axis, _, _ in followed}) == 3 else None


def _filters_under(layer: plan.Layer, followed: _Followed, foldable: dict[int, plan.Filter]) -> list[plan.Filter]:
    """From the last one back, as long as each is along another axis that shrinks."""
    found: dict[int, plan.Filter] = {}
    index = layer.source
    if layer.method in ("linear", "cubic") and layer.fill_statistics is None:
        while (stage := foldable.get(index)) and stage.axis not in found and abs(followed[stage.axis][1]) > 1:
            found[stage.axis], index = stage, stage.source
    return list(found.values())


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
        own, framing = replace(layer, source=source, target=target), is_last and warp.border == "framed"
        passes.append(
            Shrink(source, target, axis, weights.get(axis, [1.0]), own, matrix, warp.border, frame if framing else None)
        )
        source = target
    if is_turned:
        passes.append(plan.Warp([plan.Affine(turning)], "nearest", [plan.Layer(source, layer.target, "nearest")]))
    return passes
