"""Converted transforms beside MONAI's own. Both start from one random state, so they must agree draw for draw."""

import copy
import logging
import pickle
import threading
import tracemalloc

import monai.transforms as mt
import numpy as np
import pytest
import torch
from monai.data import (
    CacheNTransDataset,
    DataLoader,
    Dataset,
    MetaTensor,
    decollate_batch,
    list_data_collate,
    pad_list_data_collate,
    set_track_meta,
)
from monai.data.test_time_augmentation import TestTimeAugmentation
from monai.networks.layers import GaussianFilter
from scipy import ndimage, stats

import augd
from augd.monai import Augmentd, convert
from augd.monai._group import ConvertedAugmentd
from tests.support.monai_volumes import AFFINE, assert_affine_is_true, augmentd, volume
from tests.support.other_device import OtherDevice

pytestmark = pytest.mark.usefixtures("server")

BOTH, IMAGE, MODES = ["image", "label"], "image", ("bilinear", "nearest")
RANGES = {"rotate_range": (0.3, (0.1, 0.4)), "shear_range": (0.1, 0.2), "translate_range": (3, 1), "scale_range": 0.2}


@pytest.fixture(autouse=True)
def augd_runs_small_samples_too(monkeypatch):
    monkeypatch.setattr(ConvertedAugmentd, "round_trips_to_save", 0)


def scan(ndim=3, dtype=np.float32):
    shape = (18, 15, 12)[:ndim]
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, *shape)), (0, *[1] * ndim)) * 8 + 1
    image[:, :3] = 0
    label = np.digitize(image[:1], [1.5, 2.2]).astype(np.uint8)
    arrays = {"image": image.astype(dtype), "label": label, "weights": np.abs(image[:1])}
    return {key: MetaTensor(torch.from_numpy(value), affine=AFFINE.copy()) for key, value in arrays.items()}


def pair(*transforms):
    """The first step is random and never fires, so nothing counts as cached. The last makes any group pay."""
    steps = [mt.RandFlipd(IMAGE, 0), *copy.deepcopy(transforms), mt.RandGaussianSmoothd(IMAGE, prob=0)]
    theirs = mt.Compose(steps).set_random_state(1)
    ours = convert(theirs)
    assert all(isinstance(step, Augmentd) for step in ours.transforms[1:] or ours.transforms)
    return theirs, ours


def listed(result):
    return result if isinstance(result, list) else [result]


def assert_alike(theirs, ours, make, calls=4, affines=True):
    for _ in range(calls):
        sample = make()
        expected, found = theirs(make()), ours(sample)
        assert type(found) is type(expected)
        assert all(np.array_equal(sample[key], value) for key, value in make().items())
        for want, got in zip(listed(expected), listed(found), strict=True):
            assert list(got) == list(want)
            for key in BOTH:
                assert (type(got[key]), got[key].dtype) == (type(want[key]), want[key].dtype)
                assert got[key].shape == want[key].shape
                if affines and isinstance(want[key], MetaTensor):
                    np.testing.assert_allclose(got[key].affine, want[key].affine, atol=1e-3)
                    for name in ("patch_index", "crop_center"):
                        assert np.array_equal(got[key].meta.get(name), want[key].meta.get(name))
            np.testing.assert_allclose(got["image"], want["image"], atol=5e-4, rtol=1e-4)
            # A position within float32's error of a half may round either way.
            assert np.mean(np.abs(np.float32(got["label"]) - np.float32(want["label"])) > 1e-4) < 0.005


