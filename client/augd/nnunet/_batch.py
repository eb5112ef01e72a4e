"""A batch's tensors, and the way of results into them."""

import math
import multiprocessing
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import augd

from .._for_adapters import Allocator, AnyArray, Path


class Batch:
    """Each tensor is made when its first row is wanted. The image's is number 0, and the targets' follow."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._tensors: dict[int, torch.Tensor] = {}
        self._has_levels = False

    def row(self, tensor: int, index: int, shape: Sequence[int], dtype: Any) -> AnyArray:
        if tensor not in self._tensors:
            self._tensors[tensor] = _empty((self._size, *shape), np.dtype(dtype))
        row: AnyArray = self._tensors[tensor].numpy()[index]
        return row

    def put(self, index: int, image: AnyArray, target: AnyArray | list[AnyArray]) -> None:
        self._has_levels = isinstance(target, list)
        for tensor, values in enumerate([image, *(target if isinstance(target, list) else [target])]):
            row = self.row(tensor, index, values.shape, values.dtype if tensor else np.float32)
            if row.__array_interface__ != values.__array_interface__:
                row[...] = values

    def entries(self) -> dict[str, Any]:
        data, *targets = (self._tensors[number] for number in sorted(self._tensors))
        return {"data": data, "target": targets if self._has_levels else targets[0]}


class Rows(Allocator):
    """Has a sample's results written into the batch. `tensors` numbers the entries that go there as they are."""

    def __init__(self, batch: Batch, index: int, tensors: dict[str, int], patch_size: tuple[int, ...]) -> None:
        self._batch, self._index, self._tensors, self._patch_size = batch, index, tensors, patch_size

    def allocate(self, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        name, size = str(path[0]), shape[-len(self._patch_size) :]
        if size != self._patch_size:
            raise augd.InvalidInput(
                f"the trainer's pipeline returns patches of {size}, but the plans' patch size is {self._patch_size}: "
                "add a CenterCrop of that size to the pipeline"
            )
        if name in self._tensors and dtype in ("float32", "int16"):
            return self._batch.row(self._tensors[name], self._index, shape, dtype)
        return super().allocate(path, shape, dtype)


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> torch.Tensor:
    kind = torch.from_numpy(np.empty(0, dtype)).dtype
    if multiprocessing.parent_process() is None:
        return torch.empty(shape, dtype=kind)
    # A worker's queue would copy any other tensor into shared memory. torch's own collate function does the same.
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)  # type: ignore[no-untyped-call]
    return torch.empty(0, dtype=kind).set_(storage).view(shape)
