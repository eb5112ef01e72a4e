"""Settles a file's axes and spacing, and brings it and its label into the order that the pipeline takes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import augd
from augd._for_adapters import every_step
from augd.io._formats.stored import UNKNOWN, Array, Stored, in_words, per_unit, spatial_of
from augd_protocol.errors import InvalidInput

from .label import ids_of
from .lazy import Selection, chosen_index, select
from .roles import Roles

_MOST_VOXELS = 2**24  # in the part of a large file that is shown as the original
_LONGEST_SIDE = 2048


@dataclass
class ShownPart:
    """What is shown as the original: everything, or the middle of a file that is too large to load."""

    start: tuple[int, ...]
    image: Array
    label: Array | None


@dataclass
class Subject:
    image: Any  # (C, *spatial): an array, or a Selection if it is too large to load
    label: Any  # the same without C, or None
    part: ShownPart
    spatial: str
    spacing: tuple[float, ...] | None
    is_colour: bool
    is_inverted: bool
    upwards: str
    summary: str
    notes: list[str]

    @property
    def is_large(self) -> bool:
        return isinstance(self.image, Selection) or isinstance(self.label, Selection)


def arrange(
    image: Stored,
    label: Stored | None,
    given_axes: str | None,
    given_spacing: tuple[float, ...] | None,
    roles: Roles | None,
) -> Subject:
    axes = _image_axes(image, given_axes, roles)
    spatial = _spatial_order(image, axes, roles)
    notes = [f"{stored.name} {note}" for stored in (image, label) if stored for note in stored.notes]
    for axis, length in zip(axes, image.array.shape):
        if length > 1 and axis not in "C" + spatial:
            notes.append(f"only {axis} = {chosen_index(axis, length)} is shown, of {length}")
    pixels = select(image, axes, "C" + spatial)
    is_colour = image.is_colour and axes.find("C") == image.axes.find("C")
    if is_colour and pixels.shape[0] > 3:
        pixels = pixels.first(3) if isinstance(pixels, Selection) else pixels[:3]
    elif pixels.shape[0] > 3:
        notes.append(f"the first 3 of {pixels.shape[0]} channels are shown")
    if roles is not None:
        notes += _differences_of_axes(image, axes, spatial, roles)

    spacing, origin = _spacing(image, axes, spatial, given_spacing, roles, notes)
    in_file_order = [dict(zip(spatial, spacing))[axis] for axis in axes if axis in spatial] if spacing else []
    sizes = " x ".join(f"{size:.4g}" for size in in_file_order)
    summary = f"{image.name}: {axes} {in_words(image.array.shape)}, {pixels.dtype.name}, spacing {sizes}{origin}"
    ids = None if label is None else ids_of(label, image, axes, spatial, roles, notes)
    part = _part(pixels, ids, image.limit, notes)
    return Subject(pixels, ids, part, spatial, spacing, is_colour, image.is_inverted, image.upwards, summary, notes)


def _image_axes(image: Stored, given: str | None, roles: Roles | None) -> str:
    shape = tuple(image.array.shape)
    if given is not None:
        axes = given.strip().upper()
        if not (axes.isalpha() and len(axes) == len(set(axes)) == len(shape) and len(spatial_of(axes)) >= 2):
            raise InvalidInput(
                f"--axes {given!r} does not fit {image.name}, of shape {shape}: give {len(shape)} different letters, "
                "with two or three of Z, Y and X among them"
            )
        return axes
    if UNKNOWN not in image.axes and len(set(image.axes)) == len(shape) and len(spatial_of(image.axes)) >= 2:
        return image.axes
    # The pipeline's axes say how its program reads such an array.
    for axes in (roles.axes, spatial_of(roles.axes)) if roles else ():
        if len(axes) == len(shape) and all(told in (UNKNOWN, axis) for told, axis in zip(image.axes, axes)):
            return axes
    if sum(length > 1 for length in shape) == 2 or len(shape) == 2:
        plane, spare = iter("YX"), iter("ABDEFGHIJKLMNOPQRSUVW" * 4)
        return "".join(next(plane if length > 1 or len(shape) == 2 else spare) for length in shape)
    examples = {3: "ZYX for a volume, or CYX or YXC for channels", 4: "CZYX or TZYX"}.get(len(shape), "TCZYX")
    if image.axes.count(UNKNOWN) == 1 and image.is_colour:
        examples = " or ".join(image.axes.replace(UNKNOWN, axis) for axis in "ZT")
    raise InvalidInput(f"{image.name} has shape {shape} and does not name its axes: add --axes, such as {examples}")


def _spatial_order(image: Stored, axes: str, roles: Roles | None) -> str:
    held = spatial_of(axes)
    if roles is None:
        long = "".join(axis for axis in held if image.array.shape[axes.index(axis)] > 1)
        return long if len(long) >= 2 else held
    wanted = roles.pipeline.axes
    if not set(spatial_of(wanted)) <= set(held):
        raise InvalidInput(
            f"the pipeline is for axes {wanted}, but {image.name} has {axes}: "
            "use another file or pipeline, or rename the file's axes with --axes"
        )
    return spatial_of(wanted)


def _differences_of_axes(image: Stored, axes: str, spatial: str, roles: Roles) -> list[str]:
    """The preview matches axes by their letters, but a program's arrays are taken in the order that they come."""
    held = "".join(a for a, n in zip(axes, image.array.shape) if a in spatial or (a == "C" and n > 1))
    if held == "".join(axis for axis in roles.axes if axis in held):
        return []
    return [
        f"{image.name} has the axes {held}, but the pipeline takes {roles.axes}. The preview rearranges them, as "
        "augd.io does. With another reader, check that your program's arrays have the pipeline's order"
    ]


