"""The wrapper of map-style datasets."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, default_collate

from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._for_adapters import digest, hugging_face
from ._collation import Collator, collate
from ._epoch import NO_EPOCH
from ._fetching import sends_to_consumer, stock_fetch
from ._indices import Key, key_of, position_of
from ._wrapper import Wrapper


class AugmentedDataset(Wrapper, Dataset[Any]):
    """Wraps a map-style dataset, and augments each of its samples.

    Under a `DataLoader`, it sends a whole batch to the server at once, which is faster than calling the pipeline in
    your own `__getitem__`. Every read makes a new draw. The dataset's own attributes and methods are read and set
    through the wrapper, so a `worker_init_fn` needs no change.

    Args:
        dataset: Anything with `__getitem__` and `__len__` that gives samples, such as a list. A sample that is None, or
            a container of nothing but None, is passed on unchanged.
        pipeline: The pipeline to apply.
        views: If given, each item is a list of this many independent draws of one sample, which is read only once. This
            is for self-supervised learning, and the limit is 1,024. If the draws are keyed, view `v` has the key
            `(-1 - v, epoch, index)`, which no other draw can have.
        overlap: The least part of each later view's voxels that lie in the first view, from 0 to 1. See
            [Overlapping views](../patches.md#overlapping-views).
        after: A function that takes each augmented sample or view, and returns the sample to pass on. It runs in the
            worker. Use it to make distance maps, flows or masks from the augmented label. It may be a lambda, even
            with spawned workers. It gets its own copy of the entries that pass through.
        keyed: If True, then once you have called `set_epoch`, a sample's draw has the key `(epoch, index)` and depends
            on nothing else, so training can be repeated or resumed with any number of workers. A tuple index is then
            read as `(index, repeat)`, and only its first item reaches the dataset.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> cases = [{"image": np.ones((1, 64, 64), np.float32)}] * 8
        >>> aug = augd.Pipeline([augd.RandomCrop(32), augd.Elastic(2)], axes="CYX")
        >>> dataset = augd.torch.AugmentedDataset(cases, aug)
        >>> [batch["image"].shape for batch in DataLoader(dataset, batch_size=4)]
        [torch.Size([4, 1, 32, 32]), torch.Size([4, 1, 32, 32])]
    """

    # How many keyed wrappers further in have the same seed. With the same keys too, two flips would cancel.
    _keyed_depth: int | None = None

    def __init__(
        self,
        dataset: Any,
        pipeline: Pipeline,
        *,
        views: int | None = None,
        overlap: float = 0,
        after: Callable[[Any], Any] | None = None,
        keyed: bool = False,
    ) -> None:
        if not hasattr(dataset, "__getitem__") or isinstance(dataset, torch.utils.data.IterableDataset):
            raise InvalidInput("AugmentedDataset needs a map-style dataset: use AugmentedIterable for an iterable one")
        super().__init__(dataset, pipeline, views, overlap, after, keyed)
        self._keyed_depth = None  # a first read may add no attribute, since MONAI's threads walk them

    def set_epoch(self, epoch: int) -> None:
        """Starts an epoch, and calls the wrapped dataset's `set_epoch` if it has one.

        With `keyed=True`, call it before each pass over the loader. Persistent workers follow it too. Each process has
        its own epoch, so call it in every rank.

        Args:
            epoch: A whole number of 0 or more.

        Examples:
            >>> aug = augd.Pipeline([augd.Rotate()], axes="YX", seed=1)
            >>> image = np.eye(16, dtype=np.float32)
            >>> dataset = augd.torch.AugmentedDataset([image] * 8, aug, keyed=True)
            >>> dataset.set_epoch(3)
            >>> np.array_equal(dataset[5], aug(image, key=(3, 5)))
            True
        """
        super().set_epoch(epoch)

    def state_dict(self) -> Any:
        """Returns what torchdata's `StatefulDataLoader` saves of a dataset.

        That is the wrapped dataset's own `state_dict`, if it has one, and how far a seeded pipeline has come.

        Examples:
            >>> aug = augd.Pipeline([augd.RandomCrop(2)], axes="YX", seed=1)
            >>> dataset = augd.torch.AugmentedDataset([np.arange(100).reshape(10, 10)], aug)
            >>> state, patch = dataset.state_dict(), dataset[0]
            >>> dataset.load_state_dict(state)
            >>> np.array_equal(dataset[0], patch)
            True
        """
        return self._wrapped_state()

    def load_state_dict(self, state: Any) -> None:
        """Goes on from a saved state.

        Args:
            state: What `state_dict` returned, or a state of the wrapped dataset's own.

        Examples:
            >>> dataset = augd.torch.AugmentedDataset([], augd.Pipeline([augd.Flip()], axes="YX", seed=1))
            >>> dataset.load_state_dict(dataset.state_dict())
        """
        self._load_wrapped_state(state)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and type(self.dataset) in (list, tuple):  # as one sample, all would get one draw
            return [self[position] for position in range(len(self))[index]]
        if type(index) is not int and (rows := hugging_face.rows_asked_for(self.dataset, index)) is not None:
            return _as_table([self[int(row)] for row in rows])
        positions, keys = self._locate([index])
        return self._augment([self.dataset[positions[0]]], keys, positions)[0]

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        if not _reads_batches(type(self)):
            return [self[index] for index in indices]
        positions, keys = self._locate(indices)
        samples = _read(self.dataset, positions)
        if len(samples) != len(positions):
            if keys:
                raise InvalidInput(
                    "the dataset's __getitems__ does not give one sample for each index, so its draws cannot be keyed: "
                    "return None for a missing sample, or pass keyed=False"
                )
            positions = []
        fetch = stock_fetch(sys._getframe().f_back, default_collate, collate)
        # `after` could keep a row of the batch, or give it a second name.
        if fetch is None or not samples or self._after is not None:
            return self._augment(samples, keys, positions)
        batch = Collator(len(samples), sends_to_consumer(fetch))
        batch.samples = self._augment(samples, keys, positions, batch)
        return [batch]

    def _locate(self, indices: Sequence[Any]) -> tuple[list[Any], list[Key] | None]:
        """What to ask the wrapped dataset for, and the key of each draw."""
        epoch = self._current_epoch()
        if not self._keyed:
            return list(indices), None
        positions = list(map(position_of, indices))
        if epoch == NO_EPOCH:
            return positions, None
        keys = [key_of(epoch, index, self) for index in indices]
        if self._keyed_depth is None:
            self._keyed_depth = _count_keyed(self.dataset, self.pipeline.seed or 0)
        if self._keyed_depth:
            keys = [(digest("nested", self._keyed_depth, *map(int, key)),) for key in keys]
        return positions, keys


def _as_table(rows: list[Any]) -> Any:
    """As Hugging Face gives them: in columns, of which each is one array where it can be."""
    if not all(isinstance(row, Mapping) for row in rows):
        return rows
    columns: dict[Any, Any] = hugging_face.columns_of(rows)
    for name, cells in columns.items():
        if all(isinstance(cell, np.ndarray | torch.Tensor) and cell.shape == cells[0].shape for cell in cells):
            columns[name] = torch.stack(cells) if isinstance(cells[0], torch.Tensor) else np.stack(cells)
    return columns


def _count_keyed(dataset: Any, seed: int) -> int:
    """Looks through wrappers that name their datasets as torch's do."""
    if not isinstance(dataset, Dataset):
        return 0
    held = [vars(dataset).get("dataset"), *(dataset.datasets if isinstance(dataset, ConcatDataset) else ())]
    is_keyed = isinstance(dataset, AugmentedDataset) and dataset._keyed and (dataset.pipeline.seed or 0) == seed
    return is_keyed + max(_count_keyed(each, seed) for each in held)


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
