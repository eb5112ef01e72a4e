"""The tutorial's program trains on folders of NIfTI and TIFF files, as scanners and microscopes write them."""

import re
import shlex
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import tifffile
import torch

from tests.support.pages import code_of
from tests.support.scans import assert_overlays, nifti
from tests.support.servers import ROOT, run_script

PAGE = ROOT / "docs/tutorial.md"
TEXT = PAGE.read_text(encoding="utf-8")
PROGRAM = "\n".join(re.findall(r"<!-- \w+ of train.py -->\n```python\n(.*?)```", TEXT, re.DOTALL))
SPAWN = "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)\n"
AS_TIFF = 'SUFFIX = ".nii.gz"', 'SUFFIX = ".tif"'

pytestmark = pytest.mark.filterwarnings("error::augd.AugdWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(code, *changes):
    """The variables of the code, after a reader has changed some of its words."""
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    variables, threads = {"__name__": "__main__"}, torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # beside other tests, more threads take several times as long
    try:
        exec(code, variables)
    finally:
        torch.set_num_threads(threads)
    return variables


def train_here(*changes):
    return run(PROGRAM, (", num_workers=2, persistent_workers=True", ""), *changes)


def dice_in(output):
    return float(re.search(r"validation Dice (\S+)", output)[1])


def overlap(found, true):
    assert found.shape == true.shape
    return 2 * (found & true).sum() / (found.sum() + true.sum())


def test_it_is_short_and_augments_at_once(capsys):
    assert len(TEXT.split()) < 1800
    assert len(list(filter(str.strip, code_of(PAGE, "part of train.py").splitlines()))) <= 30
    shutil.copytree(ROOT / "examples/data", "examples/data")
    run(code_of(PAGE, "first"))
    assert capsys.readouterr().out.endswith("mm> (16, 96, 96)\n")


def test_nifti_files_of_mixed_orientations_with_spawned_workers_and_then_the_preview(tmp_path):
    truth = run(code_of(PAGE, "practice"))["label"]
    for path in Path("data").glob("*/*"):
        stored, codes = nib.load(path), ["RAS", "LPS", "PIL", "SRA"][int(path.name[4]) % 4]
        image = nifti(np.asarray(stored.dataobj).T, codes, np.diag([*stored.header.get_zooms(), 1]))
        image.set_qform(nib.affines.from_matvec(np.eye(3), [9, 8, 7]) @ image.affine, "scanner")
        nib.save(image, path)
    result = run_script(SPAWN + PROGRAM + code_of(PAGE, "saving"), tmp_path, OMP_NUM_THREADS="1")
    assert "AugdWarning" not in result.stderr
    assert dice_in(result.stdout) > 0.8
    assert_overlays("out/case6.nii.gz", "data/new/case6.nii.gz")
    assert overlap(nib.as_closest_canonical(nib.load("out/case6.nii.gz")).get_fdata().T > 0, truth) > 0.8

    (command,) = re.findall(r"^augd (preview .*)", TEXT, re.MULTILINE)
    run_script(f"import augd_cli\naugd_cli.main({shlex.split(command)})", tmp_path)
    with PIL.Image.open("preview.png") as sheet:
        assert sheet.width > 500


def test_tiff_stacks(capsys):
    truth = run(code_of(PAGE, "practice"), ('= ".nii.gz", "mm"', '= ".tif", "µm"'))["label"]
    train_here(AS_TIFF)
    assert dice_in(capsys.readouterr().out) > 0.8
    assert overlap(tifffile.imread("out/case6.tif") > 0, truth) > 0.8


def test_2d_colour_tiffs_with_no_spacing_three_classes_and_an_image_smaller_than_the_patch(rng):
    for folder in ("images", "labels", "new"):
        Path("data", folder).mkdir(parents=True)
    for number, blocks in enumerate([(8, 7), (6, 9), (3, 3), (9, 8), (3, 9)]):
        label = np.kron(rng.integers(0, 3, blocks), np.ones((8, 8), int))
        tifffile.imwrite(f"data/images/{number}.tiff", np.eye(3, dtype=np.uint8)[label] * 200, compression="zlib")
        tifffile.imwrite(f"data/labels/{number}.tiff", label.astype(np.float32))
    shutil.copy("data/images/4.tiff", "data/new")
    train_here(
        AS_TIFF,
        ('"CZYX", (16, 32, 32), (2, 0.8, 0.8), 2', '"CYX", (32, 32), None, 3'),
        ("augd.Resample(SPACING), ", ""),
    )
    assert (tifffile.imread("out/4.tif") == label).mean() > 0.9
