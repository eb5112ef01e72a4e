"""Keeps the affine and the history of MONAI's MetaTensors in step with a draw, and undoes one from that history."""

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

from .. import Draw, Image, Label, Scores
from .._for_adapters import ArrayEntry, CoordinateEntry, Floats, facts_of, moved_affine, with_affine

MARK = "augd_mark"  # the key, in a step of a history, of the Augmentd that made it


# Invertd(nearest_interp=True) rewrites any "mode" in a history that holds one of MONAI's own names.
_MODES = {"nearest": "nearest", "linear": "linear", "cubic": "bicubic"}
_INTERPOLATIONS: dict[str, Any] = {mode: name for name, mode in _MODES.items()}


def follow(
    result: torch.Tensor, source: Any, entry: ArrayEntry | CoordinateEntry, draw: Draw
) -> tuple[MetaTensor, dict[str, Any]]:
    """The result with its source's metadata brought up to date, and what `undo` will need."""
    # A Lambda's function stays out of the history, which is pickled with every batch.
    extra_info: dict[str, Any] = {"draw": None if facts_of(draw).ran_lambda else draw, "target": entry.target}
    if isinstance(entry, CoordinateEntry):
        return _like(result, source, None), extra_info
    affine, values = _affine(source), result.as_subclass(torch.Tensor)
    extra_info |= {"axes": entry.axes, "channels": entry.channels, "affine": affine.tolist()}
    if entry.zoom:
        extra_info["density"] = float(np.prod(entry.zoom))
    if isinstance(entry.target, Image):
        extra_info["mode"] = _MODES[entry.target.interpolation]
        if facts_of(draw).exchanges_ids:
            extra_info["sum"] = _sum(values)  # which tells the image from a prediction that borrows its history
    if not isinstance(result, MetaTensor):
        return _like(result, source, moved_affine(entry, affine, draw.matrix)), extra_info
    result.applied_operations = list(source.applied_operations)
    return result, extra_info


def follow_matrix(result: torch.Tensor, source: Any, backward: Floats) -> tuple[MetaTensor, dict[str, Any]]:
    """As `follow`, for a channel-first array whose indices `backward` takes to its source's."""
    affine = _affine(source)
    moved = affine @ to_affine_nd(len(affine) - 1, backward)
    return _like(result, source, moved), {"affine": affine.tolist()}


def undone(result: torch.Tensor, value: MetaTensor, place: int = -1) -> MetaTensor:
    """The result of undoing one step of the value's history, with the metadata from before that step."""
    affine = value.applied_operations[place][TraceKeys.EXTRA_INFO].get("affine")
    restored = _like(result, value, None if affine is None else np.array(affine))
    del restored.applied_operations[place]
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
    on_cpu = value.as_tensor().cpu()
    return undone(draw.invert(on_cpu, _inverse_target(on_cpu, name, extra_info)).to(value.device), value)


def _inverse_target(value: torch.Tensor, name: str, extra_info: dict[str, Any]) -> Any:
    """The value may be a prediction that has only borrowed this entry's history."""
    target, draw, axes = extra_info["target"], extra_info["draw"], extra_info.get("axes")
    if axes is None or not isinstance(target, Image | Label):
        return target if axes is None else dataclasses.replace(target, axes=axes)
    channels = value.numel() / round(math.prod(draw.shape) * extra_info.get("density", 1))
    scores = Scores(_INTERPOLATIONS[extra_info.get("mode", "nearest")], axes=axes, zoom=target.zoom)
    if isinstance(target, Label):
        if channels == extra_info["channels"] or not target.swap:
            return dataclasses.replace(target, smooth=False, axes=axes, swap=target.swap or ())
        return dataclasses.replace(scores, swap=target.swap)
    if isinstance(target, Scores):
        return dataclasses.replace(scores, swap=target.swap)
    if "sum" in extra_info and extra_info["sum"] != _sum(value):
        if channels == 1 and bool((value.double() % 1 == 0).all()):
            return Label(axes=axes, zoom=target.zoom)
        if channels > 1 and channels == extra_info["channels"]:
            raise InvalidInput(
                f"{name} has the image's channels but not its values, so it is unknown whether it holds scores for "
                "the ids in the label's `swap`: name the label in Invertd's orig_keys"
            )
        if channels > 1:
            return scores
    return dataclasses.replace(scores, swap=())


def _sum(values: torch.Tensor) -> float:
    return float(values.nansum(dtype=torch.float64).float())


def _affine(value: Any) -> Floats:
    return np.array(value.affine.numpy(), np.float64) if isinstance(value, MetaTensor) else np.eye(4)


def _like(result: torch.Tensor, source: Any, affine: Floats | None) -> MetaTensor:
    """A table of coordinates has no affine of its own, and keeps only its history."""
    tracked: MetaTensor = MetaTensor(result) if affine is None else with_affine(result, MetaTensor, source, affine)
    if isinstance(source, MetaTensor):
        tracked.applied_operations = list(source.applied_operations)
    return tracked
