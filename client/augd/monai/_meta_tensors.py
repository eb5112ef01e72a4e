"""Keeps the affine and the history of MONAI's MetaTensors in step with a draw, and undoes one from that history."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np
import torch
from monai.data.meta_tensor import MetaTensor
from monai.data.utils import to_affine_nd
from monai.utils.enums import TraceKeys
from monai.utils.misc import ImageMetaKey

from augd_protocol.errors import InvalidInput

from .. import Draw, Image, Label
from .._for_adapters import SPATIAL, ArrayEntry, CoordinateEntry, Floats, Sample, facts_of, warn

MARK = "augd_mark"  # the key, in a step of a history, of the Augmentd that made it

_LARGEST_SKEW = 0.02  # as a cosine: about one degree

# Invertd(nearest_interp=True) rewrites any "mode" in a history that holds one of MONAI's own names.
_MODES = {"nearest": "nearest", "linear": "linear", "cubic": "bicubic"}
_INTERPOLATIONS: dict[str, Any] = {mode: name for name, mode in _MODES.items()}


def spacing(value: MetaTensor, entry: ArrayEntry) -> tuple[float, ...]:
    """Of the sample's grid, whatever the entry's zoom."""
    affine = _affine(value)
    sizes = np.linalg.norm(affine[:-1, _columns(entry, affine)], axis=0)
    if not (np.isfinite(sizes).all() and sizes.all()):
        raise InvalidInput(
            f"the affine of {entry.name} gives the invalid spacing {sizes.tolist()}: "
            "fix the affine, or give the pipeline a `spacing`"
        )
    return tuple((sizes if entry.zoom is None else sizes * entry.zoom[-len(sizes) :]).tolist())


def directions(sample: Sample) -> Floats | None:
    """The columns of the first affine that covers the sample's spatial axes."""
    for entry in sample.arrays:
        if isinstance(entry.source, MetaTensor):
            affine = _affine(entry.source)
            return affine[:-1, _columns(entry, affine)]
    return None


def follow(
    result: torch.Tensor, source: Any, entry: ArrayEntry | CoordinateEntry, draw: Draw
) -> tuple[MetaTensor, dict[str, Any]]:
    """The result with its source's metadata brought up to date, and what `undo` will need."""
    # A Lambda's function stays out of the history, which is pickled with every batch.
    extra_info: dict[str, Any] = {"draw": None if facts_of(draw).ran_lambda else draw, "target": entry.target}
    if isinstance(entry, CoordinateEntry):
        return _like(result, source, None), extra_info
    affine = _affine(source)
    places = [*_columns(entry, affine), len(affine) - 1]
    if isinstance(source, MetaTensor):
        _warn_of_tilt(affine[:-1, places[:-1]], draw)
    backward = np.eye(len(affine))
    to_own = np.eye(len(places)) if entry.zoom is None else entry.zoom.matrix[-len(places) :, -len(places) :]
    backward[np.ix_(places, places)] = to_own @ np.linalg.inv(to_own @ draw.matrix)
    extra_info |= {"axes": entry.axes, "channels": entry.channels, "affine": affine.tolist()}
    if entry.zoom:
        extra_info["density"] = float(np.prod(entry.zoom))
    if isinstance(entry.target, Image):
        extra_info["mode"] = _MODES[entry.target.interpolation]
    return _like(result, source, affine @ backward), extra_info


def follow_matrix(result: torch.Tensor, source: Any, backward: Floats) -> tuple[MetaTensor, dict[str, Any]]:
    """As `follow`, for a channel-first array whose indices `backward` takes to its source's."""
    affine = _affine(source)
    moved = affine @ to_affine_nd(len(affine) - 1, backward)
    return _like(result, source, moved), {"affine": affine.tolist()}


def undone(result: torch.Tensor, value: MetaTensor) -> MetaTensor:
    """The result of undoing the last step of the value's history, with the metadata from before that step."""
    affine = value.applied_operations[-1][TraceKeys.EXTRA_INFO].get("affine")
    restored = _like(result, value, None if affine is None else np.array(affine))
    restored.pop_applied_operation()
    return restored


def number_patch(patch: MetaTensor, index: int, count: int) -> None:
    """MONAI's writers name files by this. Patches of an earlier transform's patches are counted through."""
    earlier = patch.meta.get(ImageMetaKey.PATCH_INDEX, 0)
    patch.meta[ImageMetaKey.PATCH_INDEX] = index + (count * int(earlier) if hasattr(earlier, "__index__") else 0)


