"""Normalize: a mean of 0 and a deviation of 1, over all voxels or some."""

import dataclasses
import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import field
from typing import Any, Literal, NamedTuple

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep
from .._geometry.box import Box, Triple
from .._planning.effects import (
    Effect,
    Limits,
    Measured,
    check_groups,
    groups_of,
    limits_around,
    rows_for,
    unchanged,
)
from .._planning.job_builder import HostArray
from .._planning.planned_array import PlannedArray
from .._samples import dtypes
from .._samples.entries import is_named
from .._samples.targets import Image, Label
from .intensity import Drawn, Intensity
from .parameters import is_number

_LEAST_STD = 1e-30


class _Moments(NamedTuple):
    means_then_stds: list[float]  # empty where they are to be measured

    def scale(self, before: Limits) -> Limits:
        return limits_around(0, 0, False)


class _Standardizing(Measured[_Moments]):
    """Changes the voxels in `region`, by their statistics or by `given` ones.

    For the region "inside", the step's reference is a pair of names: of the image that is measured, or None,
    and of the mask.
    """

    renews_values = False

    def __init__(self, region: Literal["all", "nonzero", "inside"], given: bool) -> None:
        operation = "standardize" if region == "all" else f"standardize_{region}"
        super().__init__(
            f"{operation}_given" if given else operation,
            _Moments,
            operation=operation,
            at_zoom=unchanged,
            scale=None if region == "inside" else _Moments.scale,
        )
        self.transform_name = "Normalize"
        self.measures = not given
        self._has_mask = region == "inside"
        self._hiding = "hide_outside" if self._has_mask else "hide_zeros"

    def may_give_signs(self, step: IntensityStep) -> bool:
        return True

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return super().reads(step, box, grid) if self.measures else box

    def boxes_before(
        self, step: IntensityStep, after: dict[PlannedArray, Box], grid: Triple
    ) -> dict[PlannedArray, Box]:
        step, mask = self._without_mask(step, after)
        before = super().boxes_before(step, after, grid)
        for image, box in after.items():
            if mask is not None and step.applies_to(image.entry):
                whole, under = Box.of(mask.entry.own_shape(grid)), mask.entry.box_under(image.entry, box)
                before[mask] = before[mask].union(whole if self.measures else under)
        return before

    def add_stages(self, step: IntensityStep, arrays: Sequence[PlannedArray]) -> None:
        step, mask = self._without_mask(step, arrays)
        images = [array for array in arrays if step.applies_to(array.entry)]
        reference = self._reference(step, arrays) if images else None
        # The reference or the mask may be one of the images that are about to change.
        operations = [self._operation(step, image, reference or image, mask) for image in images]
        for image, operation in zip(images, operations):
            image.changed = True
            image.add_operation(operation)

    def _operation(
        self, step: IntensityStep, image: PlannedArray, measured: PlannedArray, mask: PlannedArray | None
    ) -> plan.Operation:
        masks, origin = _mask_on(image, mask)
        groups = groups_of(image.entry, step.per)
        if self.measures:
            check_groups(image.entry, measured.entry, step.per)
            theirs, start = (masks, origin) if measured is image else _mask_on(measured, mask)
            hiding = plan.Operation(self._hiding, [_mask_row(measured, mask)], arrays=theirs, origin=start)
            statistics = measured.statistics_after(hiding, groups_of(measured.entry, step.per))
        else:
            statistics = _given_statistics(self.drawn(step)[0], image, groups)
        rows = [None if row is None else _mask_row(image, mask) for row in rows_for(step, image.entry)]
        return plan.Operation(self.operation, rows, groups, [*masks, statistics], origin=origin)

    def _without_mask(
        self, step: IntensityStep, arrays: Collection[PlannedArray]
    ) -> tuple[IntensityStep, PlannedArray | None]:
        if not self._has_mask:
            return step, None
        assert isinstance(step.reference, tuple)
        reference, name = step.reference
        found = [array for array in arrays if is_named(array.entry.path, name)]
        usable = len(found) == 1 and isinstance(found[0].entry.target, Image | Label) and not found[0].entry.empty_shape
        if not usable and any(step.applies_to(array.entry) for array in arrays):
            raise InvalidInput(
                f"Normalize: mask={name!r} must name one label or image of the sample, and that entry must not be empty"
            )
        return dataclasses.replace(step, reference=reference), found[0] if usable else None


def _mask_on(image: PlannedArray, mask: PlannedArray | None) -> tuple[list[int], Triple]:
    if mask is None:
        return [], (0, 0, 0)
    index, origin = mask.on_grid_of(image)
    target, job = mask.entry.target, mask.job
    if isinstance(target, Label) and target._ignored and dtypes.holds(mask.dtype, target._ignored):
        pair = dtypes.scalar(target._ignored, mask.dtype).tobytes(), dtypes.scalar(0, mask.dtype).tobytes()
        source, index = index, job.add_array(mask.dtype, job.arrays[index].shape)
        job.stages.append(plan.Relabel(source, index, [pair]))
    return [index], origin


def _mask_row(image: PlannedArray, mask: PlannedArray | None) -> list[float]:
    """How many neighbouring channels of the image share one of the mask's."""
    if mask is None:
        return []
    ours, theirs = image.entry, mask.entry
    if theirs.channels == 1 or theirs.channel_shape == ours.channel_shape:
        return [1]
    for per in "TC":
        if theirs.channels == theirs.size_of(per) == ours.size_of(per):
            return [groups_of(ours, per).stride]
    raise InvalidInput(
        f"Normalize: the mask, {theirs.name}, has channels {theirs.channel_shape} and {ours.name} has "
        f"{ours.channel_shape}: a mask needs one channel, or one for each of the image's channels or time frames"
    )


