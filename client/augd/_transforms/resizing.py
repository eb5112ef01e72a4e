"""Transforms that change the grid and keep the frame's outer edges where they are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._draft import Draft
from .base import Transform
from .parameters import Sizes, is_number, sizes_per_axis


def _resize(draft: Draft, shape: tuple[int, ...], antialias: bool) -> None:
    if shape == draft.frame.shape:
        return
    factors = np.array(shape, np.float64) / draft.frame.shape
    if antialias:
        draft.smooth_first(np.maximum(1 / factors - 1, 0) / 2)
    matrix = np.diag([*factors, 1])
    matrix[:-1, -1] = (factors - 1) / 2
    draft.keep_edges()
    spacing = tuple(size * old / new for size, old, new in zip(draft.frame.spacing, draft.frame.shape, shape))
    draft.move(matrix, shape=shape, spacing=spacing)


@dataclass(frozen=True, repr=False, eq=False)
class Resize(Transform):
    """Resamples the frame to `size` voxels.

    `antialias=True` first blurs images along shrinking axes, with sigma (old / new - 1) / 2 voxels.
    """

    size: Sizes
    antialias: bool = False

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")
        self._require_flags("antialias")

    def _draw(self, draft: Draft) -> None:
        _resize(draft, sizes_per_axis(self.size, draft.frame.axes, draft.frame.shape), self.antialias)
        draft.note(self, size=draft.frame.shape)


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

    def _add_to(self, draft: Draft) -> None:
        if not draft.spacing_known:
            self._fail("the sample's spacing is unknown: give `spacing` to the Pipeline or to the call")
        super()._add_to(draft)

    def _draw(self, draft: Draft) -> None:
        frame = draft.frame
        wanted = sizes_per_axis(self.spacing, frame.axes, frame.spacing)
        lengths = (min(n * old / new, 1e15) for n, old, new in zip(frame.shape, frame.spacing, wanted))
        _resize(draft, tuple(max(1, math.floor(length + 0.5)) for length in lengths), self.antialias)
        draft.note(self, size=draft.frame.shape, spacing=draft.frame.spacing)
