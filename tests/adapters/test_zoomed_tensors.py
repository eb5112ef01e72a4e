"""MONAI's affines and a loader's batches stay true for entries with a zoom."""

import warnings

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader

import augd
from augd.monai import Augmentd
from augd.torch import AugmentedDataset
from tests.support.zooms import own_shape

pytestmark = pytest.mark.usefixtures("server")

SHAPE, SPACING, CORNER = (12, 16, 20), np.array([2.0, 1, 1.5]), np.array([30.0, -4, 9])
TARGETS = {"image": augd.Image(fill=np.nan, zoom=(2, 2, 1)), "label": augd.Label(zoom=0.5, swap=[(1, 2)])}


def world(affine, shape):
    affine = np.asarray(affine)
    return np.tensordot(affine[:3, :3], np.indices(shape), 1) + affine[:3, 3].reshape(3, 1, 1, 1)


def scan(zoom):
    """Each voxel holds its own place in the world."""
    affine = np.diag([*SPACING / zoom, 1])
    affine[:3, 3] = CORNER + SPACING / zoom / 2
    return MetaTensor(torch.from_numpy(world(affine, own_shape(SHAPE, zoom))), affine=torch.from_numpy(affine))


def test_each_entrys_affine_follows_its_own_grid():
    steps = [augd.Flip("X", 1), augd.Resample(1.25), augd.Rotate((10, 30)), augd.RandomCrop(8, inside=True)]
    targets = TARGETS | {"coarse": augd.Image(zoom=0.5)}
    transform = Augmentd(augd.Pipeline(steps, axes="CXYZ", targets=targets)).set_random_state(1)
    sample = {"image": scan((2, 2, 1)), "coarse": scan(0.5), "label": scan(0.5)[:1].to(torch.int32)}
    with warnings.catch_warnings():
        warnings.simplefilter("error", augd.AugdWarning)
        result = transform(sample)
    for name in ("image", "coarse"):
        assert_allclose(result[name].numpy(), world(result[name].affine, result[name].shape[1:]), atol=1e-3)
    assert_allclose(result["coarse"].pixdim, (24 / 10, 16 / 6, 30 / 12))
    for name, restored in transform.inverse(result).items():
        assert restored.shape == sample[name].shape
        assert_allclose(restored.affine, sample[name].affine)


def test_affines_that_disagree_at_their_zooms_are_refused():
    moved = scan(0.5)
    moved.affine[0, 3] += 4
    aug = augd.Pipeline([augd.Flip()], axes="CXYZ", targets={"fine": TARGETS["image"], "moved": TARGETS["label"]})
    with pytest.raises(augd.InvalidInput, match="up to 2 voxels"):
        aug({"fine": scan((2, 2, 1)), "moved": moved})


def test_a_loader_stacks_each_grid(rng):
    targets = {"image": augd.Image(), "fine": augd.Image(zoom=4)}
    samples = [{"image": rng.random((80, 80), np.float32), "fine": rng.random((320, 320), np.float32)}] * 3
    aug = augd.Pipeline([augd.Rotate(), augd.RandomCrop(64)], axes="YX", targets=targets, seed=1)
    dataset = AugmentedDataset(samples, aug, keyed=True)
    dataset.set_epoch(0)
    (batch,) = DataLoader(dataset, batch_size=3)
    for index, sample in enumerate(samples):
        for name, array in aug(sample, key=(0, index)).items():
            assert np.array_equal(batch[name][index], array)
