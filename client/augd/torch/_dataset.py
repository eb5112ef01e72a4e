"""The wrapper of map-style datasets."""

import inspect
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._seam import PLAIN_RESULTS, SourceLine, augment_into, blaming, users_line, warn
from ._collation import Batch
from ._epoch import NO_EPOCH, Epoch
from ._fetching import in_worker_process, sends_to_consumer, stock_fetch
from ._indices import Key, key_of, position_of, watch_for_repeats


class AugmentedDataset(Dataset[Any]):
    """Wraps a map-style dataset, and draws afresh each time.

    After `set_epoch(n)`, draws are keyed by `(n, index)`. A sampler that repeats an index within an epoch
    should then yield `(index, repeat)`, or the repeats will be identical.

    Args:
        dataset: Gives the samples. A sample that is None is passed on as it is.
        pipeline: Augments them.
        keyed: If False, `set_epoch` never keys the draws, and any index reaches the dataset whole.
    """

    # For pickles that are older than these attributes.
    _keyed = True
    _built_at: SourceLine | None = None

    def __init__(self, dataset: Any, pipeline: Pipeline, *, keyed: bool = True) -> None:
        if not hasattr(dataset, "__getitem__") or isinstance(dataset, torch.utils.data.IterableDataset):
            raise InvalidInput("AugmentedDataset needs a map-style dataset: in an iterable one, call the pipeline")
        if not isinstance(pipeline, Pipeline):
            raise InvalidInput(f"AugmentedDataset needs an augd.Pipeline, not {type(pipeline).__name__}")
        if keyed not in (True, False):
            raise InvalidInput(f"keyed must be True or False, not {keyed!r}")
        self.dataset = dataset
        self.pipeline = pipeline
        self._keyed = bool(keyed)
        self._built_at = users_line()
        self._epoch = Epoch(NO_EPOCH)

    def set_epoch(self, epoch: int) -> None:
        """Call this before each pass over the loader. It reaches the wrapped dataset, in persistent workers too."""
        if not hasattr(epoch, "__index__") or not 0 <= epoch < 2**63:
            raise InvalidInput(f"epoch must be a whole number of 0 or more, not {epoch!r}")
        if self._keyed:
            self._warn_of_shared_draws()
        self._epoch.set(operator.index(epoch))
        _pass_on(self._epoch.number, self.dataset)

    def __len__(self) -> int:
        return len(self.dataset)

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
        if fetch is None or not samples:
            return self._augment(samples, keys)
        batch = Batch(len(samples), sends_to_consumer(fetch))
        batch.samples = self._augment(samples, keys, batch)
        return [batch]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_epoch"], torch.Tensor):  # as release 0.1.0 stored it
            self._epoch = Epoch(int(state["_epoch"]))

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

    def _augment(self, samples: Sequence[Any], keys: Sequence[Key | None], batch: Batch | None = None) -> list[Any]:
        results = list(samples)
        present = {
            row: (sample, key, PLAIN_RESULTS if batch is None else batch.row(row))
            for row, (sample, key) in enumerate(zip(samples, keys))
            if not _is_missing(sample)
        }
        with blaming(self._built_at):
            for row, result in zip(present, augment_into(self.pipeline, list(present.values()))):
                results[row] = result
        return results

    def _current_epoch(self) -> int:
        parents = self._epoch.parents()
        if parents != self._epoch.number:
            if in_worker_process():
                self._epoch.number = parents
                _pass_on(parents, self.dataset)
            elif self._keyed:
                self._warn(
                    "epoch of another process",
                    "set_epoch was called in another process, and only a DataLoader's workers follow that. "
                    "Call set_epoch in this process too, with the epoch that it should use.",
                )
        return self._epoch.number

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

    def _warn(self, cause: str, message: str) -> None:
        with blaming(self._built_at):
            warn(cause, message)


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


def _is_missing(sample: Any) -> bool:
    """None, or a container of nothing else: how datasets mark an unreadable sample for the collate function."""
    if isinstance(sample, dict | tuple | list):
        return all(item is None for item in (sample.values() if isinstance(sample, dict) else sample))
    return sample is None


def _pass_on(epoch: int, dataset: Any) -> None:
    set_epoch = getattr(dataset, "set_epoch", None)
    if set_epoch is None:
        return
    try:
        inspect.signature(set_epoch).bind(epoch)
    except (TypeError, ValueError):  # it needs other arguments, so only its owner can call it
        return
    set_epoch(epoch)
