"""Invertd puts a prediction back where it belongs, or raises."""

import contextlib
import pickle

import monai.transforms as mt
import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, Dataset, MetaTensor, decollate_batch, test_time_augmentation
from scipy import ndimage

import augd
from tests.support.monai_volumes import AFFINE, SHAPE, augmentd, positions, volume

pytestmark = pytest.mark.usefixtures("server")

KEYS = ["image", "label"]
WARP = [augd.Flip(), augd.Rot90(), augd.Resample(1.2), augd.Rotate((-20, 20)), augd.Elastic(1)]


def invert(transform, sample, prediction=None, source="image", nearest=False):
    prediction = sample[source].clone() if prediction is None else prediction
    return mt.Invertd("pred", transform, orig_keys=source, nearest_interp=nearest)(sample | {"pred": prediction})[
        "pred"
    ]


def assert_in_place(restored, least=200, tolerance=0.1):
    """Away from the fill, every voxel holds its own position again."""
    assert restored.shape == (3, *SHAPE)
    np.testing.assert_allclose(restored.affine, AFFINE, atol=1e-6)
    seen = ndimage.binary_erosion(restored.numpy()[0] > 0, np.ones((3, 3, 3)), iterations=2)
    assert seen.sum() >= least
    np.testing.assert_allclose(restored.numpy()[:, seen], positions(AFFINE, SHAPE)[:, seen], atol=tolerance)


@contextlib.contextmanager
def refused(complaint):
    """Compose wraps whatever a transform raises."""
    with pytest.raises((RuntimeError, augd.InvalidInput)) as raised:
        yield
    error = raised.value
    while error.__cause__ is not None:
        error = error.__cause__
    assert isinstance(error, augd.InvalidInput)
    assert complaint in str(error)


def test_an_elastic_warp_is_undone_without_a_compose():
    transform = augmentd(*WARP).set_random_state(0)
    sample = transform(volume())
    restored = invert(transform, sample)
    assert_in_place(restored)
    assert (len(restored.applied_operations), len(sample["image"].applied_operations)) == (0, 1)


@pytest.mark.parametrize("lazy", [False, True])
def test_between_monai_transforms(lazy):
    compose = mt.Compose(
        [
            mt.Orientationd(KEYS, "RPI", labels=None),
            mt.SpatialCropd(KEYS, roi_start=(1, 0, 1), roi_end=(24, 19, 16)),
            augmentd(*WARP),
            mt.RandFlipd(KEYS, prob=0.5, spatial_axis=0),
            mt.OneOf([augmentd(augd.Flip(p=1)), augmentd(augd.Transpose())]),
            mt.DivisiblePadd(KEYS, 16),
        ],
        lazy=lazy,
    ).set_random_state(1)
    for _ in range(3):
        sample = compose(volume())
        with pytest.warns(UserWarning, match="lazy") if lazy else contextlib.nullcontext():
            assert_in_place(invert(compose, sample), least=100)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_each_patch_of_a_batch_from_a_worker(context):
    compose = mt.Compose([augmentd(*WARP, augd.CenterCrop(24), num_samples=2)]).set_random_state(0)
    dataset = CacheDataset([volume()] * 2, compose, progress=False)
    generator = torch.Generator().manual_seed(0)
    [batch] = DataLoader(dataset, batch_size=2, num_workers=1, multiprocessing_context=context, generator=generator)
    batch["pred"] = torch.nn.functional.relu(batch["image"])
    patches = decollate_batch(batch)
    assert len(patches) == 4
    for patch in patches:
        assert_in_place(invert(compose, patch, patch["pred"]), least=50)
    with refused("decollate_batch"):
        compose.inverse(batch)


def test_a_prediction_has_its_own_channels_and_zero_where_it_did_not_look():
    transform = augmentd(augd.Crop((2, 3, 4), 5), augd.Window(0, 9), targets={"image": augd.Image(fill=-1000)})
    restored = invert(transform, transform(volume()), MetaTensor(torch.full((7, 5, 5, 5), 0.5)))
    expected = torch.zeros(7, *SHAPE)
    expected[:, 2:7, 3:8, 4:9] = 0.5
    assert torch.equal(restored.as_tensor(), expected)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_nearest_interp_keeps_class_numbers(interpolation):
    transform = augmentd(augd.Rotate(20), targets={"image": augd.Image(interpolation)})
    sample = transform(volume())
    classes = sample["label"] * 10.0
    assert invert(transform, sample, classes.clone(), nearest=True).unique().tolist() == [0, 10, 20]
    assert len(invert(transform, sample, classes.clone(), nearest=False).unique()) > 3


