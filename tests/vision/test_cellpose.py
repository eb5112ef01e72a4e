"""The Cellpose recipe beside Cellpose's own functions, which need torchvision."""

from unittest import mock

import numpy as np
import pytest
from cellpose import transforms
from scipy import ndimage

import augd
from augd.recipes import cellpose
from tests.support.comparing import assert_same_distribution, assert_same_frequencies, seeded


def make_sample(shape):
    """Round cells, whose flows are unit vectors towards their centres and 0 on the background."""
    rng = np.random.default_rng(0)
    seeds = np.zeros(shape, int)
    seeds[tuple(rng.integers(0, shape, (30, 2)).T)] = np.arange(1, 31)
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    label = seeds[tuple(nearest)] * (distance < 7)
    flows = (nearest - np.indices(shape)) / np.maximum(distance, 1) * (label > 0)
    image = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, 1, 1)) + (label > 0)
    image = (image * [[[300]], [[50]]] + 1000).astype(np.uint16)
    return {"image": image, "label": label, "cellprob": label > 0, "flows": flows.astype(np.float32)}


def run_theirs(draw, image, labels, scale_range=0.5, rescale=1):
    """Their function, given the random numbers that amount to our draw."""
    shape, patch, linear = np.array(image.shape[1:]), np.array(draw.shape), draw.matrix[:2, :2]
    scale, flipped = np.linalg.norm(linear[:, 0]), np.linalg.det(linear) < 0
    clockwise = np.degrees(np.arctan2(-linear[1, 0], linear[0, 0]))
    shift = (draw.matrix @ [*(shape - 1) / 2, 1])[:2] - (patch - 1) / 2
    numbers = [
        (scale * rescale - 1) / scale_range + 0.5,
        clockwise / 360 + 0.5,
        float(flipped),
        shift[::-1] / (shape * scale - patch) + 0.5,
    ]
    assert 0 <= numbers[0] <= 1
    with mock.patch.object(np.random, "rand", side_effect=numbers):
        images, labels, _ = transforms.random_rotate_and_resize([image], [labels], scale_range, draw.shape, [rescale])
    return images[0].numpy(), labels[0].numpy()


@pytest.mark.parametrize(
    ("shape", "patch", "options", "enlarged"),
    [
        ((80, 80), (48, 48), {}, 1),
        ((77, 100), (33, 50), {"scale_range": 0.8}, 1),
        ((60, 72), (48, 48), {"rescale": True, "spacing": "spacing"}, 1.5),
    ],
)
def test_a_draw_gives_their_image_probability_and_flows(server, shape, patch, options, enlarged):
    sample, pipeline = make_sample(shape) | {"spacing": enlarged}, cellpose(patch, **options)
    normalised = transforms.normalize_img(sample["image"].astype(np.float32), axis=0)
    labels = np.concatenate([sample["cellprob"][None], sample["flows"]])
    for key in range(20):
        draw = pipeline.draw(sample, key=key)
        got, wanted = draw(sample), run_theirs(draw, normalised, labels, options.get("scale_range", 0.5), 1 / enlarged)
        read = np.tensordot(np.linalg.inv(draw.matrix), [*np.indices(patch), np.ones(patch)], 1)[:2]
        beyond = np.maximum(-read, read - np.reshape(shape, (2, 1, 1)) + 1).max(0)
        clear = (beyond < 0) | (beyond > 1)
        assert (beyond < 0).mean() > 0.7
        np.testing.assert_allclose(got["image"][:, clear], wanted[0][:, clear], atol=1e-4)
        np.testing.assert_allclose(got["cellprob"][clear], wanted[1][0, clear], atol=1e-4)
        np.testing.assert_allclose(got["flows"][:, clear], wanted[1][1:, clear], atol=1e-4)
        ids = ndimage.map_coordinates(sample["label"], read, order=0, mode="grid-constant")
        assert (got["label"] != ids).mean() < 5e-3


def test_their_edge_fades_with_the_square_of_ours(server):
    image, pipeline = np.ones((1, 70, 70), np.float32), cellpose((48, 48), normalize=False)
    draws = [pipeline.draw({"image": image}, key=key) for key in range(10)]
    ours = np.array([draw({"image": image})["image"] for draw in draws])
    assert ((ours > 0.3) & (ours < 0.7)).any()
    np.testing.assert_allclose(ours**2, [run_theirs(draw, image, image.repeat(3, 0))[0] for draw in draws], atol=1e-4)


def their_draws(shape, patch, count):
    """Angle, scale, mirroring, shift (X, Y) and the share of fill."""
    drawn, image = [], np.ones((1, *shape), np.float32)
    with (
        seeded(),
        mock.patch.object(transforms.F_t, "hflip", wraps=transforms.F_t.hflip) as flip,
        mock.patch.object(
            transforms.F, "_get_inverse_affine_matrix", wraps=transforms.F._get_inverse_affine_matrix
        ) as warp,
    ):
        for _ in range(count):
            flip.reset_mock()
            result = transforms.random_rotate_and_resize([image], scale_range=0.5, bsize=patch)[0]
            _, angle, shift, scale, _ = warp.call_args.args
            drawn.append([angle, scale, flip.called, *shift, float((result == 0).float().mean())])
    return np.array(drawn).T


def our_draws(shape, patch, count):
    drawn, sample, pipeline = [], {"image": np.ones((1, *shape), np.float32)}, cellpose(patch, normalize=False)
    for key in range(count):
        draw = pipeline.draw(sample, key=key)
        (down, across), centre = draw.matrix[:2, 0], draw.matrix @ [*np.subtract(shape, 1) / 2, 1]
        angle, scale = np.degrees(np.arctan2(-across, down)), np.hypot(down, across)
        shift = (centre[:2] - np.subtract(patch, 1) / 2)[::-1]
        drawn.append([angle, scale, np.linalg.det(draw.matrix) < 0, *shift, np.mean(draw(sample)["image"] == 0)])
    return np.array(drawn).T


def test_draws_are_distributed_as_theirs_but_hold_less_fill(server):
    ours, theirs = our_draws((128, 128), (32, 32), 400), their_draws((128, 128), (32, 32), 400)
    assert_same_distribution(*(np.transpose([each[0], each[1], np.hypot(*each[3:5])]) for each in (ours, theirs)))
    assert_same_frequencies(ours[2], theirs[2])
    assert ours[5].mean() < theirs[5].mean() / 2


def test_their_ranges_for_y_and_x_are_swapped():
    shift_x, shift_y = np.abs(their_draws((200, 20), (32, 32), 30)[3:5])
    assert shift_x.max() > 50
    assert not shift_y.any()


def test_they_centre_a_small_image_and_we_move_it(server):
    assert not their_draws((10, 10), (32, 32), 20)[3:5].any()
    assert 3 < np.abs(our_draws((10, 10), (32, 32), 20)[3:5]).max() < 16


def test_a_nearly_flat_channel_is_rescaled_and_a_flat_one_is_zero_as_theirs(server, rng):
    image = np.stack([rng.uniform(0, 5e-4, (20, 20)), np.full((20, 20), 9)]).astype(np.float32)
    ours = augd.Pipeline(cellpose((8, 8)).transforms[:1], axes="CYX")(image)
    assert not transforms.normalize_img(image.copy(), axis=0).any()
    assert ours[0].max() > 1
    assert not ours[1].any()
