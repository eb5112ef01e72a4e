"""Gaussian filters as stages."""

from collections.abc import Sequence

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._geometry.box import Box, Triple
from .planned_array import PlannedArray

_TRUNCATE = 4
_LARGEST_SIGMA = 1000


def radius(sigma: float) -> int:
    if sigma > _LARGEST_SIGMA:
        raise InvalidInput(
            f"a blur of sigma {sigma:.4g} voxels is over the limit of {_LARGEST_SIGMA}: check that sigma is in the "
            "units of `spacing`"
        )
    return int(_TRUNCATE * sigma + 0.5)


def add_blur(
    array: PlannedArray, sigmas: Sequence[Sequence[float]], groups: plan.Groups, name: str = "antialiasing"
) -> None:
    """One pass for each axis that needs it. `sigmas` has three for each group, and `name` says what it is for."""
    for axis in range(3):
        along = [row[axis] for row in sigmas]
        reach = sum(map(radius, along))
        if array.shape[axis] > 1 and reach:
            source, target = array.advance("float32")
            array.job.make_room_for_weights(2 * reach + len(along), name)
            array.job.stages.append(plan.Filter(source, target, axis, list(map(_weights, along)), groups))


def _weights(sigma: float) -> list[float]:
    reach = radius(sigma)
    if not reach:
        return [1.0]
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    weights: list[float] = (bell / bell.sum()).tolist()
    return weights


def grown_by_blur(box: Box, sigmas: Sequence[Sequence[float]], grid: Triple) -> Box:
    return box.grown([radius(max(along)) for along in zip(*sigmas)]).clipped(grid)
