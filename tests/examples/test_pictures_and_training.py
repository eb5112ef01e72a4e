"""The demo, the training run and test-time augmentation."""

import importlib.metadata
import re
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import tifffile

import augd
from examples import train_nuclei, tta
from tests.support.servers import ROOT


def run_example(name, *arguments, folder):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_demo(server, tmp_path):
    output = run_example("demo.py", "--samples=16", "--workers=2", folder=tmp_path)
    assert f"Device: {server.status()['device']}" in output
    assert len(re.findall(r"\d samples a second", output)) == 3
    with PIL.Image.open(tmp_path / "out/demo.png") as picture:
        assert picture.size == (1200, 645)


def test_both_models_learn_in_a_few_steps(server, tmp_path):
    output = run_example("train_nuclei.py", "--steps=40", "--seeds=0", "--workers=1", folder=tmp_path)
    scores = re.findall(r"Mean held-out Dice with(?:out)? augd: (\S+)", output)
    assert len(scores) == 2
    assert min(map(float, scores)) > 0.6  # calling everything a nucleus scores 0.3


def test_training_and_held_out_halves_are_apart():
    training, held_out = train_nuclei.load_halves()
    assert training["image"].shape == held_out["image"].shape == (1, 512, 256)
    mask = tifffile.imread(importlib.metadata.distribution("stardist").locate_file("stardist/data/images/mask2d.tif"))
    np.testing.assert_array_equal(np.hstack([training["label"][0], held_out["label"][0]]), mask > 0)


def test_averaging_ignores_what_a_view_did_not_see(server):
    ramp = np.indices((48, 48), np.float32).sum(axis=0) + 100
    pipeline = augd.Pipeline([augd.Flip(), augd.Rotate(), augd.Elastic(1), augd.CenterCrop(32)], axes="YX")
    averaged = tta.predict_averaged(lambda view: np.stack([view, -view]), ramp, pipeline, 8)
    np.testing.assert_allclose(averaged, [ramp, -ramp], atol=0.5)


def test_each_view_counts_where_it_saw_the_image(server):
    pipeline = augd.Pipeline([augd.CenterCrop(2)], axes="YX")
    averaged = tta.predict_averaged(lambda view: np.full(view.shape, len(view)), np.zeros((6, 6)), pipeline, 3)
    assert averaged[2].tolist() == pytest.approx([6, 6, 3, 3, 6, 6])


def test_averaging_steadies_a_noisy_model(server, capsys):
    tta.main()
    alone, some, many = map(float, re.findall(r"views: (\S+)", capsys.readouterr().out))
    assert alone < some < many
