"""Finds what a crop's argument names: an entry, one that is only kept, or `Locations`."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry.box import Floats, lift_points
from .._geometry.zoom import Zoom
from .._samples import arrays, one_hot
from .._samples.dtypes import AnyArray
from .._samples.entries import ArrayEntry, CoordinateEntry, Path, describe, is_named
from .._samples.frames import cut_entry
from .._samples.locations import Indices, Locations
from .._samples.targets import Image, Label, Vectors
from .builder import DrawBuilder
from .maps import cuts_of
from .steps import FramesStep, RelabelStep

_KEPT = Image()  # which no Relabel applies to


class Listed(NamedTuple):
    """`Locations` in a sample's terms. An id may stand in it twice, after a Relabel."""

    ids: list[float]
    counts: list[int]
    voxels: list[Indices]
    columns: list[int]  # of Z, Y and X, or of Y and X
    frame_column: int | None
    zoom: Zoom | None
    ignored: set[float | None]  # ids above 0 that are no foreground

    def rows(self, number: int, chosen: Indices | slice) -> Floats:
        voxels = self.voxels[number][chosen]
        frames = None if self.frame_column is None else voxels[:, self.frame_column]
        return with_frames(voxels[:, self.columns], frames, self.zoom)


Source = ArrayEntry | CoordinateEntry | Listed


def source_named(builder: DrawBuilder, name: Hashable, wanted_for: str) -> Source:
    """An entry that is declared as `Keep` will do, since a mask or a map need not be cropped itself."""
    sample = builder.sample
    if not sample.named(name):
        for path, value in sample.guides.items():
            if is_named(path, name):
                return (
                    _listed(builder, path, value, wanted_for)
                    if isinstance(value, Locations)
                    else _kept(builder, path, value)
                )
    entry = sample.one_named(name, f"RandomCrop: {wanted_for}")
    if isinstance(entry.target, Vectors) or (isinstance(entry, CoordinateEntry) and wanted_for != "foreground"):
        wanted = "a label, points or boxes" if wanted_for == "foreground" else "an image or a label"
        raise InvalidInput(
            f"RandomCrop: the {wanted_for}, {entry.name}, is {entry.target!r} and not {wanted}: name another entry, "
            "or change its target"
        )
    return one_hot.for_search(entry) if isinstance(entry, ArrayEntry) and wanted_for != "weights" else entry


def _kept(builder: DrawBuilder, path: Path, value: object) -> ArrayEntry:
    entry = ArrayEntry(path, _KEPT, value, builder.sample.axes, False) if arrays.rank(value) >= 2 else None
    if entry is None or entry.shape != builder.source_shape:
        raise InvalidInput(
            f"RandomCrop: {describe(path)} must be an array on the sample's grid, {builder.source_shape}"
        )
    if "T" in entry.axes:
        for cut in _cuts_of_guide(builder, path, entry.size_of("T")):
            entry = ArrayEntry(path, _KEPT, cut_entry(entry, cut.sources, None, ()), builder.sample.axes, False)
    return entry


def _listed(builder: DrawBuilder, path: Path, locations: Locations, wanted_for: str) -> Listed:
    first, shape = builder.sample.arrays[0], locations.shape
    axes = locations.axes or {len(builder.sample.axes): builder.sample.axes, len(first.spatial): first.spatial}.get(
        len(shape), ""
    )
    zooms = {zoom.whole_shape(builder.source_shape): zoom for zoom in builder.zooms}
    grid = tuple(dict(zip(axes, shape)).get(axis, 0) for axis in first.spatial)
    if grid != builder.source_shape and grid not in zooms:
        raise InvalidInput(
            f"RandomCrop: {describe(path)} holds the locations of a label of shape {shape}, but the sample's grid is "
            f"{builder.source_shape}: make them from this sample's label, and pass `axes` if the label has axes of "
            "its own"
        )
    ids, counts, voxels = list(locations.counts), list(locations.counts.values()), list(locations.voxels.values())
    for cut in _cuts_of_guide(builder, path, shape[axes.index("T")]) if "T" in axes else ():
        kept = [_in_frames(each, axes.index("T"), cut) for each in voxels]
        counts, voxels = [n * len(new) // max(len(old), 1) for n, new, old in zip(counts, kept, voxels)], kept
    for step in builder.steps:
        if isinstance(step, RelabelStep) and (step.only is None or any(is_named(path, name) for name in step.only)):
            replaced = dict[float, float](step.pairs)
            ids = [replaced.get(id_, id_) for id_ in ids]
    columns, frame_column = list(map(axes.index, first.spatial)), axes.index("T") if "T" in axes else None
    # They do not say which label they were made from.
    labels = [entry.target for entry in builder.sample.arrays if isinstance(entry.target, Label)]
    ignored = {label._ignored for label in labels if wanted_for == "foreground"}
    return Listed(ids, counts, voxels, columns, frame_column, zooms.get(grid), ignored)


def _in_frames(voxels: Indices, column: int, cut: FramesStep) -> Indices:
    moved = voxels.astype(np.int64)
    moved[:, column] = (moved[:, column] - cut.sources.start) * cut.sources.step
    kept: Indices = moved[(moved[:, column] >= 0) & (moved[:, column] < cut.count)]
    return kept


def _cuts_of_guide(builder: DrawBuilder, path: Path, frames: int) -> list[FramesStep]:
    """Those so far along T, which a search must apply itself, since no step cuts a guide."""
    cuts = cuts_of(builder.steps)
    if (counts := {cuts[0].total} if cuts else frame_counts(builder)) and frames not in counts:
        raise InvalidInput(
            f"RandomCrop: {describe(path)} has {frames} frames, but the sample has {max(counts)}: make it from this "
            "sample's time frames, or without a T axis"
        )
    return cuts


def frame_counts(builder: DrawBuilder) -> set[int]:
    return {entry.size_of("T") for entry in builder.sample.arrays if "T" in entry.axes}


def with_frames(positions: AnyArray, frames: AnyArray | None, zoom: Zoom | None = None) -> Floats:
    """Rows on the sample's grid, from positions on the grid of that zoom."""
    rows = np.full((len(positions), 4), np.nan)
    rows[:, 1:] = lift_points(positions) if zoom is None else zoom.inverse.of_points(lift_points(positions))
    if frames is not None:
        rows[:, 0] = frames
    return rows
