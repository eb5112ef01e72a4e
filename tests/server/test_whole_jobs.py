"""The built-in device's threads each take whole jobs, in a stretch of scratch of their own."""

import numpy as np
import pytest

import augd
from tests.support.servers import Server


@pytest.mark.parametrize("threads", ["1", "8"])
def test_a_batch_of_unlike_jobs_gives_what_single_calls_give(threads, rng):
    steps = [augd.Rotate(p=0.7), augd.Blur((1, 3), p=0.5), augd.Rescale((1, 99), p=0.5), augd.Gamma((0.5, 2), p=0.7)]
    samples = [rng.random((3, *rng.integers(20, 130, 2)), np.float32) for _ in range(48)]
    with Server("--device", "cpu", "--threads", threads) as server:
        aug = augd.Pipeline(steps, axes="CYX", server=server.address)
        expected = [aug(sample, key=key) for key, sample in enumerate(samples)]
        for _ in range(5):
            for result, wanted in zip(aug.batch(samples, keys=range(48)), expected, strict=True):
                np.testing.assert_array_equal(result, wanted)
