"""The links that a map between grids is chained from. Each moves points, bounds a box, and inverts.

Links never change. They are not frozen only because that triples the cost of making one.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeGuard

import numpy as np
import numpy.typing as npt

from augd_protocol.errors import InvalidInput

from .._forking import cached_property
from . import newton
from .box import Floats, Triple, lift, product
from .planes import Planes

Singles = npt.NDArray[np.float32]

# A B-spline's control points are (3, Z, Y, X), and an axis with one point is constant.
# The four weights of a span, as polynomials in 1, t, t² and t³.
_POLYNOMIALS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6


def basis(knots: Floats, count: int) -> tuple[Singles, Singles]:
    """Each control point's weight at each knot coordinate, and its slope: both (count, N).

    Beyond its ends a field keeps the value that it has there.
    """
    if count == 1:
        return np.ones((1, len(knots)), np.float32), np.zeros((1, len(knots)), np.float32)
    inside = np.clip(knots, 0, count - 3)
    span = np.minimum(inside.astype(np.intp), count - 4)
    t, one = inside - span, np.ones(len(knots))
    weights, slopes = np.zeros((2, count * len(knots)), np.float32)
    places = (span + np.arange(4)[:, None]) * len(knots) + np.arange(len(knots))
    weights[places] = _POLYNOMIALS @ np.array([one, t, t * t, t * t * t])
    slopes[places] = _POLYNOMIALS[:, 1:] @ (np.array([one, 2 * t, 3 * t * t]) * (inside == knots))
    return weights.reshape(count, -1), slopes.reshape(count, -1)


def at_points(control: Singles, scale: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The field (N, 3) at scattered points, and its derivatives (N, 3, 3) by index. Only positions need float64."""
    _, nz, ny, nx = control.shape
    (z, dz), (y, dy), (x, dx) = (basis(points[:, axis] * scale[axis], n) for axis, n in enumerate((nz, ny, nx)))
    rows = control.reshape(-1, nx)
    along_x, slope_x = product(rows, x).reshape(3, nz, ny, -1), product(rows, dx).reshape(3, nz, ny, -1)
    in_plane = np.einsum("czyn,yn->czn", along_x, y)
    columns = [
        np.einsum("czn,zn->nc", in_plane, dz),
        np.einsum("czn,zn->nc", np.einsum("czyn,yn->czn", along_x, dy), z),
        np.einsum("czn,zn->nc", np.einsum("czyn,yn->czn", slope_x, y), z),
    ]
    return np.einsum("czn,zn->nc", in_plane, z).astype(np.float64), np.stack(columns, axis=2) * scale


def lattice(count: int, points: int) -> tuple[Singles, Singles]:
    """`basis` at evenly spaced points from the first knot to the last, as (points, count)."""
    weights, slopes = basis(np.linspace(0, max(count - 3, 0), points), count)
    return np.array(weights.T, np.float32, order="C"), np.array(slopes.T, np.float32, order="C")


def stacked(lattices: list[list[Singles]]) -> list[Singles]:
    """Several lattices of one size, each a basis for Z, Y and X, as `on_lattices` takes them."""
    z, y, x = map(np.stack, zip(*lattices))
    return [z[:, None], y[:, None, None], x[:, None, None].swapaxes(3, 4)]


def on_lattices(control: Singles, z: Singles, y: Singles, x: Singles) -> Singles:
    """The field at every combination of the rows of three bases, as (lattices, components, points)."""
    components, nz = control.shape[:2]
    planes = product(product(y, control), x)
    field: Singles = planes if nz == 1 else product(z, planes.reshape(len(z), components, nz, -1))
    return field.reshape(len(z), components, -1)


# The low and high corner of some positions, as plain floats: NumPy takes longer over three.
Corner = Sequence[float]
Range = tuple[Corner, Corner]


