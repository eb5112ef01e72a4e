"""Neighbouring MONAI transforms as one Augmentd: MONAI draws, and augd computes."""

import copy
import logging
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from monai.data.meta_obj import get_track_meta
from monai.data.meta_tensor import MetaTensor, get_spatial_ndim
from monai.transforms.compose import execute_compose
from monai.transforms.croppad.array import SpatialCrop
from monai.transforms.inverse import InvertibleTransform
from monai.transforms.transform import Randomizable
from monai.transforms.utils import allow_missing_keys_mode
from monai.utils.enums import TraceKeys
from monai.utils.misc import MAX_SEED, ImageMetaKey
from monai.utils.type_conversion import convert_to_tensor

from .. import Pipeline
from . import _cached, _meta_tensors
from ._entries import Entries, PendingEntry, run
from ._inverse import undo_steps
from ._rules import HUGE, RULES, each, images_of
from ._transform import Augmentd

log = logging.getLogger("augd.monai")

_KEYS_OF_INDICES = ("fg_indices_key", "bg_indices_key", "indices_key")
_ANY_CROP = SpatialCrop(roi_slices=[slice(None)])
_PADS = {"PadListDataCollate", "Pad", "SpatialPad", "BorderPad", "DivisiblePad"}
_COVERS = "augd_covers"  # the key, in a step of a history, of the kinds of transform that it stands for


