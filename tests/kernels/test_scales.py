"""Values stay right on whatever scale they come, or are put."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import augd

pytestmark = pytest.mark.usefixtures("each_profile")


def apply(steps, image, axes="YX", **target):
    return augd.Pipeline(steps, axes=axes, targets=augd.Image(**target))(image, key=1)


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize(
    "steps", [[augd.Resize(128)], [augd.Resize(256), augd.Resize(128)], [augd.Resample(4)]], ids=str
)
def test_thin_lines_keep_their_mean_when_an_image_shrinks(first, steps):
    lines = np.zeros((512, 512), np.float32)
    lines[:, first::4] = 1
    result = augd.Pipeline(steps, axes="YX", spacing=1)({"image": lines, "label": lines})
    assert result["image"].mean() == pytest.approx(0.25, rel=0.07)
    assert set(np.unique(result["label"])) <= {0, 1}


def test_only_an_axis_that_shrinks_by_more_than_two_is_antialiased(rng):
    image = rng.random((64, 90), np.float32)
    assert_array_equal(apply([augd.Resize((32, 50))], image), apply([augd.Resize((32, 50), False)], image))
    apart = [augd.Resize({"Y": 32}, False), augd.Resize({"X": 20}, True)]
    assert_allclose(apply([augd.Resize((32, 20))], image), apply(apart, image), atol=1e-6)
    assert_allclose(apply([augd.Rot90(1), augd.Resize((20, 32))], image), np.rot90(apply(apart, image)), atol=1e-6)


RESCALINGS = [
    [augd.Window(-1000, 400)],
    [augd.Window((-200, -100), 300, to=(0, 255), per="C")],
    [augd.Normalize(per="C")],
    [augd.Normalize(mean=(40, 0), std=300)],
    [augd.Rescale((0, 99), per="C")],
    [augd.Brightness(1 / 1000)],
    [augd.Window(-1000, 400), augd.Normalize()],
    [augd.Window(-1000, 400), augd.Brightness(255)],
    [augd.Window(-1000, 400), augd.Brightness(2, -1)],
    [augd.Clip(-100, 200), augd.Normalize()],
    [augd.Clip(-100, 200)],
    [augd.Window(-1000, 400), augd.Clip(-1e9, 0.9)],
]


@pytest.mark.parametrize("steps", RESCALINGS, ids=str)
@pytest.mark.parametrize("move", [augd.Crop(-4, 30), augd.Shift(3.5)], ids=str)
def test_a_fill_on_the_inputs_scale_is_rescaled_as_the_same_value_in_the_image_is(rng, steps, move):
    ct = rng.integers(-900, 900, (2, 24, 24)).astype(np.int16)
    ct[1] //= 3
    ct[:, 5, 5] = -1000
    air = apply(steps, ct, "CYX")[:, 5, 5]
    assert_allclose(apply([*steps, move], ct, "CYX", fill=-1000)[:, 0, 0], air, atol=1e-5)
    assert_allclose(apply([*steps, move], ct, "CYX", fill=(-1000, -1000.001))[:, 0, 0], air, atol=1e-3)


@pytest.mark.parametrize("fill", [0, 1, -1, np.nan])
def test_a_fill_that_suits_the_new_scale_is_used_as_it_is(fill):
    assert_array_equal(apply([augd.Window(-1000, 400), augd.Pad(4)], np.zeros((2, 2)), fill=fill)[0, 0], fill)


@pytest.mark.parametrize(("fill", "clipped"), [(-1000, -1000), (400, 400), (-2000, -1000)])
def test_clipping_keeps_the_scale_so_a_fill_may_pad_on_both_sides_of_it(fill, clipped):
    result = apply([augd.Pad(4), augd.Clip(-1000, 400), augd.Pad(6)], np.zeros((2, 2)), fill=fill)
    assert result.diagonal()[:3].tolist() == [clipped, clipped, 0]


@pytest.mark.parametrize(
    ("steps", "fill"),
    [
        ([augd.Clip(-1000, 400), augd.Brightness(1, 1000), augd.Clip(0, 1400)], 1000),
        ([augd.Window(-1000, 400), augd.Brightness(5), augd.Clip(0, 5)], 5),
    ],
)
def test_a_fill_that_suits_a_moved_scale_is_used_as_it_is(steps, fill):
    assert apply([*steps, augd.Pad(4)], np.zeros((2, 2)), fill=fill)[0, 0] == fill


def test_a_fill_that_would_pad_on_two_scales_must_be_on_the_first():
    steps = [augd.Pad(4), augd.Window(0, 400), augd.Pad(6)]
    assert apply(steps, np.zeros((2, 2)), fill=100)[[0, 1], [0, 1]].tolist() == [0.25, 0.25]
    with pytest.raises(augd.InvalidInput, match="both before and after it is rescaled"):
        apply(steps, np.zeros((2, 2)), fill=1)
    assert apply([augd.Resize(4), *steps[1:]], np.zeros((2, 2)), fill=1)[0, 0] == 1
    assert apply([augd.Window(0, 400), augd.Brightness(255), augd.Pad(4)], np.zeros((2, 2)), fill=255)[0, 0] == 255


@pytest.mark.parametrize(
    "steps", [[augd.Window(-1000, 400), augd.Lambda(lambda ct, rng: ct)], [augd.Lambda(lambda ct, rng: ct / 1400)]]
)
def test_a_lost_fill_is_refused_after_samples_that_did_not_show_it(steps):
    aug = augd.Pipeline([*steps, augd.RandomCrop(8)], axes="YX", targets=augd.Image(fill=-1000))
    aug.batch([np.full((9, 9), 900.0)] * 3)
    with pytest.raises(augd.InvalidInput, match="on its input's scale"):
        aug(np.full((6, 6), 900.0))


def test_a_few_bright_pixels_decide_a_dark_pictures_white():
    picture = np.zeros((512, 512, 3), np.uint8)
    picture[3:6, 3:6] = 200, 40, 40
    expected = apply([augd.Stain(0.2, 0.2)], picture, "YXC")
    assert_allclose(apply([augd.Stain(0.2, 0.2)], np.float32(picture), "YXC"), expected, atol=1e-3)
    assert_allclose(apply([augd.Stain(0.2, 0.2)], picture * np.uint16(257), "YXC") / 257, expected, atol=0.01)


def test_shrinking_by_thousands_is_antialiased_as_far_as_a_blur_reaches():
    assert_allclose(apply([augd.Resize((2, 2))], np.ones((2, 4100), np.float32)), 1, 1e-4)


@pytest.mark.parametrize(
    "pause", [augd.Lambda(lambda image, rng: image), augd.Crop({"T": 1}, {"T": 2})], ids=["Lambda", "T"]
)
def test_a_fill_that_cannot_follow_is_refused_where_it_would_show(pause):
    ct, steps = np.zeros((3, 4, 4), np.int16), [augd.Window(-1000, 400), augd.Noise(0.01), pause]
    assert apply([*steps, augd.CenterCrop(2)], ct, "TYX", fill=-1000).min() > 0
    for beyond in (augd.Pad(6), augd.Rotate(20), augd.Pad({"T": 5})):
        with pytest.raises(augd.InvalidInput, match="fill=-1000, which is on its input's scale"):
            apply([*steps, beyond], ct, "TYX", fill=-1000)


def test_a_fill_follows_a_window_across_a_crop_along_t():
    steps = [augd.Window(-1000, 400, to=(1, 2)), augd.Crop({"T": 1}, {"T": 2}), augd.Pad(6)]
    assert apply(steps, np.zeros((3, 4, 4), np.int16), "TYX", fill=-1000)[0, 0, 0] == pytest.approx(1)


@pytest.mark.parametrize("step", [augd.Stain(0.2, 0.1), augd.Color((0.1, 0.2), 1.8)], ids=repr)
def test_an_8_bit_picture_has_the_same_colours_in_any_dtype(rng, step):
    picture = rng.integers(256, size=(20, 20, 3), dtype=np.uint8)
    expected = apply([step], picture, "YXC")
    for dtype in (np.int64, np.int32, np.int16, np.uint16, np.float32, np.float64):
        assert_allclose(apply([step], picture.astype(dtype), "YXC"), expected, atol=1e-3)
    assert_allclose(255 * apply([step], picture / 255, "YXC"), expected, atol=0.01)
    assert_allclose(apply([step], picture * np.uint16(257), "YXC") / 257, expected, atol=0.01)
    for unknown in (picture * np.int32(16), picture * 16.0, picture / 50 - 2):
        with pytest.raises(augd.InvalidInput, match="white is unknown"):
            apply([step], unknown, "YXC")


def test_rician_noise_does_not_fold_a_normalised_image(rng):
    image = rng.random((150, 150), np.float32)
    clean = apply([augd.Normalize()], image)
    noise = apply([augd.Normalize(), augd.RicianNoise(0.01)], image) - clean
    assert np.abs(noise).max() < 0.06
    assert stats.kstest(noise[clean < 0], stats.norm(0, 0.01).cdf).pvalue > 0.001


def with_more(sample, rng):
    return {"image": np.repeat(sample["image"], 5, axis=0), "copy": sample["image"].copy(), "label": sample["label"]}


def test_steps_after_a_lambda_draw_for_the_images_that_it_made():
    sample = {"image": np.ones((1, 2, 2), np.float32), "label": np.eye(2, dtype=np.uint8)}
    steps = [augd.Brightness((1, 2), per="C"), augd.Brightness(-1, only="copy"), augd.ZeroWhere("label", 0, [3])]
    aug = augd.Pipeline([augd.Lambda(with_more), *steps], axes="CYX", targets={"copy": augd.Image()})
    result = aug(sample, key=1)
    assert len(set(result["image"][:, 0, 0].tolist())) == 5
    assert (result["image"][:, 0, 1] == 0).tolist() == [False, False, False, True, False]
    assert_array_equal(result["copy"][0], -result["image"][0])
    assert_array_equal(pickle.loads(pickle.dumps(aug.draw(sample, key=1)))(sample)["image"], result["image"])
    with pytest.raises(augd.InvalidInput, match="only='cpoy' names no entry"):
        augd.Pipeline([augd.Lambda(with_more), augd.Noise(1, only="cpoy")], axes="CYX", targets=aug.targets)(sample)


def test_a_lambda_that_changes_an_entry_in_place_leaves_the_input_alone():
    def damp(sample, rng):
        sample["weights"] *= 0.9
        return sample

    sample = {"image": np.ones((2, 2)), "weights": np.ones(3)}
    aug = augd.Pipeline([augd.Lambda(damp)], axes="YX")
    assert [aug(sample)["weights"][0] for _ in range(2)] == [0.9, 0.9]


@pytest.mark.parametrize(
    ("before", "offset", "folds"),
    [
        ([], 0, True),
        ([augd.Rescale()], 0, True),
        ([augd.Brightness(2)], 0, True),
        ([augd.Contrast((0.9, 1))], 0, True),
        ([augd.Contrast((0.5, 1.001))], 0, False),
        ([], -1, False),
        ([augd.Normalize()], 0, False),
        ([augd.Normalize(mean=1, std=1)], 0, False),
        ([augd.Normalize(nonzero=True)], 0, False),
        ([augd.Rescale(to=(-1, 3))], 0, False),
        ([augd.Brightness(1, -1)], 0, False),
        ([augd.Window(1, 4, clip=False)], 0, False),
        ([augd.Cutout(1, 2, value=-1)], 0, False),
        ([augd.Lambda(lambda image, rng: image - 1)], 0, False),
    ],
)
def test_rician_noise_folds_the_ringing_of_a_magnitude_image_alone(before, offset, folds):
    image = np.pad(np.full((8, 8), 5, np.float32), 12) + offset
    image[12] += 3
    rung = apply([*before, augd.Gibbs(0.5)], image)
    assert rung.min() < -0.01
    noisy = apply([*before, augd.Gibbs(0.5), augd.RicianNoise(1e-5)], image)
    assert_allclose(noisy, np.abs(rung) if folds else rung, atol=1e-3)


@pytest.mark.parametrize("before", [augd.Blur(1), augd.Noise(1e-6)], ids=repr)
def test_rician_noise_keeps_the_sign_of_a_fill_and_of_a_single_voxel(before):
    image, noise = np.full((300, 300), 0.5, np.float32), augd.RicianNoise(1e-5)
    assert apply([before, augd.Pad(310), noise], image, fill=-1)[0, 0] == pytest.approx(-1, abs=1e-3)
    image[101, 103] = -100
    assert_allclose(apply([before, noise], image), apply([before], image), atol=1e-3)


def test_rician_noise_reads_little_of_a_lazy_volume():
    read = []

    class Lazy:
        shape, dtype = (200, 200, 200), np.dtype("float32")

        def __getitem__(self, index):
            read.append(np.broadcast_to(np.float32(1), self.shape)[index])
            return read[-1]

    assert_allclose(apply([augd.RandomCrop(16), augd.Noise(1e-5), augd.RicianNoise(1e-5)], Lazy(), "ZYX"), 1, 1e-3)
    assert sum(part.size for part in read) < 30_000
    read.clear()
    apply([augd.RandomCrop(50), augd.Noise(1e-5), augd.RicianNoise(1e-5)], Lazy(), "ZYX")
    assert [part.size for part in read].count(50**3) == 1


@pytest.mark.parametrize("factor", [1.2, 1.3])
def test_a_jitter_does_not_decide_whether_a_fill_is_rescaled(factor):
    steps = [augd.Window(0, 10), augd.Brightness((factor, factor + 1e-7)), augd.Pad(4)]
    assert apply(steps, np.zeros((2, 2)), fill=2.5)[0, 0] == pytest.approx(0.25 * factor)


@pytest.mark.parametrize("side", [64, 170])
def test_rician_noise_keeps_the_signs_of_a_lazy_volume(side):
    volume = np.ones((side,) * 3, np.float32)
    volume[:20, -20:] = -100

    class Lazy:
        shape, dtype, __getitem__ = volume.shape, volume.dtype, volume.__getitem__

    assert_allclose(apply([augd.Noise(1e-5), augd.RicianNoise(1e-5)], Lazy(), "ZYX")[0, -1], -100, atol=1e-2)


@pytest.mark.parametrize("crop_first", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_rician_noise_takes_a_large_lazy_volume_as_it_does_in_memory(dtype, crop_first):
    volume, read = np.zeros((170,) * 3, dtype), []

    class Lazy:
        shape, dtype = volume.shape, volume.dtype

        def __getitem__(self, index):
            read.append(volume[index].size)
            return volume[index]

    crop, noise = [augd.Crop((0, 150, 0), 16)], [augd.Noise(1), augd.RicianNoise(0.1)]
    steps = crop + noise if crop_first else noise + crop
    aug = augd.Pipeline(steps, axes="ZYX")
    for corner in (0, 0, 0, -100):  # a kept plan must not decide for a later sample
        volume[:8, 150:160] = corner
        read.clear()
        found = aug(Lazy(), key=1)
        assert_allclose(found, aug(volume, key=1), atol=1e-5)
        assert found.min() < -99 if corner else found.min() >= 0
        assert sum(read) < 30_000


@pytest.mark.parametrize(
    ("steps", "fill", "expected"),
    [
        ([augd.Window(-1000, 400)], -1000, [0, 0]),
        ([augd.Window(-2000, 0, to=(-1, 3))], (-1000, -500), [1, 2]),
        ([augd.Normalize(mean=(0, -500), std=100)], -1000, [-10, -5]),
        ([augd.Clip(-200, 300), augd.Window(-200, 300, clip=False, to=(1, 2))], -1000, [1, 1]),
        ([augd.Window(-1000, 400)], -1, [-1, -1]),
        ([augd.Window(-1000, 400, only=["other"])], -1000, [-1000, -1000]),
        ([augd.Noise(1)], -1000, [-1000, -1000]),
    ],
    ids=str,
)
def test_an_inverted_image_is_padded_on_its_own_scale(steps, fill, expected):
    targets = {"image": augd.Image(fill=fill), "other": augd.Image(), "label": augd.Label(fill=255)}
    scan = np.full((2, 8, 8), 100, np.int16)
    sample = {"image": scan, "other": scan, "label": np.ones((8, 8), np.uint8)}
    draw = augd.Pipeline([augd.CenterCrop(4), *steps], axes="CYX", targets=targets).draw(sample)
    result = draw(sample)
    back = draw.invert(result)
    assert_allclose(back["image"][:, 0, 0], expected, atol=1e-5)
    assert_array_equal(back["image"][:, 2:6, 2:6], result["image"])
    assert back["label"][0, 0] == 255


def test_a_fill_on_a_measured_scale_is_refused_only_where_an_inverse_would_show_it():
    sample, targets = {"image": np.arange(64.0).reshape(8, 8)}, {"image": augd.Image(fill=-1000)}
    flip, crop = (
        augd.Pipeline([augd.Normalize(), step], axes="YX", targets=targets).draw(sample)
        for step in (augd.Flip(p=1), augd.CenterCrop(4))
    )
    assert flip.invert(flip(sample))["image"].argmin() == 0
    with pytest.raises(augd.InvalidInput, match="give `invert` a target"):
        crop.invert(crop(sample))
    assert crop.invert(crop(sample), {"image": augd.Image(fill=-3)})["image"][0, 0] == -3


@pytest.mark.parametrize("key", range(6))
def test_no_draw_of_a_jitter_decides_the_scale_of_a_fill(key):
    steps = [augd.Window(0, 10), augd.Brightness((0.5, 2)), augd.Clip(0, 5), augd.Pad(3), augd.Crop(1, 2)]
    sample = {"image": np.full((2, 2), 2.5, np.float32)}
    draw = augd.Pipeline(steps, axes="YX", targets={"image": augd.Image(fill=2.5)}).draw(sample, key=key)
    result = draw(sample)
    assert_allclose([result["image"], draw.invert(result)["image"]], result["image"].min(), rtol=1e-6)


def test_a_fill_that_suits_a_constant_brightness_stays():
    padded = apply([augd.Window(-1000, 400), augd.Brightness(4, offset=-2), augd.Pad(3)], np.zeros((1, 1)), fill=-2)
    assert padded[0, 0] == -2


def test_an_inverse_that_shows_no_fill_needs_none():
    steps, image = [augd.Normalize(mean=(1, 2, 3), std=1), augd.Flip(p=1)], np.ones((3, 4, 4), np.uint8)
    draw = augd.Pipeline(steps, axes="CYX", targets={"image": augd.Image(fill=255)}).draw({"image": image})
    assert_array_equal(draw.invert({"image": np.ones((5, 4, 4), np.float32)})["image"], np.ones((5, 4, 4)))
    steps, targets = [augd.Window(-1000, 400, to=(0, 255)), augd.CenterCrop(2)], augd.Image(fill=-500, dtype="int16")
    draw = augd.Pipeline(steps, axes="CYX", targets={"image": targets}).draw({"image": image})
    assert draw.invert(draw({"image": image}))["image"][0, 0, 0] == 91


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        *((augd.Resize(to), (side, side)) for side, to in [(512, 224), (1024, 224), (1000, 50), (300, 128), (2000, 9)]),
        (augd.Resize((9, 10, 11)), (40, 50, 60)),
        (augd.Compose([augd.Rotate(20), augd.Resize(20)]), (400, 400)),
        *((step, (side, side)) for side in (64, 77, 300, 1000) for step in (augd.Gibbs(0.6), augd.Ghosting(4, 0.7))),
        (augd.Gibbs(0.3), (30, 45, 60)),
        (augd.Ghosting(7, 1, axes="X"), (2, 4095)),
        (augd.Motion(5, 3), (64, 300)),
        (augd.Blur(3), (90, 100)),
        (augd.Blur(20), (90, 100)),
        (augd.Sharpen(1, 2), (90, 100)),
        (augd.LowResolution(0.37), (90, 100)),
        (augd.LowResolution(0.37, average=True), (90, 100)),
        (augd.Elastic(3), (90, 100)),
    ],
    ids=str,
)
@pytest.mark.parametrize("value", [np.uint8(255), np.int16(-1000), np.float32(0.7)], ids=str)
def test_a_blank_image_is_not_normalized_into_noise(step, shape, value):
    for interpolation in ("linear", "cubic"):
        blank, axes = np.full(shape, value), "ZYX"[-len(shape) :]
        assert not apply([step, augd.Normalize()], blank, axes, border="reflect", interpolation=interpolation).any()


@pytest.mark.parametrize(
    ("steps", "fill", "padding"),
    [
        ([augd.Brightness(offset=1024)], -1000, 24),
        ([augd.Clip(-1000, 400), augd.Brightness(offset=1000)], -1000, 0),
        ([augd.Clip(0, 1000), augd.Brightness(0.2)], 1000, 200),
        ([augd.Brightness(1 / 100)], -1000, -10),
        ([augd.Brightness(1 / 64, -2)], 256, 2),
        ([augd.Brightness(-1, 255)], 255, 0),
        ([augd.Brightness(100)], 255, 25500),
        ([augd.Brightness(1 / 64, -2)], -2, -2),
        ([augd.Brightness(2, -1)], -1, -1),
        ([augd.Brightness(255)], 255, 255),
        ([augd.Brightness(255)], -200, -51000),
        ([augd.Window(-160, 240), augd.Brightness(255)], -160, 0),
        ([augd.Clip(-1000, 400), augd.Brightness(1.5), augd.Clip(-1500, 600), augd.Window(-1500, 600)], -1000, 0),
        ([augd.Brightness(1 / 255), augd.Clip(0, 1)], 10, 10 / 255),
        ([augd.Window(-1000, 400), augd.Brightness(4095)], -1000, 0),
        ([augd.Window(-200, 400), augd.Brightness(255)], 400, 255),
        ([augd.Window(0, 1, to=(0, 255)), augd.Brightness(0.5)], 200, 100),
        ([augd.Window(0, 1, to=(0, 255)), augd.Brightness(offset=-128)], 200, 72),
        ([augd.Window(0, 255, to=(0, 255)), augd.Brightness(0.2)], 255, 51),
        ([augd.Window(-1000, 400, to=(0, 255)), augd.Brightness(0.9)], 255, 255),
    ],
    ids=str,
)
def test_a_fill_follows_a_constant_brightness_unless_it_suits_the_new_scale(steps, fill, padding):
    assert apply([*steps, augd.Pad(4)], np.zeros((2, 2), np.int16), fill=fill)[0, 0] == pytest.approx(padding)


@pytest.mark.parametrize(
    "step",
    [
        augd.Normalize(mask="mask"),
        augd.Normalize(mask="mask", mean=0.5, std=0.1),
        augd.BrightnessGradient(-2, 30),
        augd.Contrast(3),
    ],
    ids=repr,
)
def test_rician_noise_keeps_the_signs_that_a_step_is_meant_to_give(step, rng):
    sample = {"image": rng.random((32, 32), np.float32), "mask": np.ones((32, 32), np.uint8)}
    clean = augd.Pipeline([step], axes="YX")(sample, key=1)["image"]
    noisy = augd.Pipeline([step, augd.Noise(1e-5), augd.RicianNoise(1e-5)], axes="YX")(sample, key=1)["image"]
    assert clean.min() < -0.5
    assert_allclose(noisy, clean, atol=1e-3)


@pytest.mark.parametrize("before", [[], [augd.Normalize(only=["other"])]], ids=["signed", "normalized"])
def test_rician_noise_judges_each_image_by_itself(before):
    image, steps = np.pad(np.full((8, 8), 5, np.float32), 12), [augd.Gibbs(0.5), augd.RicianNoise(0.01)]
    both = augd.Pipeline([*before, *steps], axes="YX", targets={"other": augd.Image()})
    result = both({"image": image, "other": image if before else image - 1}, key=1)
    assert result["image"].min() >= 0 > result["other"].min() + 0.1
    assert_array_equal(result["image"], augd.Pipeline(steps, axes="YX")({"image": image}, key=1)["image"])


def test_a_draw_of_rician_noise_for_unlike_images_serves_any_other():
    image = np.full((40, 40), 50, np.float32)
    aug = augd.Pipeline([augd.Noise(1e-3), augd.RicianNoise(1)], axes="YX", targets={"other": augd.Image()})
    draw = pickle.loads(pickle.dumps(aug.draw({"image": image, "other": -image}, key=1)))
    assert draw(image, augd.Image()).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("length", [512, 2049, 4095])
def test_ghosts_of_a_faint_signal_on_a_large_offset_are_kept(length, rng):
    faint, step = rng.normal(0, 3, (2, length)).round(), augd.Ghosting(4, 0.7, axes="X")
    assert_allclose(apply([step], np.float32(faint + 30000)) - 30000, apply([step], np.float32(faint)), atol=0.1)


@pytest.mark.parametrize("place", [0, 32])
def test_one_huge_voxel_leaves_the_others_of_its_line_precise(place, rng):
    line, step = rng.random((1, 64), np.float32), augd.Ghosting(4, 0.7, axes="X")
    spike = np.float32(65535) * (np.arange(64) == place)[None]
    assert np.median(np.abs(apply([step], line + spike) - apply([step], spike) - apply([step], line))) < 1e-3


def test_a_fill_that_would_show_on_both_sides_of_a_large_brightness_is_refused():
    with pytest.raises(augd.InvalidInput, match="both before and after"):
        apply([augd.Pad(4), augd.Brightness(255), augd.Pad(6)], np.zeros((2, 2), np.float32), fill=255)


def test_an_inverse_has_the_fill_that_a_stretched_scale_gave():
    steps = [augd.Window(0, 1, to=(0, 255)), augd.Brightness(0.5), augd.CenterCrop(2)]
    sample = {"image": np.zeros((4, 4), np.float32)}
    draw = augd.Pipeline(steps, axes="YX", targets={"image": augd.Image(fill=200)}).draw(sample)
    assert draw.invert(draw(sample))["image"][0, 0] == 100
