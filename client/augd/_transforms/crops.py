"""The crops that draw nothing, and `Pad`."""

import math

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .base import BaseCrop
from .parameters import Sizes, is_whole, sizes_per_axis


@configuration
class Crop(BaseCrop):
    """Cuts out a box at a fixed place.

    Along each axis, the result is `in[start : start + size]`, and values are copied exactly. Any part of the box that
    lies outside the array is filled, so the result always has the size that you ask for.

    Args:
        start: The first index: a number, one for each spatial axis, or a dict by axis, in which a missing axis starts
            at 0. A negative start lies before the array, and does not count from its end.
        size: The size in voxels, given in the same way. An axis that a dict leaves out keeps its length. Both dicts may
            name T, to crop in time.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[1, 2, 3, 4], [5, 6, 7, 8]])
        >>> aug = augd.Pipeline([augd.Crop(start=(0, 2), size=(2, 3))], axes="YX")
        >>> print(aug(image))
        [[3 4 0]
         [7 8 0]]
    """

    start: Sizes
    size: Sizes

    _sizes = ("start", "size")
    _fixed_by = ()

    def _validate(self) -> None:
        self._require_sizes("start", lambda start: is_whole(start) and abs(start) < 2**40, "a whole number")
        self._require_size("size")

    def _draw(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        builder.let_go_of_crop()
        self._cut(builder, sizes_per_axis(self.start, spatial, [0] * len(spatial)), self._size(self.size, builder))
        start, count = self._along_time(self.start), self._along_time(self.size)
        if start or count:
            self._cut_frames(builder, start or 0, count or self._frames(builder))


@configuration
class CenterCrop(BaseCrop):
    """Cuts out a box from the middle.

    Along an axis of `n` voxels, the box starts at the index `(n - size) // 2`. Values are copied exactly. An axis that
    is shorter than `size` is padded with fill, so the result always has the size that you ask for.

    Args:
        size: The size in voxels: a number, one for each spatial axis, or a dict by axis. It is never a range. A dict
            may name T, to crop in time, and an axis that it leaves out keeps its length.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.arange(16).reshape(4, 4)
        >>> aug = augd.Pipeline([augd.CenterCrop(2)], axes="YX")
        >>> print(aug(image))
        [[ 5  6]
         [ 9 10]]
    """

    size: Sizes

    _sizes = ("size",)
    _fixed_by = ()

    def _validate(self) -> None:
        self._require_size("size")

    def _draw(self, builder: DrawBuilder) -> None:
        size = self._size(self.size, builder)
        self._cut(builder, list(map(_half_the_gap, builder.grid.shape, size, builder.units)), size)
        if count := self._along_time(self.size):
            self._cut_frames(builder, (self._frames(builder) - count) // 2, count)


@configuration
class Pad(BaseCrop):
    """Pads both ends of each axis, up to a minimum size or to a multiple.

    An axis of `n` voxels grows to `ceil(max(n, size) / multiple) * multiple`, so it is never cropped. If the padding is
    odd, the extra voxel goes at the far end, and `CenterCrop` undoes it. `Pad(multiple=16)` suits a U-Net that halves
    the grid four times.

    The new voxels always come from the `border`, and never from data that an earlier crop or rotation left outside the
    grid. For that reason, a `Pad` that adds voxels is not fused with the spatial transforms before it.

    Args:
        size: The minimum size in voxels: a number, one for each spatial axis, or a dict by axis, which may name T.
        multiple: What the size must be a multiple of, given in the same way. Give this, `size` or both.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[1, 2, 3, 4, 5], [6, 7, 8, 9, 1]])
        >>> aug = augd.Pipeline([augd.Pad(multiple=4)], axes="YX")
        >>> print(aug(image))
        [[0 0 0 0 0 0 0 0]
         [0 1 2 3 4 5 0 0]
         [0 6 7 8 9 1 0 0]
         [0 0 0 0 0 0 0 0]]
    """

    size: Sizes | None = None
    multiple: Sizes | None = None

    _sizes = ("size", "multiple")
    _fixed_by = ()

    def _validate(self) -> None:
        if self.size is None and self.multiple is None:
            self._fail("it needs `size`, `multiple` or both")
        for name in self._sizes:
            if getattr(self, name) is not None:
                self._require_size(name)

    def _draw(self, builder: DrawBuilder) -> None:
        axes, shape = builder.grid.axes, builder.grid.shape
        least, multiple = (sizes_per_axis(each or 1, axes, [1] * len(axes)) for each in (self.size, self.multiple))
        size = tuple(map(_padded, shape, least, map(math.lcm, multiple, builder.units)))
        if size != shape:
            builder.end_run()
            self._cut(builder, [-each for each in map(_half_the_gap, size, shape, builder.units)], size)
        least_frames, multiple_frames = self._along_time(self.size), self._along_time(self.multiple)
        if least_frames or multiple_frames:
            total = self._frames(builder)
            count = _padded(total, least_frames or 1, multiple_frames or 1)
            self._cut_frames(builder, -((count - total) // 2), count)


def _half_the_gap(outer: int, inner: int, unit: int) -> int:
    return (outer - inner) // (2 * unit) * unit


def _padded(length: int, least: int, multiple: int) -> int:
    return -(-max(length, least) // multiple) * multiple
