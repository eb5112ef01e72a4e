"""The geometry that data states, in an affine, named axes or a named spacing, is honoured or refused."""

import collections
import dataclasses

import mrcfile
import numpy as np
import pandas
import pytest
import tensorstore
import torch
import xarray
import zarr
from monai.data import MetaTensor
from monai.transforms import Flip
from numpy.testing import assert_allclose, assert_array_equal

import augd
from augd.monai import Augmentd

FLIP = [augd.Flip("X", 1)]
RAMP = np.arange(64, dtype=np.uint8).reshape(8, 8)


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
def test_affines_that_disagree_are_refused(wrap, image, label, complaint):
    with pytest.raises(augd.InvalidInput, match=rf"sample\['label'\] has an affine.*{complaint}.*sample\['image'\]"):
        wrap(augd.Pipeline(FLIP, axes="CXYZ"))(scan(image, label))


@pytest.mark.parametrize("label", [shifted(AFFINE, [0.01, 0, 0.01]), np.eye(4)], ids=["rounded", "MONAI's default"])
def test_affines_that_agree_or_say_nothing_are_accepted(label):
    assert Augmentd(augd.Pipeline(FLIP, axes="CXYZ"))(scan(AFFINE, label))["label"].shape == (1, 8, 8, 8)


NAMED = {
    "xarray": lambda names: xarray.DataArray(RAMP, dims=names),
    "tensorstore": lambda names: tensorstore.array(RAMP).label[names],
    "zarr": lambda names: zarr.create_array({}, data=RAMP, dimension_names=names),
}


@pytest.mark.parametrize("named", NAMED.values(), ids=NAMED)
@pytest.mark.parametrize("names", [("y", "x"), ("lat", "lon")])
def test_axes_named_in_another_order_are_refused(named, names):
    sample = {"image": named(names), "label": named(names[::-1])}
    with pytest.raises(
        augd.InvalidInput, match=r"sample\['label'\] (calls an axis 'x'|names its axes in another order)"
    ):
        augd.Pipeline(FLIP, axes="YX")(sample)
    declared = augd.Pipeline(FLIP, axes="YX", targets={"label": augd.Label(axes="XY")})
    assert_array_equal(declared(sample)["label"], RAMP[::-1])


def test_coordinates_that_run_the_other_way_are_refused():
    image = xarray.DataArray(RAMP, {"y": np.arange(8), "x": np.arange(8) / 2})
    aug = augd.Pipeline(FLIP, axes="YX")
    aug({"image": image, "label": image.copy(), "mask": xarray.DataArray(RAMP)})
    with pytest.raises(augd.InvalidInput, match=r"sample\['label'\] has other coordinates along X"):
        aug({"image": image, "label": image[:, ::-1]})


@pytest.mark.parametrize("named", NAMED.values(), ids=NAMED)
def test_an_arrays_own_names_are_not_contradicted(named):
    for names in (("x", "y"), ("time", "x")):
        with pytest.raises(augd.InvalidInput, match="calls an axis"):
            augd.Pipeline(FLIP, axes="YX")(named(names))
    assert_array_equal(augd.Pipeline(FLIP, axes="XY")(named(("x", "y"))), RAMP[::-1])
    assert_array_equal(augd.Pipeline(FLIP, axes="YX")(named(("z", "x"))), RAMP[:, ::-1])


def test_planes_may_serve_as_channels():
    stack = xarray.DataArray(np.stack([RAMP] * 3), dims=("z", "y", "x"))
    assert_array_equal(augd.Pipeline(FLIP, axes="CYX")(stack), stack.values[..., ::-1])


def positions(affine, shape):
    return np.einsum("ij,j...->...i", affine[:3, :3], np.indices(shape)) + affine[:3, 3]


def ball(affine, shape):
    places = positions(affine, shape)
    return np.linalg.norm(places - places.mean(axis=(0, 1, 2)), axis=-1) < 16


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


THICK = shifted(np.diag([1.0, -1, 4, 1]), [5, 6, 7])
TILTED = THICK + np.outer([0, 4 * np.tan(np.radians(25)), 0, 0], [0, 0, 1, 0])


@pytest.mark.parametrize("wrap", [Augmentd, lambda aug: aug], ids=["Augmentd", "Pipeline"])
@pytest.mark.parametrize("affine", [THICK, TILTED], ids=["thick", "tilted"])
@pytest.mark.parametrize("first", [[], [augd.Flip("Z", p=1), augd.Rot90(1, "ZX")]], ids=["alone", "after a turn"])
def test_a_scan_rotates_rigidly_and_keeps_a_true_affine(server, wrap, affine, first):
    shape = (40, 56, 12)
    label = MetaTensor(torch.tensor(ball(affine, shape))[None].byte(), affine=torch.tensor(affine))
    ramp = MetaTensor(torch.tensor(positions(affine, shape)).movedim(-1, 0).float(), affine=torch.tensor(affine))
    result = wrap(augd.Pipeline([*first, augd.Rotate(70, "YZ")], axes="CXYZ"))({"image": ramp, "label": label})
    moved, shape = result["label"].affine.numpy(), result["label"].shape[1:]
    assert dice(result["label"].numpy()[0] > 0, ball(moved, shape)) > 0.9
    assert np.linalg.norm(moved[:3, :3], axis=0).max() == pytest.approx(np.linalg.norm(affine[:3, 2]))
    inside = ball(moved, shape)
    assert_allclose(result["image"].movedim(0, -1).numpy()[inside], positions(moved, shape)[inside], atol=1e-3)


