"""The crops that draw nothing, and `Pad`."""

import math
from dataclasses import dataclass

from .._drawing.builder import DrawBuilder
from .base_crop import BaseCrop
from .parameters import Sizes, is_whole, sizes_per_axis
from .random_crop import RandomCrop as RandomCrop  # where release 0.1.0's pickles of subclasses look for it


@dataclass(frozen=True, repr=False, eq=False)
class Crop(BaseCrop):
    """The `size` voxels from index `start`, which may be negative."""

    start: Sizes
    size: Sizes

    _sizes = ("start", "size")

    def _validate(self) -> None:
        self._require_sizes("start", lambda start: is_whole(start) and abs(start) < 2**40, "a whole number")
        self._require_size("size")

    def _draw(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        self._cut(builder, sizes_per_axis(self.start, spatial, [0] * len(spatial)), self._size(self.size, builder))
        start, count = self._along_time(self.start), self._along_time(self.size)
        if start or count:
            self._cut_frames(builder, start or 0, count or self._frames(builder))


@dataclass(frozen=True, repr=False, eq=False)
class CenterCrop(BaseCrop):
    """The `size` voxels from index `(n - size) // 2`."""

    size: Sizes

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")

    def _draw(self, builder: DrawBuilder) -> None:
        size = self._size(self.size, builder)
        self._cut(builder, list(map(_half_the_gap, builder.grid.shape, size, builder.units)), size)
        if count := self._along_time(self.size):
            self._cut_frames(builder, (self._frames(builder) - count) // 2, count)


@dataclass(frozen=True, repr=False, eq=False)
class Pad(BaseCrop):
    """Pads both ends of each axis evenly, by the border. It never crops.

    An odd voxel goes at the far end, so `CenterCrop` undoes it. Where it pads, it starts a new run: the new voxels are
    border, and never data that an earlier crop or warp left outside the grid.

    Args:
        size: The least size: a number, one for each spatial axis, or a dict by axis, which may name T.
        multiple: Then pads up to a multiple of this, given in the same way.

    Example: `Pad(multiple=16)` suits a U-Net that halves the grid four times.
    """

    size: Sizes | None = None
    multiple: Sizes | None = None

    _sizes = ("size", "multiple")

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
