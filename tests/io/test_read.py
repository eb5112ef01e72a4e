"""`read` gives the array and the geometry that a file states, or refuses."""

import gzip
import logging
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import imagecodecs
import mrcfile
import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import SimpleITK
import tifffile
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import augd
from augd.io import Scan, read
from tests.cli.test_preview_dicom import dataset, write, write_series
from tests.support.scans import ORIENTATIONS, RAS, SPACING, VOLUME, nifti, save, save_with_grey_palette
from tests.support.systems import needs_fork

STACK = VOLUME.astype(np.uint16)


def refusal(path, kind=augd.InvalidInput, **arguments):
    with pytest.raises(kind) as caught:
        read(path, **arguments)
    assert Path(path).name in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("codes", ORIENTATIONS)
def test_a_nifti_reads_alike_in_every_orientation(codes):
    plain, wanted = read(path := save("a.nii.gz", codes=codes)), read(path, axes="czyx")
    assert (plain.axes, plain.spacing, plain.unit) == ("XYZ", SPACING[::-1], "mm")
    assert_array_equal(plain.array, VOLUME.T, strict=True)
    assert_allclose(plain.affine, RAS)
    assert (wanted.axes, wanted.spacing) == ("CZYX", SPACING)
    assert_array_equal(torch.from_numpy(wanted.array), [VOLUME])
    assert_allclose(wanted.affine, RAS[:, [2, 1, 0, 3]])


def test_a_niftis_units_scaling_byte_order_and_fourth_axis():
    image = nifti(np.stack([VOLUME, 2 * VOLUME]), "LPS")
    image = nib.Nifti1Image(np.asarray(image.dataobj), image.affine, image.header.as_byteswapped(">"))
    image.header.set_xyzt_units("micron", "sec")
    nib.save(image, "A.NII")
    scan = read("A.NII", axes="CZYX")
    assert_array_equal(scan.array, np.stack([VOLUME, 2 * VOLUME]), strict=True)
    assert (scan.spacing, scan.unit, read("A.NII").axes) == ((0.003, 0.001, 0.0005), "mm", "XYZT")
    assert "leaves out its T" in refusal("A.NII", axes="ZYX")

    image = nifti()
    image.header.set_slope_inter(0.5, -1024)
    nib.save(image, "scaled.nii")
    assert_array_equal(read("scaled.nii").array, nib.load("scaled.nii").get_fdata(dtype=np.float32), strict=True)


def test_a_nifti_with_no_orientation_is_not_given_one():
    nib.save(nib.Nifti1Image(VOLUME.T, None), "a.nii")
    scan = read("a.nii", axes="ZYX")
    assert (scan.affine, scan.spacing) == (None, (1, 1, 1))
    assert_array_equal(scan.array, VOLUME)


@pytest.mark.parametrize(("cut", "spacing"), [(np.s_[:1], (1, 0.5)), (np.s_[:, :, :1], (3, 1))])
def test_a_lone_slice_is_an_image_whichever_way_it_lies(cut, spacing):
    scan = read(save("a.nii", VOLUME[cut], "PIL"), axes="CYX")
    assert_array_equal(scan.array[0], VOLUME[cut].squeeze())
    assert scan.spacing == spacing


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.tif", "a.ome.tif", "a.png", "a.npy", "a.mrc"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_file_that_is_cut_short_is_refused(name, kept, rng):
    volume = rng.integers(0, 999, (5, 60, 70), np.uint16)
    writers = {
        "nii": lambda: save(name, volume),
        "tif": lambda: tifffile.imwrite(name, volume, metadata={"axes": "ZYX"}),
        "png": lambda: PIL.Image.fromarray(volume[0]).save(name),
        "npy": lambda: np.save(name, volume[0]),
        "mrc": lambda: mrcfile.write(name, volume),
    }
    writers[name.removesuffix(".gz")[-3:]]()
    assert read(name).array.max() > 900
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: int(kept * len(data))])
    assert ("truncated" if kept else "empty") in refusal(name)


def test_a_flipped_bit_in_a_compressed_nifti_is_refused():
    data = bytearray(gzip.compress(nifti(np.zeros((40, 50, 60), np.int16)).to_bytes(), compresslevel=0))
    data[-100] ^= 1
    Path("a.nii.gz").write_bytes(data)
    assert "damaged" in refusal("a.nii.gz")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_header_alone_takes_no_memory(name):
    header = nifti().header
    for side, kind, words in [(30000, augd.LimitExceeded, "`max_bytes=`"), (1200, augd.InvalidInput, "too short")]:
        header.set_data_shape((side,) * 3)
        with nib.openers.Opener(name, "wb") as file:
            file.write(header.binaryblock + bytes(100))
        assert words in refusal(name, kind)


