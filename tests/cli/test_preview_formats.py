"""What `augd preview` reads, apart from DICOM and Zarr."""

import gzip
import re
import shutil
import struct
import zlib
from importlib.resources import files
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image

import augd
import augd.io
from tests.cli.preview_support import COLOUR, IDS, PLANE, VOLUME, arrange, findings, preview, refusal

pytestmark = pytest.mark.usefixtures("in_empty_folder")
NIBABEL = files("nibabel") / "tests/data"


def test_imagej_hyperstack():
    data = np.stack([VOLUME, VOLUME + 1], axis=1)
    metadata = {"axes": "ZCYX", "spacing": 2.5, "unit": "micron"}
    tifffile.imwrite("a.TIF", data, imagej=True, resolution=(1 / 0.25, 1 / 0.5), metadata=metadata, byteorder=">")
    shown = arrange("a.TIF")
    np.testing.assert_array_equal(shown.image, [VOLUME, VOLUME + 1])
    assert shown.summary == "a.TIF: ZCYX 6 x 2 x 20 x 30, uint16, spacing 2.5 x 0.5 x 0.25 µm"


def test_ome_lengths_come_in_one_unit():
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"}
    tifffile.imwrite("a.ome.tif", np.stack([VOLUME, 0 * VOLUME]), metadata={"axes": "TZYX", **sizes}, compression="lzw")
    shown = arrange("a.ome.tif")
    np.testing.assert_array_equal(shown.image, [VOLUME])
    assert shown.spacing == pytest.approx((0.3, 0.2, 0.1))
    assert shown.notes == ["only T = 0 is shown, of 2"]


def test_a_missing_z_step_is_not_guessed():
    tifffile.imwrite("a.ome.tif", VOLUME, metadata={"axes": "ZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1})
    shown = arrange("a.ome.tif")
    assert shown.spacing is None
    assert "no voxel size for Z" in shown.notes[0]


def test_print_resolution_is_no_spacing():
    Image.fromarray(PLANE).save("a.tif", dpi=(72, 72))
    assert arrange("a.tif").spacing is None


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tif", lambda name: tifffile.imwrite(name, COLOUR)),
        ("a.tif", lambda name: tifffile.imwrite(name, COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig=2)),
        ("a.tiff", lambda name: Image.fromarray(COLOUR).convert("RGBA").save(name, compression="tiff_lzw")),
        ("a.png", lambda name: Image.fromarray(COLOUR).convert("RGBA").save(name)),
        ("a.npy", lambda name: np.save(name, COLOUR)),
    ],
)
def test_colour(name, write):
    write(name)
    shown = arrange(name)
    assert shown.is_colour
    np.testing.assert_array_equal(shown.image, COLOUR.transpose(2, 0, 1))


def test_a_16_bit_png_keeps_its_values():
    Image.fromarray(PLANE).save("a.png")
    np.testing.assert_array_equal(arrange("a.png").image, [PLANE])


def test_a_palette_is_colours_in_an_image_and_ids_in_a_label():
    picture = Image.fromarray(IDS[0])
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    picture.save("a.png")
    shown = arrange("a.png", "a.png")
    np.testing.assert_array_equal(shown.label, IDS[0])
    assert shown.image[:, 12, 20].tolist() == [0, 128, 0]


def test_each_colour_of_a_label_is_an_id():
    Image.fromarray(np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0]], np.uint8)[IDS[0]]).save("a.png")
    label = arrange("a.png", "a.png").label
    np.testing.assert_array_equal(label == 0, IDS[0] == 0)
    assert len(np.unique(label)) == 3


def test_a_jpeg_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(IDS[0] * 100).save("a.JPG", exif=exif, quality=100)
    shown = arrange("a.JPG")
    np.testing.assert_allclose(shown.image[0], np.rot90(IDS[0] * 100, -1), atol=3)
    assert "EXIF" in shown.notes[0]


def test_big_endian_nifti():
    path = files("nibabel") / "tests/data/anatomical.nii"
    shown = arrange(path)
    np.testing.assert_array_equal(shown.image[0], nibabel.as_closest_canonical(nibabel.load(path)).get_fdata())
    assert (shown.spatial, shown.spacing) == ("XYZ", (2, 2, 2))


