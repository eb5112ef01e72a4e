"""What `invert` takes a lone array for, when the pipeline has one target."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd

pytestmark = pytest.mark.usefixtures("server")


def draw_for(array, target, steps=None):
    return augd.Pipeline(steps or [augd.Rotate(20)], axes="YX", targets=target).draw(array)


@pytest.mark.parametrize("target", [augd.Label(), augd.Label(smooth=True), augd.Image("nearest")], ids=repr)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_ids_are_not_blended(rng, target, dtype):
    label = rng.choice([0, 9], (30, 30)).astype(dtype)
    draw = draw_for(label, target)
    assert np.unique(draw.invert(draw(label))).tolist() == [0, 9]


def test_a_label_is_swapped_back_and_gets_its_fill():
    label = np.array([[1, 2, 2, 3]] * 2)
    draw = draw_for(label, augd.Label(fill=7, swap=[(2, 3)]), [augd.Flip("X", 1), augd.Crop(0, (2, 3))])
    assert_array_equal(draw.invert(draw(label)), [[7, 2, 2, 3]] * 2)


def test_vectors_are_rotated_back():
    field = np.stack([np.zeros((30, 30)), np.ones((30, 30))])
    draw = draw_for(field, augd.Vectors("CYX"))
    assert_allclose(draw.invert(draw(field))[:, 10:20, 10:20], field[:, 10:20, 10:20], atol=1e-5)


def test_an_image_keeps_its_own_axes(rng):
    image = rng.random((8, 9, 3))
    draw = draw_for(image, augd.Image(axes="YXC"), [augd.Rot90(1)])
    assert_array_equal(draw.invert(draw(image)), image)


@pytest.mark.parametrize("target", [augd.Image("cubic", 5, "uint8", axes="YXC"), augd.Vectors("YXC")], ids=repr)
def test_scores_are_still_a_plain_image(rng, target):
    draw, scores = draw_for(np.zeros((30, 30, 2)), target), rng.random((4, 30, 30), np.float32)
    assert_array_equal(draw.invert(scores), draw.invert(scores, augd.Image()), strict=True)
