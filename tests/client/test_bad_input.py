"""Bad input gets an error that names the cause, as early as it can be known."""

import dataclasses
import pickle

import numpy as np
import PIL.Image
import pytest
import torch

import augd
from augd import Image, Label, Pipeline

FLAT = np.zeros((4, 5), np.float32)

WHEN_BUILT = [
    (lambda: augd.Flip(p=1.5), "p must be from 0 to 1"),
    (lambda: augd.Flip("XX"), "letters Z, Y, X and T"),
    (lambda: augd.Flip((0, 1)), "letters Z, Y, X and T"),
    (lambda: augd.Rotate((30, -30)), r"\(low, high\)"),
    (lambda: augd.Rotate(float("nan")), "finite"),
    (lambda: augd.Rotate(10, "X"), "2 to 3 of"),
    (lambda: augd.Rot90(0.5), "whole number"),
    (lambda: augd.Scale((0, 2)), "above 0"),
    (lambda: augd.Scale({"X": 2}, axes="Y"), "leaves out"),
    (lambda: augd.Shift((1, 2, 3)), "dict"),
    (lambda: augd.Shift(1, units="mm"), "'spacing' or 'voxels'"),
    (lambda: augd.Elastic(-1), "0 or more"),
    (lambda: augd.Elastic(1, grid=1), "from 2 to 256"),
    (lambda: augd.Affine(np.zeros((2, 3))), "singular"),
    (lambda: augd.Affine([[1, 0, 0], [0, 1, 0], [1, 0, 1]]), "last row"),
    (lambda: augd.Deform(np.zeros((4, 5, 2))), "components first"),
    (lambda: augd.Deform(np.full((2, 4, 5), np.nan)), "NaN"),
    (lambda: augd.RandomCrop(0), "1 or more"),
    (lambda: augd.RandomCrop(8.5), "whole number"),
    (lambda: augd.RandomCrop(8, per_class=True), "need `foreground`"),
    (lambda: augd.Resample(0), "above 0"),
    (lambda: augd.Gamma(0), "above 0"),
    (lambda: augd.Gamma(1, per="Z"), "'C', 'T', 'TC'"),
    (lambda: augd.Noise(1, p_channel=0.5), "needs `per`"),
    (lambda: augd.Noise(1, only=[]), "only must list"),
    (lambda: augd.Window(5, (4, 9)), "below high"),
    (lambda: augd.LowResolution(2), "at most 1"),
    (lambda: augd.Cutout(4, -1), "from 0 to 1024"),
    (lambda: augd.OneOf([augd.Flip()], [1, 2]), r"one number for each transform \(1 here\)"),
    (lambda: augd.Split(2, 3), "low <= at <= high"),
    (lambda: augd.Lambda(3), "callable"),
    (lambda: Image("bilinear"), "'nearest', 'linear' or 'cubic'"),
    (lambda: Image(dtype="complex64"), "dtype must be one of"),
    (lambda: Image(fill=-1, dtype="uint8"), "does not fit"),
    (lambda: Label(swap=(2, 3)), r"such as \[\(2, 3\)\]"),
    (lambda: Pipeline([augd.Flip], axes="YX"), r"write Flip\(\.\.\.\)"),
    (lambda: Pipeline([np.flip], axes="YX"), "augd.Lambda"),
    (lambda: Pipeline(augd.Flip(), axes="YX"), "must be a list"),
    (lambda: Pipeline([], axes="HWC"), "two or three of Z, Y and X"),
    (lambda: Pipeline([augd.OneOf([augd.Flip("Z")])], axes="YX"), "no axis Z"),
    (lambda: Pipeline([augd.RandomCrop((8, 16))], axes="ZYX"), "never a range"),
    (lambda: Pipeline([augd.Affine(np.eye(3))], axes="ZYX"), "4 x 4"),
    (lambda: Pipeline([], axes="YX", targets={"a": Label}), "with the parentheses"),
    (lambda: Pipeline([], axes="YX", spacing=(1, 0)), "positive number"),
    (lambda: Pipeline([], axes="YX", border="zeros"), "constant, nearest"),
    (lambda: Pipeline([], axes="YX", server="localhost:5555"), "tcp://HOST:PORT"),
    (lambda: Pipeline([], axes="YX", timeout=0), "above 0"),
    (lambda: Pipeline([], axes="YX", seed=1.5), "whole number"),
]


@pytest.mark.parametrize(("build", "message"), WHEN_BUILT, ids=[message for _, message in WHEN_BUILT])
def test_bad_arguments_fail_when_built(build, message):
    with pytest.raises(augd.InvalidInput, match=message):
        build()


@dataclasses.dataclass
class Holder:
    array: np.ndarray


