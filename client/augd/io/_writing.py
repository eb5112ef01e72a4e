"""`write`: an array as a file that overlays a scan's own."""

import contextlib
import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._for_adapters import Floats, Scan, in_order, upright_step
from ._arranging import flipped, rearranged
from ._formats.stored import Array, missing_library, per_unit, spatial_of
from ._naming import Naming

_FORMS = "qform_code sform_code quatern_b quatern_c quatern_d qoffset_x qoffset_y qoffset_z srow_x srow_y srow_z"
_OME_DTYPES = "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"


def write(path: str | os.PathLike[str], array: Any, *, like: Scan) -> None:
    """Writes an array, such as a prediction, so that it overlays the file that a scan was read from.

    The array is turned back to that file's orientation, and gets its spacing and units. A NIfTI also gets both its
    qform and its sform, so viewers that go by either show the two together. Missing folders are made, and a file that
    exists is replaced, unless it is the scan's own.

    Args:
        path: It ends in `.nii` or `.nii.gz` for NIfTI, and in `.tif` or `.tiff` for OME-TIFF.
        array: An array or tensor on the scan's grid, with the scan's `axes` or only the spatial ones. It may have any
            number of channels, which come first if the scan has no C. Booleans become uint8, and 64-bit integers the
            smallest dtype that holds them.
        like: A scan from `read`.

    Examples:
        >>> scan = augd.io.Scan(np.eye(8), "YX", spacing=0.5, unit="µm")
        >>> augd.io.write("mask.tif", scan.array > 0, like=scan)
        >>> augd.io.read("mask.tif")
        <Scan YX (8, 8) uint8, spacing 0.5 x 0.5 µm>
    """
    path = Path(path).expanduser()
    if not isinstance(like, Scan):
        raise InvalidInput(f"like must be a Scan, not a {type(like).__name__}: pass what augd.io.read returned")
    suffix = next((each for each in (".nii", ".nii.gz", ".tif", ".tiff") if path.name.lower().endswith(each)), None)
    if suffix is None:
        raise InvalidInput(f"cannot write {path}: end its name in .nii or .nii.gz for NIfTI, or in .tif for OME-TIFF")
    origin = like._origin
    if origin and path.exists() and any(each.exists() and path.samefile(each) for each in origin.files):
        raise InvalidInput(f"writing {path} would replace the scan that it is to overlay: choose another name")
    naming = origin.naming if origin else Naming(like.axes, like.axes, "", "")
    values = _storable(array, path)
    axes = _axes_of(values, like)
    values = flipped(values, axes, naming.reversed_axes)
    unfinished = path.with_name(f".{secrets.token_hex(8)}{suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (_write_nifti if "nii" in suffix else _write_tiff)(unfinished, values, axes, like, naming)
        unfinished.replace(path)
    except ModuleNotFoundError as error:
        raise missing_library(error, is_preview=False) from None
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()


def _storable(array: Any, path: Path) -> Array:
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if "bfloat16" in str(array.dtype) else array
    values = np.asarray(array)
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.size:
        low, high = int(values.min()), int(values.max())
        for dtype in ("uint8", "int16", "int32", "uint32"):
            if np.iinfo(dtype).min <= low <= high <= np.iinfo(dtype).max:
                return values.astype(dtype)
    values = values.astype({"bool": "uint8", "float16": "float32"}.get(values.dtype.name, values.dtype), copy=False)
    if values.dtype.name not in _OME_DTYPES:
        raise InvalidInput(f"cannot write {values.dtype} values to {path}: pass floats, or integers that fit 32 bits")
    return values


def _axes_of(values: Array, like: Scan) -> str:
    lengths, spatial = dict(zip(like.axes, like.shape)), spatial_of(like.axes)
    for axes in (like.axes, spatial, like.axes.replace("C", ""), "C" + like.axes.replace("C", "")):
        if len(axes) == values.ndim and all(axis == "C" or n == lengths[axis] for axis, n in zip(axes, values.shape)):
            return axes
    raise InvalidInput(
        f"an array of shape {values.shape} is not on the grid of a scan of shape {like.shape} and axes {like.axes!r}: "
        "take it back there first, as augd.torch.predict and Draw.invert do"
    )


def _write_nifti(path: Path, values: Array, axes: str, like: Scan, naming: Naming) -> None:
    import nibabel

    theirs = like._origin and like._origin.header
    lengths = dict(zip(axes, values.shape))
    in_space = naming.stored[: min(len(theirs.get_data_shape()), 3)] if theirs else naming.of_affine or "XYZ"
    others = sorted((axis for axis in axes if axis not in in_space and lengths[axis] > 1), key="TC".find)
    # A displacement field has its components on the fifth axis, after a T of length 1.
    is_field = bool(theirs) and others == ["C"] and theirs.get_data_shape()[3:] == (1, lengths["C"])
    values = rearranged(values, axes, in_space.ljust(4 if is_field else 3 if others else 2, "_") + "".join(others))
    is_large = max(values.shape) >= 2**15 or isinstance(theirs, nibabel.Nifti2Header)
    kind: Any = nibabel.Nifti2Image if is_large else nibabel.Nifti1Image
    image = kind(in_order(values, "F"), None)
    header = image.header
    if theirs:
        for field in (*_FORMS.split(), "xyzt_units", "dim_info", *["intent_code"] * is_field):
            header[field] = theirs[field]
        kept = 5 if others[:1] == ["T"] else 4
        header["pixdim"][:kept] = theirs["pixdim"][:kept]
    else:
        header.set_xyzt_units({"mm": "mm", "µm": "micron"}.get(like.unit))
        sizes = dict(zip(spatial_of(like.axes), like.spacing or ()))
        header["pixdim"][1:4] = [sizes.get(axis, 1) for axis in in_space]
        if like.affine is not None:
            affine = _file_affine(like, like.affine, naming, in_space)
            header.set_sform(affine, "scanner")
            affine[:3, 2] = upright_step(affine, 2)  # a qform cannot shear
            header.set_qform(affine, "scanner")
    nibabel.save(image, path)


def _file_affine(like: Scan, own: Floats, naming: Naming, in_space: str) -> Floats:
    spatial, lengths = spatial_of(like.axes), dict(zip(like.axes, like.shape))
    columns = list(dict.fromkeys(spatial + "XYZ"))
    affine: Floats = own[:, [*map(columns.index, in_space), 3]]
    for column, axis in enumerate(in_space):
        if axis in naming.reversed_axes:
            affine[:, 3] += affine[:, column] * (lengths.get(axis, 1) - 1)
            affine[:, column] *= -1
    return affine


def _write_tiff(path: Path, values: Array, axes: str, like: Scan, naming: Naming) -> None:
    import tifffile

    lengths = dict(zip(axes, values.shape))
    held = [axis for axis in dict.fromkeys(naming.stored + axes) if axis in axes]
    held = [axis for axis in held if lengths[axis] > 1 or axis in "XYZ"]
    # OME's X and Y are the columns and rows of a page, whatever they are in the patient.
    fastest_first = naming.of_affine or (
        naming.stored[::-1] + "Z" if like._origin and not like._origin.is_medical else "XYZ"
    )
    columns, rows, *planes = [axis for axis in dict.fromkeys(spatial_of(fastest_first)) if axis in held]
    names = dict(zip([columns, rows, *planes], "XYZ"))
    is_colour = like._origin and like._origin.is_colour and lengths.get("C") == 3 and values.dtype.kind == "u"
    last = [rows, columns, *(["C"] if is_colour else [])]
    order = [axis for axis in held if axis not in last] + last
    spare = [axis for axis in "TCZ" if axis not in (names.get(each, each) for each in order)]
    if len(unnamed := [axis for axis in order if axis not in "TCZYX"]) > len(spare):
        raise InvalidInput(f"OME-TIFF has no place for the axes {axes!r}: write each part to a file of its own")
    names |= dict(zip(unnamed, spare)) | ({"C": "S"} if is_colour else {})
    metadata: dict[str, Any] = {"axes": "".join(names.get(axis, axis) for axis in order)}
    for axis, size in zip(spatial_of(like.axes), like.spacing or ()):
        unit = like.unit if per_unit(like.unit, "m") else "pixel"
        metadata |= {f"PhysicalSize{names[axis]}": size, f"PhysicalSize{names[axis]}Unit": unit}
    tifffile.imwrite(
        path,
        in_order(rearranged(values, axes, "".join(order)), "C"),
        ome=True,
        bigtiff=values.nbytes > 2**31,
        photometric="rgb" if is_colour else "minisblack",
        compression="zlib",
        metadata=metadata,
    )
