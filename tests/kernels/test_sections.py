"""A draw for each section or frame, and flips of time, against SciPy on both profiles."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from tests.support.steps import drawn

pytestmark = pytest.mark.usefixtures("each_profile")


def moved(plane, step, values, spacing):
    """By SciPy, from what a printed draw says."""
    if values is None:
        return plane
    centre, linear, shift = (np.array(plane.shape) - 1) / 2, np.eye(2), 0
    if isinstance(step, augd.Rotate):
        cos, sin = np.cos(np.radians(values["YX"])), np.sin(np.radians(values["YX"]))
        linear = np.array([[cos, sin], [-sin, cos]]) * spacing / spacing[:, None]
    elif isinstance(step, augd.Scale):
        linear = np.diag([1 / values["Y"], 1 / values["X"]])
    else:
        shift = np.array([values["Y"], values["X"]]) / spacing
    return ndimage.affine_transform(plane, linear, centre - linear @ centre - shift, order=1, mode="grid-constant")


def printed(draw, name):
    text = repr(draw).split(f"{name}=")[1].removesuffix(")>")
    return eval(text.replace("(Z=", "dict(Z=").replace("(Y", "dict(Y").replace("(X=", "dict(X="))


@pytest.mark.parametrize("axes", ["ZYX", "TYX", "YXZ", "CZYX", "TCYX", "YXTC"])
@pytest.mark.parametrize(
    ("kind", "value"), [(augd.Shift, (-4, 4)), (augd.Rotate, (-40, 40)), (augd.Scale, (0.7, 1.3))], ids=str
)
def test_each_plane_is_moved_by_its_own_draw(kind, value, axes, rng):
    per, sizes = "Z" if "Z" in axes else "T", {"Z": 11, "T": 11, "C": 2, "Y": 21, "X": 37}
    image = ndimage.gaussian_filter(rng.random([sizes[axis] for axis in axes], np.float32), 1)
    step, spacing = kind(value, per=per, p_channel=0.7), {"Z": 9, "Y": 2, "X": 1}
    spacing = {axis: size for axis, size in spacing.items() if axis in axes}
    draw = augd.Pipeline([step], axes=axes, spacing=spacing).draw(image, key=1)
    values = printed(draw, f"per_{per}")
    assert 2 < values.count(None) + 2 < 10
    order = [axes.index(axis) for axis in per + "C" * ("C" in axes) + "YX"]
    found, given = (
        each.transpose(order).reshape(11, -1, 21, 37) for each in (pickle.loads(pickle.dumps(draw))(image), image)
    )
    expected = [[moved(plane, step, own, np.array([2, 1])) for plane in planes] for planes, own in zip(given, values)]
    assert_allclose(found, expected, atol=5e-3)


def blobs(shape, points):
    label = np.zeros(shape, np.uint8)
    for number, (first, y, x) in enumerate(points.astype(int), 1):
        label[first, y - 2 : y + 3, x - 2 : x + 3] = number
    return label


def drift(per):
    return [augd.Shift((-3, 3), per=per), augd.Rotate((-20, 20), per=per), augd.Scale((0.9, 1.1), per=per)]


ORDERS = {
    "alone": lambda per: drift(per),
    "between": lambda per: [augd.Flip("YX"), *drift(per), augd.Rotate((-9, 9), "YX"), augd.Elastic(1, axes="YX")],
    "cut after": lambda per: [*drift(per), augd.Crop({per: 1}, {per: 5}), augd.Flip(per, 1)],
    "cut after noise": lambda per: [*drift(per), augd.Noise(0), augd.Crop({per: 1}, {per: 5}), *drift(per)[:1]],
    "flipped first": lambda per: [augd.Flip(per, 1), augd.Pad({per: 9}), *drift(per)],
}


@pytest.mark.parametrize("per", "ZT")
@pytest.mark.parametrize("order", ORDERS)
def test_labels_points_coordinates_and_the_inverse_follow(per, order):
    points = np.array([[1.0, 20, 22], [3, 28, 30], [5, 22, 31]])
    label = blobs((7, 48, 52), points)
    ramp = np.indices(label.shape, np.float32)[2]
    targets = {"points": augd.Points(axes=f"{per}YX"), "image": augd.Image(fill=np.nan)}
    sample = {"image": ramp, "label": label, "points": points}
    draw = augd.Pipeline(ORDERS[order](per), axes=f"{per}YX", targets=targets).draw(sample, key=0)
    result = draw(sample)
    centres = ndimage.center_of_mass(result["label"] > 0, result["label"], [1, 2, 3])
    assert_allclose(result["points"], centres, atol=0.5)
    frames = range(len(result["image"]))
    xs = draw.coordinates()[2] if per == "Z" else np.array([draw.coordinates(frame)[1] for frame in frames])
    shown = np.isfinite(result["image"])
    assert_allclose(xs[shown], result["image"][shown], atol=1e-3)
    back = draw.invert(result)
    assert_allclose(back["points"], points, atol=2e-3)
    assert_allclose(back["image"][label > 0], ramp[label > 0], atol=0.05)
    assert_allclose(ndimage.center_of_mass(back["label"] > 0, back["label"], [1, 2, 3]), points, atol=0.75)
    other = augd.Pipeline(ORDERS["cut after"](per), axes=f"{per}YX", targets=targets).draw(sample, key=1)
    across, wanted = draw.transfer(result, other), other(sample)
    assert_allclose(across["points"], wanted["points"], atol=2e-3)
    assert_allclose(across["image"][wanted["label"] > 0], wanted["image"][wanted["label"] > 0], atol=0.05)


@pytest.mark.parametrize("per", "ZT")
@pytest.mark.parametrize("crop_first", [False, True])
def test_a_crop_keeps_its_foreground_and_stays_inside(per, crop_first):
    label = np.zeros((9, 60, 60), np.uint8)
    label[6, 29:31, 29:31] = 1
    sample, size = {"image": np.ones(label.shape, np.float32), "label": label}, {per: 3, "Y": 9, "X": 9}
    for key in range(8):
        for crop in (augd.RandomCrop(size, "label"), augd.RandomCrop(size, inside=True)):
            steps = [crop, augd.Shift((-12, 12), per=per)][:: 1 if crop_first else -1]
            patch = augd.Pipeline(steps, axes=f"{per}YX")(sample, key=key)
            assert patch["image"].min() == 1 if crop.inside else patch["label"].any()


def test_a_finer_entry_and_a_box_follow_the_sections(rng):
    label = np.zeros((40, 30, 30), np.uint8)
    label[2:38, 10:16, 12:20] = 1
    targets = {"fine": augd.Label(zoom=2), "boxes": augd.Boxes("xyzxyz")}
    sample = {"label": label, "fine": label.repeat(2, 0).repeat(2, 1).repeat(2, 2), "boxes": [[12, 10, 2, 20, 16, 38]]}
    result = augd.Pipeline([augd.Shift(5, "X", per="Z", p_channel=0.05)], axes="ZYX", targets=targets)(sample, key=3)
    assert_array_equal(result["fine"][::2, ::2, ::2], result["label"])
    [(z, y, x)] = ndimage.find_objects(result["label"])
    assert x.stop == 25
    assert_allclose(result["boxes"], [[x.start, y.start, z.start, x.stop, y.stop, z.stop]], atol=0.01)


def test_each_frame_keeps_its_channels_fills():
    steps = [augd.Brightness(2), augd.Shift(1, "X", per="T")]
    for fill, expected in [((5, 7), [[5, 7]] * 3), ("min", [[2, 2]] * 3)]:
        film = np.arange(1.0, 13).reshape(3, 2, 1, 2)
        assert augd.Pipeline(steps, axes="TCYX", targets=augd.Image(fill=fill))(film)[..., 0, 0].tolist() == expected


@pytest.mark.parametrize("holder", [np.asarray, torch.from_numpy])
def test_time_is_flipped_only_when_named_and_everything_follows(holder):
    film = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    targets = {"label": augd.Label(swap=[(1, 2)]), "phase": augd.Label(axes="T"), "spots": augd.Points(axes="TYX")}
    sample = {"image": holder(film), "label": holder(film.astype(int) % 3), "phase": list("abcd"), "spots": [[1, 0, 2]]}
    draw = augd.Pipeline([augd.Brightness(2), augd.Flip("T", 1)], axes="TYX", targets=targets).draw(sample)
    result = draw(sample)
    assert_array_equal(result["image"], 2 * film[::-1])
    assert_array_equal(result["label"], film[::-1] % 3)
    assert (result["phase"], result["spots"].tolist()) == (list("dcba"), [[2, 0, 2]])
    assert_array_equal(draw.invert(result)["image"], 2 * film)
    assert_array_equal(augd.Pipeline([augd.Flip(p=1)], axes="TYX")(film), film[:, ::-1, ::-1])
    assert_array_equal(augd.Pipeline([augd.Flip("xt", 1)], axes="TYX")(film), film[::-1, :, ::-1])
    assert drawn(augd.Flip("T", 1), film, "TYX") == {"axes": "T"}


@pytest.mark.parametrize(
    ("make", "axes", "target", "cause"),
    [
        (lambda: augd.Shift(1, per="C"), "CYX", None, "'Z', 'T' or None"),
        (lambda: augd.Shift(1, p_channel=0.5), "YX", None, "needs `per`"),
        (lambda: augd.Shift({"Z": 1}, per="Z"), "ZYX", None, "stays in its plane"),
        (lambda: augd.Rotate({"X": 9}, per="Z"), "ZYX", None, "stays in its plane"),
        (lambda: augd.Scale(2, per="Z"), "TYX", None, "no axis Z"),
        (lambda: augd.Scale(2, per="T"), "ZYX", None, "no axis T"),
        (lambda: augd.Flip("T"), "ZYX", None, "no axis T"),
        (lambda: augd.Flip("T"), "TCYX", augd.Vectors(), "reversing time"),
        (lambda: augd.Shift(1, per="Z"), "CZYX", augd.Vectors(), "holds vectors"),
        (lambda: augd.Shift(1, per="Z"), "ZYX", augd.Image(zoom=0.5), "whole zoom"),
        (lambda: augd.Shift(1, per="T"), "TYX", augd.Points(), "no T axis"),
        (lambda: augd.Shift(1, per="T"), "TYX", augd.Boxes(), "no T axis"),
        (lambda: augd.Shift(1, per="T"), "TYX", augd.Label(axes="YX"), "no T axis"),
    ],
)
def test_what_has_no_answer_is_refused_as_the_pipeline_is_built(make, axes, target, cause):
    with pytest.raises(augd.InvalidInput, match=cause):
        augd.Pipeline([make()], axes=axes, targets={"other": target})


def test_a_drift_refuses_an_entry_that_lacks_its_frames():
    aug, film = augd.Pipeline([augd.Shift((-1, 1), per="T")], axes="TYX"), np.zeros((3, 4, 4))
    for call, cause in [
        (lambda: aug({"image": film, "label": film[0]}), "repeat it along T"),
        (lambda: aug.draw(film)(film[:2]), "those 3 frames"),
        (aug.draw(film).coordinates, "pass frame"),
    ]:
        with pytest.raises(augd.InvalidInput, match=cause):
            call()


@pytest.mark.parametrize("step", [augd.Shift(1, per="Z"), augd.Shift(1, per="T"), augd.Flip("T", 1)])
def test_a_draw_refuses_vectors_as_its_pipeline_would(step):
    draw = augd.Pipeline([step], axes="TCZYX").draw(np.zeros((2, 1, 4, 4, 4)))
    for use in (draw, draw.invert):
        with pytest.raises(augd.InvalidInput, match="this draw (moves each|reverses time)"):
            use(np.ones((2, 3, 4, 4, 4)), augd.Vectors())


@pytest.mark.parametrize("per", "ZT")
@pytest.mark.parametrize("turns", [1, 2, 3, -1])
def test_a_right_angle_is_exact(per, turns, rng):
    image, target = rng.random((2, 6, 6), np.float32), augd.Image(fill=np.nan)
    turned = augd.Pipeline([augd.Rotate(90 * turns, per=per)], axes=per + "YX", targets=target)(image)
    assert_array_equal(turned, np.rot90(image, turns, axes=(1, 2)))


CUTS = {
    "crop": [augd.Crop({"T": 2}, {"T": 3})],
    "crop after noise": [augd.Noise(0), augd.Crop({"T": 2}, {"T": 3})],
    "crop and pad": [augd.Noise(0), augd.Crop({"T": 5}, {"T": 2}), augd.Pad({"T": 6}), *drift("T"), augd.Flip("T", 1)],
    "first frame": [augd.Noise(0), augd.Crop({"T": 0}, {"T": 1})],
    "none": [],
}


@pytest.mark.parametrize("cut", CUTS)
def test_points_in_frames_that_are_cut_off_come_back(cut):
    points = np.array([[frame, 5, 7] for frame in range(-1, 8)], float)
    sample, targets = {"image": np.ones((7, 12, 12)), "points": points}, {"points": augd.Points(axes="TYX")}
    draws = {
        name: augd.Pipeline([*drift("T"), *steps], axes="TYX", targets=targets).draw(sample, key=key)
        for key, (name, steps) in enumerate(CUTS.items())
    }
    draw, result = pickle.loads(pickle.dumps(draws[cut])), draws[cut](sample)
    assert_allclose(draw.invert(result)["points"], points, atol=1e-9)
    for other in draws.values():
        assert_allclose(draw.transfer(result, other)["points"], other(sample)["points"], atol=1e-9)


def test_points_are_transferred_between_crops_that_share_no_frame():
    sample, targets = {"image": np.ones((9, 2, 2)), "points": [[1, 0, 1]]}, {"points": augd.Points(axes="TYX")}
    early, late = (
        augd.Pipeline([augd.Crop({"T": start}, {"T": 2})], axes="TYX", targets=targets).draw(sample) for start in (0, 6)
    )
    across = early.transfer(early(sample), late)
    assert across["points"].tolist() == [[-5, 0, 1]]
    assert_array_equal(across["image"], np.zeros((2, 2, 2)))


@pytest.mark.parametrize("before", [[], [augd.Flip("Z", 1)]], ids=["upright", "flipped"])
@pytest.mark.parametrize("after", [[], [augd.Elastic(0.01, axes="YX")]], ids=["affine", "elastic"])
@pytest.mark.parametrize("shift", [0.4995, 0.5, 0.50003, 0.5005])
def test_a_section_that_is_read_near_a_tie_has_its_own_move(before, shift, after):
    points = np.array([[z, 12.0, 12.0] for z in range(8)])
    sample = {"label": blobs((8, 24, 24), points), "points": points}
    steps = [*before, augd.Shift((-6, 6), per="Z"), augd.Shift({"Z": shift}), *after]
    result = augd.Pipeline(steps, axes="ZYX", targets={"points": augd.Points()})(sample, key=1)
    for section in result["label"][1:]:
        assert_allclose(np.argwhere(section).mean(axis=0), result["points"][section.max() - 1, 1:], atol=0.6)
