"""Picks a foreground voxel or point for a crop to centre on."""

from collections.abc import Callable, Iterator

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry import links
from .._geometry.box import Box, Floats, lift, lift_points
from .._geometry.links import Link, Within
from .._geometry.run import covering
from .._samples import dtypes
from .._samples.entries import ArrayEntry, CoordinateEntry
from .._samples.targets import Boxes, Vectors
from .builder import DrawBuilder
from .steps import RelabelStep

Read = Callable[[Box], dtypes.AnyArray]

# Earlier steps may have left some foreground out of bounds, so several candidates are drawn.
_CANDIDATES = 64


def pick_foreground(
    builder: DrawBuilder, entry: ArrayEntry | CoordinateEntry, per_class: bool, forward: list[Link]
) -> list[float] | None:
    """A position on the present grid's grid, or None if no foreground stays within the bounds along `forward`."""
    if isinstance(entry.target, Boxes | Vectors) or (per_class and isinstance(entry, CoordinateEntry)):
        wanted = "a label, as per_class needs" if per_class else "a label or points"
        raise InvalidInput(f"RandomCrop: the foreground, {entry.name}, is {entry.target!r} and not {wanted}")
    ndim = len(builder.grid.axes)

    def first_inside(candidates: Floats) -> list[float] | None:
        for link in forward:
            if isinstance(link, Within):
                candidates = candidates[((candidates >= -0.5) & (candidates + 0.5 < link.shape)).all(axis=1)]
            candidates = link.move(candidates)
        return candidates[0, 3 - ndim :].tolist() if len(candidates) else None

    if isinstance(entry, CoordinateEntry):
        return first_inside(lift_points(builder.rng.permutation(entry.table[:, :ndim])))
    slabs = list(entry.slabs(_kept_part(forward).clipped(lift(entry.shape, 1))))
    read = _reader(builder, entry)
    for counts, id_ in _classes(read, slabs, builder.rng) if per_class else [(_counts(read, slabs), None)]:
        # A slab is drawn by its share of the foreground, and only that one is searched.
        while counts.any():
            number = builder.rng.choice(len(slabs), p=counts / counts.sum())
            for candidates in _voxels(read, slabs[number], id_, builder.rng):
                if found := first_inside(candidates):
                    return found
            counts[number] = 0
    return None


def _kept_part(forward: list[Link]) -> Box:
    """A box of the input that holds all that stays within the bounds along a chain."""
    place, shape = [(place, link.shape) for place, link in enumerate(forward) if isinstance(link, Within)][-1]
    return covering(*links.bound(links.invert(forward[:place]), np.full(3, -0.5), np.array(shape) - 0.5))


def _reader(builder: DrawBuilder, entry: ArrayEntry) -> Read:
    """Reads ids as the Relabel steps so far leave them. Ids that the dtype cannot hold are refused when planning."""
    replacements = [
        [pair for pair in step.pairs if all(dtypes.holds(entry.dtype, id_) for id_ in pair)]
        for step in builder.steps
        if isinstance(step, RelabelStep) and step.applies_to(entry)
    ]

    def read(slab: Box) -> dtypes.AnyArray:
        values = entry.read(slab)
        for pairs in replacements:
            values = dtypes.replace_ids(values, entry.dtype, pairs)
        return dtypes.numbers(values, entry.dtype)

    return read


def _counts(read: Read, slabs: list[Box]) -> Floats:
    return np.array([np.count_nonzero(read(slab) > 0) for slab in slabs], np.float64)


def _classes(read: Read, slabs: list[Box], rng: "np.random.Generator") -> list[tuple[Floats, float | None]]:
    """Each id above 0 with its count in each slab, in a random order."""
    counts: dict[float, Floats] = {}
    for number, slab in enumerate(slabs):
        values = read(slab)
        for id_, count in zip(*np.unique(values[values > 0], return_counts=True)):
            counts.setdefault(id_, np.zeros(len(slabs)))[number] = count
    ids = sorted(counts)
    return [(counts[ids[index]], ids[index]) for index in rng.permutation(len(ids))]


def _voxels(read: Read, slab: Box, id_: float | None, rng: "np.random.Generator") -> Iterator[Floats]:
    """A few foreground voxels at random, and then, if none of those will do, all of them."""
    values = read(slab)
    found = np.flatnonzero(values > 0 if id_ is None else values == id_)
    for count in sorted({min(_CANDIDATES, len(found)), len(found)}):
        chosen = rng.choice(found, count, replace=False)
        yield np.column_stack(np.unravel_index(chosen, values.shape)[-3:]).astype(np.float64) + slab.start
