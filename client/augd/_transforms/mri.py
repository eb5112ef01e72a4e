"""MRI artefacts. Each is defined on `k = np.fft.fftshift(np.fft.fftn(x))`, and keeps the real part of the result."""

import itertools
from dataclasses import dataclass

import numpy as np

from .._drawing.builder import DrawBuilder
from .._geometry.box import Floats, lift
from .._planning.kspace import Ghosts, Movements, Truncation, Waves
from .base import HasLengths
from .intensity import Drawn, Intensity
from .matrices import plane_rotation
from .parameters import ANY, CHANCE, NOT_NEGATIVE, PerAxis, Value, draw, draw_count, draw_per_axis

_MOST_GHOSTS, _MOST_SPIKES, _MOST_MOVEMENTS = 1024, 64, 16
_TIME_JITTER = 0.3  # of the even time between movements


def _draw_axis(axes: str | None, builder: DrawBuilder) -> tuple[int, str]:
    """One of `axes` that has more than one voxel, if any has: its place among Z, Y and X, and its name."""
    grid = builder.grid
    named = axes or grid.axes
    choices = [axis for axis in named if grid.shape[grid.axes.index(axis)] > 1] or named
    name = choices[int(builder.rng.random() * len(choices))]
    return 3 - len(grid.axes) + grid.axes.index(name), name


@dataclass(frozen=True, repr=False, eq=False)
class Ghosting(Intensity):
    """Multiplies the planes 0, `count`, 2 `count`, ... of k-space by `1 - intensity`, except the centre plane.

    Copies of the image then appear at every `1 / count` of the axis.

    Args:
        count: A whole number, or a range that includes both ends.
        intensity: 0 changes nothing, and 1 erases the planes.
        axes: The phase-encoding axis is one of these, chosen at random.

    Example: `Ghosting((4, 10), (0.5, 1), axes="Y")`.
    """

    count: int | tuple[int, int]
    intensity: Value
    axes: str | None = None

    _effect = Ghosts("ghosting")

    def _validate(self) -> None:
        self._require_axes()
        self._require_count("count", 1, _MOST_GHOSTS)
        self._require_value("intensity", NOT_NEGATIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        axis, name = _draw_axis(self.axes, builder)
        count, intensity = draw_count(self.count, builder.rng), draw(self.intensity, builder.rng)
        return [axis, count, intensity], {"axis": name, "count": count, "intensity": intensity}


@dataclass(frozen=True, repr=False, eq=False)
class Spike(Intensity):
    """Adds `intensity * sum(|x|)` at `count` random points of k-space, other than its centre.

    Each adds stripes: a cosine whose amplitude is `intensity * mean(|x|)`.

    Args:
        intensity: For an image with no negative values, the spike's height over that of the centre.
        count: A whole number, or a range that includes both ends.

    Example: `Spike((0.1, 0.5), count=(1, 3))`.
    """

    intensity: Value
    count: int | tuple[int, int] = 1

    _effect = Waves("spike", operation="waves")

    def _validate(self) -> None:
        self._require_value("intensity", ANY)
        self._require_count("count", 0, _MOST_SPIKES)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        shape, intensity = builder.grid.shape, draw(self.intensity, builder.rng)
        count = draw_count(self.count, builder.rng) * (max(shape) > 1)
        points: list[list[int]] = []
        while len(points) < count:
            if any(point := builder.rng.integers(shape).tolist()):
                points.append(point)
        # The operation takes turns per voxel in 32-bit fixed point, as two halves that float32 holds exactly.
        steps = [step for point in points for step in lift([round(k * 2**32 / n) for k, n in zip(point, shape)], 0)]
        row = [intensity, *(float(half) for step in steps for half in divmod(step, 2**16))]
        return row, {"intensity": intensity, "frequencies": points}


@dataclass(frozen=True, repr=False, eq=False)
class Gibbs(Intensity):
    """Keeps the frequencies up to `keep * (n // 2)` cycles along each axis of n voxels, and erases the rest.

    Edges then ring.

    Args:
        keep: From 0 to 1, where 1 changes nothing. All axes share one draw, unless a dict sets them one by one.

    Example: `Gibbs((0.4, 0.8))`.
    """

    keep: PerAxis

    _effect = Truncation("gibbs")
    _per_axis = ("keep",)

    def _validate(self) -> None:
        self._require_value("keep", CHANCE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        shares = draw_per_axis(self.keep, builder.rng, builder.grid.axes, None, 1.0, together=True)
        return list(lift(shares, 1.0)), dict(zip(builder.grid.axes, shares))


@dataclass(frozen=True, repr=False, eq=False)
class Motion(Intensity, HasLengths):
    """Cuts k-space into `count + 1` bands along one axis, and takes all but the central one from moved copies.

    Each copy is the image after `Rotate(degrees)` and `Shift(shift)`, filled with its minimum. The bands are about
    equal: each cut is moved by up to 0.3 of a band. Labels stay where they are.

    Args:
        degrees: Each plane of each copy draws an angle. A number is fixed, so write `(-10, 10)` for either way.
        shift: Each axis of each copy draws one, in the units of `spacing` unless `units="voxels"`.
        count: How many times the subject moves: a whole number, or a range that includes both ends.
        axes: The phase-encoding axis is one of these, chosen at random.

    Example: `Motion((-10, 10), (-10, 10))`.
    """

    degrees: Value
    shift: Value
    count: int | tuple[int, int] = 2
    axes: str | None = None

    _effect = Movements("motion")

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("degrees", ANY)
        self._require_value("shift", ANY)
        self._require_count("count", 1, _MOST_MOVEMENTS)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        (axis, name), count = _draw_axis(self.axes, builder), draw_count(self.count, builder.rng)
        jitter = (-_TIME_JITTER, _TIME_JITTER)
        times = [(number + 1 + draw(jitter, builder.rng)) / (count + 1) for number in range(count)]
        matrices, angles, shifts = zip(*(self._draw_movement(builder) for _ in times))
        row = [axis, *(number for time, matrix in zip(times, matrices) for number in (time, *matrix[:3].ravel()))]
        return list(map(float, row)), {"axis": name, "times": times, "degrees": list(angles), "shifts": list(shifts)}

    def _draw_movement(self, builder: DrawBuilder) -> tuple[Floats, list[float], list[float]]:
        """The map from the copy's indices to the image's, and what was drawn. Nothing leaves a single plane."""
        grid = builder.grid
        moving = "".join(axis for axis, length in zip(grid.axes, grid.shape) if length > 1)
        angles = {a + b: draw(self.degrees, builder.rng) for a, b in itertools.combinations(moving, 2)}
        shifts = [draw(self.shift, builder.rng) if axis in moving else 0.0 for axis in grid.axes]
        matrix = np.eye(4)
        for plane, angle in angles.items():
            matrix = matrix @ plane_rotation(grid.axes, plane, -angle)
        spacing, centre = np.array(lift(grid.spacing, 1.0)), (np.array(lift(grid.shape, 1)) - 1) / 2
        matrix[:3, :3] *= spacing / spacing[:, None]
        matrix[:3, 3] = centre - matrix[:3, :3] @ (centre + lift(self._in_voxels(shifts, grid), 0.0))
        return matrix, list(angles.values()), shifts
