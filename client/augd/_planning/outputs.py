"""Where the arrays that a job leaves go: into a sample's results, or into a part that a later job reads."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._geometry.box import Box, minus
from .._samples import arrays, dtypes
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry, Path
from .._transport.jobs import BoundJob, Bytes
from .planned_array import PlannedArray

# Makes the array for an entry's result, given its path, shape and dtype.
Allocate = Callable[[Path, tuple[int, ...], str], AnyArray]


def allocate_plainly(path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
    return np.empty(shape, dtypes.storage(dtype))


class Part(NamedTuple):
    """One box of a grid, and the store, shared with the grid's other parts, from which a later job reads it."""

    box: Box
    store: dict[tuple[ArrayEntry, Box], AnyArray]

    def keep(self, array: PlannedArray, values: AnyArray) -> None:
        origin = array.box.start
        within = Box(minus(self.box.start, origin), minus(self.box.stop, origin))
        self.store[array.entry, self.box] = within.part_of(values).copy()


class PlannedJob(NamedTuple):
    job: BoundJob | None  # None if no array needs the server
    on_device: list[PlannedArray]  # in the order of the job's outputs
    on_host: list[PlannedArray]
    part: Part | None  # None if the arrays are the sample's results

    def values(self, buffers: Sequence[Bytes]) -> Iterator[tuple[PlannedArray, AnyArray]]:
        """Each array with a (*channels, Z, Y, X) view, of its output buffer or of the sample's own memory."""
        for array, buffer in zip(self.on_device, buffers):
            yield array, buffer.view(dtypes.storage(array.dtype)).reshape(*array.entry.channel_shape, *array.box.shape)
        for array in self.on_host:
            assert array.host is not None
            yield array, array.host.load()


def make_result(array: PlannedArray, values: AnyArray, allocate: Allocate) -> Any:
    """A copy in the entry's own axes and kind of array, with fill around the box that was computed."""
    entry, final = array.entry, array.rule.result
    result = allocate(entry.path, entry.shape_on(array.shape), final)
    view = entry.canonical(result)
    if array.box.shape != array.shape:
        held_as = entry.dtype if array.fills_with_minimum else final
        result[...] = dtypes.convert(dtypes.scalar(array.fill(True), held_as).reshape(1), held_as, final)[0]
        view = array.box.part_of(view)
    dtypes.convert_into(view, final, values, array.dtype)
    return arrays.hand_back(result, final, entry.is_tensor)
