"""Steps whose meaning depends on what stands before or after them."""

import dataclasses
import pickle
import random

import numpy as np
import pytest

import augd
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
        augd.Scale((0.9, 1.1), per="T"),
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
