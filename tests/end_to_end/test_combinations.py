"""Steps whose meaning depends on what stands before or after them."""

import dataclasses
import pickle
import random

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import augd
from augd.torch import AugmentedDataset
from tests.support import oracle


@pytest.mark.parametrize("size", [(5, 6), (1, 1)])
def test_vectors_in_a_patch_of_a_bent_frame_are_those_of_the_whole(each_profile, size):
    def run(*crop):
        steps = [augd.Elastic(1.5), augd.Brightness(), *crop]
        return augd.Pipeline(steps, axes="CYX", targets=augd.Vectors())(np.ones((2, 21, 17), np.float32), key=1)

    wanted = run()[:, 5 : 5 + size[0], 4 : 4 + size[1]]
    np.testing.assert_allclose(run(augd.Crop((5, 4), size)), wanted, atol=1e-4)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", ">i2", "float32"])
def test_foreground_is_what_earlier_relabelling_leaves(per_class, dtype):
    label = np.full((30, 30), 5, dtype)
    label[12, 20] = 0
    steps = [augd.Relabel({5: 0, 0: 7, -1: 0}), augd.Relabel({7: 2}), augd.RandomCrop(3, "label", per_class=per_class)]
    for patch in augd.Pipeline(steps, axes="YX").batch([{"label": label}] * 10, keys=range(10)):
        assert patch["label"].tolist() == [[0, 0, 0], [0, 2, 0], [0, 0, 0]]


def any_steps(chooser, spatial):
    spatial_steps = [
        augd.Flip(),
        augd.Flip("T"),
        augd.Rotate((-20, 20)),
        augd.Scale((0.8, 1.2)),
        augd.Transpose("YX"),
        augd.Elastic(0.7),
        augd.Resample(1.3),
        augd.Pad({"T": 6, "X": 25}),
        augd.RandomCrop({"T": 3, "Y": 16}, "label"),
        augd.RandomCrop({"Y": 17, "X": 17}, "label", min_share=0.6),
        *(augd.Shift((-2, 2), per=per) for per in "TZ" if per in "T" + spatial),
        *(augd.Rotate((-9, 9), per=per, p_channel=0.6) for per in "TZ" if per in "T" + spatial),
        *(augd.Scale((0.9, 1.1), per=per) for per in "TZ" if per in "T" + spatial),
    ]
    on_image = [
        augd.Synthesize("label", per=chooser.choice([None, "T", "C"])),
        augd.RandomConvolution(2, per=chooser.choice([None, "T", "C"]), only="image"),
        augd.LowResolution((0.3, 0.8), average=True, per=chooser.choice([None, "TC"]), only="image"),
        augd.DropPlanes(1, "C", only="image"),
        augd.Normalize(only="image"),
        augd.Blur(0.8, only="image"),
    ]
    return chooser.sample(chooser.sample(spatial_steps, 4) + chooser.sample(on_image, 2), 6)


