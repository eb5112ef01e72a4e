"""Each rule that the kernels rely on, broken once."""

import pytest

import augd
from augd_protocol import plan
from augd_protocol.plan import Array, Groups, Job, Layer, Operation
from augd_protocol.validation import validate
from augd_server.kernels.operations import SIGNATURES
from tests.support.plans import IDENTITY

SHAPE = (2, 1, 3, 4)
AFFINE = plan.Affine(IDENTITY)


def given(dtype="float32", shape=SHAPE):
    return Array(dtype, shape, "input")


def made(dtype="float32", shape=SHAPE):
    return Array(dtype, shape, "output")


def warp(link=AFFINE, method="linear", source=0, target=1, **more):
    return plan.Warp([link], "constant", [Layer(source, target, method, **more)])


def pointwise(*operation, **more):
    return plan.Pointwise(0, 1, [Operation(*operation, **more)], SHAPE[1:])


def spline(shape, size):
    return plan.Spline(shape, bytes(size), (1, 1, 1), (0, 0, 0))


PAIR = [given(), made()]
LONG = (2, 1, 1000, 2**20)
BROKEN = [
    ("dtype 'object' is unknown", [given("object")], []),
    ("never written", PAIR, []),
    ("temporary array is interleaved", [Array("uint8", SHAPE, "temporary", interleaved=True)], []),
    ("too many channels", [Array("uint8", (513, 1, 1, 1), "input", interleaved=True)], []),
    ("too wide a dtype", [Array("int64", SHAPE, "input", interleaved=True)], []),
    ("nothing has written", [made(), made()], [warp()]),
    ("nothing has written", PAIR, [warp(source=1)]),
    ("nothing has written", PAIR, [warp(source=9)]),
    ("nothing has written", PAIR, [warp(plan.Field(9))]),
    ("nothing has written", PAIR, [warp(fill_statistics=9)]),
    ("nothing has written", PAIR, [pointwise("mask", [[]], arrays=[9])]),
    ("not declared", PAIR, [warp(target=9)]),
    ("writes an input", PAIR, [warp(target=0)]),
    ("already written", PAIR, [warp(), warp()]),
    ("targets do not match", [given(), made(shape=(3, 1, 3, 4))], [warp()]),
    (
        "targets do not match",
        [*PAIR, made(shape=(2, 1, 3, 5))],
        [plan.Warp([AFFINE], "wrap", [Layer(0, 1, "linear"), Layer(0, 2, "linear")])],
    ),
    ("can only be copied", [given("int64"), made("int64")], [warp()]),
    ("can only be copied", [given("int64"), made()], [warp(method="nearest")]),
    ("can only be copied", [given(), made("float64")], [plan.Filter(0, 1, 0, [[1]])]),
    ("vote cannot change", [given("uint8"), made("uint16")], [warp(method="vote")]),
    ("vote cannot take", [*PAIR, given(shape=(1, 1, 1, 8))], [warp(method="vote", fill_statistics=2)]),
    ("statistics are not", PAIR, [warp(fill_statistics=0)]),
    ("statistics are not", PAIR, [plan.Statistics(0, 1)]),
    ("statistics are not", [*PAIR, given("uint8", (1, 1, 1, 8))], [pointwise("standardize", [[]], arrays=[2])]),
    ("2 or 3 control points", PAIR, [warp(spline((1, 3, 4), 144))]),
    ("wrong size", PAIR, [warp(spline((1, 4, 4), 191))]),
    ("not float32", [*PAIR, given("uint8")], [warp(plan.Field(2))]),
    ("neither 2 nor 3", [*PAIR, given(shape=(4, 1, 3, 4))], [warp(plan.Field(2))]),
    ("differ in shape", [given(), made(shape=(2, 1, 4, 3))], [plan.Filter(0, 1, 0, [[1]])]),
    ("even number", PAIR, [plan.Filter(0, 1, 0, [[]])]),
    ("one entry for each", PAIR, [plan.Filter(0, 1, 0, [[1]], Groups(1, 2))]),
    ("do not fit its axis", PAIR, [plan.Band(0, 1, 2, bytes(4), bytes(4))]),
    ("one entry for each", PAIR, [plan.Coarsen(0, 1, [], SHAPE[1:])]),
    ("do not divide", PAIR, [pointwise("noise", [[1]] * 3, Groups(1, 3))]),
    ("wrong length", PAIR, [pointwise("bias", [[1, 2]])]),
    ("wrong length", PAIR, [pointwise("erase", [[0] * 6])]),
    ("reads 2 arrays", PAIR, [pointwise("restore", [[]])]),
    ("whole vectors", PAIR, [plan.Turn(0, 1, [AFFINE], 3)]),
    ("too large to turn", [given(shape=LONG), made(shape=LONG)], [plan.Turn(0, 1, [AFFINE], 2)]),
    ("relabel cannot", [given("uint8"), made("uint64")], [plan.Relabel(0, 1, [])]),
]


@pytest.mark.parametrize(("complaint", "arrays", "stages"), BROKEN, ids=[case[0] for case in BROKEN])
def test_a_broken_rule_is_named(complaint, arrays, stages):
    with pytest.raises(augd.InvalidInput, match=complaint):
        validate(Job(arrays, stages), SIGNATURES)


def test_an_array_past_32_bit_indices_is_refused():
    validate(Job([given(shape=(1, 1, 2**15, 2**16 - 1))], []), SIGNATURES)
    with pytest.raises(augd.LimitExceeded, match="crop it first"):
        validate(Job([given(shape=(1, 1, 2**15, 2**16))], []), SIGNATURES)
