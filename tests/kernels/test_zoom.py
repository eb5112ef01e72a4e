"""Entries on finer and coarser grids stay aligned with the sample's, through warps and intensity steps."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from tests.support import oracle
from tests.support.zooms import centres, own_positions, own_shape, per_axis

pytestmark = pytest.mark.usefixtures("each_profile")

SHAPES = [(24, 36), (12, 18, 24)]


def axes_of(shape):
    return "ZYX"[-len(shape) :]


def through(matrix, positions):
    return np.moveaxis(np.moveaxis(positions, 0, -1) @ matrix[:-1, :-1].T + matrix[:-1, -1], -1, 0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("border", ["constant", "reflect", "wrap"])
@pytest.mark.filterwarnings("ignore:A fill is unused")
def test_a_matrix_and_a_field_sample_each_grid_as_scipy_does(shape, border, rng):
    ndim, uneven = len(shape), (1, 3, 1.5)[-len(shape) :]
    matrix = np.eye(ndim + 1)
    matrix[:-1] += rng.uniform(-0.2, 0.2, (ndim, ndim + 1)) * [*[1] * ndim, 10]
    field = ndimage.gaussian_filter(rng.normal(0, 6, (ndim, *shape)), (0, *[2] * ndim)).astype(np.float32)
    targets = {
        "image": augd.Image(fill=2),
        "fine": augd.Image("cubic", fill=2, zoom=2),
        "uneven": augd.Image(fill=2, zoom=uneven),
        "label": augd.Label(fill=2, zoom=0.5),
    }
    sample = {name: rng.random(own_shape(shape, each.zoom), np.float32) for name, each in targets.items()}
    sample["label"] = (sample["label"] * 2**60).astype(np.int64)
    for deforms in (False, True):
        steps = [augd.Affine(matrix), *[augd.Deform(field)] * deforms]
        result = augd.Pipeline(steps, axes=axes_of(shape), targets=targets, border=border)(sample)
        for name, method in zip(targets, (oracle.linear, oracle.cubic, oracle.linear, oracle.nearest)):
            at = centres(shape, targets[name].zoom)
            at = at + deforms * np.array([oracle.linear(component, at, "nearest") for component in field])
            at = own_positions(through(np.linalg.inv(matrix), at), targets[name].zoom)
            expected = method(sample[name], at, border, 2)
            if name == "label":
                assert_array_equal(result[name][oracle.clear_of_ties(at)], expected[oracle.clear_of_ties(at)])
            else:
                assert_allclose(result[name], expected, atol=2e-4)


def random_steps(rng, shape):
    field = ndimage.gaussian_filter(rng.normal(0, 3, (len(shape), *shape)), (0, *[3] * len(shape)))
    choices = [
        augd.Flip(),
        augd.Rot90(),
        augd.Rotate((-25, 25)),
        augd.Scale((0.8, 1.3), isotropic=False),
        augd.Shift((-2, 2)),
        augd.Shift(1),
        augd.Shear((-0.2, 0.2)),
        augd.Elastic(0.5, grid=3),
        augd.RandomCrop(12),
        augd.RandomCrop(6, inside=True),
        augd.CenterCrop(12),
        augd.Resize(18),
        augd.Resample(1.3),
    ]
    steps = [choices[number] for number in rng.choice(len(choices), 4, replace=False)]
    return [augd.Deform(field)] * (rng.random() < 0.3) + steps


@pytest.mark.parametrize("shape", SHAPES)
def test_every_voxel_of_every_grid_comes_from_where_the_points_say(shape):
    """Each image holds the position of its own voxels, which linear interpolation keeps exactly."""
    ndim, compared = len(shape), 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        choices = [1, 2, 3, 0.5, 1.5, 1 / 3, {"Y": 2, "X": 2}]
        zooms = {f"at {n}": choices[n] for n in rng.choice(len(choices), rng.integers(1, 4), replace=False)}
        targets = {name: augd.Image(fill=np.nan, zoom=zoom) for name, zoom in zooms.items()}
        sample = {name: centres(shape, zoom).astype(np.float32) for name, zoom in zooms.items()}
        aug = augd.Pipeline(random_steps(rng, shape), axes="C" + axes_of(shape), targets=targets, spacing=1)
        draw = pickle.loads(pickle.dumps(aug.draw(sample, key=seed)))
        result = draw(sample)
        restored = draw.invert({name: centres(draw.shape, zoom).astype(np.float32) for name, zoom in zooms.items()})
        for name, zoom in zooms.items():
            assert result[name].shape[1:] == own_shape(draw.shape, zoom)
            assert restored[name].shape == sample[name].shape
            some = slice(None, None, 7)
            at, got = (each.reshape(ndim, -1).T[some] for each in (centres(draw.shape, zoom), result[name]))
            wanted = draw.invert(at, augd.Points())
            inside = is_inside(wanted, shape, zoom)
            assert_allclose(got[inside], wanted[inside], atol=2e-3, err_msg=f"{seed}: {draw}")

            at, got = (each.reshape(ndim, -1).T[some] for each in (sample[name], restored[name]))
            seen = np.isfinite(got).all(axis=1) & is_inside(got, draw.shape, zoom)
            moved = (draw(at, augd.Points()) + 0.5) * per_axis(zoom, ndim) - 0.5
            seen &= ndimage.map_coordinates(1.0 * np.isnan(result[name][0]), moved.T, order=1) < 1e-6  # no padding near
            assert_allclose(draw.invert(got[seen], augd.Points()), at[seen], atol=0.02, err_msg=f"{seed}: {draw}")
            compared += min(inside.sum(), seen.sum())
    assert compared > 1000


def is_inside(points, shape, zoom):
    own = (points + 0.5) * per_axis(zoom, len(shape)) - 0.5
    return ((own > 0.01) & (own < np.array(own_shape(shape, zoom)) - 1.01)).all(axis=1)


def test_elastic_stays_on_the_fast_chain_and_takes_one_request(each_profile, rng, monkeypatch):
    from augd_protocol import codec

    jobs, encode = [], codec.encode
    monkeypatch.setattr(codec, "encode", lambda sent: jobs.extend(getattr(sent, "jobs", [])) or encode(sent))
    targets = {"image": augd.Image(), "fine": augd.Image(zoom=2), "label": augd.Label(zoom=0.5)}
    sample = {name: rng.random(own_shape((20, 20), each.zoom), np.float32) for name, each in targets.items()}
    augd.Pipeline([augd.Rotate(), augd.Elastic(1)], axes="YX", targets=targets)(sample)
    (job,) = jobs
    assert [[type(link).__name__ for link in stage.links] for stage in job.stages] == [["Spline", "Affine"]] * 3


def test_plain_warps_of_a_zoomed_array_do_not_share_a_kept_plan(rng):
    image = rng.random((32, 32), np.float32)
    aug = augd.Pipeline([augd.Rotate((10, 80))], axes="YX", targets=augd.Image(zoom=2))
    for key in range(3):
        draw = aug.draw(image, key=key)
        at = own_positions(through(np.linalg.inv(draw.matrix), centres((16, 16), 2)), 2)
        assert_allclose(draw(image), oracle.linear(image, at), atol=1e-4)
        assert draw.invert(draw(image)).shape == image.shape


def test_antialiasing_suits_each_grid(rng):
    fine = rng.random((48, 72), np.float32)
    result = augd.Pipeline([augd.Resize((8, 12), antialias=True)], axes="YX", targets=augd.Image(zoom=2))(fine)
    assert_allclose(result, ndimage.gaussian_filter(fine, 1)[1::3, 1::3], atol=1e-5)


def pair(steps, shape, zoom, sample, **options):
    targets = {"image": augd.Image(), "other": augd.Image(zoom=zoom)}
    return augd.Pipeline(steps, axes=axes_of(shape), targets=targets, **options)(sample, key=3)


def repeated(array, times):
    return np.kron(array, np.ones((times,) * array.ndim, array.dtype))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("zoom", [2, 0.5])
def test_filters_have_one_physical_width(shape, zoom, rng):
    other = rng.random(own_shape(shape, zoom), np.float32)
    sample, spacing = {"image": np.zeros(shape, np.float32), "other": other}, np.array((2, 1, 0.5)[-len(shape) :])
    blurred = ndimage.gaussian_filter(other, 1.5 / spacing * zoom)
    assert_allclose(pair([augd.Blur(1.5)], shape, zoom, sample, spacing=spacing)["other"], blurred, atol=1e-5)
    sharpened = pair([augd.Sharpen(2, 1.5)], shape, zoom, sample, spacing=spacing)["other"]
    assert_allclose(sharpened, other + 2 * (other - blurred), atol=1e-5)
    size = [1] * (len(shape) - 1) + [{2: 9, 0.5: 3}[zoom]]
    assert_array_equal(pair([augd.Median({"X": 5})], shape, zoom, sample)["other"], ndimage.median_filter(other, size))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "step",
    [
        augd.BiasField(0.5),
        augd.Cutout(5, 3),
        augd.DropPlanes(3),
        augd.BrightnessGradient(2, (8, 20)),
        augd.LocalGamma(2, (8, 20)),
        augd.Gamma(2),
    ],
    ids=repr,
)
def test_a_step_acts_at_one_place_on_every_grid(step, shape, rng):
    """Every third voxel of zoom 3 has its centre where one of zoom 1 has."""
    image = 1 + rng.random(shape, np.float32)
    result = pair([step], shape, 3, {"image": image, "other": repeated(image, 3)})
    assert np.abs(result["image"] - image).max() > 0.05
    assert_allclose(result["other"][(slice(1, None, 3),) * len(shape)], result["image"], atol=1e-4)


def test_holes_cover_the_voxels_whose_centres_they_hold():
    fine, coarse = (
        pair([augd.Cutout(5, 3)], (24, 36), zoom, {"image": np.ones((24, 36)), "other": np.ones(shape)})
        for zoom, shape in ((2, (48, 72)), (1 / 3, (8, 12)))
    )
    assert_array_equal(fine["other"], repeated(fine["image"], 2))
    assert_array_equal(coarse["other"], coarse["image"][1::3, 1::3])


def test_low_resolution_has_one_coarse_grid(rng):
    image = repeated(rng.random((6, 9), np.float32), 4)
    result = pair([augd.LowResolution(0.25)], (24, 36), 2, {"image": image, "other": repeated(image, 2)})
    expected = ndimage.zoom(image[::4, ::4], 8, order=1, mode="nearest", grid_mode=True)
    assert_allclose(result["other"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("step", "tolerance"),
    [(augd.Ghosting(4, 0.8), 1e-4), (augd.Gibbs(0.2), 1e-4), (augd.Motion((10, 20), (2, 3), count=8), 0.03)],
    ids=repr,
)
def test_mri_artefacts_act_on_the_same_frequencies(step, tolerance):
    shape = (42, 54)

    def blob(zoom):
        y, x = centres(shape, zoom)
        return np.exp(-((y - 19) ** 2 + (x - 28) ** 2) / 12).astype(np.float32)

    result = pair([step], shape, 3, {"image": blob(1), "other": blob(3)})
    assert np.abs(result["image"] - blob(1)).max() > 2 * tolerance
    assert_allclose(result["other"][1::3, 1::3], result["image"], atol=tolerance)


@pytest.mark.parametrize("shape", SHAPES)
def test_references_and_masks_may_lie_on_other_grids(shape, rng):
    targets = {"image": augd.Image(), "fine": augd.Image(zoom=2), "label": augd.Label(zoom=0.5)}
    image, fine = (rng.random(own_shape(shape, zoom), np.float32) + zoom for zoom in (1, 2))
    label = rng.integers(0, 3, own_shape(shape, 0.5)).astype(np.int16)

    def run(step):
        aug = augd.Pipeline([step], axes=axes_of(shape), targets=targets)
        return aug({"image": image, "fine": fine, "label": label})

    assert_allclose(run(augd.Normalize("image"))["fine"], (fine - image.mean()) / image.std(), atol=1e-4)
    zeroed = run(augd.ZeroWhere("label", 2))
    assert_array_equal(zeroed["image"], image * (repeated(label, 2) != 2))
    assert_array_equal(zeroed["fine"], fine * (repeated(label, 4) != 2))
    inside = image[repeated(label, 2) > 0]
    expected = np.where(repeated(label, 4) > 0, (fine - inside.mean()) / inside.std(), fine)
    assert_allclose(run(augd.Normalize("image", mask="label"))["fine"], expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(48, 60), (18, 24, 30)])
@pytest.mark.parametrize("label_zoom", [0.5, 3])
def test_a_patch_equals_the_same_part_of_the_whole(shape, label_zoom, rng):
    targets = {"image": augd.Image(), "fine": augd.Image(zoom=2), "label": augd.Label(zoom=label_zoom)}
    sample = {name: 3 * rng.random(own_shape(shape, each.zoom), np.float32) for name, each in targets.items()}
    sample["label"] = sample["label"].astype(np.uint8)
    steps = [augd.Flip(), augd.Blur(0.8), augd.ZeroWhere("label", 1), augd.BiasField(0.3), augd.Noise(0.1)]
    steps += [augd.LowResolution(0.6), augd.Cutout(4, 9), augd.Normalize(mask="label", mean=1, std=2)]
    whole, patch = (
        augd.Pipeline(steps + crop, axes=axes_of(shape), targets=targets)(sample, key=1)
        for crop in ([], [augd.Crop(6, 8)])
    )
    for name, target in targets.items():
        part = (slice(round(6 * target.zoom), round(14 * target.zoom)),) * len(shape)
        assert_allclose(patch[name], whole[name][part], atol=1e-5)
