"""`read`: a file as a `Scan`."""

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .. import Image, Pipeline
from .._for_adapters import Floats, Scan, parse_axes, parse_spacing, read_sample
from . import _formats
from ._arranging import flipped, read_part
from ._formats.stored import Array, FileToOpen, Stored, per_unit, reading, spatial_of
from ._lazy import LazyFile, Source
from ._naming import Naming, name_axes, turned_affine

MOST_BYTES = 4 * 2**30


class Origin(NamedTuple):
    """What `write` needs of a scan's file."""

    files: list[Path]
    naming: Naming
    header: Any
    is_colour: bool
    is_medical: bool


def read(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    axes: str | None = None,
    stored_axes: str | None = None,
    spacing: Any = None,
    series: int | None = None,
    level: int = 0,
    max_bytes: int = MOST_BYTES,
) -> Scan:
    """Reads an image or a volume, with its axes and its geometry.

    A medical scan is turned to the nearest RAS, so that X runs to the right, Y to the front and Z to the head. Its
    lengths are in mm, and those of microscopy are in µm. Nothing is guessed: a file that leaves a doubt is refused,
    with the argument that settles it. Zarr and tiled TIFF stay in their files, and only what you slice is read.

    Args:
        path: A TIFF, OME-Zarr, NIfTI, MRC, PNG, JPEG, BMP or `.npy` file, a DICOM series as its folder or one of its
            files, or anything else that nibabel or tifffile opens. A list of such paths on one grid is stacked
            along C, which `axes` must then have.
        axes: The axes that you want, in order, such as `"CZYX"`. A missing C is added, and other axes of length 1 are
            dropped. By default they are the file's.
        stored_axes: The axes as the file holds them, if it does not name them or names them wrongly.
        spacing: The voxel size, if the file does not state it or states it wrongly: a number, one for each spatial axis
            of the result, or a dict of some of those by axis.
        series: Which image to read of a file or folder that holds several, counted from 0.
        level: The level of a pyramid, where 0 is the finest.
        max_bytes: The most to load. A larger TIFF, uncompressed MRC or `.npy` file stays lazy, and any other is
            refused.

    Raises:
        InvalidInput: The file is missing, ambiguous, damaged or no image.
        LimitExceeded: It is larger than `max_bytes`.

    Examples:
        >>> np.save("stack.npy", np.zeros((5, 40, 30), np.uint16))
        >>> augd.io.read("stack.npy", axes="CZYX", stored_axes="ZYX", spacing=(2, 0.5, 0.5))
        <Scan CZYX (1, 5, 40, 30) uint16, spacing 2 x 0.5 x 0.5>
    """
    for name, number in {"series": series or 0, "level": level, "max_bytes": max_bytes}.items():
        if not hasattr(number, "__index__") or number < 0:
            raise InvalidInput(f"{name} must be a whole number of 0 or more, not {number!r}")
    paths = list(path) if isinstance(path, list | tuple) and path else [path]
    if not all(isinstance(each, str | os.PathLike) for each in paths):
        raise InvalidInput(f"read takes the path of a file or folder, or a list of those, not {path!r:.80}")
    axes = None if axes is None else parse_axes(axes)
    if len(paths) > 1 and "C" not in (axes or ""):
        raise InvalidInput("a list of files is stacked along C: give `axes=` with a C, such as 'CZYX'")
    sources = [Source(Path(os.fspath(each)).expanduser(), max_bytes, level, series) for each in paths]  # type: ignore[arg-type]
    return stacked([read_scan(source, axes, stored_axes, spacing, has_ids=False) for source in sources])


def stacked(scans: list[Scan]) -> Scan:
    """Along their C. It takes the first one's place."""
    first = scans[0]
    if len(scans) > 1:
        by_file = {str(scan._origin.files[0]): scan for scan in scans}
        read_sample(Pipeline([], axes=first.axes, targets=Image(axes=first.axes)), by_file)
        first.array = np.concatenate([np.asarray(scan.array) for scan in scans], first.axes.index("C"))
        first._origin = first._origin._replace(
            files=[file for scan in scans for file in scan._origin.files], is_colour=False
        )
    return first


