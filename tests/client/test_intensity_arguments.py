"""What intensity steps refuse, and what they warn of."""

import warnings

import numpy as np
import pytest

import augd

BAD = {
    "drop one": lambda: augd.Normalize(nonzero=True, mask="label"),
    "go together": lambda: augd.Normalize(mean=1),
    "reference is unused": lambda: augd.Normalize("other", mean=1, std=1),
    "std must be above 0": lambda: augd.Normalize(mean=1, std=[1, 0]),
    "mean must be a finite": lambda: augd.Normalize(mean=np.nan, std=1),
    "2 values and std has 3": lambda: augd.Normalize(mean=[1, 2], std=[1, 2, 3]),
    "per='TC'": lambda: augd.Normalize(mean=[1, 2], std=1, per="T"),
    "from 0 to 100": lambda: augd.Rescale((99, 1)),
    "two increasing": lambda: augd.Rescale(99),
    "two different": lambda: augd.Rescale(to=(1, 1)),
    "never a range": lambda: augd.Window(0, 1, to=1),
    "True or False": lambda: augd.Window(0, 1, clip="no"),
    "0 or more": lambda: augd.Sharpen(-1),
    "whole number of 1": lambda: augd.Median(2.5),
    "784 voxels": lambda: augd.Median(28),
    "1000 voxels": lambda: augd.Pipeline([augd.Median(10)], axes="ZYX"),
    "one for each of 'ZYX'": lambda: augd.Pipeline([augd.Median((3, 5))], axes="ZYX"),
    "from 3 to 1024": lambda: augd.HistogramShift(2),
    "gamma must be above 0": lambda: augd.LocalGamma(0, 5),
    "sigma must be above 0": lambda: augd.BrightnessGradient(1, 0),
    "sigma must be 0 or more": lambda: augd.RicianNoise(-1),
    "fraction of the colour wheel": lambda: augd.Color(hue=(-20, 20)),
    "mixes the channels": lambda: augd.Color(per="C"),
    "white must be above 0": lambda: augd.Stain(0.1, 0.1, white=0),
    "sigma must be from 0 to 1": lambda: augd.Stain(5, 0),
    "from 1 to 1024": lambda: augd.Ghosting(0, 1),
    "from 0 to 64": lambda: augd.Spike(1, 0.5),
    "keep must be from 0 to 1": lambda: augd.Gibbs(50),
    "from 1 to 16": lambda: augd.Motion(1, 1, 17),
    "no axis Z": lambda: augd.Pipeline([augd.Motion(1, 1, axes="Z")], axes="YX"),
}


@pytest.mark.parametrize("complaint", BAD)
def test_a_bad_argument_fails_when_the_step_is_built(complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        BAD[complaint]()


@pytest.mark.parametrize(
    "earlier", [augd.Normalize(p=0), augd.Rescale(), augd.Window(0, 9), augd.Brightness(1 / 255), augd.Lambda(max)]
)
def test_white_must_be_given_after_a_step_that_rescales(earlier):
    with pytest.raises(augd.InvalidInput, match="white=1"):
        augd.Pipeline([augd.OneOf([earlier]), augd.Color(0.1)], axes="CYX")
    augd.Pipeline([augd.Stain(0.1, 0.1), earlier, augd.Color(0.1, white=1)], axes="CYX")


def test_white_is_known_after_steps_that_keep_the_scale_or_act_on_other_images():
    steps = [augd.Brightness((0.5, 2)), augd.Normalize(only="depth"), augd.Color(0.1, only="image")]
    assert len(augd.Pipeline(steps, axes="CYX").transforms) == 3


def test_an_image_that_is_not_rgb_is_refused_though_the_step_does_not_fire():
    with pytest.raises(augd.InvalidInput, match=r"Color: .* has 4 channels"):
        augd.Pipeline([augd.Color(0.1, p=0)], axes="CYX").draw(np.zeros((4, 8, 8)))


@pytest.mark.parametrize(("mask", "complaint"), [("absent", "must name one label"), ("label", "needs one channel")])
def test_a_mask_must_fit(server, mask, complaint):
    sample = {"image": np.ones((3, 8, 8)), "label": np.ones((2, 8, 8), np.uint8)}
    with pytest.raises(augd.InvalidInput, match=complaint):
        augd.Pipeline([augd.Normalize(mask=mask)], axes="CYX")(sample)


def warnings_of(step, spacing=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for key in range(20):
            augd.Pipeline([step], axes="YX", spacing=spacing).draw(np.zeros((8, 8)), key=key)
    return [str(each.message) for each in caught]


def test_a_blur_that_can_do_nothing_warns_once():
    [in_voxels] = warnings_of(augd.Blur((0, 0.1)))
    assert "Raise it to 0.5" in in_voxels
    [in_nanometres] = warnings_of(augd.Sharpen(1), spacing=40)
    assert "units='voxels'" in in_nanometres


def test_a_blur_that_can_do_something_or_is_off_does_not_warn():
    for step in [augd.Blur((0, 0.3)), augd.Blur(0), augd.Blur({"Y": 0.01, "X": (0, 1)}), augd.Sharpen(1)]:
        assert warnings_of(step) == []
    assert warnings_of(augd.Blur(1), spacing=(40, 1)) == warnings_of(augd.Blur(1, units="voxels"), spacing=40) == []