def _spacing(
    image: Stored,
    axes: str,
    spatial: str,
    given: tuple[float, ...] | None,
    roles: Roles | None,
    notes: list[str],
) -> tuple[tuple[float, ...] | None, str]:
    """The size of the file's voxels, and the words that follow it in the summary."""
    if given is not None:
        held = spatial_of(axes)
        if len(given) not in (1, len(held)):
            raise InvalidInput(f"--spacing has {len(given)} numbers: give one, or one for each of {held}")
        return tuple(given[held.index(axis) % len(given)] for axis in spatial), " (from --spacing)"
    factor = per_unit(image.unit, image.usual_unit)
    sizes = tuple(image.spacing.get(axes.index(axis), 0) * (factor or 1) for axis in spatial)
    unit = image.usual_unit if factor else image.unit
    resamples = roles is not None and augd.Resample in map(type, every_step(roles.pipeline.transforms))
    missing = "".join(axis for axis, size in zip(spatial, sizes) if not 0 < size < math.inf)
    if roles is not None and isinstance(roles.pipeline.spacing, tuple):
        own = tuple(size / zoom for size, zoom in zip(roles.pipeline.spacing, roles.zoom(roles.image).values()))
        if not missing and set(sizes) != {1} and not np.allclose(own, sizes, rtol=0.05, atol=0):
            in_file = " x ".join(f"{size:.4g}" for size in sizes)
            notes.append(f"the pipeline's spacing is used, but along {spatial} the file's is {in_file} {unit}")
        return own, " (from the pipeline)"
    if missing:
        if resamples:
            raise InvalidInput(f"{image.name} has no voxel size for {missing}, which Resample needs: add --spacing")
        if image.spacing:
            notes.append(f"{image.name} has no voxel size for {missing}, so none is used: add --spacing")
        return None, "unknown"
    if roles is not None and roles.pipeline.spacing is None and set(sizes) != {1} and not resamples:
        notes.append(
            "the pipeline sets no spacing, so the file's is used; if your program passes none, add --spacing 1"
        )
    return sizes, f" {unit}".rstrip()


def _part(image: Any, label: Any, limit: int, notes: list[str]) -> ShownPart:
    whole = image.shape[1:]
    if not (isinstance(image, Selection) or isinstance(label, Selection)):
        return ShownPart((0,) * len(whole), image, label)
    voxel_bytes = image.shape[0] * image.dtype.itemsize
    if label is not None:
        voxel_bytes = max(voxel_bytes, label.dtype.itemsize * math.prod(label.shape) / math.prod(whole))
    shape = [min(length, _LONGEST_SIDE) for length in whole]
    while math.prod(shape) > max(min(_MOST_VOXELS, limit / voxel_bytes), 1):
        shape[shape.index(max(shape))] = (max(shape) + 1) // 2
    start = tuple((length - size) // 2 for length, size in zip(whole, shape))
    notes.append(
        f"the data is past --max-image, so it is read by parts, and the original is its middle {in_words(shape)}"
    )

    def middle(array: Any) -> Array:
        lengths = array.shape[-len(whole) :]
        cuts = [slice(at * n // w, -(-(at + size) * n // w)) for at, size, n, w in zip(start, shape, lengths, whole)]
        window = (*[slice(None)] * (len(array.shape) - len(whole)), *cuts)
        part: Array = array.read(window) if isinstance(array, Selection) else array[window]
        return part

    return ShownPart(start, middle(image), None if label is None else middle(label))
