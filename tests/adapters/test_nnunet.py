"""The nnU-Net recipe, and each of its steps beside batchgeneratorsv2's at the same parameters."""

import collections
import pickle

import numpy as np
import pytest
import torch
from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.nnunet_masking import MaskImageTransform
from batchgeneratorsv2.transforms.utils.pseudo2d import Convert2DTo3DTransform, Convert3DTo2DTransform
from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTransform
from scipy import ndimage, stats

import augd
from augd.recipes import nnunet

SHAPES = [(37, 44), (18, 21, 24)]
DRAWS = 4000


def make_sample(shape, channels=2, label_dtype=np.int16):
    """Channels with statistics of their own, and blobs of ids, among them -1 where the dtype has it."""
    rng = np.random.default_rng(0)
    image = ndimage.gaussian_filter(rng.normal(size=(channels, *shape)), (0, *[1] * len(shape)))
    image = (image / image.std() + np.arange(channels).reshape(-1, *[1] * len(shape))).astype(np.float32)
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    ids = np.array([max(np.iinfo(label_dtype).min, -1), 0, 2, 5], label_dtype)
    return {"image": image, "label": ids[np.digitize(blobs, np.quantile(blobs, [0.2, 0.5, 0.8]))][None]}


def run_theirs(transforms, sample):
    data = {"image": torch.tensor(sample["image"]), "segmentation": torch.tensor(sample["label"])}
    for transform in transforms:
        data = transform(**data)
    return {"image": data["image"].numpy(), "label": data["segmentation"].numpy()}


def run_ours(transforms, sample, **options):
    return augd.Pipeline(transforms, axes="C" + "ZYX"[1 - sample["image"].ndim :], **options)(sample, key=0)


def their_spatial(patch, degrees=None, region=None):
    """As nnU-Net sets it up. It gives the map that reads, by the axis that is turned about."""
    planes = [("YX", -1), ("ZX", 1), ("ZY", -1)] if len(patch) == 3 else [("YX", -1)] * 2
    return SpatialTransform(
        patch,
        patch_center_dist_from_border=0,
        random_crop=False,
        p_rotation=degrees is not None,
        rotation=lambda image, dim: planes[dim][1] * np.radians(degrees[planes[dim][0]]),
        p_scaling=region is not None,
        scaling=region or 1,
        p_synchronize_scaling_across_axes=1,
        border_mode_seg="constant",
        padding_value_seg=-1,
    )


def in_turn(values):
    """A parameter for them that gives these values one after another."""
    remaining = iter(values)
    return lambda *args, **kwargs: next(remaining)


def notes(pipeline, sample, key):
    return pipeline.draw(sample, key=key)._data.notes


