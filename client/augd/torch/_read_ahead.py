"""Takes several samples from a stream, so that they can share a request."""

import copy
import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .. import Locations
from .._for_adapters import containers, is_picture

_MOST_BYTES = 2**23
_VALUE_BYTES = 256  # what any value counts as, for the time that it takes to look at
_IMMUTABLE = (str, bytes, int, float, complex, np.number, np.bool_, os.PathLike, type(None), Locations)


def read_group(stream: Iterator[Any], most: int) -> tuple[list[Any], Exception | None]:
    """Up to `most` samples, and what the stream raised after them, which may be its end.

    A stream may refill one buffer, or close a file, to make its next sample. So a sample waits for the next only as a
    copy. One that is too large for that, or holds something unknown, ends the group.
    """
    group: list[Any] = []
    copier = _Copier(_MOST_BYTES)
    try:
        while len(group) < most:
            group.append(next(stream))  # not in a `for`, whose `iter` would rewind a dataset that is its own iterator
            if len(group) < most:
                group[-1] = copier.copy(group[-1])
    except _CannotWait:
        pass
    except StopIteration:
        return group, StopIteration()  # without the traceback, which holds the samples
    except Exception as fault:
        return group, fault
    return group, None


def apart_from_stream(result: Any, last: Any) -> Any:
    """A group's last sample is no copy, so what has passed through it to its result is still the stream's."""
    return containers.unshared(result, last, _Copier(math.inf).copy)


class _CannotWait(Exception):
    pass


class _Copier:
    def __init__(self, most_bytes: float) -> None:
        self._bytes_left = most_bytes

    def copy(self, value: Any, depth: int = 0) -> Any:
        is_array = (isinstance(value, np.ndarray) and value.dtype != object) or isinstance(value, torch.Tensor)
        size = value.nbytes if is_array else 4 * value.width * value.height if is_picture(value) else 0
        self._bytes_left -= _VALUE_BYTES + size
        if self._bytes_left < 0 or depth > 16:
            raise _CannotWait
        if isinstance(value, _IMMUTABLE):
            return value
        if is_array or is_picture(value):
            return value.clone() if isinstance(value, torch.Tensor) else value.copy()
        if type(value) is dict:
            return {key: self.copy(item, depth + 1) for key, item in value.items()}
        if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
            return getattr(value, "_make", type(value))([self.copy(item, depth + 1) for item in value])
        if dataclasses.is_dataclass(value) and not hasattr(value, "__getitem__") and not isinstance(value, type):
            duplicate = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(duplicate, field.name, self.copy(getattr(value, field.name, None), depth + 1))
            return duplicate
        raise _CannotWait
