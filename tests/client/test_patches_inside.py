"""RandomCrop(inside=True). The fill is NaN, so any that is read shows, however little weight it has."""

import numpy as np
import pytest
from scipy import stats

import augd

pytestmark = pytest.mark.usefixtures("server")

CROP = augd.RandomCrop(20, inside=True)
WARPS = [
    augd.Rotate(),
    augd.Scale((0.7, 1.3)),
    augd.Elastic(2, 3),
    augd.Shift((-9, 9)),
    augd.Flip(),
    augd.Shear((-0.2, 0.2)),
]


def patches(steps, shape, count, interpolation="linear", **entries):
    targets = {"image": augd.Image(interpolation, fill=np.nan), "points": augd.Points()}
    aug = augd.Pipeline(steps, axes="ZYX"[-len(shape) :], targets=targets)
    sample = {"image": np.indices(shape, np.float32)[-1]} | entries
    return aug.batch([sample] * count, keys=range(count))


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@pytest.mark.parametrize("shape", [(76, 90), (90, 92, 96)])
@pytest.mark.parametrize("place", [0, 1, 3, 6])
def test_no_fill_whichever_warps_come_before_and_after(shape, place, interpolation):
    found = patches([*WARPS[:place], CROP, *WARPS[place:]], shape, 40, interpolation)
    assert not np.isnan([patch["image"] for patch in found]).any()
    assert np.ptp([patch["image"].mean() for patch in found]) > 30


def test_without_it_the_same_warps_do_bring_in_fill():
    assert np.isnan([patch["image"] for patch in patches([augd.RandomCrop(20), *WARPS], (76, 90), 40)]).any()


def test_it_avoids_the_fill_of_an_earlier_run_and_allows_for_dense_fields():
    field = np.stack([np.sin(np.indices((90, 90))[1] / 9), np.full((90, 90), 3)]).astype(np.float32)
    steps = [augd.Rotate(45), augd.Brightness(), augd.Deform(field), CROP, augd.Rotate()]
    assert not np.isnan([patch["image"] for patch in patches(steps, (90, 90), 80)]).any()


@pytest.mark.filterwarnings("ignore:Patches will differ in shape")
def test_every_allowed_place_has_the_same_chance_and_flips_still_copy():
    steps = [augd.RandomCrop((4, 5), inside=True), augd.Flip(), augd.Rot90()]
    starts = np.array([patch["image"].min() for patch in patches(steps, (4, 12), 400)])
    assert stats.chisquare(np.bincount(starts.astype(int), minlength=8)).pvalue > 1e-3
    assert set(starts) == set(range(8))


def test_an_axis_that_no_warp_touches_needs_no_margin():
    steps = [augd.RandomCrop((6, 20, 20), inside=True), augd.Rotate(axes="YX"), augd.Elastic(1, axes="YX")]
    assert not np.isnan([patch["image"] for patch in patches(steps, (6, 50, 50), 20, "cubic")]).any()


def test_an_array_that_is_only_just_large_enough_will_do():
    # The turned patch spans 26.87 of the 27 between the outer voxels, and no whole-voxel place is needed.
    found = patches([augd.Shift(0.3), CROP, augd.Rotate(45)], (28, 28), 5)
    assert not np.isnan([patch["image"] for patch in found]).any()


def test_an_array_that_is_too_small_is_centred():
    [patch] = patches([CROP], (30, 10), 1)
    np.testing.assert_array_equal(patch["image"][0], np.pad(np.arange(10.0), 5, constant_values=np.nan))


def test_a_foreground_patch_moves_no_further_than_it_must_and_points_follow():
    steps = [augd.RandomCrop(21, "points", inside=True), augd.Rotate((-45, 45))]
    for x, nearest in [(40, 40), (9, 16)]:
        for patch in patches(steps, (80, 80), 10, points=np.array([[40.0, x]])):
            assert not np.isnan(patch["image"]).any()
            assert x <= round(patch["image"][10, 10]) <= nearest
            assert patch["image"][tuple(patch["points"][0].round().astype(int))] == pytest.approx(x, abs=0.8)
