"""What transforms draw. None of this needs a server."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.transform import Rotation

import augd
from tests.support import oracle


def draws(steps, shape, count=1, **options):
    aug = augd.Pipeline(steps, **{"axes": "ZYX"[-len(shape) :], **options})
    sample = np.broadcast_to(np.uint8(0), shape)
    return [aug.draw(sample, key=key) for key in range(count)]


def linear_parts(steps, shape, count, **options):
    return np.array([draw.matrix[:-1, :-1] for draw in draws(steps, shape, count, **options)])


def field_of(draw):
    return oracle.source_positions(draw) - np.indices(draw.shape)


def test_transforms_move_the_content_in_the_order_listed():
    (first,), (second,) = (draws([augd.Shift(1), augd.Scale(2)][::order], (9, 9)) for order in (1, -1))
    assert_allclose(first.matrix @ [4, 4, 1], [6, 6, 1])
    assert_allclose(second.matrix @ [4, 4, 1], [5, 5, 1])


def test_a_dict_sets_axes_one_by_one_and_leaves_the_rest():
    shifts = np.array([draw.matrix[:3, 3] for draw in draws([augd.Shift({"z": 2, "Y": (-5, 5)})], (4, 4, 4), 300)])
    assert (shifts[:, [0, 2]] == [2, 0]).all()
    assert stats.kstest(shifts[:, 1], "uniform", (-5, 10)).pvalue > 1e-3


def test_lengths_are_physical_unless_in_voxels():
    assert_allclose(draws([augd.Shift(4)], (9, 9), spacing=(2, 0.5))[0].matrix[:2, 2], [2, 8])
    assert_allclose(draws([augd.Shift(4, units="voxels")], (9, 9), spacing=(2, 0.5))[0].matrix[:2, 2], [4, 4])


def test_scale_is_isotropic_unless_told_otherwise():
    together, apart = (
        linear_parts([augd.Scale((1, 2), "YX", isotropic)], (4, 4, 4), 20).diagonal(0, 1, 2)
        for isotropic in (True, False)
    )
    assert (together[:, 0] == 1).all()
    assert (together[:, 1] == together[:, 2]).all()
    assert (apart[:, 1] != apart[:, 2]).all()


def test_split_falls_on_each_side_equally():
    factors = linear_parts([augd.Scale(augd.Split(0.9, 3))], (4, 4), 600)[:, 0, 0]
    assert 0.44 < (factors < 1).mean() < 0.56
    assert stats.kstest(factors[factors > 1], "uniform", (1, 2)).pvalue > 1e-3


def test_shear_slides_the_first_axis_by_the_second_and_keeps_volume():
    assert_allclose(linear_parts([augd.Shear(0.2, "XY")], (4, 4), 1)[0], [[1, 0], [0.2, 1]])
    assert_allclose(np.linalg.det(linear_parts([augd.Shear({"Z": 1, "Y": 1, "X": (-2, 2)})], (4, 4, 4), 9)), 1)


def test_rotate_with_no_angle_is_uniform_over_all_rotations():
    angles = Rotation.from_matrix(linear_parts([augd.Rotate()], (4, 4, 4), 800)).magnitude()
    assert stats.kstest(angles, lambda angle: (angle - np.sin(angle)) / np.pi).pvalue > 1e-3
    flat = linear_parts([augd.Rotate()], (4, 4), 400)
    assert stats.kstest(np.arctan2(flat[:, 1, 0], flat[:, 0, 0]), "uniform", (-np.pi, 2 * np.pi)).pvalue > 1e-3


def test_rotate_about_an_axis_is_the_plane_of_the_other_two():
    assert_allclose(*(linear_parts([augd.Rotate({key: 20})], (4, 4, 4), 1) for key in ("Z", "YX")))


@pytest.mark.parametrize("plane", ["".join(pair) for pair in itertools.permutations("ZYX", 2)])
@pytest.mark.parametrize("k", range(-1, 5))
def test_rot90_is_numpys(plane, k):
    volume = np.arange(24).reshape(2, 3, 4)
    draw = augd.Pipeline([augd.Rot90(k, plane)], axes="ZYX", spacing=(2, 3, 4)).draw(volume)
    assert_array_equal(draw(volume), np.rot90(volume, k, tuple(map("ZYX".index, plane))))
    assert draw.spacing == draw.shape


@pytest.mark.parametrize(
    ("step", "outcomes"), [(augd.Flip(), 8), (augd.Flip("XZ"), 4), (augd.Rot90(), 4), (augd.Transpose(), 6)], ids=repr
)
def test_reorderings_are_equally_likely(step, outcomes):
    _, counts = np.unique(linear_parts([step], (3, 3, 3), 600), axis=0, return_counts=True)
    assert len(counts) == outcomes
    assert stats.chisquare(counts).pvalue > 1e-3


def test_one_of_follows_its_weights_and_chances():
    step = augd.OneOf([augd.Scale(2), augd.Scale(3, p=0.5), augd.Scale(4)], [1, 3, 0], p=0.8)
    factors, counts = np.unique(linear_parts([step], (4, 4), 1000)[:, 0, 0], return_counts=True)
    assert factors.tolist() == [1, 2, 3]
    assert stats.chisquare(counts, [500, 200, 300]).pvalue > 1e-3


@pytest.mark.parametrize(
    "between",
    [augd.Noise(1, p=0), augd.Lambda(print, p=0), augd.OneOf([augd.Scale(1), augd.Noise(1)], [1, 0])],
    ids=repr,
)
def test_an_intensity_step_ends_a_run_even_when_it_does_not_fire(between):
    image = np.ones((4, 4), np.float32)
    assert augd.Pipeline([augd.Shift(2), augd.Shift(-2)], axes="YX")(image).sum() == 16
    assert augd.Pipeline([augd.Shift(2), between, augd.Shift(-2)], axes="YX")(image).sum() == 4


def test_crops_start_where_they_should_and_pad():
    image = np.arange(1, 21).reshape(4, 5)
    crop = lambda step: augd.Pipeline([step], axes="YX")(image)  # noqa: E731
    assert_array_equal(crop(augd.CenterCrop(2)), image[1:3, 1:3])
    assert_array_equal(crop(augd.CenterCrop({"Y": 7})), np.pad(image, [(2, 1), (0, 0)]))
    assert_array_equal(crop(augd.Crop((-1, 3), 3)), [[0, 0, 0], [4, 5, 0], [9, 10, 0]])
    starts = {tuple(-draw.matrix[:2, 2]) for draw in draws([augd.RandomCrop((2, 6))], (4, 5), 99)}
    assert starts == set(itertools.product([0, 1, 2], [-1, 0]))


def test_resample_rounds_the_size_and_keeps_the_extent():
    (draw,) = draws([augd.Resample({"Z": 1.5, "X": 0.7})], (11, 20, 30), spacing=(5, 1, 1))
    assert draw.shape == (37, 20, 43)
    assert_allclose(np.multiply(draw.shape, draw.spacing), (55, 20, 30))
    assert_allclose(draw.matrix @ [-0.5, -0.5, 29.5, 1], [-0.5, -0.5, 42.5, 1])


@pytest.mark.parametrize(("shape", "grid"), [((100, 100), 5), ((200, 140), 9), ((48, 56, 64), 4), ((12, 80), 2)])
def test_elastic_amount_is_the_largest_movement_on_each_axis(shape, grid):
    spacing = np.array([2, 1, 1.5][: len(shape)])
    for draw in draws([augd.Elastic(3, grid)], shape, 30 if len(shape) == 2 else 4, spacing=spacing):
        largest = np.abs(field_of(draw)).reshape(len(shape), -1).max(axis=1)
        assert_allclose(largest * spacing, 3, rtol=0.05)
        assert (largest <= oracle.splines_of(draw)[0].reach[-len(shape) :] + 1e-5).all()


def test_elastic_has_no_drift():
    fields = np.array([field_of(draw) for draw in draws([augd.Elastic(1)], (24, 24), 400)])
    assert np.abs(fields.mean(axis=0)).max() < 4.5 * fields.std() / np.sqrt(400)


@pytest.mark.parametrize(("shape", "grid"), [((60, 70), 5), ((90, 90), 14), ((20, 24, 28), 4), ((3, 40, 40), 5)])
def test_elastic_never_folds_and_warns_once(shape, grid):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        made = draws([augd.Elastic(500, grid)], shape, 15)
    assert ["would fold" in str(warning.message) for warning in caught] == [True]
    for draw in made:
        jacobian = np.array([np.gradient(component) for component in oracle.source_positions(draw)])
        assert np.linalg.det(np.moveaxis(jacobian, (0, 1), (-2, -1))).min() > 0


@pytest.mark.filterwarnings("ignore:.*would fold")
@pytest.mark.parametrize("amount", [1.5, 2, 2.5, 3, 4])
def test_a_fine_field_near_the_limit_squeezes_no_direction_to_nothing(amount):
    for draw in draws([augd.Elastic(amount, 8)], (43, 43, 43), 3):
        jacobian = np.array([np.gradient(component) for component in oracle.source_positions(draw)]).T
        assert np.linalg.eigvalsh(jacobian + jacobian.swapaxes(3, 4)).min() / 2 > 0.05


@pytest.mark.filterwarnings("ignore:.*would fold")
def test_a_thin_axis_does_not_take_the_others_amount_away():
    largest = np.abs(field_of(draws([augd.Elastic(3)], (3, 128, 128))[0])).reshape(3, -1).max(axis=1)
    assert largest[0] < 1
    assert largest[1:].min() > 1.5


def test_elastic_spans_the_patch_wherever_it_is_listed():
    before, after = (draws([augd.Elastic(2), augd.Crop(0, 40)][::order], (400, 400))[0] for order in (1, -1))
    assert_array_equal(field_of(before), field_of(after))
    assert np.abs(field_of(before)).max() == pytest.approx(2, rel=0.05)


def test_elastic_within_a_plane_bends_every_plane_alike():
    field = field_of(draws([augd.Elastic(2, axes="YX")], (5, 40, 40))[0])
    assert_allclose(field[0], 0, atol=1e-12)
    assert_allclose(field[:, 0], field[:, 4], atol=1e-9)
    assert field[1].std() > 0.1


def test_a_transform_of_ones_own_is_one_small_class():
    class Squash(augd.MatrixTransform):
        def linear(self, rng, axes):
            return np.diag([0.5 if axis == "Y" else 1 for axis in axes])

    assert_allclose(draws([Squash()], (9, 9))[0].matrix, [[0.5, 0, 2], [0, 1, 0], [0, 0, 1]])


def test_a_draw_tells_a_person_what_was_drawn():
    steps = [augd.Flip("X", 1), augd.Rotate(12.5), augd.Shift(1, p=0), augd.CenterCrop(4), augd.Gamma(2, per="C")]
    assert repr(augd.Pipeline(steps, axes="CYX").draw(np.zeros((2, 8, 8)))).splitlines() == [
        "<Draw YX (8, 8) -> (4, 4):",
        "  Flip(axes='X')",
        "  Rotate(YX=12.5)",
        "  CenterCrop(start=(2, 2), size=(4, 4))",
        "  Gamma(per_C=((gamma=2), (gamma=2)))>",
    ]


def test_keyed_draws_are_pinned():
    """A change here changes every user's keyed run."""
    draw = augd.Pipeline([augd.Shift((0, 1))], axes="YX", seed=3).draw(np.zeros((2, 2)), key=(7, 1))
    assert_allclose(draw.matrix[:2, 2], [0.18044292150945673, 0.4091321421536327], atol=1e-12)


def test_different_seeds_and_keys_are_independent():
    def shift(seed, key):
        return augd.Pipeline([augd.Shift((0, 1))], axes="YX", seed=seed).draw(np.zeros((2, 2)), key=key).matrix[0, 2]

    keys = [(7, 1), (7, 1, 0), (1, 7), 8, (8, 0), 0, -1, 2**64, (0, 1)]
    assert len({shift(seed, key) for seed in (0, 1) for key in keys}) == 2 * len(keys)
    assert shift(None, (7, 1)) == shift(0, (np.int32(7), np.uint8(1)))


@pytest.mark.parametrize("p", [0, 1])
def test_a_group_ends_runs_only_where_its_flat_list_would(p):
    steps = [augd.Compose([augd.Lambda(lambda sample, rng: sample, p=p), augd.Shift(2)]), augd.Shift(-2)]
    assert augd.Pipeline(steps, axes="YX")(np.ones((4, 4))).sum() == 16
