import gzip
import struct
import subprocess
import sys
import zlib
from importlib.resources import files

import nibabel
import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image

import augd
from augd_cli import main
from augd_cli.preview import readers, subject, views

VOLUME = np.arange(6 * 20 * 30, dtype=np.uint16).reshape(6, 20, 30) * 17
PLANE = VOLUME[5]
COLOUR = np.dstack([PLANE % 251, PLANE % 13, PLANE % 97]).astype(np.uint8)
IDS = np.zeros(VOLUME.shape, np.uint8)
IDS[:2, 2:8, 3:12], IDS[:2, 12:18, 20:28] = 1, 2


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arrange(tmp_path):
    def arrange(image, label=None, axes=None, spacing=None, pipeline=None):
        ids = label and readers.read(tmp_path / label, 2**30, as_label=True)
        return subject.arrange(readers.read(tmp_path / image, 2**30), ids, axes, spacing, pipeline)

    return arrange


def preview(*arguments, **variables):
    return CliRunner().invoke(main, ["preview", "-o", "out.png", *arguments], env=variables, catch_exceptions=False)


def sheet(*arguments):
    result = preview(*arguments)
    assert result.exit_code == 0, result.output
    return np.asarray(Image.open("out.png").convert("RGB")), result.output


def refusal(*arguments, **variables):
    result = preview(*arguments, **variables)
    assert result.exit_code != 0
    return result.output


def pixels_of(picture, colour):
    return np.argwhere((picture == colour).all(axis=2))


def test_imagej_hyperstack(arrange):
    data = np.stack([VOLUME, VOLUME + 1], axis=1)
    metadata = {"axes": "ZCYX", "spacing": 2.5, "unit": "micron"}
    tifffile.imwrite("a.TIF", data, imagej=True, resolution=(1 / 0.25, 1 / 0.5), metadata=metadata, byteorder=">")
    shown = arrange("a.TIF")
    np.testing.assert_array_equal(shown.image, [VOLUME, VOLUME + 1])
    assert shown.summary == "a.TIF: ZCYX 6 x 2 x 20 x 30, uint16, spacing 2.5 x 0.5 x 0.25 µm"


def test_ome_lengths_come_in_one_unit(arrange):
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"}
    tifffile.imwrite("a.ome.tif", np.stack([VOLUME, 0 * VOLUME]), metadata={"axes": "TZYX", **sizes}, compression="lzw")
    shown = arrange("a.ome.tif")
    np.testing.assert_array_equal(shown.image, [VOLUME])
    assert shown.spacing == pytest.approx((0.3, 0.2, 0.1))
    assert shown.notes == ["only T = 0 is shown, of 2"]


def test_a_missing_z_step_is_not_guessed(arrange):
    tifffile.imwrite("a.ome.tif", VOLUME, metadata={"axes": "ZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1})
    shown = arrange("a.ome.tif")
    assert shown.spacing is None
    assert "no voxel size for Z" in shown.notes[0]


def test_print_resolution_is_no_spacing(arrange):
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
def test_colour(name, write, arrange):
    write(name)
    shown = arrange(name)
    assert shown.is_colour
    np.testing.assert_array_equal(shown.image, COLOUR.transpose(2, 0, 1))


def test_a_16_bit_png_keeps_its_values(arrange):
    Image.fromarray(PLANE).save("a.png")
    np.testing.assert_array_equal(arrange("a.png").image, [PLANE])


def test_a_palette_is_colours_in_an_image_and_ids_in_a_label(arrange):
    picture = Image.fromarray(IDS[0])
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    picture.save("a.png")
    shown = arrange("a.png", "a.png")
    np.testing.assert_array_equal(shown.label, IDS[0])
    assert shown.image[:, 12, 20].tolist() == [0, 128, 0]


def test_each_colour_of_a_label_is_an_id(arrange):
    Image.fromarray(np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0]], np.uint8)[IDS[0]]).save("a.png")
    label = arrange("a.png", "a.png").label
    np.testing.assert_array_equal(label == 0, IDS[0] == 0)
    assert len(np.unique(label)) == 3


