"""Rules for crops and pads."""

import math
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import torch
from monai.transforms.croppad import dictionary as mt
from monai.transforms.croppad.array import CenterSpatialCrop, Crop
from monai.transforms.croppad.functional import pad_nd
from monai.utils.misc import ensure_tuple_rep, fall_back_tuple

from ._entries import Entries, PendingEntry, Shape, translation
from ._foreground import class_masks, pos_neg_masks
from ._rules import LARGE, RULES, Patch, Rule, each, look_up, require, rule

Patches = list[Patch]

# NumPy's names and torch's, as SciPy's.
_BORDERS = {
    "constant": "constant",
    "edge": "nearest",
    "replicate": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "wrap",
    "circular": "wrap",
}


_COMPUTED = ("minimum", "maximum", "mean", "median", "linear_ramp")


def check_padding(mode: Any, options: dict[str, Any]) -> None:
    if mode not in _COMPUTED:
        _border_and_fill(mode, options)


def _pad_entry(entry: PendingEntry, widths: Any, mode: Any, options: dict[str, Any]) -> None:
    if mode not in _COMPUTED:
        entry.pad(widths, *_border_and_fill(mode, options))
    elif np.any(widths):  # which is seldom, as such a pad is there for the odd small scan
        backward = translation([-before for before, _ in widths])
        entry.record("moved", backward=np.linalg.inv(backward).round().tolist())
        entry.replace(pad_nd(entry.present(), [(0, 0), *widths], mode, **options), backward)


def _border_and_fill(mode: Any, options: dict[str, Any]) -> tuple[str, float]:
    """The border and the fill."""
    border = look_up("the padding modes", mode, _BORDERS)
    if not options:
        return border, 0
    fill: Any = options.get("value", options.get("constant_values"))
    is_plain = len(options) == 1 and border == "constant" and isinstance(fill, Real)
    require(is_plain, f"augd pads with one constant, and does not support {options}")
    return border, float(fill)


def resize_by_crop_and_pad(entry: PendingEntry, resizer: Any, mode: Any, options: dict[str, Any]) -> None:
    entry.crop(resizer.cropper.compute_slices(entry.shape))
    _pad_entry(entry, resizer.padder.compute_pad_width(entry.shape)[1:], mode, options)


def _check_pad(t: Any) -> None:
    for mode in t.mode:
        check_padding(mode, getattr(t.padder, "padder", t.padder).kwargs)


@rule(mt.SpatialPadd, mt.BorderPadd, mt.DivisiblePadd, check=_check_pad)
def _pad(t: Any, entries: Entries) -> None:
    for key, mode in t.key_iterator(entries, t.mode):
        entry = entries[key]
        _pad_entry(entry, t.padder.compute_pad_width(entry.shape)[1:], mode, t.padder.kwargs)


@rule(mt.ResizeWithPadOrCropd, check=_check_pad)
def _pad_or_crop(t: Any, entries: Entries) -> None:
    for key, mode in t.key_iterator(entries, t.mode):
        resize_by_crop_and_pad(entries[key], t.padder, mode, t.padder.padder.kwargs)


def _centre(size: Any, shape: Shape) -> Any:
    return CenterSpatialCrop(size).compute_slices(shape)


@rule(mt.CenterSpatialCropd)
def _centre_crop(t: Any, entries: Entries) -> None:
    for entry in each(t, entries):
        entry.crop(t.cropper.compute_slices(entry.shape))


@rule(mt.CenterScaleCropd)
def _centre_scale_crop(t: Any, entries: Entries) -> None:
    for entry in each(t, entries):
        scales = ensure_tuple_rep(t.cropper.roi_scale, len(entry.shape))
        entry.crop(_centre([math.ceil(scale * n) for scale, n in zip(scales, entry.shape)], entry.shape))


def _drawn_slices(cropper: Any, shape: Shape) -> Any:
    if cropper.random_center:
        return cropper._slices
    return _centre(cropper(torch.empty(0, *shape), randomize=False).shape[1:], shape)  # no channels, so no work


@rule(mt.RandSpatialCropd, mt.RandScaleCropd)
def _random_crop(t: Any, entries: Entries) -> None:
    t.randomize(each(t, entries)[0].shape)
    for entry in each(t, entries):
        entry.crop(_drawn_slices(t.cropper, entry.shape))


def _uniform_patches(t: Any, data: dict[Hashable, Any], entries: Entries, _: Any) -> Patches:
    t.randomize()
    cropper, shape = t.cropper.set_random_state(seed=int(t.sub_seed)).cropper, each(t, entries)[0].shape
    patches: Patches = []
    for _ in range(t.cropper.num_samples):
        cropper.randomize(shape)
        patches.append(Patch(_drawn_slices(cropper, shape), {}))
    return patches


def _around_centres(t: Any, entries: Entries) -> Patches:
    size = fall_back_tuple(t.cropper.spatial_size, each(t, entries)[0].shape)
    return [Patch(Crop.compute_slices(centre, size), {"crop_center": centre}) for centre in t.cropper.centers]


def _weighted_patches(t: Any, data: dict[Hashable, Any], entries: Entries, _: Any) -> Patches:
    t.randomize(data[t.w_key])
    return _around_centres(t, entries)


def _pos_neg_patches(t: Any, data: dict[Hashable, Any], entries: Entries, found: Any) -> Patches:
    given = data.pop(t.fg_indices_key, None), data.pop(t.bg_indices_key, None)
    t.randomize(data.get(t.label_key), *(found or given), data.get(t.image_key))
    return _around_centres(t, entries)


def _class_patches(t: Any, data: dict[Hashable, Any], entries: Entries, found: Any) -> Patches:
    given = data.pop(t.indices_key, None)
    t.randomize(data.get(t.label_key), found or given, data.get(t.image_key))
    return _around_centres(t, entries)


RULES[mt.RandSpatialCropSamplesd] = Rule(patches=_uniform_patches)
RULES[mt.RandWeightedCropd] = Rule(patches=_weighted_patches)
RULES[mt.RandCropByPosNegLabeld] = Rule(patches=_pos_neg_patches, masks=pos_neg_masks, pays_from=LARGE)
RULES[mt.RandCropByLabelClassesd] = Rule(patches=_class_patches, masks=class_masks, pays_from=LARGE)