def test_swapped_ids_and_scores_are_swapped_back_whichever_history_they_borrow():
    transform = augmentd(augd.Flip("X", p=1), targets={"label": augd.Label(swap=[(1, 2)])})
    sample = transform(volume())
    assert torch.equal(invert(transform, sample, source="label"), volume()["label"])
    ids = sample["label"].as_tensor().float()
    scores = torch.cat([ids == id_ for id_ in range(4)]).float()
    for source in ("image", "label"):
        assert torch.equal(invert(transform, sample, MetaTensor(ids), source=source), volume()["label"])
        assert torch.equal(invert(transform, sample, MetaTensor(scores), source=source).argmax(0), volume()["label"][0])
    assert torch.equal(transform.inverse(sample)["image"], volume()["image"])
    with refused("has the image's channels but not its values"):
        invert(transform, sample, MetaTensor(scores[:3]))


def test_compose_inverse_takes_back_every_entry_in_a_copy_of_the_transform():
    targets = {"points": augd.Points(), "boxes": augd.Boxes("xyzxyz")}
    compose = mt.Compose([augmentd(augd.Rot90(1), augd.Flip(p=1), augd.CenterCrop(30), targets=targets)])
    sample = volume() | {"points": torch.tensor([[1.0, 2, 3]]), "boxes": torch.tensor([[1.0, 2, 3, 7, 9, 8]])}
    moved = compose(sample)
    restored = pickle.loads(pickle.dumps(compose)).inverse(pickle.loads(pickle.dumps(moved)))
    for key in sample:
        assert not torch.equal(moved[key], sample[key])
        assert torch.equal(restored[key], sample[key])


def test_two_transforms_on_different_keys_each_undo_their_own():
    flip, turn = (augd.Pipeline([step], axes="CXYZ") for step in (augd.Flip(p=1), augd.Rot90(1)))
    compose = mt.Compose([augd.monai.Augmentd(flip, "image"), mt.Flipd("image", 0), augd.monai.Augmentd(turn, "label")])
    restored = compose.inverse(compose(volume()))
    assert all(torch.equal(restored[key], volume()[key]) for key in KEYS)


def test_test_time_augmentation():
    compose = mt.Compose([augmentd(augd.Flip())])
    tta = test_time_augmentation.TestTimeAugmentation(compose, batch_size=2, orig_key="image", progress=False)
    _, mean, deviation, _ = tta(volume(), num_examples=4)
    assert_in_place(mean)
    assert deviation.max() < 1e-4


def test_a_lambda_is_refused_and_its_function_stays_in_the_worker():
    unpicklable = (number for number in [1])
    compose = mt.Compose([augmentd(augd.Lambda(lambda sample, rng: unpicklable and sample))])
    [batch] = DataLoader(Dataset([volume()], compose), num_workers=1, multiprocessing_context="fork", timeout=120)
    with refused("Lambda"):
        invert(compose, decollate_batch(batch)[0])


def test_a_later_step_that_was_not_undone_is_refused():
    transform = augmentd(augd.Rotate(20))
    for later in (mt.Flipd(KEYS, 0), augmentd(augd.Rotate(20))):
        with refused("after this Augmentd"):
            invert(transform, later(transform(volume())))
    compose = mt.Compose([transform, mt.RandCropByPosNegLabeld(KEYS, "label", SHAPE)])
    with refused("must be undone first"):
        invert(compose, compose(volume())[0])


def test_a_prediction_on_another_grid_is_refused():
    transform = augmentd(augd.CenterCrop(8))
    with refused("inverts from the grid (8, 8, 8)"):
        invert(transform, transform(volume()), MetaTensor(torch.ones(1, 4, 4, 4)))


def test_a_missing_history_is_refused():
    transform = augmentd(augd.Flip(p=1))
    with transform.trace_transform(False):
        untraced = transform(volume())
    plain = {"image": transform(volume())["image"].as_tensor()}
    for sample in (untraced, plain, transform.inverse(transform(volume()))):
        with refused("no record"):
            transform.inverse(sample)


def test_a_kept_guide_among_the_keys_is_passed_over():
    body = MetaTensor(torch.ones(1, 8, 8))
    pipeline = augd.Pipeline([augd.RandomCrop(4, within="body")], axes="CXY", targets={"body": augd.Keep()})
    transform = augd.monai.Augmentd(pipeline, ["image", "body"])
    restored = transform.inverse(transform({"image": body.clone(), "body": body}))
    assert restored["image"].shape == body.shape
    assert restored["body"] is body
