"""Grids that are finer or coarser than the sample's own, and have the same outer edges.

A draw is made on the grid of zoom 1, where index b lies at `zoom * b + (zoom - 1) / 2` of a zoomed one.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from . import links
from .box import Box, Floats, Triple, lift
from .links import Dense, Linear, Link, Spline, Within
from .planes import Planes
from .run import Run

MOST = 64  # the finest zoom, and the largest denominator of one
_ROUNDING = 1e-6


@functools.lru_cache(maxsize=256)
def denominator(factor: float) -> int | None:
    """The fewest voxels of zoom 1 that make a whole number of zoomed ones."""
    return next((n for n in range(1, MOST + 1) if abs(factor * n - round(factor * n)) < _ROUNDING), None)


def exact(factor: float) -> float:
    """The fraction that a valid zoom stands for."""
    below = denominator(factor) or 1
    return round(factor * below) / below


def common_unit(zooms: Iterable["Zoom | None"]) -> Triple:
    """Along each axis, the fewest voxels of zoom 1 that are whole on every one of these grids."""
    factors = [zoom for zoom in zooms if zoom]
    return lift([math.lcm(*(denominator(zoom[axis]) or 1 for zoom in factors)) for axis in range(3)], 1)


class Zoom(NamedTuple):
    """Each `of_` method takes something on the grid of zoom 1, and gives the same on this one."""

    z: float
    y: float
    x: float

    def __str__(self) -> str:
        return f"({self.z:.4g}, {self.y:.4g}, {self.x:.4g})"

    @property
    def inverse(self) -> "Zoom":
        return Zoom(1 / self.z, 1 / self.y, 1 / self.x)

    def over(self, other: "Zoom") -> "Zoom":
        """The zoom of this grid, if the other's were 1."""
        return Zoom(self.z / other.z, self.y / other.y, self.x / other.x)

    @property
    def matrix(self) -> Floats:
        matrix = np.diag([*self, 1.0])
        matrix[:3, 3] = (matrix.diagonal()[:3] - 1) / 2
        return matrix

    def whole_shape(self, shape: Sequence[int]) -> tuple[int, ...] | None:
        """Of two or three lengths. None if some would hold part of a voxel."""
        lengths = [n * factor for n, factor in zip(shape, self[-len(shape) :])]
        return tuple(map(round, lengths)) if all(abs(n - round(n)) < _ROUNDING for n in lengths) else None

    def of_shape(self, shape: Triple) -> Triple:
        if (lengths := self.whole_shape(shape)) is None:
            raise InvalidInput(
                f"this draw has a grid of shape {shape} along Z, Y and X, which is not a whole number of voxels at "
                f"zoom {self}: declare that zoom in the targets of the pipeline that makes the draw"
            )
        return lift(lengths, 1)

    def of_box(self, box: Box) -> Box:
        """All voxels that lie even partly in the box."""
        return Box.spanning(
            [
                (math.floor(start * factor + _ROUNDING), math.ceil(stop * factor - _ROUNDING))
                for (start, stop), factor in zip(box.ranges, self)
            ]
        )

    def of_points(self, points: Floats) -> Floats:
        return (points + 0.5) * np.array(self, np.float64) - 0.5

    def nearest_voxels(self, points: Floats) -> np.ndarray[tuple[int, ...], np.dtype[np.intp]]:
        """Halves round up, as on the device."""
        return np.floor(self.of_points(points) + 0.5 + _ROUNDING).astype(np.intp)

    def of_matrix(self, matrix: Floats) -> Floats:
        own: Floats = self.matrix @ matrix @ self.inverse.matrix
        return own

    def of_run(self, run: Run) -> Run:
        """Antialiasing stays as many voxels wide, since every grid shrinks by the same factor."""
        if self not in run.zoomed:
            backward = links.simplify([own for link in run.backward for own in self._of_link(link)])
            shape = self.of_shape(run.shape)
            live = run.live and self.of_box(run.live).clipped(shape)
            content = run.content and Linear(self.matrix).bound(*run.content)
            source_shape = self.of_shape(run.source_shape)
            run.zoomed[self] = Run(source_shape, shape, backward, run.framed, run.antialias, live, content=content)
        return run.zoomed[self]

    def of_bounds(self, link: Link) -> Link:
        """One link that bounds boxes as this one does. For a dense field it is good for nothing else."""
        if isinstance(link, Dense):
            return Spline(np.zeros((3, 1, 1, 1), np.float32), (1, 1, 1), link.field.reach * np.array(self))
        return self._of_link(link)[0]

    def _of_link(self, link: Link) -> list[Link]:
        if isinstance(link, Linear):
            return [Linear(self.of_matrix(link.matrix))]
        if isinstance(link, Within):
            return [Within(self.of_shape(link.shape))]
        if isinstance(link, Spline):  # It stays first in its chain, and so on the fast kernel.
            control = link.control * np.array(self, np.float32).reshape(3, 1, 1, 1)
            shape, reach = self.of_shape(link.shape), link.reach * np.array(self)
            return [_ZoomedSpline(control, shape, reach, link.scale, self, inverse=link.inverse)]
        if isinstance(link, Planes):
            each = 1 if link.is_by_frame else self[link.axis]
            if each % 1:
                raise InvalidInput(
                    f"this draw moves each section on its own, so a zoom along Z must be whole, not {self}"
                )
            return [Planes(link.axis, self.of_matrix(link.matrices).repeat(int(each), 0), self.of_shape(link.shape))]
        return [Linear(self.inverse.matrix), link, Linear(self.matrix)]


@dataclass(eq=False)
class _ZoomedSpline(Spline):
    """Its knots stay where they were, from the first voxel of zoom 1 to the last."""

    unzoomed_scale: tuple[float, float, float]
    zoom: Zoom

    @property
    def scale(self) -> tuple[float, float, float]:
        return lift([scale / factor for scale, factor in zip(self.unzoomed_scale, self.zoom)], 0.0)

    def __post_init__(self) -> None:
        self.first_knot = lift([(factor - 1) / 2 for factor in self.zoom], 0.0)
