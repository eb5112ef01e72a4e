"""Writes a batch's results straight into the tensors that the DataLoader will hand over.

The stock collate function copies every sample into fresh memory. Here each sample is already a row of such a tensor,
and collate is given the `Batch` in place of its samples. Code that held a row could tell that it is shared with the
batch, so this is only for loaders in which nothing but the stock collate function sees the samples.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from .._seam import Allocate, AnyArray, Path, allocate_plainly, dtypes
from ._batch_memory import SharedBatchMemory, private_bytes


class _Stack(NamedTuple):
    """One entry of every sample. `rows` is the tensor's memory, though perhaps at another address."""

    tensor: torch.Tensor
    rows: AnyArray
    dtype: str


class Batch:
    def __init__(self, size: int, for_another_process: bool) -> None:
        self.samples: list[Any] = []
        self._size = size
        self._shared = SharedBatchMemory() if for_another_process else None
        self._stacks: dict[Path, _Stack] = {}

    def allocator(self, row: int) -> Allocate:
        return functools.partial(self._allocate, row)

    def collate(self, stock: Any) -> Any:
        collators = dict.fromkeys((torch.Tensor, np.ndarray), functools.partial(self._collate_rows, stock=stock))
        collated = collate(self.samples, collate_fn_map=stock | collators)
        return collated if self._shared is None else self._shared.wrap(collated)

    def _allocate(self, row: int, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        if 0 in shape:
            return allocate_plainly(path, shape, dtype)
        if path not in self._stacks:
            self._stacks[path] = self._new_stack((self._size, *shape), dtype)
        _, rows, stacked_dtype = self._stacks[path]
        if rows.shape[1:] != shape or stacked_dtype != dtype:
            return allocate_plainly(path, shape, dtype)
        result: AnyArray = rows[row]
        return result

    def _new_stack(self, shape: tuple[int, ...], dtype: str) -> _Stack:
        size = math.prod(shape) * dtypes.storage(dtype).itemsize
        tensor, memory = private_bytes(size) if self._shared is None else self._shared.shared_bytes(size)
        return _Stack(
            tensor.view(getattr(torch, dtype)).view(shape), memory.view(dtypes.storage(dtype)).reshape(shape), dtype
        )

    def _collate_rows(self, values: Any, *, collate_fn_map: Any, stock: Any) -> Any:
        for stack in self._stacks.values():
            if _are_rows(values, stack):
                return stack.tensor
        return collate(values, collate_fn_map=stock)


def _are_rows(values: Any, stack: _Stack) -> bool:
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


def _collate_batch(batches: list[Batch], *, collate_fn_map: Any) -> Any:
    (batch,) = batches
    return batch.collate(collate_fn_map)


default_collate_fn_map[Batch] = _collate_batch
