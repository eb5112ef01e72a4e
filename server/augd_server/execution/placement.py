"""Where a request's inputs and outputs lie while its kernels run, and so what has to be copied.

| the array | on the built-in CPU device | on any other |
|---|---|---|
| is in frames | copied to the start of the arena | the same |
| is in the region | in place | in place on a CPU; otherwise copied to the start of the arena |
| has a place | in place, if the kernels can walk it | copied to the start of scratch |
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from augd_protocol import plan
from augd_protocol.errors import InvalidInput
from augd_protocol.layout import Layout, aligned, span

from ..device.backend import Backend
from ..device.interface import Bytes
from ..lowering.table import IN_SCRATCH, Placed
from .mapping import Mapping

# What travels with a request: a region, or a frame for each input.
Payload = Mapping | list[Bytes]


class Copied(NamedTuple):
    """An array with a place, which the kernels use a copy of at `offset` in scratch."""

    array: plan.Array
    place: plan.Place
    mapping: Mapping
    offset: int

    @property
    def copy(self) -> Placed:
        return Placed(IN_SCRATCH | self.offset, self.array.dtype, self.array.shape)

    @property
    def whole(self) -> tuple[int, int]:
        return self.place.whole or span(self.array)

    def view(self) -> npt.NDArray[Any]:
        bits = f"u{plan.ITEMSIZE[self.array.dtype]}"
        return np.ndarray(self.array.shape, bits, self.mapping.memory.data, self.place.offset, self.place.strides)


class Placement:
    def __init__(
        self, jobs: Sequence[plan.Job], layout: Layout, payload: Payload, shared: dict[bytes, Mapping], backend: Backend
    ) -> None:
        has_region = isinstance(payload, Mapping)
        # Then the kernels' `exchange` starts at address 0, and a place is an address.
        self.by_address = backend.whole_memory is not None and (has_region or not layout.total_bytes)
        self.payload_in_arena = not (self.by_address or (has_region and backend.direct))
        self.copied_in: list[Copied] = []
        self.copied_out: list[Copied] = []
        self.scratch_bytes = 0
        self._shared = shared  # which keeps the addresses below mapped
        base = payload.address if self.by_address and isinstance(payload, Mapping) else 0
        extents = {"input": iter(layout.inputs), "output": iter(layout.outputs)}
        self.arrays = [
            {
                index: Placed(base + next(extents[array.role]).start, array.dtype, array.shape)
                if array.place is None
                else self._place(job, index, array, array.place)
                for index, array in enumerate(job.arrays)
                if array.role != "temporary"
            }
            for job in jobs
        ]

    def _place(self, job: plan.Job, index: int, array: plan.Array, place: plan.Place) -> Placed:
        mapping = self._shared[place.handle]
        if (place.whole or span(array))[1] > mapping.memory.size:
            raise InvalidInput(f"an array reaches past the {mapping.memory.size} bytes that its handle stands for")
        if array.role == "output" and not mapping.writable:
            raise InvalidInput("an output's place is in memory that was shared only to be read")
        if self.by_address:
            steps, dense = element_steps(array, place), _dense_steps(array)
            if steps == dense:
                return Placed(mapping.address + place.offset, array.dtype, array.shape)
            if _warp_can_walk(array, steps, dense) and _only_sampled(job, index):
                return Placed(mapping.address + place.offset, array.dtype, array.shape, steps[:3])
        copied = Copied(array, place, mapping, self.scratch_bytes)
        (self.copied_in if array.role == "input" else self.copied_out).append(copied)
        self.scratch_bytes += aligned(array.nbytes)
        return copied.copy


Steps = tuple[int, int, int, int]


def element_steps(array: plan.Array, place: plan.Place) -> Steps:
    """Strides in elements, and 0 along an axis of length 1."""
    if place.strides is None:
        return _dense_steps(array)
    size, (channels, z, y, x), (by_channel, by_z, by_y, by_x) = plan.ITEMSIZE[array.dtype], array.shape, place.strides
    return by_channel // size * (channels > 1), by_z // size * (z > 1), by_y // size * (y > 1), by_x // size * (x > 1)


def _dense_steps(array: plan.Array) -> Steps:
    channels, z, y, x = array.shape
    return z * y * x * (channels > 1), y * x * (z > 1), x * (y > 1), int(x > 1)


def _warp_can_walk(array: plan.Array, steps: Steps, dense: Steps) -> bool:
    """It takes neighbours along X in one load, and indexes a channel with 31 bits."""
    _, z, y, x = array.shape
    return steps[3] == dense[3] and min(steps) >= 0 and z * steps[1] + y * steps[2] + x <= plan.MAX_ELEMENTS


def _only_sampled(job: plan.Job, index: int) -> bool:
    sampled = sum(
        layer.source == index for stage in job.stages if isinstance(stage, plan.Warp) for layer in stage.layers
    )
    return sampled == sum(plan.reads(stage).count(index) for stage in job.stages)