def test_scaled_4d_nifti_follows_the_pipelines_axis_order():
    scan = nibabel.Nifti1Image(np.stack([VOLUME.T, 0 * VOLUME.T], axis=3), np.diag([0.5, 0.75, 3, 1]))
    scan.header.set_slope_inter(2, -1024)
    scan.to_filename("a.nii.gz")
    nibabel.Nifti1Image(IDS.T.astype(np.float32), np.diag([-0.5, 0.75, 3, 1])).to_filename("ids.nii")
    shown = arrange("a.nii.gz", "ids.nii", pipeline=augd.Pipeline([], axes="CZYX", spacing="spacing"), axes="XYZT")
    np.testing.assert_array_equal(shown.image, [2.0 * VOLUME - 1024])
    np.testing.assert_array_equal(shown.label, IDS)
    assert shown.spacing == (3, 0.75, 0.5)
    assert "different affines: the label reverses X" in shown.notes[-1]

    renamed = arrange("a.nii.gz", "ids.nii", axes="zyxc")
    assert (renamed.image.shape, renamed.spatial, renamed.spacing) == ((2, 30, 20, 6), "ZYX", (0.5, 0.75, 3))
    np.testing.assert_array_equal(renamed.label, IDS.T)


def test_one_slice_of_nifti_is_an_image():
    nibabel.Nifti1Image(VOLUME[:1].T, np.eye(4)).to_filename("a.nii")
    assert arrange("a.nii").spatial == "XY"


@pytest.mark.parametrize(("name", "write"), [("a.npy", np.save), ("a.tif", tifffile.imwrite)])
def test_unnamed_axes_come_from_the_flag_or_the_pipeline(name, write):
    write(name, VOLUME)
    assert "add --axes" in refusal(name)
    assert "give 3 different letters" in refusal(name, AUGD_AXES="YX")
    assert arrange(name, axes="cyx").image.shape == (6, 20, 30)
    assert arrange(name, pipeline=augd.Pipeline([], axes="CZYX")).image.shape == (1, 6, 20, 30)


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
def test_three_planes_saved_as_rgb_can_be_renamed():
    tifffile.imwrite("a.tif", VOLUME[:3], photometric="rgb", planarconfig="separate")
    tifffile.imwrite("ids.tif", IDS[:3], photometric="rgb", planarconfig="separate")
    shown = arrange("a.tif", "ids.tif", axes="ZYX")
    assert not shown.is_colour
    np.testing.assert_array_equal(shown.label, IDS[:3])


def test_spacing_comes_from_the_flag_then_the_pipeline_then_the_file():
    nibabel.Nifti1Image(VOLUME.T, np.diag([1, 2, 3, 1])).to_filename("a.nii")
    fixed = augd.Pipeline([], axes="ZYX", spacing=5)
    assert arrange("a.nii", spacing=(7, 8, 9), pipeline=fixed).spacing == (9, 8, 7)
    shown = arrange("a.nii", pipeline=fixed)
    assert shown.spacing == (5, 5, 5)
    assert "along ZYX the file's is 3 x 2 x 1" in shown.notes[-1]
    shown = arrange("a.nii", pipeline=augd.Pipeline([], axes="ZYX"))
    assert shown.spacing == (3, 2, 1)
    assert "--spacing 1" in shown.notes[-1]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("é b.MGZ", nibabel.MGHImage),
        ("é b.NII.GZ", nibabel.Nifti2Image),
        ("a.img", nibabel.AnalyzeImage),
        ("a.HDR", nibabel.Nifti1Pair),
    ],
)
def test_nibabels_formats(name, kind):
    kind(VOLUME.T.astype(np.int32), np.diag([0.5, 0.75, 3, 1])).to_filename(name)
    shown = arrange(name)
    np.testing.assert_array_equal(shown.image, [nibabel.as_closest_canonical(nibabel.load(name)).get_fdata()])
    assert (shown.spatial, shown.spacing) == ("XYZ", (0.5, 0.75, 3))


@pytest.mark.parametrize(
    ("name", "first_frame", "spatial", "spacing"),
    [
        ("small.mnc", np.s_[...], "ZYX", (9, 8, 7)),
        ("minc1_4d.mnc", np.s_[0], "ZYX", (2, 2, 2)),
        ("phantom_varscale.PAR", np.s_[..., 0], "XYZ", (3.75, 3.75, 8)),
        ("phantom_varscale.REC", np.s_[..., 0], "XYZ", (3.75, 3.75, 8)),
        ("example4d+orig.HEAD", np.s_[..., 0], "XYZ", (3, 3, 3)),
    ],
)
def test_formats_that_nibabel_only_reads(name, first_frame, spatial, spacing):
    shown = arrange(NIBABEL / name)
    file = nibabel.load(NIBABEL / name)
    signs = nibabel.io_orientation(file.affine)[:, 1]
    np.testing.assert_allclose(shown.image[0], np.flip(file.get_fdata()[first_frame], tuple(np.flatnonzero(signs < 0))))
    assert (shown.spatial, shown.spacing) == (spatial, spacing)


