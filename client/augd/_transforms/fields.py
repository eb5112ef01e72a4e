"""Transforms that deform the image."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._declaring import configuration
from .._drawing.builder import DrawBuilder, Grid, PendingField
from .._geometry.box import lift
from .._geometry.elastic import draw_spline
from .._geometry.links import Dense, DenseField, Singles, Spline
from .._samples import arrays, dtypes
from .._warning import warn
from . import parameters
from .base import HasLengths, Transform
from .parameters import NOT_NEGATIVE, PerAxis, Sizes, is_whole

_MOST_KNOTS = 256
_MOST_CONTROL_POINTS = 2**14  # checking more for folds takes hundreds of megabytes
_OVERSHOOT = 1.05  # a field's largest movement is within this of its amount


@configuration
class Elastic(HasLengths):
    """Deforms the content by a smooth random displacement field.

    The result is `out[i] = in[i + field(i)]`. The field is a cubic B-spline with random control points, and has `grid`
    knots along each axis from the first voxel to the last. It is scaled so that its largest displacement along each
    axis is `amount`, to within 5%. Fewer knots give broad, gentle deformations, and more knots give local ones.

    Among the spatial transforms that it is fused with, it always acts last, wherever you list it. So its knots span the
    cropped patch and not the whole image.

    The field never folds, so it can always be inverted. A draw that might fold is reduced, with one warning. That
    begins at about 0.4 of the distance between knots, which is `(size - 1) / (grid - 1)` voxels. With the default grid,
    a typical amount is up to 5% of the patch's size, such as `Elastic((0, 6))` for 128 voxels.

    Args:
        amount: The largest displacement: a number, a range from which all axes share one draw, or a dict of those by
            axis.
        grid: The number of knots, from 2 to 256: a number, one for each axis, or a dict by axis. It is never a range.
            There may be up to 16,384 knots in all.
        axes: The axes to deform along. By default they are all spatial axes. With `"YX"`, every plane of a volume is
            deformed in the same way. A later `Rot90` or `Transpose` takes these axes along.
        units: `"spacing"` reads `amount` in the units of the pipeline's `spacing`, and `"voxels"` in voxels.
        p: The probability that the transform is applied.

    Examples:
        In an image whose values are their own X index, the change in value is the displacement along X:

        >>> x = np.tile(np.arange(64, dtype=np.float32), (64, 1))
        >>> aug = augd.Pipeline([augd.Elastic(2), augd.CenterCrop(48)], axes="YX")
        >>> print(round(float(np.abs(aug(x) - x[8:56, 8:56]).max())))
        2
    """

    amount: PerAxis
    grid: Sizes = 5
    axes: str | None = None

    _per_axis = ("amount",)
    _sizes = ("grid",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("amount", NOT_NEGATIVE)
        self._require_sizes("grid", lambda n: is_whole(n) and 2 <= n <= _MOST_KNOTS, f"from 2 to {_MOST_KNOTS} knots")

    def _check_axes(self, spatial: str) -> None:
        super()._check_axes(spatial)
        if math.prod(self._knots(spatial)) > _MOST_CONTROL_POINTS:
            self._fail(f"grid={self.grid} has over {_MOST_CONTROL_POINTS} knots in all: lower it, or use Deform")

    def _knots(self, spatial: str) -> list[int]:
        knots = parameters.sizes_per_axis(self.grid, spatial, [Elastic.grid] * len(spatial))
        if self.axes is None:
            return list(knots)
        return [count if axis in self.axes else 1 for axis, count in zip(spatial, knots)]

    def _draw(self, builder: DrawBuilder) -> None:
        builder.deform_last(PendingField(functools.partial(self._spline, builder), self._reach))

    def _reach(self, grid: Grid, sources: list[int]) -> list[float]:
        amounts = (
            self.amount if isinstance(self.amount, Mapping) else dict.fromkeys(self.axes or grid.axes, self.amount)
        )
        ranges = [parameters.ends(amounts.get(grid.axes[axis])) or (0, 0) for axis in sources]
        return self._in_voxels([_OVERSHOOT * high for _, high in ranges], grid)

    def _spline(self, builder: DrawBuilder, grid: Grid, sources: list[int]) -> Spline | None:
        amounts = parameters.draw_per_axis(self.amount, builder.rng, grid.axes, self.axes, 0, together=True)
        if not any(amounts):
            return None
        knots = self._knots(grid.axes)
        if sources != sorted(sources):
            amounts, knots = [amounts[axis] for axis in sources], [knots[axis] for axis in sources]
        in_voxels = lift(self._in_voxels(amounts, grid), 0.0)
        spline, kept = draw_spline(builder.rng, lift(grid.shape, 1), lift(knots, 1), in_voxels)
        reached = list(map(operator.mul, amounts, kept[3 - len(amounts) :]))
        if reached != amounts:
            warn(
                f"{self!r} would fold a grid of this size, so such draws are reduced. Lower `amount`, "
                "or use fewer knots in `grid`."
            )
        builder.note(self, **dict(zip(grid.axes, reached)))
        return spline


@configuration
class Deform(Transform):
    """Deforms the content by a displacement field that you give.

    The result is `out[i] = in[i + field[:, i]]` for each index `i`. So the field says where each output voxel reads
    from, and a positive displacement moves the content towards lower indices. Nothing is drawn: use `Elastic` for a
    random field.

    A field may fold, so that several output voxels read the same place, but such a draw cannot be inverted.

    Args:
        field: An array of shape `(2, Y, X)` or `(3, Z, Y, X)`, with one component for each spatial axis. It is in
            voxels, whatever the `spacing`, and must be finite. Its spatial shape must be the sample's at this point of
            the pipeline. It is copied as float32.
        p: The probability that the transform is applied.

    Examples:
        The second row reads from one voxel further along X:

        >>> field = np.zeros((2, 2, 4))
        >>> field[1, 1, :] = 1
        >>> image = np.array([[1, 2, 3, 4], [5, 6, 7, 8]], np.uint8)
        >>> aug = augd.Pipeline([augd.Deform(field)], axes="YX")
        >>> print(aug(image))
        [[1 2 3 4]
         [6 7 8 0]]
    """

    field: Any = dataclasses.field(metadata={"array": True})

    if TYPE_CHECKING:
        _dense: DenseField = dataclasses.field(init=False)

    def _validate(self) -> None:
        try:
            given = np.asarray(self.field) if isinstance(self.field, list | tuple) else self.field
        except ValueError:
            self._fail("the components of field differ in shape: give one array, of shape (2, Y, X) or (3, Z, Y, X)")
        data, dtype, _ = arrays.open_array(given, "Deform's field")
        field = np.array(dtypes.numbers(np.asarray(data[...]), dtype), np.float32, order="C")
        if field.ndim not in (3, 4) or len(field) != field.ndim - 1 or not field.size:
            self._fail(f"field must have shape (2, Y, X) or (3, Z, Y, X), components first, not {field.shape}")
        if not np.isfinite(field).all():
            self._fail("field holds NaN or infinity: replace those values, for example with np.nan_to_num")
        field.flags.writeable = False
        self._set("field", field)
        self._set("_dense", DenseField(field.reshape(len(field), *lift(field.shape[1:], 1))))

    def _check_axes(self, spatial: str) -> None:
        if len(self.field) != len(spatial):
            self._fail(
                f"field has {len(self.field)} components, but the pipeline's spatial axes are {spatial!r}: give one "
                "component for each axis"
            )

    def _draw(self, builder: DrawBuilder) -> None:
        if self.field.shape[1:] != builder.grid.shape:
            self._fail(
                f"field covers shape {self.field.shape[1:]}, but the sample has {builder.grid.shape} at this "
                "point of the pipeline: give a field of that shape, or list Deform ahead of crops and resizing"
            )
        builder.displace(Dense(self._dense))
        builder.note(self, largest=float(self._dense.reach.max()))


@configuration
class PresetSpline(Transform):
    """For adapters: a B-spline with these (ndim, *points) control points. It must be the only step of its run."""

    control: Singles = dataclasses.field(metadata={"array": True})

    def _draw(self, builder: DrawBuilder) -> None:
        control = np.zeros((3, *lift(self.control.shape[1:], 1)), np.float32)
        control[-len(self.control) :] = self.control.reshape(-1, *control.shape[1:])
        reach = np.maximum.reduce(np.abs(control.reshape(3, -1)), 1).astype(np.float64)
        spline = Spline(control, lift(builder.grid.shape, 1), reach)
        builder.deform_last(PendingField(lambda *_: spline, lambda *_: reach[-len(self.control) :].tolist()))
