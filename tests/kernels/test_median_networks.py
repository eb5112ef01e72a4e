"""The windows that the CPU ranks by fixed comparisons."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import augd
from augd_server.kernels import networks
from tests.support.steps import apply


def evaluate(macro, **inputs):
    """On zeros and ones, packed eight to a byte."""
    [body] = re.findall(rf"#define {macro} (.*)", networks.source())
    results = {}
    names = {"LOWER": np.bitwise_and, "HIGHER": np.bitwise_or, "PUT": results.__setitem__, **inputs}
    exec(body.replace("Keys ", ""), names)
    return list(results.values())


@pytest.mark.parametrize(("depth", "width"), networks.WINDOWS)
def test_a_network_ranks_all_zeros_and_ones_and_so_any_keys(depth, width):
    # Over the first 19 rows' cases at once, for each case of the others.
    rows = list(np.packbits(np.indices((2,) * min(depth, 19), np.uint8).reshape(min(depth, 19), -1), axis=1))
    ones = np.unpackbits(rows, axis=1).sum(0)
    at_least = {count: np.packbits(ones >= count) for count in range(-depth, depth + 1)}
    for others in itertools.product((0, 1), repeat=depth - len(rows)):
        voxels = rows + [np.full_like(rows[0], 255 * bit) for bit in others]
        for rank, found in enumerate(evaluate(f"SORT_{depth}", VOXEL=voxels.__getitem__)):
            assert np.array_equal(found, at_least[depth - rank - sum(others)])

    counts = np.indices((depth + 1,) * width, np.uint8).reshape(width, -1)
    ranked = [[np.packbits(column >= depth - rank) for rank in range(depth)] for column in counts]
    [found] = evaluate(f"SELECT_{depth}", RANKED=lambda column, rank: ranked[column][rank])
    assert np.array_equal(found, np.packbits(counts.sum(0, np.uint8) > depth * width // 2))


@pytest.mark.usefixtures("each_profile")
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "float16", "float32"])
@pytest.mark.parametrize(("ndim", "size"), [(2, 3), (2, 5), (2, 7), (3, 3), (3, 5)])
def test_each_is_scipys_median_at_the_edges_of_tiles(rng, dtype, ndim, size):
    for shape in [(2, 35, 129), (3, 2, 275), (2, 11, 16), (1, 1, 2)]:
        shape = shape[-ndim:]
        image = rng.normal(0, 900, shape) if "float" in dtype else rng.integers(0, 2**16, shape)
        image = image.astype(dtype)
        wanted = ndimage.median_filter(np.pad(image.astype(float), size, "symmetric"), size)[
            (np.s_[size:-size],) * ndim
        ]
        for result in (dtype, "float32"):
            assert_array_equal(apply(augd.Median(size), image, targets=augd.Image(dtype=result)), wanted)


@pytest.mark.usefixtures("each_profile")
@pytest.mark.parametrize("size", [3, 5])
def test_nan_sorts_last(rng, size):
    image = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -2, -1e-40, 3e38], (9, 43)).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, size // 2, "symmetric"), (size, size))
    assert_array_equal(apply(augd.Median(size), image), np.sort(windows.reshape(9, 43, -1))[..., size * size // 2])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("shape", [(5, 150, 7), (2, 97, 24), (3, 40, 1)])
def test_a_stack_with_its_few_slices_last_is_ranked_and_blurred_as_in_scipy(each_profile, rng, shape, dtype):
    image, flip = rng.integers(0, 200, shape).astype(dtype), augd.Flip("YZ", p=1)
    for size in (3, 3, 3), (1, 5, 3):
        ranked = augd.Pipeline([augd.Median(size)], axes="XYZ")(image)
        assert_array_equal(ranked, ndimage.median_filter(image, size))
    for sigmas in (1, 2, 0.5), (0, 9, 1):
        blurred = augd.Pipeline([augd.Blur(dict(zip("XYZ", sigmas))), flip], axes="XYZ")(image)
        expected = ndimage.gaussian_filter(image.astype(float), sigmas)[:, ::-1, ::-1]
        np.testing.assert_allclose(blurred, expected, atol=1e-3)
