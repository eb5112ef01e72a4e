"""`augd preview` on DICOM series."""

import shutil
from importlib.resources import files
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK
from pydicom import Dataset, dcmread, uid

from tests.cli.preview_support import COLOUR, IDS, PLANE, VOLUME, arrange, refusal, sheet

pytestmark = pytest.mark.usefixtures("in_empty_folder")
SAMPLES = files("pydicom") / "data/test_files"
OBLIQUE = [0.6, 0.8, 0, 0, 0, -1]  # whose normal is (-0.8, 0.6, 0)


def dataset(**tags):
    made = Dataset()
    made.update(tags)
    return made


def write(path, pixels, photometric="MONOCHROME2", **tags):
    image = dataset(**({"SOPClassUID": uid.CTImageStorage, "Modality": "CT"} | tags))
    image.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)


def write_series(folder, volume=VOLUME, numbers=None, series="1.2.3", prefix="IM", **tags):
    """Neither the names nor the instance numbers are in the order of the positions."""
    for z in numbers or range(len(volume)):
        place = {"ImageOrientationPatient": OBLIQUE, "ImagePositionPatient": [10 - 2 * z, 1.5 * z, 7]}
        usual = {"PixelSpacing": [0.75, 0.5], "SliceThickness": 9, "InstanceNumber": z * 5 % 7}
        write(f"{folder}/{prefix}{z * 3 % 7}", volume[z], SeriesInstanceUID=series, **(place | usual | tags))


def test_a_series_is_sorted_by_position_and_rescaled_among_stray_files():
    write_series(folder := "é b", VOLUME // 4, RescaleSlope=2, RescaleIntercept=-1024)
    oracle = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(shutil.copytree(folder, "plain")))
    for name, content in {".DS_Store": bytes(99), "notes.txt": b"text", "empty": b""}.items():
        Path(folder, name).write_bytes(content)
    shutil.copyfile(SAMPLES / "dicomdirtests/DICOMDIR", f"{folder}/DICOMDIR")
    shutil.copyfile(SAMPLES / "rtplan.dcm", f"{folder}/plan.DCM")
    shutil.copyfile(f"{folder}/IM3", f"{folder}/IM3 copy")
    for name in (folder, f"{folder}/IM3 copy", f"{folder}/IM5", f"{folder}/DICOMDIR"):
        shown = arrange(name, axes="ZYX")
        np.testing.assert_array_equal(shown.image, [VOLUME // 4 * 2.0 - 1024])
        assert (shown.spacing, shown.image.dtype, shown.notes) == (pytest.approx((2.5, 0.75, 0.5)), np.int16, [])
    np.testing.assert_array_equal(shown.image[0], SimpleITK.GetArrayFromImage(oracle))
    assert "not an image: it is a DICOM file with no pixels" in refusal(f"{folder}/plan.DCM")
    assert "Raise it with --max-image" in refusal(folder, "--max-image=2k")


def test_a_nifti_label_is_compared_with_the_series_in_space():
    write_series("ct")
    label = SimpleITK.GetImageFromArray(IDS)
    label.CopyInformation(SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct")))
    SimpleITK.WriteImage(label, "ids.nii")
    shown = arrange("ct", "ids.nii")
    np.testing.assert_array_equal(arrange("ct", "ids.nii", axes="ZYX").label, IDS)
    assert "affines" not in " ".join(shown.notes)
    nibabel.load("ids.nii").slicer[:, ::-1].to_filename("flipped.nii")
    np.testing.assert_array_equal(arrange("ct", "flipped.nii").label, shown.label)
    assert "the label reverses Y" in arrange("ct", "flipped.nii", axes="ZYX").notes[-1]


def test_several_series_below_a_folder():
    write_series("disc/study", VOLUME[:3] + 1, series="1.2.4", prefix="A", SeriesDescription="thick")
    write_series("disc/study")
    write_series("disc/study", VOLUME[:1], prefix="S", ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    shown = arrange("disc", axes="ZYX")
    np.testing.assert_array_equal(shown.image, [VOLUME])
    assert "0 (CT, 6 x 20 x 30); 1 (CT 'thick', 3 x 20 x 30); 2 (CT, 1 x 20 x 30)" in shown.notes[0]
    for shown in (arrange("disc", series=1, axes="ZYX"), arrange("disc/study/A3", axes="ZYX")):
        np.testing.assert_array_equal(shown.image, [VOLUME[:3] + 1])
    assert "has no series 3" in refusal("disc", "--series=3")


def test_missing_and_truncated_slices():
    write_series("ct", numbers=[0, 1, 4, 5])
    shown = arrange("ct")
    assert shown.spacing[0] == pytest.approx(2.5)
    assert "seems to lack 2 slice(s): the gap after Z = 1 is 7.5 mm" in shown.notes[0]
    Path("ct/IM3").write_bytes(Path("ct/IM3").read_bytes()[:-100])
    assert "cannot read IM3, which may be damaged or truncated" in refusal("ct")


def test_of_several_time_points_one_is_shown():
    write_series("mr", VOLUME + 1, prefix="A", TemporalPositionIdentifier=2)
    write_series("mr", VOLUME, prefix="B", TemporalPositionIdentifier=1)
    shown = arrange("mr", axes="ZYX")
    np.testing.assert_array_equal(shown.image, [VOLUME])
    assert "up to 2 images at a position" in shown.notes[0]
    np.testing.assert_array_equal(arrange("mr/A3", axes="ZYX").image, [VOLUME + 1])


def test_an_enhanced_file_has_a_place_and_a_slope_for_each_frame():
    order = [3, 0, 5, 1, 4, 2]
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, 3 * z])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=0.5 + z, RescaleIntercept=-z)],
        )
        for z in order
    ]
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[dataset(PixelSpacing=[2, 1])],
    )
    write("a.DCM", VOLUME[order], PerFrameFunctionalGroupsSequence=frames, SharedFunctionalGroupsSequence=[shared])
    shown = arrange("a.DCM", axes="ZYX")
    np.testing.assert_array_equal(shown.image[0], [VOLUME[z] * (0.5 + z) - z for z in range(6)])
    assert shown.spacing == (3, 2, 1)


