"""An inverse skips intensity steps, so its images stay on the scale that those gave them. Their fills must too."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._configuration import FrozenDict
from ._drawing.data import DrawData
from ._drawing.steps import IntensityStep, Step
from ._planning.effects import Limits, effect_of
from ._run import Task, run
from ._samples.entries import ArrayEntry, Path
from ._samples.sample import Sample
from ._samples.targets import Image


def rescaled(draw: DrawData, targets: Any, sample: Sample, path: Path = ()) -> Any:
    """The targets, with each fill that the draw has rescaled as it became. One that was measured is marked as lost."""
    if isinstance(targets, Mapping):
        return FrozenDict({key: rescaled(draw, item, sample, (*path, key)) for key, item in targets.items()})
    if isinstance(targets, tuple):
        return tuple(rescaled(draw, item, sample, (*path, key)) for key, item in enumerate(targets))
    entries = [entry for entry in sample.arrays if entry.path[: len(path)] == path]
    steps = [_rescalings(draw, entry) for entry in entries]
    if not any(steps):
        return targets
    if steps.count(steps[0]) < len(steps) or any(effect_of(step).measures for step in steps[0]):
        for entry, own in zip(entries, steps):
            entry.has_lost_fill = bool(own)
        return targets
    return dataclasses.replace(targets, fill=_fill_after(draw, steps[0], entries[0]))


def _rescalings(draw: DrawData, entry: ArrayEntry) -> list[IntensityStep]:
    """Empty if its fill suits the scale that they give."""
    fill = entry.target._fill
    if isinstance(fill, str) or fill == 0 or np.isnan(fill).any():
        return []
    steps, limits = [], None
    for step in draw.steps:
        if isinstance(step, IntensityStep) and step.applies_to(entry) and (effect := effect_of(step)).scale:
            new: Limits = effect.scale(effect.drawn(step)[0], limits)
            limits = new or limits
            steps.append(step)
    return steps if limits and (np.min(fill) < limits[0] or np.max(fill) > limits[1]) else []


def _fill_after(draw: DrawData, steps: list[IntensityStep], entry: ArrayEntry) -> float | tuple[float, ...]:
    shape = entry.size_of("T"), entry.size_of("C"), *(1,) * len(entry.spatial)
    fills = np.resize(np.array(entry.target._fill, np.float32), shape)
    for_any: list[Step] = [dataclasses.replace(step, only=None) for step in steps]
    alone = dataclasses.replace(draw, steps=for_any, intensity_only=(None,), spacing_key=None)
    after = run([Task(alone, Sample(fills, Image(), "TC" + entry.spatial))])[0][0].ravel().tolist()
    return float(after[0]) if len(set(after)) == 1 else tuple(after)
