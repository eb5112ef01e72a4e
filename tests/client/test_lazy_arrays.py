"""Lazy arrays, pictures and empty stacks give what the plain array of their values gives."""

import dataclasses

import ml_dtypes
import nibabel
import numpy as np
import PIL.Image
import pytest
import scipy.sparse
import tensorstore
import torch
import xarray
from numpy.testing import assert_array_equal

import augd
from tests.support.holders import Lazy, nifti_dataobj

FLIP = [augd.Flip("X", 1)]
RAMP = np.arange(120, dtype=np.uint8).reshape(10, 12)
STORED = np.array([[[24, 1024, 1064]]], np.uint16)


@pytest.mark.parametrize("steps", [[], [augd.Brightness(1)]], ids=["host", "device"])
def test_a_nifti_gives_its_values_after_slope_and_intercept(server, steps):
    aug = augd.Pipeline(steps, axes="ZYX")
    assert aug(nifti_dataobj(STORED, 1, -1024)).ravel().tolist() == [-1000, 0, 40]
    assert aug(nifti_dataobj(STORED, 0.125, 0.5)).ravel().tolist() == [3.5, 128.5, 133.5]


def test_a_scaled_nifti_takes_a_fill_and_a_minimum_on_its_true_scale():
    ct = nifti_dataobj(STORED, 1, -1024)
    for fill, expected in ((-2000, -2000), ("min", -1000)):
        aug = augd.Pipeline([augd.Shift(1, "X")], axes="ZYX", targets=augd.Image(fill=fill))
        assert aug(ct).ravel().tolist() == [expected, -1000, 0]


def test_an_unscaled_nifti_keeps_its_dtype():
    assert_array_equal(augd.Pipeline([], axes="ZYX")(nifti_dataobj(STORED, 1, 0)), STORED, strict=True)


def test_a_whole_nifti_image_is_refused_with_the_way_to_read_it():
    with pytest.raises(augd.InvalidInput, match=r"sample\['image'\].*`.dataobj`"):
        augd.Pipeline([], axes="ZYX")({"image": nibabel.Nifti1Image(STORED, np.eye(4))})


def test_an_array_that_cannot_give_an_empty_slice_is_still_read_by_its_values():
    class Planes(Lazy):
        def __getitem__(self, index):
            return np.stack([row[index[1]] - 0.5 for row in self.values[index[0]]])

    assert_array_equal(augd.Pipeline(FLIP, axes="YX")(Planes(RAMP)), RAMP[:, ::-1] - 0.5, strict=True)


def test_slices_that_change_dtype_are_refused_only_if_values_would_change():
    class Fickle(Lazy):
        offset = 0

        def __getitem__(self, index):
            part = self.values[index]
            return part.astype(np.int64) + self.offset if part.size else part

    aug, array = augd.Pipeline([], axes="YX"), Fickle(RAMP)
    assert_array_equal(aug({"image": array})["image"], RAMP, strict=True)
    array.offset = -5
    with pytest.raises(augd.InvalidInput, match=r"sample\['image'\] gave uint8 at first"):
        aug({"image": array})


def test_slices_of_the_wrong_shape_are_refused_and_not_broadcast():
    class FirstRow(Lazy):
        def __getitem__(self, index):
            return self.values[:1, index[1]]

    for array in (FirstRow(RAMP), scipy.sparse.csr_array(RAMP)):
        with pytest.raises(augd.InvalidInput, match=r"sample\['image'\]"):
            augd.Pipeline([], axes="YX")({"image": array})


def test_masked_voxels_are_refused():
    assert_array_equal(augd.Pipeline([], axes="YX")(Lazy(np.ma.masked_array(RAMP, False))), RAMP)
    with pytest.raises(augd.InvalidInput, match=r"sample\['image'\] has masked voxels.*filled"):
        augd.Pipeline([], axes="YX")({"image": Lazy(np.ma.masked_equal(RAMP, 5))})


def test_a_shape_of_numpy_integers_works_and_spoils_no_later_array(server, rng):
    values = rng.random((37, 41), np.float32)  # no other test has this shape, which may be cached
    lazy = Lazy(values)
    lazy.shape = tuple(np.array(values.shape, np.int32))
    aug = augd.Pipeline([augd.Rotate(20), augd.Noise(1)], axes="YX")
    assert_array_equal(aug(lazy, key=1), aug(values, key=1))


