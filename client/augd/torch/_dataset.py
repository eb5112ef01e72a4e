"""The wrapper of map-style datasets."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._for_adapters import warn
from ._collation import Collator
from ._epoch import NO_EPOCH
from ._fetching import sends_to_consumer, stock_fetch
from ._indices import Key, key_of, position_of, watch_for_repeats
from ._wrapper import Wrapper


class AugmentedDataset(Wrapper, Dataset[Any]):
    """Wraps a map-style dataset, and augments each of its samples.

    Under a `DataLoader`, it sends a whole batch to the server at once, which is faster than calling the pipeline in
    your own `__getitem__`. Every read makes a new draw until you call `set_epoch`. From then on, the draw for a sample
    has the key `(epoch, index)`, so training can be repeated or resumed with any number of workers.

    Args:
        dataset: Anything with `__getitem__` and `__len__` that gives samples, such as a list. A sample that is None, or
            a container of nothing but None, is passed on unchanged.
        pipeline: The pipeline to apply.
        views: If given, each item is a list of this many independent draws of one sample, which is read only once. This
            is for self-supervised learning, and the limit is 1,024. After `set_epoch`, view `v` has the key
            `(-1 - v, epoch, index)`, which no other draw can have.
        after: A function that takes each augmented sample or view, and returns the sample to pass on. It runs in the
            worker. Use it to make distance maps, flows or masks from the augmented label. It may be a lambda, even
            with spawned workers.
        keyed: If False, draws never get a key, even after `set_epoch`, and every index reaches the dataset unchanged.
            If True, a tuple index is read as `(index, repeat)`, and only its first item reaches the dataset.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> cases = [{"image": np.ones((1, 64, 64), np.float32)}] * 8
        >>> aug = augd.Pipeline([augd.RandomCrop(32), augd.Elastic(2)], axes="CYX")
        >>> dataset = augd.torch.AugmentedDataset(cases, aug)
        >>> [batch["image"].shape for batch in DataLoader(dataset, batch_size=4)]
        [torch.Size([4, 1, 32, 32]), torch.Size([4, 1, 32, 32])]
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
        """Keys the draws by `(epoch, index)`. Call it before each pass over the loader.

        Persistent workers follow it too. Each process has its own epoch, so call it in every rank. If the wrapped
        dataset has a `set_epoch`, that is called as well.

        A sampler that repeats an index within an epoch gets the same draw each time. Have it yield `(index, repeat)`,
        or build the dataset with `keyed=False`.

        Args:
            epoch: A whole number of 0 or more.

        Examples:
            >>> aug = augd.Pipeline([augd.Rotate()], axes="YX", seed=1)
            >>> image = np.eye(16, dtype=np.float32)
            >>> dataset = augd.torch.AugmentedDataset([image] * 8, aug)
            >>> dataset.set_epoch(3)
            >>> np.array_equal(dataset[5], aug(image, key=(3, 5)))
            True
        """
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
        batch = Collator(len(samples), sends_to_consumer(fetch))
        batch.samples = self._augment(samples, keys, batch)
        return [batch]

    def _locate(self, indices: Sequence[Any]) -> tuple[list[Any], Sequence[Key | None]]:
        """What to ask the wrapped dataset for, and the key of each draw."""
        epoch = self._current_epoch()
        if not self._keyed:
            return list(indices), [None] * len(indices)
        positions = list(map(position_of, indices))
        if epoch == NO_EPOCH:
            return positions, [None] * len(indices)
        keys = [key_of(epoch, index, self) for index in indices]
        watch_for_repeats(self, keys)
        return positions, keys

    def _keys_for_regrouped(self, keys: Sequence[Key | None], count: int) -> list[None]:
        if any(keys):
            warn(
                "The dataset's __getitems__ does not give one sample for each index, so its draws cannot be keyed "
                "and will not repeat. Return None for a missing sample, or pass keyed=False to AugmentedDataset.",
            )
        return [None] * count

    def _warn_of_shared_draws(self) -> None:
        inner = self.dataset
        while isinstance(inner, AugmentedDataset):
            if inner._keyed and (inner.pipeline.seed or 0) == (self.pipeline.seed or 0):
                warn(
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
