"""Kernels whose work is cut up among work-groups, at the sizes where the cuts fall."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from tests.support.steps import apply

pytestmark = pytest.mark.usefixtures("each_profile")


def sorted_median(image, size):
    padded = np.pad(image, [(n // 2, (n - 1) // 2) for n in size], "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, size).reshape(*image.shape, -1)
    return np.sort(windows)[..., np.prod(size) // 2]


@pytest.mark.parametrize(
    "size",
    [(1, 2, 4), (1, 2, 5), (1, 2, 13), (3, 3, 3), (1, 4, 7), (1, 5, 13), (2, 3, 11), (3, 1, 43), (2, 5, 13), (7, 7, 7),
     (2, 3, 59), (9, 9, 9), (27, 27, 1), (1, 1, 729)],
    ids=str,
)  # fmt: skip
def test_a_median_of_any_window_along_long_rows(rng, size):
    image = rng.normal(0, 9, (2, 3, 263)).astype(np.float32)
    image[1] = image[1].round()  # which makes ties
    assert_array_equal(apply(augd.Median(size), image), sorted_median(image, size))


@pytest.mark.parametrize("shape", [(1, 700, 800), (40, 90, 91), (2500, 2, 3)], ids=str)
def test_statistics_merge_many_parts_and_many_channels(rng, shape):
    image = (rng.normal(0, 1, shape) + np.linspace(0, 9, np.prod(shape)).reshape(shape)).astype(np.float32)
    x = image.astype(np.float64)
    assert_allclose(apply(augd.Normalize(per=None), image, "CYX"), (x - x.mean()) / x.std(), atol=1e-5)


@pytest.mark.parametrize("flat", [0, 0.5, 0.98])
def test_percentiles_count_more_equal_voxels_than_16_bits_hold(rng, flat):
    image = np.where(rng.random((400, 500)) < flat, 3, rng.normal(3, 2, (400, 500))).astype(np.float32)
    low, high = np.percentile(image.astype(np.float64), (0.3, 99.6))
    assert_allclose(apply(augd.Rescale((0.3, 99.6), clip=False), image), (image - low) / (high - low), atol=1e-5)


@pytest.mark.parametrize(("per", "axes"), [("T", (1, 2, 3)), ("C", (0, 2, 3)), ("TC", (2, 3))])
def test_percentiles_of_groups_that_take_turns(rng, per, axes):
    image = (rng.normal(size=(19, 21, 3, 5)) * rng.uniform(1, 9, (19, 21, 1, 1))).astype(np.float32)
    low, high = np.percentile(image, (5, 90), axes, keepdims=True)
    result = apply(augd.Rescale((5, 90), clip=False, per=per), image, "TCYX")
    assert_allclose(result, (image - low) / (high - low), atol=1e-5)


@pytest.mark.parametrize("sigma", [1.7, 2.2, 30])
def test_a_blur_spreads_an_infinite_voxel_no_further_than_its_weights(rng, sigma):
    image = rng.random((3, 67, 300), np.float32)
    image[1, 33, 31] = np.inf
    assert_allclose(apply(augd.Blur(sigma), image), ndimage.gaussian_filter(image, sigma), atol=1e-5)


def test_every_channel_of_every_layer_is_warped(rng):
    targets = {"a": augd.Image(), "b": augd.Label(), "c": augd.Image("cubic"), "d": augd.Label(smooth=True)}
    aug = augd.Pipeline([augd.Rotate(20), augd.Elastic(1)], axes="CYX", targets=targets)
    for counts in [(1, 1, 1, 1), (9, 1, 3, 7), (10, 11, 2, 3), (23, 2, 1, 4)]:
        sample = {name: rng.integers(0, 9, (count, 19, 21)).astype(np.int16) for name, count in zip(targets, counts)}
        draw = aug.draw(sample, key=0)
        for name, result in draw(sample).items():
            for channel, warped in zip(sample[name], result, strict=True):
                alone = dict.fromkeys(targets, channel[None])
                assert_array_equal(warped, aug(alone, key=0)[name][0])


@pytest.mark.parametrize("dtype", ["int16", "int64"])
def test_relabel_finds_each_of_many_ids(rng, dtype):
    limits = np.iinfo(dtype)
    old = np.unique(rng.integers(limits.min, limits.max, 300, dtype)) | 1
    ids = dict(zip(rng.permutation(old).tolist(), range(300)))
    label = rng.permutation([*old, *(old - 1)])[None]
    aug = augd.Pipeline([augd.Relabel(ids), augd.Scale(1.0001)], axes="YX")
    assert_array_equal(aug({"label": label})["label"][0], [ids.get(id_, id_) for id_ in label[0].tolist()])
