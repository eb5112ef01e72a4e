"""Elastic keeps to the axes that it names, and a warp across an axis of length 1 is warned of."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import augd
from tests.support import oracle

REORDERINGS = [
    [augd.Rot90(1, "ZY")],
    [augd.Rot90(3, "ZX"), augd.Rot90(1, "YX")],
    [augd.Transpose()],
    [augd.Rotate(90, "ZY")],
    [augd.Rotate(30, "YX"), augd.Rot90(1, "ZY"), augd.CenterCrop(20)],
    [augd.Rotate({"YX": 30, "ZY": 90})],
]


@pytest.mark.parametrize("later", REORDERINGS, ids=repr)
@pytest.mark.parametrize("elastic", [augd.Elastic(2, 3, "YX"), augd.Elastic({"Y": 2, "X": (1, 2)}, 3)], ids=repr)
def test_an_elastic_field_in_the_plane_never_blends_planes(server, elastic, later):
    planes = np.broadcast_to(np.arange(24, dtype=np.float32)[:, None, None], (24, 26, 28))
    aug = augd.Pipeline([elastic, *later], axes="ZYX", border="nearest")
    for result in aug.batch([planes] * 6, keys=range(6)):
        assert_allclose(result, result.round(), atol=1e-4)


def test_amounts_and_knots_follow_their_axes():
    steps = [augd.Elastic({"Y": 4, "X": 1}, grid={"Y": 3, "X": 6}), augd.Rot90(1)]
    draw = augd.Pipeline(steps, axes="YX", spacing=(2, 1)).draw(np.zeros((60, 80)), key=0)
    moved = np.rot90(oracle.source_positions(draw), -1, (1, 2)) - np.indices((60, 80))
    assert_allclose(np.abs(moved).max(axis=(1, 2)), [2, 1], rtol=0.05)
    assert oracle.splines_of(draw)[0].control.shape[2:] == (6 + 2, 3 + 2)


def test_the_warning_of_folding_points_at_the_users_line():
    with pytest.warns(UserWarning, match="would fold") as caught:
        augd.Pipeline([augd.Elastic(99)], axes="YX").draw(np.zeros((20, 20)))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "steps",
    [
        [augd.Rotate((-20, 20), "ZY")],
        [augd.Shift({"Z": (-3, 3)})],
        [augd.Shear(0.1, "ZX")],
        [augd.Affine(np.eye(3, 4) + np.eye(3, 4, 3) / 2)],
        [augd.Deform(np.full((3, 1, 64, 64), 0.3))],
        [augd.Rot90(1, "ZY"), augd.Shift(0.5, "Y")],
        [augd.Noise(1), augd.Rotate(10, "ZYX"), augd.RandomCrop(32)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_moving_a_single_plane_out_of_itself_warns(steps):
    aug = augd.Pipeline(steps, axes="ZYX")
    with pytest.warns(UserWarning, match="along an axis of length 1") as caught:
        _ = [aug.draw(np.ones((1, 64, 64), np.float32), key=key) for key in range(3)]
    assert [warning.filename for warning in caught] == [__file__] * 3


@pytest.mark.parametrize(
    ("steps", "depth", "border"),
    [
        ([augd.Rotate((-20, 20), "YX"), augd.Shift((-3, 3), "YX"), augd.Shear(0.1, "YX")], 1, "constant"),
        ([augd.Flip(), augd.Scale((0.8, 1.2)), augd.Elastic(2), augd.Resize((1, 64, 70))], 1, "constant"),
        ([augd.Rotate((-20, 20)), augd.Shift((-3, 3))], 1, "nearest"),
        ([augd.CenterCrop({"Z": 1}), augd.Rotate((-20, 20))], 40, "constant"),
    ],
)
def test_warps_that_keep_the_middle_of_a_single_plane_do_not_warn(server, steps, depth, border):
    with warnings.catch_warnings(action="error"):
        result = augd.Pipeline(steps, axes="ZYX", border=border)(np.ones((depth, 64, 64), np.float32), key=0)
    assert_allclose(result[:, 24:40, 24:40], 1, atol=1e-6)


@pytest.mark.parametrize(
    "step",
    [augd.Rotate(), augd.Rotate((-30, 30)), augd.Shift((-3, 3)), augd.Shear((0.1, 0.2)), augd.Resample(0.5)],
    ids=repr,
)
@pytest.mark.parametrize("axes", ["ZYX", "YXZ"])
def test_a_volume_of_one_plane_moves_as_the_plane_alone_does(server, rng, step, axes):
    plane = rng.random((20, 24), np.float32)
    result = augd.Pipeline([step], axes=axes, spacing={"Z": 4})(np.expand_dims(plane, axes.index("Z")), key=0)
    assert_allclose(
        result.squeeze(axes.index("Z")), augd.Pipeline([step], axes="YX", spacing=1)(plane, key=0), atol=1e-5
    )


@pytest.mark.parametrize("turn", [augd.Rot90(), augd.Rot90(1, p=0.5), augd.Transpose()], ids=repr)
def test_turning_oblong_patches_by_chance_says_why_they_will_not_batch(turn):
    image, oblong = np.zeros((40, 50)), augd.RandomCrop((16, 32))
    with pytest.warns(augd.AugdWarning, match=f"cannot be batched: {type(turn).__name__}"):
        augd.Pipeline([oblong, turn], axes="YX")(image)
    for steps in ([turn, oblong], [augd.RandomCrop(16), turn], [oblong, augd.Rot90(1)], [turn]):
        augd.Pipeline(steps, axes="YX")(image)
