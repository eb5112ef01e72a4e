"""A pass of per-voxel operations as a kernel call."""

from collections.abc import Mapping, Sequence

from augd_protocol import plan

from ..kernels import operations, records
from ..kernels.profiles import GPU, Profile
from ..kernels.records import ABSENT
from .calls import KernelCall
from .scratch import Scratch
from .table import Placed, Table

_Pointwise, _Operation, _Groups = map(records.packer, ("Pointwise", "Operation", "Groups"))
_MIXTURES = {name: -1 - number for name, number in records.numbered("Mixture").items()}
_KINDS = operations.NUMBERS | _MIXTURES

_WORTH_MEASURING = 256  # voxels in a tile, for it to be a part of the statistics
_WIDEST_VECTOR = 16
_OPERATION_COST, _NUMBER_COST = 2, 0.1  # in linear samples


def lower(
    stage: plan.Pointwise, arrays: Mapping[int, Placed], table: Table, for_parts: Scratch | None, profile: Profile
) -> tuple[KernelCall, Placed | None]:
    """Given room `for_parts`, it may also take the statistics of each tile of the target, and gives their array."""
    source, target, together = _as_walked(stage.operations, arrays[stage.source], arrays[stage.target], profile)
    channels, z, y, x = target.shape
    rows, span = _tile(x, profile)
    tiles, parts = z * -(-y // rows) * -(-x // span), None
    if for_parts and not arrays[stage.target].interleaved and z * y * x >= _WORTH_MEASURING * tiles:
        parts = for_parts.take("float32", (channels, 1, tiles, plan.STATISTICS_WIDTH))
    record = _Pointwise(
        source=source.packed,
        target=target.packed,
        parts=parts.packed if parts else ABSENT,
        frame=stage.frame,
        origin=stage.origin,
        operations=len(stage.operations),
        together=together,
        rows=rows,
        span=span,
        tabulates=0,
    )
    cost = 0.5
    for operation in stage.operations:
        record += _record_of(operation, arrays, table)
        cost += _OPERATION_COST + _NUMBER_COST * max(map(len, filter(None, operation.rows)), default=0)
    voxels = together * min(y, rows) * max(span, profile.lanes)
    return KernelCall("pointwise", table.add(record), channels // together * tiles, voxels * cost), parts


def is_positional(steps: Sequence[plan.Operation]) -> bool:
    return not operations.POSITIONAL.isdisjoint([operation.kind for operation in steps])


def _as_walked(
    steps: Sequence[plan.Operation], source: Placed, target: Placed, profile: Profile
) -> tuple[Placed, Placed, int]:
    """The arrays with rows as long as the operations allow, and the number of channels that must go together."""
    mixes = any(operation.kind in _MIXTURES for operation in steps)
    if not is_positional(steps):
        if source.interleaved and target.interleaved and not mixes and all(each.groups.count == 1 for each in steps):
            source, target = source.merged, target.merged
        if profile is not GPU and not target.mirrored:
            source, target = source.in_one_row, target.in_one_row
    return source, target, target.shape[0] if source.interleaved or target.interleaved else 3 if mixes else 1


def _tile(length: int, profile: Profile) -> tuple[int, int]:
    """Its rows and its span. A tile of whole vectors is the fastest to measure."""
    if profile is GPU:
        return profile.tile_y, 1
    span = min(length, profile.measured)
    rows = profile.measured // span
    return rows - rows % _WIDEST_VECTOR or rows, span


def _record_of(operation: plan.Operation, arrays: Mapping[int, Placed], table: Table) -> bytes:
    read = [arrays[index] for index in operation.arrays]
    return _Operation(
        arrays=[*[array.packed for array in read], ABSENT, ABSENT][:2],
        groups=_Groups(stride=operation.groups.stride, count=operation.groups.count),
        kind=_KINDS[operation.kind],
        rows=table.add_rows(operation.rows),
        key=operation.key,
        bits=read[0].words(operation.bits) if read else (0, 0),
        origin=operation.origin,
    )
