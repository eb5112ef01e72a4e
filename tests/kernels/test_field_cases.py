"""Faults that users of other libraries have met, each as a small input and its right result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd

pytestmark = pytest.mark.usefixtures("each_profile")


def rows(values, dtype="float32"):
    return np.array([values] * 3, dtype)


def run(steps, sample, axes="YX", **options):
    return augd.Pipeline(steps, axes=axes, **options)(sample)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("ids", "dtype"), [([0, 2, 4], "uint8"), ([0, 16777217], "uint32"), ([0, 2**63 + 1], "uint64")]
)
def test_a_warp_invents_no_id(rng, ids, dtype, smooth):
    label = rng.choice(np.array(ids, dtype), (64, 64))
    result = run([augd.Rotate(33), augd.Scale(1.3), augd.Elastic(2)], label, targets=augd.Label(smooth=smooth))
    assert result.dtype == dtype
    assert np.unique(result).tolist() == ids


@pytest.mark.parametrize("first", [[], [augd.Brightness(1)]])
def test_each_target_has_its_own_fill(first):
    sample = {"image": rows([5, 6, 7], "int16"), "label": rows([1, 1, 1], "uint8")}
    targets = {"image": augd.Image(fill=-1000), "label": augd.Label(fill=255)}
    result = run([*first, augd.Shift(1, "X")], sample, targets=targets)
    assert_array_equal(result["image"], rows([-1000, 5, 6]))
    assert_array_equal(result["label"], rows([255, 1, 1]))


def test_a_fill_that_the_dtype_cannot_hold_is_an_error():
    with pytest.raises(augd.InvalidInput, match="uint8, which cannot hold fill=-1"):
        run([augd.Shift(1)], rows([1, 1, 1], "uint8"), targets=augd.Label(fill=-1))


def test_mirroring_swaps_paired_ids():
    label, target = rows([2, 2, 0, 3], "uint8"), augd.Label(swap=[(2, 3)])
    assert_array_equal(run([augd.Flip("X", 1)], label, targets=target), rows([2, 0, 3, 3]))
    assert_array_equal(run([augd.Flip("YX", 1)], label, targets=target), rows([3, 0, 2, 2]))


@pytest.mark.parametrize(("smooth", "expected"), [(False, 7), (True, 9)])
def test_nearest_and_smooth_labels_differ_at_a_corner(smooth, expected):
    assert run([augd.Shift(-0.4)], np.array([[7, 9], [9, 9]]), targets=augd.Label(smooth=smooth))[0, 0] == expected


def test_a_smooth_label_takes_thousands_of_ids():
    label = np.arange(2000, dtype=np.uint16).reshape(40, 50)
    assert_array_equal(run([augd.Shift(0.25)], label, targets=augd.Label(smooth=True)), label)


def test_half_a_voxel_of_shift():
    assert_array_equal(run([augd.Shift(0.5, "X")], rows([0, 10, 20, 30]), border="nearest"), rows([0, 5, 15, 25]))


@pytest.mark.parametrize("target", [augd.Image(), augd.Image("cubic"), augd.Label(), augd.Label(smooth=True)], ids=repr)
def test_resizing_does_not_darken_the_edges(target):
    assert_array_equal(run([augd.Resize((10, 14))], np.ones((5, 7), np.float32), targets=target), np.ones((10, 14)))
    assert_array_equal(
        run([augd.Resize(33)], np.ones((2, 3, 4), np.float32), "ZYX", targets=target), np.ones((33,) * 3)
    )


@pytest.mark.parametrize("size", [12, 13])
def test_a_quarter_turn_is_rot90(size):
    ramp = np.arange(size * size, dtype=np.float32).reshape(size, size)
    assert_array_equal(run([augd.Rotate(90)], ramp), np.rot90(ramp))
    assert_allclose(run([augd.Rotate(90 - 1e-5)], ramp), np.rot90(ramp), atol=1e-3)


def test_angles_are_physical():
    volume = np.zeros((17, 65, 65), np.float32)
    volume[8 + 2, 32, 32] = 1
    result = run([augd.Rotate(90, "ZY")], volume, "ZYX", spacing=(4, 1, 1))
    assert np.unravel_index(result.argmax(), result.shape) == (8, 32 + 8, 32)


@pytest.mark.parametrize("order", [1, -1])
def test_a_turned_patch_is_filled_from_the_data_around_it(order):
    result = run([augd.CenterCrop(64), augd.Rotate(45)][::order], np.ones((256, 256), np.float32))
    assert_array_equal(result, np.ones((64, 64)))


def test_a_point_follows_the_true_inverse_of_a_field():
    field = np.zeros((2, 65, 3))
    field[0] = 0.3 * (np.arange(65)[:, None] - 32)
    sample = {"image": np.zeros((65, 3)), "points": [[45, 1]]}
    result = run([augd.Deform(field)], sample, targets={"points": augd.Points()})
    assert_allclose(result["points"], [[42, 1]], atol=1e-3)


def test_a_box_flips_by_its_edges():
    sample = {"image": np.zeros((50, 100)), "boxes": np.array([[10, 5, 20, 15]])}
    result = run([augd.Flip("X", 1)], sample, targets={"boxes": augd.Boxes()})
    assert_array_equal(result["boxes"], [[80, 5, 90, 15]])


@pytest.mark.parametrize("warp_first", [[], [augd.Scale(1 + 1e-7), augd.Noise(1)]], ids=["host", "device"])
@pytest.mark.parametrize(("step", "expected"), [(augd.Flip("X", 1), (0, -1)), (augd.Rot90(1), (-1, 0))])
def test_vectors_turn_with_the_image(warp_first, step, expected):
    field = np.stack([np.zeros((6, 9)), np.ones((6, 9))])
    result = run([*warp_first, step], field, "CYX", targets=augd.Vectors())
    assert_allclose(result.reshape(2, -1).T, [expected] * 54, atol=1e-5)


def test_big_endian_values_are_read_as_they_are_meant():
    for step in (augd.Flip("Y", 1), augd.Shift(0.5, "Y")):
        assert_array_equal(
            run([step], rows([100, 200], ">i2"), border="nearest"), rows([100, 200], "int16"), strict=True
        )


@pytest.mark.parametrize("step", [augd.Rotate(20), augd.Flip(p=1), augd.Flip(p=0)], ids=repr)
def test_memory_layout_makes_no_difference(rng, step):
    base = rng.random((12, 14, 16), np.float32)
    frozen = base.copy()
    frozen.flags.writeable = False
    for array in (base[::-1, :, ::-1], base[::2, 1::3], np.asfortranarray(base), frozen, base.astype(">f4")):
        before, result = array.copy(), run([step], array, "ZYX")
        assert_array_equal(result, run([step], np.array(array, np.float32, order="C"), "ZYX"), strict=True)
        assert result.flags.c_contiguous
        assert result.flags.writeable
        assert not np.shares_memory(result, array)
        assert_array_equal(array, before)


def test_uint16_rounds_and_saturates():
    assert run([augd.Shift(-0.5, "X")], rows([40000, 65534], "uint16"))[0, 0] == 52767
    edge = rows([0, 0, 0, 65535, 65535, 65535], "uint16")
    result = run([augd.Shift(-0.5, "X")], edge, border="nearest", targets=augd.Image("cubic"))
    assert_array_equal(result, rows([0, 0, 32768, 65535, 65535, 65535]))


def test_gamma_assumes_no_range():
    assert_allclose(run([augd.Gamma(2)], rows([-1000, 0, 1000], "int16")), rows([-1000, -500, 1000]), atol=1e-3)
    assert_array_equal(run([augd.Gamma(2)], rows([7, 7, 7])), rows([7, 7, 7]))
