"""Reads image files, with whatever they say of their axes and voxel size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import click
import nibabel
import numpy as np
import numpy.typing as npt
import tifffile
from numpy.lib import recfunctions
from PIL import Image, ImageOps

from augd_protocol.errors import AugdError, InvalidInput, LimitExceeded
from augd_protocol.limits import format_size

Array = npt.NDArray[Any]
Admit = Callable[[Sequence[int], int], None]  # takes a shape and the bytes of one value, before anything is decoded

UNKNOWN = "?"

_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
_MICRONS = ("um", "micron", "microns", "\\u00b5m", "\N{GREEK SMALL LETTER MU}m")
_EXIF_ORIENTATION = 0x0112
_COLOUR_SPACES = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)


@dataclass
class Stored:
    """An array as its file holds it."""

    array: Array
    axes: str  # UNKNOWN stands for each that the file does not name
    spacing: dict[int, float] = field(default_factory=dict)  # by axis number, which --axes does not change
    unit: str = ""
    is_colour: bool = False  # the C axis is red, green and blue
    affine: Array | None = None
    notes: list[str] = field(default_factory=list)
    name: str = ""


def read(path: Path, limit: int, *, as_label: bool = False) -> Stored:
    name = click.format_filename(path, shorten=True)

    def admit(shape: Sequence[int], itemsize: int) -> None:
        if (size := math.prod(map(int, shape)) * itemsize) > limit:
            raise LimitExceeded(
                f"{name} has shape {tuple(shape)} and would take {format_size(size)}, past the limit of "
                f"{format_size(limit)}. Raise it with --max-image, or preview a part"
            )

    lower = name.lower()
    try:
        if lower.endswith((".tif", ".tiff", ".btf", ".tf8", ".lsm")):
            stored = _read_tiff(path, admit)
        elif lower.endswith((".nii", ".nii.gz")):
            stored = _read_nifti(path, admit)
        elif lower.endswith(".npy"):
            stored = _read_npy(path, admit)
        elif lower.endswith((".png", ".jpg", ".jpeg")):
            stored = _read_picture(path, admit, as_label)
        else:
            raise InvalidInput(f"{name} is not named as a .tif, .nii, .nii.gz, .png, .jpg or .npy file: convert it")
    except AugdError:
        raise
    except Exception as error:  # each library has its own ways to fail on a damaged file
        raise InvalidInput(f"cannot read {name}: {error or type(error).__name__}") from None
    if stored.array.dtype.kind not in "biuf":
        raise InvalidInput(f"{name} holds {stored.array.dtype} values: save it as integers or floats")
    if stored.array.ndim < 2 or not stored.array.size:
        raise InvalidInput(f"{name} has shape {stored.array.shape}, which is no image")
    stored.name = name
    return stored


def _read_npy(path: Path, admit: Admit) -> Stored:
    # Mapping reads only the header, and refuses pickled objects.
    array = np.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call,unused-ignore]
    admit(array.shape, array.itemsize)
    if array.ndim == 3 and array.dtype == np.uint8 and array.shape[2] in (3, 4) and min(array.shape[:2]) > 4:
        return Stored(array, "YXC", is_colour=True)
    return Stored(array, UNKNOWN * array.ndim)


def _read_picture(path: Path, admit: Admit, as_label: bool) -> Stored:
    Image.MAX_IMAGE_PIXELS = None  # --max-image takes its place
    with Image.open(path, formats=["PNG", "JPEG"]) as picture:
        is_grey = picture.mode in ("1", "L", "F") or picture.mode.startswith("I")
        as_it_is = is_grey or (as_label and picture.mode == "P")
        mode = picture.mode if as_it_is else "L" if picture.mode == "LA" else "RGB"
        admit((picture.height, picture.width), {"1": 1, "L": 1, "P": 1, "I;16": 2, "RGB": 3}.get(mode, 4))
        notes = []
        if picture.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            notes.append("is turned upright by its EXIF tag; in your own code, use PIL.ImageOps.exif_transpose")
        if as_label and picture.format != "PNG":
            notes.append("is a JPEG, whose compression invents ids along every edge")
        upright = ImageOps.exif_transpose(picture) or picture
        upright.info.pop("transparency", None)
        array = np.asarray(upright if as_it_is else upright.convert(mode))
    return Stored(array, "YXC"[: array.ndim], is_colour=array.ndim == 3, notes=notes)


def _read_nifti(path: Path, admit: Admit) -> Stored:
    scan: Any = nibabel.load(path)
    is_scaled = (scan.dataobj.slope, scan.dataobj.inter) != (1, 0)
    admit(scan.shape, 8 if is_scaled else scan.get_data_dtype().itemsize)
    array = np.asarray(scan.dataobj)
    is_colour = array.dtype.names is not None
    axes = ("XYZTUVW" if is_colour else "XYZTCVW")[: array.ndim]
    if is_colour:
        array, axes = recfunctions.structured_to_unstructured(array), axes + "C"
    unit = {1: "m", 2: "mm", 3: "µm"}.get(int(scan.header["xyzt_units"]) & 7, "")
    return Stored(array, axes, dict(enumerate(map(float, scan.header.get_zooms()[:3]))), unit, is_colour, scan.affine)


def _read_tiff(path: Path, admit: Admit) -> Stored:
    with tifffile.TiffFile(path) as tiff:
        if not tiff.series:
            raise ValueError("it holds no image, and may have been cut short")
        series = tiff.series[0]
        admit(series.shape, series.dtype.itemsize)
        # Q and I are tifffile's letters for "unknown" and "a sequence of pages"; S is the samples of one pixel.
        axes = series.axes.replace("Q", UNKNOWN).replace("I", UNKNOWN)
        if "S" in axes:
            axes = axes.replace("C", "N").replace("S", "C")
        is_colour = "S" in series.axes and series.keyframe.photometric in _COLOUR_SPACES
        lengths = _ome_lengths(tiff) if tiff.is_ome else _imagej_lengths(tiff) if tiff.is_imagej else {}
        sizes, unit = _in_one_unit(lengths)
        # ImageJ keeps a plain stack's step as `spacing` without calling that axis Z.
        places = axes if "Z" in axes else axes.replace(UNKNOWN, "Z", 1)
        spacing = {places.index(axis): size for axis, size in sizes.items() if axis in places}
        notes = [f"holds {len(tiff.series)} images, of which this is the first"] if len(tiff.series) > 1 else []
        return Stored(series.asarray(), axes, spacing, unit, is_colour, notes=notes)


def _ome_lengths(tiff: tifffile.TiffFile) -> dict[str, tuple[float, str]]:
    pixels = ElementTree.fromstring(tiff.ome_metadata or "").find(".//{*}Pixels")
    given = {} if pixels is None else pixels.attrib
    return {
        axis: (float(given[key]), given.get(f"{key}Unit", "µm"))
        for axis in "XYZ"
        if (key := f"PhysicalSize{axis}") in given
    }


def _imagej_lengths(tiff: tifffile.TiffFile) -> dict[str, tuple[float, str]]:
    given = tiff.imagej_metadata or {}
    x, y = (1 / count if count else 0 for count in tiff.pages.first.resolution)
    if "unit" not in given and "spacing" not in given and x == y == 1:
        return {}
    unit = str(given.get("unit", ""))
    return {
        "X": (x, unit),
        "Y": (y, str(given.get("yunit", unit))),
        "Z": (abs(float(given.get("spacing", 1))), str(given.get("zunit", unit))),
    }


def _in_one_unit(lengths: dict[str, tuple[float, str]]) -> tuple[dict[str, float], str]:
    """In the unit of the first. A length that cannot be converted to it is left out, and so unknown."""
    units = {axis: "µm" if unit.lower() in _MICRONS else unit for axis, (_, unit) in lengths.items()}
    common = next(iter(units.values()), "")
    sizes = {}
    for axis, (size, _) in lengths.items():
        if units[axis] == common:
            sizes[axis] = size
        elif units[axis] in _METRES and common in _METRES:
            sizes[axis] = size * _METRES[units[axis]] / _METRES[common]
    return sizes, common