def test_a_jpeg_is_turned_upright(arrange):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(IDS[0] * 100).save("a.JPG", exif=exif, quality=100)
    shown = arrange("a.JPG")
    np.testing.assert_allclose(shown.image[0], np.rot90(IDS[0] * 100, -1), atol=3)
    assert "EXIF" in shown.notes[0]


def test_big_endian_nifti(arrange):
    path = files("nibabel") / "tests/data/anatomical.nii"
    shown = arrange(path)
    np.testing.assert_array_equal(shown.image[0], nibabel.load(path).get_fdata())
    assert (shown.spatial, shown.spacing) == ("XYZ", (2, 2, 2))


def test_scaled_4d_nifti_follows_the_pipelines_axis_order(arrange):
    scan = nibabel.Nifti1Image(np.stack([VOLUME.T, 0 * VOLUME.T], axis=3), np.diag([0.5, 0.75, 3, 1]))
    scan.header.set_slope_inter(2, -1024)
    scan.to_filename("a.nii.gz")
    nibabel.Nifti1Image(IDS.T.astype(np.float32), np.diag([-0.5, 0.75, 3, 1])).to_filename("ids.nii")
    shown = arrange("a.nii.gz", "ids.nii", pipeline=augd.Pipeline([], axes="CZYX", spacing="spacing"))
    np.testing.assert_array_equal(shown.image, [2.0 * VOLUME - 1024])
    np.testing.assert_array_equal(shown.label, IDS)
    assert shown.spacing == (3, 0.75, 0.5)
    assert "different affines" in shown.notes[-1]

    renamed = arrange("a.nii.gz", "ids.nii", axes="zyxc")
    assert (renamed.image.shape, renamed.spatial, renamed.spacing) == ((2, 30, 20, 6), "ZYX", (0.5, 0.75, 3))
    np.testing.assert_array_equal(renamed.label, IDS.T)


def test_one_slice_of_nifti_is_an_image(arrange):
    nibabel.Nifti1Image(VOLUME[:1].T, np.eye(4)).to_filename("a.nii")
    assert arrange("a.nii").spatial == "XY"


@pytest.mark.parametrize(("name", "write"), [("a.npy", np.save), ("a.tif", tifffile.imwrite)])
def test_unnamed_axes_come_from_the_flag_or_the_pipeline(name, write, arrange):
    write(name, VOLUME)
    assert "add --axes" in refusal(name)
    assert "give 3 different letters" in refusal(name, AUGD_AXES="YX")
    assert arrange(name, axes="cyx").image.shape == (6, 20, 30)
    assert arrange(name, pipeline=augd.Pipeline([], axes="CZYX")).image.shape == (1, 6, 20, 30)


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
def test_three_planes_saved_as_rgb_can_be_renamed(arrange):
    tifffile.imwrite("a.tif", VOLUME[:3], photometric="rgb", planarconfig="separate")
    tifffile.imwrite("ids.tif", IDS[:3], photometric="rgb", planarconfig="separate")
    shown = arrange("a.tif", "ids.tif", axes="ZYX")
    assert not shown.is_colour
    np.testing.assert_array_equal(shown.label, IDS[:3])


def test_spacing_comes_from_the_flag_then_the_pipeline_then_the_file(arrange):
    nibabel.Nifti1Image(VOLUME.T, np.diag([1, 2, 3, 1])).to_filename("a.nii")
    fixed = augd.Pipeline([], axes="ZYX", spacing=5)
    assert arrange("a.nii", spacing=(7, 8, 9), pipeline=fixed).spacing == (9, 8, 7)
    assert arrange("a.nii", pipeline=fixed).spacing == (5, 5, 5)
    shown = arrange("a.nii", pipeline=augd.Pipeline([], axes="ZYX"))
    assert shown.spacing == (3, 2, 1)
    assert "--spacing 1" in shown.notes[0]


