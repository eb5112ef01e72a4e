"""Color against `colorsys`, and Stain against its formula with scikit-image's stains."""

import colorsys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.color import rgb_from_hed

import augd
from tests.support.steps import apply, drawn

pytestmark = pytest.mark.usefixtures("each_profile")


def recoloured(rgb, hue, saturation):
    grey = (rgb @ [0.299, 0.587, 0.114])[..., None]
    pixels = (grey + saturation * (rgb - grey)).clip(0, 1).reshape(-1, 3)
    turned = [colorsys.hsv_to_rgb((h + hue) % 1, s, v) for h, s, v in map(colorsys.rgb_to_hsv, *pixels.T)]
    return np.reshape(turned, rgb.shape)


def pixels(rng, shape):
    """With many greys, ties, blacks and whites."""
    return np.where(rng.random((*shape, 1)) < 0.3, rng.integers(0, 3, (*shape, 3)) / 2, rng.random((*shape, 3)))


@pytest.mark.parametrize(("hue", "saturation"), [(0.1, 1), (0, 1.7), (-0.5, 0.4), (0.5, 1.2), (-0.23, 0)])
def test_colour_is_a_blend_with_grey_and_a_turn_of_hue(rng, hue, saturation):
    for shape, axes in [((5, 133), "YXC"), ((2, 3, 7), "ZYXC"), ((2, 4, 5), "TYXC")]:
        image = pixels(rng, shape).astype(np.float32)
        assert_allclose(apply(augd.Color(hue, saturation), image, axes), recoloured(image, hue, saturation), 0, 1e-5)


@pytest.mark.parametrize(
    ("dtype", "white", "given"), [("uint8", 255, None), ("uint16", 65535, None), ("uint16", 4095, 4095)]
)
def test_white_is_that_of_the_dtype_that_came_even_after_other_steps(rng, dtype, white, given):
    image = (pixels(rng, (9, 20)) * white).astype(dtype)
    result = apply([augd.Brightness(), augd.Color(0.1, 2, white=given)], image, "YXC")
    assert_allclose(result / white, recoloured(image / white, 0.1, 2), 0, 1e-5)


def test_stains_are_scaled_and_moved_in_optical_density(rng):
    image, step = (pixels(rng, (9, 133)) * 255).astype(np.uint8), augd.Stain(0.2, 0.1)
    for key in range(4):
        values = drawn(step, image, "YXC", key)
        assert np.abs(np.subtract(values["factors"], 1)).max() <= 0.2
        assert 0 < np.abs(values["offsets"]).max() <= 0.1
        amounts = -np.log((image + 1.0) / 256) @ np.linalg.inv(rgb_from_hed)
        wanted = 256 * np.exp(-(amounts * values["factors"] + values["offsets"]) @ rgb_from_hed) - 1
        assert_allclose(apply(step, image, "YXC", key), wanted.clip(0, 255), 0.01, 0.01)
    assert_allclose(apply(augd.Stain(0, 0), image, "YXC"), image, 0, 1e-3)


@pytest.mark.parametrize("step", [augd.Color(0.2, 1.5), augd.Stain(0.2, 0.2)], ids=repr)
def test_a_pixel_with_a_bad_value_stays_as_it_is(rng, step):
    image = rng.random((3, 6, 9), np.float32)
    image[0, 0, 0], image[1, 0, 1], image[2, 0, 2] = np.nan, np.inf, -np.inf
    result = apply(step, image, "CYX")
    assert_array_equal(result[:, 0, :3], image[:, 0, :3])
    assert np.isfinite(result[:, 1:]).all()


def test_values_beyond_white_are_not_cut_down_to_it(rng):
    image = 255 * rng.random((3, 6, 9), np.float32)
    assert_array_equal(apply(augd.Color(), image, "CYX"), image)


@pytest.mark.parametrize("step", [augd.Stain(0.2, 0.05), augd.Color(saturation=1.5)], ids=repr)
def test_a_draw_that_is_used_again_finds_each_images_own_white(step, rng):
    picture = rng.random((8, 8, 3), np.float32)
    draw = augd.Pipeline([step], axes="YXC").draw(picture, key=1)
    *_, on_a_scale_of_1 = (draw(picture) for _ in range(4))
    np.testing.assert_allclose(draw(picture * 255), on_a_scale_of_1 * 255, atol=0.1)
