"""Gaussian filters as stages."""

import functools
import math
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._drawing.steps import IntensityStep, V
from .._geometry.box import Box, Triple
from .._geometry.run import LARGEST_SIGMA
from .._samples.entries import ArrayEntry
from .effects import Effect, groups_of, rows_for
from .job_builder import Renew
from .planned_array import PlannedArray

_TRUNCATE = 4
_MOST_KEPT_REACH = 4096  # with more weights, the planner must see whether a header has room for them


def radius(sigma: float) -> int:
    if sigma > LARGEST_SIGMA:
        raise InvalidInput(
            f"a blur of sigma {sigma:.4g} voxels is over the limit of {LARGEST_SIGMA}: check that sigma is in the "
            "units of `spacing`"
        )
    return int(_TRUNCATE * sigma + 0.5)


def add_blur(
    array: PlannedArray,
    sigmas: Sequence[Sequence[float]],
    groups: plan.Groups,
    name: str = "antialiasing",
    renew: Renew | None = None,
) -> None:
    """One pass for each axis that needs it. `sigmas` has three for each group, and `name` says what it is for."""
    for axis in range(3):
        along = [row[axis] for row in sigmas]
        reach = sum(map(radius, along))
        if array.shape[axis] > 1 and reach:
            source, target = array.advance("float32")
            array.job.make_room_for_weights(2 * reach + len(along), name)
            stage = plan.Filter(source, target, axis, list(map(_weights, along)), groups)
            array.job.stages.append(array.renewed_by(renew, stage) if renew else stage)


@functools.lru_cache(maxsize=8)  # the axes often share a sigma
def _weights(sigma: float) -> list[float]:
    reach = radius(sigma)
    if not reach:
        return [1.0]
    side = [math.exp(-0.5 * (at / sigma) ** 2) for at in range(1, reach + 1)]
    total = 1 + 2 * sum(side)
    side = [weight / total for weight in side]
    return [*side[::-1], 1 / total, *side]


class Blurring(Effect[V]):
    """For values that start with three sigmas."""

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box.grown(list(map(max, self._radii(step)))).clipped(grid)

    def outline(self, step: IntensityStep) -> Hashable:
        """Which axes need a pass. An image with fewer groups than the step may need fewer."""
        radii = self._radii(step)
        if sum(map(sum, radii)) > _MOST_KEPT_REACH:
            return None
        return len(step.rows), *[tuple(map(bool, along)) for along in radii]

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        sigmas = [row[:3] if row else (0, 0, 0) for row in rows_for(step, image.entry)]
        add_blur(image, sigmas, groups_of(image.entry, step.per), self.transform_name, self._with_weights)

    def _with_weights(self, stage: plan.Filter, step: IntensityStep, entry: ArrayEntry) -> plan.Filter:
        return replace(stage, weights=[_weights(row[stage.axis] if row else 0) for row in rows_for(step, entry)])

    def _radii(self, step: IntensityStep) -> list[list[int]]:
        """Along each axis, for each row."""
        return [[radius(row[axis]) if row else 0 for frame in step.rows for row in frame] for axis in range(3)]
