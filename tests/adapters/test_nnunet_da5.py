"""The DA5 recipe beside the transforms that nnU-Net's own trainer builds."""

import collections
import copy
import dataclasses
import functools
import itertools
import types

import numpy as np
import pytest
import torch
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5 import nnUNetTrainerDA5
from scipy import ndimage

import augd
from augd._drawing.builder import DrawBuilder
from augd.recipes import nnunet_da5
from tests.support.comparing import assert_chance, assert_same_distribution, assert_same_frequencies, seeded

PATCH, DRAWS = (60, 90, 120), 3000
# The library's name for each of our steps.
THEIRS = {
    "Rot90": "Rot90",
    "Transpose": "TransposeAxes",
    "Median": "MedianFilter",
    "Blur": "GaussianBlur",
    "Noise": "GaussianNoise",
    "Brightness": "BrightnessAdditive",
    "Contrast": "Contrast",
    "LowResolution": "SimulateLowResolution",
    "Gamma": "Gamma",
    "Flip": "Mirror",
    "Cutout": "BlankRectangle",
    "BrightnessGradient": "BrightnessGradientAdditive",
    "LocalGamma": "LocalGamma",
    "Sharpen": "Sharpening",
}


def their_recipe(patch, masks=None):
    trainer = types.SimpleNamespace(configuration_manager=types.SimpleNamespace(patch_size=patch), print_to_log_file=id)
    angles, in_plane, _, mirrored = nnUNetTrainerDA5.configure_rotation_dummyDA_mirroring_and_inital_patch_size(trainer)
    return nnUNetTrainerDA5.get_training_transforms(patch, angles, None, mirrored, in_plane, masks)


def leaves(transform, chance=1):
    """Their steps in order, each with the chance that it is reached."""
    if hasattr(transform, "apply_probability"):
        return leaves(transform.transform, chance * transform.apply_probability)
    if choices := getattr(transform, "list_of_transforms", None):
        return [leaf for choice in choices for leaf in leaves(choice, chance / len(choices))]
    if steps := getattr(transform, "transforms", None):
        return [leaf for step in steps for leaf in leaves(step, chance)]
    return [(transform, chance)]


def kind(step):
    return type(step).__name__.removesuffix("Transform")


def their_step(patch, name):
    return next(step for step, _ in leaves(their_recipe(patch)) if kind(step) == name)


def make_sample(shape, channels=2):
    rng = np.random.default_rng(0)
    image = ndimage.gaussian_filter(rng.normal(size=(channels, *shape)), (0, *[1] * len(shape)))
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    label = np.array([-1, 0, 2, 5], np.int16)[np.digitize(blobs, np.quantile(blobs, [0.2, 0.5, 0.8]))]
    return {"image": (image / image.std()).astype(np.float32), "label": label[None]}


def as_tensors(sample):
    return {"image": torch.tensor(sample["image"]), "segmentation": torch.tensor(sample["label"])}


def fired(pipeline, sample, key):
    """The steps of one draw and their values. A draw's own notes name only the class."""
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DrawBuilder, "note", lambda _, step, **values: found.append((step, values)))
        pipeline.draw(sample, key=key)
    return found


def in_turn(values):
    remaining = iter(values)
    return lambda *args, **kwargs: next(remaining)


def kernel(step, row, shape):
    step = copy.copy(step)
    step.loc, step.scale = in_turn(np.divide(row["centre"], shape)), in_turn(row["sigma"])
    return step._generate_kernel(shape)


def their_parameters(step, ours, values, shape):
    """What their step would have drawn in place of ours."""
    rows, spatial = values.get("per_C", []), "ZYX"[-len(shape) :]
    chosen = [channel for channel, row in enumerate(rows) if row]
    flags = {"apply_channel": list(map(bool, rows))}
    indices = {"apply_to_channel": torch.tensor(chosen)}
    match type(ours):
        case augd.Rot90:
            plane = [1 + spatial.index(axis) for axis in values["axes"]]
            return {"num_rot_per_combination": [values["k"]], "axis_combinations": [plane]}
        case augd.Transpose:
            return {"axis_order": [0, *(1 + spatial.index(axis) for axis in values["order"])]}
        case augd.Flip:
            return {"axes": [spatial.index(axis) for axis in values["axes"]]}
        case augd.Median:
            return flags | {"filter_sizes": [ours.size] * len(rows)}
        case augd.Brightness:
            return indices | {"shift": torch.tensor([row["offset"] if row else 0.0 for row in rows])}
        case augd.Contrast:
            return indices | {"multipliers": torch.tensor([rows[channel]["factor"] for channel in chosen])}
        case augd.LowResolution:
            return indices | {
                "scales": torch.tensor([rows[channel]["size"] for channel in chosen]) / torch.tensor(shape)
            }
        case augd.Gamma:
            step = copy.copy(step)
            step.gamma = in_turn(row["gamma"] for row in rows)
            return step.get_parameters(image=torch.zeros(len(rows), 1))
        case augd.Cutout:
            boxes = [[(start, np.add(start, ours.size)) for start in row["starts"]] if row else [] for row in rows]
            return flags | {"rectangles": boxes}
        case augd.BrightnessGradient:
            return {"kernels": [row and row["amount"] * kernel(step, row, shape) for row in rows]}
        case augd.LocalGamma:
            gammas = [row and row["gamma"] for row in rows]
            return {"kernels": [row and kernel(step, row, shape) for row in rows], "gammas": gammas}
        case augd.Sharpen:
            strengths = [row and row["amount"] / ours.amount[1] for row in rows]
            return flags | {"strengths": strengths, "clamp_intensities": [False] * len(rows)}


