"""Draws an elastic field of a given size that does not fold."""

from collections.abc import Sequence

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


def draw_spline(
    rng: np.random.Generator, shape: Triple, knots: Triple, amounts: Sequence[float]
) -> tuple[Spline, Singles]:
    """A field whose largest movement along each axis is `amounts` voxels, and the share of that which it kept.

    An axis with one knot is one along which the field does not vary.
    """
    counts = [1 if min(k, n) == 1 else min(k, n) + 2 for k, n in zip(knots, shape)]
    control = rng.random((3, *counts), np.float32) - np.float32(0.5)
    points = [1 if count == 1 else _POINTS_PER_SPAN * (count - 3) + 1 for count in counts]
    on_voxels = [bspline.lattice(count, min(p, n))[0] for count, p, n in zip(counts, points, shape)]
    peaks = np.abs(bspline.on_lattice(control, *on_voxels)).max(axis=1)
    sizes = np.array([amount if n > 1 else 0 for amount, n in zip(amounts, shape)], np.float32)
    control *= (sizes / np.maximum(peaks, np.float32(1e-6)))[:, None, None, None]

    scale = knot_scale(counts, shape).astype(np.float32)
    kept = _unfolding_shares(control * scale[:, None, None, None], points)
    control *= kept[:, None, None, None]
    reach = np.abs(control).max(axis=(1, 2, 3))
    if all(p <= n for p, n in zip(points, shape)):
        reach = np.minimum(reach, sizes * kept + _LATTICE_SLACK * reach)
    return Spline(control, shape, reach.astype(np.float64)), kept


def _unfolding_shares(control: Singles, points: list[int]) -> Singles:
    """How much of each component can stay, for control points measured in knots.

    A map cannot fold while the symmetric part of its Jacobian is positive definite everywhere.
    """
    kept = np.ones(3, np.float32)
    axes = [axis for axis in range(3) if points[axis] > 1]
    if not axes:
        return kept
    bases = [bspline.lattice(count, p) for count, p in zip(control.shape[1:], points)]
    moving = control[axes]
    slopes = np.array([bspline.on_lattice(moving, *(bases[a][a == by] for a in range(3))) for by in axes])
    if _squeeze_is_within_limit(slopes):
        return kept
    # A thin axis is reduced on its own first, so that it does not take the others down with it.
    squeezes = np.array([-slopes[axis, axis].min() for axis in range(len(axes))])
    shares = np.where(squeezes > _MOST_SQUEEZE, 0.75 * _MOST_SQUEEZE / np.maximum(squeezes, _MOST_SQUEEZE), 1)
    shares = shares.astype(np.float32)
    slopes *= shares[:, None]
    low, high = 0.0, 1.0
    if _squeeze_is_within_limit(slopes):
        low = 1.0
    while high - low > 0.02 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if _squeeze_is_within_limit(slopes * np.float32(middle)) else (low, middle)
    kept[axes] = shares * low
    return kept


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
