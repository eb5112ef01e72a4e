"""Points, boxes, vectors and inverses, through elastic warps, on both profiles."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from tests.support import oracle

pytestmark = [
    pytest.mark.usefixtures("each_profile"),
    pytest.mark.filterwarnings("ignore:.*would fold", "ignore:A fill is unused"),
]

NAN = augd.Image(fill=float("nan"))


def smooth_field(rng, shape, largest):
    field = ndimage.gaussian_filter(rng.normal(size=(len(shape), *shape)), (0, *[6] * len(shape)))
    return field * largest / np.abs(field).max()


def random_draw(seed):
    """A ramp of indices, and a draw of one to three runs for it."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(*((50, 90, 2) if seed % 2 else (36, 48, 3))).tolist())
    choices = [
        augd.Rotate((-40, 40)),
        augd.Scale((0.8, 1.25), isotropic=False),
        augd.Shift((-3, 3)),
        augd.Shear((-0.2, 0.2)),
        augd.Flip(),
        augd.Rot90(),
        augd.Transpose(),
        augd.RandomCrop(34),
        augd.Resample(1.1),
        augd.Resize(44),
        augd.Elastic(3, grid=4),
        augd.Elastic(2, grid=3),
        augd.Brightness(1),
    ]
    steps = [choices[index] for index in rng.choice(len(choices), 7, replace=False)]
    if seed % 3 == 0:
        steps.insert(0, augd.Deform(smooth_field(rng, shape, 2)))
    ramp = np.indices(shape, np.float32)
    targets = {"image": NAN, "points": augd.Points()}
    aug = augd.Pipeline(
        steps, axes="C" + "ZYX"[-len(shape) :], targets=targets, spacing=rng.uniform(0.9, 1.3, len(shape))
    )
    return ramp, aug.draw({"image": ramp}, key=seed)


def interior(valid):
    return ndimage.binary_erosion(valid, iterations=3, structure=np.ones((3,) * valid.ndim))


@pytest.mark.parametrize("seed", range(24))
def test_a_point_lands_where_its_voxel_went(seed):
    ramp, draw = random_draw(seed)
    came_from = draw({"image": ramp})["image"]
    voxels = np.argwhere(interior(np.isfinite(came_from[0])))[::7]
    assert len(voxels) > 20
    points = came_from[:, *voxels.T].T
    moved = draw({"points": points})["points"]
    assert_allclose(moved, voxels, atol=0.1)
    assert_allclose(draw.invert({"points": moved})["points"], points, atol=1e-3)


@pytest.mark.parametrize("seed", range(24))
def test_inverting_a_warped_ramp_restores_its_interior(seed):
    ramp, draw = random_draw(seed)
    restored = draw.invert(draw({"image": ramp}))["image"]
    assert restored.shape == ramp.shape
    inside = interior(np.isfinite(restored[0]))
    assert inside.sum() > 100
    assert_allclose(restored[:, inside], ramp[:, inside], atol=0.1)


@pytest.mark.parametrize(("shape", "amount"), [((90, 110), 6), ((90, 110), 60), ((30, 40, 50), 3), ((30, 40, 50), 60)])
def test_the_inverse_reads_where_points_go_even_at_the_edge_of_folding(shape, amount):
    aug = augd.Pipeline(
        [augd.Rotate(10), augd.Elastic(amount)], axes="ZYX"[-len(shape) :], targets={"at": augd.Points()}
    )
    for key in range(4):
        draw = aug.draw({"image": np.empty(shape, np.uint8)}, key=key)
        read_at = draw.invert(np.indices(shape, np.float32), NAN).reshape(len(shape), -1).T
        points = np.argwhere(np.ones(shape))
        went = draw({"at": points})["at"]
        beyond = np.maximum(-0.5 - went, went + 0.5 - shape).max(axis=1)
        assert np.isnan(read_at[beyond > 0.02]).all()
        assert_allclose(read_at[beyond < -0.02], np.clip(went, 0, np.subtract(shape, 1))[beyond < -0.02], atol=0.02)


def test_invert_fills_what_any_run_lost_and_skips_intensity():
    label = np.arange(1, 401, dtype=np.uint64).reshape(20, 20) + 2**60
    for last in (augd.Flip(p=1), augd.Resize(48)):
        steps = [augd.Crop(4, 8), augd.Gamma(2), augd.CenterCrop(16), last]
        draw = augd.Pipeline(steps, axes="YX", border="nearest", targets={"label": augd.Label(fill=7)}).draw(
            {"label": label}
        )
        expected = np.full_like(label, 7)
        expected[4:12, 4:12] = label[4:12, 4:12]
        assert_array_equal(draw.invert(draw({"label": label}))["label"], expected)


