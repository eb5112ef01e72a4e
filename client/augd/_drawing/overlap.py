"""Places a view's crop so that it shows enough of what the first view shows."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry import links
from .._geometry.box import Floats, Triple
from .._geometry.elastic import RoughSpline
from .._geometry.links import Dense, Linear, Link, Spline, Within
from .._geometry.placing import Patch, Starts, inverse_of, lattice, moves_whole_voxels, product_of, traced
from .maps import cuts_of, runs_on_last_frames
from .steps import FramesStep, Step

_CELLS, _FEW = 256, 27
_POINTS, _FOR_A_FRAME, _MOST_POINTS = 1024, 256, 16384
_CANDIDATES, _ROUNDS = 16, 4
MARGIN = 0.02  # for the error of cells that a slanting edge cuts


class FirstView(NamedTuple):
    """A later view must have `overlap` of its voxels in this one."""

    matrix: Floats  # from the input to its output, as `local_matrix` gives it
    shape: Triple
    steps: Sequence[Step]
    overlap: float

    def shortfall(self, matrix: Floats, shape: Triple, steps: Sequence[Step]) -> float:
        """0 for a view that will do. Infinite if its time frames rule it out, or its matrix where no field moves it."""
        our_cut, their_cut = (FramesStep.joined(cuts_of(each)) for each in (self.steps, steps))
        if our_cut and their_cut and our_cut.count == their_cut.count and our_cut.start != their_cut.start:
            return math.inf
        ours, theirs = (_to_input(each) for each in (self.steps, steps))
        if not (
            _has_field(ours + theirs) or self._accepted(self.matrix @ inverse_of(matrix), shape, np.zeros((1, 3)))[0]
        ):
            return math.inf
        if all(isinstance(link, Linear) for link in (*ours, *theirs)):
            return 0
        count = max(links.frames_in(ours), links.frames_in(theirs))
        points = np.floor(_scattered()[: max(_POINTS, _FOR_A_FRAME * count)] * shape)
        frames = np.floor(np.arange(len(points)) * count / len(points))
        at_input = traced(theirs, points, frames)
        if _reverses(self.steps) != _reverses(steps):
            frames = count - 1 - frames
        shown = traced([*links.invert(ours), Within(self.shape)], at_input, frames)
        return max(min(self.overlap + MARGIN, 1) - float(np.isfinite(shown[:, 0]).mean()), 0)

    def clip_of(self, count: int) -> range | None:
        """The input's frames that it had after its cut to that many, or else in the end."""
        cuts = cuts_of(self.steps)
        last = next((number for number, cut in enumerate(cuts, 1) if cut.count == count), len(cuts))
        cut = FramesStep.joined(cuts[:last])
        return cut.sources if cut else None

    def shift_of(self, starts: Starts, rng: "np.random.Generator", patch: Patch) -> Floats | None:
        """To a start that is as likely as any other that would do, or else to the nearest, for a later crop's sake."""
        at_input = Linear(inverse_of(self.matrix)).move(lattice(self.shape, _FEW)[0])
        to_first = self.matrix @ inverse_of(_fitted(patch.earlier, at_input))
        from_first, from_own = inverse_of(to_first), inverse_of(product_of(patch.chain))
        (middle, reach), (own_middle, own_reach) = _extent(from_first, self.shape), _extent(from_own, patch.shape)
        centred = patch.start + middle - own_middle
        play = np.maximum(reach + own_reach * (1 - 2 * self.overlap), 0) + 0.5
        starts = starts._replace(allows=patch.allows or starts.allows)
        near = starts.between(centred - play, centred + play)
        for number in range(_ROUNDS + 1):
            if number < _ROUNDS:
                candidates = near.drawn(rng, _CANDIDATES)
            else:  # few would do, and those lie nearest
                shrinking = np.linspace(0.5, 0, _CANDIDATES)[:, None]
                candidates = starts.nearest(centred + shrinking * play * rng.uniform(-1, 1, (_CANDIDATES, 3)))
            shifts = candidates - patch.start
            if (accepted := self._accepted(to_first @ from_own, patch.shape, shifts @ to_first[:3, :3].T)).any():
                shift: Floats = shifts[accepted.argmax()]
                return shift
        return shifts[-1] if len(shifts) else None

    def _accepted(self, to_first: Floats, shape: Triple, offsets: Floats) -> np.ndarray:
        """Each cell counts for the part of it that lies inside, which is exact if the two views' axes are parallel."""
        centres, size = lattice(shape, _CELLS)
        linear = to_first[:3, :3]
        width = np.sqrt(linear**2 @ size**2)[:, None]
        low = (linear @ centres.T + to_first[:3, 3:] + 0.5 - width / 2) + offsets[..., None]
        ends = np.array(self.shape)[:, None]
        inside = np.maximum(np.minimum(low + width, ends) - np.maximum(low, 0), 0) / width
        needed = self.overlap if moves_whole_voxels(to_first) else min(self.overlap + MARGIN, 1)
        accepted: np.ndarray = inside.prod(axis=1).mean(axis=1) >= needed - 1e-9
        return accepted


class _RoughDense(Dense):
    """Its inverse is an estimate, which a field that folds has too."""

    def move(self, points: Floats) -> Floats:
        forward, moved = Dense(self.field), points
        for _ in range(4 if self.inverse else 0):
            moved = points + moved - forward.move(moved)
        return moved if self.inverse else forward.move(points)


def local_matrix(matrix: Floats, shape: Triple, steps: Sequence[Step]) -> Floats:
    """A draw's matrix, moved by as much as its fields move the view on average."""
    chain = _to_input(steps)
    return inverse_of(_fitted(chain, lattice(shape, _FEW)[0])) if _has_field(chain) else matrix


def _has_field(chain: Sequence[Link]) -> bool:
    return any(isinstance(link, Spline | Dense) for link in chain)


def _fitted(chain: Sequence[Link], points: Floats) -> Floats:
    matrix = product_of(chain).copy()
    if _has_field(chain):
        with contextlib.suppress(InvalidInput):  # a Deform field that folds has no inverse
            matrix[:3, 3] += (links.move(chain, points) - Linear(matrix).move(points)).mean(axis=0)
    return matrix


@functools.cache
def _scattered() -> Floats:
    """Points that fill a cube evenly, as does any run of them. No two share a coordinate, unlike a lattice's."""
    points: Floats = np.arange(1.0, _MOST_POINTS + 1)[:, None] * 1.2207440846057595 ** -np.arange(1.0, 4) % 1
    return points


def _to_input(steps: Sequence[Step]) -> list[Link]:
    """A rough field will do where the view shows all of it, since its errors then cancel."""
    chain: list[Link] = []
    is_whole = True
    for run in reversed(runs_on_last_frames(steps, None)):
        for link in run.backward:
            if is_whole and type(link) is Spline:
                link = RoughSpline(link.control, link.shape, link.reach)
            chain.append(_RoughDense(link.field) if type(link) is Dense else link)
        chain.append(Within(run.source_shape))
        is_whole = is_whole and run.keeps_every_voxel
    return chain[:-1]


def _reverses(steps: Sequence[Step]) -> bool:
    return sum(cut.reverse for cut in cuts_of(steps)) % 2 == 1


def _extent(matrix: Floats, shape: Triple) -> tuple[Floats, Floats]:
    """Where the matrix takes the middle of a grid, and how far from there its outer edges reach."""
    half = np.divide(shape, 2)
    return matrix[:3, :3] @ (half - 0.5) + matrix[:3, 3], np.abs(matrix[:3, :3]) @ half