ANY_RANK = [
    mt.Flipd(BOTH, -1),
    mt.RandFlipd(BOTH, 0.7),
    mt.RandFlipd(IMAGE, 0.7, [0, 1]),
    mt.RandAxisFlipd(BOTH, 0.7),
    mt.Rotate90d(BOTH, -1, (1, 0)),
    mt.RandRotate90d(BOTH, 0.9, spatial_axes=(0, -1)),
    mt.RandRotated(BOTH, 0.5, (0.1, 0.3), 0.2, prob=0.7),
    mt.RandRotated(BOTH, 0.5, 0.3, 0.2, 1, keep_size=False, mode=MODES, padding_mode=("zeros", "reflection")),
    mt.RandAffined(BOTH, prob=0.7, **RANGES),
    mt.RandAffined(BOTH, prob=1, mode=MODES, padding_mode=("border", "zeros"), **RANGES),
    mt.SpatialPadd(BOTH, 17, method="end", value=3),
    mt.SpatialPadd(BOTH, 21, mode=("reflect", "edge")),
    mt.BorderPadd(BOTH, 2, mode=("symmetric", "wrap")),
    mt.DivisiblePadd(BOTH, 8),
    mt.ResizeWithPadOrCropd(BOTH, 16, mode="replicate"),
    mt.CenterSpatialCropd(BOTH, 13),
    mt.CenterScaleCropd(BOTH, 0.55),
    mt.RandSpatialCropd(BOTH, 7, random_size=True),
    mt.RandSpatialCropd(BOTH, 7, 11, random_center=False, random_size=True),
    mt.RandScaleCropd(BOTH, 0.6),
    mt.RandSpatialCropSamplesd(BOTH, 7, 3, random_size=True),
    mt.RandCropByPosNegLabeld(BOTH, "label", 7, 1, 2, 5, IMAGE, 0.5),
    mt.RandCropByPosNegLabeld(BOTH, IMAGE, 16, num_samples=2, allow_smaller=True),
    mt.RandCropByLabelClassesd(BOTH, "label", 6, [1, 2, 3], 3, 5, IMAGE),
    mt.RandCropByLabelClassesd(BOTH, IMAGE, 6, num_samples=3),
    mt.RandCropByLabelClassesd(BOTH, "label", 6, num_classes=3, num_samples=3, max_samples_per_class=4),
    mt.ShiftIntensityd(IMAGE, 0.5),
    mt.RandShiftIntensityd(IMAGE, 0.5, prob=0.7, channel_wise=True),
    mt.RandShiftIntensityd(BOTH, (1, 3), prob=0.7),
    mt.RandScaleIntensityd(BOTH, 0.3, prob=0.7),
    mt.RandScaleIntensityd(IMAGE, 0.3, prob=1, channel_wise=True),
    mt.RandScaleIntensityFixedMeand(IMAGE, 0.5, preserve_range=True, prob=1, channel_wise=True),
    mt.RandStdShiftIntensityd(IMAGE, 2, prob=0.7),
    mt.RandStdShiftIntensityd(IMAGE, (1, 2), prob=1, channel_wise=True),
    mt.GaussianSmoothd(IMAGE, 1.2, approx="sampled"),
    mt.RandGaussianSmoothd(IMAGE, sigma_y=(2, 5), prob=0.7),
    mt.RandGaussianSharpend(IMAGE, prob=0.7),
    mt.AdjustContrastd(IMAGE, 2),
    mt.RandAdjustContrastd(IMAGE, 0.7, (0.7, 1.5), invert_image=True, retain_stats=True),
    mt.RandHistogramShiftd(IMAGE, (3, 9), 0.7),
    mt.RandBiasFieldd(IMAGE, prob=0.7),
    mt.RandBiasFieldd(IMAGE, 2, (-0.3, 0.3), prob=1),
    mt.RandCoarseDropoutd(IMAGE, 2, 3, fill_value=-2, max_holes=5, max_spatial_size=6, prob=0.7),
    mt.RandCoarseDropoutd(IMAGE, 3, 4, prob=0.7),
    mt.RandCoarseDropoutd(IMAGE, 3, 6, dropout_holes=False, fill_value=2, prob=1),
    mt.RandCoarseShuffled(IMAGE, 3, 4, max_holes=5, prob=0.7),
    mt.RandGibbsNoised(IMAGE, 0.8, (0.3, 0.9)),
    mt.RandKSpaceSpikeNoised(IMAGE, 0.8, (4, 6)),
    mt.RandKSpaceSpikeNoised(IMAGE, 1, channel_wise=False),
    mt.SpatialPadd(BOTH, 17, mode=("minimum", "median")),
    mt.ResizeWithPadOrCropd(BOTH, 16, mode="mean"),
    mt.RandZoomd(BOTH, 0.8, 0.6, 1.4),
    mt.Resized(BOTH, 11, "longest"),
    mt.Resized(BOTH, 25, "longest", ("bilinear", "nearest"), (True, None)),
    mt.Resized(BOTH, 7, "longest", ("linear", "nearest-exact"), anti_aliasing=(True, False)),
    mt.Spacingd(BOTH, (1.5, 1, 2), mode=MODES),
    mt.Spacingd(BOTH, 0.75, mode=MODES, padding_mode="zeros", min_pixdim=0.5, max_pixdim=1.1),
    mt.Spacingd(BOTH, 2, diagonal=True, mode=MODES, padding_mode="reflection"),
    mt.NormalizeIntensityd(IMAGE, nonzero=True, channel_wise=True),
    mt.NormalizeIntensityd(IMAGE, [1, 2], [3, 4], channel_wise=True),
    mt.NormalizeIntensityd(BOTH),
    mt.ScaleIntensityd(IMAGE, -1, 2, channel_wise=True),
    mt.ScaleIntensityd(IMAGE, None, None, 0.5),
    mt.ScaleIntensityRanged(IMAGE, 0, 2, -1, 1, clip=True),
    mt.ScaleIntensityRanged(IMAGE, 0, 2, 0, 1),
    mt.ScaleIntensityRangePercentilesd(IMAGE, 5, 90, 0, 2, clip=True, relative=True, channel_wise=True),
]


def name_of(transform):
    return type(transform).__name__


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("transform", ANY_RANK, ids=name_of)
def test_each_transform_gives_what_monai_gives(transform, ndim, caplog):
    assert_alike(*pair(transform), lambda: scan(ndim), calls=3)
    is_flat_field = isinstance(transform, mt.RandBiasFieldd) and ndim == 2
    is_shifted_label = isinstance(transform, mt.RandShiftIntensityd) and "label" in transform.keys
    assert ("MONAI runs" in caplog.text) == (is_flat_field or is_shifted_label)


