"""Writes a batch's results straight into the tensors that the DataLoader will hand over.

The stock collate function copies every sample into fresh memory. Here each sample is already a row of such a tensor,
and collate is given the `Collator` in place of its samples. Code that held a row could tell that it is shared with the
batch, so this is only for loaders in which nothing but the stock collate function sees the samples.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ._batch import Batch


class Collator(Batch):
    samples: list[Any]

    def collate(self, stock: Any) -> Any:
        self.settle()
        collators = dict.fromkeys((torch.Tensor, np.ndarray), functools.partial(self._collate_rows, stock=stock))
        return self.wrap(collate(self.samples, collate_fn_map=stock | collators))

    def _collate_rows(self, values: Any, *, collate_fn_map: Any, stock: Any) -> Any:
        tensor = self.tensor_of(values)
        return collate(values, collate_fn_map=stock) if tensor is None else tensor


def _collate_batch(batches: list[Collator], *, collate_fn_map: Any) -> Any:
    (batch,) = batches
    return batch.collate(collate_fn_map)


default_collate_fn_map[Collator] = _collate_batch
