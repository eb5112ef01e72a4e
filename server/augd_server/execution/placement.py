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
from msgspec.structs import replace

from augd_protocol import plan
from augd_protocol.errors import InvalidInput
from augd_protocol.layout import Layout, aligned, span

from ..device.backend import Backend
from ..device.interface import Bytes
from ..lowering.table import IN_SCRATCH, Placed, placed
from .mapping import Mapping

# What travels with a request: a region, or a frame for each input.
Payload = Mapping | list[Bytes]

Steps = tuple[int, int, int, int]

# A smaller view goes up with the rest of the request in less time than a copy of its own takes.
_WORTH_KEEPING = 2**18


class Copied(NamedTuple):
    """An array with a place, of which the kernels use a `copy`: `size` bytes at `offset` in scratch."""

    place: plan.Place
    whole: tuple[int, int]
    steps: Steps | None  # if it is not in C order
    mapping: Mapping
    copy: Placed
    offset: int
    size: int
    may_be_kept: bool  # on the device, as a whole, for later requests

    def view(self) -> npt.NDArray[Any]:
        bits = _BITS[self.copy.dtype]
        return np.ndarray(self.copy.shape, bits, self.mapping.memory, self.place.offset, self.place.strides)


_BITS = {name: np.dtype(f"u{size}") for name, size in plan.ITEMSIZE.items()}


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
        self._keeps = not backend.direct
        self._shared = shared  # which keeps the addresses below mapped
        base = payload.address if self.by_address and isinstance(payload, Mapping) else 0
        inputs, outputs = iter(layout.inputs), iter(layout.outputs)
        self.arrays: list[dict[int, Placed]] = []
        for job in jobs:
            own = {}
            for index, array in enumerate(job.arrays):
                if array.place is not None:
                    own[index] = self._place(job, index, array, array.place)
                elif array.role != "temporary":
                    start, _ = next(inputs if array.role == "input" else outputs)
                    interleaved = array.interleaved and array.shape[0] > 1
                    own[index] = placed(base + start, array.dtype, array.shape, None, 0, interleaved)
            self.arrays.append(own)

    def _place(self, job: plan.Job, index: int, array: plan.Array, place: plan.Place) -> Placed:
        mapping, whole = self._shared[place.handle], place.whole or span(array)
        if whole[1] > mapping.memory.size:
            raise InvalidInput(f"an array reaches past the {mapping.memory.size} bytes that its handle stands for")
        if array.role == "output" and not mapping.writable:
            raise InvalidInput("an output's place is in memory that was shared only to be read")
        shape, interleaved = array.shape, array.interleaved and array.shape[0] > 1
        if self.by_address and place.strides is None:
            return placed(mapping.address + place.offset, array.dtype, shape, None, 0, interleaved)
        if interleaved:
            array, place = _in_order_of_memory(array, place)
        steps = _steps_with_gaps(array, place)
        if self.by_address and (
            steps is None or (not interleaved and _warp_can_walk(array, steps) and _only_sampled(job, index))
        ):
            return placed(mapping.address + place.offset, array.dtype, shape, steps and steps[:3], 0, interleaved)
        offset, size = self.scratch_bytes, array.nbytes
        copy = Placed(IN_SCRATCH | offset, array.dtype, array.shape)
        may_be_kept = self._keeps and not mapping.writable and size >= _WORTH_KEEPING
        copied = Copied(place, whole, steps, mapping, copy, offset, size, may_be_kept)
        (self.copied_in if array.role == "input" else self.copied_out).append(copied)
        self.scratch_bytes += aligned(size)
        return Placed(copy.place, array.dtype, shape, None, 0, interleaved)


def _in_order_of_memory(array: plan.Array, place: plan.Place) -> tuple[plan.Array, plan.Place]:
    """An interleaved array as a plain one with the same bytes, and with the longest rows that its strides allow."""
    channels, z, y, x = array.shape
    if place.strides is None:
        return replace(array, shape=(1, z, y, x * channels)), place
    by_channel, by_z, by_y, by_x = place.strides
    if by_x == channels * by_channel:
        return replace(array, shape=(1, z, y, x * channels)), replace(place, strides=(0, by_z, by_y, by_channel))
    return replace(array, shape=(z, y, x, channels)), replace(place, strides=(by_z, by_y, by_x, by_channel))


def _steps_with_gaps(array: plan.Array, place: plan.Place) -> Steps | None:
    """Strides in elements, and 0 along an axis of length 1. None if the array is in C order."""
    if place.strides is None:
        return None
    size, (channels, z, y, x), (by_channel, by_z, by_y, by_x) = plan.ITEMSIZE[array.dtype], array.shape, place.strides
    steps = by_channel // size * (channels > 1), by_z // size * (z > 1), by_y // size * (y > 1), by_x // size * (x > 1)
    return None if steps == (z * y * x * (channels > 1), y * x * (z > 1), x * (y > 1), x > 1) else steps


def _warp_can_walk(array: plan.Array, steps: Steps) -> bool:
    """It takes neighbours along X in one load, and indexes a channel with 31 bits."""
    _, z, y, x = array.shape
    return steps[3] == (x > 1) and min(steps) >= 0 and z * steps[1] + y * steps[2] + x <= plan.MAX_ELEMENTS


def _only_sampled(job: plan.Job, index: int) -> bool:
    sampled = sum(layer.source == index for stage in job.stages if type(stage) is plan.Warp for layer in stage.layers)
    return sampled == sum(stage.reads().count(index) for stage in job.stages)