@pytest.mark.parametrize(
    "steps",
    [
        [mt.RandWeightedCropd(BOTH, "weights", (7, 8, -1), 3)],
        [mt.RandAffined(BOTH, (11, 8, 14), prob=1, mode=MODES, **RANGES)],
        [mt.Orientationd(BOTH, "PLI", labels=None)],
        [mt.Resized(BOTH, (70, -1, 5)), mt.Resized(BOTH, (37, 40, 3), anti_aliasing=True, anti_aliasing_sigma=0.7)],
        [mt.RandSmoothFieldAdjustIntensityd(IMAGE, (18, 15, 12), (4, 3, 5), 1, prob=0.8)],
        [mt.RandSmoothFieldAdjustContrastd(IMAGE, (18, 15, 12), (4, 3, 5), 0, "trilinear", True, prob=1)],
        [mt.RandSmoothDeformd(BOTH, (18, 15, 12), (4, 4, 3), 1, prob=0.8, def_range=0.2, grid_mode=MODES)],
        [
            mt.RandSmoothDeformd(
                BOTH, (9, 20, 12), (3, 3, 3), 0, "trilinear", None, 1, 0.3, torch.float32, MODES, "reflection", True
            )
        ],
        [
            mt.RandSpatialCropd(BOTH, (9, 9, 1)),
            mt.RandGaussianSmoothd(IMAGE, prob=1),
            mt.RandRotated(BOTH, 0.2, prob=1),
        ],
    ],
    ids=[
        "weights",
        "another size",
        "turned",
        "resized",
        "gain",
        "contrast",
        "deform",
        "deform to corners",
        "one plane",
    ],
)
def test_sizes_for_each_axis(steps):
    assert_alike(*pair(*steps), scan)


@pytest.mark.parametrize(
    ("transform", "ndim"),
    [
        (mt.RandZoomd(BOTH, 0.8, 0.6, 1.4, ("trilinear", "nearest"), align_corners=(True, None)), 3),
        (mt.RandZoomd(BOTH, 1, (0.6, 1), (0.9, 1.5), ("trilinear", "nearest-exact"), "constant", value=2), 3),
        (mt.RandZoomd(BOTH, 1, 0.6, 1.4, MODES, keep_size=False), 2),
        (mt.RandAffined(BOTH, (9, 8, -1), prob=0.5, **RANGES), 3),
        (mt.Rand2DElasticd(BOTH, (5, 4), (0.5, 1), prob=0.8, mode=MODES, **RANGES), 2),
        (mt.Rand2DElasticd(BOTH, 6, (0.5, 1), (12, 9), prob=1, padding_mode="zeros"), 2),
        (mt.Rand3DElasticd(BOTH, (2, 3), (20, 60), prob=0.8, mode=MODES, **RANGES), 3),
        (mt.Rand3DElasticd(BOTH, (5, 7), (50, 150), (12, 9, 8), prob=0.8, padding_mode="border"), 3),
    ],
    ids=lambda value: value if isinstance(value, int) else name_of(value),
)
def test_resamplings_whose_affine_monai_does_not_keep_true(transform, ndim):
    assert_alike(*pair(transform), lambda: scan(ndim), affines=False)


def test_an_axis_of_one_voxel_is_resampled_as_monai_does():
    steps = mt.RandSpatialCropd(BOTH, (9, 9, 1)), mt.RandAffined(BOTH, prob=1, padding_mode="zeros", **RANGES)
    assert_alike(*pair(*steps), scan, affines=False)


