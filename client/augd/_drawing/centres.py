"""Picks the voxel or point that a crop centres on: from a label, points, `Locations` or a map of weights."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry import links
from .._geometry.box import Box, Floats, lift, lift_points
from .._geometry.coordinates import edges_of, outline
from .._geometry.holding import Shows
from .._geometry.links import Link, Within
from .._geometry.run import covering
from .._geometry.zoom import Zoom
from .._samples import dtypes
from .._samples.axes import channel_axes
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry, CoordinateEntry
from .._samples.locations import Indices
from .._samples.targets import Boxes, Label
from .builder import DrawBuilder
from .crop_sources import Listed, Source, frame_counts, with_frames
from .steps import RelabelStep

Read = Callable[[Box], AnyArray]
Test = Callable[[Floats], bool]

# Earlier steps may have left some voxels out of bounds, so several candidates are drawn.
_CANDIDATES = 64
_WORTH_HALVING = 2**12  # voxels


class Centre(NamedTuple):
    position: list[float]  # on the present grid
    frame: float  # NaN if its source has no T axis
    shows: Shows | None = None
    outline: Floats | None = None  # of a box, on the present grid


class Search:
    """Each method gives None if it finds nothing that stays within the bounds along `forward`."""

    def __init__(self, builder: DrawBuilder, forward: list[Link]) -> None:
        self._builder = builder
        self._rng = builder.rng
        self._forward = forward

    def above_zero(self, source: Source) -> Centre | None:
        if isinstance(source, CoordinateEntry) and isinstance(source.target, Boxes):
            return self._on_a_box(source, source.target.shape == "ellipsoid")
        if isinstance(source, CoordinateEntry):
            rows = self._rng.permutation(with_frames(source.positions, source.frames))
            frames = max(frame_counts(self._builder), default=np.inf)
            return self._first_inside(rows[~((rows[:, 0] < -0.5) | (rows[:, 0] + 0.5 >= frames))])
        if isinstance(source, Listed):
            return self._among_listed(source, lambda id_: id_ > 0 and id_ not in source.ignored)
        read = self.reader(source)
        return self._in_array(source, lambda slab: is_foreground(source, read(slab)), _frame_axis(source))

    def per_class(self, source: Source) -> Centre | None:
        source = _with_ids(source, "per_class")
        if isinstance(source, Listed):
            counts: Mapping[float, Floats | None] = {}
            ids = sorted({id_ for id_ in source.ids if id_ > 0} - source.ignored)
        else:
            counts = self._counts_by_id(source)
            ids = sorted(counts)
        for index in self._rng.permutation(len(ids)):
            if found := self._on_id(source, ids[index], counts.get(ids[index])):
                return found
        return None

    def by_ratios(self, source: Source, ratios: Mapping[int, float], within: Source | None) -> Centre | None:
        """An id that turns out to be absent is struck off, so only the ids that are drawn are searched for."""
        source, left = _with_ids(source, "ratios"), {id_: ratio for id_, ratio in ratios.items() if ratio}
        while left:
            id_ = list(left)[self._rng.choice(len(left), p=np.divide(list(left.values()), sum(left.values())))]
            if found := self._on_id(source, id_) if id_ else self._on_background(source, within):
                return found
            del left[id_]
        return None

    def by_weights(self, source: Source, within: Source | None) -> Centre | None:
        if not isinstance(source, ArrayEntry) or isinstance(within, Listed):
            raise InvalidInput(
                "RandomCrop: with `weights`, both `weights` and `within` must name arrays, not Locations"
            )

        def read(slab: Box) -> AnyArray:
            return dtypes.numbers(source.read(slab), source.dtype)

        def chances(slab: Box, values: AnyArray) -> AnyArray:
            values = by_frame(source, values.astype(np.promote_types(values.dtype, np.float32), copy=False), np.add)
            return values * self._mask(within, source, slab) if isinstance(within, ArrayEntry) else values

        def total(slab: Box) -> float:
            values = read(slab)
            found = float(_row_sums(chances(slab, values)).sum())
            if not (values.min() >= 0 and found < np.inf):
                raise InvalidInput(f"RandomCrop: the weights, {source.name}, must be finite and 0 or more: clip them")
            return found

        sums = np.array(list(map(total, self._slabs(source))))
        return self._in_array(source, lambda slab: chances(slab, read(slab)), 0, sums)

    def _on_a_box(self, source: CoordinateEntry, is_round: bool) -> Centre | None:
        """Only its part inside the input counts."""
        ends = np.array(self._builder.source_shape) - 0.5
        low, high = (np.clip(each, -0.5, ends) for each in edges_of(source.table, source.spatial))
        for row in self._rng.permutation(np.flatnonzero((high > low).all(axis=1))):
            if found := self._first_inside(with_frames((low[row] + high[row])[None] / 2, None)):
                points = lift_points(outline(low[row], high[row], is_round, 9 if is_round else 3))
                return found._replace(outline=links.move(self._forward, points))
        return None

    def _on_id(self, source: ArrayEntry | Listed, id_: float, counts: Floats | None = None) -> Centre | None:
        if isinstance(source, Listed):
            return self._among_listed(source, lambda other: other == id_)
        read = self.reader(source)
        return self._in_array(source, lambda slab: read(slab) == id_, _frame_axis(source), counts)

    def _on_background(self, source: ArrayEntry | Listed, within: Source | None) -> Centre | None:
        if isinstance(within, Listed):
            return self._among_listed(within, lambda id_: id_ > 0, self._is_background(source))
        mask = within if isinstance(within, ArrayEntry) else None
        if isinstance(source, Listed):
            return self._among_listed(
                source,
                lambda id_: id_ == 0,
                lambda row: not mask or bool(is_foreground(mask, self._at(mask, row)).any()),
            )
        read = self.reader(source)

        def chances(slab: Box) -> AnyArray:
            background = by_frame(source, read(slab) == 0, np.logical_and)
            return background & self._mask(mask, source, slab) if mask else background

        return self._in_array(source, chances, 0)

    def _is_background(self, source: ArrayEntry | Listed) -> Test:
        if isinstance(source, ArrayEntry):
            return lambda row: not self._at(source, row).any()
        known = [
            with_frames(voxels[:, source.columns], None)[:, 1:] for voxels, id_ in zip(source.voxels, source.ids) if id_
        ]
        return lambda row: not any((voxels == _voxel_at(row, source.zoom)).all(axis=1).any() for voxels in known)

    def _among_listed(self, listed: Listed, wanted: Callable[[float], bool], test: Test | None = None) -> Centre | None:
        counts = np.array([count * wanted(id_) for id_, count in zip(listed.ids, listed.counts)], np.float64)
        while counts.any():
            number = self._rng.choice(len(counts), p=counts / counts.sum())
            for chosen in self._few_then_all(len(listed.voxels[number])):
                if found := self._first_inside(listed.rows(number, chosen), test):
                    return found
            counts[number] = 0
        return None

    def _in_array(
        self, entry: ArrayEntry, chances: Read, frame_axis: int | None, sums: Floats | None = None
    ) -> Centre | None:
        """A slab is drawn by its share of the chances, and only that one is searched."""
        slabs = self._slabs(entry)
        only = chances(slabs[0]) if len(slabs) == 1 else None
        if sums is None and (across := _across(entry, slabs)):
            sums = _counts_across(chances, slabs, 3 - len(entry.spatial), *across)
        elif sums is None:
            sums = np.array([np.count_nonzero(chances(slab) if only is None else only) for slab in slabs], np.float64)
        while np.count_nonzero(sums):
            # With one slab this gives 0, having used the number that a choice would.
            number = self._rng.choice(len(slabs), p=sums / sums.sum()) if only is None else int(self._rng.random())
            values = chances(slabs[number]) if only is None else only
            for chosen in self._drawn_from(values):
                indices = np.array(np.unravel_index(chosen, values.shape)).T
                frames = indices[:, frame_axis] if frame_axis is not None and values.shape[frame_axis] > 1 else None
                if found := self._first_inside(with_frames(indices[:, -3:] + slabs[number].start, frames, entry.zoom)):
                    return found._replace(
                        shows=functools.partial(self._shows, values, slabs[number], entry.zoom, found.frame)
                    )
            sums[number] = 0
        return None

    def _shows(self, chances: AnyArray, slab: Box, zoom: Zoom | None, frame: float, positions: Floats) -> bool:
        at_input = links.move(links.invert(self._forward), positions, np.full(len(positions), frame))
        voxels = (zoom or Zoom(1, 1, 1)).nearest_voxels(at_input) - slab.start
        z, y, x = voxels[((voxels >= 0) & (voxels < slab.shape)).all(axis=1)].T
        return bool(chances[..., z, y, x].any())

    def _drawn_from(self, chances: AnyArray) -> Iterator[Indices]:
        if chances.dtype == bool:
            flat = chances.ravel()
            for ranks in self._few_then_all(int(np.count_nonzero(flat))):
                # The first nearly always does, and is found without listing the others.
                yield np.array([_index_of_rank(flat, rank) for rank in ranks[:1].tolist()], np.intp)
                yield np.flatnonzero(flat)[ranks[1:]]
            return
        rows = chances.reshape(-1, chances.shape[-1])
        picked = _in_proportion(_row_sums(rows), self._rng)
        yield np.array([picked * rows.shape[1] + _in_proportion(rows[picked], self._rng)])
        # Ordering by these keys is the same as drawing again and again without replacement.
        found = np.flatnonzero(chances)
        yield found[np.argsort(self._rng.exponential(size=len(found)) / chances.ravel()[found])]

    def _few_then_all(self, size: int) -> Iterator[Indices]:
        for count in sorted({min(_CANDIDATES, size), size}):
            yield self._rng.choice(size, count, replace=False)

    def _first_inside(self, rows: Floats, test: Test | None = None) -> Centre | None:
        """`rows` are (frame, Z, Y, X) on the input's grid."""
        positions = rows[:, 1:]
        for link in self._forward:
            if not isinstance(link, Within):
                positions = links.move([link], positions, rows[:, 0])
            elif np.count_nonzero(within := (positions >= -0.5) & (positions + 0.5 < link.shape)) < within.size:
                inside = within.all(axis=1)
                rows, positions = rows[inside], positions[inside]
        for row, position in zip(rows, positions):
            if test is None or test(row):
                return Centre(position[3 - len(self._builder.grid.axes) :].tolist(), row[0])
        return None

    def _slabs(self, entry: ArrayEntry) -> list[Box]:
        """They cover all of the input that stays within the bounds."""
        forward = self._forward
        if not self._builder.has_moved:
            return list(entry.slabs(entry.whole))
        place, shape = [(place, link.shape) for place, link in enumerate(forward) if isinstance(link, Within)][-1]
        kept = covering(*links.bound_of_grid(links.invert(forward[:place]), shape))
        kept = kept if entry.zoom is None else entry.zoom.of_box(kept)
        return list(entry.slabs(kept.clipped(lift(entry.shape, 1))))

    def reader(self, entry: ArrayEntry) -> Callable[..., AnyArray]:
        """Reads ids as the Relabel steps so far leave them. Planning refuses ids that the dtype cannot hold."""
        replacements = [
            [pair for pair in step.pairs if all(dtypes.holds(entry.dtype, id_) for id_ in pair)]
            for step in self._builder.steps
            if isinstance(step, RelabelStep) and step.applies_to(entry)
        ]

        def read(slab: Box, indices: tuple[Any, ...] = ()) -> AnyArray:
            values = entry.read(slab)[..., *indices]
            for pairs in replacements:
                values = dtypes.replace_ids(values, entry.dtype, pairs)
            return dtypes.numbers(values, entry.dtype)

        return read

    def _mask(self, entry: ArrayEntry, source: ArrayEntry, slab: Box) -> AnyArray:
        """On a slab of the source's grid."""
        under = entry.box_under(source, slab)
        mask = by_frame(entry, is_foreground(entry, self.reader(entry)(under)), np.logical_or)
        if zoom := entry.zoom_over(source):
            for axis, (start, stop) in enumerate(slab.ranges):
                nearest = zoom.nearest_voxels(np.arange(start, stop, dtype=np.float64)[:, None])[:, axis]
                mask = mask.take(nearest - under.start[axis], axis + 1)
        return mask

    def _at(self, entry: ArrayEntry, row: Floats) -> AnyArray:
        values = self.reader(entry)(Box.spanning([(index, index + 1) for index in _voxel_at(row, entry.zoom)]))
        axis = _frame_axis(entry)
        return values if axis is None or np.isnan(row[0]) else values.take(int(row[0]), axis)

    def _counts_by_id(self, entry: ArrayEntry) -> Mapping[float, Floats | None]:
        """Each id above 0, with its count in each slab, unless its memory is better read across those."""
        slabs, read, counts = self._slabs(entry), self.reader(entry), dict[float, Floats]()
        parts = across[1] if (across := _across(entry, slabs)) else slabs
        for number, part in enumerate(parts):
            flat = read(part).ravel("K")
            ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)  # only one of each run is sorted
            is_counted = is_foreground(entry, flat[ends])
            ids, which = np.unique(flat[ends[is_counted]], return_inverse=True)
            for id_, count in zip(ids, np.bincount(which, np.diff(ends, prepend=-1)[is_counted])):
                counts.setdefault(id_, np.zeros(len(parts)))[number] = count
        return dict.fromkeys(counts) if across else counts


