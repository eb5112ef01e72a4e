"""Synthesize, RandomConvolution, averaged low resolution and dropped channels, on both profiles."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import augd
from augd._transforms.convolution import layers_of
from tests.support.steps import SHAPES, apply, assert_close, drawn

pytestmark = pytest.mark.usefixtures("each_profile")


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize(
    ("mean", "share_below"),
    [
        ((2, 5), lambda x: (x - 2) / 3),
        (augd.LogUniform(1, 100), lambda x: np.log10(x) / 2),
        (augd.Split(0, 9), lambda x: np.interp(x, [0, 1, 9], [0, 0.5, 1])),
    ],
)
def test_each_id_draws_its_own_mean(dtype, mean, share_below):
    label = np.tile(np.arange(3000).astype(dtype), (3, 1))
    image, other = (apply(augd.Synthesize("label", mean, 0), {"label": label}, "YX", key)["image"] for key in (0, 1))
    assert_array_equal(image[0], image[2])
    assert stats.kstest(image[0], share_below).pvalue > 0.001
    assert max(abs(np.corrcoef(image[0, 1:], each)[0, 1]) for each in (image[0, :-1], other[0, 1:])) < 0.08


def test_each_id_has_normal_noise_of_its_own_deviation():
    label = np.arange(200, dtype=np.uint8).repeat(2500).reshape(200, 50, 50)
    image = apply(augd.Synthesize("label", (0, 9), (1, 3)), {"label": label}, "ZYX")["image"].reshape(200, -1)
    assert stats.kstest(image.std(axis=1), "uniform", (1, 2)).pvalue > 0.001
    assert abs(np.corrcoef(image.std(axis=1), image.mean(axis=1))[0, 1]) < 0.25
    assert stats.kstest(stats.zscore(image, axis=1)[:20].ravel(), "norm").pvalue > 0.001


def is_function_of(image, label):
    return len(np.unique(image)) == len(np.unique(label)) == np.unique([image.ravel(), label.ravel()], axis=1).shape[1]


@pytest.mark.parametrize("holder", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("axes", ["YX", "CZYX", "YXC", "TCYX"])
def test_the_image_is_added_and_follows_the_moved_label(axes, holder, rng):
    sizes = {"T": 3, "C": 1, "Z": 9, "Y": 20, "X": 23}
    own = axes.replace("C", "")
    sample = {"label": holder(rng.integers(1, 6, [sizes[axis] for axis in own], np.int32)), "name": "a"}
    steps = [augd.RandomCrop(8), augd.Rotate(), augd.Synthesize("label", std=0), augd.Flip(), augd.CenterCrop(6)]
    aug = augd.Pipeline(steps, axes=axes, targets={"label": augd.Label(axes=own)})
    for key in range(4):  # later ones use a kept plan
        result = aug(sample, key=key)
        assert (list(result), type(result["image"])) == (["label", "name", "image"], type(sample["label"]))
        assert result["image"].shape == tuple(sizes[axis] if axis in "TC" else 6 for axis in axes)
        assert is_function_of(np.asarray(result["image"]), np.asarray(result["label"]))
        assert_array_equal(aug.draw(sample, key=key)(sample)["image"], result["image"])
    assert list(sample) == ["label", "name"]


def test_an_image_that_is_there_is_replaced_by_chance_and_by_channel(rng):
    sample = {"image": np.full((40, 6, 7), np.nan), "label": rng.integers(0, 4, (6, 7))}
    image = apply([augd.Flip(), augd.Synthesize("label", std=0, per="C", p_channel=0.5)], sample, "CYX")["image"]
    made = image[np.isfinite(image).all(axis=(1, 2))]
    assert (image.dtype, 10 < len(made) < 30, len(np.unique(made))) == (np.float64, True, 4 * len(made))


def test_two_images_one_of_them_finer_get_their_own_contrasts(rng):
    steps = [augd.Synthesize("label", std=0), augd.Synthesize("label", std=0, into="fine"), augd.RandomCrop(5)]
    result = apply(steps, {"label": rng.integers(0, 4, (9, 9))}, "YX", targets={"fine": augd.Image(zoom=2)})
    assert is_function_of(result["fine"], result["label"].repeat(2, 0).repeat(2, 1))
    assert not set(result["fine"].ravel()) & set(result["image"].ravel())


def test_what_cannot_be_synthesized_is_refused():
    label = np.zeros((2, 4, 4), np.uint8)
    for step, sample, cause in [
        (augd.Synthesize("label", p=0), {"label": label[0]}, "give the sample that image"),
        (augd.Synthesize("label"), {"label": label}, "argmax"),
        (augd.Synthesize("label"), label, "must be a dict"),
        (augd.Synthesize("ids"), {"label": label[0]}, "must name one entry"),
        (augd.Synthesize("label", into="t2"), {}, "must be an image"),
    ]:
        with pytest.raises(augd.InvalidInput, match=cause):
            apply(step, sample, "CYX")


@pytest.mark.parametrize("size", [24, (40, 36)])
def test_synthseg_makes_scans_that_show_their_labels(size):
    shape = np.broadcast_to(size, 3 if size == 24 else 2) + 8
    label = (np.indices(shape)[-1] * 3 // shape[-1]).astype(np.int32)
    for key in range(6):
        result = augd.recipes.synthseg(size, swap=[])({"label": label}, key=key)
        image = result["image"][0]
        assert -1e-6 <= image.min() < image.max() <= 1 + 1e-6
        assert stats.f_oneway(*(image[result["label"] == id_] for id_ in range(3))).pvalue < 1e-6


def convolved(image, values, channels):
    """GIN in SciPy, for (C, *spatial)."""
    network = SimpleNamespace(channels=channels, **values | {"sizes": np.ravel(values["sizes"])})
    hidden = image.reshape(len(image), -1, *image.shape[-2:]).astype(float)
    for number, (weights, biases) in enumerate(layers_of(network, len(image), hidden.shape[1:])):
        hidden = np.maximum(hidden, hidden / 100) if number else hidden
        hidden = np.array(
            [sum(ndimage.correlate(*pair, mode="nearest") for pair in zip(hidden, own)) for own in weights]
        )
        hidden += biases[:, None, None, None]
    mixed = network.blend * hidden.reshape(image.shape) + (1 - network.blend) * image
    return mixed * np.linalg.norm(image.astype(float)) / np.linalg.norm(mixed)


@pytest.mark.parametrize("shape", [*SHAPES, (3, 129), (2, 32)])
@pytest.mark.parametrize(("layers", "channels", "dtype"), [(4, 2, "float32"), (1, 1, "uint8"), (3, 5, "float64")])
def test_a_random_convolution_is_scipys(shape, layers, channels, dtype, rng):
    step, axes = augd.RandomConvolution(layers, channels), "C" + "ZYX"[-len(shape) :]
    for key in range(3):
        image = (4 * rng.random((key + 1, *shape))).astype(dtype)
        assert_close(apply(step, image, axes, key), convolved(image, drawn(step, image, axes, key), channels), 1e-3)


def test_the_networks_weights_are_standard_normal():
    [(weights, _)] = layers_of(SimpleNamespace(seed=1, channels=1, sizes=[3]), 20, (9, 9, 9))
    assert stats.kstest(weights.ravel(), "norm").pvalue > 0.001


def test_frames_share_a_network_unless_each_has_its_own(rng):
    film = np.tile(rng.normal(size=(1, 2, 9, 20)).astype(np.float32), (12, 1, 1, 1))
    shared = apply(augd.RandomConvolution(), film, "TCYX")
    assert_allclose(shared, np.broadcast_to(apply(augd.RandomConvolution(), film[0], "CYX"), film.shape), atol=1e-5)
    own = apply(augd.RandomConvolution(per="TC", p_channel=0.6), film, "TCYX")
    assert_allclose(np.linalg.norm(own, axis=(2, 3)), np.linalg.norm(film, axis=(2, 3)), 1e-4)
    assert 4 < (own == film).all(axis=(2, 3)).sum() < 16
    assert len(np.unique(own[..., 0, 0])) > 9


def thickened(image, size):
    for axis, (n, coarse) in enumerate(zip(image.shape, size)):
        cells = np.moveaxis(image, axis, -1).repeat(coarse, -1)
        cells = cells.reshape(*cells.shape[:-1], coarse, n).mean(-1)
        positions = (np.arange(n) + 0.5) * coarse / n - 0.5
        enlarged = np.apply_along_axis(functools.partial(np.interp, positions, range(coarse)), -1, cells)
        image = np.moveaxis(enlarged, -1, axis)
    return image


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_averaged_low_resolution_is_the_mean_of_each_cell(shape, dtype, rng):
    image, step = (200 * rng.random(shape)).astype(dtype), augd.LowResolution((0.05, 1), average=True)
    for key in range(4):
        assert_close(apply(step, image, key=key), thickened(image, drawn(step, image, key=key)["size"]))


def test_averaging_passes_a_nan_only_to_its_neighbours_and_leaves_other_channels():
    image = np.ones((30, 1, 40), np.float32)
    image[..., 21] = np.nan
    result = apply(augd.LowResolution(0.25, "X", average=True, per="C", p_channel=0.5), image, "CYX")
    assert {tuple(np.flatnonzero(np.isnan(each))) for each in result} == {(21,), tuple(range(18, 26))}


def test_channels_are_dropped_evenly_and_one_is_always_kept():
    sample = {"image": np.ones((300, 4, 2, 3), np.uint8), "pair": np.ones((300, 2, 2, 3))}
    kept = apply(augd.DropPlanes(2, "C", per="T"), sample["image"], "TCYX").mean(axis=(2, 3))
    assert set(kept.sum(axis=1)) == {2}
    assert_allclose(kept.mean(axis=0), 0.5, atol=0.1)
    result = apply(augd.DropPlanes(9, "c", per="T"), sample, "TCYX", targets={"pair": augd.Image()})
    assert [set(each.mean(axis=(2, 3)).sum(axis=1)) for each in result.values()] == [{1}, {1}]
    steps = [augd.Lambda(lambda image, _: image[:1]), augd.DropPlanes(3, "C")]
    assert all(apply(steps, np.ones((4, 2, 2)), "CYX", key).all() for key in range(6))
    assert apply(augd.DropPlanes(1), np.ones((3, 4, 4)), "CYX").any(axis=(1, 2)).all()
    for arguments, axes, cause in [(["CX"], "CYX", "no other axis"), (["C"], "YX", "no axis C")]:
        with pytest.raises(augd.InvalidInput, match=cause):
            augd.Pipeline([augd.DropPlanes(1, *arguments)], axes=axes)


@pytest.mark.parametrize("zoom", [1, 0.5])
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_a_draw_keeps_a_channel_of_an_image_that_has_fewer(channels, zoom):
    film, fewer = np.ones((12, 4, 4, 4)), np.ones((12, channels, int(4 * zoom), int(4 * zoom)))
    for key in range(3):  # the third call takes a kept plan
        draw = augd.Pipeline([augd.DropPlanes(2, "C", per="T")], axes="TCYX").draw(film, key=key)
        expected = draw(film)[:, :channels, 0, 0]
        expected[~expected.any(axis=1), 0] = 1
        assert_array_equal(draw(fewer, augd.Image(zoom=zoom)).mean(axis=(2, 3)), expected)


def test_other_erasing_may_take_a_whole_image():
    assert not apply(augd.Cutout(4, 1, per="C"), np.ones((2, 4, 4)), "CYX").any()


def test_rician_noise_may_follow_a_draw_that_drops_no_channel():
    steps = [augd.DropPlanes(0, "C"), augd.Noise(1e-6), augd.RicianNoise(1e-6)]
    assert_allclose(apply(steps, np.ones((2, 4, 4)), "CYX"), 1, atol=1e-4)


def test_averaging_keeps_a_constant_exact():
    for factor in (0.03, 0.07, 0.11):
        aug = augd.Pipeline([augd.LowResolution(factor, average=True)], axes="YX")
        assert_array_equal(aug(np.full((200, 300), 3, np.float32)), 3)


@pytest.mark.parametrize(
    "step", [augd.Synthesize("label", p=0.9), augd.OneOf([augd.Synthesize("label"), augd.Blur(1)])]
)
def test_an_image_that_only_some_draws_make_is_refused_in_all(step):
    for key in range(6):
        with pytest.raises(augd.InvalidInput, match="in some draws"):
            augd.Pipeline([step], axes="YX")({"label": np.eye(4, dtype=int)}, key=key)


def test_a_draw_makes_the_image_wherever_it_meets_the_label():
    label, only_label = np.eye(4, dtype=int), augd.Lambda(lambda sample, _: {"label": sample["label"]})
    made = augd.Pipeline([only_label, augd.Synthesize("label", std=0)], axes="YX")({"label": label})
    assert is_function_of(made["image"], label)
    draw = augd.Pipeline([augd.Flip("X", 1), augd.Synthesize("label")], axes="YX").draw({"label": label})
    assert draw({"mask": label}).keys() == {"mask"}


def test_channels_that_are_not_replaced_stay_whatever_was_drawn_before():
    aug = augd.Pipeline([augd.Synthesize("label", per="C", p_channel=0.7)], axes="CYX")
    sample = {"image": np.full((2, 8, 8), 100, np.float32), "label": np.zeros((8, 8), np.uint8)}
    means = np.array([aug(sample, key=key)["image"].mean((1, 2)) for key in range(60)])
    assert np.all((means == 100) | ((means != 0) & (means < 2)))
    assert 20 < np.sum(means == 100) < 55


def test_a_channel_that_gets_no_network_keeps_its_nan_to_itself(rng):
    image = rng.random((3, 12, 12), np.float32)
    image[:, 5, 5] = np.nan
    aug = augd.Pipeline([augd.RandomConvolution(per="C", p_channel=0.5)], axes="CYX")
    left_alone = 0
    for key in range(12):
        for channel, before in zip(aug(image, key=key), image):
            if channel[0, 0] == before[0, 0]:
                np.testing.assert_array_equal(channel, before)
                left_alone += 1
    assert left_alone > 8


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "steps",
    [[augd.ZeroWhere("label", 0)], [augd.Synthesize("label")], [augd.Rotate(20), augd.Relabel({0: 5})]],
    ids=str,
)
def test_minus_0_is_the_id_0(steps, dtype, rng):
    label = rng.uniform(-0.4, 1, (24, 24)).round().astype(dtype)
    assert np.signbit(label).any()
    aug = augd.Pipeline(steps, axes="YX", targets={"label": augd.Label(smooth=True)})
    found, expected = (aug({"image": np.ones((24, 24)), "label": ids}, key=1) for ids in (label, np.abs(label)))
    np.testing.assert_equal(found, expected)