def test_invert_takes_a_prediction_with_any_number_of_channels():
    draw = augd.Pipeline([augd.Resample(2), augd.Noise(1)], axes="YX", spacing=1).draw(np.empty((21, 30)))
    assert_array_equal(draw.invert(np.ones((5, 11, 15), np.uint8)), np.ones((5, 21, 30), np.uint8), strict=True)


def test_invert_swaps_ids_back():
    label = np.array([[2, 2, 0, 3]])
    target = augd.Label(swap=[(2, 3)])
    draw = augd.Pipeline([augd.Flip("X", 1), augd.Resize((2, 8))], axes="YX", targets=target).draw(label)
    assert_array_equal(draw(label)[0], [2, 2, 0, 0, 3, 3, 3, 3])
    assert_array_equal(draw.invert(draw(label), target), label)


def test_a_map_that_cannot_be_inverted_says_why():
    image, field = np.zeros((8, 8), np.float32), np.zeros((2, 8, 8))
    field[1, :, 4] = -3
    with pytest.raises(augd.InvalidInput, match=r"folds at index \(0, 3\)"):
        augd.Pipeline([augd.Deform(field)], axes="YX").draw(image).invert(image)
    with pytest.raises(augd.InvalidInput, match="Lambda"):
        augd.Pipeline([augd.Lambda(lambda sample, rng: sample)], axes="YX").draw(image).invert(image)


@pytest.mark.parametrize("shape", [(60, 70), (24, 30, 36)])
def test_a_box_is_tight_around_its_warped_mask(shape):
    ndim = len(shape)
    low, high = np.array([8, 10, 12][-ndim:]), np.array([17, 22, 27][-ndim:])
    mask = np.zeros(shape, np.uint8)
    mask[tuple(map(slice, low, high))] = 1
    sample = {"mask": mask, "boxes": np.array([[*low[::-1], *high[::-1], 42.0]])}
    steps = [augd.Rotate((-15, 15)), augd.Resize([4 * n for n in shape]), augd.Elastic(1.5)]
    aug = augd.Pipeline(steps, axes="ZYX"[-ndim:], targets={"boxes": augd.Boxes("xyzxyz" if ndim == 3 else "xyxy")})
    for key in range(3):
        result = aug(sample, key=key)
        found = np.argwhere(result["mask"])
        tight, box = np.array([*found.min(axis=0)[::-1], *found.max(axis=0)[::-1] + 1]), result["boxes"][0]
        outward = (box[:-1] - tight) * np.repeat([-1, 1], ndim)
        assert box[-1] == 42
        assert outward.min() > -0.55
        assert outward.max() < 1.5  # a corner's tip may hold no voxel's centre


@pytest.mark.parametrize("seed", range(6))
def test_vectors_turn_by_the_local_jacobian(seed):
    ramp, draw = random_draw(seed)
    vector = np.array([0.5, -1, 2][-len(ramp) :])
    field = np.moveaxis(np.broadcast_to(vector, (*ramp.shape[1:], len(ramp))), -1, 0)
    targets = {"image": NAN, "flow": augd.Vectors(), "points": augd.Points()}
    draw = augd.Draw(dataclasses.replace(draw._data, targets=targets))
    result = draw({"image": ramp, "flow": field})
    voxels = np.argwhere(interior(np.isfinite(result["image"][0])))[::11]
    tails = result["image"][:, *voxels.T].T.astype(np.float64)
    ahead, behind = (draw({"points": tails + step * vector})["points"] for step in (0.25, -0.25))
    assert_allclose(result["flow"][:, *voxels.T].T, 2 * (ahead - behind), atol=0.1)
    restored = draw.invert(result)
    inside = interior(np.isfinite(restored["image"][0]))
    assert_allclose(restored["flow"][:, inside], field[:, inside], atol=0.15)


def test_points_are_solved_to_a_thousandth_of_a_voxel(rng):
    steps = [augd.Rotate(), augd.Elastic(40), augd.CenterCrop(48)]
    aug = augd.Pipeline(steps, axes="ZYX", targets={"points": augd.Points()})
    draw = aug.draw({"image": np.empty((64, 64, 64), np.uint8)}, key=0)
    voxels = rng.integers(0, 48, (3000, 3))
    points = oracle.source_positions(draw)[:, *voxels.T].T
    assert_allclose(draw({"points": points})["points"], voxels, atol=1e-3)
    far = rng.uniform(-300, 300, (3000, 3))
    assert_allclose(draw.invert(draw({"points": far}))["points"], far, atol=1e-3)
