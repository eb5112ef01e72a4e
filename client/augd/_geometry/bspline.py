"""Cubic B-spline fields, with control points as (3, Z, Y, X). An axis with one point is constant."""

import numpy as np
import numpy.typing as npt

from .box import Floats

Singles = npt.NDArray[np.float32]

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
    along_x, slope_x = (rows @ x).reshape(3, nz, ny, -1), (rows @ dx).reshape(3, nz, ny, -1)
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
    planes = y @ control @ x
    field: Singles = planes if nz == 1 else z @ planes.reshape(len(z), components, nz, -1)
    return field.reshape(len(z), components, -1)
