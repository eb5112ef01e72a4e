"""Lays a label over its image, and says where the two files disagree."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from augd._samples import arrays, one_hot
from augd.io._formats.stored import SPATIAL, UNKNOWN, Array, Stored, grid_of, spatial_of
from augd_protocol.errors import InvalidInput

from .lazy import Selection, select
from .roles import Roles


def ids_of(label: Stored, image: Stored, image_axes: str, spatial: str, roles: Roles | None, notes: list[str]) -> Any:
    """With the axes `spatial`. It lies on the image's grid, or on the one that the pipeline's zooms give it."""
    shape = tuple(label.array.shape)
    # tifffile saves a stack of three planes as RGB, and --axes may have said that it is not.
    if label.is_colour and not (label.axes == image.axes and "C" not in image_axes):
        label = _colours_as_ids(label)
    grid = grid_of(image_axes, image.array.shape)
    zoomed = dict(grid)
    if roles is not None:
        image_zoom = roles.zoom(roles.image)
        zoomed |= {a: round(grid[a] * zoom / image_zoom[a]) for a, zoom in roles.zoom(roles.label).items()}
    choices = [label.axes]
    if UNKNOWN in label.axes or spatial_of(image_axes) != spatial_of(image.axes):
        choices = [image_axes, image_axes.replace("C", ""), spatial_of(image_axes), label.axes]
    for axes in choices:
        fits = len(axes) == len(label.array.shape) and grid_of(axes, label.array.shape) in (grid, zoomed)
        if fits and UNKNOWN not in axes:
            break
    else:
        sizes = ", ".join(f"{axis} = {zoomed[axis]}" for axis in spatial)
        raise InvalidInput(
            f"{label.name} has shape {shape}, but {image.name} has {tuple(image.array.shape)} as {image_axes}: "
            "a label must be on its image's grid" + (f", or at the pipeline's zoom have {sizes}" * (zoomed != grid))
        )
    if grid_of(axes, label.array.shape) != zoomed:
        notes.append(f"{label.name} is resampled by nearest to the zoom of the pipeline's Label")
    if spatial_of(axes) != spatial_of(image_axes):
        notes.append(
            f"{label.name} has the axes {spatial_of(axes)}, and {image.name} has {spatial_of(image_axes)}. "
            "The preview rearranges them, as augd.io does. With another reader, your program must"
        )
    if complaint := disagreement(image, label):
        notes.append(
            f"{label.name} and {image.name} have different affines: the label {complaint}. "
            "They are laid together voxel by voxel, which augd.io would refuse"
        )
    if (channels := dict(zip(axes, label.array.shape)).get("C", 1)) > 1:
        if (ids := _masks_as_ids(select(label, axes, spatial + "C"))) is not None:
            notes.append(f"each of {label.name}'s {channels} channels is taken as the mask of one id")
            return _signed(ids, label.name)
        notes.append(f"the first of {label.name}'s {channels} channels is outlined")
    return _signed(select(label, axes, spatial), label.name)


def _masks_as_ids(masks: Any) -> Any:
    """From channels that come last. None unless all are binary. A one-hot label's first is the background."""
    if isinstance(masks, Selection):
        masks.allowance = math.inf  # until the first draw
    probe = arrays.probe(masks, masks.dtype.name, len(masks.shape) - 1)
    if len(np.unique(probe[probe != 0])) > 1:
        return None
    numbers = np.arange(masks.shape[-1], dtype=np.int32) + (not one_hot.one_hot_form(probe))

    def ids(part: Array) -> Array:
        highest: Array = ((part != 0) * numbers).max(axis=-1)
        return highest

    return masks.merge_last(ids, np.int32) if isinstance(masks, Selection) else ids(masks)


def _colours_as_ids(label: Stored) -> Stored:
    axes = label.axes.replace("C", "")
    if type(colours := label.array) is np.ndarray:
        colours = np.moveaxis(colours, label.axes.index("C"), 0)
    else:
        colours = select(dataclasses.replace(label, reads_by_parts=False), label.axes, "C" + axes)
    red, green, blue = colours[:3]
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    bits = 8 if red.dtype == np.uint8 else 16  # so that an id is the colour's usual number, 0xRRGGBB
    ids = red if is_grey else (red.astype(np.int64) << bits | green.astype(np.int64)) << bits | blue.astype(np.int64)
    return dataclasses.replace(label, array=ids, axes=axes, reads_by_parts=False)


def _signed(ids: Any, name: str) -> Any:
    """Signed, since pipelines often fill labels with -1."""

    def checked(part: Array) -> Array:
        if part.dtype.kind == "f" and not (np.isfinite(part).all() and np.array_equal(part, np.rint(part))):
            raise InvalidInput(f"{name} holds values that are not whole numbers: --label takes a file of ids")
        return part

    if isinstance(ids, Selection):
        dtype = np.int32 if ids.dtype.itemsize < 4 else np.int64
        ids.convert(lambda part: checked(part).astype(dtype), dtype)
        return ids
    low, high = float(checked(ids).min()), float(ids.max())
    return ids.astype(np.int16 if -(2**15) <= low <= high < 2**15 else np.int64, order="C")


def disagreement(image: Stored, label: Stored) -> str | None:
    if image.affine is None or label.affine is None:
        return None
    if not (np.isfinite(image.affine).all() and np.isfinite(label.affine).all()):
        return None
    own, theirs = (
        np.array([grid_of(each.axes, each.array.shape)[a] for a in SPATIAL[::-1]]) for each in (label, image)
    )
    to_image = (np.linalg.pinv(image.affine) @ label.affine)[:3]
    steps, long = to_image[:, :3], np.flatnonzero(own > 1)
    if (np.abs(steps).argmax(axis=0)[long] != long).any():
        return "has its axes in another order"
    if reversed_axes := ["XYZ"[axis] for axis in long if steps[axis, axis] < 0]:
        return f"reverses {' and '.join(reversed_axes)}"
    corners = np.array(list(itertools.product(*((0, length - 1) for length in own))))
    apart = np.abs(corners @ steps.T + to_image[:, 3] - ((corners + 0.5) * theirs / own - 0.5)).max()
    return f"lies up to {apart:.3g} voxels away" if apart >= 0.1 else None
