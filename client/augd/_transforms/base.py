"""What transforms share: a chance of firing, the checking of arguments, and the plainest moves of a grid."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from .._configuration import Configuration, FrozenDict, thaw
from .._declaring import configuration
from .._drawing.builder import DrawBuilder, Grid
from .._drawing.steps import FramesStep
from .._geometry.box import Floats, lift
from .._samples.axes import SPATIAL
from .._samples.entries import Path
from .._samples.frames import count_frames
from .._samples.targets import Target
from . import parameters
from .parameters import CHANCE, Interval, Sizes, is_number, is_whole, sizes_per_axis

_ENTRY_KEYS = ("reference", "mask", "label", "foreground", "within", "weights")


@configuration
class Transform(Configuration):
    """The base class of all transforms.

    A transform is an immutable description of one operation. It checks its arguments when you build it, and does
    nothing until a [`Pipeline`][augd.Pipeline] applies it to a sample. The built-in transforms print, compare and
    pickle by their arguments.

    For most arguments, a number is a fixed value and a pair `(low, high)` is a range, from which each sample draws
    uniformly. So `Rotate(10)` always rotates by 10 degrees, and `Rotate((-10, 10))` is random.

    Use this class in type hints and `isinstance` checks. To write a transform of your own, subclass `MatrixTransform`
    or wrap a function in `Lambda`.

    Args:
        p: The probability that the transform is applied.

    Examples:
        >>> rotate = augd.Rotate((-30, 30), p=0.2)
        >>> rotate
        Rotate(degrees=(-30, 30), p=0.2)
        >>> isinstance(rotate, augd.Transform), rotate == augd.Rotate([-30, 30], p=0.2)
        (True, True)
    """

    p: float = dataclasses.field(default=1, kw_only=True)

    _ends_run: ClassVar[bool] = False
    _per_axis: ClassVar[tuple[str, ...]] = ()  # arguments that may be a dict of axes
    _sizes: ClassVar[tuple[str, ...]] = ()  # arguments that may also list one value for each axis
    _other_axes: ClassVar[str] = ""  # that it may name, besides the spatial ones
    _fixed_by: ClassVar[tuple[str, ...] | None] = None  # arguments that leave it nothing to draw, if they are numbers

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("p", CHANCE)
        for name in _ENTRY_KEYS:
            key = getattr(self, name, None)
            if any(isinstance(part, float) and part != part for part in (key if isinstance(key, tuple) else [key])):
                self._fail(f"{name} must be the key of an entry, not NaN")

    def _draw(self, builder: DrawBuilder) -> None:
        """Adds this transform to a draw, given that it fires."""
        raise NotImplementedError

    @property
    def _is_fixed(self) -> bool:
        """Whether its draw follows from a sample's form alone, with no random number and no look at any value."""
        return self.p == 1 and self._fixed_by is not None and all(is_number(getattr(self, n)) for n in self._fixed_by)

    def _fires(self, builder: DrawBuilder) -> bool:
        return self.p == 1 or builder.rng.random() < self.p

    def _add_to(self, builder: DrawBuilder) -> None:
        if self._fires(builder):
            self._draw(builder)
        if self._ends_run:
            builder.end_run()

    def _leaves(self) -> Iterator["Transform"]:
        yield self

    def _check_axes(self, spatial: str) -> None:
        """Checks the arguments against a pipeline's spatial axes."""
        named = getattr(self, "axes", None) or ""
        for name in (*self._per_axis, *self._sizes):
            value = getattr(self, name)
            if isinstance(value, Mapping):
                named += "".join(value)
            elif name in self._sizes and isinstance(value, tuple) and len(value) != len(spatial):
                self._fail(f"{name}={value} must be one number, or one for each of {spatial!r}; it is never a range")
        if missing := set(named) - set(spatial + self._other_axes):
            self._fail(f"there is no axis {min(missing)}: the pipeline's spatial axes are {spatial!r}")

    def _check_layout(self, axes: str, targets: list[tuple[Path, Target]]) -> None:
        """Checks the arguments against all of a pipeline's axes, and the targets that it declares."""

    def _require_axis(self, name: str, axes: str, targets: list[tuple[Path, Target]]) -> None:
        if name not in axes + "".join(getattr(target, "axes", None) or "" for _, target in targets):
            self._fail(f"there is no axis {name}: the pipeline's axes are {axes!r}")

    @property
    def _rescales(self) -> bool:
        """Whether it may put values on another scale."""
        return False

    def _check_after(self, earlier: Sequence["Transform"]) -> None:
        """Checks the arguments against the steps that a pipeline lists before this one."""

    def _require_count(self, name: str, least: int, most: int) -> None:
        count = getattr(self, name)
        bounds = parameters.ends(count) if isinstance(count, int | tuple) else None
        if bounds is None or not all(is_whole(end) and least <= end <= most for end in bounds):
            self._fail(f"{name} must be a whole number from {least} to {most}, or a (low, high) pair, not {count!r}")

    def _require_number(self, name: str, interval: Interval) -> None:
        value = getattr(self, name)
        if not is_number(value) or not interval.contains(value):
            self._fail(f"{name} must be {interval.description}, not {thaw(value)!r}")

    def _require_value(self, name: str, interval: Interval) -> None:
        def valid(value: Any) -> bool:
            ends = parameters.ends(value)
            return ends is not None and all(map(interval.contains, ends))

        also = ", or a dict of those by axis" if name in self._per_axis else ""
        self._require(name, valid, f"{interval.description}, or a (low, high) range of such numbers{also}")

    def _require_sizes(self, name: str, valid: Callable[[Any], bool], description: str) -> None:
        value = getattr(self, name)
        if not (isinstance(value, tuple) and value and all(map(valid, value))):
            self._require(name, valid, f"{description}, or one for each axis")

    def _require_size(self, name: str) -> None:
        self._require_sizes(name, lambda size: is_whole(size) and size >= 1, "a whole number of 1 or more")

    def _require(self, name: str, valid: Callable[[Any], bool], description: str) -> None:
        value = getattr(self, name)
        values = [value]
        if isinstance(value, Mapping) and name in (*self._per_axis, *self._sizes):
            values = list(value.values())
            by_axis = {self._axis_key(name, key): item for key, item in value.items()}
            if len(by_axis) != len(value):
                self._fail(f"{name} names an axis twice: keep only one of the two keys")
            if not set("".join(by_axis)) <= set(getattr(self, "axes", None) or SPATIAL + self._other_axes):
                self._fail(f"{name} sets an axis that `axes` leaves out: add the axis to `axes`, or remove its key")
            self._set(name, FrozenDict(by_axis))
        if not all(map(valid, values)):
            self._fail(f"{name} must be {description}, not {thaw(value)!r}")

    def _axis_key(self, name: str, key: Any) -> str:
        return self._letters(f"a key of {name}", key, 1, 1)

    def _require_axes(self, least: int = 1, most: int = 3) -> None:
        axes = getattr(self, "axes")  # noqa: B009  only some subclasses have it
        if axes is not None:
            self._set("axes", self._letters("axes", axes, least, most))

    def _letters(self, name: str, text: Any, least: int, most: int) -> str:
        letters = text.upper() if isinstance(text, str) else "?"
        known = SPATIAL + self._other_axes
        if not (least <= len(letters) <= most and len(set(letters) & set(known)) == len(letters)):
            count = str(least) if least == most else f"{least} to {most}"
            self._fail(f"{name} must be {count} of the letters {', '.join(known[:-1])} and {known[-1]}, not {text!r}")
        return letters


