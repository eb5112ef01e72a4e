"""Collates samples into recycled memory, where results may have been written already.

The stock collate function copies every sample into fresh memory. With a `Collator`, each sample is already a row of
the batch, and collate is given the `Collator` in place of its samples. Code that held a row could tell that it is
shared with the batch, so that is only for loaders in which nothing else sees the samples. `collate` serves the others.
"""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as _collate

from .._for_adapters import dtypes
from ._batch import Batch
from ._batch_memory import for_the_queue
from ._fetching import has_stock_collators, in_worker_process

_PLAIN_DTYPES = frozenset(dtypes.NAMES) - {"bfloat16"}


class Collator(Batch):
    samples: Sequence[Any]

    def collate(self, stock: Any) -> Any:
        self.settle()
        collators = dict.fromkeys((torch.Tensor, np.ndarray), functools.partial(self._collate_arrays, stock=stock))
        if self._is_shared:
            collators |= dict.fromkeys((int, float, np.number), functools.partial(self._collate_numbers, stock=stock))
        return _collate.collate(self.samples, collate_fn_map=collators | stock | collators)  # ours come first

    def _collate_arrays(self, values: Any, *, collate_fn_map: Any, stock: Any) -> Any:
        if (tensor := self.tensor_of(values)) is not None:
            return tensor
        arrays: list[Any] = list(map(plain_array, values)) if self._is_shared else [None]
        first = arrays[0]
        if first is not None and all(
            a is not None and (a.shape, a.dtype) == (first.shape, first.dtype) for a in arrays
        ):
            return self.stack(arrays)
        return _collate.collate(values, collate_fn_map=stock)

    def _collate_numbers(self, values: Any, *, collate_fn_map: Any, stock: Any) -> Any:
        """Even a few class ids would cost torch's whole way of passing a tensor on."""
        tensor = _collate.collate(values, collate_fn_map=stock)
        array = plain_array(tensor)
        return tensor if array is None else self.copy_of(array)


def _collate_batch(batches: list[Collator], *, collate_fn_map: Any) -> Any:
    (batch,) = batches
    collated = batch.collate(collate_fn_map)
    if batch._is_shared and type(collated) in (dict, list):
        for key in collated if type(collated) is dict else range(len(collated)):
            collated[key] = for_the_queue(collated[key])
    return collated


_collate.default_collate_fn_map[Collator] = _collate_batch


def collate(samples: Sequence[Any]) -> Any:
    """Gives what `torch.utils.data.default_collate` gives, in memory that earlier batches have finished with.

    In a worker, the default puts each batch in fresh shared memory, which takes several times as long as filling it.
    `AugmentedDataset` avoids that by itself under the default function. Use this one wherever it cannot: if you call a
    pipeline in your own `__getitem__`, with `after`, with `AugmentedIterable`, or in a collate function of your own.
    A batch that you still hold is never written again.

    Args:
        samples: The samples of one batch.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> cases = [{"image": np.ones((1, 8, 8), np.float32), "name": "a"}] * 2
        >>> (batch,) = DataLoader(cases, batch_size=2, collate_fn=augd.torch.collate)
        >>> batch["image"].shape, batch["name"]
        (torch.Size([2, 1, 8, 8]), ['a', 'a'])
    """
    stock = _collate.default_collate_fn_map
    if not (is_worth_recycling() and len(samples)) or isinstance(samples[0], Collator):
        return _collate.collate(samples, collate_fn_map=stock)
    batch = Collator(len(samples), for_another_process=True)
    batch.samples = samples
    return batch.collate(stock)


def is_worth_recycling() -> bool:
    return in_worker_process() and threading.current_thread() is threading.main_thread() and has_stock_collators()


def plain_array(value: Any) -> Any:
    """None unless stacking is all that torch would do with it."""
    if type(value) is torch.Tensor:
        try:
            value = value.numpy()
        except (RuntimeError, TypeError):  # it needs gradients, is sparse or has a dtype that NumPy lacks
            return None
    is_plain = type(value) is np.ndarray and value.size and value.dtype.isnative
    return value if is_plain and dtypes.name_of(value.dtype) in _PLAIN_DTYPES else None
