"""Pad, and crops along T, against NumPy."""

import pickle

import numpy as np
import pytest
import torch
import zarr

import augd

MODES = {"constant": "constant", "nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}
MOVIE = np.random.default_rng(0).random((9, 2, 12, 14), np.float32)


@pytest.mark.parametrize("border", MODES)
@pytest.mark.parametrize(
    ("pad", "margins"),
    [
        (augd.Pad(15), (0, (1, 2), (0, 1))),
        (augd.Pad((3, 17)), (0, 0, (1, 2))),
        (augd.Pad(multiple=4), (0, 0, 1)),
        (augd.Pad({"Y": 13}, {"Y": 8, "T": 4}), ((1, 2), 2, 0)),
        (augd.Pad(5), (0, 0, 0)),
    ],
)
def test_pad_is_numpys_needs_no_server_and_is_undone(border, pad, margins):
    frames, *spatial = (np.broadcast_to(margin, 2) for margin in margins)
    draw = augd.Pipeline([pad], axes="TCYX", border=border).draw(MOVIE)
    np.testing.assert_array_equal(padded := draw(MOVIE), np.pad(MOVIE, [frames, (0, 0), *spatial], MODES[border]))
    np.testing.assert_array_equal(draw.invert(padded), MOVIE)
    np.testing.assert_array_equal(
        augd.Pipeline([augd.CenterCrop({"T": 9, "Y": 12, "X": 14})], axes="TCYX")(padded), MOVIE
    )


def test_padding_after_a_crop_is_fill_and_not_the_data_around_it():
    aug = augd.Pipeline([augd.Crop(2, 4), augd.Pad(8)], axes="YX", targets=augd.Image(fill=-1))
    np.testing.assert_array_equal(aug(MOVIE[0, 0]), np.pad(MOVIE[0, 0, 2:6, 2:6], 2, constant_values=-1))


@pytest.mark.parametrize("hold", [np.asarray, torch.from_numpy, zarr.array])
def test_all_entries_keep_the_same_frames_and_tracks_follow(hold):
    targets = {"last": augd.Image(axes="YXT"), "tracks": augd.Points(axes="XTY")}
    sample = {"image": hold(MOVIE), "label": MOVIE[0, 0], "last": hold(MOVIE[:, 0].transpose(1, 2, 0))}
    aug, firsts = augd.Pipeline([augd.RandomCrop({"T": 4, "Y": 5})], axes="TCYX", targets=targets), set()
    for key in range(40):
        result = aug(sample | {"tracks": np.array([[0, 0, 0, 7]])}, key=key)
        x, t, y, carried = (-result["tracks"][0]).astype(int)
        assert (x, carried) == (0, -7)
        np.testing.assert_array_equal(result["image"], MOVIE[t : t + 4, :, y : y + 5])
        np.testing.assert_array_equal(result["last"], MOVIE[t : t + 4, 0, y : y + 5].transpose(1, 2, 0))
        np.testing.assert_array_equal(result["label"], MOVIE[0, 0, y : y + 5])
        firsts.add(t)
    assert firsts == set(range(6))


@pytest.mark.parametrize("name", ["label", "where", "tracks"])
def test_the_frames_are_centred_on_the_foreground_too(name):
    label = np.zeros((9, 12, 14), np.uint8)
    label[6, 5, 8] = 1
    sample = {"label": label, "where": augd.locations(label), "tracks": [[6, 5, 8]]}
    crop = augd.RandomCrop({"T": 3, "Y": 3, "X": 3}, name)
    result = augd.Pipeline([crop], axes="TYX", targets={"tracks": augd.Points(axes="TYX")})(sample)
    assert np.argwhere(result["label"]).tolist() == result["tracks"].tolist() == [[1, 1, 1]]


def test_steps_before_the_cut_see_every_frame_and_those_after_it_only_the_kept(server):
    cut, normalise = augd.Crop({"T": 2}, {"T": 3}), augd.Normalize()
    for steps, seen in (([normalise, cut], MOVIE), ([cut, normalise], MOVIE[2:5])):
        result = augd.Pipeline([*steps, augd.Brightness((2, 2), per="T")], axes="TCYX")(MOVIE)
        np.testing.assert_allclose(result, 2 * (MOVIE[2:5] - seen.mean()) / seen.std(), atol=1e-5)


def test_a_cut_does_not_end_a_run_and_replays_and_inverts(server):
    steps = [augd.Shift({"X": 0.5}), augd.Crop({"T": -1}, {"T": 4}), augd.Shift({"X": -0.5})]
    draw = pickle.loads(pickle.dumps(augd.Pipeline(steps, axes="TCYX").draw(MOVIE)))
    np.testing.assert_array_equal(draw(MOVIE), np.concatenate([0 * MOVIE[:1], MOVIE[:3]]))
    restored = draw.invert(draw(MOVIE), augd.Image(fill=np.nan))
    np.testing.assert_array_equal(restored, np.concatenate([MOVIE[:3], np.nan * MOVIE[3:]]))
    with pytest.raises(augd.InvalidInput, match="has 8 frames, but this draw is for 9"):
        draw(MOVIE[1:])


@pytest.mark.parametrize(
    ("sample", "complaint"),
    [(MOVIE[0, 0], "no array has a T axis"), ({"image": MOVIE, "label": MOVIE[1:]}, "has 9, .* has 8")],
)
def test_naming_t_needs_one_number_of_frames(sample, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        augd.Pipeline([augd.CenterCrop({"T": 2})], axes="TCYX")(sample)


@pytest.mark.parametrize("border", MODES)
def test_new_frames_of_a_lazy_array_read_only_the_patch(border):
    class Counting:
        shape, dtype, read = MOVIE.shape, MOVIE.dtype, 0

        def __getitem__(self, window):
            self.read += MOVIE[window].size
            return MOVIE[window]

    aug = augd.Pipeline([augd.Crop({"T": -2, "Y": 1, "X": 1}, {"T": 4, "Y": 3, "X": 3})], axes="TCYX", border=border)
    expected = np.pad(MOVIE, [(2, 0), (0, 0), (0, 0), (0, 0)], MODES[border])[:4, :, 1:4, 1:4]
    np.testing.assert_array_equal(aug(lazy := Counting()), expected)
    assert lazy.read <= expected.size


def test_new_frames_are_fill_whatever_was_relabelled_before():
    aug = augd.Pipeline([augd.Relabel({0: 5}), augd.Pad({"T": 3})], axes="TYX")
    assert aug({"label": np.zeros((1, 1, 1), np.uint8)})["label"].ravel().tolist() == [0, 5, 0]


def test_white_is_still_that_of_the_first_dtype_after_a_cut(server):
    video = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 8), np.uint8)
    steps = [augd.Blur(1), augd.Crop({"T": 2}, {"T": 3})]
    by_dtype, given = (augd.Pipeline([*steps, augd.Stain(0.2, 0.2, white=white)], axes="TCYX") for white in (None, 255))
    np.testing.assert_array_equal(by_dtype(video, key=0), given(video, key=0))


