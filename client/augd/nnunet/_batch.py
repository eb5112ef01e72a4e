"""The way of results into one of nnU-Net's batches."""

from collections.abc import Collection
from types import FrameType

import augd

from .._for_adapters import NEW_ARRAYS, Allocator, AnyArray, InPlace, Path


class Patch(Allocator):
    """Checks a sample's results, and has those that are `final` written into its `row` of the batch."""

    def __init__(self, row: Allocator, final: Collection[str], size: tuple[int, ...]) -> None:
        self._row, self._final, self._size = row, final, size

    def allocate(self, path: Path, shape: tuple[int, ...], dtype: str) -> AnyArray:
        return self._for(path, shape).allocate(path, shape, dtype)

    def allocate_in_place(self, path: Path, shape: tuple[int, ...], dtype: str) -> tuple[AnyArray, InPlace | None]:
        return self._for(path, shape).allocate_in_place(path, shape, dtype)

    def _for(self, path: Path, shape: tuple[int, ...]) -> Allocator:
        if (size := shape[-len(self._size) :]) != self._size:
            raise augd.InvalidInput(
                f"the trainer's pipeline returns patches of {size}, but the plans' patch size is {self._size}: "
                "add a CenterCrop of that size to the pipeline"
            )
        return self._row if path[0] in self._final else NEW_ARRAYS


def sends_to_trainer(caller: FrameType | None) -> bool:
    """Whether the batch that `caller` asks for goes onto a worker's queue, with no code in between."""
    if caller is None or not _is(caller, "data_loader", "__next__") or (worker := caller.f_back) is None:
        return False
    return _is(worker, "nondet_multi_threaded_augmenter", "producer") and worker.f_locals.get("transform", 0) is None


def _is(frame: FrameType, module: str, function: str) -> bool:
    name = frame.f_globals.get("__name__")
    return frame.f_code.co_name == function and name == f"batchgenerators.dataloading.{module}"
