"""Dataclasses and Hydra's containers serve as dicts and lists do."""

import collections
import dataclasses
import typing
from typing import Any

import numpy as np
import pytest
from hydra.utils import instantiate
from numpy.testing import assert_array_equal
from omegaconf import OmegaConf
from torch.utils.data import DataLoader

import augd
from augd.torch import AugmentedDataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FLIP = [augd.Flip("X", 1)]
RAMP = np.arange(120, dtype=np.uint8).reshape(10, 12)


@dataclasses.dataclass(frozen=True, slots=True)
class Case:
    image: Any
    label: Any = None
    more: Any = None
    spacing: Any = None
    shape: tuple = (10, 12)


def test_a_dataclass_comes_back_as_one_with_its_label_exact(server):
    case = Case(RAMP, RAMP, more="name")
    aug = augd.Pipeline([augd.Rotate(20)], axes="YX")
    result, expected = aug(case), aug({"image": RAMP, "label": RAMP})
    assert (type(result), result.more) == (Case, "name")
    assert_array_equal([result.image, result.label], [expected["image"], expected["label"]])
    assert case.image is RAMP


@pytest.mark.parametrize("form", [dict, lambda more: Case(augd.Image(), more=more)], ids=["dict", "dataclass"])
def test_targets_name_the_fields_of_nested_dataclasses(form):
    aug = augd.Pipeline(FLIP, axes="YX", targets={"cases": [form(more=augd.Points())]})
    sample = {"cases": [Case(RAMP, more=[(1, 1)])]}
    result = aug(sample)
    assert result["cases"][0].more.tolist() == [[1, 10]]
    assert_array_equal(aug.draw(sample).invert(result)["cases"][0].image, RAMP)


def test_fields_serve_as_names(server):
    label = np.zeros_like(RAMP)
    label[8, 9] = 1
    steps = [augd.Resample(1), augd.RandomCrop(3, "label"), augd.Brightness(0, 7, only="image")]
    result = augd.Pipeline(steps, axes="YX", spacing="spacing")(Case(RAMP, label, spacing=[2, 2]))
    assert (result.spacing, result.label[1, 1], result.image.tolist()) == ([1, 1], 1, [[7] * 3] * 3)


def test_a_dataclass_is_not_initialised_again():
    @dataclasses.dataclass
    class Halved:
        image: np.ndarray
        divisor: dataclasses.InitVar[int]
        label: np.ndarray = dataclasses.field(init=False)

        def __post_init__(self, divisor):
            self.image, self.label = self.image / divisor, self.image

    result = augd.Pipeline(FLIP, axes="YX")(Halved(RAMP, 2))
    assert_array_equal([result.image, result.label], [RAMP[:, ::-1] / 2, RAMP[:, ::-1]])


def test_an_undeclared_field_is_refused_by_name():
    with pytest.raises(augd.InvalidInput, match=r"sample\['more'\].*does not declare"):
        augd.Pipeline(FLIP, axes="YX")(Case(RAMP, more=RAMP))


def test_a_dataclass_about_the_sample_passes_through_even_if_it_points_at_itself():
    about = Case("a.tif", "cat", more={"affine": np.eye(4)})
    about.more["owner"] = about
    assert augd.Pipeline(FLIP, axes="YX")({"image": RAMP, "about": about})["about"] is about


def test_dataclasses_go_through_a_loader():
    dataset = AugmentedDataset([Case(RAMP, RAMP + 1)] * 2, augd.Pipeline(FLIP, axes="YX"))
    (batch,) = DataLoader(dataset, batch_size=2, collate_fn=list)
    assert_array_equal([case.label for case in batch], [RAMP[:, ::-1] + 1] * 2)


def test_an_entry_called_shape_does_not_make_its_container_an_image(server):
    class Attributes(dict):
        __getattr__ = dict.get

    aug = augd.Pipeline([augd.Shift(0.5)], axes="YX")
    result = aug(Attributes(image=RAMP, label=RAMP * 2, shape=RAMP.shape))
    assert_array_equal(result["label"], aug({"label": RAMP * 2})["label"])


@pytest.mark.parametrize("kind", [collections.deque, collections.UserList])
def test_other_lists_of_masks_move(kind):
    result = augd.Pipeline(FLIP, axes="YX")({"image": RAMP, "mask": kind([RAMP, RAMP])})["mask"]
    assert type(result) is kind
    assert_array_equal(list(result), [RAMP[:, ::-1]] * 2)


