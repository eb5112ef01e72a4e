"""A converted Compose in MONAI's datasets and loader: cached cases, the prefix, choices and collation."""

import copy
import json
import logging
import pickle

import monai.transforms as mt
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import CacheDataset, DataLoader, Dataset, MetaTensor, decollate_batch

import augd
from augd.monai import _foreground, collate, convert
from augd.monai._group import ConvertedAugmentd
from tests.adapters.test_monai_convert import BOTH, IMAGE, MODES, assert_alike, inverted, scan
from tests.support.monai_volumes import write_nifti
from tests.support.servers import ROOT
from tests.support.systems import needs_memfd, with_method

pytestmark = pytest.mark.usefixtures("server")

CROPS = [
    mt.RandCropByPosNegLabeld(BOTH, "label", 9, 3, 1, 3, IMAGE, 0.2),
    mt.RandCropByLabelClassesd(BOTH, "label", 9, num_classes=3, num_samples=3, image_key=IMAGE, warn=False),
]


def large_scan():
    generator = torch.Generator().manual_seed(0)
    image, label = torch.rand(1, 70, 64, 64, generator=generator), torch.zeros(1, 70, 64, 64)
    label[:, 40:45, 10:20, 30:33], label[:, 3:6, 50:52, 7:30] = 1, 2
    return {"image": MetaTensor(image), "label": MetaTensor(label)}


def datasets(*steps, **options):
    theirs = mt.Compose([mt.ScaleIntensityd(IMAGE), *copy.deepcopy(steps)]).set_random_state(0)
    return [CacheDataset([large_scan()], each, progress=False, **options) for each in (theirs, convert(theirs))]


def assert_same_reads(theirs, ours):
    for _ in range(3):
        expected, found = theirs[0], ours[0]
        for want, got in zip(*(each if isinstance(each, list) else [each] for each in (expected, found)), strict=True):
            assert list(got) == list(want)
            for key in BOTH:
                np.testing.assert_allclose(got[key], want[key], atol=1e-5)


@needs_memfd
@pytest.mark.parametrize("crop", CROPS, ids=["pos and neg", "classes"])
@pytest.mark.parametrize("change", ["torch", "numpy", "replace", "image"])
def test_a_cached_case_is_searched_once_and_again_when_it_changes(crop, change, monkeypatch):
    theirs, ours = datasets(crop, mt.RandFlipd(BOTH, 0.5))
    searches, counted = [], _foreground.Masks.counted
    monkeypatch.setattr(_foreground.Masks, "counted", lambda masks: searches.append(1) or counted(masks))
    assert_same_reads(theirs, ours)
    assert searches == []
    for [case] in (theirs._cache, ours._cache):
        if change == "replace":
            case["label"] = case["label"].flip(1)
        elif change == "image":
            case["image"][:, :30] = 0
        else:
            (case["label"].numpy() if change == "numpy" else case["label"])[:, 60:, :5] = 1
    assert_same_reads(theirs, ours)


def spoil(sample):
    for key in BOTH:
        sample[key].add_(1).affine.mul_(2)
    return sample


@pytest.mark.parametrize(
    "steps",
    [
        [mt.RandFlipd(BOTH, 0)],
        [mt.RandFlipd(IMAGE, 0.5)],
        [mt.RandCoarseShuffled(BOTH, 2, 9, prob=1)],
        [mt.RandSpatialCropSamplesd(BOTH, -1, 1)],
        [mt.RandIdentity()],
    ],
)
@pytest.mark.parametrize("round_trips", [0, np.inf])
def test_no_read_changes_the_cache(steps, round_trips, monkeypatch):
    monkeypatch.setattr(ConvertedAugmentd, "round_trips_to_save", round_trips)
    assert_same_reads(*datasets(*steps, spoil))


def test_the_cache_serves_copies_pickles_and_another_compose():
    theirs, ours = datasets(CROPS[0])
    for make in (copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))):
        assert_same_reads(make(theirs), make(ours))
    before, ours.transform = ours._cache[0]["image"].clone(), mt.Compose([mt.Identityd(IMAGE), spoil])
    assert len(next(iter(DataLoader(ours)))["image"]) == 1
    assert torch.equal(ours._cache[0]["image"], before)


@pytest.mark.parametrize("options", [{}, {"copy_cache": False}, {"as_contiguous": False}, {"runtime_cache": True}])
@pytest.mark.parametrize("step", [mt.Identityd(IMAGE), mt.RandFlipd(IMAGE, 0)], ids=["fixed", "random"])
def test_a_replaced_transform_gets_only_the_cases_own_entries(step, options):
    theirs, ours = datasets(CROPS[0], **options)
    assert_same_reads(theirs, ours)
    theirs.transform, ours.transform = mt.Compose([step]), mt.Compose([step])
    for each in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_same_reads(theirs, each)
        assert list(next(iter(DataLoader(each)))) == list(theirs[0])


def test_a_read_does_not_copy_the_cached_case(monkeypatch):
    _, ours = datasets(CROPS[0])
    copies, copier = [], MetaTensor.__deepcopy__
    monkeypatch.setattr(MetaTensor, "__deepcopy__", lambda each, memo: copies.append(1) or copier(each, memo))
    assert (len(ours[0]), copies) == (3, [])


