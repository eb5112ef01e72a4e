"""`fill="min"` is the least of what a run is given, whether or not the steps before it fired."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import augd

pytestmark = pytest.mark.usefixtures("each_profile")

FIRST_RUNS = {
    "crop": [augd.CenterCrop(8)],
    "warp": [augd.Rotate(20), augd.CenterCrop(8)],
    "flip": [augd.Flip(p=1), augd.CenterCrop(40)],
}


def run(steps, image, interpolation="linear"):
    return augd.Pipeline(steps, axes="YX", targets=augd.Image(interpolation, "min"))(image)


@pytest.mark.parametrize("first", FIRST_RUNS)
@pytest.mark.parametrize("last", [[augd.Shift(2.5)], [augd.Crop(-3, 4)]], ids=["warp", "crop"])
@pytest.mark.parametrize(("interpolation", "dtype"), [("linear", "float32"), ("cubic", "int16"), ("nearest", "int32")])
def test_the_fill_does_not_depend_on_whether_a_step_fired(rng, first, last, interpolation, dtype):
    image = (np.arange(900).reshape(30, 30)[::-1] + rng.integers(5, 50, (30, 30))).astype(dtype)
    least = run([*FIRST_RUNS[first], augd.Brightness(1)], image, interpolation).min()
    for p in (0, 1):
        result = run([*FIRST_RUNS[first], augd.Brightness(1, p=p), *last], image, interpolation)
        assert_allclose(result[0, 0], least, rtol=1e-6)


def test_a_step_on_another_entry_gives_the_same_fill():
    image = np.arange(900, dtype=np.float32).reshape(30, 30)
    steps = [augd.CenterCrop(8), augd.Brightness(1, only=["a"]), augd.Shift(2.5)]
    result = augd.Pipeline(steps, axes="YX", targets=augd.Image(fill="min"))({"a": image, "b": image})
    assert result["a"][0, 0] == result["b"][0, 0] == image[11, 11]


def test_wide_values_that_are_only_copied_keep_their_bits():
    image = np.arange(900).reshape(30, 30) + 2**60
    result = run([augd.CenterCrop(8), augd.Relabel({1: 2}), augd.Shift(2.5)], image, "nearest")
    assert result[0, 0] == image[11, 11]