def chain():
    return [
        mt.RandAffined(BOTH, prob=0.8, mode=MODES, **RANGES),
        mt.RandCropByPosNegLabeld(BOTH, "label", (12, 10, 8), num_samples=3),
        mt.RandFlipd(BOTH, 0.5, 0),
        mt.RandRotated(BOTH, 0.4, prob=0.7, mode=MODES),
        mt.RandRotate90d(BOTH, 0.5),
        mt.RandGaussianSmoothd(IMAGE, prob=0.5),
        mt.RandAffined(BOTH, prob=0.7, mode=MODES, **RANGES),
        mt.SpatialPadd(BOTH, 13),
        mt.RandAdjustContrastd(IMAGE, 0.5, (1, 2)),
        mt.RandSpatialCropd(BOTH, 9),
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_a_chain_keeps_each_steps_own_border_and_draws_once_ahead_of_the_patches(dtype):
    theirs, ours = pair(*chain())
    assert len(ours.transforms) == 2
    assert_alike(theirs, pickle.loads(pickle.dumps(ours)), lambda: scan(dtype=dtype), calls=3)


def test_plain_pictures_go_through_two_groups(caplog):
    def picture():
        return {"image": scan(2)["image"].numpy(), "label": scan(2)["label"].numpy() > 0}

    steps = [
        mt.RandRotated(BOTH, 0.3, prob=1),
        mt.RandSpatialCropSamplesd(BOTH, 9, 2),
        mt.RandZoomd(BOTH, 1, 0.7, 1.3, MODES),
    ]
    assert_alike(*pair(*steps), picture, affines=False)
    assert "MONAI runs" not in caplog.text


def test_steps_on_both_sides_of_an_elastic_field():
    elastic = mt.Rand3DElasticd(BOTH, (2, 3), (20, 60), prob=1, mode=MODES, **RANGES)
    steps = [mt.RandSpatialCropd(BOTH, 11), elastic, mt.RandRotate90d(BOTH, 1), mt.RandSpatialCropd(BOTH, (8, 6, 7))]
    assert_alike(*pair(*steps), scan, calls=2, affines=False)


def test_plain_arrays_without_tracking():
    set_track_meta(False)
    try:
        assert_alike(*pair(*chain()), lambda: {key: value.numpy() for key, value in scan().items()}, calls=2)
    finally:
        set_track_meta(True)


def test_indices_that_were_found_ahead_are_used_and_dropped():
    find = mt.FgBgToIndicesd("label", image_key=IMAGE)
    keys = {"fg_indices_key": "label_fg_indices", "bg_indices_key": "label_bg_indices"}
    assert_alike(*pair(mt.RandCropByPosNegLabeld(BOTH, "label", 6, num_samples=3, **keys)), lambda: find(scan()))


@pytest.mark.parametrize(
    ("side", "chance", "record"), [(16, 1, "RandAffined"), (100, 0.1, "RandAffined"), (100, 1, "ConvertedAugmentd")]
)
def test_monai_runs_samples_that_would_not_pay_for_a_round_trip(side, chance, record, monkeypatch):
    monkeypatch.setattr(ConvertedAugmentd, "round_trips_to_save", 1)
    ours = convert(mt.Compose([mt.RandAffined(IMAGE, prob=chance, translate_range=[(2, 2)], padding_mode="zeros")]))
    result = ours({"image": torch.ones(1, side, side)})
    assert result[IMAGE].applied_operations[-1]["class"] == record
    assert not ours.inverse(result)[IMAGE].applied_operations


def test_absent_keys_are_treated_as_monai_treats_them():
    assert_alike(*pair(mt.RandAffined([*BOTH, "other"], prob=1, allow_missing_keys=True, **RANGES)), scan)
    with pytest.raises(RuntimeError) as caught:
        pair(mt.RandAffined([*BOTH, "other"]))[1](scan())
    assert isinstance(caught.value.__cause__, KeyError)


def test_monai_runs_a_sample_that_augd_cannot_take_and_inverts_it(caplog):
    def movie():
        return {key: MetaTensor(torch.arange(48.0).reshape(1, 2, 3, 4, 2)) for key in BOTH}

    theirs = mt.Compose([mt.RandFlipd(BOTH, 1, 0), mt.RandAdjustContrastd(IMAGE, 1)]).set_random_state(0)
    ours = convert(theirs)
    assert_alike(theirs, ours, movie)
    assert caplog.text.count("is not a 2D or 3D image") == 1
    assert torch.equal(ours.inverse(ours(movie()))["label"], movie()["label"])


@pytest.mark.parametrize(
    "transform",
    [
        mt.RandGaussianNoised(IMAGE, 0.6, 0.5, 2),
        mt.RandGaussianNoised(IMAGE, 1, std=2, sample_std=False),
        mt.RandRicianNoised(IMAGE, 0.6, std=2),
        mt.RandRicianNoised(IMAGE, 1, std=(1, 3), channel_wise=True),
    ],
    ids=name_of,
)
def test_noise_has_monais_distribution(transform):
    sample = {"image": torch.ones(2, 12, 12)}
    theirs, ours = (np.stack([each(copy.deepcopy(sample))[IMAGE] for _ in range(150)]) for each in pair(transform))
    for measure in (
        lambda images: images[:, 0].mean((1, 2)),
        lambda images: images[:, 1].std((1, 2)),
        lambda images: images[:, 1].std((1, 2)) - images[:, 0].std((1, 2)),
        lambda images: images[:, 0, 3, 4],
    ):
        assert stats.ks_2samp(measure(theirs), measure(ours), method="asymp").pvalue > 0.002


def test_keys_share_gaussian_noise_and_not_rician_noise():
    sample = {key: torch.ones(1, 8, 8) for key in BOTH}
    assert torch.equal(*pair(mt.RandGaussianNoised(BOTH, 1))[1](sample).values())
    assert not torch.equal(*pair(mt.RandRicianNoised(BOTH, 1))[1](sample).values())


def test_seeding_again_repeats_and_keeps_monais_distribution():
    theirs, ours = pair(mt.RandSpatialCropd(IMAGE, 2), mt.RandShiftIntensityd(IMAGE, 20, prob=0.5))
    sample = {"image": torch.arange(64.0).reshape(1, 8, 8)}

    def corners(compose, seed, count):
        compose.set_random_state(seed)
        return [float(compose(sample)[IMAGE][0, 0, 0]) for _ in range(count)]

    assert corners(ours, 3, 5) == corners(ours, 3, 5) != corners(ours, 4, 5)
    assert stats.ks_2samp(corners(theirs, 5, 150), corners(ours, 5, 150), method="asymp").pvalue > 0.01


def test_affines_are_true_and_invertd_undoes_the_group():
    steps = [
        mt.RandSpatialCropd(BOTH, (22, 18, 14)),
        mt.RandRotate90d(BOTH, 1),
        mt.RandZoomd(BOTH, 1, 1.1, 1.2, ("trilinear", "nearest")),
        mt.RandAffined(BOTH, prob=1, rotate_range=0.1, mode=MODES),
    ]
    ours = pair(*steps)[1]
    patch = pickle.loads(pickle.dumps(ours(volume())))
    assert_affine_is_true(patch["image"], margin=0.25)
    np.testing.assert_allclose(patch["label"].affine, patch["image"].affine)
    restored = mt.Invertd("pred", ours, IMAGE, nearest_interp=False)(patch | {"pred": patch["image"].clone()})["pred"]
    np.testing.assert_allclose(restored.affine, AFFINE)
    assert_affine_is_true(restored, margin=0.35)


def inverted(compose, sample, prediction, key=IMAGE, nearest=False):
    invert = mt.Invertd("pred", compose, key, nearest_interp=nearest)
    return invert(sample | {"pred": MetaTensor(prediction.clone())})["pred"]


INVERTIBLE = {
    "rotate": [mt.RandRotated(BOTH, 0.5, 0.3, 0.2, 1, mode=MODES)],
    "rotate and grow": [mt.RandRotated(BOTH, 0.5, 0.3, 0.2, 1, False, padding_mode=("reflection", "zeros"))],
    "affine": [mt.RandAffined(BOTH, prob=1, mode=MODES, padding_mode=("reflection", "border"), **RANGES)],
    "affine to a size": [mt.RandAffined(BOTH, (11, 8, 14), prob=1, padding_mode=("zeros", "border"), **RANGES)],
    "one plane": [mt.RandSpatialCropd(BOTH, (9, 9, 1)), mt.RandAffined(BOTH, prob=1, **RANGES)],
    "zoom out": [mt.RandZoomd(BOTH, 1, 0.6, 0.9, ("trilinear", "nearest"), align_corners=(True, None))],
    "zoom in": [mt.RandZoomd(BOTH, 1, 1.1, 1.4, ("trilinear", "nearest-exact"))],
    "zoom and grow": [mt.RandZoomd(BOTH, 1, 1.1, 1.4, ("trilinear", "nearest"), keep_size=False)],
    "zoom by area": [mt.RandZoomd(BOTH, 1, 0.6, 1.4)],
    "resize": [mt.Resized(BOTH, (9, 22, 7), mode=("area", "nearest")), mt.Resized(BOTH, 30, "longest", "trilinear")],
    "smooth field": [mt.Flipd(BOTH, 0), mt.RandSmoothDeformd(BOTH, (18, 15, 12), (4, 4, 3), prob=1, grid_mode=MODES)],
    "minimum": [mt.SpatialPadd(BOTH, 20, mode="minimum")],
    "spacing": [mt.Orientationd(BOTH, "SLP", labels=None), mt.Spacingd(BOTH, (2, 1.5, 1), mode=MODES)],
    "whole voxels": [mt.RandRotate90d(BOTH, 1), mt.ResizeWithPadOrCropd(BOTH, 14, "edge"), mt.RandAxisFlipd(BOTH, 1)],
    "normalize": [mt.RandSpatialCropd(BOTH, 9), mt.Flipd(BOTH, 1), mt.NormalizeIntensityd(BOTH, nonzero=True)],
    "normalize channels": [mt.RandRotated(BOTH, 0.5, prob=1), mt.NormalizeIntensityd(IMAGE, channel_wise=True)],
    "normalize as told": [mt.NormalizeIntensityd(BOTH, 1, 3, nonzero=True)],
    "chain": [
        mt.RandRotated(BOTH, 0.4, prob=1, mode=MODES),
        mt.RandSpatialCropd(BOTH, 11),
        mt.RandAffined(BOTH, prob=1, mode=MODES, padding_mode="zeros", **RANGES),
        mt.SpatialPadd(BOTH, 13, mode="reflect"),
        mt.RandRotated(BOTH, 0.4, prob=1, mode=MODES, padding_mode="reflection"),
    ],
}


@pytest.mark.parametrize("name", INVERTIBLE)
def test_invertd_gives_what_it_gives_with_monais_transforms(name):
    theirs, ours = pair(*INVERTIBLE[name])
    their_sample, our_sample = theirs(scan()), pickle.loads(pickle.dumps(ours(scan())))
    for key, nearest in [(IMAGE, False), (IMAGE, True), ("label", False)]:
        prediction = their_sample[key].as_tensor() * 2.0
        expected = inverted(theirs, their_sample, prediction, key, nearest)
        found = inverted(ours, our_sample, prediction, key, nearest)
        assert (found.shape, found.dtype, found.applied_operations) == (expected.shape, expected.dtype, [])
        assert np.mean(np.abs(found.numpy() - expected.numpy()) > 1e-3) < (0.005 if nearest or key != IMAGE else 1e-9)
        np.testing.assert_allclose(found.affine, AFFINE)


@pytest.mark.parametrize(
    "crop", [mt.RandCropByPosNegLabeld(BOTH, "label", 9, num_samples=2), mt.RandSpatialCropSamplesd(BOTH, 9, 2)]
)
def test_one_of_several_patches_is_inverted_to_the_patch_as_monai_does(crop):
    theirs = mt.Compose([crop, mt.RandRotated(BOTH, 0.3, prob=1, mode=MODES)]).set_random_state(1)
    ours = convert(theirs)
    assert isinstance(ours.transforms[0], Augmentd)
    found, expected = (each.inverse(each(scan())[1])[IMAGE] for each in (ours, theirs))
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-3)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-6)
    assert [step["class"] for step in found.applied_operations] == [
        step["class"] for step in expected.applied_operations
    ]


