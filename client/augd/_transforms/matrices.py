"""Transforms that are a matrix, and keep the grid as it is."""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._drawing.builder import DrawBuilder
from .._geometry.box import Floats, lift
from .._warnings import warn
from . import parameters
from .base import HasLengths, Transform
from .parameters import ANY, POSITIVE, PerAxis, ends, is_number

_IDENTITIES = {size: np.eye(size) for size in (3, 4)}  # np.eye is slow beside a small image's whole draw


@dataclass(frozen=True, repr=False, eq=False)
class MatrixTransform(Transform):
    """Base for a transform of your own that is a linear map about the grid's centre.

    Example:
        class Squash(augd.MatrixTransform):
            def linear(self, rng, axes):
                return np.diag([rng.uniform(0.5, 1) if axis == "Y" else 1 for axis in axes])
    """

    def linear(self, rng: "np.random.Generator", axes: str) -> Floats:
        """Draws the (ndim, ndim) matrix that moves the content, in physical units, for these spatial axes."""
        raise NotImplementedError

    def _draw(self, builder: DrawBuilder) -> None:
        ndim = len(builder.grid.axes)
        linear = np.asarray(self.linear(builder.rng, builder.grid.axes), np.float64)
        if linear.shape != (ndim, ndim):
            self._fail(f"linear() must return shape {(ndim, ndim)}, not {linear.shape}")
        _move_about_centre(builder, linear)
        builder.note(self, matrix=linear.tolist())


def _move_about_centre(builder: DrawBuilder, physical: Floats) -> None:
    matrix, first = _IDENTITIES[4].copy(), 3 - len(physical)
    matrix[first:3, first:3] = physical
    _move_lifted_about_centre(builder, matrix)


def _move_lifted_about_centre(builder: DrawBuilder, physical: Floats) -> None:
    """`physical` is 4 x 4. At this size `dot` takes half the time of `@`."""
    to_physical, to_indices = _physical_space(builder.grid.shape, builder.grid.spacing)
    builder.move(to_indices.dot(physical).dot(to_physical))


@functools.lru_cache(maxsize=64)
def _physical_space(shape: tuple[int, ...], spacing: tuple[float, ...]) -> tuple[Floats, Floats]:
    """From indices to distances from the grid's centre, and back."""
    centre = [(n - 1) / 2 for n in lift(shape, 1)]
    scaling = np.array([*lift(spacing, 1.0), 1])
    return np.diag(scaling) @ translation([-index for index in centre]), translation(centre) @ np.diag(1 / scaling)


def _looks_like_radians(angle: float, is_range: bool) -> bool:
    """A range of under one degree does nothing, and nobody picks a round number of 15 degrees' worth of radians."""
    twelfths = angle / (math.pi / 12)
    is_of_pi = 1 <= round(twelfths) <= 24 and abs(twelfths - round(twelfths)) < 0.008 and angle * 10 % 1 > 1e-6
    return is_of_pi or (is_range and 0 < angle < 1)