def test_a_lazy_array_may_be_written_as_a_dataclass():
    @dataclasses.dataclass
    class Doubled:
        half: np.ndarray
        shape: tuple = RAMP.shape
        dtype: np.dtype = RAMP.dtype

        def __getitem__(self, index):
            return self.half[index] * 2

    assert_array_equal(augd.Pipeline(FLIP, axes="YX")(Doubled(RAMP)), RAMP[:, ::-1] * 2)


def test_tensorstore_reads_by_parts_wherever_its_indices_start(server, tmp_path):
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(tmp_path)}}
    stored = tensorstore.open(spec, create=True, shape=RAMP.shape, dtype=tensorstore.uint8).result()
    stored[...] = RAMP
    aug = augd.Pipeline([augd.Rotate(20), augd.Crop(-1, 6)], axes="YX", targets=augd.Image(fill="min"))
    assert_array_equal(aug(stored), aug(RAMP), strict=True)
    assert_array_equal(aug(stored[2:, 3:]), aug(RAMP[2:, 3:]), strict=True)


def test_lazy_bfloat16_is_read_by_parts():
    lazy = Lazy(RAMP.astype(ml_dtypes.bfloat16))
    assert_array_equal(augd.Pipeline([augd.Crop(1, 2)], axes="YX")(lazy), lazy.values[1:3, 1:3], strict=True)


def test_points_and_fields_may_be_lazy():
    aug = augd.Pipeline(FLIP, axes="YX", targets=(augd.Image(), augd.Points()))
    assert aug((xarray.DataArray(RAMP), tensorstore.array(np.array([[1.0, 2]]))))[1].tolist() == [[1, 9]]
    assert augd.Deform(tensorstore.array(np.ones((2, 3, 3)))) == augd.Deform(np.ones((2, 3, 3)))


@pytest.mark.parametrize("hold", [lambda picture: picture, np.asarray, lambda picture: torch.tensor(np.array(picture))])
def test_true_is_1_in_a_one_bit_picture(server, hold):
    bits = RAMP % 3 == 0
    held = hold(PIL.Image.fromarray(bits))
    assert_array_equal(augd.Pipeline([augd.Brightness(1)], axes="YX")(held), bits.astype(np.float32))
    blend = augd.Pipeline([augd.Shift(0.25)], axes="YX")
    assert_array_equal(blend(held), blend(bits))
    assert np.asarray(augd.Pipeline(FLIP, axes="YX")(held)).tobytes() == bits[:, ::-1].tobytes()


@pytest.mark.parametrize("hold", [np.asarray, torch.from_numpy, Lazy])
def test_an_empty_stack_comes_back_empty_on_the_new_grid(server, hold):
    steps = [augd.Rotate(), augd.RandomCrop(16, "masks"), augd.Lambda(lambda sample, rng: sample), augd.Noise(1)]
    aug = augd.Pipeline(steps, axes="YX", targets={"masks": augd.Label(axes="NYX"), "frames": augd.Image(axes="YXTC")})
    sample = {"masks": hold(np.zeros((0, 32, 32), bool)), "frames": np.zeros((32, 32, 0, 3), np.uint8)}
    result = aug(sample | {"image": np.ones((32, 32))})
    assert (np.asarray(result["masks"]).dtype, result["masks"].shape) == (bool, (0, 16, 16))
    assert (result["frames"].dtype, result["frames"].shape) == (np.float32, (16, 16, 0, 3))


def test_an_empty_stack_may_be_alone_and_inverts():
    empty = np.zeros((0, 32, 32), np.uint8)
    draw = augd.Pipeline([augd.CenterCrop(16)], axes="CYX", targets=augd.Label()).draw(empty)
    assert draw(empty).shape == (0, 16, 16)
    assert draw.invert(draw(empty), augd.Label()).shape == (0, 32, 32)


def test_an_empty_stack_is_no_reference_for_another_entry():
    aug = augd.Pipeline([augd.ZeroWhere("label", 0)], axes="CYX")
    with pytest.raises(augd.InvalidInput, match=r"names sample\['label'\], which is empty"):
        aug({"image": RAMP, "label": np.zeros((0, *RAMP.shape), np.uint8)})
