"""The StarDist recipe beside StarDist's sampling and normalisation, on the nuclei that ship with it.

Its augmenter is in notebooks and not in the package, so NumPy stands for that.
"""

import itertools

import numpy as np
import pytest
from csbdeep.utils import normalize
from scipy import ndimage, stats
from stardist import data
from stardist.sample_patches import get_valid_inds, sample_patches

import augd
from augd.recipes import stardist
from tests.support.comparing import assert_chance, assert_same_distribution, assert_same_frequencies, seeded


def notes(pipeline, sample, key):
    return dict(pipeline.draw(sample, key=key)._data.notes)


def cropping(recipe):
    return augd.Pipeline(recipe.transforms[:1], axes=recipe.axes, targets=recipe.targets)


def starts(pipeline, sample, count):
    return [tuple(-pipeline.draw(sample, key=key).matrix[:-1, -1].astype(int)) for key in range(count)]


def holds_an_object(label, patch):
    """The filter that StarDist's data generator passes, which itself needs TensorFlow."""
    return ndimage.maximum_filter(label, patch, mode="constant") > 0


def their_starts(label, patch, count):
    with seeded():
        filtered = (np.random.random(count) < 0.9).sum()
        return [
            tuple(corner)
            for patch_filter, share in ((holds_an_object, filtered), (None, count - filtered))
            for valid in [get_valid_inds(label, patch, patch_filter)]
            for _ in range(share)
            for corner in [[each.min() for each in sample_patches(np.indices(label.shape), patch, 1, valid)]]
        ]


@pytest.mark.parametrize(
    ("load", "patch", "channels"),
    [
        (data.test_image_nuclei_2d, (96, 96), False),
        (data.test_image_nuclei_2d, (64, 97), True),
        (data.test_image_nuclei_3d, (16, 32, 32), False),
        (data.test_image_nuclei_3d, (15, 32, 32), True),
    ],
)
def test_a_draw_is_their_normalised_patch_turned_and_brightened(server, load, patch, channels):
    image, label = load(return_mask=True)
    image = np.stack([image, image.max() - image // 2], -1) if channels else image
    sample, pipeline, spatial = {"image": image, "label": label}, stardist(patch), "ZYX"[-len(patch) :]
    normalised = normalize(image, 1, 99.8, axis=tuple(range(len(patch))))
    for key in range(12):
        drawn, got = notes(pipeline, sample, key), pipeline(sample, key=key)
        box = tuple(slice(start, start + size) for start, size in zip(drawn["RandomCrop"]["start"], patch))
        wanted = [normalised[box], label[box]]
        if drawn.get("Transpose", {"order": spatial})["order"] != spatial:
            wanted = [each.swapaxes(len(patch) - 2, len(patch) - 1) for each in wanted]
        wanted = [np.flip(each, list(map(spatial.index, drawn.get("Flip", {"axes": ""})["axes"]))) for each in wanted]
        np.testing.assert_array_equal(got["label"], wanted[1], strict=True)
        rest = got["image"] - (wanted[0] * drawn["Brightness"]["factor"] + drawn["Brightness"]["offset"])
        if len(patch) == 3:
            assert np.abs(rest).max() < 1e-5
        else:
            assert rest.std() == pytest.approx(drawn["Noise"]["sigma"], rel=0.05)
            assert abs(rest.mean()) < 1e-3


@pytest.mark.parametrize("patch", [(4, 4), (4, 4, 4)])
def test_the_augmenters_chances_and_ranges(patch):
    sample, pipeline = {"image": np.ones(patch), "label": np.ones(patch, int)}, stardist(patch)
    draws = [pipeline.draw(sample, key=key) for key in range(800)]
    drawn = [dict(draw._data.notes) for draw in draws]
    ranges = [("Brightness", "factor", 0.6, 2), ("Brightness", "offset", -0.2, 0.2), ("Noise", "sigma", 0, 0.02)]
    for step, name, low, high in ranges[: 3 if len(patch) == 2 else 2]:
        assert stats.kstest([each[step][name] for each in drawn], stats.uniform(low, high - low).cdf).pvalue > 1e-4
    assert ("Noise" in drawn[0]) == (len(patch) == 2)
    # The eight symmetries of a square in YX.
    symmetries = [
        tuple(np.eye(len(patch), dtype=int)[[*range(len(patch) - 2), *order]].ravel() * np.repeat(signs, len(patch)))
        for order in ((-2, -1), (-1, -2))
        for signs in itertools.product(*[[1]] * (len(patch) - 2), (1, -1), (1, -1))
    ]
    assert_same_frequencies([tuple(draw.matrix[:-1, :-1].astype(int).ravel()) for draw in draws], symmetries * 1000)


def sparse_label(shape):
    label = np.zeros(shape, np.uint16)
    label[..., 2:4, 3:5], label[..., 20:30, 22:32] = 1, 2
    return label


@pytest.mark.parametrize(("shape", "patch"), [((40, 48), (12, 12)), ((6, 40, 48), (3, 11, 16))])
@pytest.mark.parametrize("as_locations", [False, True])
def test_given_centres_place_patches_as_theirs(shape, patch, as_locations):
    label, centres = sparse_label(shape), np.zeros(shape, bool)
    centres[get_valid_inds(label, patch, holds_an_object)] = True
    sample = {"image": label, "label": label, "centres": augd.locations(centres) if as_locations else centres}
    ours = starts(cropping(stardist(patch, normalize=False, centres="centres")), sample, 600)
    assert_same_distribution(ours, their_starts(label, patch, 600))


def test_by_default_patches_hold_an_object_as_often_as_theirs_but_prefer_large_ones():
    label, patch, count = sparse_label((40, 48)), (12, 12), 1000
    ours = starts(cropping(stardist(patch, normalize=False)), {"image": label, "label": label}, count)
    assert np.min(ours) == 0
    assert np.max(ours, 0).tolist() == [28, 36]
    ours, theirs = (
        [label[y : y + 12, x : x + 12].max() for y, x in each] for each in (ours, their_starts(label, patch, count))
    )
    assert_same_frequencies(np.greater(ours, 0), np.greater(theirs, 0))
    assert_chance(ours.count(1), 0.9 * 4 / 104 + 0.1 * 20 / (29 * 37), count)


def test_by_default_patches_touch_the_edge_more_often_than_theirs():
    label = np.ones((64, 64), np.uint8)
    ours = starts(cropping(stardist((32, 32), normalize=False)), {"image": label, "label": label}, 400)
    assert_chance(sum(y in (0, 32) for y, _ in ours), 0.9 * 33 / 64 + 0.1 * 2 / 33, 400)
    assert_chance(sum(y in (0, 32) for y, _ in their_starts(label, (32, 32), 400)), 2 / 33, 400)


def test_an_empty_or_small_image_and_ids_to_ignore_are_kept(server):
    label = np.full((6, 9), -1, np.int32)
    result = stardist((12, 12))({"image": np.arange(54).reshape(6, 9), "label": label}, key=0)
    assert result["image"].shape == (12, 12)
    assert result["label"].sum() == -54


@pytest.mark.parametrize(("axes", "shape"), [("YX", (20, 20)), ("CYX", (2, 20, 20))])
def test_other_axes(server, rng, axes, shape):
    sample = {"image": rng.random(shape), "label": np.ones((20, 20), np.uint8)}
    assert stardist((8, 8), axes=axes)(sample)["image"].shape == (*shape[:-2], 8, 8)