def read_scan(
    source: Source, axes: str | None, stored_axes: str | None, spacing: Any, *, has_ids: bool, is_volume: bool = False
) -> Scan:
    with contextlib.ExitStack() as open_files:
        request = source.request(open_files)
        request.has_ids, request.has_one_channel = has_ids, not has_ids and "C" not in (axes or "C")
        request.is_spaced = spacing is not None and not (isinstance(spacing, Mapping) and len(spacing) < 3)
        file = _formats.read(request)
        naming = name_axes(file, axes, stored_axes, is_volume)
        affine = _affine(file, naming)
        sizes, unit = _spacing(file, naming, affine, spacing)
        if affine is not None and sizes is not None and spacing is not None:
            affine[:3, : len(sizes)] *= sizes / np.linalg.norm(affine[:3, : len(sizes)], axis=0)
        is_large = math.prod(file.array.shape) * file.array.dtype.itemsize > source.limit
        array: Any
        if file.reads_by_parts and (is_large or hasattr(file.array, "chunks")):
            array = LazyFile(source, file, naming, open_files)
        else:
            array = _loaded(file, naming, request)
    scan = Scan(array, naming.wanted, sizes, unit, affine)
    files = [each.absolute() for each in (request.path, *file.others)]
    scan._origin = Origin(files, naming, file.header, file.is_colour, file.is_medical)
    scan._is_turned = bool(naming.reversed_axes) or naming.of_affine not in ("", "XYZ")
    return scan


def _loaded(file: Stored, naming: Naming, request: FileToOpen) -> Array:
    request.admit(file.array.shape, file.array.dtype.itemsize)
    with reading(file.name):
        array = flipped(
            read_part(file.array, naming.stored, naming.wanted, {}, {}), naming.wanted, naming.reversed_axes
        )
    # torch takes neither negative strides nor the other byte order.
    is_plain = min(array.strides) >= 0 and array.dtype.isnative and array.flags.writeable
    return array if is_plain else np.array(array, array.dtype.newbyteorder("="), order="K")


def _affine(file: Stored, naming: Naming) -> Floats | None:
    if file.affine is None or not naming.of_affine:
        return None
    lengths, order = dict(zip(naming.stored, file.array.shape)), dict.fromkeys(spatial_of(naming.wanted) + "XYZ")
    affine = turned_affine(file.affine, naming.of_affine, naming.reversed_axes, lengths, "".join(order))
    affine[:3] *= per_unit(file.unit, "mm") or 1
    return affine


def _spacing(file: Stored, naming: Naming, affine: Floats | None, given: Any) -> tuple[tuple[float, ...] | None, str]:
    spatial, is_medical, unit = spatial_of(naming.wanted), file.is_medical, file.usual_unit
    factor = per_unit(file.unit, unit)
    if affine is not None:
        stated = dict(zip(spatial, np.linalg.norm(affine[:3, :3], axis=0).tolist()))
    else:
        own = file.flat_axes | {naming.stored[number]: size for number, size in file.spacing.items()}
        stated = {axis: size * (factor or 1) for axis, size in own.items()}
    # Headers hold float32, in which 0.8 is 0.800000012.
    sizes = {axis: float(f"{stated[axis]:.7g}") for axis in spatial if 0 < stated.get(axis, 0) < math.inf}
    unit = unit if is_medical or (factor and sizes) else ""
    if given is not None:
        named = {str(axis).upper(): size for axis, size in given.items()} if isinstance(given, Mapping) else {}
        if not named or not named.keys() < set(spatial):
            return parse_spacing(given, spatial), unit
        sizes |= named
    lengths = dict(zip(naming.stored, file.array.shape))
    if missing := "".join(axis for axis in spatial if axis not in sizes and lengths.get(axis, 1) > 1):
        if sizes:
            raise InvalidInput(
                f"{file.name} states the voxel size {sizes}, but none along {missing}: give `spacing=`, such as "
                f"{dict.fromkeys(missing, 2)}"
            )
        return None, ""
    return (parse_spacing(sizes, spatial), unit) if sizes else (None, "")
