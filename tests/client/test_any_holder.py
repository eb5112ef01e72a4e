"""Any way of holding the same values gives the plain array's result, or an error that names the entry."""

import collections
import dataclasses
import io
import types

import h5py
import numpy as np
import PIL.Image
import pytest
import scipy.sparse
import SimpleITK
import tensorstore
import torch
import xarray
import zarr
from monai.data import MetaTensor
from numpy.testing import assert_array_equal

import augd
from tests.support.holders import Lazy, nifti_dataobj

DTYPES = ["bool", "uint8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64"]
KEYS = ("image", "label")


def strided(values):
    wide = np.repeat(values[::-1], 2, axis=-1)
    return wide[::-1, ..., ::2]


def numpy_shape(values):
    lazy = Lazy(values)
    lazy.shape = tuple(np.array(values.shape, np.int32))
    return lazy


def misstated_dtype(values):
    lazy = Lazy(values)
    lazy.dtype = np.dtype("int8")
    return lazy


def packed_xarray(values):
    attributes = {"scale_factor": 0.5, "add_offset": -64.0}
    packed = xarray.DataArray(((values + 64) * 2).astype(np.uint16), attrs=attributes)
    return xarray.decode_cf(packed.to_dataset(name="values"))["values"]


def in_hdf5(values):
    return h5py.File(io.BytesIO(), "w").create_dataset("values", data=values)


def in_mapped_file(values, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, values)
    return np.load(path, mmap_mode="r")


@dataclasses.dataclass(frozen=True)
class Holder:
    hold: object
    dtypes: tuple = tuple(DTYPES)
    axes: tuple = ("YX", "YXC", "CYX", "ZYX", "CZYX")
    is_refused: bool = False


HOLDERS = {
    "fortran": Holder(np.asfortranarray),
    "strided": Holder(strided),
    "byte-swapped": Holder(lambda values: values.astype(values.dtype.newbyteorder())),
    "loose bools": Holder(lambda values: (values * np.uint8(200)).view(bool), ("bool",)),
    "memmap": Holder(in_mapped_file),
    "tensor": Holder(lambda values: torch.from_numpy(np.asfortranarray(values))),
    "MetaTensor": Holder(lambda values: MetaTensor(torch.from_numpy(values))),
    "picture": Holder(PIL.Image.fromarray, ("bool", "uint8", "uint16", "int32", "float32"), ("YX",)),
    "one-bit picture": Holder(PIL.Image.fromarray, ("bool",), ("YX",)),
    "colour picture": Holder(PIL.Image.fromarray, ("uint8",), ("YXC",)),
    "h5py": Holder(in_hdf5),
    "h5py view": Holder(lambda values: in_hdf5(values.astype(np.float64)).astype(values.dtype), tuple(DTYPES[1:])),
    "zarr": Holder(lambda values: zarr.create_array({}, data=values, chunks=(8,) * values.ndim)),
    "tensorstore": Holder(lambda values: tensorstore.array(values).translate_by[5]),
    "xarray": Holder(xarray.DataArray),
    "packed xarray": Holder(packed_xarray, ("float64",)),
    "nifti": Holder(lambda values: nifti_dataobj(values, 1, 0), ("uint8", "int16", "int32", "float32")),
    "scaled nifti": Holder(lambda values: nifti_dataobj(((values + 64) * 2).astype("u2"), 0.5, -64), ("float64",)),
    "numpy shape": Holder(numpy_shape),
    "misstated dtype": Holder(misstated_dtype),
    "masked": Holder(np.ma.array, is_refused=True),
    "lists": Holder(np.ndarray.tolist, is_refused=True),
    "sparse": Holder(scipy.sparse.csr_array, ("uint8", "float32"), ("YX",), is_refused=True),
    "SimpleITK": Holder(SimpleITK.GetImageFromArray, ("uint8", "float32"), ("YX", "ZYX"), is_refused=True),
}

Pair = collections.namedtuple("Pair", KEYS)
Fields = dataclasses.make_dataclass("Fields", KEYS, frozen=True)


def by_key(result):
    return [result[key] for key in KEYS]


# How each is built from keywords, whether its targets are by index, and how its entries are read.
CONTAINERS = [
    (dict, False, by_key),
    (collections.OrderedDict, False, by_key),
    (collections.UserDict, False, by_key),
    (lambda **entries: types.MappingProxyType(entries), False, by_key),
    (Pair, True, list),
    (Fields, False, lambda result: [result.image, result.label]),
    (lambda **entries: list(entries.values()), True, list),
    (lambda **entries: collections.deque(entries.values()), True, list),
]

STEPS = [
    augd.Flip(),
    augd.Rot90(),
    augd.Rotate(axes="YX"),
    augd.Shift((-4, 4)),
    augd.Elastic(0.3, 2),
    augd.Crop(-2, 9),
    augd.RandomCrop(8, "label"),
    augd.Resize(10),
    augd.Brightness((0.5, 2)),
    augd.Normalize(),
    augd.Blur(1),
    augd.Relabel({1: 0}),
    augd.Lambda(lambda sample, rng: sample),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_values(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.3
    values = rng.integers(0 if dtype.startswith("u") else -60, 120, shape)
    return (values / 2 if dtype.startswith("float") else values).astype(dtype)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", HOLDERS)
def test_any_holder_gives_the_plain_result_or_names_the_entry(server, tmp_path, name, seed):
    holder = HOLDERS[name]
    rng = np.random.default_rng([seed, *name.encode()])
    for key, (contain, by_index, entries_of) in enumerate(CONTAINERS):
        axes = pick(rng, holder.axes)
        shape = [3 if axis == "C" else rng.integers(9, 14) for axis in axes]
        plain = {each: random_values(rng, shape, pick(rng, holder.dtypes)) for each in KEYS}
        border = pick(rng, ["constant", "reflect", "wrap"])
        fill = pick(rng, [0, "min"]) if border == "constant" else 0
        targets = {
            "image": augd.Image(pick(rng, ["nearest", "linear", "cubic"]), fill),
            "label": augd.Label(smooth=pick(rng, [False, True])),
        }
        steps = [pick(rng, STEPS) for _ in range(rng.integers(1, 4))]
        expected = augd.Pipeline(steps, axes=axes, targets=targets, border=border)(plain, key=key)

        held_key = pick(rng, KEYS)
        folder = [tmp_path] if name == "memmap" else []
        sample = contain(**plain | {held_key: holder.hold(plain[held_key], *folder)})
        if by_index:
            targets = list(targets.values())
            steps = [augd.RandomCrop(8, 1) if isinstance(step, augd.RandomCrop) else step for step in steps]
        aug = augd.Pipeline(steps, axes=axes, targets=targets, border=border)
        if holder.is_refused:
            with pytest.raises(augd.InvalidInput, match=rf"sample\[{KEYS.index(held_key) if by_index else held_key!r}"):
                aug(sample, key=key)
            continue
        for result, each in zip(entries_of(aug(sample, key=key)), KEYS, strict=True):
            assert_array_equal(np.asarray(result), expected[each], f"{each} of {aug} in {type(sample)}", strict=True)
