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
from .._for_adapters import is_picture
from ._wrapper import Wrapper

_MOST_SAMPLES = 32
_MOST_BYTES = 2**23
_VALUE_BYTES = 256  # what any value counts as, for the time that it takes to look at
_IMMUTABLE = (str, bytes, int, float, complex, np.number, np.bool_, os.PathLike, type(None), Locations)


class AugmentedIterable(Wrapper, IterableDataset[Any]):
    """Wraps an iterable dataset, and augments each of its samples, in order.

    It sends up to 32 samples or 8 MiB to the server at a time. A sample that waits for others is copied, so the stream
    may reuse its buffers. A sample with a lazy array, or with an object that augd does not know, is sent at once.
    Because it reads ahead, a position that you save from the stream can be up to 31 samples past the last one
    delivered.

    The wrapped dataset must divide its samples among workers, as it would without augd. Draws never have keys, because
    a stream has no index.

    Args:
        dataset: Any iterable of samples. A sample that is None, or a container of nothing but None, is passed on
            unchanged.
        pipeline: The pipeline to apply.
        views: If given, each item is a list of this many independent draws of one sample. The limit is 1,024.
        after: A function that takes each augmented sample or view, and returns the sample to pass on. It runs in the
            worker.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> stream = ({"image": np.ones((64, 64), np.float32)} for _ in range(8))
        >>> aug = augd.Pipeline([augd.RandomCrop(32), augd.Rotate()], axes="YX")
        >>> pairs = augd.torch.AugmentedIterable(stream, aug, views=2)
        >>> first, second = next(iter(DataLoader(pairs, batch_size=4)))
        >>> first["image"].shape, second["image"].shape
        (torch.Size([4, 32, 32]), torch.Size([4, 32, 32]))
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
