"""Crops and smoothing understand an ignore index and one-hot channels, and a centred patch holds its object."""

import numpy as np
import pytest
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import augd

KEYS = range(40)


def label_with(box, shape=(128, 128), id_=1):
    label = np.zeros(shape, np.uint8)
    label[box] = id_
    return label


def one_hot(ids, classes=3):
    return np.stack([ids == id_ for id_ in range(classes)]).astype(np.uint8)


@pytest.mark.parametrize("options", [{}, {"per_class": True}], ids=str)
@pytest.mark.parametrize("foreground", ["label", "where"])
def test_a_crop_never_centres_on_the_ignore_index(foreground, options):
    label = label_with(np.s_[100:103, 100:103]) + label_with(np.s_[:60], id_=255)
    aug = augd.Pipeline([augd.RandomCrop(5, foreground, **options)], axes="YX", targets={"label": augd.Label(255)})
    assert {aug({"label": label, "where": augd.locations(label)}, key=key)["label"][2, 2] for key in KEYS} == {1}


def test_the_ignore_index_is_no_mask(server):
    label, targets = np.array([[255, 255, 1, 1]], np.uint8), {"label": augd.Label(255)}
    sample = {"image": np.array([[9.0, 9, 1, 3]]), "label": label}
    assert_allclose(
        augd.Pipeline([augd.Normalize(mask="label")], axes="YX", targets=targets)(sample)["image"], [[9, 9, -1, 1]]
    )
    aug = augd.Pipeline([augd.RandomCrop(1, within="label")], axes="YX", targets=targets)
    assert {aug(sample, key=key)["label"].item() for key in KEYS} == {1}


@pytest.mark.parametrize("axes", ["CYX", "YXC"])
@pytest.mark.parametrize("foreground", ["label", "where"])
@pytest.mark.parametrize(
    "hold", [np.float32, np.bool_, torch.tensor, lambda values: zarr.create_array({}, data=values)]
)
def test_a_crop_finds_the_objects_of_a_one_hot_label(axes, foreground, hold):
    ids = label_with(np.s_[100:110, 100:110]) + label_with(np.s_[20, 90], id_=2)
    label = hold(np.ascontiguousarray(np.moveaxis(one_hot(ids), 0, axes.index("C"))))
    sample = {"label": label, "where": augd.locations(label)}
    for options, expected in [({}, {1}), ({"per_class": True}, {1, 2}), ({"ratios": {0: 1, 2: 1}}, {0, 2})]:
        aug = augd.Pipeline([augd.RandomCrop(1, foreground, **options)], axes=axes)
        found = {np.asarray(aug(sample, key=key)["label"]).argmax() for key in range(12)}
        assert found - {2} == expected - {2}
        assert found >= expected


def test_the_first_of_a_stack_of_masks_is_an_object_too():
    masks = np.stack([label_with(np.s_[:4, :4]), label_with(np.s_[100:104, :4])])
    for foreground in ("label", "where"):
        aug = augd.Pipeline([augd.RandomCrop(1, foreground)], axes="CYX")
        patches = [aug({"label": masks, "where": augd.locations(masks)}, key=key)["label"] for key in KEYS]
        assert {tuple(patch.ravel()) for patch in patches} == {(1, 0), (0, 1)}


@pytest.mark.parametrize("axes", ["CZYX", "ZYXC"])
def test_a_smooth_one_hot_label_is_the_one_hot_form_of_the_smooth_ids(server, rng, axes):
    ids = rng.integers(3, size=(6, 20, 24), dtype=np.uint8)
    aug = augd.Pipeline([augd.Rotate(20), augd.Resize(15)], axes=axes, targets=augd.Label(smooth=True))
    label = np.moveaxis(one_hot(ids), 0, axes.index("C")).astype(np.float32)
    for held in (label, torch.tensor(label), label):
        result = aug(held)
        assert type(result) is type(held)
        assert_array_equal(
            np.moveaxis(np.asarray(result), axes.index("C"), 0), np.float32(one_hot(aug(ids))), strict=True
        )


