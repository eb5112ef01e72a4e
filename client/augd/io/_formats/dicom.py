"""Stacks a DICOM series into a volume, through pydicom."""

import itertools
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import pixel_array

from augd_protocol.errors import InvalidInput

from .dicom_series import Frame, find_series, is_image, opened, read_header
from .stored import Array, FileToOpen, Stored, complaints, reading

_SAME_PLACE = 1e-3  # mm
_UNEVEN = 0.1  # of the step between slices, which leaves room for positions that were rounded
_RADIOGRAPHS = ("CR", "DX", "MG", "IO", "PX", "RF", "RG", "XA")  # whose values have no unit
_LPS_TO_RAS = np.diag([-1, -1, 1, 1])


def read(request: FileToOpen) -> Stored:
    with complaints(UserWarning):  # pydicom warns of every value that bends the standard
        frames = _series(request)
        first = frames[0]
        if "MOSAIC" in (first.header.get("ImageType") or ()):
            request.doubt("is a mosaic, with several slices in each image", "", "convert it to NIfTI")
        if first.height is None:
            step = abs(float(first.value("PixelMeasuresSequence", "SpacingBetweenSlices", 0)))
            is_movie = "FrameTime" in first.header or "FrameTimeVector" in first.header
            axis = "T" if is_movie else "Z" if step else "N"
        else:
            frames = _one_at_each_position(frames, request)
            step, axis = _step(frames, request), "Z"
            _check_alike(frames, request)
        array = _values(frames, request)
        is_colour = array.ndim == 4
        array, axes = (array, axis + "YX") if len(frames) > 1 else (array[0], "YX")
        in_plane = first.value("PixelMeasuresSequence", "PixelSpacing") or first.header.get("ImagerPixelSpacing") or ()
        spacing = {len(axes) - 2 + number: float(size) for number, size in enumerate(in_plane)}
        spacing |= {0: step} if step and len(frames) > 1 else {}
        if is_inverted := _is_negative(first.header) and first.header.get("Modality") not in _RADIOGRAPHS:
            request.notes.append(
                "is MONOCHROME1, so low values are drawn white; the pipeline gets them as they are stored"
            )
        affine = _affine(frames, in_plane)
    others = sorted({frame.path for frame in frames} - {request.path})
    if first.height is not None and request.path.is_file():
        others.append(request.path.with_name("*"))  # the folder's list, which may gain slices
    return Stored(
        array,
        axes + "C" * is_colour,
        spacing,
        "mm",
        is_colour,
        is_inverted,
        "Z",
        affine=affine,
        others=others,
        is_medical=True,
        flat_axes={"Z": 0} if axis == "Z" and len(frames) == 1 else {},
    )


def _series(request: FileToOpen) -> list[Frame]:
    path = request.path
    if path.is_dir():
        # A disc or an export keeps its images some folders down.
        found = find_series(sorted(path.iterdir()), request) or find_series(sorted(path.rglob("*")), request)
        if not found:
            raise request.no_image("it is a folder with no DICOM images and no Zarr metadata. Name one file")
        return found[request.pick_series(list(map(_described, found)))]
    if request.series is not None and request.label_of is None:
        raise InvalidInput(f"{request.name} belongs to one series: drop {request.option('series')}, or name its folder")
    if (header := read_header(path)) is None:
        raise ValueError("it has no DICOM header")
    if not is_image(header):
        kind = getattr(header.get("SOPClassUID"), "name", "unknown")
        raise request.no_image(f"it is a DICOM file with no pixels, or a truncated one. Its kind is {kind}")
    beside = [] if Frame(path, header, 0).height is None else sorted(set(path.parent.iterdir()) - {path})
    return next(each for each in find_series([path, *beside], request) if any(frame.path == path for frame in each))


def _described(frames: list[Frame]) -> str:
    header = frames[0].header
    title = f" {str(header.SeriesDescription)!r}" if header.get("SeriesDescription") else ""
    return f"{header.get('Modality') or 'DICOM'}{title}, {len(frames)} x {header.Rows} x {header.Columns}"


def _one_at_each_position(frames: list[Frame], request: FileToOpen) -> list[Frame]:
    """Sorted by position. Of several time points or echoes it keeps the first, or that of the file that was named."""
    places: list[list[Frame]] = []
    last = -np.inf
    for height, frame in sorted(((frame.height or 0, frame) for frame in frames), key=lambda pair: pair[0]):
        if height - last > _SAME_PLACE:
            places.append([])
        places[-1].append(frame)
        last = height
    for place in places:
        place.sort(key=lambda frame: frame.order)
    rank = next((n for place in places for n, frame in enumerate(place) if frame.path == request.path), 0)
    if (most := max(map(len, places))) > 1:
        cause, shown = f"has up to {most} images at a position, such as time points", f"; number {rank + 1} is shown"
        request.doubt(cause, shown, "convert it to NIfTI, or give each volume a folder of its own")
    return [place[min(rank, len(place) - 1)] for place in places]


def _check_alike(frames: list[Frame], request: FileToOpen) -> None:
    sizes = np.array(
        [np.array(frame.value("PixelMeasuresSequence", "PixelSpacing", (1, 1)), float) for frame in frames]
    )
    is_alike = np.allclose(sizes, sizes[0], rtol=1e-3)
    if len(frames) > 2 and all(frame.position is not None for frame in frames):
        places, heights = np.array([frame.position for frame in frames]), np.array([frame.height for frame in frames])
        in_line = places[0] + np.outer((heights - heights[0]) / np.ptp(heights), places[-1] - places[0])
        is_alike &= bool(np.abs(places - in_line).max() < sizes.min() / 2)
    if not is_alike:
        fix = "give each volume a folder of its own"
        request.doubt("has slices that differ in their pixel size, or do not lie in line", "", fix)


