"""The ways that only 8 and 16 bits take: tables, exact sums and fewer rounds of counting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd
from tests.support.steps import apply

pytestmark = pytest.mark.usefixtures("each_profile")
DTYPES = ["uint8", "int8", "uint16", "int16"]


def whole_range(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def at_one_end(rng, shape, dtype, end):
    return (getattr(np.iinfo(dtype), end) + rng.integers(0, 2, shape) * (1 if end == "min" else -1)).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("axes", ["CYX", "YXC"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_each_channel_is_looked_up_in_its_own_table(rng, dtype, axes, channels):
    means, limits = np.arange(channels) * 31 - 40, np.iinfo(dtype)
    for plane in [(32, 32), (1, 4097), (83, 101)]:
        image = whole_range(rng, (*plane, channels), dtype)
        wanted = ((image - means) * 2).clip(limits.min, limits.max)
        if axes == "CYX":
            image, wanted = np.moveaxis(image, 2, 0).copy(), np.moveaxis(wanted, 2, 0)
        result = apply(augd.Normalize(mean=means.tolist(), std=0.5), image, axes, targets=augd.Image(dtype=dtype))
        assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 3), (64, 64), (131, 77)], ids=str)
def test_sums_hold_at_both_ends_of_the_dtype(rng, dtype, shape):
    for image in whole_range(rng, shape, dtype), *(at_one_end(rng, shape, dtype, end) for end in ("min", "max")):
        x = image.astype(np.float64)
        assert_allclose(apply(augd.Normalize(), image), (x - x.mean()) / (x.std() or 1), atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("percentiles", [(0.001, 99.999), (25, 50.3)])
def test_percentiles_reach_both_ends_of_the_dtype(rng, dtype, percentiles):
    image = whole_range(rng, (301, 299), dtype)
    image[0, :4] = np.repeat([np.iinfo(dtype).min, np.iinfo(dtype).max], 2)
    low, high = np.percentile(image.astype(np.float64), percentiles)
    assert_allclose(apply(augd.Rescale(percentiles, clip=False), image), (image - low) / (high - low), atol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64", "uint64", "float32"])
@pytest.mark.parametrize("before", [[], [augd.Shift(0.25)]], ids=["host", "device"])
@pytest.mark.parametrize("lowest", [-3, 0])
def test_many_ids_are_relabelled_at_once(dtype, before, lowest, rng):
    lowest *= "u" not in dtype
    label = rng.integers(-5 * ("u" not in dtype), 60, (45, 50)).astype(dtype)
    new = {id_: id_ * 7 % 40 + lowest for id_ in range(lowest, 50, 2)}
    result = augd.Pipeline([*before, augd.Relabel(new)], axes="YX")({"label": label})["label"]
    expected = [[new.get(id_, id_) for id_ in row] for row in label.tolist()]
    assert (result.tolist(), result.dtype) == (expected, dtype)