@pytest.mark.parametrize(
    ("affine", "note"),
    [
        (np.eye(4)[[1, 0, 2, 3]], "has its axes in another order"),
        (np.eye(4) + 3 * np.eye(4, k=3), "lies up to 3 voxels away"),
        (np.eye(4) + np.tan(np.radians(25)) * np.diag([0, 1, 0], 1), "sheared by 25 degrees"),
    ],
)
def test_a_label_whose_geometry_differs_gets_a_note(affine, note):
    nibabel.Nifti1Image(VOLUME.T, np.eye(4)).to_filename("a.nii")
    nibabel.Nifti1Image(IDS.T, affine).to_filename("ids.nii")
    assert arrange("a.nii", "a.nii").notes == []
    assert note in " ".join(arrange("a.nii", "ids.nii").notes)


def test_axes_that_the_preview_rearranges_get_a_note():
    Image.fromarray(COLOUR).save("a.png")
    assert arrange("a.png", pipeline=augd.Pipeline([], axes="YXC")).notes == []
    assert arrange("a.png", pipeline=augd.Pipeline([], axes="CYX", targets=augd.Image(axes="YXC"))).notes == []
    for axes in ("CYX", "YX"):
        (note,) = arrange("a.png", pipeline=augd.Pipeline([], axes=axes)).notes
        assert f"has the axes YXC, but the pipeline takes {axes}" in note
    tifffile.imwrite("a.tif", VOLUME, metadata={"axes": "ZYX"})
    nibabel.Nifti1Image(IDS.T, np.eye(4)).to_filename("ids.nii")
    assert "ids.nii has the axes XYZ, and a.tif has ZYX" in arrange("a.tif", "ids.nii").notes[0]


