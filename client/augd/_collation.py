"""Writes a batch's results straight into the tensors that the DataLoader will hand over.

The stock collate function copies every sample into fresh shared memory. Here each sample is already a row of
such a tensor, and its container has a type that tells collate so. Any other collate function sees plain rows.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ._planning.planner import Allocate, allocate_plainly
from ._samples import dtypes
from ._samples.dtypes import AnyArray
from ._samples.entries import Path


class Batch:
    def __init__(self, size: int) -> None:
        self._size = size
        self._stacks: dict[Path, tuple[torch.Tensor, AnyArray, str]] = {}

    def allocator(self, row: int, sample: Any) -> Allocate:
        """A sample with no container to mark will be copied by collate all the same."""
        return functools.partial(self._allocate, row) if type(sample) in _MARKED else allocate_plainly

    def _allocate(self, row: int, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        if path not in self._stacks:
            tensor = _empty((self._size, *shape), getattr(torch, dtype))
            rows = tensor.view(torch.uint8).numpy().view(dtypes.storage(dtype))
            self._stacks[path] = tensor, rows, dtype
        _, rows, stacked_dtype = self._stacks[path]
        if rows.shape[1:] != shape or stacked_dtype != dtype:
            return np.empty(shape, dtypes.storage(dtype))
        result: AnyArray = rows[row]
        return result

    def mark(self, samples: list[Any]) -> list[Any]:
        """Collate looks only at the type of the first sample."""
        if samples and (marked := _MARKED.get(type(samples[0]))):
            samples[0] = marked(samples[0])
            samples[0].stacks = [tensor for tensor, _, _ in self._stacks.values()]
        return samples


class _Marked:
    stacks: list[torch.Tensor]
    plain: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return self.plain, (self.plain(self),)


class _Dict(_Marked, dict[Any, Any]):
    plain = dict


class _Tuple(_Marked, tuple[Any, ...]):
    plain = tuple


class _List(_Marked, list[Any]):
    plain = list


_MARKED: dict[type, Any] = {dict: _Dict, tuple: _Tuple, list: _List}


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if get_worker_info() is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)  # type: ignore[no-untyped-call]
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)


def _is_row(value: Any, stack: torch.Tensor, row: int) -> bool:
    """A collate function of the user's may have replaced, reordered or dropped samples before calling ours."""
    if type(value) is np.ndarray:
        address, whole, dtype = (
            value.ctypes.data,
            value.flags.c_contiguous,
            f"torch.{dtypes.name_of(value.dtype)}",
        )
    elif type(value) is torch.Tensor and not value.requires_grad:
        address, whole, dtype = value.data_ptr(), value.is_contiguous(), str(value.dtype)
    else:
        return False
    at_row = address == stack.data_ptr() + row * value.nbytes
    return at_row and whole and value.shape == stack.shape[1:] and dtype == str(stack.dtype)


def _collate_marked(samples: Any, *, collate_fn_map: Any) -> Any:
    stacks = getattr(samples[0], "stacks", [])

    def collate_rows(rows: Any, *, collate_fn_map: Any, stock: Any = collate_fn_map) -> Any:
        for stack in stacks:
            if len(stack) == len(rows) and all(_is_row(value, stack, row) for row, value in enumerate(rows)):
                return stack
        return collate(rows, collate_fn_map=stock)

    plain = [samples[0].plain(samples[0]), *samples[1:]]
    return collate(plain, collate_fn_map=collate_fn_map | {torch.Tensor: collate_rows, np.ndarray: collate_rows})


default_collate_fn_map.update(dict.fromkeys(_MARKED.values(), _collate_marked))
