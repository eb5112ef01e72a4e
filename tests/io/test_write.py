"""What `write` makes overlays the file that its scan came from."""

import os

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal

import augd
from augd.io import read, write
from tests.cli.test_preview_dicom import write_series
from tests.support.scans import ORIENTATIONS, RAS, SPACING, VOLUME, assert_overlays, nifti, save


@pytest.mark.parametrize("codes", ORIENTATIONS)
@pytest.mark.parametrize("axes", [None, "CZYX"])
def test_a_nifti_comes_back_in_its_own_orientation(codes, axes):
    scan = read(save("a.nii", codes=codes), axes=axes)
    write("out/b.nii.gz", scan.array.squeeze(), like=scan)
    assert_overlays("out/b.nii.gz", "a.nii")
    assert_array_equal(nib.load("out/b.nii.gz").dataobj, nib.load("a.nii").dataobj, strict=True)
    assert os.listdir("out") == ["b.nii.gz"]


@pytest.mark.parametrize("codes", [(1, 2), (1, 4), (2, 1), (1, 0), (0, 2), (0, 0)])
def test_both_forms_are_kept_and_no_scaling(codes):
    image = nifti(codes="LIP")
    turned = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1), [5, 6, 7]) @ image.affine
    image.set_qform(turned, codes[0])
    image.set_sform(nifti(codes="LIP").affine, codes[1])
    image.header.set_xyzt_units("micron")
    image.header.set_slope_inter(2, -1000)
    nib.save(image, "a.nii")
    scan = read("a.nii", axes="CZYX")
    write("b.nii", torch.from_numpy(scan.array[0] > -800).long(), like=scan)
    assert_overlays("b.nii", "a.nii")
    written = nib.load("b.nii")
    assert_array_equal(written.dataobj, (nib.load("a.nii").get_fdata() > -800).astype(np.uint8), strict=True)
    assert (written.header["qform_code"], written.header["sform_code"]) == codes
    assert_allclose(written.get_qform(), turned, atol=1e-5)


def test_scores_and_lone_slices():
    scan = read(save("a.nii", codes="PSL"), axes="ZYX")
    write("b.nii", np.stack([VOLUME, -VOLUME]).astype(np.float16), like=scan)
    assert_array_equal(nib.load("b.nii").dataobj, nifti(np.stack([VOLUME, -VOLUME]), "PSL").dataobj)
    scan = read(save("c.nii", VOLUME[:, :1], "ILP"), axes="CYX")
    write("d.nii", scan.array[0], like=scan)
    assert_overlays("d.nii", "c.nii")
    assert_array_equal(nib.load("d.nii").dataobj, nib.load("c.nii").dataobj)


def test_a_nifti_for_a_dicom_series_overlays_it_in_itk():
    write_series("ct", VOLUME)
    series = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct"))
    SimpleITK.WriteImage(series, "ct.nii")
    scan = read("ct", axes="CZYX")
    write("b.nii.gz", scan.array, like=scan)
    assert_overlays("b.nii.gz", "ct.nii")
    assert_array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage("b.nii.gz")), VOLUME)


def test_a_tiff_keeps_its_order_and_its_spacing():
    stack = np.stack([VOLUME, VOLUME + 1], 1).astype(np.uint16)
    metadata = {"axes": "ZCYX", "spacing": 3, "unit": "um"}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(2, 1), metadata=metadata)
    scan = read("a.tif", axes="XYZC")
    for array, expected in [(scan.array, stack), (scan.array[..., 1] > 9, stack[:, 1] > 9)]:
        write("b.tif", array, like=scan)
        assert_array_equal(tifffile.imread("b.tif"), expected)
        assert (read("b.tif").spacing, read("b.tif").unit) == (SPACING, "µm")
    write("b.nii", scan.array[..., 0], like=scan)
    assert read("b.nii", axes="ZYX").spacing == (0.003, 0.001, 0.0005)


