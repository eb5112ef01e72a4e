"""Intensity transforms that imitate a worse acquisition: blur, low resolution and bias fields."""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from augd_protocol import plan

from .._declaring import configuration
from .._drawing.builder import DrawBuilder, Grid
from .._drawing.steps import IntensityStep, Three
from .._geometry.box import Box, Floats, Triple, lift
from .._planning.averages import thicken
from .._planning.effects import Effect, Pointwise, ZoomedGrid, groups_of
from .._planning.filters import Blurring
from .._planning.planned_array import PlannedArray
from .._samples.entries import ArrayEntry
from .._warning import warn
from .base import HasLengths
from .intensity import Drawn, Intensity
from .parameters import NOT_NEGATIVE, Interval, PerAxis, Value, draw, draw_per_axis, ends

_FAINT_SIGMA = 0.2  # voxels; a neighbour then has a weight of 4 in a million
_CUBIC_POWERS = [powers for powers in itertools.product(range(4), repeat=3) if sum(powers) < 4]


class _Gaussian(NamedTuple):
    sigmas: Three

    def at_zoom(self, grid: ZoomedGrid) -> "_Gaussian":
        return _Gaussian([sigma * factor for sigma, factor in zip(self.sigmas, grid.zoom)])


@configuration
class Blur(Intensity, HasLengths):
    """Blurs an image with a Gaussian filter.

    The result is that of `scipy.ndimage.gaussian_filter` with its defaults. The filter is cut off at 4 sigmas, and the
    image is reflected at its edges, whatever the pipeline's `border`. A NaN or an infinity spreads to its neighbours.

    A sigma of 0.5 to 1.5 voxels is typical, and the most is 1,000. If no draw can exceed 0.2 voxels, the blur would do
    nothing, and you get a warning. That usually means that `sigma` was meant in voxels, but is read in the units of
    `spacing`.

    Args:
        sigma: The Gaussian's standard deviation: a number, a range, or a dict of those by axis.
        axes: The axes to blur along. By default they are all spatial axes.
        isotropic: Whether all axes share one draw. With `False`, or with a dict, each axis draws its own sigma.
        units: `"spacing"` reads `sigma` in the units of the pipeline's `spacing`, and `"voxels"` in voxels.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[0, 0, 0, 100, 0, 0, 0]], np.float32)
        >>> aug = augd.Pipeline([augd.Blur(1)], axes="YX")
        >>> print(aug(image).round())
        [[ 0.  5. 24. 40. 24.  5.  0.]]
    """

    sigma: PerAxis
    axes: str | None = None
    isotropic: bool = True

    _effect = Blurring("blur", _Gaussian, at_zoom=_Gaussian.at_zoom)
    _per_axis = ("sigma",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("sigma", NOT_NEGATIVE)
        self._require_flags("isotropic")

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        grid = builder.grid
        sigmas = draw_per_axis(self.sigma, builder.rng, grid.axes, self.axes, 0, self.isotropic)
        in_voxels = self._in_voxels(sigmas, grid)
        warn_of_faint_blur(self, self.sigma, self.axes, in_voxels, grid)
        return Drawn(_Gaussian(lift(in_voxels, 0.0)), dict(zip(grid.axes, sigmas)))


def warn_of_faint_blur(step: HasLengths, sigma: PerAxis, axes: str | None, drawn: list[float], grid: Grid) -> None:
    """Warns if not even the largest `sigma` can do anything. A sigma of 0 is taken to be meant."""
    if max(drawn) > _FAINT_SIGMA:
        return
    by_axis = sigma if isinstance(sigma, Mapping) else dict.fromkeys(axes or grid.axes, sigma)
    largest = max(step._in_voxels([max(ends(by_axis.get(axis, 0)) or ()) for axis in grid.axes], grid))
    if 0 < largest <= _FAINT_SIGMA:
        in_spacing = step.units == "spacing" and set(grid.spacing) != {1}
        fix = "It is in the units of `spacing`: raise it, or write units='voxels'"
        warn(
            f"A blur is too small to do anything: the sigma of {step!r} is at most {_FAINT_SIGMA} voxels. "
            f"{fix if in_spacing else 'Raise it to 0.5 or more'}.",
        )


class _CoarseGrid(NamedTuple):
    shape: Three

    def at_zoom(self, grid: ZoomedGrid) -> "_CoarseGrid":
        return _CoarseGrid(
            [own if size == n else min(size, own) for size, n, own in zip(self.shape, grid.plain, grid.shape)]
        )


class _Coarsening(Effect[_CoarseGrid]):
    renews_values = True

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        coarsest = map(min, zip(*(each.shape for each in self.drawn(step))))
        return box.grown([math.ceil(n / size) + 1 for n, size in zip(grid, coarsest)]).clipped(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        image.require_addressable()
        blank = plan.Coarsen(
            *image.advance("float32"), [], image.shape, image.box.start, groups_of(image.entry, step.per)
        )
        image.job.stages.append(image.renewed_by(self._with_values, self._with_values(blank, step, image.entry)))

    def _with_values(self, stage: plan.Coarsen, step: IntensityStep, entry: ArrayEntry) -> plan.Coarsen:
        grids = self.by_group(step, entry)
        return replace(stage, sizes=[lift(list(map(int, each.shape)), 1) if each else stage.frame for each in grids])


class _Thickening(Effect[_CoarseGrid]):
    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        coarsest = map(min, zip(*(each.shape for each in self.drawn(step))))
        return box.grown([math.ceil(1.5 * n / size) * (size < n) for n, size in zip(grid, coarsest)]).clipped(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        sizes = [each.shape if each else image.shape for each in self.by_group(step, image.entry)]
        thicken(image, sizes, groups_of(image.entry, step.per))


@configuration
class LowResolution(Intensity):
    """Imitates a scan of lower resolution, by downsampling an image and upsampling it again.

    An axis of `n` voxels is reduced to `round(n * factor)` voxels, and at least one, by nearest-neighbour sampling. It
    is then enlarged to `n` voxels by linear interpolation. So the shape stays the same, and labels keep their detail. A
    NaN or an infinity can spread to its neighbours.

    nnU-Net uses `LowResolution((0.5, 1))`. `LowResolution((0.2, 0.5), axes="Z", average=True)` imitates thick
    slices.

    Args:
        factor: The fraction of the voxels to keep along each axis, above 0 and at most 1: a number, a range from which
            all axes share one draw, or a dict of those by axis.
        axes: The axes that lose resolution. By default they are all spatial axes.
        average: Whether each coarse voxel is the mean of all that it covers, as in a scanner, in place of the nearest
            voxel. Thin structures then fade, and neither vanish nor keep their contrast.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> edge = np.array([[0, 0, 0, 0, 8, 8, 8, 8]], np.float32)
        >>> aug = augd.Pipeline([augd.LowResolution(0.5)], axes="YX")
        >>> print(aug(edge).round(2))
        [[0. 0. 0. 2. 6. 8. 8. 8.]]
    """

    factor: PerAxis
    axes: str | None = None
    average: bool = field(default=False, kw_only=True)

    _effect = _Coarsening("coarsen", _CoarseGrid, at_zoom=_CoarseGrid.at_zoom, undershoots=True)
    _averaging = _Thickening("thicken", _CoarseGrid, at_zoom=_CoarseGrid.at_zoom)
    _per_axis = ("factor",)

    @property
    def _chosen_effect(self) -> Effect[_CoarseGrid]:
        return self._averaging if self.average else self._effect

    def _validate(self) -> None:
        self._require_flags("average")
        self._require_axes()
        self._require_value("factor", Interval("above 0 and at most 1", 0, 1, excludes_low=True))

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        grid = builder.grid
        factors = draw_per_axis(self.factor, builder.rng, grid.axes, self.axes, 1, together=True)
        size = tuple(max(1, round(n * factor)) for n, factor in zip(grid.shape, factors))
        return Drawn(_CoarseGrid(lift(size, 1)), {"size": size})


class _Cubic(NamedTuple):
    weights: list[float]  # of `_CUBIC_POWERS`

    def at_zoom(self, grid: ZoomedGrid) -> "_Cubic":
        """Each grid's coordinates run from -1 to 1 between the centres of its own outermost voxels."""
        spans = [(own - 1) / factor / (n - 1) if n > 1 else 0 for factor, n, own in zip(*grid)]
        return _Cubic(
            [weight * math.prod(map(pow, spans, powers)) for weight, powers in zip(self.weights, _CUBIC_POWERS)]
        )


@configuration
class BiasField(Intensity):
    """Multiplies an image by a smooth random field, like the bias field of MRI or uneven illumination.

    The result is `x * exp(f)`. Here `f` is a random cubic polynomial of the position, which is 0 at the centre of the
    grid. It is scaled so that its largest magnitude is `amount`, measured at up to 17 points along each axis.

    It multiplies, so list it ahead of `Normalize`, while 0 still means no signal. `BiasField((0, 0.3))` is typical, and
    multiplies values by 0.74 to 1.35 at most.

    Args:
        amount: The largest magnitude of `f`, from 0 to 10: a number or a range.
        axes: The axes along which the field varies. By default they are all spatial axes.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.BiasField(0.3)], axes="YX")
        >>> field = aug(np.ones((17, 17), np.float32))
        >>> print(f"factor at the centre: {field[8, 8]:.2f}")
        factor at the centre: 1.00
        >>> print(f"largest magnitude of f: {np.abs(np.log(field)).max():.2f}")
        largest magnitude of f: 0.30
    """

    amount: Value
    axes: str | None = None

    _effect = Pointwise("bias", _Cubic, at_zoom=_Cubic.at_zoom)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("amount", Interval("from 0 to 10", 0, 10))

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        grid, amount = builder.grid, draw(self.amount, builder.rng)
        varying = [n if axis in (self.axes or grid.axes) else 1 for axis, n in zip(grid.axes, grid.shape)]
        terms = _cubic_terms(lift([min(n, 17) for n in varying], 1))
        weights = builder.rng.uniform(-1, 1, len(terms)) * terms.any(axis=1)
        weights[0] = 0  # a constant would only be brightness
        weights *= amount / max(np.abs(np.einsum("t,tp->p", weights, terms)).max(), 1e-12)
        return Drawn(_Cubic(weights.tolist()), {"amount": amount})


@functools.lru_cache(maxsize=16)
def _cubic_terms(points: tuple[int, int, int]) -> Floats:
    """The 20 monomials, in the order that the plan lists them, on a lattice from -1 to 1."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) if n > 1 else np.zeros(1) for n in points), indexing="ij")
    return np.array([(z**i * y**j * x**k).ravel() for i, j, k in _CUBIC_POWERS])
