"""Settles a file's axes and spacing, and brings it and its label into the order that the pipeline takes."""

import math
from dataclasses import dataclass

import numpy as np

import augd
from augd_protocol.errors import InvalidInput

from .readers import UNKNOWN, Array, Stored

_SPATIAL = "ZYX"


@dataclass
class Subject:
    image: Array  # (C, *spatial)
    label: Array | None
    spatial: str
    spacing: tuple[float, ...] | None
    is_colour: bool
    runs_upwards: bool  # NIfTI's indices rise towards the top of a picture
    summary: str
    notes: list[str]


def arrange(
    image: Stored,
    label: Stored | None,
    given_axes: str | None,
    given_spacing: tuple[float, ...] | None,
    pipeline: augd.Pipeline | None,
) -> Subject:
    axes = _image_axes(image, given_axes, pipeline)
    spatial = _spatial_order(image, axes, pipeline)
    notes = [f"{stored.name} {note}" for stored in (image, label) if stored for note in stored.notes]
    for axis, length in zip(axes, image.array.shape):
        if length > 1 and axis not in "C" + spatial:
            notes.append(f"only {axis} = {_chosen_index(axis, length)} is shown, of {length}")
    pixels = _select(image.array, axes, "C" + spatial)
    is_colour = image.is_colour and axes.find("C") == image.axes.find("C")
    if is_colour:
        pixels = pixels[:3]
    elif len(pixels) > 3:
        notes.append(f"the first 3 of {len(pixels)} channels are shown")

    spacing, origin = _spacing(image, axes, spatial, given_spacing, pipeline, notes)
    in_file_order = [dict(zip(spatial, spacing))[axis] for axis in axes if axis in spatial] if spacing else []
    sizes = " x ".join(f"{size:.4g}" for size in in_file_order)
    shape = " x ".join(map(str, image.array.shape))
    summary = f"{image.name}: {axes} {shape}, {image.array.dtype.name}, spacing {sizes}{origin}"
    ids = None if label is None else _label_ids(label, image, axes, spatial, notes)
    return Subject(pixels, ids, spatial, spacing, is_colour, image.affine is not None, summary, notes)


def _spatial(axes: str) -> str:
    return "".join(axis for axis in axes if axis in _SPATIAL)


def _image_axes(image: Stored, given: str | None, pipeline: augd.Pipeline | None) -> str:
    shape = image.array.shape
    if given is not None:
        axes = given.strip().upper()
        if not (axes.isalpha() and len(axes) == len(set(axes)) == len(shape) and len(_spatial(axes)) >= 2):
            raise InvalidInput(
                f"--axes {given!r} does not fit {image.name}, of shape {shape}: give {len(shape)} different letters, "
                "with two or three of Z, Y and X among them"
            )
        return axes
    if UNKNOWN not in image.axes:
        return image.axes
    # The pipeline's axes say how its program reads such an array.
    for axes in (pipeline.axes, _spatial(pipeline.axes)) if pipeline else ():
        if len(axes) == len(shape) and all(told in (UNKNOWN, axis) for told, axis in zip(image.axes, axes)):
            return axes
    if sum(length > 1 for length in shape) == 2 or len(shape) == 2:
        plane, spare = iter("YX"), iter("ABDEFGHIJKLMNOPQRSUVW" * 4)
        return "".join(next(plane if length > 1 or len(shape) == 2 else spare) for length in shape)
    examples = {3: "ZYX for a volume, or CYX or YXC for channels", 4: "CZYX or TZYX"}.get(len(shape), "TCZYX")
    raise InvalidInput(f"{image.name} has shape {shape} and does not name its axes: add --axes, such as {examples}")


def _spatial_order(image: Stored, axes: str, pipeline: augd.Pipeline | None) -> str:
    held = _spatial(axes)
    if pipeline is None:
        long = "".join(axis for axis in held if image.array.shape[axes.index(axis)] > 1)
        return long if len(long) >= 2 else held
    if not set(_spatial(pipeline.axes)) <= set(held):
        raise InvalidInput(
            f"the pipeline is for axes {pipeline.axes}, but {image.name} has {axes}: "
            "use another file or pipeline, or rename the file's axes with --axes"
        )
    return _spatial(pipeline.axes)


def _chosen_index(axis: str, length: int) -> int:
    return length // 2 if axis in _SPATIAL else 0


