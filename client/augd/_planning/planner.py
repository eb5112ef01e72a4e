"""Plans a sample's arrays through some steps, and collects the results."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._geometry.box import Box, lift
from .._geometry.run import Run
from .._samples import arrays, dtypes
from .._samples.dtypes import AnyArray
from .._samples.entries import Gridded, Path
from .._samples.targets import Label, Vectors
from .._steps import Adjustment, PlannedStep
from . import host
from .adjustments import add_adjustment, add_replacement
from .needs import find_needs
from .runs import add_run, interpolates
from .track import Track
from .work import HostArray, JobBuilder, Work

# Makes the array for an entry's result, given its path, shape and dtype.
Allocate = Callable[[Path, tuple[int, ...], str], AnyArray]


def allocate_plainly(path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
    return np.empty(shape, dtypes.storage(dtype))


def plan_arrays(
    final_dtypes: dict[Gridded, str],
    steps: Sequence[PlannedStep],
    border: plan.Border,
    swap_ids: bool,
    allocate: Allocate,
    results: dict[Path, Any],
) -> Work | None:
    """Puts each entry's result in `results`: at once if it needs no server, or else when the work is delivered."""
    job = JobBuilder()
    tracks = [Track(entry, job, lift(entry.shape, 1), dtype) for entry, dtype in final_dtypes.items()]
    _mark_computing(tracks, steps)
    needs = find_needs(steps, tracks, border)
    for track in tracks:
        _check_size(track, needs)
        _start(track, needs[0][track], swap_ids)
    for step, after in zip(steps, needs[1:]):
        if isinstance(step, Run):
            add_run(step, tracks, after[tracks[0]], border)
        elif isinstance(step, Adjustment):
            add_adjustment(step, tracks)
        else:
            for track in tracks:
                if step.applies_to(track.entry):
                    add_replacement(track, step.pairs)

    outputs = {track.on_device(): track for track in tracks if track.host is None}
    for index, track in outputs.items():
        # The last stage rounds to the final dtype itself, unless another stage reads its result.
        narrows = track.dtype == "float32" != track.final_dtype and track.final_dtype in plan.ARITHMETIC_DTYPES
        if narrows and not job.is_read(index):
            track.dtype = track.final_dtype
        job.make_output(index, track.dtype)

    def deliver(received: list[AnyArray]) -> None:
        for index, data in zip(sorted(outputs), received):
            track = outputs[index]
            values = data.view(dtypes.storage(track.dtype)).reshape(*track.entry.channel_shape, *track.box.shape)
            results[track.entry.path] = _result(track, values, track.dtype, allocate)
        for track in tracks:
            if track.host is not None:
                results[track.entry.path] = _result(track, track.host.load(), track.host.dtype, allocate)

    if not outputs:
        deliver([])
        return None
    return Work(plan.Job(job.arrays, job.stages), job.inputs, deliver)


def _mark_computing(tracks: list[Track], steps: Sequence[PlannedStep]) -> None:
    for step in steps:
        for track in tracks:
            if isinstance(step, Run):
                track.computes |= interpolates(track, step)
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
    inside = box == box.clipped(track.shape)
    read = (
        functools.partial(entry.read, box) if inside else functools.partial(host.read_wrapped, entry, box, track.shape)
    )
    track.box = box
    track.hold_on_host(HostArray(read, entry.dtype))
    if isinstance(target, Vectors) and not dtypes.is_float(entry.dtype):
        track.convert_on_host("float32")
    # Swapping first leaves the fill as it is.
    if swap_ids and isinstance(target, Label) and target.swap:
        add_replacement(track, [pair for a, b in target.swap for pair in ((a, b), (b, a))])


def _result(track: Track, values: AnyArray, dtype: str, allocate: Allocate) -> Any:
    entry, final = track.entry, track.final_dtype
    result = allocate(entry.path, entry.shape_on(track.shape), final)
    view = entry.canonical(result)
    if track.box.shape != track.shape:
        held_as = entry.dtype if track.fills_with_minimum else final
        result[...] = dtypes.convert(dtypes.scalar(track.fill(True), held_as).reshape(1), held_as, final)[0]
        view = track.box.part_of(view)
    dtypes.convert_into(view, final, values, dtype)
    return arrays.hand_back(result, final, entry.is_tensor)
