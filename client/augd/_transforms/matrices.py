"""Transforms that are a matrix, and keep the grid as it is."""

import itertools
from collections.abc import Mapping
from dataclasses import field
from typing import Any

import numpy as np

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._geometry.box import Floats, lift
from . import parameters
from .base import IDENTITIES, HasLengths, Transform, about_centre, identity, move_about_centre, translation
from .parameters import ANY, POSITIVE, PerAxis
from .per_plane import PerPlane, Shown


@configuration
class MatrixTransform(Transform):
    """The base class for a spatial transform of your own that is a linear map.

    Subclass it and define `linear`, which draws a matrix. The content at the physical offset `d` from the grid's centre
    then moves to `matrix @ d`. Like a built-in transform, it is fused with its neighbours into one resampling, moves
    labels, points and boxes along, and can be inverted. A pipeline that holds it can be pickled, but cannot be saved as
    a pipeline file.

    Args:
        p: The probability that the transform is applied.

    Examples:
        >>> class Squash(augd.MatrixTransform):
        ...     def linear(self, rng, axes):
        ...         factor = rng.uniform(0.4, 0.7)
        ...         return np.diag([factor if axis == "Y" else 1 for axis in axes])
        >>> label = np.ones((4, 3), np.uint8)
        >>> aug = augd.Pipeline([Squash()], axes="YX")
        >>> print(aug({"label": label})["label"])
        [[0 0 0]
         [1 1 1]
         [1 1 1]
         [0 0 0]]
    """

    def linear(self, rng: "np.random.Generator", axes: str) -> Floats:
        """Draws the matrix for one sample. A subclass must define it.

        Args:
            rng: The draw's generator. Take all random numbers from it, so that seeds and keys repeat the result.
            axes: The pipeline's spatial axes, such as `"YX"` or `"ZYX"`.

        Returns:
            An invertible matrix with a row and a column for each of `axes`. It moves the content, in physical units.
        """
        raise NotImplementedError

    def _draw(self, builder: DrawBuilder) -> None:
        ndim = len(builder.grid.axes)
        linear = np.asarray(self.linear(builder.rng, builder.grid.axes), np.float64)
        if linear.shape != (ndim, ndim):
            self._fail(f"linear() must return shape {(ndim, ndim)}, not {linear.shape}")
        move_about_centre(builder, linear)
        builder.note(self, matrix=linear.tolist())


