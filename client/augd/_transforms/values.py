"""Intensity steps that map values. None of them assumes a range."""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass

from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep
from .._planning.effects import Effect, Measured, MeasuredThenRestored, Pointwise
from .intensity import Drawn, Intensity
from .parameters import ANY, NOT_NEGATIVE, POSITIVE, Value, draw, ends


@dataclass(frozen=True, repr=False, eq=False)
class Brightness(Intensity):
    """`x * factor + offset`."""

    factor: Value = 1
    offset: Value = 0

    _effect = Pointwise("linear")

    def _validate(self) -> None:
        self._require_value("factor", ANY)
        self._require_value("offset", ANY)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        factor, offset = draw(self.factor, builder.rng), draw(self.offset, builder.rng)
        return [factor, offset], {"factor": factor, "offset": offset}


@dataclass(frozen=True, repr=False, eq=False)
class Contrast(Intensity):
    """`mean + (x - mean) * factor`, clipped to the image's former range if `keep_range`."""

    factor: Value
    keep_range: bool = False

    _effect = Measured("contrast")

    def _validate(self) -> None:
        self._require_value("factor", NOT_NEGATIVE)
        self._require_flags("keep_range")

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        factor = draw(self.factor, builder.rng)
        return [factor, float(self.keep_range)], {"factor": factor}


@dataclass(frozen=True, repr=False, eq=False)
class Gamma(Intensity):
    """`min + range * ((x - min) / range) ** gamma`, on the image's own minimum and range.

    `invert` does so on the negated image. `keep_stats` then restores the mean and deviation.
    """

    gamma: Value
    invert: bool = False
    keep_stats: bool = False

    _effect = Measured("gamma")
    _effect_keeping_stats = MeasuredThenRestored("gamma_keeping_statistics", operation="gamma")

    def _validate(self) -> None:
        self._require_value("gamma", POSITIVE)
        self._require_flags("invert", "keep_stats")

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        gamma = draw(self.gamma, builder.rng)
        return [gamma, float(self.invert)], {"gamma": gamma}

    @property
    def _chosen_effect(self) -> Effect:
        return self._effect_keeping_stats if self.keep_stats else self._effect


@dataclass(frozen=True, repr=False, eq=False)
class Normalize(Intensity):
    """`(x - mean) / deviation`, by each image's own statistics or by those of the entry `reference`.

    A deviation of 0 counts as 1, so a constant image becomes 0.
    """

    reference: Hashable | None = None

    _effect = Measured("standardize")
    _is_random = False

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        return [], {} if self.reference is None else {"reference": self.reference}

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        return dataclasses.replace(step, reference=self.reference)


@dataclass(frozen=True, repr=False, eq=False)
class Window(Intensity):
    """Clips to `low`..`high`, and maps that to 0..1."""

    low: Value
    high: Value

    _effect = Pointwise("window")

    def _validate(self) -> None:
        self._require_value("low", ANY)
        self._require_value("high", ANY)
        if max(ends(self.low) or ()) >= min(ends(self.high) or ()):
            self._fail(f"low must be below high in every draw, and they are {self.low!r} and {self.high!r}")

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        low, high = draw(self.low, builder.rng), draw(self.high, builder.rng)
        return [low, high], {"low": low, "high": high}


@dataclass(frozen=True, repr=False, eq=False)
class Clip(Intensity):
    """`min(max(x, low), high)`, in the image's own units. NaN stays NaN.

    Example: `Clip(-1000, 400)` keeps a CT between air and bone.
    """

    low: Value
    high: Value

    _effect = Pointwise("clip")

    def _validate(self) -> None:
        self._require_value("low", ANY)
        self._require_value("high", ANY)
        if max(ends(self.low) or ()) > min(ends(self.high) or ()):
            self._fail(f"low must be at most high in every draw, and they are {self.low!r} and {self.high!r}")

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        low, high = draw(self.low, builder.rng), draw(self.high, builder.rng)
        return [low, high], {"low": low, "high": high}
