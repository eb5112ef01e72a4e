"""The warp against SciPy, on both profiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from augd_protocol import plan
from tests.support import oracle

pytestmark = [
    pytest.mark.filterwarnings("ignore:A fill is unused"),
    pytest.mark.usefixtures("each_profile"),
    pytest.mark.filterwarnings("ignore:.*(would fold|axis of length 1|cannot be batched)"),
]

BORDERS = list(oracle.SCIPY_MODE)
INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
FLOATS = ["float16", "float32", "float64"]
SHAPES = [(21, 34), (1, 19), (19, 1), (2, 2), (1, 1), (40, 139), (9, 14, 19), (1, 11, 13), (12, 1, 9), (5, 35, 3)]
WARP = [augd.Rotate((-40, 40)), augd.Scale((0.7, 1.3), isotropic=False), augd.Shift((-3, 3)), augd.Elastic(2, grid=4)]
STRETCH = [augd.Scale((1, 1.7), isotropic=False), augd.Shift((-3, 3)), augd.Flip()]


def axes_of(shape):
    return "ZYX"[-len(shape) :]


def random_array(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in FLOATS:
        return rng.normal(0, 100, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def check(array, draw, interpolation, border, fill=0):
    compare(draw(array), array, oracle.source_positions(draw), interpolation, border, fill)


def compare(result, array, positions, interpolation, border, fill):
    assert result.dtype == array.dtype
    expected = getattr(oracle, interpolation)(array, positions, border, fill)
    if interpolation == "nearest":
        clear = oracle.clear_of_ties(positions)
        assert_array_equal(result[clear], expected[clear])
        return
    size = max(np.abs(array.astype(float)).max(), abs(fill))
    tolerance = size * (1e-3 if array.dtype == "float16" else 2e-4)
    if array.dtype.kind != "f":
        limits = (0, 1) if array.dtype == bool else (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
        expected, tolerance = np.clip(expected, *map(float, limits)), tolerance + 0.5
    assert_allclose(result.astype(float), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_awkward_shapes_match_the_oracle(rng, interpolation, border):
    for key, shape in enumerate(SHAPES):
        array = random_array(rng, shape, "float32")
        aug = augd.Pipeline(WARP, axes=axes_of(shape), border=border, targets=augd.Image(interpolation, fill=7))
        check(array, aug.draw(array, key=key), interpolation, border, fill=7)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_every_dtype_matches_the_oracle(rng, interpolation, dtype):
    for key, border in enumerate(BORDERS):
        shape = [(23, 37), (11, 13, 29)][key % 2]
        array = random_array(rng, shape, dtype)
        aug = augd.Pipeline(WARP, axes=axes_of(shape), border=border, targets=augd.Image(interpolation, fill=1))
        check(array, aug.draw(array, key=key), interpolation, border, fill=1)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float32", "int32", "int64"])
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("steps", [WARP, STRETCH], ids=["turned", "along the axes"])
def test_channels_that_lie_last_match_the_oracle(rng, steps, interpolation, dtype):
    shapes = [(23, 139, 2), (7, 9, 29, 3), (40, 37, 4), (5, 6, 21, 7), (19, 23, 17), (1, 40, 3), (19, 18, 37)]
    for key, shape in enumerate([*shapes, (4, 5, plan.MAX_INTERLEAVED), (4, 5, plan.MAX_INTERLEAVED + 1)]):
        array, border = random_array(rng, shape, dtype), BORDERS[max(key - 2, 0) % len(BORDERS)]
        fills = tuple(rng.integers(0, 100, shape[-1]).tolist())
        target = augd.Image(interpolation, fill=fills, axes=axes_of(shape[:-1]) + "C")
        draw = augd.Pipeline(steps, axes=target.axes, border=border, targets=target).draw(array, key=key)
        result, positions = draw(array), oracle.source_positions(draw)
        for channel in {0, 1, shape[-1] // 2, shape[-1] - 1}:
            compare(result[..., channel], array[..., channel], positions, interpolation, border, fills[channel])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("steps", [[augd.Rotate((5, 40), "ZY")], [augd.Scale((1.1, 2), "ZY")], STRETCH], ids=str)
def test_volumes_with_short_or_untouched_rows_match_the_oracle(rng, steps, interpolation, dtype):
    for key, shape in enumerate([(37, 41, 2), (19, 140, 3), (21, 19, 9), (35, 9, 40), (3, 4, 600)]):
        array, border = random_array(rng, (2, *shape), dtype), BORDERS[key]
        aug = augd.Pipeline(steps, axes="CZYX", border=border, targets=augd.Image(interpolation, fill=(3, 5)))
        draw = aug.draw(array, key=key)
        for result, channel, fill in zip(draw(array), array, (3, 5)):
            compare(result, channel, oracle.source_positions(draw), interpolation, border, fill)


@pytest.mark.parametrize("seed", range(40))
def test_random_pipelines_match_the_oracle(seed):
    """Patches near and beyond the edges, so that the region sent is only part of the array."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 45, rng.integers(2, 4)).tolist())
    choices = [*WARP, augd.Flip(), augd.Rot90(), augd.Transpose(), augd.Shear((-0.3, 0.3)), augd.Elastic(1, grid=9)]
    steps = [choices[index] for index in rng.choice(len(choices), 4, replace=False)]
    crop = augd.Crop([int(rng.integers(-12, n + 5)) for n in shape], rng.integers(1, 14, len(shape)))
    steps.insert(rng.integers(5), crop)
    interpolation, border = ["nearest", "linear", "cubic"][seed % 3], BORDERS[seed % 5]
    array = random_array(rng, shape, "float32")
    aug = augd.Pipeline(
        steps,
        axes=axes_of(shape),
        border=border,
        spacing=rng.uniform(0.5, 2, len(shape)),
        targets=augd.Image(interpolation, fill=-5),
    )
    for key in range(3):
        check(array, aug.draw(array, key=key), interpolation, border, fill=-5)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_smooth_labels_take_the_id_with_most_weight(rng, dtype):
    for key, border in enumerate(BORDERS):
        shape = [(9, 12, 17), (23, 18)][key % 2]
        label = rng.choice(random_array(rng, 4, dtype), shape)
        aug = augd.Pipeline(WARP, axes=axes_of(shape), border=border, targets=augd.Label(fill=1, smooth=True))
        draw = aug.draw(label, key=key)
        expected, lead = oracle.vote(label, oracle.source_positions(draw), border, fill=1)
        assert_array_equal(draw(label)[lead > 1e-3], expected[lead > 1e-3])


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_a_smooth_label_breaks_ties_towards_the_nearest_voxel(dtype):
    top = 1000 if dtype in FLOATS else np.iinfo(dtype).max
    ids = [top, 3, top - 1, top] + ([] if dtype[0] == "u" else [-2, -7, 5, -100])
    label = np.array([ids], dtype)
    aug = augd.Pipeline([augd.Shift(-0.5, "X")], axes="YX", border="nearest", targets=augd.Label(smooth=True))
    assert_array_equal(aug(label)[0, :-1], label[0, 1:])


