"""The preview's fill, report and window, against SciPy, NumPy and closed forms."""

import nibabel
import numpy as np
import pytest
from scipy import ndimage

import augd
from augd_cli.preview.survey import percent, report
from tests.cli.preview_support import findings
from tests.support.servers import ROOT

pytestmark = pytest.mark.usefixtures("in_empty_folder", "server")
BLANK = np.zeros((40, 50), np.float32)  # equal to the fill, so that values cannot give the answer
CHEST = ROOT / "examples/data/chest-ct.nii.gz"


def fill_of(steps, image=BLANK, **settings):
    return findings(image, None, augd.Pipeline(steps, axes="YX", **settings)).views[1].planes[0].fill


def rotated(array, degrees):
    return ndimage.rotate(array, degrees, reshape=False, order=0, mode="grid-constant")


@pytest.mark.parametrize("border", ["constant", "reflect", "wrap"])
def test_fill_of_several_runs_pads_and_crops(border):
    steps = [augd.Rotate(31), augd.Blur(1, p=0), augd.Rotate(-31), augd.Pad(60), augd.Crop((-3, 20), (50, 45))]
    data = np.pad(rotated(rotated(np.ones(BLANK.shape), 31), -31), ((10 + 3, 10), (5, 5 + 5)))[:50, 20:65]
    np.testing.assert_array_equal(fill_of(steps, border=border), data == 0)


def test_a_crop_inside_a_run_hides_no_data_but_pad_does():
    assert not fill_of([augd.CenterCrop(10), augd.Rotate(45)]).any()
    assert not fill_of([augd.CenterCrop(10), augd.CenterCrop(20)]).any()
    assert fill_of([augd.CenterCrop(10), augd.Pad(20)]).sum() == 300
    assert not fill_of([augd.Resize((97, 33), antialias=True)]).any()


def test_fill_is_found_on_a_zoomed_images_own_grid():
    fill = fill_of([augd.Shift({"X": 1.25})], targets=augd.Image(zoom=(2, 5)))
    np.testing.assert_array_equal(fill, np.broadcast_to(np.arange(50) < 6, BLANK.shape))


def test_fill_under_a_field_is_where_it_reads_outside(rng):
    field = ndimage.gaussian_filter(rng.normal(0, 60, (2, *BLANK.shape)), (0, 5, 5)).astype(np.float32)
    read = ndimage.map_coordinates(np.ones(BLANK.shape), np.indices(BLANK.shape) + field, order=0, mode="grid-constant")
    assert 50 < (read == 0).sum() < 1000
    np.testing.assert_array_equal(fill_of([augd.Deform(field)]), read == 0)


@pytest.mark.parametrize("border", ["constant", "reflect"])
def test_the_report_agrees_with_scipy_on_every_draw(border):
    label = np.zeros((12, 40, 50), np.uint8)
    label[2:5, 3:9, 4:12], label[8:11, 30:36, 40:44], label[6, 20, 25] = 1, 2, 7
    steps = [augd.RandomCrop((6, 16, 16)), augd.Rotate((-40, 40)), augd.Shift((-5, 5)), augd.Normalize()]
    targets = {"label": augd.Label(fill=255 * (border == "constant"))}
    pipeline = augd.Pipeline(steps, axes="ZYX", targets=targets, border=border, seed=3)
    found = findings(np.zeros(label.shape, np.float32), label, pipeline, report_draws=60).survey
    fills, patches = [], []
    for key in range(60):
        back = np.linalg.inv(pipeline.draw({"image": label}, key=key).matrix)
        usual = {"output_shape": (6, 16, 16), "order": 0}
        fills.append(1 - ndimage.affine_transform(np.ones(label.shape), back, mode="grid-constant", **usual).mean())
        patches.append(ndimage.affine_transform(label, back, mode=border.replace("const", "grid-const"), **usual))
    one_voxel = 1.01 / patches[0].size  # A position within float32's error of a half may round either way.
    np.testing.assert_allclose(found.fill, fills, atol=one_voxel)
    np.testing.assert_allclose(found.foreground, [(patch > 0).mean() for patch in patches], atol=one_voxel)
    assert found.patches_by_id == {id_: sum((patch == id_).any() for patch in patches) for id_ in (1, 2, 7)}
    assert 0 < found.patches_by_id[7] < 60
    assert f"key {np.argmax(fills)} has the most" in report(found, 9)[1]


def test_the_share_of_patches_with_an_object_is_the_chance_of_meeting_it():
    label = np.zeros((64, 64), np.uint8)
    label[28:34, 28:34] = 9
    uniform = findings(label, label, augd.Pipeline([augd.RandomCrop(16)], axes="YX"), report_draws=None).survey
    assert len(uniform.fill) == 200
    assert uniform.patches_by_id[9] / 200 == pytest.approx(((16 + 6 - 1) / (64 - 16 + 1)) ** 2, abs=0.08)
    assert report(uniform, 9)[1] == "  Fill: none in any patch."


