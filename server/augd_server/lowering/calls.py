"""A kernel on one record, and the ways in which kernels cut an array into units of work."""

import functools
import math
from typing import NamedTuple

from ..kernels.profiles import GPU, Profile

_LEAST_COST = 0.125  # of a work-item, even an idle one. It also keeps a slab's units within 32 bits


class KernelCall(NamedTuple):
    kernel: str
    record: int
    units: int
    unit_cost: float


def on_tiles(kernel: str, record: int, shape: tuple[int, ...], voxel_cost: float, profile: Profile) -> KernelCall:
    """For `find_tile`."""
    tiles, voxels = _tiling(kernel, shape, profile)
    return KernelCall(kernel, record, tiles, voxels * voxel_cost)


@functools.lru_cache(maxsize=256)
def _tiling(kernel: str, shape: tuple[int, ...], profile: Profile) -> tuple[int, int]:
    """How many tiles there are, and the voxels in one."""
    (channels, z, y, x), rows, columns = shape, profile.rows(kernel), profile.columns(kernel)
    return channels * z * -(-y // rows) * -(-x // columns), min(y, rows) * max(min(x, columns), profile.lanes)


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
