"""A pass of per-voxel operations as a kernel call."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from augd_protocol import plan

from ..kernels import operations, records
from ..kernels.profiles import GPU, Profile
from ..kernels.records import ABSENT
from .calls import KernelCall
from .scratch import Scratch
from .table import Placed, Table, packed_groups

_Pointwise, _Operation = map(records.packer, ("Pointwise", "Operation"))
_MIXTURES = {name: -1 - number for name, number in records.numbered("Mixture").items()}
_KINDS = operations.NUMBERS | _MIXTURES
_WAYS = records.numbered("Way")

_WORTH_MEASURING = 256  # voxels in a tile, for it to be a part of the statistics
_WIDEST_VECTOR = 16
# In voxels. The CPU joins a plane's shorter rows, whose ends would cost more than finding each voxel's place.
_LONG_ROW = 256
# In linear samples. A CPU samples a voxel at a time, but computes with whole vectors.
_OPERATION_COST, _NUMBER_COST, _SHARE_ON_CPU = 2, 0.1, 0.25
# Looking a voxel up takes as long as a few of the other operations, and a table as long as 256 voxels.
_SLOW, _FEW, _WORTH_A_TABLE = frozenset(["gamma", "curve"]), 2, 1024


class _Pass(NamedTuple):
    """How a pass is cut up. Its cost is that of a tile, for each unit of a voxel's."""

    source: bytes
    target: bytes
    together: int
    rows: int
    span: int
    way: int
    units: int
    cost: float
    parts: tuple[int, int, int, int] | None  # their shape, if its tiles are worth measuring


def lower(
    stage: plan.Pointwise, arrays: Mapping[int, Placed], table: Table, for_parts: Scratch | None, profile: Profile
) -> tuple[KernelCall, Placed | None]:
    """Given room `for_parts`, it may also take the statistics of each tile of the target, and gives their array."""
    kinds, cost, is_uniform, target = [], 0.5, True, arrays[stage.target]
    lines_up = joins_rows = profile is not GPU and not target.mirrored
    for operation in stage.operations:
        kinds.append(operation.kind)
        is_uniform &= operation.groups.count == 1
        if operation.kind in operations.POSITIONAL:
            lines_up &= operation.kind in operations.PAIRING
            if operation.kind in operations.READING_UNDER:
                joins_rows &= (
                    operation.origin == stage.origin and arrays[operation.arrays[0]].shape[1:] == target.shape[1:]
                )
        longest = 0
        for row in operation.rows:
            if row and len(row) > longest:
                longest = len(row)
        cost += _OPERATION_COST + _NUMBER_COST * longest
    in_one_row = lines_up and joins_rows
    width = target.shape[3] if joins_rows and not lines_up and target.shape[3] < _LONG_ROW else 0
    cut = _cut_up(arrays[stage.source], target, tuple(kinds), is_uniform, in_one_row, width, profile)
    parts = for_parts.take("float32", cut.parts) if for_parts and cut.parts else None
    record = _Pointwise(
        source=cut.source,
        target=cut.target,
        parts=parts.packed if parts else ABSENT,
        frame=stage.frame,
        origin=stage.origin,
        operations=len(kinds),
        together=cut.together,
        rows=cut.rows,
        span=cut.span,
        way=cut.way,
        width=width,
    )
    for operation in stage.operations:
        record += _record_of(operation, arrays, in_one_row, table)
    return KernelCall("pointwise", table.add(record), cut.units, cost * cut.cost), parts


@functools.lru_cache(maxsize=4096)
def _cut_up(
    source: Placed,
    target: Placed,
    kinds: tuple[str, ...],
    is_uniform: bool,
    in_one_row: bool,
    width: int,
    profile: Profile,
) -> _Pass:
    on_cpu, mixes, way = profile is not GPU, not _MIXTURES.keys().isdisjoint(kinds), "computed"
    may_measure = not target.interleaved
    # Where positions do not matter, rows are made as long as they can be.
    is_by_value = operations.POSITIONAL.isdisjoint(kinds) and not mixes
    if is_by_value and source.interleaved and target.interleaved and is_uniform:
        source, target = source.merged, target.merged
    if in_one_row:
        source, target = source.in_one_row, target.in_one_row
        way = _way_along_one_row(source, target, kinds) if is_by_value else way
    elif width:
        source, target = source.by_planes, target.by_planes
    channels, z, y, x = target.shape
    together = channels if source.interleaved or target.interleaved else 3 if mixes else 1
    rows, span = _tile(x, profile) if on_cpu else (profile.tile_y, 1)
    tiles = z * -(-y // rows) * -(-x // span)
    is_worth_measuring = may_measure and z * y * x >= _WORTH_MEASURING * tiles
    parts = (channels, 1, tiles, plan.STATISTICS_WIDTH) if is_worth_measuring else None
    cost = together * min(y, rows) * (max(span, 4 * _WIDEST_VECTOR) * _SHARE_ON_CPU if on_cpu else 1)
    units = channels // together * tiles
    return _Pass(source.packed, target.packed, together, rows, span, _WAYS[way], units, cost, parts)


def _way_along_one_row(source: Placed, target: Placed, kinds: tuple[str, ...]) -> str:
    are_laid_alike = source.interleaved == target.interleaved
    if not kinds and source.dtype == target.dtype and not are_laid_alike:
        return "reordered"
    if plan.ITEMSIZE[source.dtype] > 1 or target.shape[3] < _WORTH_A_TABLE:
        return "computed"
    if len(kinds) > _FEW or not _SLOW.isdisjoint(kinds):
        return "tabulated"
    return "permuted" if plan.ITEMSIZE[target.dtype] == 1 and are_laid_alike else "computed"


def is_positional(stage: plan.Pointwise) -> bool:
    return any(operation.kind in operations.POSITIONAL for operation in stage.operations)


def is_alike_everywhere(stage: plan.Pointwise) -> bool:
    """Whether each voxel of each channel goes through the same function."""
    return not is_positional(stage) and all(
        each.groups.count == 1 and each.kind not in _MIXTURES for each in stage.operations
    )


def _tile(length: int, profile: Profile) -> tuple[int, int]:
    """Its rows and its span. A tile of whole vectors is the fastest to measure."""
    span = min(length, profile.measured)
    rows = profile.measured // span
    return rows - rows % _WIDEST_VECTOR or rows, span


def _record_of(operation: plan.Operation, arrays: Mapping[int, Placed], in_one_row: bool, table: Table) -> bytes:
    read, bits = [ABSENT, ABSENT], (0, 0)
    for number, index in enumerate(operation.arrays):
        read[number] = arrays[index].packed
    if in_one_row and operation.kind in operations.PAIRING:
        read[0] = arrays[operation.arrays[0]].in_one_row.packed
    if operation.bits and operation.arrays:
        bits = arrays[operation.arrays[0]].words(operation.bits)
    return _Operation(
        arrays=read,
        groups=packed_groups(operation.groups),
        kind=_KINDS[operation.kind],
        rows=table.add_rows(operation.rows),
        key=operation.key,
        bits=bits,
        origin=operation.origin,
    )
