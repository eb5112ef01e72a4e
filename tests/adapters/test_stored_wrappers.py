"""Pickles of the adapters that earlier releases wrote, from the functions here and from `own_classes`."""

import pickle
from pathlib import Path

import numpy as np
import torch
import torchio
from monai.transforms import Compose, RandGaussianSmoothd, RandRotated
from numpy.testing import assert_array_equal
from torch.utils.data import DataLoader

import augd
from augd.monai import Augmentd
from augd.torch import AugmentedDataset
from tests.golden import own_classes

GOLDEN = Path(__file__).parents[1] / "golden"
PIPELINE = augd.Pipeline([augd.Flip(), augd.RandomCrop(4)], axes="CXY", seed=2)
SAMPLES = [{"image": np.arange(36, dtype=np.float32).reshape(1, 6, 6) + 100 * index} for index in range(4)]


def dataset():
    wrapped = AugmentedDataset(SAMPLES, PIPELINE, keyed=True)
    wrapped.set_epoch(3)
    return wrapped


def transform():
    return Augmentd(PIPELINE, ["image", "label"], num_samples=2, allow_missing_keys=True).set_random_state(5)


def test_a_released_dataset_keeps_its_epoch_and_takes_another():
    opened = pickle.loads((GOLDEN / "dataset-1.pickle").read_bytes())
    loader = DataLoader(opened, 2, num_workers=1, persistent_workers=True)
    for epoch in (3, 4):
        expected = [PIPELINE(sample, key=(epoch, index))["image"] for index, sample in enumerate(SAMPLES)]
        assert_array_equal(torch.cat([batch["image"] for batch in loader]), expected)
        assert_array_equal(opened[1]["image"], expected[1])
        opened.set_epoch(epoch + 1)


def test_a_new_pickle_keeps_the_new_default():
    opened = pickle.loads(pickle.dumps(AugmentedDataset(SAMPLES, PIPELINE)))
    opened.set_epoch(3)
    assert len({opened[0]["image"].tobytes() for _ in range(20)}) > 1


def test_a_released_augmend_program_gives_what_a_new_one_does(server):
    opened, fresh = pickle.loads(own_classes.AUGMEND.read_bytes()), own_classes.augmend_program()
    assert opened[0].shape == (8, 8)
    image = SAMPLES[0]["image"][0].repeat(2, 0).repeat(2, 1)
    for seed in range(6):
        assert_array_equal(*(each.aug(image, np.random.RandomState(seed)) for each in (opened, fresh)))


def test_a_released_augmentd_draws_and_inverts():
    opened, fresh = pickle.loads((GOLDEN / "augmentd-1.pickle").read_bytes()), transform()
    assert opened.R.bytes(8) == fresh.R.bytes(8)
    patches, expected = (each.set_random_state(1)(SAMPLES[0]) for each in (opened, fresh))
    assert_array_equal([patch["image"] for patch in patches], [patch["image"] for patch in expected])
    assert len(patches) == 2
    restored = opened.inverse(patches[1])["image"].numpy()
    assert_array_equal(restored[restored > 0], SAMPLES[0]["image"][restored > 0])
    assert np.count_nonzero(restored) >= 15


def adapters():
    """What `adapters-1.pickle` holds. Some of these stored the line that built them."""
    spatial = [RandRotated("image", 0.5, prob=1), RandGaussianSmoothd("image", prob=1)]
    return (
        dataset(),
        transform(),
        augd.torchio.Augment(augd.Pipeline([augd.Flip(p=1)], axes="CXYZ")),
        augd.monai.convert(Compose(spatial)),
    )


def test_released_adapters_give_what_new_ones_do(server):
    subject = torchio.Subject(image=torchio.ScalarImage(tensor=SAMPLES[0]["image"][..., None]))
    large = {"image": torch.arange(512.0**2).reshape(1, 512, 512)}
    results = [
        [
            wrapped[1]["image"],
            augmentd.set_random_state(1)(SAMPLES[0])[0]["image"],
            augment(subject).image.data,
            converted.set_random_state(1)(large)["image"],
        ]
        for wrapped, augmentd, augment, converted in (
            pickle.loads((GOLDEN / "adapters-1.pickle").read_bytes()),
            adapters(),
        )
    ]
    for opened, fresh in zip(*results):
        assert_array_equal(opened, fresh)
