"""Shared memory that a worker hands to the loader's consumer, and takes back once nobody holds it.

Fresh shared pages cost several times what it costs to fill them. Each hand-over opens the memory anew and locks
that opening. The kernel keeps the lock while any process has a descriptor or mapping of it, so a batch that is
queued, in use or stored away is never written again. Only a worker process's main thread comes here.
"""

import collections
import contextlib
import fcntl
import mmap
import os
import weakref
from typing import Any

import numpy as np
import torch
from torch.multiprocessing import reductions

from augd_protocol import memfd

from ._samples.dtypes import AnyArray

_MOST_WATCHED = 64  # a consumer that keeps its batches must not use up our descriptors
_MOST_IDLE = 4
_SIZES_REMEMBERED = 16  # idle blocks of any other size are let go


class Handover:
    """The memory of one batch."""

    def __init__(self) -> None:
        self._files: list[tuple[int, int]] = []

    def shared_bytes(self, size: int) -> tuple[torch.Tensor, AnyArray]:
        """The same bytes twice: as a tensor that crosses to another process without a copy, and for writing."""
        # The other strategy passes memory by name, and would copy a block that has none.
        if torch.multiprocessing.get_sharing_strategy() == "file_descriptor":  # type: ignore[no-untyped-call]
            with contextlib.suppress(OSError):  # no memfd, or no /proc
                block = _take(size)
                storage = block.lend()
                self._files.append(block.file)
                return _both(storage, block.address, block.memory)
        storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
        return _both(storage, storage.data_ptr())

    def wrap(self, batch: Any) -> Any:
        """What to put on the queue. It unpickles as `batch`."""
        return _Call(_last, _Call(_forget, self._files), batch) if self._files else batch


def private_bytes(size: int) -> tuple[torch.Tensor, AnyArray]:
    storage = torch.UntypedStorage(size, device="cpu")  # type: ignore[no-untyped-call]
    return _both(storage, storage.data_ptr())


def _both(storage: Any, address: int, mapping: Any = None) -> tuple[torch.Tensor, AnyArray]:
    tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return tensor, np.asarray(_Bytes(address, storage.nbytes(), (storage, mapping)))


class _Bytes:
    """Memory for NumPy, whose views keep its owners alive. `Tensor.numpy` would forbid resizing the batch."""

    def __init__(self, address: int, size: int, owners: Any) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self._owners = owners


class _Block:
    """We write through a mapping of our own, whose pages are already in place."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._descriptor = memfd.create("augd-batch")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self.file = reductions.fd_id(self._descriptor)  # type: ignore[no-untyped-call]
        self.memory = np.frombuffer(mmap.mmap(self._descriptor, size), np.uint8)
        self.address = self.memory.ctypes.data

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return True

    def lend(self) -> Any:
        """A storage that holds the lock."""
        opening = os.open(f"/proc/self/fd/{self._descriptor}", os.O_RDWR | os.O_CLOEXEC)
        try:
            fcntl.flock(opening, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if self.is_free():
                raise OSError("this system's locks do not tell two openings apart")
            return torch.UntypedStorage._new_shared_fd_cpu(opening, self.size)  # type: ignore[attr-defined]
        finally:
            os.close(opening)


_blocks: list[_Block] = []  # least recently lent first
_recent_sizes: collections.deque[int] = collections.deque(maxlen=_SIZES_REMEMBERED)
os.register_at_fork(after_in_child=_blocks.clear)


def _take(size: int) -> _Block:
    _recent_sizes.append(size)
    free = [block for block in _blocks if block.is_free()]
    block = next((block for block in reversed(free) if block.size == size), None) or _Block(size)
    spare = [other for other in free if other is not block and other.size in _recent_sizes][-_MOST_IDLE:]
    _blocks[:] = [*(other for other in _blocks if other in spare or other not in free), block][-_MOST_WATCHED:]
    return block


class _Call:
    """Unpickles as `function(*arguments)`. The arguments are unpickled in order."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _forget(files: list[tuple[int, int]]) -> None:
    """torch knows a received storage by its file, even once `share_memory_` has moved it to another. It would then
    deliver that old batch again in place of the file's new contents.
    """
    with reductions.shared_cache.lock:
        for file in files:
            reductions.shared_cache.pop(file, None)


def _last(*values: Any) -> Any:
    return values[-1]
