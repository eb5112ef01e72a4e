"""A label with a channel for each class, seen as the ids that it stands for."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry.box import Box
from . import dtypes
from .dtypes import AnyArray
from .entries import ArrayEntry
from .targets import Label, Scores

_NO_CLASS = -(2**31)


def is_one_hot(probe: AnyArray, *, may_have_gaps: bool) -> bool:
    """Whether each column of a probe has one channel set. With gaps some have none, and most are the background's."""
    is_set = probe != 0
    counts = is_set.sum(axis=0)
    if len(probe) < 2 or counts.max() != 1 or (probe[is_set] != probe.max()).any():
        return False
    return bool(counts.min() == 1 or (may_have_gaps and is_set[0].mean() > 0.5))


def for_search(entry: ArrayEntry) -> ArrayEntry:
    """The entry, or its ids if its first channel is the background."""
    if entry.size_of("C") == 1 or not isinstance(entry.target, Label | Scores):
        return entry
    return _Ids(entry) if isinstance(entry.target, Scores) or is_one_hot(entry.probe(), may_have_gaps=True) else entry


def for_moving(entry: ArrayEntry) -> ArrayEntry:
    """The entry, or its ids if its channels must vote together or trade places. Its result is one-hot again."""
    if entry.size_of("C") == 1 or entry.empty_shape or not is_one_hot(probe := entry.probe(), may_have_gaps=False):
        return entry
    return _RestoredIds(entry, probe.max().item())


class _Ids(ArrayEntry):
    """Each voxel's id is the number of its highest channel."""

    def __init__(self, entry: ArrayEntry) -> None:
        vars(self).update(vars(entry))
        self._classes, self._own_dtype = entry.size_of("C"), entry.dtype
        self.dtype, self._sizes = "int32", entry._sizes | {"C": 1}
        self.channel_shape, self.channels = (*entry.channel_shape[:-1], 1), entry.channels // self._classes

    @property
    def is_shared(self) -> bool:
        return False

    def read(self, box: Box) -> AnyArray:
        return self._ids_of(dtypes.numbers(super().read(box), self._own_dtype))

    def _ids_of(self, values: AnyArray) -> AnyArray:
        # argmax along a leading axis is several times slower.
        first, *others = np.moveaxis(values, -4, 0)
        highest, ids = first.copy(), np.where(first != 0, np.int32(0), np.int32(_NO_CLASS))
        for id_, channel in enumerate(others, 1):
            ids[channel > highest] = id_
            np.maximum(highest, channel, out=highest)
        return ids[..., None, :, :, :]


class _RestoredIds(_Ids):
    def __init__(self, entry: ArrayEntry, value: float) -> None:
        super().__init__(entry)
        self._value = value

    @property
    def form(self) -> tuple[Hashable, ...]:
        return *super().form, self._classes, self._own_dtype, self._value

    def _ids_of(self, values: AnyArray) -> AnyArray:
        ids = super()._ids_of(values)
        if np.count_nonzero(values) != np.count_nonzero(ids != _NO_CLASS):
            raise InvalidInput(
                f"{self.name} is one-hot in most places, but not all: correct it, or if its channels are separate "
                f"masks, declare it as Label(axes={self.axes.replace('C', 'N')!r})"
            )
        return ids

    def hand_back(self, result: AnyArray, dtype: str) -> Any:
        """An id that has no channel, as a fill of 255 has not, goes into all of them."""
        axis, own = self.axes.index("C"), self._own_dtype
        classes = np.arange(self._classes).reshape(-1, *[1] * (result.ndim - axis - 1))
        one_hot = np.where(result == classes, dtypes.scalar(self._value, own), dtypes.scalar(0, own))
        if (is_other := (result != _NO_CLASS) & ((result < 0) | (result >= self._classes))).any():
            np.copyto(one_hot, dtypes.convert(result, dtype, own), where=is_other)
        return super().hand_back(np.ascontiguousarray(one_hot), own)
