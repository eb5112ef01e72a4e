"""Transforms that change the grid and keep the grid's outer edges where they are."""

import math
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._geometry.box import lift
from .base import Transform, translation
from .parameters import Sizes, is_number, sizes_per_axis


def _resize(builder: DrawBuilder, shape: tuple[int, ...], antialias: bool | None) -> None:
    if shape == builder.grid.shape:
        return
    factors = list(map(operator.truediv, shape, builder.grid.shape))
    if antialias:
        builder.smooth_first(np.maximum(1 / np.array(factors) - 1, 0) / 2)
    matrix = translation([(factor - 1) / 2 for factor in factors])
    matrix[0, 0], matrix[1, 1], matrix[2, 2] = lift(factors, 1.0)
    builder.keep_edges()
    spacing = tuple(size * old / new for size, old, new in zip(builder.grid.spacing, builder.grid.shape, shape))
    builder.move(matrix, shape=shape, spacing=spacing)
    if antialias is None:
        builder.smooth_what_is_skipped()


@configuration
class Resize(Transform):
    """Resamples the sample to a given shape.

    From `n` voxels, the result is `out[i] = in[(i + 0.5) * n / size - 0.5]`, as PyTorch's `interpolate` gives with
    `align_corners=False`. The outer edges stay where they are, and are not blended with fill. The spacing is multiplied
    by `n / size`.

    Args:
        size: The new size in voxels: a number, one for each spatial axis, or a dict by axis. It is never a range.
        antialias: Whether to first blur along the axes that shrink, by a Gaussian with a sigma of `(n / size - 1) / 2`
            input voxels. By default that is done along the axes that shrink by more than 2, where interpolation alone
            would skip voxels. It affects only images with linear or cubic interpolation.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[0, 40]], np.uint8)
        >>> aug = augd.Pipeline([augd.Resize((2, 4))], axes="YX")
        >>> print(aug(image))
        [[ 0 10 30 40]
         [ 0 10 30 40]]
    """

    size: Sizes
    antialias: bool | None = None

    _sizes = ("size",)
    _fixed_by = ()

    def _validate(self) -> None:
        self._require_size("size")
        if self.antialias is not None:
            self._require_flags("antialias")

    def _draw(self, builder: DrawBuilder) -> None:
        _resize(builder, sizes_per_axis(self.size, builder.grid.axes, builder.grid.shape), self.antialias)
        builder.note(self, size=builder.grid.shape)


@configuration
class Resample(Transform):
    """Resamples the sample to a given voxel size.

    An axis of `n` voxels is resized, as by `Resize`, to `n * old_spacing / spacing` voxels, rounded to the nearest
    whole number. The physical extent stays the same, so the resulting spacing can differ slightly from the one that you
    ask for. A draw's `spacing` gives the exact value. A single plane stays one, unless a dict names its axis.

    Use it to bring scans to one resolution, such as `Resample(1)` for brain MRI in millimetres. It needs the sample's
    own spacing, so give `spacing` to the pipeline or to the call, unless the image carries one. When a crop follows,
    only the patch is resampled.

    Args:
        spacing: The new voxel size, in the units of the sample's spacing: a number, one for each spatial axis, or a
            dict by axis. It is never a range.
        antialias: Whether to first blur images along the axes that shrink, as `Resize` does.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.Resample(1)], axes="ZYX", spacing="spacing")
        >>> result = aug({"image": np.zeros((10, 64, 64)), "spacing": (3.0, 0.5, 0.5)})
        >>> result["image"].shape, result["spacing"]
        ((30, 32, 32), (1.0, 1.0, 1.0))
    """

    spacing: float | Sequence[float] | Mapping[str, float]
    antialias: bool | None = None

    _sizes = ("spacing",)
    _fixed_by = ()

    def _validate(self) -> None:
        self._require_sizes("spacing", lambda size: is_number(size) and size > 0, "a number above 0")
        if self.antialias is not None:
            self._require_flags("antialias")

    def _add_to(self, builder: DrawBuilder) -> None:
        if not builder.spacing_known:
            self._fail("the sample's spacing is unknown: give `spacing` to the Pipeline or to the call")
        super()._add_to(builder)

    def _draw(self, builder: DrawBuilder) -> None:
        grid = builder.grid
        axes = "".join(self.spacing) if isinstance(self.spacing, Mapping) else builder.deep_axes
        along = zip(grid.axes, grid.shape, grid.spacing, sizes_per_axis(self.spacing, grid.axes, grid.spacing))
        lengths = (min(n * old / new, 1e15) if axis in axes else n for axis, n, old, new in along)
        shape = tuple(max(1, math.floor(length / unit + 0.5)) * unit for length, unit in zip(lengths, builder.units))
        _resize(builder, shape, self.antialias)
        builder.note(self, size=builder.grid.shape, spacing=builder.grid.spacing)
