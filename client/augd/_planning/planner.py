"""Plans a sample's arrays through some steps, and collects the results."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._geometry.box import Box, lift, minus
from .._geometry.run import Run
from .._samples import arrays, dtypes
from .._samples.dtypes import AnyArray
from .._samples.entries import Gridded, Path
from .._samples.targets import Label, Vectors
from .._steps import Adjustment, PlannedStep
from . import host
from .adjustments import add_adjustment, add_replacement
from .filters import add_blur
from .needs import before_antialiasing, find_needs
from .runs import add_run, antialias_sigmas, interpolates
from .track import Track
from .work import HostArray, JobBuilder, Work

# Makes the array for an entry's result, given its path, shape and dtype.
Allocate = Callable[[Path, tuple[int, ...], str], AnyArray]


def allocate_plainly(path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
    return np.empty(shape, dtypes.storage(dtype))


class Planner:
    """Plans a sample's arrays through some steps.

    Each piece of work that it yields must be delivered before the next is asked for. There is only one, unless a run
    reads across a wrapping border of a large frame.
    """

    def __init__(
        self, final_dtypes: dict[Gridded, str], steps: Sequence[PlannedStep], border: plan.Border, swap_ids: bool
    ) -> None:
        self._final_dtypes = final_dtypes
        self._steps = steps
        self._border = border
        self._swap_ids = swap_ids

    def works(self, allocate: Allocate, results: dict[Path, Any]) -> Iterator[Work]:
        """Puts each entry's result in `results`: at once if it needs no server, or else when the work is delivered."""
        job, tracks = self._new_job()
        yield from self._add_steps(self._steps, tracks)

        def receive(track: Track, values: AnyArray) -> None:
            results[track.entry.path] = _result(track, values, allocate)

        if work := _collect(job, tracks, receive, is_part=False):
            yield work

    def _new_job(self) -> tuple[JobBuilder, list[Track]]:
        job = JobBuilder()
        tracks = [Track(entry, job, lift(entry.shape, 1), dtype) for entry, dtype in self._final_dtypes.items()]
        _mark_computing(tracks, self._steps)
        return job, tracks

    def _add_steps(
        self, steps: Sequence[PlannedStep], tracks: list[Track], wanted: dict[Track, Box] | None = None
    ) -> Iterator[Work]:
        needs, first, in_parts = find_needs(steps, tracks, self._border, wanted)
        for track in tracks:
            _check_size(track, needs)
        if in_parts:
            run = steps[first]
            assert isinstance(run, Run)
            yield from self._start_from_parts(steps[:first], run, tracks, needs[0][tracks[0]])
            steps = [dataclasses.replace(run, antialias=(0, 0, 0)), *steps[first + 1 :]]
        else:
            for track in tracks:
                _start(track, needs[0][track], self._swap_ids)
        for step, after in zip(steps, needs[1:]):
            if isinstance(step, Run):
                add_run(step, tracks, after[tracks[0]], self._border)
            elif isinstance(step, Adjustment):
                add_adjustment(step, tracks)
            else:
                for track in tracks:
                    if step.applies_to(track.entry):
                        add_replacement(track, step.pairs)

    def _start_from_parts(
        self, earlier: Sequence[PlannedStep], run: Run, tracks: list[Track], box: Box
    ) -> Iterator[Work]:
        """Leaves each track holding `box`, which wraps around the frame that `run` reads."""
        parts: dict[Gridded, dict[Box, AnyArray]] = {track.entry: {} for track in tracks}

        def receive(part: Box, track: Track, values: AnyArray) -> None:
            origin = track.box.start
            parts[track.entry][part] = Box(minus(part.start, origin), minus(part.stop, origin)).part_of(values).copy()

        for part in host.wrapped_parts(box, run.source_shape):
            job, part_tracks = self._new_job()
            wanted = {track: before_antialiasing(track, run, part) for track in part_tracks}
            yield from self._add_steps(earlier, part_tracks, wanted)
            for track in part_tracks:
                add_blur(track, [antialias_sigmas(track, run)], plan.Groups())
            if work := _collect(job, part_tracks, functools.partial(receive, part), is_part=True):
                yield work
        for track, part_track in zip(tracks, part_tracks):
            track.shape, track.box = run.source_shape, box
            read = functools.partial(host.read_wrapped, parts[track.entry].__getitem__, box, track.shape)
            track.hold_on_host(HostArray(read, part_track.dtype))


