"""The wrapper of map-style datasets."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._seam import blaming
from ._collation import Batch
from ._epoch import NO_EPOCH
from ._fetching import sends_to_consumer, stock_fetch
from ._indices import Key, key_of, position_of, watch_for_repeats
from ._wrapper import Wrapper


class AugmentedDataset(Wrapper, Dataset[Any]):
    """Wraps a map-style dataset, and draws afresh each time.

    After `set_epoch(n)`, draws are keyed by `(n, index)`. A sampler that repeats an index within an epoch
    should then yield `(index, repeat)`, or the repeats will be identical.

    Args:
        dataset: Gives the samples. A sample that is None is passed on as it is.
        pipeline: Augments them.
        views: Each item is then a list of this many independent draws of a sample, which is read once.
        after: Runs in the worker on each result or view, and returns what is passed on. Use it for targets that are
            made from the augmented label, such as distance maps and flows. A lambda reaches spawned workers too.
        keyed: If False, `set_epoch` never keys the draws, and any index reaches the dataset whole.
    """

    def __init__(
        self,
        dataset: Any,
        pipeline: Pipeline,
        *,
        views: int | None = None,
        after: Callable[[Any], Any] | None = None,
        keyed: bool = True,
    ) -> None:
        if not hasattr(dataset, "__getitem__") or isinstance(dataset, torch.utils.data.IterableDataset):
            raise InvalidInput("AugmentedDataset needs a map-style dataset: use AugmentedIterable for an iterable one")
        super().__init__(dataset, pipeline, views, after, keyed)

    def set_epoch(self, epoch: int) -> None:
        """Call this before each pass over the loader. It reaches the wrapped dataset, in persistent workers too."""
        super().set_epoch(epoch)
        if self._keyed:
            self._warn_of_shared_draws()

    def __getitem__(self, index: Any) -> Any:
        (position,), (key,) = self._locate([index])
        return self._augment([self.dataset[position]], [key])[0]

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        if not _reads_batches(type(self)):
            return [self[index] for index in indices]
        positions, keys = self._locate(indices)
        samples = _read(self.dataset, positions)
        if len(samples) != len(keys):
            keys = self._keys_for_regrouped(keys, len(samples))
        fetch = stock_fetch(sys._getframe().f_back)
        # `after` could keep a row of the batch, or give it a second name.
        if fetch is None or not samples or self._after is not None:
            return self._augment(samples, keys)
        batch = Batch(len(samples), sends_to_consumer(fetch))
        batch.samples = self._augment(samples, keys, batch)
        return [batch]

    def _locate(self, indices: Sequence[Any]) -> tuple[list[Any], Sequence[Key | None]]:
        """What to ask the wrapped dataset for, and the key of each draw."""
        epoch = self._current_epoch()
        if not self._keyed:
            return list(indices), [None] * len(indices)
        with blaming(self._built_at):
            positions = list(map(position_of, indices))
            if epoch == NO_EPOCH:
                return positions, [None] * len(indices)
            keys = [key_of(epoch, index, self) for index in indices]
            watch_for_repeats(self, keys)
        return positions, keys

    def _keys_for_regrouped(self, keys: Sequence[Key | None], count: int) -> list[None]:
        if any(keys):
            self._warn(
                "regrouped batch",
                "The dataset's __getitems__ does not give one sample for each index, so its draws cannot be keyed "
                "and will not repeat. Return None for a missing sample, or pass keyed=False to AugmentedDataset.",
            )
        return [None] * count

    def _warn_of_shared_draws(self) -> None:
        inner = self.dataset
        while isinstance(inner, AugmentedDataset):
            if inner._keyed and (inner.pipeline.seed or 0) == (self.pipeline.seed or 0):
                self._warn(
                    "nested datasets",
                    "One AugmentedDataset wraps another with the same seed, so after set_epoch both draw the same "
                    "random numbers. Give their pipelines different seeds, or join them into one.",
                )
            inner = inner.dataset


def _reads_batches(kind: type) -> bool:
    """Whether a class has a `__getitems__` that no subclass's `__getitem__` has left behind."""
    for each in kind.__mro__:
        if "__getitems__" in vars(each):
            return vars(each)["__getitems__"] is not None
        if "__getitem__" in vars(each):
            return False
    return False


def _read(dataset: Any, positions: list[Any]) -> Sequence[Any]:
    if _reads_batches(type(dataset)):  # asking the class, as __getattr__ may find one further in
        samples: Sequence[Any] = dataset.__getitems__(positions)
        if not isinstance(samples, Mapping):  # which is a batch that is already collated
            return samples
    return [dataset[position] for position in positions]