def test_views_are_what_the_pipeline_gives_for_the_same_keys(server, arrange):
    np.save("a.npy", VOLUME)
    np.save("ids.npy", IDS)
    steps = [augd.Rotate((-9, 9)), augd.RandomCrop((4, 12, 16), "organs"), augd.Noise(50, only=["ct"])]
    targets = {"weights": augd.Image(intensity=False), "ct": augd.Image("cubic"), "organs": augd.Label()}
    pipeline = augd.Pipeline(steps, axes="ZYX", targets=targets, seed=4)
    original, _, second = views.augment(arrange("a.npy", "ids.npy", pipeline=pipeline), pipeline, 2, None, None)
    assert [plane.place for plane in original.planes] == ["Z = 1", "Y = 12", "X = 11"]
    np.testing.assert_array_equal(original.planes[2].image, [VOLUME[:, :, 11]])
    expected = pipeline({"ct": VOLUME, "organs": IDS}, key=1)
    y = int(second.planes[1].place.split()[-1])
    np.testing.assert_array_equal(second.planes[1].image[0], expected["ct"][:, y])
    np.testing.assert_array_equal(second.planes[1].label, expected["organs"][:, y])


def test_the_grid_follows_the_image(server, arrange):
    np.save("a.npy", np.indices((64, 64), np.float32)[1])
    pipeline = augd.Pipeline([augd.Rotate(20), augd.Elastic(3), augd.CenterCrop(32)], axes="YX")
    view = views.augment(arrange("a.npy"), pipeline, 1, None, None)[1]
    # The lattice has about two probes for each pixel, and the image is a ramp of its own X index.
    np.testing.assert_allclose(
        view.sources[..., 1].reshape(32, 2, 32, 2).mean(axis=(1, 3)), view.planes[0].image[0], atol=0.5
    )


def test_the_sheet_outlines_the_label_where_it_went(server):
    Image.fromarray(PLANE).save("a $x^$.png")
    np.save("ids.npy", IDS[0] == 1)
    # The server that a file names is not used.
    augd.Pipeline([augd.Flip("X", p=1)], axes="YX", server="ipc://nobody.sock").save("aug.json")
    picture, _ = sheet("a $x^$.png", "--label=ids.npy", "--pipeline=aug.json", "--draws=1")
    columns = pixels_of(picture, (255, 214, 0))[:, 1]
    before, after = columns[columns < 274] - 30, columns[columns >= 274] - 278
    assert (before.min(), before.max() + 1) == (3 * 8, 12 * 8)
    assert (after.min(), after.max() + 1) == (18 * 8, 27 * 8)


