"""What holds for every recipe."""

import pickle

import numpy as np
import pytest

import augd
from augd.recipes import cellpose, nnunet, nnunet_da5, stardist

RECIPES = [nnunet, nnunet_da5, stardist, cellpose]
CASES = [(recipe, (16, 16)) for recipe in RECIPES] + [(recipe, (5, 16, 16)) for recipe in RECIPES[:3]]


def make_sample(pipeline, rng):
    shape = (7, 24, 27)[1 - len(pipeline.axes) :]
    image = np.moveaxis(rng.integers(0, 4000, (2, *shape), np.uint16), 0, pipeline.axes.index("C"))
    sample = {"image": image, "label": rng.integers(0, 3, shape, np.uint8) * 7}
    if "flows" in pipeline.targets:
        sample |= {"flows": rng.normal(size=(2, *shape)).astype(np.float32), "cellprob": sample["label"] > 0}
    return sample


@pytest.mark.filterwarnings("error::augd.AugdWarning")
@pytest.mark.parametrize(("recipe", "patch"), CASES)
def test_it_gives_patches_without_a_warning_and_survives_pickling_and_a_file(server, tmp_path, rng, recipe, patch):
    pipeline = recipe(np.array(patch), seed=3)
    sample = make_sample(pipeline, rng)
    wanted = pipeline.batch([sample] * 40, keys=range(40))
    for result in wanted:
        assert (result["label"].shape, result["label"].dtype) == (patch, np.uint8)
        assert (result["image"].size, result["image"].dtype) == (2 * np.prod(patch), np.float32)
        assert np.isfinite(result["image"]).all()
        assert set(np.unique(result["label"])) <= {0, 7, 14}
    pipeline.save(tmp_path / "recipe.json")
    for copy in (pickle.loads(pickle.dumps(pipeline)), augd.Pipeline.load(tmp_path / "recipe.json")):
        assert copy == pipeline
        np.testing.assert_equal(copy.batch([sample] * 40, keys=range(40)), wanted)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("patch", [(1, 1), (2, 5)])
def test_tiny_patches_work(server, rng, recipe, patch):
    pipeline = recipe(patch)
    for result in pipeline.batch([make_sample(pipeline, rng)] * 40, keys=range(40)):
        assert result["label"].shape == patch
        assert np.isfinite(result["image"]).all()


@pytest.mark.parametrize("recipe", [nnunet, nnunet_da5])
@pytest.mark.parametrize(("degrees", "low", "high"), [(10, -10, 10), ((5, 50), 5, 50), (np.array([-9.0, 0]), -9, 0)])
def test_degrees_set_every_planes_range(recipe, degrees, low, high):
    pipeline, sample = (
        recipe((4, 4, 4), degrees=degrees),
        {"image": np.ones((1, 4, 4, 4)), "label": np.ones((4,) * 3, int)},
    )
    notes = [note for key in range(300) for note in pipeline.draw(sample, key=key)._data.notes]
    for plane in ("ZY", "ZX", "YX"):
        angles = [values[plane] for name, values in notes if name == "Rotate" and plane in values]
        assert low <= min(angles) < low + (high - low) / 5 < high - (high - low) / 5 < max(angles) <= high


@pytest.mark.parametrize(
    ("recipes", "name", "values"),
    [
        (RECIPES, "patch_size", [64, (64,), (1, 2, 3, 4), (0, 8), (8.5, 8), "YX"]),
        (RECIPES, "timeout", [0]),
        ([nnunet, nnunet_da5], "degrees", [-1, (3, 2), (1, 2, 3), "30", True, np.nan, (0, np.inf), {"Z": 3}, 1j]),
        ([nnunet_da5], "masked_channels", [0, [True, False]]),
        ([nnunet_da5], "mirror_axes", [(0, 1)]),
        ([nnunet_da5], "in_plane_only", ["no"]),
        ([stardist, cellpose], "normalize", ["no", None, (1, 99)]),
        ([stardist], "p_foreground", [-0.1, 90, None]),
        ([stardist], "centres", [np.ones((8, 8), bool), [1, 2]]),
        ([cellpose], "patch_size", [(8, 8, 8)]),
        ([cellpose], "scale_range", [-0.1, 2, (0.5, 1.5), None]),
        ([cellpose], "rescale", [1.5, np.ones(3)]),
    ],
)
def test_bad_arguments_fail_at_once(recipes, name, values):
    for recipe in recipes:
        for value in values:
            with pytest.raises(augd.InvalidInput, match=f"{name} must"):
                recipe(**{"patch_size": (8, 8), name: value})
