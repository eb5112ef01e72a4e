"""What does not move with the image, is refused by name."""

import collections
import dataclasses
import datetime
import enum
import logging
import pathlib
import pickle
import types
import uuid

import numpy as np
import PIL.Image
import pytest
import SimpleITK
import torch
from numpy.testing import assert_array_equal
from omegaconf import OmegaConf

import augd

FLIP = [augd.Flip("X", 1)]
RAMP = np.arange(64, dtype=np.uint8).reshape(8, 8)


class Slotted:
    __slots__ = ("mask",)

    def __init__(self, mask):
        self.mask = mask


class Foreign:
    size = (8, 8)


@dataclasses.dataclass
class About:
    notes: dict

    def __post_init__(self):
        self.derived = self.notes.pop("derived", None)


def ragged(*items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


LEFT_BEHIND = {
    "object": ("extra", types.SimpleNamespace(mask=RAMP)),
    "slots": ("extra", Slotted(torch.tensor(RAMP))),
    "deep object": ("extra", [types.SimpleNamespace(parts={"a": [Slotted(PIL.Image.fromarray(RAMP))]})]),
    "deep in a dataclass": ("extra", About({"depth": RAMP})),
    "beside a dataclass's fields": ("extra", About({"derived": RAMP})),
    "deque": ("extra", collections.deque([RAMP])),
    "object array": ("extra", ragged(RAMP, RAMP[1:])),
    "SimpleITK label": ("label", SimpleITK.GetImageFromArray(RAMP)),
    "SimpleITK elsewhere": ("extra", SimpleITK.GetImageFromArray(RAMP)),
    "unknown type": ("label", Foreign()),
    "tuples": ("keypoints", [(1, 1), (2, 2)]),
    "rows as arrays": ("extra", [np.array([1.0, 1]), torch.tensor([2, 2])]),
    "polygons": ("extra", [{"segmentation": [[0, 0, 1, 1, 2, 0], [3, 3, 4, 4, 5, 3, 4, 2]]}]),
    "Hydra's rows": ("extra", OmegaConf.create([[1, 1], [2, 2]])),
    "one box": ("bbox", [1, 1, 3, 3]),
    "one point": ("point", np.array([1, 1])),
    "records": ("extra", np.zeros(3, [("x", float), ("y", float)])),
}


@pytest.mark.parametrize(("key", "value"), LEFT_BEHIND.values(), ids=LEFT_BEHIND)
def test_what_would_stay_beside_a_flipped_image_is_refused(key, value):
    sample = {"image": RAMP, key: value}
    with pytest.raises(augd.InvalidInput, match=rf"sample\['{key}'\].*left behind.*Keep"):
        augd.Pipeline([augd.Flip(p=0)], axes="YX")(sample)  # at once, and not when the flip first fires
    with pytest.raises(augd.InvalidInput, match="left behind"):
        augd.Pipeline(FLIP, axes="YX").draw(RAMP)(sample)
    assert augd.Pipeline(FLIP, axes="YX", targets={key: augd.Keep()})(sample)[key] is value
    augd.Pipeline([augd.Noise(1, p=0)], axes="YX")(sample)


def test_ordinary_metadata_is_accepted():
    class Raises:
        @property
        def shape(self):
            raise RuntimeError

    rest = {
        "label": enum.Enum("Kind", "cat").cat,
        "mask": pathlib.Path("mask.tif"),
        "seg": [np.int64(1), np.int64(2)],
        "about": [datetime.date.today(), uuid.uuid4(), logging.getLogger(), torch.float32, {1, 2}, len, np],
        "header": types.SimpleNamespace(affine=np.eye(4), origin=np.zeros(3), odd=Raises()),
        "affine": np.eye(4).tolist(),
        "spacing": (1, 1),
        "classes": torch.tensor([1, 2]),
        "names": [("a", "b")],
        "keypoints": [],
        "config": OmegaConf.create({"size": [1, 2]}),
    }
    result = augd.Pipeline(FLIP, axes="YX")({"image": RAMP, **rest})
    assert all(result[key] is value for key, value in rest.items())


def test_an_unreadable_image_with_a_target_is_refused_with_the_way_to_read_it():
    with pytest.raises(augd.InvalidInput, match=r"sample\['label'\].*GetArrayFromImage"):
        augd.Pipeline(FLIP, axes="YX", targets=augd.Label())({"label": SimpleITK.GetImageFromArray(RAMP)})


@pytest.mark.parametrize(("written", "key"), [("lable", "label"), ("masks", "mask"), ("Seg", "seg"), ("sge", "seg")])
def test_a_misspelt_target_is_refused(written, key):
    aug = augd.Pipeline(FLIP, axes="YX", targets={"pair": {written: augd.Label(swap=[(1, 2)])}})
    with pytest.raises(augd.InvalidInput, match=rf"has '{written}', but the sample has sample\['pair'\]\['{key}'\]"):
        aug({"pair": {"image": RAMP, key: RAMP}})


def test_a_target_for_an_entry_that_only_some_samples_have_is_accepted():
    targets = dict.fromkeys(["label2", "label_b", "weights", "paths"], augd.Label())
    result = augd.Pipeline(FLIP, axes="YX", targets=targets)({"image": RAMP, "label": RAMP, "path": "a.tif"})
    assert_array_equal(result["label"], RAMP[:, ::-1])


@pytest.mark.parametrize("target", [augd.Label(fill=-1), augd.Image(fill=5), augd.Image(fill="min")], ids=repr)
@pytest.mark.parametrize("border", ["reflect", "wrap"])
def test_a_fill_that_the_border_never_uses_warns_when_built(target, border):
    with pytest.warns(UserWarning, match=r"fill is unused: sample\['a'\]") as caught:
        aug = augd.Pipeline([augd.Rotate()], axes="YX", targets={"a": target}, border=border)
    assert [warning.filename for warning in caught] == [__file__]
    assert pickle.loads(pickle.dumps(aug)) == aug
    augd.Pipeline([augd.Rotate()], axes="YX", targets={"a": target})
    augd.Pipeline([augd.Rotate()], axes="YX", targets={"a": type(target)()}, border=border)


@pytest.mark.parametrize(
    ("axes", "shape", "likelier"),
    [
        ("CYX", (300, 500, 3), "YXC"),
        ("YXC", (3, 32, 32), "CYX"),
        ("TCYX", (5, 32, 32, 1), "TYXC"),
        ("CZYX", (20, 32, 32, 2), "ZYXC"),
        ("ZYXC", (2, 20, 32, 32), "CZYX"),
    ],
)
def test_channels_at_the_other_end_are_refused(axes, shape, likelier):
    with pytest.raises(augd.InvalidInput, match=f"Write axes='{likelier}'"):
        augd.Pipeline(FLIP, axes=axes)(np.zeros(shape, np.uint8))
    augd.Pipeline(FLIP, axes=likelier)(np.zeros(shape, np.uint8))
    augd.Pipeline(FLIP, axes=axes, targets=augd.Image(axes=axes))(np.zeros(shape, np.uint8))


@pytest.mark.parametrize(
    ("axes", "shape"),
    [("CYX", (200, 32, 32)), ("CYX", (200, 3, 3)), ("CXYZ", (1, 64, 64, 3)), ("ZYXC", (3, 64, 64, 40))],
)
def test_many_channels_and_thin_stacks_are_accepted(axes, shape):
    assert augd.Pipeline(FLIP, axes=axes)(np.zeros(shape, np.uint8)).shape == shape


CLIP = [augd.Crop({"T": 3}, {"T": 4})]
MOVIE = np.zeros((6, 8, 8), np.uint8)


@pytest.mark.parametrize("key", ["label", "times"])
@pytest.mark.parametrize("hold", [np.array, torch.tensor, list, tuple])
def test_a_value_for_each_frame_is_cropped_with_the_frames_or_refused(key, hold):
    sample = {"image": MOVIE, key: hold([0, 1, 2, 3, 4, 5]), "classes": [1, 2]}
    with pytest.raises(augd.InvalidInput, match=rf"sample\['{key}'\] has as many items as there are frames"):
        augd.Pipeline(CLIP, axes="TYX")(sample)
    for target, expected in [
        (augd.Label(fill=9, axes="T"), [3, 4, 5, 9]),
        (augd.Label(axes="T", border="mirror"), [3, 4, 5, 4]),
        (augd.Keep(), range(6)),
    ]:
        result = augd.Pipeline([augd.Flip(), *CLIP], axes="TYX", targets={key: target})(sample)[key]
        assert type(result) is type(sample[key])
        assert list(result) == list(expected)


def test_values_for_each_frame_go_back_with_the_frames_and_must_be_as_many():
    aug = augd.Pipeline(CLIP, axes="TYX", targets={"phase": augd.Image(axes="TC")})
    sample = {"image": MOVIE, "phase": np.arange(12.0).reshape(6, 2)}
    draw = aug.draw(sample)
    assert_array_equal(draw.invert(draw(sample))["phase"], sample["phase"] * (np.arange(6) >= 3)[:, None])
    with pytest.raises(augd.InvalidInput, match=r"sample\['phase'\] has 5 frames"):
        aug(sample | {"phase": np.zeros((5, 2))})


def test_a_table_for_each_frame_is_refused_by_a_crop_along_t():
    aug = augd.Pipeline(CLIP, axes="TYX", targets={"spots": augd.Points()})
    with pytest.raises(augd.InvalidInput, match="Points go in one table"):
        aug({"image": MOVIE, "spots": [np.zeros((2, 2))] * 6})
    with pytest.warns(augd.AugdWarning, match="One item for each frame"):
        assert len(aug({"image": MOVIE, "spots": [(1, 1)] * 6})["spots"]) == 6


def test_a_short_films_shape_is_not_taken_for_a_value_for_each_frame():
    aug, sample = augd.Pipeline([augd.Crop({"T": 1}, {"T": 2})], axes="TYX"), {"image": MOVIE[:3]}
    assert aug(sample | {"original_shape": (3, 8, 8)})["original_shape"] == (3, 8, 8)
    for per_frame in ({"phase": (0, 1, 2)}, {"cell_size": [4, 5, 6]}):
        with pytest.raises(augd.InvalidInput, match="as many items as there are frames"):
            aug(sample | per_frame)
