"""MONAI's detection transforms, converted and not, from one random state."""

from concurrent.futures import ThreadPoolExecutor

import monai.apps.detection.transforms.dictionary as detection
import monai.transforms as mt
import numpy as np
import pytest
import torch
from monai.data import CacheDataset, MetaTensor

from augd.monai import convert
from augd.monai._group import ConvertedAugmentd
from benchmarks import monai_pipelines

pytestmark = pytest.mark.usefixtures("server")

KEYS = "image", "box", "image"


@pytest.fixture(autouse=True)
def augd_runs_small_samples_too(monkeypatch):
    monkeypatch.setattr(ConvertedAugmentd, "round_trips_to_save", 0)


def scan():
    image = torch.rand(1, 40, 36, 30, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[5.0, 6, 7, 12, 14, 11], [25, 20, 15, 31, 28, 24]])
    return {"image": MetaTensor(image), "box": MetaTensor(boxes), "kind": torch.tensor([0, 1])}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for key, want in expected.items():
        assert (type(found[key]), found[key].dtype, found[key].shape) == (type(want), want.dtype, want.shape)
        assert np.isclose(np.asarray(found[key]), np.asarray(want), atol=1e-4).sum() >= 0.998 * want.numel()
    np.testing.assert_allclose(found["image"].affine, expected["image"].affine, atol=1e-4)


@pytest.mark.parametrize("threshold", [{}, {"thresh_image_key": "image", "image_threshold": 0.5, "whole_box": False}])
def test_the_detection_recipe_gives_monais_images_and_boxes(threshold, caplog):
    crop = detection.RandCropBoxByPosNegLabeld("image", "box", "kind", (20, 20, 16), num_samples=3, **threshold)
    theirs = mt.Compose([mt.Identityd("image"), crop, *monai_pipelines.nodules()[5:14]]).set_random_state(0)
    ours = convert(theirs)
    assert [len(each.transforms) for each in ours.transforms if isinstance(each, ConvertedAugmentd)] == [7, 1]
    theirs, ours = (CacheDataset([scan()], each, progress=False) for each in (theirs, ours))
    for _ in range(8):
        for found, expected in zip(ours[0], theirs[0], strict=True):
            assert_same(found, expected)
    assert not any("itself" in message for message in caplog.messages)


@pytest.mark.parametrize(
    "step",
    [
        detection.FlipBoxd(*KEYS, (0, 2)),
        detection.RandFlipBoxd(*KEYS, 0.6, 1),
        detection.RandRotateBox90d(*KEYS, 1, spatial_axes=(0, 2)),
        detection.RandZoomBoxd(*KEYS, 1, 0.7, 1.3, "trilinear", keep_size=False),
    ],
)
def test_boxes_and_images_invert_as_in_monai(step):
    theirs = mt.Compose([step]).set_random_state(1)
    ours = convert(theirs, prefix=True)
    expected, found = theirs(scan()), ours(scan())
    assert_same(found, expected)
    assert_same(ours.inverse(found), theirs.inverse(expected))


def test_clipping_alone_stays_in_monai():
    theirs = mt.Compose([mt.Identityd("image"), detection.ClipBoxToImaged("box", "kind", "image")])
    assert_same(convert(theirs, prefix=True)(scan()), theirs(scan()))


def test_threads_may_share_a_transform():
    theirs = mt.Compose([detection.RandFlipBoxd(*KEYS, 1, 0)])
    expected, ours = theirs(scan()), convert(theirs)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(ours, [scan() for _ in range(60)]):
            assert_same(found, expected)
