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
    arrays, written = job.arrays, set()
    for index, array in enumerate(arrays):
        if array.dtype not in plan.ITEMSIZE:
            raise _invalid(f"the dtype {array.dtype[:20]!r} is unknown")
        if math.prod(array.shape) > plan.MAX_ELEMENTS:
            raise LimitExceeded(
                f"an array of shape {array.shape} has more than {plan.MAX_ELEMENTS} elements, "
                "the most that a kernel can index: crop it first"
            )
        if array.role == "input":
            written.add(index)
        if array.interleaved:
            if array.role == "temporary":
                raise _invalid("a temporary array is interleaved")
            if not plan.may_interleave(array.shape[0], array.dtype):
                raise _invalid("an interleaved array has too many channels, or too wide a dtype")
        if array.place is not None:
            _validate_place(array, array.place)
    for stage in job.stages:
        if not written.issuperset(stage.reads()):
            raise _invalid("a stage reads an array that nothing has written")
        for index in stage.writes():
            if index >= len(arrays):
                raise _invalid("a stage writes an array that is not declared")
            if index in written:
                raise _invalid("a stage writes an input, or an array that is already written")
            written.add(index)
        if type(stage) is plan.Warp:
            _validate_warp(stage, arrays)
        else:
            _validate_stage(stage, arrays, operations)
    if len(written) != len(arrays):
        raise _invalid("an array is declared and never written")


def _invalid(complaint: str) -> InvalidInput:
    return InvalidInput(f"invalid plan: {complaint}")


def _validate_place(array: plan.Array, place: plan.Place) -> None:
    if array.role == "temporary":
        raise _invalid("a temporary array has a place")
    is_inside, multiple = place.offset >= 0, place.offset
    if place.strides or place.whole:
        if array.role != "input" and place.strides:
            raise _invalid("an output has strides")
        start, stop = layout.span(array)
        low, high = place.whole or (start, stop)
        is_inside, multiple = 0 <= low <= start and stop <= high, math.gcd(low, multiple, *place.strides or ())
    if not is_inside:
        raise _invalid("an array reaches outside the whole that it is part of")
    if multiple % plan.ITEMSIZE[array.dtype]:
        raise _invalid("a place is not aligned to its dtype")


def _validate_stage(stage: plan.Unary, arrays: list[plan.Array], operations: Signatures) -> None:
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
    if source.shape != target.shape:
        raise _invalid("a stage's source and target differ in shape")
    if type(stage) is plan.Relabel:
        if source.dtype != target.dtype:
            raise _invalid("relabel cannot change the dtype")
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
            if not all(len(row) % 2 for row in stage.weights):
                raise _invalid("a filter has an even number of weights")
        case plan.Move():
            _require_even_groups(stage.groups, source, len(stage.matrices))
            _require_statistics(arrays[stage.fill_statistics], 1)
        case plan.Coarsen():
            _require_groups(stage.groups, source, len(stage.sizes))
        case plan.Median():
            _require_groups(stage.groups, source, len(stage.sizes))
            if max(map(math.prod, stage.sizes)) > plan.MAX_WINDOW:
                raise _invalid("a median's window is too large")
        case plan.Circular():
            _require_groups(stage.groups, source, len(stage.weights))
            _require_lengths(stage.weights, source.shape[1 + stage.axis], "circular weights do not match their axis")
            for index in stage.reads()[1:]:
                _require_arithmetic(arrays[index])
                if arrays[index].shape != source.shape:
                    raise _invalid("a stage's source and addend or original differ in shape")
        case plan.Recolor():
            if source.shape[0] % 3 != 0:
                raise _invalid("channels do not divide into red, green and blue")
            _require_groups(stage.groups, source, len(stage.rows))
            _require_lengths(stage.rows, 3 if stage.kind == "hue" else 13, "a row of recolor has the wrong length")
        case plan.Turn():
            if source.shape[0] % stage.components != 0:
                raise _invalid("channels do not divide into whole vectors")
            padded = math.prod(length + 2 for length in source.shape[1:])
            if padded > plan.MAX_ELEMENTS:
                raise _invalid("a vector field is too large to turn")
            _validate_links(stage.links, arrays)
            if plan.frames_in(stage.links):
                raise _invalid("vectors are turned by a map for each frame")


