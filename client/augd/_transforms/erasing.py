"""Intensity transforms that erase parts of an image."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augd_protocol.plan import MAX_AXIS, Operation

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, Step
from .._geometry.box import lift
from .._planning.effects import Pointwise, ZoomedGrid, as_row
from .._samples.entries import ArrayEntry, Path
from .._samples.sample import Sample
from .._samples.targets import Target
from .intensity import Drawn, Intensity
from .parameters import ANY, Sizes, draw_count, sizes_per_axis

_MOST_HOLES = 1024
_ROUNDING = 1e-6
_EVERYWHERE: list[float] = [0, 0, 0, MAX_AXIS, MAX_AXIS, MAX_AXIS]  # only a dropped channel has these corners


class _Holes(NamedTuple):
    value: float
    corners: list[float]  # each box's start and stop, along Z, Y and X

    def at_zoom(self, grid: ZoomedGrid) -> "_Holes":
        """A voxel is in a box if its centre is."""
        if self.corners == _EVERYWHERE:
            return self
        ends = zip(self.corners, itertools.cycle(grid.zoom))
        return _Holes(self.value, [math.ceil(end * factor - 0.5 + _ROUNDING) for end, factor in ends])


class _Filling(Pointwise[_Holes]):
    def may_give_signs(self, step: IntensityStep) -> bool:
        return any(holes.value < 0 for holes in self.drawn(step))

    def _with_values(self, operation: Operation, step: IntensityStep, entry: ArrayEntry) -> Operation:
        """An image that lacks all the channels that the draw keeps, keeps its first."""
        operation = super()._with_values(operation, step, entry)
        if "C" in step.drawn_per:
            rows, channels = operation.rows, entry.size_of("C")
            for first in range(0, len(rows), channels):
                if all(row and row[1:] == _EVERYWHERE for row in rows[first : first + channels]):
                    rows[first] = None
        return operation


@configuration
class _Erasing(Intensity):
    value: float = dataclasses.field(default=0, kw_only=True)

    _effect = _Filling("erase", _Holes, at_zoom=_Holes.at_zoom)

    def _require_holes(self) -> None:
        self._require_number("value", ANY)
        self._require_count("count", 0, _MOST_HOLES)

    def _holes(self, boxes: list[tuple[list[int], list[int]]]) -> _Holes:
        return _Holes(self.value, [end for start, stop in boxes for end in (*lift(start, 0), *lift(stop, 1))])


@configuration
class Cutout(_Erasing):
    """Erases random boxes from an image, which is also known as coarse dropout or random erasing.

    Each box lies wholly inside the grid, at a uniformly random position, and its voxels are set to `value`. Boxes may
    overlap. Labels are not changed. A few boxes of a tenth to a quarter of the patch's size are typical, such as
    `Cutout(16, (1, 4))` for 128 voxels.

    Args:
        size: The size of each box in voxels: a number, one for each spatial axis, or a dict by axis. It is never a
            range. A box spans the whole of an axis that is too short, or that a dict leaves out.
        count: The number of boxes, from 0 to 1,024. A pair draws a whole number, with both ends included.
        value: The number that erased voxels get, in the image's own units.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.Cutout((2, 3), count=1)], axes="YX")
        >>> result = aug(np.ones((8, 8), np.float32))
        >>> rows, columns = np.nonzero(result == 0)
        >>> len(set(rows)), len(set(columns)), len(rows)
        (2, 3, 6)
    """

    size: Sizes
    count: int | tuple[int, int]

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")
        self._require_holes()

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        shape, rng = builder.grid.shape, builder.rng
        size = list(map(min, sizes_per_axis(self.size, builder.grid.axes, shape), shape))
        room = [n - length + 1 for n, length in zip(shape, size)]
        starts = [list(map(int, map(rng.integers, room))) for _ in range(draw_count(self.count, rng))]
        return Drawn(
            self._holes([(start, list(map(operator.add, start, size))) for start in starts]), {"starts": starts}
        )


@configuration
class DropPlanes(_Erasing):
    """Erases random planes from a volume, or random lines from a 2D image.

    It picks one of `axes`, draws `count` different indices along it, and sets those planes to `value`. For Z, that is
    `x[indices] = value`. Labels are not changed. It imitates the missing sections of serial electron microscopy, for
    which `DropPlanes((0, 2), axes="Z")` is typical.

    `DropPlanes((0, 2), "C")` erases whole channels, as of missing MRI sequences or stains. A step always keeps
    one, and heeds earlier such steps unless a `Lambda` comes before it. If you apply a draw to an image with fewer
    channels, and a step would drop them all, it keeps the first.

    Args:
        count: The number of planes, from 0 to 1,024. A pair draws a whole number, with both ends included. If the axis
            has fewer planes, all of them are erased.
        axes: The axes to pick from, or `"C"` alone. By default they are all spatial axes.
        value: The number that erased voxels get, in the image's own units.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.DropPlanes(2, axes="Z")], axes="ZYX")
        >>> result = aug(np.ones((5, 4, 4), np.float32))
        >>> print(np.sort(result.mean(axis=(1, 2))))
        [0. 0. 1. 1. 1.]
    """

    count: int | tuple[int, int]
    axes: str | None = None

    _other_axes = "C"

    def _validate(self) -> None:
        self._require_axes()
        self._require_holes()
        if "C" in (self.axes or "") and (self.axes != "C" or "C" in str(self.per).upper()):
            self._fail("axes='C' picks among the channels, so it goes with no other axis, and not with per='C'")

    def _check_layout(self, axes: str, targets: list[tuple[Path, Target]]) -> None:
        if self.axes == "C":
            self._require_axis("C", axes, targets)

    def _draw(self, builder: DrawBuilder) -> None:
        if self.axes != "C":
            return super()._draw(builder)
        step, dropped = self._without_channels(builder.sample, builder.rng, builder.steps)
        self._add_step(step, builder)
        return builder.note(self, **({"per_T": dropped} if self.per else {"C": dropped[0]}))

    def _fitted(self, step: IntensityStep, sample: Sample, seed: int) -> list[IntensityStep]:
        if self.axes != "C":
            return super()._fitted(step, sample, seed)
        self._check_entries(sample)
        return [self._without_channels(sample, np.random.default_rng(seed), [])[0]]

    def _without_channels(
        self, sample: Sample, rng: "np.random.Generator", earlier: Sequence[Step]
    ) -> tuple[IntensityStep, list[list[int]]]:
        """The step, and each frame's dropped channels. Each image keeps one that the `earlier` steps have left it."""
        per, everywhere = f"{self.per or ''}C", as_row(_Holes(self.value, _EVERYWHERE))
        frames, channels = self._counts(sample, per)
        images = sorted(filter(self._acts_on, sample.arrays), key=lambda image: image.size_of("C"))
        left = [self._channels_left(image, earlier) for image in images] or [[[0]]]
        dropped = []
        for frame in range(frames):
            count = draw_count(self.count, rng) if self.p_channel == 1 or rng.random() < self.p_channel else 0
            staying: set[int] = set()
            for by_frame in left:
                for own in [by_frame[frame]] if len(by_frame) == frames else by_frame:
                    if own and staying.isdisjoint(own):
                        staying.add(own[rng.integers(len(own))])
            others = [channel for channel in range(channels) if channel not in staying]
            rng.shuffle(others)
            dropped.append(sorted(others[:count]))
        rows = [[everywhere if channel in each else None for channel in range(channels)] for each in dropped]
        return IntensityStep(self._effect.kind, rows, per, per, self._names), dropped

    def _channels_left(self, image: ArrayEntry, steps: Sequence[Step]) -> list[list[int]]:
        """In each frame that those steps tell apart."""
        drops = [
            step.rows
            for step in steps
            if isinstance(step, IntensityStep) and step.kind == self._effect.kind and step.applies_to(image)
        ]
        left = []
        for frame in range(max(map(len, drops), default=1)):
            lost = {
                n for rows in drops for n, row in enumerate(rows[frame % len(rows)]) if row and row[1:] == _EVERYWHERE
            }
            left.append([channel for channel in range(image.size_of("C")) if channel not in lost])
        return left

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        grid, rng = builder.grid, builder.rng
        choices = self.axes or grid.axes
        name = choices[math.floor(rng.random() * len(choices))]
        length = grid.shape[grid.axes.index(name)]
        planes = sorted(rng.choice(length, min(draw_count(self.count, rng), length), replace=False).tolist())
        boxes = [
            (
                [plane if axis == name else 0 for axis in grid.axes],
                [plane + 1 if axis == name else n for axis, n in zip(grid.axes, grid.shape)],
            )
            for plane in planes
        ]
        return Drawn(self._holes(boxes), {name: planes})
