"""Containers, array kinds and dtypes."""

import collections

import h5py
import numpy as np
import PIL.Image
import pytest
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import augd
from tests.support.clock import Clock

FLIP = [augd.Flip("X", 1)]
TURN = [augd.Rotate(20), augd.CenterCrop(12)]
RAMP = np.arange(12, dtype=np.uint8).reshape(3, 4)
Pair = collections.namedtuple("Pair", "image label")


def test_containers_come_back_as_they_went_in():
    targets = {"pair": (augd.Image(), augd.Label()), "views": augd.Image(), "deep": [{"a": augd.Label()}, augd.Keep()]}
    sample = collections.OrderedDict(pair=Pair(RAMP, RAMP), views=[RAMP, RAMP], deep=({"a": RAMP}, RAMP), name="x")
    result = augd.Pipeline(FLIP, axes="yx", targets=targets)(sample)
    assert [type(value) for value in (result, *result.values())] == [
        type(value) for value in (sample, *sample.values())
    ]
    assert_array_equal([*result["pair"], *result["views"], result["deep"][0]["a"]], [RAMP[:, ::-1]] * 5)
    assert result["deep"][1] is RAMP
    assert sample["pair"].image is RAMP


def test_scalars_strings_and_vectors_pass_through():
    rest = {"label": 3, "seg": np.int64(2), "mask": torch.tensor([0, 1]), "path": "a.tif", "none": None, "ids": [1, 2]}
    result = augd.Pipeline(FLIP, axes="YX")({"image": RAMP, **rest})
    assert all(result[name] is value for name, value in rest.items())


def test_a_target_can_have_axes_of_its_own():
    sample = {"image": np.stack([RAMP] * 3, -1), "masks": np.stack([RAMP] * 5), "seg": RAMP}
    result = augd.Pipeline([augd.Rot90(1)], axes="YXC", targets={"masks": augd.Label(axes="nyx")})(sample)
    assert_array_equal(result["image"], np.rot90(sample["image"]))
    assert_array_equal(result["masks"], np.rot90(sample["masks"], axes=(1, 2)))
    assert_array_equal(result["seg"], np.rot90(RAMP))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint16", "int64", "float16", "bfloat16", "float64"])
def test_tensors_come_back_as_tensors_of_their_dtype(server, rng, dtype):
    tensor = torch.from_numpy(rng.integers(0, 2 if dtype == "bool" else 100, (20, 20))).to(getattr(torch, dtype)).T
    aug = augd.Pipeline(TURN, axes="YX", targets=augd.Image())
    result = aug(tensor)
    assert (type(result), result.dtype, result.is_contiguous()) == (torch.Tensor, tensor.dtype, True)
    assert_allclose(result.double(), aug(tensor.double().numpy()), atol=0.501)


def test_a_tensor_subclass_comes_back_plain_and_detached():
    class Tagged(torch.Tensor):
        pass

    result = augd.Pipeline(FLIP, axes="YX")(torch.ones(2, 2, requires_grad=True).as_subclass(Tagged))
    assert (type(result), result.requires_grad) == (torch.Tensor, False)


def test_pictures_come_back_as_numpy():
    colour = np.stack([RAMP] * 3, -1)
    sample = {"image": PIL.Image.fromarray(colour), "label": PIL.Image.fromarray(RAMP).convert("P")}
    result = augd.Pipeline(FLIP, axes="YXC")(sample)
    assert_array_equal(result["image"], colour[:, ::-1], strict=True)
    assert_array_equal(result["label"], RAMP[:, ::-1], strict=True)


def test_arrays_on_disk_give_what_arrays_in_memory_give(server, rng, tmp_path):
    volume = rng.integers(0, 999, (2, 30, 40, 50)).astype(">i2")
    np.save(tmp_path / "v.npy", volume)
    chunked = zarr.create_array(tmp_path / "v.zarr", data=volume, chunks=(1, 8, 8, 8))
    aug = augd.Pipeline([augd.Flip(), *TURN], axes="CZYX", targets=augd.Image(fill="min"))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        for stored in (np.load(tmp_path / "v.npy", mmap_mode="r"), chunked, file.create_dataset("v", data=volume)):
            result = aug(stored, key=1)
            assert type(result) is np.ndarray
            assert_array_equal(result, aug(volume, key=1), strict=True)