def test_test_time_augmentation_of_ones_gives_ones():
    ours = convert(mt.Compose([mt.RandRotated(IMAGE, 0.5, prob=1), mt.RandAffined(IMAGE, prob=1, **RANGES)]))
    tta = TestTimeAugmentation(ours, 2, inferrer_fn=torch.ones_like, orig_key=IMAGE, progress=False)
    _, mean, deviation, _ = tta({IMAGE: scan(2)[IMAGE]}, 4)
    np.testing.assert_allclose([mean.min(), deviation.max()], [1, 0], atol=1e-5)


@pytest.mark.parametrize("make", [lambda: pair(*INVERTIBLE["chain"])[1], lambda: augmentd(augd.Rotate(20))])
def test_a_prediction_on_another_device_comes_back_on_it(make):
    transform = make()
    sample = transform({key: scan()[key] for key in BOTH})
    expected = inverted(transform, sample, sample[IMAGE].as_tensor())
    with OtherDevice() as device:
        found = inverted(transform, sample, sample[IMAGE].as_tensor().to(device))
        assert found.device == device
        assert torch.equal(found.cpu(), expected)


@pytest.mark.parametrize(("shape", "complaint"), [((2, 9, 9, 9), "ends on the grid"), ((3, 18, 15, 12), "3 channels")])
def test_a_prediction_that_does_not_fit_the_history_is_refused(shape, complaint):
    ours = pair(mt.NormalizeIntensityd(IMAGE, channel_wise=True))[1]
    prediction = MetaTensor(torch.ones(shape), applied_operations=ours(scan())[IMAGE].applied_operations)
    with pytest.raises(augd.InvalidInput, match=complaint):
        ours.transforms[-1].inverse({IMAGE: prediction})


