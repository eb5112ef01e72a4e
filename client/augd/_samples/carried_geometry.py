"""The geometry that entries carry: affines, the names of axes, and coordinates along them. It is read only here.

augd lines entries up by their indices, so it refuses those whose own geometry says otherwise.
"""

import copy
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from augd_protocol.errors import InvalidInput

from .._axis_names import letter_of
from .._geometry.box import Floats
from .axes import SPATIAL, spatial_axes
from .entries import ArrayEntry
from .scan import Scan
from .targets import Image


class Geometry(NamedTuple):
    steps: Floats  # a column for each spatial axis: one voxel of the sample's grid, in physical space
    is_anatomical: bool  # whether the rows are left-right, front-back and foot-head
    holder: str
    stated: tuple[float, ...] | None = None  # a `Scan`'s spacing, in whose unit a pipeline's lengths are

    @property
    def spacing(self) -> tuple[float, ...]:
        sizes: list[float] = np.linalg.norm(self.steps, axis=0).tolist()
        if not self.is_valid:
            raise InvalidInput(
                f"the affine of {self.holder} gives the invalid spacing {sizes}, or has parallel axes: fix the "
                "affine, or give the pipeline a `spacing`"
            )
        return tuple(sizes)

    @property
    def is_valid(self) -> bool:
        gram = self.steps.T @ self.steps
        return bool(np.isfinite(gram).all() and np.linalg.det(gram) > 1e-12 * gram.diagonal().prod())


def read_geometry(entries: Sequence[ArrayEntry]) -> Geometry | None:
    """`entries` have one grid. Each is compared with the first image that carries the same kind of thing."""
    entries = sorted(entries, key=lambda entry: not isinstance(entry.target, Image))
    _check_names([(entry, names) for entry in entries if (names := _axis_names(entry))])
    if geometry := _of_scans([entry for entry in entries if isinstance(entry.source, Scan)]):
        return geometry
    for entry in entries:
        if entry.affine is None:
            entry.affine = _affine(entry)
    if placed := [(entry, _on_grid(entry, entry.affine)) for entry in entries if entry.affine is not None]:
        return _of_affines(placed)
    if ticked := [(entry, ticks) for entry in entries if (ticks := _ticks(entry))]:
        return _of_ticks(ticked)
    return None


def moved_affine(entry: ArrayEntry, affine: Floats, matrix: Floats) -> Floats:
    """The entry's affine after a draw with that matrix. It cannot describe a deformation."""
    places, backward = [*_columns(entry, affine), len(affine) - 1], np.eye(len(affine))
    to_own = np.eye(len(places)) if entry.zoom is None else entry.zoom.matrix[-len(places) :, -len(places) :]
    backward[np.ix_(places, places)] = to_own @ np.linalg.inv(to_own @ matrix)
    return affine @ backward


def with_affine(tensor: Any, kind: type, source: Any, affine: Floats) -> Any:
    """A MetaTensor, which is of that `kind`, with the source's metadata brought up to date. It has no history."""
    placed = kind(tensor)
    placed.meta = dict(getattr(source, "meta", placed.meta))
    placed.affine = affine
    if "pixdim" in placed.meta:  # NIfTI's header field, which MONAI keeps current too
        pixdim = placed.meta["pixdim"] = copy.deepcopy(placed.meta["pixdim"])
        for axis, size in enumerate(np.linalg.norm(affine[:-1, :-1], axis=0)[:3].tolist(), 1):
            pixdim[axis] = size
    if hasattr(source, "spatial_ndim"):
        placed.spatial_ndim = source.spatial_ndim  # setting an affine guesses it, and a 2D image's is often 4x4
    return placed


def is_meta_tensor(entry: ArrayEntry) -> bool:
    return entry.is_tensor and isinstance(getattr(entry.source, "meta", None), dict) and "affine" in entry.source.meta


def _affine(entry: ArrayEntry) -> Floats | None:
    if not is_meta_tensor(entry):
        return None
    if getattr(entry.source, "pending_operations", None):
        raise InvalidInput(
            f"{entry.name} has lazy operations pending, so its values are not yet those of its affine: pass it through "
            "MONAI's ApplyPending first"
        )
    affine = np.array(entry.source.meta["affine"].tolist(), np.float64)
    fits = affine.ndim == 2 and max(map(_counted(entry).index, entry.spatial)) < len(affine) - 1
    if not fits and (affine == np.eye(affine.shape[-1])).all():
        return None
    if affine.ndim != 2:
        raise InvalidInput(f"{entry.name} is a batch, with an affine for each sample: split it with decollate_batch")
    return affine


def _counted(entry: ArrayEntry) -> str:
    """An affine counts every axis after the channels."""
    return entry.axes if entry.axes[0] in SPATIAL else entry.axes[1:]


