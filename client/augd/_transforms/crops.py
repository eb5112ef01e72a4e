"""Crops. Beyond the array they pad, by the pipeline's border."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from augd_protocol.plan import MAX_AXIS

from .._drawing.builder import DrawBuilder
from .._drawing.foreground import pick_foreground
from .._geometry import links
from .._geometry.box import lift
from .._geometry.links import Within
from .._geometry.placing import Placing
from .base import Transform
from .matrices import translation
from .parameters import CHANCE, Sizes, is_whole, sizes_per_axis


@dataclass(frozen=True, repr=False, eq=False)
class _Crop(Transform):
    def _size(self, size: Sizes, builder: DrawBuilder) -> tuple[int, ...]:
        return sizes_per_axis(size, builder.grid.axes, builder.grid.shape)

    def _cut(self, builder: DrawBuilder, start: Sequence[int], size: tuple[int, ...]) -> None:
        builder.move(translation([-index for index in start]), shape=size)
        builder.keep_to_grid()
        builder.note(self, start=tuple(start), size=size)


@dataclass(frozen=True, repr=False, eq=False)
class Crop(_Crop):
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


@dataclass(frozen=True, repr=False, eq=False)
class CenterCrop(_Crop):
    """The `size` voxels from index `(n - size) // 2`."""

    size: Sizes

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")

    def _draw(self, builder: DrawBuilder) -> None:
        size = self._size(self.size, builder)
        self._cut(builder, [(n - length) // 2 for n, length in zip(builder.grid.shape, size)], size)


@dataclass(frozen=True, repr=False, eq=False)
class RandomCrop(_Crop):
    """A patch of `size` voxels, anywhere on the data with equal chance.

    After a warp it follows the data, wherever the warp has taken it.

    Args:
        foreground: Names a label (its voxels above 0) or points. The patch is centred on one of them and
            then moved inside the data, as far as it still holds that one. If there are none, it is uniform.
        p_foreground: The chance of that, in place of a uniform patch.
        per_class: First pick among the ids present with equal chance, so that small classes are seen.
    """

    size: Sizes
    foreground: Hashable | None = None
    p_foreground: float = 1
    per_class: bool = False

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")
        self._require_number("p_foreground", CHANCE)
        self._require_flags("per_class")
        if self.foreground is None and (self.per_class or self.p_foreground != 1):
            self._fail("per_class and p_foreground need `foreground`, the key of a label or points entry")

    def _draw(self, builder: DrawBuilder) -> None:
        size, grid = self._size(self.size, builder), builder.grid
        placing = Placing(builder.from_input(), lift(size, 1), builder.resized) if builder.warped else None
        if placing is not None and placing.is_just(lift(grid.shape, 1)):
            placing = None
        voxel = self._foreground_voxel(builder, beyond_grid=placing is not None)
        ranges = [sorted((0, n - length)) for n, length in zip(grid.shape, size)]
        if voxel is None:
            if placing is None:
                start = [int(builder.rng.integers(low, high + 1)) for low, high in ranges]
            else:
                start = placing.anywhere(builder.rng)[-len(size) :]
        else:
            start = [index - length // 2 for index, length in zip(voxel, size)]
            if placing is None:
                start = [min(max(index, low), high) for index, (low, high) in zip(start, ranges)]
            else:
                start = placing.nearest_to(lift(start, 0))[-len(size) :]
            start = list(map(_holding, start, size, voxel, _margins(builder, placing)))
        self._cut(builder, start, size)

    def _foreground_voxel(self, builder: DrawBuilder, beyond_grid: bool) -> list[int] | None:
        if self.foreground is None:
            return None
        entry = builder.sample.one_named(self.foreground, "RandomCrop: foreground")
        if builder.rng.random() >= self.p_foreground:
            return None
        if beyond_grid:
            forward = builder.from_input()
        else:
            forward = [*links.invert(builder.back_to_input()), Within(lift(builder.grid.shape, 1))]
        position = pick_foreground(builder, entry, self.per_class, forward)
        return None if position is None else [math.floor(along + 0.5) for along in position]


def _margins(builder: DrawBuilder, placing: Placing | None) -> list[int]:
    """How far a foreground voxel can end up, along each axis, from the voxel that is nearest to it now."""
    reaches = builder.reach_of_fields()
    oblique = [False] * 3 if placing is None else placing.oblique
    return [
        math.ceil(min(reach, MAX_AXIS)) + (reach > 0 or tilted)
        for reach, tilted in zip(reaches, oblique[-len(reaches) :])
    ]


def _holding(start: int, length: int, index: int, margin: int) -> int:
    """The nearest start that leaves `index` inside the patch, and `margin` from its ends if there is room."""
    margin = min(margin, (length - 1) // 2)
    return min(max(start, index + margin + 1 - length), index - margin)