def test_a_mask_that_normalizing_turns_to_zeros_comes_back():
    ours, mask = pair(mt.NormalizeIntensityd(IMAGE, nonzero=True))[1], torch.eye(5)[None] * 3
    normalized = ours({IMAGE: mask})
    assert not normalized[IMAGE].any()
    assert torch.equal(ours.inverse(normalized)[IMAGE], mask)


def test_a_converted_compose_inverts_inside_another():
    outer = mt.Compose([convert(mt.Compose([mt.Flipd(BOTH, 1), mt.RandFlipd(BOTH, 1), mt.RandRotated(BOTH, prob=0)]))])
    sample = outer(scan())
    assert torch.equal(inverted(outer, sample, sample[IMAGE].as_tensor()), scan()[IMAGE])


def test_an_elastic_field_stays_out_of_the_history_and_is_not_passed_over():
    ours = pair(mt.Rand3DElasticd(BOTH, (2, 3), (20, 60), prob=1))[1]
    patch = ours(scan())
    assert len(pickle.dumps(patch["image"].applied_operations)) < 2000
    with pytest.raises(augd.InvalidInput, match="elastic"):
        ours.transforms[-1].inverse(patch)


class OwnFlip(mt.RandFlipd):
    pass


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (OwnFlip(BOTH), "a subclass of RandFlipd"),
        (mt.RandZoomd(BOTH, mode="bicubic"), "not bicubic"),
        (mt.MedianSmoothd(IMAGE, 1), "can run augd.Median"),
        (mt.RandFlip(), "its dictionary form, RandFlipd"),
        (mt.Spacingd(BOTH, 1, align_corners=True), "align_corners"),
        (mt.RandAffined(BOTH, mode=(3, 0)), "not 3"),
        (mt.RandAffined(BOTH, mode="bicubic"), "not bicubic"),
        (mt.RandAffined(BOTH, lazy=True), "lazy"),
        (mt.RandAffined(BOTH, device="meta"), "device"),
        (mt.RandRotated(BOTH, align_corners=True), "align_corners"),
        (mt.SpatialPadd(BOTH, 8, mode="empty"), "not empty"),
        (mt.SpatialPadd(BOTH, 8, constant_values=((0, 1),)), "one constant"),
        (mt.RandShiftIntensityd(IMAGE, 1, factor_key="max"), "metadata"),
        (mt.RandGaussianNoised(IMAGE, dtype=np.float64), "float64"),
        (mt.RandRicianNoised(IMAGE, relative=True), "relative"),
        (mt.RandStdShiftIntensityd(IMAGE, 1, nonzero=True), "nonzero"),
        (mt.RandBiasFieldd(IMAGE, 4), "degree"),
        (mt.NormalizeIntensityd(IMAGE, 1), "go together"),
        (mt.ScaleIntensityRanged(IMAGE, 0, 1), "increasing numbers"),
    ],
    ids=lambda value: "" if isinstance(value, str) else name_of(value),
)
def test_what_has_no_match_is_left_with_its_reason(transform, reason, caplog):
    before, left, after = convert(mt.Compose([mt.RandAffined(BOTH), transform, mt.RandAffined(BOTH)])).transforms
    assert isinstance(before, Augmentd)
    assert isinstance(after, Augmentd)
    assert type(left) is type(transform)
    [message] = caplog.messages
    assert name_of(transform) in message
    assert reason in message


@pytest.mark.parametrize("setting", [{"lazy": True}, {"map_items": False}, {"unpack_items": True}])
def test_settings_that_change_meaning_leave_everything(setting, caplog):
    theirs = mt.Compose([mt.RandAffined(BOTH)], **setting)
    assert list(map(name_of, convert(theirs).transforms)) == ["RandAffined"]
    assert next(iter(setting)) in caplog.text


def test_the_log_names_the_prefix_the_groups_and_the_differences(caplog):
    caplog.set_level(logging.INFO, "augd.monai")
    nested = mt.Compose([mt.NormalizeIntensityd(IMAGE), mt.RandGaussianNoised(IMAGE)])
    steps = (mt.GaussianSmoothd(IMAGE, 1), mt.RandFlipd(BOTH), nested)
    theirs = mt.Compose(steps)
    ours = convert(theirs)
    assert theirs.transforms == steps
    assert len(nested.transforms) == 2
    assert list(map(name_of, ours.transforms[:2])) == ["GaussianSmoothd", "ConvertedAugmentd"]
    assert repr(ours.transforms[2].transforms) == "(Augmentd(NormalizeIntensityd, RandGaussianNoised),)"
    expected = ["prefix=True", "Replaced RandFlipd", "Replaced NormalizeIntensityd, Rand", "augd's generator"]
    assert all(part in message for part, message in zip(expected, caplog.messages, strict=True))
    with pytest.raises(augd.InvalidInput, match="Compose"):
        convert(list(steps))


