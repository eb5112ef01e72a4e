"""Copies between layouts give what NumPy's assignment gives."""

import numpy as np
import pytest

from augd_protocol.copying import copy_into


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16"])
@pytest.mark.parametrize("shape", [(3, 300, 47), (3, 300, 48), (2, 270, 301)])
def test_any_flip_or_transposition_is_copied_exactly(shape, dtype, rng):
    whole = rng.integers(0, 256, np.add(shape, 3)).astype(dtype)
    for _ in range(12):
        source = np.flip(whole[1:-2, 2:-1, 3:], np.flatnonzero(rng.random(3) < 0.7))
        source = source.transpose(rng.permutation(3) if rng.random() < 0.3 else (0, 1, 2))
        result = np.zeros(source.shape, rng.choice([dtype, dtype, "int8", "float32"]))
        copy_into(result, source)
        np.testing.assert_array_equal(result, source.astype(result.dtype))
