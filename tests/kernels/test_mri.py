"""The MRI artefacts against `np.fft`."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import augd
from augd_protocol import plan
from tests.support.steps import SHAPES, apply, assert_close, drawn
from tests.support.wire import Wire

pytestmark = pytest.mark.usefixtures("each_profile")
each_shape = pytest.mark.parametrize("shape", [*SHAPES, (34, 3, 50)], ids=str)


def spectrum(x):
    return np.fft.fftshift(np.fft.fftn(x.astype(np.float64)))


def image_of(k):
    return np.fft.ifftn(np.fft.ifftshift(k)).real


@each_shape
@pytest.mark.parametrize(("count", "dtype"), [(1, "float32"), (4, "int16"), (5, "float32")])
def test_ghosting_weakens_every_so_many_planes_but_the_centre(rng, shape, count, dtype):
    image = rng.normal(50, 200, shape).astype(dtype)
    for axis, name in enumerate("ZYX"[-len(shape) :]):
        k = spectrum(image)
        planes = np.moveaxis(k, axis, 0)
        centre = planes[len(planes) // 2].copy()
        planes[::count] *= 1 - 0.7
        planes[len(planes) // 2] = centre
        assert_close(apply(augd.Ghosting(count, 0.7, name), image), image_of(k))


def test_each_channel_may_have_its_ghosts_along_another_axis(rng):
    image = rng.normal(size=(8, 9, 10)).astype(np.float32)
    along = np.stack([apply(augd.Ghosting(3, 1, axis), image, "CYX") for axis in "YX"])
    matches = np.abs(apply(augd.Ghosting(3, 1, per="C"), image, "CYX") - along).max(axis=(2, 3)) < 1e-5
    assert matches.any(axis=0).all()
    assert matches.any(axis=1).all()


@each_shape
@pytest.mark.parametrize("keep", [0, 0.4, 0.6, 1])
def test_gibbs_keeps_a_box_of_frequencies(rng, shape, keep):
    image = rng.normal(50, 200, shape).astype(np.float32)
    k = spectrum(image)
    for along, n in zip(np.indices(shape), shape):
        k[10 * np.abs(along - n // 2) > round(10 * keep) * (n // 2)] = 0
    assert_close(apply(augd.Gibbs(keep), image), image_of(k))


@each_shape
def test_a_spike_is_one_point_of_k_space(rng, shape):
    image, step = rng.normal(50, 200, shape).astype(np.float32), augd.Spike(0.8, 3)
    k, points = np.fft.fftn(image.astype(np.float64)), drawn(step, image)["frequencies"]
    assert len(points) == 3
    for point in points:
        k[point] += 0.8 * np.abs(image).sum()
    assert_close(apply(step, image), np.fft.ifftn(k).real)


def moved(image, degrees, shifts, spacing):
    """Turns in each plane, about the centre, and then shifts."""
    turn, spacing, centre = np.eye(image.ndim), np.array(spacing), (np.array(image.shape) - 1) / 2
    for plane in itertools.combinations(range(image.ndim), 2):
        cos, sin, one = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.eye(image.ndim)
        one[np.ix_(plane, plane)] = [[cos, -sin], [sin, cos]]
        turn = one @ turn
    back = turn.T * spacing / spacing[:, None]
    offset = centre - back @ (centre + shifts / spacing)
    return ndimage.affine_transform(image, back, offset, order=1, mode="grid-constant", cval=image.min())


@pytest.mark.parametrize("shape", [(37, 141), (9, 10, 11), (34, 3, 50)], ids=str)
@pytest.mark.parametrize("count", [1, 3])
def test_motion_takes_bands_of_k_space_from_moved_copies(rng, shape, count):
    image, spacing = rng.normal(50, 200, shape).astype(np.float32), (2, 1, 0.5)[-len(shape) :]
    for axis, name in enumerate("ZYX"[-len(shape) :]):
        step, n = augd.Motion(7, (1.25, 1.25), count, name), shape[axis]
        times = np.atleast_1d(drawn(step, image, key=axis)["times"])
        assert np.abs(times * (count + 1) - np.arange(1, count + 1)).max() <= 0.3
        band = np.searchsorted((times * n).astype(int), np.indices(shape)[axis], "right")
        centre = band.take(n // 2, axis).flat[0]
        k = np.where(band == centre, spectrum(image), spectrum(moved(image, 7, 1.25, spacing)))
        assert_close(apply(step, image, key=axis, spacing=spacing), image_of(k), 1e-4)


def test_each_band_has_a_movement_of_its_own(rng):
    image, step = rng.normal(size=(40, 30)).astype(np.float32), augd.Motion(0, (-3, 3), 2, "Y")
    values = drawn(step, image)
    first, second = (spectrum(moved(image, 0, np.array(shifts), (1, 1))) for shifts in values["shifts"])
    start, stop = (int(40 * time) for time in values["times"])
    k = np.concatenate([first[:start], spectrum(image)[start:stop], second[stop:]])
    assert_close(apply(step, image), image_of(k), 2e-3)


@pytest.mark.parametrize(("per", "axes"), [("T", "TCYX"), ("C", "TCYX"), ("TC", "TCYX"), ("T", "CTYX")])
def test_each_frame_or_channel_has_its_own_axis_and_movements(rng, per, axes):
    image = rng.normal(size=(4, 4, 21, 16)).astype(np.float32)
    image[..., 0, 0] = -9  # so that all planes have the whole image's minimum
    step = augd.Motion(0, (-3, 3), (2, 4), per=per, p_channel=0.8)
    result, groups = apply(step, image, axes), drawn_for_groups(step, image, axes)
    for index in np.ndindex(4, 4):
        own = groups[np.ravel_multi_index([index[axes.index(name)] for name in per], (4,) * len(per))]
        wanted = image[index] if own is None else with_motion(image[index], **own)
        assert_close(result[index], wanted, 2e-3)


def drawn_for_groups(step, image, axes):
    text = repr(augd.Pipeline([step], axes=axes).draw(image, key=0))
    groups = re.findall(r"None|\(axis=.*?\)\)\)", text)
    return [None if each == "None" else eval(f"dict{each}") for each in groups]


def with_motion(plane, axis, times, degrees, shifts):
    along = np.indices(plane.shape)["YX".index(axis)]
    length = along.max() + 1
    band = np.searchsorted((np.array(times) * length).astype(int), along, "right")
    copies = [plane, *(moved(plane, 0, np.array(shift), (1, 1)) for shift in shifts)]
    centre = band[along == length // 2][0]
    copies[0], copies[centre] = copies[centre], copies[0]
    return image_of(np.choose(band, list(map(spectrum, copies))))


@pytest.mark.parametrize(
    "step",
    [augd.Motion((-9, 9), (-3, 3), per="T"), augd.Gibbs((0.4, 0.8), per="T"), augd.Ghosting((2, 5), 0.5, per="T")],
    ids=lambda step: type(step).__name__,
)
def test_a_long_series_gets_an_artefact_in_every_frame(rng, step):
    series = rng.normal(size=(1000, 12, 12)).astype(np.float32)
    result = apply(step, series, "TYX")
    assert (np.abs(result - series).max((1, 2)) > 0.01).all()
    assert_allclose(result.mean((1, 2)), series.mean((1, 2)), atol=1e-5)


def test_motion_keeps_a_single_plane_in_itself(rng):
    image = rng.normal(size=(20, 21)).astype(np.float32)
    step = augd.Motion(7, 2, axes="X")
    assert_close(apply(step, image[None])[0], apply(step, image))


def test_an_axis_past_the_limit_is_refused():
    with pytest.raises(augd.LimitExceeded, match="put a crop before"):
        apply(augd.Gibbs(0.5), np.zeros((1, 8193), np.float32))


@pytest.mark.parametrize("shape", [(1, 19, 256), (1, 512, 3), (331, 2, 9), (2, 401, 37), (1, 1, 1500)], ids=str)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_long_axes_are_masked_as_short_ones_are(rng, shape, dtype):
    image = rng.normal(50, 200, shape).astype(dtype)
    k = spectrum(image)
    for along, n in zip(np.indices(shape), shape):
        k[2 * np.abs(along - n // 2) > n // 2] = 0
    assert_close(apply(augd.Gibbs(0.5), image), image_of(k))


def test_each_group_of_a_long_axis_has_its_own_weights_and_an_addend(rng, each_profile):
    image, addend = rng.normal(size=(2, 2, 1, 17, 500)).astype(np.float32)
    image[0, 0, 3, 7], addend[1, 0, 16, 499] = np.nan, np.inf
    weights = rng.normal(size=(2, 500))
    arrays = [plan.Array("float32", image.shape, role) for role in ("input", "input", "output")]
    job = plan.Job(arrays, [plan.Circular(0, 2, 2, weights.tolist(), plan.Groups(1, 2), 1)])
    with Wire(each_profile.address) as wire:
        [result] = wire.run([job], [image.tobytes(), addend.tobytes()])
    wanted = addend + np.fft.ifft(np.fft.fft(np.nan_to_num(image)) * np.fft.fft(weights)[:, None, None]).real
    assert_allclose(np.frombuffer(result, np.float32), wanted.ravel(), atol=2e-4)


@pytest.mark.parametrize("marker", [1e9, -1e35])
@pytest.mark.parametrize("axes", ["YX", "XY"])
def test_a_huge_value_stays_in_its_line(rng, marker, axes):
    image = rng.random((20, 512), np.float32)
    image[9] = 0
    marked, turn = image.copy(), np.transpose if axes == "XY" else np.asarray
    marked[:2, :37] = marker
    clean, result = (turn(apply(augd.Ghosting(4, 0.5, "X"), turn(each), axes)) for each in (image, marked))
    assert_allclose(result[2:], clean[2:], atol=1e-5)
    assert not result[9].any()


@pytest.mark.parametrize("shape", [(20, 33), (256, 512), (9, 10, 12)], ids=str)
@pytest.mark.parametrize("layout", ["C{}", "{}C"])
def test_gibbs_counts_nan_as_0_along_every_axis(shape, layout, rng):
    axes = layout.format("ZYX"[-len(shape) :])
    image = rng.random((2, *shape) if axes[0] == "C" else (*shape, 2), np.float32) + 100
    is_bad = rng.random(image.shape) < 0.02
    aug = augd.Pipeline([augd.Gibbs(0.5)], axes=axes)
    expected = np.where(is_bad, np.nan, aug(np.where(is_bad, 0, image)))
    for _ in range(3):  # the last by a kept plan
        np.testing.assert_allclose(aug(np.where(is_bad, np.nan, image)), expected, atol=1e-3)