class TestSteps:
    @pytest.mark.parametrize("shape", SHAPES)
    @pytest.mark.parametrize(
        ("ours", "theirs"),
        [
            (augd.Brightness(0.8, per="C"), MultiplicativeBrightnessTransform(0.8, False)),
            (augd.Contrast(0.8, keep_range=True, per="C"), ContrastTransform(0.8, True, False)),
            (augd.Contrast(1.25, keep_range=True, per="C"), ContrastTransform(1.25, True, False)),
            (augd.Gamma(0.7, keep_stats=True, per="C"), GammaTransform(0.7, 0, False, 1, 1)),
            (augd.Gamma(1.5, invert=True, keep_stats=True, per="C"), GammaTransform(1.5, 1, False, 1, 1)),
            (augd.LowResolution(0.53, per="C"), SimulateLowResolutionTransform(0.53, False, True, None)),
            (augd.LowResolution(0.87, per="C"), SimulateLowResolutionTransform(0.87, False, True, None)),
            (augd.ZeroWhere("label", -1, [1]), MaskImageTransform([1])),
            (augd.Relabel({-1: 0}), RemoveLabelTransform(-1, 0)),
        ],
        ids=lambda step: type(step).__name__,
    )
    def test_same_values(self, each_profile, shape, ours, theirs):
        sample = make_sample(shape)
        got, wanted = run_ours([ours], sample), run_theirs([theirs], sample)
        np.testing.assert_allclose(got["image"], wanted["image"], atol=1e-4)
        np.testing.assert_array_equal(got["label"], wanted["label"])

    @pytest.mark.parametrize("shape", SHAPES)
    @pytest.mark.parametrize("sigmas", [(0.5, 0.5, 0.5), (0.58, 0.91, 0.75), (1, 1, 1)])
    def test_blur_differs_only_in_its_tails_and_at_the_edge(self, server, shape, sigmas):
        sample, sigmas = make_sample(shape, channels=1), sigmas[-len(shape) :]
        got = run_ours([augd.Blur(dict(zip("ZYX"[-len(shape) :], sigmas)))], sample)["image"][0]
        wanted = run_theirs([GaussianBlurTransform(in_turn(sigmas))], sample)["image"][0]
        inner = (slice(4, -4),) * len(shape)
        np.testing.assert_allclose(got[inner], wanted[inner], atol=0.02)
        # At the edge, theirs does not repeat the outermost voxel.
        np.testing.assert_allclose(ndimage.gaussian_filter(sample["image"][0], sigmas), got, atol=1e-5)
        np.testing.assert_allclose(
            ndimage.gaussian_filter(sample["image"][0], sigmas, mode="mirror"), wanted, atol=0.03
        )

    def test_noise_has_one_deviation_and_is_independent_in_each_channel(self, server):
        sample = {"image": np.zeros((3, 200, 200), np.float32), "label": np.zeros((1, 200, 200), np.int16)}
        with torch.random.fork_rng():
            torch.manual_seed(0)
            wanted = run_theirs([GaussianNoiseTransform(0.05, synchronize_channels=True)], sample)["image"]
        got = run_ours([augd.Noise(0.05)], sample)["image"]
        assert stats.ks_2samp(got.ravel(), wanted.ravel()).pvalue > 1e-4
        for noise in (got, wanted):
            np.testing.assert_allclose(np.cov(noise.reshape(3, -1)) / 0.05**2, np.eye(3), atol=0.03)

    def test_a_split_range_is_drawn_as_theirs(self):
        state = np.random.get_state()
        np.random.seed(0)
        wanted = [BGContrast((0.7, 1.5))() for _ in range(2000)]
        np.random.set_state(state)
        pipeline = augd.Pipeline([augd.Gamma(augd.Split(0.7, 1.5), per="C")], axes="CYX")
        ((_, drawn),) = notes(pipeline, np.zeros((2000, 2, 2)), 0)
        assert stats.ks_2samp([row["gamma"] for row in drawn["per_C"]], wanted).pvalue > 1e-3

    @pytest.mark.parametrize(
        ("shape", "patch", "degrees"),
        [((37, 44), (31, 50), {"YX": 110}), ((18, 21, 24), (16, 17, 20), {"ZY": 25, "ZX": -10, "YX": 17})],
    )
    @pytest.mark.parametrize("region", [0.73, 1.37])
    def test_rotation_scale_and_crop(self, each_profile, shape, patch, degrees, region):
        sample = make_sample(shape)
        steps = [augd.Rotate(degrees), augd.Scale(region, inverse=True), augd.CenterCrop(patch)]
        got = run_ours(steps, sample, targets={"label": augd.Label(fill=-1, smooth=True)})
        wanted = run_theirs([their_spatial(patch, degrees, region)], sample)
        np.testing.assert_allclose(got["image"], wanted["image"], atol=1e-4)
        assert (got["label"] != wanted["label"]).mean() < 1e-3  # they sum weights in float16

    @pytest.mark.parametrize(("n", "size", "apart"), [(20, 10, 0), (21, 10, 0), (21, 11, 0), (20, 11, 1)])
    def test_a_plain_crop_is_one_voxel_lower_for_an_odd_patch_of_an_even_sample(self, n, size, apart):
        sample = {"image": np.indices((n, n), np.float32), "label": np.zeros((1, n, n), np.int16)}
        got, wanted = run_ours([augd.CenterCrop(size)], sample), run_theirs([their_spatial((size, size))], sample)
        np.testing.assert_array_equal(got["image"] + apart, wanted["image"])

    def test_a_resampled_patch_is_half_a_voxel_off_centre_where_the_margin_is_odd(self, server):
        sample = {"image": np.indices((21, 20), np.float32), "label": np.zeros((1, 21, 20), np.int16)}
        got = run_ours([augd.Scale(0.8, inverse=True), augd.CenterCrop(10)], sample)["image"]
        wanted = run_theirs([their_spatial((10, 10), region=0.8)], sample)["image"]
        np.testing.assert_allclose(wanted - got, np.broadcast_to([[[0.5 * 0.8]], [[0]]], got.shape), atol=1e-4)