class Watched:
    """An array far larger than memory that counts what is read of it."""

    shape, dtype, voxels_read = (5000, 5000, 5000), np.dtype("uint8"), 0

    def __getitem__(self, index):
        part = np.broadcast_to(np.uint8(1), self.shape)[index]
        self.voxels_read += part.size
        return part


@pytest.mark.parametrize("border", ["constant", "reflect", "wrap"])
@pytest.mark.parametrize("start", [-8, 2000, 4990])
def test_only_the_neighbourhood_of_a_patch_is_read(server, border, start):
    array = Watched()
    augd.Pipeline(
        [augd.Crop(start, 24), augd.Rotate((-30, 30)), augd.Elastic(1), augd.Blur(1)], axes="ZYX", border=border
    )(array)
    assert 0 < array.voxels_read < 60**3


def test_what_is_too_large_is_refused_before_it_is_read(server):
    array = Watched()
    with pytest.raises(augd.LimitExceeded, match="put a crop first"):
        augd.Pipeline([augd.Normalize(), augd.Crop(0, 8)], axes="ZYX")(array)
    with pytest.raises(augd.LimitExceeded, match="--max-output"):
        augd.Pipeline([augd.Crop(0, 1100), augd.Noise(1)], axes="ZYX")(array)
    assert array.voxels_read == 0


