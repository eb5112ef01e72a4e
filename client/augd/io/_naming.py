"""Settles which letter each of a file's axes has, and which of them run backwards."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .._for_adapters import Floats, parse_axes
from ._formats.stored import UNKNOWN, Stored, spatial_of

_UNWANTED = "abcdefghijklmnopqrstuvwxyz"  # letters for the axes that are dropped


class Naming(NamedTuple):
    stored: str  # in the file's order
    wanted: str
    reversed_axes: str
    of_affine: str  # the letters of the columns of the file's affine, or "" if it does not hold


def name_axes(file: Stored, wanted: str | None, given: str | None, is_volume: bool) -> Naming:
    """If `is_volume`, something besides the file shows that it is no stack of channels."""
    shape = tuple(file.array.shape)
    axes = _completed(file, wanted, is_volume) if given is None else _given(file, given)
    keeps_space = all(own == told for own, told in zip(axes, file.axes) if {own, told} & set("XYZ"))
    wanted = wanted or "".join(filter(str.isupper, axes))
    reversed_axes = of_affine = ""
    if keeps_space and file.affine is not None:
        of_affine, reversed_axes = nearest_ras(file.affine, file.name)
        axes = axes.translate(str.maketrans("XYZ", of_affine))
    long = sorted(axis for axis, length in zip(axes, shape) if axis in "XYZ" and length > 1)
    if of_affine and len(long) == len(spatial_of(wanted)) == 2:  # a lone slice is the image, whichever way it lies
        spare = (set("XYZ") - set(long)).pop(), (set("XYZ") - set(wanted)).pop()
        renaming = str.maketrans("".join(long) + spare[0], "".join(sorted(spatial_of(wanted))) + spare[1])
        axes, reversed_axes, of_affine = (each.translate(renaming) for each in (axes, reversed_axes, of_affine))
    flat = "".join(file.flat_axes).translate(str.maketrans("XYZ", of_affine or "XYZ"))
    _require_fit(file, axes, wanted, flat)
    return Naming(axes, wanted, reversed_axes, of_affine)


def axes_to_suit(file: Stored, wanted: str | None) -> str:
    """Where the format has two letters for an axis, with the one that is wanted."""
    if file.either_way and wanted:
        first, second = list(file.either_way)
        if first not in wanted and second in wanted and dict(zip(file.axes, file.array.shape)).get(second, 1) == 1:
            return file.axes.translate(str.maketrans(first + second, second + first))
    return file.axes


def _given(file: Stored, given: str) -> str:
    axes = parse_axes(given)
    if len(axes) != len(file.array.shape):
        raise InvalidInput(
            f"stored_axes={given!r} does not fit {file.name}, of shape {tuple(file.array.shape)}: give a letter for "
            "each of those axes"
        )
    return axes


def _completed(file: Stored, wanted: str | None, is_volume: bool) -> str:
    shape, axes = tuple(file.array.shape), file.axes
    if axes == UNKNOWN * 2:
        return "YX"
    axes = "".join(
        spare if axis == UNKNOWN and length == 1 else axis
        for axis, length, spare in zip(axes_to_suit(file, wanted), shape, _UNWANTED)
    )
    if axes.count(UNKNOWN) == 2 and not spatial_of(axes):
        axes = axes.replace(UNKNOWN, "Y", 1).replace(UNKNOWN, "X")
    left = [axis for axis in wanted or "" if axis not in axes and not (axis == "C" and is_volume)]
    if axes.count(UNKNOWN) == len(left) == 1:
        named = axes.replace(UNKNOWN, left[0])
        # tifffile calls the last two axes of any array Y and X, so another order than the one wanted is in doubt.
        is_in_order = list(filter(named.__contains__, wanted or "")) == list(filter(str.isupper, named))
        if is_in_order and not _has_narrow_pages(file):
            axes = named
    if UNKNOWN in axes or len(set(axes)) < len(shape) or len(spatial_of(axes)) < 2:
        lone = [file.axes.replace(UNKNOWN, axis) for axis in "ZCT" if axis not in file.axes]
        examples = (
            lone
            if file.axes.count(UNKNOWN) == 1
            else {3: ["ZYX", "CYX", "YXC"]}.get(len(shape), ["TCZYX"[-len(shape) :]])
        )
        if _has_narrow_pages(file):
            examples = ["ZYXC"[-len(shape) :], "XYZT"[: len(shape)], *examples]
        raise InvalidInput(
            f"{file.name} has shape {shape} and does not name all of its axes: give `stored_axes=`, such as "
            + " or ".join(map(repr, examples))
        )
    return axes


def _has_narrow_pages(file: Stored) -> bool:
    """Whether its X is so short that it is likelier to hold the channels or slices of an array that had those last."""
    shape = tuple(file.array.shape)
    return file.axes in ("?YX", "??YX") and 4 * shape[-1] <= min(shape[-3:-1])


def nearest_ras(affine: Floats, name: str) -> tuple[str, str]:
    """The letter of each of its columns, and those that run backwards."""
    from nibabel.orientations import io_orientation

    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InvalidInput(f"{name} has an affine that is not finite or has an axis of no length: correct its header")
    places, signs = io_orientation(affine).T  # type: ignore[no-untyped-call]
    letters = "".join("XYZ"[int(place)] for place in places)
    return letters, "".join(letter for letter, sign in zip(letters, signs) if sign < 0)


def turned_affine(affine: Floats, letters: str, reversed_axes: str, lengths: Mapping[str, int], order: str) -> Floats:
    """`letters` name its columns, which are brought into `order`."""
    affine = np.array(affine, np.float64)
    for column, axis in enumerate(letters):
        if axis in reversed_axes:
            affine[:, 3] += affine[:, column] * (lengths.get(axis, 1) - 1)
            affine[:, column] *= -1
    return affine[:, [*map(letters.index, order), 3]] + 0.0


def _require_fit(file: Stored, axes: str, wanted: str, flat: str) -> None:
    shape = tuple(file.array.shape)
    extra = [axis for axis, length in zip(axes, shape) if axis not in wanted and length > 1]
    if (lacking := set(wanted) - {"C", *axes, *flat}) or extra:
        cause = f"leaves out its {extra[0]}" if extra else f"has a {min(lacking)} that it lacks"
        raise InvalidInput(
            f"{file.name} has the axes {axes.upper()!r} and shape {shape}, and axes={wanted!r} {cause}: change `axes`, "
            "or give `stored_axes=` if the file names them wrongly"
        )
