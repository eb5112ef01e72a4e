"""Rules for MONAI's detection transforms. Each runs on the boxes itself, beside images that have no channels."""

import copy
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import torch
from monai.apps.detection.transforms import dictionary as mt
from monai.transforms.croppad.array import Crop
from monai.utils.enums import TraceKeys
from monai.utils.misc import fall_back_tuple

from ._crop_rules import check_padding
from ._entries import Entries
from ._foreground import Masks, inside_and_outside
from ._resizing_rules import check_modes, zoom
from ._rules import LARGE, MEDIUM, RULES, Patch, Rule, each, require, rule
from ._spatial_rules import flip, turn

_INDICES = "augd_foreground", "augd_background"


def _on_boxes(t: Any, entries: Entries, others: dict[Hashable, Any], **settings: Any) -> tuple[Any, Any]:
    """A copy of the transform with other `settings`, as threads may share it, and what that copy returns."""
    own = copy.copy(t)
    vars(own).update(settings)
    # The transform itself will invert the boxes, by the id in their history and by what it drew last.
    own.get_transform_info = lambda: type(t).get_transform_info(own) | {TraceKeys.ID: id(t)}
    moved = own(others | {key: torch.empty(0, *entry.shape) for key, entry in entries.items()})
    del own.get_transform_info
    vars(t).update({name: value for name, value in vars(own).items() if name not in settings})
    return own, moved


def _move_boxes(t: Any, entries: Entries) -> Any:
    """Gives the transform with what it drew, or None if it did not fire."""
    drawn, moved = _on_boxes(t, entries, entries.others, **({"image_keys": ()} if hasattr(t, "image_keys") else {}))
    entries.others |= {key: value for key, value in moved.items() if key not in entries}
    return drawn if getattr(drawn, "_do_transform", True) else None


def _check_images(t: Any) -> None:
    require(t.image_keys, "it has no images")


rule(mt.ClipBoxToImaged, images=lambda _: ())(_move_boxes)

_OF_IMAGES = {"images": lambda t: t.image_keys, "check": _check_images}


@rule(mt.FlipBoxd, mt.RandFlipBoxd, **_OF_IMAGES)
def _flip(t: Any, entries: Entries) -> None:
    for entry in each(t, entries) if _move_boxes(t, entries) else ():
        flip(entry, t.flipper.spatial_axis)


@rule(mt.RandRotateBox90d, **_OF_IMAGES)
def _turn(t: Any, entries: Entries) -> None:
    drawn = _move_boxes(t, entries)
    for entry in each(t, entries) if drawn else ():
        turn(entry, drawn._rand_k, t.spatial_axes)


def _check_zoom(t: Any) -> None:
    _check_images(t)
    check_modes(t)
    require(t.rand_zoom.dtype == torch.float32, f"augd does not support dtype={t.rand_zoom.dtype}")
    for mode in t.padding_mode if t.keep_size else ():
        check_padding(mode, t.rand_zoom.kwargs)


@rule(mt.RandZoomBoxd, **_OF_IMAGES | {"check": _check_zoom}, pays_from=MEDIUM)
def _zoom(t: Any, entries: Entries) -> None:
    if _move_boxes(t, entries):
        for entry, *modes in zip(each(t, entries), t.mode, t.padding_mode, t.align_corners):
            zoom(entry, t.rand_zoom, *modes)


def _centres_near_boxes(t: Any, data: dict[Hashable, Any]) -> Masks | None:
    if all(data.get(key) is not None for key in (t.fg_indices_key, t.bg_indices_key)):
        return None
    shape = data[t.image_keys[0]].shape[1:]
    t.spatial_size, near = fall_back_tuple(t.spatial_size_, shape), np.zeros((1, *shape), bool)
    for box in t.generate_fg_center_boxes_np(data[t.box_keys], shape):
        near[0][tuple(slice(*ends) for ends in box.reshape(2, -1).T)] = True
    return inside_and_outside(near, data[t.thresh_image_key] if t.thresh_image_key else None, t.image_threshold)


def _patches(t: Any, data: dict[Hashable, Any], entries: Entries, found: Any) -> Iterator[Patch]:
    given = data.pop(t.fg_indices_key, None), data.pop(t.bg_indices_key, None)
    boxes = {key: data[key] for key in (t.box_keys, *t.label_keys)} | dict(zip(_INDICES, found or given))
    settings = {"fg_indices_key": _INDICES[0], "bg_indices_key": _INDICES[1], "thresh_image_key": None}
    drawn, patches = _on_boxes(t, entries, boxes, **settings)
    for cropped, centre in zip(patches, drawn.centers):
        others = {key: value for key, value in cropped.items() if key not in entries}
        yield Patch(Crop.compute_slices(centre, drawn.spatial_size), None, others)


RULES[mt.RandCropBoxByPosNegLabeld] = Rule(patches=_patches, masks=_centres_near_boxes, pays_from=LARGE)
