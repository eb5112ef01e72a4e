"""Places a crop so that enough of its patch is foreground.

Random places are tried first, since one usually will do. Only then is the whole label searched.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .._geometry import links
from .._geometry.box import Box, Floats, lift, minus
from .._geometry.links import Linear, Within
from .._geometry.placing import Patch, Starts, corners_of, inverse_of, lattice, moves_whole_voxels, product_of
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry
from .centres import by_frame, is_foreground

_POINTS = 4096  # on which a warped patch's share is estimated
_MARGIN = 0.03  # for the error of that
_TRIES, _MOST_FOUND = 16, 8


class ForegroundShare:
    """`read` gives a box of the entry's ids."""

    def __init__(
        self,
        entry: ArrayEntry,
        read: Callable[[Box], AnyArray],
        least: float,
        starts: Starts,
        rng: "np.random.Generator",
    ) -> None:
        self._entry, self._read, self._least, self._starts, self._rng = entry, read, least, starts, rng
        self._shape = lift(entry.shape, 1)

    def __call__(self, patch: Patch) -> Floats | None:
        """To a start that would do, or else to the best that was seen."""
        to_entry = inverse_of(product_of(patch.earlier))
        if self._entry.zoom:
            to_entry = self._entry.zoom.matrix @ to_entry
        share_at, needed = self._measure(patch, to_entry)
        best, most = patch.start, -1.0
        for start in self._candidates(patch, to_entry, needed):
            if (share := share_at(to_entry[:3, :3] @ (start - patch.start))) > most:
                best, most = start, share
            if share >= needed - 1e-9:
                break
        return best - patch.start if (best != patch.start).any() else None

    def _measure(self, patch: Patch, to_entry: Floats) -> tuple[Callable[[Floats], float], float]:
        """The patch's share once it has moved by some of the entry's voxels, and the share that will do."""
        back, voxels = to_entry @ inverse_of(product_of(patch.chain)), math.prod(patch.shape)
        if moves_whole_voxels(back) and all(isinstance(link, Linear | Within) for link in patch.chain):
            low, high = np.round(Linear(back).bound((0, 0, 0), minus(patch.shape, (1, 1, 1))))
            return lambda offset: self._count(_box(low + offset, high + offset)) / voxels, self._least
        points = lattice(patch.shape, _POINTS)[0]
        positions = links.move([*links.invert(patch.chain), Linear(to_entry)], points)
        needed = self._least if len(points) == voxels else min(self._least + _MARGIN, 1)
        return lambda offset: self._count_at(np.floor(positions + offset + 0.5).astype(np.intp)) / len(points), needed

    def _candidates(self, patch: Patch, to_entry: Floats, needed: float) -> Iterator[Floats]:
        starts = self._starts._replace(allows=patch.allows or self._starts.allows)
        yield patch.start
        yield from starts.drawn(self._rng, _TRIES)
        if (filled := self._bounds_of_foreground()) is None:
            return
        # The search is for an upright window with the patch's volume, which is the patch unless that is turned.
        back = to_entry @ inverse_of(product_of(patch.chain))
        size = np.maximum(np.sqrt(back[:3, :3] ** 2 @ np.square(patch.shape)).round(), 1)
        first = Linear(back).move((np.array([patch.shape]) - 1) / 2)[0] - (size - 1) / 2
        to_window = np.eye(4)
        to_window[:3, :3], to_window[:3, 3] = to_entry[:3, :3], first - to_entry[:3, :3] @ patch.start
        from_window = Linear(to_window).inverted()
        held = np.minimum(np.floor(needed * size), filled.shape)  # of the foreground's extent along each axis
        allowed = np.round(Linear(to_window).bound(starts.low.tolist(), starts.high.tolist()))
        low, high = (np.clip(ends, *allowed) for ends in (filled.start + held - size, filled.stop - held))
        around = from_window.move(corners_of(low, high))
        yield from starts.between(around.min(axis=0), around.max(axis=0)).drawn(self._rng, 2 * _TRIES)
        yield from starts.nearest(from_window.move(self._best_windows(_box(low, high), size.astype(int), needed)))

    def _best_windows(self, firsts: Box, size: AnyArray, needed: float) -> Floats:
        """Where some windows start that hold enough, and then the fullest. It takes a few windows' depth at a time."""
        axis, found, keys, fullest = 3 - len(self._entry.spatial), [], [], (-1, np.zeros(3))
        step = max(int(size[axis]), 16)
        for start in range(firsts.start[axis], firsts.stop[axis], step):
            part = firsts.along(axis, start, min(start + step, firsts.stop[axis]))
            sums = _window_sums(self._counts_in(_box(np.array(part.start), part.stop + size - 2)), size)
            enough = np.flatnonzero(sums >= needed * size.prod() * self._entry.size_of("T") - 1e-6)
            chosen = self._rng.choice(enough, min(len(enough), _MOST_FOUND), replace=False)
            *some, best = np.transpose(np.unravel_index([*chosen, sums.argmax()], sums.shape)) + part.start
            fullest = max(fullest, (int(sums.max()), best), key=lambda each: each[0])
            found += some
            keys += (self._rng.exponential(size=len(some)) * len(some) / max(len(enough), 1)).tolist()
        return np.array([*(found[each] for each in np.argsort(keys)[:_MOST_FOUND]), fullest[1]], np.float64)

    def _mask(self, values: AnyArray) -> AnyArray:
        """(T, Z, Y, X)"""
        return by_frame(self._entry, is_foreground(self._entry, values), np.logical_or)

    def _inside(self, box: Box) -> Box | None:
        is_outside = any(stop <= 0 or start >= n for (start, stop), n in zip(box.ranges, self._shape))
        return None if is_outside else box.clipped(self._shape)

    def _count(self, box: Box) -> float:
        inside = self._inside(box)
        return 0 if inside is None else np.count_nonzero(self._mask(self._read(inside))) / self._entry.size_of("T")

    def _count_at(self, voxels: AnyArray) -> float:
        voxels = voxels[((voxels >= 0) & (voxels < self._shape)).all(axis=1)]
        if not len(voxels):
            return 0
        box = _box(voxels.min(axis=0), voxels.max(axis=0))
        z, y, x = (voxels - box.start).T
        return np.count_nonzero(self._mask(self._read(box)[..., z, y, x][..., None, None, :])) / self._entry.size_of(
            "T"
        )

    def _counts_in(self, box: Box) -> AnyArray:
        """For each voxel, the frames in which it is foreground."""
        counts = np.zeros(box.shape, np.uint32)
        if inside := self._inside(box):
            within = Box(minus(inside.start, box.start), minus(inside.stop, box.start))
            self._mask(self._read(inside)).sum(axis=0, dtype=np.uint32, out=within.part_of(counts))
        return counts

    def _bounds_of_foreground(self) -> Box | None:
        seen = [np.zeros(n, bool) for n in self._shape]
        for slab in self._entry.slabs(Box.of(self._shape)):
            if (mask := self._mask(self._read(slab))).any():
                plane = np.asarray(mask.any(axis=(0, 1)))
                for along, part, found in zip(seen, slab.slices, (mask.any((0, 2, 3)), plane.any(1), plane.any(0))):
                    along[part] |= found
        return _box(*np.transpose([np.flatnonzero(along)[[0, -1]] for along in seen])) if seen[0].any() else None


def _box(first: AnyArray, last: AnyArray) -> Box:
    return Box.spanning([(round(a), round(b) + 1) for a, b in zip(first.tolist(), last.tolist())])


def _window_sums(counts: AnyArray, size: AnyArray) -> AnyArray:
    """The running sums may wrap around, which their differences undo."""
    for axis, length in enumerate(size.tolist()):
        running = np.moveaxis(counts.cumsum(axis, np.uint32), axis, 0)
        sums = running[length - 1 :].copy("K")
        sums[1:] -= running[:-length]
        counts = np.moveaxis(sums, 0, axis)
    return counts
