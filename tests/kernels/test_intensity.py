"""Every intensity step against NumPy or SciPy, on both profiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import augd
from augd._planning.effects import effect_of
from augd._samples.sample import Sample
from tests.support import oracle

pytestmark = pytest.mark.usefixtures("each_profile")


def apply(step, image, axes=None, key=0, **options):
    return augd.Pipeline([step], axes=axes or "ZYX"[-image.ndim :], **options)(image, key=key)


def gamma(x, power, invert=False):
    x = -x if invert else x
    result = ((x - x.min()) / np.ptp(x)) ** power * np.ptp(x) + x.min()
    return -result if invert else result


def with_statistics_of(x, other):
    return (x - x.mean()) / x.std() * other.std() + other.mean()


def low_resolution(x, size):
    small = x[np.ix_(*((2 * np.arange(m) + 1) * n // (2 * m) for n, m in zip(x.shape, size)))]
    return ndimage.zoom(small, np.divide(x.shape, size), order=1, mode="nearest", grid_mode=True)


ORACLES = [
    (augd.Brightness, (1.5, -20), {}, lambda x: 1.5 * x - 20),
    (augd.Contrast, (1.4,), {}, lambda x: (x - x.mean()) * 1.4 + x.mean()),
    (augd.Contrast, (1.4, True), {}, lambda x: np.clip((x - x.mean()) * 1.4 + x.mean(), x.min(), x.max())),
    (augd.Gamma, (0.7,), {}, lambda x: gamma(x, 0.7)),
    (augd.Gamma, (1.5,), {"invert": True}, lambda x: gamma(x, 1.5, True)),
    (augd.Gamma, (1.5, True, True), {}, lambda x: with_statistics_of(gamma(x, 1.5, True), x)),
    (augd.Normalize, (), {}, lambda x: (x - x.mean()) / x.std()),
    (augd.Window, (-100, 300), {}, lambda x: np.clip((x + 100) / 400, 0, 1)),
    (augd.Clip, (-100, 300), {}, lambda x: np.clip(x, -100, 300)),
    (augd.Blur, (1.3,), {}, lambda x: ndimage.gaussian_filter(x, 1.3)),
    (augd.Blur, (6,), {"axes": "X"}, lambda x: ndimage.gaussian_filter1d(x, 6, -1)),
    (augd.LowResolution, (0.6,), {}, lambda x: low_resolution(x, [max(1, round(0.6 * n)) for n in x.shape])),
]
NAMES = [f"{kind.__name__}{arguments}" for kind, arguments, _, _ in ORACLES]


@pytest.mark.parametrize(("kind", "arguments", "options", "expected"), ORACLES, ids=NAMES)
@pytest.mark.parametrize("dtype", ["float32", "int16", "float64"])
def test_steps_match_their_oracle(rng, kind, arguments, options, expected, dtype):
    for shape in [(37, 141), (1, 5), (9, 10, 11), (20, 33, 40)]:
        image = rng.normal(50, 200, shape).astype(dtype)
        result = apply(kind(*arguments, **options), image)
        assert result.dtype == ("float64" if dtype == "float64" else "float32")
        wanted = expected(image.astype(np.float64))
        assert_allclose(result, wanted, atol=2e-5 * np.abs(wanted).max())


@pytest.mark.parametrize(("kind", "arguments", "options", "expected"), ORACLES, ids=NAMES)
def test_a_constant_image_stays_finite_and_constant(kind, arguments, options, expected):
    result = apply(kind(*arguments, **options), np.full((70, 90), 0.1, np.float32))
    assert np.isfinite(result).all()
    assert np.ptp(result) == 0


@pytest.mark.parametrize(("per", "over"), [(None, None), ("C", (0, 1, 2)), ("T", (1, 2, 3)), ("TC", (1, 2))])
def test_per_takes_statistics_for_each_group(rng, per, over):
    image = rng.normal(rng.uniform(0, 99, (4, 1, 1, 3)), rng.uniform(1, 9, (4, 1, 1, 3)), (4, 20, 30, 3))
    expected = (image - image.mean(over, keepdims=True)) / image.std(over, keepdims=True)
    assert_allclose(apply(augd.Normalize(per=per), image, "TYXC"), expected, atol=1e-4)


@pytest.mark.parametrize(("per", "distinct"), [(None, 1), ("C", 3), ("T", 4), ("TC", 12)])
def test_per_draws_for_each_group_and_images_share_the_draw(per, distinct):
    ones = np.ones((4, 3, 5, 6), np.float32)
    aug = augd.Pipeline([augd.Brightness((1, 2), per=per)], axes="TCYX", targets=(augd.Image(), augd.Image()))
    first, second = aug((ones, ones))
    assert len(np.unique(first)) == distinct
    assert (np.ptp(first, axis=(2, 3)) == 0).all()
    assert_array_equal(first, second)


@pytest.mark.parametrize("kind", [augd.Blur, augd.LowResolution, augd.Noise, augd.Gamma])
def test_a_channel_that_is_passed_over_keeps_its_bits(rng, kind):
    image = rng.random((200, 6, 9), np.float32)
    untouched = (apply(kind(0.6, per="C", p_channel=0.3), image, "CYX") == image).all(axis=(1, 2))
    assert 120 < untouched.sum() < 160


def test_statistics_are_accurate_on_a_large_volume_with_a_large_offset(rng):
    image = (60000 + rng.integers(0, 4, (160, 160, 160))).astype(np.uint16)
    exact = image.astype(np.float64)
    assert_allclose(apply(augd.Normalize(), image), (exact - exact.mean()) / exact.std(), atol=2e-5)


def test_statistics_before_a_crop_are_those_of_the_whole_image(rng):
    image = rng.random((60, 70)).cumsum(axis=0)
    result = augd.Pipeline([augd.Normalize(), augd.Crop(3, 8)], axes="YX")(image)
    assert_allclose(result, ((image - image.mean()) / image.std())[3:11, 3:11], atol=1e-5)


EVERY_STEP = [
    augd.Noise(1),
    augd.ShotNoise(40),
    augd.Blur(1.5),
    augd.LowResolution(0.3),
    augd.BiasField(0.5),
    augd.Cutout(9, 6),
    augd.DropPlanes(9),
    augd.Gamma(2),
    augd.Compose([augd.Blur(1), augd.LowResolution(0.5), augd.Rotate(20), augd.Noise(1), augd.Blur(1)]),
]


@pytest.mark.parametrize("step", EVERY_STEP, ids=repr)
@pytest.mark.parametrize("border", ["constant", "reflect", "wrap"])
def test_a_patch_is_what_processing_everything_would_give(rng, step, border):
    image = rng.random((2, 30, 40, 50), np.float32)
    whole = apply(step, image, "CZYX", border=border)
    for z, y, x in [(11, 15, 23), (0, 32, 1)]:
        patch = augd.Pipeline([step, augd.Crop((z, y, x), 8)], axes="CZYX", border=border)(image, key=0)
        assert_allclose(patch, whole[:, z : z + 8, y : y + 8, x : x + 8], atol=1e-4)


@pytest.mark.parametrize(("low", "high"), [(-0.5, 1.25), (1, 1)])
def test_clip_is_numpys_bit_for_bit_on_any_value(rng, low, high):
    image = rng.normal(size=(9, 21)).astype(np.float32)
    image[0, :5] = np.nan, np.inf, -np.inf, 3e38, -3e38
    assert_array_equal(apply(augd.Clip(low, high), image), np.clip(image, low, high), strict=True)


def test_the_oracles_generator_gives_threefrys_known_answers():
    assert oracle.threefry((0, 0), 0, 0) == (0x6B200159, 0x99BA4EFE)
    assert oracle.threefry((0x13198A2E, 0x03707344), 0x243F6A88, 0x85A308D3) == (0xC4923A9C, 0x483DF7A0)


def test_noise_is_box_muller_on_the_voxels_own_counter():
    image = np.zeros((3, 5, 21), np.float32)
    draw = augd.Pipeline([augd.Noise(2)], axes="ZYX").draw(image, key=0)
    (step,) = draw._data.steps
    key = effect_of(step).key(step, Sample(image, None, "ZYX").arrays[0])
    z, y, x = np.indices(image.shape)
    first, second = (((word >> 9) + 0.5) / 2**23 for word in oracle.threefry(key, x, z * 5 + y))
    assert_allclose(draw(image), 2 * np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second), atol=1e-4)


def test_noise_is_gaussian_and_independent_between_voxels_channels_and_images():
    zeros = np.zeros((2, 300, 300), np.float32)
    aug = augd.Pipeline([augd.Noise(3)], axes="CYX", targets={"a": augd.Image(), "b": augd.Image()})
    a, b = aug({"a": zeros, "b": zeros}, key=1).values()
    assert stats.kstest(a.ravel() / 3, "norm").pvalue > 1e-3
    for other in (a[1], b[0], np.roll(a[0], 1, 0), np.roll(a[0], 1, 1)):
        assert abs(np.corrcoef(a[0].ravel(), other.ravel())[0, 1]) < 0.015


@pytest.mark.parametrize("mean", [0.2, 4, 31, 33, 500, 40000])
def test_shot_noise_is_poisson(mean):
    counts = np.rint(8 * apply(augd.ShotNoise(8), np.full((500, 500), mean / 8, np.float32)))
    values = np.unique(counts)
    observed = np.searchsorted(np.sort(counts.ravel()), values, "right") / counts.size
    assert np.abs(observed - stats.poisson.cdf(values, mean)).max() < 0.004


def test_shot_noise_leaves_darkness_and_negative_values():
    image = np.array([[0, -3.5, 0, -1000]], np.float32)
    assert_array_equal(apply(augd.ShotNoise(10), image), image)


def test_a_bias_field_is_the_exponential_of_a_cubic_of_the_given_size():
    field = np.log(apply(augd.BiasField(0.4), np.ones((17, 33, 49), np.float32)).astype(np.float64)).ravel()
    z, y, x = (axis.ravel() / 20 for axis in np.indices((17, 33, 49)))
    terms = np.array([z**i * y**j * x**k for i in range(4) for j in range(4 - i) for k in range(4 - i - j)]).T
    assert_allclose(terms @ np.linalg.lstsq(terms, field, rcond=None)[0], field, atol=1e-5)
    assert np.abs(field).max() == pytest.approx(0.4, rel=0.02)


def test_cutout_erases_whole_boxes_in_every_channel():
    ones = np.ones((2, 20, 150), np.float32)
    draw = augd.Pipeline([augd.Cutout((4, 30), 3, value=-1)], axes="CYX").draw(ones, key=0)
    expected = ones.copy()
    for y, x in draw._data.notes[0][1]["starts"]:
        expected[:, y : y + 4, x : x + 30] = -1
    assert (expected == -1).sum() >= 2 * 4 * 30
    assert_array_equal(draw(ones), expected)


def test_drop_planes_erases_that_many_whole_planes():
    result = apply(augd.DropPlanes(3, "Z"), np.ones((10, 6, 7), np.float32))
    assert sorted(result.mean(axis=(1, 2))) == [0] * 3 + [1] * 7


def test_blur_is_in_the_units_of_spacing(rng):
    image = rng.random((12, 30, 30))
    assert_allclose(
        apply(augd.Blur(2), image, spacing=(4, 1, 2)), ndimage.gaussian_filter(image, (0.5, 2, 1)), atol=1e-6
    )
    assert_allclose(
        apply(augd.Blur(2, units="voxels"), image, spacing=(4, 1, 2)), ndimage.gaussian_filter(image, 2), atol=1e-6
    )


def test_antialiasing_blurs_images_along_shrinking_axes_and_leaves_labels(rng):
    sample = {"image": rng.random((60, 20)), "label": rng.integers(0, 5, (60, 20))}
    result = augd.Pipeline([augd.Rot90(1), augd.Resize((20, 20), antialias=True)], axes="YX")(sample)
    assert_allclose(result["image"], np.rot90(ndimage.gaussian_filter1d(sample["image"], 1, 0)[1::3]), atol=1e-6)
    assert_array_equal(result["label"], np.rot90(sample["label"][1::3]))


def test_a_restoration_pair_is_written_in_one_pipeline_and_one_round_trip(rng, each_profile):
    clean = ndimage.gaussian_filter(rng.uniform(100, 900, (64, 64)), 2).astype(np.float32)
    steps = [augd.Rotate(), augd.CenterCrop(32), augd.ShotNoise(1, only=["noisy"]), augd.Normalize("noisy")]
    aug = augd.Pipeline(steps, axes="YX", targets={"noisy": augd.Image(), "clean": augd.Image()})
    before = each_profile.status()["requests"]
    pair = aug({"noisy": clean, "clean": clean}, key=3)
    assert each_profile.status()["requests"] == before + 1
    raw = augd.Pipeline(steps[:3], axes="YX", targets=aug.targets)({"noisy": clean, "clean": clean}, key=3)
    assert np.std(raw["noisy"] - raw["clean"]) == pytest.approx(np.sqrt(raw["clean"].mean()), rel=0.1)
    for name in pair:
        assert_allclose(pair[name], (raw[name] - raw["noisy"].mean()) / raw["noisy"].std(), atol=1e-4)


def test_fill_min_is_the_least_of_the_whole_image_at_each_run():
    image = np.arange(20, 120, dtype=np.int16).reshape(10, 10)[::-1]
    options = {"axes": "YX", "targets": augd.Image(fill="min")}
    for shift in (2, 2.5):
        steps = [augd.Shift(shift), augd.Crop(0, 4)]
        assert augd.Pipeline(steps, **options)(image)[0, 0] == 20
        assert augd.Pipeline([augd.Brightness(2, -100), *steps], **options)(image)[0, 0] == -60


@pytest.mark.parametrize("dtype", ["int8", "int16", "int64", "float32"])
def test_zero_where_and_relabel_act_on_the_warped_label(dtype):
    sample = {"image": np.ones((2, 3, 12), np.float32), "label": np.full((3, 12), 5, dtype)}
    steps = [
        augd.Shift(1.75, "X"),
        augd.Brightness(1, 9),
        augd.ZeroWhere("label", -1, [1]),
        augd.Relabel({-1: 0, 5: -1}),
    ]
    result = augd.Pipeline(steps, axes="CYX", targets={"label": augd.Label(fill=-1)})(sample)
    assert_array_equal(result["image"][:, 0, :3], [[9, 9.25, 10], [0, 0, 10]])
    assert_array_equal(result["label"][0], [0, 0] + [-1] * 10)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64", "float32"])
def test_relabel_of_thousands_of_ids_replaces_each_once(dtype, on_device, rng):
    scale, least = (2**33 if dtype == "int64" else 1), (0 if dtype == "uint32" else -2000)
    label = (rng.integers(least, 2000, (1500, 15)).repeat(3, axis=1) * scale).astype(dtype)
    ids = dict((rng.permutation(np.arange(least, 2000))[:1800].reshape(-1, 2) * scale).tolist())
    ids |= {new: old for old, new in ids.items()}
    steps = [*[augd.Shift(0.1)] * on_device, augd.Relabel(ids)]
    result = augd.Pipeline(steps, axes="YX")({"label": label})["label"]
    expected = np.array([ids.get(id_, id_) for id_ in label.ravel().tolist()], dtype).reshape(label.shape)
    np.testing.assert_array_equal(result, expected, strict=True)
