"""Flips, quarter turns and transpositions. They move whole voxels, and so copy bits."""

import functools
from dataclasses import dataclass, field

import numpy as np

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import FramesStep
from .._geometry.box import Floats, lift_matrix
from .._samples.entries import Path, describe
from .._samples.frames import count_frames
from .._samples.targets import Target, Vectors
from .base import Transform
from .parameters import draw_count, is_whole

_ANATOMICAL = {"LR": 0, "RL": 0, "AP": 1, "PA": 1, "SI": 2, "IS": 2}  # with its row of an affine


def _reorder(builder: DrawBuilder, order: list[int], flipped: list[int]) -> None:
    """Output axis i is input axis order[i], reversed if i is in `flipped`."""
    grid = builder.grid
    shape, spacing = tuple([grid.shape[i] for i in order]), tuple([grid.spacing[i] for i in order])
    builder.move(_reordering(tuple(order), tuple(flipped), shape), shape=shape, spacing=spacing)


@functools.lru_cache(maxsize=256)
def _reordering(order: tuple[int, ...], flipped: tuple[int, ...], shape: tuple[int, ...]) -> Floats:
    matrix = np.zeros((len(order) + 1, len(order) + 1))
    matrix[-1, -1] = 1
    for axis, source in enumerate(order):
        matrix[axis, source], matrix[axis, -1] = (-1, shape[axis] - 1) if axis in flipped else (1, 0)
    return lift_matrix(matrix)


