"""Parameters: a number is fixed, a pair is a uniform range, and a dict sets axes one by one."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from .._configuration import Configuration
from .._declaring import configuration


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30


def is_whole(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


@configuration
class Split(Configuration):
    """A range whose draws fall below and above `at` equally often.

    A draw first picks the side, from `low` to `at` or from `at` to `high`, and is then uniform on that side. Use it for
    a factor or an exponent, where the plain range `(0.5, 2)` would be above 1 two times out of three. nnU-Net draws its
    gamma from `Split(0.7, 1.5)`.

    It can stand wherever a `(low, high)` range can, except for whole numbers such as a `count`.

    Args:
        low: The smallest value.
        high: The largest value.
        at: The dividing value, from `low` to `high`. It is usually the value that changes nothing.

    Examples:
        Each of 4,000 channels draws a factor of its own, and half of them are darkened:

        >>> brightness = augd.Brightness(augd.Split(0.5, 2), per="C")
        >>> aug = augd.Pipeline([brightness], axes="CYX", seed=0)
        >>> factors = aug(np.ones((4000, 1, 1), np.float32))
        >>> print(f"{np.mean(factors < 1):.1f}")
        0.5
    """

    low: float
    high: float
    at: float = 1

    def _validate(self) -> None:
        if not (all(map(is_number, (self.low, self.at, self.high))) and self.low <= self.at <= self.high):
            self._fail(
                f"it needs numbers with low <= at <= high, not low={self.low!r}, at={self.at!r}, high={self.high!r}"
            )


@configuration
class LogUniform(Configuration):
    """A range whose logarithm is uniform, so that halving is as likely as doubling.

    A draw is `low * (high / low) ** u`, where `u` is uniform from 0 to 1. Use it for a scale, as in
    `Scale(LogUniform(0.5, 2))`, or for a strength that spans orders of magnitude.

    It can stand wherever a `(low, high)` range can, except for whole numbers such as a `count`.

    Args:
        low: The smallest value, above 0.
        high: The largest value.

    Examples:
        Each of 4,000 channels draws a factor of its own, and half of them are below 10:

        >>> brightness = augd.Brightness(augd.LogUniform(1, 100), per="C")
        >>> aug = augd.Pipeline([brightness], axes="CYX", seed=0)
        >>> factors = aug(np.ones((4000, 1, 1), np.float32))
        >>> print(f"{np.mean(factors < 10):.1f}")
        0.5
    """

    low: float
    high: float

    def _validate(self) -> None:
        if not (is_number(self.low) and is_number(self.high) and 0 < self.low <= self.high):
            self._fail(f"it needs numbers with 0 < low <= high, not low={self.low!r}, high={self.high!r}")


Value = float | Sequence[float] | Split | LogUniform
PerAxis = Value | Mapping[str, Value]
Sizes = int | Sequence[int] | Mapping[str, int]


class Interval(NamedTuple):
    """The values that a parameter may take."""

    description: str
    low: float = -math.inf
    high: float = math.inf
    excludes_low: bool = False

    def contains(self, number: float) -> bool:
        return self.low <= number <= self.high and not (self.excludes_low and number == self.low)


ANY = Interval("a finite number")
NOT_NEGATIVE = Interval("0 or more", 0)
POSITIVE = Interval("above 0", 0, excludes_low=True)
CHANCE = Interval("from 0 to 1", 0, 1)


def ends(value: Any) -> tuple[float, float] | None:
    """The least and greatest that a value can draw, or None if it is no value."""
    if is_number(value):
        return value, value
    if isinstance(value, Split | LogUniform):
        return value.low, value.high
    if isinstance(value, tuple) and len(value) == 2 and all(map(is_number, value)) and value[0] <= value[1]:
        return value[0], value[1]
    return None


def draw(value: Any, rng: "np.random.Generator") -> float:
    if isinstance(value, tuple):
        low, high = value
    elif isinstance(value, Split):
        low, high = (value.low, value.at) if rng.random() < 0.5 else (value.at, value.high)
    elif isinstance(value, LogUniform):
        return min(float(value.low * (value.high / value.low) ** rng.random()), value.high)
    else:
        return float(value)
    return float(low + (high - low) * rng.random())


def draw_several(value: Any, rng: "np.random.Generator", count: int) -> Any:
    """An array, from the same distribution as `draw`."""
    if isinstance(value, np.ndarray):
        return value
    low, high = ends(value) or (0, 0)
    if isinstance(value, LogUniform):
        return np.minimum(low * (high / low) ** rng.random(count), high)
    return np.interp(
        rng.random(count), (0, 0.5, 1), (low, value.at if isinstance(value, Split) else (low + high) / 2, high)
    )


def draw_count(value: Any, rng: "np.random.Generator") -> int:
    """A pair includes both of its ends."""
    return int(rng.integers(value[0], value[1] + 1)) if isinstance(value, tuple) else int(value)


def draw_per_axis(
    value: Any,
    rng: "np.random.Generator",
    spatial: str,
    limited_to: str | None,
    neutral: float,
    together: bool,
    count: int | None = None,
) -> list[Any]:
    """One number for each spatial axis, or an array of `count`.

    `together` gives all of them the same draw, unless a dict says otherwise.
    """
    pick = draw if count is None else functools.partial(draw_several, count=count)
    if isinstance(value, dict):
        return [pick(value[axis], rng) if axis in value else neutral for axis in spatial]
    if together:
        value = pick(value, rng)
        if limited_to is None:
            return [value] * len(spatial)
    return [pick(value, rng) if axis in (limited_to or spatial) else neutral for axis in spatial]


def sizes_per_axis(value: Any, spatial: str, unchanged: Sequence[Any]) -> tuple[Any, ...]:
    if isinstance(value, dict):
        return tuple(value.get(axis, old) for axis, old in zip(spatial, unchanged))
    return value if isinstance(value, tuple) else (value,) * len(spatial)
