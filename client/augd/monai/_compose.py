"""The Compose that `convert` returns."""

import contextlib
import copy
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from monai.transforms.compose import Compose, execute_compose
from monai.transforms.transform import MapTransform
from monai.transforms.utils import allow_missing_keys_mode
from torch.utils.data import get_worker_info

from .._for_adapters import digest, rank_name
from ._cached import KEY, CachedCase, is_datasets
from ._group import ConvertedAugmentd


class ConvertedCompose(Compose, MapTransform):
    """Its `transforms` hold groups, but its positions are the original's, since `CacheNTransDataset` counts those.

    An outer Compose does not flatten a subclass. Being a MapTransform lets `Invertd` allow missing keys all the same.
    """

    keys = ()
    allow_missing_keys = False
    _seeded_in: int | None = None

    @classmethod
    def like(cls, compose: Compose) -> "ConvertedCompose":
        result: ConvertedCompose = object.__new__(cls)  # building one would seed its transforms again
        vars(result).update(vars(compose))
        return result

    def set_random_state(
        self, seed: int | None = None, state: np.random.RandomState | None = None
    ) -> "ConvertedCompose":
        super().set_random_state(seed, state)
        self._seeded_in = os.getpid()
        return self

    def get_index_of_first(self, predicate: Callable[[Any], bool]) -> int | None:
        return next((index for index, each in enumerate(_ungrouped(self)) if predicate(each)), None)

    def __len__(self) -> int:
        return _count(self)

    def __call__(
        self, input_: Any, start: int = 0, end: int | None = None, threading: bool = False, lazy: bool | None = None
    ) -> Any:
        # Only MONAI's loader seeds its workers. With torch's, each would repeat the others, and every epoch.
        if (worker := get_worker_info()) is not None and self._seeded_in != os.getpid():
            self.set_random_state(digest("monai", self.R.bytes(16).hex(), rank_name(), worker.seed) % 2**32)
        lazy, transforms = self._lazy if lazy is None else lazy, _ungrouped(self)
        stop = len(transforms) if end is None else end
        dataset = sys._getframe(1).f_locals["self"] if is_datasets(sys._getframe(1), "_load_cache_item") else None
        following = None if dataset is None else next(self._between(stop, len(transforms)), None)
        # MONAI runs a lazy call, and refuses positions that do not exist.
        if not lazy and start is not None and 0 <= start < stop <= len(transforms):
            transforms, start, end = list(self._between(start, stop)), 0, None
        if isinstance(input_, CachedCase):
            if transforms and isinstance(transforms[0], ConvertedAugmentd):
                input_ = {KEY: input_, **input_}
            else:
                input_ = {key: copy.deepcopy(each) if key in input_.lent else each for key, each in input_.items()}
        result = execute_compose(
            input_, transforms, self.map_items, self.unpack_items, start, end, lazy, self.overrides, threading,
            self.log_stats,
        )  # fmt: skip
        if dataset is None or not isinstance(following, ConvertedAugmentd) or type(result) is not dict or lazy:
            return result
        case = following.for_cache(result, self)
        return case.packed() if isinstance(case, CachedCase) and dataset.as_contiguous else case

    def _between(self, start: int, end: int) -> Iterator[Any]:
        for each in self.transforms:
            count = len(each.transforms) if isinstance(each, ConvertedAugmentd) else 1
            if start <= 0 and count <= end:
                yield each
            elif isinstance(each, ConvertedAugmentd) and start < count and end > 0:
                yield each.part(max(start, 0), end)
            start, end = start - count, end - count

    def inverse(self, data: Any) -> Any:
        with allow_missing_keys_mode(self.flatten()) if self.allow_missing_keys else contextlib.nullcontext():  # type: ignore[no-untyped-call]
            return super().inverse(data)  # type: ignore[no-untyped-call]


def _ungrouped(compose: Compose) -> list[Any]:
    groups = (each.transforms if isinstance(each, ConvertedAugmentd) else [each] for each in compose.transforms)
    return [transform for group in groups for transform in group]


def _count(compose: Compose) -> int:
    """As MONAI counts, through nested Composes."""
    return sum(
        _count(each) if type(each) is Compose and each.map_items == compose.map_items else 1
        for each in _ungrouped(compose)
    )
