"""Pickled pipelines and draws. The golden files were written by the release of their format, and never change."""

import copy
import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd
from tests.golden import own_classes, slotted_classes
from tests.support.servers import run_script

GOLDEN = Path(__file__).parents[1] / "golden"


def format_1_pipeline():
    """Every kind of step that format 1 can store."""
    transforms = [
        augd.Deform(0.3 * np.sin(np.indices((24, 28)) / 5)),
        augd.Flip(p=1),
        augd.OneOf([augd.Rotate((-20, 20)), augd.Shear({"X": (0, 0.2)})], [2, 1]),
        augd.Resample(1.2, antialias=True),
        augd.Elastic(1, grid=3),
        augd.Compose([augd.Gamma(augd.Split(0.5, 2), keep_stats=True, per="C"), augd.Noise(0.1, only=["image"])]),
        augd.Blur(0.7),
        augd.LowResolution(0.8),
        augd.BiasField(0.2),
        augd.Cutout(3, 2),
        augd.Normalize("image"),
        augd.ZeroWhere("label", -1, [0]),
        augd.Relabel({-1: 0}),
        augd.RandomCrop(16, "label"),
    ]
    targets = {"image": augd.Image("cubic", "min"), "label": augd.Label(-1, True, [(1, 2)]), "points": augd.Points()}
    return augd.Pipeline(transforms, axes="CYX", targets=targets, spacing="spacing", seed=5)


def format_1_sample():
    y, x = np.indices((24, 28))
    image = np.stack([np.sin(y / 3) + x / 9, np.cos(x / 2)]).astype(np.float32)
    return {"image": image, "label": (x // 10).astype(np.int8), "points": np.array([[9.0, 11]]), "spacing": (1, 0.9)}


def test_a_pipeline_pickled_in_format_1_opens_whole():
    assert pickle.loads((GOLDEN / "pipeline-1.pickle").read_bytes()) == format_1_pipeline()


def test_a_draw_pickled_in_format_1_gives_the_result_that_it_gave(server):
    result = pickle.loads((GOLDEN / "draw-1.pickle").read_bytes())(format_1_sample())
    with np.load(GOLDEN / "draw-1-result.npz") as expected:
        for name in result:
            assert_allclose(result[name], expected[name], atol=2e-3)


def test_rician_noise_in_a_draw_of_format_1_still_folds(server):
    draw = pickle.loads((GOLDEN / "rician-draw-1.pickle").read_bytes())  # of Normalize and very faint noise
    for each in (draw, pickle.loads(pickle.dumps(draw))):
        assert_allclose(each(np.float32([[2, 4]])), [[1, 1]], atol=1e-4)


def test_subclasses_with_slots_pickled_in_format_1_keep_each_argument():
    opened = pickle.loads(slotted_classes.FILE.read_bytes())
    assert opened == slotted_classes.instances() == pickle.loads(pickle.dumps(opened))


def test_a_users_own_classes_pickled_in_format_1_open_and_draw_as_before(server):
    opened, _ = pickle.loads(own_classes.SUBCLASSES.read_bytes())
    sample = {"image": np.arange(168, dtype=np.uint8).reshape(12, 14)}
    assert type(opened) is own_classes.OwnPipeline
    assert_array_equal(opened(sample, key=1)["image"], own_classes.pipeline()(sample, key=1)["image"], strict=True)


def test_subclasses_that_cloudpickle_wrote_out_find_their_bases():
    _, subclasses = pickle.loads(own_classes.SUBCLASSES.read_bytes())
    assert {augd.Transform, augd.MatrixTransform, augd.Gamma} < {kind.__base__ for kind in subclasses}
    for kind in subclasses:
        name = kind.__name__.removeprefix("Own")
        assert kind.__base__ in (getattr(augd, name, None), getattr(augd.augmend, name, None))


def test_a_pickle_from_a_later_format_asks_for_an_upgrade():
    restore, (version, *rest) = augd.Flip().__reduce_ex__(4)
    with pytest.raises(augd.InvalidInput, match="upgrade augd"):
        restore(version + 1, *rest)


def test_a_pipeline_copies_whole_before_and_after_use(server):
    aug, sample = format_1_pipeline(), format_1_sample()
    copies = [pickle.loads(pickle.dumps(aug))]
    expected = aug(sample, key=1)["image"]
    copies += [pickle.loads(pickle.dumps(copies[0])), copy.deepcopy(aug), copy.copy(aug), aug]
    for each in copies:
        assert_array_equal(each(sample, key=1)["image"], expected)


def test_a_pipeline_cannot_be_changed_through_what_built_it():
    amounts, steps = {"X": [1, 2]}, []
    steps.append(augd.Shift(amounts))
    aug = augd.Pipeline(steps, axes="YX")
    amounts["X"][1] = 99
    steps.clear()
    assert repr(aug) == "Pipeline(transforms=(Shift(amount={'X': (1, 2)}),), axes='YX')"
    with pytest.raises(dataclasses.FrozenInstanceError):
        aug.seed = 1


def test_a_pickled_draw_gives_the_same_bytes_in_another_process(server, tmp_path):
    aug = format_1_pipeline()
    jitter = augd.Lambda(lambda sample, rng: sample | {"image": sample["image"] + np.float32(rng.random())})
    sample = format_1_sample()
    draw = dataclasses.replace(aug, transforms=[*aug.transforms, jitter], seed=None).draw(sample)
    (tmp_path / "draw").write_bytes(pickle.dumps((draw, sample)))
    code = f"""
import pickle
draw, sample = pickle.load(open({str(tmp_path / "draw")!r}, "rb"))
print(draw(sample)["image"].tobytes().hex())
"""
    assert run_script(code, tmp_path).stdout.strip() == draw(sample)["image"].tobytes().hex()