def _collect(
    job: JobBuilder, tracks: list[Track], receive: Callable[[Track, AnyArray], None], is_part: bool
) -> Work | None:
    """Hands each track's values to `receive`: at once if none is on the device, or else when the work is delivered."""
    outputs = {track.on_device(): track for track in tracks if track.host is None}
    read_later: set[int] = set()
    for index, track in outputs.items():
        # The last stage rounds to the final dtype itself, unless another stage reads its result.
        if track.dtype == "float32" != track.final_dtype and track.final_dtype in plan.ARITHMETIC_DTYPES:
            read_later = read_later or job.arrays_read()
            if not is_part and index not in read_later:
                track.dtype = track.final_dtype
        job.make_output(index, track.dtype)

    def deliver(received: list[AnyArray]) -> None:
        for index, data in zip(sorted(outputs), received):
            track = outputs[index]
            receive(track, data.view(dtypes.storage(track.dtype)).reshape(*track.entry.channel_shape, *track.box.shape))
        for track in tracks:
            if track.host is not None:
                receive(track, track.host.load())

    if not outputs:
        deliver([])
        return None
    return job.as_work(deliver, is_part)


def _mark_computing(tracks: list[Track], steps: Sequence[PlannedStep]) -> None:
    for step in steps:
        for track in tracks:
            if isinstance(step, Run):
                # An image that is on its way to float32 goes early, so that a later run can measure its minimum.
                measured = track.fills_with_minimum and track.final_dtype == "float32" and step is not steps[-1]
                track.computes |= measured or interpolates(track, step)
            elif isinstance(step, Adjustment) and step.applies_to(track.entry):
                track.computes = True


def _check_size(track: Track, needs: list[dict[Track, Box]]) -> None:
    for need in needs:
        shape = need[track].shape
        if track.entry.channels * math.prod(shape) > plan.MAX_ELEMENTS or max(shape) > plan.MAX_AXIS:
            raise LimitExceeded(
                f"{track.entry.name} would need a part of shape {shape}, past the most of {plan.MAX_ELEMENTS} "
                f"elements or {plan.MAX_AXIS} along an axis: crop it first, ahead of any step that takes statistics"
            )


def _start(track: Track, box: Box, swap_ids: bool) -> None:
    entry, target = track.entry, track.entry.target
    if box == box.clipped(track.shape):
        read = functools.partial(entry.read, box)
    else:
        read = functools.partial(host.read_wrapped, entry.read, box, track.shape)
    track.box = box
    track.hold_on_host(HostArray(read, entry.dtype))
    if isinstance(target, Vectors) and not dtypes.is_float(entry.dtype):
        track.convert_on_host("float32")
    # Swapping first leaves the fill as it is.
    if swap_ids and isinstance(target, Label) and target.swap:
        add_replacement(track, [pair for a, b in target.swap for pair in ((a, b), (b, a))])


def _result(track: Track, values: AnyArray, allocate: Allocate) -> Any:
    entry, final = track.entry, track.final_dtype
    result = allocate(entry.path, entry.shape_on(track.shape), final)
    view = entry.canonical(result)
    if track.box.shape != track.shape:
        held_as = entry.dtype if track.fills_with_minimum else final
        result[...] = dtypes.convert(dtypes.scalar(track.fill(True), held_as).reshape(1), held_as, final)[0]
        view = track.box.part_of(view)
    dtypes.convert_into(view, final, values, track.dtype)
    return arrays.hand_back(result, final, entry.is_tensor)
