"""Finds the nth voxel of a mask, which is all that MONAI's crops ask of the indices that they would list."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from monai.utils.type_conversion import convert_to_numpy

from .._for_adapters import AnyArray

Counts = npt.NDArray[np.int64]  # for each mask, its voxels up to the end of each slab

_SLAB_VOXELS = 2**16  # which stay in cache


class Masks(NamedTuple):
    """Some masks of a label, and perhaps of an image. `of` makes one from a slab of each array."""

    arrays: list[AnyArray]
    count: int  # type: ignore[assignment]
    of: Callable[..., AnyArray]
    settings: Hashable

    @property
    def identity(self) -> Hashable:
        return self.settings, *((each.ctypes.data, each.shape, each.strides, each.dtype) for each in self.arrays)

    @property
    def _step(self) -> int:
        return max(1, _SLAB_VOXELS // math.prod(self.arrays[0].shape[2:]))

    def in_slab(self, mask: int, slab: int) -> AnyArray:
        return self.of(mask, *(each[:, slab * self._step : (slab + 1) * self._step] for each in self.arrays))

    def counted(self) -> Counts:
        slabs = range(-(-self.arrays[0].shape[1] // self._step))
        counts = [[np.count_nonzero(self.in_slab(mask, slab)) for mask in range(self.count)] for slab in slabs]
        return np.cumsum(counts, axis=0, dtype=np.int64).T

    def indices(self, counts: Counts) -> list["FlatIndices"]:
        return [FlatIndices(self, mask, ends) for mask, ends in enumerate(counts)]


class FlatIndices:
    """Stands for `np.flatnonzero` of one of the masks."""

    def __init__(self, masks: Masks, mask: int, ends: Counts) -> None:
        self._masks, self._mask, self._ends = masks, mask, ends

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, rank: int) -> int:
        slab = int(np.searchsorted(self._ends, rank, "right"))
        start = slab * self._masks._step * math.prod(self._masks.arrays[0].shape[2:])
        return start + int(np.flatnonzero(self._masks.in_slab(self._mask, slab))[rank - self._ends[slab]])


def pos_neg_masks(t: Any, data: dict[Hashable, Any]) -> Masks | None:
    is_given = all(data.get(key) is not None for key in (t.fg_indices_key, t.bg_indices_key))
    if is_given or data.get(t.label_key) is None:
        return None
    return inside_and_outside(data[t.label_key], data.get(t.image_key), t.cropper.image_threshold)


def inside_and_outside(label: Any, image: Any, threshold: float) -> Masks:
    def of(mask: int, ids: AnyArray, image: AnyArray | None = None) -> AnyArray:
        foreground = _in_any_channel(
            (ids[1:] if len(ids) > 1 else ids) != ids.dtype.type(0)
        )  # of several, channel 0 is background
        if mask == 0:
            return foreground
        return ~foreground if image is None else _in_any_channel(image > threshold) > foreground

    return Masks(_arrays(label, image), 2, of, ("pos and neg", threshold))


def class_masks(t: Any, data: dict[Hashable, Any]) -> Masks | None:
    cropper = t.cropper

    def of(mask: int, ids: AnyArray, image: AnyArray | None = None) -> AnyArray:
        own: AnyArray = ids[mask] != 0 if len(ids) > 1 else ids[0] == mask
        return own if image is None else own & _in_any_channel(image > cropper.image_threshold)

    is_given = data.get(t.indices_key) is not None or cropper.max_samples_per_class
    arrays = [] if is_given else _arrays(data.get(t.label_key), data.get(t.image_key))
    count = arrays and (len(arrays[0]) if len(arrays[0]) > 1 else cropper.num_classes)
    return Masks(arrays, count, of, ("classes", count, cropper.image_threshold)) if count else None


def _arrays(label: Any, image: Any) -> list[AnyArray]:
    return [] if label is None else [convert_to_numpy(each) for each in (label, image) if each is not None]


def _in_any_channel(mask: AnyArray) -> AnyArray:
    return np.asarray(mask[0] if len(mask) == 1 else mask.any(0))
