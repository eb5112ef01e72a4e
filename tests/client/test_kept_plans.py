"""A plan that is kept from an earlier sample must be the one that the planner would make."""

import dataclasses
import gc
import random
import weakref

import numpy as np
import pytest

import augd
from augd._planning import kept_plans
from tests.golden.cases import CASES

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.filterwarnings("ignore::augd.AugdWarning")]

TARGETS = [
    None,
    {"image": augd.Image("cubic", fill=3, dtype="float16"), "label": augd.Label(fill=2, smooth=True)},
    {"image": augd.Image(fill="min"), "label": augd.Label(swap=[(1, 2)])},
    {"image": augd.Image("nearest", fill=-1, dtype="float32"), "label": augd.Label()},
]
STEPS = [
    [augd.Rotate(), augd.Flip(), augd.Elastic(1)],
    [augd.Scale((0.5, 2)), augd.CenterCrop(12)],
    [augd.Resize(24)],
    [augd.Resize(7)],
    [augd.Rot90(), augd.Shift(0.5, p=0.5)],
    [augd.RandomCrop(6), augd.Flip(), augd.Window((1, 9), 50), augd.Rot90()],
    [augd.Crop(8, 6), augd.Rotate(), augd.Relabel({1: 3}), augd.Blur((0, 1), per="C", p_channel=0.9)],
    [augd.Rotate(), augd.Gamma(2, p=0.5)],
    [augd.RandomConvolution(2, per="C", p_channel=0.9)],
    [augd.Rotate(), augd.Lambda(lambda sample, _: sample, p=0.5)],
]


def random_call(seed):
    """Few choices, so that many calls differ in just one."""
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    axes = choose(["CYX", "CYX", "YXC", "CXY"])
    aug = augd.Pipeline(choose(STEPS), axes=axes, targets=choose(TARGETS), border=choose(["constant", "wrap"]))
    shape = choose([(12, 12, 12), (12, 12, 12), (12, 14, 12)])
    sample = {
        "image": rng.uniform(1, 99, shape).astype(choose(["float32", "uint8"])),
        "label": rng.integers(0, 4, shape, "uint8"),
    }
    return aug, sample


@pytest.fixture
def hits(monkeypatch):
    counted, again = [], kept_plans._KeptPlan.again
    monkeypatch.setattr(kept_plans._KeptPlan, "again", lambda *arguments: counted.append(1) or again(*arguments))
    return counted


def check_against_planning_anew(calls, monkeypatch):
    results = [aug(sample, key=key) for key, (aug, sample) in enumerate(calls)]
    monkeypatch.setattr(kept_plans, "_outline", lambda *_: None)
    for key, ((aug, sample), result) in enumerate(zip(calls, results)):
        for name, expected in aug(sample, key=key).items():
            np.testing.assert_array_equal(result[name], expected, f"{aug} with key {key}", strict=True)


def test_results_are_those_of_planning_anew(hits, monkeypatch):
    check_against_planning_anew(list(map(random_call, range(2500))), monkeypatch)
    assert len(hits) > 300


@pytest.mark.parametrize("around", [False, True], ids=["alone", "between warps"])
def test_every_transform_gives_a_kept_plan_its_new_values(around, hits, monkeypatch):
    calls = []
    for name, case in CASES.items():
        steps = [augd.Rotate((-9, 9)), *case.pipeline.transforms, augd.Flip()] if around else case.pipeline.transforms
        if name.endswith("-2d"):
            calls += [(dataclasses.replace(case.pipeline, transforms=steps), case.sample())] * 6
    check_against_planning_anew(calls, monkeypatch)
    assert len(hits) > len(calls) / 3


def test_a_crop_with_warps_and_intensities_is_planned_once_for_samples_of_any_size(hits):
    steps = [augd.RandomCrop(16), augd.Rotate(), augd.Blur((1, 2)), augd.Noise((0, 1)), augd.Gamma((1, 2), per="C")]
    aug = augd.Pipeline(steps, axes="CYX")
    for size in range(40, 60):
        aug({"image": np.ones((2, size, 50), np.float32), "label": np.ones((size, 50), np.uint8)})
    assert len(hits) >= 18


def test_kept_plans_are_few_and_hold_no_sample():
    aug = augd.Pipeline([augd.Rotate((10, 20))], axes="YX")
    for width in range(2, 300):
        image = np.zeros((5, width), np.float32)
        aug.batch([image] * 2)
    image = weakref.ref(image)
    gc.collect()
    assert image() is None
    assert 0 < len(kept_plans._kept) <= 256


def test_a_one_hot_label_does_not_get_the_plan_of_a_target_that_is_gone():
    ids = np.zeros((32, 32), int)
    ids[8:20, 8:20], ids[20:26, 8:20] = 1, 2
    hot = (ids == np.arange(3)[:, None, None]).astype(np.uint8)
    hot[:, :3, :3] = 0

    def shifted(border):
        aug = augd.Pipeline([augd.Shift(6.25)], axes="CYX", targets={"label": augd.Label(smooth=True, border=border)})
        return [aug({"label": hot})["label"] for _ in range(3)][-1]

    expected = {}
    for border in ["constant", "reflect"] * 10:
        found = shifted(border)
        np.testing.assert_array_equal(found, expected.setdefault(border, found))
        gc.collect(1)
    assert not np.array_equal(*expected.values())
