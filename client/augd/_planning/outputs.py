"""Where the arrays that a job leaves go: into a sample's results, or into a part that a later job reads."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._geometry.box import Box, minus
from .._samples import arrays, dtypes
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry, Path
from .._transport.jobs import WORTH_A_PLACE, BoundJob, Bytes, InPlace
from .planned_array import PlannedArray


class Results:
    """Makes the arrays for a sample's results, each given its entry's path, its shape and its dtype."""

    can_reserve = False

    def allocate(self, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        return np.empty(shape, dtypes.storage(dtype))

    def reserve(self, path: Path, shape: tuple[int, ...], dtype: str) -> tuple[AnyArray, InPlace] | None:
        """An array that the server can write. If `allocate` is called for the same path after all, it is spoilt."""
        return None


PLAIN_RESULTS = Results()


class Part(NamedTuple):
    """One box of some entries' grid, and the store, shared with the other parts, from which a later job reads it."""

    box: Box
    entries: list[ArrayEntry]
    store: dict[tuple[ArrayEntry, Box], AnyArray]

    def keep(self, array: PlannedArray, values: AnyArray) -> None:
        if array.entry not in self.entries:
            return
        origin = array.box.start
        within = Box(minus(self.box.start, origin), minus(self.box.stop, origin))
        self.store[array.entry, self.box] = within.part_of(values).copy()


class PlannedJob(NamedTuple):
    job: BoundJob | None  # None if no array needs the server
    on_device: list[PlannedArray]  # in the order of the job's outputs
    on_host: list[PlannedArray]
    part: Part | None  # None if the arrays are the sample's results

    def with_sinks(self, results: Results, reserved: dict[Path, AnyArray]) -> BoundJob:
        """The job, with a sink for each output that is its entry's result byte for byte. They add to `reserved`."""
        assert self.job is not None
        if max([array.nbytes for array in self.job.plan.arrays]) < WORTH_A_PLACE:
            return self.job

        def reserve(array: PlannedArray) -> InPlace | None:
            entry = array.entry
            found = results.reserve(entry.path, entry.shape_on(array.shape), array.dtype)
            if found is not None:
                reserved[entry.path] = found[0]
            return found and found[1]

        outputs = [(index, each) for index, each in enumerate(self.job.plan.arrays) if each.role == "output"]
        sinks = {
            index: functools.partial(reserve, array)
            for (index, output), array in zip(outputs, self.on_device)
            if output.nbytes >= WORTH_A_PLACE
            and array.dtype == array.rule.result != "bool"
            and array.box.shape == array.shape
            and array.entry.is_in_canonical_order
        }
        return self.job._replace(sinks=sinks) if sinks else self.job

    def values(self, buffers: Sequence[Bytes | None]) -> Iterator[tuple[PlannedArray, AnyArray | None]]:
        """Each array with a (*channels, Z, Y, X) view, of its output buffer or of the sample's own memory.

        One that the server wrote into its sink has None.
        """
        for array, buffer in zip(self.on_device, buffers):
            shape = array.entry.channel_shape + array.box.shape
            yield array, None if buffer is None else np.ndarray(shape, dtypes.storage(array.dtype), buffer)
        for array in self.on_host:
            assert array.host is not None
            yield array, array.host.load()


def make_result(array: PlannedArray, values: AnyArray, results: Results) -> Any:
    """A copy in the entry's own axes and kind of array, with fill around the box that was computed."""
    entry, final = array.entry, array.rule.result
    result = results.allocate(entry.path, entry.shape_on(array.shape), final)
    view = entry.canonical(result)
    if array.box.shape != array.shape:
        held_as = entry.dtype if array.fills_with_minimum else final
        fill = dtypes.convert(np.atleast_1d(dtypes.stored_fill(array.fill(True), held_as)), held_as, final)
        around = Box.of(array.shape)
        for axis, (start, stop) in enumerate(array.box.ranges):
            around.along(axis, 0, start).part_of(view)[...] = fill
            around.along(axis, stop, array.shape[axis]).part_of(view)[...] = fill
            around = around.along(axis, start, stop)
        view = array.box.part_of(view)
    dtypes.convert_into(view, final, values, array.dtype)
    return arrays.hand_back(result, final, entry.is_tensor)
