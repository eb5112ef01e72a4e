"""Compares the geometry that entries carry: affines, the names of axes, and coordinates along them.

augd lines entries up by their indices. Where their own geometry says otherwise, the result is probably misaligned.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._geometry.box import Floats
from .._warning import warn
from .axes import SPATIAL
from .entries import ArrayEntry
from .targets import Image


def warn_of_disagreement(entries: Sequence[ArrayEntry]) -> None:
    """`entries` have one grid. Each is compared with the first image that carries the same kind of thing."""
    entries = sorted(entries, key=lambda entry: not isinstance(entry.target, Image))
    for read, compare in ((_affine, _compare_affines), (_axis_names, _compare_names), (_ticks, _compare_ticks)):
        carried: list[tuple[ArrayEntry, Any]] = [(entry, own) for entry in entries if (own := read(entry)) is not None]
        for entry, own in carried[1:]:
            first, theirs = carried[0]
            if complaint := compare(theirs, own, first):
                warn(
                    f"Entries disagree about their geometry: {entry.name} {complaint}, but augd lines them up voxel "
                    "by voxel. Resample them onto one grid first, or correct the metadata.",
                )


def _affine(entry: ArrayEntry) -> Floats | None:
    """A MetaTensor's step along each spatial axis, and then its origin, as columns."""
    meta = getattr(entry.source, "meta", None) if entry.is_tensor else None
    if not isinstance(meta, dict) or "affine" not in meta:
        return None
    affine = np.asarray(meta["affine"], np.float64)
    counted = entry.axes if entry.axes[0] in SPATIAL else entry.axes[1:]
    if affine.ndim != 2 or set(counted[: min(len(entry.spatial), len(affine) - 1)]) != set(entry.spatial):
        return None
    columns = np.zeros((3, len(entry.spatial) + 1))
    columns[: len(affine) - 1] = affine[:-1][:3, [*map(counted.index, entry.spatial), -1]]
    # As the sample's grid would have them. The identity stands for no affine at all.
    if entry.zoom and not np.array_equal(affine, np.eye(len(affine))):
        columns = columns @ entry.zoom.matrix[-len(entry.spatial) - 1 :, -len(entry.spatial) - 1 :]
    return columns if np.isfinite(columns).all() else None


def _compare_affines(theirs: Floats, own: Floats, first: ArrayEntry) -> str | None:
    if np.array_equal(theirs, own):
        return None
    ndim, to_voxels = len(first.spatial), np.linalg.pinv(theirs[:, :-1])
    steps = to_voxels @ own[:, :-1]
    # MONAI gives the identity to an array that came with no affine, so that says nothing of size or place.
    is_default = not own[:, -1].any() and np.array_equal(own[:, :-1], np.eye(3, ndim))
    if is_default and not np.allclose(np.linalg.norm(theirs[:, :-1], axis=0), 1):
        return None
    if (np.abs(steps).argmax(axis=0) != np.arange(ndim)).any():
        return f"has an affine whose axes are in another order than those of {first.name}"
    if reversed_axes := [axis for axis, step in zip(first.spatial, np.diag(steps)) if step < 0]:
        return f"has an affine that reverses the {' and '.join(reversed_axes)} of {first.name}"
    corners = np.array(list(itertools.product(*[(0, length - 1) for length in first.grid], [1]))).T
    apart = np.abs(to_voxels @ (own - theirs) @ corners).max()
    if apart >= 0.5 and not is_default:
        return f"has an affine that puts it up to {apart:.3g} voxels from {first.name}"
    return None


def _axis_names(entry: ArrayEntry) -> dict[str, Hashable] | None:
    """The names that xarray, tensorstore or zarr has for each axis, by augd's letter."""
    source = entry.source
    library = type(source).__module__.partition(".")[0]
    names = None
    if library == "xarray":
        names = source.dims
    elif library == "tensorstore":
        names = source.domain.labels
    elif library == "zarr":
        names = getattr(getattr(source, "metadata", None), "dimension_names", None)
    # xarray numbers the axes that were given no name.
    named = {axis: name for axis, name in zip(entry.axes, names or ()) if name and not str(name).startswith("dim_")}
    return named or None


def _compare_names(theirs: dict[str, Hashable], own: dict[str, Hashable], first: ArrayEntry) -> str | None:
    axis_of = {str(name).lower(): axis for axis, name in theirs.items()}
    for axis, name in own.items():
        if (other := axis_of.get(str(name).lower(), axis)) != axis and (axis in SPATIAL or other in SPATIAL):
            return f"names its axes in another order than {first.name}: {name!r} is its {axis} but the other's {other}"
    return None


def _ticks(entry: ArrayEntry) -> dict[str, Floats] | None:
    """An xarray's coordinates along its spatial axes."""
    if not type(entry.source).__module__.startswith("xarray."):
        return None
    indexes = getattr(entry.source, "indexes", {})
    along = {axis: np.asarray(indexes[name]) for axis, name in zip(entry.axes, entry.source.dims) if name in indexes}
    ticks = {axis: at.astype(np.float64) for axis, at in along.items() if axis in SPATIAL and at.dtype.kind in "iuf"}
    if entry.zoom is None:
        return ticks
    # As the sample's grid would have them. A coarser entry's do not reach that far out.
    finer = zip(entry.spatial, entry.grid, entry.zoom[-len(entry.spatial) :])
    return {
        axis: np.interp((np.arange(n) + 0.5) * factor - 0.5, np.arange(len(ticks[axis])), ticks[axis])
        for axis, n, factor in finer
        if axis in ticks and factor >= 1
    }


def _compare_ticks(theirs: dict[str, Floats], own: dict[str, Floats], first: ArrayEntry) -> str | None:
    for axis in first.spatial:
        if axis in theirs and axis in own and len(own[axis]) > 1:
            half_step = np.abs(np.diff(theirs[axis])).mean() / 2
            if np.abs(own[axis] - theirs[axis]).max() > half_step:
                return f"has other coordinates along {axis} than {first.name}"
    return None
