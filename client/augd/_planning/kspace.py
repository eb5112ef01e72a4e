"""Masks of k-space as stages. A mask along one axis is a circular convolution along that axis."""

import abc
import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from msgspec.structs import replace

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._drawing.steps import IntensityStep, Row, V
from .._geometry.box import Box, Floats, Triple
from .._samples.entries import ArrayEntry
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

    def outline(self, step: IntensityStep) -> Hashable:
        """Which rows have a mask along which axes."""
        rows = (row and self.read(row) for frame in step.rows for row in frame)
        return len(step.rows), *[bool(each and self.mask(each, axis)) for each in rows for axis in range(3)]

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        by_axis = {axis: self._masks(step, image.entry, axis) for axis in range(3) if image.shape[axis] > 1}
        axes, stages = [axis for axis, masks in by_axis.items() if any(masks)], image.job.stages
        original = image.on_device() if len(axes) > 1 else None
        may_be_bad = original is not None and "float" in image.dtype
        for axis in axes:
            stage = add_convolution(image, axis, by_axis[axis], groups_of(image.entry, step.per), self.transform_name)
            if may_be_bad:  # what one axis has spread to a NaN's place is part of the next one's sums
                stages[-1] = replace(stage, keeps_bad=False, original=original if axis == axes[-1] else None)
            image.renewed_by(functools.partial(self._with_weights, image.shape[axis]), stages[-1])

    def _masks(self, step: IntensityStep, entry: ArrayEntry, axis: int) -> list[Mask | None]:
        return [self.mask(each, axis) if each else None for each in self.by_group(step, entry)]

    def _with_weights(self, length: int, stage: plan.Circular, step: IntensityStep, entry: ArrayEntry) -> plan.Circular:
        return replace(stage, weights=[_weights(length, mask) for mask in self._masks(step, entry, stage.axis)])


def add_convolution(
    image: PlannedArray, axis: int, masks: Sequence[Mask | None], groups: plan.Groups, name: str, of: int | None = None
) -> plan.Circular:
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
    image.job.stages.append(stage := plan.Circular(source, target, axis, weights, groups, addend))
    return stage


def _weights(length: int, mask: Mask | None) -> Row:
    """The real part of the weights gives the real part of the result, since the image is real."""
    if mask is None:
        return None
    return _inverse_transform(mask(_planes(length)).astype(np.float64, copy=False).tobytes())


@functools.lru_cache(maxsize=16)
def _planes(length: int) -> Floats:
    return (np.arange(length, dtype=np.float64) + length // 2) % length


@functools.lru_cache(maxsize=64)  # a mask that keeps or drops whole planes has few forms
def _inverse_transform(factors: bytes) -> list[float]:
    weights = np.fft.ifft(np.frombuffer(factors)).real
    # What should be 0 would otherwise be small enough to make subnormal products, which are slow.
    row: list[float] = np.where(np.abs(weights) < 1e-12, 0, weights).tolist()
    return row
