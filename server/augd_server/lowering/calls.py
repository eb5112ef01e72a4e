"""A kernel on one record, and the ways in which kernels cut an array into units of work."""

import math
from typing import NamedTuple

from ..kernels.profiles import GPU, Profile

_LEAST_COST = 0.125  # of a work-item, even an idle one. It also keeps a slab's units within 32 bits


class KernelCall(NamedTuple):
    kernel: str
    record: int
    units: int
    unit_cost: float


def tiles_in_channel(kernel: str, shape: tuple[int, ...], profile: Profile) -> int:
    _, z, y, x = shape
    return z * -(-y // profile.rows(kernel)) * -(-x // profile.columns(kernel))


def on_tiles(kernel: str, record: int, shape: tuple[int, ...], voxel_cost: float, profile: Profile) -> KernelCall:
    """For `find_tile`."""
    channels, _, y, x = shape
    voxels = min(y, profile.rows(kernel)) * max(min(x, profile.columns(kernel)), profile.lanes)
    return KernelCall(kernel, record, channels * tiles_in_channel(kernel, shape, profile), voxels * voxel_cost)


def on_boxes(
    kernel: str, record: int, shape: tuple[int, ...], box: tuple[int, ...], voxel_cost: float, team: int
) -> KernelCall:
    """For `find_box`, with `team` work-items to a box."""
    boxes = shape[0] * math.prod(-(-length // side) for length, side in zip(shape[1:], box))
    return KernelCall(kernel, record, boxes * team, max(math.prod(box) * voxel_cost / team, _LEAST_COST))


def on_runs(kernel: str, record: int, shape: tuple[int, ...], axis: int, voxel_cost: float) -> KernelCall:
    """For `find_run`."""
    run = tuple(GPU.tile_y if each == axis else 1 for each in range(3))
    return on_boxes(kernel, record, shape, run, voxel_cost, 1)