def _select(array: Array, axes: str, wanted: str) -> Array:
    """A view with the axes `wanted`: one index is taken along each other axis, and a missing one has length 1."""
    view = array[tuple(slice(None) if axis in wanted else _chosen_index(axis, n) for axis, n in zip(axes, array.shape))]
    order = [axis for axis in axes if axis in wanted] + [axis for axis in wanted if axis not in axes]
    return np.expand_dims(view, tuple(range(view.ndim, len(wanted)))).transpose(list(map(order.index, wanted)))


def _spacing(
    image: Stored,
    axes: str,
    spatial: str,
    given: tuple[float, ...] | None,
    pipeline: augd.Pipeline | None,
    notes: list[str],
) -> tuple[tuple[float, ...] | None, str]:
    """The voxel size, and the words that follow it in the summary."""
    if given is not None:
        held = _spatial(axes)
        if len(given) not in (1, len(held)):
            raise InvalidInput(f"--spacing has {len(given)} numbers: give one, or one for each of {held}")
        return tuple(given[held.index(axis) % len(given)] for axis in spatial), " (from --spacing)"
    if pipeline is not None and isinstance(pipeline.spacing, tuple):
        return pipeline.spacing, " (from the pipeline)"
    sizes = tuple(image.spacing.get(axes.index(axis), 0) for axis in spatial)
    if missing := "".join(axis for axis, size in zip(spatial, sizes) if not 0 < size < math.inf):
        if image.spacing:
            notes.append(f"{image.name} has no voxel size for {missing}, so none is used: add --spacing")
        return None, "unknown"
    if pipeline is not None and pipeline.spacing is None and set(sizes) != {1}:
        notes.append(
            "the pipeline sets no spacing, so the file's is used; if your program passes none, add --spacing 1"
        )
    return sizes, f" {image.unit}".rstrip()


def _label_ids(label: Stored, image: Stored, image_axes: str, spatial: str, notes: list[str]) -> Array:
    array, axes = label.array, label.axes
    # tifffile saves a stack of three planes as RGB, and --axes may have said that it is not.
    if label.is_colour and not (axes == image.axes and "C" not in image_axes):
        red, green, blue = np.moveaxis(array, axes.index("C"), 0)[:3]
        is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
        array = red if is_grey else red.astype(np.int64) << 32 | green.astype(np.int64) << 16 | blue.astype(np.int64)
        axes = axes.replace("C", "")
    if UNKNOWN in axes or _spatial(image_axes) != _spatial(image.axes):
        axes = _like_the_image(array.shape, image_axes, image.array.shape) or axes
    grid = {axis: n for axis, n in zip(image_axes, image.array.shape) if axis in _SPATIAL}
    sizes = dict(zip(axes, array.shape))
    if UNKNOWN in axes or any(sizes.get(axis, 1) != grid.get(axis, 1) for axis in _SPATIAL):
        raise InvalidInput(
            f"{label.name} has shape {label.array.shape}, but {image.name} has {image.array.shape} as {image_axes}: "
            "a label must be on its image's grid"
        )
    if sizes.get("C", 1) > 1:
        notes.append(f"the first of {label.name}'s {sizes['C']} channels is outlined")
    if not (label.affine is None or image.affine is None or np.allclose(label.affine, image.affine, atol=1e-3)):
        notes.append(f"{label.name} and {image.name} have different affines, and are laid together voxel by voxel")
    array = _select(array, axes, spatial)
    if array.dtype.kind == "f" and not (np.isfinite(array).all() and np.array_equal(array, np.rint(array))):
        raise InvalidInput(f"{label.name} holds values that are not whole numbers: --label takes a file of ids")
    # Signed, since pipelines often fill labels with -1.
    return array.astype(np.int16 if -(2**15) <= float(array.min()) <= float(array.max()) < 2**15 else np.int64)


def _like_the_image(shape: tuple[int, ...], image_axes: str, image_shape: tuple[int, ...]) -> str | None:
    """Axes for a label that names none: all of the image's, all but C, or the spatial ones."""
    sizes = dict(zip(image_axes, image_shape))
    for axes in (image_axes, image_axes.replace("C", ""), _spatial(image_axes)):
        if len(axes) == len(shape) and all(sizes[axis] == n for axis, n in zip(axes, shape) if axis in _SPATIAL):
            return axes
    return None
