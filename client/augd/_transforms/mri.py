"""MRI artefacts. Each is defined on `k = np.fft.fftshift(np.fft.fftn(x))`, and keeps the real part of the result."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from augd_protocol import plan

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, Three
from .._geometry.box import Box, Floats, Triple, lift
from .._planning.effects import Effect, Measured, ZoomedGrid, groups_of, rows_for
from .._planning.kspace import KSpaceMask, Mask, add_convolution
from .._planning.planned_array import PlannedArray
from .base import HasLengths
from .intensity import Drawn, Intensity
from .parameters import ANY, CHANCE, NOT_NEGATIVE, PerAxis, Value, draw, draw_count, draw_per_axis
from .rotation import plane_rotation

_MOST_GHOSTS, _MOST_SPIKES, _MOST_MOVEMENTS = 1024, 64, 16
_TIME_JITTER = 0.3  # of the even time between movements


def _draw_axis(axes: str | None, builder: DrawBuilder) -> tuple[int, str]:
    """One of `axes` that has more than one voxel, if any has: its place among Z, Y and X, and its name."""
    grid = builder.grid
    named = axes or grid.axes
    choices = [axis for axis in named if grid.shape[grid.axes.index(axis)] > 1] or named
    name = choices[int(builder.rng.random() * len(choices))]
    return 3 - len(grid.axes) + grid.axes.index(name), name


class _Ghosts(NamedTuple):
    axis: int
    every: int
    intensity: float
    first: int | None = None  # the plane to count from, on a zoomed grid

    def at_zoom(self, grid: ZoomedGrid) -> "_Ghosts":
        return self._replace(first=grid.shape[int(self.axis)] // 2 - grid.plain[int(self.axis)] // 2)


class _Dimming(KSpaceMask[_Ghosts]):
    def mask(self, values: _Ghosts, axis: int) -> Mask | None:
        def factors(planes: Floats) -> Floats:
            is_dimmed = ((planes - (values.first or 0)) % values.every == 0) & (planes != len(planes) // 2)
            return np.where(is_dimmed, 1 - values.intensity, 1.0)

        return factors if values.axis == axis else None


@configuration
class Ghosting(Intensity):
    """Adds the ghosts of MRI: faint copies of the image, repeated along the phase-encoding axis.

    Along that axis, the planes 0, `count`, `2 * count` and so on of k-space are multiplied by `1 - intensity`, except
    for the centre plane. Copies of the image then appear at every `1 / count` of the axis. K-space is
    `np.fft.fftshift(np.fft.fftn(x))`, and the result is the real part of its inverse.

    `Ghosting((4, 10), (0.5, 1))` is typical. The axis may have up to 8,192 voxels.

    Args:
        count: The distance between the weakened planes, from 1 to 1,024, which gives `count - 1` ghosts. A pair draws a
            whole number, with both ends included.
        intensity: A number or a range, 0 or more. 0 changes nothing, and 1 erases the planes.
        axes: The axes from which the phase-encoding axis is picked at random. By default they are all spatial axes.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        A bright voxel gets a dark ghost half of the axis away, and the mean stays the same:

        >>> image = np.array([[10, 90, 10, 10, 10, 10, 10, 10]], np.float32)
        >>> aug = augd.Pipeline([augd.Ghosting(2, 0.2, axes="X")], axes="YX")
        >>> print(aug(image).round(2))
        [[12. 84. 12. 12. 12.  4. 12. 12.]]
    """

    count: int | tuple[int, int]
    intensity: Value
    axes: str | None = None

    _effect = _Dimming("ghosting", _Ghosts, at_zoom=_Ghosts.at_zoom, undershoots=True)

    def _validate(self) -> None:
        self._require_axes()
        self._require_count("count", 1, _MOST_GHOSTS)
        self._require_value("intensity", NOT_NEGATIVE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        axis, name = _draw_axis(self.axes, builder)
        count, intensity = draw_count(self.count, builder.rng), draw(self.intensity, builder.rng)
        return Drawn(_Ghosts(axis, count, intensity), {"axis": name, "count": count, "intensity": intensity})


class _Spikes(NamedTuple):
    intensity: float
    steps: list[float]


class _Waves(Measured[_Spikes]):
    """The operation is given the statistics of the image's magnitudes."""

    def read_inputs(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None) -> list[int]:
        numbers = sum(len(row) for row in rows_for(step, image.entry) if row)
        image.job.make_room_for_weights(numbers, self.transform_name)
        return [image.statistics_after(plan.Operation("magnitude", [[]]), groups_of(image.entry, step.per))]