@dataclass(eq=False)
class Linear:
    """A homogeneous 4 x 4 matrix."""

    matrix: Floats

    def move(self, points: Floats) -> Floats:
        moved: Floats = product(points, self.matrix[:3, :3].T) + self.matrix[:3, 3]
        return moved

    def bound(self, low: Corner, high: Corner) -> Range:
        (z, y, x), (z_end, y_end, x_end) = low, high
        first, last = [], []
        for by_z, by_y, by_x, offset in self.matrix.tolist()[:3]:
            centre = (by_z * (z + z_end) + by_y * (y + y_end) + by_x * (x + x_end)) / 2 + offset
            radius = (abs(by_z) * (z_end - z) + abs(by_y) * (y_end - y) + abs(by_x) * (x_end - x)) / 2
            first.append(centre - radius)
            last.append(centre + radius)
        return first, last

    def inverted(self) -> "Linear":
        """By cofactors, in under half of LAPACK's time. A matrix that has no inverse gives NaN."""
        (a, b, c, z), (d, e, f, y), (g, h, i, x), _ = self.matrix.tolist()
        first, second, third = e * i - f * h, f * g - d * i, d * h - e * g
        size = (a * first + b * second + c * third) or math.nan
        p, q, r = first / size, (c * h - b * i) / size, (b * f - c * e) / size
        s, t, u = second / size, (a * i - c * g) / size, (c * d - a * f) / size
        k, m, n = third / size, (b * g - a * h) / size, (a * e - b * d) / size
        to_z, to_y, to_x = 0 - p * z - q * y - r * x, 0 - s * z - t * y - u * x, 0 - k * z - m * y - n * x
        return Linear(np.array((p, q, r, to_z, s, t, u, to_y, k, m, n, to_x, 0.0, 0.0, 0.0, 1.0)).reshape(4, 4))


@dataclass(eq=False)
class Within:
    """Drops the positions of voxels that lie outside a grid. Points are never dropped."""

    shape: Triple

    def move(self, points: Floats) -> Floats:
        return points

    def bound(self, low: Corner, high: Corner) -> Range:
        first, last = [], []
        for start, stop, length in zip(low, high, self.shape):
            first.append(min(max(start, -0.5), length - 0.5))
            last.append(min(max(stop, -0.5), length - 0.5))
        return first, last

    def inverted(self) -> "Within":
        return self


@dataclass(eq=False)
class _Displacement:
    """Moves p to p + d(p), or back again if `inverse`."""

    inverse: bool = dataclasses.field(default=False, kw_only=True)

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """The displacement (N, 3) and its derivatives (N, 3, 3)."""
        raise NotImplementedError

    def move(self, points: Floats) -> Floats:
        if self.inverse:
            return newton.solve(self._evaluate_in_chunks, points)
        finite = np.isfinite(points).all(axis=1)
        moved = points.copy()
        if finite.any():
            moved[finite] += self._evaluate_in_chunks(points[finite])[0]
        return moved

    def inverted(self) -> Self:
        return dataclasses.replace(self, inverse=not self.inverse)

    def _evaluate_in_chunks(self, points: Floats) -> tuple[Floats, Floats]:
        parts = [self.evaluate(points[start : start + newton.CHUNK]) for start in range(0, len(points), newton.CHUNK)]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


@functools.lru_cache(maxsize=64)
def knot_scale(counts: tuple[int, ...], shape: Triple) -> tuple[float, float, float]:
    """Knots per voxel along each axis."""
    return lift([(count - 3) / (n - 1) if count > 1 else 0.0 for count, n in zip(counts, shape)], 0.0)


@dataclass(eq=False)
class Spline(_Displacement):
    """A B-spline whose knots span a grid. No position moves further than `reach` along each axis."""

    control: npt.NDArray[np.float32]
    shape: Triple
    reach: Floats

    first_knot = (0.0, 0.0, 0.0)  # the index at which it lies

    @property
    def scale(self) -> tuple[float, float, float]:
        return knot_scale(self.control.shape[1:], self.shape)

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        return at_points(self.control, np.array(self.scale), points - np.array(self.first_knot))

    def bound(self, low: Corner, high: Corner) -> Range:
        return _widened(low, high, self.reach)


class DenseField:
    """A (2 or 3, Z, Y, X) displacement, with what is costly to learn about it kept."""

    def __init__(self, values: npt.NDArray[np.float32]) -> None:
        self.values = values
        self.reach = np.zeros(3)
        self.reach[3 - len(values) :] = [max(-component.min(), component.max()) for component in values]

    @cached_property
    def first_fold(self) -> tuple[int, ...] | None:
        """An index at which the Jacobian's determinant is not positive, if there is one."""
        ndim = len(self.values)
        for z in range(self.values.shape[1]):
            jacobian = np.zeros((*self.values.shape[2:], ndim, ndim), np.float32) + np.eye(ndim, dtype=np.float32)
            for column, axis in enumerate(range(3 - ndim, 3)):
                jacobian[..., column] += np.moveaxis(self._forward_difference(z, axis), 0, -1)
            if (folds := np.argwhere(np.linalg.det(jacobian) <= 0)).size:
                return (z, *folds[0].tolist())[3 - ndim :]
        return None

    def _forward_difference(self, z: int, axis: int) -> npt.NDArray[np.float32]:
        plane = self.values[:, z]
        if axis == 0:
            return self.values[:, min(z + 1, self.values.shape[1] - 1)] - plane
        return np.diff(plane, axis=axis, append=plane.take([-1], axis))


