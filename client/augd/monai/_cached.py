"""A case in a `CacheDataset`: its arrays are shared, are not copied for each read, and are searched only once.

The dataset deep-copies a case before every read. A `CachedCase` is a dict that copies itself, and then keeps the
entries that a converted group is about to read. The group never changes or returns them.
"""

import copy
import functools
import sys
from collections.abc import Hashable, Iterable
from types import FrameType
from typing import Any

import numpy as np
import torch

from .. import share
from .._for_adapters import OwnedBytes, read_in_place
from ._foreground import Counts, Masks

KEY = "augd_cached_case"  # under which a Compose hands the case to its group, since MONAI copies the dict between them
_WORTH_SHARING = 2**20  # bytes


class CachedCase(dict[Hashable, Any]):
    """Its notes are attributes, so no other transform meets them. It pickles as a plain dict."""

    lent: tuple[Hashable, ...]
    reader: Any  # the Compose that hands it to the group
    searched: tuple[Hashable, Counts] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Hashable, Any]:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_globals is vars(copy):
            frame = frame.f_back
        if frame is None or not is_datasets(frame, "_transform") or frame.f_locals["self"].transform is not self.reader:
            return copy.deepcopy(dict(self), memo)
        kept = {id(value) for key, value in self.items() if key not in self.lent}
        memo |= {id(self[key]): self[key] for key in self.lent if key in self and id(self[key]) not in kept}
        return _case(copy.deepcopy(dict(self), memo), vars(self))

    def packed(self) -> "_Packed":
        return tuple.__new__(_Packed, (dict(self), functools.partial(_case, notes=vars(self))))

    def counts_of(self, masks: Masks) -> Counts | None:
        """None unless it was searched in that way, and has not been written to since."""
        if self.searched is None or self.searched[0] != masks.identity:
            return None
        return self.searched[1] if all(map(read_in_place, masks.arrays)) else None


class _Packed(tuple[Any, ...]):
    """A case on its way through `convert_to_contiguous`, which makes any mapping a plain dict.

    That rebuilds a sequence by calling its type, which here gives the case again.
    """

    def __new__(cls, parts: Iterable[Any]) -> Any:
        entries, unpack = parts
        return unpack(entries)


def _case(entries: dict[Hashable, Any], notes: dict[str, Any]) -> CachedCase:
    case = CachedCase(entries)
    vars(case).update(notes)
    return case


def is_datasets(frame: FrameType, method: str) -> bool:
    return frame.f_code.co_qualname == f"CacheDataset.{method}" and frame.f_globals["__name__"] == "monai.data.dataset"


def for_cache(data: dict[Hashable, Any], lent: Iterable[Hashable], reader: Any) -> CachedCase:
    lent = tuple(lent)
    return _case(data | {key: _shared(data[key]) for key in lent}, {"lent": lent, "reader": reader})


def _shared(value: Any) -> Any:
    is_plain = isinstance(value, torch.Tensor) and value.is_cpu and not (value.requires_grad or value.is_complex())
    if not is_plain or value.dtype == torch.bfloat16 or value.ndim < 3 or value.nbytes < _WORTH_SHARING:
        return value
    array = share(value.as_subclass(torch.Tensor).numpy())
    # torch would warn of the read-only flag. A write stays private to its process, as in any cache.
    writable = np.asarray(OwnedBytes(array.ctypes.data, array.nbytes, array)).view(array.dtype).reshape(array.shape)
    tensor = torch.from_numpy(writable).as_subclass(type(value))
    vars(tensor).update(vars(value))
    return tensor
