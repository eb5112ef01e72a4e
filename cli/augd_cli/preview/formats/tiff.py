"""TIFF and the formats built on it, through tifffile."""

import logging
import math
import re
from typing import Any
from xml.etree import ElementTree

import tifffile

from .stored import UNKNOWN, FileToOpen, Stored, in_one_unit, in_words

Lengths = dict[str, tuple[float, str]]

_COLOUR_SPACES = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)


class _Complaints(logging.Handler):
    """tifffile logs what is wrong with a file, and reads what it can."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(re.sub(r"^<.*?> ", "", record.getMessage()))


def read(request: FileToOpen) -> Stored:
    complaints, logger = _Complaints(), logging.getLogger("tifffile")
    logger.addHandler(complaints)
    request.open_files.callback(logger.removeHandler, complaints)
    tiff = request.open_files.enter_context(tifffile.TiffFile(request.path))
    if not tiff.series:
        raise ValueError("it holds no image")
    notes: list[str] = []
    whole = tiff.series[number := request.pick_series([f"{s.axes} {in_words(s.shape)}" for s in tiff.series], notes)]
    level = request.pick_level([each.shape for each in whole.levels], whole.axes, notes)
    series = whole.levels[level]
    # Q and I are tifffile's letters for "unknown" and "a sequence of pages"; S is the samples of one pixel.
    axes = series.axes.replace("Q", UNKNOWN).replace("I", UNKNOWN)
    if "S" in axes:
        axes = axes.replace("C", "N").replace("S", "C")
    sizes, unit = in_one_unit(_lengths(tiff, number))
    finest, own = dict(zip(whole.axes, whole.shape)), dict(zip(series.axes, series.shape))
    # ImageJ keeps a plain stack's step as `spacing` without calling that axis Z.
    places = axes if "Z" in axes else axes.replace(UNKNOWN, "Z", 1)
    spacing = {places.index(a): size * finest.get(a, 1) / own.get(a, 1) for a, size in sizes.items() if a in places}
    array = _pixels(series, request)
    if complaints.messages:
        notes.append(f"may be damaged or truncated, as tifffile says: {complaints.messages[0]}")
    photometric = series.keyframe.photometric
    return Stored(
        array,
        axes,
        spacing,
        unit,
        is_colour="S" in series.axes and photometric in _COLOUR_SPACES,
        reads_by_parts=True,
        notes=notes,
    )


def _pixels(series: Any, request: FileToOpen) -> Any:
    if math.prod(series.shape) * series.dtype.itemsize <= request.limit:
        return series.asarray()
    request.admit(series.keyframe.chunks, series.dtype.itemsize)
    import zarr  # tifffile reads parts of an image only through it

    store = series.aszarr(level=0)
    request.open_files.callback(store.close)
    return zarr.open_array(store, mode="r")


def _lengths(tiff: tifffile.TiffFile, series: int) -> Lengths:
    if tiff.is_ome:
        return _ome_lengths(tiff, series)
    if tiff.is_imagej:
        return _imagej_lengths(tiff)
    if tiff.is_lsm:
        return {axis: (float((tiff.lsm_metadata or {})[f"VoxelSize{axis}"]) * 1e6, "µm") for axis in "XYZ"}
    if tiff.is_svs and not series and (found := re.search(r"\|\s*MPP = ([\d.]+)", tiff.pages.first.description)):
        return dict.fromkeys("XY", (float(found[1]), "µm"))
    return {}


def _ome_lengths(tiff: tifffile.TiffFile, series: int) -> Lengths:
    images = ElementTree.fromstring(tiff.ome_metadata or "").findall(".//{*}Pixels")
    given = images[series].attrib if series < len(images) else {}
    return {
        axis: (float(given[key]), given.get(f"{key}Unit", "µm"))
        for axis in "XYZ"
        if (key := f"PhysicalSize{axis}") in given
    }


def _imagej_lengths(tiff: tifffile.TiffFile) -> Lengths:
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
