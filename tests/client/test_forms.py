"""A pipeline that has met a sample's form before gives what a new pipeline would."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest
import torch

import augd
from tests.golden.cases import CASES

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.filterwarnings("ignore::augd.AugdWarning")]


def outcome(aug, sample, **options):
    try:
        return aug(sample, key=1, **options)
    except augd.InvalidInput as error:
        return str(error)


def lookalikes(rng):
    image, label = rng.random((6, 8), np.float32), rng.integers(0, 4, (6, 8), np.uint8)
    tensor = torch.from_numpy(image)
    images = [image, image.astype(">f4"), image.T, image.astype("float64"), augd.share(image), np.ma.array(image)]
    images += [tensor, tensor.bfloat16(), tensor.clone().requires_grad_(), tensor.to_sparse(), tensor.to("meta")]
    extras = [None, rng.random(), "name", rng.random(2), [[1, 2], [3, 4]], np.array([image, None], object), label]
    yield from images
    yield from ({"image": each, "label": label} for each in images)
    yield from ({"label": label, "image": image, key: each} for key in ("points", "seg") for each in extras)
    yield from ((image, label), (label, image), label.astype("int64"))


@pytest.mark.parametrize("targets", [None, {"points": augd.Keep()}, (augd.Image(), augd.Label(swap=[(1, 2)]))])
@pytest.mark.parametrize("steps", [[augd.Flip("X", 1)], [augd.Resize(5), augd.Normalize()]])
def test_samples_that_differ_in_one_way_are_each_read_as_they_are(steps, targets, rng):
    aug = augd.Pipeline(steps, axes="YX", targets=targets)
    for sample in [each for _ in range(3) for each in lookalikes(rng)]:
        result, expected = outcome(aug, sample), outcome(dataclasses.replace(aug), sample)
        assert (type(result), repr(result)) == (type(expected), repr(expected))


def test_a_pipeline_that_draws_nothing_follows_each_samples_values_and_spacing():
    for name, case in CASES.items():
        aug, sample = case.pipeline, case.sample()
        for key in range(3 * name.endswith("-2d")):
            assert repr(aug.draw(sample, key=key)) == repr(dataclasses.replace(aug).draw(sample, key=key))
    aug = augd.Pipeline([augd.Resample(1)], axes="YX", spacing="size")
    shapes = [aug({"image": np.ones((4, 4)), "size": size})["image"].shape for size in (2.0, 2.0, 2.0, 3.0, 2.0)]
    assert shapes == [(8, 8), (8, 8), (8, 8), (12, 12), (8, 8)]
    assert aug({"image": np.ones((4, 4)), "size": 2.0}, spacing=1)["image"].shape == (4, 4)
    with pytest.raises(augd.InvalidInput, match="key must be"):
        aug({"image": np.ones((4, 4)), "size": 2.0}, key="one")


def test_a_pipeline_keeps_no_sample_alive():
    aug, image = augd.Pipeline([augd.CenterCrop(2)], axes="YX"), np.ones((4, 4))
    aug.batch([{"image": image}] * 3)
    image = weakref.ref(image)
    gc.collect()
    assert image() is None
