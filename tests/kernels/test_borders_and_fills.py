"""An entry's own border, a fill for each channel, and vectors that keep their length."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import augd
from tests.support import oracle

pytestmark = pytest.mark.usefixtures("each_profile")

SHAPES = [(21, 37), (9, 12, 19)]
FILLS = (255, 7, 100)


def warp_of(shape, rng):
    """A step, and where each output voxel reads."""
    ndim = len(shape)
    back = np.eye(ndim + 1)
    back[:-1] += rng.uniform(-0.3, 0.3, (ndim, ndim + 1)) * [*[1] * ndim, 15]
    positions = np.tensordot(back[:-1, :-1], np.indices(shape), 1) + back[:-1, -1].reshape(-1, *[1] * ndim)
    return augd.Affine(np.linalg.inv(back)), positions


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("border", list(oracle.SCIPY_MODE))
def test_each_entry_has_its_own_border(shape, border, rng):
    step, at = warp_of(shape, rng)
    targets = {
        "image": augd.Image(border=border),
        "label": augd.Label(fill=255, border="constant"),
        "plain": augd.Image(),
    }
    image, label = rng.random(shape, np.float32), rng.integers(0, 9, shape, np.uint8)
    sample = {"image": image, "label": label, "plain": image}
    aug = augd.Pipeline([step], axes="ZYX"[-len(shape) :], targets=targets, border="mirror")
    clear = oracle.clear_of_ties(at)
    for result in (aug(sample), aug(sample), pickle.loads(pickle.dumps(aug.draw(sample)))(sample)):
        assert_allclose(result["image"], oracle.linear(image, at, border), atol=1e-4)
        assert_allclose(result["plain"], oracle.linear(image, at, "mirror"), atol=1e-4)
        assert_array_equal(result["label"][clear], oracle.nearest(label, at, "constant", 255)[clear])


def test_a_kept_plan_is_not_taken_for_another_border_or_fill(rng):
    step, at = warp_of((16, 16), rng)
    image = rng.random((2, 16, 16), np.float32)
    for border, fill in [("reflect", (0, 0)), ("wrap", (0, 0)), ("constant", (1, 2)), ("constant", (2, 1))] * 2:
        aug = augd.Pipeline([step], axes="CYX", targets=augd.Image(fill=fill, border=border))
        expected = [oracle.linear(channel, at, border, own) for channel, own in zip(image, fill)]
        assert_allclose([aug(image), aug(image), *aug.batch([image] * 2)], [expected] * 4, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("first", [[], [augd.Brightness(1)]], ids=["host", "device"])
def test_whole_voxel_moves_pad_by_each_entrys_border_and_fills(shape, first, rng):
    targets = {"image": augd.Image(fill=FILLS), "other": augd.Image(border="reflect"), "label": augd.Label(fill=9)}
    image, label = rng.integers(0, 200, (3, *shape), np.uint8), rng.integers(0, 5, shape, np.uint8)
    margins = [(3, 3)] * len(shape)
    for step in (augd.Pad([n + 6 for n in shape]), augd.Crop(-3, [n + 6 for n in shape])):
        aug = augd.Pipeline([*first, step], axes="C" + "ZYX"[-len(shape) :], targets=targets)
        result = aug({"image": image, "other": image, "label": label})
        assert_array_equal(result["image"], [np.pad(c, 3, constant_values=fill) for c, fill in zip(image, FILLS)])
        assert_array_equal(result["other"], np.pad(image, [(0, 0), *margins], "symmetric"))
        assert_array_equal(result["label"], np.pad(label, 3, constant_values=9))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layout", ["TC{}", "C{}T", "T{}C"])
@pytest.mark.parametrize(("method", "dtype"), [("nearest", "int64"), ("linear", "uint8"), ("cubic", "float32")])
def test_each_channel_has_its_own_fill(shape, layout, method, dtype, rng):
    step, at = warp_of(shape, rng)
    spatial = "ZYX"[-len(shape) :]
    axes, image = layout.format(spatial), rng.integers(0, 256, (2, 3, *shape)).astype(dtype)
    order = [("TC" + spatial).index(axis) for axis in axes]
    expected = [[getattr(oracle, method)(c, at, "constant", fill) for c, fill in zip(frame, FILLS)] for frame in image]
    clear = oracle.clear_of_ties(at)
    for more in ([], [augd.Deform(np.zeros((len(shape), *shape)))]):
        aug = augd.Pipeline([step, *more], axes=axes, targets=augd.Image(method, FILLS))
        result = aug(image.transpose(order)).transpose(np.argsort(order))
        assert result.dtype == dtype
        assert_allclose(result[..., clear], np.array(expected)[..., clear], atol=0.52 if dtype == "uint8" else 0.02)


@pytest.mark.parametrize("steps", [[augd.Crop(2, 8)], [augd.Crop(2, 8), augd.Shift(0.25)]], ids=["moves", "warps"])
def test_an_inverse_fills_each_channel_whatever_the_border(steps):
    image = np.ones((40, 40, 3), np.float32)
    targets = {"image": augd.Image(fill=(5, np.nan, 7)), "label": augd.Label(border="reflect")}
    sample = {"image": image, "label": np.ones((40, 40), np.uint8)}
    draw = augd.Pipeline(steps, axes="YXC", targets=targets).draw(sample)
    restored, unseen = draw.invert(draw(sample)), np.ones((40, 40), bool)
    unseen[2:10, 2:10] = False
    assert_array_equal(restored["image"][unseen], np.broadcast_to([5, np.nan, 7], (unseen.sum(), 3)))
    assert_array_equal(restored["image"][3:9, 3:9], 1)
    assert_array_equal(restored["label"], ~unseen)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_vectors_turn_by_a_matrix_and_keep_their_length(shape, size, rng):
    step, at = warp_of(shape, rng)
    ndim, vectors = len(shape), rng.normal(0, size, (len(shape), *shape)).astype(np.float32)
    vectors[..., :8] = 0
    result = augd.Pipeline([step], axes="C" + "ZYX"[-ndim:], targets=augd.Vectors(stretch=False))(vectors)
    sampled = np.array([oracle.linear(component, at) for component in vectors])
    turned = np.tensordot(np.array(step.matrix)[:ndim, :ndim], sampled, 1)
    assert_allclose(result / size, at_length_of(sampled, turned) / size, atol=1e-3)
    assert not result[:, at[-1] < 6.9].any()


def at_length_of(vectors, turned):
    return turned * np.linalg.norm(vectors, axis=0) / np.maximum(np.linalg.norm(turned, axis=0), 1e-300)


@pytest.mark.parametrize("shape", SHAPES)
def test_vectors_turn_by_a_field_and_keep_their_length(shape, rng):
    ndim, grid = len(shape), np.indices(shape)
    field = np.sin(grid[::-1] / 4 + grid / 7)
    vectors = rng.normal(0, 1, (ndim, *shape)).astype(np.float32)
    targets = {"flow": augd.Vectors(stretch=False), "shift": augd.Vectors()}
    sample, axes = {"flow": vectors, "shift": vectors}, "C" + "ZYX"[-ndim:]
    result = augd.Pipeline([augd.Deform(field)], axes=axes, targets=targets)(sample)
    sampled = np.array([oracle.linear(component, grid + field) for component in vectors])
    jacobians = np.moveaxis(np.array([np.gradient(along) for along in grid + field]), (0, 1), (-2, -1))
    turned = np.moveaxis(np.linalg.solve(jacobians, np.moveaxis(sampled, 0, -1)[..., None])[..., 0], -1, 0)
    assert_allclose(result["shift"], turned, atol=1e-3)
    assert_allclose(result["flow"], at_length_of(sampled, turned), atol=1e-3)

    units = np.ones((ndim, *shape), np.float32) / np.float32(ndim**0.5)
    steps = [augd.Scale((1.2, 2), isotropic=False), augd.Elastic(0.7, grid=3)]
    result = augd.Pipeline(steps, axes=axes, targets=targets, border="nearest")({"flow": units, "shift": units}, key=1)
    assert_allclose(result["flow"], at_length_of(units, result["shift"]), atol=1e-4)


@pytest.mark.parametrize("border", ["reflect", "mirror"])
@pytest.mark.parametrize(
    "steps",
    [
        [augd.Shift({"X": 12, "Y": -30})],
        [augd.Pad(70)],
        [augd.Rotate(30), augd.Scale(0.3)],
        [augd.Elastic(1), augd.Pad(50)],
    ],
    ids=["shifted", "padded", "turned", "elastic"],
)
def test_a_flow_leads_to_the_same_content_in_every_part_of_the_border(steps, border):
    flow = np.float32([0.125, -0.25])[:, None, None] * np.ones((24, 24), np.float32)
    ramps = np.indices((24, 24), np.float32)
    aug = augd.Pipeline(steps, axes="CYX", border=border, targets={"flow": augd.Vectors()})
    result = aug({"image": ramps, "flow": flow}, key=1)
    slopes = np.stack(np.gradient(result["image"], axis=(1, 2)), 1)
    is_far_from_folds = (np.abs(result["image"] - 11.5) < 7).all(axis=0)
    change = (slopes * result["flow"]).sum(axis=1)[:, is_far_from_folds]
    np.testing.assert_allclose(change, np.broadcast_to([[0.125], [-0.25]], change.shape), atol=0.03)


@pytest.mark.parametrize("border", ["reflect", "mirror"])
def test_padded_vectors_are_exact_and_mirrored_as_on_the_device(border, rng):
    flow, steps = rng.normal(size=(2, 5, 7)), [augd.Rot90(1), augd.Pad(24)]
    on_host, on_device = (
        augd.Pipeline([*first, *steps], axes="CYX", border=border, targets=augd.Vectors())(flow)
        for first in ([], [augd.Shift(1e-4), augd.Brightness(p=0)])
    )
    assert set(np.abs(on_host).flat) == set(np.abs(flow).flat)
    np.testing.assert_allclose(on_host, on_device, atol=0.01)
