"""A pickle that release 0.1.0 wrote of two of `augment()`, the second after it had been called."""

import pickle
from pathlib import Path

import numpy as np

import augd
from augd.ray import Augment

PIPELINE = augd.Pipeline([augd.Flip(), augd.RandomCrop(4)], axes="YX", seed=2)
BATCH = {"id": np.arange(4), "image": np.arange(4 * 36, dtype=np.float32).reshape(4, 6, 6)}


def augment():
    return Augment(PIPELINE, key="id", epoch=3)


def test_a_released_augment_keeps_its_pipeline_key_and_epoch(runtime_folder):
    unused, used = pickle.loads((Path(__file__).parents[1] / "golden/ray-augment-1.pickle").read_bytes())
    expected = [PIPELINE(image, key=(3, row)) for row, image in enumerate(BATCH["image"])]
    for opened in (unused, used, augment()):
        np.testing.assert_array_equal(opened(BATCH)["image"], expected)
