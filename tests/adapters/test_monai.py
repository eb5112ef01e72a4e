"""Augmentd going forward, inside real MONAI. A ramp of world coordinates shows whether an affine is true."""

import pickle

import monai.transforms as mt
import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, MetaTensor, set_track_meta
from monai.utils import set_determinism

import augd
from augd.monai import Augmentd
from tests.support.monai_volumes import AFFINE, SHAPE, assert_affine_is_true, augmentd, volume, write_nifti

pytestmark = pytest.mark.usefixtures("server")


@pytest.fixture(autouse=True)
def no_determinism_left():
    yield
    set_determinism(None)


def fingerprints(images):
    return [image.numpy().tobytes() for image in images]


@pytest.mark.parametrize("axes", ["CXYZ", "CZYX"])
@pytest.mark.parametrize(
    "steps",
    [
        [augd.Flip(p=1), augd.Rot90(1), augd.Transpose(), augd.RandomCrop(12)],
        [augd.Resample(1.7), augd.Rotate((-30, 30)), augd.Scale((0.9, 1.3), isotropic=False), augd.CenterCrop(10)],
        [augd.Shear(0.2), augd.Brightness(1), augd.Shift((-2, 2)), augd.Resize((30, 20, 25))],
    ],
)
def test_the_affine_stays_true(steps, axes):
    sample = volume()
    result = augmentd(*steps, axes=axes)(sample)
    assert_affine_is_true(result["image"], margin=0.3)
    assert torch.equal(result["label"].affine, result["image"].affine)
    assert result["label"].dtype == torch.uint8
    assert np.array_equal(sample["image"].affine, AFFINE)
    assert sample["image"].applied_operations == []


def test_spacing_comes_from_the_affine_unless_the_pipeline_has_one():
    result = augmentd(augd.Resample(1))(volume())["image"]
    assert result.shape == (3, 24, 30, 48)
    assert result.pixdim.tolist() == pytest.approx([1, 1, 1])
    assert augmentd(augd.Resample(1), spacing=2)(volume())["image"].shape == (3, 48, 40, 32)


def test_rotation_is_physical_and_so_keeps_voxels_square():
    columns = augmentd(augd.Rotate(40, "XZ"))(volume())["image"].affine[:3, :3].numpy()
    np.testing.assert_allclose(columns.T @ columns, np.diag([1, 1.5, 3]) ** 2, atol=1e-9)


@pytest.mark.parametrize("size", [3, 4])
def test_images_with_either_size_of_affine(size):
    affine = torch.diag(torch.tensor([2.0, 0.5, 1] if size == 3 else [2.0, 0.5, 7, 1]))
    image = MetaTensor(torch.rand(1, 10, 16), affine=affine)
    ours = augmentd(augd.Flip("X", p=1), augd.Crop((2, 3), 6), axes="CXY")({"image": image})["image"]
    theirs = mt.SpatialCrop(roi_start=(2, 3), roi_end=(8, 9))(mt.Flip(0)(image))
    assert torch.equal(ours, theirs)
    assert torch.equal(ours.affine, theirs.affine)


@pytest.mark.parametrize("image_only", [True, False])
def test_a_nifti_is_saved_in_its_place(tmp_path, image_only):
    keys = ["image", "label"]
    compose = mt.Compose(
        [
            mt.LoadImaged(keys, ensure_channel_first=True, image_only=image_only),
            mt.Orientationd(keys, "LPS", labels=None),
            augmentd(augd.Resample(2), augd.Rotate(20), augd.CenterCrop(8)),
        ]
    )
    image = compose(write_nifti(tmp_path))["image"]
    assert image.meta["pixdim"][1:4].tolist() == pytest.approx([2, 2, 2])
    mt.SaveImage(tmp_path, "out", resample=False, separate_folder=False, print_log=False)(image)
    assert_affine_is_true(mt.LoadImage(ensure_channel_first=True)(tmp_path / "image_out.nii.gz"), margin=0.1)


def test_lazy_operations_are_carried_out_first():
    keys = ["image", "label"]
    ours = augmentd(augd.Rotate(15), augd.CenterCrop(8))
    before, after = mt.SpatialCropd(keys, roi_start=(2, 1, 0), roi_end=(22, 19, 16)), mt.Flipd(keys, 1)
    eager = mt.Compose([before, ours, after])(volume())["image"]
    assert_affine_is_true(eager)
    pending = before(volume(), lazy=True)
    for lazy in (mt.Compose([before, ours, after], lazy=True)(volume())["image"], after(ours(pending))["image"]):
        np.testing.assert_allclose(lazy, eager, atol=1e-4)
        np.testing.assert_allclose(lazy.affine, eager.affine)


