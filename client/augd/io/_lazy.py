"""A chunked or very large file as an array that reads only what is sliced."""

import contextlib
import operator
import os
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .._for_adapters import system
from . import _formats
from ._arranging import read_part
from ._formats.stored import Array, FileToOpen, Stored, admit, reading
from ._naming import Naming


class Source(NamedTuple):
    path: Path
    limit: int
    level: int = 0
    series: int | None = None

    def request(self, open_files: contextlib.ExitStack) -> FileToOpen:
        return FileToOpen(self.path, self.limit, open_files, self.level, self.series)


class _Opening:
    """Its files close once nothing refers to it, and so never under a thread that is reading."""

    def __init__(self, array: Any, open_files: contextlib.ExitStack) -> None:
        self.array, self.process = array, os.getpid()
        weakref.finalize(self, open_files.pop_all().close)


_holding_descriptors: list[weakref.ref["LazyFile"]] = []  # the oldest first


class LazyFile:
    """It takes whole numbers, slices and `...`. Each process opens the file anew, or they would share its offset."""

    def __init__(self, source: Source, file: Stored, naming: Naming, open_files: contextlib.ExitStack) -> None:
        self._source, self._naming, self._name = source._replace(path=source.path.absolute()), naming, file.name
        self._keep(_Opening(file.array, open_files))
        self._stored_shape = tuple(map(int, file.array.shape))
        lengths = dict(zip(naming.stored, self._stored_shape))
        chunks = dict(zip(naming.stored, getattr(file.array, "chunks", ())))
        self.shape = tuple(lengths.get(axis, 1) for axis in naming.wanted)
        self.ndim = len(self.shape)
        self.chunks = tuple(chunks.get(axis, 1) for axis in naming.wanted) if chunks else None
        self.dtype: np.dtype[Any] = np.dtype(file.array.dtype).newbyteorder("=")

    def __getitem__(self, window: Any) -> Any:
        items = list(window) if isinstance(window, tuple) else [window]
        at = next((number for number, item in enumerate(items) if item is ...), len(items))
        items[at : at + 1] = [slice(None)] * (self.ndim - len(items) + (at < len(items)))
        if len(items) != self.ndim:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        cuts, within, shape = {}, list[slice | int](), []
        for axis, length, item in zip(self._naming.wanted, self.shape, items):
            is_slice = isinstance(item, slice)
            chosen = range(length)[item] if is_slice else range(at := range(length)[operator.index(item)], at + 1)
            low, high = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
            cuts[axis] = slice(low, high + 1, abs(chosen.step))
            within.append(slice(None, None, 1 if chosen.step > 0 else -1) if is_slice else 0)
            shape.append(len(chosen))
        return (self._read(cuts, shape) if all(shape) else np.empty(shape, self.dtype))[tuple(within)]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def __repr__(self) -> str:
        return f"<{self.shape} {self.dtype} in {self._name}>"

    def _read(self, cuts: dict[str, slice], shape: list[int]) -> Array:
        admit(self._name, shape, self.dtype.itemsize, self._source.limit, is_preview=False)
        opening = self._opened
        if opening is None or opening.process != os.getpid():
            with contextlib.ExitStack() as open_files:
                array = _formats.read(self._source.request(open_files)).array
                if tuple(array.shape) != self._stored_shape or np.dtype(array.dtype).newbyteorder("=") != self.dtype:
                    raise InvalidInput(f"{self._name} has been replaced since it was read: read it again")
                self._keep(opening := _Opening(array, open_files))
        with reading(self._name):
            part = read_part(opening.array, self._naming.stored, self._naming.wanted, cuts, {})
        return part.astype(self.dtype, copy=False)

    def _keep(self, opening: _Opening) -> None:
        """A list of slides may be longer than the number of files that a process can have open."""
        self._opened: _Opening | None = opening
        if (most := system.most_descriptors()) and not self._source.path.is_dir():
            _holding_descriptors.append(weakref.ref(self))
            if len(_holding_descriptors) > most // 4:
                _holding_descriptors[:] = [each for each in _holding_descriptors if each() is not None]
            if len(_holding_descriptors) > most // 4 and (oldest := _holding_descriptors.pop(0)()) is not None:
                oldest._opened = None
