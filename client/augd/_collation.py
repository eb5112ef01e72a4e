"""Writes a batch's results straight into the tensors that the DataLoader will hand over.

The stock collate function copies every sample into fresh shared memory. Here each sample is already a row of
such a tensor, and its container has a type that tells collate so. Any other collate function sees plain rows.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ._handover import shared_bytes
from ._planning.planner import Allocate, allocate_plainly
from ._samples import dtypes
from ._samples.dtypes import AnyArray
from ._samples.entries import Path


class _Stack(NamedTuple):
    """One entry of every sample. `rows` is the tensor's memory, though perhaps at another address."""

    tensor: torch.Tensor
    rows: AnyArray
    dtype: str


class Batch:
    def __init__(self, size: int) -> None:
        self._size = size
        self._stacks: dict[Path, _Stack] = {}

    def allocator(self, row: int, sample: Any) -> Allocate:
        """A sample with no container to mark will be copied by collate all the same."""
        return functools.partial(self._allocate, row) if type(sample) in _MARKED else allocate_plainly

    def _allocate(self, row: int, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        if path not in self._stacks:
            self._stacks[path] = _new_stack((self._size, *shape), dtype)
        _, rows, stacked_dtype = self._stacks[path]
        if rows.shape[1:] != shape or stacked_dtype != dtype:
            return np.empty(shape, dtypes.storage(dtype))
        result: AnyArray = rows[row]
        return result

    def mark(self, samples: list[Any]) -> list[Any]:
        """Collate looks only at the type of the first sample."""
        if samples and (marked := _MARKED.get(type(samples[0]))):
            samples[0] = marked(samples[0])
            samples[0].stacks = list(self._stacks.values())
        return samples


class _Marked:
    stacks: list[_Stack]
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


def _new_stack(shape: tuple[int, ...], dtype: str) -> _Stack:
    size = math.prod(shape) * dtypes.storage(dtype).itemsize
    if get_worker_info() is None:
        tensor = torch.empty(size, dtype=torch.uint8, device="cpu")
        memory = tensor.numpy()
    else:
        tensor, memory = shared_bytes(size)
    return _Stack(
        tensor.view(getattr(torch, dtype)).view(shape), memory.view(dtypes.storage(dtype)).reshape(shape), dtype
    )


def _are_rows(values: Any, stack: _Stack) -> bool:
    """A collate function of the user's may have replaced, reordered or dropped samples before calling ours."""
    if len(values) != len(stack.rows):
        return False
    start, shape = stack.rows.ctypes.data, stack.rows.shape[1:]
    for row, value in enumerate(values):
        if type(value) is np.ndarray and value.dtype == stack.rows.dtype and value.flags.c_contiguous:
            address = value.__array_interface__["data"][0]
        elif type(value) is torch.Tensor and value.dtype == stack.tensor.dtype and value.is_contiguous():
            address = None if value.requires_grad else value.data_ptr()
        else:
            return False
        if address != start + row * value.nbytes or value.shape != shape:
            return False
    return True


def _collate_marked(samples: Any, *, collate_fn_map: Any) -> Any:
    stacks = getattr(samples[0], "stacks", [])

    def collate_rows(rows: Any, *, collate_fn_map: Any, stock: Any = collate_fn_map) -> Any:
        for stack in stacks:
            if _are_rows(rows, stack):
                return stack.tensor
        return collate(rows, collate_fn_map=stock)

    plain = [samples[0].plain(samples[0]), *samples[1:]]
    return collate(plain, collate_fn_map=collate_fn_map | {torch.Tensor: collate_rows, np.ndarray: collate_rows})


default_collate_fn_map.update(dict.fromkeys(_MARKED.values(), _collate_marked))