def _columns(entry: ArrayEntry, affine: Floats) -> list[int]:
    columns = list(map(_counted(entry).index, entry.spatial))
    if max(columns) >= len(affine) - 1:
        raise InvalidInput(
            f"{entry.name} has a {len(affine) - 1}D affine, which does not cover the axes {entry.axes!r}: "
            "MONAI's arrays are 'CXY' or 'CXYZ'"
        )
    return columns


def _on_grid(entry: ArrayEntry, affine: Floats) -> Floats:
    """The step along each spatial axis of the sample's grid, and then its origin, as columns."""
    ndim, columns = len(entry.spatial), np.zeros((3, len(entry.spatial) + 1))
    columns[: len(affine) - 1] = affine[:-1][:3, [*_columns(entry, affine), -1]]
    # The identity is what an array with no affine is given.
    if entry.zoom and not np.array_equal(affine, np.eye(len(affine))):
        columns = columns @ entry.zoom.matrix[-ndim - 1 :, -ndim - 1 :]
    return columns


def _is_default(columns: Floats) -> bool:
    return not columns[:, -1].any() and np.array_equal(columns[:, :-1], np.eye(3, columns.shape[1] - 1))


def _of_affines(placed: list[tuple[ArrayEntry, Floats]]) -> Geometry:
    # Beside voxels of another size, the identity says nothing. Beside voxels of size 1 it still gives the directions.
    if len(placed) > 1 and any(np.abs(np.linalg.norm(own[:, :-1], axis=0) - 1).max() > 1e-5 for _, own in placed):
        placed = [(entry, own) for entry, own in placed if not _is_default(own)]
    (first, theirs), *others = placed
    for entry, own in others:
        if not np.array_equal(theirs, own) and np.isfinite([theirs, own]).all():
            _compare_affines(first, theirs, entry, own, _is_default(own) or _is_default(theirs))
    return Geometry(theirs[:, :-1], True, first.name)


def _of_scans(entries: list[ArrayEntry]) -> Geometry | None:
    placed = [(entry, _scan_on_grid(entry)) for entry in entries if entry.source.affine is not None]
    for entry, own in placed[1:]:
        if not (_is_without_tilt(own, placed[0][1], entry.grid) or _is_without_tilt(placed[0][1], own, entry.grid)):
            _compare_affines(*placed[0], entry, own, may_be_apart=False)
    turned = [entry for entry, _ in placed if entry.source._is_turned]
    for entry in entries:
        if turned and entry.source.affine is None:
            raise InvalidInput(
                f"{entry.name} states no orientation, and {turned[0].name} was turned to RAS, so their voxels may not "
                "correspond: save it as a NIfTI that has the other's geometry, as SimpleITK's CopyInformation gives"
            )
    spaced = [(entry, _scan_spacing(entry)) for entry in entries if entry.source.spacing is not None]
    if not spaced:
        return Geometry(placed[0][1][:, :-1], True, placed[0][0].name) if placed else None
    first, spacing = spaced[0]
    for entry, sizes in spaced[1:]:
        apart = np.abs(np.divide(sizes, spacing) - 1) * np.subtract(first.grid, 1)
        # A program that wrote a label without its calibration may have put ones.
        if entry.source.unit and first.source.unit and set(sizes) != {1} and apart.max() >= 0.5:
            _refuse(
                entry, f"has the spacing {sizes} {entry.source.unit}, and {first.name} {spacing} {first.source.unit}"
            )
    return Geometry(placed[0][1][:, :-1] if placed else np.diag(spacing), bool(placed), first.name, spacing)


def upright_step(affine: Floats, axis: int) -> Floats:
    """From one slice of a tilted gantry to the next, as ITK has it: as long, but along their normal."""
    step, normal = affine[:3, axis], np.cross(*np.delete(affine[:3, :3], axis, 1).T)
    upright: Floats = normal * np.copysign(np.linalg.norm(step) / np.linalg.norm(normal), normal @ step)
    return upright


def _is_without_tilt(own: Floats, theirs: Floats, grid: tuple[int, ...]) -> bool:
    """As a mask is that ITK has saved."""
    error = 0.25 * np.linalg.norm(theirs[:, :-1], axis=0).min()
    differing = np.flatnonzero(np.abs(own - theirs)[:, :-1].max(axis=0) * grid > error)
    if len(differing) != 1 or len(grid) != 3:
        return False
    axis = int(differing[0])
    # The first slice of the file is in its place, and may have been turned into the last.
    apart = min(np.abs((own - theirs)[:, [axis, -1]] @ (end, 1)).max() for end in (0, grid[axis] - 1))
    return bool(max(apart, np.abs(own[:, axis] - upright_step(theirs, axis)).max() * grid[axis]) < error)


def _scan_on_grid(entry: ArrayEntry) -> Floats:
    columns: Floats = entry.source.affine[:3, [*_scan_axes(entry), -1]]
    size = len(entry.spatial) + 1
    return columns if entry.zoom is None else columns @ entry.zoom.matrix[-size:, -size:]