ARGUMENTS = [
    (augd.Rotate, {"degrees": [-10, 10]}),
    (augd.Rotate, {"degrees": {"YX": [-10, 10]}}),
    (augd.RandomCrop, {"size": [4, 5]}),
    (augd.Noise, {"sigma": [0, 1], "only": ["image", ["more", 0]]}),
    (augd.Affine, {"matrix": [[1, 0, 2], [0, 1, 3]]}),
    (augd.Deform, {"field": np.ones((2, 3, 3)).tolist()}),
    (augd.Relabel, {"ids": [[1, 2]]}),
    (augd.ZeroWhere, {"label": "label", "value": 1, "channels": [0]}),
    (augd.Label, {"swap": [[2, 3]]}),
    (augd.recipes.nnunet, {"patch_size": [8, 8], "masked_channels": [0], "spacing": [1, 2]}),
]


@pytest.mark.parametrize(("build", "arguments"), ARGUMENTS, ids=[build.__name__ for build, _ in ARGUMENTS])
def test_hydras_lists_and_dicts_serve_as_arguments(build, arguments):
    assert build(**OmegaConf.create(arguments)) == build(**arguments)


def test_hydras_lists_serve_in_a_call():
    config = OmegaConf.create({"key": [3, 4], "points": [[1, 1], [2, 2]], "about": {"spacing": [1, 2]}})
    OmegaConf.set_readonly(config, True)
    aug = augd.Pipeline([augd.Rot90(1), augd.RandomCrop(4)], axes="YX", targets={"p": augd.Points()}, spacing="spacing")
    result = aug({"image": RAMP, "p": config.points, "about": config.about}, key=config.key)
    expected = aug({"image": RAMP, "p": [[1, 1], [2, 2]], "about": {"spacing": [1, 2]}}, key=(3, 4))
    assert_array_equal(result["p"], expected["p"])
    assert (result["about"], config.about) == ({"spacing": [2, 1]}, {"spacing": [1, 2]})


def test_hydras_dicts_and_lists_serve_as_a_sample():
    sample = OmegaConf.create({"image": RAMP, "label": [RAMP]}, flags={"allow_objects": True})
    result = augd.Pipeline(FLIP, axes="YX")(sample)
    assert_array_equal([result.image, result.label[0]], [RAMP[:, ::-1]] * 2)
    assert_array_equal(sample.image, RAMP)


def test_hydras_lists_serve_in_augmend():
    aug = augd.augmend.Augmend()
    aug.add(OmegaConf.create([augd.augmend.Flip(), augd.augmend.Flip()], flags={"allow_objects": True}))
    image, label = aug([RAMP, RAMP + 1])
    assert_array_equal(image + 1, label)


CONFIG = """
_target_: augd.Pipeline
axes: YX
spacing: [1, 2]
targets:
  image: {_target_: augd.Image, fill: min}
  masks: [{_target_: augd.Label, swap: [[1, 2]]}, {_target_: augd.Keep}]
transforms:
  - {_target_: augd.Rotate, degrees: {YX: [-10, 10]}}
  - _target_: augd.OneOf
    weights: [1, 2]
    transforms:
      - {_target_: augd.Gamma, gamma: {_target_: augd.Split, low: 0.5, high: 2}}
      - {_target_: augd.Relabel, ids: {1: 2}}
  - {_target_: augd.RandomCrop, size: [4, 5]}
  - {_target_: augd.Deform, field: [[[0, 1]], [[2, 3]]]}
"""


@pytest.mark.parametrize("convert", ["none", "partial", "object", "all"])
def test_hydra_builds_a_whole_pipeline(convert):
    expected = augd.Pipeline(
        [
            augd.Rotate({"YX": (-10, 10)}),
            augd.OneOf([augd.Gamma(augd.Split(0.5, 2)), augd.Relabel({1: 2})], [1, 2]),
            augd.RandomCrop((4, 5)),
            augd.Deform([[[0, 1]], [[2, 3]]]),
        ],
        axes="YX",
        spacing=(1, 2),
        targets={"image": augd.Image(fill="min"), "masks": [augd.Label(swap=[(1, 2)]), augd.Keep()]},
    )
    assert instantiate(OmegaConf.create(CONFIG), _convert_=convert) == expected
    assert typing.get_type_hints(augd.Label)["smooth"] is bool


def test_hydra_keeps_a_transform_whole_though_it_has_an_init_of_its_own():
    class Squash(augd.MatrixTransform):
        def __init__(self, amount=1):
            super().__init__()
            self.amount = amount

    steps = OmegaConf.create([Squash(2)], flags={"allow_objects": True})  # as `instantiate` makes a list
    assert augd.Pipeline(steps, axes="YX").transforms[0].amount == 2
