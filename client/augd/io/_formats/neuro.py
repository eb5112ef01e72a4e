"""NIfTI, Analyze, MGH, MINC, PAR/REC and AFNI, through nibabel."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import SpatialImage
from numpy.lib import recfunctions

from .stored import Array, FileToOpen, Stored, complaints

_GZIPPED = (".gz", ".mgz")
_MOST_PACKED = {".bz2": math.inf, ".zst": math.inf, ".gz": 1032, ".mgz": 1032}  # bytes that one can stand for


@dataclass
class _Scaled:
    """A `dataobj` states the dtype that is stored, but slices to the values after its slope and intercept."""

    proxy: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    has_ids: bool

    def __getitem__(self, window: tuple[slice, ...]) -> Array:
        part = self.proxy[window]
        if isinstance(file := getattr(self.proxy, "file_like", None), igzip.IGzipFile):
            file.read(2**16)  # the checksum comes last, and nibabel stops short of it
        values = np.asarray(part, self.dtype)
        step = abs(getattr(self.proxy, "slope", 1))
        if self.has_ids and step < 1 and self.proxy.dtype.kind in "iu":
            # nibabel spreads floats over the stored integers, which leaves each id up to half a step away.
            ids: Array = np.rint(values)
            if np.abs(values - ids).max(initial=0) <= 0.51 * step:
                return ids
        return values


def read(request: FileToOpen) -> Stored:
    with complaints(UserWarning) as doubts:
        scan: Any = nibabel.load(request.path, mmap=False)
    # FreeSurfer keeps a value for each vertex of a surface as a volume of shape (N, 1, 1).
    if not isinstance(scan, SpatialImage) or scan.shape[1:3] == (1, 1):
        raise request.no_image("it holds a surface, or a table of values on one")
    for doubt in doubts:
        if isinstance(scan, nibabel.Nifti1Pair):  # about its extensions, which are not read
            request.notes.append(f"may be misread, as nibabel says: {doubt}")
        else:
            request.doubt(f"may be misread, as nibabel says: {doubt}", "", "convert it to NIfTI")
    return _stored(scan, request)


def _stored(scan: Any, request: FileToOpen) -> Stored:
    proxy, shape, dtype = scan.dataobj, tuple(map(int, scan.shape)), scan.get_data_dtype()
    is_colour = dtype.names is not None
    axes, affine = ("XYZTUVW" if is_colour else "XYZTCVW")[: len(shape)], scan.affine
    spatial = "XYZ"
    if isinstance(scan, nibabel.Minc1Image):  # Its spatial axes come last, in any order.
        order = nibabel.io_orientation(affine)[:, 0].astype(int)  # type: ignore[no-untyped-call]
        spatial = "".join("XYZ"[axis] for axis in order)
        axes, affine = "UT"[5 - len(shape) :] + spatial, affine[:, [*np.argsort(order), 3]]
    if type(proxy) is ArrayProxy:
        _open_voxels(proxy, request)
    array: Any
    if is_colour:
        request.admit(shape, dtype.itemsize)
        array, axes = recfunctions.structured_to_unstructured(np.asarray(proxy)), axes + "C"
    else:
        is_as_stored = type(proxy) is ArrayProxy and (proxy.slope, proxy.inter) == (1, 0)
        array = _Scaled(proxy, shape, dtype if is_as_stored else np.promote_types(dtype, np.float32), request.has_ids)
    names = {part: holder.filename for part, holder in scan.file_map.items()}
    files = {part: Path(name) for part, name in names.items() if name and os.path.exists(name)}
    unit, header = "mm", scan.header if isinstance(scan, nibabel.Nifti1Pair) else None
    if header is not None:
        unit = {1: "m", 2: "mm", 3: "µm"}.get(int(header["xyzt_units"]) & 7, "")
        if not (header["qform_code"] or header["sform_code"] or request.is_preview):
            affine = None  # nibabel makes one up
    elif isinstance(scan, nibabel.AnalyzeImage) and not (request.is_preview or "mat" in files):
        affine = None  # programs disagree about which way such a file lies
    spacing = {axes.index(axis): float(size) for axis, size in zip(spatial, scan.header.get_zooms()) if axis in axes}
    others = sorted(set(files.values()) - {request.path})
    return Stored(
        array,
        axes,
        spacing,
        unit,
        is_colour,
        upwards="ZY",
        affine=affine,
        header=header,
        others=others,
        either_way="TC",
        is_medical=True,
    )


def _open_voxels(proxy: Any, request: FileToOpen) -> None:
    """nibabel would take the memory that a header asks for before it finds the file too short."""
    suffix, size = Path(proxy.file_like).suffix.lower(), math.prod(proxy.shape) * proxy.dtype.itemsize
    if request.limit >= size > os.path.getsize(proxy.file_like) * _MOST_PACKED.get(suffix, 1):
        raise ValueError(f"it is too short for an image of shape {proxy.shape}")
    if suffix in _GZIPPED:  # three times as fast as zlib
        proxy.file_like = request.open_files.enter_context(igzip.open(proxy.file_like))  # type: ignore[no-untyped-call]
