"""Stages that share a pass give what NumPy and SciPy give, and what they give apart."""

import itertools

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from augd_protocol import plan
from augd_server.kernels.profiles import CPU
from augd_server.lowering.launches import lower
from augd_server.lowering.table import Placed
from tests.support.wire import Wire

SHAPES = [(2, 5, 37, 141), (1, 3, 70, 32), (1, 1, 9, 300), (2, 2, 3, 5), (1, 4, 1, 1)]
FLIPS = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]


def job_of(array, stages, dtypes=None):
    """Array 0 is the input, the last stage's target is the output, and the rest have the input's form."""
    arrays = {0: plan.Array(array.dtype.name, array.shape, "input")}
    for stage in stages:
        for index in stage.writes():
            shape = (stage.groups.count, 1, 1, 8) if isinstance(stage, plan.Statistics) else array.shape
            dtype = (dtypes or {}).get(index, array.dtype.name)
            arrays[index] = plan.Array(dtype, shape, "output" if stage is stages[-1] else "temporary")
    return plan.Job([arrays[index] for index in range(len(arrays))], stages)


def apart(job):
    """An array that the client wants must be written as it is."""
    arrays = [msgspec.structs.replace(array, role="output") for array in job.arrays[1:]]
    return plan.Job([job.arrays[0], *arrays], job.stages)


def kernels_of(job):
    placed = {n: Placed(0, array.dtype, array.shape) for n, array in enumerate(job.arrays) if array.role != "temporary"}
    return [launch.kernel for launch in lower([job], [placed], 0, CPU).launches]


@pytest.fixture
def run(each_profile):
    def last_output(job, array):
        return np.frombuffer(wire.run([job], [array.tobytes()])[-1], job.arrays[-1].dtype).reshape(job.arrays[-1].shape)

    with Wire(each_profile.address) as wire:
        yield last_output


def correlated(array, stages):
    result = array.astype(float)
    for stage in stages:
        rows = zip(result, itertools.cycle(stage.weights))
        mode = "constant" if stage.zeros else "reflect"
        result = np.stack([ndimage.correlate1d(channel, row, stage.axis, mode=mode) for channel, row in rows])
    return result


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize(
    ("lengths", "passes"),
    [({0: 9, 1: 5, 2: 7}, 1), ({0: 15, 1: 15, 2: 15}, 1), ({0: 31, 1: 31, 2: 31}, 1), ({0: 3, 2: 3}, 1),
     ({1: 17}, 1), ({0: 3, 1: 33, 2: 3}, 3), ({2: 5, 1: 5}, 2)],
    ids=str,
)  # fmt: skip
def test_short_filters_along_increasing_axes_are_one_pass(run, rng, shape, dtype, lengths, passes):
    array, groups = rng.normal(0, 100, shape).astype(dtype), plan.Groups(1, shape[0])
    stages = [
        plan.Filter(n, n + 1, axis, [rng.dirichlet(np.ones(k)).tolist() for k in (length, 3)[: shape[0]]], groups)
        for n, (axis, length) in enumerate(lengths.items())
    ]
    job = job_of(array, stages, dict.fromkeys((1, 2, 3), "float32"))
    assert len(kernels_of(job)) == passes
    assert_allclose(run(job, array), correlated(array, stages), atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("length", "zeros"), [(9, "ZYX"), (31, "ZYX"), (33, "ZYX"), (5, "Y")])
def test_a_filter_may_read_zeros_beyond_the_ends(run, rng, shape, length, zeros):
    array = rng.normal(0, 100, shape).astype(np.float32)
    stages = [
        plan.Filter(axis, axis + 1, axis, [rng.dirichlet(np.ones(length)).tolist()], zeros=name in zeros)
        for axis, name in enumerate("ZYX")
    ]
    assert_allclose(run(job_of(array, stages), array), correlated(array, stages), atol=1e-3)


def test_filters_stay_apart_where_the_first_rounds_or_groups_differently(run, rng):
    array = rng.integers(0, 200, (2, 3, 4, 40)).astype(np.uint8)
    first, second = plan.Filter(0, 1, 0, [[0.25, 0.5, 0.25]]), plan.Filter(1, 2, 2, [[0.5, 0.5, 0]])
    assert_array_equal(
        run(job_of(array, [first, second]), array), correlated(correlated(array, [first]).round(), [second]).round()
    )
    stages = [first, plan.Filter(1, 2, 2, [[0.5, 0.5, 0], [2]], plan.Groups(1, 2))]
    assert_array_equal(run(job_of(array, stages, {1: "float32", 2: "float32"}), array), correlated(array, stages))


def affine(diagonal, shift):
    return plan.Affine(np.column_stack([np.diag(diagonal), shift]).ravel().tolist())


def flip(source, shape, axes, shift=0, origin=(3, -2, 0)):
    signs = [-1 if axis in axes else 1 for axis in range(3)]
    starts = [origin[axis] + (shape[axis + 1] - 1) * (axis in axes) + shift for axis in range(3)]
    return plan.Warp([affine(signs, starts)], "wrap", [plan.Layer(source, source + 1, "nearest", origin)])


def warp(method):
    return lambda _: plan.Warp([affine([0.9, 1.1, 0.8], [0.2, -1, 3])], "constant", [plan.Layer(0, 1, method)])