def _step(frames: list[Frame], request: FileToOpen) -> float:
    """From the positions, since the slice thickness is often another number."""
    gaps = np.diff([frame.height or 0 for frame in frames])
    if not len(gaps):
        return 0
    usual = float(statistics.median_low(gaps))
    uneven = np.flatnonzero(np.abs(gaps - usual) > _UNEVEN * usual)
    if len(uneven):
        steps = gaps[uneven] / usual
        are_whole = np.abs(steps - np.rint(steps)).max() < _UNEVEN and steps.min() > 1
        cause = f"seems to lack {round((np.rint(steps) - 1).sum())} slice(s)" if are_whole else "has uneven slices"
        cause += f": the gap after Z = {uneven[0]} is {gaps[uneven[0]]:.4g} mm, and most are {usual:.4g} mm"
        if not request.is_spaced:
            fix = "add the missing files, or give `spacing=` for all axes to stack the slices as they are"
            request.doubt(cause, ". The slices are stacked as they are", fix)
    return float(np.delete(gaps, uneven).mean())


def _affine(frames: list[Frame], in_plane: Any) -> Array | None:
    first, last, directions = frames[0].position, frames[-1].position, frames[0].directions
    if first is None or last is None or directions is None or not in_plane:
        return None
    across = (last - first) / (len(frames) - 1) if len(frames) > 1 else directions[2]
    columns = [directions[0] * float(in_plane[1]), directions[1] * float(in_plane[0]), across, first]
    affine: Array = _LPS_TO_RAS @ np.vstack([np.column_stack(columns), [0, 0, 0, 1]])
    return affine


def _values(frames: list[Frame], request: FileToOpen) -> Array:
    """In the modality's units, such as Hounsfield's. Each frame may have a slope and an intercept of its own."""
    header = frames[0].header
    is_palette = header.get("PhotometricInterpretation") == "PALETTE COLOR" and not request.has_ids
    samples = 3 if is_palette else int(header.get("SamplesPerPixel") or 1)
    shape = (len(frames), header.Rows, header.Columns, *([samples] if samples > 1 else []))
    scalings = np.array(list(map(_scaling, frames)))
    is_scaled = samples == 1 and bool((scalings != (1, 0)).any())
    request.admit(shape, 4 if is_scaled else -(-int(header.get("BitsAllocated") or 8) // 8))
    volume = None
    by_file = sorted(range(len(frames)), key=lambda index: frames[index].path)
    for path, indices in itertools.groupby(by_file, lambda index: frames[index].path):
        with reading(path.name if request.is_preview else str(path), request.is_preview):
            dataset = _with_pixels(path)
            for index in indices:
                plane = pixel_array(dataset, index=frames[index].number)
                if is_palette:
                    plane = apply_color_lut(plane, dataset)[..., :3]
                elif dataset.get("ModalityLUTSequence"):
                    plane = apply_modality_lut(plane, dataset)
                if _is_negative(dataset) and dataset.get("Modality") in _RADIOGRAPHS and not request.has_ids:
                    plane = _white_on_black(plane, dataset)
                if volume is None:
                    volume = np.empty(shape, np.float32 if is_scaled else plane.dtype)
                elif not is_scaled:
                    volume = volume.astype(np.result_type(volume, plane), copy=False)
                volume[index] = plane * scalings[index, 0] + scalings[index, 1] if is_scaled else plane
    assert volume is not None
    stays_whole = is_scaled and plane.dtype.kind != "f" and not (scalings % 1).any()
    return volume.astype(np.int16) if stays_whole and -(2**15) <= volume.min() <= volume.max() < 2**15 else volume


def _is_negative(header: Any) -> bool:
    return bool(header.get("PhotometricInterpretation") == "MONOCHROME1")


def _white_on_black(plane: Array, header: Any) -> Array:
    """One collection often has both polarities. The values keep the range that their bits can hold."""
    table = header.get("ModalityLUTSequence")
    bits = int(table[0].LUTDescriptor[2] if table else header.BitsStored)
    return (-1 if plane.dtype.kind == "i" else 2**bits - 1) - plane


def _scaling(frame: Frame) -> tuple[float, float]:
    group, dose = "PixelValueTransformationSequence", frame.value("", "DoseGridScaling", 1)
    return float(frame.value(group, "RescaleSlope", dose)), float(frame.value(group, "RescaleIntercept", 0))


def _with_pixels(path: Path) -> Any:
    with opened(path) as file:
        dataset = pydicom.dcmread(file, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if is_little else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if is_implicit else explicit
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = get_decoder(syntax)
    is_past_pillow = syntax == pydicom.uid.JPEGExtended12Bit and dataset.get("BitsStored") != 8
    if not decoder.is_available or (is_past_pillow and "pylibjpeg" not in decoder.available_plugins):
        raise InvalidInput(
            f"{path.name} is compressed as {syntax.name}, for which pydicom needs a decoder. "
            "Install one with: pip install pylibjpeg pylibjpeg-libjpeg"
        )
    return dataset