def test_a_one_hot_label_is_padded_with_an_ignore_index_and_refused_where_classes_overlap():
    label, aug = (
        one_hot(label_with(np.s_[5:9])),
        augd.Pipeline([augd.Pad(130)], axes="CYX", targets=augd.Label(255, True)),
    )
    assert_array_equal(aug(label), np.pad(label, ((0, 0), (1, 1), (1, 1)), constant_values=255))
    label[2, 1, 1] = 1
    with pytest.raises(augd.InvalidInput, match="one-hot in most places.*NYX"):
        aug(label)


@pytest.mark.parametrize("radius", [4, 6])
def test_a_smooth_label_keeps_a_small_balls_volume_when_it_is_halved(server, rng, radius):
    aug = augd.Pipeline([augd.Resize(12)], axes="ZYX", targets=augd.Label(smooth=True))
    balls = [np.linalg.norm(np.indices((24,) * 3).T - rng.uniform(10, 13, 3), axis=-1) < radius for _ in range(30)]
    for inside, outside in ((1, 0), (0, 1)):
        kept = sum((aug(np.where(ball, inside, outside).astype(np.uint8)) == inside).sum() for ball in balls)
        assert 8 * kept / np.sum(balls) == pytest.approx(1, abs=1.4 / radius**2)  # a vote rounds off what is convex


WARPS = {
    "rotation and scaling": [augd.Rotate((-30, 30)), augd.Scale((0.8, 1.2))],
    "shift and shear": [augd.Shift((-20, 20)), augd.Shear((-0.3, 0.3))],
    "a field": [augd.Elastic(4)],
    "a second crop": [augd.Rotate(), augd.CenterCrop(32)],
    "a second resampling": [augd.Flip(), augd.Brightness(p=0), augd.Rotate(), augd.Brightness(p=0), augd.Scale(1.5)],
}


@pytest.mark.parametrize("later", WARPS.values(), ids=WARPS)
@pytest.mark.parametrize("shape", [(128, 128), (64, 64), (20, 70, 70)], ids=str)
def test_a_centred_patch_holds_its_object_whatever_follows(server, shape, later):
    axes, label = "ZYX"[-len(shape) :], label_with((np.s_[2:6],) * len(shape), shape)
    points = np.argwhere(label).astype(float)
    later = [augd.Elastic(1.5) if isinstance(step, augd.Elastic) and len(shape) == 3 else step for step in later]
    aug = augd.Pipeline(
        [augd.RandomCrop((16, 64, 64)[-len(shape) :], "label"), *later], axes=axes, targets={"points": augd.Points()}
    )
    for key in KEYS:
        draw = aug.draw({"label": label}, key=key)
        result = draw({"label": label, "points": points})
        assert result["label"].any(), draw
        # The draw's matrix, its points and its voxels all know where the crop went.
        assert np.abs(np.argwhere(result["label"])[0] - result["points"]).max(axis=1).min() < 2
        assert np.abs(points @ draw.matrix[:-1, :-1].T + draw.matrix[:-1, -1] - result["points"]).max() < 4.5


def test_a_patch_that_holds_its_object_anyway_is_not_moved():
    label = label_with(np.s_[0, 0])
    for later in ([], [augd.Flip(), augd.Resize(128)], [augd.Resize(16)], [augd.Crop(30, 8)]):
        assert "start=(0, 0)" in repr(
            augd.Pipeline([augd.RandomCrop(64, "label"), *later], axes="YX").draw({"label": label})
        )


@pytest.mark.parametrize("strip", [0, 255, None], ids=["gap", "ignored", "soft"])
def test_a_crop_finds_the_object_of_a_one_hot_label_that_is_not_plain(strip):
    label = one_hot(label_with(np.s_[100:103, 100:103])).astype(np.float32)
    if strip is None:
        label = 0.7 * label + 0.1
    else:
        label[:, :20] = strip
    for foreground in ["label"] if strip is None else ["label", "where"]:
        aug = augd.Pipeline([augd.RandomCrop(1, foreground)], axes="CYX", targets={"label": augd.Label(255)})
        assert {
            aug({"label": label, "where": augd.locations(label)}, key=key)["label"].argmax() for key in range(9)
        } == {1}
