"""What `torch_wrap` returns. Users' pickles name this module and its class, so neither moves."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from ..torch._forwarding import Forwarding, is_stateful
from ._base import is_branch


class WrappedDataset(Forwarding, Dataset[Any]):
    """Items are tensors or arrays, or nested lists of them. They come back as tensors of their own."""

    _HELD_AS = "_dataset"

    def __init__(self, aug: Callable[[Any], Any], dataset: Any) -> None:
        self.aug = aug
        self._dataset = dataset

    # From Python 3.12, torchdata does not see what `__getattr__` gives.
    def state_dict(self) -> Any:
        return self._dataset.state_dict() if is_stateful(self._dataset) else None

    def load_state_dict(self, state: Any) -> None:
        if state is not None:
            self._dataset.load_state_dict(state)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        item = self._dataset[index]
        devices = (leaf.device if isinstance(leaf, torch.Tensor) else "cpu" for leaf in _leaves(item))
        return _map(lambda array: _as_tensor(array).to(next(devices, "cpu")), self.aug(_map(_as_array, item)))


def _as_array(leaf: Any) -> Any:
    return leaf.numpy(force=True) if isinstance(leaf, torch.Tensor) else leaf


def _as_tensor(value: Any) -> torch.Tensor:
    """Always a copy: a flip or a crop is a view of the dataset's own memory."""
    array = np.asarray(value)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _leaves(tree: Any) -> Iterator[Any]:
    if is_branch(tree):
        for item in tree:
            yield from _leaves(item)
    else:
        yield tree


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if not is_branch(tree):
        return function(tree)
    items = [_map(function, item) for item in tree]
    return items if isinstance(tree, list) else tuple(items)