def warp_as_drawn(step, drawn, data):
    """Their spatial step gives the map that reads, by the axis that is turned about."""
    step, spatial = copy.copy(step), "ZYX"[-len(step.patch_size) :]
    angles = {plane: angle for ours, values in drawn if kind(ours) == "Rotate" for plane, angle in values.items()}
    factors = next((values for ours, values in drawn if kind(ours) == "Scale"), None)
    planes = [("YX", -1), ("ZX", 1), ("ZY", -1)] if len(spatial) == 3 else [("YX", -1)] * 2
    step.p_rotation, step.p_rot_per_axis, step.p_scaling = bool(angles), 1, bool(factors)
    step.rotation = in_turn(sign * np.radians(angles.get(plane, 0)) for plane, sign in planes)
    step.scaling = in_turn(1 / factors[axis] for axis in spatial)
    return step(**data)


def replay(recipe, drawn, sample, patch):
    """Their steps in their order, with our values. Their boxes are set to hold 0, as ours do."""
    data, left = as_tensors(sample), [(ours, values) for ours, values in drawn if kind(ours) in THEIRS]
    for step, _ in leaves(recipe):
        if kind(step) == "Spatial":
            data = warp_as_drawn(step, drawn, data)
        elif kind(step) not in THEIRS.values():
            data = step(**data)
        elif left and THEIRS[kind(left[0][0])] == kind(step):
            if kind(step) == "Contrast" and step.preserve_range != left[0][0].keep_range:
                continue
            step.color_fn = lambda box: 0
            data = step.apply(data, **their_parameters(step, *left.pop(0), patch))
    assert not left
    return {"image": data["image"].numpy(), "label": data["segmentation"].numpy()}


@pytest.mark.parametrize("patch", [(48, 48), (24, 24, 30)])
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("Median", 0),
        ("Brightness", 1e-6),
        ("Contrast", 1e-5),
        ("LowResolution", 1e-4),
        ("Gamma", 1e-4),
        ("Sharpen", 0.005),
        ("BrightnessGradient", 0.02),
        ("LocalGamma", 0.02),
    ],
)
def test_a_step_gives_their_values(server, patch, name, tolerance):
    sample = make_sample(patch)
    sample["label"][:] = 0
    steps = [leaf for step in nnunet_da5(patch).transforms for leaf in step._leaves() if kind(leaf) == name]
    for key, step in enumerate(itertools.islice(itertools.cycle(steps), 6)):
        pipeline = augd.Pipeline([dataclasses.replace(step, p=1, p_channel=1)], axes="C" + "ZYX"[-len(patch) :])
        wanted = replay(their_recipe(patch), fired(pipeline, sample, key), sample, patch)["image"]
        assert np.abs(wanted - sample["image"]).max() > 2 * tolerance
        np.testing.assert_allclose(pipeline(sample, key=key)["image"], wanted, rtol=0, atol=tolerance)