def replay(drawn, sample, patch, in_plane, masked):
    """nnU-Net's transforms, in its order, with the parameters that our recipe drew."""
    by_name = collections.defaultdict(list)
    for name, values in drawn:
        by_name[name].append(values)
    degrees = next(iter(by_name["Rotate"]), None)
    region = next((1 / values["X"] for values in by_name["Scale"]), None)
    steps = [their_spatial(patch[in_plane:], degrees, region)]
    if in_plane:
        steps = [Convert3DTo2DTransform(), *steps, Convert2DTo3DTransform()]
    for values in by_name["Brightness"]:
        steps.append(MultiplicativeBrightnessTransform(in_turn(row["factor"] for row in values["per_C"]), False))
    for values in by_name["Contrast"]:
        steps.append(ContrastTransform(in_turn(row["factor"] for row in values["per_C"]), True, False))
    for values in by_name["LowResolution"]:
        sizes = {channel: row["size"] for channel, row in enumerate(values["per_C"]) if row}
        scales = in_turn(small / n for size in sizes.values() for small, n in zip(size, patch))
        steps.append(SimulateLowResolutionTransform(scales, False, False, (0,) if in_plane else None, list(sizes)))
    for invert, values in zip((1, 0), by_name["Gamma"]):
        steps.append(GammaTransform(in_turn(row["gamma"] for row in values["per_C"]), invert, False, 1, 1))
    result = run_theirs(steps, sample)
    for values in by_name["Flip"]:
        axes = ["ZYX"[-len(patch) :].index(axis) for axis in values["axes"]]
        data = {"image": torch.tensor(result["image"]), "segmentation": torch.tensor(result["label"])}
        data = MirrorTransform(axes).apply(data, axes=axes)
        result = {"image": data["image"].numpy(), "label": data["segmentation"].numpy()}
    return run_theirs([MaskImageTransform(masked), RemoveLabelTransform(-1, 0)], result)


@pytest.mark.parametrize(
    ("shape", "patch", "in_plane"),
    [((37, 45), (31, 41), False), ((19, 21, 23), (15, 19, 23), False), ((7, 33, 35), (7, 29, 31), True)],
)
@pytest.mark.parametrize("masked", [[], [1]])
def test_whole_draws_match_their_transforms_in_their_order(server, shape, patch, in_plane, masked):
    sample, pipeline, seen = make_sample(shape), nnunet(patch, masked_channels=masked), collections.Counter()
    for key in range(250):
        drawn = notes(pipeline, sample, key)
        names = [name for name, _ in drawn]
        # Noise and blur are not the same to the digit, and a lone gamma's note does not say which of the two it is.
        if {"Noise", "Blur"} & set(names) or names.count("Gamma") == 1:
            continue
        seen.update(names)
        got, wanted = pipeline(sample, key=key), replay(drawn, sample, patch, in_plane, masked)
        assert (got["label"] != wanted["label"]).mean() < 5e-3
        assert (np.abs(got["image"] - wanted["image"]) > 2e-3).mean() <= (1e-3 if masked else 0)
    assert all(seen[name] for name in ("Rotate", "Scale", "Brightness", "Contrast", "LowResolution", "Gamma", "Flip"))


def many_draws(pipeline, ndim, count=DRAWS):
    sample, drawn = make_sample((4,) * ndim), collections.defaultdict(list)
    for key in range(count):
        for name, values in notes(pipeline, sample, key):
            drawn[name].append(values)
    return drawn


