"""The tutorial's program trains on folders of NIfTI and TIFF files, as scanners and microscopes write them."""

import re
import shlex
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.pages import code_of
from tests.support.servers import ROOT, run_script

PAGE = ROOT / "docs/tutorial.md"
PROGRAM = code_of(PAGE, "part of train.py")
SPAWN = "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)\n"

pytestmark = pytest.mark.filterwarnings("error::augd.AugdWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(code=PROGRAM, **settings):
    """The variables of the code, after a reader has changed some of its settings."""
    for name, value in settings.items():
        code, count = re.subn(rf"^{name} = .*", f"{name} = {value!r}", code, flags=re.MULTILINE)
        assert count == 1
    variables = {"__name__": "tutorial"}
    exec(code, variables)
    return variables


def train_here(**settings):
    program = load(**settings)
    program["WORKERS"] = 0
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # beside other tests, more threads take several times as long
    try:
        program["main"]()
    finally:
        torch.set_num_threads(threads)


def best_dice(output):
    return max(map(float, re.findall(r"validation Dice (\S+)", output)))


def overlap(found, true):
    assert found.shape == true.shape
    return 2 * (found & true).sum() / (found.sum() + true.sum())


def test_nifti_files_as_printed_with_spawned_workers_and_then_the_preview(tmp_path):
    truth = load(code_of(PAGE, "practice"))["label"]
    result = run_script(SPAWN + PROGRAM, tmp_path, OMP_NUM_THREADS="1")
    text = PAGE.read_text(encoding="utf-8")
    assert "AugdWarning" not in result.stderr
    assert result.stdout.splitlines()[0] in text
    assert best_dice(result.stdout) > 0.8
    assert overlap(nib.load("out/predictions/case6.nii.gz").get_fdata().T > 0, truth > 0) > 0.8

    (command,) = re.findall(r"^augd (preview .*)", text, re.MULTILINE)
    run_script(f"import augd_cli\naugd_cli.main({shlex.split(command)})", tmp_path)
    with PIL.Image.open("preview.png") as sheet:
        assert sheet.width > 500


def test_tiff_stacks(capsys):
    truth = load(code_of(PAGE, "practice"), SUFFIX=".tif")["label"]
    train_here()
    output = capsys.readouterr().out
    assert output.splitlines()[0].replace(".tif", ".nii.gz") in PAGE.read_text(encoding="utf-8")
    assert best_dice(output) > 0.8
    assert overlap(tifffile.imread("out/predictions/case6.tif") > 0, truth > 0) > 0.8


def test_2d_colour_tiffs_with_three_classes_and_an_image_smaller_than_the_patch(rng, capsys):
    for folder in ("images", "labels"):
        Path("data", folder).mkdir(parents=True)
    for number, blocks in enumerate([(3, 9), (8, 7), (6, 9), (3, 3), (9, 8)]):
        label = np.kron(rng.integers(0, 3, blocks), np.ones((8, 8), int))
        tifffile.imwrite(f"data/images/{number}.tiff", np.eye(3, dtype=np.uint8)[label] * 200, compression="zlib")
        tifffile.imwrite(f"data/labels/{number}.tiff", label.astype(np.float32))
    train_here(PATCH=(32, 32), CLASSES=3)
    assert best_dice(capsys.readouterr().out) > 0.8


@pytest.mark.parametrize("codes", ["RAS", "LPS", "PIL"])
def test_a_nifti_is_read_alike_in_any_orientation_and_predicted_in_its_own(codes, rng):
    program, ids = load(CLASSES=4), rng.integers(0, 4, (5, 6, 7), np.uint8)
    affine, turn = np.diag([0.5, 1, 3, 1]), nib.orientations.axcodes2ornt
    change = nib.orientations.ornt_transform(turn("RAS"), turn(codes))
    stored = nib.Nifti1Image(ids.T.astype(np.float32), affine).as_reoriented(change)
    nib.save(stored, "label.nii")
    nib.save(nib.Nifti1Image(np.stack([ids.T, 2 * ids.T], axis=-1), affine).as_reoriented(change), "image.nii")

    image, spacing = program["read"](Path("image.nii"))
    assert_array_equal(image, [ids, 2 * ids])
    assert spacing == [3, 1, 0.5]
    assert_array_equal(program["read_label"](Path("label.nii")), ids, strict=True)
    program["write_label"](ids, Path("image.nii"), Path("predicted.nii"))
    assert_array_equal(nib.load("predicted.nii").get_fdata(), stored.get_fdata())
    assert_allclose(nib.load("predicted.nii").affine, stored.affine)


def test_tiffs_give_their_axes_and_spacing(rng):
    read, stack = load()["read"], rng.integers(0, 999, (5, 2, 6, 7), np.uint16)
    sizes = {"PhysicalSizeZ": 3, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25}
    tifffile.imwrite("ome.tif", stack, ome=True, metadata={"axes": "ZCYX"} | sizes)
    tifffile.imwrite("imagej.tif", stack, imagej=True, resolution=(4, 2), metadata={"axes": "ZCYX", "spacing": 3})
    for name in ("ome.tif", "imagej.tif"):
        array, spacing = read(Path(name))
        assert_array_equal(array, stack.swapaxes(0, 1))
        assert spacing == [3, 0.5, 0.25]
    for metadata in ({}, None):
        tifffile.imwrite("plain.tif", stack[:, 0], metadata=metadata)
        array, spacing = read(Path("plain.tif"))
        assert_array_equal(array, stack[None, :, 0])
        assert spacing == [1, 1, 1]

    tifffile.imwrite("unnamed.tif", stack)
    with pytest.raises(ValueError, match="axes QQYX .* TIFF_AXES"):
        read(Path("unnamed.tif"))
    assert_array_equal(load(TIFF_AXES={"QQYX": "ZCYX"})["read"](Path("unnamed.tif"))[0], stack.swapaxes(0, 1))


def test_a_mask_of_0_and_255_is_two_classes_and_no_more():
    tifffile.imwrite("mask.tif", np.eye(6, dtype=np.uint8) * 255)
    assert_array_equal(load(PATCH=(4, 4))["read_label"](Path("mask.tif")), np.eye(6))
    with pytest.raises(ValueError, match="CLASSES is 3"):
        load(PATCH=(4, 4), CLASSES=3)["read_label"](Path("mask.tif"))


def test_a_given_spacing_overrides_an_uncalibrated_files():
    tifffile.imwrite("stack.tif", np.zeros((5, 6, 7), np.uint8), imagej=True, metadata={"axes": "ZYX"})
    assert load(TIFF_SPACING=(3, 1, 0.5))["read"](Path("stack.tif"))[1] == [3, 1, 0.5]


def test_files_that_would_train_wrongly_in_silence_are_refused():
    tifffile.imwrite("green.tif", np.eye(6, dtype=np.uint8)[..., None] * np.uint8([0, 255, 0]))
    with pytest.raises(ValueError, match="do not fit CZYX: check PATCH"):
        load()["read"](Path("green.tif"))
    with pytest.raises(ValueError, match="one id for each voxel"):
        load(PATCH=(4, 4))["read_label"](Path("green.tif"))

    for folder, affine in (("images", np.diag([-1, -1, 1, 1])), ("labels", np.eye(4))):
        Path("data", folder).mkdir(parents=True)
        nib.save(nib.Nifti1Image(np.indices((4, 4, 4), np.uint8)[0], affine), f"data/{folder}/case.nii")
    with pytest.raises(ValueError, match="different affines"):
        train_here()


def test_an_image_to_predict_with_other_channels_is_refused_before_training():
    load(code_of(PAGE, "practice"))
    nib.save(nib.Nifti1Image(np.ones((4, 4, 4, 2), np.uint8), np.eye(4)), "data/new/two.nii")
    with pytest.raises(SystemExit, match="these do not: .'new/two.nii'."):
        train_here()
    assert not Path("out/model.pt").exists()
