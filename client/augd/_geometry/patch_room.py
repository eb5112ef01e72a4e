"""Places a patch on the data, after warps have moved the data out of line with the grid.

The data is what lies inside every *window*: the input, each earlier crop, and each earlier run's output. A patch is in
place when the ellipsoid inscribed in it lies inside each window, or covers the window along an axis that is too short
for that. Without rotation or shear this is the rule for a crop that is listed first. With them, the patch's corners may
stick out, as they do when a crop is rotated afterwards, and so the data's own edges and corners are still seen.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .._forking import cached_property
from . import links
from .box import Floats, Triple
from .links import Linear, Link, Spline, Within
from .placing import Starts
from .planes import Planes

_ROUNDING = 1e-6
_CANDIDATES = 64
_PASSES = 4  # moving inside one window can move out of another
_CORNERS = np.array(list(itertools.product((0.0, 1.0), repeat=3)))
_IDENTITY = np.eye(3)
_VOXEL = (1, 1, 1)


class _Window:
    """`back` takes the grid's indices to the window's, and `linear` is the linear part of that."""

    def __init__(self, shape: Triple, back: list[Link], linear: Floats, size: Floats, framed: bool) -> None:
        self.shape = np.array(shape, np.float64)
        self.back = back
        self.linear = linear
        self.to_grid = np.linalg.inv(linear)
        self._patch_middle = (size - 1) / 2
        self._middle = (self.shape - 1) / 2
        # Beyond the outermost voxel centres a value is blended with fill, except after a resize.
        room = self._middle + 0.5 * framed - np.sqrt(linear**2 @ self._patch_middle**2)
        overhang = 1 / np.sqrt((2 / size) ** 2 @ self.to_grid**2) - self.shape / 2
        self.play = np.maximum(np.maximum(room, overhang), 0)  # how far the patch's centre may be from the middle
        self.spread = self.play + np.abs(linear).sum(axis=1) / 2  # the same, before a start is rounded

    def offsets(self, starts: Floats) -> Floats:
        """From the window's middle to the centres of the patches that have these starts."""
        return links.move(self.back, starts + self._patch_middle) - self._middle

    def steps_inside(self, starts: Floats) -> Floats:
        """What to add to these starts to put their patches in place."""
        offsets = self.offsets(starts)
        return (np.minimum(np.maximum(offsets, -self.play), self.play) - offsets) @ self.to_grid.T

    def random_starts(self, rng: "np.random.Generator", unit: Triple) -> Floats:
        spread = self.spread if unit == _VOXEL else self.play + np.abs(self.linear) @ np.array(unit) / 2
        wanted = (2 * rng.random((_CANDIDATES, 3)) - 1) * spread
        starts = np.zeros((1, 3))
        # One step is exact for a matrix. A field takes another, as it cannot be solved where it folds.
        for _ in range(1 if all(isinstance(link, Linear) for link in self.back) else 2):
            starts = starts + (wanted - self.offsets(starts)) @ self.to_grid.T
        return np.floor(starts + 0.5) if unit == _VOXEL else np.floor(starts / unit + 0.5) * unit

    def has_volume_of(self, grid: Triple) -> bool:
        return math.isclose(abs(np.linalg.det(self.linear)) * math.prod(grid), self.shape.prod(), rel_tol=1e-9)

    def holds(self, grid: Triple) -> bool:
        low, high = links.bound_of_grid(self.back, grid)
        return bool(min(low) > -0.5 - _ROUNDING and np.subtract(high, self.shape).max() < -0.5 + _ROUNDING)


class PatchRoom:
    """Places a patch of `size`, at multiples of `unit`.

    `forward` leads from the input to the grid, with a `Within` for each window.
    """

    def __init__(self, forward: Sequence[Link], size: Triple, framed: bool, unit: Triple) -> None:
        self._unit = unit
        self._windows: list[_Window] = []  # the latest first
        back: list[Link] = []
        linear, lengths = _IDENTITY, np.array(size, np.float64)
        for link in reversed(links.simplify(forward)):
            if isinstance(link, Within):
                self._windows.append(_Window(link.shape, back, linear, lengths, framed))
            elif not isinstance(link, Spline | Planes):  # which leave the data about where it was
                back = [*back, inverse := link.inverted()]
                linear = inverse.matrix[:3, :3] @ linear if isinstance(inverse, Linear) else linear

    def is_just(self, grid: Triple) -> bool:
        """Whether the data fills this grid, and none lies beyond it."""
        return all(window.holds(grid) for window in self._windows) and self._windows[0].has_volume_of(grid)

    @cached_property
    def oblique(self) -> list[bool]:
        """For each axis of the grid, whether it cuts across the input's grid."""
        window = self._windows[-1]
        curved = not all(isinstance(link, Linear) for link in window.back)
        return [curved or count > 1 for count in (np.abs(window.to_grid) > _ROUNDING).sum(axis=1).tolist()]

    def anywhere(self, rng: "np.random.Generator") -> list[int]:
        """A start that is drawn with equal chance from those that put the patch in place."""
        tightest = self._windows[0]
        if len(self._windows) > 1:
            tightest = min(self._windows, key=lambda window: window.spread.prod() / abs(np.linalg.det(window.linear)))
        return self._best(tightest.random_starts(rng, self._unit))

    def nearest_to(self, start: Triple) -> list[int]:
        starts = np.array([start], np.float64)
        for window in self._windows * (_PASSES if len(self._windows) > 1 else 1):
            starts += window.steps_inside(starts)
        starts /= (unit := np.array(self._unit, np.float64))
        return self._best(np.where(_CORNERS, np.ceil(starts - _ROUNDING), np.floor(starts + _ROUNDING)) * unit)

    def starts(self) -> Starts:
        """To within a voxel, since no start may put the patch exactly in place."""
        window = self._windows[0]
        middle = window.to_grid @ -window.offsets(np.zeros((1, 3)))[0]
        reach = np.abs(window.to_grid) @ window.spread
        return Starts(middle - reach, middle + reach, self._unit, lambda starts: self._misses(starts) <= 1)

    def _misses(self, starts: Floats) -> Floats:
        misses: Floats = sum(np.square(window.steps_inside(starts)).sum(axis=1) for window in self._windows)  # type: ignore[assignment]
        return misses

    def _best(self, starts: Floats) -> list[int]:
        """The first that is in place, or else the one that is nearest to it."""
        misses = self._misses(starts)
        return [int(index) for index in starts[(misses <= misses.min() + _ROUNDING**2).argmax()].tolist()]
