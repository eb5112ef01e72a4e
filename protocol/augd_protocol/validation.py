"""Checks that a job's parts fit together.

The kernels trust what is checked here and nothing else: shapes that agree, and arrays that are written in
full, once, before they are read. The last rule is what keeps a reused buffer's old contents unreadable.
"""

import math
from collections.abc import Mapping

from . import layout, plan
from .errors import InvalidInput, LimitExceeded

# What an operation takes: the numbers that each row starts with, how many more may follow at a time (or 0), and the
# arrays that it reads, each "statistics" or "array". A server's kernels say which operations it has.
Signature = tuple[int, int, tuple[str, ...]]
Signatures = Mapping[str, Signature]


def validate(job: plan.Job, operations: Signatures) -> None:
    for array in job.arrays:
        if array.dtype not in plan.ITEMSIZE:
            raise InvalidInput(f"invalid plan: the dtype {array.dtype[:20]!r} is unknown")
        if math.prod(array.shape) > plan.MAX_ELEMENTS:
            raise LimitExceeded(
                f"an array of shape {array.shape} has more than {plan.MAX_ELEMENTS} elements, "
                "the most that a kernel can index: crop it first"
            )
        if array.interleaved:
            _require(array.role != "temporary", "a temporary array is interleaved")
            is_small = max(array.shape[0], plan.ITEMSIZE[array.dtype]) <= plan.MAX_INTERLEAVED
            _require(is_small, "an interleaved array has too many channels, or too wide a dtype")
        if array.place is not None:
            _validate_place(array, array.place)
    written = {index for index, array in enumerate(job.arrays) if array.role == "input"}
    for stage in job.stages:
        _require(written.issuperset(stage.reads()), "a stage reads an array that nothing has written")
        for index in stage.writes():
            _require(index < len(job.arrays), "a stage writes an array that is not declared")
            _require(index not in written, "a stage writes an input, or an array that is already written")
            written.add(index)
        _validate_stage(stage, job.arrays, operations)
    _require(len(written) == len(job.arrays), "an array is declared and never written")


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise _invalid(complaint)


def _invalid(complaint: str) -> InvalidInput:
    """For a complaint that takes time to word, and so is not worded ahead of its check."""
    return InvalidInput(f"invalid plan: {complaint}")


def _validate_place(array: plan.Array, place: plan.Place) -> None:
    _require(array.role != "temporary", "a temporary array has a place")
    _require(array.role == "input" or place.strides is None, "an output has strides")
    start, stop = layout.span(array)
    low, high = place.whole or (start, stop)
    _require(0 <= low <= start and stop <= high, "an array reaches outside the whole that it is part of")
    itemsize = plan.ITEMSIZE[array.dtype]
    _require(math.gcd(low, place.offset, *place.strides or ()) % itemsize == 0, "a place is not aligned to its dtype")


def _validate_stage(stage: plan.Stage, arrays: list[plan.Array], operations: Signatures) -> None:
    if type(stage) is plan.Warp:
        _validate_warp(stage, arrays)
        return
    source, target = arrays[stage.source], arrays[stage.target]
    if type(stage) is plan.Statistics or type(stage) is plan.Percentiles:
        _require_arithmetic(source)
        _require_groups(stage.groups, source, stage.groups.count)
        _require_statistics(target, stage.groups.count)
        return
    if type(stage) is plan.Band:
        _validate_band(stage, source, target)
        return
    if type(stage) is plan.Convolution:
        _validate_convolution(stage, source, target)
        return
    _require(source.shape == target.shape, "a stage's source and target differ in shape")
    if type(stage) is plan.Relabel:
        _require(source.dtype == target.dtype, "relabel cannot change the dtype")
        return
    _require_arithmetic(source, target)
    match stage:
        case plan.Pointwise():
            for operation in stage.operations:
                if operation.kind not in operations:
                    raise _invalid(f"this server has no operation {operation.kind!r}: restart it")
                _validate_operation(operation, operations[operation.kind], source, arrays)
        case plan.Filter():
            _require_groups(stage.groups, source, len(stage.weights))
            _require(all(len(row) % 2 for row in stage.weights), "a filter has an even number of weights")
        case plan.Move():
            _require_even_groups(stage.groups, source, len(stage.matrices))
            _require_statistics(arrays[stage.fill_statistics], 1)
        case plan.Coarsen():
            _require_groups(stage.groups, source, len(stage.sizes))
        case plan.Median():
            _require_groups(stage.groups, source, len(stage.sizes))
            _require(max(map(math.prod, stage.sizes)) <= plan.MAX_WINDOW, "a median's window is too large")
        case plan.Circular():
            _require_groups(stage.groups, source, len(stage.weights))
            _require_lengths(stage.weights, source.shape[1 + stage.axis], "circular weights do not match their axis")
            if stage.addend is not None:
                _require_arithmetic(arrays[stage.addend])
                _require(arrays[stage.addend].shape == source.shape, "a stage's source and addend differ in shape")
        case plan.Recolor():
            _require(source.shape[0] % 3 == 0, "channels do not divide into red, green and blue")
            _require_groups(stage.groups, source, len(stage.rows))
            _require_lengths(stage.rows, 3 if stage.kind == "hue" else 13, "a row of recolor has the wrong length")
        case plan.Turn():
            _require(source.shape[0] % stage.components == 0, "channels do not divide into whole vectors")
            padded = math.prod(length + 2 for length in source.shape[1:])
            _require(padded <= plan.MAX_ELEMENTS, "a vector field is too large to turn")
            _validate_links(stage.links, arrays)
            _require(not plan.frames_in(stage.links), "vectors are turned by a map for each frame")


