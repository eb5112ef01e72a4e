"""What does not move with the image, or does not line up with it, is warned of by name."""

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
import tensorstore
import torch
import xarray
import zarr
from monai.data import MetaTensor
from monai.transforms import Spacingd
from numpy.testing import assert_array_equal
from omegaconf import OmegaConf

import augd
from augd.monai import Augmentd

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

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
def test_what_stays_beside_a_flipped_image_is_named(key, value):
    sample = {"image": RAMP, key: value}
    with pytest.warns(UserWarning, match=rf"Left behind: sample\['{key}'\]") as caught:
        result = augd.Pipeline(FLIP, axes="YX")(sample)
    assert [warning.filename for warning in caught] == [__file__]
    assert result[key] is value
    augd.Pipeline(FLIP, axes="YX", targets={key: augd.Keep()})(sample)
    augd.Pipeline([augd.Noise(1, p=0)], axes="YX")(sample)


def test_ordinary_metadata_is_not_warned_of():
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
def test_a_misspelt_target_warns(written, key):
    aug = augd.Pipeline(FLIP, axes="YX", targets={"pair": {written: augd.Label(swap=[(1, 2)])}})
    with pytest.warns(UserWarning, match=rf"has '{written}', but the sample has sample\['pair'\]\['{key}'\]"):
        aug({"pair": {"image": RAMP, key: RAMP}})


def test_a_target_for_an_entry_that_only_some_samples_have_is_not_warned_of():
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
def test_channels_at_the_other_end_warn(axes, shape, likelier):
    with pytest.warns(UserWarning, match=f"Write axes='{likelier}'"):
        augd.Pipeline(FLIP, axes=axes)(np.zeros(shape, np.uint8))
    augd.Pipeline(FLIP, axes=likelier)(np.zeros(shape, np.uint8))


@pytest.mark.parametrize(
    ("axes", "shape"),
    [("CYX", (200, 32, 32)), ("CYX", (200, 3, 3)), ("CXYZ", (1, 64, 64, 3)), ("ZYXC", (3, 64, 64, 40))],
)
def test_many_channels_and_thin_stacks_are_not_warned_of(axes, shape):
    assert augd.Pipeline(FLIP, axes=axes)(np.zeros(shape, np.uint8)).shape == shape


def scan(image_affine, label_affine):
    values = torch.zeros(1, 8, 8, 8)
    return {
        key: MetaTensor(values, affine=torch.tensor(affine, dtype=torch.float64))
        for key, affine in (("label", label_affine), ("image", image_affine))
    }


def shifted(affine, by):
    return affine + np.outer([*by, 0], [0, 0, 0, 1])


AFFINE = np.diag([0.8, 0.8, 3, 1])


@pytest.mark.parametrize("wrap", [Augmentd, lambda aug: aug], ids=["Augmentd", "Pipeline"])
@pytest.mark.parametrize(
    ("image", "label", "complaint"),
    [
        (AFFINE, shifted(AFFINE * [-1, 1, 1, 1], [5.6, 0, 0]), "reverses the X"),
        (np.eye(4), np.diag([-1, 1, 1, 1]), "reverses the X"),
        (np.diag([-1, 1, 1, 1]), np.eye(4), "reverses the X"),
        (AFFINE, AFFINE[:, [1, 0, 2, 3]], "another order"),
        (AFFINE, shifted(AFFINE, [0, 0, 6]), "2 voxels from"),
        (AFFINE, AFFINE * [2, 1, 1, 1], "7 voxels from"),
    ],
)
def test_affines_that_disagree_warn(wrap, image, label, complaint):
    with pytest.warns(UserWarning, match=rf"sample\['label'\] has an affine.*{complaint}.*sample\['image'\]"):
        wrap(augd.Pipeline(FLIP, axes="CXYZ"))(scan(image, label))


@pytest.mark.parametrize("label", [shifted(AFFINE, [0.01, 0, 0.01]), np.eye(4)], ids=["rounded", "MONAI's default"])
def test_affines_that_agree_or_say_nothing_are_not_warned_of(label):
    assert Augmentd(augd.Pipeline(FLIP, axes="CXYZ"))(scan(AFFINE, label))["label"].shape == (1, 8, 8, 8)


NAMED = {
    "xarray": lambda names: xarray.DataArray(RAMP, dims=names),
    "tensorstore": lambda names: tensorstore.array(RAMP).label[names],
    "zarr": lambda names: zarr.create_array({}, data=RAMP, dimension_names=names),
}


@pytest.mark.parametrize("named", NAMED.values(), ids=NAMED)
def test_axes_named_in_another_order_warn(named):
    sample = {"image": named(("y", "x")), "label": named(("x", "y"))}
    with pytest.warns(UserWarning, match=r"sample\['label'\] names its axes in another order"):
        augd.Pipeline(FLIP, axes="YX")(sample)
    declared = augd.Pipeline(FLIP, axes="YX", targets={"label": augd.Label(axes="XY")})
    assert_array_equal(declared(sample)["label"], RAMP[::-1])


def test_coordinates_that_run_the_other_way_warn():
    image = xarray.DataArray(RAMP, {"y": np.arange(8), "x": np.arange(8) / 2})
    aug = augd.Pipeline(FLIP, axes="YX")
    aug({"image": image, "label": image.copy(), "mask": xarray.DataArray(RAMP)})
    with pytest.warns(UserWarning, match=r"sample\['label'\] has other coordinates along X"):
        aug({"image": image, "label": image[:, ::-1]})


def test_a_rotation_on_a_tilted_grid_warns_until_the_grid_is_square(server):
    tilted = AFFINE.copy()
    tilted[1, 2] = 3 * np.tan(np.radians(25))
    sample = scan(tilted, tilted)
    rotate = Augmentd(augd.Pipeline([augd.Rotate(30, "YZ")], axes="CXYZ"))
    with pytest.warns(UserWarning, match="tilted grid also shears.*25°"):
        rotate(sample)
    Augmentd(augd.Pipeline([augd.Flip(p=1), augd.Resample(2), augd.CenterCrop(4)], axes="CXYZ"))(sample)
    square = Spacingd(["image", "label"], (1, 1, 2))(sample)
    turn = (rotate(square)["image"].affine @ torch.linalg.inv(square["image"].affine))[:3, :3]
    assert torch.allclose(turn @ turn.T, torch.eye(3, dtype=turn.dtype), atol=1e-6)
