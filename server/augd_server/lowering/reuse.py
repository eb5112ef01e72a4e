"""Keeps the lowering of a request of plain warps, for later ones that differ only in their links' numbers."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import msgpack

from augd_protocol import plan

from ..kernels import records
from ..kernels.profiles import Profile
from .launches import Launch, Lowered, lower
from .stages import warp_record
from .table import Placed, Table

_MOST_KEPT, _MOST_ARRAYS = 64, 256
_WARP_BYTES, _LAYER_BYTES = records.size_of("Warp"), records.size_of("Layer")

_Parts = tuple[plan.Warp, plan.Spline | None, plan.Affine]


class _Kept(NamedTuple):
    """A table has each job's control points, warp and layers in turn, and then the launches' directories."""

    layers: list[bytes]
    directories: bytes
    scratch_bytes: int
    launches: list[Launch]


_kept: dict[bytes, _Kept] = {}


def lower_or_reuse(
    jobs: Sequence[plan.Job], arrays: Sequence[dict[int, Placed]], reserved: int, profile: Profile
) -> Lowered:
    """Gives what `lower` does."""
    warps: list[_Parts] = []
    outline: list[object] = [profile.name, reserved, arrays]
    count = 0
    for job, placed in zip(jobs, arrays):
        parts, count = plan.plain_warp(job), count + len(placed)
        if parts is None or len(placed) != len(job.arrays) or count > _MOST_ARRAYS:
            return lower(jobs, arrays, reserved, profile)
        warp, spline, _ = parts
        warps.append(parts)
        outline += warp.layers, spline and (spline.shape, spline.inverse, spline.scale[2] >= 0)
    key, table = msgpack.encode(outline), Table()
    if kept := _kept.get(key):
        for parts, layers in zip(warps, kept.layers):
            table.add(_start_of_warp(table, *parts) + layers)
        table.data += kept.directories
        return Lowered(table, kept.scratch_bytes, kept.launches)
    lowered = lower(jobs, arrays, reserved, profile)
    has_fills = any(layer.fills for warp, _, _ in warps for layer in warp.layers)  # which lie in the table too
    if not has_fills and all(launch.kernel == "warp" for launch in lowered.launches):
        _keep(key, warps, lowered)
    return lowered


def _start_of_warp(table: Table, warp: plan.Warp, spline: plan.Spline | None, affine: plan.Affine) -> bytes:
    return warp_record(warp, affine.matrix, table.add_spline(spline, affine.matrix) if spline else records.ABSENT)


def _keep(key: bytes, warps: list[_Parts], lowered: Lowered) -> None:
    data, layers, at = bytes(lowered.table.data), [], 0
    for warp, spline, _ in warps:
        start = at + (len(spline.control) // 3 * 4 if spline else 0) + _WARP_BYTES
        stop = start + _LAYER_BYTES * len(warp.layers)
        layers.append(data[start:stop])
        at = stop + -stop % 16
    if len(_kept) >= _MOST_KEPT:
        _kept.clear()
    _kept[key] = _Kept(layers, data[at:], lowered.scratch_bytes, lowered.launches)
