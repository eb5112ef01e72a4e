"""Warps of a stack, restated as other warps on other views of the same memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from msgspec.structs import replace

from augd_protocol import plan

from .table import Placed

UNMOVED = plan.Affine(np.eye(3, 4).ravel().tolist())
_LEAST_PLANE = 2**15  # voxels, for its tiles to keep several cores busy
_SHORT_ROW = 32  # voxels. A warp along the axes is as fast on longer ones


class Flattened(NamedTuple):
    warp: plan.Warp
    arrays: dict[int, Placed]


def flattened(warp: plan.Warp, arrays: dict[int, Placed]) -> Flattened | None:
    """A warp that turns every plane alike, as one of a plane with many channels. The CPU then maps that plane once.

    Each channel becomes a layer, whose channels are its planes.
    """
    link, (_, planes, y, x) = warp.links[0], arrays[warp.layers[0].target].shape
    if len(warp.links) > 1 or type(link) is not plan.Affine or y * x < _LEAST_PLANE:
        return None
    m = link.matrix
    if m[:3] != [1, 0, 0] or m[4] or m[8] or not (m[6] or m[9]):
        return None
    layers: list[plan.Layer] = []
    flat: list[Placed] = []
    for layer in warp.layers:
        source, target, first = arrays[layer.source], arrays[layer.target], m[3] - layer.origin[0]
        channels, depth, _, _ = source.shape
        is_inside = first % 1 == 0 and 0 <= first <= depth - planes
        are_plain = all(array == Placed(*array[:4]) for array in (source, target))
        if not (is_inside and are_plain) or channels > planes or layer.fill_statistics is not None:
            return None
        for channel in range(channels):
            layers.append(_of_channel(layer, channel, len(flat), (0, *layer.origin[1:])))
            flat += _planes_of(source, channel, int(first), planes), _planes_of(target, channel, 0, planes)
    return Flattened(plan.Warp([plan.Affine([1, 0, 0, 0, *m[4:]])], warp.border, layers), dict(enumerate(flat)))


def rows_as_pixels(warp: plan.Warp, arrays: dict[int, Placed]) -> tuple[Flattened, plan.Warp] | None:
    """A warp that leaves each row as it is, as one of a plane whose pixels are those rows, and what is left of it."""
    if len(warp.links) > 1 or type(link := warp.links[0]) is not plan.Affine:
        return None
    m, length = link.matrix, arrays[warp.layers[0].target].shape[3]
    longest = plan.MAX_INTERLEAVED if m[1] or m[4] else _SHORT_ROW
    if not 1 < length <= longest or m[8:11] != [0, 0, 1] or m[2] or m[6]:
        return None
    layers, left = list[plan.Layer](), list[plan.Layer]()
    flat: list[Placed] = []
    for layer in warp.layers:
        source, target = arrays[layer.source], arrays[layer.target]
        is_whole = source.shape[3] == length and m[11] == layer.origin[2]
        are_plain = all(array == Placed(*array[:3]) for array in (source, target))
        is_copy = layer.copies(source.dtype, target.dtype) and plan.may_interleave(length, source.dtype)
        if not (is_whole and are_plain and (is_copy or layer.method == "linear")) or layer.fill_statistics is not None:
            left.append(layer)
            continue
        for channel in range(source.shape[0]):
            layers.append(_of_channel(layer, channel, len(flat), (0, *layer.origin[:2])))
            flat += _pixels_of(source, channel), _pixels_of(target, channel)
    if not layers or len(layers) > plan.MAX_LAYERS:
        return None
    matrix = plan.Affine([1, 0, 0, 0, 0, m[0], m[1], m[3], 0, m[4], m[5], m[7]])
    return Flattened(plan.Warp([matrix], warp.border, layers), dict(enumerate(flat))), replace(warp, layers=left)


def _of_channel(layer: plan.Layer, channel: int, source: int, origin: tuple[int, ...]) -> plan.Layer:
    fills = (layer.fills[channel % len(layer.fills)],) if layer.fills else ()
    return replace(layer, source=source, target=source + 1, origin=origin, fills=fills)


def _pixels_of(array: Placed, channel: int) -> Placed:
    _, z, y, x = array.shape
    place = array.place + channel * z * y * x * plan.ITEMSIZE[array.dtype]
    return Placed(place, array.dtype, (x, 1, z, y), interleaved=True)


def _planes_of(array: Placed, channel: int, first: int, count: int) -> Placed:
    _, z, y, x = array.shape
    channel_step, plane_step, row_step = array.steps or (z * y * x, y * x, x)
    place = array.place + (channel * channel_step + first * plane_step) * plan.ITEMSIZE[array.dtype]
    return Placed(place, array.dtype, (count, 1, y, x), (plane_step, plane_step, row_step))


def matrices_by_plane(links: list[plan.Link], depth: int) -> bytes | None:
    """One for each output plane, if that decides which of each link's matrices applies. They take the fast kernel."""
    if not all(type(link) in (plan.Affine, plan.Planes) for link in links) or plan.Planes not in map(type, links):
        return None
    links = [link for link in links if link != UNMOVED]
    if (
        len(links) == 1
        and type(link := links[0]) is plan.Planes
        and (link.axis, link.first, link.count) == (0, 0, depth)
    ):
        return link.matrices
    product, planes = np.eye(4)[None].repeat(depth, 0), np.arange(depth)
    with np.errstate(all="ignore"):
        for link in links:
            if type(link) is plan.Affine:
                product[:, :3] = np.reshape(link.matrix, (3, 4)) @ product
            elif type(link) is plan.Planes:
                row = product[:, link.axis]
                if row[:, 1:3].any():
                    return None
                along = row[:, 0] * planes + row[:, 3] - link.first
                nearest = np.floor(along + plan.PLANE_TIE)
                row[:, 3] += np.clip(along, nearest - plan.PLANE_REACH, nearest + plan.PLANE_REACH) - along
                product[:, :3] = _matrices(link).take(nearest.astype(np.intp), 0, mode="clip") @ product
        return product[:, :3].astype("<f4").tobytes()