def _across(entry: ArrayEntry, slabs: list[Box]) -> tuple[int, list[Box]] | None:
    return entry.slabs_across(slabs[0].union(slabs[-1])) if len(slabs) > 1 else None


def _counts_across(chances: Read, slabs: list[Box], along: int, across: int, parts: list[Box]) -> Floats:
    """In each of the slabs that lie `along` one axis, from parts that lie `across` another."""
    counts = 0
    for part in parts:
        plane = np.add.reduce(chances(part).view(np.uint8), across - 3, np.uint8, keepdims=True)
        counts += plane.sum(tuple(set(range(plane.ndim)) - {plane.ndim - 3 + along}), np.int64)
    starts = [slab.start[along] - slabs[0].start[along] for slab in slabs]
    return np.add.reduceat(np.asarray(counts, np.float64), starts)


def is_foreground(entry: ArrayEntry, values: AnyArray) -> AnyArray:
    ignored = entry.target._ignored if isinstance(entry.target, Label) else None
    return (
        values > 0 if ignored is None or not dtypes.holds(entry.dtype, ignored) else (values > 0) & (values != ignored)
    )


def _with_ids(source: Source, needed_by: str) -> ArrayEntry | Listed:
    if isinstance(source, CoordinateEntry):
        raise InvalidInput(
            f"RandomCrop: the foreground, {source.name}, is {source.target!r} and not a label, which {needed_by} "
            "needs: declare it as Label()"
        )
    return source