def test_one_object_listed_twice_draws_twice():
    affine = mt.RandAffined(BOTH, prob=1, **RANGES)
    theirs = mt.Compose([affine, mt.Identityd(BOTH), mt.Compose([affine])]).set_random_state(1)
    assert_alike(theirs, convert(theirs), scan)


def test_negative_patches_of_a_uint8_label_are_those_of_any_other_dtype():
    theirs, ours = pair(mt.RandCropByPosNegLabeld(BOTH, "label", 1, pos=0, neg=1, num_samples=40))
    sample = scan()
    expected, found = theirs(sample | {"label": sample["label"].long()}), ours(sample)
    assert [patch["image"].tolist() for patch in found] == [patch["image"].tolist() for patch in expected]
    assert not any(patch["label"].any() for patch in found)


def partly_convertible():
    steps = [
        mt.Flipd(BOTH, 0),
        mt.RandGibbsNoised(IMAGE, 1),
        mt.RandRotated(BOTH, 0.5, prob=1),
        mt.OneOf([mt.RandShiftIntensityd(IMAGE, 1, prob=1)]),
        mt.Compose([mt.RandFlipd(BOTH, 0.5)]),
        mt.Compose([mt.RandScaleIntensityd(IMAGE, 0.5, prob=1)], lazy=True),
    ]
    return mt.Compose(steps).set_random_state(0)


def test_neither_compose_notices_what_is_done_to_the_other():
    theirs = partly_convertible()
    convert(theirs).set_random_state(5)(scan(2))
    assert_alike(partly_convertible(), theirs, lambda: scan(2), calls=1)
    ours = convert(theirs := partly_convertible())
    theirs.set_random_state(5)(scan(2))
    theirs.transforms[0].flipper.spatial_axis = 1
    assert_alike(partly_convertible(), ours, lambda: scan(2), calls=1)


class Locked(mt.RandShiftIntensityd):
    def __init__(self):
        super().__init__(IMAGE, 1, prob=1)
        self.lock = threading.Lock()


class Program:
    calls = 0

    def count(self, value):
        self.calls += 1
        return value


def test_only_a_programs_methods_and_what_cannot_be_copied_are_shared():
    program = Program()
    theirs = mt.Compose([Locked(), mt.Lambdad(IMAGE, program.count), mt.RandRotated(BOTH, 0.5, prob=1)])
    assert_alike(theirs, convert(theirs), lambda: scan(2), calls=2)
    assert program.calls == 4


@pytest.mark.parametrize("cached", range(7))
def test_a_dataset_caches_the_same_transforms_as_it_would_of_the_original(cached, tmp_path):
    steps = [
        mt.Flipd(BOTH, 0),
        lambda sample: sample,
        mt.GaussianSmoothd(IMAGE, 1),
        mt.BorderPadd(BOTH, 2),
        mt.RandRotated(BOTH, 0.5, prob=1),
        mt.RandSpatialCropd(BOTH, 9),
    ]
    theirs = mt.Compose(steps).set_random_state(0)
    composes, reads = (theirs, convert(theirs)), []
    for number, compose in enumerate(composes):
        dataset = CacheNTransDataset([scan(2)], compose, cached, tmp_path / str(number), hash_func=lambda _: b"case")
        dataset.track_meta, dataset.weights_only = True, False
        samples = [dataset[0] for _ in range(2)]
        restored = inverted(compose, samples[1], samples[1][IMAGE].as_tensor())
        reads.append([*(sample[IMAGE] for sample in samples), restored])
    for expected, found in zip(*reads):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    assert len(composes[1]) == len(theirs)


def test_a_collated_batch_is_left_to_monai(caplog):
    def batch():
        return list_data_collate([{key: scan(2)[key] for key in BOTH}] * 3)

    theirs, ours = pair(mt.RandShiftIntensityd(IMAGE, 1, prob=1), mt.RandGaussianNoised(IMAGE, 1))
    expected, found = theirs(batch())[IMAGE], ours(batch())[IMAGE]
    assert torch.equal(found, expected)
    assert found.is_batch
    assert "collated batch" in caplog.text


def test_a_lazy_call_is_left_to_monai():
    theirs, ours = pair(*INVERTIBLE["chain"][:3])
    assert torch.equal(theirs(scan(), lazy=True)[IMAGE], ours(scan(), lazy=True)[IMAGE])


def test_a_gaussian_needs_no_more_memory_than_the_image():
    theirs, ours = pair(mt.GaussianSmoothd(IMAGE, (1, 5, 40)), mt.RandGaussianSharpend(IMAGE, prob=1))
    assert_alike(theirs, ours, scan, calls=1)
    sample = scan()
    tracemalloc.start()
    try:
        ours(sample)
        assert tracemalloc.get_traced_memory()[1] < 2**19
    finally:
        tracemalloc.stop()


