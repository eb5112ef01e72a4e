"""Channels that lie last give what they give when they lie first, which the other tests hold to NumPy and SciPy."""

import random
from typing import get_args

import msgspec
import numpy as np
import pytest
from scipy import ndimage

import augd
from augd_protocol import plan
from augd_server.kernels import profiles
from tests.support.plans import HostileJob, inputs_for
from tests.support.wire import Wire

STEPS = {
    "one map for all channels": [augd.Gamma((0.5, 2)), augd.Brightness((0.5, 2))],
    "a map for each channel": [augd.Normalize(per="C"), augd.Brightness((0.5, 2), per="C")],
    "noise after a crop": [augd.RandomCrop(17), augd.Flip(), augd.Rot90(), augd.Noise(3)],
    "a flip at the end": [augd.Contrast((0.5, 2)), augd.Flip(p=1)],
    "a warp": [augd.Rotate((10, 40)), augd.Elastic(1)],
    "a warp and more": [augd.RandomCrop(30), augd.Rotate((10, 40)), augd.Brightness((0.5, 2)), augd.Blur(1)],
    "a blur that reaches past both ends": [augd.CenterCrop(5), augd.Blur(3.7)],
    "filters in a row": [augd.Blur(3.7), augd.Median(3), augd.Sharpen(1), augd.Median(5), augd.Flip(p=1)],
    "a blur for each channel": [augd.Median(3), augd.Blur((0.5, 2), per="C"), augd.Normalize()],
    "antialiasing": [augd.Resize(9)],
    "enlarging and coarsening": [augd.Resize(50), augd.LowResolution(0.4), augd.Rescale((1, 99))],
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((37, 301, 3), "uint8"), ((40, 33, 4), "int16"), ((3, 41, 35, 2), "float32"), ((45, 31, 3), "float64"),
     ((33, 35, 1), "uint16"), ((33, 35, 5), "float16"), ((31, 34, 21), "uint16")],
    ids=str,
)  # fmt: skip
def test_channels_last_give_the_same_as_channels_first(each_profile, rng, name, shape, dtype):
    image, spatial = (rng.random(shape) * 250).astype(dtype), "ZYX"[4 - len(shape) :]
    if len(spatial) == 3:
        image = np.tile(image, (11, 1, 1, 1))
    last = {"image": image, "label": rng.integers(-(2**31), 2**31, image.shape, np.int32)}
    first = {key: np.moveaxis(array, -1, 0).copy() for key, array in last.items()}
    results = [
        augd.Pipeline(STEPS[name], axes=axes, server=each_profile.address)(sample, key=1)
        for axes, sample in ((spatial + "C", last), ("C" + spatial, first))
    ]
    got, wanted = results[0], {key: np.moveaxis(array, 0, -1) for key, array in results[1].items()}
    assert got["image"].flags.c_contiguous
    np.testing.assert_allclose(got["image"], wanted["image"], rtol=1e-3 if dtype == "float16" else 1e-5, atol=1e-4)
    np.testing.assert_array_equal(got["label"], wanted["label"])


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("view", [np.s_[:], np.s_[5:, 7:], np.s_[::-1], np.s_[:, ::-1], np.s_[..., :2]], ids=str)
def test_a_shared_picture_gives_the_same_as_a_plain_one(each_profile, rng, name, view):
    image = rng.integers(0, 2**16, (250, 290, 3), np.uint16)
    pipeline = augd.Pipeline(STEPS[name], axes="YXC", server=each_profile.address)
    wanted = pipeline(image[view], key=1)
    np.testing.assert_allclose(pipeline(augd.share(image)[view], key=1), wanted, rtol=1e-5, atol=1e-2)


def test_every_stage_reads_and_writes_interleaved_arrays(each_profile):
    def apart(array, data):
        if not array.interleaved:
            return data
        return np.frombuffer(data, f"u{plan.ITEMSIZE[array.dtype]}").reshape(-1, array.shape[0]).T.tobytes()

    # The sums of these depend on their order.
    kinds = [kind for kind in plan.STAGE_KINDS if kind != "statistics"]
    with Wire(each_profile.address) as wire:
        for seed in range(6 * len(kinds)):
            job = HostileJob(random.Random(seed), longest=40).build([kinds[seed % len(kinds)]])
            plain = plan.Job([msgspec.structs.replace(array, interleaved=False) for array in job.arrays], job.stages)
            inputs, outputs = ([array for array in job.arrays if array.role == role] for role in ("input", "output"))
            data = inputs_for([job], seed)
            assert list(map(apart, outputs, wire.run([job], data))) == wire.run([plain], list(map(apart, inputs, data)))


@pytest.mark.parametrize("border", get_args(plan.Border))
@pytest.mark.parametrize("shape", [(3, 1, 37, 150), (4, 5, 9, 21), (3, 3, 1, 9), (4, 1, 7, 1)], ids=str)
@pytest.mark.parametrize(("dtype", "interleaved"), [("uint8", True), ("uint8", False), ("float32", True)])
def test_a_warp_of_pixels_gives_what_one_of_planes_does(each_profile, rng, border, shape, dtype, interleaved):
    planes, grid = rng.integers(0, 256, shape, np.uint8), (shape[0], shape[1], 45, 139)
    matrix = [1, 0.01 * (shape[1] > 1), 0, 0, 0, 0.9, 0.1, -6, 0, -0.2, 1.3, -4]
    fills = ((7.0, b""), (np.inf, b""), (200.0, b"")) if shape[0] == 4 else ((7.0, b""), (90.0, b""))
    stages = [plan.Warp([plan.Affine(matrix)], border, [plan.Layer(0, 1, "linear", fills=fills)])]

    def run(source, is_source_interleaved, is_target_interleaved):
        arrays = [plan.Array("uint8", shape, "input", interleaved=is_source_interleaved)]
        arrays.append(plan.Array(dtype, grid, "output", interleaved=is_target_interleaved))
        result = np.frombuffer(wire.run([plan.Job(arrays, stages)], [source.tobytes()])[0], dtype)
        return result.reshape(-1, shape[0]).T.ravel() if is_target_interleaved else result

    with Wire(each_profile.address) as wire:
        got, wanted = run(np.moveaxis(planes, 0, 3), True, interleaved), run(planes, False, False)
    np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=int(dtype == "uint8"))
    assert np.mean(got != wanted) < 0.01


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3, 4), (9, 86, 3), (5, 129, 2), (5, 193, 4), (40, 171, 3)], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_pictures_are_ranked_and_blurred_as_in_scipy_at_the_ends_of_tiles(each_profile, rng, shape, dtype):
    picture = (rng.random(shape) * 250).astype(dtype)

    def apply(step):
        return augd.Pipeline([step], axes="YXC", server=each_profile.address)(picture)

    for size in (3, 4, 5, 7, 9):
        padded = np.pad(picture, ((4, 4), (4, 4), (0, 0)), "symmetric")
        np.testing.assert_array_equal(
            apply(augd.Median(size)), ndimage.median_filter(padded, (size, size, 1))[4:-4, 4:-4]
        )
    for sigma in (0.6, 3.7):
        expected = ndimage.gaussian_filter(picture.astype(float), (sigma, sigma, 0))
        np.testing.assert_allclose(apply(augd.Blur(sigma)), expected, atol=1e-3)


def test_the_kernels_have_room_for_as_many_channels_as_the_protocol_admits():
    assert profiles.MOST_INTERLEAVED == plan.MAX_INTERLEAVED
