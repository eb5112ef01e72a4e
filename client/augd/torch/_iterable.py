"""The wrapper of iterable datasets."""

import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from augd_protocol.errors import InvalidInput

from .. import Locations, Pipeline
from .._seam import is_picture
from ._wrapper import Wrapper

_MOST_SAMPLES = 32
_MOST_BYTES = 2**23
_VALUE_BYTES = 256  # what any value counts as, for the time that it takes to look at
_IMMUTABLE = (str, bytes, int, float, complex, np.number, np.bool_, os.PathLike, type(None), Locations)


class AugmentedIterable(Wrapper, IterableDataset[Any]):
    """Wraps an iterable dataset, and sends several samples to the server at a time.

    It reads up to 32 samples ahead, and keeps their order. The dataset divides its samples among workers, as it would
    without augd. Draws are never keyed, since a stream has no index.

    Args:
        dataset: Gives the samples. A sample that is None is passed on as it is.
        pipeline: Augments them.
        views: Each item is then a list of this many independent draws of one sample.
        after: Runs in the worker on each result or view, and returns what is passed on.

    Example:
        >>> stream = [np.zeros((8, 8), np.float32)] * 5
        >>> len(list(augd.torch.AugmentedIterable(stream, augd.Pipeline([augd.Rotate()], axes="YX"))))
        5
    """

    def __init__(
        self,
        dataset: Iterable[Any],
        pipeline: Pipeline,
        *,
        views: int | None = None,
        after: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(dataset, Iterable):
            raise InvalidInput(
                "AugmentedIterable needs a dataset with __iter__: use AugmentedDataset for a map-style one"
            )
        super().__init__(dataset, pipeline, views, after, keyed=False)

    def __bool__(self) -> bool:
        """Python would otherwise ask for the length, which many streams lack."""
        return not isinstance(self.dataset, Sized) or len(self.dataset) > 0

    def __iter__(self) -> Iterator[Any]:
        self._current_epoch()
        for samples in _in_groups(iter(self.dataset)):
            yield from self._augment(samples, [None] * len(samples))


def _in_groups(stream: Iterator[Any]) -> Iterator[list[Any]]:
    """A stream may refill one buffer, or close a file, to make its next sample.

    So a sample waits for the next only as a copy. One that is too large for that, or holds something unknown, goes now.
    """
    most = 2  # and doubling, so that a slow stream's first samples come soon
    while True:
        group, copier = [], _Copier()
        try:
            for sample in itertools.islice(stream, most):
                group.append(sample)
                group[-1] = copier.copy(sample) if len(group) < most else sample
        except _CannotWait:
            pass
        except Exception:
            yield group  # the samples before a fault are not lost to it
            raise
        else:
            if len(group) < most:
                yield group
                return
        yield group
        most = min(2 * most, _MOST_SAMPLES)


class _CannotWait(Exception):
    pass


class _Copier:
    def __init__(self) -> None:
        self._bytes_left = _MOST_BYTES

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