@configuration
class Spike(Intensity):
    """Adds the stripes that a spike in MRI's k-space causes, also known as the herringbone artefact.

    It adds `intensity * sum(abs(x))` to `count` random points of k-space, other than its centre. Each point adds a
    cosine wave to the image, of random direction and frequency, whose amplitude is `intensity * mean(abs(x))`.

    `Spike((0.1, 0.5), count=(1, 3))` is typical. It cannot be applied to an image with a `zoom`.

    Args:
        intensity: The amplitude of the stripes, relative to the image's mean magnitude: a number or a range.
        count: The number of spikes, from 0 to 64. A pair draws a whole number, with both ends included.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw and statistics.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.Spike(0.2)], axes="YX")
        >>> striped = aug(np.full((16, 16), 100, np.float32))
        >>> print(f"from {striped.min():.0f} to {striped.max():.0f}")
        from 80 to 120
    """

    intensity: Value
    count: int | tuple[int, int] = 1

    _effect = _Waves("spike", _Spikes, operation="waves", undershoots=True)

    def _validate(self) -> None:
        self._require_value("intensity", ANY)
        self._require_count("count", 0, _MOST_SPIKES)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        shape, intensity = builder.grid.shape, draw(self.intensity, builder.rng)
        count = draw_count(self.count, builder.rng) * (max(shape) > 1)
        points: list[list[int]] = []
        while len(points) < count:
            if any(point := builder.rng.integers(shape).tolist()):
                points.append(point)
        # The operation takes turns per voxel in 32-bit fixed point, as two halves that float32 holds exactly.
        steps = [step for point in points for step in lift([round(k * 2**32 / n) for k, n in zip(point, shape)], 0)]
        spikes = _Spikes(intensity, [half for step in steps for half in divmod(step, 2**16)])
        return Drawn(spikes, {"intensity": intensity, "frequencies": points})


