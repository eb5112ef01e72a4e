"""Intensity steps that map values. None of them assumes a range."""

from dataclasses import dataclass

from .._drawing.builder import DrawBuilder
from .._planning.effects import Effect, Measured, MeasuredThenRestored, Pointwise
from .intensity import Drawn, Intensity
from .parameters import ANY, NOT_NEGATIVE, POSITIVE, Value, draw, draw_count, ends
from .scaling import Normalize as Normalize  # pickles of released users' own classes look for these two here
from .scaling import Window as Window

_MOST_POINTS = 1024


@dataclass(frozen=True, repr=False, eq=False)
class Brightness(Intensity):
    """`x * factor + offset`."""

    factor: Value = 1
    offset: Value = 0

    _effect = Pointwise("linear")

    def _validate(self) -> None:
        self._require_value("factor", ANY)
        self._require_value("offset", ANY)

    @property
    def _rescales(self) -> bool:
        """As a factor of 1 / 255 does, and a jitter does not."""
        low, high = ends(self.factor) or (1, 1)
        return high <= 0.1 or low >= 10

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
class HistogramShift(Intensity):
    """Maps values through a random rising curve, which is straight between its points and keeps minimum and maximum.

    The points are evenly spaced from the image's minimum to its maximum. Going upwards, each takes a height that is
    uniform between the new height of the one below and the old height of the one above.

    Args:
        points: How many there are, with the two ends: a whole number, or a range that includes both ends.
            Fewer give stronger changes.

    Example: `HistogramShift((5, 10))`.
    """

    points: int | tuple[int, int]

    _effect = Measured("curve")

    def _validate(self) -> None:
        self._require_count("points", 3, _MOST_POINTS)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        spans, heights = draw_count(self.points, builder.rng) - 1, [0.0]
        for point in range(1, spans):
            heights.append(draw((heights[-1], (point + 1) / spans), builder.rng))
        return [*heights, 1.0], {"heights": [*heights, 1.0]}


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
