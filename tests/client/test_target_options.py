"""Borders, fills, zooms and `stretch` are checked, stored and declared to the server."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import augd

IMAGE = np.ones((3, 8, 8), np.float32)
COARSE = {"label": augd.Label(zoom=0.25)}
UNEVEN = {"image": augd.Image(zoom={"X": 2})}


@pytest.mark.parametrize(
    ("kind", "arguments", "complaint"),
    [
        (augd.Image, {"border": "edge"}, "border must be one of constant, nearest"),
        (augd.Label, {"border": 0}, "border must be one of"),
        *[
            (augd.Image, {"zoom": zoom}, "zoom must be from 1/64 to 64")
            for zoom in (0, -2, 65, 0.33, np.nan, "2", None)
        ],
        *[(augd.Label, {"zoom": zoom}, "zoom must be from") for zoom in (True, (1, 0), {"Y": (1, 2)})],
        (augd.Image, {"zoom": (2,)}, "one for each spatial axis"),
        (augd.Image, {"zoom": {"T": 2}}, "must be Z, Y or X"),
        *[(augd.Image, {"fill": fill}, "a number for each of 1 to") for fill in ((), (1, "min"), (1, np.inf), [[1]])],
        (augd.Image, {"fill": (1, 256), "dtype": "uint8"}, "does not fit dtype=uint8"),
        (augd.Label, {"fill": (1, 2)}, "fill must be a number"),
        (augd.Vectors, {"stretch": 0}, "stretch must be True or False"),
    ],
)
def test_a_bad_target_fails_as_it_is_built(kind, arguments, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        kind(**arguments)


@pytest.mark.parametrize(
    ("step", "targets", "complaint"),
    [
        (augd.Flip(), augd.Image(zoom=(1, 2, 2)), "does not match the pipeline's spatial axes"),
        (augd.Flip(), augd.Image(zoom={"Z": 2}), "does not match the pipeline's spatial axes"),
        (
            augd.RandomCrop(6, p=0),
            COARSE,
            r"size must be a multiple of 4 along Y, and is 6: sample\['label'\] has zoom",
        ),
        (augd.Crop({"X": -2}, 4), COARSE, "start must be a multiple of 4 along X"),
        (augd.OneOf([augd.CenterCrop((4, 5))]), COARSE, "size must be a multiple of 4 along X"),
        (augd.Resize(3), augd.Image(zoom=1.5), "size must be a multiple of 2"),
        (augd.Rot90(), UNEVEN, "cannot swap the axes 'YX'"),
        (augd.Transpose(), UNEVEN, "cannot swap the axes 'YX'"),
        (augd.Spike(0.1), UNEVEN, r"Spike cannot act on sample\['image'\], which has a zoom"),
    ],
)
def test_a_step_that_cannot_suit_a_zoom_fails_as_the_pipeline_is_built(step, targets, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        augd.Pipeline([step], axes="YX", targets=targets)


def test_steps_that_leave_the_zoom_alone_are_taken(server):
    steps = [augd.Rot90(2), augd.Rot90(1, "ZY"), augd.Spike(0.1, only=["plain"])]
    image = np.arange(48.0).reshape(2, 3, 8)
    aug = augd.Pipeline(steps, axes="ZYX", targets=UNEVEN | {"plain": augd.Image()})
    assert_array_equal(aug({"image": image, "plain": image[..., :4]})["image"], np.rot90(image[:, ::-1, ::-1]))


@pytest.mark.parametrize(
    ("targets", "sample", "complaint"),
    [
        (augd.Image(fill=(1, 2)), IMAGE, "has 3 channels, reading its axes as 'CYX', but its fill has 2 values"),
        (augd.Image(fill=(1, 1, 1)), IMAGE[0], "has no C axis"),
        (augd.Image(fill=(1, 2, 300)), IMAGE.astype(np.uint8), "uint8, which cannot hold fill"),
        (augd.Image(zoom=3), IMAGE, "at zoom=3 is not a whole number of the sample's voxels"),
        (COARSE, {"image": IMAGE, "label": IMAGE}, r"\(the grid \(32, 32\) at zoom=0.25\).*must share one grid"),
    ],
)
def test_a_sample_that_does_not_fit_its_target_is_refused(targets, sample, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        augd.Pipeline([augd.Flip()], axes="CYX", targets=targets)(sample)


def test_an_inverse_onto_a_grid_that_the_draw_does_not_suit_is_refused():
    draw = augd.Pipeline([augd.Crop(0, 4)], axes="YX").draw(np.ones((7, 7)))
    with pytest.raises(augd.InvalidInput, match="declare that zoom in the targets"):
        draw.invert(np.ones((2, 2)), augd.Label(zoom=0.5))


def test_an_empty_stack_takes_any_fills():
    aug = augd.Pipeline([augd.Pad(10)], axes="CYX", targets=augd.Image(fill=(1, 2, 3)))
    assert aug(IMAGE[:0]).shape == (0, 10, 10)


def test_the_options_are_saved_and_pickled(tmp_path):
    targets = {
        "image": augd.Image(fill=(255, np.nan, 0.5), zoom=(2, 1 / 3), border="constant"),
        "label": augd.Label(zoom={"x": 0.5}, border="wrap"),
        "flow": augd.Vectors(stretch=False),
    }
    aug = augd.Pipeline([augd.Flip()], axes="CYX", targets=targets, border="reflect")
    aug.save(tmp_path / "targets.json")
    for copy in (augd.Pipeline.load(tmp_path / "targets.json"), pickle.loads(pickle.dumps(aug))):
        assert copy == aug
        assert repr(copy) == repr(aug)
    assert "Label(border='wrap', zoom={'X': 0.5})" in repr(aug)


def test_the_warnings_about_fills_follow_each_entrys_border(server):
    def warned(steps, target, border, name):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            augd.Pipeline(steps, axes="YX", targets={name: target}, border=border)
        return [str(each.message)[:16] for each in caught]

    assert warned([augd.Rotate()], augd.Label(fill=9, border="constant"), "reflect", "ignored there") == []
    assert warned([augd.Rotate()], augd.Image(fill=(0, 0), border="wrap"), "constant", "zeros") == []
    assert warned([augd.Rotate()], augd.Image(fill=(0, 1), border="wrap"), "constant", "own") == ["A fill is unused"]
