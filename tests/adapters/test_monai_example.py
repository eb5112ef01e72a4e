"""The spleen example, at a small size."""

import re
import runpy
import subprocess
import sys

import monai.transforms as mt
import numpy as np
import pytest

from tests.support.servers import ROOT, environment

pytestmark = pytest.mark.usefixtures("server")

EXAMPLE = ROOT / "examples" / "monai_spleen.py"


def test_it_runs_both_recipes_under_spawn():
    command = [sys.executable, EXAMPLE, "--scans=2", "--width=64", "--patch=24", "--workers=1", "--epochs=1"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^(\w+) +[\d.]+ patches/s +batches of \(4, 1, 24, 24, 24\)", result.stdout, re.MULTILINE)
    assert rows == ["MONAI", "augd"]


def test_both_recipes_give_patches_of_the_same_anatomy_in_its_true_place(tmp_path):
    example = runpy.run_path(EXAMPLE)
    example["make_scans"](tmp_path, 1, 128)
    [scan] = example["find_scans"](tmp_path, 5)
    spleen = mt.LoadImage(ensure_channel_first=True)(scan["label"])
    for recipe in ("monai_recipe", "augd_recipe"):
        compose = example[recipe](48).set_random_state(0)
        patches = [patch for _ in range(3) for patch in compose(scan) if patch["label"].sum() > 1000]
        assert patches
        for patch in patches:
            inside = patch["label"].numpy() > 0
            assert np.median(patch["image"].numpy()[inside]) == pytest.approx((120 + 57) / (164 + 57), abs=0.05)
            assert patch["image"].pixdim.tolist() == pytest.approx([1.5, 1.5, 2], rel=0.12)
        if recipe == "augd_recipe":
            for patch in patches:
                expected = mt.ResampleToMatch(mode="nearest")(spleen, patch["label"])
                assert (expected != patch["label"]).float().mean() < 0.002


def test_a_folder_without_scans_is_explained(tmp_path):
    with pytest.raises(SystemExit, match="imagesTr/"):
        runpy.run_path(EXAMPLE)["find_scans"](tmp_path, 5)