def test_a_rotation_within_tilted_slices_keeps_each_in_its_plane(server):
    planes = MetaTensor(torch.arange(12.0).expand(1, 9, 9, 12), affine=torch.tensor(TILTED))
    assert_allclose(augd.Pipeline([augd.Rotate(40, "XY")], axes="CXYZ", border="nearest")(planes), planes, atol=1e-4)


def test_in_a_plain_pipeline_an_affine_serves_resample_and_flip_but_lengths_stay_in_voxels(server):
    planes = MetaTensor(torch.arange(4.0).expand(1, 2, 2, 4), affine=torch.tensor(THICK))
    assert augd.Pipeline([augd.Resample(1)], axes="CXYZ")(planes).pixdim.tolist() == [1, 1, 1]
    assert augd.Pipeline([augd.Resample(1)], axes="CXYZ").draw(planes).spacing == (1, 1, 1)
    assert augd.Pipeline([augd.Flip("SI", p=1)], axes="CXYZ")(planes)[0, 0, 0].tolist() == [3, 2, 1, 0]
    draw = augd.Pipeline([augd.Shift({"Z": 1})], axes="CXYZ").draw(planes)
    assert draw(planes)[0, 0, 0].tolist() == [0, 0, 1, 2]
    assert_allclose(draw.invert(draw(planes)).affine, THICK)


def test_a_meta_tensor_whose_affine_does_not_describe_its_values_is_refused():
    volume = MetaTensor(torch.zeros(1, 4, 4, 4), affine=torch.tensor(THICK))
    with pytest.raises(augd.InvalidInput, match="lazy operations pending"):
        augd.Pipeline(FLIP, axes="CXYZ")(Flip(0, lazy=True)(volume))
    with pytest.raises(augd.InvalidInput, match="invalid spacing"):
        augd.Pipeline(FLIP, axes="CXYZ")(
            MetaTensor(volume.as_tensor(), affine=torch.diag(torch.tensor([1.0, 0, 1, 1])))
        )


def test_an_xarrays_coordinates_make_a_rotation_rigid(server):
    values = ball(np.diag([4.0, 1, 1, 1]), (12, 48, 48))
    held = xarray.DataArray(values, {"z": np.arange(12) * 4e-6, "y": np.arange(48) * 1e-6, "x": np.arange(48) * 1e-6})
    assert dice(augd.Pipeline([augd.Rotate(70, "ZY")], axes="ZYX")({"label": held})["label"], values) > 0.9


@dataclasses.dataclass
class Sizes:
    size_x: float
    size_y: float
    size_z: float


def voxel_size(folder):
    with mrcfile.new(folder / "a.mrc", np.zeros((4, 8, 8), np.float32)) as file:
        file.voxel_size = 1, 1, 4
        return file.voxel_size


@pytest.mark.parametrize(
    "make",
    [
        voxel_size,
        lambda _: collections.namedtuple("Spacing", "x y z")(1, 1, 4),
        lambda _: collections.namedtuple("Spacing", "dy dz dx")(1, 4, 1),
        lambda _: collections.namedtuple("Spacing", "width height depth")(1, 1, 4),
        lambda _: Sizes(1, 1, 4),
        lambda _: pandas.Series({"X": 1.0, "Y": 1.0, "Z": 4.0}),
    ],
    ids=["mrcfile", "named tuple", "other names", "words", "dataclass", "series"],
)
def test_a_spacing_with_named_axes_is_matched_by_name(server, tmp_path, make):
    spacing, stack, resample = make(tmp_path), np.zeros((4, 8, 8), np.float32), [augd.Resample(1)]
    assert augd.Pipeline(resample, axes="ZYX", spacing=spacing)(stack).shape == (16, 8, 8)
    assert augd.Pipeline(resample, axes="ZYX")(stack, spacing=spacing).shape == (16, 8, 8)
    assert augd.Pipeline(resample, axes="YX", spacing=spacing)(stack[0]).shape == (8, 8)
    assert augd.Pipeline([augd.Resample(spacing)], axes="ZYX", spacing=1)(stack).shape == (1, 8, 8)
    by_entry = augd.Pipeline([augd.Resample({"Z": 2})], axes="ZYX", spacing="size")
    result = by_entry({"image": stack, "size": spacing})
    assert result["image"].shape == (8, 8, 8)
    assert type(result["size"]) is type(spacing)
    assert by_entry.draw(result).spacing == (2, 1, 1)
    assert by_entry.draw(result).shape == (8, 8, 8)


def test_sizes_with_named_axes_are_matched_by_name_and_a_missing_spacing_is_refused():
    size = collections.namedtuple("Size", "x y")(x=2, y=6)
    assert augd.Pipeline([augd.CenterCrop(size)], axes="YX")(RAMP).shape == (6, 2)
    with pytest.raises(augd.InvalidInput, match="spacing must be"):
        augd.Pipeline([], axes="ZYX", spacing=collections.namedtuple("Sizes", "Z Y X")(None, 1, 1))
