"""Transforms that change the grid and keep the grid's outer edges where they are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._drawing.builder import DrawBuilder
from .base import Transform
from .parameters import Sizes, is_number, sizes_per_axis


def _resize(builder: DrawBuilder, shape: tuple[int, ...], antialias: bool) -> None:
    if shape == builder.grid.shape:
        return
    factors = np.array(shape, np.float64) / builder.grid.shape
    if antialias:
        builder.smooth_first(np.maximum(1 / factors - 1, 0) / 2)
    matrix = np.diag([*factors, 1])
    matrix[:-1, -1] = (factors - 1) / 2
    builder.keep_edges()
    spacing = tuple(size * old / new for size, old, new in zip(builder.grid.spacing, builder.grid.shape, shape))
    builder.move(matrix, shape=shape, spacing=spacing)


@dataclass(frozen=True, repr=False, eq=False)
class Resize(Transform):
    """Resamples the grid to `size` voxels.

    `antialias=True` first blurs images along shrinking axes, with sigma (old / new - 1) / 2 voxels.
    """

    size: Sizes
    antialias: bool = False

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")
        self._require_flags("antialias")

    def _draw(self, builder: DrawBuilder) -> None:
        _resize(builder, sizes_per_axis(self.size, builder.grid.axes, builder.grid.shape), self.antialias)
        builder.note(self, size=builder.grid.shape)


@dataclass(frozen=True, repr=False, eq=False)
class Resample(Transform):
    """Resizes to `n * old / new` voxels, rounded, which needs the sample's spacing.

    The spacing that results differs from `spacing` by that rounding. `antialias` is as for Resize.
    """

    spacing: float | Sequence[float] | Mapping[str, float]
    antialias: bool = False

    _sizes = ("spacing",)

    def _validate(self) -> None:
        self._require_sizes("spacing", lambda size: is_number(size) and size > 0, "a number above 0")
        self._require_flags("antialias")

    def _add_to(self, builder: DrawBuilder) -> None:
        if not builder.spacing_known:
            self._fail("the sample's spacing is unknown: give `spacing` to the Pipeline or to the call")
        super()._add_to(builder)

    def _draw(self, builder: DrawBuilder) -> None:
        grid = builder.grid
        wanted = sizes_per_axis(self.spacing, grid.axes, grid.spacing)
        lengths = (min(n * old / new, 1e15) for n, old, new in zip(grid.shape, grid.spacing, wanted))
        shape = tuple(max(1, math.floor(length / unit + 0.5)) * unit for length, unit in zip(lengths, builder.units))
        _resize(builder, shape, self.antialias)
        builder.note(self, size=builder.grid.shape, spacing=builder.grid.spacing)