def _validate_band(band: plan.Band, source: plan.Array, target: plan.Array) -> None:
    _require_arithmetic(source, target)
    _require_groups(band.groups, source, band.groups.count)
    kept = [old == new for old, new in zip(source.shape, target.shape)]
    _require(all(kept[: band.axis + 1] + kept[band.axis + 2 :]), "a band changes another axis than its own")
    size = 4 * band.groups.count * target.shape[band.axis + 1]
    taps, rest = divmod(len(band.weights), size)
    _require(len(band.starts) == size and 0 < taps <= plan.MAX_ROW and not rest, "a band's numbers do not fit its axis")


def _validate_convolution(stage: plan.Convolution, source: plan.Array, target: plan.Array) -> None:
    is_alike = source.shape[1:] == target.shape[1:] and source.dtype == target.dtype == "float32"
    _require(is_alike, "a convolution's source and target are not float32 on one grid")
    blocks, rest = divmod(source.shape[0], stage.inputs)
    _require(not (rest or target.shape[0] % blocks), "a convolution's channels do not divide into blocks")
    numbers = stage.groups.count * (target.shape[0] // blocks) * (1 + stage.inputs * math.prod(stage.size))
    _require(len(stage.weights) == 4 * numbers, "a convolution's weights have the wrong size")


def _validate_warp(warp: plan.Warp, arrays: list[plan.Array]) -> None:
    _validate_links(warp.links, arrays)
    grid, frames = arrays[warp.layers[0].target].shape[1:], plan.frames_in(warp.links)
    for layer in warp.layers:
        source, target = arrays[layer.source], arrays[layer.target]
        _require(target.shape == (source.shape[0], *grid), "a warp's targets do not match its sources")
        if frames:
            _require_even_groups(plan.Groups(layer.stride, frames), source, frames)
        if layer.method == "vote":
            _require(source.dtype == target.dtype, "vote cannot change the dtype")
        elif layer.method != "nearest" or source.dtype != target.dtype:
            _require_arithmetic(source, target)
        if layer.fill_statistics is not None:
            _require(layer.method != "vote", "vote cannot take its fill from statistics")
            _require_arithmetic(source, target)
            _require_statistics(arrays[layer.fill_statistics], 1, source.shape[0])


def _validate_links(links: list[plan.Link], arrays: list[plan.Array]) -> None:
    for link in links:
        if type(link) is plan.Spline:
            _require(all(n == 1 or n >= 4 for n in link.shape), "a spline axis has 2 or 3 control points")
            _require(len(link.control) == 12 * math.prod(link.shape), "a spline's control has the wrong size")
        elif type(link) is plan.Field:
            field = arrays[link.array]
            _require(field.dtype == "float32", "a displacement field is not float32")
            _require(field.shape[0] in (2, 3), "a displacement field has neither 2 nor 3 components")
        elif type(link) is plan.Planes:
            _require(0 < 48 * link.count == len(link.matrices), "the matrices of planes have the wrong size")
            _require(
                link.axis != plan.FRAME_AXIS or link.count == plan.frames_in(links), "links differ in their frames"
            )


def _validate_operation(
    operation: plan.Operation, signature: Signature, source: plan.Array, arrays: list[plan.Array]
) -> None:
    fixed, repeated, reads = signature
    _require_groups(operation.groups, source, len(operation.rows))
    for row in operation.rows:
        fits = row is None or (
            len(row) >= fixed and (len(row) - fixed) % repeated == 0 if repeated else len(row) == fixed
        )
        if not fits:
            raise _invalid(f"a row of {operation.kind} has the wrong length")
    if len(operation.arrays) != len(reads):
        raise _invalid(f"{operation.kind} reads {len(reads)} arrays")
    for index, kind in zip(operation.arrays, reads):
        if kind == "statistics":
            _require_statistics(arrays[index], 1, operation.groups.count)


def _require_arithmetic(*arrays: plan.Array) -> None:
    for array in arrays:
        if array.dtype not in plan.ARITHMETIC_DTYPES:
            raise _invalid(f"{array.dtype} can only be copied: send float32")


def _require_groups(groups: plan.Groups, array: plan.Array, entries: int) -> None:
    _require(array.shape[0] % (groups.stride * groups.count) == 0, "groups do not divide the channels")
    _require(entries == groups.count, "a stage does not have one entry for each group")


def _require_even_groups(groups: plan.Groups, array: plan.Array, entries: int) -> None:
    _require_groups(groups, array, entries)
    _require(
        groups.stride in (1, array.shape[0] // groups.count), "the channels of a moved group are not evenly spaced"
    )


def _require_lengths(rows: list[list[float] | None], length: int, complaint: str) -> None:
    _require(all(row is None or len(row) == length for row in rows), complaint)


def _require_statistics(array: plan.Array, *counts: int) -> None:
    fits = array.shape[0] in counts and array.shape[1:] == (1, 1, plan.STATISTICS_WIDTH)
    _require(fits and array.dtype == "float32", "statistics are not float32 of shape (groups, 1, 1, 8)")
