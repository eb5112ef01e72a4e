"""An inverse skips intensity steps, so its images stay on the scale that those gave them. Their fills must too."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from ._configuration import FrozenDict
from ._drawing.data import DrawData
from ._drawing.steps import IntensityStep, Step
from ._planning.effects import effect_of
from ._planning.planned_array import follows_from_here, suits
from ._run import Task, run
from ._samples import dtypes
from ._samples.entries import ArrayEntry, Path
from ._samples.sample import Sample
from ._samples.targets import Image


def rescaled(draw: DrawData, targets: Any, sample: Sample, path: Path = ()) -> Any:
    """The targets, with each fill that the draw has rescaled as it became. One that is unknown is marked as lost."""
    if isinstance(targets, Mapping):
        return FrozenDict({key: rescaled(draw, item, sample, (*path, key)) for key, item in targets.items()})
    if isinstance(targets, tuple):
        return tuple(rescaled(draw, item, sample, (*path, key)) for key, item in enumerate(targets))
    entries = [entry for entry in sample.arrays if entry.path[: len(path)] == path]
    steps = [_rescalings(draw, entry) for entry in entries]
    if not any(steps):
        return targets
    if steps.count(steps[0]) == len(steps) and (fill := _fill_after(draw, steps[0], entries[0])) is not None:
        return dataclasses.replace(targets, fill=fill)
    for entry, own in zip(entries, steps):
        entry.has_lost_fill = bool(own)
    return targets


def _rescalings(draw: DrawData, entry: ArrayEntry) -> list[IntensityStep]:
    """Empty if its fill suits the scale that they give."""
    fill = entry.target._fill
    if isinstance(fill, str) or fill == 0 or np.isnan(fill).any():
        return []
    steps: list[IntensityStep] = []
    limits = None
    for step in draw.steps:
        if isinstance(step, IntensityStep) and step.applies_to(entry) and (effect := effect_of(step)).scale:
            after = effect.limits_after(step, limits)
            steps = [step] if follows_from_here(fill, limits, after) else [*steps, step]
            limits = after or limits
    return steps if limits and not suits(fill, limits) else []


def _fill_after(draw: DrawData, steps: list[IntensityStep], entry: ArrayEntry) -> dtypes.Fill | None:
    """None if the steps measure the image, do not fit its channels, or give its frames different fills."""
    if any(effect_of(step).measures for step in steps):
        return None
    shape = entry.size_of("T"), entry.size_of("C"), *(1,) * len(entry.spatial)
    fills = Sample(np.resize(np.array(entry.target._fill, np.float32), shape), Image(), "TC" + entry.spatial)
    for_any: list[Step] = [dataclasses.replace(step, only=None) for step in steps]
    alone = dataclasses.replace(draw, steps=for_any, intensity_only=(None,), spacing_key=None)
    try:
        [after] = run([Task(alone, fills)])
    except InvalidInput:
        return None
    dtype = getattr(entry.target, "dtype", None) or entry.dtype
    first, *later = dtypes.numbers(dtypes.convert(after, "float32", dtype), dtype).reshape(len(after), -1).tolist()
    if any(frame != first for frame in later):
        return None
    return float(first[0]) if len(set(first)) == 1 else tuple(map(float, first))
