"""Each recipe of the manual runs on its own, and has the property that its page claims."""

import dataclasses

import numpy as np
import pytest
import torch
import zarr
from numpy.testing import assert_allclose
from scipy import ndimage

import augd
from tests.support.pages import code_of
from tests.support.servers import ROOT

pytestmark = pytest.mark.filterwarnings("error::augd.AugdWarning")


@pytest.fixture
def recipe(server, tmp_path, monkeypatch):
    """Runs a recipe, and gives its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        variables = {}
        exec(code_of(ROOT / "docs/recipes.md", name), variables)
        return variables

    return run


def spatial_part(pipeline):
    spatial = augd.RandomCrop | augd.Flip | augd.Rotate | augd.Scale | augd.Elastic
    return dataclasses.replace(pipeline, transforms=[each for each in pipeline.transforms if isinstance(each, spatial)])


def test_ct_is_padded_with_air(recipe):
    ct = recipe("ct")
    # The scan is smaller than the patch and is tissue throughout, so only padding can be air.
    for key in range(8):
        patch = ct["train"](ct["scan"], key=key)
        assert patch["image"].shape == (1, 96, 96, 96)
        assert not patch["image"][0, ::95, ::95, ::95].any()
        assert abs(np.median(patch["image"][0][patch["label"] == 1]) - (120 + 175) / 425) < 0.06
    with_water = dataclasses.replace(ct["train"], targets=None)(ct["scan"], key=0)
    assert with_water["image"][0, ::95, ::95, ::95].mean() > 0.3
    assert_allclose(ct["validate"](ct["scan"])["image"].min(), (40 + 175) / 425, 1e-5)


def test_mri_patches_do_not_depend_on_the_gain_of_a_sequence(recipe):
    mri = recipe("mri")
    gains = np.float32([0.25, 16]).reshape(2, 1, 1, 1)
    other_scanner = mri["normalize"](mri["scan"] | {"image": mri["scan"]["image"] * gains})
    for key in range(12):
        image = mri["train"](mri["case"], key=key)["image"]
        assert_allclose(mri["train"](other_scanner, key=key)["image"], image, atol=1e-4)
        assert image.min() >= 0
        assert 0.5 < image.max() < 3


def test_ome_zarr_is_read_in_small_parts_and_its_planes_are_never_blended(recipe, monkeypatch):
    ome, sizes, read = recipe("ome-zarr"), [], zarr.Array.__getitem__
    assert (ome["train"].axes, ome["train"].draw(ome["sample"]).spacing) == ("CZYX", (2, 0.25, 0.25))

    def counting(array, window):
        part = read(array, window)
        sizes.append(part.size / array.size)
        return part

    monkeypatch.setattr(zarr.Array, "__getitem__", counting)
    patches = [ome["train"](ome["sample"], key=key) for key in range(6)]
    assert 0 < max(sizes) < 0.05
    assert {int(id_) for patch in patches for id_ in np.unique(patch["label"])} == {0, 1, 2}
    for patch in patches:
        assert patch["image"].shape == (2, 16, 64, 64)
        if (cell := patch["label"][0] > 0).any():
            assert_allclose(np.median(patch["image"][:, cell], axis=1), 1.05, atol=0.5)

    depth = np.broadcast_to(np.arange(32, dtype=np.float32)[:, None, None], (2, 32, 512, 512))
    warped = spatial_part(ome["train"])(ome["sample"] | {"image": depth}, key=0)["image"]
    assert_allclose(warped - warped[:, :1], depth[:, :16, :64, :64], atol=1e-4)


def test_pathology_patches_have_no_empty_corners_and_padding_is_ignored_glass(recipe):
    pathology = recipe("pathology")
    train, tile = pathology["train"], pathology["tile"]
    least = {name: array[: round(1.6 * 224), : round(1.6 * 224)] for name, array in tile.items()}
    patches = [train(least, key=key) for key in range(20)]
    assert all((patch["label"] == 1).all() for patch in patches)
    assert len({patch["image"][0, 0].tobytes() for patch in patches}) > 10

    padded = train({name: array[:100, :100] for name, array in tile.items()}, key=0)
    white = pathology["validate"](np.full((8, 8, 3), 255, np.uint8))[0, 0]
    assert padded["label"][0, 0] == pathology["IGNORE"]
    assert_allclose(padded["image"][0, 0], white, atol=0.2)


def test_views_differ_repeat_with_the_epoch_and_hold_no_padding(recipe):
    views = recipe("views")
    dataset = views["dataset"]
    assert views["first"].shape == views["second"].shape == (4, 1, 64, 64)
    assert not any(map(torch.equal, views["first"], views["second"]))
    pairs = []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        pairs.append(np.stack(dataset[3]))
    assert np.array_equal(pairs[0], pairs[2])
    assert not np.array_equal(pairs[0], pairs[1])
    for key in range(10):
        assert_allclose(spatial_part(views["view"])(np.ones((1, 50, 70), np.float32), key=key), 1, atol=1e-5)
    assert views["target"].shape == (16, 64, 64)
    assert_allclose(views["target"][~np.isnan(views["target"])], 1, atol=1e-5)


def test_the_field_takes_the_moving_image_to_the_fixed_one(recipe):
    pair = recipe("registration")
    moved = ndimage.map_coordinates(
        pair["moving"], np.indices((48, 64, 64)) + pair["field"], order=1, mode="grid-constant"
    )
    assert (pair["fixed"] - moved).std() == pytest.approx(0.01, rel=0.05)
    assert (pair["fixed"] - pair["moving"]).std() > 0.02


def test_sections_slip_with_their_labels(recipe):
    sections = recipe("sections")
    sample = {"image": sections["neurons"].astype(np.float32), "label": sections["neurons"]}
    patches = [sections["train"](sample, key=key) for key in range(6)]
    assert sum(len(np.unique(patch["label"], axis=0)) > 1 for patch in patches) > 3
    for patch in patches:
        assert (patch["label"] > 0).mean() >= 0.58
        kept = patch["image"].any(axis=(1, 2))
        assert (np.rint(patch["image"]) == patch["label"])[kept].mean() > 0.95


def test_a_nodules_box_stays_tight(recipe):
    detection = recipe("detection")
    sample = {"image": detection["nodule"].astype(np.float32), "boxes": np.array([[32, 32, 32, 48, 48, 48]])}
    for key in range(8):
        patch = detection["train"](sample, key=key)
        (cuts,) = ndimage.find_objects(np.uint8(patch["image"] > 0.5))
        assert_allclose(
            patch["boxes"][0], [*(cut.start for cut in cuts[::-1]), *(cut.stop for cut in cuts[::-1])], atol=1
        )


def test_a_synthetic_scan_shows_its_label(recipe):
    synthesis = recipe("synthesis")
    patch, other = synthesis["patch"], synthesis["other_scanner"]
    assert (patch["image"].shape, set(np.unique(patch["label"]))) == ((1, 64, 64, 64), {0, 1, 2, 3})
    assert 0 <= patch["image"].min() < patch["image"].max() <= 1.0001
    assert np.array_equal(other["label"], patch["label"])
    assert np.mean(other["image"] ** 2) == pytest.approx(1, rel=1e-3)