@pytest.mark.parametrize("axes", ["CZYX", "ZYXC", "TZCYX", "XYZ"])
def test_channels_and_the_label_share_one_map(rng, axes):
    sizes = {"T": 2, "C": 3, "Z": 7, "Y": 10, "X": 17}
    image = random_array(rng, [sizes[axis] for axis in axes], "float32")
    label = rng.integers(0, 9, [sizes[axis] for axis in axes if axis in "ZYX"], np.uint8)
    draw = augd.Pipeline(WARP, axes=axes).draw({"image": image, "label": label}, key=0)
    result, positions = draw({"image": image, "label": label}), oracle.source_positions(draw)

    others = [index for index, axis in enumerate(axes) if axis not in "ZYX"]
    before, after = (
        np.moveaxis(a, others, range(len(others))).reshape(-1, *label.shape) for a in (image, result["image"])
    )
    assert_allclose(after, [oracle.linear(channel, positions) for channel in before], atol=0.05)
    clear = oracle.clear_of_ties(positions)
    assert_array_equal(result["label"][clear], oracle.nearest(label, positions)[clear])


@pytest.mark.parametrize("shape", [(30, 41), (12, 15, 19)])
def test_deform_reads_at_the_index_plus_the_field(rng, shape):
    image, field = rng.random(shape, np.float32), rng.normal(0, 2, (len(shape), *shape))
    result = augd.Pipeline([augd.Deform(field)], axes=axes_of(shape))(image)
    assert_allclose(result, oracle.linear(image, np.indices(shape) + field), atol=1e-4)


