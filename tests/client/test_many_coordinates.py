"""Long tables of points and boxes move in bounded memory, and each row as it would alone."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import augd


@pytest.mark.parametrize(("target", "rows"), [(augd.Boxes("xyzxyz"), 12), (augd.Points(), 60_000)], ids=repr)
def test_under_an_elastic_field(rng, target, rows):
    table = rng.uniform(0, 250, (rows, 3))
    if isinstance(target, augd.Boxes):
        table = np.hstack([table, table + rng.uniform(25, 40, (rows, 3))])
    aug = augd.Pipeline([augd.Elastic(3)], axes="ZYX", targets={"table": target})
    draw = aug.draw({"image": np.broadcast_to(np.float32(0), (300, 300, 300)), "table": table})
    tracemalloc.start()
    try:
        moved = draw({"table": table})["table"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * 2**20
    assert np.abs(moved - table).max() > 0.1
    for row in (0, rows // 2, rows - 1):
        assert_allclose(moved[row], draw({"table": table[[row]]})["table"][0], atol=1e-4)
