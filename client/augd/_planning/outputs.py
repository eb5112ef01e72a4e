"""A planned job, and how what it leaves becomes a sample's results, or a part that a later job reads."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from augd_protocol import plan

from .._geometry.box import Box, Triple, minus
from .._samples import dtypes
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry, Path
from .._sharing import results
from .._transport.memory import WORTH_A_PLACE, InPlace
from .host import fill_around
from .job_builder import Input, Source, laid_out, travels_interleaved, values_of


class Allocator:
    """Makes the arrays for a sample's results, each given its entry's path, its shape and its dtype.

    If a path is allocated again, a lost server may yet write to the first array, which must never be used.
    """

    worth_a_place = WORTH_A_PLACE  # the fewest bytes for which it is asked to allocate in place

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


class Output:
    """The part `box` of an entry's result, which has a grid of `shape`, and `fill` around the box."""

    def __init__(
        self, entry: ArrayEntry, shape: Triple, box: Box, dtype: str, result_dtype: str, fill: AnyArray | None
    ) -> None:
        self.entry = entry
        self.box = box
        self.dtype = dtype  # of the values that the job leaves
        self.result_dtype = result_dtype
        self.wanted = entry.path, entry.shape_on(shape), result_dtype  # what an allocator is asked for
        self.nbytes = entry.channels * math.prod(box.shape) * dtypes.storage(dtype).itemsize
        self._fill = fill
        self._is_interleaved = travels_interleaved(entry, dtype, (entry.channels, *box.shape))
        is_in_order = entry.is_in_canonical_order or self._is_interleaved
        self.is_result = dtype == result_dtype != "bool" and fill is None and is_in_order  # as the job's bytes are
        self.is_as_allocated = type(entry) is ArrayEntry and not entry.is_tensor and result_dtype != "bfloat16"

    def without_values(self) -> "Output":
        blank = copy.copy(self)
        blank.entry = self.entry.without_values()
        return blank

    def hand_back(self, result: AnyArray) -> Any:
        return self.entry.hand_back(result, self.result_dtype)

    def values_in(self, buffer: AnyArray) -> AnyArray:
        """As (*channels, Z, Y, X)."""
        return laid_out(buffer, self.entry.channel_shape + self.box.shape, self.dtype, self._is_interleaved)

    def write_bytes(self, buffer: AnyArray, result: AnyArray) -> None:
        if self.is_result:
            result[...] = np.ndarray(result.shape, result.dtype, buffer)
        else:
            self.write(self.values_in(buffer), result)

    def write(self, values: AnyArray, result: AnyArray) -> None:
        """Converts and reorders on the way."""
        view = self.entry.canonical(result)
        if self._fill is not None:
            view = fill_around(self.box, view, self._fill)
        dtypes.convert_into(view, self.result_dtype, values, self.dtype)


class Part(NamedTuple):
    """One box of some entries' grid, and the store, shared with the other parts, from which a later job reads it."""

    box: Box
    entries: list[ArrayEntry]
    store: dict[tuple[ArrayEntry, Box], AnyArray]

    def keep(self, planned: "PlannedJob", buffers: Iterator[AnyArray]) -> None:
        made: list[tuple[Output, Source]] = [(each, each.values_in(next(buffers))) for each in planned.outputs.values()]
        for output, source in (*made, *planned.on_host):
            if output.entry in self.entries:
                origin, values = output.box.start, values_of(source)
                within = Box(minus(self.box.start, origin), minus(self.box.stop, origin))
                self.store[output.entry, self.box] = within.part_of(values).copy()


class PlannedJob(Struct, frozen=True):
    job: plan.Job | None  # None if no array needs the server
    size: int  # the bytes that would travel, there and back
    inputs: list[Input]
    sources: Sequence[Source]  # of those
    outputs: dict[int, Output]  # by the job's array, in order
    on_host: Sequence[tuple[Output, Source]]
    part: Part | None = None  # None if the arrays are the sample's results
    off_scale: Sequence[Path] = ()  # the images that it leaves on another scale than their fill's
