"""Keyed draws and their results stay as they were released."""

import pytest

import augd
from tests.golden import cases


@pytest.mark.parametrize("name", cases.CASES)
def test_a_keyed_draw_is_the_released_one(name):
    cases.check_draws(name)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_keyed_result_is_the_released_one(name, each_profile):
    cases.check_results(name)


def test_every_transform_is_pinned():
    public = [getattr(augd, name) for name in augd.__all__ if name != "Transform"]
    transforms = {kind.__name__ for kind in public if isinstance(kind, type) and issubclass(kind, augd.Transform)}
    assert transforms <= {path.stem.partition("-")[0] for path in cases.FOLDER.iterdir()}
