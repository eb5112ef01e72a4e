"""What the wrappers of map-style and iterable datasets share: views, `after`, and the epoch."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._for_adapters import NEW_ARRAYS, ByValue, read_sample, run, task, warn
from ._collation import Collator
from ._epoch import NO_EPOCH, Epoch
from ._fetching import in_worker_process
from ._indices import Key

_MOST_VIEWS = 1024


class Wrapper:
    # For pickles that are older than these attributes.
    _keyed = True
    _views: int | None = None
    _after: Callable[[Any], Any] | None = None

    def __init__(
        self, dataset: Any, pipeline: Pipeline, views: int | None, after: Callable[[Any], Any] | None, keyed: bool
    ) -> None:
        name = type(self).__name__
        if not isinstance(pipeline, Pipeline):
            raise InvalidInput(f"{name} needs an augd.Pipeline, not {type(pipeline).__name__}")
        if keyed not in (True, False):
            raise InvalidInput(f"keyed must be True or False, not {keyed!r}")
        if views is not None and (
            isinstance(views, bool) or not hasattr(views, "__index__") or not 1 <= views <= _MOST_VIEWS
        ):
            raise InvalidInput(f"views must be None or a whole number from 1 to {_MOST_VIEWS}, not {views!r}")
        if after is not None and not callable(after):
            raise InvalidInput(f"after must be a function that takes a sample and returns one, not {after!r}")
        self.dataset = dataset
        self.pipeline = pipeline
        self._keyed = bool(keyed)
        self._views = None if views is None else operator.index(views)
        self._after = after
        self._epoch = Epoch(NO_EPOCH)

    def set_epoch(self, epoch: int) -> None:
        """Passes the epoch on to the wrapped dataset's `set_epoch`, if it has one, in persistent workers too.

        Args:
            epoch: A whole number of 0 or more.

        Examples:
            >>> class Shards(list):
            ...     def set_epoch(self, epoch):
            ...         print("shuffling for epoch", epoch)
            >>> aug = augd.Pipeline([augd.Flip()], axes="YX")
            >>> augd.torch.AugmentedIterable(Shards(), aug).set_epoch(2)
            shuffling for epoch 2
        """
        if not hasattr(epoch, "__index__") or not 0 <= epoch < 2**63:
            raise InvalidInput(f"epoch must be a whole number of 0 or more, not {epoch!r}")
        self._epoch.set(operator.index(epoch))
        _pass_on(self._epoch.number, self.dataset)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self._after is None else vars(self) | {"_after": ByValue(self._after)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state.get("_after"), ByValue):  # a shallow copy, which pickles nothing
            self._after = state["_after"].function
        if isinstance(state["_epoch"], torch.Tensor):  # as release 0.1.0 stored it
            self._epoch = Epoch(int(state["_epoch"]))

    def _augment(self, samples: Sequence[Any], keys: Sequence[Key | None], batch: Collator | None = None) -> list[Any]:
        rows, views = [row for row, sample in enumerate(samples) if not _is_missing(sample)], self._views
        tasks = []
        for row in rows:
            sample = read_sample(self.pipeline, samples[row])
            for view in [None] if views is None else range(views):
                allocator = NEW_ARRAYS if batch is None else batch.row(row, view)
                tasks.append(task(self.pipeline, sample, _key_of_view(keys[row], view), allocator=allocator))
        results = run(tasks)
        if self._after is not None:
            results = list(map(self._after, results))
            if any(result is None for result in results):
                raise InvalidInput("`after` returned None: it must return the sample")
        items = list(samples)
        for number, row in enumerate(rows):
            items[row] = results[number] if views is None else results[number * views : (number + 1) * views]
        return items

    def _current_epoch(self) -> int:
        parents = self._epoch.parents()
        if parents != self._epoch.number:
            if in_worker_process():
                self._epoch.number = parents
                _pass_on(parents, self.dataset)
            elif self._keyed:
                warn(
                    "set_epoch was called in another process, and only a DataLoader's workers follow that. "
                    "Call set_epoch in this process too, with the epoch that it should use.",
                )
        return self._epoch.number


def _key_of_view(key: Key | None, view: int | None) -> Key | None:
    """Any other key starts with an epoch, which is never negative."""
    return key if key is None or view is None else (-1 - view, *key)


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
