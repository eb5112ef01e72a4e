"""Opens an image file or folder, with whatever it says of its axes and voxel size.

Each format has a module whose `read` takes a `FileToOpen` and gives a `Stored`. A module, and so its library, is
imported only when a file needs it. A file's first bytes decide its format, and its suffix does where they say nothing.
"""

import importlib
import re
from pathlib import Path

import numpy as np

from augd_protocol.errors import InvalidInput

from .stored import Array, FileToOpen, Stored, reading

_KNOWN = "TIFF, OME-Zarr, NIfTI and nibabel's other formats, DICOM, MRC, PNG, JPEG, BMP and .npy"
# DICOM comes first, since its preamble may be a TIFF header.
_SIGNATURES = (
    ("dicom", 128, (b"DICM",)),
    ("tiff", 0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    ("picture", 0, (b"\x89PNG", b"\xff\xd8\xff")),
    ("npy", 0, (b"\x93NUMPY",)),
    ("mrc", 208, (b"MAP ",)),
)
_SUFFIXES = {
    "dicom": ".dcm .dicom .ima",
    "tiff": ".tif .tiff .btf .tf2 .tf8 .lsm .stk .svs .ndpi .scn .qptiff .ome",
    "picture": ".png .jpg .jpeg .bmp",
    "npy": ".npy",
    "mrc": ".mrc .mrcs .map .ccp4 .rec .st .ali",
    "neuro": ".nii .hdr .img .mgh .mgz .mnc .par .head .brik .gii",
    "ome_zarr": ".ozx",
}
_TEXT_HEADERS = (".par", ".head", ".gii", ".ome")
_COMPRESSED = (".gz", ".bz2", ".zst")
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs")
_ENDING = re.compile(
    r"(\.ome)?({}|\.zarr|\.zarr\.zip)({})?$".format(
        "|".join(map(re.escape, " ".join(_SUFFIXES.values()).split())), "|".join(map(re.escape, _COMPRESSED))
    ),
    re.IGNORECASE,
)
_LEAST_TILT = 0.5  # degrees
_TEXT_BYTES = bytes([9, 10, 13, *range(32, 256)])


def read(request: FileToOpen) -> Stored:
    if request.path.name in _ZARR_METADATA or request.path.name.upper() == "DICOMDIR":
        request.path = request.path.parent
    with reading(request.name, request.is_preview):
        module = _format_of(request)
        stored: Stored = importlib.import_module(f"{__name__}.{module}").read(request)
    is_image = request.label_of is None
    if is_image and request.level and module not in ("tiff", "ome_zarr"):
        raise InvalidInput(f"{request.name} has no levels: drop {request.option('level')}")
    if is_image and request.series and module not in ("tiff", "ome_zarr", "dicom"):
        raise InvalidInput(f"{request.name} holds only one image: drop {request.option('series')}")
    shape = tuple(map(int, stored.array.shape))
    if stored.array.dtype.names:
        raise request.no_image("it holds a table")
    if len(shape) < 2 or 0 in shape:
        raise request.no_image(f"it has shape {shape}")
    if stored.array.dtype.kind not in "biuf":
        raise InvalidInput(f"{request.name} holds {stored.array.dtype} values: save it as integers or floats")
    if stored.affine is not None and (tilt := _tilt(stored.affine)) > _LEAST_TILT:
        request.notes.append(f"has a grid that is sheared by {tilt:.3g} degrees, so rotations of it are not rigid")
    stored.name, stored.limit, stored.notes = request.name, request.limit, request.notes
    return stored


def _tilt(affine: Array) -> float:
    """How far the axes are from right angles, as after a CT with a tilted gantry."""
    with np.errstate(invalid="ignore"):
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        return float(np.degrees(np.arcsin(np.abs(np.triu(directions.T @ directions, 1)).max())))


def _format_of(request: FileToOpen) -> str:
    path = request.path
    if path.is_dir():
        return "ome_zarr" if any((path / name).exists() for name in _ZARR_METADATA) else "dicom"
    with path.open("rb") as file:
        start = file.read(1024)
    if not start:
        raise request.no_image("it is empty")
    suffix = _suffix(path)
    is_text = not start.translate(None, _TEXT_BYTES)
    if is_text and suffix not in _TEXT_HEADERS and not holds_only_voxels(path):
        raise request.no_image(f"it holds text. augd reads {_KNOWN}")
    if holds_only_voxels(path) and not start.startswith(b"DICM", 128):
        return "neuro"
    for module, offset, signatures in _SIGNATURES:
        if start.startswith(signatures, offset):
            return module
    if path.name.lower().endswith(".zarr.zip"):
        return "ome_zarr"
    for module, suffixes in _SUFFIXES.items():
        if suffix in suffixes.split():
            return module
    if start.startswith((b"\x08\x00\x00\x00", b"\x08\x00\x05\x00", b"\x08\x00\x08\x00")):
        return "dicom"  # an old file, with no preamble before its first element
    raise InvalidInput(f"{request.name} is not an image in a format that augd reads: {_KNOWN}")


def stem_of(name: str) -> str:
    """A file's name without the suffixes of its format."""
    return _ENDING.sub("", name) or name


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def holds_only_voxels(path: Path) -> bool:
    """Such a file's header lies beside it. That also tells a Philips .rec from a tomogram's."""
    header = {".rec": ".par", ".img": ".hdr", ".brik": ".head"}.get(path.suffix.lower())
    return header is not None and any(path.with_suffix(each).exists() for each in (header, header.upper()))