def test_a_movie_and_a_dose():
    write("a.dcm", np.stack([COLOUR, 0 * COLOUR]), "RGB", FrameTime=30)
    shown = arrange("a.dcm")
    np.testing.assert_array_equal(shown.image, COLOUR.transpose(2, 0, 1))
    assert (shown.is_colour, shown.notes) == (True, ["only T = 0 is shown, of 2"])
    dose = dcmread(shutil.copyfile(SAMPLES / "rtdose.dcm", "dose.dcm"))
    shown = arrange("dose.dcm", axes="ZYX")
    np.testing.assert_allclose(shown.image[0], dose.pixel_array * float(dose.DoseGridScaling), rtol=1e-6)
    assert shown.spacing == pytest.approx((5, 10, 10))


def test_radiographs_are_not_stacked_and_monochrome1_is_drawn_inverted(server):
    for name in ("a.dcm", "b.dcm"):
        write(name, PLANE, "MONOCHROME1", SeriesInstanceUID="1.2.3")
    np.testing.assert_array_equal(arrange("a.dcm").image, [PLANE])
    picture, output = sheet("a.dcm", "--window=50000,70000")
    column = picture[:, 150, 0].astype(int)
    top = np.flatnonzero((picture[:, 30:270] < 255).any(axis=2).all(axis=1))[0]
    assert column[top + 10] > column[top + 140] + 80
    assert "MONOCHROME1" in output


def test_a_missing_decoder_is_named():
    shutil.copyfile(SAMPLES / "SC_rgb_jpeg_gdcm.dcm", "a.dcm")
    assert "pydicom needs a decoder. Install one with: pip install pylibjpeg" in refusal("a.dcm")
