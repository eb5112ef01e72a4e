"""What the server remembers of one plain warp must hold for the next, and for no other job."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from augd_protocol import plan
from augd_protocol.errors import InvalidInput
from augd_protocol.validation import validate
from augd_server.kernels import profiles
from augd_server.lowering import launches, reuse
from augd_server.lowering.table import Placed


def plain_warp(choose, rng):
    """Few choices, so that many jobs differ in just one."""
    shape, knots = (1, 1, 9, choose([9, 300])), (1, 4, choose([4, 5]))
    arrays = [plan.Array("float32", shape, role) for role in ("input", "output")]
    control = rng.random(3 * 4 * knots[2], np.float32).tobytes()
    scale = (0, rng.random(), choose([1, 1, 1, -1]) * rng.random())
    spline = plan.Spline(knots, control, scale, (0, 0, rng.random()), choose([False, False, False, True]))
    links = [*choose([[], [spline], [spline]]), plan.Affine(rng.random(12).tolist())]
    layer = plan.Layer(0, 1, choose(["linear", "nearest"]), fill=choose([0.0, -0.0]))
    return plan.Job(arrays, [plan.Warp(links, choose(["wrap", "constant"]), [layer])])


def test_a_reused_lowering_is_the_same_as_a_new_one(monkeypatch):
    choose, rng, misses = random.Random(0).choice, np.random.default_rng(0), []
    monkeypatch.setattr(reuse, "lower", lambda *arguments: misses.append(1) or launches.lower(*arguments))
    for _ in range(100):
        seeds = [choose(range(99)) for _ in range(choose([1, 1, 3]))]
        for _ in range(10):
            jobs = [plain_warp(random.Random(seed).choice if len(seeds) > 1 else choose, rng) for seed in seeds]
            start, profile = choose([0, 0, 0, 128]), choose([profiles.CPU, profiles.CPU, profiles.GPU])
            placed = [
                {index: Placed(start + 2**20 * index, each.dtype, each.shape) for index, each in enumerate(job.arrays)}
                for job in jobs
            ]
            got, wanted = (lower(jobs, placed, 0, profile) for lower in (reuse.lower_or_reuse, launches.lower))
            assert (got.table.data, *got[1:]) == (wanted.table.data, *wanted[1:])
            got.table.add(b"a request may add records of its own")
    assert len(misses) < 800


def test_a_valid_warp_does_not_vouch_for_one_that_is_nearly_the_same():
    arrays = [plan.Array("float32", (1, 1, 9, 9), role) for role in ("input", "output")]
    spline, affine = plan.Spline((1, 4, 4), bytes(192), (0, 0, 0), (0, 0, 0)), plan.Affine([0.0] * 12)
    warp = plan.Warp([spline, affine], "wrap", [plan.Layer(0, 1, "linear")])
    validate(plan.Job(arrays, [warp]), {})
    for job in [
        plan.Job(arrays, [replace(warp, links=[replace(spline, control=bytes(180)), affine])]),
        plan.Job(arrays, [replace(warp, links=[replace(spline, shape=(2, 2, 4)), affine])]),
        plan.Job(arrays, [replace(warp, links=[plan.Field(0), affine])]),
        plan.Job(arrays, [replace(warp, layers=[plan.Layer(1, 0, "linear")])]),
        plan.Job([arrays[0], replace(arrays[1], dtype="int64")], [warp]),
        plan.Job(arrays, [warp, warp]),
    ]:
        with pytest.raises(InvalidInput):
            validate(job, {})