@pytest.mark.filterwarnings("ignore:.*(would fold|cannot be batched|fill is unused)")
@pytest.mark.parametrize("seed", range(40))
def test_any_steps_keep_all_entries_on_one_map(each_profile, seed, tmp_path):
    chooser, rng = random.Random(seed), np.random.default_rng(seed)
    spatial = chooser.choice(["YX", "ZYX"])
    shape = (4, *(9, 22, 24)[-len(spatial) :])
    # Each voxel's frame and position, which no step but a spatial one changes.
    where = np.indices(shape, np.float32).swapaxes(0, 1)
    label = rng.integers(0, 4, shape).astype(chooser.choice(["uint8", "int64"]))
    marks = rng.uniform(3, 6, (2, 2, len(shape))).round(1) * [0, *[1] * len(spatial)] + np.eye(len(shape))[0]
    sample = {"image": rng.random((4, 2, *shape[1:]), np.float32), "label": label, "where": where, "marks": marks}
    targets = {
        "image": augd.Image(border=chooser.choice(["constant", "reflect", "wrap"])),
        "label": augd.Label(axes="T" + spatial),
        "where": augd.Image(fill=np.nan, intensity=False),
        "marks": augd.Points(axes="T" + spatial, swap=[(0, 1)]),
    }
    aug = augd.Pipeline(any_steps(chooser, spatial), axes="TC" + spatial, spacing=1, targets=targets, seed=seed)
    aug.save(tmp_path / "aug.json")
    draw, result = (
        pickle.loads(pickle.dumps(aug.draw(sample, key=0))),
        augd.Pipeline.load(tmp_path / "aug.json")(sample, key=0),
    )
    for key, value in draw(sample).items():
        np.testing.assert_array_equal(value, result[key])
    assert np.isfinite(result["image"]).all()

    # Blending neighbouring sections, or the same voxels twice, puts a voxel's position a little off its map.
    is_one_step = sum(bool(step._ends_run) for step in aug.transforms[:-2]) == 0 and "Pad" not in repr(draw)
    for frame, (source, *positions) in enumerate(result["where"]):
        shown, coordinates = np.isfinite(source), draw.coordinates(frame)
        if is_one_step and shown.any():
            np.testing.assert_allclose(coordinates[:, shown], np.array(positions)[:, shown], atol=0.51)
            clear = shown & oracle.clear_of_ties(coordinates, 0.01)
            expected = oracle.nearest(label[round(np.nanmax(source))], coordinates)
            np.testing.assert_array_equal(result["label"][frame][clear], expected[clear])
        elif shown.any():
            assert np.median(np.abs(coordinates[:, shown] - np.array(positions)[:, shown])) < 0.4
    if 0 <= result["marks"][0, 0, 0] < len(result["label"]):
        np.testing.assert_allclose(draw.invert({"marks": result["marks"]})["marks"], marks, atol=0.01)

    cut = [augd.Brightness(p=0), augd.Crop(1, 4)]
    patch = dataclasses.replace(aug, transforms=[*aug.transforms, *cut[:1]])
    if "RandomCrop" not in repr(draw):  # which a later crop lets go of
        whole, part = patch(sample, key=0), dataclasses.replace(aug, transforms=[*aug.transforms, *cut])(sample, key=0)
        np.testing.assert_allclose(part["image"], whole["image"][..., *[slice(1, 5)] * len(spatial)], atol=2e-3)


def around_a_crop(seed, crop, radius):
    """Any warps and intensity steps around that crop, and a sample with one ball."""
    chooser = random.Random(seed)
    spatial = chooser.choice(["YX", "ZYX"])
    warps = [augd.Flip(), augd.Rotate((-20, 20)), augd.Scale((0.9, 1.1)), augd.Transpose("YX"), augd.Elastic(0.7)]
    if "Z" in spatial:
        warps += [augd.Shift((-1, 1), per="Z"), augd.Rotate((-9, 9), per="Z"), augd.Scale((0.9, 1.1), per="Z")]
    drops = [augd.DropPlanes(1, "C", only="image")] * 2
    on_image = [augd.Synthesize("label", (1, 2)), augd.LowResolution(0.5, average=True, only="image")]
    steps = [*chooser.sample([crop, *chooser.sample(warps, 3)], 4), chooser.choice(on_image), *drops]
    where = np.indices((40,) * len(spatial), np.float32)
    centre = np.array([chooser.randrange(16, 24) for _ in spatial])
    sample = {
        "image": np.ones((2, *where.shape[1:]), np.float32),
        "label": np.uint8(radius >= np.linalg.norm(where.T - centre, axis=-1).T),
        "where": where,
        "boxes": np.concatenate([centre[::-1] - radius, centre[::-1] + radius + 1])[None],
        "marks": centre + np.eye(len(spatial))[-2:] * [[2], [-3]],
    }
    shape, clip = chooser.choice(["box", "ellipsoid"]), chooser.random() < 0.5
    targets = {
        "where": augd.Image(fill=np.nan, intensity=False),
        "boxes": augd.Boxes(spatial[::-1].lower() * 2, shape=shape, clip=clip),
        "marks": augd.Points(swap=[(0, 1)]),
    }
    return augd.Pipeline(steps, axes="C" + spatial, spacing=(1.3, 1, 1.1)[: len(spatial)], targets=targets), sample


@pytest.mark.parametrize("seed", range(16))
def test_any_steps_keep_a_box_and_its_landmarks_on_their_object(each_profile, seed):
    aug, sample = around_a_crop(seed, augd.RandomCrop(24, "boxes", jitter=0.5), 4)
    draw = aug.draw(sample, key=seed)
    result = draw(sample)
    (low, high), voxels = result["boxes"].reshape(2, -1)[:, ::-1], np.argwhere(result["label"])
    assert (low > -0.1).all()
    assert (high < 24.1).all()
    assert ((voxels.min(axis=0) > low - 1) & (voxels.max(axis=0) < high)).all()
    if aug.targets["boxes"].shape == "ellipsoid":
        np.testing.assert_allclose([voxels.min(axis=0), voxels.max(axis=0) + 1], [low, high], atol=2)
    shown = [ndimage.map_coordinates(each, result["marks"].T, order=1) for each in draw.coordinates()]
    expected = sample["marks"][:: -1 if np.linalg.det(draw.matrix) < 0 else 1]
    np.testing.assert_allclose(np.transpose(shown), expected, atol=1 if "per_Z" in repr(draw) else 0.01)
    assert result["image"].any()


