"""Rotations by any angle."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._geometry.box import Floats
from .._warning import warn
from . import parameters
from .base import about_centre, identity
from .parameters import ANY, PerAxis, ends, is_number
from .per_plane import PerPlane, Shown


def _looks_like_radians(angle: float, is_range: bool) -> bool:
    """A range of under one degree does nothing, and nobody picks a round number of 15 degrees' worth of radians."""
    twelfths = angle / (math.pi / 12)
    is_of_pi = 1 <= round(twelfths) <= 24 and abs(twelfths - round(twelfths)) < 0.008 and angle * 10 % 1 > 1e-6
    return is_of_pi or (is_range and 0 < angle < 1)


@configuration
class Rotate(PerPlane):
    """Rotates the content about the centre of the grid.

    In the plane of two axes, such as `"YX"`, the content at the offset `(y, x)` from the centre moves to

        (y * cos(angle) - x * sin(angle), y * sin(angle) + x * cos(angle))

    So +90 degrees is `np.rot90`: counterclockwise in a picture whose first row is at the top. Offsets are physical,
    which means that a volume with thick slices is not distorted, provided that the pipeline knows its `spacing`. The
    shape stays the same, and corners that come from outside the data are filled.

    `Rotate()` suits data with no natural orientation, such as cells, and `Rotate(axes="YX")` does so for stacks with
    thick slices. For CT and MRI, `Rotate((-30, 30))` is typical. Angles that look like radians, such as `math.pi` or a
    range within one degree of 0, give a warning.

    Args:
        degrees: The angle in degrees, or a range. With three axes, the planes ZY, ZX and YX each draw an angle, and are
            rotated in that order. A dict sets planes one by one, as in `{"YX": (-180, 180), "ZY": (-10, 10)}`. Its key
            may also be the axis to rotate about: `"Z"` means `"YX"`, `"Y"` means `"ZX"` and `"X"` means `"ZY"`. By
            default the rotation is uniform over all orientations.
        axes: Two axes to rotate in their plane only, or three. By default they are all spatial axes, but a
            volume of one plane is rotated within it.
        per: `"Z"` gives each section its own draw, within its plane, and `"T"` each time frame. See
            [Sections and frames](../geometry.md#sections-and-frames).
        p_channel: With `per`, the probability that each section or frame is moved.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[1, 2, 3], [4, 5, 6], [7, 8, 9]], np.uint8)
        >>> aug = augd.Pipeline([augd.Rotate(90)], axes="YX")
        >>> print(aug(image))
        [[3 6 9]
         [2 5 8]
         [1 4 7]]

        Other angles interpolate images, but a label only ever holds its own ids and its fill:

        >>> label = np.zeros((5, 5), np.uint8)
        >>> label[2] = 7
        >>> aug = augd.Pipeline([augd.Rotate(45)], axes="YX")
        >>> print(aug({"label": label})["label"])
        [[0 0 0 0 0]
         [0 0 0 7 0]
         [0 0 7 0 0]
         [0 7 0 0 0]
         [0 0 0 0 0]]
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
                    f"Rotate takes degrees, and {largest:.4g} looks like radians: write {math.degrees(largest):.3g}.",
                )

    def _axis_key(self, name: str, key: Any) -> str:
        letters = self._letters(f"a key of {name}", key, 1, 2)
        return letters if len(letters) == 2 else "ZYX".replace(letters, "")

    def _matrix(self, builder: DrawBuilder, axes: str, count: int | None) -> tuple[Floats, Shown]:
        spatial, axes = builder.grid.axes, self.axes or axes
        if self.degrees is None and len(axes) == 3:
            matrix = identity(count)
            for each in matrix.reshape(-1, 4, 4):
                each[:3, :3] = _uniform_rotation(builder.rng)
            return about_centre(builder, matrix), {"matrix": matrix[..., :3, :3].tolist()}
        planes: Any = self.degrees
        if not isinstance(planes, dict):
            planes = dict.fromkeys(_planes(axes), (-180, 180) if planes is None else planes)
        angles, turns = {}, []
        for plane, value in planes.items():
            rng = builder.rng
            angles[plane] = parameters.draw(value, rng) if count is None else parameters.draw_several(value, rng, count)
            turns.append(plane_rotation(spatial, plane, angles[plane], count))
        product = np.ndarray.dot if count is None else np.matmul
        return about_centre(builder, functools.reduce(product, turns[::-1] or [identity(count)])), angles


@functools.cache
def _planes(axes: str) -> tuple[str, ...]:
    return tuple(first + second for first, second in itertools.combinations(axes, 2))


def plane_rotation(spatial: str, plane: str, degrees: Any, count: int | None = None) -> Floats:
    """As 4 x 4, or a stack of those for an array of `count` angles."""
    maths: Any = math if count is None else np
    cos, sin = maths.cos(maths.radians(degrees)), maths.sin(maths.radians(degrees))
    if count is None:
        if degrees % 90 == 0:
            cos, sin = round(cos), round(sin)
    elif np.count_nonzero(is_square := degrees % 90 == 0):
        cos, sin = np.where(is_square, np.round([cos, sin]), [cos, sin])
    lifted = spatial.rjust(3)
    first, second = lifted.index(plane[0]), lifted.index(plane[1])
    rotation = identity(count)
    rotation[..., first, first] = rotation[..., second, second] = cos
    rotation[..., first, second], rotation[..., second, first] = -sin, sin
    return rotation


def _uniform_rotation(rng: "np.random.Generator") -> Floats:
    """From a unit quaternion in a uniformly random direction."""
    quaternion = rng.normal(size=4)
    w, x, y, z = quaternion / np.linalg.norm(quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation: Floats = np.eye(3) + 2 * w * cross + 2 * cross @ cross
    return rotation
