"""Allocates a batch's tensors, so that results are written straight into their rows."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec import Struct

from .._for_adapters import Allocator, AnyArray, InPlace, Path
from ._batch_memory import Block, begin_batch, private_tensor, shared_tensor

_UNUSED = object()


class _Stack(Struct, frozen=True):
    """One entry of every sample. `rows` is the tensor's memory, though perhaps at another address."""

    tensor: torch.Tensor
    rows: AnyArray
    form: tuple[tuple[int, ...], str]  # a row's shape and dtype
    block: Block | None  # if the server can write there
    given: list[Any]  # the rows that were allocated, and otherwise `_UNUSED`


class Batch:
    """Give each task a `row`, run the tasks, `settle`, and take the tensors.

    A batch `for_another_process` lies in recycled memory.
    """

    def __init__(self, size: int, for_another_process: bool) -> None:
        self._size = size
        self._is_shared = for_another_process
        self.stacks: dict[Path, _Stack] = {}
        self.abandoned: set[Path] = set()
        if for_another_process:
            begin_batch()

    def row(self, number: int, view: int | None = None) -> Allocator:
        return _Row(self, number, view)

    def settle(self) -> None:
        """Every request has been answered, so only an abandoned stack may still be written."""
        for path, stack in self.stacks.items():
            if stack.block is not None:
                stack.block.may_be_written = path in self.abandoned

    def tensor_of(self, values: Sequence[Any]) -> Any:
        """The tensor whose rows these are, or None."""
        for stack in self.stacks.values():
            if len(values) == len(stack.given) and (
                all(map(operator.is_, values, stack.given)) or _are_rows(values, stack)
            ):
                return stack.tensor
        return None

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

    def add_stack(self, path: Path, shape: tuple[int, ...], dtype: str) -> _Stack | None:
        """None for rows that would be empty."""
        return None if 0 in shape else self.stacks.setdefault(path, self._new_stack((self._size, *shape), dtype))

    def _new_stack(self, shape: tuple[int, ...], dtype: str) -> _Stack:
        tensor, rows, block = (shared_tensor if self._is_shared else private_tensor)(shape, dtype)
        return _Stack(tensor, rows, (shape[1:], dtype), block, [_UNUSED] * self._size)


class _Row(Allocator):
    """A result that is allocated again is kept out of the batch's memory, and so is one unlike the first sample's.

    That entry's rows are then copied, so the memory is never delivered.
    """

    worth_a_place = 2**15  # the batch's rows share one handle

    def __init__(self, batch: Batch, number: int, view: int | None) -> None:
        self._batch = batch
        self._number = number
        self._view = () if view is None else (view,)

    def allocate(self, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        batch, number, name = self._batch, self._number, self._view + path
        if stack := batch.stacks.get(name) or batch.add_stack(name, shape, dtype):
            if stack.given[number] is not _UNUSED:
                batch.abandoned.add(name)
            elif stack.form == (shape, dtype):
                row: AnyArray = stack.rows[number]
                stack.given[number] = row
                return row
        return super().allocate(path, shape, dtype)

    def allocate_in_place(self, path: Path, shape: tuple[int, ...], dtype: str) -> tuple[AnyArray, InPlace | None]:
        row, stack = self.allocate(path, shape, dtype), self._batch.stacks.get(self._view + path)
        if stack is None or stack.block is None or stack.given[self._number] is not row:
            return row, None
        stack.block.may_be_written = True
        return row, InPlace(stack.block, self._number * row.nbytes)


def _are_rows(values: Any, stack: _Stack) -> bool:
    """For values that were wrapped on their way, as tensors are."""
    start, shape = stack.rows.__array_interface__["data"][0], stack.form[0]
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
