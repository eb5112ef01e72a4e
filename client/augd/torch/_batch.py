"""Allocates a batch's tensors, so that results are written straight into their rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._for_adapters import Allocator, AnyArray, InPlace, Path, dtypes
from ._batch_memory import Block, begin_batch, private_bytes, shared_bytes


class _Stack(NamedTuple):
    """One entry of every sample. `rows` is the tensor's memory, though perhaps at another address."""

    tensor: torch.Tensor
    rows: AnyArray
    dtype: str
    block: Block | None  # if the server can write there
    given: dict[int, AnyArray]  # the rows that were allocated


class Batch:
    """Give each task a `row`, run the tasks, `settle`, and take the tensors.

    A batch `for_another_process` lies in recycled memory.
    """

    def __init__(self, size: int, for_another_process: bool) -> None:
        self._size = size
        self._is_shared = for_another_process
        self._stacks: dict[Path, _Stack] = {}
        self.abandoned: set[Path] = set()
        if for_another_process:
            begin_batch()

    def row(self, number: int, view: int | None = None) -> Allocator:
        return _Row(self, number, view)

    def settle(self) -> None:
        """Every request has been answered, so only an abandoned stack may still be written."""
        for path, stack in self._stacks.items():
            if stack.block is not None:
                stack.block.may_be_written = path in self.abandoned

    def tensor_of(self, values: Sequence[Any]) -> Any:
        """The tensor whose rows these are, or None."""
        return next((stack.tensor for stack in self._stacks.values() if _are_rows(values, stack)), None)

    def stack(self, values: Sequence[AnyArray]) -> Any:
        """The same, but arrays that are not yet rows are copied into a new tensor."""
        if (tensor := self.tensor_of(values)) is not None:
            return tensor
        stack = self._new_stack((self._size, *values[0].shape), values[0].dtype.name)
        np.stack(values, out=stack.rows)
        return stack.tensor

    def copy_of(self, values: AnyArray) -> Any:
        stack = self._new_stack(values.shape, values.dtype.name)
        stack.rows[...] = values
        return stack.tensor

    def stack_for(self, path: Path, shape: tuple[int, ...], dtype: str) -> _Stack | None:
        """None if the result cannot be a row, being empty or unlike the first sample's."""
        if 0 in shape:
            return None
        stack = self._stacks.get(path)
        if stack is None:
            stack = self._stacks[path] = self._new_stack((self._size, *shape), dtype)
        return stack if stack.rows.shape[1:] == shape and stack.dtype == dtype else None

    def _new_stack(self, shape: tuple[int, ...], dtype: str) -> _Stack:
        size = math.prod(shape) * dtypes.storage(dtype).itemsize
        tensor, memory, block = shared_bytes(size) if self._is_shared else private_bytes(size)
        rows = memory.view(dtypes.storage(dtype)).reshape(shape)
        return _Stack(tensor.view(getattr(torch, dtype)).view(shape), rows, dtype, block, {})


class _Row(Allocator):
    """A result that is allocated again is kept out of the batch's memory.

    That entry's rows are then copied, so the memory is never delivered.
    """

    def __init__(self, batch: Batch, number: int, view: int | None) -> None:
        self._batch = batch
        self._number = number
        self._view = () if view is None else (view,)
        self._stacks: dict[Path, _Stack] = {}

    def allocate(self, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        if self._stacks.pop(path, None):
            self._batch.abandoned.add((*self._view, *path))
        elif stack := self._batch.stack_for((*self._view, *path), shape, dtype):
            self._stacks[path] = stack
            stack.given[self._number] = stack.rows[self._number]
            return stack.given[self._number]
        return super().allocate(path, shape, dtype)

    def allocate_in_place(self, path: Path, shape: tuple[int, ...], dtype: str) -> tuple[AnyArray, InPlace | None]:
        row, stack = self.allocate(path, shape, dtype), self._stacks.get(path)
        if stack is None or stack.block is None:
            return row, None
        stack.block.may_be_written = True
        return row, InPlace(stack.block, self._number * stack.rows[0].nbytes)


def _are_rows(values: Any, stack: _Stack) -> bool:
    if len(values) != len(stack.rows):
        return False
    start, shape = stack.rows.ctypes.data, stack.rows.shape[1:]
    for row, value in enumerate(values):
        if value is not None and value is stack.given.get(row):
            continue
        if type(value) is np.ndarray and value.dtype == stack.rows.dtype and value.flags.c_contiguous:
            address = value.__array_interface__["data"][0]
        elif type(value) is torch.Tensor and value.dtype == stack.tensor.dtype and value.is_contiguous():
            address = None if value.requires_grad else value.data_ptr()
        else:
            return False
        if address != start + row * value.nbytes or value.shape != shape:
            return False
    return True