def _matrices(link: plan.Planes) -> npt.NDArray[np.float32]:
    return np.frombuffer(link.matrices, "<f4").reshape(-1, 3, 4)


def frames_as_planes(warp: plan.Warp, arrays: dict[int, Placed]) -> Flattened | None:
    """A 2D film with a map for each frame, as a stack with one for each plane. That takes one launch."""
    count, links = plan.frames_in(warp.links), list[plan.Link]()
    for link in warp.links:
        if type(link) is plan.Planes and link.axis == plan.FRAME_AXIS:
            numbers, link = _matrices(link).ravel().tolist(), plan.Planes(0, link.matrices)
        elif type(link) is plan.Affine:
            numbers = list(link.matrix)
        else:
            return None
        if any(numbers[at::12].count(at == 0) != len(numbers) // 12 for at in (0, 1, 2, 3, 4, 8)):
            return None  # Z takes part
        links.append(link)
    layers: list[plan.Layer] = []
    stacks: list[Placed] = []
    for layer in warp.layers:
        if layer.fills or layer.fill_statistics is not None or layer.origin[0]:
            return None
        layers.append(replace(layer, source=len(stacks), target=len(stacks) + 1, stride=1))
        for array in arrays[layer.source], arrays[layer.target]:
            channels, z, y, x = array.shape
            step, _, row_step = array.steps or (y * x, y * x, x)
            if z > 1 or array.interleaved or array.mirrored & 1 or step * channels >= 2**31:
                return None
            steps = (step * count, step) if layer.stride == 1 else (step, step * layer.stride)
            stacks.append(
                Placed(array.place, array.dtype, (channels // count, count, y, x), (*steps, row_step), array.mirrored)
            )
    return Flattened(plan.Warp(links, warp.border, layers), dict(enumerate(stacks)))


def frame_by_frame(warp: plan.Warp, arrays: dict[int, Placed]) -> Iterator[Flattened]:
    """For a warp with a map for each time frame. Its matrices are multiplied, so that most take the fast kernel."""
    count = plan.frames_in(warp.links)
    fields = {link.array: arrays[link.array] for link in warp.links if type(link) is plan.Field}
    for frame in range(count):
        chain: list[plan.Link] = []
        own = (_at_frame(link, frame) for link in warp.links)
        for is_affine, neighbours in itertools.groupby(own, lambda link: type(link) is plan.Affine):
            links = list(neighbours)
            chain += [plan.Affine(affine_part(links))] if is_affine else links
        layers, parts = [], dict(fields)
        for layer in warp.layers:
            numbers: list[int | None] = []
            for index in (layer.source, layer.target, layer.fill_statistics):
                numbers.append(None if index is None else -1 - len(parts))
                if index is not None:
                    whole, groups = arrays[index], plan.Groups(layer.stride, count)
                    parts[-1 - len(parts)] = whole.group(groups, frame) if whole.shape[0] > 1 else whole
            layers.append(replace(layer, source=numbers[0], target=numbers[1], fill_statistics=numbers[2]))
        yield Flattened(plan.Warp(chain, warp.border, layers), parts)


def _at_frame(link: plan.Link, frame: int) -> plan.Link:
    if type(link) is plan.Planes and link.axis == plan.FRAME_AXIS:
        return plan.Affine(np.frombuffer(link.matrices, "<f4", 12, 48 * frame).tolist())
    return link


def affine_part(links: Iterable[plan.Link]) -> list[float]:
    product = np.eye(4)
    for link in links:
        if type(link) is plan.Affine:
            product[:3] = np.reshape(link.matrix, (3, 4)) @ product
    numbers: list[float] = product[:3].ravel().tolist()
    return numbers