def _scan_spacing(entry: ArrayEntry) -> tuple[float, ...]:
    zoom = (entry.zoom or (1, 1, 1))[-len(entry.spatial) :]
    return tuple(entry.source.spacing[axis] * factor for axis, factor in zip(_scan_axes(entry), zoom))


def _scan_axes(entry: ArrayEntry) -> list[int]:
    """For each of the pipeline's spatial axes, its number among the scan's."""
    named, own = dict(zip(entry.axes, entry.source.axes)), spatial_axes(entry.source.axes)
    return [own.index(named[axis]) for axis in entry.spatial]


def _compare_affines(first: ArrayEntry, theirs: Floats, entry: ArrayEntry, own: Floats, may_be_apart: bool) -> None:
    to_voxels = np.linalg.pinv(theirs[:, :-1])
    steps = to_voxels @ own[:, :-1]
    if (np.abs(steps).argmax(axis=0) != np.arange(len(steps))).any():
        _refuse(entry, f"has an affine whose axes are in another order than those of {first.name}")
    if reversed_axes := [axis for axis, step in zip(first.spatial, np.diag(steps)) if step < 0]:
        _refuse(entry, f"has an affine that reverses the {' and '.join(reversed_axes)} of {first.name}")
    corners = np.array(list(itertools.product(*[(0, length - 1) for length in first.grid], [1]))).T
    apart = np.abs(to_voxels @ (own - theirs) @ corners).max()
    if apart >= 0.5 and not may_be_apart:
        _refuse(entry, f"has an affine that puts it up to {apart:.3g} voxels from {first.name}")


def _refuse(entry: ArrayEntry, complaint: str) -> NoReturn:
    raise InvalidInput(
        f"{entry.name} {complaint}, so their voxels do not correspond: resample it onto the same grid, or give it the "
        "same metadata if only that is wrong"
    )


def _axis_names(entry: ArrayEntry) -> dict[str, Hashable]:
    """The names that xarray, tensorstore or zarr has for each axis, by the letter that it was given."""
    source = entry.source
    library = type(source).__module__.partition(".")[0]
    names = None
    if isinstance(source, Scan):
        if any(own not in SPATIAL for axis, own in zip(entry.axes, source.axes) if axis in SPATIAL):
            raise InvalidInput(
                f"{entry.name} has the axes {source.axes!r}, but the pipeline takes {entry.axes!r}: read it with "
                f"axes={entry.axes!r}"
            )
        names = source.axes
    elif library == "xarray":
        names = source.dims
    elif library == "tensorstore":
        names = source.domain.labels
    elif library == "zarr":
        names = getattr(getattr(source, "metadata", None), "dimension_names", None)
        names = names or getattr(source, "attrs", {}).get("_ARRAY_DIMENSIONS")
    # xarray numbers the axes that were given no name.
    return {axis: name for axis, name in zip(entry.axes, names or ()) if name and not str(name).startswith("dim_")}


def _check_names(named: list[tuple[ArrayEntry, dict[str, Hashable]]]) -> None:
    for entry, names in named:
        for axis, name in names.items():
            # Planes may serve as channels, and a plane across Z as Y and X.
            letter = letter_of(name) or axis
            if letter != axis and (letter in entry.spatial or (axis in SPATIAL and letter not in SPATIAL)):
                right = "".join(letter_of(names.get(given)) or given for given in entry.axes)
                raise InvalidInput(
                    f"{entry.name} calls an axis {name!r}, but axes={entry.axes!r} makes that its {axis}: write "
                    f"axes={right!r} in the pipeline or in this entry's target, or else transpose or rename its axes"
                )
    for entry, names in named[1:]:
        axis_of = {str(name).lower(): axis for axis, name in named[0][1].items()}
        for axis, name in names.items():
            if (other := axis_of.get(str(name).lower(), axis)) != axis and (axis in SPATIAL or other in SPATIAL):
                raise InvalidInput(
                    f"{entry.name} names its axes in another order than {named[0][0].name}: {name!r} is its {axis} but "
                    f"the other's {other}. Transpose it, or give its target `axes` of its own"
                )


def _ticks(entry: ArrayEntry) -> dict[str, Floats]:
    """An xarray's coordinates along its spatial axes."""
    if not type(entry.source).__module__.startswith("xarray."):
        return {}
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


def _of_ticks(ticked: list[tuple[ArrayEntry, dict[str, Floats]]]) -> Geometry | None:
    (first, theirs), *others = ticked
    steps = {axis: np.abs(np.diff(at)).mean() for axis, at in theirs.items() if len(at) > 1}
    for entry, own in others:
        for axis in sorted(steps.keys() & own.keys()):
            if np.abs(own[axis] - theirs[axis]).max() > steps[axis] / 2:
                _refuse(entry, f"has other coordinates along {axis} than {first.name}")
    # The thickness of a single plane changes no angle.
    sizes = [steps.get(axis, 0 if n > 1 else 1) for axis, n in zip(first.spatial, first.grid)]
    return Geometry(np.diag(sizes), False, first.name) if all(0 < size < np.inf for size in sizes) else None
