"""Warps that keep to the axes have kernels of their own, which give what the general ones give."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from augd_protocol import plan
from augd_server.kernels.profiles import CPU, GPU
from augd_server.lowering.launches import lower
from augd_server.lowering.table import Placed
from tests.support.wire import Wire

BORDERS = ["constant", "nearest", "reflect", "mirror", "wrap", "framed"]
DTYPES = ["uint8", "int8", "uint16", "int16", "float16", "float32"]
# It changes no position, but only the general warp takes a chain.
EVERYWHERE = plan.Bounds((-1e9,) * 3, (1e9,) * 3)


@pytest.fixture
def both(each_profile):
    def results(job, array):
        """Of the job, and of the same with the general warp and every array written in full."""
        general = replace(job.stages[-1], links=[EVERYWHERE, *job.stages[-1].links])
        output = job.arrays[-1]
        written = [replace(each, role="output") for each in job.arrays[1:]]
        apart = plan.Job([job.arrays[0], *written], [*job.stages[:-1], general])
        frames = [wire.run([each], [array.tobytes()])[-1] for each in (job, apart)]
        return [np.frombuffer(frame, output.dtype).reshape(output.shape) for frame in frames]

    with Wire(each_profile.address) as wire:
        yield results


def resizing(rng, array, scales, method, border, dtype, weights=(), order=(0, 1, 2)):
    """Filters, then a warp that reaches a little beyond both ends of each axis. Some axes are flipped."""
    lengths = [int(length / scale) + 3 * bool(scale != 1) for length, scale in zip(array.shape[1:], scales)]
    matrix = np.zeros((3, 4))
    for axis, (length, scale) in enumerate(zip(array.shape[1:], scales)):
        flipped, start = rng.random() < 0.3, -1.25 * (scale != 1)
        matrix[axis, [order.index(axis), 3]] = (-scale, length - 1 - start) if flipped else (scale, start)
    stages = [plan.Filter(number, number + 1, axis, [row]) for number, (axis, row) in enumerate(weights)]
    layer = plan.Layer(len(stages), len(stages) + 1, method, fill=7, fill_bits=b"\5\6\7\10")
    arrays = [plan.Array(array.dtype.name, array.shape, "input")]
    arrays += [plan.Array("float32", array.shape, "temporary")] * len(stages)
    arrays.append(plan.Array(dtype, (len(array), *(lengths[axis] for axis in order)), "output"))
    return plan.Job(arrays, [*stages, plan.Warp([plan.Affine(matrix.ravel().tolist())], border, [layer])])


def lowered(job, profile):
    placed = {n: Placed(0, each.dtype, each.shape) for n, each in enumerate(job.arrays) if each.role != "temporary"}
    return lower([job], [placed], 0, profile)


def is_folded(job):
    return not any("filter" in launch.kernel for launch in lowered(job, CPU).launches)


def random_array(rng, shape, dtype):
    array = rng.uniform(0, 120, shape).astype(dtype)
    if dtype == "float32":
        array.flat[rng.integers(0, array.size, 2)] = np.inf, np.nan
    return array


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_scaling_each_axis(both, rng, method, border):
    shapes = [(2, 1, 37, 141), (1, 3, 5, 17), (1, 2, 1, 3), (1, 4, 9, 300)]
    for number, dtype in enumerate(DTYPES * 2):
        array, scales = random_array(rng, shapes[number % 4], dtype), rng.choice([0.375, 0.75, 1, 1.5, 2, 4.25], 3)
        if method == "nearest":
            scales = rng.choice([0.3, 0.5, 1, 1.1, 2, 7 / 3], 3)
            assert_array_equal(*both(resizing(rng, array, scales, method, border, dtype), array))
        else:
            result = rng.choice([dtype, "float32"]).item()
            found, wanted = both(resizing(rng, array, scales, method, border, result), array)
            assert_allclose(found, wanted, atol=1e-3 if result == "float32" else 1)


@pytest.mark.parametrize("border", BORDERS[1:])
@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_filters_are_folded_into_a_shrinking(both, rng, method, border):
    shapes = [(2, 1, 67, 141), (1, 19, 14, 37), (1, 7, 2, 3), (1, 1, 9, 1030)]
    for number, dtype in enumerate(DTYPES * 2):
        array, scales = random_array(rng, shapes[number % 4], dtype), rng.choice([0.75, 1, 2.25, 3, 8.5], 3)
        scales[number % 3] = 2.5
        weights = [
            (axis, rng.dirichlet([3] * rng.choice([3, 9, 35])).tolist()) for axis in range(3) if scales[axis] > 1
        ]
        order = (0, 1, 2) if number % 5 else tuple(rng.permutation(3).tolist())
        job = resizing(rng, array, scales, method, border, "float32", weights, order)
        assert is_folded(job)
        assert_allclose(*both(job, array), atol=1e-3)


@pytest.mark.usefixtures("each_profile")
@pytest.mark.parametrize(("shape", "size"), [((700, 530), (11, 64)), ((40, 90, 33), (9, 20, 50))], ids=str)
def test_an_antialiased_resize_is_scipys(rng, shape, size):
    image, factors = rng.random(shape, np.float32), np.divide(shape, size)
    blurred = ndimage.gaussian_filter(image.astype(float), np.maximum(factors - 1, 0) / 2)
    wanted = ndimage.zoom(blurred, 1 / factors, order=1, mode="nearest", grid_mode=True)
    assert_allclose(augd.Pipeline([augd.Resize(size)], axes="ZYX"[-len(shape) :])(image), wanted, atol=1e-5)


@pytest.mark.parametrize("profile", [CPU, GPU], ids=lambda profile: profile.name)
def test_a_shrinking_never_holds_the_whole_filtered_array(rng, profile):
    array = np.zeros((1, 1, 512, 512), np.uint8)
    job = resizing(rng, array, (1, 8, 8), "linear", "framed", "uint8", [(1, [0.2] * 5), (2, [0.2] * 5)])
    assert lowered(job, profile).scratch_bytes < array.size


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic", "vote"])
@pytest.mark.parametrize(("first", "planes"), [(0, 7), (2, 4), (4, 4), (0.5, 4)])
def test_a_stack_that_turns_in_its_plane(both, rng, method, first, planes):
    array = rng.random((2, 7, 190, 200), np.float32)
    arrays = [plan.Array("float32", array.shape, "input"), plan.Array("float32", (2, planes, 185, 190), "output")]
    layer = plan.Layer(0, 1, method, (1, 0, 0), fills=tuple((fill, np.float32(fill).tobytes()) for fill in (3.0, 4.0)))
    turning = plan.Affine([1, 0, 0, first + 1, 0, 0.75, -0.5, 60, 0, 0.5, 0.75, -20])
    assert_allclose(*both(plan.Job(arrays, [plan.Warp([turning], "constant", [layer])]), array), atol=1e-5)


@pytest.mark.parametrize("border", [border for border in BORDERS if border != "wrap"])
def test_filters_are_folded_into_a_turned_shrinking(both, rng, border):
    for dtype, shape, counts in [
        ("uint8", (2, 1, 290, 301), (35, 71)),
        ("float32", (1, 3, 400, 330), (99, 3)),
        ("float16", (1, 1, 3000, 17), (5, 41)),
    ]:
        array = random_array(rng, shape, dtype)
        weights = [(axis, rng.dirichlet([3] * count).tolist()) for axis, count in zip((1, 2), counts)]
        job = resizing(rng, array, (1, shape[2] / 6, shape[3] / 18), "linear", border, "float32", weights)
        matrix = job.stages[-1].links[0].matrix
        matrix[2], matrix[6], matrix[9] = (shape[1] > 1) / 16, 3.25, -1.5
        assert is_folded(job)
        assert_allclose(*both(job, array), atol=5e-3)
