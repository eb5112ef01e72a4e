"""A crop as something that would move it sees it: with all that comes before and after."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
import numpy.typing as npt

from . import links
from .box import Floats, Triple
from .links import Linear, Link, Within

Flags = npt.NDArray[np.bool_]
Allows = Callable[[Floats], Flags]  # which of some starts


class Starts(NamedTuple):
    """Where a crop may start: at multiples of `unit` from `low` to `high`, if it `allows` them."""

    low: Floats
    high: Floats
    unit: Triple
    allows: Allows | None = None

    def nearest(self, wanted: Floats) -> Floats:
        """Those of the nearest that are allowed."""
        starts = np.clip(np.round(wanted / self.unit), *self._in_units) * self.unit
        return starts if self.allows is None else starts[self.allows(starts)]

    def between(self, low: Floats, high: Floats) -> "Starts":
        return self._replace(low=np.clip(low, self.low, self.high), high=np.clip(high, self.low, self.high))

    def drawn(self, rng: "np.random.Generator", count: int) -> Floats:
        """Up to that many, each as likely as any other."""
        low, high = self._in_units
        return self.nearest(np.floor(low + rng.random((count, 3)) * (high - low + 1)) * self.unit)

    @property
    def _in_units(self) -> tuple[Floats, Floats]:
        high = np.floor(self.high / self.unit + 1e-9)
        return np.minimum(np.ceil(self.low / self.unit - 1e-9), high), high


class Patch(NamedTuple):
    """Both chains point forwards, and have a `Within` for each grid beyond which the data is lost."""

    earlier: Sequence[Link]  # from the input to the grid that is cut
    chain: Sequence[Link]  # on from there, to a last `Within`
    allows: Allows | None = None  # if it must hold no fill
    frames: range | None = None  # those of its time frames that later steps keep, if they cut any

    @property
    def start(self) -> Floats:
        return -product_of(self.chain[:1])[:3, 3]

    @property
    def shape(self) -> Triple:
        return cast(Within, self.chain[-1]).shape


Steer = Callable[[Patch], Floats | None]  # gives what to add to the start, if anything


def product_of(chain: Sequence[Link]) -> Floats:
    """Of its matrices, which leaves out fields and planes."""
    matrices = [link.matrix for link in reversed(chain) if isinstance(link, Linear)]
    return functools.reduce(np.ndarray.dot, matrices) if matrices else np.eye(4)


def traced(chain: Sequence[Link], points: Floats, frames: Floats | None = None) -> Floats:
    """Moves points, and makes NaN of any that leave a grid on the way."""
    for link in chain:
        if isinstance(link, Within):
            is_inside = ((points >= -0.5) & (points + 0.5 < link.shape)).all(axis=1, keepdims=True)
            points = np.where(is_inside, points, np.nan)
        points = links.move([link], points, frames)
    return points


def inverse_of(matrix: Floats) -> Floats:
    return Linear(matrix).inverted().matrix


@functools.lru_cache(maxsize=32)
def lattice(shape: Triple, most: int) -> tuple[Floats, Floats]:
    """The centres of up to about `most` equal cells that fill a grid, and their size."""
    counts = np.minimum(shape, round(most ** (1 / max(sum(n > 1 for n in shape), 1))))
    size = np.divide(shape, counts)
    return (np.indices(counts.tolist()).reshape(3, -1).T + 0.5) * size - 0.5, size


def corners_of(low: Floats, high: Floats) -> Floats:
    return np.array(list(itertools.product(*zip(low, high))))


def moves_whole_voxels(matrix: Floats) -> bool:
    return bool(np.abs(matrix - matrix.round()).max() < 1e-9 and np.abs(matrix[:3, :3]).sum().round() == 3)
