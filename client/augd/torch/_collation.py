"""Collates samples into recycled memory, where results may have been written already.

The stock collate function copies every sample into fresh memory. With a `Collator`, each sample is already a row of
the batch, and collate is given the `Collator` in place of its samples. Code that held a row could tell that it is
shared with the batch, so that is only for loaders in which nothing else sees the samples. `collate` serves the others.
"""

import functools
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as _collate

from .._for_adapters import dtypes
from ._batch import Batch
from ._fetching import has_stock_collators, in_worker_process, sends_to_consumer

_PLAIN_DTYPES = frozenset(dtypes.NAMES) - {"bfloat16"}


class Collator(Batch):
    samples: list[Any]

    def collate(self, stock: Any) -> Any:
        self.settle()
        collators = dict.fromkeys((torch.Tensor, np.ndarray), functools.partial(self._collate_rows, stock=stock))
        return _collate.collate(self.samples, collate_fn_map=stock | collators)

    def _collate_rows(self, values: Any, *, collate_fn_map: Any, stock: Any) -> Any:
        tensor = self.tensor_of(values)
        return _collate.collate(values, collate_fn_map=stock) if tensor is None else tensor


def _collate_batch(batches: list[Collator], *, collate_fn_map: Any) -> Any:
    (batch,) = batches
    return batch.collate(collate_fn_map)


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
    is_worker = in_worker_process() and threading.current_thread() is threading.main_thread()
    if not (is_worker and has_stock_collators() and len(samples)) or isinstance(samples[0], Collator):
        return _collate.collate(samples, collate_fn_map=stock)
    batch = Batch(len(samples), True, is_seen=not sends_to_consumer(sys._getframe(1)))
    collators = dict.fromkeys((torch.Tensor, np.ndarray), functools.partial(_stack, batch=batch, stock=stock))
    return _collate.collate(samples, collate_fn_map=stock | collators)


def _stack(values: Sequence[Any], *, collate_fn_map: Any, batch: Batch, stock: Any) -> Any:
    arrays = list(map(_plain_array, values))
    first = arrays[0]
    if first is not None and all(a is not None and (a.shape, a.dtype) == (first.shape, first.dtype) for a in arrays):
        return batch.stack(arrays)
    return _collate.collate(values, collate_fn_map=stock)


def _plain_array(value: Any) -> Any:
    """None unless stacking is all that torch would do with it."""
    if type(value) is torch.Tensor:
        try:
            value = value.numpy()
        except (RuntimeError, TypeError):  # it needs gradients, is sparse or has a dtype that NumPy lacks
            return None
    is_plain = type(value) is np.ndarray and value.size and value.dtype.isnative
    return value if is_plain and dtypes.name_of(value.dtype) in _PLAIN_DTYPES else None
