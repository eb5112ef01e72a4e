"""Round and clipped boxes, and landmarks that have a left and a right."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("bend", [[], [augd.Elastic(2)]])
def test_an_ellipsoids_box_is_that_of_its_moved_mask(server, ndim, bend):
    radii = np.array([9, 20, 13][:ndim])
    mask = np.uint8((((np.indices((80,) * ndim).T - 39.5) / radii) ** 2).sum(axis=-1).T <= 1)
    sample = {"mask": mask, "boxes": [[*40 - radii[::-1], *40 + radii[::-1], 7]]}
    target = augd.Boxes("xyzxyz" if ndim == 3 else "xyxy", shape="ellipsoid")
    steps = [augd.Rotate(), augd.Scale((0.8, 1.2), isotropic=False), *bend]
    aug = augd.Pipeline(steps, axes="ZYX"[-ndim:], spacing=(1.2, 1, 1)[:ndim], targets={"boxes": target})
    for key in range(4):
        result = aug(sample, key=key)
        found = ndimage.find_objects(result["mask"])[0][::-1]
        assert_allclose(result["boxes"], [[*(each.start for each in found), *(each.stop for each in found), 7]], atol=1)


@pytest.mark.parametrize("steps", [[], [augd.Crop((0, 0), (6, 9))]])
def test_boxes_are_clipped_and_never_dropped(steps):
    sample = {"image": np.zeros((6, 9) if not steps else (20, 20)), "boxes": [[-2, 1, 4, 8, 77], [11, 2, 15, 4, 78]]}
    result = augd.Pipeline(steps, axes="YX", targets={"boxes": augd.Boxes(clip=True)})(sample)
    assert result["boxes"].tolist() == [[0, 1, 4, 6, 77], [9, 2, 9, 4, 78]]


@pytest.mark.parametrize("holder", [np.asarray, torch.from_numpy, list])
@pytest.mark.parametrize("flips", ["X", "YX"])
def test_landmarks_trade_places_under_a_mirror(holder, flips, rng):
    poses = rng.integers(0, 9, (3, 4, 3)).astype(float)
    sample = {"image": np.zeros((9, 9)), "poses": holder(poses)}
    draw = augd.Pipeline([augd.Flip(flips, 1)], axes="YX", targets={"poses": augd.Points(swap=[(0, 2)])}).draw(sample)
    expected = poses.copy()
    for axis in flips:
        expected[..., "YX".index(axis)] = 8 - poses[..., "YX".index(axis)]
    result = draw(sample)
    assert_array_equal(result["poses"], expected[:, [2, 1, 0, 3]] if flips == "X" else expected)
    assert_array_equal(draw.invert(result)["poses"], poses)
    assert_array_equal(draw.invert({"poses": result["poses"]}, {"poses": augd.Points()})["poses"], poses)
    assert draw({"poses": poses[:0]})["poses"].shape == (0, 4, 3)


def test_landmarks_that_may_be_exchanged_wrongly_are_refused():
    aug = augd.Pipeline([augd.Flip("X", 1)], axes="YX", targets={"eyes": augd.Points(swap=[(0, 2)])})
    sample = {"image": np.zeros((9, 9)), "eyes": np.ones((3, 2))}
    with pytest.raises(augd.InvalidInput, match="has 2 landmarks"):
        aug(sample | {"eyes": np.ones((5, 2, 2))})
    with pytest.raises(augd.InvalidInput, match="under their key"):
        aug.draw(sample).invert(sample["eyes"], augd.Points())
    assert aug.draw(sample).invert(sample["eyes"], augd.Points(swap=[])).tolist() == [[1, 7]] * 3
    with pytest.raises(augd.InvalidInput, match="'box' or 'ellipsoid'"):
        augd.Boxes(shape="round")
