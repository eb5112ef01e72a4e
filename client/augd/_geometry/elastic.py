"""Draws an elastic field of a given size that does not fold."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import bspline
from .box import Triple
from .bspline import Singles
from .links import Spline, knot_scale

_POINTS_PER_SPAN = 5
# Between lattice points a field exceeds them by at most this share of its largest control point.
_LATTICE_SLACK = 3 * 4 / (8 * _POINTS_PER_SPAN**2)
# No direction may be squeezed by more than this. The rest is room for what the lattice misses.
_MOST_SQUEEZE = 0.88


class _Lattice(NamedTuple):
    """Where a field over one grid is measured."""

    counts: tuple[int, ...]
    scale: tuple[float, float, float]
    values: list[Singles]  # bases at points that are no finer than the voxels
    slopes: dict[int, list[Singles]]  # bases for the derivative along each axis on which the field varies
    is_fine: bool


@functools.lru_cache(maxsize=64)
def _lattice(shape: Triple, knots: Triple) -> _Lattice:
    counts = tuple(1 if min(k, n) == 1 else min(k, n) + 2 for k, n in zip(knots, shape))
    points = [1 if count == 1 else _POINTS_PER_SPAN * (count - 3) + 1 for count in counts]
    bases = [bspline.lattice(count, p) for count, p in zip(counts, points)]
    return _Lattice(
        counts,
        knot_scale(counts, shape),
        [bspline.lattice(count, min(p, n))[0] for count, p, n in zip(counts, points, shape)],
        {by: [bases[axis][axis == by] for axis in range(3)] for by in range(3) if counts[by] > 1},
        all(p <= n for p, n in zip(points, shape)),
    )


def draw_spline(
    rng: "np.random.Generator", shape: Triple, knots: Triple, amounts: Sequence[float]
) -> tuple[Spline, list[float]]:
    """A field whose largest movement along each axis is `amounts` voxels, and the share of that which it kept.

    An axis with one knot is one along which the field does not vary.
    """
    lattice = _lattice(shape, knots)
    control = rng.random((3, *lattice.counts), np.float32)
    control -= 0.5
    fields = [bspline.on_lattice(control, *bases) for bases in (lattice.values, *lattice.slopes.values())]
    peaks, *steepest = (np.maximum.reduce(np.abs(field), 1).tolist() for field in fields)
    gains = [amount / max(peak, 1e-6) if n > 1 else 0 for amount, peak, n in zip(amounts, peaks, shape)]

    # Measured in knots, the steepest slopes alone clear most draws, by Gershgorin's theorem.
    axes = list(lattice.slopes)
    in_knots = [gains[axis] * lattice.scale[axis] for axis in axes]
    worst = [[along[axis] * gain for axis, gain in zip(axes, in_knots)] for along in steepest]
    kept = [1.0] * 3
    if any(sum(row) + sum(column) > 2 * _MOST_SQUEEZE for row, column in zip(worst, zip(*worst))):
        slopes = np.array(fields[1:])[:, axes] * np.array(in_knots, np.float32)[:, None]
        for axis, share in zip(axes, _unfolding_shares(slopes)):
            kept[axis], gains[axis] = share, gains[axis] * share
    control *= np.array(gains, np.float32).reshape(3, 1, 1, 1)
    reach = [gain * (peak + _LATTICE_SLACK / 2 if lattice.is_fine else 0.5) for gain, peak in zip(gains, peaks)]
    return Spline(control, shape, np.array(reach, np.float64)), kept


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
