"""A warp as calls of the quickest kernels that can make its layers."""

import functools

from augd_protocol import plan

from ..kernels import records
from ..kernels.profiles import GPU, Profile
from ..kernels.records import ABSENT
from . import chains, separable, stacks
from .calls import KernelCall, on_tiles
from .table import Placed, Table

BORDERS = {name.removesuffix("_border"): number for name, number in records.numbered("Border").items()}
_METHODS = records.numbered("Method")
_Warp, _Stretch, _Layer, _Fill = map(records.packer, ("Warp", "Stretch", "Layer", "Fill"))

# Rough costs of a voxel, where one linear sample is 1. They set the size of a client's turn, and of a share.
_METHOD_COST = {"nearest": 0.5, "linear": 1, "cubic": 10, "vote": 3}
_SHARE_COST = 10  # the most that one of a GPU's work-items samples for each of its voxels


def lower(warp: plan.Warp, arrays: dict[int, Placed], table: Table, profile: Profile) -> list[KernelCall]:
    if plan.frames_in(warp.links):
        stack = stacks.frames_as_planes(warp, arrays)
        frames = [stack] if stack else stacks.frame_by_frame(warp, arrays)
        return [call for frame in frames for call in lower(*frame, table, profile)]
    if profile is GPU:
        return [_general(warp, arrays, table, profile, None)]
    calls, planes, matrices = [], arrays[warp.layers[0].target].shape[1], None
    if planes > 1:
        if flat := stacks.flattened(warp, arrays):
            return lower(*flat, table, profile)
        if parts := stacks.rows_as_pixels(warp, arrays):
            calls, warp = lower(*parts[0], table, profile), parts[1]
    if matrix := separable.matrix_along_axes(warp.links):
        matrices = table.add_numbers("f", matrix)
    elif by_plane := stacks.matrices_by_plane(warp.links, planes):
        matrices = table.add(by_plane)
        if not separable.all_keep_to_axes(by_plane):
            return [_general(warp, arrays, table, profile, matrices)]
    else:
        return [*calls, _general(warp, arrays, table, profile, None)] if warp.layers else calls
    calls += [
        _stretch(layer, warp.border, arrays, table, matrices, not matrix)
        for layer in warp.layers
        if layer.method != "vote"
    ]
    if votes := [layer for layer in warp.layers if layer.method == "vote"]:
        rest = plan.Warp(warp.links, warp.border, votes)
        calls.append(_general(rest, arrays, table, profile, None if matrix else matrices))
    return calls


def _stretch(
    layer: plan.Layer, border: plan.Border, arrays: dict[int, Placed], table: Table, matrices: int, by_plane: bool
) -> KernelCall:
    source, target = arrays[layer.source], arrays[layer.target]
    box, units, cost = separable.cut_up(target, source.shape[1] > 1, by_plane)
    packed = packed_layer(source, target, layer, arrays, table)
    record = _Stretch(layer=packed, border=BORDERS[border], by_plane=by_plane, matrices=matrices, box=box)
    return KernelCall("stretch", table.add(record), units, 2 * cost if layer.method == "cubic" else cost)


def _general(
    warp: plan.Warp, arrays: dict[int, Placed], table: Table, profile: Profile, matrices: int | None
) -> KernelCall:
    """`matrices` are in the table, one for each plane, and stand for the links."""
    cost, count, shares = 0.0, 1, []
    for layer in warp.layers:
        channels = arrays[layer.source].shape[0]
        cost += _METHOD_COST[layer.method] * channels
        shares.append((0, channels))
    if profile is GPU:
        shares, count = _shares(warp, [channels for _, channels in shares])
        cost /= count
    kernel, chain, spline = "warp", ABSENT, ABSENT
    first, last, length = warp.links[0], warp.links[-1], len(warp.links)
    is_smooth = length == 2 and type(first) is plan.Spline and not first.inverse and first.scale[2] >= 0
    if type(last) is plan.Affine and (length == 1 or is_smooth):
        matrix = last.matrix
        if type(first) is plan.Spline:
            spline = table.add_spline(first, matrix)
    elif matrices is not None:
        matrix = stacks.UNMOVED.matrix
    else:
        kernel, chain, matrix = "chained_warp", chains.packed(warp.links, arrays, table), stacks.affine_part(warp.links)
        cost += chains.cost(warp.links)
    record = _Warp(
        chain=chain,
        matrix=matrix,
        spline=spline,
        border=BORDERS[warp.border],
        layers=len(warp.layers),
        by_plane=matrices is not None,
        matrices=matrices or 0,
    )
    for layer, share in zip(warp.layers, shares):
        record += packed_layer(arrays[layer.source], arrays[layer.target], layer, arrays, table, share)
    return on_tiles(kernel, table.add(record), (count, *arrays[warp.layers[0].target].shape[1:]), cost, profile)


def packed_layer(
    source: Placed,
    target: Placed,
    layer: plan.Layer,
    arrays: dict[int, Placed],
    table: Table,
    share: tuple[int, int] = (0, 0),
) -> bytes:
    measured = None if layer.fill_statistics is None else arrays[layer.fill_statistics]
    if not layer.fills:
        return _usual_layer(source, target, layer, share, measured, 0)
    fills = b"".join(_Fill(value=value, bits=source.words(bits)) for value, bits in layer.fills)
    return _packed_layer(source, target, layer, share, measured, table.add(fills))


def _packed_layer(
    source: Placed, target: Placed, layer: plan.Layer, share: tuple[int, int], measured: Placed | None, fills: int
) -> bytes:
    return _Layer(
        source=source.packed,
        target=target.packed,
        fill_statistics=ABSENT if measured is None else measured.packed,
        origin=layer.origin,
        method=_METHODS["copy" if layer.copies(source.dtype, target.dtype) else layer.method],
        fill=layer.fill,
        fill_bits=source.words(layer.fill_bits),
        fills=fills,
        fill_count=len(layer.fills),
        first_share=share[0],
        per_share=share[1],
    )


_usual_layer = functools.lru_cache(maxsize=4096)(_packed_layer)  # a layer holds no random numbers


def _shares(warp: plan.Warp, channels: list[int]) -> tuple[list[tuple[int, int]], int]:
    """Each layer's first share and its channels in each, and the number of shares. Small layers go together."""
    shares, current, taken = [], 0, 0.0
    for layer, count in zip(warp.layers, channels):
        cost = max(_METHOD_COST[layer.method], 1)
        if taken and taken + count * cost > _SHARE_COST:
            current, taken = current + 1, 0
        per_share = min(count, int(_SHARE_COST / cost))
        shares.append((current, per_share))
        current += (count - 1) // per_share
        taken += per_share * cost
    return shares, current + 1