class _KeptFrequencies(NamedTuple):
    shares: Three

    def at_zoom(self, grid: ZoomedGrid) -> "_KeptFrequencies":
        along = zip(self.shares, grid.plain, grid.shape)
        return _KeptFrequencies(
            [share if share == 1 else share * (n // 2) / max(own // 2, 1) for share, n, own in along]
        )


class _Truncation(KSpaceMask[_KeptFrequencies]):
    def mask(self, values: _KeptFrequencies, axis: int) -> Mask | None:
        def factors(planes: Floats) -> Floats:
            highest = len(planes) // 2
            return np.where(np.abs(planes - highest) <= values.shares[axis] * highest + 1e-9, 1.0, 0.0)

        return factors if values.shares[axis] < 1 else None


@configuration
class Gibbs(Intensity):
    """Adds Gibbs ringing: the ripples beside sharp edges when MRI records too few high frequencies.

    Along each axis of `n` voxels, the planes of k-space that are more than `keep * (n // 2)` from its centre become 0.
    So what is kept is a box of low frequencies. K-space is `np.fft.fftshift(np.fft.fftn(x))`, and the result is the
    real part of its inverse.

    `Gibbs((0.4, 0.8))` is typical. An axis may have up to 8,192 voxels.

    Args:
        keep: The fraction of the frequencies to keep, from 0 to 1, where 1 changes nothing. It is a number, a range
            from which all axes share one draw, or a dict of those by axis.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> edge = np.array([[20, 20, 20, 20, 20, 20, 80, 80, 80, 80, 80, 80]], np.float32)
        >>> aug = augd.Pipeline([augd.Gibbs(0.5)], axes="YX")
        >>> print(aug(edge).round())
        [[30. 13. 23. 23. 13. 30. 70. 87. 77. 77. 87. 70.]]
    """

    keep: PerAxis

    _effect = _Truncation("gibbs", _KeptFrequencies, at_zoom=_KeptFrequencies.at_zoom, undershoots=True)
    _per_axis = ("keep",)

    def _validate(self) -> None:
        self._require_value("keep", CHANCE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        shares = draw_per_axis(self.keep, builder.rng, builder.grid.axes, None, 1.0, together=True)
        return Drawn(_KeptFrequencies(lift(shares, 1.0)), dict(zip(builder.grid.axes, shares)))


class _Band(NamedTuple):
    """Planes of k-space, and the matrix of the moved copy that they come from."""

    axis: int
    planes: range
    matrix: Floats

    def mask(self, planes: Floats) -> Floats:
        return np.where((planes >= self.planes.start) & (planes < self.planes.stop), 1.0, 0.0)


class _Movements(NamedTuple):
    axis: int
    numbers: list[float]

    @classmethod
    def of(cls, axis: int, moves: Iterable[tuple[float, Floats]]) -> "_Movements":
        return cls(axis, [number for time, matrix in moves for number in (time, *matrix[:3].ravel().tolist())])

    @property
    def moves(self) -> list[tuple[float, Floats]]:
        """Each one's time, and the matrix from the moved copy to the image."""
        rows = np.reshape(self.numbers, (-1, 13)).tolist()
        return [(time, np.reshape([*matrix, 0, 0, 0, 1], (4, 4))) for time, *matrix in rows]

    def bands(self, shape: Triple) -> list[_Band]:
        """Those that have any planes. The first is from the image as it is."""
        axis, (times, matrices) = int(self.axis), zip(*self.moves)
        edges = [0, *(int(time * shape[axis]) for time in times), shape[axis]]
        cuts = [range(start, stop) for start, stop in itertools.pairwise(edges)]
        # The image stays where it is in the band that holds the centre, which trades places with the first.
        centre = next(number for number, planes in enumerate(cuts) if shape[axis] // 2 in planes)
        cuts[0], cuts[centre] = cuts[centre], cuts[0]
        return [_Band(axis, planes, matrix) for planes, matrix in zip(cuts, (np.eye(4), *matrices)) if planes]

    def at_zoom(self, grid: ZoomedGrid) -> "_Movements":
        """The bands are cut at the same frequencies."""
        n, own, moves = grid.plain[int(self.axis)], grid.shape[int(self.axis)], []
        for time, matrix in self.moves:
            plane = min(max(int(time * n) - n // 2 + own // 2, 0), own)
            moves.append(((plane + 0.5) / own, grid.zoom.of_matrix(matrix)))
        return self.of(self.axis, moves)


class _Moving(Effect[_Movements]):
    measures = True

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return Box.of(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        groups, least, still = groups_of(image.entry, step.per), image.statistics(plan.Groups()), image.on_device()
        by_group = [own.bands(image.shape) if own else [] for own in self.by_group(step, image.entry)]
        # All groups' first bands go together, then all second ones, and so on.
        for number, bands in enumerate(itertools.zip_longest(*by_group)):
            copy = None
            if number:
                copy = image.job.add_array("float32", (image.entry.channels, *image.shape))
                image.job.make_room_for_weights(12 * len(bands), self.transform_name)
                matrices = [plan.Affine((band.matrix if band else np.eye(4))[:3].ravel().tolist()) for band in bands]
                image.job.stages.append(plan.Move(still, copy, matrices, least, groups))
            for axis in sorted({band.axis for band in bands if band}):
                masks = [band.mask if band and band.axis == axis else None for band in bands]
                add_convolution(image, axis, masks, groups, self.transform_name, copy)


@configuration
class Motion(Intensity, HasLengths):
    """Adds the blur and ghosts of a subject who moves during an MRI scan.

    K-space, `np.fft.fftshift(np.fft.fftn(x))`, is cut into `count + 1` bands along the phase-encoding axis. The band
    that holds the centre stays. Each other band is taken from a copy of the image that has had its own
    `Rotate(degrees)` and `Shift(shift)`, with linear interpolation and the image's minimum as fill. The result is the
    real part of the inverse, and labels stay where they are.

    The bands are about equally wide. With `n` planes, cut `i`, counted from 1, lies before the plane
    `floor(n * (i + u) / (count + 1))`, where `u` is uniform from -0.3 to 0.3.

    `Motion((-10, 10), (-10, 10))` is typical for a head in millimetres. The axis may have up to 8,192 voxels.

    Args:
        degrees: The angle in degrees: a number, or a range from which each plane of each copy draws its own.
        shift: The distance: a number, or a range from which each axis of each copy draws its own.
        count: How many times the subject moves, from 1 to 16. A pair draws a whole number, with both ends included.
        axes: The axes from which the phase-encoding axis is picked at random. By default they are all spatial axes.
        units: `"spacing"` reads `shift` in the units of the pipeline's `spacing`, and `"voxels"` in voxels.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        A square leaves ripples in the empty background, and its total signal stays the same:

        >>> image = np.zeros((32, 32), np.float32)
        >>> image[12:20, 12:20] = 1
        >>> aug = augd.Pipeline([augd.Motion(degrees=0, shift=4)], axes="YX")
        >>> moved = aug(image)
        >>> print(np.abs(moved[image == 0]).max() > 0.05, round(float(moved.sum())))
        True 64
    """

    degrees: Value
    shift: Value
    count: int | tuple[int, int] = 2
    axes: str | None = None

    _effect = _Moving("motion", _Movements, at_zoom=_Movements.at_zoom, undershoots=True)

    def _validate(self) -> None:
        self._require_axes()
        self._require_value("degrees", ANY)
        self._require_value("shift", ANY)
        self._require_count("count", 1, _MOST_MOVEMENTS)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        (axis, name), count = _draw_axis(self.axes, builder), draw_count(self.count, builder.rng)
        jitter = (-_TIME_JITTER, _TIME_JITTER)
        times = [(number + 1 + draw(jitter, builder.rng)) / (count + 1) for number in range(count)]
        matrices, angles, shifts = zip(*(self._draw_movement(builder) for _ in times))
        shown = {"axis": name, "times": times, "degrees": list(angles), "shifts": list(shifts)}
        return Drawn(_Movements.of(axis, zip(times, matrices)), shown)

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
