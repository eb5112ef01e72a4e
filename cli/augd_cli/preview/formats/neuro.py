"""NIfTI, Analyze, MGH, MINC, PAR/REC and AFNI, through nibabel."""

import warnings
from dataclasses import dataclass
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import SpatialImage
from numpy.lib import recfunctions

from .stored import Array, FileToOpen, Stored


@dataclass
class _Scaled:
    """A `dataobj` states the dtype that is stored, but slices to the values after its slope and intercept."""

    proxy: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, window: tuple[slice, ...]) -> Array:
        return np.asarray(self.proxy[window])


def read(request: FileToOpen) -> Stored:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        scan: Any = nibabel.load(request.path, mmap=False)
    # FreeSurfer keeps a value for each vertex of a surface as a volume of shape (N, 1, 1).
    if not isinstance(scan, SpatialImage) or scan.shape[1:3] == (1, 1):
        raise request.no_image("it holds a surface, or a table of values on one")
    stored = _stored(scan, request)
    complaints = dict.fromkeys(str(each.message) for each in caught if each.category is UserWarning)
    stored.notes = [f"may be misread, as nibabel says: {each}" for each in complaints]
    return stored


def _stored(scan: Any, request: FileToOpen) -> Stored:
    proxy, shape, dtype = scan.dataobj, tuple(map(int, scan.shape)), scan.get_data_dtype()
    is_colour = dtype.names is not None
    axes, affine = ("XYZTUVW" if is_colour else "XYZTCVW")[: len(shape)], scan.affine
    spatial = "XYZ"
    if isinstance(scan, nibabel.Minc1Image):  # Its spatial axes come last, in any order.
        order = nibabel.io_orientation(affine)[:, 0].astype(int)  # type: ignore[no-untyped-call]
        spatial = "".join("XYZ"[axis] for axis in order)
        axes, affine = "UT"[5 - len(shape) :] + spatial, affine[:, [*np.argsort(order), 3]]
    array: Any
    if is_colour:
        request.admit(shape, dtype.itemsize)
        array, axes = recfunctions.structured_to_unstructured(np.asarray(proxy)), axes + "C"
    else:
        is_as_stored = type(proxy) is ArrayProxy and (proxy.slope, proxy.inter) == (1, 0)
        array = _Scaled(proxy, shape, dtype if is_as_stored or dtype.kind == "c" else np.dtype(np.float64))
    unit = "mm"
    if isinstance(scan, nibabel.Nifti1Pair):
        unit = {1: "m", 2: "mm", 3: "µm"}.get(int(scan.header["xyzt_units"]) & 7, "")
    spacing = {axes.index(axis): float(size) for axis, size in zip(spatial, scan.header.get_zooms()) if axis in axes}
    return Stored(array, axes, spacing, unit, is_colour, upwards="ZY", affine=affine)
