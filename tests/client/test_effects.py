"""Every public transform reads all that it needs.

A transform is found through `augd.__all__`, and runs with the arguments of its golden cases.
"""

import contextlib
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd
from augd._for_adapters import PresetIntensity
from augd._planning import effects
from tests.golden.cases import CASES

TRANSFORMS = [
    kind
    for name in augd.__all__
    if isinstance(kind := getattr(augd, name), type) and issubclass(kind, augd.Transform) and name != "Transform"
]
each_transform = pytest.mark.parametrize("kind", TRANSFORMS, ids=lambda kind: kind.__name__)
KEYS = range(3)
# It never fires, but ends a run, so that a crop after it changes nothing before it.
END_OF_RUN = augd.Brightness(p=0)
ADAPTERS_STEPS = [
    PresetIntensity.of_filter([[0.2, 0.6, 0.2], [0.2] * 5], 2),
    PresetIntensity("linear_in_deviations", [[1, 2]]),
]


def cases_of(kind):
    found = [case for name, case in CASES.items() if name.partition("-")[0] == kind.__name__]
    assert found, f"{kind.__name__} needs a case in tests/golden/cases.py"
    return found


def rough_sample(case):
    """With no two neighbours alike, and a trend that makes a patch's statistics differ from the whole's."""
    sample = case.sample()
    sample["image"] += np.random.default_rng(0).random(sample["image"].shape, np.float32)
    return sample


def check_patches(pipeline, sample):
    def followed_by(*steps):
        return dataclasses.replace(pipeline, transforms=[*pipeline.transforms, END_OF_RUN, *steps])

    for key in KEYS:
        whole = followed_by()(sample, key=key)
        shape = whole["label"].shape
        for start in ([0] * len(shape), [n // 2 - 1 for n in shape], [n - 3 for n in shape]):
            patch = followed_by(augd.Crop(start, 3))(sample, key=key)
            same_part = (..., *(slice(first, first + 3) for first in start))
            assert_allclose(patch["image"], whole["image"][same_part], 0, 1e-5 * np.abs(whole["image"]).max())
            assert_array_equal(patch["label"], whole["label"][same_part])


@each_transform
def test_a_patch_is_the_same_part_of_the_whole_result(server, kind):
    for case in cases_of(kind):
        check_patches(case.pipeline, rough_sample(case))


def test_a_patch_is_normalised_by_the_whole_of_its_reference(server):
    sample = rough_sample(CASES["Normalize-2d"])
    del sample["points"]
    sample["other"] = sample["image"] ** 2
    check_patches(augd.Pipeline([augd.Normalize("other")], axes="CYX", targets={"other": augd.Image()}), sample)


@pytest.mark.parametrize("kind", [augd.Blur, augd.LowResolution, augd.Normalize, augd.Sharpen, augd.Median])
def test_a_forgotten_margin_would_be_noticed(server, kind, monkeypatch):
    monkeypatch.setattr(kind._effect, "reads", lambda step, box, grid: box)
    for case in (CASES[f"{kind.__name__}-{ndim}d"] for ndim in (2, 3)):
        with pytest.raises(AssertionError):
            check_patches(case.pipeline, rough_sample(case))


def test_the_cases_reach_every_effect():
    drawn = {
        getattr(step, "kind", None)
        for kind in TRANSFORMS
        for case in cases_of(kind)
        for key in KEYS
        for step in case.pipeline.draw(case.sample(), key=key)._data.steps
    }
    folding = {"folding_rician", "folding_rician_unless_signed"}
    assert drawn - {None} | {step.kind for step in ADAPTERS_STEPS} | folding == effects._BY_KIND.keys()


@pytest.mark.parametrize("step", ADAPTERS_STEPS, ids=lambda step: step.kind)
def test_an_effect_that_only_adapters_use_reads_all_that_it_needs(server, step):
    sample = rough_sample(CASES["Normalize-2d"])
    del sample["points"]
    check_patches(augd.Pipeline([step], axes="CYX"), sample)


@each_transform
def test_only_spike_is_refused_on_a_zoomed_image(kind):
    for case in cases_of(kind) if hasattr(kind, "p_channel") else ():
        with pytest.raises(augd.InvalidInput, match="has a zoom") if kind is augd.Spike else contextlib.nullcontext():
            dataclasses.replace(case.pipeline, targets={"image": augd.Image(zoom=2)})


def test_a_draw_with_an_effect_of_a_later_release_asks_for_an_upgrade():
    image = np.ones((4, 4), np.float32)
    restore, (version, stored) = augd.Pipeline([augd.Brightness(2)], axes="YX").draw(image).__reduce_ex__(4)
    stored["steps"][0][1]["kind"] = "later"
    with pytest.raises(augd.InvalidInput, match="upgrade augd"):
        restore(version, stored)(image)