@pytest.mark.parametrize("kind", [mt.OneOf, mt.SomeOf, mt.RandomOrder])
def test_choices_among_transforms(kind, monkeypatch, caplog):
    monkeypatch.setattr(ConvertedAugmentd, "round_trips_to_save", 0)
    nested = mt.Compose([mt.RandRotate90d(BOTH, 1), mt.RandZoomd(BOTH, 1, 0.7, 0.9, ("area", "nearest"))])
    theirs = mt.Compose([kind([mt.RandRotated(BOTH, 0.4, prob=1, mode=MODES), nested, mt.Flipd(BOTH, 0)])])
    ours = convert(theirs.set_random_state(2))
    assert (len(ours.transforms[0].transforms), caplog.messages) == (3, [])
    assert isinstance(ours.transforms[0].transforms[0], ConvertedAugmentd)

    def make():
        return {key: scan()[key] for key in BOTH}

    assert_alike(theirs, ours, make, calls=6)
    # MONAI's inverse seeds a Compose again, so all are drawn first.
    for expected, found in [(theirs(make()), ours(make())) for _ in range(4)]:
        np.testing.assert_allclose(ours.inverse(found)[IMAGE], theirs.inverse(expected)[IMAGE], atol=1e-3)


@pytest.mark.parametrize("pixdim", [(1.5, 2.25, 1.5), (0.5, 1, 2), (1, 1.5, 3)])
def test_the_prefix_gives_monais_grid_and_labels_and_inverts(pixdim, tmp_path, caplog):
    steps = [
        mt.LoadImaged(BOTH, ensure_channel_first=True),
        mt.Orientationd(BOTH, "RAS", labels=None),
        mt.Spacingd(BOTH, pixdim, mode=MODES),
        mt.ScaleIntensityRanged(IMAGE, 100, 400, 0, 1, clip=True),
        mt.EnsureTyped(BOTH),
    ]
    theirs = mt.Compose(steps)
    ours, paths = convert(theirs, prefix=True), write_nifti(tmp_path)
    assert (repr(ours.transforms[1]), caplog.messages) == ("Augmentd(Orientationd, Spacingd, ScaleIntensityRanged)", [])
    [expected], [found] = (CacheDataset([paths], each, progress=False) for each in (theirs, ours))
    assert found["label"].applied_operations[-1]["class"] == "ConvertedAugmentd"
    assert torch.equal(found["label"], expected["label"])
    np.testing.assert_allclose(found[IMAGE], expected[IMAGE], atol=1e-5)
    np.testing.assert_allclose(found[IMAGE].affine, expected[IMAGE].affine, atol=1e-9)
    back = [inverted(each, own, own["label"], IMAGE, True) for each, own in ((theirs, expected), (ours, found))]
    assert torch.equal(*back)


def test_a_patch_with_no_boxes_is_rotated_too():
    rotate = mt.RandRotated([IMAGE, "box_mask"], 0.5, prob=1, mode="nearest", padding_mode="zeros")
    result = convert(mt.Compose([rotate]))(large_scan() | {"box_mask": torch.zeros(0, 70, 64, 64, dtype=torch.int16)})
    assert result[IMAGE].applied_operations[-1]["class"] == "ConvertedAugmentd"
    assert (result["box_mask"].shape, result["box_mask"].dtype) == ((0, 70, 64, 64), torch.float32)


def test_cheap_steps_are_converted_by_the_size_of_the_sample(caplog):
    ours = convert(
        mt.Compose([mt.RandFlipd(IMAGE, 1), mt.RandScaleIntensityd(IMAGE, 0.1, prob=1), mt.EnsureTyped(IMAGE)])
    )
    for side, record in [(16, "RandFlipd"), (100, "ConvertedAugmentd")]:
        history = ours({"image": torch.ones(1, side, side, side)})[IMAGE].applied_operations
        assert record in [each["class"] for each in history]
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


def assert_equal(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, torch.Tensor | np.ndarray):
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)
        assert_equal(getattr(found, "__dict__", {}), getattr(expected, "__dict__", {}))
    else:
        assert found == expected


@pytest.mark.parametrize("method", [with_method("fork"), "spawn"])
def test_collate_gives_what_monais_does(method, tmp_path):
    steps = mt.Compose([mt.LoadImaged(BOTH, ensure_channel_first=True), mt.RandSpatialCropSamplesd(BOTH, 12, 2)])
    patches = [
        steps(write_nifti(tmp_path) | {"grade": number, "name": "a", "weights": np.ones(3)}) for number in range(8)
    ]
    options = {"batch_size": 2, "num_workers": 1, "multiprocessing_context": method}
    found = list(DataLoader(Dataset(patches), collate_fn=collate, **options))
    assert_equal(found, list(DataLoader(Dataset(patches), 0, batch_size=2)))
    assert torch.equal(decollate_batch(found[3])[1]["image"].affine, patches[6][1]["image"].affine)


def test_collate_passes_monais_advice_on():
    uneven = [{"image": MetaTensor(torch.ones(1, side, 4))} for side in (3, 4)]
    with pytest.raises(RuntimeError, match="pad_list_data_collate"):
        list(DataLoader(uneven, 1, batch_size=2, collate_fn=collate))


def test_the_docs_line_converts_a_bundle():
    page = (ROOT / "docs/monai.md").read_text(encoding="utf-8")
    preprocessing = {"_target_": "Compose", "transforms": [{"_target_": "RandFlipd", "keys": "image"}]}
    dataset = {"_target_": "Dataset", "data": [], "transform": "@train#preprocessing"}
    parser = ConfigParser({"train": {"preprocessing": preprocessing, "dataset": dataset}})
    parser.update(json.loads(page.split("```json")[1].split("```")[0]))
    assert isinstance(parser.get_parsed_content("train#dataset").transform.transforms[0], augd.monai.Augmentd)