def _validate_band(band: plan.Band, source: plan.Array, target: plan.Array) -> None:
    _require_arithmetic(source, target)
    _require_groups(band.groups, source, band.groups.count)
    kept = [old == new for old, new in zip(source.shape, target.shape)]
    if not all(kept[: band.axis + 1] + kept[band.axis + 2 :]):
        raise _invalid("a band changes another axis than its own")
    size = 4 * band.groups.count * target.shape[band.axis + 1]
    taps, rest = divmod(len(band.weights), size)
    if len(band.starts) != size or not 0 < taps <= plan.MAX_ROW or rest:
        raise _invalid("a band's numbers do not fit its axis")


def _validate_convolution(stage: plan.Convolution, source: plan.Array, target: plan.Array) -> None:
    is_alike = source.shape[1:] == target.shape[1:] and source.dtype == target.dtype == "float32"
    if not is_alike:
        raise _invalid("a convolution's source and target are not float32 on one grid")
    blocks, rest = divmod(source.shape[0], stage.inputs)
    if rest or target.shape[0] % blocks:
        raise _invalid("a convolution's channels do not divide into blocks")
    numbers = stage.groups.count * (target.shape[0] // blocks) * (1 + stage.inputs * math.prod(stage.size))
    if len(stage.weights) != 4 * numbers:
        raise _invalid("a convolution's weights have the wrong size")


def _validate_warp(warp: plan.Warp, arrays: list[plan.Array]) -> None:
    _validate_links(warp.links, arrays)
    grid, frames = arrays[warp.layers[0].target].shape[1:], plan.frames_in(warp.links)
    for layer in warp.layers:
        source, target = arrays[layer.source], arrays[layer.target]
        if target.shape != (source.shape[0], *grid):
            raise _invalid("a warp's targets do not match its sources")
        if frames:
            _require_even_groups(plan.Groups(layer.stride, frames), source, frames)
        if layer.method == "vote":
            if source.dtype != target.dtype:
                raise _invalid("vote cannot change the dtype")
        elif layer.method != "nearest" or source.dtype != target.dtype:
            _require_arithmetic(source, target)
        if layer.fill_statistics is not None:
            if layer.method == "vote":
                raise _invalid("vote cannot take its fill from statistics")
            _require_arithmetic(source, target)
            _require_statistics(arrays[layer.fill_statistics], 1, source.shape[0])


def _validate_links(links: list[plan.Link], arrays: list[plan.Array]) -> None:
    for link in links:
        if type(link) is plan.Spline:
            if not all(n == 1 or n >= 4 for n in link.shape):
                raise _invalid("a spline axis has 2 or 3 control points")
            if len(link.control) != 12 * math.prod(link.shape):
                raise _invalid("a spline's control has the wrong size")
        elif type(link) is plan.Field:
            field = arrays[link.array]
            if field.dtype != "float32":
                raise _invalid("a displacement field is not float32")
            if field.shape[0] not in (2, 3):
                raise _invalid("a displacement field has neither 2 nor 3 components")
        elif type(link) is plan.Planes:
            if not 0 < 48 * link.count == len(link.matrices):
                raise _invalid("the matrices of planes have the wrong size")
            if link.axis == plan.FRAME_AXIS and link.count != plan.frames_in(links):
                raise _invalid("links differ in their frames")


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
    if array.shape[0] % (groups.stride * groups.count) != 0:
        raise _invalid("groups do not divide the channels")
    if entries != groups.count:
        raise _invalid("a stage does not have one entry for each group")


def _require_even_groups(groups: plan.Groups, array: plan.Array, entries: int) -> None:
    _require_groups(groups, array, entries)
    if groups.stride not in (1, array.shape[0] // groups.count):
        raise _invalid("the channels of a moved group are not evenly spaced")


def _require_lengths(rows: list[list[float] | None], length: int, complaint: str) -> None:
    if not all(row is None or len(row) == length for row in rows):
        raise _invalid(complaint)


def _require_statistics(array: plan.Array, *counts: int) -> None:
    fits = array.shape[0] in counts and array.shape[1:] == (1, 1, plan.STATISTICS_WIDTH)
    if not fits or array.dtype != "float32":
        raise _invalid("statistics are not float32 of shape (groups, 1, 1, 8)")
