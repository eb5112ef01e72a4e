"""A draw's coordinates, and transfers between two draws, against SciPy on both profiles."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from tests.support import oracle

pytestmark = pytest.mark.usefixtures("each_profile")

SHAPES = [(60, 71), (30, 34, 41)]
NAN = augd.Image(fill=np.nan)


def pipeline(steps, shape, **options):
    return augd.Pipeline(steps, axes="ZYX"[-len(shape) :], **options)


@pytest.mark.parametrize("shape", SHAPES)
def test_coordinates_are_the_oracles_positions(shape, rng):
    steps = [augd.Resample(1.3), augd.Flip(), augd.RandomCrop(20), augd.Rotate(), augd.Elastic(2)]
    image = rng.random(shape, np.float32)
    draw = pipeline(steps, shape, spacing=(2, 1, 1.5)[-len(shape) :]).draw(image, key=0)
    found = draw.coordinates()
    assert (found.shape, found.dtype) == ((len(shape), *draw.shape), np.float32)
    assert_allclose(found, oracle.source_positions(draw), atol=2e-4)


def test_whole_positions_are_exact_across_runs_and_deep_in_a_slide():
    slide = np.broadcast_to(np.uint8(0), (90_000, 70_000))
    steps = [augd.Crop((80_001, 60_003), (5, 7)), augd.Noise(1), augd.Flip("X", p=1)]
    expected = np.indices((5, 7))[..., ::-1] + np.reshape([80_001, 60_003], (2, 1, 1))
    assert_array_equal(pipeline(steps, slide.shape).draw(slide).coordinates(), expected)
    assert_array_equal(pipeline([], (1, 3)).draw(np.zeros((1, 3))).coordinates(), np.indices((1, 3)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("key", range(3))
def test_a_transfer_gives_what_the_other_view_shows_wherever_both_show_it(shape, key):
    steps = [augd.RandomCrop(26), augd.Flip(), augd.Rotate((-30, 30)), augd.Scale((0.8, 1.2)), augd.Elastic(1)]
    ours, theirs = (pipeline(steps, shape).draw(np.zeros(shape), key=(key, view)) for view in range(2))
    wanted = oracle.source_positions(theirs)
    found = ours.transfer(oracle.source_positions(ours).astype(np.float32), theirs, NAN)
    on_ours = ours(wanted.reshape(len(shape), -1).T, augd.Points()).T.reshape(wanted.shape)
    in_input = np.all([(at >= -0.5) & (at < n - 0.5) for at, n in zip(wanted, shape)], axis=0)
    clearance = np.minimum(on_ours + 0.5, 25.5 - on_ours).min(axis=0)
    is_clear = (np.abs(clearance) > 0.01) & oracle.clear_of_ties(wanted)
    assert_array_equal(np.isfinite(found[0])[is_clear], (in_input & (clearance > 0))[is_clear])
    inner = in_input & (clearance > 0.5)
    assert_allclose(found[:, inner], wanted[:, inner], atol=0.02)


def test_a_transfer_resamples_once(rng):
    image = rng.random((40, 40), np.float32)
    small, turned = (pipeline([step], image.shape).draw(image) for step in (augd.Scale(2), augd.Rotate(20)))
    matrix = small.matrix @ np.linalg.inv(turned.matrix)
    found = small.transfer(image, turned, NAN)
    expected = ndimage.affine_transform(image, matrix, order=1, mode="nearest")
    assert 0.2 < np.isfinite(found).mean() < 0.3
    assert_allclose(found[np.isfinite(found)], expected[np.isfinite(found)], atol=1e-4)


def test_a_transfer_never_makes_the_inputs_grid_and_copies_whole_voxels():
    slide = np.broadcast_to(np.uint8(0), (2**22, 2**22))
    ours, theirs = (
        pipeline([augd.Crop(2**21 + at, 4), *more], (1, 1)).draw(slide)
        for at, more in [(0, []), (1, [augd.Flip("Y", 1)])]
    )
    ids = 2**60 + np.arange(16).reshape(4, 4)
    assert_array_equal(ours.transfer(ids, theirs), np.pad(ids[1:, 1:], (0, 1))[::-1])


@pytest.mark.parametrize("flips", [(0, 1), (1, 0), (1, 1)])
def test_ids_scores_and_landmarks_are_swapped_if_only_one_view_mirrors(flips):
    targets = {
        "label": augd.Label(swap=[(1, 2)]),
        "eyes": augd.Points(swap=[(0, 1)]),
        "scores": augd.Scores(axes="CYX"),
    }
    label = np.array([[1, 0, 0, 2, 2]])
    sample = {"label": label, "eyes": np.array([[0.0, 0], [0, 3]]), "scores": np.eye(3)[label].transpose(2, 0, 1)}
    ours, theirs = (pipeline([augd.Flip("X", p)], (1, 5), targets=targets).draw(sample) for p in flips)
    for key, found in ours.transfer(ours(sample), theirs).items():
        assert_array_equal(found, theirs(sample)[key])


def test_a_transfer_follows_cuts_and_flips_of_time():
    film = np.arange(1.0, 7).reshape(6, 1, 1)
    lists = [augd.Crop({"T": 1}, {"T": 3}), augd.Flip("T", 1)], [augd.Flip("T", 1), augd.Crop({"T": 1}, {"T": 3})]
    ours, theirs = (augd.Pipeline(steps, axes="TYX").draw(film) for steps in lists)
    assert (ours(film).ravel().tolist(), theirs(film).ravel().tolist()) == ([4, 3, 2], [5, 4, 3])
    assert ours.transfer(ours(film), theirs).ravel().tolist() == [0, 4, 3]


def test_what_has_no_answer_is_refused():
    image = np.zeros((4, 4))
    plain, other = (pipeline([], (4, 4)).draw(each) for each in (image, image[1:]))
    unknown = pipeline([augd.Lambda(lambda sample, _: sample)], (4, 4)).draw(image)
    for call, cause in [
        (lambda: plain.transfer(image, other), "the same sample"),
        (lambda: plain.transfer(plain, image), "must be a Draw"),
        (lambda: plain.transfer(image[1:], plain), "transfers from the grid"),
        (lambda: plain.transfer(image, unknown), "Lambda"),
        (unknown.coordinates, "Lambda"),
        (lambda: plain.coordinates(-1), "frame must be"),
    ]:
        with pytest.raises(augd.InvalidInput, match=cause):
            call()


def test_a_transfer_leaves_out_frames_that_the_other_draw_dropped_and_padded():
    film = np.arange(1.0, 7).reshape(6, 1, 1)
    whole, other = (
        augd.Pipeline(steps, axes="TYX").draw(film)
        for steps in ([augd.Flip("T", 1)], [augd.Crop({"T": 2}, {"T": 2}), augd.Pad({"T": 6})])
    )
    assert whole.transfer(whole(film), other).ravel().tolist() == [0, 0, 3, 4, 0, 0]


def test_ids_between_pipelines_of_different_swaps_need_their_own():
    label, swapping = np.array([[1, 0, 2]]), {"label": augd.Label(swap=[(1, 2)])}
    plain = augd.Pipeline([], axes="YX").draw({"label": label})
    mirrored = augd.Pipeline([augd.Flip("X", 1)], axes="YX", targets=swapping).draw({"label": label})
    with pytest.raises(augd.InvalidInput, match="different `swap`s"):
        plain.transfer(label, mirrored, augd.Label())
    assert plain.transfer(label, mirrored, swapping["label"]).tolist() == [[1, 0, 2]]


def test_padding_is_not_blended_into_what_is_transferred():
    image = np.ones((24, 24), np.float32)
    padded, whole = (augd.Pipeline(steps, axes="YX").draw(image) for steps in ([augd.Resize(6), augd.Pad(16)], []))
    assert_allclose([padded.transfer(padded(image), whole), padded.invert(padded(image))], 1, 1e-6)


@pytest.mark.parametrize("size", [(20, 12), (20, 22)])
@pytest.mark.parametrize("between", [[], [augd.Flip(p=1), augd.Rot90(1)], [augd.Pad(24)], [augd.Brightness(1)]])
def test_a_crop_that_pads_a_resized_image_leaves_its_inverse_no_blended_edge(between, size):
    image = np.full((20, 30), 7, np.float32)
    draw = augd.Pipeline([augd.Resize((13, 17)), *between, augd.CenterCrop(size)], axes="YX").draw(image)
    other = augd.Pipeline([augd.Resize((40, 41))], axes="YX").draw(image)
    ids, marks = {"label": draw({"label": np.ones(image.shape, np.uint8)})["label"]}, draw(image)
    np.testing.assert_array_equal(draw.invert(marks), 7 * draw.invert(ids)["label"])
    np.testing.assert_array_equal(draw.transfer(marks, other), 7 * draw.transfer(ids, other)["label"])
    assert draw.invert(marks).all() == (size == (20, 22))


@pytest.mark.parametrize("size", [16, 26, 30, 40, 76])
@pytest.mark.parametrize("last", [[], [augd.Flip(p=1), augd.Rot90(1)], [augd.Brightness(1), augd.Pad(80)]])
def test_a_letterbox_is_inverted_without_its_padding(size, last):
    targets = {"cubic": augd.Image("cubic"), "coarse": augd.Label(zoom=0.5), "fine": augd.Image(zoom=2)}
    aug = augd.Pipeline([augd.Pad(52), augd.Resize(size), *last], axes="YX", targets=targets)
    for height in range(18, 52, 2):
        zooms = {"image": 1, "label": 1, "cubic": 1, "coarse": 0.5, "fine": 2}
        sample = {name: np.ones((int(height * zoom), int(52 * zoom)), np.float32) for name, zoom in zooms.items()}
        draw, other = aug.draw(sample), augd.Pipeline([augd.Resize(34)], axes="YX").draw(sample["image"])
        boxed = draw(sample)
        for result in (draw.invert(boxed), draw.transfer(boxed, other)):
            for name, values in result.items():
                assert_allclose(values, 1, 1e-5, err_msg=f"{name} of {height} rows")


@pytest.mark.parametrize(("width", "side", "size"), [(672, 1024, 224), (480, 640, 300), (3000, 4000, 300)])
@pytest.mark.parametrize("first", ["nothing", "flip", "crop", "resize"])
def test_a_letterbox_whose_edges_are_on_voxels_centres(width, side, size, first):
    steps = {
        "flip": [augd.Flip("X", 1)],
        "crop": [augd.CenterCrop({"X": width})],
        "resize": [augd.Resize({"X": width})],
    }
    sample = dict.fromkeys(["image", "label"], np.ones((2, width + 40 * (first in ("crop", "resize"))), np.float32))
    letterbox = [augd.Pad({"X": side}), augd.Resize({"X": size}), augd.Flip()]
    for key in range(4):
        draw = augd.Pipeline([*steps.get(first, []), *letterbox], axes="YX").draw(sample, key=key)
        boxed = draw(sample)
        for name, values in draw.invert(dict.fromkeys(sample, boxed["label"])).items():
            assert_allclose(values[:, 20:-20] if first == "crop" else values, 1, 1e-5, err_msg=name)
        assert_array_equal(draw.transfer(boxed, draw)["label"], boxed["label"])


def test_the_inverse_of_a_letterbox_interpolates_the_rows_that_show_the_image(rng):
    draw = augd.Pipeline([augd.Pad((50, 50, 50)), augd.Resize(16)], axes="ZYX").draw(np.ones((33, 50, 41)))
    scores = rng.random((16, 16, 16), np.float32)
    shown = np.nonzero(draw({"label": np.ones((33, 50, 41), np.uint8)})["label"])
    first, kept = np.min(shown, 1), scores[tuple(slice(along.min(), along.max() + 1) for along in shown)]
    positions = np.indices((33, 50, 41)).T @ draw.matrix[:3, :3].T + draw.matrix[:3, 3] - first
    assert_allclose(draw.invert(scores), ndimage.map_coordinates(kept, positions.T, order=1, mode="nearest"), atol=1e-5)


@pytest.mark.parametrize("axis", "YX")
@pytest.mark.parametrize(("side", "size"), [(1024, 224), (640, 224), (512, 224), (164, 134), (40, 290), (98, 21)])
def test_an_image_and_its_label_agree_where_a_voxels_centre_is_on_the_edge_of_a_letterbox(axis, side, size):
    lengths = [n for n in range(8, side) if any(2 * size * ((side + end) // 2) % (2 * side) == side for end in (-n, n))]
    assert lengths
    for length, flipped in itertools.product(lengths, [0, 1]):
        ones = np.ones((length, 4) if axis == "Y" else (4, length), np.float32)
        aug = augd.Pipeline([augd.Pad({axis: side}), augd.Resize({axis: size}), augd.Flip(p=flipped)], axes="YX")
        result = aug({"image": ones, "label": ones})
        assert_allclose(result["image"], result["label"], 1e-5, err_msg=f"of {length} voxels")


@pytest.mark.parametrize("resized", [(12, 16), (14, 18)])
def test_padding_that_ends_inside_a_coarse_voxel_can_be_inverted(resized):
    targets = {"image": augd.Image(), "coarse": augd.Label(zoom=0.5)}
    sample = {"image": np.ones((20, 30), np.float32), "coarse": np.ones((10, 15), np.uint8)}
    draw = augd.Pipeline([augd.Resize(resized), augd.CenterCrop((20, 12))], axes="YX", targets=targets).draw(sample)
    restored = draw.invert({"image": np.ones((20, 12), np.float32), "coarse": np.ones((10, 6), np.uint8)})
    assert restored["coarse"][:, 4:11].all()
    assert_allclose(restored["image"][:, 7:23], 1, 1e-6)
