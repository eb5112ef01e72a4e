"""The draw of a pipeline that prepares whole scans, as `Cases` and `predict` both take one."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from ._draw import Draw
from ._pipeline import Pipeline
from ._samples.scan import Scan
from ._transforms.base import Transform
from ._transforms.resizing import Resample
from ._warning import warn


def preparing_draw(pipeline: Pipeline, sample: Mapping[Hashable, Any], key: int, advice: str) -> Draw:
    """It warns, with `advice`, if the pipeline is random."""
    steps = list(every_step(pipeline.transforms))
    is_unspaced = all(isinstance(each, Scan) and each.spacing is None for each in sample.values())
    counts_voxels = is_unspaced and isinstance(pipeline.spacing, str) and Resample not in map(type, steps)
    draw, other = (pipeline.draw(sample, key=(key, each), spacing=1 if counts_voxels else None) for each in range(2))
    if repr(draw) != repr(other) or any(0 < step.p < 1 for step in steps):
        warn(f"A pipeline that only prepares scans is random, {advice}.")
    return draw


def every_step(transforms: Sequence[Transform]) -> Iterator[Any]:
    """Those that hold others too."""
    for step in transforms:
        yield step
        yield from every_step(getattr(step, "transforms", ()))