@configuration
class Scale(PerPlane):
    """Zooms the content in or out about the centre of the grid.

    The content at the offset `d` from the centre moves to `factor * d`, so a factor above 1 enlarges it. The shape and
    the spacing stay the same: use `Resize` or `Resample` to change those. There is no antialiasing, so a strong
    reduction skips voxels.

    Typical factors are `(0.8, 1.25)`. nnU-Net uses `Scale((0.7, 1.4), inverse=True)`.

    Args:
        factor: The magnification, above 0: a number, a range, or a dict of those by axis.
        axes: The axes to scale. By default they are all spatial axes.
        isotropic: Whether all axes share one draw. With `False`, or with a dict, each axis draws its own factor.
        inverse: Whether to divide by the factor, as libraries do that draw the size of the region to read.
        per: `"Z"` gives each section its own draw, within its plane, and `"T"` each time frame. See
            [Sections and frames](../geometry.md#sections-and-frames).
        p_channel: With `per`, the probability that each section or frame is moved.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[0, 10, 20, 30, 40]], np.uint8)
        >>> aug = augd.Pipeline([augd.Scale(2, axes="X")], axes="YX")
        >>> print(aug(image))
        [[10 15 20 25 30]]
    """

    factor: PerAxis
    axes: str | None = None
    isotropic: bool = True
    inverse: bool = field(default=False, kw_only=True)

    _per_axis = ("factor",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("factor", POSITIVE)
        self._require_flags("isotropic", "inverse")

    def _matrix(self, builder: DrawBuilder, axes: str, count: int | None) -> tuple[Floats, Shown]:
        scaled = self.axes or (self.per and axes)
        factors = parameters.draw_per_axis(
            self.factor, builder.rng, builder.grid.axes, scaled, 1, self.isotropic, count
        )
        if self.inverse:
            factors = [1 / factor for factor in factors]
        matrix = identity(count)
        matrix[..., 0, 0], matrix[..., 1, 1], matrix[..., 2, 2] = lift(factors, 1.0)
        return about_centre(builder, matrix), dict(zip(builder.grid.axes, factors))


@configuration
class Shift(PerPlane, HasLengths):
    """Translates the content along each axis.

    The result is `out[i] = in[i - amount]`, with `amount` converted to voxels, so a positive amount moves the content
    towards higher indices. A shift by whole voxels copies values exactly, and any other interpolates. What is uncovered
    is filled.

    Up to a tenth of the patch's size either way is typical. A `RandomCrop` follows the data to wherever it has moved,
    so a shift only moves a patch if it is listed after the crop.

    Args:
        amount: The distance: a number, a range from which each axis draws its own, or a dict of those by axis.
        axes: The axes to move along. By default they are all spatial axes that have more than one plane.
        units: `"spacing"` reads `amount` in the units of the pipeline's `spacing`, and `"voxels"` in voxels.
        per: `"Z"` gives each section its own draw, within its plane, and `"T"` each time frame. See
            [Sections and frames](../geometry.md#sections-and-frames).
        p_channel: With `per`, the probability that each section or frame is moved.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[1, 2, 3, 4, 5]], np.uint8)
        >>> aug = augd.Pipeline([augd.Shift(1, axes="X")], axes="YX")
        >>> print(aug(image))
        [[0 1 2 3 4]]

        With voxels of 0.5 mm, a shift of 1 mm is two voxels:

        >>> aug = augd.Pipeline([augd.Shift(1, axes="X")], axes="YX", spacing=0.5)
        >>> print(aug(image))
        [[0 0 1 2 3]]
    """

    amount: PerAxis
    axes: str | None = None

    _per_axis = ("amount",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("amount", ANY)

    def _matrix(self, builder: DrawBuilder, axes: str, count: int | None) -> tuple[Floats, Shown]:
        grid = builder.grid
        amounts = parameters.draw_per_axis(self.amount, builder.rng, grid.axes, self.axes or axes, 0, False, count)
        return translation(self._in_voxels(amounts, grid), count), dict(zip(grid.axes, amounts))


@configuration
class Shear(Transform):
    """Slants the content, by moving it along one axis in proportion to its position along another.

    `Shear(amount, "XY")` moves the content at the physical offset `(y, x)` from the grid's centre to
    `(y, x + amount * y)`. In general, each of `axes` is moved in proportion to each later one, and every such pair
    draws its own amount. Areas and volumes stay the same. A typical range is `(-0.2, 0.2)`, which slants by up to 11
    degrees.

    Args:
        amount: The tangent of the angle of the slant: a number or a range. In a dict of those by axis, each axis that
            is named is moved in proportion to all the others.
        axes: Two or three axes, in the order described above. By default they are all spatial axes that have more
            than one plane, so a 2D image is moved along Y in proportion to X.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[0, 1, 0], [0, 2, 0], [0, 3, 0]], np.uint8)
        >>> aug = augd.Pipeline([augd.Shear(1, "XY")], axes="YX")
        >>> print(aug(image))
        [[1 0 0]
         [0 2 0]
         [0 0 3]]
    """

    amount: PerAxis
    axes: str | None = None

    _per_axis = ("amount",)

    def _validate(self) -> None:
        self._require_axes(least=2)
        self._require_value("amount", ANY)

    def _draw(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        axes = self.axes or builder.deep_axes
        if isinstance(self.amount, Mapping):
            pairs = {(moved, by): value for moved, value in self.amount.items() for by in axes if by != moved}
        else:
            pairs = dict.fromkeys(itertools.combinations(axes, 2), self.amount)
        linear, drawn = np.eye(len(spatial)), {}
        for (moved, by), value in pairs.items():
            amount = drawn[f"{moved}_by_{by}"] = parameters.draw(value, builder.rng)
            linear[spatial.index(moved)] += amount * linear[spatial.index(by)]
        move_about_centre(builder, linear)
        builder.note(self, **drawn)


@configuration
class Affine(Transform):
    """Applies an affine matrix that you give, such as the result of a registration.

    In 2D, the content at the index `(y, x)` moves to `matrix @ (y, x, 1)`. The matrix takes input indices to output
    indices, so it is the inverse of the one that `scipy.ndimage.affine_transform` takes. Its origin is the first voxel,
    and `spacing` plays no part. The shape stays the same.

    Nothing is drawn. For a random affine transform, list `Rotate`, `Scale`, `Shear` and `Shift`, which are fused into
    one resampling.

    Args:
        matrix: An invertible homogeneous matrix, 3 x 3 in 2D or 4 x 4 in 3D, in the order of the spatial axes. Its last
            row may be left out.
        p: The probability that the transform is applied.

    Examples:
        This moves the content one row down and two columns to the right:

        >>> image = np.array([[1, 2, 3, 4], [5, 6, 7, 8]], np.uint8)
        >>> aug = augd.Pipeline([augd.Affine([[1, 0, 1], [0, 1, 2]])], axes="YX")
        >>> print(aug(image))
        [[0 0 0 0]
         [0 0 1 2]]
    """

    matrix: Any

    _fixed_by = ()

    def _validate(self) -> None:
        try:
            matrix = np.array(self.matrix, np.float64)
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.shape in ((2, 3), (3, 4)):
            matrix = np.vstack([matrix, np.eye(matrix.shape[1])[-1]])
        if matrix.shape not in ((3, 3), (4, 4)) or not np.isfinite(matrix).all():
            self._fail("matrix must be finite numbers, 3 x 3 for images or 4 x 4 for volumes")
        last_row = IDENTITIES[len(matrix)][-1]
        if matrix[-1].tolist() != last_row.tolist() and not np.allclose(matrix[-1], last_row, atol=1e-9):
            self._fail(f"the last row must be zeros and then 1, not {matrix[-1].tolist()}")
        if np.linalg.cond(matrix[:-1, :-1]) > 1e12:
            self._fail("the matrix is singular, so it would collapse the image: give an invertible one")
        matrix[-1] = last_row
        self._set("matrix", tuple(map(tuple, matrix.tolist())))

    def _check_axes(self, spatial: str) -> None:
        if len(self.matrix) != len(spatial) + 1:
            self._fail(f"the axes {spatial!r} need a homogeneous matrix of {len(spatial) + 1} x {len(spatial) + 1}")

    def _draw(self, builder: DrawBuilder) -> None:
        builder.move(np.array(self.matrix))
        builder.note(self, matrix=[list(row) for row in self.matrix[:-1]])
