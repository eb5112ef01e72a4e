"""What the wrappers of map-style and iterable datasets share: views, `after`, the epoch and the saved state."""

import inspect
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._for_adapters import (
    NEW_ARRAYS,
    ByValue,
    check_overlap,
    containers,
    draws_made,
    migrate_dataset,
    next_entropy,
    read_sample,
    run,
    set_draws_made,
    view_tasks,
)
from ._collation import Collator
from ._epoch import NO_EPOCH, Epoch
from ._fetching import in_worker_process
from ._forwarding import Forwarding, HeldDataset, is_stateful
from ._indices import Key

_MOST_VIEWS = 1024
_SEQUENCES = (tuple, list)
_DRAWS = "augd_draws"  # in a saved state


class Wrapper(Forwarding):
    dataset = HeldDataset()

    def __init__(
        self,
        dataset: Any,
        pipeline: Pipeline,
        views: int | None,
        overlap: float,
        after: Callable[[Any], Any] | None,
        keyed: bool,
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
        check_overlap(overlap, views, pipeline)
        self.dataset = dataset
        self._overlap = overlap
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

    @property
    def wrapped_dataset(self) -> Any:
        """The dataset that you wrapped. So is `dataset`, but in a `worker_init_fn` that could mean your dataset's own.

        Examples:
            >>> aug = augd.Pipeline([augd.Flip()], axes="YX")
            >>> augd.torch.AugmentedDataset([], aug).wrapped_dataset
            []
        """
        return self.dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self._after is None else vars(self) | {"_after": ByValue(self._after)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate_dataset(state))
        if not isinstance(state["_epoch"], Epoch):  # only its number was stored
            self._epoch = Epoch(int(state["_epoch"]))

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin._epoch = Epoch(self._epoch.number)
        return twin

    def _wrapped_state(self, *arguments: Any, **options: Any) -> Any:
        """The dataset's own state, and how far a seeded pipeline has come, so that it does not start again."""
        state = self.dataset.state_dict(*arguments, **options) if hasattr(self.dataset, "state_dict") else None
        return state if self.pipeline.seed is None else {"dataset": state, _DRAWS: draws_made(self.pipeline.seed)}

    def _load_wrapped_state(self, state: Any) -> None:
        draws = None
        if isinstance(state, dict) and _DRAWS in state:
            state, draws = state["dataset"], state[_DRAWS]
        if state is not None and is_stateful(self.dataset):
            self.dataset.load_state_dict(state)
        if draws is not None and self.pipeline.seed is not None:
            set_draws_made(self.pipeline.seed, draws)

    def _augment(
        self,
        samples: Sequence[Any],
        keys: Sequence[Key] | None = None,
        indices: Sequence[Any] = (),
        batch: Collator | None = None,
    ) -> list[Any]:
        """Without `keys`, every draw is a new one."""
        pipeline, views, rows = self.pipeline, self._views, []
        read, own_keys, allocators = [], [], []  # for each draw
        has_own_keys = pipeline.seed is not None and self._epoch.number != NO_EPOCH
        for row, value in enumerate(samples):
            if is_missing(value):
                continue
            rows.append(row)
            sample = read_sample(pipeline, value)
            for view in [None] if views is None else range(views):
                key: Key | int | None = None
                if keys or has_own_keys:
                    key = _key_of_view(keys[row], view) if keys else self._new_key(indices[row] if indices else None)
                read.append(sample)
                own_keys.append(key)
                allocators.append(NEW_ARRAYS if batch is None else batch.row(row, view))
        results = run(view_tasks(pipeline, read, own_keys, allocators, views or 1, self._overlap))
        # An entry that passes through is still the dataset's, and every view's. Only stock collation cannot change it.
        if self._after is not None or (views is not None and batch is None):
            sources = [samples[row] for row in rows for _ in range(views or 1)]
            results = list(map(containers.unshared, results, sources))
        if self._after is not None:
            results = list(map(self._after, results))
            if any(result is None for result in results):
                raise InvalidInput("`after` returned None: it must return the sample")
        if views is not None:
            results = [results[first : first + views] for first in range(0, len(results), views)]
        if len(rows) == len(samples):
            return results
        made = dict(zip(rows, results))
        return [made.get(row, value) for row, value in enumerate(samples)]

    def _new_key(self, index: Any) -> int:
        """A seeded program that resumes starts its draws again. The epoch and the index keep them from repeating."""
        position = int(index) if isinstance(index, numbers.Integral) else None
        return next_entropy(self.pipeline.seed or 0, self._epoch.number, position)

    def _current_epoch(self) -> int:
        parents = self._epoch.parents()
        if parents != self._epoch.number:
            if in_worker_process():
                self._epoch.number = parents
                _pass_on(parents, self.dataset)
            elif self._keyed:
                raise InvalidInput(
                    "set_epoch was called in another process, and only a DataLoader's workers follow that, so keyed "
                    "draws would repeat here: call set_epoch in this process too, with the epoch that it should use"
                )
        return self._epoch.number


def _key_of_view(key: Key, view: int | None) -> Key:
    """Any other key starts with an epoch, which is never negative."""
    return key if view is None else (-1 - view, *key)


def is_missing(sample: Any) -> bool:
    """None, or a container of nothing else: how datasets mark an unreadable sample for the collate function."""
    for item in sample.values() if isinstance(sample, dict) else sample if isinstance(sample, _SEQUENCES) else [sample]:
        if item is not None:
            return False
    return True


def _pass_on(epoch: int, dataset: Any) -> None:
    set_epoch = getattr(dataset, "set_epoch", None)
    if set_epoch is None:
        return
    try:
        inspect.signature(set_epoch).bind(epoch)
    except (TypeError, ValueError):  # it needs other arguments, so only its owner can call it
        return
    set_epoch(epoch)
