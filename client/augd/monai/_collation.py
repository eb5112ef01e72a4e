"""MONAI's collation, in recycled memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.data.meta_tensor import MetaTensor
from monai.data.utils import list_data_collate
from monai.utils.enums import TraceKeys
from torch.utils.data._utils import collate as torchs

from ..torch._batch import Batch
from ..torch._batch_memory import send_small_by_value
from ..torch._collation import is_worth_recycling, plain_array

_WORTH_SHARING = 2**12  # bytes in a sample


def collate(batch: Sequence[Any]) -> Any:
    """Gives what MONAI's `list_data_collate` gives, in memory that earlier batches have finished with.

    In a worker, MONAI's own puts each image and each field of its header in fresh shared memory, which can take longer
    than the transforms do. A batch that you still hold is never written again.

    Args:
        batch: The samples of one batch, or for each a list of its patches.

    Examples:
        >>> import torch
        >>> from monai.data import DataLoader, MetaTensor
        >>> patches = [{"image": MetaTensor(torch.ones(1, 8, 8))}] * 3
        >>> (batch,) = DataLoader([patches, patches], batch_size=2, collate_fn=augd.monai.collate)
        >>> batch["image"].shape, batch["image"].affine.shape
        (torch.Size([6, 1, 8, 8]), torch.Size([6, 4, 4]))
    """
    if not (is_worth_recycling() and len(batch)):
        return list_data_collate(batch)
    samples = [patch for patches in batch for patch in patches] if isinstance(batch[0], list) else batch
    send_small_by_value()
    try:
        return _Collator(len(samples)).collate(samples)
    except (RuntimeError, TypeError):  # MONAI names the key and the usual fix
        return list_data_collate(batch)


class _Collator:
    def __init__(self, size: int) -> None:
        self._batch = Batch(size, for_another_process=True)
        ours = {MetaTensor: self._meta_tensors, torch.Tensor: self._arrays, np.ndarray: self._arrays}
        self._by_type: dict[Any, Any] = ours | torchs.default_collate_fn_map | ours  # ours come first

    def collate(self, samples: Sequence[Any]) -> Any:
        return torchs.collate(samples, collate_fn_map=self._by_type)

    def _arrays(self, values: Any, *, collate_fn_map: Any = None) -> Any:
        arrays = list(map(plain_array, values))
        first = arrays[0]
        if any(each is None or (each.shape, each.dtype) != (first.shape, first.dtype) for each in arrays):
            return torchs.default_collate(values)  # type: ignore[no-untyped-call]
        return self._batch.stack(arrays) if first.nbytes >= _WORTH_SHARING else torch.from_numpy(np.array(arrays))

    def _meta_tensors(self, values: Any, *, collate_fn_map: Any = None) -> Any:
        if not all(type(each) is MetaTensor and each.meta for each in values):
            return list_data_collate(values)
        result = MetaTensor(self._arrays([each.as_tensor() for each in values]))
        common = [key for key in values[0].meta if all(key in each.meta for each in values)]
        result.meta = {key: self.collate([each.meta[key] for each in values]) for key in common}
        result.applied_operations = [each.applied_operations or TraceKeys.NONE for each in values]
        result.is_batch = True
        result.spatial_ndim = min(*(each.spatial_ndim for each in values), max(result.ndim - 1, 1))
        return result
