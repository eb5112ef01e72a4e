"""Shared memory that a worker hands to the loader's consumer, and takes back once nobody holds it.

Fresh shared pages cost several times what it costs to fill them. A loan lasts while any process has a
mapping of the memory, so a batch that is queued, in use or stored away is never written again. Only a
worker process's main thread comes here.
"""

import collections
import contextlib
import math
import sys
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from torch.multiprocessing import reductions

from .._for_adapters import AnyArray, OwnedBytes, dtypes, system

_MOST_WATCHED = 64  # a consumer that keeps its batches must not use up our descriptors
_MOST_IN_A_BATCH = 32  # a block takes more descriptors than torch's own memory does
_MOST_BY_VALUE = 2**15  # bytes
_MOST_IDLE = 4  # or as many as a batch has tensors, since they all come back together
_SIZES_REMEMBERED = 16  # idle blocks of any other size are let go


def begin_batch() -> None:
    _tensor_counts.append(0)


def shared_tensor(shape: tuple[int, ...], dtype: str) -> "BatchMemory":
    """The same values twice: as a tensor that crosses to another process without a copy, and for writing."""
    size = _size_of(shape, dtype)
    # On Linux each block takes a descriptor, which a program that asks for the other strategy has too few of.
    may_lend = sys.platform == "win32" or torch.multiprocessing.get_sharing_strategy() == "file_descriptor"  # type: ignore[no-untyped-call]
    if may_lend and _tensor_counts[-1] < _MOST_IN_A_BATCH:
        with contextlib.suppress(OSError):  # no memfd, no /proc, or no memory
            block = _take(size)
            _unsent[block.address, size] = loan = block.lend()
            ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
            values = np.ndarray(shape, dtypes.storage(dtype), np.asarray(OwnedBytes(block.address, size, loan)))
            return _tensor_over(values, dtype, shape), values, block
    return _both(torch.UntypedStorage._new_shared(size), shape, dtype)  # type: ignore[no-untyped-call]


def send_small_by_value() -> None:
    """From now on, for this worker. torch would give each field of a header its own shared memory and connection."""
    ForkingPickler.register(torch.Tensor, _reduce_tensor)


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    if tensor.layout == torch.strided and tensor.is_cpu and tensor.untyped_storage().nbytes() <= _MOST_BY_VALUE:
        with contextlib.suppress(RuntimeError, TypeError):  # it needs gradients, or has a dtype that NumPy lacks
            if not (vars(tensor) or tensor.is_shared()):  # type: ignore[no-untyped-call]
                return _from_numpy, (tensor.numpy(),)
    return reductions.reduce_tensor(tensor)  # type: ignore[no-untyped-call]


def private_tensor(shape: tuple[int, ...], dtype: str) -> "BatchMemory":
    return _both(torch.UntypedStorage(_size_of(shape, dtype), device="cpu"), shape, dtype)  # type: ignore[no-untyped-call]


def _size_of(shape: tuple[int, ...], dtype: str) -> int:
    return math.prod(shape) * dtypes.storage(dtype).itemsize


def _both(storage: Any, shape: tuple[int, ...], dtype: str) -> "BatchMemory":
    """`Tensor.numpy` would forbid resizing the batch."""
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device="cpu").set_(storage).view(shape)
    memory = np.asarray(OwnedBytes(storage.data_ptr(), storage.nbytes(), storage))
    return tensor, memory.view(dtypes.storage(dtype)).reshape(shape), None


class Block(system.LendableMemory):
    """We write through a mapping of our own, whose pages are already in place. So does the server."""

    name = None
    may_be_written = False  # by a request that has not been answered, and perhaps never will be

    def __init__(self, size: int) -> None:
        super().__init__("augd-batch", size)
        self.size = size
        self.address: int = self.memory.ctypes.data


BatchMemory = tuple[torch.Tensor, AnyArray, Block | None]

_blocks: list[Block] = []  # least recently lent first
_unsent: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()  # loans, by address and size
_recent_sizes: collections.deque[int] = collections.deque(maxlen=_SIZES_REMEMBERED)
_tensor_counts = collections.deque([0], maxlen=2)  # of the last batch and the present one
system.on_fork(after_in_child=_blocks.clear)
system.on_fork(after_in_child=_unsent.clear)


def _take(size: int) -> Block:
    _recent_sizes.append(size)
    _tensor_counts[-1] += 1
    most_idle = max(_MOST_IDLE, *_tensor_counts)
    free = [block for block in _blocks if block.is_free()]
    usable = [block for block in free if not block.may_be_written]
    block = next((block for block in reversed(usable) if block.size == size), None) or Block(size)
    spare = [other for other in usable if other is not block and other.size in _recent_sizes][-most_idle:]
    _blocks[:] = [*(other for other in _blocks if other in spare or other not in free), block][-_MOST_WATCHED:]
    return block


def _reduce_storage(storage: Any) -> tuple[Any, ...]:
    """torch would pass a descriptor, over a new connection that takes longer than a small batch's augmentation."""
    place = storage.data_ptr(), storage.nbytes()
    if storage.device.type == "cpu" and (loan := _unsent.pop(place, None)) is not None:
        return _storage_over, (loan,)
    return reductions.reduce_storage(storage)  # type: ignore[no-untyped-call, no-any-return]


def _storage_over(borrowed: AnyArray) -> Any:
    return _from_numpy(borrowed).untyped_storage()


def for_the_queue(value: Any) -> Any:
    """For a batch's tensor that has no views, and is next pickled. Its own pickle takes longer at both ends."""
    if type(value) is torch.Tensor and (loan := _unsent.pop((value.data_ptr(), value.nbytes), None)):
        return _LentTensor(loan, str(value.dtype).removeprefix("torch."), tuple(value.shape))
    return value


class _LentTensor(Struct):
    loan: Any
    dtype: str
    shape: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _tensor_over, (self.loan, self.dtype, self.shape)


def _tensor_over(memory: AnyArray, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    tensor = _from_numpy(np.ndarray(shape, "int16" if dtype == "bfloat16" else dtype, memory))
    return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor


def _from_numpy(values: AnyArray) -> torch.Tensor:
    """Sharing a tensor again moves its storage to other memory. NumPy's views of it stay here, so that must last."""
    tensor = torch.from_numpy(values)
    vars(tensor.untyped_storage())["_augd_memory"] = values
    return tensor