@pytest.mark.parametrize("dtype", ["float64", "uint64", "int32"])
def test_whole_voxel_moves_copy_bits_and_need_no_server(rng, dtype):
    array = rng.integers(0, 256, (9, 9 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    steps = [augd.Rotate(90), augd.Shift(2), augd.Scale(2), augd.Scale(0.5), augd.Crop(2, 7)]
    assert augd.Pipeline(steps, axes="YX", timeout=0.1)(array).tobytes() == np.rot90(array)[:7, :7].tobytes()


def test_intensity_steps_make_floats_of_the_integer_images_they_apply_to(server):
    targets = {
        "image": augd.Image(),
        "other": augd.Image(),
        "weights": augd.Image(intensity=False),
        "bytes": augd.Image(dtype=np.int8),
        "wide": augd.Image(dtype=torch.int64),
    }
    sample = dict.fromkeys([*targets, "label"], RAMP)
    for p in (0, 1):
        step = augd.Brightness(-20, 0.4, only=["image", "bytes", "wide"], p=p)
        result = augd.Pipeline([step], axes="YX", targets=targets)(sample)
        assert [str(array.dtype) for array in result.values()] == [
            "float32",
            "uint8",
            "uint8",
            "int8",
            "int64",
            "uint8",
        ]
    assert_array_equal(result["wide"], -20 * RAMP.astype(int))
    assert_array_equal(result["bytes"], np.maximum(result["wide"], -128))
    assert_array_equal([result["other"], result["weights"], result["label"]], [RAMP] * 3)


def test_a_fill_need_only_fit_the_dtype_that_comes_back():
    aug = augd.Pipeline([augd.Shift(1), augd.Noise(1, p=0)], axes="YX", targets=augd.Image(fill=-1.5))
    assert aug(RAMP)[0, 0] == -1.5


def test_spacing_comes_from_each_sample_and_is_kept_true(server):
    aug = augd.Pipeline([augd.Resample(1)], axes="YX", spacing="spacing")
    results = aug.batch(
        [{"image": RAMP, "spacing": size} for size in ((2, 1), np.array([1, 0.5]), torch.tensor([3, 3]))]
    )
    assert [result["image"].shape for result in results] == [(6, 4), (3, 2), (9, 12)]
    assert [list(result["spacing"]) for result in results] == [[1, 1]] * 3
    assert aug({"image": RAMP}, spacing=2)["image"].shape == (6, 8)


@pytest.mark.parametrize("empty", [[], np.zeros((0, 4)), torch.zeros(0, 4)], ids=["list", "numpy", "torch"])
def test_there_may_be_no_points_or_boxes(server, empty):
    aug = augd.Pipeline([augd.Elastic(0.1, 2)], axes="YX", targets={"points": augd.Points(), "boxes": augd.Boxes()})
    result = aug({"image": RAMP, "points": empty, "boxes": empty})
    assert (len(result["points"]), tuple(result["boxes"].shape)) == (0, (0, 4))


def test_points_are_not_clipped_and_keep_their_other_columns():
    sample = {"image": RAMP, "points": np.array([[1, 9, 2**40], [np.nan, 0, 5]])}
    result = augd.Pipeline(FLIP, axes="YX", targets={"points": augd.Points()})(sample)
    assert_array_equal(result["points"][0], [1, -6, 2**40])
    assert np.isnan(result["points"][1, 0])


def test_boxes_are_x_first_whatever_the_order_of_the_axes():
    aug = augd.Pipeline([augd.Shift({"X": 1, "Z": 3})], axes="XYZ", targets=(augd.Image(), augd.Boxes("xyzxyz")))
    assert_array_equal(aug((np.zeros((4, 4, 4)), [[0, 0, 0, 1, 1, 1]]))[1], [[1, 0, 3, 2, 1, 4]])


def test_a_lambda_runs_between_runs_on_copies_with_a_keyed_generator(server):
    def scribble(sample, rng):
        sample["image"] += rng.random()
        return sample | {"seen": sample["image"].shape}

    aug = augd.Pipeline([augd.CenterCrop(2), augd.Lambda(scribble), augd.Brightness(2)], axes="YX")
    first, second, other = (aug({"image": RAMP}, key=key) for key in (1, 1, 2))
    assert first["seen"] == (2, 2)
    assert np.ptp(first["image"] - 2 * RAMP[:2, 1:3]) < 1e-5
    assert first["image"][0, 0] == second["image"][0, 0] != other["image"][0, 0]


def test_a_draw_applies_to_any_sample_on_its_grid(server, rng):
    image = rng.random((3, 20, 20), np.float32)
    draw = augd.Pipeline([augd.Rotate(), augd.Elastic(1)], axes="CYX", targets={"x": augd.Image()}).draw({"x": image})
    assert_array_equal(draw(image[1]), draw({"x": image})["x"][1])
    with pytest.raises(augd.InvalidInput, match=r"\(19, 20\).*grid \(20, 20\)"):
        draw(image[:, 1:])


def test_an_integer_image_bound_for_float_is_not_rounded_ahead_of_a_lambda(server):
    steps = [augd.Shift(0.5, "X"), augd.Lambda(lambda sample, rng: sample)]
    assert_array_equal(
        augd.Pipeline(steps, axes="YX", targets=augd.Image(dtype="float32"))(RAMP)[0], [0, 0.5, 1.5, 2.5]
    )


def test_a_lambda_sees_the_spacing_of_the_arrays_that_it_is_given(server):
    note = augd.Lambda(lambda sample, rng: sample | {"seen": sample["spacing"]})
    aug = augd.Pipeline([augd.Resample(0.5), note, augd.Resample(1)], axes="YX", spacing="spacing")
    result = aug({"image": RAMP, "spacing": (1, 1)})
    assert (result["seen"], result["spacing"]) == ((0.5, 0.5), (1, 1))


@pytest.mark.parametrize(
    ("step", "target"), [(augd.Noise(1, only=["image"]), None), (augd.Shift(1), augd.Image(fill=5))]
)
def test_a_draw_that_goes_by_keys_refuses_a_lone_array(step, target):
    draw = augd.Pipeline([step], axes="YX", targets={"image": target}).draw({"image": RAMP})
    with pytest.raises(augd.InvalidInput, match="a single array has none"):
        draw(RAMP)


def test_a_reference_for_statistics_keeps_its_bits(server):
    targets = {"raw": augd.Image("nearest", intensity=False)}
    sample = {"image": RAMP, "raw": np.full((3, 4), 2**24 + 1, np.int32)}
    result = augd.Pipeline([augd.Normalize("raw"), augd.Shift(0.3)], axes="YX", targets=targets)(sample)
    assert_array_equal(result["raw"], sample["raw"])


def test_time_spent_reading_a_slow_array_is_not_held_against_the_server(server, monkeypatch):
    clock = Clock(monkeypatch, is_running=lambda: False)

    class Slow:
        shape, dtype = RAMP.shape, RAMP.dtype

        def __getitem__(self, index):
            clock.now += 1000
            return RAMP[index]

    large, options = np.ones((1100, 1100), np.float32), {"axes": "YX", "targets": augd.Image(fill="min")}
    aug = augd.Pipeline([augd.Shift(0.5)], timeout=2, **options)
    assert_array_equal(aug.batch([large, Slow()])[1], aug(RAMP))
    assert clock.now >= 1000


@pytest.mark.parametrize("dtype", ["uint8", ">u2", "float32", "bool"])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_pictures_with_channels_last_move_whole_pixels(rng, channels, dtype):
    picture = rng.integers(0, 2 if dtype == "bool" else 200, (9, 12, channels)).astype(dtype)
    for step, expected in [
        (augd.Crop(2, 5), picture[2:7, 2:7]),
        (augd.Flip("X", p=1), picture[:, ::-1]),
        (augd.Rot90(1), np.rot90(picture)),
        (augd.Pad((11, 14)), np.pad(picture, ((1, 1), (1, 1), (0, 0)))),
    ]:
        assert_array_equal(augd.Pipeline([step], axes="YXC")(picture), expected)


def test_a_dict_whose_items_are_its_attributes_gives_results_both_ways():
    class Same(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    class Dotted(dict):
        __getattr__ = dict.__getitem__

    aug, image = augd.Pipeline([augd.Flip("X", p=1)], axes="YX"), np.array([[0.0, 1]])
    for sample in Same(image=image), Dotted(image=image):
        result = aug(sample)
        assert result["image"].tolist() == [[1, 0]]
        assert type(result) is dict or result.image is result["image"]
        assert sample.image is image


@pytest.mark.usefixtures("server")
def test_a_named_tuple_is_inverted_with_the_targets_of_its_fields():
    sample = collections.namedtuple("Pair", "image label")(np.zeros((1, 4), np.float32), np.ones((1, 4), np.uint8))
    targets = {"image": augd.Image(fill=-1000), "label": augd.Label(swap=[(1, 2)])}
    steps = [augd.CenterCrop((1, 2)), augd.Flip("X", p=1), augd.Window(-200, 200)]
    draw = augd.Pipeline(steps, axes="YX", targets=targets).draw(sample)
    restored = draw.invert(draw(sample))
    assert (restored.image.tolist(), restored.label.tolist()) == ([[0, 0.5, 0.5, 0]], [[0, 1, 1, 0]])
    draw = augd.Pipeline(steps, axes="YX", targets=(targets,)).draw((sample,))
    assert draw.invert(draw((sample,)))[0].image.tolist() == restored.image.tolist()


def test_a_label_that_a_lambda_makes_is_swapped_by_a_later_mirror_alone():
    making, flip = augd.Lambda(lambda sample, _: sample | {"label": np.array([[1, 0]])}), augd.Flip("X", p=1)
    for steps, expected in ([making, flip], [[0, 2]]), ([flip, making], [[1, 0]]):
        aug = augd.Pipeline(steps, axes="YX", targets={"label": augd.Label(swap=[(1, 2)])})
        assert aug({"image": np.zeros((1, 2))})["label"].tolist() == expected
