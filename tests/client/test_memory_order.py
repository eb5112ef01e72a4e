"""An array gives the same result however its axes lie in memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import augd


@pytest.mark.parametrize("seed", range(40))
def test_large_arrays_in_any_order_are_turned_exactly(seed):
    rng = np.random.default_rng(seed)
    shape = [(2, 1, 700, 530), (1, 70, 20, 300), (3, 270, 33, 17), (20, 18, 30, 40)][seed % 4]
    dtype, result_dtype = rng.choice(["u1", ">i2", "f4", "f8"]), [None, "float32"][seed // 4 % 2]
    order, cuts = rng.permutation(4), tuple(slice(None, None, step) for step in rng.choice([1, -1], 4))
    array = rng.integers(0, 200, np.take(shape, order)).astype(dtype).transpose(np.argsort(order))[cuts]
    axes = ["CZYX", "ZYXC"][seed // 8 % 2]
    array = array if axes == "CZYX" else np.moveaxis(array, 0, -1)
    aug = augd.Pipeline([augd.Rot90(seed % 3, "ZX")], axes=axes, targets=augd.Image(dtype=result_dtype, axes=axes))
    assert_array_equal(aug(array), np.rot90(array, seed % 3, (axes.index("Z"), axes.index("X"))))
