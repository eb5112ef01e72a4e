import numpy as np
import pytest

import augd


def patches(steps, sample, count, **options):
    aug = augd.Pipeline(steps, axes="ZYX"[-sample["label"].ndim :], **options)
    return aug.batch([sample] * count, keys=range(count))


def test_the_patch_is_centred_on_foreground_after_the_steps_before_it():
    label = np.zeros((30, 40, 50), np.int16)
    label[14, 25, 17], label[0] = 3, -1
    for patch in patches([augd.Flip(), augd.Transpose(), augd.RandomCrop(9, "label")], {"label": label}, 10):
        assert patch["label"][4, 4, 4] == 3


def test_it_follows_foreground_through_an_earlier_elastic_run(server):
    label = np.zeros((90, 90), np.uint8)
    label[40:43, 50:53] = 1
    steps = [augd.Rotate(), augd.Elastic(6, 3), augd.Noise(1), augd.RandomCrop(3, "label")]
    assert all(patch["label"].any() for patch in patches(steps, {"label": label}, 20))


def test_the_patch_is_moved_inside_the_frame():
    label = np.zeros((20, 20), np.uint8)
    label[0, 19] = 1
    assert patches([augd.RandomCrop(8, "label")], {"label": label}, 1)[0]["label"][0, 7] == 1


def test_foreground_that_an_earlier_crop_lost_is_not_chosen():
    label = np.ones((60, 60), np.uint8)
    label[20:40, 20:40], label[30, 27] = 0, 2
    for patch in patches([augd.Crop(20, 20), augd.RandomCrop(5, "label")], {"label": label}, 20):
        assert patch["label"][2, 2] == 2


@pytest.mark.parametrize(
    ("options", "share"), [({}, 0.01), ({"per_class": True}, 0.5), ({"per_class": True, "p_foreground": 0.5}, 0.25)]
)
def test_a_small_class_is_seen_as_often_as_asked(options, share):
    label = np.zeros((100, 100), np.uint8)
    label[10:20, 10:20], label[70, 70] = 1, 2
    centres = [
        patch["label"][0, 0] for patch in patches([augd.RandomCrop(1, "label", **options)], {"label": label}, 500)
    ]
    assert np.mean(np.equal(centres, 2)) == pytest.approx(share, abs=0.06)


def test_foreground_is_uniform_across_slabs():
    label = np.zeros((3, 1024, 1024), np.uint8)
    label[0, 5, :1], label[2, 5, :3] = 1, 2
    centres = [patch["label"].item() for patch in patches([augd.RandomCrop(1, "label")], {"label": label}, 200)]
    assert np.mean(np.equal(centres, 2)) == pytest.approx(0.75, abs=0.1)


def test_with_no_foreground_the_patch_is_anywhere():
    sample = {"image": np.arange(9).reshape(3, 3), "label": np.zeros((3, 3), np.uint8)}
    assert len({patch["image"].item() for patch in patches([augd.RandomCrop(1, "label")], sample, 99)}) == 9


def test_points_can_be_the_foreground():
    sample = {"label": np.zeros((50, 50), np.uint8), "cells": np.array([[20.2, 30.7], [-90, 4]])}
    for patch in patches([augd.RandomCrop(7, "cells")], sample, 8, targets={"cells": augd.Points()}):
        assert patch["cells"][0] == pytest.approx([3.2, 2.7])
