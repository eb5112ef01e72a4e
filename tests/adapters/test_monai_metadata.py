"""What MONAI's other transforms read from the tensors that Augmentd returns."""

import monai.transforms as mt
import nibabel
import numpy as np
import PIL.Image
import pytest
import torch
from monai.data import MetaTensor
from numpy.testing import assert_array_equal

import augd
from tests.support.monai_volumes import augmentd, volume, write_nifti

KEYS = ["image", "label"]


@pytest.mark.parametrize(("ahead", "count"), [([], 3), ([mt.RandSpatialCropSamplesd(KEYS, 12, num_samples=2)], 6)])
def test_each_patch_is_saved_in_a_file_of_its_own(tmp_path, ahead, count):
    out = tmp_path / "out"
    save = mt.SaveImaged(KEYS, output_dir=out, separate_folder=False, print_log=False)
    steps = [mt.LoadImaged(KEYS, ensure_channel_first=True), *ahead, augmentd(augd.RandomCrop(8), num_samples=3)]
    patches = mt.Compose([*steps, save], map_items=2)(write_nifti(tmp_path))
    assert len(list(out.iterdir())) == 2 * count
    for index, patch in enumerate(np.ravel(patches)):
        saved = nibabel.load(out / f"image_trans_{index}.nii.gz").get_fdata()
        assert_array_equal(np.moveaxis(saved, -1, 0), patch["image"])


def test_a_single_result_is_no_patch_and_the_input_gains_no_index():
    sample = volume()
    augmentd(augd.Flip(), num_samples=2)(sample)
    assert "patch_index" not in augmentd(augd.Flip())(sample)["image"].meta


def loaded_picture(folder):
    PIL.Image.fromarray(np.arange(120, dtype=np.uint8).reshape(10, 12)).save(folder / "picture.png")
    return mt.EnsureChannelFirst()(mt.LoadImage()(folder / "picture.png"))


def film(_):
    return MetaTensor(torch.rand(1, 12, 10, 5), spatial_ndim=2)


@pytest.mark.parametrize(("make", "axes"), [(loaded_picture, "CXY"), (film, "CXYT")])
def test_a_2d_tensor_stays_2d_there_and_back(tmp_path, make, axes):
    image, transform = make(tmp_path), augmentd(augd.Flip(p=1), axes=axes)
    result = transform({"image": image})
    for each in (image, result["image"], transform.inverse(result)["image"]):
        assert (each.spatial_ndim, len(each.pixdim)) == (2, 2)