def undo(value: Any, name: str, mark: str) -> MetaTensor:
    """Only the last step of a history can be undone: any later one has moved the content since."""
    history = value.applied_operations if isinstance(value, MetaTensor) else []
    if not any(step.get(MARK) == mark for step in history):
        raise InvalidInput(
            f"{name} cannot be inverted, because its history has no record of this Augmentd: pass the MetaTensor "
            "that Augmentd returned, or name that entry in Invertd's orig_keys, and keep set_track_meta(True)"
        )
    if history[-1].get(MARK) != mark:
        last = history[-1].get(TraceKeys.CLASS_NAME)
        raise InvalidInput(
            f"{name} went through {last} after this Augmentd, and that must be undone first: invert the whole "
            "Compose, and if MONAI cannot invert that transform, do its work in the augd pipeline"
        )
    extra_info = history[-1][TraceKeys.EXTRA_INFO]
    draw = extra_info["draw"]
    if draw is None:
        raise InvalidInput(
            f"{name} cannot be inverted, because the pipeline ran a Lambda: move its function into MONAI's Lambdad"
        )
    result = draw.invert(value.as_tensor().cpu(), _inverse_target(value, name, extra_info))
    return undone(result.to(value.device), value)


def _warn_of_tilt(steps: Floats, draw: Draw) -> None:
    """Angles are drawn as if the axes were at right angles. Under a tilted CT gantry they are not."""
    sizes = np.linalg.norm(steps, axis=0)
    if not (np.isfinite(sizes).all() and sizes.all()):
        return
    cosines = (steps / sizes).T @ (steps / sizes)
    skew = np.abs(cosines - np.eye(len(sizes))).max()
    if skew < _LARGEST_SKEW:
        return
    physical = np.diag(draw.spacing) @ draw.matrix[:-1, :-1] / facts_of(draw).source.spacing
    left, _, right = np.linalg.svd(physical)
    rotation = left @ right
    only_flips = np.allclose(np.abs(rotation), np.eye(len(sizes)), atol=1e-6)
    if not only_flips and np.abs(rotation.T @ cosines @ rotation - cosines).max() >= _LARGEST_SKEW:
        degrees = np.degrees(np.arcsin(min(skew, 1)))
        warn(
            f"A rotation on a tilted grid also shears: this affine's axes are {degrees:.0f}° "
            "from a right angle. Resample the scan onto orthogonal axes first, as MONAI's Spacingd does.",
        )


def _inverse_target(value: MetaTensor, name: str, extra_info: dict[str, Any]) -> Any:
    """The value may be a prediction that has only borrowed this entry's history."""
    target, draw = extra_info["target"], extra_info["draw"]
    if "axes" not in extra_info:
        return target
    if isinstance(target, Image):
        return Image(_INTERPOLATIONS[extra_info["mode"]], axes=extra_info["axes"], zoom=target.zoom)
    if isinstance(target, Label):
        voxels = round(math.prod(draw.shape) * extra_info.get("density", 1))
        has_other_channels = value.numel() != extra_info["channels"] * voxels
        if target.swap and facts_of(draw).mirrors and has_other_channels:
            raise InvalidInput(
                f"{name} has a different number of channels from the label, so the ids in the label's `swap` "
                "cannot be swapped back: take the argmax before you invert it"
            )
        target = dataclasses.replace(target, smooth=False)
    return dataclasses.replace(target, axes=extra_info["axes"])


def _affine(value: Any) -> Floats:
    return np.array(value.affine.numpy(), np.float64) if isinstance(value, MetaTensor) else np.eye(4)


def _columns(entry: ArrayEntry, affine: Floats) -> list[int]:
    """The affine's column for each spatial axis. MONAI counts every axis after the channels."""
    counted = entry.axes if entry.axes[0] in SPATIAL else entry.axes[1:]
    columns = [counted.index(axis) for axis in entry.spatial]
    if max(columns) >= len(affine) - 1:
        raise InvalidInput(
            f"{entry.name} has a {len(affine) - 1}D affine, which does not cover the axes {entry.axes!r}: "
            "MONAI's arrays are 'CXY' or 'CXYZ'"
        )
    return columns


def _like(result: torch.Tensor, source: Any, affine: Floats | None) -> MetaTensor:
    """A table of coordinates has no affine of its own, and keeps only its history."""
    tracked = MetaTensor(result)
    if isinstance(source, MetaTensor):
        if affine is not None:
            tracked.meta = dict(source.meta)
        tracked.applied_operations = list(source.applied_operations)
    if affine is not None:
        tracked.affine = torch.from_numpy(affine)
        if "pixdim" in tracked.meta:  # NIfTI's header field, which MONAI keeps current too
            sizes = np.linalg.norm(affine[:-1, :-1], axis=0)[:3]
            pixdim = tracked.meta["pixdim"] = copy.deepcopy(tracked.meta["pixdim"])
            for axis, size in enumerate(sizes.tolist(), 1):
                pixdim[axis] = size
    if hasattr(source, "spatial_ndim"):
        tracked.spatial_ndim = source.spatial_ndim  # setting an affine guesses it, and a 2D image's is often 4x4
    return tracked