def test_deform_composes_with_the_steps_on_both_sides(rng):
    image, field = rng.random((40, 50), np.float32), ndimage.gaussian_filter(rng.normal(0, 9, (2, 40, 50)), (0, 3, 3))
    steps = [augd.Shift(1.25), augd.Deform(field), augd.Shift(-0.5), augd.Crop((20, 31), 12)]
    at = np.indices((12, 12)) + np.reshape([20.5, 31.5], (2, 1, 1))
    at = at + [oracle.linear(component, at, "nearest") for component in field] - 1.25
    assert_allclose(augd.Pipeline(steps, axes="YX")(image), oracle.linear(image, at), atol=1e-4)


def test_vectors_that_straddle_many_knots_are_right(rng):
    image = rng.random((9, 21), np.float32)
    check(image, augd.Pipeline([augd.Elastic(0.2, grid=21)], axes="YX").draw(image, key=0), "linear", "constant")


def test_half_precision_survives_a_trip_through_float32():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    result = augd.Pipeline([augd.Brightness(1)], axes="YX")(every)
    assert_array_equal(result, every)


def test_float32_rounds_to_half_precision_as_numpy_does(rng):
    values = (rng.normal(size=(64, 256)) * 10.0 ** rng.uniform(-9, 5.5, (64, 256))).astype(np.float32)
    result = augd.Pipeline([augd.Brightness(1)], axes="YX", targets=augd.Image(dtype="float16"))(values)
    with np.errstate(over="ignore"):
        assert_array_equal(result, values.astype(np.float16))


def test_a_nan_fill_does_not_leak_into_the_image():
    aug = augd.Pipeline([augd.Shift(0.5, "X")], axes="YX", targets=augd.Image(fill=float("nan")))
    assert_array_equal(aug(np.ones((3, 4), np.float32)), [[np.nan, 1, 1, 1]] * 3)


@pytest.mark.parametrize("border", BORDERS)
def test_whole_voxel_moves_agree_on_the_host_and_the_device(rng, border):
    array = rng.random((2, 5, 6, 7), np.float32)
    for key in range(12):
        steps = [augd.Flip(), augd.Transpose(), augd.Crop(rng.integers(-9, 9, 3), rng.integers(1, 20, 3))]
        options = {"axes": "CZYX", "border": border, "targets": augd.Image(fill=3)}
        draw = augd.Pipeline(steps, **options).draw(array, key=key)
        expected = [oracle.nearest(channel, oracle.source_positions(draw), border, 3) for channel in array]
        assert_array_equal(draw(array), expected)
        assert_array_equal(augd.Pipeline([augd.Brightness(1), *steps], **options)(array, key=key), expected)


def test_a_batch_gives_the_bytes_of_single_calls(rng):
    samples = [{"image": rng.random(shape, np.float32)} for shape in rng.integers(1, 70, (20, 2))]
    aug = augd.Pipeline([*WARP, augd.Blur(1, p=0.5), augd.Gamma((0.5, 2), p=0.5), augd.Rotate(p=0.5)], axes="YX")
    for key, result in enumerate(aug.batch(samples, keys=range(20))):
        assert_array_equal(result["image"], aug(samples[key], key=key)["image"])


def test_a_job_larger_than_a_turn_and_a_staging_buffer_is_whole(rng):
    image = rng.random((3, 1100, 1300), np.float32)
    draw = augd.Pipeline([augd.Rotate(10)], axes="CYX", targets=augd.Image("cubic")).draw(image)
    sparse = (slice(None), slice(None, None, 13), slice(None, None, 11))
    positions = oracle.source_positions(draw)[sparse]
    assert_allclose(draw(image)[sparse], [oracle.cubic(channel, positions) for channel in image], atol=1e-3)


def test_positions_stay_exact_deep_inside_a_huge_array():
    ramp = np.broadcast_to((np.arange(4_000_000) % 64).astype(np.float32), (4_000_000, 4_000_000))
    aug = augd.Pipeline([augd.Shift(-0.3), augd.Crop(3_999_936, 16)], axes="YX")
    assert_allclose(aug(ramp), np.broadcast_to(np.arange(16) + 0.3, (16, 16)), atol=1e-5)


