"""Draws an elastic field of a given size that does not fold, and measures fields on lattices."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import links
from .box import Floats, Triple
from .links import Singles, Spline, knot_scale

_AXES = (-3, -2, -1)  # which also index an image's two components
_POINTS_PER_SPAN = 5
# Between lattice points a field exceeds them by at most this share of its largest control point.
_LATTICE_SLACK = 3 * 4 / (8 * _POINTS_PER_SPAN**2)
# No direction may be squeezed by more than this. The rest is room for what the lattice misses.
_MOST_SQUEEZE = 0.88
_LARGEST_AMOUNT = 1e6  # voxels
_WORTH_STACKING = 2**11  # lattice points, below which NumPy's calls cost more than their work
_HALF = np.array(0.5, np.float32)


class _Lattice(NamedTuple):
    """Where a field over one grid is measured: its values, and its derivative along each of `axes`."""

    counts: tuple[int, ...]
    scale: tuple[float, float, float]
    axes: list[int]  # along which the field varies, counted from the end
    bases: list[list[Singles]]  # for the values and then each derivative, stacked where they have the same points
    is_fine: bool  # whether the values have those points too, being no finer than the voxels
    hull: list[list[Singles]]  # for each derivative's Bézier points, which are fewer. Empty if all is in one stack


@functools.lru_cache(maxsize=64)
def _lattice(shape: Triple, knots: Triple) -> _Lattice:
    counts = tuple(1 if min(k, n) == 1 else min(k, n) + 2 for k, n in zip(knots, shape))
    points = [1 if count == 1 else _POINTS_PER_SPAN * (count - 3) + 1 for count in counts]
    bases = [links.lattice(count, p) for count, p in zip(counts, points)]
    axes = [axis for axis in _AXES if counts[axis] > 1]
    values = [links.lattice(count, min(p, n))[0] for count, p, n in zip(counts, points, shape)]
    fields = [values, *([bases[axis][axis == by] for axis in _AXES] for by in axes)]
    is_fine = all(p <= n for p, n in zip(points, shape))
    groups = [fields] if is_fine and math.prod(points) <= _WORTH_STACKING else [[field] for field in fields]
    hull = _hull(counts, axes) if len(groups) > 1 and len(axes) > 1 else []
    return _Lattice(counts, knot_scale(counts, shape), axes, list(map(links.stacked, groups)), is_fine, hull)


def _hull(counts: tuple[int, ...], axes: list[int]) -> list[list[Singles]]:
    bezier = [list(map(_to_bezier, links.lattice(count, max(3 * count - 8, 1)))) for count in counts]
    return [links.stacked([[bezier[axis][axis == by] for axis in _AXES]]) for by in axes]


def _to_bezier(basis: Singles) -> Singles:
    """From a cubic's values at the thirds of each span, to the points that it is a weighted mean of."""
    points = basis.copy()
    first, second, third, last = basis[:-1:3], basis[1::3], basis[2::3], basis[3::3]
    points[1::3] = (18 * second - 9 * third - 5 * first + 2 * last) / 6
    points[2::3] = (18 * third - 9 * second - 5 * last + 2 * first) / 6
    return points


def draw_spline(
    rng: "np.random.Generator", shape: Triple, knots: Triple, amounts: Sequence[float]
) -> tuple[Spline, list[float]]:
    """A field whose largest movement along each axis is `amounts` voxels, and the share of that which it kept.

    An axis with one knot is one along which the field does not vary.
    """
    counts, scale, axes, bases, is_fine, hull = _lattice(shape, knots)
    control = rng.random((3, *counts), np.float32)
    control -= _HALF
    moving = control if shape[0] > 1 else control[1:]
    (_, *slopes), (peaks, *steepest) = _measure(moving, [bases[0], *hull] if hull else bases)
    gains, kept, reach = [0.0] * 3, [1.0] * 3, [0.0] * 3
    for axis in _AXES:
        if shape[axis] > 1:
            gains[axis] = min(amounts[axis], _LARGEST_AMOUNT) / max(peaks[axis], 1e-6)

    in_knots = [gains[axis] * scale[axis] for axis in axes]
    if _may_fold(steepest, axes, in_knots) and not _squeeze_is_within_limit(_scaled(slopes, axes, in_knots)):
        # Every Jacobian is a mean of the hull's, so that clears a field. Only the lattice says how far one must shrink.
        slopes = _measure(moving, bases[1:])[0] if hull else slopes
        for axis, share in zip(axes, _unfolding_shares(_scaled(slopes, axes, in_knots))):
            kept[axis], gains[axis] = share, gains[axis] * share
    control *= np.array(gains, np.float32).reshape(3, 1, 1, 1)
    for axis in _AXES[-len(moving) :]:
        reach[axis] = gains[axis] * (peaks[axis] + _LATTICE_SLACK / 2 if is_fine else 0.5)
    return Spline(control, shape, np.array(reach)), kept


