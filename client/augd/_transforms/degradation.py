"""Intensity steps that imitate a worse acquisition."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._drawing.builder import DrawBuilder, Grid
from .._drawing.steps import IntensityStep
from .._geometry.box import Floats, lift
from .._planning.effects import Coarsening, GaussianFilter, Noisy, Pointwise
from .._warnings import warn
from .base import HasLengths
from .intensity import Drawn, Intensity
from .parameters import (
    ANY,
    NOT_NEGATIVE,
    POSITIVE,
    Interval,
    PerAxis,
    Sizes,
    Value,
    draw,
    draw_count,
    draw_per_axis,
    ends,
    sizes_per_axis,
)

_MOST_HOLES = 1024
_FAINT_SIGMA = 0.2  # voxels; a neighbour then has a weight of 4 in a million


@dataclass(frozen=True, repr=False, eq=False)
class _Noisy(Intensity):
    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        return dataclasses.replace(step, number=int(builder.rng.integers(2**63)))


@dataclass(frozen=True, repr=False, eq=False)
class Noise(_Noisy):
    """Adds Gaussian noise of deviation `sigma`, independent in every voxel, channel and image."""

    sigma: Value

    _effect = Noisy("noise")

    def _validate(self) -> None:
        self._require_value("sigma", NOT_NEGATIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        sigma = draw(self.sigma, builder.rng)
        return [sigma], {"sigma": sigma}


@dataclass(frozen=True, repr=False, eq=False)
class RicianNoise(_Noisy):
    """The noise of an MRI magnitude image: `sqrt((x + a) ** 2 + b ** 2)`, for Gaussian a and b.

    The result is never negative, so list it ahead of `Normalize`.

    Args:
        sigma: The deviation of a and of b, in the image's own units.

    Example: `RicianNoise((0, 0.05))` after `Rescale()`.
    """

    sigma: Value

    _effect = Noisy("rician")

    def _validate(self) -> None:
        self._require_value("sigma", NOT_NEGATIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        sigma = draw(self.sigma, builder.rng)
        return [sigma], {"sigma": sigma}


@dataclass(frozen=True, repr=False, eq=False)
class ShotNoise(_Noisy):
    """`Poisson(x * photons) / photons`: `photons` is the count for a value of 1. Negative values stay as they are."""

    photons: Value

    _effect = Noisy("shot")

    def _validate(self) -> None:
        self._require_value("photons", POSITIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        photons = draw(self.photons, builder.rng)
        return [photons], {"photons": photons}


@dataclass(frozen=True, repr=False, eq=False)
class Blur(Intensity, HasLengths):
    """A Gaussian filter, as `scipy.ndimage.gaussian_filter` with its defaults.

    `isotropic=False` draws a sigma for each axis.
    """

    sigma: PerAxis
    axes: str | None = None
    isotropic: bool = True

    _effect = GaussianFilter("blur")
    _per_axis = ("sigma",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("sigma", NOT_NEGATIVE)
        self._require_flags("isotropic")

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        grid = builder.grid
        sigmas = draw_per_axis(self.sigma, builder.rng, grid.axes, self.axes, 0, self.isotropic)
        in_voxels = self._in_voxels(sigmas, grid)
        warn_of_faint_blur(self, self.sigma, self.axes, in_voxels, grid)
        return list(lift(in_voxels, 0.0)), dict(zip(grid.axes, sigmas))


def warn_of_faint_blur(step: HasLengths, sigma: PerAxis, axes: str | None, drawn: list[float], grid: Grid) -> None:
    """Warns if not even the largest `sigma` can do anything. A sigma of 0 is taken to be meant."""
    if max(drawn) > _FAINT_SIGMA:
        return
    by_axis = sigma if isinstance(sigma, Mapping) else dict.fromkeys(axes or grid.axes, sigma)
    largest = max(step._in_voxels([max(ends(by_axis.get(axis, 0)) or ()) for axis in grid.axes], grid))
    if 0 < largest <= _FAINT_SIGMA:
        in_spacing = step.units == "spacing" and set(grid.spacing) != {1}
        fix = f"It is in the units of spacing={grid.spacing}: raise it, or write units='voxels'"
        warn(
            ("faint blur", repr(step)),
            f"A blur is too small to do anything: the sigma of {step!r} is at most {largest:.3g} voxels. "
            f"{fix if in_spacing else 'Raise it to 0.5 or more'}.",
        )


@dataclass(frozen=True, repr=False, eq=False)
class LowResolution(Intensity):
    """Shrinks to `factor` of the size by nearest, and enlarges again linearly."""

    factor: PerAxis
    axes: str | None = None

    _effect = Coarsening("coarsen")
    _per_axis = ("factor",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("factor", Interval("above 0 and at most 1", 0, 1, excludes_low=True))

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        grid = builder.grid
        factors = draw_per_axis(self.factor, builder.rng, grid.axes, self.axes, 1, together=True)
        size = tuple(max(1, round(n * factor)) for n, factor in zip(grid.shape, factors))
        return list(map(float, lift(size, 1))), {"size": size}


@dataclass(frozen=True, repr=False, eq=False)
class BiasField(Intensity):
    """Multiplies by `exp(f)`, where f is a random cubic over the grid whose largest magnitude is `amount`."""

    amount: Value
    axes: str | None = None

    _effect = Pointwise("bias")

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("amount", Interval("from 0 to 10", 0, 10))

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        grid, amount = builder.grid, draw(self.amount, builder.rng)
        varying = [n if axis in (self.axes or grid.axes) else 1 for axis, n in zip(grid.axes, grid.shape)]
        terms = _cubic_terms(lift([min(n, 17) for n in varying], 1))
        weights = builder.rng.uniform(-1, 1, len(terms)) * terms.any(axis=1)
        weights[0] = 0  # a constant would only be brightness
        weights *= amount / max(np.abs(weights @ terms).max(), 1e-12)
        return weights.tolist(), {"amount": amount}


@functools.lru_cache(maxsize=16)
def _cubic_terms(points: tuple[int, int, int]) -> Floats:
    """The 20 monomials, in the order that the plan lists them, on a lattice from -1 to 1."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) if n > 1 else np.zeros(1) for n in points), indexing="ij")
    powers = [power for power in itertools.product(range(4), repeat=3) if sum(power) < 4]
    return np.array([(z**i * y**j * x**k).ravel() for i, j, k in powers])


