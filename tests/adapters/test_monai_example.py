"""The manual's CT example, the spleen example and the benchmark's recipes, at a small size."""

import re
import runpy
import subprocess
import sys

import monai.transforms as mt
import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, MetaTensor, list_data_collate
from scipy import ndimage
from torch.utils.data import ConcatDataset

from augd.monai import Augmentd, convert
from benchmarks import monai_pipelines
from tests.support.pages import code_of
from tests.support.servers import ROOT, environment

pytestmark = pytest.mark.usefixtures("server")

EXAMPLE = ROOT / "examples" / "monai_spleen.py"


def test_the_manuals_ct_example_pads_with_air():
    page = {}
    exec(code_of(ROOT / "docs/monai.md"), page)
    # The organ touches the scan's corner, and the scan is smaller than a patch, so every crop reaches outside it.
    image = MetaTensor(torch.full((1, 24, 24, 12), -1000.0), affine=page["affine"])
    image[:, :10, :10, :4] = 120
    for patch in page["transforms"]({"image": image, "label": (image > 100).to(torch.uint8)}):
        windowed, organ = patch["image"].numpy(), patch["label"].numpy() > 0
        assert np.median(windowed[organ]) == pytest.approx((120 + 57) / (164 + 57))
        assert not windowed[~ndimage.binary_dilation(organ, iterations=2)].any()


def test_it_runs_each_recipe_under_spawn():
    command = [sys.executable, EXAMPLE, "--scans=2", "--width=64", "--patch=24", "--workers=1", "--epochs=1"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^(\w+) +[\d.]+ patches/s +batches of \(4, 1, 24, 24, 24\)", result.stdout, re.MULTILINE)
    assert rows == ["MONAI", "converted", "rewritten"]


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


def test_converted_recipes_give_monais_patches_and_run_under_spawn(tmp_path):
    abdomen, brain = monai_pipelines.abdomen(tmp_path, 48), monai_pipelines.brain(tmp_path, (30, 30, 28))
    recipes = map(
        mt.Compose, [monai_pipelines.btcv(24), monai_pipelines.brats((24, 24, 24)), monai_pipelines.spleen(24)]
    )
    datasets = []
    for recipe, scan in zip(recipes, (abdomen, brain, abdomen)):
        # A coarser grid than the recipe's own keeps the cached prefix cheap.
        for step in recipe.transforms:
            if isinstance(step, mt.Spacingd) and scan is abdomen:
                step.spacing_transform.pixdim *= 5
        theirs = CacheDataset([scan], recipe.set_random_state(0), progress=False)
        ours = CacheDataset([scan], convert(recipe), progress=False)
        *prefix, group = ours.transform.transforms
        assert isinstance(group, Augmentd)
        assert list(map(type, prefix)) == list(map(type, recipe.transforms[: len(prefix)]))
        group.round_trips_to_save = 0  # these scans are small
        for _ in range(2):
            want, got = (list_data_collate([dataset[0]]) for dataset in (theirs, ours))
            np.testing.assert_allclose(got["image"], want["image"], atol=1e-3)
            assert got["label"].dtype == want["label"].dtype
            assert (got["label"] != want["label"]).float().mean() < 0.001
        datasets.append(ours)
    loader = DataLoader(ConcatDataset(datasets * 2), num_workers=1, multiprocessing_context="spawn")
    images = [batch["image"] for batch in loader]
    assert [image.shape[:2] for image in images] == [(4, 1), (1, 4), (4, 1)] * 2
    assert not any(np.array_equal(first, second) for first, second in zip(images, images[3:]))
