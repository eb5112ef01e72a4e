"""Places a crop so that enough of its patch is foreground.

Random places are tried first, since one usually will do. Only then is the whole label searched.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from operator import mul

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._geometry import links
from .._geometry.box import Box, Floats, Triple, lift, minus
from .._geometry.links import Corner, Linear, Link, Within
from .._geometry.placing import Patch, Starts, corners_of, inverse_of, lattice, moves_whole_voxels, product_of, traced
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry
from .centres import by_frame, is_foreground
from .steps import FramesStep

_POINTS = 4096  # on which a warped patch's share is estimated
_MARGIN = 0.03  # for the error of that
_TRIES, _MOST_FOUND = 16, 8
_GLANCES, _GLANCED, _GLANCE_ERROR = 4, 64, 0.15
_ROUNDS, _AT_ONCE = 4, 32  # of upright starts


class ForegroundShare:
    """`read` gives a box of the entry's ids, or those at some indices of it."""

    def __init__(
        self,
        entry: ArrayEntry,
        read: Callable[..., AnyArray],
        least: float,
        starts: Callable[[], Starts],
        rng: "np.random.Generator",
    ) -> None:
        self._entry, self._read, self._least, self._starts, self._rng = entry, read, least, starts, rng
        self._shape, self._frames = lift(entry.shape, 1), range(entry.size_of("T"))
        self._placed: Triple | None = None  # the size for which `upright_start` has found a start

    def upright_start(self, size: Triple) -> list[int] | None:
        """A random start that has the share if nothing moves the patch, for a crop of the input itself.

        That is the usual crop, and placing it as it is drawn takes a third of the time that a search does.
        """
        entry, room = self._entry, minus(self._shape, size)
        if not entry.is_in_memory or entry.zoom or entry.channels > 1 or min(room) < 0:
            return None
        values = self._read(entry.whole).reshape(self._shape)
        corner, counts, steps = _glanced_voxels(size)
        windows = as_strided(
            values[corner],
            (*minus(room, (-1, -1, -1)), *counts),
            (*values.strides, *map(mul, values.strides, steps)),
            writeable=False,
        )
        for _ in range(_ROUNDS):
            drawn = (self._rng.random((_AT_ONCE, 3)) * windows.shape[:3]).astype(np.intp)
            seen = is_foreground(entry, windows[tuple(drawn.T)]).reshape(_AT_ONCE, -1)
            for z, y, x in drawn[np.add.reduce(seen, 1) >= (self._least - _GLANCE_ERROR) * seen.shape[1]].tolist():
                patch = values[z : z + size[0], y : y + size[1], x : x + size[2]]
                if np.count_nonzero(is_foreground(entry, patch)) >= self._least * patch.size - 1e-9:
                    self._placed = size
                    return [z, y, x]
        return None

    def __call__(self, patch: Patch) -> Floats | None:
        """To a start that would do, or else to the best that was seen."""
        if self._placed and _only_reorders(patch, self._placed):
            return None
        shift = self.search(patch)[0] - patch.start
        return shift if shift.any() else None

    def search(self, patch: Patch) -> tuple[Floats, float]:
        """That start, and by how much its share falls short."""
        if patch.frames is not None and "T" in self._entry.axes:
            self._frames = patch.frames
        back = links.invert(patch.earlier) + ([Linear(self._entry.zoom.matrix)] if self._entry.zoom else [])
        to_entry, first = product_of(back), patch.start
        share_at, needed = self._measure(patch, back, to_entry)
        best, most = first, -1.0
        for start in self._candidates(patch, to_entry, needed):
            if (share := share_at(start - first)) > most:
                best, most = start, share
            if share >= needed - 1e-9:
                return best, 0
        return best, needed - most

    def counts_by_frame(self) -> Floats:
        slabs = self._entry.slabs(Box.of(self._shape))
        counts: Floats = np.sum([np.count_nonzero(self._mask(self._read(slab)), (1, 2, 3)) for slab in slabs], 0)
        return counts

    def _measure(self, patch: Patch, back: list[Link], to_entry: Floats) -> tuple[Callable[[Floats], float], float]:
        """The patch's share once its start has moved, and the share that will do."""
        to_cut, voxels = links.invert(patch.chain), math.prod(patch.shape)
        is_straight = all(isinstance(link, Linear | Within) for link in (*to_cut, *back))
        if is_straight and moves_whole_voxels(to_entry @ product_of(to_cut)):
            edges = np.array(links.bound_of_grid(to_cut, patch.shape))
            return lambda shift: self._count(*links.bound(back, *(edges + shift).tolist())) / voxels, self._least
        count = links.frames_in([*to_cut, *back])
        points = lattice(patch.shape, max(_POINTS // (count or 1), 64))[0]
        needed = self._least if len(points) == voxels else min(self._least + _MARGIN, 1)
        frames = np.arange(count, dtype=np.float64).repeat(len(points)) if count else None
        positions = traced(to_cut, np.tile(points, (count or 1, 1)), frames)
        return lambda shift: self._count_at(traced(back, positions + shift, frames), frames) / len(positions), needed

    def _candidates(self, patch: Patch, to_entry: Floats, needed: float) -> Iterator[Floats]:
        starts = self._starts()
        starts = starts._replace(allows=patch.allows or starts.allows)
        back = to_entry @ inverse_of(product_of(patch.chain))

        def promising(starts: Starts, count: int) -> Floats:
            """Many more can be tried if a glance rules out most."""
            if not self._entry.is_in_memory:
                return starts.drawn(self._rng, count)
            if not len(drawn := starts.drawn(self._rng, _GLANCES * count)):
                return drawn
            shares = self._glance(back, patch.shape, (drawn - patch.start) @ to_entry[:3, :3].T)
            return drawn[shares >= needed - _GLANCE_ERROR][:count]

        if not self._placed:  # or the upright patch's places would be favoured
            yield patch.start
        yield from promising(starts, _TRIES)
        if (filled := self._bounds_of_foreground()) is None:
            return
        # The search is for an upright window with the patch's volume, which is the patch unless that is turned.
        size = np.maximum(np.sqrt(back[:3, :3] ** 2 @ np.square(patch.shape)).round(), 1)
        first = Linear(back).move((np.array([patch.shape]) - 1) / 2)[0] - (size - 1) / 2
        to_window = np.eye(4)
        to_window[:3, :3], to_window[:3, 3] = to_entry[:3, :3], first - to_entry[:3, :3] @ patch.start
        from_window = Linear(to_window).inverted()
        held = np.minimum(np.floor(needed * size), filled.shape)  # of the foreground's extent along each axis
        allowed = np.round(Linear(to_window).bound(starts.low.tolist(), starts.high.tolist()))
        low, high = (np.clip(ends, *allowed) for ends in (filled.start + held - size, filled.stop - held))
        around = from_window.move(corners_of(low, high))
        yield from promising(starts.between(around.min(axis=0), around.max(axis=0)), 2 * _TRIES)
        yield from starts.nearest(from_window.move(self._best_windows(_box(low, high), size.astype(int), needed)))

    def _glance(self, back: Floats, shape: Triple, offsets: Floats) -> Floats:
        """The rough share of the patch at each offset, from a few voxels."""
        points, grid = Linear(back).move(lattice(shape, _GLANCED)[0]).T + 0.5, np.array(self._shape)[:, None, None]
        z, y, x = np.minimum(np.maximum((offsets.T[:, :, None] + points[:, None]).astype(np.intp), 0), grid - 1)
        shares: Floats = self._mask(self._read(Box.of(self._shape), (z[None], y[None], x[None]))).mean(axis=(0, 1, 3))
        return shares

    def _best_windows(self, firsts: Box, size: AnyArray, needed: float) -> Floats:
        """Where some windows start that hold enough, and then the fullest. It takes a few windows' depth at a time."""
        axis, found, keys, fullest = 3 - len(self._entry.spatial), [], [], (-1, np.zeros(3))
        step = max(int(size[axis]), 16)
        for start in range(firsts.start[axis], firsts.stop[axis], step):
            part = firsts.along(axis, start, min(start + step, firsts.stop[axis]))
            sums = _window_sums(self._counts_in(_box(np.array(part.start), part.stop + size - 2)), size)
            enough = np.flatnonzero(sums >= needed * size.prod() * len(self._frames) - 1e-6)
            chosen = self._rng.choice(enough, min(len(enough), _MOST_FOUND), replace=False)
            *some, best = np.transpose(np.unravel_index([*chosen, sums.argmax()], sums.shape)) + part.start
            fullest = max(fullest, (int(sums.max()), best), key=lambda each: each[0])
            found += some
            keys += (self._rng.exponential(size=len(some)) * len(some) / max(len(enough), 1)).tolist()
        return np.array([*(found[each] for each in np.argsort(keys)[:_MOST_FOUND]), fullest[1]], np.float64)

    def _mask(self, values: AnyArray) -> AnyArray:
        """(T, Z, Y, X), in the frames that the patch ends with."""
        mask = by_frame(self._entry, is_foreground(self._entry, values), np.logical_or)
        if self._frames == range(len(mask)):
            return mask
        frames = np.array(self._frames)
        kept: AnyArray = mask.take(frames, 0, mode="clip") & ((frames >= 0) & (frames < len(mask)))[:, None, None, None]
        return kept

    def _inside(self, box: Box) -> Box | None:
        is_outside = any(stop <= 0 or start >= n for (start, stop), n in zip(box.ranges, self._shape))
        return None if is_outside else box.clipped(self._shape)

    def _count(self, low: Corner, high: Corner) -> float:
        """Between two outer edges."""
        ranges = [(max(round(a + 0.5), 0), min(round(b + 0.5), n)) for a, b, n in zip(low, high, self._shape)]
        if any(stop <= start for start, stop in ranges):
            return 0
        return np.count_nonzero(self._mask(self._read(Box.spanning(ranges)))) / len(self._frames)

    def _count_at(self, positions: Floats, frames: Floats | None) -> float:
        """Each in its own frame, or else on average over all."""
        is_inside = ((positions >= -0.5) & (positions + 0.5 < self._shape)).all(axis=1)
        voxels = np.floor(positions[is_inside] + 0.5).astype(np.intp)
        if not len(voxels):
            return 0
        box = _box(voxels.min(axis=0), voxels.max(axis=0))
        z, y, x = (voxels - box.start).T
        mask = self._mask(self._read(box, (z[None, None], y, x)))[:, 0, 0]
        if frames is not None:
            mask = np.take_along_axis(mask, frames[None, is_inside].astype(np.intp) % len(mask), 0)
        return np.count_nonzero(mask) / len(mask)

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


def first_frame(
    search: Callable[[FramesStep], tuple[ForegroundShare, Patch]], count: int, total: int, rng: "np.random.Generator"
) -> int:
    """Of a clip in which a patch has its share: one of a few at random, or else of those with the most foreground."""
    found = []
    for first in _clips(search, count, total, rng):
        share, patch = search(FramesStep(first, count, total))
        found.append((share.search(patch)[1], first))
        if not found[-1][0]:
            break
    return min(found)[1]


def _clips(
    search: Callable[[FramesStep], tuple[ForegroundShare, Patch]], count: int, total: int, rng: "np.random.Generator"
) -> Iterator[int]:
    counts = np.broadcast_to(search(FramesStep(0, total, total))[0].counts_by_frame(), total)
    held = np.convolve(counts, np.ones(count), "valid")
    firsts = rng.permutation(np.flatnonzero(held >= min(held.max(), 1)))
    yield from firsts[:_MOST_FOUND].tolist()
    rest = firsts[_MOST_FOUND:]
    yield from rest[np.argsort(-held[rest], kind="stable")[:_MOST_FOUND]].tolist()


def _only_reorders(patch: Patch, size: Triple) -> bool:
    """Whether the finished patch has just the voxels of the crop."""
    later = patch.chain[1:]
    if patch.frames is not None or math.prod(patch.shape) != math.prod(size):
        return False
    if all(type(link) is Within for link in later):
        return True
    if not (all(isinstance(link, Linear | Within) for link in later) and moves_whole_voxels(product_of(later))):
        return False
    low, high = links.bound_of_grid(links.invert(later), patch.shape)
    return all(abs(a + 0.5) + abs(b + 0.5 - n) < 1e-6 for a, b, n in zip(low, high, size))


@functools.lru_cache(maxsize=32)
def _glanced_voxels(size: Triple) -> tuple[tuple[slice, ...], list[int], list[int]]:
    """A lattice over a patch: the window from its first voxel on, and its counts and steps."""
    side = round(_GLANCED ** (1 / max(sum(n > 1 for n in size), 1)))
    steps = [max(round(n / side), 1) for n in size]
    counts = [max(round(n / step), 1) for n, step in zip(size, steps)]
    return (
        tuple(slice((n - 1 - (count - 1) * step) // 2, None) for n, count, step in zip(size, counts, steps)),
        counts,
        steps,
    )


def _box(first: AnyArray, last: AnyArray) -> Box:
    return Box.spanning([(round(a), round(b) + 1) for a, b in zip(first.tolist(), last.tolist())])


def _window_sums(counts: AnyArray, size: AnyArray) -> AnyArray:
    """It overwrites the counts. The running sums may wrap around, which their differences undo."""
    for axis, length in enumerate(size.tolist()):
        if length == 1:
            continue
        running = np.moveaxis(counts.cumsum(axis, np.uint32) if axis == 2 else counts, axis, 0)
        for before, row in itertools.pairwise(running) if axis < 2 else ():  # cumsum would go a voxel at a time
            row += before
        sums = running[length - 1 :].copy("K")
        sums[1:] -= running[:-length]
        counts = np.moveaxis(sums, 0, axis)
    return counts