class ConvertedAugmentd(Augmentd):
    """Only the first of its `transforms` may make patches. Its `pipeline` is empty: each call has its own steps."""

    round_trips_to_save = 1.0  # on average, or MONAI runs the sample

    def __init__(self, transforms: Sequence[Any]) -> None:
        keys = _keys_of(transforms)
        super().__init__(Pipeline([], axes="CXYZ"), keys, allow_missing_keys=True)  # each transform checks its own
        self.transforms = tuple(transforms)
        self._logged: set[str] = set()

    def __repr__(self) -> str:
        return f"Augmentd({self._names()})"

    def _names(self) -> str:
        return ", ".join(_kinds(self.transforms))

    def part(self, start: int, end: int) -> "ConvertedAugmentd":
        """The group of some of the same transforms. This one can invert what that one does."""
        part = copy.copy(self)
        part.transforms = self.transforms[start:end]
        part.keys = _keys_of(part.transforms)
        return part

    def set_random_state(
        self, seed: int | None = None, state: np.random.RandomState | None = None
    ) -> "ConvertedAugmentd":
        super().set_random_state(seed, state)
        for transform in self.transforms:
            if isinstance(transform, Randomizable):
                transform.set_random_state(int(self.R.randint(MAX_SEED, dtype="uint32")))
        return self

    def for_cache(self, data: dict[Hashable, Any], reader: Any) -> dict[Hashable, Any]:
        """The case as a dataset should keep it, for this group to read first."""
        first = self.transforms[0]
        lent = [*self.keys, *(getattr(first, name, None) for name in _KEYS_OF_INDICES)]
        if _is_batch(data) or self._misfit(data):
            return data
        data = _cached.for_cache(data, filter(data.__contains__, lent), reader)
        if masks := RULES[type(first)].masks(first, data):
            data.searched = masks.identity, masks.counted()
        return data

    def __call__(self, data: Mapping[Hashable, Any]) -> Any:
        if isinstance(data, Mapping) and _is_batch(data):
            return self._leave_to_monai(data, "an entry is a collated batch")
        return super().__call__(data)

    def _leave_to_monai(self, data: Mapping[Hashable, Any], reason: str, level: int = logging.WARNING) -> Any:
        self._log_once(f"MONAI runs {self._names()} itself on samples where {reason}.", level)
        return execute_compose(data, self.transforms)

    def _augment(self, data: dict[Hashable, Any]) -> Any:
        case = data.pop(_cached.KEY, None)
        lent = {key: data[key] for key in getattr(case, "lent", ()) if key in data}
        if reason := self._misfit(data):
            return self._leave_to_monai(data | copy.deepcopy(lent), reason)
        if self._round_trips_saved(data, lent) < self.round_trips_to_save:
            reason = "the images are so small, or the transforms so rarely applied, that the server would be slower"
            return self._leave_to_monai(data | copy.deepcopy(lent), reason, logging.INFO)
        first = self.transforms[0]
        rule, values = RULES[type(first)], {key: _plain(data[key]) for key in self.keys if key in data}

        def new_entries(others: dict[Hashable, Any]) -> Entries:
            entries = Entries({key: PendingEntry(value, data[key]) for key, value in values.items()})
            entries.others = others
            return entries

        if rule.patches is None:
            patches = [self._follow(self.transforms, new_entries(data))]
        else:
            patches, indices = [], None
            if masks := rule.masks(first, data):
                counts = case.counts_of(masks) if lent else None
                indices = masks.indices(masks.counted() if counts is None else counts)
            for index, patch in enumerate(rule.patches(first, data, new_entries(data), indices)):
                entries = new_entries(copy.deepcopy(data | dict.fromkeys(values)) | dict(patch.others))
                for entry in each(first, entries):
                    entry.cut_patch(patch.slices)
                    entry.meta = {} if patch.meta is None else {ImageMetaKey.PATCH_INDEX: index, **patch.meta}
                patches.append(self._follow(self.transforms[1:], entries))
        run(entry for entries in patches for entry in entries.values())
        # Later transforms may change one patch's entries in place.
        for key, entry in (item for entries in patches for item in entries.items()):
            if entry.is_as_given and (rule.patches or key in lent):
                entry.value = entry.value.clone()
        results = [entries.others | self._results(entries, data) for entries in patches]
        return results if rule.patches else results[0]

    def _misfit(self, data: dict[Hashable, Any]) -> str | None:
        """What only a sample can show."""
        present = {key: data[key] for key in self.keys if key in data}
        for key, value in present.items():
            if not isinstance(value, np.ndarray | torch.Tensor) or value.ndim not in (3, 4) or 0 in value.shape[1:]:
                return f"{key!r} is not a 2D or 3D image with channels first"
            if isinstance(value, torch.Tensor) and (not value.is_cpu or value.requires_grad or value.is_complex()):
                return f"{key!r} is on a GPU, is complex or needs gradients"
        shapes = {key: tuple(value.shape[1:]) for key, value in present.items()}
        for transform in self.transforms:
            rule, name, images = RULES[type(transform)], type(transform).__name__, images_of(transform)
            keys = shapes.keys() & images
            if images and len(set(map(shapes.get, keys))) != 1:
                return f"the entries of {name} are all missing, or differ in shape"
            if rule.reads_spatial_ndim and any(get_spatial_ndim(present[key]) != len(shapes[key]) for key in keys):
                return f"an entry of {name} has an axis that is neither the channel axis nor a spatial one"
            if not all(rule.takes(transform, present[key]) for key in keys):
                return f"{name} is for another number of axes"
            if rule.reads_affine and not all(_has_own_affine(key, data) for key in keys):
                return f"an entry of {name} is no MetaTensor, or has its metadata under a key of its own too"
        return None

    def _round_trips_saved(self, data: dict[Hashable, Any], lent: Collection[Hashable]) -> float:
        """An estimate, from the size of the input. MONAI would need a copy of what a cache has lent."""
        sizes = {key: math.prod(data[key].shape) for key in self.keys if key in data}
        saved, patches = sum(sizes.get(key, 0) for key in lent) / HUGE, 1
        for transform in self.transforms:
            rule = RULES[type(transform)]
            size = max((sizes.get(key, 0) for key in images_of(transform)), default=0)
            saved += patches * getattr(transform, "prob", 1) * size / rule.pays_from
            if rule.patches:
                patches = getattr(transform, "cropper", transform).num_samples
        return saved

    def _follow(self, transforms: Sequence[Any], entries: Entries) -> Entries:
        for transform in transforms:
            rule = RULES[type(transform)]
            assert rule.draw is not None
            if all(rule.fits(transform, entry) for entry in each(transform, entries)):
                rule.draw(transform, entries)
                continue
            self._log_once(
                f"MONAI runs {type(transform).__name__} itself where augd cannot reproduce it for the dtype or shape."
            )
            run(entries.values())
            copies = {key: entries[key].value.clone() for key in transform.key_iterator(entries)}
            for key, value in transform(copies).items():
                entries[key].value = convert_to_tensor(value, track_meta=False)
                entries[key].dtype = value.dtype
        return entries

    def _results(self, entries: Entries, data: dict[Hashable, Any]) -> dict[Hashable, Any]:
        if not get_track_meta():
            return {key: entry.value for key, entry in entries.items()}
        results = {}
        for key, entry in entries.items():
            result, extra_info = _meta_tensors.follow_matrix(entry.value, data[key], entry.backward)
            result.meta.update(entry.meta)
            if self.tracing:
                if entry.patch_backward is not None:
                    patch, _ = _meta_tensors.follow_matrix(entry.value, data[key], entry.patch_backward)
                    extra_info["affine"] = patch.affine.tolist()
                    # It stops an earlier transform's inverse from taking the patch for the whole.
                    cropper = getattr(self.transforms[0], "cropper", _ANY_CROP)
                    result.push_applied_operation(cropper.get_transform_info())
                extra_info |= {"shape": entry.shape, "steps": entry.history, "last_affine": result.affine.tolist()}
                step = {
                    TraceKeys.ORIG_SIZE: data[key].shape[1:],
                    TraceKeys.LAZY: False,
                    TraceKeys.EXTRA_INFO: extra_info,
                    _COVERS: _kinds(self._acting_on(key)),
                }
                result.push_applied_operation(self.get_transform_info() | step)
            results[key] = result
        return results

    def _acting_on(self, key: Hashable) -> list[Any]:
        return [transform for transform in self.transforms if key in transform.keys]

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        restored = dict(data)
        for key in filter(self._acting_on, data):
            # A dataset's cache may have cut the group in two, and MONAI may have run either part.
            value, remaining = restored[key], self._acting_on(key)
            while remaining:
                place, record = _last_record(value, remaining[-1])
                if (covered := record.get(_COVERS)) and covered == _kinds(remaining[-len(covered) :]):
                    del remaining[-len(covered) :]
                    result = undo_steps(value, f"sample[{key!r}]", record[TraceKeys.EXTRA_INFO], is_padded=place < -1)
                    value = _meta_tensors.undone(result, value, place)
                elif isinstance(transform := remaining.pop(), InvertibleTransform):
                    with allow_missing_keys_mode(cast(Any, transform)):
                        value = transform.inverse({key: value})[key]
            restored[key] = value
        return restored

    def _log_once(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self._logged:
            self._logged.add(message)
            log.log(level, "%s", message)


def _plain(value: Any) -> torch.Tensor:
    """As it lies in memory. MONAI's conversion would copy a scan that is in nibabel's order."""
    plain: torch.Tensor = (
        value.as_subclass(torch.Tensor)
        if isinstance(value, torch.Tensor)
        else convert_to_tensor(value, track_meta=False)
    )
    return plain


def _is_batch(data: Mapping[Hashable, Any]) -> bool:
    return any(getattr(value, "is_batch", False) is True for value in data.values())


def _has_own_affine(key: Hashable, data: dict[Hashable, Any]) -> bool:
    has_twin = any(str(other).startswith(f"{key}_") and isinstance(data[other], Mapping) for other in data)
    return isinstance(data[key], MetaTensor) and get_track_meta() and not has_twin


def _keys_of(transforms: Sequence[Any]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(key for transform in transforms for key in images_of(transform)))


def _kinds(transforms: Sequence[Any]) -> list[str]:
    return [type(transform).__name__ for transform in transforms]


def _last_record(value: Any, transform: Any) -> tuple[int, dict[str, Any]]:
    """With its place from the end. As MONAI does, it passes over padding that was added outside the Compose."""
    history = value.applied_operations if isinstance(value, MetaTensor) and not value.is_batch else []
    outside = _PADS - {type(getattr(transform, "padder", None)).__name__}
    for place in range(-1, -len(history) - 1, -1):
        if history[place].get(TraceKeys.CLASS_NAME) not in outside:
            return place, history[place]
    return -1, {}
