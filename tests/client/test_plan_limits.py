"""What a plan cannot hold either works all the same, or is refused early by the name of its limit."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from tests.support.servers import Server

pytestmark = pytest.mark.usefixtures("server")


@pytest.mark.parametrize("sigma", [1000, (900, 1000)])
def test_too_many_weights_are_refused_before_they_take_memory(sigma):
    aug, image = augd.Pipeline([augd.Blur(sigma, per="C")], axes="CYX"), np.zeros((1000, 8, 8), np.float32)
    aug(image[:1])
    tracemalloc.start()
    try:
        with pytest.raises(augd.LimitExceeded, match="--max-header"):
            aug(image)
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()


def test_a_batch_with_too_many_weights_for_one_request_is_divided(rng):
    images = list(rng.random((6, 4, 5, 5), np.float32))
    with Server("--max-header=100000") as small:
        results = augd.Pipeline([augd.Blur(100, per="C")], axes="CYX", server=small.address).batch(images)
    assert_allclose(results, ndimage.gaussian_filter(images, (0, 0, 100, 100)), atol=1e-5)


def test_a_server_with_a_larger_header_takes_more_weights(rng):
    image = rng.random((240, 1, 3), np.float32)
    with pytest.raises(augd.LimitExceeded, match="--max-header"):
        augd.Pipeline([augd.Blur(1000, per="C")], axes="CYX")(image)
    with Server(f"--max-header={20 * 2**20}") as large:
        aug = augd.Pipeline([augd.Blur(1000, per="C")], axes="CYX", server=large.address)
        assert_allclose(aug(image), ndimage.gaussian_filter1d(image, 1000), atol=1e-4)
        with pytest.raises(augd.LimitExceeded, match="limit of 20 MiB"):
            aug(np.tile(image, (2, 1, 1)))


@pytest.mark.parametrize(
    "step",
    [augd.Motion(5, 1, 1, "X", per="T"), augd.Gibbs(0.5, per="T"), augd.Ghosting(2, 1, per="T"),
     augd.Sharpen(1, 1000, per="T")],
    ids=lambda step: type(step).__name__,
)  # fmt: skip
def test_too_many_weights_are_blamed_on_the_transform_that_has_them(step):
    series = np.broadcast_to(np.float32(1), (240, 1, 8192))
    with pytest.raises(augd.LimitExceeded, match=f"{type(step).__name__}'s weights.*--max-header"):
        augd.Pipeline([augd.Blur(1), step], axes="TYX")(series)


def test_a_sample_of_1100_arrays(rng):
    masks = list(rng.integers(0, 9, (1100, 6, 7), np.uint8))
    draw = augd.Pipeline([augd.Rotate(20)], axes="CYX", targets=augd.Label()).draw(masks)
    assert_array_equal(draw(masks), draw(np.stack(masks)))


def test_too_many_arrays_name_the_limit():
    aug = augd.Pipeline([augd.Blur(1)] * 40, axes="YX", targets=augd.Image())
    with pytest.raises(augd.LimitExceeded, match="65536 arrays"):
        aug([np.zeros((2, 2), np.float32)] * 820)


def test_a_chain_that_is_too_long_names_the_limit():
    image = np.ones((20, 20), np.float32)
    draw = augd.Pipeline([augd.Rotate(1), augd.Brightness(1)] * 40, axes="YX").draw(image)
    result = draw(image)
    with pytest.raises(augd.LimitExceeded, match="the limit is 64"):
        draw.invert(result)
    with pytest.raises(augd.LimitExceeded, match="the limit is 64"):
        augd.Pipeline([augd.Elastic(0.01)] * 64, axes="YX")(image)


FAR = augd.Crop((0, 9_999_000), (2, 16))


@pytest.fixture(scope="module")
def long():
    return np.broadcast_to(np.resize(np.arange(251, dtype=np.uint8), 10**7), (2, 10**7))


@pytest.mark.parametrize("step", [augd.Noise(1), augd.LowResolution(0.5), augd.Normalize(), augd.Flip(p=1)], ids=repr)
def test_a_step_on_an_axis_that_is_too_long_names_the_limit(long, step):
    with pytest.raises(augd.LimitExceeded, match=str(2**23)):
        augd.Pipeline([step, FAR], axes="YX")(long)


@pytest.mark.parametrize("steps", [[augd.Shift(0.5, "X")], [augd.Blur(1)], [augd.Elastic(1, axes="X")]], ids=repr)
def test_a_patch_far_along_an_axis_that_is_too_long(long, steps):
    near = augd.Pipeline([*steps, augd.Crop((0, 100), (2, 16)), augd.Brightness(2)], axes="YX")
    far = augd.Pipeline([*steps, FAR, augd.Brightness(2)], axes="YX")
    assert_allclose(far(long, key=0), near(long[:, 9_998_900:], key=0), atol=1e-2)
