"""Sharpen, Median, HistogramShift, the two local steps and RicianNoise against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import augd
from tests.support.steps import SHAPES, apply, assert_close, drawn

pytestmark = pytest.mark.usefixtures("each_profile")


@pytest.mark.parametrize("dtype", ["float32", "int16", "float64"])
def test_sharpen_is_an_unsharp_mask(rng, dtype):
    for shape in SHAPES:
        image = rng.normal(50, 200, shape).astype(dtype)
        x, spacing = image.astype(np.float64), (2, 1, 0.5)[-len(shape) :]
        wanted = x + 1.5 * (x - ndimage.gaussian_filter(x, np.divide(1.2, spacing)))
        assert_close(apply(augd.Sharpen(1.5, 1.2), image, spacing=spacing), wanted)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 7])
def test_a_median_is_scipys(rng, size):
    for shape, dtype in [((35, 133), "float32"), ((4, 5), "uint8"), ((5, 6, 19), "float32"), ((4, 4, 9), "int16")]:
        image = rng.normal(0, 40, shape).astype(np.int16 if dtype == "uint8" else dtype).astype(dtype)
        assert_array_equal(apply(augd.Median(size), image), ndimage.median_filter(image, size))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "float16", "float32"])
@pytest.mark.parametrize("size", [(1, 15, 17), (1, 16, 16), (7, 3, 4), (1, 729, 1), (1, 1, 729)], ids=str)
def test_a_large_median_is_the_middle_of_its_sorted_window(rng, size, dtype):
    numbers = rng.normal(0, 900, (2, 34, 275)) if "float" in dtype else rng.integers(0, 2**16, (2, 34, 275))
    image = numbers.astype(dtype)[:, :, : 275 if size[1] < 16 else 70]
    image[:, :9, :20] = image[0, 0, 0]  # ties
    padded = np.pad(image.astype(np.float32), [(n // 2, (n - 1) // 2) for n in size], "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, size).reshape(*image.shape, -1)
    assert_array_equal(apply(augd.Median(size), image), np.sort(windows)[..., np.prod(size) // 2])


@pytest.mark.parametrize("size", [(1, 3, 2), (9, 9, 9), (1, 27, 27)])
def test_a_median_sorts_nan_last_and_may_be_wider_than_the_image(rng, size):
    image = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -2, -1e-40, 3e38], (2, 3, 11)).astype(np.float32)
    padded = np.pad(image, [(n // 2, (n - 1) // 2) for n in size], "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, size).reshape(*image.shape, -1)
    assert_array_equal(apply(augd.Median(size), image), np.sort(windows)[..., np.prod(size) // 2])


def test_a_histogram_shift_is_a_rising_curve_through_its_points(rng):
    heights = np.array([apply(augd.HistogramShift(6), np.linspace(0, 1, 6)[None], key=key)[0] for key in range(40)])
    assert (np.diff(heights) >= 0).all()
    assert_allclose(heights[:, [0, -1]], [[0, 1]] * 40, atol=1e-6)
    shares = (heights[:, 1:-1] - heights[:, :-2]) / (np.linspace(0.4, 1, 4) - heights[:, :-2])
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 0.001
    for key, shape in enumerate(SHAPES):
        image = rng.normal(50, 200, shape).astype(np.float32)
        wanted = np.interp(image, np.linspace(image.min(), image.max(), 6), image.min() + np.ptp(image) * heights[key])
        assert_close(apply(augd.HistogramShift(6), image, key=key), wanted)


def bump(shape, centre, sigmas):
    exponent = sum(((along - at) / sigma) ** 2 for along, at, sigma in zip(np.indices(shape), centre, sigmas)) / 2
    bell = np.exp(exponent.min() - exponent)
    return (bell - bell.min()) / np.ptp(bell)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_local_steps_act_under_a_gaussian(rng, shape):
    image, spacing = rng.normal(50, 200, shape).astype(np.float32), (2, 1, 0.5)[-len(shape) :]
    gradient, local_gamma = augd.BrightnessGradient(-300, (8, 20)), augd.LocalGamma(2.5, (8, 20))
    corrected = ((image - image.min()) / np.ptp(image)) ** 2.5 * np.ptp(image) + image.min()
    for key in range(4):
        for step, change in [(gradient, -300), (local_gamma, corrected - image)]:
            values = drawn(step, image, key=key, spacing=spacing)
            weights = bump(shape, values["centre"], np.divide(values["sigma"], spacing))
            assert_close(apply(step, image, key=key, spacing=spacing), image + change * weights, 2e-3)


@pytest.mark.parametrize("sigma", [1e-9, 0.3, 1e9])
def test_a_gaussian_of_any_width_reaches_its_amount(sigma):
    result = apply(augd.BrightnessGradient(2, sigma), np.zeros((30, 40), np.float32))
    assert result.min() >= 0
    assert result.max() == pytest.approx(2)


@pytest.mark.parametrize("level", [0, 1, 40])
def test_rician_noise_has_rices_distribution(level):
    result = apply(augd.RicianNoise(2), np.full((2, 150, 150), level, np.float32), "CYX")
    assert stats.kstest(result.ravel(), stats.rice(level / 2, scale=2).cdf).pvalue > 0.001
    assert abs(np.corrcoef(result.reshape(2, -1))[0, 1]) < 0.03


@pytest.mark.parametrize(
    "step",
    [
        augd.Normalize(nonzero=True),
        augd.Rescale((1, 99)),
        augd.HistogramShift(5),
        augd.LocalGamma(2, 9),
        augd.BrightnessGradient(1, 9),
        augd.RicianNoise(1),
        augd.Spike(1),
        augd.Ghosting(3, 1),
        augd.Gibbs(0.5),
        augd.Motion(5, 1.5),
    ],
    ids=repr,
)
def test_a_bad_voxel_stays_and_spoils_no_other(rng, step):
    image = rng.normal(10, 3, (7, 16, 19)).astype(np.float32)
    image[2, 3, 4], image[3, 9, 9], image[6, 15, 18] = np.nan, np.inf, -np.inf
    good, result = np.isfinite(image), apply(step, image)
    assert_array_equal(result[~good], image[~good])
    assert np.isfinite(result[good]).all()


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (augd.Rescale, [(1, 99)]),
        (augd.Sharpen, [1]),
        (augd.Median, [3]),
        (augd.Ghosting, [3, 1, "X"]),
        (augd.Gibbs, [0.5]),
        (augd.Spike, [1]),
        (augd.Motion, [(-9, 9), (-2, 2)]),
        (augd.Color, [0.2]),
    ],
)
def test_a_frame_that_is_passed_over_stays_as_it_is(rng, kind, arguments):
    image = rng.random((8, 3, 9, 20), np.float32)
    result = apply(kind(*arguments, per="T", p_channel=0.5), image, "TCYX")
    changed = (result != image).any(axis=(1, 2, 3))
    assert 0 < changed.sum() < len(image)
    if kind not in (augd.Spike, augd.Motion):
        assert_close(result[changed], apply(kind(*arguments, per="T"), image, "TCYX")[changed])
