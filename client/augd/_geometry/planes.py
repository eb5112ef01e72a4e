"""A link with a matrix for each section of a stack, or for each time frame."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from augd_protocol.plan import FRAME_AXIS, PLANE_TIE

from .box import Floats, Triple, product


@dataclass(eq=False)
class Planes:
    """A position takes the matrix of the nearest plane along `axis`, and none of those changes that coordinate.

    So it inverts exactly, plane by plane. Along `FRAME_AXIS`, the caller says which frame a position is in.
    """

    axis: int
    matrices: Floats  # (planes, 4, 4)
    shape: Triple  # of the grid that they were drawn on
    # Before a cut along T, with the old number of each new frame. Points outlive the frames that a cut removes.
    uncut: tuple["Planes", range] | None = None

    @property
    def is_by_frame(self) -> bool:
        return self.axis == FRAME_AXIS

    def move(self, points: Floats, frames: Floats | None = None) -> Floats:
        """A point that is in no particular frame stays."""
        if (along := frames if self.is_by_frame else points[:, self.axis]) is None:
            return points
        if self.uncut is not None:
            link, sources = self.uncut
            return link.move(points, sources.start + sources.step * along)
        own = self.matrices[self.nearest(along)]
        moved = np.einsum("nij,nj->ni", own[:, :3, :3], points) + own[:, :3, 3]
        return np.where(np.isnan(along)[:, None], points, moved)

    def nearest(self, positions: npt.ArrayLike) -> npt.NDArray[np.intp]:
        return np.asarray(np.fmin(np.fmax(np.add(positions, PLANE_TIE), 0), len(self.matrices) - 1), np.intp)

    def reached(self, low: Sequence[float], high: Sequence[float]) -> slice:
        """The planes between two corners."""
        if self.is_by_frame:
            return slice(0, len(self.matrices))
        most = len(self.matrices) - 1
        first, last = min(most, max(0, low[self.axis] + 0.491)), min(most, max(0, high[self.axis] + 0.511))
        return slice(int(first), int(last) + 1)

    def bound(self, low: Sequence[float], high: Sequence[float]) -> tuple[Sequence[float], Sequence[float]]:
        own = self.matrices[self.reached(low, high), :3]
        corners = product(own.reshape(-1, 4), np.array([*itertools.product(*zip(low, high), [1])], np.float64).T)
        along = corners.reshape(-1, 3, 8).swapaxes(0, 1).reshape(3, -1)
        return np.minimum.reduce(along, 1).tolist(), np.maximum.reduce(along, 1).tolist()

    def reach_over(self, points: Floats) -> Floats:
        """The furthest that anything among these points, or on its own grid, moves along each axis."""
        corners = np.array([*points, *itertools.product(*((0, n - 1) for n in self.shape))]).T
        reach: Floats = np.abs((self.matrices[:, :3, :3] - np.eye(3)) @ corners + self.matrices[:, :3, 3:]).max((0, 2))
        return reach

    def inverted(self) -> "Planes":
        uncut = self.uncut and (self.uncut[0].inverted(), self.uncut[1])
        return Planes(self.axis, np.linalg.inv(self.matrices).astype(np.float64, copy=False), self.shape, uncut)

    def taken(self, planes: npt.ArrayLike) -> "Planes":
        return dataclasses.replace(self, matrices=self.matrices[self.nearest(planes)], uncut=None)

    def renumbered(self, sources: range) -> "Planes":
        return dataclasses.replace(self.taken(sources), uncut=(self, sources))
