"""Places a view's crop so that it shows enough of what the first view shows."""

from typing import NamedTuple

import numpy as np

from .._geometry.box import Floats, Triple
from .._geometry.placing import Patch, Starts, inverse_of, lattice, moves_whole_voxels, product_of

_CELLS = 256
_CANDIDATES, _ROUNDS = 16, 4
_MARGIN = 0.02  # for the error of cells that a slanting edge cuts


class FirstView(NamedTuple):
    """A later view must have `overlap` of its voxels in this one."""

    matrix: Floats  # from the input to its output
    shape: Triple
    frames: range | None  # of the input, if it was cut along T
    overlap: float

    def accepts(self, matrix: Floats, shape: Triple) -> bool:
        return bool(self._accepted(self.matrix @ inverse_of(matrix), shape, np.zeros((1, 3)))[0])

    def shift_of(self, starts: Starts, rng: "np.random.Generator", patch: Patch) -> Floats | None:
        """To a start that is as likely as any other that would do."""
        to_first = self.matrix @ inverse_of(product_of(patch.earlier))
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
        return None

    def _accepted(self, to_first: Floats, shape: Triple, offsets: Floats) -> np.ndarray:
        """Each cell counts for the part of it that lies inside, which is exact if the two views' axes are parallel."""
        centres, size = lattice(shape, _CELLS)
        linear = to_first[:3, :3]
        width = np.sqrt(linear**2 @ size**2)[:, None]
        low = (linear @ centres.T + to_first[:3, 3:] + 0.5 - width / 2) + offsets[..., None]
        ends = np.array(self.shape)[:, None]
        inside = np.maximum(np.minimum(low + width, ends) - np.maximum(low, 0), 0) / width
        needed = self.overlap if moves_whole_voxels(to_first) else min(self.overlap + _MARGIN, 1)
        accepted: np.ndarray = inside.prod(axis=1).mean(axis=1) >= needed - 1e-9
        return accepted


def _extent(matrix: Floats, shape: Triple) -> tuple[Floats, Floats]:
    """Where the matrix takes the middle of a grid, and how far from there its outer edges reach."""
    half = np.divide(shape, 2)
    return matrix[:3, :3] @ (half - 0.5) + matrix[:3, 3], np.abs(matrix[:3, :3]) @ half