def assert_chance(count, chance, trials=DRAWS):
    assert stats.binomtest(count, trials, chance).pvalue > 1e-4, f"{count / trials} is not {chance}"


def assert_uniform(values, low, high):
    assert low <= min(values) <= max(values) <= high
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-4


def assert_split(values, low, high):
    below = [value for value in values if value < 1]
    assert_chance(len(below), 0.5, len(values))
    assert_uniform(below, low, 1)
    assert_uniform([value for value in values if value >= 1], 1, high)


def test_chances_and_ranges():
    drawn = many_draws(nnunet((1000, 1000, 1000)), 3)
    rows = {name: [row for values in drawn[name] for row in values.get("per_C", ()) if row] for name in drawn}

    # Steps with a chance of a half for each of two channels do nothing a quarter of the times that they fire.
    chances = {"Rotate": 0.2, "Scale": 0.2, "Noise": 0.1, "Blur": 0.2 * 0.75, "Brightness": 0.15, "Contrast": 0.15}
    for name, chance in (chances | {"LowResolution": 0.25 * 0.75}).items():
        assert_chance(len(drawn[name]), chance)
    assert_chance(len(drawn["Gamma"]), (0.1 + 0.3) / 2, 2 * DRAWS)
    for name in ("Blur", "LowResolution"):
        assert_chance(len(rows[name]) - len(drawn[name]), 1 / 3, len(drawn[name]))
    for axis in "ZYX":
        assert_chance(sum(axis in values["axes"] for values in drawn["Flip"]), 0.5)
        assert_uniform([row[axis] for row in rows["Blur"]], 0.5, 1)
    for plane in ("ZY", "ZX", "YX"):
        assert_uniform([values[plane] for values in drawn["Rotate"]], -30, 30)
    assert_uniform([1 / values["X"] for values in drawn["Scale"]], 0.7, 1.4)
    assert_uniform([values["sigma"] for values in drawn["Noise"]], 0, 0.1)
    assert_uniform([row["size"][0] / 1000 for row in rows["LowResolution"]], 0.5, 1)
    assert_split([row["factor"] for row in rows["Brightness"]], 0.75, 1.25)
    assert_split([row["factor"] for row in rows["Contrast"]], 0.75, 1.25)
    assert_split([row["gamma"] for row in rows["Gamma"]], 0.7, 1.5)

    assert all(len(set(values.values())) == 1 for values in drawn["Scale"])
    assert all(len(set(row["size"])) == 1 for row in rows["LowResolution"])
    assert all(len(set(row.values())) == 3 for row in rows["Blur"])
    for name in ("Brightness", "Contrast", "Gamma"):
        assert all(values["per_C"][0] != values["per_C"][1] for values in drawn[name])


def test_the_inverted_gamma_is_the_first_and_the_rarer():
    gammas = [step for step in nnunet((8, 8)).transforms if isinstance(step, augd.Gamma)]
    assert [(step.invert, step.p) for step in gammas] == [(True, 0.1), (False, 0.3)]


@pytest.mark.parametrize(
    ("patch", "options", "planes", "degrees"),
    [
        ((64, 96), {}, {"YX"}, 180),
        ((97, 64), {}, {"YX"}, 15),
        ((32, 96, 64), {}, {"ZY", "ZX", "YX"}, 30),
        ((32, 64, 97), {}, {"YX"}, 180),
        ((32, 64, 97), {"in_plane_only": False}, {"ZY", "ZX", "YX"}, 30),
        ((64, 64, 64), {"in_plane_only": True}, {"YX"}, 180),
    ],
)
def test_rotation_follows_the_patch(patch, options, planes, degrees):
    drawn = many_draws(nnunet(patch, **options), len(patch), 400)
    assert {plane for values in drawn["Rotate"] for plane in values} == planes
    assert_uniform([values["YX"] for values in drawn["Rotate"]], -degrees, degrees)
    if len(patch) == 3:
        depths = {row["size"][0] for values in drawn["LowResolution"] for row in values["per_C"] if row}
        assert (depths == {patch[0]}) == ({values["Z"] for values in drawn["Scale"]} == {1}) == (len(planes) == 1)