WRITERS = {
    "linear": ("float32", warp("linear")),
    "vote": ("uint8", warp("vote")),
    "nearest": ("int64", warp("nearest")),
    "noise": ("float32", lambda frame: plan.Pointwise(0, 1, [plan.Operation("noise", [[2]])], frame)),
    "scale": ("uint16", lambda frame: plan.Pointwise(0, 1, [plan.Operation("linear", [[2, 1]])], frame)),
    "filter": ("float32", lambda _: plan.Filter(0, 1, 2, [[0.1, 0.2, 0.7]])),
    "long filter": ("float16", lambda _: plan.Filter(0, 1, 1, [[0.03] * 33])),
    "coarsen": ("float32", lambda frame: plan.Coarsen(0, 1, [(1, 2, 4)], frame)),
    "relabel": ("uint8", lambda _: plan.Relabel(0, 1, [(b"\2", b"\x77")])),
}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", WRITERS)
def test_a_flip_is_written_by_the_stage_before_it(run, rng, shape, name):
    dtype, make = WRITERS[name]
    array, stage = rng.integers(0, 9, shape).astype(dtype), make(shape[1:])
    unflipped = run(job_of(array, [stage]), array)
    for axes in FLIPS:
        job = job_of(array, [stage, flip(1, shape, axes)])
        assert len(kernels_of(job)) == 1
        assert_array_equal(run(job, array), np.flip(unflipped, [axis + 1 for axis in axes]))


def test_flips_in_the_middle_of_a_job_and_moves_that_only_look_like_flips(run, rng):
    shape = SHAPES[0]
    array = rng.random(shape, np.float32)

    def noise(source):
        return plan.Pointwise(source, source + 1, [plan.Operation("noise", [[1]], key=(source, 0))], shape[1:])

    stages = [noise(0), noise(1), flip(2, shape, [2]), flip(3, shape, [0]), noise(4), flip(5, shape, [1], shift=1)]
    job = job_of(array, stages)
    assert [kernel.replace("stretch", "warp") for kernel in kernels_of(job)] == ["pointwise", "warp"] * 2
    assert_array_equal(run(job, array), run(apart(job), array))


@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("bad", [0, np.nan, np.inf])
def test_statistics_are_taken_as_an_array_is_written(run, rng, shape, dtype, bad):
    array = rng.normal(50, 3, shape).astype(np.float32)
    array[0, 0, 1, 7] = bad
    scale = plan.Pointwise(0, 1, [plan.Operation("linear", [[2, 1]])], shape[1:])
    job = job_of(array, [scale, plan.Statistics(1, 2, plan.Groups(1, shape[0]))], {1: dtype})
    assert kernels_of(job) == ["pointwise", "merge"]
    for found, channel in zip(run(job, array).reshape(-1, 8), run(job_of(array, [scale], {1: dtype}), array)):
        values = channel[np.isfinite(channel)].astype(float)
        assert_array_equal(found[:3], [values.size, values.min(), values.max()])
        assert_allclose([found[3] + found[4], found[5]], [values.mean(), values.std()], rtol=1e-5)


def test_an_array_that_an_operation_also_reads_is_not_overwritten(run):
    array = np.zeros((1, 2, 70, 20), np.float32)
    ones = plan.Pointwise(0, 1, [plan.Operation("linear", [[1, 1]])], array.shape[1:])
    # Each voxel is cleared if the one a plane before it is 1.
    mask = plan.Operation("mask", [[]], arrays=[1], bits=np.float32(1).tobytes(), origin=(1, 0, 0))
    stages = [ones, plan.Pointwise(1, 2, [mask], array.shape[1:]), plan.Pointwise(2, 3, [], array.shape[1:])]
    assert not run(job_of(array, stages), array).any()


def test_colour_shares_a_pass_with_the_operations_around_it(run, rng):
    array = rng.uniform(0, 255, (6, 2, 9, 70)).astype(np.float32)
    array[1, 1, 3, 4] = np.nan
    stages = [
        plan.Pointwise(0, 1, [plan.Operation("noise", [[2]])], (5, 20, 90), (1, 2, 3)),
        plan.Recolor(1, 2, "hue", [[255, 0.1, 1.2], None], plan.Groups(3, 2)),
        plan.Pointwise(2, 3, [plan.Operation("linear", [[2, 1], [3, 0]], plan.Groups(1, 2))], array.shape[1:]),
        plan.Pointwise(3, 4, [plan.Operation("noise", [[2]])], array.shape[1:]),
    ]
    job = job_of(array, stages)
    assert kernels_of(job) == ["pointwise", "pointwise"]
    assert_array_equal(run(job, array), run(apart(job), array))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("result", ["float32", "int16", "uint8"])
@pytest.mark.parametrize("per", [None, "C"])
@pytest.mark.parametrize("axes", ["CYX", "YXC"])
def test_a_table_of_8_bit_values_gives_what_arithmetic_does(each_profile, rng, dtype, result, per, axes):
    image = rng.integers(0, 256, (3, 71, 90) if axes == "CYX" else (71, 90, 3), np.uint8).view(dtype)
    steps, target = [augd.Gamma((0.5, 2), per=per), augd.Brightness((0.5, 2), per=per)], augd.Image(dtype=result)
    pipeline = augd.Pipeline(steps, axes=axes, targets={"image": target}, server=each_profile.address)
    looked_up, computed = (pipeline({"image": each}, key=0)["image"] for each in (image, image.astype(np.int16)))
    assert_allclose(looked_up, computed, rtol=1e-6)


@pytest.mark.parametrize("start", [0, 5, 16, 21])
@pytest.mark.parametrize("before", [augd.Normalize(), augd.Blur(1)], ids=repr)
def test_a_label_that_covers_only_the_crop_lies_under_the_right_voxels(each_profile, rng, start, before):
    sample = {"image": rng.random((9, 70), np.float32), "label": rng.integers(0, 3, (9, 70), np.uint8)}
    steps = [before, augd.ZeroWhere("label", 1), augd.Crop((2, start), (5, 37))]
    patch = augd.Pipeline(steps, axes="YX")(sample)
    assert_array_equal(patch["image"] == 0, sample["label"][2:7, start : start + 37] == 1)
