"""Ids and scores follow a label's swap, forwards and back, and ids are never blended."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import augd

IDS = np.array([[1, 1, 0, 3, 2, 0]] * 4, np.uint8)
MIRRORED = np.array([[0, 1, 3, 0, 2, 2]] * 4, np.uint8)
KIDNEYS = augd.Label(swap=[(1, 2)])


def one_hot(ids, dtype=np.float32):
    return np.moveaxis(np.eye(4, dtype=dtype)[ids], -1, 0)


def mirror(targets, *steps):
    aug = augd.Pipeline([*steps, augd.Flip("X", p=1)], axes="CYX", targets=targets)
    return aug.draw({"image": IDS, "label": IDS})


@pytest.mark.parametrize("targets", [{"label": KIDNEYS}, {"organs": KIDNEYS}, KIDNEYS], ids=str)
def test_ids_and_scores_come_back_on_their_own_side(targets):
    draw = mirror(targets)
    assert_array_equal(draw(IDS, augd.Label()), MIRRORED)
    assert_array_equal(draw(one_hot(IDS), augd.Scores()), one_hot(MIRRORED))
    assert_array_equal(draw.invert(MIRRORED, augd.Label()), IDS)
    assert_array_equal(draw.invert(MIRRORED.astype(np.int64)), IDS)
    assert_array_equal(draw.invert({"predicted": MIRRORED}, {"predicted": augd.Label()})["predicted"], IDS)
    assert_array_equal(draw.invert(torch.tensor(one_hot(MIRRORED)), augd.Scores()), one_hot(IDS))
    assert_array_equal(draw.invert(one_hot(MIRRORED).transpose(1, 2, 0), augd.Scores(axes="YXC")).argmax(-1), IDS)
    assert_array_equal(draw.invert(MIRRORED, augd.Label(swap=[])), MIRRORED[:, ::-1])


def test_what_may_be_a_prediction_is_not_taken_for_an_image():
    draw, scores = mirror({"label": KIDNEYS}), one_hot(MIRRORED)
    for arguments in ([scores], [scores, augd.Image()], [MIRRORED], [np.float32(MIRRORED), augd.Image("nearest")]):
        with pytest.raises(augd.InvalidInput, match=r"Scores\(\) for class scores"):
            draw.invert(*arguments)
    assert_array_equal(draw.invert({"image": scores})["image"], scores[..., ::-1])
    assert_array_equal(draw.invert(scores, augd.Scores(swap=[])), scores[..., ::-1])
    assert_array_equal(mirror(None).invert(scores), scores[..., ::-1])


def test_a_label_with_no_swap_keeps_none_and_an_unknown_one_is_refused():
    draw = mirror({"label": KIDNEYS, "cells": augd.Label()})
    sample = dict.fromkeys(["label", "cells", "mask"], IDS)
    assert_array_equal(list(draw(sample).values()), [MIRRORED, IDS[:, ::-1], IDS[:, ::-1]])
    for targets in (None, augd.Label()):
        assert_array_equal(list(draw.invert(draw(sample), targets).values()), [IDS] * 3)
    with pytest.raises(augd.InvalidInput, match="labels have different `swap`s"):
        draw.invert(MIRRORED, augd.Label())
    with pytest.raises(augd.InvalidInput, match="2 channels along C"):
        draw.invert(one_hot(MIRRORED)[:2], augd.Scores(swap=[(1, 2)]))


def test_the_inverse_swaps_the_ids_that_a_relabel_gave():
    draw = mirror({"label": KIDNEYS}, augd.Relabel({1: 3, 3: 0}))
    result, expected = draw({"label": IDS}), np.array([0, 3, 2, 0])[IDS]
    assert_array_equal(draw.invert(result)["label"], expected)
    assert_array_equal(draw.invert(one_hot(result["label"]), augd.Scores()).argmax(axis=0), expected)


def test_scores_in_a_sample_are_interpolated_and_swapped_and_take_no_intensity(server):
    targets = {"label": KIDNEYS, "soft": augd.Scores(fill=(1, 0, 0, 0))}
    aug = augd.Pipeline([augd.Flip("X", p=1), augd.Shift(0.5, "X"), augd.Noise(1)], axes="CYX", targets=targets)
    result = aug({"image": IDS, "label": IDS, "soft": one_hot(IDS)})
    assert_allclose(result["soft"], (one_hot(MIRRORED) + one_hot(np.pad(MIRRORED, ((0, 0), (1, 0)))[:, :-1])) / 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, bool])
def test_a_one_hot_label_swaps_its_channels(dtype):
    draw = mirror({"label": KIDNEYS})
    result = draw({"label": one_hot(IDS, dtype)})
    assert_array_equal(result["label"], one_hot(MIRRORED, dtype), strict=True)
    assert_array_equal(draw.invert(result["label"], augd.Label()), one_hot(IDS, dtype), strict=True)


@pytest.mark.parametrize("hold", [np.int64, np.uint32, lambda ids: torch.tensor(ids).long()])
def test_a_lone_array_of_wide_integers_gets_no_new_ids(server, hold):
    ids = hold(np.kron(IDS * 10, np.ones((3, 3), np.uint8)))
    aug = augd.Pipeline([augd.Rotate(25), augd.Lambda(lambda array, rng: array), augd.Scale(1.2)], axes="YX")
    draw = augd.Pipeline([augd.Rotate(25), augd.Noise(1)], axes="YX").draw({"image": ids, "label": ids})
    for result in (aug(ids), aug.draw(ids)(ids), draw(ids), draw.invert(ids), draw.invert(np.uint8(np.asarray(ids)))):
        assert set(np.unique(np.asarray(result))) == {0, 10, 20, 30}


def test_a_lone_array_that_takes_intensity_transforms_is_an_image(server):
    aug = augd.Pipeline([augd.Shift(0.5, "X"), augd.Brightness(1)], axes="YX")
    image = np.array([[2, 4]])
    assert aug(image).tolist() == aug.draw(image)(image).tolist() == [[1, 3]]


@pytest.mark.parametrize("void", [0, 255])
def test_a_one_hot_label_with_unlabelled_voxels_swaps_its_channels_and_keeps_those(void):
    label = np.pad(one_hot(np.pad(IDS, 6), np.uint8), ((0, 0), (0, 1), (0, 0)), constant_values=void)
    aug = augd.Pipeline([augd.Flip("X", p=1), augd.Pad({"Y": 19})], axes="CYX", targets=augd.Label(void, swap=[(1, 2)]))
    draw = aug.draw(label)
    assert_array_equal(
        draw(label), np.pad(label[[0, 2, 1, 3], :, ::-1], ((0, 0), (1, 1), (0, 0)), constant_values=void)
    )
    assert_array_equal(draw.invert(draw(label)), label)


@pytest.mark.parametrize(
    "masks", [one_hot(np.pad(IDS, 6))[1:], one_hot(np.pad(IDS, 6)) * 0.8 + 0.05], ids=["no background", "soft"]
)
def test_a_swap_of_ids_is_refused_on_masks_or_scores(masks):
    with pytest.raises(augd.InvalidInput, match="masks or scores along C"):
        augd.Pipeline([augd.Flip()], axes="CYX", targets=KIDNEYS)(masks)
