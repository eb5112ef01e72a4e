"""NaN, infinity and extreme magnitudes stay where they are, and spoil no other voxel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd

pytestmark = pytest.mark.usefixtures("each_profile")


def run(steps, image, **options):
    return augd.Pipeline(steps, axes="ZYX"[-image.ndim :], **options)(image)


def gamma(x, power):
    return ((x - x.min()) / np.ptp(x)) ** power * np.ptp(x) + x.min()


def standardized(x):
    return (x - x.mean()) / x.std()


MEASURING = {
    "Normalize": (augd.Normalize(), standardized),
    "Contrast": (augd.Contrast(1.5), lambda x: (x - x.mean()) * 1.5 + x.mean()),
    "Contrast-keep": (augd.Contrast(1.5, True), lambda x: np.clip((x - x.mean()) * 1.5 + x.mean(), x.min(), x.max())),
    "Gamma": (augd.Gamma(2), lambda x: gamma(x, 2)),
    "Gamma-invert": (augd.Gamma(2, invert=True), lambda x: -gamma(-x, 2)),
    "Gamma-keep": (augd.Gamma(2, keep_stats=True), lambda x: standardized(gamma(x, 2)) * x.std() + x.mean()),
}


@pytest.mark.parametrize("name", MEASURING)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_statistics_leave_out_a_bad_voxel_and_it_stays_as_it_is(name, bad, rng):
    step, expected = MEASURING[name]
    for shape, where in [((16, 16), (3, 4)), ((40, 50, 61), np.s_[:9])]:
        image = rng.normal(10, 3, shape).astype(np.float32)
        image[where] = bad
        good, result = np.isfinite(image), run([step], image)
        assert_array_equal(result[~good], image[~good])
        assert_allclose(result[good], expected(image[good].astype(np.float64)), atol=2e-4)


@pytest.mark.parametrize("name", MEASURING)
@pytest.mark.parametrize("scale", [1e-34, 1e-24, 1e24, 1e36])
def test_statistics_hold_at_any_magnitude(name, scale, rng):
    step, expected = MEASURING[name]
    image = (rng.normal(3, 1, (30, 40, 50)) * scale).astype(np.float32)
    wanted = expected(image.astype(np.float64))
    assert_allclose(run([step], image), wanted, atol=2e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("name", MEASURING)
def test_an_image_with_no_finite_voxel_stays_as_it_is(name):
    image = np.tile(np.array([np.nan, np.inf, -np.inf], np.float32), (4, 3))
    assert_array_equal(run([MEASURING[name][0]], image), image)


@pytest.mark.parametrize("bad", [np.inf, -np.inf])
@pytest.mark.parametrize(
    ("step", "interpolation"),
    [(augd.Rotate(20), "linear"), (augd.Rotate(20), "cubic"), (augd.Shift({"X": 0.5}), "linear"),
     (augd.Shift({"X": 0.5}), "cubic"), (augd.LowResolution(0.6), "linear"), (augd.Blur(0.6), "linear")],
    ids=str,
)  # fmt: skip
def test_an_infinite_block_keeps_its_sign_and_never_becomes_nan(step, interpolation, bad):
    for shape in [(40, 40), (20, 24, 40)]:
        image = np.full(shape, 0.5, np.float32)
        image[tuple(slice(n // 2 - 5, n // 2 + 5) for n in shape)] = bad
        options = {"targets": augd.Image(interpolation), "border": "nearest"}
        assert_allclose(np.unique(run([step], image, **options).round(4)), sorted([0.5, bad]))
        assert_allclose(np.unique(run([step, augd.Window(0, 1)], image, **options).round(4)), sorted([0.5, bad > 0]))


@pytest.mark.parametrize("before", [[], [augd.Brightness(1)]], ids=["on the host", "on the device"])
def test_a_fill_of_min_is_the_least_finite_value(before):
    image = np.full((16, 16), 3, np.float32)
    image[8, 8:11] = -np.inf, np.nan, 2
    assert run([*before, augd.Shift(4.5)], image, targets=augd.Image(fill="min"))[0, 0] == 2


def test_shot_noise_leaves_infinity_as_it_is():
    image = np.tile(np.array([np.nan, np.inf, -np.inf], np.float32), (4, 3))
    assert_array_equal(run([augd.ShotNoise(10)], image), image)
