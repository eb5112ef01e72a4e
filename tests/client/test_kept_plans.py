"""A plan that is kept from an earlier sample must be the one that the planner would make."""

import gc
import random
import weakref

import numpy as np
import pytest

import augd
from augd._planning import planner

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
    [augd.Rotate(), augd.Gamma(2, p=0.5)],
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


def test_results_are_those_of_planning_anew(monkeypatch):
    calls, hits, again = list(map(random_call, range(1500))), [], planner._KeptJob.again
    monkeypatch.setattr(planner._KeptJob, "again", lambda *arguments: hits.append(1) or again(*arguments))
    results = [aug(sample, key=key) for key, (aug, sample) in enumerate(calls)]
    assert len(hits) > 100
    monkeypatch.setattr(planner, "_outline", lambda *_: None)
    for key, ((aug, sample), result) in enumerate(zip(calls, results)):
        for name, expected in aug(sample, key=key).items():
            np.testing.assert_array_equal(result[name], expected, strict=True)


def test_a_second_sample_of_one_form_is_not_planned(monkeypatch):
    aug = augd.Pipeline([augd.Rotate((10, 20))], axes="YX")
    aug(np.zeros((20, 20), np.float32))
    monkeypatch.setattr(planner, "_Planner", None)
    assert aug(np.ones((20, 20), np.float32))[10, 10] == pytest.approx(1)


def test_kept_plans_are_few_and_hold_no_sample():
    aug = augd.Pipeline([augd.Rotate((10, 20))], axes="YX")
    for width in range(2, 200):
        image = np.zeros((5, width), np.float32)
        aug(image)
    image = weakref.ref(image)
    gc.collect()
    assert image() is None
    assert 0 < len(planner._kept) <= 128
