"""Sends the warps of one step in one request. Arrays that are warped alike share a job too."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from augd_protocol.plan import Border

from .. import Image, Pipeline, Transform
from .._for_adapters import AnyArray, read_sample, run, task
from ._arguments import Interpolation
from ._axes import NamedAxes


class DrawnWarp(NamedTuple):
    named: NamedAxes
    step: Transform
    border: Border
    arrays: list[AnyArray]
    interpolations: list[Interpolation]


def resample(warps: Sequence[DrawnWarp]) -> list[AnyArray]:
    """The results for each warp's arrays in turn."""
    tasks = []
    for named, step, border, arrays, interpolations in warps:
        values = tuple(map(named.for_pipeline, arrays))
        pipeline = _pipeline(named.names, border, *interpolations)
        tasks.append(task(pipeline, read_sample(pipeline, values if len(values) > 1 else values[0]), first=step))
    results: list[AnyArray] = []
    for warp, result in zip(warps, run(tasks)):
        results += map(warp.named.from_pipeline, result if len(warp.arrays) > 1 else [result])
    return results


@functools.lru_cache(maxsize=256)
def _pipeline(axes: str, border: Border, *interpolations: Interpolation) -> Pipeline:
    targets = tuple(map(Image, interpolations))
    return Pipeline([], axes=axes, targets=targets if len(targets) > 1 else targets[0], border=border)