def rounds_down(n, small):
    """Whether torch, going from n voxels to `small`, takes the lower voxel for a point that is exactly between two."""
    taken = torch.nn.functional.interpolate(torch.arange(float(n))[None, None], small, mode="nearest-exact")
    return taken.ravel().tolist() != [(2 * index + 1) * n // (2 * small) for index in range(small)]


def test_low_resolution_differs_only_where_torch_rounds_a_tie_down(server):
    ramp, step, differs = np.indices((2, 30), np.float32)[1:], their_step((2, 30), "SimulateLowResolution"), []
    for small in range(8, 31):
        theirs = step.apply({"image": torch.tensor(ramp)}, apply_to_channel=[0], scales=torch.tensor([[1, small / 30]]))
        higher = augd.Pipeline([augd.LowResolution(small / 30, "X")], axes="CYX")(ramp) - theirs["image"].numpy()
        assert -1e-4 < higher.min() <= higher.max() < 1 + 1e-4
        differs.append(higher.max() > 1e-4)
    assert differs == [rounds_down(30, small) for small in range(8, 31)]
    assert any(differs)


@pytest.mark.parametrize(
    ("shape", "patch"), [((50, 46), (40, 40)), ((22, 22, 24), (18, 18, 18)), ((8, 36, 34), (8, 30, 30))]
)
def test_whole_draws_match_their_transforms_in_their_order(server, shape, patch):
    sample, pipeline, seen = make_sample(shape), nnunet_da5(patch, masked_channels=[1]), set()
    recipe = their_recipe(patch, [False, True])
    for key in range(80):
        drawn = fired(pipeline, sample, key)
        names = {kind(step) for step, _ in drawn}
        rows = [row for step, values in drawn if kind(step) == "LowResolution" for row in values["per_C"] if row]
        # test_nnunet.py compares noise and blur.
        if names & {"Noise", "Blur"} or any(rounds_down(*pair) for row in rows for pair in zip(patch, row["size"])):
            continue
        seen |= names
        got, wanted = pipeline(sample, key=key), replay(recipe, drawn, sample, patch)
        assert (got["label"] != wanted["label"]).mean() < 5e-3
        tolerance = 0.1 if names & {"BrightnessGradient", "LocalGamma"} else 0.02 if "Sharpen" in names else 2e-3
        assert (np.abs(got["image"] - wanted["image"]) > tolerance).mean() < 2e-3, drawn
    assert seen >= {"Rotate", "Scale", *THEIRS} - {"Noise", "Blur"}


@functools.cache
def our_draws():
    """For each step, what it drew for one channel."""
    pipeline, sample, drawn = nnunet_da5(PATCH), make_sample((2, 2, 2), 1), collections.defaultdict(list)
    for key in range(DRAWS):
        for step, values in fired(pipeline, sample, key):
            drawn[kind(step)].append({"step": step} | values.get("per_C", [values])[0])
    return drawn


def their_draws(name, count=600):
    step, image = their_step(PATCH, THEIRS[name]), torch.zeros(1, 1, 1, 1).expand(1, *PATCH)
    step.p_per_channel = 1
    with seeded():
        return [step.get_parameters(image=image) for _ in range(count)]


def test_steps_fire_as_often_as_theirs():
    chances = collections.defaultdict(list)
    for step, chance in leaves(their_recipe(PATCH)):
        chances[kind(step)].append(chance * getattr(step, "p_per_channel", 1))
    for name in THEIRS.keys() - {"Rot90", "Transpose", "Flip"}:
        each = chances[THEIRS[name]]
        assert_chance(len(our_draws()[name]), np.mean(each), DRAWS * len(each))
    contrasts = our_draws()["Contrast"]
    assert_chance(sum(row["step"].keep_range for row in contrasts), 0.5, len(contrasts))


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("Median", lambda row: row["size"][0], lambda drawn: drawn["filter_sizes"]),
        ("Blur", lambda row: [row["Z"], row["X"] - row["Z"]], lambda drawn: np.diff([0, *drawn["sigmas"][0][::2]])),
        ("Noise", lambda row: row["sigma"], lambda drawn: drawn["sigmas"]),
        ("Brightness", lambda row: row["offset"], lambda drawn: drawn["shift"].item()),
        ("Contrast", lambda row: row["factor"], lambda drawn: drawn["multipliers"].item()),
        ("LowResolution", lambda row: row["size"], lambda drawn: (drawn["scales"][0].numpy() * PATCH).round()),
        ("Gamma", lambda row: row["gamma"], lambda drawn: drawn["gamma"].item()),
        ("Cutout", lambda row: len(row["starts"]), lambda drawn: len(drawn["rectangles"][0])),
        ("Sharpen", lambda row: row["amount"] / row["step"].amount[1], lambda drawn: drawn["strengths"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_are_drawn_as_theirs(name, ours, theirs):
    assert_same_distribution(list(map(ours, our_draws()[name])), list(map(theirs, their_draws(name))))


@pytest.mark.parametrize(
    ("name", "value", "draw"),
    [
        ("BrightnessGradient", "amount", lambda step: step.max_strength(None, None)),
        ("LocalGamma", "gamma", lambda step: step.gamma()),
    ],
)
def test_local_steps_are_drawn_as_theirs(name, value, draw):
    step = their_step(PATCH, THEIRS[name])
    with seeded():
        theirs = [
            [draw(step), *(step.scale(PATCH, axis) for axis in range(3)), *np.random.uniform(*step.loc, 3) * PATCH]
            for _ in range(1000)
        ]
    assert_same_distribution([[row[value], *row["sigma"], *row["centre"]] for row in our_draws()[name]], theirs)


def test_our_boxes_have_their_mean_size_but_hold_zero_and_not_their_mean(server):
    theirs = [np.subtract(*box[::-1]) for drawn in their_draws("Cutout") for box in drawn["rectangles"][0]]
    ours = [row["step"].size for row in our_draws()["Cutout"]]
    np.testing.assert_allclose(np.mean(ours, 0), np.mean(theirs, 0), rtol=0.05)
    assert np.prod(ours, 1).mean() == pytest.approx(np.prod(theirs, 1).mean(), rel=0.1)

    sevens, step = np.full((8, *PATCH), 7, np.float32), their_step(PATCH, "BlankRectangle")
    step.p_per_channel = 1
    assert (step(image=torch.tensor(sevens))["image"] == 7).all()
    assert augd.Pipeline([our_draws()["Cutout"][0]["step"]], axes="CZYX")(sevens, key=0).min() == 0


def test_the_brightness_offset_is_nearly_normal():
    (choice,) = (step for step in nnunet_da5(PATCH).transforms if kind(next(step._leaves())) == "Brightness")
    offsets = np.concatenate([np.linspace(*step.offset, 2000) for step in choice.transforms])
    theirs = their_step(PATCH, "BrightnessAdditive")
    assert offsets.std() == pytest.approx(theirs.sigma, rel=0.01)
    shares = torch.distributions.Normal(theirs.mu, theirs.sigma).cdf(torch.tensor(np.sort(offsets)))
    np.testing.assert_allclose(shares, np.linspace(0, 1, len(offsets)), atol=0.01)


@pytest.mark.parametrize("patch", [(8, 8), (6, 12), (6, 7, 8), (2, 8, 8)])
def test_warps_are_drawn_as_theirs(patch):
    step, recipe = their_step(patch, "Spatial"), nnunet_da5(patch)
    pipeline, ndim = augd.Pipeline(recipe.transforms[:2], axes=recipe.axes), len(step.patch_size)
    with seeded():
        theirs = [step.get_parameters(image=torch.zeros(1, *step.patch_size))["affine"] for _ in range(1500)]
    image = np.zeros(patch)
    ours = np.linalg.inv([pipeline.draw(image, key=key).matrix[:-1, :-1] for key in range(1500)])
    assert_same_distribution(ours[:, -ndim:, -ndim:], [np.eye(ndim) if each is None else each for each in theirs])
    assert ndim == len(patch) or np.allclose(ours[:, 0], [1, 0, 0])


@pytest.mark.parametrize("patch", [(2, 2), (2, 3), (2, 2, 2), (2, 3, 2), (2, 3, 4)])
def test_whole_voxel_moves_are_as_frequent_as_theirs(patch):
    image, recipe = np.arange(np.prod(patch), dtype=np.float32).reshape(1, *patch), nnunet_da5(patch, mirror_axes="")
    turning = [step for step in recipe.transforms if kind(next(step._leaves())) in ("Rot90", "Transpose")]
    pipeline, theirs = augd.Pipeline(turning, axes=recipe.axes), their_recipe(patch)
    theirs.transforms = [step for step in theirs.transforms if kind(leaves(step)[0][0]) in ("Rot90", "TransposeAxes")]
    with seeded():
        wanted = [theirs(image=torch.tensor(image))["image"].numpy().tobytes() for _ in range(1500)]
    assert_same_frequencies([pipeline(image, key=key).tobytes() for key in range(1500)], wanted)


def test_results_have_their_statistics(server):
    def measure(image, label):
        image = np.asarray(image[0])
        detail = np.abs(np.diff(image)).mean()
        return [image.mean(), image.std(), image.min(), image.max(), detail, np.mean(np.asarray(label) == 5)]

    sample, patch = make_sample((48, 48), 1), (32, 32)
    recipe = their_recipe(patch)
    with seeded():
        theirs = [measure(*recipe(**as_tensors(sample)).values()) for _ in range(600)]
    ours = [measure(*result.values()) for result in nnunet_da5(patch).batch([sample] * 600, keys=range(600))]
    assert_same_distribution(np.round(ours, 1), np.round(theirs, 1))


def test_a_sample_makes_at_most_one_round_trip(server):
    sample, pipeline = make_sample((18, 21, 24)), nnunet_da5((16, 16, 16), masked_channels=[0])
    busiest = sorted(range(200), key=lambda key: len(fired(pipeline, sample, key)))[-5:]
    before = server.status()["requests"]
    for key in busiest:
        pipeline(sample, key=key)
    assert server.status()["requests"] == before + len(busiest)
