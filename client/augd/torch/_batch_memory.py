"""Shared memory that a worker hands to the loader's consumer, and takes back once nobody holds it.

Fresh shared pages cost several times what it costs to fill them. A loan lasts while any process has a
descriptor or mapping of the memory, so a batch that is queued, in use or stored away is never written again. Only a
worker process's main thread comes here.
"""

import collections
import contextlib
import os
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing import reductions

from .._for_adapters import AnyArray, system

_MOST_WATCHED = 64  # a consumer that keeps its batches must not use up our descriptors
_MOST_IDLE = 4  # or as many as a batch has tensors, since they all come back together
_SIZES_REMEMBERED = 16  # idle blocks of any other size are let go


class SharedBatchMemory:
    """The memory of one batch. If it goes `straight_to_queue`, no code looks at what `in_transit` gives."""

    def __init__(self, straight_to_queue: bool) -> None:
        self._straight_to_queue = straight_to_queue
        self._loans: dict[Block, Any] = {}
        _tensor_counts.append(0)

    def shared_bytes(self, size: int) -> "BatchBytes":
        """The same bytes twice: as a tensor that crosses to another process without a copy, and for writing."""
        with contextlib.suppress(OSError):  # no memfd, no /proc, or no memory
            if sys.platform == "win32" and self._straight_to_queue:
                block = _take(size)
                self._loans[block] = block.lend()
                return torch.from_numpy(block.memory), block.memory, block
            # The other strategy passes memory by name, and would copy a block that has none.
            if sys.platform == "linux" and torch.multiprocessing.get_sharing_strategy() == "file_descriptor":  # type: ignore[no-untyped-call]
                block = _take(size)
                opening = block.lend()
                try:
                    storage = torch.UntypedStorage._new_shared_fd_cpu(opening, size)  # type: ignore[attr-defined]
                finally:
                    os.close(opening)
                ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
                return _both(storage, block.memory.ctypes.data, block)
        storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
        return _both(storage, storage.data_ptr())

    def in_transit(self, tensor: torch.Tensor, block: "Block | None") -> Any:
        """What unpickles as this tensor over a whole block. On Windows, torch would copy it to memory of its own."""
        if block not in self._loans:
            return tensor
        return _OnUnpickling(_tensor_over, self._loans[block], tensor.dtype, tuple(tensor.shape))


def private_bytes(size: int) -> "BatchBytes":
    storage = torch.UntypedStorage(size, device="cpu")  # type: ignore[no-untyped-call]
    return _both(storage, storage.data_ptr())


def _both(storage: Any, address: int, block: "Block | None" = None) -> "BatchBytes":
    tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return tensor, np.asarray(_Bytes(address, storage.nbytes(), (storage, block and block.memory))), block


class _Bytes:
    """Memory for NumPy, whose views keep its owners alive. `Tensor.numpy` would forbid resizing the batch."""

    def __init__(self, address: int, size: int, owners: Any) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self._owners = owners


class Block(system.LendableMemory):
    """We write through a mapping of our own, whose pages are already in place. So does the server."""

    name = None
    may_be_written = False  # by a request that has not been answered, and perhaps never will be

    def __init__(self, size: int) -> None:
        super().__init__("augd-batch", size)
        self.size = size


BatchBytes = tuple[torch.Tensor, AnyArray, Block | None]

_blocks: list[Block] = []  # least recently lent first
_recent_sizes: collections.deque[int] = collections.deque(maxlen=_SIZES_REMEMBERED)
_tensor_counts = collections.deque([0], maxlen=2)  # of the last batch and the present one
system.on_fork(after_in_child=_blocks.clear)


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


class _OnUnpickling:
    """Unpickles as `function(*arguments)`. The arguments are unpickled in order."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _reduce_storage(storage: Any) -> tuple[Any, ...]:
    rebuild, arguments = reductions.reduce_storage(storage)  # type: ignore[no-untyped-call]
    if rebuild is not reductions.rebuild_storage_fd:
        return rebuild, arguments
    return _rebuild_storage, (reductions.fd_id(storage._get_shared_fd()), *arguments)  # type: ignore[no-untyped-call]


def _rebuild_storage(file: tuple[int, int], *arguments: Any) -> Any:
    """torch knows a received storage by its file, even once `share_memory_` has moved it to another. It would then
    deliver that old batch again in place of the file's new contents.
    """
    known = reductions.storage_from_cache(torch.UntypedStorage, file)  # type: ignore[no-untyped-call]
    if known is not None and not (known.is_shared() and _file_of(known) == file):
        with reductions.shared_cache.lock:
            reductions.shared_cache.pop(file, None)
    return reductions.rebuild_storage_fd(*arguments)  # type: ignore[no-untyped-call]


def _file_of(storage: Any) -> Any:
    with contextlib.suppress(RuntimeError, OSError):  # its memory is known by a name
        return reductions.fd_id(storage._get_shared_fd())  # type: ignore[no-untyped-call]


def _tensor_over(memory: AnyArray, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(memory).view(dtype).view(shape)
