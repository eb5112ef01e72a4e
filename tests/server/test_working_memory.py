"""A request's working memory is in proportion to its arrays."""

import pytest

from augd_protocol import plan
from augd_server.kernels.profiles import CPU, GPU
from augd_server.lowering.launches import lower
from augd_server.lowering.table import Placed


@pytest.mark.parametrize("profile", [CPU, GPU], ids=lambda profile: profile.name)
@pytest.mark.parametrize(("samples", "groups"), [(1, 40_000), (100, 400)])
def test_percentiles_of_many_small_groups(profile, samples, groups):
    arrays = [plan.Array("float32", (groups, 1, 4, 4), "input"), plan.Array("float32", (groups, 1, 1, 8), "output")]
    job = plan.Job(arrays, [plan.Percentiles(0, 1, (1, 99), plan.Groups(1, groups))])
    placed = {number: Placed(0, array.dtype, array.shape) for number, array in enumerate(arrays)}
    lowered = lower([job] * samples, [placed] * samples, 0, profile)
    assert lowered.scratch_bytes < 32 * 2**20
    assert len(lowered.launches) < 500
