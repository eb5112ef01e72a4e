"""A random crop that is listed after a warp finds its place on the data."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd
from tests.golden import cases

README = [augd.Flip(), augd.Rotate((-30, 30)), augd.Scale((0.8, 1.2)), augd.Elastic(2)]
ENDS_RUN = augd.Brightness(1)


def pipeline(steps, ndim, **options):
    return augd.Pipeline(steps, axes="ZYX"[-ndim:], **options)


def patches(steps, label, count=20):
    results = pipeline(steps, label.ndim).batch([{"label": label}] * count, keys=range(count))
    return [result["label"] for result in results]


def draws(steps, shape, count, **options):
    aug, image = pipeline(steps, len(shape), **options), np.broadcast_to(np.uint8(0), shape)
    return [aug.draw(image, key=key) for key in range(count)]


def read_at(draw, indices):
    back = np.linalg.inv(draw.matrix)
    return np.asarray(indices) @ back[:-1, :-1].T + back[:-1, -1]


def centres(steps, shape, count):
    return np.array([read_at(draw, np.subtract(draw.shape, 1) / 2) for draw in draws(steps, shape, count)])


def share_of_data(steps, shape, count=60):
    return np.array([patch.mean() for patch in patches(steps, np.ones(shape, np.uint8), count)])


WARPS = {
    "scale": [augd.Scale(1.4)],
    "shrink": [augd.Scale(0.5)],
    "rotate": [augd.Rotate()],
    "shift": [augd.Shift((-90, 90))],
    "whole shift": [augd.Shift(-100)],
    "shear": [augd.Shear((0.5, 1))],
    "affine": [augd.Affine([[1.2, 0.1, -90], [0, 0.9, 70]])],
    "deform": [augd.Deform(np.full((2, 256, 256), 60.5))],
    "resize": [augd.Scale(1.4), augd.Resize(200), augd.Rot90()],
    "elastic": [augd.Elastic(5, grid=2)],
    "readme": README,
    "two crops": [augd.Scale(1.4), augd.RandomCrop(90, "label"), augd.Rotate(), augd.Scale(1.5)],
    "second run": [augd.Flip(), ENDS_RUN, augd.Scale(1.4), augd.Rotate()],
}


@pytest.mark.parametrize("name", WARPS)
def test_every_foreground_patch_holds_the_object(server, name):
    for y, x, side in [(16, 120, 6), (0, 0, 3), (253, 100, 3)]:
        label = np.zeros((256, 256), np.uint8)
        label[y : y + side, x : x + side] = 1
        assert all(patch.any() for patch in patches([*WARPS[name], augd.RandomCrop(32, "label")], label))


def test_the_patch_is_centred_on_foreground_that_left_the_frame(server):
    label = np.zeros((256, 256), np.uint8)
    label[16:22, 120:126], label[238, 30] = 1, 2
    found = patches([augd.Scale(1.4), augd.RandomCrop(32, "label", per_class=True)], label)
    assert {patch[16, 16] for patch in found} == {1, 2}


@pytest.mark.filterwarnings("ignore:.*would fold")
@pytest.mark.parametrize("size", [32, (6, 32, 32), {"Y": 32, "X": 32}], ids=str)
def test_patches_of_a_thin_stack_hold_as_much_as_those_of_a_crop_listed_first(server, size):
    shape, crop = (14, 170, 170), augd.RandomCrop(size)
    last, first = share_of_data([*README, crop], shape), share_of_data([crop, *README], shape)
    assert last.min() > 0.2
    assert last.mean() > first.mean() - 0.03
    for z, y, x in [(0, 3, 160), (11, 150, 20), (5, 90, 0)]:
        label = np.zeros(shape, np.uint8)
        label[z : z + 3, y : y + 3, x : x + 3] = 1
        assert all(patch.any() for patch in patches([*README, augd.RandomCrop(size, "label")], label))


def test_a_foreground_point_is_in_the_patch_through_random_warps(rng):
    choices = [*README, augd.Rotate(), augd.Shift((-70, 70)), augd.Shear((-1, 1)), augd.Rot90(), augd.Resample(0.8)]
    for key in range(150):
        shape = rng.integers(8, 200, 2 + key % 2)
        steps = [choices[index] for index in rng.choice(len(choices), 4, replace=False)]
        aug = pipeline([*steps, augd.RandomCrop(40, "at")], len(shape), targets={"at": augd.Points()}, spacing=1)
        points = [(shape - 1) * rng.choice([0, 1, rng.random()], len(shape)), shape + 5]  # the second is off the data
        moved = aug.draw({"image": np.broadcast_to(np.uint8(0), shape), "at": points}, key=key)({"at": points})["at"]
        assert (np.abs(moved[0] - 19.5) <= 20).all(), (steps, shape)


@pytest.mark.parametrize("name", ["scale", "shrink", "shift", "whole shift", "deform"])
def test_a_patch_holds_no_fill_unless_it_is_rotated(server, name):
    image = np.ones((256, 256), np.float32)
    for patch in pipeline([*WARPS[name], augd.RandomCrop(100)], 2).batch([image] * 30, keys=range(30)):
        assert_array_equal(patch, 1)
    label = np.ones((256, 256), np.uint8)
    label[3:-3, 3:-3] = 0
    aug = pipeline([*WARPS[name], augd.RandomCrop(100, "label")], 2)
    for patch in aug.batch([{"image": image, "label": label}] * 10, keys=range(10)):
        assert patch["image"].min() > 0.25
        assert patch["image"].mean() > 0.98


def test_uniform_patches_cover_all_of_the_data_evenly():
    found = centres([augd.Rotate(axes="YX"), augd.Scale(2, "YX"), augd.RandomCrop((4, 33, 33))], (7, 100, 300), 800)
    planes, counts = np.unique(found[:, 0].round(6), return_counts=True)
    assert planes.tolist() == [1.5, 2.5, 3.5, 4.5]
    assert_allclose(counts, 200, atol=45)
    for along, n in zip(found.T[1:], (100, 300)):
        assert 8 - 1e-6 <= along.min() <= along.max() <= n - 9 + 1e-6
        assert_allclose(np.histogram(along, 4, (8, n - 9))[0], 200, atol=45)


def test_the_patch_stays_within_an_earlier_crop():
    found = centres([augd.Crop(100, 60), augd.Rotate(), augd.Scale(3), augd.RandomCrop(31)], (400, 400), 200)
    assert_allclose([found.min(), found.max()], [105, 154], atol=1)


def test_after_an_earlier_run_the_patch_is_on_what_that_run_kept(server):
    assert share_of_data([augd.Scale(0.3), ENDS_RUN, augd.RandomCrop(32)], (200, 200)).min() == 1
    assert share_of_data([augd.Rotate(25, "ZY"), ENDS_RUN, augd.RandomCrop((10, 20, 20))], (12, 200, 40)).min() > 0.7
    label = np.zeros((100, 100), np.uint8)
    label[:20], label[48:52, 28:32] = 1, 2  # the first run loses the ones
    steps = [augd.Scale(2), ENDS_RUN, augd.Scale(0.5), augd.RandomCrop(8, "label")]
    assert all(patch.max() == 2 for patch in patches(steps, label))


def test_a_folding_field_does_not_stop_a_uniform_crop(rng):
    found = centres([augd.Deform(rng.uniform(-4, 4, (2, 60, 60))), augd.RandomCrop(20)], (60, 60), 50)
    assert 5 <= found.min() < 15 < 45 < found.max() <= 54


@pytest.mark.parametrize(
    "before", [[augd.Rotate(90)], [augd.Scale(1)], [augd.Scale(1.5), ENDS_RUN], [augd.Scale(2), augd.CenterCrop(64)]]
)
def test_where_the_data_is_just_the_frame_the_crop_draws_as_if_listed_first(before):
    for pair in zip(*(draws([*steps, augd.RandomCrop(9)], (64, 64), 5) for steps in (before, []))):
        assert len({repr(draw).splitlines()[-1] for draw in pair}) == 1


def test_the_patch_is_a_whole_voxel_part_of_the_warped_image():
    (whole,) = draws([augd.Rotate(20), augd.Scale(1.3)], (50, 70), 1)
    for draw in draws([augd.Rotate(20), augd.Scale(1.3), augd.RandomCrop(16)], (50, 70), 5):
        start = whole.matrix - pickle.loads(pickle.dumps(draw)).matrix
        assert_allclose(start, start.round() * [0, 0, 1], atol=1e-9)


def test_a_quarter_turn_of_an_oblong_image_is_followed():
    for draw in draws([augd.Rotate(90), augd.RandomCrop(16)], (20, 300), 20):
        corners = read_at(draw, list(itertools.product((0, 15), repeat=2)))
        assert (corners >= 0).all()
        assert (corners <= (19, 299)).all()


def test_a_stored_draw_keeps_the_place_that_it_was_given(server):
    """These draws are from the first release, which placed a crop by the frame alone."""
    case = cases.CASES["readme"]
    with np.load(cases.FOLDER.with_name("crop-after-warp-1.npz")) as stored:
        result = pickle.loads(stored["0 draw"].tobytes())(case.sample())
        assert_array_equal(case.thinned(result["label"]), stored["0 label"])
        assert_allclose(case.thinned(result["image"]), stored["0 image"], atol=1e-3)
