"""Moves a crop until its run's whole output reads only data, whatever warps come before the crop and after it.

The output is a box, so its corners bound where a matrix takes it, and a field adds its reach around them. Moving the
crop moves those corners in a straight line, so each grid that the data has lain on allows a parallelepiped of shifts.
"""

import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from .box import Floats, Triple
from .links import Linear, Link, Within
from .placing import Allows
from .planes import Planes
from .zoom import Zoom

_ROUNDING = 1e-9
_CANDIDATES = 64
_PASSES = 8  # moving inside one grid can move out of another


class _Limits(NamedTuple):
    """A shift s is allowed if low <= linear @ s <= high."""

    linear: Floats
    low: Floats
    high: Floats

    def corrections(self, shifts: Floats) -> Floats:
        moved = shifts @ self.linear.T
        return np.linalg.solve(self.linear, (np.clip(moved, self.low, self.high) - moved).T).T.astype(np.float64)


def shift_inside(
    history: Sequence[Link],
    crop: int,
    run_starts: Container[int],
    shape: Triple,
    taps: int,
    rng: "np.random.Generator | None",
    zooms: Sequence[Zoom],
    unit: Triple,
) -> tuple[Floats, Allows]:
    """What to add to the start of the crop at that place in a builder's history, and which other shifts would do.

    Without `rng`, it is as little as possible.
    `taps` is how many voxels interpolation reads on each side. Along an axis that is too short, the patch is centred.
    The same holds on the grids of `zooms`, and the shift is a multiple of `unit` wherever there is room for one.
    """
    limits = _limits(history, crop, run_starts, shape, taps, np.array(unit, np.float64))
    for zoom in zooms:
        own_history = list(map(zoom.of_bounds, history))
        limits += _limits(own_history, crop, run_starts, zoom.of_shape(shape), taps, np.multiply(unit, zoom))
    shift = _shift_within(limits, rng)
    return shift * unit, lambda others: _misses(others / unit, limits) <= _misses(shift[None], limits) + _ROUNDING


def _shift_within(limits: list[_Limits], rng: "np.random.Generator | None") -> Floats:
    if rng is None:
        wanted = _nearest_allowed(np.zeros((1, 3)), limits)
        whole = np.floor(wanted + _ROUNDING) + np.array(list(itertools.product((0, 1), repeat=3)))
        whole = whole[np.argsort(np.square(whole - wanted).sum(axis=1), kind="stable")]
    else:
        linear, low, high = min(
            limits, key=lambda each: (each.high - each.low + 1).prod() / abs(np.linalg.det(each.linear))
        )
        spread = np.abs(linear).sum(axis=1) / 2  # so that rounding reaches the outermost shifts as often as any
        wanted = np.linalg.solve(linear, rng.uniform(low - spread, high + spread, (_CANDIDATES, 3)).T).T.astype(
            np.float64
        )
        whole = np.floor(wanted + 0.5)
    allowed = _misses(whole, limits) < _ROUNDING
    if allowed.any():
        found: Floats = whole[allowed.argmax()]
        return found
    # There is too little room for a whole number of voxels. An axis that is interpolated anyway can take a fraction.
    shift: Floats = _nearest_allowed(wanted[:1], limits)
    for axis in range(3):
        rounded = shift.copy()
        rounded[0, axis] = np.floor(shift[0, axis] + 0.5)
        if _misses(rounded, limits)[0] <= _misses(shift, limits)[0] + _ROUNDING:
            shift = rounded
    return shift.reshape(3)


def _limits(
    history: Sequence[Link], crop: int, run_starts: Container[int], shape: Triple, taps: int, unit: Floats
) -> list[_Limits]:
    """For shifts that are counted in `unit` voxels."""
    corners = np.array(list(itertools.product(*((0.0, length - 1.0) for length in shape))))
    reach, whole, linear, limits = np.zeros(3), np.eye(3), np.eye(3), []
    for place, link in reversed(list(enumerate(history))):
        if isinstance(link, Linear):
            back = link.inverted()
            corners, step = back.move(corners), back.matrix[:3, :3]
            reach, whole, linear = np.abs(step) @ reach, step @ whole, step @ linear if place < crop else linear
        elif isinstance(link, Planes):
            reach = reach + link.reach_over(corners)
        elif not isinstance(link, Within):
            reach = reach + link.bound((0, 0, 0), (0, 0, 0))[1]
        elif place < crop:
            is_exact = _is_unit(whole) & _is_unit(linear) & (reach == 0) & _is_whole(corners).all(axis=0)
            # The device's positions are in float32, and a little beyond an edge is already a blend with fill.
            margin = np.where(is_exact, 0, taps - 1 + 0.01) if place in run_starts else np.zeros(3)
            low = margin + reach - corners.min(axis=0)
            high = np.array(link.shape) - 1 - margin - reach - corners.max(axis=0)
            stride = np.abs(linear) @ unit
            middle = np.where(is_exact, np.floor((low + high) / 2 / stride + _ROUNDING) * stride, (low + high) / 2)
            is_short = low > high + _ROUNDING
            limits.append(_Limits(linear * unit, np.where(is_short, middle, low), np.where(is_short, middle, high)))
            if place in run_starts:
                reach = reach + np.where(is_exact, 0, taps)
    return limits


def _is_whole(values: Floats) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
    return np.less(np.abs(values - values.round()), _ROUNDING)


def _is_unit(matrix: Floats) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
    """For each row, whether it only picks one axis, perhaps reversed."""
    return np.array([_is_whole(row).all() and np.abs(row).sum().round() == 1 for row in matrix])


def _nearest_allowed(shifts: Floats, limits: list[_Limits]) -> Floats:
    for each in limits * (_PASSES if len(limits) > 1 else 1):
        shifts = shifts + each.corrections(shifts)
    return shifts


def _misses(shifts: Floats, limits: list[_Limits]) -> Floats:
    misses: Floats = np.sum([np.abs(each.corrections(shifts)).sum(axis=1) for each in limits], axis=0)
    return misses