@dataclass(frozen=True, repr=False, eq=False, init=False)  # it has its own `__init__`
class Flip(Transform):
    """Mirrors the sample along each of `axes`, with probability `p` for each axis.

    Along a mirrored axis of `n` voxels, `out[i] = in[n - 1 - i]`. Values are copied exactly. `Flip()` gives every
    combination of mirrorings with equal probability, which suits most microscopy. If a label has different ids for left
    and right, exchange them with `Label(swap=...)`.

    Args:
        axes: The axes that may be mirrored, such as `"X"` or `"YX"`. By default they are all spatial axes. `"LR"`,
            `"AP"` or `"SI"` picks the axis that runs most nearly left-right, anterior-posterior or superior-inferior in
            the patient. These three need the image's affine, which a MetaTensor and a TorchIO subject
            have. Time is reversed only if you name `"T"`, which exchanges no `swap`.
        p: The probability that an axis is mirrored. Unlike in other transforms, it applies to each axis on its own, and
            its default is 0.5.

    Examples:
        >>> image = np.array([[1, 2, 3], [4, 5, 6]])
        >>> aug = augd.Pipeline([augd.Flip("X", p=1)], axes="YX")
        >>> print(aug(image))
        [[3 2 1]
         [6 5 4]]
    """

    axes: str | None = None
    p: float = field(default=0.5, kw_only=True)

    _other_axes = "T"

    def __init__(self, axes: str | None = None, p: float = 0.5) -> None:
        self._set("axes", axes)
        super().__init__(p=p)

    def _validate(self) -> None:
        if isinstance(self.axes, str) and self.axes.upper() in _ANATOMICAL:
            self._set("axes", self.axes.upper())
        else:
            self._require_axes(most=4)

    def _check_layout(self, axes: str, targets: list[tuple[Path, Target]]) -> None:
        if "T" not in (self.axes or ""):
            return
        self._require_axis("T", axes, targets)
        for path, target in targets:
            if isinstance(target, Vectors) and target.stretch:
                self._fail(
                    f"{describe(path)} may be a flow from each frame to the next, which reversing time would make "
                    "wrong: leave T out, or if it holds only directions, declare it as Vectors(stretch=False)"
                )

    def _check_axes(self, spatial: str) -> None:
        if self.axes not in _ANATOMICAL:
            super()._check_axes(spatial)

    def _axis_in_patient(self, builder: DrawBuilder, row: int) -> str:
        directions = builder.directions()
        if directions is None:
            self._fail(
                f"{self.axes!r} needs an affine: pass MetaTensors, or run the pipeline through "
                "augd.torchio.Augment. Otherwise name the array's axis, as Z, Y or X"
            )
        along = np.abs(directions[row]) / np.linalg.norm(directions, axis=0) if row < len(directions) else np.zeros(1)
        if not along.max() >= 0.5:
            self._fail(
                f"no axis of this image runs {self.axes!r}: it is a slice across that direction. "
                "Name one of the array's axes instead, as Y or X"
            )
        return builder.grid.axes[along.argmax()]

    def _add_to(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        axes = self.axes or spatial
        if axes in _ANATOMICAL:
            axes = self._axis_in_patient(builder, _ANATOMICAL[axes])
        if flipped := "".join(name for name in axes if builder.rng.random() < self.p):
            if "T" in flipped:
                frames = count_frames(builder.sample, "Flip")
                builder.cut_frames(FramesStep(0, frames, frames, reverse=True))
            if flipped != "T":
                _reorder(builder, list(range(len(spatial))), [spatial.index(name) for name in flipped if name != "T"])
            builder.note(self, axes=flipped)


@configuration
class Rot90(Transform):
    """Rotates the sample by a multiple of 90 degrees, as `np.rot90` does.

    Values are copied exactly. An odd `k` exchanges the lengths and the spacings of the two axes, so use a square patch
    if the results must have one shape. Together with `Flip`, it gives all eight symmetries of a square.

    Args:
        k: The number of 90-degree rotations. A pair `(low, high)` draws a whole number, with both ends included. By
            default it draws 0, 1, 2 or 3.
        axes: The two axes of the plane, in the order of `np.rot90`'s `axes`. In `"YX"`, a positive `k` is
            counterclockwise in a picture whose first row is at the top.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[1, 2, 3], [4, 5, 6]])
        >>> aug = augd.Pipeline([augd.Rot90(1)], axes="YX")
        >>> print(aug(image))
        [[3 6]
         [2 5]
         [1 4]]
    """

    k: int | tuple[int, int] | None = None
    axes: str = "YX"

    def _validate(self) -> None:
        self._set("axes", self._letters("axes", self.axes, 2, 2))
        k = self.k
        is_range = isinstance(k, tuple) and len(k) == 2 and all(map(is_whole, k)) and k[0] <= k[1]
        if not (k is None or is_whole(k) or is_range):
            self._fail(f"k must be a whole number, a (low, high) pair of them, or None, not {k!r}")

    @property
    def _swapped_by_chance(self) -> str | None:
        low, high = (0, 3) if self.k is None else self.k if isinstance(self.k, tuple) else (self.k, self.k)
        return self.axes if low < high or (low % 2 and self.p < 1) else None

    def _draw(self, builder: DrawBuilder) -> None:
        turns = draw_count((0, 3) if self.k is None else self.k, builder.rng) % 4
        first, second = map(builder.grid.axes.index, self.axes)
        order = list(range(len(builder.grid.axes)))
        if turns % 2:
            order[first], order[second] = second, first
        _reorder(builder, order, [[], [first], [first, second], [second]][turns])
        builder.note(self, k=turns, axes=self.axes)


@configuration
class Transpose(Transform):
    """Puts the spatial axes in a random order, as `np.transpose` does with a random permutation.

    Every order is equally likely, including the unchanged one. Values are copied exactly. Lengths and spacings move
    with their axes, so use a square or cubic patch if the results must have one shape. For a volume with thick slices,
    write `Transpose("YX")` to leave Z where it is.

    Args:
        axes: The two or three axes to reorder. By default they are all spatial axes.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.Transpose("YX")], axes="ZYX", seed=0)
        >>> volume = np.zeros((2, 3, 4))
        >>> sorted({aug(volume, key=key).shape for key in range(40)})
        [(2, 3, 4), (2, 4, 3)]
    """

    axes: str | None = None

    def _validate(self) -> None:
        self._require_axes(least=2)

    @property
    def _swapped_by_chance(self) -> str | None:
        return self.axes or "ZYX"

    def _draw(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        moving = sorted(map(spatial.index, self.axes or spatial))
        sources = dict(zip(moving, builder.rng.permutation(moving).tolist()))
        order = [sources.get(axis, axis) for axis in range(len(spatial))]
        _reorder(builder, order, [])
        builder.note(self, order="".join(spatial[axis] for axis in order))