@pytest.mark.parametrize("name", ["label", "tracks"])
def test_a_centre_is_never_in_a_frame_that_was_added_or_cut(name):
    label = np.zeros((4, 12, 14), np.uint8)
    label[0, 5, 8] = label[3, 2, 2] = 1
    steps = [augd.Crop({"T": -6}, {"T": 8}), augd.RandomCrop({"T": 1, "Y": 3, "X": 3}, name)]
    aug = augd.Pipeline(steps, axes="TYX", targets={"tracks": augd.Points(axes="TYX")})
    for key in range(20):
        assert aug({"label": label, "tracks": np.argwhere(label)}, key=key)["label"][0, 1, 1] == 1


@pytest.mark.parametrize("guide", [augd.locations, np.asarray])
def test_a_guide_with_other_frames_is_refused(guide):
    label = np.ones((9, 12, 14), np.uint8)
    aug = augd.Pipeline([augd.RandomCrop({"T": 2}, "where")], axes="TYX", targets={"where": augd.Keep()})
    with pytest.raises(augd.InvalidInput, match="has 9 frames, but the sample has 4"):
        aug({"label": label[:4], "where": guide(label)})


@pytest.mark.parametrize("fill", [2, 3, 7])
@pytest.mark.parametrize("order", [1, -1])
def test_new_frames_hold_the_fill_even_if_it_is_a_swapped_id(fill, order):
    ids = (MOVIE * 4).astype(np.uint8)
    steps, label = [augd.Pad({"T": 11, "X": 16}), augd.Flip("X", p=1)][::order], augd.Label(fill, swap=[(2, 3)])
    draw = augd.Pipeline(steps, axes="TCYX", targets=label).draw(ids)
    swapped = np.array([0, 1, 3, 2])[ids[..., ::-1]]
    np.testing.assert_array_equal(draw(ids), np.pad(swapped, [(1, 1), (0, 0), (0, 0), (1, 1)], constant_values=fill))
    np.testing.assert_array_equal(draw.invert(draw(ids)), ids)


