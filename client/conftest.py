"""pytest runs the docstrings' examples."""

import numpy as np
import pytest

import augd

# These cannot be imported on every system, or outside nnU-Net's package.
collect_ignore = ["augd/_system", "augd/nnunet/trainers"]


@pytest.fixture(autouse=True)
def example_setting(doctest_namespace, server, tmp_path, monkeypatch):
    doctest_namespace.update(np=np, augd=augd)
    monkeypatch.chdir(tmp_path)
