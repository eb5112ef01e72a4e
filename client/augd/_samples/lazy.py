"""Arrays that are read by slicing: zarr, h5py, tensorstore, xarray, nibabel's `dataobj` and users' own."""

import operator
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from . import dtypes
from .dtypes import AnyArray

# Their slices always have the dtype that they state, so it need not be tried.
_TRUE_TO_DTYPE = {("h5py", "Dataset"), ("zarr", "Array"), ("tensorstore", "TensorStore")}


def stated_dtype(value: Any) -> np.dtype[Any] | None:
    dtype = getattr(value, "dtype", None)
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) else None


class LazyArray:
    """Gives plain arrays of one dtype, indexed from 0.

    That dtype is the one that slicing gives. A NIfTI, say, states how its values are stored, and slices to the
    values after its slope and intercept.
    """

    def __init__(self, source: Any, stated: np.dtype[Any], name: str) -> None:
        self._name = name
        try:
            self.shape = tuple(map(operator.index, source.shape))
        except TypeError:
            raise InvalidInput(
                f"{name} has shape {source.shape}, in which some lengths are unknown: load it into a NumPy array first"
            ) from None
        kind = (type(source).__module__.partition(".")[0], type(source).__name__)
        if kind == ("tensorstore", "TensorStore"):
            self.chunks = source.chunk_layout.read_chunk.shape
            source = source.translate_to[0]  # a slice of one keeps the indices of the whole
        else:
            self.chunks = getattr(source, "chunks", None)
        self._source = source
        self.dtype = stated if kind in _TRUE_TO_DTYPE or 0 in self.shape else self._sliced_dtype(stated)

    def __getitem__(self, window: Any) -> AnyArray:
        """`window` is a slice for each axis, or `...` for all."""
        if window is ...:
            window = (slice(None),) * len(self.shape)
        part = self._read(window)
        if part.dtype != self.dtype:
            part = self._in_own_dtype(part)
        return part.view(np.uint16) if dtypes.name_of(self.dtype) == "bfloat16" else part

    def _sliced_dtype(self, stated: np.dtype[Any]) -> np.dtype[Any]:
        """An empty slice reads nothing. Not all arrays can give one, so a voxel settles any doubt."""
        try:
            if np.asarray(self._source[(slice(0, 0),) * len(self.shape)]).dtype == stated:
                return stated
        except Exception:
            pass
        try:
            return np.asarray(self._source[(slice(0, 1),) * len(self.shape)]).dtype
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            raise InvalidInput(
                f"{self._name} is a {type(self._source).__name__}, which does not slice to NumPy arrays ({error}): "
                "pass a NumPy array"
            ) from error

    def _read(self, window: tuple[slice, ...]) -> AnyArray:
        given = self._source[window]
        part = np.asarray(given)
        wanted = tuple(len(range(length)[cut]) for length, cut in zip(self.shape, window))
        if part.shape != wanted:
            raise InvalidInput(
                f"{self._name} gave shape {part.shape} for a slice of shape {wanted}, so augd cannot read it in "
                "parts: pass a NumPy array"
            )
        if isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False)):
            raise InvalidInput(
                f"{self._name} has masked voxels, whose stored values are not data: pass `array[...].filled(value)`"
            )
        return part

    def _in_own_dtype(self, part: AnyArray) -> AnyArray:
        if part.dtype.kind in "biuf":
            with np.errstate(invalid="ignore", over="ignore"):
                converted = part.astype(self.dtype)
            if self.dtype.kind == "f" or np.array_equal(converted, part):
                return converted
        raise InvalidInput(
            f"{self._name} gave {self.dtype} at first, and then {part.dtype} values that do not fit it: "
            "make its slices all of one dtype, or pass a NumPy array"
        )
