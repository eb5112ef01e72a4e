"""Pipelines with the steps and sizes of MONAI's tutorials and bundles, and synthetic scans for them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import monai.apps.detection.transforms.dictionary as detection
import monai.transforms as mt
import nibabel
import numpy as np
import torch

from examples import monai_spleen

KEYS, MODES = ["image", "label"], ("bilinear", "nearest")


class Recipe(NamedTuple):
    steps: Callable[[], list]
    scan: Callable  # writes files into a folder, and returns the case
    reads: int  # in a pass
    batch_size: int = 1
    is_cached: bool = True


def _flips(prob, keys=KEYS):
    return [mt.RandFlipd(keys, prob=prob, spatial_axis=axis) for axis in range(3)]


def _prepared(pixdim, low, high):
    return [
        mt.LoadImaged(KEYS, ensure_channel_first=True),
        mt.ScaleIntensityRanged("image", low, high, 0, 1, clip=True),
        mt.CropForegroundd(KEYS, source_key="image", allow_smaller=True),
        mt.Orientationd(KEYS, axcodes="RAS", labels=None),
        mt.Spacingd(KEYS, pixdim, mode=MODES),
    ]


def _patches(size, count):
    return mt.RandCropByPosNegLabeld(KEYS, "label", size, pos=1, neg=1, num_samples=count, image_key="image")


def btcv(patch=96):
    turns = [*_flips(0.1), mt.RandRotate90d(KEYS, prob=0.1, max_k=3)]
    shift = mt.RandShiftIntensityd("image", offsets=0.1, prob=0.5)
    return [*_prepared((1.5, 1.5, 2), -175, 250), _patches((patch,) * 3, 4), *turns, shift]


def brats(patch=(224, 224, 144)):
    return [
        mt.LoadImaged(KEYS),
        mt.EnsureChannelFirstd("image"),
        mt.ConvertToMultiChannelBasedOnBratsClassesd("label"),
        mt.Orientationd(KEYS, axcodes="RAS", labels=None),
        mt.Spacingd(KEYS, pixdim=(1, 1, 1), mode=MODES),
        mt.RandSpatialCropd(KEYS, roi_size=patch, random_size=False),
        *_flips(0.5),
        mt.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
        mt.RandScaleIntensityd("image", factors=0.1, prob=1),
        mt.RandShiftIntensityd("image", offsets=0.1, prob=1),
    ]


def spleen(patch=96):
    return list(monai_spleen.monai_recipe(patch).transforms)


def spleen_bundle(patch=96):
    shift = mt.RandShiftIntensityd("image", offsets=0.1, prob=0.5)
    return [*_prepared((1.5, 1.5, 2), -57, 164), mt.EnsureTyped(KEYS), _patches((patch,) * 3, 4), shift]


def dynunet(patch=(128, 128, 96)):
    return [
        *_prepared((1.5, 1.5, 2), -175, 250),
        mt.SpatialPadd(KEYS, patch),
        _patches(patch, 2),
        mt.RandZoomd(KEYS, 0.15, 0.9, 1.2, ("trilinear", "nearest"), align_corners=(True, None)),
        mt.RandGaussianNoised("image", std=0.01, prob=0.15),
        mt.RandGaussianSmoothd("image", (0.5, 1.15), (0.5, 1.15), (0.5, 1.15), prob=0.15),
        mt.RandScaleIntensityd("image", factors=0.3, prob=0.15),
        *_flips(0.5),
        mt.CastToTyped(KEYS, dtype=(np.float32, np.uint8)),
        mt.EnsureTyped(KEYS),
    ]


def auto3dseg(patch=96):
    ranges = {"rotate_range": [0.26] * 3, "scale_range": [0.2] * 3}
    return [
        *_prepared((1.5, 1.5, 1.5), -175, 250),
        mt.SpatialPadd(KEYS, patch),
        mt.RandCropByLabelClassesd(KEYS, "label", (patch,) * 3, num_classes=2, num_samples=2, warn=False),
        mt.RandAffined(KEYS, (patch,) * 3, 0.2, **ranges, mode=MODES, padding_mode="border", cache_grid=True),
        *_flips(0.5),
        mt.RandGaussianSmoothd("image", (0.5, 1), (0.5, 1), (0.5, 1), prob=0.2),
        mt.RandScaleIntensityd("image", factors=0.3, prob=0.5),
        mt.RandShiftIntensityd("image", offsets=0.1, prob=0.5),
        mt.RandGaussianNoised("image", prob=0.2, std=0.1),
    ]


def prostate(patch=96):
    return [
        *_prepared((1.5, 1.5, 2), -175, 250),
        mt.RandBiasFieldd("image", 3, (0, 0.01), prob=0.175),
        mt.RandGaussianSmoothd("image", prob=0.175),
        mt.RandGibbsNoised("image", 0.175, (0.5, 1)),
        mt.RandAffined(KEYS, prob=0.175, rotate_range=5, shear_range=0.5, translate_range=25, mode=MODES),
        mt.RandRotate90d(KEYS, 0.175),
        mt.RandRotated(KEYS, 0.1, 0.1, 0.1, prob=0.175, mode=MODES),
        mt.Rand3DElasticd(KEYS, (0.5, 1.5), (0.5, 1.5), prob=0.175, mode=MODES),
        mt.RandZoomd(KEYS, 0.175, 0.9, 1.1, ("area", "nearest")),
        _patches((patch,) * 3, 4),
        mt.RandGaussianNoised("image", 0.175, 0.1, 0.25),
        mt.RandShiftIntensityd("image", 0.2, prob=0.175),
        mt.RandGaussianSharpend("image", prob=0.175),
        mt.RandAdjustContrastd("image", 0.175, 2),
        mt.RandKSpaceSpikeNoised("image", 0.175),
    ]


def self_supervised(patch=96):
    def spoiled(key):
        inside = mt.RandCoarseDropoutd(key, 6, 5, dropout_holes=True, max_spatial_size=32, prob=1)
        outside = mt.RandCoarseDropoutd(key, 6, 20, dropout_holes=False, max_spatial_size=64, prob=1)
        return [mt.OneOf([inside, outside]), mt.RandCoarseShuffled(key, 10, 8, prob=0.8)]

    return [
        *_prepared((2, 2, 2), -57, 164),
        mt.DeleteItemsd("label"),
        mt.SpatialPadd("image", patch),
        mt.RandSpatialCropSamplesd("image", (patch,) * 3, 2, random_size=False),
        mt.CopyItemsd("image", 2, ["target", "second"]),
        *spoiled("image"),
        *spoiled("second"),
    ]


def nodules(patch=(192, 192, 80)):
    masks = {"box_keys": "box", "label_keys": "kind", "box_mask_keys": "box_mask", "min_fg_label": 0}
    return [
        mt.LoadImaged("image", ensure_channel_first=True),
        mt.DeleteItemsd("label"),
        mt.EnsureTyped(["box", "kind"], dtype=(torch.float32, torch.long)),
        mt.ScaleIntensityRanged("image", -1024, 300, 0, 1, clip=True),
        detection.RandCropBoxByPosNegLabeld("image", "box", "kind", patch, num_samples=2),
        detection.RandZoomBoxd("image", "box", "image", 0.2, 0.7, 1.4, padding_mode="constant"),
        detection.ClipBoxToImaged("box", ["kind"], "image", remove_empty=True),
        *(detection.RandFlipBoxd("image", "box", "image", 0.5, axis) for axis in range(3)),
        detection.RandRotateBox90d("image", "box", "image", 0.75),
        detection.BoxToMaskd(**masks, box_ref_image_keys="image", ellipse_mask=True),
        mt.RandRotated(["image", "box_mask"], *[math.pi / 6] * 3, 0.2, mode="nearest", padding_mode="zeros"),
        detection.MaskToBoxd(**masks),
        mt.DeleteItemsd(["box_mask", "box", "kind"]),
        mt.RandGaussianNoised("image", 0.1, 0, 0.1),
        mt.RandGaussianSmoothd("image", (0.5, 1), (0.5, 1), (0.5, 1), prob=0.1),
        mt.RandScaleIntensityd("image", 0.25, prob=0.15),
        mt.RandShiftIntensityd("image", 0.1, prob=0.15),
        mt.RandAdjustContrastd("image", 0.3, (0.7, 1.5)),
    ]


def classification(size=96):
    return [
        mt.LoadImaged("image", ensure_channel_first=True),
        mt.DeleteItemsd("label"),
        mt.ScaleIntensityd("image"),
        mt.RandRotate90d("image", 0.8, spatial_axes=(0, 2)),
        mt.RandZoomd("image", 0.5, 0.9, 1.1),
        mt.Resized("image", (size,) * 3),
    ]


def radiographs(size=512):
    return [
        mt.LoadImaged(KEYS, ensure_channel_first=True),
        mt.ScaleIntensityd("image"),
        mt.RandRotated(KEYS, math.pi / 12, prob=0.5, mode=MODES),
        mt.RandFlipd(KEYS, 0.5, 0),
        mt.RandZoomd(KEYS, 0.5, 0.9, 1.1, ("area", "nearest")),
        mt.Resized(KEYS, (size, size), mode=("area", "nearest")),
    ]


def smooth_fields(patch=96):
    sizes = (patch,) * 3, (4, 4, 4)
    return [
        *_prepared((1.5, 1.5, 2), -175, 250),
        mt.SpatialPadd(KEYS, patch, mode="minimum"),
        _patches(sizes[0], 2),
        mt.RandSmoothDeformd(KEYS, *sizes, 1, "trilinear", prob=0.5, def_range=0.05, grid_mode=MODES),
        mt.RandSmoothFieldAdjustIntensityd("image", *sizes, 1, "trilinear", prob=0.5),
        mt.RandSmoothFieldAdjustContrastd("image", *sizes, 1, "trilinear", prob=0.5),
    ]


def validation(pixdim=(1.5, 1.5, 2)):
    return [
        mt.LoadImaged(KEYS, ensure_channel_first=True),
        mt.Orientationd(KEYS, axcodes="RAS", labels=None),
        mt.Spacingd(KEYS, pixdim, mode=MODES),
        mt.ScaleIntensityRanged("image", -57, 164, 0, 1, clip=True),
    ]


def _saved(folder, name, image, label):
    scan = {key: str(folder / f"{name}_{key}.nii") for key in KEYS}
    for key, array in zip(KEYS, (image, label)):
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), scan[key])
    return scan


def _ball(shape):
    """Each voxel's distance from a point off the centre, and whether it lies in an oval."""
    axes = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True)
    distance = np.sqrt((axes[0] - 0.2) ** 2 + sum(each**2 for each in axes[1:]))
    return distance, sum((each / half) ** 2 for each, half in zip(axes, (0.6, 0.75, 0.85))) < 1


