"""Masks of k-space as stages. A mask along one axis is a circular convolution along that axis."""

import abc
from collections.abc import Callable, Sequence

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._drawing.steps import IntensityStep, Row, V
from .._geometry.box import Box, Floats, Triple
from .effects import Effect, groups_of
from .planned_array import PlannedArray

# Gives the factor for each plane of k-space, from their numbers after `np.fft.fftshift`, listed in any order.
Mask = Callable[[Floats], Floats]


class KSpaceMask(Effect[V]):
    @abc.abstractmethod
    def mask(self, values: V, axis: int) -> Mask | None:
        """None if they leave that axis alone."""

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        for axis in range(3):
            if any(self.mask(each, axis) for each in self.drawn(step)):
                box = box.along(axis, 0, grid[axis])
        return box

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        for axis in range(3):
            masks = [self.mask(each, axis) if each else None for each in self.by_group(step, image.entry)]
            if image.shape[axis] > 1 and any(masks):
                add_convolution(image, axis, masks, groups_of(image.entry, step.per), self.transform_name)


def add_convolution(
    image: PlannedArray, axis: int, masks: Sequence[Mask | None], groups: plan.Groups, name: str, of: int | None = None
) -> None:
    """Convolves the image, or adds to it the convolution `of` another array. `name` is the transform's."""
    length = image.shape[axis]
    if length > plan.MAX_ROW:
        raise LimitExceeded(
            f"{image.entry.name} has an axis of {length} voxels, and the limit for {name} is {plan.MAX_ROW}: "
            "put a crop before that transform"
        )
    image.job.make_room_for_weights(length * sum(mask is not None for mask in masks), name)
    weights = [_weights(length, mask) for mask in masks]
    present, target = image.advance("float32")
    source, addend = (present, None) if of is None else (of, present)
    image.job.stages.append(plan.Circular(source, target, axis, weights, groups, addend))


def _weights(length: int, mask: Mask | None) -> Row:
    """The real part of the weights gives the real part of the result, since the image is real."""
    if mask is None:
        return None
    weights = np.fft.ifft(mask((np.arange(length, dtype=np.float64) + length // 2) % length)).real
    # What should be 0 would otherwise be small enough to make subnormal products, which are slow.
    row: list[float] = np.where(np.abs(weights) < 1e-12, 0, weights).tolist()
    return row