@dataclass(frozen=True, repr=False, eq=False)
class Rotate(Transform):
    """Turns the content about the grid's centre, by a physical angle.

    Two letters in `axes` name a plane, in which +90 equals `np.rot90`. With three, each plane draws its own
    angle. A dict sets planes one by one; a single letter as its key is the plane about that axis.
    `degrees=None` is uniform over all rotations.

    Example: `Rotate({"YX": (-180, 180), "ZY": (-10, 10)})`.
    """

    degrees: PerAxis | None = None
    axes: str | None = None

    _per_axis = ("degrees",)

    def _validate(self) -> None:
        self._require_axes(least=2)
        if self.degrees is not None:
            self._require_value("degrees", ANY)
            values = self.degrees.values() if isinstance(self.degrees, dict) else [self.degrees]
            largest = max((abs(end) for value in values for end in ends(value) or ()), default=0)
            if _looks_like_radians(largest, is_range=not all(map(is_number, values))):
                warn(
                    ("radians", largest),
                    f"Rotate takes degrees, and {largest:.4g} looks like radians: write {math.degrees(largest):.3g}.",
                )

    def _axis_key(self, name: str, key: Any) -> str:
        letters = self._letters(f"a key of {name}", key, 1, 2)
        return letters if len(letters) == 2 else "ZYX".replace(letters, "")

    def _draw(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        axes = self.axes or spatial
        if self.degrees is None and len(axes) == 3:
            linear = _uniform_rotation(builder.rng)
            builder.note(self, matrix=linear.tolist())
            _move_about_centre(builder, linear)
            return
        planes: Any = self.degrees
        if not isinstance(planes, dict):
            planes = dict.fromkeys(_planes(axes), (-180, 180) if planes is None else planes)
        angles, turns = {}, []
        for plane, value in planes.items():
            angles[plane] = parameters.draw(value, builder.rng)
            turns.append(plane_rotation(spatial, plane, angles[plane]))
        builder.note(self, **angles)
        _move_lifted_about_centre(builder, functools.reduce(np.ndarray.dot, turns[::-1] or [_IDENTITIES[4]]))


@functools.cache
def _planes(axes: str) -> tuple[str, ...]:
    return tuple(first + second for first, second in itertools.combinations(axes, 2))


def plane_rotation(spatial: str, plane: str, degrees: float) -> Floats:
    """As 4 x 4."""
    radians = math.radians(degrees)
    cos, sin = math.cos(radians), math.sin(radians)
    if degrees % 90 == 0:
        cos, sin = round(cos), round(sin)
    lifted = spatial.rjust(3)
    first, second = lifted.index(plane[0]), lifted.index(plane[1])
    rotation = _IDENTITIES[4].copy()
    rotation[first, first] = rotation[second, second] = cos
    rotation[first, second], rotation[second, first] = -sin, sin
    return rotation


def _uniform_rotation(rng: "np.random.Generator") -> Floats:
    """From a unit quaternion in a uniformly random direction."""
    quaternion = rng.normal(size=4)
    w, x, y, z = quaternion / np.linalg.norm(quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation: Floats = np.eye(3) + 2 * w * cross + 2 * cross @ cross
    return rotation


@dataclass(frozen=True, repr=False, eq=False)
class Scale(Transform):
    """Makes the content `factor` times as large, about the grid's centre.

    `isotropic=False` draws a factor for each axis. `inverse=True` divides by the factor, for recipes that draw
    the size of the region read.
    """

    factor: PerAxis
    axes: str | None = None
    isotropic: bool = True
    inverse: bool = field(default=False, kw_only=True)

    _per_axis = ("factor",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("factor", POSITIVE)
        self._require_flags("isotropic", "inverse")

    def _draw(self, builder: DrawBuilder) -> None:
        factors = parameters.draw_per_axis(self.factor, builder.rng, builder.grid.axes, self.axes, 1, self.isotropic)
        if self.inverse:
            factors = [1 / factor for factor in factors]
        matrix = _IDENTITIES[4].copy()
        matrix[0, 0], matrix[1, 1], matrix[2, 2] = lift(factors, 1.0)
        _move_lifted_about_centre(builder, matrix)
        builder.note(self, **dict(zip(builder.grid.axes, factors)))


@dataclass(frozen=True, repr=False, eq=False)
class Shift(HasLengths):
    """Moves the content by `amount` towards higher indices. Each axis draws its own."""

    amount: PerAxis
    axes: str | None = None

    _per_axis = ("amount",)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("amount", ANY)

    def _draw(self, builder: DrawBuilder) -> None:
        amounts = parameters.draw_per_axis(self.amount, builder.rng, builder.grid.axes, self.axes, 0, together=False)
        builder.move(translation(self._in_voxels(amounts, builder.grid)))
        builder.note(self, **dict(zip(builder.grid.axes, amounts)))


def translation(offsets: list[float] | list[int]) -> Floats:
    matrix = _IDENTITIES[len(offsets) + 1].copy()
    matrix[:-1, -1] = offsets
    return matrix


@dataclass(frozen=True, repr=False, eq=False)
class Shear(Transform):
    """Slides the content along one axis by `amount` times its distance from the centre along another.

    Each of `axes` slides by each later one, with a draw for each pair: `Shear(0.2, "XY")` is x += 0.2 y.
    In a dict, each key slides by all the other axes. Volume is always kept.
    """

    amount: PerAxis
    axes: str | None = None

    _per_axis = ("amount",)

    def _validate(self) -> None:
        self._require_axes(least=2)
        self._require_value("amount", ANY)

    def _draw(self, builder: DrawBuilder) -> None:
        spatial = builder.grid.axes
        axes = self.axes or spatial
        if isinstance(self.amount, Mapping):
            pairs = {(moved, by): value for moved, value in self.amount.items() for by in axes if by != moved}
        else:
            pairs = dict.fromkeys(itertools.combinations(axes, 2), self.amount)
        linear, drawn = np.eye(len(spatial)), {}
        for (moved, by), value in pairs.items():
            amount = drawn[f"{moved}_by_{by}"] = parameters.draw(value, builder.rng)
            linear[spatial.index(moved)] += amount * linear[spatial.index(by)]
        _move_about_centre(builder, linear)
        builder.note(self, **drawn)


@dataclass(frozen=True, repr=False, eq=False)
class Affine(Transform):
    """A given homogeneous matrix, which takes input indices to output indices. Its last row may be left out."""

    matrix: Any

    def _validate(self) -> None:
        try:
            matrix = np.array(self.matrix, np.float64)
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.shape in ((2, 3), (3, 4)):
            matrix = np.vstack([matrix, np.eye(matrix.shape[1])[-1]])
        if matrix.shape not in ((3, 3), (4, 4)) or not np.isfinite(matrix).all():
            self._fail("matrix must be finite numbers, 3 x 3 for images or 4 x 4 for volumes")
        last_row = _IDENTITIES[len(matrix)][-1]
        if matrix[-1].tolist() != last_row.tolist() and not np.allclose(matrix[-1], last_row, atol=1e-9):
            self._fail(f"the last row must be zeros and then 1, not {matrix[-1].tolist()}")
        if np.linalg.cond(matrix[:-1, :-1]) > 1e12:
            self._fail("the matrix is singular: it flattens the image, so there is nothing to read from")
        matrix[-1] = last_row
        self._set("matrix", tuple(map(tuple, matrix.tolist())))

    def _check_axes(self, spatial: str) -> None:
        if len(self.matrix) != len(spatial) + 1:
            self._fail(f"the axes {spatial!r} need a homogeneous matrix of {len(spatial) + 1} x {len(spatial) + 1}")

    def _draw(self, builder: DrawBuilder) -> None:
        builder.move(np.array(self.matrix))
        builder.note(self, matrix=[list(row) for row in self.matrix[:-1]])
