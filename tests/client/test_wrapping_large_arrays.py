"""A patch across a wrapping border reads only its own parts of a large array, whatever steps come first."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd

pytestmark = pytest.mark.usefixtures("server")


class Counted:
    """A lazy array that counts the values read from it."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.count = array, array.shape, array.dtype, 0

    def __getitem__(self, index):
        self.count += self.array[index].size
        return np.array(self.array[index])


def test_a_corner_of_a_huge_volume():
    volume = Counted(np.broadcast_to(np.arange(2000, dtype=np.uint16), (2000,) * 3))
    patch = augd.Pipeline([augd.Noise(1), augd.Crop(-2, 32)], axes="ZYX", border="wrap")(volume, key=0)
    assert volume.count < 2 * 32**3
    assert np.std(patch - np.arange(-2, 30) % 2000) == pytest.approx(1, abs=0.03)
    inside = augd.Pipeline([augd.Noise(1), augd.Crop(1998, 2)], axes="ZYX")(volume, key=0)
    assert_array_equal(patch[:2, :2, :2], inside)


EARLIER = {
    "noise": [augd.Noise(1), augd.BiasField(0.5), augd.Cutout(700, 2)],
    "filters": [augd.Blur(2), augd.LowResolution(0.4)],
    "labels": [augd.Flip("X", 1), augd.ZeroWhere("label", 2), augd.Relabel({1: 5})],
    "unfired": [augd.Rot90(1), augd.Noise(1, p=0)],
    "warp": [augd.Shift(0.25), augd.Noise(1)],
    "antialias": [augd.Resize(600, antialias=True)],
    "lambda": [augd.Blur(1), augd.Resize(600, antialias=True)],
}


@pytest.mark.parametrize("name", EARLIER)
@pytest.mark.parametrize("last", [[], [augd.Scale(2)]], ids=["copied", "warped"])
def test_the_patch_is_that_of_the_whole_result(rng, name, last):
    shape = (1200, 1200)
    sample = {
        "image": rng.integers(0, 99, (2, *shape), np.int16),
        "label": rng.integers(0, 4, shape, np.int64),
        "flow": rng.random((2, *shape), np.float32),
    }
    targets = {"image": augd.Image("cubic"), "label": augd.Label(swap=[(1, 2)]), "flow": augd.Vectors()}
    after = [augd.Lambda(lambda sample, rng: sample)] if name == "lambda" else []

    def run(size, sample):
        steps = [*EARLIER[name], augd.Crop(-size // 2, size), *last, *after]
        return augd.Pipeline(steps, axes="CYX", targets=targets, border="wrap").batch([sample], keys=[3])[0]

    lazy = {key: Counted(value) for key, value in sample.items()}
    patch = run(20, lazy)
    assert max(array.count for array in lazy.values()) < 20_000
    # About its own centre, a crop as wide as the frame gives the same patch, and is worked out in one piece.
    whole = run(1220, sample)
    for key in sample:
        assert patch[key].dtype == whole[key].dtype
        assert_allclose(patch[key], whole[key][..., 600:620, 600:620], atol=0 if key == "label" else 0.02)
