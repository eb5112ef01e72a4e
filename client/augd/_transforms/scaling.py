"""Intensity steps that map one range of values to another."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, NamedTuple

from augd_protocol import plan

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep
from .._planning.effects import Effect, Limits, Measured, Pointwise, as_row, groups_of, limits_around, unchanged
from .._planning.planned_array import PlannedArray
from .intensity import Drawn, Intensity
from .parameters import ANY, Value, draw, ends, is_number


def _require_to(step: "Window | Rescale") -> None:
    to = step.to
    if not (isinstance(to, tuple) and len(to) == 2 and all(map(is_number, to)) and to[0] != to[1]):
        step._fail(f"to must be two different finite numbers, such as (0, 1), not {to!r}; it is never a range")
    step._require_flags("clip")


class _Window(NamedTuple):
    low: float
    high: float
    # Only if they are not the defaults:
    to_low: float | None = None
    to_high: float | None = None
    clip: bool | None = None

    def scale(self, before: Limits) -> Limits:
        return (
            limits_around(0, 1, True)
            if self.to_high is None
            else limits_around(self.to_low or 0, self.to_high, bool(self.clip))
        )


@configuration
class Window(Intensity):
    """Maps a fixed window of values, such as a CT window in Hounsfield units, to the range from 0 to 1.

    The result is

        to[0] + (to[1] - to[0]) * (x - low) / (high - low)

    It is then clipped to `to`, unless `clip=False`. Infinite values are mapped and clipped like any other value.

    `Window(-175, 250)` is typical for abdominal CT, and `Window(-1000, 400)` for the lungs. Ranges jitter the window,
    as in `Window((-200, -150), (225, 275))`.

    Args:
        low: The lower end of the window, in the image's own units: a number or a range.
        high: The upper end, given in the same way. It must be above `low` in every draw.
        to: The two values that `low` and `high` become. They are never a range, and may decrease to invert the image.
        clip: Whether to clip the result to `to`.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> ct = np.array([[-1000, -100, 0, 100, 1200]], np.int16)
        >>> aug = augd.Pipeline([augd.Window(-100, 300)], axes="YX")
        >>> print(aug(ct).round(2))
        [[0.   0.   0.25 0.5  1.  ]]
    """

    low: Value
    high: Value
    to: Sequence[float] = field(default=(0, 1), kw_only=True)
    clip: bool = field(default=True, kw_only=True)

    _effect = Pointwise("window", _Window, at_zoom=unchanged, scale=_Window.scale)
    _effect_in_general = Pointwise("remap", _Window, at_zoom=unchanged, scale=_Window.scale)
    _rescales = True
    _fixed_by = ("low", "high")

    def _validate(self) -> None:
        self._require_value("low", ANY)
        self._require_value("high", ANY)
        if max(ends(self.low) or ()) >= min(ends(self.high) or ()):
            self._fail(f"low must be below high in every draw, and they are {self.low!r} and {self.high!r}")
        _require_to(self)

    @property
    def _chosen_effect(self) -> Effect[Any]:
        return self._effect if self.clip and self.to == (0, 1) else self._effect_in_general

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        low, high = draw(self.low, builder.rng), draw(self.high, builder.rng)
        is_usual = self._chosen_effect is self._effect
        window = _Window(low, high) if is_usual else _Window(low, high, self.to[0], self.to[1], self.clip)
        return Drawn(window, {"low": low, "high": high})


class _NewRange(NamedTuple):
    to_low: float
    to_high: float
    clip: bool
    of_percentiles: bool
    percentiles: list[float]

    def scale(self, before: Limits) -> Limits:
        return limits_around(self.to_low, self.to_high, self.clip or not self.of_percentiles)


class _BetweenPercentiles(Measured[_NewRange]):
    renews_values = False

    def read_inputs(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None) -> list[int]:
        groups, (low, high) = groups_of(image.entry, step.per), self.drawn(step)[0].percentiles
        source, target = image.on_device(), image.job.add_statistics(groups)
        image.job.stages.append(plan.Percentiles(source, target, (low, high), groups))
        return [target]

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        rows = [as_row(each._replace(percentiles=[])) if each else None for each in self.by_group(step, image.entry)]
        image.add_operation(plan.Operation(self.operation, rows, groups_of(image.entry, step.per), inputs))


@configuration
class Rescale(Intensity):
    """Maps two percentiles of an image to fixed values: min-max or percentile normalization.

    With `low, high = np.percentile(x, percentiles)`, the result is

        to[0] + (to[1] - to[0]) * (x - low) / (high - low)

    The percentiles are exact and not read from a histogram, so an outlier does not make them less precise. If the two
    are equal, `high - low` counts as 1, so a constant image becomes `to[0]`. Infinite values are left out of the
    percentiles, but are mapped and clipped like any other value.

    `Rescale((1, 99.8), per="C")` is usual for fluorescence microscopy.

    Args:
        percentiles: Two increasing numbers from 0 to 100, which are never a range. By default they are the minimum and
            the maximum.
        to: The two values that the percentiles become. They are never a range, and may decrease to invert the image.
        clip: Whether to clip the result to `to`.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own statistics.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[100, 200, 300, 400, 900]], np.uint16)
        >>> aug = augd.Pipeline([augd.Rescale(to=(0, 8))], axes="YX")
        >>> print(aug(image).round(2))
        [[0. 1. 2. 3. 8.]]
        >>> aug = augd.Pipeline([augd.Rescale((0, 50), clip=True)], axes="YX")
        >>> print(aug(image).round(2))
        [[0.  0.5 1.  1.  1. ]]
    """

    percentiles: Sequence[float] = (0, 100)
    to: Sequence[float] = (0, 1)
    clip: bool = False

    _effect = Measured("rescale", _NewRange, at_zoom=unchanged, scale=_NewRange.scale)
    _effect_of_percentiles = _BetweenPercentiles(
        "rescale_percentiles", _NewRange, operation="rescale", at_zoom=unchanged, scale=_NewRange.scale
    )
    _is_random = False
    _rescales = True
    _fixed_by = ()

    def _validate(self) -> None:
        low, high = (isinstance(self.percentiles, tuple) and ends(self.percentiles)) or (0, 0)
        if not 0 <= low < high <= 100:
            self._fail(f"percentiles must be two increasing numbers from 0 to 100, not {self.percentiles!r}")
        _require_to(self)

    @property
    def _chosen_effect(self) -> Effect[Any]:
        return self._effect if self.percentiles == (0, 100) else self._effect_of_percentiles

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        percentiles = [] if self._chosen_effect is self._effect else list(self.percentiles)
        return Drawn(_NewRange(self.to[0], self.to[1], self.clip, bool(percentiles), percentiles), {})