@pytest.mark.parametrize(
    "pipeline",
    [
        augd.recipes.nnunet((4, 16, 16), masked_channels=[0]),
        augd.Pipeline([augd.RandomCrop(4, "seg"), augd.Normalize(only="image")], axes="ZYX"),
        augd.Pipeline([augd.Rot90(1)], axes="YX", targets=augd.Image(dtype="bfloat16")),
        augd.Pipeline([augd.RandomCrop(4, 1)], axes="XYZ", targets=(augd.Image(), augd.Points(), augd.Boxes())),
    ],
    ids=["nnunet", "implied keys", "2D", "tuple"],
)
def test_pipelines_of_every_form_work_with_and_without_a_label(pipeline, server):
    tifffile.imwrite("a.tif", VOLUME, metadata={"axes": "ZYX"})
    np.save("ids.npy", (VOLUME // 34 % 2).astype(np.uint8))
    pipeline.save("aug.json")
    flags = ["a.tif", "--pipeline=aug.json", "--draws=1"]
    assert not len(pixels_of(sheet(*flags)[0], (255, 214, 0)))
    assert (pixels_of(sheet(*flags, "--label=ids.npy")[0], (255, 214, 0))[:, 1] > 278).any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "array",
    [np.zeros((9, 9)), np.full((9, 9), np.nan), np.where(IDS[0], np.inf, PLANE), IDS[0] > 0, PLANE[:1], VOLUME[:2]],
    ids=["blank", "NaN", "infinite", "bool", "one row", "two planes"],
)
def test_awkward_arrays_get_a_sheet_with_the_default_pipeline(array, server):
    np.save("a.npy", array)
    picture, output = sheet("a.npy", "--draws=1", "--axes", "ZYX"[-array.ndim :])
    assert picture.shape[1] == 30 + 2 * 248
    assert "Note" not in output


def test_warnings_become_notes(server):
    np.save("a.npy", PLANE)
    augd.Pipeline([augd.Elastic(50)], axes="YX").save("aug.json")
    assert "Note: Elastic(amount=50) would fold" in sheet("a.npy", "--pipeline=aug.json", "--draws=1")[1]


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
    tifffile.imwrite("huge.tif", shape=(40000, 40000), dtype="uint8")  # sparse on disk, as is the next
    np.lib.format.open_memmap("huge.npy", "w+", "uint8", (40000, 40000))


@pytest.mark.parametrize("name", ["huge.nii.gz", "huge.png", "huge.tif", "huge.npy"])
def test_size_is_judged_from_the_header(name):
    write_huge_headers()
    assert "past the limit of 1 GiB. Raise it with --max-image" in refusal(name)
    assert "past the limit of 2 KiB" in refusal(name, AUGD_MAX_IMAGE="2k")


@pytest.mark.parametrize("name", ["a.tif", "a.nii.gz", "a.png", "a.npy"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_damaged_file_is_named(name, share, tmp_path):
    tifffile.imwrite("a.tif", PLANE)
    nibabel.Nifti1Image(VOLUME, np.eye(4)).to_filename("a.nii.gz")
    Image.fromarray(COLOUR).save("a.png")
    np.save("a.npy", PLANE)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    assert f"cannot read {name}" in refusal(name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["objects.npy"], "Python objects"),
        (["complex.npy"], "complex128 values"),
        (["row.npy"], "no image"),
        (["aug.json"], "is not named as a .tif"),
        (["a.png", "--label=turned.npy"], "must be on its image's grid"),
        (["a.png", "--label=fractions.npy"], "not whole numbers"),
        (["a.png", "--pipeline=aug.json"], "the pipeline is for axes ZYX, but a.png has YX"),
        (["a.png", "--spacing=1,2,3"], "one for each of YX"),
        (["a.png", "--spacing=0"], "positive numbers"),
        (["a.png", "-o", "./a.png"], "would overwrite the input"),
        (["a.png", "-o", "out.jpg"], "end --output in .png"),
        (["a.png", "-o", "aug.json/out.png", "--draws=1"], "cannot write aug.json/out.png"),
    ],
)
def test_bad_input(arguments, message, server, tmp_path):
    Image.fromarray(PLANE).save("a.png")
    augd.Pipeline([], axes="ZYX").save("aug.json")
    arrays = {"objects": [[{}]], "complex": PLANE * 1j, "row": PLANE[0], "turned": IDS[0].T, "fractions": PLANE / 7}
    for name, array in arrays.items():
        np.save(name, array)
    assert message in refusal(*arguments)
    assert not (tmp_path / "out.png").exists()


def test_a_missing_library_says_what_to_install():
    np.save("a.npy", PLANE)
    program = "import sys; sys.modules['nibabel'] = None; import augd_cli; augd_cli.main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "preview", "a.npy", "-oa.png"], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "needs nibabel" in result.stderr
    assert "pip install 'augd[preview]'" in result.stderr


def test_guides_get_stand_ins_and_crops_leave_time_alone(arrange, server):
    np.save("a.npy", VOLUME[0]), np.save("ids.npy", IDS[0])
    crop = augd.RandomCrop({"T": 5, "Y": 3, "X": 3}, "where", ratios={2: 1}, within="body")
    steps = [augd.Normalize(mask="brain"), augd.OneOf([crop]), augd.Pad({"T": 8}), augd.RandomCrop(3, weights="map")]
    pipeline = augd.Pipeline(steps, axes="TYX", targets={"body": augd.Keep(), "tracks": augd.Points(axes="TYX")})
    shown = arrange("a.npy", "ids.npy", pipeline=pipeline)
    _, *drawn = views.augment(shown, pipeline, 3, None, server.address)
    assert [(view.shape, view.planes[0].label[1, 1]) for view in drawn] == [((3, 3), 2)] * 3
    assert "no file holds 'body', so it is taken to be 1 everywhere" in shown.notes


def test_rescaled_draws_are_shown_on_their_own_scale(arrange, server):
    np.save("a.npy", PLANE)
    pipeline = augd.Pipeline([augd.Rescale()], axes="YX")
    assert views.augment(arrange("a.npy"), pipeline, 1, None, server.address)[1].is_rescaled