@dataclass(frozen=True, repr=False, eq=False)
class _Erasing(Intensity):
    value: float = dataclasses.field(default=0, kw_only=True)

    _effect = Pointwise("erase")

    def _require_holes(self) -> None:
        self._require_number("value", ANY)
        self._require_count("count", 0, _MOST_HOLES)

    def _row(self, boxes: list[tuple[list[int], list[int]]]) -> list[float]:
        return [self.value, *(end for start, stop in boxes for end in (*lift(start, 0), *lift(stop, 1)))]


@dataclass(frozen=True, repr=False, eq=False)
class Cutout(_Erasing):
    """Sets `count` boxes of `size` voxels, each anywhere inside the grid, to `value`."""

    size: Sizes
    count: int | tuple[int, int]

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")
        self._require_holes()

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        shape = np.array(builder.grid.shape)
        size = np.minimum(sizes_per_axis(self.size, builder.grid.axes, builder.grid.shape), shape)
        starts = builder.rng.integers(shape - size + 1, size=(draw_count(self.count, builder.rng), len(shape)))
        return self._row(list(zip(starts.tolist(), (starts + size).tolist()))), {"starts": starts.tolist()}


@dataclass(frozen=True, repr=False, eq=False)
class DropPlanes(_Erasing):
    """Sets `count` different planes (lines, in 2D) to `value`, across one of `axes` chosen at random."""

    count: int | tuple[int, int]
    axes: str | None = None

    def _validate(self) -> None:
        self._require_axes()
        self._require_holes()

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        grid, rng = builder.grid, builder.rng
        choices = self.axes or grid.axes
        name = choices[math.floor(rng.random() * len(choices))]
        length = grid.shape[grid.axes.index(name)]
        planes = sorted(rng.choice(length, min(draw_count(self.count, rng), length), replace=False).tolist())
        boxes = [
            (
                [plane if axis == name else 0 for axis in grid.axes],
                [plane + 1 if axis == name else n for axis, n in zip(grid.axes, grid.shape)],
            )
            for plane in planes
        ]
        return self._row(boxes), {name: planes}