def abdomen(folder, width=256):
    monai_spleen.make_scans(folder, 1, width)
    return monai_spleen.find_scans(folder, 1)[0]


def brain(folder, shape=(240, 240, 155)):
    """Four contrasts of a skull-stripped head, with a tumour of three nested classes."""
    distance, inside = _ball(shape)
    label = np.array([4, 1, 2, 0], np.uint8)[np.digitize(distance, [0.1, 0.18, 0.3])]
    tissue = 400 + 50 * np.random.default_rng(0).standard_normal((*shape, 4), np.float32) + 60.0 * label[..., None]
    return _saved(folder, "brain", (tissue * inside[..., None]).astype(np.int16), label)


def plain(shape, **entries):
    def write(folder):
        distance, inside = _ball(shape)
        image = np.where(inside, 30, -1000) + 50 * np.random.default_rng(0).standard_normal(shape, np.float32)
        return _saved(folder, "plain", image.astype(np.int16), np.uint8(distance < 0.2)) | entries

    return write


RECIPES = {
    "BTCV": Recipe(btcv, abdomen, 24),
    "BraTS": Recipe(brats, brain, 6),
    "spleen tutorial": Recipe(spleen, abdomen, 8),
    "spleen bundle": Recipe(spleen_bundle, abdomen, 24, 2),
    "DynUNet": Recipe(dynunet, abdomen, 24, 2),
    "Auto3DSeg": Recipe(auto3dseg, abdomen, 32, 2),
    "prostate": Recipe(prostate, abdomen, 12),
    "self-supervised": Recipe(self_supervised, abdomen, 32, 4),
    "nodule detection": Recipe(
        nodules, plain((320, 320, 160), box=np.array([[150.0, 150, 70, 170, 170, 82]]), kind=np.zeros(1)), 12
    ),
    "3D classification": Recipe(classification, plain((256, 256, 150)), 12, 2),
    "radiographs": Recipe(radiographs, plain((1024, 1024)), 64, 8),
    "smooth fields": Recipe(smooth_fields, abdomen, 24, 2),
    "validation, with no cache": Recipe(validation, abdomen, 4, is_cached=False),
}