@pytest.mark.parametrize("name", ["é b.BTF", "a.stk", "a.anything"])
def test_a_tiff_is_known_by_its_content(name):
    tifffile.imwrite(name, VOLUME, bigtiff=name.endswith("BTF"), metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(arrange(name).image, [VOLUME])


def test_a_slide_has_levels_and_is_read_by_parts(server, rng):
    slide = rng.integers(0, 255, (512, 640, 3), np.uint8)
    with tifffile.TiffWriter("a.svs") as tiff:
        usual = {"photometric": "rgb", "metadata": None, "compression": "zlib"}
        tiff.write(slide, tile=(64, 64), description="Aperio Image Library\n640x512|AppMag = 20|MPP = 0.5", **usual)
        tiff.write(slide[::16, ::16], description="Aperio Image Library\nthumbnail", **usual)
        tiff.write(slide[::4, ::4], tile=(64, 64), description="Aperio Image Library\n160x128", **usual)
    small = arrange("a.svs", level=1)
    np.testing.assert_array_equal(small.image, slide[::4, ::4].transpose(2, 0, 1))
    assert small.spacing == (2, 2)
    assert "no level 2. It has 0 (512 x 640 x 3); 1 (128 x 160 x 3)" in refusal("a.svs", "--level=2")
    found = findings("a.svs", pipeline=augd.Pipeline([augd.Crop(100, 32)], axes="YXC"), max_image="100k")
    assert found.subject.is_large
    np.testing.assert_array_equal(found.views[1].planes[0].image, slide[100:132, 100:132].transpose(2, 0, 1))


def test_an_lsm_file_has_its_voxel_size():
    info = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    sizes = {"DimensionX": 30, "DimensionY": 20, "DimensionZ": 6, "DimensionChannels": 1, "DimensionTime": 1}
    metres = {"VoxelSizeX": 1e-7, "VoxelSizeY": 2e-7, "VoxelSizeZ": 5e-7}
    for name, value in {"MagicNumber": 67127628, "StructureSize": info.nbytes, **sizes, **metres}.items():
        info[name] = value
    with tifffile.TiffWriter("a.lsm") as tiff:
        for plane in VOLUME:  # A thumbnail follows each plane.
            tiff.write(plane, metadata=None, extratags=[(34412, "B", info.nbytes, info.tobytes(), True)])
            tiff.write(COLOUR.transpose(2, 0, 1), metadata=None, subfiletype=1, photometric="rgb", planarconfig=2)
    shown = arrange("a.lsm")
    np.testing.assert_array_equal(shown.image, [VOLUME])
    assert shown.spacing == pytest.approx((0.5, 0.2, 0.1))


def test_each_series_of_a_tiff_has_its_own_spacing():
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        for plane, size in ((PLANE, 1), (PLANE.T, 2)):
            tiff.write(plane, metadata={"axes": "YX", "PhysicalSizeX": size, "PhysicalSizeY": size})
    assert "--series: 0 (YX 20 x 30); 1 (YX 30 x 20)" in arrange("a.ome.tif").notes[0]
    shown = arrange("a.ome.tif", series=1)
    np.testing.assert_array_equal(shown.image, [PLANE.T])
    assert (shown.spacing, shown.notes) == ((2, 2), [])
    np.testing.assert_array_equal(arrange("a.ome.tif", "a.ome.tif", series=1).label, PLANE.T)


def write_mrc(name, data=VOLUME, **options):
    with mrcfile.new(name, data, **options) as file:
        file.voxel_size = (1.5, 2, 4)


@pytest.mark.parametrize(("name", "compression"), [("é b.MRC", None), ("a.rec", None), ("a.map.gz", "gzip")])
def test_mrc(name, compression):
    write_mrc(name, compression=compression)
    shown = arrange(name)
    np.testing.assert_array_equal(shown.image, [VOLUME])
    assert shown.summary == f"{name}: ZYX 6 x 20 x 30, uint16, spacing 0.0004 x 0.0002 x 0.00015 µm"


def test_an_mrc_stack_is_images():
    write_mrc("a.mrcs")
    shown = arrange("a.mrcs")
    np.testing.assert_array_equal(shown.image, VOLUME[:1])
    assert shown.spacing == pytest.approx((2e-4, 1.5e-4))


def test_an_mrc_with_a_faulty_header_and_permuted_axes():
    write_mrc("a.mrc")
    with mrcfile.open("a.mrc", "r+") as file:
        file.header.mapc, file.header.maps, file.header.map = 3, 1, b""
    shown = arrange("a.mrc")
    assert shown.spacing == pytest.approx((1.5e-4, 2e-4, 4e-4))
    assert "Map ID" in shown.notes[0]


def write_one_of_each():
    tifffile.imwrite("a.tif", PLANE)
    tifffile.imwrite("imagej.tif", VOLUME, imagej=True)
    tifffile.imwrite("pages.tif", VOLUME, metadata=None, compression="zlib")
    nibabel.Nifti1Image(VOLUME, np.eye(4)).to_filename("a.nii.gz")
    nibabel.Nifti1Image(VOLUME, np.eye(4)).to_filename("a.nii")
    nibabel.MGHImage(VOLUME.astype(np.int32), np.eye(4)).to_filename("a.mgz")
    Image.fromarray(COLOUR).save("a.png")
    np.save("a.npy", PLANE)
    write_mrc("a.mrc")
    shutil.copyfile(files("pydicom") / "data/test_files/CT_small.dcm", "a.dcm")
    return sorted(Path().iterdir())


def test_a_truncated_empty_or_text_file_says_so(server):
    for path in write_one_of_each():
        whole = path.read_bytes()
        path.write_bytes(whole[: int(0.6 * len(whole))])
        # tifffile reads what is left of a stack, so that gets a note in place of an error.
        assert re.search(f"{path}(, which)? may be damaged or truncated", preview(str(path)).output)
        path.write_bytes(b"")
        assert f"{path} is not an image: it is empty" in refusal(str(path))
        path.write_text("version https://example.org/spec\nsize 12\n", encoding="utf-8")
        assert f"{path} is not an image: it holds text" in refusal(str(path))


def test_no_file_is_left_open(server):
    paths = write_one_of_each()
    kept = [findings(path, path, axes="ZYX" if path.stem == "pages" else None) for path in paths]
    process = psutil.Process()
    held = {each.path for each in [*process.open_files(), *process.memory_maps()]}
    assert len(kept) == 10
    assert not held & {str(path.resolve()) for path in paths}


def test_surfaces_and_tables_are_not_images():
    values = np.zeros((50, 1, 1), np.float32)
    nibabel.MGHImage(values, np.eye(4)).to_filename("thickness.mgh")
    nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(values.ravel())]).to_filename("lh.gii")
    for name in ("thickness.mgh", "lh.gii", str(NIBABEL / "row_major.dconn.nii")):
        assert "is not an image: it holds a surface" in refusal(name)
    np.save("table.npy", np.zeros(4, [("x", float), ("y", float)]))
    assert "is not an image: it holds a table" in refusal("table.npy")
    assert "is not an image in a format that augd reads: TIFF" in refusal(str(NIBABEL / "simple.trk"))
    assert "is not an image: it is a folder" in refusal(".")


