"""Crops that promise something of their patch: a share of foreground, a whole box, or overlap with another view."""

import gc
import weakref

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from scipy import ndimage, spatial
from torch.utils.data import DataLoader

import augd
from augd._views import overlapping_draws
from augd.torch import AugmentedDataset, AugmentedIterable

pytestmark = pytest.mark.usefixtures("server")


def axes_of(array):
    return "ZYX"[-array.ndim :]


@pytest.mark.parametrize("seed", range(24))
def test_a_patch_has_its_share_wherever_one_exists_and_is_otherwise_the_fullest(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(5, 90, 2) if seed % 2 else rng.integers(4, 40, 3)
    noise = ndimage.gaussian_filter(rng.random(shape), 2)
    label, size = np.uint8(noise > np.quantile(noise, rng.uniform(0.6, 0.99))), rng.integers(2, 9, len(shape))
    padded = np.pad(label, [(max(0, more),) * 2 for more in size - shape])
    best = sliding_window_view(padded, size).mean(axis=tuple(range(-len(shape), 0))).max()
    for share in (best / 2, best, min(best + 0.1, 1)):
        steps = [augd.Flip(), augd.RandomCrop(size, "label", min_share=share), augd.Flip()]
        patch = augd.Pipeline(steps, axes=axes_of(label))({"label": label}, key=seed)["label"]
        assert patch.mean() >= min(share, best) - 1e-9


def test_all_places_with_the_share_are_as_likely_and_p_foreground_counts():
    mask = np.zeros((1, 400), np.uint8)
    mask[:, 20:24] = mask[:, 300:306] = 1
    sample = {"image": np.arange(400.0)[None], "mask": mask}
    aug = augd.Pipeline([augd.RandomCrop((1, 4), within="mask", min_share=1)], axes="YX")
    starts, counts = np.unique([aug(sample, key=key)["image"][0, 0] for key in range(200)], return_counts=True)
    assert (starts.tolist(), counts.min() > 30) == ([20, 300, 301, 302], True)
    aug = augd.Pipeline([augd.RandomCrop((1, 4), "mask", 0.5, min_share=1)], axes="YX")
    assert 30 < sum(aug(sample, key=key)["mask"].all() for key in range(100)) < 70


AROUND = {
    "warped after": lambda crop: [crop, augd.Rotate(), augd.Scale((0.8, 1.2)), augd.Shift((-9, 9)), augd.Elastic(1)],
    "warped before": lambda crop: [augd.Rotate(), augd.Scale((0.8, 1.2)), crop],
    "resampled": lambda crop: [augd.Resample(0.8), crop, augd.Noise(0), augd.Flip()],
}


@pytest.mark.parametrize("shape", [(150, 170), (70, 80, 90)])
@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("inside", [False, True])
def test_the_share_is_that_of_the_warped_patch(shape, around, inside):
    label = np.zeros(shape, np.uint8)
    label[(slice(22, 50),) * len(shape)] = 3
    steps = AROUND[around](augd.RandomCrop(18, "label", min_share=0.7, inside=inside))
    aug = augd.Pipeline(steps, axes=axes_of(label), spacing=1, targets={"label": augd.Label(fill=9)})
    for key in range(5):
        patch = aug({"label": label}, key=key)["label"]
        assert (patch == 3).mean() >= 0.7
        assert not (inside and (patch == 9).any())


def test_the_share_goes_by_earlier_ids_and_holds_before_a_second_crop():
    label = np.full((60, 60), 5, np.uint8)
    label[40:50, 10:20] = 0
    label[44, 14] = 2
    steps = [augd.Relabel({5: 0, 0: 1}), augd.RandomCrop(10, "label", min_share=1), augd.RandomCrop(4, "label")]
    assert all(augd.Pipeline(steps, axes="YX")({"label": label}, key=key)["label"].all() for key in range(9))


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("around", [*AROUND, "alone"])
def test_a_box_that_fits_is_held_whole(ndim, around):
    low = np.array([[1, 30, 55], [50, 2, 20]])[:, :ndim]
    boxes, target = np.hstack([low, low + [9, 11, 6][:ndim]]), augd.Boxes("xyzxyz" if ndim == 3 else "xyxy")
    crop = augd.RandomCrop(26, "boxes", jitter=0.5)
    steps = AROUND[around](crop) if around in AROUND else [crop]
    aug = augd.Pipeline(steps, axes="ZYX"[-ndim:], spacing=1, targets={"boxes": target})
    held = set()
    for key in range(12):
        moved = aug({"image": np.zeros((62,) * ndim, np.uint8), "boxes": boxes}, key=key)["boxes"]
        [row] = np.flatnonzero(((moved > -0.1) & (moved < 26.1)).all(axis=1))
        held.add(row)
    assert held == {0, 1}


def test_a_patch_lies_within_a_box_that_is_too_large_and_anywhere_if_there_is_none():
    aug = augd.Pipeline([augd.RandomCrop(8, "boxes", jitter=0.5)], axes="YX", targets={"boxes": augd.Boxes()})
    for key in range(9):
        [[left, top, right, bottom]] = aug({"image": np.zeros((50, 50)), "boxes": [[20, 9, 29, 15]]}, key=key)["boxes"]
        assert left <= 0 <= top < bottom <= 8 <= right
    assert aug({"image": np.zeros((50, 50)), "boxes": []})["boxes"].shape == (0, 4)


def shared_part(first, other):
    """Of views whose channels are the input's indices, by the hull of the first one's voxels."""
    ours, theirs = (np.asarray(each, float).reshape(len(each), -1).T for each in (first, other))
    hull = spatial.ConvexHull(ours, qhull_options="QJ").equations
    return ((theirs @ hull[:, :-1].T + hull[:, -1]).max(axis=1) <= 0.5).mean()


@pytest.mark.parametrize("shape", [(200, 230), (60, 70, 80)])
@pytest.mark.parametrize("around", [*AROUND, "alone"])
def test_each_view_overlaps_the_first(shape, around):
    crop = augd.RandomCrop(14, inside=True)
    steps = [each for each in AROUND.get(around, lambda crop: [crop])(crop) if not isinstance(each, augd.Elastic)]
    aug = augd.Pipeline(steps, axes="C" + "ZYX"[-len(shape) :], spacing=1, targets=augd.Image(fill=np.nan), seed=0)
    dataset = AugmentedDataset([np.indices(shape, np.float32)] * 12, aug, views=3, overlap=0.5, keyed=True)
    dataset.set_epoch(0)
    parts = [shared_part(first, other) for first, *others in map(dataset.__getitem__, range(12)) for other in others]
    assert 0.49 < min(parts) < 0.62 < max(parts)
    assert_array_equal(dataset[3], dataset[3])


@pytest.mark.parametrize(("shape", "size"), [((200, 200), 64), ((60, 60, 60), 24)])
@pytest.mark.parametrize("overlap", [0.5, 0.8])
@pytest.mark.parametrize("is_before", [False, True])
def test_elastic_views_overlap(shape, size, overlap, is_before):
    steps = [augd.RandomCrop(size), augd.Elastic(size / 14)]
    if is_before:  # the field then moves a patch by its own size
        side = shape[0]
        steps = [augd.Elastic(side / 20, 3), augd.Noise(0), augd.CenterCrop(side * 4 // 5), augd.RandomCrop(side // 12)]
    aug = augd.Pipeline(steps, axes="ZYX"[-len(shape) :], seed=0)
    sample, parts = aug._drawer.read(np.ones(shape, np.float32)), []
    for key in range(40):
        first, other = map(augd.Draw, overlapping_draws(aug, sample, [(key, 0), (key, 1)], overlap))
        parts.append(first.transfer(np.ones(first.shape, np.uint8), other, augd.Label()).mean())
    assert overlap <= min(parts) < overlap + 0.1


FOLDED = np.zeros((2, 128, 128))
FOLDED[1], FOLDED[1, 0, 0] = 14, 17


@pytest.mark.parametrize(
    ("steps", "overlap"),
    [
        ([augd.RandomCrop(128), augd.Flip(), augd.Deform(FOLDED), augd.CenterCrop(24)], 0.3),
        ([augd.RandomCrop(32), augd.Shift((-3, 3), per="T")], 0.85),
    ],
)
def test_views_overlap_under_a_field_that_folds_and_in_each_frame(steps, overlap):
    ids = np.arange(1, 1 + 4 * 300 * 300, dtype=np.int32).reshape(4, 300, 300)
    dataset = AugmentedDataset([{"label": ids}], augd.Pipeline(steps, axes="TYX", seed=0), views=2, overlap=overlap)
    for _ in range(20):
        first, second = (np.asarray(view["label"]) for view in dataset[0])
        assert np.isin(second, first[first > 0]).mean() > overlap - 0.05


def test_an_overlap_that_is_out_of_reach_is_warned_of():
    aug = augd.Pipeline([augd.RandomCrop(24), augd.Elastic(2)], axes="ZYX", seed=0)
    with pytest.warns(augd.AugdWarning, match="less than overlap=0.99"):
        AugmentedDataset([np.ones((40, 40, 40), np.float32)], aug, views=2, overlap=0.99)[0]


def test_a_foreground_crop_leaves_no_cycle_that_keeps_its_sample_alive():
    aug, label = augd.Pipeline([augd.RandomCrop(4, "label"), augd.Flip()], axes="YX"), np.eye(32, dtype=np.uint8)
    alive = weakref.ref(label)
    gc.disable()
    try:
        aug.batch([{"label": label}] * 2)
        del label
        assert alive() is None
    finally:
        gc.enable()


def test_overlapping_views_reach_every_offset_and_share_frames_in_a_loader():
    aug = augd.Pipeline([augd.Flip("T"), augd.RandomCrop({"T": 2, "X": 8})], axes="TYX", seed=0)
    film = np.arange(900.0).reshape(9, 1, 100)
    [(first, second)] = DataLoader(AugmentedIterable([film] * 300, aug, views=2, overlap=0.75), 300)
    assert torch.unique(second.amin((1, 2, 3)) - first.amin((1, 2, 3))).tolist() == [-2, -1, 0, 1, 2]


def test_promises_that_cannot_be_kept_are_refused():
    def views(*steps, **options):
        return AugmentedDataset([np.zeros((40, 40))], augd.Pipeline(steps, axes="YX"), **{"views": 2} | options)

    label, share = np.ones((9, 9), int), augd.RandomCrop(4, "where", min_share=0.5)
    for call, cause in [
        (lambda: views(augd.RandomCrop(8), overlap=2), "from 0 to 1"),
        (lambda: views(augd.RandomCrop(8), overlap=0.5, views=None), "pass views=2"),
        (lambda: views(augd.Flip(), overlap=0.5), "with a RandomCrop"),
        (lambda: views(share, overlap=0.5), "drop one"),
        (lambda: views(augd.RandomCrop(40), augd.Shift((-999, 999)), overlap=1)[0], "lower it"),
        (lambda: augd.RandomCrop(4, min_share=0.5), "what counts"),
        (lambda: augd.RandomCrop(4, "label", per_class=True, min_share=0.5), "no effect"),
        (lambda: augd.Pipeline([share], axes="YX", targets={"where": augd.Points()}), "name a label"),
        (lambda: augd.Pipeline([share], axes="YX")({"label": label, "where": augd.locations(label)}), "not Locations"),
    ]:
        with pytest.raises(augd.InvalidInput, match=cause):
            call()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([augd.Deform(np.full((2, 90, 90), 15, np.float32))], []),
        ([augd.Crop(0, 50), augd.Noise(0), augd.Pad(80)], []),
        ([augd.Elastic(5), augd.Noise(0)], []),
        ([augd.Shift((-8, 8), per="T")], []),
        ([], [augd.Shift((-8, 8), per="T")]),
        ([], [augd.Noise(0), augd.Shift((-3, 3))]),
    ],
)
def test_the_share_counts_what_fields_planes_and_earlier_runs_leave(before, after):
    label = np.zeros((4, 90, 90), np.uint8)
    label[:, 30:70, 30:70] = 1
    aug = augd.Pipeline([*before, augd.RandomCrop(16, "label", min_share=0.6), *after], axes="TYX")
    assert min(aug({"label": label}, key=key)["label"].mean() for key in range(12)) > 0.57


@pytest.mark.parametrize("guide", ["label", "kept"])
def test_the_share_is_searched_for_along_time(guide):
    label = np.zeros((40, 30, 30), np.uint8)
    label[:, 0, 0] = label[4:9, 10:25, 10:25] = 1
    crop = augd.RandomCrop({"T": 4, "Y": 8, "X": 8}, guide, min_share=0.7)
    aug = augd.Pipeline(
        [augd.Flip("T"), crop, augd.Crop({"T": 0}, {"T": 3})], axes="TYX", targets={"kept": augd.Keep()}
    )
    assert min(aug({"label": label, "kept": label}, key=key)["label"].mean() for key in range(12)) >= 2 / 3


def test_locations_follow_earlier_steps_along_time():
    label = np.zeros((20, 30, 30), np.uint8)
    label[5, 7, 9] = label[19, 20, 20] = 1
    steps = [augd.Crop({"T": 2}, {"T": 12}), augd.Flip("T"), augd.RandomCrop({"T": 1, "Y": 2, "X": 2}, "where")]
    sample = {"label": label, "where": augd.locations(label)}
    assert all(augd.Pipeline(steps, axes="TYX")(sample, key=key)["label"].any() for key in range(8))


@pytest.mark.parametrize(
    ("inside", "after"), [(True, []), (True, [augd.Shift((-4, 4))]), (False, [augd.Noise(0), augd.Scale(0.5)])]
)
def test_a_box_is_whole_in_a_patch_without_fill_and_before_zooming_out(inside, after):
    image = np.zeros((100, 100), np.float32)
    image[44:56, 44:56] = 1
    steps = [augd.RandomCrop(16, "boxes", jitter=0.4, inside=inside), *after]
    aug = augd.Pipeline(steps, axes="YX", targets={"boxes": augd.Boxes()})
    for key in range(10):
        patch = aug({"image": image, "boxes": [[44, 44, 56, 56]]}, key=key)
        assert patch["image"].sum() == pytest.approx(144 if inside else 36, rel=0.02)


@pytest.mark.parametrize(
    "steps",
    [
        [augd.RandomCrop(48), augd.Flip(), augd.RandomCrop(32)],
        [augd.RandomCrop(32), augd.Noise(0), augd.Shift((-8, 8))],
        [augd.RandomCrop(32), augd.Shift((-8, 8), per="T")],
        [augd.RandomCrop({"T": 6, "Y": 32, "X": 32}), augd.CenterCrop({"T": 2})],
        [augd.RandomCrop({"T": 4, "Y": 32, "X": 32}), augd.Flip("T"), augd.Crop({"T": 0}, {"T": 2})],
    ],
)
def test_views_share_their_voxels_whatever_follows_the_crop(steps):
    ids = np.arange(1, 1 + 9 * 400 * 400, dtype=np.int32).reshape(9, 400, 400)
    dataset = AugmentedDataset([{"label": ids}], augd.Pipeline(steps, axes="TYX", seed=0), views=2, overlap=0.5)
    for _ in range(10):
        first, second = (np.asarray(view["label"]) for view in dataset[0])
        assert np.isin(second, first[first > 0]).mean() > 0.47


def test_a_share_is_sought_where_few_places_lie_inside():
    label = np.zeros((50, 200), np.uint8)
    label[10:46, 10:46] = 1
    aug = augd.Pipeline([augd.Rotate(), augd.RandomCrop(64, "label", min_share=0.2, inside=True)], axes="YX")
    assert {aug.draw({"label": label}, key=key).shape for key in range(10)} == {(64, 64)}


def test_a_later_crop_decides_which_places_have_the_share():
    label = np.zeros((1, 400), np.uint8)
    label[:, 50:90], label[:, 300:320] = 1, 2
    aug = augd.Pipeline([augd.RandomCrop((1, 40), "label", min_share=0.9), augd.CenterCrop((1, 10))], axes="YX")
    ids = [aug({"label": label}, key=key)["label"].max() for key in range(200)]
    assert ids.count(2) / 200 == pytest.approx(13 / 46, abs=0.1)
