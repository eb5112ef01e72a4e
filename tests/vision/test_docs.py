import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import augd
from tests.support.pages import PAGES, code_of
from tests.support.servers import run_script


def test_the_manuals_torchvision_code_runs(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripts = [code for page in PAGES if (code := code_of(page, "needs torchvision"))]
    assert scripts
    for code in scripts:
        run_script(code, tmp_path)


def test_the_manuals_amount_matches_torchvisions_elastic_field(server):
    torch.manual_seed(0)
    image = torch.zeros(1, 200, 200)
    theirs = v2.ElasticTransform(50, 8).make_params([image])["displacement"] * 100
    draw = augd.Pipeline([augd.Elastic(0.21 * 50 / 8, grid=16)], axes="CYX").draw(image, key=0)
    assert (draw.coordinates() - np.indices((200, 200))).std() == pytest.approx(theirs.std().item(), 0.2)
