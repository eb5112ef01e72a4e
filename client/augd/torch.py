"""PyTorch: a dataset wrapper that sends whole batches, and keys draws by epoch."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from augd_protocol.errors import InvalidInput

from ._apply import apply
from ._collation import Batch
from ._pipeline import Pipeline

__all__ = ["AugmentedDataset"]

_NO_EPOCH = -1


class AugmentedDataset(Dataset[Any]):
    """Wraps a map-style dataset, and draws afresh each time.

    After `set_epoch(n)`, draws are keyed by `(n, index)`. A sampler that repeats an index within an epoch
    should then yield `(index, repeat)`, or the repeats will be identical.
    """

    def __init__(self, dataset: Any, pipeline: Pipeline) -> None:
        if not hasattr(dataset, "__getitem__") or isinstance(dataset, torch.utils.data.IterableDataset):
            raise InvalidInput("AugmentedDataset needs a map-style dataset: in an iterable one, call the pipeline")
        if not isinstance(pipeline, Pipeline):
            raise InvalidInput(f"AugmentedDataset needs an augd.Pipeline, not {type(pipeline).__name__}")
        self.dataset = dataset
        self.pipeline = pipeline
        # Shared from the start: persistent workers never see an attribute that the parent sets later.
        self._epoch = torch.tensor(_NO_EPOCH, device="cpu").share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, epoch: int) -> None:
        """Call this before each pass over the loader. It reaches persistent workers too."""
        if not hasattr(epoch, "__index__") or not 0 <= epoch < 2**63:
            raise InvalidInput(f"epoch must be a whole number of 0 or more, not {epoch!r}")
        self._epoch.fill_(operator.index(epoch))

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return self.pipeline(self.dataset[_position(index)], key=self._key(int(self._epoch), index))

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        positions = list(map(_position, indices))
        fetch = getattr(type(self.dataset), "__getitems__", None)  # not one that __getattr__ finds further in
        samples = fetch(self.dataset, positions) if fetch else [self.dataset[position] for position in positions]
        batch, epoch = Batch(len(samples)), int(self._epoch)
        applications = [
            self.pipeline._application(sample, self._key(epoch, index), allocate=batch.allocator(row, sample))
            for row, (sample, index) in enumerate(zip(samples, indices))
        ]
        return batch.mark(apply(applications))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # a plain pickle or copy leaves it private

    def _key(self, epoch: int, index: Any) -> tuple[Any, ...] | None:
        if epoch == _NO_EPOCH:
            return None
        position, *repeat = index if isinstance(index, tuple) else (index,)
        if not hasattr(position, "__index__"):
            raise InvalidInput(f"after set_epoch, an index must be an int or (index, repeat), not {index!r}")
        return (epoch, position + len(self) if position < 0 else position, *repeat)


def _position(index: Any) -> Any:
    return index[0] if isinstance(index, tuple) else index