def _given_statistics(given: _Moments, image: PlannedArray, groups: plan.Groups) -> int:
    means, deviations = np.reshape(given.means_then_stds, (2, -1))
    if len(means) not in (1, channels := image.entry.size_of("C")):
        raise InvalidInput(
            f"Normalize: mean and std have {len(means)} values, but {image.entry.name} has {channels} channels: give "
            "one value, or one for each channel, or leave that image out with only=[...]"
        )
    values = np.zeros((len(means), 1, 1, plan.STATISTICS_WIDTH), np.float32)
    values[:, 0, 0, 3], values[:, 0, 0, 5] = means, deviations
    values[:, 0, 0, 4] = means - values[:, 0, 0, 3]
    for_groups = np.tile(values, (math.ceil(groups.count / len(means)), 1, 1, 1))
    shape = groups.count, 1, 1, plan.STATISTICS_WIDTH
    return image.job.add_input(HostArray(lambda: for_groups, "float32"), "float32", shape)


_STANDARDIZING = {
    (effect_for, given): _Standardizing(effect_for, given)
    for effect_for in ("all", "nonzero", "inside")
    for given in (False, True)
    if given or effect_for != "all"
}


@configuration
class Normalize(Intensity):
    """Standardizes an image to a mean of 0 and a standard deviation of 1 (a z-score).

    The result is `(x - mean) / std`. By default, both are measured on each image over all of its channels, as `np.mean`
    and `np.std` do. A measured standard deviation of 0 counts as 1, so a constant image becomes 0.

    `Normalize(per="C")` is usual for MRI, and `Normalize(nonzero=True, per="C")` for skull-stripped MRI. After a
    rotation or another resampling, `nonzero` also counts the voxels that interpolation has blended with the background.
    For CT, give the `mean` and `std` of the whole dataset, so that a value means the same in every scan.

    Args:
        reference: The key of another image, whose statistics are used. It puts a pair, such as a noisy input and its
            clean target, on one scale.
        nonzero: Whether to measure and change only the voxels that are not 0.
        mask: The key of a label or an image. Only the voxels where it is above 0 are measured and changed. It must have
            one channel, or one for each of the image's channels or time points. It cannot be combined with `nonzero`.
        mean: The mean to subtract instead of a measured one, in the image's own units: a number, or one for each
            channel. It is never a range. `nonzero` or `mask` still limits which voxels change.
        std: The standard deviation to divide by, given in the same way. Give both `mean` and `std`, or neither.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own statistics.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[0, 0, 20, 30]], np.float32)
        >>> aug = augd.Pipeline([augd.Normalize()], axes="YX")
        >>> print(aug(image).round(1))
        [[-1.  -1.   0.6  1.3]]
        >>> aug = augd.Pipeline([augd.Normalize(nonzero=True)], axes="YX")
        >>> print(aug(image).round(1))
        [[ 0.  0. -1.  1.]]
        >>> aug = augd.Pipeline([augd.Normalize(mean=10, std=5)], axes="YX")
        >>> print(aug(image).round(1))
        [[-2. -2.  2.  4.]]
    """

    reference: Hashable | None = None
    nonzero: bool = field(default=False, kw_only=True)
    mask: Hashable | None = field(default=None, kw_only=True)
    mean: float | Sequence[float] | None = field(default=None, kw_only=True)
    std: float | Sequence[float] | None = field(default=None, kw_only=True)

    _effect = Measured("standardize", _Moments, at_zoom=unchanged, scale=_Moments.scale)
    _is_random = False
    _rescales = True
    _fixed_by = ()

    def _validate(self) -> None:
        self._require_flags("nonzero")
        if self.nonzero and self.mask is not None:
            self._fail("nonzero and mask both choose which voxels to normalize: drop one of them")
        if self.mean is None and self.std is None:
            return
        if self.mean is None or self.std is None:
            self._fail("mean and std go together: give both, with mean=0 or std=1 for one that should do nothing")
        if self.reference is not None:
            self._fail("reference is unused when mean and std are given: drop them, or drop reference")
        means, stds = _listed(self.mean), _listed(self.std)
        if not (means and all(map(is_number, means))):
            self._fail(f"mean must be a finite number, or one for each channel, not {self.mean!r}")
        if not (stds and all(is_number(std) and std > _LEAST_STD for std in stds)):
            self._fail(f"std must be above 0, or one such number for each channel, not {self.std!r}")
        if len({len(means), len(stds)} - {1}) > 1:
            self._fail(f"mean has {len(means)} values and std has {len(stds)}: give one, or one for each channel")
        if self.per == "T" and len(means + stds) > 2:
            self._fail(
                "mean and std differ by channel, but per='T' treats all channels alike: write per='TC', or drop `per`"
            )

    @property
    def _chosen_effect(self) -> Effect[Any]:
        region = "nonzero" if self.nonzero else "all" if self.mask is None else "inside"
        return _STANDARDIZING.get((region, self.mean is not None), self._effect)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        shown = {} if self.reference is None else {"reference": self.reference}
        if self.mean is None:
            return Drawn(_Moments([]), shown)
        means, stds = _listed(self.mean), _listed(self.std)
        count = max(len(means), len(stds))
        return Drawn(_Moments([value for values in (means, stds) for value in values * (count // len(values))]), shown)

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        step.reference = self.reference if self.mask is None else (self.reference, self.mask)
        step.per = step.per or ("" if self.mean is None else "C")
        return step


def _listed(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
