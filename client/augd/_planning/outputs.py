"""A planned job, and how what it leaves becomes a sample's results, or a part that a later job reads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augd_protocol import plan

from .._geometry.box import Box, Triple, minus
from .._samples import dtypes
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry, Path
from .._sharing import results
from .._transport.memory import InPlace
from .job_builder import HostArray, Input, laid_out, travels_interleaved


class Allocator:
    """Makes the arrays for a sample's results, each given its entry's path, its shape and its dtype.

    If a path is allocated again, a lost server may yet write to the first array, which must never be used.
    """

    def allocate(self, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        results.pass_over()
        return np.empty(shape, dtypes.storage(dtype))

    def allocate_in_place(self, path: Path, shape: tuple[int, ...], dtype: str) -> tuple[AnyArray, InPlace | None]:
        """The same, and where the server can write it."""
        storage = dtypes.storage(dtype)
        if taken := results.take(math.prod(shape) * storage.itemsize):
            return taken[1].view(storage).reshape(shape), InPlace(taken[0], 0)
        return self.allocate(path, shape, dtype), None


NEW_ARRAYS = Allocator()


class Output(NamedTuple):
    """The part `box` of an entry's result, which has a grid of `shape`, and `fill` around the box."""

    entry: ArrayEntry
    shape: Triple
    box: Box
    dtype: str  # of the values that the job leaves
    result_dtype: str
    fill: AnyArray | None

    @property
    def is_result(self) -> bool:
        """Whether the job's bytes are those of the result."""
        is_in_order = self.entry.is_in_canonical_order or self._is_interleaved
        return self.dtype == self.result_dtype != "bool" and self.fill is None and is_in_order

    @property
    def _is_interleaved(self) -> bool:
        return travels_interleaved(self.entry, self.dtype, (self.entry.channels, *self.box.shape))

    def allocate(self, allocator: Allocator) -> AnyArray:
        return allocator.allocate(self.entry.path, self.entry.shape_on(self.shape), self.result_dtype)

    def allocate_in_place(self, allocator: Allocator) -> tuple[AnyArray, InPlace | None]:
        return allocator.allocate_in_place(self.entry.path, self.entry.shape_on(self.shape), self.result_dtype)

    def values_in(self, buffer: AnyArray) -> AnyArray:
        """As (*channels, Z, Y, X)."""
        return laid_out(buffer, self.entry.channel_shape + self.box.shape, self.dtype, self._is_interleaved)

    def write(self, values: AnyArray, result: AnyArray) -> None:
        """Converts and reorders on the way."""
        view = self.entry.canonical(result)
        if self.fill is not None:
            around = Box.of(self.shape)
            for axis, (start, stop) in enumerate(self.box.ranges):
                around.along(axis, 0, start).part_of(view)[...] = self.fill
                around.along(axis, stop, self.shape[axis]).part_of(view)[...] = self.fill
                around = around.along(axis, start, stop)
            view = self.box.part_of(view)
        dtypes.convert_into(view, self.result_dtype, values, self.dtype)


class Part(NamedTuple):
    """One box of some entries' grid, and the store, shared with the other parts, from which a later job reads it."""

    box: Box
    entries: list[ArrayEntry]
    store: dict[tuple[ArrayEntry, Box], AnyArray]

    def keep(self, output: Output, values: AnyArray) -> None:
        if output.entry not in self.entries:
            return
        origin = output.box.start
        within = Box(minus(self.box.start, origin), minus(self.box.stop, origin))
        self.store[output.entry, self.box] = within.part_of(values).copy()


class PlannedJob(NamedTuple):
    job: plan.Job | None  # None if no array needs the server
    size: int  # the bytes that would travel, there and back
    inputs: list[Input]
    outputs: dict[int, Output]  # by the job's array, in order
    on_host: list[tuple[Output, HostArray]]
    part: Part | None  # None if the arrays are the sample's results
    off_scale: Sequence[Path] = ()  # the images that it leaves on another scale than their fill's