def test_the_workers_and_epochs_of_torchs_loader_draw_differently():
    ours = convert(mt.Compose([mt.RandShiftIntensityd(IMAGE, 1, prob=1)]).set_random_state(0))

    def run():
        dataset, seeded = Dataset([{IMAGE: torch.zeros(1, 1, 1)}] * 4, ours), torch.Generator().manual_seed(0)
        loader = torch.utils.data.DataLoader(dataset, num_workers=2, multiprocessing_context="fork", generator=seeded)
        return [float(batch[IMAGE]) for _ in range(2) for batch in loader]

    assert len(set(offsets := run())) == 8
    assert run() == offsets


def test_a_constant_pad_after_a_rescaling_and_many_channels_on_a_thin_grid_match_monais(server):
    compose = mt.Compose(
        [
            mt.RandScaleIntensityd("image", (-0.999, -0.998), 1),
            mt.SpatialPadd("image", (70, 70, 3), constant_values=-50),
            mt.RandRotated("image", 0.2, prob=1),
        ]
    )
    sample = {"image": torch.rand(20, 64, 64, 3)}
    ours, theirs = (each.set_random_state(0)(sample)["image"] for each in (augd.monai.convert(compose), compose))
    assert ours.min() == pytest.approx(theirs.min()) == -50


@pytest.mark.parametrize("fill", [None, (20, 30)])
def test_dropout_around_the_holes_keeps_monais_holes_and_fills_uniformly(fill):
    theirs, ours = pair(mt.RandCoarseDropoutd(IMAGE, 3, 6, dropout_holes=False, fill_value=fill, prob=1))
    image = scan()[IMAGE].numpy()
    expected, found = (each(scan())[IMAGE].numpy() for each in (theirs, ours))
    np.testing.assert_array_equal(found == image, expected == image)
    assert stats.ks_2samp(found[found != image], expected[found != image]).pvalue > 0.01


@pytest.mark.parametrize(("shape", "sigma", "factor"), [((200, 200), 8, 0.42 / 8), ((48, 48, 48), 4, 0.25 / 4**1.5)])
def test_the_manuals_amount_matches_blurred_noise(shape, sigma, factor, rng):
    if len(shape) == 2:
        theirs = ndimage.gaussian_filter(rng.uniform(-1, 1, (9, *shape)), (0, sigma, sigma))
    else:
        noise = torch.from_numpy(rng.uniform(-1, 1, (1, 9, *shape))).float()
        theirs = GaussianFilter(3, sigma, 3.0)(noise).numpy()  # as Rand3DElastic blurs its offsets
    step = augd.Elastic(factor * 10, grid=round(1 + shape[0] / (1.7 * sigma)))
    draws = [augd.Pipeline([step], axes="ZYX"[-len(shape) :]).draw(np.zeros(shape), key=key) for key in range(3)]
    assert np.std([draw.coordinates() - np.indices(shape) for draw in draws]) == pytest.approx(10 * theirs.std(), 0.2)


@pytest.mark.parametrize("way", ["BatchInverseTransform", "Invertd", "a pad after the Compose"])
def test_a_scan_that_was_padded_for_its_batch_is_inverted_in_place(way):
    scans = []
    for shape in ((70, 64, 33), (64, 71, 30)):
        cube = torch.zeros(1, *shape)
        cube[:, 20:40, 20:40, 10:20] = 1
        scans.append({IMAGE: MetaTensor(cube, affine=np.diag([0.8, 0.8, 2.5, 1]))})
    converted = convert(mt.Compose([mt.Flipd(IMAGE, 0), mt.Spacingd(IMAGE, (1, 1, 1.5))]), prefix=True)
    loader = DataLoader(Dataset(scans, converted), batch_size=2, collate_fn=pad_list_data_collate)
    if way == "BatchInverseTransform":
        restored = [each[IMAGE] for each in mt.BatchInverseTransform(converted, loader)(next(iter(loader)))]
    else:
        padded = map(mt.SpatialPadd(IMAGE, 77), map(converted, scans))
        samples = decollate_batch(next(iter(loader))) if way == "Invertd" else padded
        invert = mt.Invertd("pred", converted, IMAGE)
        restored = [invert(each | {"pred": each[IMAGE].clone()})["pred"] for each in samples]
    for found, original in zip(restored, scans, strict=True):
        np.testing.assert_allclose(ndimage.center_of_mass(found[0].numpy()), (29.5, 29.5, 14.5), atol=0.3)
        np.testing.assert_allclose(found.affine, original[IMAGE].affine, atol=1e-6)


def test_a_rotation_keeps_the_thickness_of_a_single_slice():
    _, ours = pair(mt.RandAffined(IMAGE, prob=1, rotate_range=(0, 0, 0.3)))
    result = ours({IMAGE: MetaTensor(torch.rand(1, 12, 12, 1), affine=np.diag([1.0, 1, 3, 1]))})
    np.testing.assert_allclose(result[IMAGE].pixdim, [1, 1, 3], atol=1e-6)


def test_a_numpy_view_outlives_the_sharing_of_a_small_batch():
    views, samples = [], [np.full((8, 8), index, np.float32) for index in range(40)]
    for batch in torch.utils.data.DataLoader(samples, 2, num_workers=1, collate_fn=augd.monai.collate):
        views.append(batch.numpy())
        batch.share_memory_()
    assert np.concatenate(views)[:, 0, 0].tolist() == list(range(40))