def test_a_tiff_of_a_nifti_or_of_a_picture(rng):
    scan = read(save("a.nii", codes="SLP"), axes="ZYX")
    write("a.tif", scan.array, like=scan)
    assert_array_equal(tifffile.imread("a.tif"), nib.load("a.nii").get_fdata().T)
    assert read("a.tif").spacing == (1000, 500, 3000)
    tifffile.imwrite("rgb.tif", colours := rng.integers(0, 255, (6, 7, 3), np.uint8))
    scan = read("rgb.tif", axes="CYX")
    write("b.tif", scan.array, like=scan)
    assert_array_equal(tifffile.imread("b.tif"), colours)
    write("c.tif", scan.array[0], like=scan)
    assert (read("c.tif").axes, read("c.tif").spacing) == ("YX", None)


def test_a_scan_of_your_own():
    write("a.nii", VOLUME, like=augd.io.Scan(VOLUME, "ZYX", SPACING, "mm", RAS[:, [2, 1, 0, 3]]))
    assert_overlays("a.nii", save("b.nii"))


@pytest.mark.parametrize(
    ("path", "array", "complaint"),
    [
        ("a.nii", VOLUME, "would replace the scan"),
        ("b.png", VOLUME, "end its name in"),
        ("b.nii", VOLUME.T, "not on the grid"),
        ("b.nii", VOLUME.astype(np.int64) << 40, "fit 32 bits"),
        ("a.nii/b.nii", VOLUME, "cannot write"),
    ],
)
def test_what_cannot_be_written(path, array, complaint):
    scan = read(save("a.nii"), axes="ZYX")
    with pytest.raises(augd.InvalidInput, match=complaint):
        write(path, array, like=scan)
    assert os.listdir() == ["a.nii"]


@pytest.mark.parametrize("stored_axes", ["XYZ", "ZXY", "ZYX"])
def test_a_tiff_keeps_the_order_of_a_file_that_does_not_name_its_axes(stored_axes):
    tifffile.imwrite("a.tif", VOLUME)
    scan = read("a.tif", axes="CZYX", stored_axes=stored_axes)
    write("b.tif", scan.array[0], like=scan)
    assert_array_equal(tifffile.imread("b.tif"), VOLUME)


def test_a_file_with_no_orientation_gives_its_prediction_none():
    tifffile.imwrite("a.tif", VOLUME)
    nib.save(nib.AnalyzeImage(VOLUME.T, RAS), "a.img")
    for name in ("a.tif", "a.img"):
        scan = read(name, axes="ZYX")
        write("b.tif", scan.array, like=scan)
        assert_array_equal(tifffile.imread("b.tif"), VOLUME)
        write("b.nii", scan.array, like=scan)
        assert_array_equal(SimpleITK.GetArrayFromImage(written := SimpleITK.ReadImage("b.nii")), VOLUME)
        assert (written.GetDirection(), written.GetSpacing()[::-1]) == (
            tuple(np.eye(3).flat),
            scan.spacing or (1, 1, 1),
        )


def test_a_tilted_series_overlays_in_both_libraries():
    for z in range(5):
        write_series("ct", VOLUME, numbers=[z], ImagePositionPatient=[10 - 2 * z, 1.5 * z, 7 + z])
    scan = read("ct", axes="ZYX")
    write("a.nii", scan.array, like=scan)
    series = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct"))
    assert_allclose(SimpleITK.ReadImage("a.nii").GetDirection(), series.GetDirection(), atol=1e-5)
    assert_allclose(read("a.nii", axes="ZYX").affine, scan.affine, atol=1e-5)


def test_scores_for_a_2d_colour_nifti():
    colours = np.zeros((7, 6), [(name, "u1") for name in "RGB"])
    nib.save(nib.Nifti1Image(colours, np.eye(4)), "a.nii")
    write("b.nii", VOLUME, like=read("a.nii", axes="CYX"))
    assert_array_equal(nib.load("b.nii").get_fdata()[:, :, 0], VOLUME.T)


@pytest.mark.parametrize("axes", [None, "CZYX", "TCZYX"])
def test_a_displacement_field_stays_one(axes, rng):
    field = nib.Nifti1Image(values := rng.random((5, 6, 7, 1, 3), np.float32), np.eye(4))
    field.header.set_intent("vector")
    nib.save(field, "a.nii")
    scan = read("a.nii", axes=axes)
    write("b.nii", scan.array, like=scan)
    assert_array_equal(nib.load("b.nii").dataobj, values, strict=True)
    assert SimpleITK.ReadImage("b.nii").GetNumberOfComponentsPerPixel() == 3
