"""Intensity steps that act on a neighbourhood, or around one place."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from augd_protocol import plan
from augd_protocol.errors import InvalidInput
from augd_protocol.plan import MAX_WINDOW

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, Three
from .._geometry.box import Box, Triple, lift
from .._planning.effects import Effect, Measured, Pointwise, ZoomedGrid, groups_of
from .._planning.filters import Blurring
from .._planning.planned_array import PlannedArray
from .._samples.entries import ArrayEntry
from .base import HasLengths
from .degradation import warn_of_faint_blur
from .intensity import Drawn, Intensity
from .parameters import ANY, NOT_NEGATIVE, POSITIVE, PerAxis, Sizes, Value, draw, draw_per_axis, ends, sizes_per_axis

_CENTRES = (-0.5, 1.5)  # in lengths of the grid
_LEAST_SIGMA = 1e-3
_ROUNDING = 1e-6
# A bump that falls by less over the whole grid is flat to float32.
_HIGHEST_FLOOR = 0.9999


class _UnsharpMask(NamedTuple):
    sigmas: Three
    amount: float

    def at_zoom(self, grid: ZoomedGrid) -> "_UnsharpMask":
        return self._replace(sigmas=[sigma * factor for sigma, factor in zip(self.sigmas, grid.zoom)])


class _Sharpening(Blurring[_UnsharpMask]):
    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        groups, sharp = groups_of(image.entry, step.per), image.on_device()
        super().emit(step, image, reference, inputs)
        blank = plan.Operation("sharpen", [], groups, [sharp], origin=image.box.start)
        image.add_operation(image.renewed_by(self._with_amounts, self._with_amounts(blank, step, image.entry)))

    def _with_amounts(self, operation: plan.Operation, step: IntensityStep, entry: ArrayEntry) -> plan.Operation:
        return replace(operation, rows=[[each.amount] if each else None for each in self.by_group(step, entry)])


@configuration
class Sharpen(Intensity, HasLengths):
    """Sharpens an image with an unsharp mask.

    The result is `x + amount * (x - blurred)`, where `blurred` is what `Blur(sigma)` gives. Nothing is clipped, so
    edges overshoot. As with `Blur`, a NaN or an infinity spreads to its neighbours, and a sigma that cannot exceed 0.2
    voxels gives a warning.

    `Sharpen((0.5, 2), sigma=(0.7, 1.5), units="voxels")` is typical.

    Args:
        amount: A number or a range, 0 or more. 0 changes nothing, and 1 doubles the fine detail.
        sigma: The blur's standard deviation: a number, a range from which all axes share one draw, or a dict of those
            by axis.
        units: `"spacing"` reads `sigma` in the units of the pipeline's `spacing`, and `"voxels"` in voxels.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> edge = np.array([[20, 20, 20, 50, 50, 50]], np.float32)
        >>> aug = augd.Pipeline([augd.Sharpen(1)], axes="YX")
        >>> print(aug(edge).round())
        [[20. 18. 11. 59. 52. 50.]]
    """

    amount: Value
    sigma: PerAxis = 1

    _effect = _Sharpening("sharpen", _UnsharpMask, at_zoom=_UnsharpMask.at_zoom, undershoots=True)
    _per_axis = ("sigma",)

    def _validate(self) -> None:
        self._require_value("amount", NOT_NEGATIVE)
        self._require_value("sigma", NOT_NEGATIVE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        grid, amount = builder.grid, draw(self.amount, builder.rng)
        sigmas = draw_per_axis(self.sigma, builder.rng, grid.axes, None, 0, together=True)
        in_voxels = self._in_voxels(sigmas, grid)
        warn_of_faint_blur(self, self.sigma, None, in_voxels, grid)
        return Drawn(_UnsharpMask(lift(in_voxels, 0.0), amount), {"amount": amount, **dict(zip(grid.axes, sigmas))})


class _Neighbourhood(NamedTuple):
    size: Three

    def at_zoom(self, grid: ZoomedGrid) -> "_Neighbourhood":
        """An odd window stays odd, and so centred. One of a single voxel leaves its axis alone."""
        size = [
            1 if n == 1 else 2 * math.ceil(n * factor / 2 - _ROUNDING) - 1 if n % 2 else math.ceil(n * factor)
            for n, factor in zip(self.size, grid.zoom)
        ]
        if math.prod(size) > MAX_WINDOW:
            raise InvalidInput(
                f"Median: at zoom {grid.zoom} its window has {math.prod(size)} voxels, and the limit is {MAX_WINDOW}: "
                "use a smaller size, or leave that image out with only=[...]"
            )
        return _Neighbourhood(size)


class _Ranking(Effect[_Neighbourhood]):
    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        largest = map(max, zip(*(each.size for each in self.drawn(step))))
        return box.grown([int(size) // 2 for size in largest]).clipped(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        sizes = [lift(list(map(int, each.size)), 1) if each else (1, 1, 1) for each in self.by_group(step, image.entry)]
        source, target = image.advance("float32")
        image.job.stages.append(plan.Median(source, target, sizes, groups_of(image.entry, step.per)))


@configuration
class Median(Intensity):
    """Replaces each voxel by the median of a box around it, which removes specks and keeps edges.

    The result is that of `scipy.ndimage.median_filter(x, size)`, which reflects the image at its edges. A box with an
    even number of voxels gives the higher of its two middle values. NaN sorts last, as in `np.sort`.

    Sizes of 3 and 5 are typical. For a random size, write `OneOf([Median(3), Median(5)])`.

    Args:
        size: The size of the box in voxels: a number, one for each spatial axis, or a dict by axis, in which a missing
            axis has a size of 1. It is never a range. The box may hold up to 729 voxels, which is a size of 9 in 3D or
            27 in 2D.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` lets `p_channel` pick channels, time points or both.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[1, 1, 9, 1, 1, 5, 5, 5]], np.float32)
        >>> aug = augd.Pipeline([augd.Median(3)], axes="YX")
        >>> print(aug(image))
        [[1. 1. 1. 1. 1. 5. 5. 5.]]
    """

    size: Sizes

    _effect = _Ranking("median", _Neighbourhood, at_zoom=_Neighbourhood.at_zoom)
    _sizes = ("size",)
    _fixed_by = ()

    def _validate(self) -> None:
        self._require_size("size")
        # The pipeline's axes are not yet known, so one number stands for the fewest.
        self._check_window("YX" if isinstance(self.size, int) else "ZYX")

    def _check_axes(self, spatial: str) -> None:
        super()._check_axes(spatial)
        self._check_window(spatial)

    def _check_window(self, spatial: str) -> None:
        if (count := math.prod(self._window(spatial))) > MAX_WINDOW:
            self._fail(
                f"size gives a box of {count} voxels, and the limit is {MAX_WINDOW}: use at most 9 in 3D, or 27 in 2D"
            )

    def _window(self, spatial: str) -> tuple[int, ...]:
        return sizes_per_axis(self.size, spatial, [1] * len(spatial))

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        size = self._window(builder.grid.axes)
        return Drawn(_Neighbourhood(lift(size, 1)), {"size": size})


class _Bump(NamedTuple):
    value: float
    peaks: Three
    leans: Three
    rates: Three
    floor: float

    def at_zoom(self, grid: ZoomedGrid) -> "_Bump":
        factors = np.array(grid.zoom)
        peaks, leans, rates = grid.zoom.of_points(np.array(self.peaks)), factors * self.leans, self.rates / factors**2
        return _Bump(self.value, peaks.tolist(), leans.tolist(), rates.tolist(), self.floor)


@configuration
class _AroundOnePlace(Intensity, HasLengths):
    _per_axis = ("sigma",)

    def _with_bump(self, name: str, value: Value, sigma: PerAxis, builder: DrawBuilder) -> Drawn:
        """The drawn value, and a Gaussian as the operations take it. An axis that a dict leaves out is flat."""
        grid, drawn = builder.grid, draw(value, builder.rng)
        sigmas = draw_per_axis(sigma, builder.rng, grid.axes, None, math.inf, together=False)
        centre = [n * draw(_CENTRES, builder.rng) for n in grid.shape]
        peaks = [float(min(max(round(at), 0), n - 1)) for at, n in zip(centre, grid.shape)]
        leans = [2 * (peak - at) for peak, at in zip(peaks, centre)]
        rates = [0.5 / max(width, _LEAST_SIGMA) ** 2 for width in self._in_voxels(sigmas, grid)]
        deepest = sum(
            rate * max(away * (away + lean) for away in (-peak, n - 1 - peak))
            for n, peak, lean, rate in zip(grid.shape, peaks, leans, rates)
        )
        floor = math.exp(-deepest)
        bump = _Bump(drawn, lift(peaks, 0.0), lift(leans, 0.0), lift(rates, 0.0), floor * (floor < _HIGHEST_FLOOR))
        return Drawn(bump, {name: drawn, "centre": centre, "sigma": sigmas})


@configuration
class BrightnessGradient(_AroundOnePlace):
    """Brightens or darkens one region of an image, with a smooth falloff.

    The result is `x + amount * w`. The weight `w` is a Gaussian of the position, which is scaled to run from 0 to 1
    over the grid. Along an axis of `n` voxels, its centre is uniform from `-0.5 * n` to `1.5 * n`. So the centre often
    lies outside the image, and the effect is then a gradient from one side.

    After `Normalize`, `BrightnessGradient((-2, 2), sigma=(20, 128))` is typical for a patch of 128 voxels.

    Args:
        amount: What is added where `w` is 1, in the image's own units: a number or a range.
        sigma: The Gaussian's standard deviation: a number, a range from which each axis draws its own, or a dict of
            those by axis. The weight is constant along an axis that a dict leaves out.
        units: `"spacing"` reads `sigma` in the units of the pipeline's `spacing`, and `"voxels"` in voxels.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.BrightnessGradient(5, sigma=16)], axes="YX")
        >>> result = aug(np.full((32, 32), 100, np.float32))
        >>> print(f"from {result.min():.1f} to {result.max():.1f}")
        from 100.0 to 105.0
    """

    amount: Value
    sigma: PerAxis

    _effect = Pointwise("gradient", _Bump, at_zoom=_Bump.at_zoom)

    def _validate(self) -> None:
        self._require_value("amount", ANY)
        self._require_value("sigma", POSITIVE)

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        if min(ends(self.amount) or ()) < 0:
            builder.meant_to_give_signs += (step,)
        return step

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        return self._with_bump("amount", self.amount, self.sigma, builder)


@configuration
class LocalGamma(_AroundOnePlace):
    """Applies a gamma curve to one region of an image, with a smooth falloff.

    The result is `x + w * (g - x)`, where `g` is what `Gamma(gamma)` gives. The weight `w` is the randomly placed
    Gaussian of [`BrightnessGradient`][augd.BrightnessGradient], which runs from 0 to 1 over the grid.

    `LocalGamma(Split(0.3, 3), sigma=(20, 128))` is typical for a patch of 128 voxels.

    Args:
        gamma: The exponent, above 0: a number or a range. Above 1 darkens the region, and below 1 brightens it.
        sigma: The Gaussian's standard deviation: a number, a range from which each axis draws its own, or a dict of
            those by axis. The weight is constant along an axis that a dict leaves out.
        units: `"spacing"` reads `sigma` in the units of the pipeline's `spacing`, and `"voxels"` in voxels.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw and statistics.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        `Gamma(2)` would take the whole middle row from 50 to 25. Here only a part of it gets there:

        >>> image = np.repeat(np.array([[0], [50], [100]], np.float32), 32, axis=1)
        >>> aug = augd.Pipeline([augd.LocalGamma(2, sigma={"X": 8})], axes="YX")
        >>> middle = aug(image)[1]
        >>> print(f"from {middle.min():.1f} to {middle.max():.1f}")
        from 25.0 to 50.0
    """

    gamma: Value
    sigma: PerAxis

    _effect = Measured("local_gamma", _Bump, at_zoom=_Bump.at_zoom)

    def _validate(self) -> None:
        self._require_value("gamma", POSITIVE)
        self._require_value("sigma", POSITIVE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        return self._with_bump("gamma", self.gamma, self.sigma, builder)