@pytest.mark.parametrize(("old", "new"), [(16, 12), (14, 21), (100, 30), (1000, 300), (30, 9)])
def test_the_exact_ties_of_a_resize_fall_one_way(old, new):
    label = np.arange(old, dtype=np.uint16)[None]
    centres, remainder = np.divmod((2 * np.arange(new) + 1) * old, 2 * new)
    assert (remainder == 0).any()
    for start in (0, new // 3):
        steps = [augd.Resize({"X": new}), augd.Crop({"X": start}, {"X": new - start})]
        nearest, smooth = (augd.Pipeline(steps, axes="YX", targets=augd.Label(smooth=s))(label) for s in (False, True))
        assert_array_equal(nearest[0], centres[start:])
        assert_array_equal(smooth[0], centres[start:])


@pytest.mark.parametrize(("interpolation", "reached"), [("linear", 2), ("cubic", 4)])
def test_a_nan_spreads_only_to_voxels_that_give_it_weight(interpolation, reached):
    image = np.zeros((9, 9, 40), np.float32)
    image[4, 4, 20] = np.nan
    result = augd.Pipeline([augd.Shift(0.5, "Y")], axes="ZYX", targets=augd.Image(interpolation))(image)
    assert np.isnan(result).sum() == np.isnan(result[4, :, 20]).sum() == reached


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("axis", range(3))
def test_the_last_voxel_along_an_axis_owes_nothing_to_the_one_before(rng, border, axis):
    image = rng.random((4, 5, 24), np.float32)
    np.moveaxis(image, axis, 0)[-2] = 1e30
    aug = augd.Pipeline([augd.Shift(0.5, "ZYX"[axis - 1])], axes="ZYX", border=border)
    draw = aug.draw(image)
    expected = oracle.linear(image, oracle.source_positions(draw), border, 0)
    assert_allclose(draw(image).take(-1, axis), expected.take(-1, axis), atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint32"])
@pytest.mark.parametrize("ids", [2, 3, 8])
@pytest.mark.parametrize("shape", [(30, 70), (12, 20, 70)], ids=str)
def test_smooth_labels_deep_inside_an_array_among_few_ids_and_many(rng, dtype, ids, shape):
    label = rng.choice(np.unique(random_array(rng, ids, dtype)), shape)
    steps = [augd.Shift(dict(zip("XYZ", (0.5, 0.25, -0.375)[: len(shape)])))]
    draw = augd.Pipeline(steps, axes=axes_of(shape), targets=augd.Label(smooth=True), border="nearest").draw(label)
    # These weights are exact, and so are their ties.
    candidates, positions = np.unique(label), oracle.source_positions(draw)
    shares = [ndimage.map_coordinates(1.0 * (label == id_), positions, order=1, mode="nearest") for id_ in candidates]
    shares = np.array(
        [share + 1e-6 * (oracle.nearest(label, positions, "nearest") == id_) for share, id_ in zip(shares, candidates)]
    )
    won = np.take_along_axis(shares, np.searchsorted(candidates, draw(label))[None], 0)[0]
    assert_allclose(won, shares.max(axis=0), atol=1e-9)


@pytest.mark.parametrize("grid", [4, 30, 120])
def test_rows_that_pass_many_knots_or_none_are_right(rng, grid):
    image = rng.random((70, 150), np.float32)
    check(image, augd.Pipeline([augd.Elastic(0.2, grid=grid)], axes="YX").draw(image, key=0), "linear", "constant")


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@pytest.mark.parametrize("border", BORDERS)
def test_a_large_single_plane_is_interpolated_along_z(rng, border, interpolation):
    array = random_array(rng, (1, 100, 256), "float32")
    options = {"axes": "ZYX", "border": border, "targets": augd.Image(interpolation, fill=1)}
    shift = augd.Pipeline([augd.Shift((0.3, 0.3), "Z")], **options)
    check(array, shift.draw(array, key=0), interpolation, border, fill=1)
    assert_array_equal(augd.Pipeline([augd.Resize((3, 100, 256))], **options)(array), array.repeat(3, 0))