@dataclass(eq=False)
class Dense(_Displacement):
    """A displacement given at every voxel, linear in between and constant beyond the ends."""

    field: DenseField

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        values = self.field.values
        last = np.array(values.shape[1:]) - 1
        inside = np.clip(points, 0, last)
        first = np.minimum(inside.astype(np.intp), np.maximum(last - 1, 0))
        t = inside - first
        moved, slopes = np.zeros((len(points), 3)), np.zeros((len(points), 3, 3))
        for corner in itertools.product((0, 1), repeat=3):
            z, y, x = np.minimum(first + corner, last).T
            value, weights = values[:, z, y, x].T, np.where(corner, t, 1 - t)
            others = weights[:, [1, 0, 0]] * weights[:, [2, 2, 1]] * np.where(corner, 1, -1) * (inside == points)
            moved[:, 3 - len(values) :] += value * weights.prod(axis=1, keepdims=True)
            slopes[:, 3 - len(values) :] += value[:, :, None] * others[:, None, :]
        return moved, slopes

    def bound(self, low: Corner, high: Corner) -> Range:
        return _widened(low, high, self.field.reach)

    def require_unfolded(self) -> None:
        if self.field.first_fold is not None:
            raise InvalidInput(
                f"this draw cannot be inverted: its Deform field folds at index {self.field.first_fold}, so several "
                "output voxels read the same place. Use a smaller or smoother field"
            )


Link = Linear | Within | Spline | Dense | Planes


def move(links: Sequence[Link], points: Floats, frames: Floats | None = None) -> Floats:
    for link in links:
        points = link.move(points, frames) if isinstance(link, Planes) else link.move(points)
    return points


def _is_by_frame(link: Link) -> TypeGuard[Planes]:
    return type(link) is Planes and link.is_by_frame


def frames_in(links: Sequence[Link]) -> int:
    """The number of time frames, if each has a map of its own, and otherwise 0."""
    return next((len(link.matrices) for link in links if _is_by_frame(link)), 0)


def at_frame(links: Sequence[Link], frame: float) -> list[Link]:
    return [Linear(link.matrices[link.nearest(frame)]) if _is_by_frame(link) else link for link in links]


def on_frames(links: Sequence[Link], sources: npt.ArrayLike) -> list[Link]:
    """For new frames, each of which was one of the old."""
    return [link.taken(sources) if _is_by_frame(link) else link for link in links]


def renumbered(links: Sequence[Link], sources: range) -> list[Link]:
    """As `on_frames`, for links that acted before the cut, and so moved the points in every old frame too."""
    return [link.renumbered(sources) if _is_by_frame(link) else link for link in links]


def bound(links: Sequence[Link], low: Corner, high: Corner) -> Range:
    for link in links:
        low, high = link.bound(low, high)
    return low, high


def bound_of_grid(links: Sequence[Link], shape: Triple) -> Range:
    """To the outer edges of its voxels."""
    return bound(links, (-0.5, -0.5, -0.5), [length - 0.5 for length in shape])


def _widened(low: Corner, high: Corner, reach: Floats) -> Range:
    z, y, x = reach.tolist()
    return (low[0] - z, low[1] - y, low[2] - x), (high[0] + z, high[1] + y, high[2] + x)


def invert(links: Sequence[Link]) -> list[Link]:
    return [link.inverted() for link in reversed(links)]


def simplify(links: Sequence[Link]) -> list[Link]:
    """Multiplies neighbouring matrices together, and ends the chain with one."""
    chain: list[Link] = []
    for link in links:
        if chain and isinstance(link, Linear) and isinstance(chain[-1], Linear):
            chain[-1] = Linear(link.matrix.dot(chain[-1].matrix))
        else:
            chain.append(link)
    return chain if chain and isinstance(chain[-1], Linear) else [*chain, Linear(np.eye(4))]