def _frame_axis(entry: ArrayEntry) -> int | None:
    return channel_axes(entry.axes).index("T") if "T" in entry.axes else None


def by_frame(entry: ArrayEntry, values: AnyArray, join: np.ufunc) -> AnyArray:
    """(T, Z, Y, X), with the other channels joined. T is 1 for an entry that has none."""
    frames, axis = entry.size_of("T"), _frame_axis(entry)
    values = (values if axis is None else np.moveaxis(values, axis, 0)).reshape(frames, -1, *values.shape[-3:])
    joined: AnyArray = values[:, 0] if values.shape[1] == 1 else join.reduce(values, axis=1)
    return joined


def _voxel_at(row: Floats, zoom: Zoom | None) -> list[int]:
    """On the grid of that zoom."""
    voxel: list[int] = (np.floor(row[1:] + 0.5).astype(int) if zoom is None else zoom.nearest_voxels(row[1:])).tolist()
    return voxel


def _row_sums(chances: AnyArray) -> Floats:
    """A row is short enough for float32, in which einsum adds five times as fast as `sum` does."""
    sums: Floats = np.einsum("...x->...", chances).astype(np.float64)
    return sums


def _in_proportion(weights: AnyArray, rng: "np.random.Generator") -> int:
    sums = np.cumsum(weights, dtype=np.float64)
    return min(int(np.searchsorted(sums, rng.random() * sums[-1], "right")), int(np.flatnonzero(weights)[-1]))


def _index_of_rank(mask: AnyArray, rank: int) -> int:
    """As `np.flatnonzero(mask)[rank]`. Counting is many times faster than listing."""
    start = 0
    while len(mask) > _WORTH_HALVING:
        half = len(mask) // 2
        before = int(np.count_nonzero(mask[:half]))
        mask, start, rank = (mask[:half], start, rank) if rank < before else (mask[half:], start + half, rank - before)
    return start + int(np.flatnonzero(mask)[rank])
