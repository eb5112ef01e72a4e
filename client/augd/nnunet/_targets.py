"""What nnU-Net does to a patch once it is augmented: the cascade's steps, regions and deep supervision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.utils.deep_supervision_downsampling import DownsampleSegForDSTransform
from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTansform
from batchgeneratorsv2.transforms.utils.seg_to_regions import ConvertSegmentationToRegionsTransform

import augd

from .._for_adapters import AnyArray


class Finishing:
    """The trainer's own transforms from after -1 becomes 0.

    Regions and deep supervision give the same values here without a pass through floats. Others run as they are.
    """

    def __init__(self, transforms: Any, patch_size: Sequence[int]) -> None:
        steps = list(getattr(transforms, "transforms", ()))
        removals = [number for number, step in enumerate(steps) if isinstance(step, RemoveLabelTansform)]
        if not removals:
            raise augd.InvalidInput(
                "augd replaces a trainer's transforms up to RemoveLabelTansform, but get_training_transforms did not "
                "return a ComposeTransforms that contains one: add it where the augmentation ends"
            )
        self.other_steps = steps[removals[0] + 1 :]
        self._pickers: list[tuple[slice, ...]] | None = None
        self._regions: list[list[int]] | None = None
        if self._ends_with(DownsampleSegForDSTransform):
            self._pickers = _pickers(self.other_steps[-1].ds_scales, patch_size)
            if self._pickers is not None:
                self.other_steps.pop()
        if self._ends_with(ConvertSegmentationToRegionsTransform) and self.other_steps[-1].channel_in_seg == 0:
            self._regions = [ids.int().tolist() for ids in self.other_steps.pop().regions]

    @property
    def keeps_label(self) -> bool:
        """Whether the finest target is the label itself."""
        return not self.other_steps and self._regions is None

    def _ends_with(self, kind: type) -> bool:
        return bool(self.other_steps) and type(self.other_steps[-1]) is kind

    def __call__(self, image: AnyArray, label: AnyArray) -> tuple[AnyArray, AnyArray | list[AnyArray]]:
        if self.other_steps:
            sample = {"image": torch.from_numpy(image), "segmentation": torch.from_numpy(label)}
            for step in self.other_steps:
                sample = step(**sample)
            image, target = sample["image"].numpy(), sample["segmentation"]
            if isinstance(target, list):
                return image, [level.numpy() for level in target]
            label = target.numpy()
        if self._regions is not None:
            label = _masks(label[0], self._regions)
        return image, label if self._pickers is None else [label[picker] for picker in self._pickers]


def _masks(label: AnyArray, regions: list[list[int]]) -> AnyArray:
    masks = np.zeros((len(regions), *label.shape), bool)
    for mask, ids in zip(masks, regions):
        for each in ids:
            mask |= label == each
    return masks


def _pickers(scales: Sequence[Any], patch_size: Sequence[int]) -> list[tuple[slice, ...]] | None:
    """The voxels that torch's "nearest-exact" takes at each scale, or None unless they are evenly spaced."""
    pickers = []
    for scale in scales:
        picker = [slice(None)]
        for length, factor in zip(patch_size, np.broadcast_to(scale, len(patch_size))):
            stride, rest = divmod(length, max(round(length * factor), 1))
            if rest:
                return None
            picker.append(slice(stride // 2, None, stride))
        pickers.append(tuple(picker))
    return pickers
