"""Intensity steps that act on a neighbourhood, or around one place."""

import math
from dataclasses import dataclass

from augd_protocol.plan import MAX_WINDOW

from .._drawing.builder import DrawBuilder
from .._geometry.box import lift
from .._planning.effects import Measured, Pointwise
from .._planning.neighbours import MedianFilter, Sharpening
from .base import HasLengths
from .degradation import warn_of_faint_blur
from .intensity import Drawn, Intensity
from .parameters import ANY, NOT_NEGATIVE, POSITIVE, PerAxis, Sizes, Value, draw, draw_per_axis, sizes_per_axis

_CENTRES = (-0.5, 1.5)  # in lengths of the grid
_LEAST_SIGMA = 1e-3
# A bump that falls by less over the whole grid is flat to float32.
_HIGHEST_FLOOR = 0.9999


@dataclass(frozen=True, repr=False, eq=False)
class Sharpen(Intensity, HasLengths):
    """An unsharp mask: `x + amount * (x - blurred)`, where `blurred` is what `Blur(sigma)` gives. Nothing is clipped.

    Args:
        amount: 0 changes nothing, and 1 doubles the detail.
        sigma: In the units of `spacing`, unless `units="voxels"`. A dict sets axes one by one.

    Example: `Sharpen((0.5, 2), sigma=(0.7, 1.5))`.
    """

    amount: Value
    sigma: PerAxis = 1

    _effect = Sharpening("sharpen")
    _per_axis = ("sigma",)

    def _validate(self) -> None:
        self._require_value("amount", NOT_NEGATIVE)
        self._require_value("sigma", NOT_NEGATIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        grid, amount = builder.grid, draw(self.amount, builder.rng)
        sigmas = draw_per_axis(self.sigma, builder.rng, grid.axes, None, 0, together=True)
        in_voxels = self._in_voxels(sigmas, grid)
        warn_of_faint_blur(self, self.sigma, None, in_voxels, grid)
        return [*lift(in_voxels, 0.0), amount], {"amount": amount, **dict(zip(grid.axes, sigmas))}


@dataclass(frozen=True, repr=False, eq=False)
class Median(Intensity):
    """The median of a box around each voxel, as `scipy.ndimage.median_filter(x, size)`, reflecting at the edges.

    A box of an even number of voxels gives the upper of its middle two. NaN sorts last, as in `np.sort`.

    Args:
        size: In voxels: a number, one for each axis, or a dict of axes. It is never a range. The box holds at most 729.

    Example: `OneOf([Median(3), Median(5)])`.
    """

    size: Sizes

    _effect = MedianFilter("median")
    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")
        # The pipeline's axes are not yet known, so one number stands for the fewest.
        self._check_window("YX" if isinstance(self.size, int) else "ZYX")

    def _check_axes(self, spatial: str) -> None:
        super()._check_axes(spatial)
        self._check_window(spatial)

    def _check_window(self, spatial: str) -> None:
        if (count := math.prod(self._window(spatial))) > MAX_WINDOW:
            self._fail(f"its box has {count} voxels, and the most is {MAX_WINDOW}: size=9 in a volume, 27 in a plane")

    def _window(self, spatial: str) -> tuple[int, ...]:
        return sizes_per_axis(self.size, spatial, [1] * len(spatial))

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        size = self._window(builder.grid.axes)
        return list(map(float, lift(size, 1))), {"size": size}


@dataclass(frozen=True, repr=False, eq=False)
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
        row = [drawn, *lift(peaks, 0.0), *lift(leans, 0.0), *lift(rates, 0.0), floor * (floor < _HIGHEST_FLOOR)]
        return row, {name: drawn, "centre": centre, "sigma": sigmas}


@dataclass(frozen=True, repr=False, eq=False)
class BrightnessGradient(_AroundOnePlace):
    """`x + amount * w`, where w is a Gaussian that is scaled to run from 0 to 1 over the grid.

    Its centre is uniform from half the grid's length before it to half after it, so it often lies outside.

    Args:
        amount: What is added at the peak, in the image's own units.
        sigma: In the units of `spacing`, unless `units="voxels"`. Each axis draws its own.

    Example: `BrightnessGradient((-2, 2), sigma=(20, 128))` after `Normalize()`.
    """

    amount: Value
    sigma: PerAxis

    _effect = Pointwise("gradient")

    def _validate(self) -> None:
        self._require_value("amount", ANY)
        self._require_value("sigma", POSITIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        return self._with_bump("amount", self.amount, self.sigma, builder)


@dataclass(frozen=True, repr=False, eq=False)
class LocalGamma(_AroundOnePlace):
    """`x + w * (g - x)`, where g is what `Gamma(gamma)` gives, and w is the Gaussian of `BrightnessGradient`.

    Args:
        gamma: The exponent, on the image's own minimum to maximum.
        sigma: In the units of `spacing`, unless `units="voxels"`. Each axis draws its own.

    Example: `LocalGamma(Split(0.3, 3), sigma=(20, 128))`.
    """

    gamma: Value
    sigma: PerAxis

    _effect = Measured("local_gamma")

    def _validate(self) -> None:
        self._require_value("gamma", POSITIVE)
        self._require_value("sigma", POSITIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        return self._with_bump("gamma", self.gamma, self.sigma, builder)