class RoughSpline(Spline):
    """For quick estimates from many points: each takes the field at a lattice's nearest point."""

    def move(self, points: Floats) -> Floats:
        z, y, x = _values_lattice(self.control.shape[1:])
        field, counts = links.on_lattices(self.control, z, y, x)[0], (z.shape[-2], y.shape[-2], x.shape[-1])
        last, moved = np.subtract(counts, 1), points
        for _ in range(3 if self.inverse else 1):
            nearest = np.fmin(np.fmax(moved * self.scale * _POINTS_PER_SPAN + 0.5, 0), last).astype(np.intp)
            by = field.take(np.ravel_multi_index(tuple(nearest.T), counts), 1).T
            moved = points - by if self.inverse else points + by
        return moved


@functools.lru_cache(maxsize=16)
def _values_lattice(counts: tuple[int, ...]) -> list[Singles]:
    return links.stacked([[links.lattice(count, _POINTS_PER_SPAN * max(count - 3, 0) + 1)[0] for count in counts]])


def _measure(control: Singles, bases: list[list[Singles]]) -> tuple[list[Singles], list[list[float]]]:
    """Each field as (component, point), and the largest size of each of its components."""
    fields: list[Singles] = []
    largest = []
    for z, y, x in bases:
        stack = links.on_lattices(control, z, y, x)
        fields += map(stack.__getitem__, range(len(stack)))
        largest += np.maximum.reduce(np.abs(stack), 2).tolist()
    return fields, largest


def _scaled(slopes: list[Singles], axes: list[int], gains: list[float]) -> Singles:
    scaled = np.empty((len(axes), len(axes), slopes[0].shape[1]), np.float32)
    for by, along in zip(scaled, slopes):
        for row, axis, gain in zip(by, axes, gains):
            np.multiply(along[axis], np.float32(gain), row)
    return scaled


def _may_fold(steepest: list[list[float]], axes: list[int], gains: list[float]) -> bool:
    """Measured in knots, the steepest slopes alone clear most draws, by Gershgorin's theorem."""
    for along, axis, gain in zip(steepest, axes, gains):
        row = column = 0.0
        for other_along, other, other_gain in zip(steepest, axes, gains):
            row += along[other] * other_gain
            column += other_along[axis] * gain
        if row + column > 2 * _MOST_SQUEEZE:
            return True
    return False


def _unfolding_shares(slopes: Singles) -> list[float]:
    """How much of each component can stay, given (by axis, component, point) slopes.

    A map cannot fold while the symmetric part of its Jacobian is positive definite everywhere.
    """
    if _squeeze_is_within_limit(slopes):
        return [1.0] * len(slopes)
    # A thin axis is reduced on its own first, so that it does not take the others down with it.
    squeezes = np.array([-slopes[axis, axis].min() for axis in range(len(slopes))])
    shares = np.where(squeezes > _MOST_SQUEEZE, 0.75 * _MOST_SQUEEZE / np.maximum(squeezes, _MOST_SQUEEZE), 1)
    shares = shares.astype(np.float32)
    slopes *= shares[:, None]
    low, high = 0.0, 1.0
    if _squeeze_is_within_limit(slopes):
        low = 1.0
    while high - low > 0.02 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if _squeeze_is_within_limit(slopes * np.float32(middle)) else (low, middle)
    return [share * low for share in shares.tolist()]


def _squeeze_is_within_limit(slopes: Singles) -> bool:
    """Sylvester's criterion on the symmetric part of (n, n, points) slopes, plus the limit times identity."""
    a = slopes[0, 0] + _MOST_SQUEEZE
    if a.min() <= 0 or len(slopes) == 1:
        return bool(a.min() > 0)
    b, ab = slopes[1, 1] + _MOST_SQUEEZE, (slopes[0, 1] + slopes[1, 0]) / 2
    minor = a * b - ab * ab
    if minor.min() <= 0 or len(slopes) == 2:
        return bool(minor.min() > 0)
    c = slopes[2, 2] + _MOST_SQUEEZE
    ac, bc = (slopes[0, 2] + slopes[2, 0]) / 2, (slopes[1, 2] + slopes[2, 1]) / 2
    return bool((c * minor - a * bc * bc - b * ac * ac + 2 * ab * ac * bc).min() > 0)