def test_frames_that_a_crop_lost_come_back_as_the_fill_even_if_it_is_a_swapped_id():
    ids, label = np.ones((4, 3, 3), np.uint8), augd.Label(2, swap=[(2, 3)])
    draw = augd.Pipeline([augd.Flip("X", p=1), augd.CenterCrop({"T": 2})], axes="TYX", targets=label).draw(ids)
    assert draw.invert(draw(ids))[:, 0, 0].tolist() == [2, 1, 1, 2]


def test_what_may_have_an_item_for_each_frame_is_warned_of_and_a_flow_is_refused():
    film, targets = np.zeros((6, 8, 8), np.float32), {"tracks": augd.Points(), "box": augd.Boxes()}
    aug = augd.Pipeline([augd.Flip("T", p=1)], axes="TYX", targets=targets)
    for name, value in {"tracks": np.ones((6, 4, 2)), "box": np.ones((6, 4)), "mask": list(film)}.items():
        with pytest.warns(augd.AugdWarning, match=f"{name}.. has as many"):
            aug({"image": film, name: value})
    with pytest.raises(augd.InvalidInput, match="reversing time"):
        augd.Pipeline([augd.Flip("T")], axes="TYX", targets={"flow": augd.Vectors("CYX")})


def test_timestamps_follow_their_frames():
    times = np.arange(9).astype("datetime64[s]")
    aug = augd.Pipeline([augd.Flip("T", p=1)], axes="TCYX", targets={"times": augd.Label(axes="T")})
    np.testing.assert_array_equal(aug({"image": MOVIE, "times": times})["times"], times[::-1], strict=True)


@pytest.mark.usefixtures("server")
def test_only_the_clip_of_a_long_film_is_read_and_windowed():
    class Film:
        shape, dtype, voxels_read = (30_000, 512, 512, 3), np.dtype("uint16"), 0

        def __getitem__(self, window):
            part = np.broadcast_to(np.uint16(250), self.shape)[window]
            self.voxels_read += part.size
            return part

    aug = augd.Pipeline([augd.Window(0, 1000), augd.RandomCrop({"T": 8, "Y": 32, "X": 32})], axes="TYXC")
    np.testing.assert_allclose(aug(film := Film()), np.full((8, 32, 32, 3), 0.25), atol=1e-6)
    assert film.voxels_read < 2 * 8 * 32 * 32 * 3
    with pytest.raises(augd.LimitExceeded, match="crop along T first"):
        augd.Pipeline([augd.RandomCrop(2)], axes="TYXC")(film)
