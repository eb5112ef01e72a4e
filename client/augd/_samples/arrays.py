"""The kinds of array that users bring. torch and PIL are only recognised if the user has imported them."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .._sharing.arrays import SharedArray
from . import containers, dtypes
from .dtypes import AnyArray
from .lazy import LazyArray, stated_dtype
from .scan import Scan

PLAIN_KINDS = frozenset({np.ndarray, SharedArray})  # which carry nothing but their values
_NAMES = frozenset(dtypes.NAMES)
_PROBED = 2**12


class Opened(NamedTuple):
    data: AnyArray | LazyArray
    dtype: str
    is_tensor: bool


def is_picture(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def is_tensor(value: object) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and isinstance(value, tensor)


def rank(value: object) -> int:
    """How many axes a value has. Anything but an array has none, even a container with an entry called "shape"."""
    if type(value) in PLAIN_KINDS:
        return value.ndim  # type: ignore[attr-defined, no-any-return]
    shape = None if isinstance(value, dict) else getattr(value, "shape", None)  # its attributes may be its items
    if not isinstance(shape, tuple):
        return 2 if is_picture(value) else 0
    is_container = not is_tensor(value) and (isinstance(value, Mapping | tuple) or containers.is_dataclass(value))
    return 0 if is_container else len(shape)


def open_array(value: Any, name: str) -> Opened:
    if type(value) is SharedArray:
        value = np.asarray(value)
    elif type(value) is not np.ndarray:
        if isinstance(value, Scan):
            return open_array(value.array, name)
        if is_tensor(value):
            return _open_tensor(value, name)
        if not isinstance(value, np.ndarray) and not is_picture(value):
            return _open_lazy(value, name)
        if isinstance(value, np.ndarray) and hasattr(value, "mask"):
            raise InvalidInput(f"{name} is a masked array, whose mask would be lost: pass `.filled(value)`")
        value = np.asarray(value)
    dtype = _supported(dtypes.name_of(value.dtype), name)
    return Opened(value.view(np.uint16) if dtype == "bfloat16" else value, dtype, False)


def probe(data: AnyArray | LazyArray, dtype: str, axis: int | None) -> AnyArray:
    """A few thousand voxels from all over an array, with a row for each index along `axis`, or else in one row."""
    side = max(2, round(_PROBED ** (1 / (len(data.shape) - (axis is not None)))))
    if isinstance(data, np.ndarray):
        windows = [[slice(None, None, -(-n // side)) for n in data.shape]]
    else:  # strides would read every chunk
        windows = [[slice(at := max(n - side, 0) * k // 2, min(at + side, n)) for n in data.shape] for k in range(3)]
    if axis is None:
        return dtypes.numbers(np.hstack([data[tuple(window)].reshape(1, -1) for window in windows]), dtype)
    parts = [data[(*window[:axis], slice(None), *window[axis + 1 :])] for window in windows]
    return dtypes.numbers(np.hstack([part.swapaxes(0, axis).reshape(data.shape[axis], -1) for part in parts]), dtype)


def readable_form(value: object) -> str:
    """What to pass in place of an image that augd cannot read."""
    if type(value).__module__.startswith("SimpleITK"):
        return "`SimpleITK.GetArrayFromImage` of it"
    return "its `.dataobj`" if hasattr(value, "dataobj") else "a NumPy array"


def hand_back(array: AnyArray, dtype: str, as_tensor: bool) -> Any:
    if as_tensor:
        torch = sys.modules["torch"]
        if dtype == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
    if dtype != "bfloat16":
        return array
    if "ml_dtypes" not in sys.modules:
        raise InvalidInput("NumPy has no bfloat16: pass tensors, or choose another Image(dtype=...)")
    return array.view(sys.modules["ml_dtypes"].bfloat16)


def _open_lazy(value: Any, name: str) -> Opened:
    stated = stated_dtype(value)
    if stated is None or not hasattr(value, "__getitem__") or not hasattr(value, "shape"):
        raise InvalidInput(f"{name} is a {type(value).__name__}, which augd cannot read: pass {readable_form(value)}")
    lazy = LazyArray(value, stated, name)
    return Opened(lazy, _supported(dtypes.name_of(lazy.dtype), name), False)


def _open_tensor(value: Any, name: str) -> Opened:
    torch = sys.modules["torch"]
    tensor = value if type(value) is torch.Tensor else value.as_subclass(torch.Tensor)
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise InvalidInput(f"{name} is not a dense tensor on the CPU: call `.cpu()` or `.to_dense()` on it first")
    dtype = _supported(str(tensor.dtype).removeprefix("torch."), name)
    tensor = tensor.detach().resolve_neg()
    data = tensor.view(torch.int16).numpy().view(np.uint16) if dtype == "bfloat16" else tensor.numpy()
    return Opened(data, dtype, True)


def _supported(dtype: str, name: str) -> str:
    if dtype not in _NAMES:
        raise InvalidInput(f"{name} has dtype {dtype}: convert it to bool, an integer or a float of up to 64 bits")
    return dtype