def test_num_samples_gives_independent_patches_that_collate():
    patches = augmentd(augd.RandomCrop(6, foreground="label"), num_samples=4)(volume() | {"notes": ["ct"]})
    assert len(set(fingerprints(patch["image"] for patch in patches))) > 1
    for patch in patches:
        assert_affine_is_true(patch["image"])
        assert patch["label"][0, 3, 3, 3] > 0
    patches[0]["notes"].append("first")
    assert patches[1]["notes"] == ["ct"]
    compose = mt.Compose([augmentd(augd.RandomCrop(6), num_samples=4), mt.Flipd("image", 0)])
    [batch] = DataLoader(CacheDataset([volume()] * 2, compose, progress=False), batch_size=2)
    assert (batch["image"].shape, batch["image"].affine.shape) == ((8, 3, 6, 6, 6), (8, 4, 4))


@pytest.mark.parametrize(
    ("loader", "options"),
    [
        (DataLoader, {"num_workers": 0}),
        (DataLoader, {"num_workers": 4}),
        (DataLoader, {"num_workers": 4, "persistent_workers": True}),
        (torch.utils.data.DataLoader, {"num_workers": 4}),
    ],
)
def test_cached_draws_never_repeat_in_a_run_and_repeat_between_runs(loader, options):
    def run(seed):
        set_determinism(seed)
        compose = mt.Compose([mt.Flipd(["image", "label"], 0), augmentd(augd.Rotate((-30, 30)), augd.CenterCrop(4))])
        batches = loader(CacheDataset([volume()] * 8, compose, progress=False), **options)
        return fingerprints(batch["image"] for _ in range(2) for batch in batches)

    first = run(0)
    assert len(set(first)) == 16
    assert run(0) == first
    assert not set(run(1)) & set(first)


def test_set_determinism_reaches_a_transform_outside_any_compose():
    transform = augmentd(augd.Rotate((-30, 30)))

    def run(seed):
        set_determinism(seed)
        return fingerprints(transform(volume())["image"] for _ in range(2))

    assert run(0) == run(0)
    assert len({*run(0), *run(1)}) == 4


def test_its_own_state_repeats_and_ranks_differ(monkeypatch):
    transform = pickle.loads(pickle.dumps(augmentd(augd.Rotate((-30, 30)))))

    def run(rank):
        monkeypatch.setenv("RANK", rank)
        return fingerprints([transform.set_random_state(5)(volume())["image"]])

    assert run("0") == run("0") != run("1")


def test_plain_arrays_become_meta_tensors_unless_tracking_is_off():
    sample = {"image": np.ones((1, *SHAPE), np.float32), "label": 2}
    transform = augmentd(augd.Crop((1, 2, 3), 4))
    result = transform(sample)
    assert (result["image"].affine[:3, 3].tolist(), result["label"]) == ([1, 2, 3], 2)
    set_track_meta(False)
    try:
        assert type(transform(sample)["image"]) is torch.Tensor
    finally:
        set_track_meta(True)


def test_keys_choose_what_moves():
    sample = volume() | {"other": torch.ones(2, 2)}
    pipeline = augd.Pipeline([augd.CenterCrop(4)], axes="CXYZ")
    with pytest.raises(augd.InvalidInput, match="'other'"):
        Augmentd(pipeline)(sample)
    result = Augmentd(pipeline, "image")(sample)
    assert result["image"].shape == (3, 4, 4, 4)
    assert result["label"] is sample["label"]
    with pytest.raises(KeyError, match="seg"):
        Augmentd(pipeline, ["image", "seg"])(sample)
    assert Augmentd(pipeline, ["image", "seg"], allow_missing_keys=True)(sample).keys() == sample.keys()


def test_a_lambda_changes_values_and_entries_but_not_the_affine():
    def double(sample, rng):
        return {"image": sample["image"] * 2, "doubled": True}

    result = augmentd(augd.RandomCrop(8), augd.Lambda(double))(volume())
    assert result.keys() == {"image", "doubled"}
    assert_affine_is_true(result["image"] / 2)


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: Augmentd(["image"]), "augd.Pipeline"),
        (lambda: augmentd(num_samples=0), "num_samples"),
        (lambda: augmentd(num_samples=1.5), "num_samples"),
        (lambda: augmentd(targets=augd.Image()), "dictionaries"),
        (lambda: augmentd()(volume()["image"]), "takes a dictionary"),
        (lambda: augmentd()({"scan": volume()}), "nested"),
        (lambda: augmentd()(next(iter(DataLoader([volume()])))), "decollate_batch"),
        (lambda: augmentd(augd.Resample(1))({"image": torch.ones(1, 4, 4, 4)}), "spacing is unknown"),
        (lambda: augmentd()({"image": MetaTensor(torch.ones(1, 4, 4), affine=torch.eye(3))}), "2D affine"),
        (lambda: augmentd()({"image": MetaTensor(torch.ones(1, 4, 4, 4), affine=torch.zeros(4, 4))}), "spacing"),
    ],
)
def test_bad_input_names_its_cause(attempt, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        attempt()
