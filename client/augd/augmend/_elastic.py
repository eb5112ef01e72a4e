"""augmend's elastic field: random movements on a coarse grid, joined by straight lines."""

import math
from typing import Any

import numpy as np
from numpy.random import RandomState

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .. import Deform, Image, Transform
from .._seam import AnyArray, Floats, GivenSpline
from . import _arguments
from ._axes import NamedAxes
from ._base import BuiltIn

_KNOTS_PER_CELL = 4
_MOST_CONTROL_POINTS = 2**16
_MOST_GRID_POINTS = 2**24


class Elastic(BuiltIn):
    """Moves each of `grid` points by up to `amount` voxels along each axis. Points on an edge read inwards."""

    def __init__(
        self, axis: Any = None, grid: Any = 5, amount: Any = 5, order: int = 1, workers: int = 0, use_gpu: bool = False
    ) -> None:
        super().__init__(axis=axis, grid=grid, amount=amount, order=order)

    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.whole("grid", _arguments.each("grid", arguments["grid"], None, 2))
        _arguments.each("amount", arguments["amount"], None, 0)

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        named = NamedAxes(array, axes)
        grid = [int(count) for count in _arguments.each("grid", arguments["grid"], len(axes))]
        if math.prod(grid) > _MOST_GRID_POINTS:
            raise InvalidInput(f"grid={arguments['grid']} is over {_MOST_GRID_POINTS} points in all: use fewer")
        movements = _draw_movements(rng, grid, _arguments.each("amount", arguments["amount"], len(axes)), named)
        target = Image(_arguments.interpolation(arguments["order"]))
        # Rounding can put an edge voxel a hair outside the array, where it must not meet fill.
        return named.run(_as_transform(movements, named.shape), target, "nearest")


def _draw_movements(rng: RandomState, grid: list[int], amounts: Floats, named: NamedAxes) -> Floats:
    """(component, *points), on the pipeline's axes. A borrowed axis has one point and no movement."""
    drawn = rng.uniform(-1, 1, (len(grid), *grid))
    for axis, component in enumerate(drawn):
        component *= amounts[axis]
        planes = component.swapaxes(0, axis)
        planes[0], planes[-1] = abs(planes[0]), -abs(planes[-1])
    ndim = len(named.shape)
    drawn = drawn.reshape(*drawn.shape, *[1] * (ndim - len(grid)))
    drawn = np.moveaxis(drawn, range(1, len(grid) + 1), [place + 1 for place in named.places])
    movements = np.zeros((ndim, *drawn.shape[1:]))
    movements[named.places] = drawn
    return movements


def _as_transform(movements: Floats, shape: tuple[int, ...]) -> Transform:
    """A B-spline follows straight lines exactly, and only rounds their corners. It is far smaller to send.

    Where it would not be, the movement of every voxel is sent.
    """
    spans = [(count - 1) * _KNOTS_PER_CELL if n > 1 else 0 for count, n in zip(movements.shape[1:], shape)]
    knots = [np.arange(-1, count + 2) / count if count else np.zeros(1) for count in spans]
    counts = list(map(len, knots))
    if max(counts) <= plan.MAX_CONTROL_POINTS and math.prod(counts) <= min(_MOST_CONTROL_POINTS, math.prod(shape)):
        return GivenSpline(_interpolate(movements, knots))
    return Deform(_interpolate(movements, [np.linspace(0, 1, n) for n in shape]))


def _interpolate(movements: Floats, fractions: list[Floats]) -> AnyArray:
    """Linearly, at these fractions of the way along each axis. The outermost lines continue past the ends."""
    values = movements.astype(np.float32)
    for axis, fraction in reversed(list(enumerate(fractions, 1))):
        last = values.shape[axis] - 1
        below = np.clip(np.floor(fraction * last), 0, max(last - 1, 0)).astype(np.intp)
        share = (fraction * last - below).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
        values = values.take(below, axis) * (1 - share) + values.take(np.minimum(below + 1, last), axis) * share
    return values
