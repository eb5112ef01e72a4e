"""The command `augd preview`: its sheet, its output, and the pipelines that it takes."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import augd
from augd_cli.preview.panels import FILL_COLOUR, NOT_FINITE_COLOUR, OUTLINE_COLOURS
from augd_cli.preview.survey import report
from tests.cli.preview_support import IDS, PLANE, VOLUME, findings, refusal, sheet
from tests.support.pages import code_of
from tests.support.servers import ROOT

pytestmark = pytest.mark.usefixtures("in_empty_folder", "server")


def columns_of(picture, colour):
    """Where the colour is in the original's first panel and in the draw's, which are 240 pixels wide."""
    top = np.flatnonzero((picture[:, 30:270] < 255).any(axis=2).all(axis=1))[0]
    columns = np.argwhere((picture[top:] == colour).all(axis=2))[:, 1]
    return columns[columns < 274] - 30, columns[columns >= 274] - 278


def test_views_are_what_the_pipeline_gives_for_the_same_keys():
    steps = [augd.Rotate((-9, 9)), augd.RandomCrop((4, 12, 16), "organs"), augd.Noise(50, only=["ct"])]
    targets = {"weights": augd.Image(intensity=False), "ct": augd.Image("cubic"), "organs": augd.Label()}
    pipeline = augd.Pipeline(steps, axes="ZYX", targets=targets, seed=4)
    original, _, second = findings(VOLUME, IDS, pipeline, draws=2, first_key=6).views
    assert [plane.place for plane in original.planes] == ["Z = 1", "Y = 12", "X = 11"]
    np.testing.assert_array_equal(original.planes[2].image, [VOLUME[:, :, 11]])
    expected = pipeline({"ct": VOLUME, "organs": IDS}, key=7)
    y = int(second.planes[1].place.split()[-1])
    np.testing.assert_allclose(second.planes[1].image[0], expected["ct"][:, y], atol=0.05)
    np.testing.assert_array_equal(second.planes[1].label, expected["organs"][:, y])


@pytest.mark.parametrize("zoom", [1, 2])
def test_the_grid_follows_the_image(zoom):
    steps = [augd.Rotate(20), augd.Elastic(3 / zoom), augd.CenterCrop(32 // zoom)]
    pipeline = augd.Pipeline(steps, axes="YX", targets=augd.Image(zoom=zoom))
    view = findings(np.indices((64, 64), np.float32)[1], None, pipeline).views[1]
    # The lattice has about two probes for each pixel, and the image is a ramp of its own X index.
    errors = view.sources[..., 1].reshape(32, 2, 32, 2).mean(axis=(1, 3)) - view.planes[0].image[0]
    assert np.abs(errors).max() < 0.5
    assert abs(errors.mean()) < 0.05


def test_the_sheet_marks_the_label_the_fill_and_nan_where_they_went():
    image = PLANE.astype(np.float32)
    image[15, 25] = np.nan
    tifffile.imwrite("a $x^$.tif", image)
    np.save("ids.npy", IDS[0] == 1)
    # The server that a file names is not used.
    augd.Pipeline([augd.Flip("X", p=1), augd.Shift({"X": -4})], axes="YX", server="ipc://nobody.sock").save("aug.json")
    picture, output = sheet("a $x^$.tif", "--label=ids.npy", "--pipeline=aug.json")
    for colour, spans in [
        (OUTLINE_COLOURS[0], [(3, 12), (14, 23)]),
        (NOT_FINITE_COLOUR, [(25, 26), (0, 1)]),
        (FILL_COLOUR, [None, (26, 30)]),
    ]:
        found = [(each.min() / 8, (each.max() + 1) / 8) if each.size else None for each in columns_of(picture, colour)]
        assert found == spans
    assert "Fill: 13.3% of voxels. 100% of patches have some, 0% have more than half" in output
    assert "Foreground: 9% of voxels. 100% of patches have some." in output


def test_the_manual_quotes_the_report_of_its_example():
    page, data = ROOT / "docs/preview.md", ROOT / "examples/data"
    exec(code_of(page), {})
    found = findings(data / "chest-ct.nii.gz", data / "chest-ct-label.nii.gz", "aug.json", report_draws=None)
    assert "\n".join(report(found.survey, 40)) in page.read_text(encoding="utf-8")


def test_the_sheet_uses_the_window():
    np.save("a.npy", np.full((20, 30), 40, np.int16))
    augd.Pipeline([], axes="YX").save("aug.json")
    picture, output = sheet("a.npy", "--pipeline=aug.json", "--window", "-160,640")
    assert all(each.size > 230 * 150 for each in columns_of(picture, (63, 63, 63)))
    assert "Window: -160 to 640 (from --window)" in output


@pytest.mark.parametrize(
    "pipeline",
    [
        augd.recipes.nnunet((4, 16, 16), masked_channels=[0]),
        augd.Pipeline([augd.RandomCrop(4, "seg"), augd.Normalize(only="image")], axes="ZYX"),
        augd.Pipeline([augd.Rot90(1)], axes="YX", targets=augd.Image(dtype="bfloat16")),
        augd.Pipeline([augd.RandomCrop(4, 1)], axes="XYZ", targets=(augd.Image(), augd.Points(), augd.Boxes())),
        augd.Pipeline([augd.Normalize("b", mask="m")], axes="ZYX", targets={"a": augd.Image(), "b": augd.Image()}),
        augd.recipes.synthseg(6),
    ],
    ids=["nnunet", "implied keys", "2D", "tuple", "reference and mask", "synthesis"],
)
def test_pipelines_of_every_form_work_with_and_without_a_label(pipeline):
    tifffile.imwrite("a.tif", VOLUME, metadata={"axes": "ZYX"})
    assert findings("a.tif", None, pipeline, report_draws=2).views[1].planes[0].label is None
    found = findings("a.tif", (VOLUME // 34 % 2).astype(np.uint8), pipeline, report_draws=2)
    assert found.views[1].planes[0].label.any()
    assert found.survey.patches_by_id == {1: 2}


@pytest.mark.parametrize(
    "targets",
    [
        None,
        {"scan": {"ct": augd.Image()}, "guides": {"organs": augd.Label(), "body": augd.Label()}},
        {"guides": {"organs": augd.Keep(), "body": augd.Keep()}},
        {"guides": {"organs": augd.Points()}},
        {"guides": augd.Label()},
    ],
    ids=["undeclared", "labels", "kept", "points", "one target for the container"],
)
def test_guides_may_have_nested_names(targets):
    crop = augd.RandomCrop(3, ("guides", "organs"), 0.5, within=("guides", "body"))
    pipeline = augd.Pipeline([crop], axes="YX", targets=targets)
    found = findings(PLANE, (IDS[0] == 2) * 2, pipeline, report_draws=60)
    # A uniform patch meets the object about one time in seven.
    assert 25 <= found.survey.patches_by_id[2] <= 45
    assert "no file holds 'guides/body', so it is taken to be 1 everywhere" in found.notes


def test_guides_get_stand_ins_and_crops_leave_time_alone():
    crop = augd.RandomCrop({"T": 5, "Y": 3, "X": 3}, "where", ratios={2: 1}, within="body")
    steps = [augd.Normalize(mask="brain"), augd.OneOf([crop]), augd.Pad({"T": 8}), augd.RandomCrop(3, weights="map")]
    steps += [augd.Flip("T"), augd.Shift(0, per="T")]
    pipeline = augd.Pipeline(steps, axes="TYX", targets={"body": augd.Keep(), "tracks": augd.Points(axes="TYX")})
    found = findings(VOLUME[0], IDS[0], pipeline, draws=3)
    assert [(view.shape, view.planes[0].label[1, 1]) for view in found.views[1:]] == [((3, 3), 2)] * 3
    assert "no file holds 'where', so it is made from the label" in found.notes


def test_zoomed_entries_keep_their_own_grids(rng):
    high, ids = rng.random((64, 96), np.float32), rng.integers(0, 3, (8, 12))
    targets = {"low": augd.Image(), "high": augd.Image(zoom=4), "label": augd.Label(zoom=0.5)}
    steps = [augd.RandomCrop(8, "label"), augd.Shift((-3, 3)), augd.Normalize("low", only="low")]
    pipeline = augd.Pipeline(steps, axes="YX", targets=targets, spacing=2)
    expected = pipeline({"low": high[::4, ::4], "high": high, "label": ids}, key=0)
    for label in (ids, ids.repeat(8, 0).repeat(8, 1)):
        found = findings(high, label, pipeline, entry="high")
        assert found.subject.spacing == (0.5, 0.5)
        np.testing.assert_array_equal(found.views[1].planes[0].image[0], expected["high"])
        np.testing.assert_array_equal(found.views[1].planes[0].label, expected["label"])
    assert found.notes == ["ids.npy is resampled by nearest to the zoom of the pipeline's Label"]
    assert findings(high[::4, ::4], ids, pipeline).views[1].shape == (8, 8)
    with pytest.raises(augd.InvalidInput, match="no whole number"):
        findings(high[1:], None, pipeline, entry="high")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "array",
    [np.zeros((9, 9)), np.full((9, 9), np.nan), np.where(IDS[0], np.inf, PLANE), IDS[0] > 0, PLANE[:1], VOLUME[:2]],
    ids=["blank", "NaN", "infinite", "bool", "one row", "two planes"],
)
def test_awkward_arrays_get_a_sheet_with_the_default_pipeline(array):
    np.save("a.npy", array)
    picture, output = sheet("a.npy", "--axes", "ZYX"[-array.ndim :])
    assert picture.shape[1] == 30 + 2 * 248
    assert "Note" not in output
    assert "Warning" not in output


@pytest.mark.filterwarnings("ignore::augd.AugdWarning")
@pytest.mark.parametrize(
    ("shape", "steps", "settings", "start"),
    [
        ((20, 30), [augd.Elastic(50)], {"axes": "YX"}, "Elastic(amount=50) would fold"),
        ((20, 30), [augd.Flip()], {"axes": "YX", "targets": augd.Image(fill=-1, border="wrap")}, "A fill is unused"),
        ((1, 20, 30), [augd.Rotate(20, "ZY")], {"axes": "ZYX"}, "A warp moves the data along an axis of length 1"),
    ],
)
def test_each_of_augds_warnings_is_given_once(shape, steps, settings, start):
    (warning,) = findings(np.ones(shape), None, augd.Pipeline(steps, **settings), report_draws=3).warnings
    assert warning.startswith(start)
    assert "filterwarnings" not in warning


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["objects.npy"], "Python objects"),
        (["complex.npy"], "complex128 values"),
        (["row.npy"], "not an image: it has shape (30,)"),
        (["aug.json"], "not an image: it holds text"),
        (["a.png", "--label=turned.npy"], "must be on its image's grid"),
        (["a.png", "--label=fractions.npy"], "not whole numbers"),
        (["a.png", "--pipeline=aug.json"], "the pipeline is for axes ZYX, but a.png has YX"),
        (["a.png", "--spacing=1,2,3"], "one for each of YX"),
        (["a.png", "--spacing=0"], "positive numbers"),
        (["a.png", "--window=5,1"], "is not a window"),
        (["a.png", "--window=1,p99"], "is not a window"),
        (["a.png", "--window=p1,p101"], "is not a window"),
        (["a.png", "--window=nan,1"], "is not a window"),
        (["a.png", "--level=1"], "has no levels"),
        (["a.png", "--series=1"], "holds only one image"),
        (["a.png", "--label=absent.png"], "does not exist"),
        (["a.png", "--entry=ct"], "none of the pipeline's images: image"),
        (["a.png", "-o", "./a.png"], "would overwrite the input"),
        (["a.png", "-o", "out.jpg"], "end --output in .png"),
        (["a.png", "-o", "aug.json/out.png"], "cannot write aug.json"),
    ],
)
def test_bad_input(arguments, message, tmp_path):
    Image.fromarray(PLANE).save("a.png")
    augd.Pipeline([], axes="ZYX").save("aug.json")
    arrays = {"objects": [[{}]], "complex": PLANE * 1j, "row": PLANE[0], "turned": IDS[0].T, "fractions": PLANE / 7}
    for name, array in arrays.items():
        np.save(name, array)
    assert message in refusal(*arguments)
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize(
    ("name", "library", "module"),
    [("a.nii", "nibabel", "neuro"), ("a.mrc", "mrcfile", "mrc"), ("a.ozx", "zarr", "ome_zarr")],
)
def test_a_missing_library_says_what_to_install(name, library, module, monkeypatch, tmp_path):
    (tmp_path / name).write_bytes(bytes(400))
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"augd.io._formats.{module}", raising=False)
    assert f'needs {library}, which is missing. Install it with: pip install "augd[preview]"' in refusal(name)


def test_a_cp1252_pipe_gets_plain_lines_and_other_formats_libraries_are_not_needed(tmp_path):
    np.save("é 核.npy", PLANE)
    augd.Pipeline([augd.Elastic(50)], axes="YX").save("aug.json")
    absent = dict.fromkeys(["nibabel", "tifffile", "pydicom", "mrcfile", "zarr"])
    program = f"import sys; sys.modules.update({absent}); import augd_cli; augd_cli.main()"
    flags = ["é 核.npy", "--pipeline=aug.json", "--draws=1", "--report-draws=1", "-o", "é 核/out.PNG"]
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(
        [sys.executable, "-c", program, "preview", *flags], capture_output=True, encoding="cp1252", env=variables
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("é \\u6838.npy: YX 20 x 30")
    assert [line[:27] for line in done.stderr.splitlines() if not line.startswith("augd:")] == [
        "Warning: Elastic(amount=50)"
    ]
    assert (tmp_path / "é 核/out.PNG").exists()
