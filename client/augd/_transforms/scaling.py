"""Intensity steps that put values on a new scale."""

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep
from .._planning.effects import Effect, Measured, Pointwise
from .._planning.scaling import Percentiles, Standardizing
from .intensity import Drawn, Intensity
from .parameters import ANY, Value, draw, ends, is_number

_STANDARDIZING = {
    (effect_for, given): Standardizing(effect_for, given)
    for effect_for in ("all", "nonzero", "inside")
    for given in (False, True)
    if given or effect_for != "all"
}
_LEAST_STD = 1e-30


@dataclass(frozen=True, repr=False, eq=False)
class Normalize(Intensity):
    """`(x - mean) / deviation`, by each image's own statistics unless the arguments name others.

    A measured deviation of 0 counts as 1, so a constant image becomes 0.

    Args:
        reference: The key of another image, whose statistics are used.
        nonzero: Measures and changes only the voxels that are not 0.
        mask: The key of a label or image. Measures and changes only the voxels where that is above 0.
        mean, std: Given values, in the image's own units: a number, or one for each channel. They are never ranges.

    Example: `Normalize(nonzero=True, per="C")` for skull-stripped MRI.
    """

    reference: Hashable | None = None
    nonzero: bool = field(default=False, kw_only=True)
    mask: Hashable | None = field(default=None, kw_only=True)
    mean: float | Sequence[float] | None = field(default=None, kw_only=True)
    std: float | Sequence[float] | None = field(default=None, kw_only=True)

    _effect = Measured("standardize")
    _is_random = False
    _rescales = True

    def _validate(self) -> None:
        self._require_flags("nonzero")
        if self.nonzero and self.mask is not None:
            self._fail("nonzero and mask each choose the voxels: drop one of them")
        if self.mean is None and self.std is None:
            return
        if self.mean is None or self.std is None:
            self._fail("mean and std go together: add mean=0 or std=1 if that is what is meant")
        if self.reference is not None:
            self._fail("mean and std leave nothing to measure: drop them, or drop reference")
        means, stds = _listed(self.mean), _listed(self.std)
        if not (means and all(map(is_number, means))):
            self._fail(f"mean must be a finite number, or one for each channel, not {self.mean!r}")
        if not (stds and all(is_number(std) and std > _LEAST_STD for std in stds)):
            self._fail(f"std must be above 0, or one such number for each channel, not {self.std!r}")
        if len({len(means), len(stds)} - {1}) > 1:
            self._fail(f"mean has {len(means)} values and std has {len(stds)}: give one, or one for each channel")
        if self.per == "T" and len(means + stds) > 2:
            self._fail("mean and std list channels, which per='T' joins: write per='TC', or drop `per`")

    @property
    def _chosen_effect(self) -> Effect:
        region = "nonzero" if self.nonzero else "all" if self.mask is None else "inside"
        return _STANDARDIZING.get((region, self.mean is not None), self._effect)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        shown = {} if self.reference is None else {"reference": self.reference}
        if self.mean is None:
            return [], shown
        means, stds = _listed(self.mean), _listed(self.std)
        count = max(len(means), len(stds))
        return [float(value) for values in (means, stds) for value in values * (count // len(values))], shown

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        reference = self.reference if self.mask is None else (self.reference, self.mask)
        return dataclasses.replace(step, reference=reference, per=step.per or ("" if self.mean is None else "C"))


def _listed(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _require_to(step: "Window | Rescale") -> None:
    to = step.to
    if not (isinstance(to, tuple) and len(to) == 2 and all(map(is_number, to)) and to[0] != to[1]):
        step._fail(f"to must be two different finite numbers, such as (0, 1), not {to!r}; it is never a range")
    step._require_flags("clip")


@dataclass(frozen=True, repr=False, eq=False)
class Window(Intensity):
    """`to[0] + (to[1] - to[0]) * (x - low) / (high - low)`. NaN stays NaN.

    Args:
        low, high: The window, in the image's own units.
        to: What `low` and `high` become.
        clip: Whether values outside the window become its ends.

    Example: `Window(-175, 250, to=(-1, 1))` for abdominal CT.
    """

    low: Value
    high: Value
    to: Sequence[float] = field(default=(0, 1), kw_only=True)
    clip: bool = field(default=True, kw_only=True)

    _effect = Pointwise("window")
    _effect_in_general = Pointwise("remap")
    _rescales = True

    def _validate(self) -> None:
        self._require_value("low", ANY)
        self._require_value("high", ANY)
        if max(ends(self.low) or ()) >= min(ends(self.high) or ()):
            self._fail(f"low must be below high in every draw, and they are {self.low!r} and {self.high!r}")
        _require_to(self)

    @property
    def _chosen_effect(self) -> Effect:
        return self._effect if self.clip and self.to == (0, 1) else self._effect_in_general

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        low, high = draw(self.low, builder.rng), draw(self.high, builder.rng)
        rest = () if self._chosen_effect is self._effect else (*self.to, self.clip)
        return [low, high, *map(float, rest)], {"low": low, "high": high}


@dataclass(frozen=True, repr=False, eq=False)
class Rescale(Intensity):
    """`Window(low, high, to=to, clip=clip)`, where `low, high = np.percentile(image, percentiles)`.

    Voxels that are not finite are left out of the percentiles. If the two are equal, their distance counts as 1.

    Args:
        percentiles: Two numbers from 0 to 100. The default is the minimum and the maximum.
        to: What they become.
        clip: Whether values beyond them become the ends of `to`.

    Example: `Rescale((1, 99.8), per="C")` for fluorescence microscopy.
    """

    percentiles: Sequence[float] = (0, 100)
    to: Sequence[float] = (0, 1)
    clip: bool = False

    _effect = Measured("rescale")
    _effect_of_percentiles = Percentiles("rescale_percentiles", operation="rescale")
    _is_random = False
    _rescales = True

    def _validate(self) -> None:
        low, high = (isinstance(self.percentiles, tuple) and ends(self.percentiles)) or (0, 0)
        if not 0 <= low < high <= 100:
            self._fail(f"percentiles must be two rising numbers from 0 to 100, not {self.percentiles!r}")
        _require_to(self)

    @property
    def _chosen_effect(self) -> Effect:
        return self._effect if self.percentiles == (0, 100) else self._effect_of_percentiles

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        rest = (0,) if self._chosen_effect is self._effect else (1, *self.percentiles)
        return list(map(float, (*self.to, self.clip, *rest))), {}
