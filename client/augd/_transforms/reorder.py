"""Flips, quarter turns and transpositions. They move whole voxels, and so copy bits."""

from dataclasses import dataclass, field

import numpy as np

from .._drawing.builder import DrawBuilder
from .base import Transform
from .parameters import draw_count, is_whole

_ANATOMICAL = {"LR": 0, "RL": 0, "AP": 1, "PA": 1, "SI": 2, "IS": 2}  # with its row of an affine


def _reorder(builder: DrawBuilder, order: list[int], flipped: list[int]) -> None:
    """Output axis i is input axis order[i], reversed if i is in `flipped`."""
    grid, ndim = builder.grid, len(order)
    matrix = np.zeros((ndim + 1, ndim + 1))
    matrix[ndim, ndim] = 1
    for axis, source in enumerate(order):
        matrix[axis, source], matrix[axis, ndim] = (-1, grid.shape[source] - 1) if axis in flipped else (1, 0)
    builder.move(matrix, shape=tuple(grid.shape[i] for i in order), spacing=tuple(grid.spacing[i] for i in order))


@dataclass(frozen=True, repr=False, eq=False, init=False)
class Flip(Transform):
    """Mirrors each of `axes` on its own, with chance `p`.

    "LR", "AP" or "SI" is the axis that runs most nearly that way in the patient, by the image's affine. They need
    `augd.monai.Augmentd` or `augd.torchio.Augment`, which pass the affine on.

    Example: `Flip("X", p=1)` always mirrors left to right.
    """

    axes: str | None = None
    p: float = field(default=0.5, kw_only=True)

    def __init__(self, axes: str | None = None, p: float = 0.5) -> None:
        self._set("axes", axes)
        super().__init__(p=p)

    def _validate(self) -> None:
        if isinstance(self.axes, str) and self.axes.upper() in _ANATOMICAL:
            self._set("axes", self.axes.upper())
        else:
            self._require_axes()

    def _check_axes(self, spatial: str) -> None:
        if self.axes not in _ANATOMICAL:
            super()._check_axes(spatial)

    def _axis_in_patient(self, builder: DrawBuilder, row: int) -> str:
        directions = builder.directions()
        if directions is None:
            self._fail(
                f"{self.axes!r} needs an affine: run the pipeline through augd.monai.Augmentd on MetaTensors, or "
                "through augd.torchio.Augment. Otherwise name the array's axis, as Z, Y or X"
            )
        along = np.abs(directions[row]) / np.linalg.norm(directions, axis=0) if row < len(directions) else np.zeros(1)
        if not along.max() >= 0.5:
            self._fail(f"no axis of this image runs {self.axes!r}: it is a slice across that direction")
        return builder.grid.axes[along.argmax()]

    def _add_to(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        axes = self.axes or spatial
        if axes in _ANATOMICAL:
            axes = self._axis_in_patient(builder, _ANATOMICAL[axes])
        if flipped := "".join(name for name in axes if builder.rng.random() < self.p):
            _reorder(builder, list(range(len(spatial))), [spatial.index(name) for name in flipped])
            builder.note(self, axes=flipped)


@dataclass(frozen=True, repr=False, eq=False)
class Rot90(Transform):
    """`np.rot90` by `k` quarter turns in the plane `axes`. Shape and spacing follow.

    `k=None` draws any of the four, and a pair draws a whole number from it, both ends included.
    """

    k: int | tuple[int, int] | None = None
    axes: str = "YX"

    def _validate(self) -> None:
        self._set("axes", self._letters("axes", self.axes, 2, 2))
        k = self.k
        is_range = isinstance(k, tuple) and len(k) == 2 and all(map(is_whole, k)) and k[0] <= k[1]
        if not (k is None or is_whole(k) or is_range):
            self._fail(f"k must be a whole number, a (low, high) pair of them, or None, not {k!r}")

    def _draw(self, builder: DrawBuilder) -> None:
        turns = draw_count((0, 3) if self.k is None else self.k, builder.rng) % 4
        first, second = map(builder.grid.axes.index, self.axes)
        order = list(range(len(builder.grid.axes)))
        if turns % 2:
            order[first], order[second] = second, first
        _reorder(builder, order, [[], [first], [first, second], [second]][turns])
        builder.note(self, k=turns, axes=self.axes)


@dataclass(frozen=True, repr=False, eq=False)
class Transpose(Transform):
    """Puts `axes` in a random order, each order as likely as any other. Shape and spacing follow."""

    axes: str | None = None

    def _validate(self) -> None:
        self._require_axes(least=2)

    def _draw(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        moving = sorted(map(spatial.index, self.axes or spatial))
        sources = dict(zip(moving, builder.rng.permutation(moving).tolist()))
        order = [sources.get(axis, axis) for axis in range(len(spatial))]
        _reorder(builder, order, [])
        builder.note(self, order="".join(spatial[axis] for axis in order))
