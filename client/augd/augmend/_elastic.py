"""augmend's elastic field: random movements on a coarse grid, joined by straight lines."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from augd_protocol import plan
from augd_protocol.errors import InvalidInput
from augd_protocol.plan import Border

from .. import Deform, Transform
from .._for_adapters import AnyArray, Floats, PresetSpline
from . import _arguments
from ._axes import NamedAxes
from ._base import Resampling

_KNOTS_PER_CELL = 4
_MOST_CONTROL_POINTS = 2**16
_MOST_GRID_POINTS = 2**24


class Elastic(Resampling):
    """Deforms the array elastically, by moving the points of a coarse grid at random.

    The displacement is interpolated linearly between the grid points, with its corners rounded. Points on an edge read
    from inside the array, so the result has no fill.

    Args:
        axis: An index, or a tuple of up to three. None means every axis, channels included.
        grid: The number of grid points along each axis, 2 or more, or one number for each axis. There may be at most
            2**24 points in all.
        amount: The largest displacement along each axis in voxels, or one number for each axis.
        order: The interpolation: 0 for nearest, 1 for linear or 3 for cubic.
        workers: Ignored.
        use_gpu: Ignored, because the server chooses the device.

    Examples:
        >>> from augd import augmend
        >>> label = np.repeat([[3, 9]], 32, axis=0).repeat(16, axis=1)
        >>> deformed = augmend.Elastic(amount=4, order=0)(label, np.random.RandomState(0))
        >>> np.array_equal(deformed, label), np.unique(deformed).tolist()
        (False, [3, 9])
    """

    def __init__(
        self, axis: Any = None, grid: Any = 5, amount: Any = 5, order: int = 1, workers: int = 0, use_gpu: bool = False
    ) -> None:
        super().__init__(axis=axis, grid=grid, amount=amount, order=order)

    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.whole("grid", _arguments.each("grid", arguments["grid"], None, 2))
        _arguments.each("amount", arguments["amount"], None, 0)

    def _draw(self, named: NamedAxes, rng: RandomState, arguments: Mapping[str, Any]) -> tuple[Transform, Border]:
        count = len(named.places)
        grid = list(map(int, _arguments.each("grid", arguments["grid"], count).tolist()))
        if math.prod(grid) > _MOST_GRID_POINTS:
            raise InvalidInput(
                f"grid={arguments['grid']} has over {_MOST_GRID_POINTS} points in all: use a smaller one"
            )
        movements = _draw_movements(rng, grid, _arguments.each("amount", arguments["amount"], count), named)
        # Rounding can put an edge voxel a hair outside the array, where it must not meet fill.
        return _as_transform(movements, named.shape), "nearest"


def _draw_movements(rng: RandomState, grid: list[int], amounts: Floats, named: NamedAxes) -> Floats:
    """(component, *points), on the pipeline's axes. A borrowed axis has one point and no movement."""
    drawn = rng.uniform(-1, 1, (len(grid), *grid))
    for axis, amount in enumerate(amounts.tolist()):
        planes = drawn[axis].swapaxes(0, axis)
        planes *= amount
        planes[0], planes[-1] = abs(planes[0]), -abs(planes[-1])
    ndim = len(named.shape)
    if named.places == list(range(ndim)):
        return drawn
    drawn = drawn.reshape(*drawn.shape, *[1] * (ndim - len(grid)))
    drawn = np.moveaxis(drawn, range(1, len(grid) + 1), [place + 1 for place in named.places])
    movements = np.zeros((ndim, *drawn.shape[1:]))
    movements[named.places] = drawn
    return movements


class _Blend(NamedTuple):
    """Linear interpolation along one axis of (component, *points)."""

    axis: int
    below: AnyArray
    above: AnyArray
    share_below: AnyArray
    share_above: AnyArray


def _as_transform(movements: Floats, shape: tuple[int, ...]) -> Transform:
    """A B-spline follows straight lines exactly, and only rounds their corners. It is far smaller to send.

    Where it would not be, the movement of every voxel is sent.
    """
    points = movements.shape[1:]
    if blends := _blends_for_spline(points, shape):
        return PresetSpline(_interpolate(movements, blends))
    return Deform(_interpolate(movements, _blends(points, [np.linspace(0, 1, n) for n in shape])))


@functools.lru_cache(maxsize=64)
def _blends_for_spline(points: tuple[int, ...], shape: tuple[int, ...]) -> list[_Blend] | None:
    spans = [(count - 1) * _KNOTS_PER_CELL if n > 1 else 0 for count, n in zip(points, shape)]
    knots = [np.arange(-1, count + 2) / count if count else np.zeros(1) for count in spans]
    counts = list(map(len, knots))
    if max(counts) <= plan.MAX_CONTROL_POINTS and math.prod(counts) <= min(_MOST_CONTROL_POINTS, math.prod(shape)):
        return _blends(points, knots)
    return None


def _blends(points: tuple[int, ...], fractions: list[Floats]) -> list[_Blend]:
    """For these fractions of the way along each axis. The outermost lines continue past the ends."""
    blends = []
    for axis, (count, fraction) in enumerate(zip(points, fractions), 1):
        last = count - 1
        below = np.clip(np.floor(fraction * last), 0, max(last - 1, 0)).astype(np.intp)
        share = (fraction * last - below).astype(np.float32).reshape(-1, *[1] * (len(points) - axis))
        blends.append(_Blend(axis, below, np.minimum(below + 1, last), 1 - share, share))
    return blends[::-1]


def _interpolate(movements: Floats, blends: list[_Blend]) -> AnyArray:
    values = movements.astype(np.float32)
    for axis, below, above, share_below, share_above in blends:
        values = values.take(below, axis) * share_below + values.take(above, axis) * share_above
    return values
