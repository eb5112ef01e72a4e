"""TIFF and the formats built on it, through tifffile."""

import logging
import math
import operator
import re
import threading
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import tifffile

from augd_protocol.errors import InvalidInput

from .stored import UNKNOWN, FileToOpen, Stored, in_one_unit, in_words

Lengths = dict[str, tuple[float, str]]

_COLOUR_SPACES = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_ABOUT_PIXELS = re.compile("series|page|missing|corrupt")  # it also warns of tags that nothing reads
_MICRONS: dict[int, float] = {2: 25400, 3: 10000}  # in a resolution's inch and centimetre
_FINEST_PRINT = 20  # µm. A coarser resolution is a screen's or a printer's
_BESIDE_A_SLIDE = ("Thumbnail", "Label", "Macro", "Overview", "Map")


class _Complaints(logging.Handler):
    """tifffile logs what is wrong with a file, and reads what it can."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        message = re.sub(r"^<.*?> ", "", record.getMessage())
        if record.thread == self._thread and (record.levelno >= logging.ERROR or _ABOUT_PIXELS.search(message)):
            self.messages.append(message)


def read(request: FileToOpen) -> Stored:
    complaints, logger = _Complaints(), logging.getLogger("tifffile")
    logger.addHandler(complaints)
    try:
        stored, lack = _stored(request)
    finally:
        logger.removeHandler(complaints)
    if cause := f"as tifffile says: {complaints.messages[0]}" if complaints.messages else lack:
        fix = "copy or export it again, with any files that belong to it"
        request.doubt(f"may be damaged or truncated, {cause}", "", fix)
    return stored


def _lack(tiff: tifffile.TiffFile, series: Any) -> str | None:
    """What tifffile logs of the usual damage, for a program that has turned logging off."""
    if series.kind == "ome":
        return "as some of its planes are missing" if any(page is None for page in series) else None
    if series.kind in ("generic", "uniform"):
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        is_stated = (tiff.imagej_metadata or {}).get("images", 0) > len(tiff.pages)
        if is_stated or any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            return "as its last pages are missing"
    return None


def _open(request: FileToOpen) -> tuple[tifffile.TiffFile, list[Path]]:
    """A member of an OME set may only name the file that describes the set. Gives the set's files too."""
    path = described_in = request.path
    if path.suffix.lower() != ".ome":
        tiff = request.open_files.enter_context(tifffile.TiffFile(path))
        if request.series is None and _is_appended(tiff):
            return request.open_files.enter_context(tifffile.TiffFile(path, is_shaped=False)), []
        if not tiff.is_ome:
            return tiff, []
        xml = tiff.ome_metadata or ""
        if (pointer := ElementTree.fromstring(xml).find("{*}BinaryOnly")) is None:
            return tiff, _members(xml, path)
        described_in = path.with_name(PureWindowsPath(pointer.attrib["MetadataFile"]).name)
    if not described_in.exists():
        raise InvalidInput(
            f"{request.name} is one part of a set that {described_in.name!r} describes: put that file beside it"
        )
    if described_in.suffix.lower() != ".ome":
        tiff = request.open_files.enter_context(tifffile.TiffFile(described_in))
        return tiff, [described_in, *_members(tiff.ome_metadata or "", path)]
    xml = described_in.read_text("utf-8-sig").strip()
    if not (members := _members(xml, path)):
        raise request.no_image("it names no TIFF files")
    tiff = request.open_files.enter_context(tifffile.TiffFile(members[0], omexml=xml))
    return tiff, [described_in, *members]


def _is_appended(tiff: tifffile.TiffFile) -> bool:
    """tifffile makes a series of each plane that is written by itself."""
    if not tiff.is_shaped or len(tiff.series) < 2:
        return False
    return len({(each.shape, each.keyframe.hash) for each in tiff.series}) == 1 and len(tiff.series[0]) == 1


def _members(xml: str, path: Path) -> list[Path]:
    names = (uuid.get("FileName") for uuid in ElementTree.fromstring(xml).iterfind(".//{*}TiffData/{*}UUID"))
    return [path.parent / name for name in dict.fromkeys(filter(None, names))]


def _stored(request: FileToOpen) -> tuple[Stored, str | None]:
    tiff, others = _open(request)
    if not tiff.series:
        raise ValueError("it holds no image")
    rivals = sum(not (each.keyframe.is_reduced or each.name in _BESIDE_A_SLIDE) for each in tiff.series)
    number = request.pick_series([f"{each.axes} {in_words(each.shape)}" for each in tiff.series], rivals)
    whole = tiff.series[number]
    level = request.pick_level([each.shape for each in whole.levels], whole.axes)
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
    is_colour = "S" in series.axes and series.keyframe.photometric in _COLOUR_SPACES
    array = _pixels(series, request)
    flat = {axis: sizes.get(axis, 0) for axis in series.get_axes(False) if series.kind == "ome" and axis not in own}
    stored = Stored(array, axes, spacing, unit, is_colour, reads_by_parts=True, others=others, flat_axes=flat)
    return stored, _lack(tiff, series)


def _pixels(series: Any, request: FileToOpen) -> Any:
    if (last := series[len(series) - 1]) is not None and last.dataoffsets:
        end = max(map(operator.add, last.dataoffsets, last.databytecounts))
        if end > last.parent.filehandle.size:
            raise ValueError("its last pixels lie past its end")
    is_chunked = series.keyframe.is_tiled and not request.is_preview
    if math.prod(series.shape) * series.dtype.itemsize <= request.limit and not is_chunked:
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
    page = tiff.series[series].keyframe
    if page.resolutionunit in _MICRONS and min(page.resolution) * _FINEST_PRINT > _MICRONS[page.resolutionunit]:
        return {axis: (_MICRONS[page.resolutionunit] / count, "µm") for axis, count in zip("XY", page.resolution)}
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