def test_the_report_names_the_ids_that_patches_miss():
    label = np.zeros((20, 20), np.uint8)
    label[0, :5], label[10, 10] = [1, 2, 3, 4, 5], 6
    pipeline = augd.Pipeline([augd.Relabel({5: 0}), augd.Crop((0, 2), 10)], axes="YX")
    found = findings(label, label, pipeline, report_draws=2).survey
    assert report(found, 9)[3] == "  Patches with each id: 1=0%, 2=0%, 3=100%, 4=100%, 6=0%"
    assert report(found, 3)[3] == "  Patches with the 3 rarest of 5 ids: 1=0%, 2=0%, 6=0%"


@pytest.mark.parametrize("label", [augd.Label(fill=255, smooth=True), augd.Label(fill=255, zoom=0.5)])
def test_a_labels_fill_is_never_foreground(label):
    pipeline = augd.Pipeline([augd.Rotate(), augd.Scale((0.5, 0.9))], axes="YX", targets={"label": label})
    found = findings(BLANK, BLANK, pipeline, report_draws=20)
    assert (found.views[1].planes[0].label == 255).any()
    assert not found.survey.foreground.any()


def test_only_none_and_all_are_round():
    assert list(map(percent, [0, 1e-6, 0.5, 0.123, 1 - 1e-6, 1])) == ["0%", "<0.1%", "50%", "12.3%", ">99.9%", "100%"]


def windows(image, steps=(), **flags):
    found = findings(image, None, augd.Pipeline(list(steps), axes="YX"), **flags)
    return [window[0] for window in found.windows.of_views]


def chest():
    return np.asarray(nibabel.load(CHEST).dataobj[..., 20])


@pytest.mark.parametrize("padding", [-1000, -2048, -3024, np.nan])
def test_a_ct_is_windowed_on_its_tissue_whatever_its_padding(padding):
    (low, high), _ = windows(np.pad(chest().astype(np.float32), 60, constant_values=padding))
    assert -200 < low < -80
    assert 80 < high < 500


def test_a_sentinel_is_left_out_of_the_percentiles(rng):
    values = rng.normal(0, 1000, (100, 100))
    first, _ = windows(np.pad(values, 100, constant_values=-1e9))
    np.testing.assert_allclose(first, np.percentile(values, [0.5, 99.5]))


def test_sparse_spots_set_the_window_and_hot_pixels_do_not(rng):
    image = rng.poisson(100, (256, 256))
    image[9, 9] = 65535
    assert windows(image)[0][1] < 140
    image[50:54, 50:54] = rng.integers(1500, 2000, (4, 4))
    assert 1500 < windows(image)[0][1] < 2000
    assert windows(np.where(image > 1000, image, 0).clip(0, 2000))[0][0] == 0


def test_given_percentiles_are_numpys(rng):
    image = rng.gamma(2, size=(30, 30))
    for window in ("p5,p90", "5%,90%"):
        np.testing.assert_allclose(windows(image, window=window)[0], np.percentile(image, [5, 90]))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (augd.Brightness(1.3, 20), (-160, 240)),
        (augd.Brightness(1e-3), (-0.16, 0.24)),
        (augd.Brightness(offset=5000), (4840, 5240)),
        (augd.Window(-1000, 1000), (0.42, 0.62)),
        (augd.Window(-1000, 1000, to=(1, 0)), (0.38, 0.58)),
        (augd.Window(-100, 100), (0, 1)),
        (augd.Normalize(mean=40, std=100), (-2, 2)),
        (augd.Normalize(p=0), (-160, 240)),
    ],
    ids=repr,
)
def test_the_window_is_carried_to_a_new_scale_and_only_then(step, expected):
    first, second = windows(chest(), [augd.Rotate(20), step], window="-160,240")
    assert first.tolist() == [-160, 240]
    np.testing.assert_allclose(second, expected, atol=0.01 * np.ptp(expected))


def test_tiny_values_get_a_window_of_their_own_size(rng):
    first, second = windows(rng.normal(0, 1e-24, (50, 50)).astype(np.float32), [augd.Normalize()])
    np.testing.assert_allclose([first * 1e24, second], [(-2.6, 2.6)] * 2, atol=0.3)


@pytest.mark.parametrize("channels", [slice(0, 3), slice(1, 3)], ids=["one-hot", "without the background"])
def test_a_label_with_a_channel_for_each_class_is_shown_as_its_ids(channels):
    ids = np.zeros((60, 70), np.uint8)
    ids[5:9, 5:9], ids[40:44, 50:54] = 1, 2
    label = np.stack([ids == id_ for id_ in range(3)])[channels]
    for limit in ("1M", "8K"):  # loaded, and read by parts
        found = findings(
            np.ones((2, 60, 70), np.uint8),
            label,
            augd.Pipeline([augd.RandomCrop(8, "label")], axes="CYX"),
            axes="CYX",
            report_draws=9,
            max_image=limit,
        )
        assert np.array_equal(
            found.subject.part.label,
            ids[tuple(slice(a, a + n) for a, n in zip(found.subject.part.start, found.subject.part.label.shape))],
        )
        assert found.survey.foreground.all()