@pytest.mark.parametrize("seed", range(16))
def test_any_steps_keep_a_patchs_share_of_foreground(each_profile, seed):
    aug, sample = around_a_crop(seed, augd.RandomCrop(10, "label", min_share=0.7), 9)
    result = aug(sample, key=seed)
    assert result["label"].mean() > 0.66
    if aug.targets["boxes"].clip:
        assert 0 <= result["boxes"].min() < result["boxes"].max() <= 10


@pytest.mark.parametrize("seed", range(16))
def test_any_steps_let_views_overlap_and_transfer(each_profile, seed):
    aug, sample = around_a_crop(seed, augd.RandomCrop(14, inside=True), 4)
    dataset = AugmentedDataset([sample], aug, views=2, overlap=0.6, keyed=True)
    dataset.set_epoch(seed)
    first, second = (view["where"].reshape(len(view["where"]), -1).T for view in dataset[0])
    assert np.mean(KDTree(first).query(second, p=np.inf)[0] < 0.8) > 0.57

    aug, sample = around_a_crop(seed, augd.RandomCrop(14, "label", jitter=0.2), 1)
    one, other = (aug.draw(sample, key=key) for key in range(2))
    moved = one.transfer(one(sample)["where"], other, aug.targets["where"])
    errors = np.abs(moved - other(sample)["where"])
    assert np.isfinite(errors).mean() > 0.1
    assert np.nanmedian(errors) < (0.2 if "per_Z" in repr(one) else 0.01)


@pytest.mark.parametrize(
    ("step", "targets", "complaint"),
    [
        (augd.Synthesize("s"), {"s": augd.Points()}, "must name a label"),
        (augd.RandomCrop(4, "s", per_class=True), {"s": augd.Boxes()}, "need ids"),
        (augd.RandomCrop(4, within="s", min_share=0.5), {"s": augd.Points()}, "counts voxels"),
        (augd.RandomCrop(4, "s", min_share=0.5), {"s": augd.Vectors()}, "counts voxels"),
    ],
)
def test_a_step_that_its_targets_rule_out_is_refused_as_the_pipeline_is_built(step, targets, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        augd.Pipeline([step], axes="CYX", targets=targets)


def test_overlap_is_refused_with_a_share_in_any_crop():
    aug = augd.Pipeline([augd.RandomCrop(16, "label", min_share=0.9), augd.RandomCrop(12)], axes="YX")
    with pytest.raises(augd.InvalidInput, match="drop one of them"):
        AugmentedDataset([], aug, views=2, overlap=0.3)


@pytest.mark.parametrize("spatial", ["YX", "ZYX"])
def test_all_kinds_of_step_share_one_round_trip(server, spatial):
    steps = [
        augd.RandomCrop(12, "label", min_share=0.5),
        augd.Shift((-2, 2), per="T"),
        augd.Flip("T", p=1),
        augd.Synthesize("label"),
        augd.RandomConvolution(),
        augd.LowResolution(0.5, average=True),
        augd.DropPlanes(1, "C"),
    ]
    aug = augd.Pipeline(steps, axes="TC" + spatial, targets={"label": augd.Label(axes="T" + spatial)})
    grid, before = (16,) * len(spatial), server.status()["requests"]
    aug({"image": np.ones((3, 2, *grid), np.float32), "label": np.ones((3, *grid), np.uint8)})
    assert server.status()["requests"] == before + 1


@pytest.mark.parametrize("pers", [(None, None), ("T", None), (None, "T"), ("T", "T")], ids=str)
def test_steps_that_drop_channels_leave_each_frame_one_and_no_more_than_they_must(server, pers):
    steps = [augd.DropPlanes(1, "C", per=per) for per in pers]
    for channels in 2, 5:
        film = np.ones((6, channels, 2, 2), np.float32)
        results = augd.Pipeline(steps, axes="TCYX").batch([film] * 20, keys=range(20))
        assert np.sum(results, axis=2).min() == max(channels - 2, 1)
