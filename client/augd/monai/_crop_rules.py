"""Rules for crops and pads."""

import math
from collections.abc import Hashable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from monai.transforms.croppad import dictionary as mt
from monai.transforms.croppad.array import CenterSpatialCrop, Crop
from monai.utils.misc import ensure_tuple_rep, fall_back_tuple
from monai.utils.type_conversion import convert_to_numpy

from ._entries import Entries, PendingEntry, Shape
from ._rules import LARGE, RULES, Rule, each, look_up, require, rule

Patches = list[tuple[Any, dict[str, Any]]]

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


def padding(mode: Any, options: dict[str, Any]) -> tuple[str, float]:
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
    entry.pad(resizer.padder.compute_pad_width(entry.shape)[1:], *padding(mode, options))


def _check_pad(t: Any) -> None:
    for mode in t.mode:
        padding(mode, getattr(t.padder, "padder", t.padder).kwargs)


@rule(mt.SpatialPadd, mt.BorderPadd, mt.DivisiblePadd, check=_check_pad)
def _pad(t: Any, entries: Entries) -> None:
    for key, mode in t.key_iterator(entries, t.mode):
        entry = entries[key]
        entry.pad(t.padder.compute_pad_width(entry.shape)[1:], *padding(mode, t.padder.kwargs))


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


def _uniform_patches(t: Any, data: dict[Hashable, Any], entries: Entries) -> Patches:
    t.randomize()
    cropper, shape = t.cropper.set_random_state(seed=int(t.sub_seed)).cropper, each(t, entries)[0].shape
    patches: Patches = []
    for _ in range(t.cropper.num_samples):
        cropper.randomize(shape)
        patches.append((_drawn_slices(cropper, shape), {}))
    return patches


def _around_centres(t: Any, entries: Entries) -> Patches:
    size = fall_back_tuple(t.cropper.spatial_size, each(t, entries)[0].shape)
    return [(Crop.compute_slices(centre, size), {"crop_center": centre}) for centre in t.cropper.centers]


def _weighted_patches(t: Any, data: dict[Hashable, Any], entries: Entries) -> Patches:
    t.randomize(data[t.w_key])
    return _around_centres(t, entries)


class _FlatIndices:
    """Stands for `np.flatnonzero(mask)`, which is slow to make. MONAI takes only its length and a few items."""

    def __init__(self, mask: npt.NDArray[np.bool_]) -> None:
        self._planes = mask
        self._ends = np.cumsum([np.count_nonzero(plane) for plane in mask], dtype=np.int64)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, rank: int) -> int:
        number = int(np.searchsorted(self._ends, rank, "right"))
        plane = self._planes[number]
        return number * int(plane.size) + int(np.flatnonzero(plane)[rank - self._ends[number]])


def _in_any_channel(mask: Any) -> Any:
    return mask[0] if len(mask) == 1 else mask.any(0)


def _valid(t: Any, data: dict[Hashable, Any]) -> Any:
    """Where the image allows a centre, or None."""
    image = data.get(t.image_key)
    return None if image is None else _in_any_channel(convert_to_numpy(image) > t.cropper.image_threshold)


def _pos_neg_patches(t: Any, data: dict[Hashable, Any], entries: Entries) -> Patches:
    found = [data.pop(t.fg_indices_key, None), data.pop(t.bg_indices_key, None)]
    label = data.get(t.label_key)
    if label is not None and any(indices is None for indices in found):
        ids, valid = convert_to_numpy(label), _valid(t, data)
        foreground = _in_any_channel((ids[1:] if len(ids) > 1 else ids) != 0)  # of several, channel 0 is background
        found = [_FlatIndices(foreground), _FlatIndices(~foreground if valid is None else valid > foreground)]
    t.randomize(label, *found, data.get(t.image_key))
    return _around_centres(t, entries)


def _masks_of_classes(ids: Any, count: int, valid: Any) -> Iterator[Any]:
    for mask in (channel != 0 for channel in ids) if len(ids) > 1 else (ids[0] == id_ for id_ in range(count)):
        yield mask if valid is None else mask & valid


def _class_patches(t: Any, data: dict[Hashable, Any], entries: Entries) -> Patches:
    found: Sequence[Any] | None = data.pop(t.indices_key, None)
    label, cropper = data.get(t.label_key), t.cropper
    if found is None and label is not None and _searches_classes(t) and (len(label) > 1 or cropper.num_classes):
        found = [*map(_FlatIndices, _masks_of_classes(convert_to_numpy(label), cropper.num_classes, _valid(t, data)))]
    t.randomize(label, found, data.get(t.image_key))
    return _around_centres(t, entries)


def _searches_classes(t: Any) -> bool:
    """This search keeps a byte a voxel for each class, and MONAI's eight in all, so it is not for many classes."""
    return not t.cropper.max_samples_per_class and (t.cropper.num_classes or 0) <= 32


RULES[mt.RandSpatialCropSamplesd] = Rule(patches=_uniform_patches)
RULES[mt.RandWeightedCropd] = Rule(patches=_weighted_patches)
RULES[mt.RandCropByPosNegLabeld] = Rule(
    patches=_pos_neg_patches, pays_from=lambda t: LARGE if t.fg_indices_key is None else math.inf
)
RULES[mt.RandCropByLabelClassesd] = Rule(
    patches=_class_patches, pays_from=lambda t: LARGE if t.indices_key is None and _searches_classes(t) else math.inf
)