WHEN_CALLED = [
    ({}, np.zeros((3, 4, 5)), r"shape \(3, 4, 5\).*axes='YX'"),
    ({}, np.zeros(4), r"shape \(4,\)"),
    ({}, np.zeros((0, 4)), "empty"),
    ({}, FLAT.astype(complex), "dtype complex128"),
    ({}, np.ma.array(FLAT), "masked array"),
    ({}, torch.zeros(2, 2, device="meta"), "on the CPU"),
    ({}, "a.tif", "nothing to augment"),
    ({}, (FLAT, FLAT), r"sample\[0\].*does not declare"),
    ({}, {"image": FLAT, "extra": {"depth": FLAT}}, r"\['extra'\]\['depth'\].*does not declare"),
    ({}, {"image": FLAT, "photo": PIL.Image.new("L", (5, 4))}, "'photo'.*does not declare"),
    ({}, {"image": FLAT, "more": Holder(FLAT)}, r"\['more'\]\['array'\].*does not declare"),
    ({}, {"image": FLAT.tolist(), "label": FLAT}, "needs an array"),
    ({}, {"image": FLAT, "mask": FLAT.tolist()}, "'mask'.*needs an array"),
    ({}, {"image": FLAT, "label": FLAT.T}, r"\(4, 5\).*\(5, 4\)"),
    ({}, PIL.Image.new("P", (5, 4)), "palette"),
    ({"axes": "CYX"}, PIL.Image.new("RGB", (5, 4)), "'YXC'"),
    ({"targets": (Image(), Label())}, (FLAT,), "1 entries, but there are 2"),
    ({"targets": {"v": augd.Vectors()}}, {"v": FLAT}, "C axis of length 2"),
    ({"targets": {"p": augd.Points()}}, {"image": FLAT, "p": np.zeros((3, 1))}, r"needs the shape \(N, 2\)"),
    ({"targets": Label(swap=[(1, 300)]), "transforms": [augd.Flip("X", 1)]}, FLAT.astype("u1"), "hold the id 300"),
    ({"spacing": "pixdim"}, {"image": FLAT}, "names no entry"),
    ({"spacing": "pixdim"}, {"image": FLAT, "pixdim": (1, 1, 1)}, "one for each of 'YX'"),
    ({"transforms": [augd.Resample(2, p=0)]}, FLAT, "spacing is unknown"),
    ({"transforms": [augd.Noise(1, only=["imgae"], p=0)]}, {"image": FLAT}, "'imgae' names no entry"),
    ({"transforms": [augd.Normalize("raw")]}, {"image": FLAT}, "'raw' must name one entry"),
    ({"transforms": [augd.RandomCrop(2, "seg", 0)]}, {"image": FLAT}, "'seg' must name exactly one entry"),
    ({"transforms": [augd.Deform(np.zeros((2, 3, 3)))]}, FLAT, r"covers shape \(3, 3\)"),
    ({"transforms": [augd.Lambda(lambda sample, rng: sample[1:])]}, FLAT, "keep shapes"),
    ({"transforms": [augd.Lambda(lambda sample, rng: None)]}, FLAT, "must return the sample"),
    ({"transforms": [augd.Scale(1e-20)] * 2}, FLAT, "flatten the image"),
    ({"transforms": [augd.Blur(2)], "spacing": 1e-6}, FLAT, "check that sigma is in the units"),
]


@pytest.mark.parametrize(("options", "sample", "message"), WHEN_CALLED, ids=[case[2] for case in WHEN_CALLED])
def test_bad_samples_fail_without_a_server(options, sample, message):
    aug = Pipeline(**{"transforms": [], "axes": "YX", "timeout": 1, **options})
    with pytest.raises(augd.InvalidInput, match=message):
        aug(sample)


@pytest.mark.parametrize("key", [1.5, "a", (1, None)])
def test_a_key_is_whole_numbers(key):
    with pytest.raises(augd.InvalidInput, match="tuple of ints"):
        Pipeline([], axes="YX")(FLAT, key=key)


def test_a_batch_needs_one_key_for_each_sample():
    with pytest.raises(augd.InvalidInput, match="each of the 2 samples"):
        Pipeline([], axes="YX").batch([FLAT, FLAT], keys=[1])


@pytest.mark.parametrize(
    ("kind", "also"),
    [
        (augd.InvalidInput, ValueError),
        (augd.ServerUnavailable, ConnectionError),
        (augd.LimitExceeded, Exception),
        (augd.DeviceError, Exception),
    ],
)
def test_errors_take_one_message_and_pickle(kind, also):
    error = pickle.loads(pickle.dumps(kind("why")))
    assert (type(error), str(error)) == (kind, "why")
    assert isinstance(error, also)
    assert isinstance(error, augd.AugdError)


@pytest.mark.parametrize(("low", "high"), [(2, 1), ((0, 2), (1, 3)), (float("nan"), 1), (0, None)])
def test_clip_refuses_limits_that_are_no_numbers_or_could_cross(low, high):
    with pytest.raises(augd.InvalidInput, match=r"Clip: (low|high) must be"):
        augd.Clip(low, high)