@configuration
class HasLengths(Transform):
    """A transform with lengths, which are in the units of `spacing` unless `units="voxels"`."""

    units: str = dataclasses.field(default="spacing", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.units not in ("spacing", "voxels"):
            self._fail(f"units must be 'spacing' or 'voxels', not {self.units!r}")

    def _in_voxels(self, lengths: list[float], grid: Grid) -> list[float]:
        return lengths if self.units == "voxels" else list(map(operator.truediv, lengths, grid.spacing))


IDENTITIES = {size: np.eye(size) for size in (3, 4)}  # np.eye is slow beside a small image's whole draw


def identity(count: int | None) -> Floats:
    """A new 4 x 4 matrix, or a stack of that many."""
    return IDENTITIES[4].copy() if count is None else IDENTITIES[4][None].repeat(count, 0)


def translation(offsets: list[float] | list[int], count: int | None = None) -> Floats:
    matrix = identity(count)
    matrix[..., 0, 3], matrix[..., 1, 3], matrix[..., 2, 3] = lift(offsets, 0)
    return matrix


def move_about_centre(builder: DrawBuilder, physical: Floats) -> None:
    matrix, first = IDENTITIES[4].copy(), 3 - len(physical)
    matrix[first:3, first:3] = physical
    builder.move(about_centre(builder, matrix))


def about_centre(builder: DrawBuilder, physical: Floats) -> Floats:
    """Between indices. Both are 4 x 4, or stacks of those. At this size `dot` takes half the time of `@`."""
    to_physical, to_indices = _physical_space(builder.grid.shape, builder.grid.spacing)
    if builder.frame is not None:
        upright = _upright(builder.frame / builder.grid.spacing, builder.grid.axes)
        to_physical, to_indices = upright @ to_physical, to_indices @ np.linalg.inv(upright)
    matrix: Floats = (
        to_indices.dot(physical).dot(to_physical) if physical.ndim == 2 else to_indices @ physical @ to_physical
    )
    return matrix


def _upright(frame: Floats, axes: str) -> Floats:
    """From distances along the frame's axes to those along square ones. Z gives way, so slices keep their planes."""
    order = sorted(range(len(axes)), key=lambda axis: axes[axis] == "Z")
    upright, lifted = np.eye(4), np.add(order, 3 - len(axes))
    upright[np.ix_(lifted, lifted)] = np.linalg.cholesky(frame[:, order].T @ frame[:, order]).T
    return upright


@functools.lru_cache(maxsize=64)
def _physical_space(shape: tuple[int, ...], spacing: tuple[float, ...]) -> tuple[Floats, Floats]:
    """From indices to distances from the grid's centre, and back."""
    centre = [(n - 1) / 2 for n in lift(shape, 1)]
    scaling = np.array([*lift(spacing, 1.0), 1])
    return np.diag(scaling) @ translation([-index for index in centre]), translation(centre) @ np.diag(1 / scaling)


@configuration
class BaseCrop(Transform):
    """What crops and `Pad` share. Beyond the array they pad, by the border."""

    _other_axes = "T"

    def _size(self, size: Sizes, builder: DrawBuilder) -> tuple[int, ...]:
        return sizes_per_axis(size, builder.grid.axes, builder.grid.shape)

    def _cut(self, builder: DrawBuilder, start: Sequence[int], size: tuple[int, ...]) -> None:
        builder.move(translation([-index for index in start]), shape=size)
        builder.keep_to_grid()
        builder.note(self, start=tuple(start), size=size)

    def _along_time(self, sizes: Any) -> int | None:
        """Only a dict can name T."""
        return sizes.get("T") if isinstance(sizes, dict) else None

    def _frames(self, builder: DrawBuilder) -> int:
        return count_frames(builder.sample, type(self).__name__)

    def _cut_frames(self, builder: DrawBuilder, start: int, count: int) -> None:
        builder.cut_frames(FramesStep(start, count, self._frames(builder)))
        builder.note(self, first_frame=start, frames=count)
