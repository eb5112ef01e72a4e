"""Crops and flips copy the bits of every grid, and choose their place from entries on any of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd
from tests.client.test_wrapping_large_arrays import Counted
from tests.support.zooms import own_shape

SHAPES = [(24, 36), (12, 18, 24)]
TARGETS = {"image": augd.Image(), "fine": augd.Image(zoom=2), "label": augd.Label(zoom=0.5)}


def repeated(array, times):
    return np.kron(array, np.ones((times,) * array.ndim, array.dtype))


def nested(label):
    return {"image": repeated(label, 2), "fine": repeated(label, 4), "label": label}


def numbered(shape):
    coarse = own_shape(shape, 0.5)
    return nested(2**60 + np.arange(np.prod(coarse)).reshape(coarse))


def pipeline(steps, shape, targets=TARGETS, **options):
    return augd.Pipeline(steps, axes="ZYX"[-len(shape) :], targets=targets, timeout=5, **options)


def assert_nested(result):
    for name, expected in nested(result["label"]).items():
        assert_array_equal(result[name], expected, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "step",
    [
        augd.RandomCrop(6),
        augd.RandomCrop(28),
        augd.RandomCrop(6, inside=True),
        augd.RandomCrop(26, inside=True),
        augd.RandomCrop(6, "fine", jitter=0.5),
        augd.RandomCrop(2, "image", inside=True),
        augd.CenterCrop(10),
        augd.Crop(-2, 8),
        augd.Pad(27),
        augd.Pad(multiple=5),
    ],
    ids=repr,
)
def test_crops_and_flips_copy_bits_and_need_no_server(step, shape):
    aug, sample = pipeline([augd.Flip(), augd.Transpose(), step, augd.Rot90()], shape), numbered(shape)
    for key in range(6):
        draw = aug.draw(sample, key=key)
        result = draw(sample)
        assert result["image"].shape == draw.shape
        assert_nested(result)
        restored = draw.invert(result)
        assert_nested(restored)
        seen = restored["fine"] > 0
        assert seen.any()
        assert_array_equal(restored["fine"][seen], sample["fine"][seen])


def test_random_crops_reach_every_whole_place_and_no_other():
    targets = {"image": augd.Image(zoom=1.5), "label": augd.Label(zoom={"X": 1 / 3})}
    sample = {"image": np.zeros((18, 36))}  # the label may come with a replay
    for inside in (False, True):
        aug = pipeline([augd.RandomCrop(6, inside=inside)], (12, 24), targets)
        starts = {tuple(-aug.draw(sample, key=key).matrix[:2, 2]) for key in range(200)}
        assert starts == {(y, x) for y in (0, 2, 4, 6) for x in (0, 6, 12, 18)}


def test_an_absent_entry_does_not_hold_the_grid_to_its_zoom():
    assert pipeline([augd.RandomCrop(4)], (5, 7))({"image": np.ones((5, 7))})["image"].shape == (4, 4)


def test_centre_crop_undoes_pad():
    sample = numbered((24, 36))
    padded = pipeline([augd.Pad((29, 38))], (24, 36))(sample)
    assert padded["image"].shape == (30, 38)
    assert_array_equal(pipeline([augd.CenterCrop((24, 36))], (24, 36))(padded)["fine"], sample["fine"])


def test_planes_stay_whole_through_a_rotation_within_them(server):
    planes = np.broadcast_to(np.arange(1, 7, dtype=np.float32)[:, None, None], (6, 12, 12))
    targets = {"image": augd.Image(), "coarse": augd.Image(zoom=0.5)}
    for options in ({}, {"inside": True}, {"foreground": "image"}):
        aug = pipeline([augd.Rotate(axes="YX"), augd.RandomCrop(4, **options)], (12, 24, 24), targets, border="nearest")
        for result in aug.batch([{"image": repeated(planes, 2), "coarse": planes}] * 8, keys=range(8)):
            assert_allclose(result["image"], repeated(result["coarse"], 2), atol=1e-5)


@pytest.mark.parametrize("shape", [(40, 48), (24, 28, 32)])
@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_a_patch_inside_holds_no_fill_on_any_grid(server, shape, method):
    targets = {f"at {zoom}": augd.Image(method, zoom=zoom) for zoom in (0.25, 1, 2)}
    sample = {name: np.ones(own_shape(shape, each.zoom), np.float32) for name, each in targets.items()}
    steps = [augd.Deform(np.full((len(shape), *shape), 0.7)), augd.Rotate(), augd.RandomCrop(4, inside=True)]
    aug = pipeline([*steps, augd.Elastic(0.3, grid=2)], shape, targets)
    for result in aug.batch([sample] * 40, keys=range(40)):
        assert_allclose([each.min() for each in result.values()], 1, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("zoom", [0.5, 3])
@pytest.mark.parametrize("source", ["label", "where"])
def test_a_foreground_patch_holds_the_voxel_of_a_zoomed_label(shape, zoom, source, rng):
    targets = {"image": augd.Image(), "label": augd.Label(zoom=zoom), "coarse": augd.Image(zoom=0.5)}
    for key in range(12):
        label = np.zeros(own_shape(shape, zoom), np.uint8)
        label[tuple(rng.integers(label.shape))] = 4
        sample = {"image": np.zeros(shape), "label": label, "where": augd.locations(label, 5)}
        options = [{}, {"per_class": True}, {"ratios": {4: 1}}, {"jitter": 0.5}][key % 4]
        steps = [augd.Flip(), augd.Crop(0, shape), augd.RandomCrop(2 + key // 6 * 4, source, **options)]
        assert pipeline(steps, shape, targets)(sample, key=key)["label"].sum() == 4


@pytest.mark.parametrize("zoom", [0.5, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"foreground": "label", "ratios": {0: 1}, "within": "body"},
        {"foreground": "label_at", "ratios": {0: 1}, "within": "body"},
        {"foreground": "label", "ratios": {0: 1}, "within": "body_at"},
        {"foreground": "label_at", "ratios": {0: 1}, "within": "body_at"},
        {"weights": "image", "within": "body"},
    ],
    ids=str,
)
def test_a_mask_on_another_grid_limits_the_centre(zoom, options):
    label, body = np.zeros((24, 36), np.uint8), np.zeros((24, 36), np.uint8)
    label[8:12, 20:24] = body[8:12, 20:28] = 1
    own = repeated(body, 2) if zoom == 2 else body[::2, ::2]
    sample = {"image": 1.0 - label, "label": label, "body": own}
    sample |= {"label_at": augd.locations(label), "body_at": augd.locations(own)}
    aug = pipeline([augd.RandomCrop(2, **options)], label.shape, {"body": augd.Label(zoom=zoom)})
    for key in range(15):
        result = aug(sample, key=key)
        assert result["body"].any()
        assert not result["label"].all()


def test_spacing_points_and_boxes_count_voxels_of_zoom_one(server):
    targets = {"fine": augd.Image(zoom=2), "label": augd.Label(zoom=0.25)}
    targets |= {"points": augd.Points(), "boxes": augd.Boxes()}
    fine = np.zeros((48, 72), np.float32)
    fine[16:24, 24:40] = 1
    sample = {"fine": fine, "label": np.zeros((6, 9), np.uint8), "size": (1, 1)}
    sample |= {"points": np.array([[9.5, 15.5]]), "boxes": np.array([[12.0, 8, 20, 12]])}
    result = pipeline([augd.Resample((0.5, 0.7))], (24, 36), targets, spacing="size")(sample)
    assert (result["fine"].shape, result["label"].shape) == ((96, 104), (12, 13))
    assert_allclose(result["size"], (0.5, 36 / 52))
    rows, columns = np.nonzero(result["fine"] > 0.5)
    assert_allclose(result["points"], [(np.array([rows.mean(), columns.mean()]) + 0.5) / 2 - 0.5], atol=0.2)
    assert_allclose(result["boxes"] * 2, [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], atol=0.5)


def test_lazy_shared_and_batched_samples_give_the_plain_result(server, rng):
    sample = {name: rng.random(own_shape((400, 400), each.zoom), np.float32) for name, each in TARGETS.items()}
    steps = [augd.Rotate(), augd.Elastic(1), augd.RandomCrop(16), augd.Lambda(lambda sample, rng: sample), augd.Flip()]
    aug, lazy = pipeline(steps, (400, 400)), {name: Counted(array) for name, array in sample.items()}
    plain = aug(sample, key=2)
    for result in aug.batch([lazy, augd.share(sample), sample], keys=[2] * 3):
        for name, array in plain.items():
            assert_array_equal(result[name], array)
    assert all(each.count < each.array.size / 100 for each in lazy.values())


@pytest.mark.parametrize("first", [[], [augd.Blur(1), augd.ZeroWhere("label", 2), augd.Noise(1)]], ids=["read", "made"])
def test_a_wrapped_patch_reads_little_beside_other_borders_and_grids(server, first, rng):
    targets = {
        "image": augd.Image(border="wrap"),
        "coarse": augd.Image(border="wrap", zoom=0.5),
        "other": augd.Image(border="reflect"),
        "label": augd.Label(fill=9, zoom=0.25),
    }
    sample = {name: rng.integers(0, 4, own_shape((1200, 1200), each.zoom), np.uint8) for name, each in targets.items()}
    lazy = {name: Counted(array) for name, array in sample.items()}
    patch = pipeline([*first, augd.Crop(-8, 16)], (1200, 1200), targets)(lazy, key=1)
    assert max(each.count for each in lazy.values()) < 20_000
    whole = pipeline(first, (1200, 1200), targets)(sample, key=1)
    for name, mode in zip(targets, ("wrap", "wrap", "symmetric", "constant")):
        margin = round(8 * targets[name].zoom)
        padded = np.pad(whole[name], margin, mode, **({"constant_values": 9} if name == "label" else {}))
        assert_allclose(patch[name], padded[: 2 * margin, : 2 * margin], atol=1e-5)


def test_a_wrapped_patch_beside_a_fill_of_the_minimum(server, rng):
    image = 1 + rng.random((1200, 1200), np.float32)
    targets = {"image": augd.Image(border="wrap"), "other": augd.Image(fill="min")}
    patch = pipeline([augd.Brightness(2), augd.Crop(-1, 2)], image.shape, targets)({"image": image, "other": image})
    assert (patch["image"][0, 0], patch["other"][0, 0]) == (2 * image[-1, -1], 2 * image.min())


def test_new_frames_take_each_entrys_border_and_fills():
    movie = np.arange(2 * 4 * 4 * 3, dtype=np.uint8).reshape(2, 4, 4, 3)
    targets = {"image": augd.Image(fill=(7, 8, 9), zoom=2), "other": augd.Image(border="wrap", zoom=2)}
    sample = {"image": movie, "other": movie}
    draw = augd.Pipeline([augd.Pad({"T": 4})], axes="TYXC", targets=targets).draw(sample)
    result = draw(sample)
    assert_array_equal(result["other"], movie[[1, 0, 1, 0]])
    assert_array_equal(result["image"][1:3], movie)
    assert_array_equal(result["image"][[0, 3]], np.broadcast_to([7, 8, 9], movie.shape))
    cut = augd.Pipeline([augd.Crop({"T": 1}, {"T": 1})], axes="TYXC", targets=targets).draw(sample)
    assert_array_equal(cut.invert(cut(sample))["other"], [0 * movie[0], movie[1]])
