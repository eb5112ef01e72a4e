"""Crops. Beyond the array they pad, by the pipeline's border."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from .._draft import Draft
from .base import Transform
from .foreground import pick_foreground
from .matrices import translation
from .parameters import CHANCE, Sizes, is_whole, sizes_per_axis


@dataclass(frozen=True, repr=False, eq=False)
class _Crop(Transform):
    def _size(self, size: Sizes, draft: Draft) -> tuple[int, ...]:
        return sizes_per_axis(size, draft.frame.axes, draft.frame.shape)

    def _cut(self, draft: Draft, start: Sequence[int], size: tuple[int, ...]) -> None:
        draft.move(translation([-index for index in start]), shape=size)
        draft.note(self, start=tuple(start), size=size)


@dataclass(frozen=True, repr=False, eq=False)
class Crop(_Crop):
    """The `size` voxels from index `start`, which may be negative."""

    start: Sizes
    size: Sizes

    _sizes = ("start", "size")

    def _validate(self) -> None:
        self._require_sizes("start", lambda start: is_whole(start) and abs(start) < 2**40, "a whole number")
        self._require_size("size")

    def _draw(self, draft: Draft) -> None:
        spatial = draft.frame.axes
        self._cut(draft, sizes_per_axis(self.start, spatial, [0] * len(spatial)), self._size(self.size, draft))


@dataclass(frozen=True, repr=False, eq=False)
class CenterCrop(_Crop):
    """The `size` voxels from index `(n - size) // 2`."""

    size: Sizes

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")

    def _draw(self, draft: Draft) -> None:
        size = self._size(self.size, draft)
        self._cut(draft, [(n - length) // 2 for n, length in zip(draft.frame.shape, size)], size)


@dataclass(frozen=True, repr=False, eq=False)
class RandomCrop(_Crop):
    """A patch of `size` voxels, anywhere inside the frame with equal chance.

    Args:
        foreground: Names a label (its voxels above 0) or points. The patch is centred on one of them and
            then moved inside the frame. If there are none, it is uniform.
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

    def _draw(self, draft: Draft) -> None:
        size, centre = self._size(self.size, draft), None
        if self.foreground is not None:
            entry = draft.sample.one_named(self.foreground, "RandomCrop: foreground")
            if draft.rng.random() < self.p_foreground:
                centre = pick_foreground(draft, entry, self.per_class)
        start = []
        for axis, (n, length) in enumerate(zip(draft.frame.shape, size)):
            low, high = sorted((0, n - length))
            if centre is None:
                start.append(int(draft.rng.integers(low, high + 1)))
            else:
                start.append(min(max(math.floor(centre[axis] + 0.5) - length // 2, low), high))
        self._cut(draft, start, size)
