"""Intensity steps that map values. None of them assumes a range."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from augd_protocol import plan

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, V
from .._planning.effects import Effect, Limits, Measured, Pointwise, groups_of, rows_for, unchanged
from .._planning.planned_array import PlannedArray, SameScale, Stretched
from .._samples.entries import ArrayEntry
from .intensity import Drawn, Intensity
from .parameters import ANY, NOT_NEGATIVE, POSITIVE, Value, draw, draw_count, ends, is_number

_MOST_POINTS = 1024
_SMALL = 10  # the values of a normalized image
_IS_CONSTANT = 1  # as a step's `number`


class _Line(NamedTuple):
    factor: float
    offset: float

    def scale(self, before: Limits) -> Limits:
        """A jitter leaves the scale as it is, and a factor of 1 / 255 brings values to about 1."""
        if before is None:
            return (self.offset - _SMALL, self.offset + _SMALL) if 0 < self.factor < 0.01 else None
        # The limits lie 1 beyond the values, on either scale.
        low, high = sorted(end * self.factor + self.offset for end in (before[0] + 1, before[1] - 1))
        low, high = low - 1, high + 1
        if not 0.1 < abs(self.factor) < 10:
            return low, high
        # A fill that suited the old scale is near enough to the new one if the line is mild, or the fill is small.
        kind, kept = (SameScale, math.inf) if self.is_mild else (Stretched, _SMALL + 1)
        return kind(min(low, max(before[0], -kept)), max(high, min(before[1], kept)))

    @property
    def is_mild(self) -> bool:
        return 0.5 < self.factor < 2 and abs(self.offset) <= _SMALL

    def first_scale(self) -> Limits:
        """Of an image whose range is unknown. It is taken to have small values on one side of the line."""
        if self.is_mild:
            return None
        if abs(self.factor) <= 0.1:
            return self.offset - _SMALL, self.offset + _SMALL
        if abs(self.factor) < 10:
            return SameScale(-_SMALL, _SMALL)
        small = 0, self.offset, self.offset + self.factor  # of 0 and 1
        return min(small) - _SMALL, max(small) + _SMALL


class _Brightening(Pointwise[_Line]):
    def limits_after(self, step: IntensityStep, before: Limits) -> Limits:
        """Only a constant line moves the limits, or each draw of a jitter would judge a fill anew."""
        limits = super().limits_after(step, before)
        if step.number == _IS_CONSTANT:
            return limits or self.drawn(step)[0].first_scale()
        return None if isinstance(limits, SameScale) else limits


@configuration
class Brightness(Intensity):
    """Multiplies an image by a factor and adds an offset.

    The result is `x * factor + offset`, and nothing is clipped. Typical values for a normalized image are
    `Brightness((0.75, 1.25))` or `Brightness(offset=(-0.1, 0.1))`. `Brightness(1 / 255)` brings an 8-bit image to the
    range from 0 to 1.

    Args:
        factor: The multiplier: a number or a range.
        offset: What is then added, in the image's own units: a number or a range.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[0, 100, 200]], np.uint8)
        >>> aug = augd.Pipeline([augd.Brightness(2, offset=10)], axes="YX")
        >>> print(aug(image))
        [[ 10. 210. 410.]]
    """

    factor: Value = 1
    offset: Value = 0

    _effect = _Brightening("linear", _Line, at_zoom=unchanged, scale=_Line.scale)
    _fixed_by = ("factor", "offset")

    def _validate(self) -> None:
        self._require_value("factor", ANY)
        self._require_value("offset", ANY)

    @property
    def _rescales(self) -> bool:
        """As a factor of 1 / 255 does, and a jitter does not."""
        low, high = ends(self.factor) or (1, 1)
        return high <= 0.1 or low >= 10

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        step.number = _IS_CONSTANT if is_number(self.factor) and is_number(self.offset) else 0
        return step

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        return Drawn(_Line(draw(self.factor, builder.rng), draw(self.offset, builder.rng)))


class _Stretch(NamedTuple):
    factor: float
    keep_range: bool


@configuration
class Contrast(Intensity):
    """Stretches or shrinks the differences between an image's values and its mean.

    The result is `mean + factor * (x - mean)`. A typical factor is `(0.75, 1.25)`.

    Args:
        factor: A number or a range, 0 or more. Above 1 raises the contrast, and 0 gives a constant image.
        keep_range: Whether to clip the result to the minimum and maximum that the image had.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw and statistics.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[30, 40, 60, 70]], np.float32)
        >>> aug = augd.Pipeline([augd.Contrast(1.5)], axes="YX")
        >>> print(aug(image).round(2))
        [[20. 35. 65. 80.]]
        >>> aug = augd.Pipeline([augd.Contrast(1.5, keep_range=True)], axes="YX")
        >>> print(aug(image).round(2))
        [[30. 35. 65. 70.]]
    """

    factor: Value
    keep_range: bool = False

    _effect = Measured("contrast", _Stretch, at_zoom=unchanged)

    def _validate(self) -> None:
        self._require_value("factor", NOT_NEGATIVE)
        self._require_flags("keep_range")

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        if max(ends(self.factor) or ()) > 1 and not self.keep_range:
            builder.meant_to_give_signs += (step,)
        return step

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        factor = draw(self.factor, builder.rng)
        return Drawn(_Stretch(factor, self.keep_range), {"factor": factor})


class _Power(NamedTuple):
    gamma: float
    invert: bool


class _MeasuredThenRestored(Measured[V]):
    """After the operation, the image is given back the mean and deviation that it had."""

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        super().emit(step, image, reference, inputs)
        groups = groups_of(image.entry, step.per)
        blank = plan.Operation("restore", [], groups, [image.statistics(groups), *inputs])
        image.add_operation(image.renewed_by(_where_changed, _where_changed(blank, step, image.entry)))


def _where_changed(operation: plan.Operation, step: IntensityStep, entry: ArrayEntry) -> plan.Operation:
    return replace(operation, rows=[None if row is None else [] for row in rows_for(step, entry)])


@configuration
class Gamma(Intensity):
    """Applies a gamma curve between an image's own minimum and maximum.

    With `low` and `high` as the minimum and the maximum, the result is

        low + (high - low) * ((x - low) / (high - low)) ** gamma

    Both ends stay where they are, so it works on any scale, and on negative values too. A typical exponent is
    `Split(0.7, 1.5)`, which brightens as often as it darkens.

    Args:
        gamma: The exponent, above 0: a number or a range. Above 1 darkens the image, and below 1 brightens it.
        invert: Whether to apply the curve to `-x` and negate the result, so that the curve starts from the maximum.
        keep_stats: Whether to then scale and offset the result to the mean and standard deviation that the image had.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw and statistics.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[100, 110, 150, 200]], np.float32)
        >>> aug = augd.Pipeline([augd.Gamma(2)], axes="YX")
        >>> print(aug(image).round(1))
        [[100. 101. 125. 200.]]
        >>> aug = augd.Pipeline([augd.Gamma(2, invert=True)], axes="YX")
        >>> print(aug(image).round(1))
        [[100. 119. 175. 200.]]
    """

    gamma: Value
    invert: bool = False
    keep_stats: bool = False

    _effect = Measured("gamma", _Power, at_zoom=unchanged)
    _effect_keeping_stats = _MeasuredThenRestored(
        "gamma_keeping_statistics", _Power, operation="gamma", at_zoom=unchanged
    )

    def _validate(self) -> None:
        self._require_value("gamma", POSITIVE)
        self._require_flags("invert", "keep_stats")

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        gamma = draw(self.gamma, builder.rng)
        return Drawn(_Power(gamma, self.invert), {"gamma": gamma})

    @property
    def _chosen_effect(self) -> Effect[_Power]:
        return self._effect_keeping_stats if self.keep_stats else self._effect


class _Curve(NamedTuple):
    heights: list[float]


@configuration
class HistogramShift(Intensity):
    """Maps an image's values through a random increasing curve.

    The curve is piecewise linear, as in `np.interp(x, old, new)`. `old` holds `points` evenly spaced values from the
    image's minimum to its maximum, both of which stay where they are. Going upwards, each `new[i]` between them is
    drawn uniformly from `new[i - 1]` to `old[i + 1]`.

    The order of the values is kept, while the contrast between tissues changes, as it does between scanners.
    `HistogramShift((5, 10))` is typical.

    Args:
        points: The number of points on the curve, counting its two ends, from 3 to 1,024. Fewer points give stronger
            changes. A pair draws a whole number, with both ends included.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw and statistics.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> ramp = np.arange(101, dtype=np.float32).reshape(1, 101)
        >>> aug = augd.Pipeline([augd.HistogramShift(5)], axes="YX", seed=0)
        >>> result = aug(ramp)[0].round(2)
        >>> print(f"from {result[0]} to {result[-1]}")
        from 0.0 to 100.0
        >>> print("in order:", (np.diff(result) >= 0).all())
        in order: True
        >>> print("changed:", (result != ramp).any())
        changed: True
    """

    points: int | tuple[int, int]

    _effect = Measured("curve", _Curve, at_zoom=unchanged)

    def _validate(self) -> None:
        self._require_count("points", 3, _MOST_POINTS)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        spans, heights = draw_count(self.points, builder.rng) - 1, [0.0]
        for point in range(1, spans):
            heights.append(draw((heights[-1], (point + 1) / spans), builder.rng))
        return Drawn(_Curve([*heights, 1.0]))


class _Limits(NamedTuple):
    low: float
    high: float

    def scale(self, before: Limits) -> Limits:
        low, high = before or (-math.inf, math.inf)
        return SameScale(max(low, self.low - 1), min(high, self.high + 1))


@configuration
class Clip(Intensity):
    """Limits values to an interval, as `np.clip` does.

    The result is `min(max(x, low), high)`, so infinite values are clipped, and NaN stays NaN. Unlike `Window`, it
    leaves the values on their own scale. `Clip(-1000, 400)` keeps a CT between air and bone, and `Clip(0, 1)` brings a
    rescaled image back into range after noise.

    Args:
        low: The lower limit, in the image's own units: a number or a range.
        high: The upper limit, given in the same way. It must be at least `low` in every draw.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> ct = np.array([[-3024, -50, 40, 1900]], np.int16)
        >>> aug = augd.Pipeline([augd.Clip(-1000, 400)], axes="YX")
        >>> print(aug(ct))
        [[-1000.   -50.    40.   400.]]
    """

    low: Value
    high: Value

    _effect = Pointwise("clip", _Limits, at_zoom=unchanged, scale=_Limits.scale)
    _fixed_by = ("low", "high")

    def _validate(self) -> None:
        self._require_value("low", ANY)
        self._require_value("high", ANY)
        if max(ends(self.low) or ()) > min(ends(self.high) or ()):
            self._fail(f"low must be at most high in every draw, and they are {self.low!r} and {self.high!r}")

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        return Drawn(_Limits(draw(self.low, builder.rng), draw(self.high, builder.rng)))