def test_what_is_no_image():
    Path("page.nii.gz").write_text("<html>Sign in</html>")
    np.save("table.npy", np.arange(5))
    Path("empty").mkdir()
    assert "holds text" in refusal("page.nii.gz")
    assert "not an image" in refusal("table.npy")
    assert "not an image" in refusal("empty")
    assert "No such file" in refusal("absent.tif")


def test_a_tiffs_lengths_are_in_micrometres_whatever_each_axis_has():
    nanometres = {"PhysicalSizeX": 108, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 108, "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite("a.ome.tif", STACK, metadata={"axes": "ZYX", "PhysicalSizeZ": 0.3} | nanometres)
    imagej = {"axes": "ZYX", "unit": "nm", "zunit": "micron", "spacing": 0.3}
    tifffile.imwrite("b.tif", STACK, imagej=True, resolution=(1 / 108, 1 / 108), metadata=imagej)
    for name in ("a.ome.tif", "b.tif"):
        scan = read(name)
        assert (scan.axes, scan.spacing, scan.unit, scan.affine) == ("ZYX", (0.3, 0.108, 0.108), "µm", None)
        assert_array_equal(scan.array, STACK)


def test_a_spacing_that_is_partly_stated_must_be_completed():
    tifffile.imwrite("a.ome.tif", STACK, metadata={"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5})
    assert "none along Z: give `spacing=`" in refusal("a.ome.tif")
    assert read("a.ome.tif", spacing={"z": 2}).spacing == (2, 0.5, 0.25)
    assert read("a.ome.tif", axes="XYZ", spacing=(1, 2, 3)).spacing == (1, 2, 3)


def test_unnamed_axes_are_not_guessed():
    tifffile.imwrite("a.tif", STACK)
    np.save("a.npy", np.zeros((20, 30, 3), np.uint8))
    for name, axes in [("a.tif", None), ("a.tif", "CZYX"), ("a.tif", "YXC"), ("a.npy", None), ("a.npy", "YXC")]:
        assert "give `stored_axes=`" in refusal(name, axes=axes)
    scan = read("a.tif", axes="YXC", stored_axes="CYX")
    assert_array_equal(scan.array, np.moveaxis(STACK, 0, 2))
    assert (scan.spacing, scan.unit, read("a.tif", axes="ZYX").shape) == (None, "", STACK.shape)
    assert "give a letter for each" in refusal("a.tif", stored_axes="YX")
    assert "has a Z that it lacks" in refusal("a.npy", stored_axes="YXC", axes="CZYX")


def test_one_of_several_series_must_be_chosen():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(STACK[0])
        file.write(STACK[1, :3])
    assert "holds 2 series: choose with `series=`" in refusal("a.tif")
    assert_array_equal(read("a.tif", series=1).array, STACK[1, :3])


@pytest.mark.parametrize("named", ["z1.ome.tif", "set.companion.ome"])
def test_an_ome_set_is_read_whole_or_refused(named):
    head = '<?xml version="1.0" encoding="UTF-8"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
    planes = ""
    for z, plane in enumerate(STACK):
        pointer = f'{head} UUID="urn:uuid:{z}"><BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/></OME>'
        tifffile.imwrite(f"z{z}.ome.tif", plane, description=pointer, metadata=None, ome=False)
        planes += f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        planes += f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
    sizes = 'SizeX="7" SizeY="6" SizeZ="5" SizeC="1" SizeT="1" PhysicalSizeX="0.5" PhysicalSizeY="1" PhysicalSizeZ="3"'
    pixels = f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" {sizes}><Channel ID="Channel:0:0"/>{planes}'
    assert "set.companion.ome" in refusal("z1.ome.tif")
    Path("set.companion.ome").write_text(
        f'{head} UUID="urn:uuid:set"><Image ID="Image:0">{pixels}</Pixels></Image></OME>'
    )
    scan = read(named)
    assert_array_equal(scan.array, STACK)
    assert scan.spacing == SPACING
    Path("z3.ome.tif").unlink()
    assert "any files that belong to it" in refusal(named)


def ome_zarr(path, version):
    group = zarr.open_group(path, mode="w")
    group.create_array("s0", data=np.stack([STACK, STACK + 1]), chunks=(1, 2, 4, 4))
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space", "unit": "nanometer"} for name in "zyx")]
    scale = {"type": "scale", "scale": [1, 300, 100, 50]}
    pyramid = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": [scale]}]}
    if version == "0.6":
        steps = [scale, {"type": "translation", "translation": [0, 1, 2, 3]}]
        step = {"type": "sequence", "transformations": steps, "input": {"path": "s0"}, "output": {"name": "own"}}
        systems = [{"name": "other", "axes": axes[::-1]}, {"name": "own", "axes": axes}]
        pyramid = {"coordinateSystems": systems, "datasets": [{"path": "s0", "coordinateTransformations": [step]}]}
    group.attrs["ome"] = {"version": version, "multiscales": [pyramid]}
    return path


@pytest.mark.parametrize("version", ["0.5", "0.6"])
def test_an_ome_zarr_stays_lazy(version):
    scan, whole = read(ome_zarr("a.zarr", version), axes="XYZC"), np.stack([STACK, STACK + 1]).T
    assert (scan.shape, scan.spacing, scan.unit) == (whole.shape, (0.05, 0.1, 0.3), "µm")
    for window in (..., np.s_[2], np.s_[1:5:2, -1], np.s_[..., ::-1, 1], np.s_[3:3], np.s_[5:1:-2, ..., :1]):
        assert_array_equal(pickle.loads(pickle.dumps(scan)).array[window], whole[window], strict=True)
    Path("a.zarr/s0/c/0/2/1/1").write_bytes(b"damaged")
    assert_array_equal(augd.Pipeline([augd.Crop(0, 2)], axes="XYZC")(scan), whole[:2, :2, :2])
    with pytest.raises(augd.InvalidInput, match="a.zarr, which may be damaged"):
        np.asarray(scan)


@needs_fork
def test_workers_read_a_tiled_tiff_by_parts(rng):
    slide = rng.integers(0, 255, (256, 320, 3), np.uint8)
    tifffile.imwrite("a.tif", slide, tile=(32, 32), compression="zlib")
    scan = read("a.tif", axes="CYX", max_bytes=2**14)
    aug = augd.Pipeline([augd.RandomCrop(40)], axes="CYX")
    dataset = augd.torch.AugmentedDataset([scan] * 16, aug, keyed=True)
    dataset.set_epoch(0)
    patches = torch.cat(list(torch.utils.data.DataLoader(dataset, 2, num_workers=2)))
    assert_array_equal(patches, [aug(np.moveaxis(slide, 2, 0), key=(0, index)) for index in range(16)])
    with pytest.raises(augd.LimitExceeded, match="max_bytes"):
        np.asarray(scan)


def test_a_dicom_series_is_turned_to_where_itk_has_it():
    write_series("ct", VOLUME)
    SimpleITK.WriteImage(SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct")), "ct.nii")
    scan, oracle = read("ct", axes="XYZ"), nib.as_closest_canonical(nib.load("ct.nii"))
    assert_array_equal(scan.array, oracle.get_fdata())
    assert_allclose(scan.affine, oracle.affine, atol=1e-5)
    assert (read("ct").axes, scan.unit, scan.spacing) == ("ZYX", "mm", pytest.approx(oracle.header.get_zooms()))


def test_a_dicom_series_with_a_gap_or_a_rival_is_refused():
    write_series("gap", VOLUME, numbers=[0, 1, 2, 4])
    assert "seems to lack 1 slice" in refusal("gap")
    assert read("gap", spacing=1).array.size == 4 * 6 * 7
    write_series("two", VOLUME)
    write_series("two", VOLUME[:2], series="1.2.4", prefix="B")
    assert "`series=`" in refusal("two")
    write_series("twice", VOLUME)
    write_series("twice", VOLUME, prefix="B")
    assert "2 images at a position" in refusal("twice")


def test_an_mrc_is_in_micrometres_and_a_stack_may_be_a_volume():
    with mrcfile.new("a.mrc", STACK) as file:
        file.voxel_size = (10, 20, 40)
    assert (read("a.mrc").spacing, read("a.mrc").unit) == ((0.004, 0.002, 0.001), "µm")
    with mrcfile.open("a.mrc", "r+") as file:
        file.header.ispg = 0
    assert "stored_axes" in refusal("a.mrc")
    assert_array_equal(read("a.mrc", axes="ZYX").array, STACK)


def test_pictures_keep_their_depth_and_their_ids(rng):
    deep, ids = rng.integers(0, 2**16, (6, 7, 3), np.uint16), rng.integers(0, 3, (6, 7), np.uint8)
    Path("deep.png").write_bytes(imagecodecs.png_encode(deep))
    assert_array_equal(read("deep.png").array, deep, strict=True)
    picture = PIL.Image.fromarray(ids)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save("ids.png")
    assert_array_equal(read("ids.png", axes="YX").array, ids)
    assert_array_equal(read("ids.png").array, np.uint8([[0, 0, 0], [255, 0, 0], [0, 255, 0]])[ids])
    assert PIL.Image.MAX_IMAGE_PIXELS is not None


def test_a_pipeline_takes_a_scans_spacing_and_returns_an_array():
    scan = read(save("a.nii", codes="LIA"), axes="CZYX")
    steps = [augd.Resample(0.8), augd.Rotate(20), augd.Shift(2), augd.Blur(1.5)]
    expected = augd.Pipeline(steps, axes="CZYX", spacing=SPACING)(VOLUME[None], key=0)
    for spacing in (None, "spacing"):
        result = augd.Pipeline(steps, axes="CZYX", spacing=spacing)({"image": scan}, key=0)["image"]
        assert_array_equal(result, expected, strict=True)
    assert augd.Pipeline(steps[:1], axes="CZYX", spacing=0.8)(scan).shape == scan.shape


@pytest.mark.parametrize(
    ("label", "complaint"),
    [
        (Scan(VOLUME, "XYZ"), "calls an axis 'X'"),
        (Scan(VOLUME, "CYX"), "read it with axes='ZYX'"),
        (Scan(VOLUME, "ZYX"), "states no orientation"),
        (Scan(VOLUME, "ZYX", SPACING, "mm", np.eye(4)[:, [2, 1, 0, 3]]), "voxels from"),
    ],
)
def test_scans_that_disagree_are_refused(label, complaint):
    image = read(save("a.nii", codes="LPS"), axes="ZYX")
    with pytest.raises(augd.InvalidInput, match=complaint):
        augd.Pipeline([augd.Flip()], axes="ZYX")({"image": image, "label": label})


@pytest.mark.parametrize("options", [{"imagej": True, "metadata": {"axes": "ZYX"}}, {"metadata": None}, {"ome": True}])
def test_a_cut_tiff_is_refused_with_logging_off(options):
    tifffile.imwrite("a.tif", np.tile(STACK, (1, 9, 9)), **options)
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:20000])
    logging.disable()
    try:
        assert "truncated" in refusal("a.tif", axes="YX")
    finally:
        logging.disable(logging.NOTSET)


def test_tiffs_as_other_programs_write_them():
    for plane in STACK:
        tifffile.imwrite("appended.tif", plane, append=True)
    assert_array_equal(read("appended.tif", axes="ZYX").array, STACK)
    tifffile.imwrite("flat.ome.tif", STACK[:1], metadata={"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2})
    assert (read("flat.ome.tif", axes="CZYX").shape, read("flat.ome.tif").spacing) == ((1, 1, 6, 7), (2, 2))
    for resolution, unit, spacing in [((4e4, 2e4), "CENTIMETER", (0.5, 0.25)), ((300, 300), "INCH", None)]:
        tifffile.imwrite("a.tif", STACK[0], resolution=resolution, resolutionunit=unit)
        assert read("a.tif").spacing == spacing
    for unit, size in [("nanometers", 1e-3), (r"\u00C5", 1e-4), ("inches", 25400), ("microns", 1)]:
        tifffile.imwrite("a.tif", STACK[0], imagej=True, resolution=(1, 1), metadata={"unit": unit})
        assert (read("a.tif").spacing, read("a.tif").unit) == ((size, size), "µm")


@pytest.mark.parametrize(
    ("tags", "kept", "complaint"),
    [
        ({}, 0, "damaged DICOM"),
        ({}, 380, "damaged DICOM"),
        ({"PixelSpacing": [1, 1]}, None, "differ in their pixel size"),
        ({"ImagePositionPatient": [2, 6, 17]}, None, "do not lie in line"),
    ],
)
def test_a_dicom_series_with_a_wrong_last_slice_is_refused(tags, kept, complaint):
    write_series("ct", VOLUME)
    write_series("ct", VOLUME, numbers=[4], **tags)
    Path("ct/last.dcm").write_bytes(Path("ct/IM5").read_bytes()[:kept])
    Path("ct/IM5").unlink()
    assert complaint in refusal("ct")


def test_a_mosaic_is_no_slice():
    write_series("dwi", VOLUME, ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"])
    assert "convert it to NIfTI" in refusal("dwi")


def test_a_grey_palette_gives_its_greys_and_imods_bytes_are_unsigned():
    greys = STACK[4].astype(np.uint8)
    save_with_grey_palette(greys, "a.png")
    assert_array_equal(read("a.png", axes="YX").array, greys)
    mrcfile.write("a.mrc", greys.view(np.int8))
    with open("a.mrc", "r+b") as file:
        file.seek(152)
        file.write(b"IMOD")
    assert_array_equal(read("a.mrc").array, greys)


def test_each_image_of_a_tiff_has_its_own_spacing():
    sizes = {"PhysicalSizeX": 2, "PhysicalSizeY": 2, "PhysicalSizeZ": 5}
    tifffile.imwrite("flat.ome.tif", STACK[:1], metadata={"axes": "ZYX", **sizes})
    assert read("flat.ome.tif", axes="ZYX").spacing == (5, 2, 2)
    for plane, count in ((STACK[0], 1e4), (STACK[0, 1:], 4e4)):
        tifffile.imwrite("two.tif", plane, append=True, resolution=(count, count), resolutionunit="CENTIMETER")
    assert [read("two.tif", series=number).spacing for number in (0, 1)] == [(1, 1), (0.25, 0.25)]


def test_appended_planes_that_are_compressed_differently_are_no_stack():
    for number, plane in enumerate(np.tile(STACK, (2, 1, 1))):
        tifffile.imwrite("a.tif", plane, append=True, compression="zlib" if number == 3 else None)
    assert "series" in refusal("a.tif", axes="ZYX")


@pytest.mark.parametrize("name", ["a.img", "a.img.gz"])
def test_an_analyze_file_has_the_orientation_of_its_mat_file(name):
    turned = nifti(codes="LPS")
    nib.save(nib.Spm2AnalyzeImage(np.asarray(turned.dataobj), turned.affine), name)
    assert_array_equal(read(name, axes="ZYX").array, VOLUME)


def test_a_lone_coronal_slice_is_a_volume_one_voxel_thick():
    write_series("ct", VOLUME[:1], ImageOrientationPatient=[-1, 0, 0, 0, 0, 1])
    assert_array_equal(read("ct", axes="CZYX").array, VOLUME[0][None, :, None])


@pytest.mark.parametrize("axes", ["CYX", "ZYX", "YXC"])
def test_a_plain_tiff_whose_last_axis_is_short_needs_its_axes_named(axes):
    tifffile.imwrite("a.tif", pixels := np.arange(64 * 80 * 8, dtype=np.float32).reshape(64, 80, 8))
    assert "such as 'YXC' or 'XYZ'" in refusal("a.tif", axes=axes)
    assert_array_equal(read("a.tif", axes="CYX", stored_axes="YXC").array, np.moveaxis(pixels, -1, 0))


@needs_fork
def test_more_lazy_files_can_be_held_than_can_be_open():
    tifffile.imwrite("a.tif", np.full((32, 32), 7, np.uint8), tile=(16, 16))
    script = """
        import resource, augd.io
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        scans = [augd.io.read("a.tif") for _ in range(80)]
        assert [scan.array[3, 3] for scan in scans] == [7] * 80
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_a_lazy_file_that_was_replaced_is_refused_when_it_is_opened_again():
    tifffile.imwrite("a.tif", np.zeros((32, 32), np.uint8), tile=(16, 16))
    pickled = pickle.dumps(read("a.tif"))
    tifffile.imwrite("a.tif", np.zeros((16, 16), np.uint8), tile=(16, 16))
    with pytest.raises(augd.InvalidInput, match="has been replaced"):
        pickle.loads(pickled).array[:]


@pytest.mark.parametrize("step", [4, -4])
def test_a_tomogram_of_nuclear_medicine_lies_where_itk_puts_it(step):
    place = dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0], ImagePositionPatient=[-100, -90, 50])
    tags = {"PixelSpacing": [4, 4], "SpacingBetweenSlices": step, "DetectorInformationSequence": [place]}
    kind = {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.20", "Modality": "NM"}
    write("a.dcm", STACK, ImageType=["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"], **tags, **kind)
    SimpleITK.WriteImage(SimpleITK.ReadImage("a.dcm"), "a.nii")
    found, expected = (read(name, axes="ZYX") for name in ("a.dcm", "a.nii"))
    assert_array_equal(found.array, expected.array)
    assert_allclose(found.affine, expected.affine)


@pytest.mark.parametrize("scaling", [{}, {"RescaleSlope": 2, "RescaleIntercept": -7}])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_radiographs_of_either_polarity_read_alike(dtype, scaling):
    pixels = (STACK[0] % 200).astype(dtype)
    write("a/a.dcm", pixels, Modality="DX", **scaling)
    write("b/b.dcm", ~pixels, "MONOCHROME1", Modality="DX", **scaling)
    assert_array_equal(read("b/b.dcm").array, read("a/a.dcm").array, strict=True)