@pytest.mark.parametrize(("mirror_axes", "mirrored"), [(None, "ZYX"), ("xz", "ZX"), ("", "")])
def test_mirror_axes(mirror_axes, mirrored):
    drawn = many_draws(nnunet((8, 8, 8), mirror_axes=mirror_axes), 3, 40)
    assert {axis for values in drawn["Flip"] for axis in values["axes"]} == set(mirrored)


def test_only_masked_channels_are_zero_beyond_the_edge(server):
    sample = {"image": np.ones((3, 10, 10), np.float32), "label": np.full((1, 10, 10), 4, np.int8)}
    results = nnunet((30, 30), masked_channels=np.array([0, 2])).batch([sample] * 60, keys=range(60))
    assert not any(result["image"][::2, result["label"][0] == 0].any() for result in results)
    assert all(result["image"][::2, result["label"][0] == 4].all() for result in results)
    assert any(result["image"][1, 0, 0] for result in results)


@pytest.mark.parametrize("label_dtype", [np.uint8, np.int8, np.int16, np.int64])
@pytest.mark.parametrize("shape", SHAPES)
def test_labels_keep_their_dtype_and_ids_and_lose_minus_one(each_profile, shape, label_dtype):
    sample, patch = make_sample(shape, label_dtype=label_dtype), (20,) * len(shape)
    sample = {"image": (100 * sample["image"]).astype(np.int16), "label": sample["label"][0]}
    for result in nnunet(patch).batch([sample] * 30, keys=range(30)):
        assert (result["image"].shape, result["image"].dtype) == ((2, *patch), np.float32)
        assert (result["label"].shape, result["label"].dtype) == (patch, label_dtype)
        assert np.isfinite(result["image"]).all()
        assert set(np.unique(result["label"])) <= {0, 2, 5}


def test_a_sample_makes_at_most_one_round_trip(server):
    sample, pipeline = make_sample(SHAPES[1]), nnunet((16, 16, 16))
    busiest = sorted(range(500), key=lambda key: len(notes(pipeline, sample, key)))[-5:]
    assert len(notes(pipeline, sample, busiest[0])) >= 7
    before = server.status()["requests"]
    for key in busiest:
        pipeline(sample, key=key)
    assert server.status()["requests"] == before + len(busiest)


def test_it_survives_pickling_and_a_file(server, tmp_path):
    sample, pipeline = make_sample(SHAPES[1]), nnunet(np.array([4, 16, 16]), masked_channels=[1], seed=3)
    pipeline.save(tmp_path / "nnunet.json")
    wanted = pipeline.batch([sample] * 20, keys=range(20))
    for copy in (pickle.loads(pickle.dumps(pipeline)), augd.Pipeline.load(tmp_path / "nnunet.json")):
        assert copy == pipeline
        np.testing.assert_equal(copy.batch([sample] * 20, keys=range(20)), wanted)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        *(({"patch_size": size}, "patch_size must be") for size in (64, (64,), (1, 2, 3, 4), (0, 8), (8.5, 8), "YX")),
        *(({"masked_channels": listed}, "masked_channels must list") for listed in (0, None, [-1], [True, False])),
        ({"masked_channels": np.array([True, False])}, "masked_channels must list"),
        ({"mirror_axes": (0, 1)}, "mirror_axes must be letters"),
        ({"mirror_axes": "Z"}, "there is no axis Z"),
        ({"in_plane_only": "no"}, "in_plane_only must be"),
        ({"timeout": 0}, "timeout must be"),
    ],
)
def test_bad_arguments_fail_at_once(arguments, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        nnunet(**{"patch_size": (8, 8)} | arguments)


@pytest.mark.parametrize(
    ("masked", "label_dtype", "complaint"), [([0], np.uint8, "cannot hold fill=-1"), ([2], np.int16, "goes past")]
)
def test_masking_refuses_a_sample_that_it_cannot_mask(masked, label_dtype, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        nnunet((8, 8), masked_channels=masked)(make_sample((9, 9), label_dtype=label_dtype))
