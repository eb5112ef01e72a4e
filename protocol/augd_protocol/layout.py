"""Where a request's arrays lie in memory. Both ends compute this, so no offset ever travels."""

from collections.abc import Sequence
from typing import NamedTuple

from .plan import Job

ALIGNMENT = 128


class Extent(NamedTuple):
    start: int
    stop: int


class Layout(NamedTuple):
    """All inputs in order of job and array, then all outputs likewise."""

    inputs: list[Extent]
    outputs: list[Extent]
    input_bytes: int
    total_bytes: int

    @property
    def output_bytes(self) -> int:
        return self.total_bytes - self.input_bytes


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def lay_out(jobs: Sequence[Job]) -> Layout:
    inputs, input_bytes = _pack(jobs, "input", 0)
    outputs, total_bytes = _pack(jobs, "output", input_bytes)
    return Layout(inputs, outputs, input_bytes, total_bytes)


def _pack(jobs: Sequence[Job], role: str, offset: int) -> tuple[list[Extent], int]:
    extents = []
    for job in jobs:
        for array in job.arrays:
            if array.role == role:
                stop = offset + array.nbytes
                extents.append(Extent(offset, stop))
                offset = aligned(stop)
    return extents, offset
