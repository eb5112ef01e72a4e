"""A pass of per-voxel operations as a kernel call."""

from collections.abc import Mapping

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
# In linear samples. A CPU samples a voxel at a time, but computes with whole vectors.
_OPERATION_COST, _NUMBER_COST, _SHARE_ON_CPU = 2, 0.1, 0.25
# Looking a voxel up takes as long as a few of the other operations, and a table as long as 256 voxels.
_SLOW, _FEW, _WORTH_A_TABLE = frozenset(["gamma", "curve"]), 2, 1024


def lower(
    stage: plan.Pointwise, arrays: Mapping[int, Placed], table: Table, for_parts: Scratch | None, profile: Profile
) -> tuple[KernelCall, Placed | None]:
    """Given room `for_parts`, it may also take the statistics of each tile of the target, and gives their array."""
    source, target, on_cpu = arrays[stage.source], arrays[stage.target], profile is not GPU
    kinds, listed, cost, is_uniform = set(), b"", 0.5, True
    for operation in stage.operations:
        kinds.add(operation.kind)
        is_uniform &= operation.groups.count == 1
        listed += _record_of(operation, arrays, table)
        cost += _OPERATION_COST + _NUMBER_COST * max([len(row or ()) for row in operation.rows])
    mixes, tabulates = not kinds.isdisjoint(_MIXTURES), False
    # Where positions do not matter, rows are made as long as they can be.
    if kinds.isdisjoint(operations.POSITIONAL):
        if source.interleaved and target.interleaved and is_uniform and not mixes:
            source, target, for_parts = source.merged, target.merged, None
        if on_cpu and not target.mirrored:
            source, target = source.in_one_row, target.in_one_row
            is_slow = len(stage.operations) > _FEW or not kinds.isdisjoint(_SLOW)
            tabulates = is_slow and not mixes and plan.ITEMSIZE[source.dtype] == 1 and target.shape[3] >= _WORTH_A_TABLE
    channels, z, y, x = target.shape
    together = channels if source.interleaved or target.interleaved else 3 if mixes else 1
    rows, span = _tile(x, profile) if on_cpu else (profile.tile_y, 1)
    tiles, parts = z * -(-y // rows) * -(-x // span), None
    if for_parts and not target.interleaved and z * y * x >= _WORTH_MEASURING * tiles:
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
        tabulates=tabulates,
    )
    cost *= together * min(y, rows) * (max(span, 4 * _WIDEST_VECTOR) * _SHARE_ON_CPU if on_cpu else 1)
    return KernelCall("pointwise", table.add(record + listed), channels // together * tiles, cost), parts


def is_positional(stage: plan.Pointwise) -> bool:
    return any(operation.kind in operations.POSITIONAL for operation in stage.operations)


def _tile(length: int, profile: Profile) -> tuple[int, int]:
    """Its rows and its span. A tile of whole vectors is the fastest to measure."""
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