def write_huge_headers():
    """Files of a few bytes that claim gigabytes."""
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    header["vox_offset"] = 352
    with gzip.open("huge.nii.gz", "wb") as file:
        file.write(header.binaryblock + bytes(4))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 0, 0, 0, 0), b"IDAT"]
    with open("huge.png", "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        file.writelines(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    tifffile.imwrite("huge.tif", PLANE, metadata=None)
    with tifffile.TiffFile("huge.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(40000)
    write_mrc("a.mrc")
    with gzip.open("huge.mrc.gz", "wb") as file:
        file.write(struct.pack("<3i", 2000, 2000, 2000) + Path("a.mrc").read_bytes()[12:1024])


@pytest.mark.parametrize("name", ["huge.nii.gz", "huge.png", "huge.tif", "huge.mrc.gz"])
def test_size_is_judged_from_the_header(name):
    write_huge_headers()
    assert "past the limit of 1 GiB. Raise it with --max-image" in refusal(name)
    assert "past the limit of 2 KiB" in refusal(name, AUGD_MAX_IMAGE="2k")


@pytest.mark.parametrize(("image_codes", "label_codes"), [("PSR", "PSR"), ("LPS", "RAS"), ("RAS", "ILP")])
def test_the_preview_gets_what_a_program_reads(image_codes, label_codes):
    modalities = np.stack([VOLUME.T, VOLUME.T + 1], -1)
    for name, values, codes in ("a.nii", modalities, image_codes), ("ids.nii", IDS.T, label_codes):
        file = nibabel.Nifti1Image(values, np.diag([0.001, 0.002, 0.003, 1]))
        file.header.set_xyzt_units("meter")
        turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("RAS", codes)))
        file.as_reoriented(turn).to_filename(name)
    shown = arrange("a.nii", "ids.nii", augd.Pipeline([augd.Resample(1)], axes="CZYX"))
    scan = augd.io.read("a.nii", axes="CZYX")
    np.testing.assert_array_equal(shown.image, scan.array)
    np.testing.assert_array_equal(shown.image, modalities.T)
    np.testing.assert_array_equal(shown.label, IDS)
    assert shown.spacing == pytest.approx(scan.spacing) == (3, 2, 1)
    assert not any("affines" in note or "--spacing" in note for note in shown.notes)


def test_resampling_a_file_with_no_spacing_names_the_flag():
    np.save("a.npy", PLANE)
    augd.Pipeline([augd.Resample(1)], axes="YX").save("aug.json")
    assert "which Resample needs: add --spacing" in refusal("a.npy", "--pipeline=aug.json")


def test_a_synthesized_image_has_a_window_of_its_own(server):
    aug = augd.Pipeline([augd.Synthesize("label", mean=(0, 1), std=0.01)], axes="ZYX")
    found = findings(np.where(IDS, 40, -1000).astype(np.int16) + VOLUME % 7, IDS, aug, draws=4)
    values = np.hstack([view.after for view in found.views[1:]])
    low, high = found.windows.of_views[1][0]
    assert np.mean((values >= low) & (values <= high)) > 0.98


def test_a_label_that_has_lost_its_affine_stays_on_its_image():
    nibabel.Nifti1Image(IDS.T.astype(np.int16), np.diag([-1, -1, 1, 1])).to_filename("a.nii")
    nibabel.Nifti1Image(IDS.T, np.eye(4)).to_filename("ids.nii")
    shown = arrange("a.nii", "ids.nii")
    np.testing.assert_array_equal(shown.image[0], shown.label)
    assert "in its stored order" in shown.notes[0]
    assert "reverses X and Y" in shown.notes[-1]
