"""exp, log and cos over their whole range, through the steps that use them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import augd
from augd_protocol import plan
from tests.support.wire import Wire

pytestmark = pytest.mark.usefixtures("each_profile")


@pytest.mark.parametrize("power", [0.05, 0.5, 1, 3])
def test_powers_keep_their_relative_precision(power):
    image = np.concatenate([[0], np.logspace(-37, 0, 4000), 1 - np.logspace(-7, -1, 95)]).astype(np.float32)
    result = augd.Pipeline([augd.Gamma(power)], axes="YX")(image.reshape(64, 64)).ravel()
    assert_allclose(result, image.astype(np.float64) ** power, rtol=2e-5, atol=2e-38)


def test_exp_from_underflow_to_overflow(each_profile):
    shape, row = (1, 1, 1, 2**12 + 1), [0.0] * 20
    row[1] = 128.0  # the term in x, which runs from -1 to 1 in steps that float32 holds
    stage = plan.Pointwise(0, 1, [plan.Operation("bias", [row])], shape[1:])
    job = plan.Job([plan.Array("float32", shape, role) for role in ("input", "output")], [stage])
    with Wire(each_profile.address) as wire:
        (result,) = wire.run([job], [np.ones(shape, np.float32).tobytes()])
    with np.errstate(over="ignore"):
        expected = np.exp(np.linspace(-128, 128, shape[3])).astype(np.float32)
    assert_allclose(np.frombuffer(result, np.float32), expected, rtol=1e-6, atol=2e-38)
