"""A label with a channel for each class, seen as the ids that it stands for."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry.box import Box
from . import dtypes
from .dtypes import AnyArray
from .entries import ArrayEntry
from .targets import Label, Scores

_NO_CLASS = -(2**31)


class OneHot(NamedTuple):
    value: float  # of the channel that is set
    has_gaps: bool  # where none is


def one_hot_form(probe: AnyArray) -> OneHot | None:
    """If no column of a probe has several channels set. Beside gaps, only its size marks the first as background."""
    probe = probe[:, ~_is_ignored(probe, 0)]
    is_set = probe != 0
    counts = is_set.sum(axis=0)
    if len(probe) < 2 or counts.max(initial=0) != 1 or (probe[is_set] != probe.max()).any():
        return None
    return OneHot(probe.max().item(), not counts.all()) if counts.all() or is_set[0].mean() > 0.5 else None


def for_search(entry: ArrayEntry) -> ArrayEntry:
    """The entry, or its ids if its first channel is the background."""
    if entry.size_of("C") == 1 or not isinstance(entry.target, Label | Scores):
        return entry
    if isinstance(entry.target, Scores) or one_hot_form(probe := entry.probe()):
        return _Ids(entry)
    return _Ids(entry) if np.allclose(probe.sum(axis=0), 1, atol=0.01) else entry  # a soft label


def for_moving(entry: ArrayEntry, has_swap: bool) -> ArrayEntry:
    """The entry, or its ids if its channels must vote together or trade places. Its result is one-hot again."""
    if entry.size_of("C") == 1 or entry.empty_shape:
        return entry
    if form := one_hot_form(probe := entry.probe()):
        return _RestoredIds(entry, form)
    if has_swap and (probe[probe != entry.target._fill].max(initial=0) == 1 or (probe % 1).any()):
        raise InvalidInput(
            f"{entry.name} seems to hold masks or scores along C, in which `swap` cannot exchange ids: declare it as "
            f"augd.Scores(), with 'nearest' for masks, or if it does hold ids, as Label(axes={_apart(entry)!r})"
        )
    return entry


def _apart(entry: ArrayEntry) -> str:
    return entry.axes.replace("C", "N")


def _is_ignored(values: AnyArray, axis: int) -> AnyArray:
    """Where all channels hold one id that has no channel, as they do in padding with 255."""
    first, last = values.take(0, axis), values.take(-1, axis)
    ignored: AnyArray = (first == last) & ((first < 0) | (first >= max(values.shape[axis], 2)))
    return ignored


class _Ids(ArrayEntry):
    """Each voxel's id is the number of its highest channel."""

    def __init__(self, entry: ArrayEntry) -> None:
        vars(self).update(vars(entry))
        self._classes, self._own_dtype = entry.size_of("C"), entry.dtype
        self.dtype, self._sizes = "int32", entry._sizes | {"C": 1}
        self.channel_shape, self.channels = (*entry.channel_shape[:-1], 1), entry.channels // self._classes
        self.form = entry.form, "ids"

    @property
    def is_shared(self) -> bool:
        return False

    def view(self) -> None:
        return None

    def read(self, box: Box) -> AnyArray:
        return self._ids_of(dtypes.numbers(super().read(box), self._own_dtype))

    def _ids_of(self, values: AnyArray) -> AnyArray:
        # argmax along a leading axis, or assigning under a mask, is several times slower.
        first, *others = np.moveaxis(values, -4, 0)
        highest, narrow = first.copy(), np.zeros(first.shape, np.min_scalar_type(len(others)))
        for id_, channel in enumerate(others, 1):
            np.maximum(narrow, (channel > highest).view(np.uint8) * narrow.dtype.type(id_), out=narrow)
            np.maximum(highest, channel, out=highest)
        ids = narrow.astype(np.int32)
        ids[(narrow == 0) & (first == 0)] = _NO_CLASS
        if isinstance(self.target, Label):
            np.copyto(ids, first, "unsafe", _is_ignored(values, -4))
        return ids[..., None, :, :, :]


class _RestoredIds(_Ids):
    def __init__(self, entry: ArrayEntry, form: OneHot) -> None:
        super().__init__(entry)
        self._value = form.value
        if form.has_gaps and entry.target._fill == 0:
            self.target = dataclasses.replace(entry.target, fill=_NO_CLASS)  # type: ignore[arg-type]
        self.form = entry.form, self._value, form.has_gaps

    def _ids_of(self, values: AnyArray) -> AnyArray:
        ids = super()._ids_of(values)
        in_all = (self._classes - 1) * np.count_nonzero(_is_ignored(values, -4))
        if np.count_nonzero(values) != np.count_nonzero(ids != _NO_CLASS) + in_all:
            raise InvalidInput(
                f"{self.name} is one-hot in most places, but not all: correct it, or if its channels are separate "
                f"masks, declare it as Label(axes={_apart(self)!r})"
            )
        return ids

    def hand_back(self, result: AnyArray, dtype: str) -> Any:
        """An id that has no channel, as a fill of 255 has not, goes into all of them."""
        axis, own = self.axes.index("C"), self._own_dtype
        classes = np.arange(self._classes, dtype=np.int32).reshape(-1, *[1] * (result.ndim - axis - 1))
        one_hot = (result == classes).astype(dtypes.storage(own), copy=False)
        one_hot *= dtypes.scalar(self._value, own)
        if (is_other := (result != _NO_CLASS) & ((result < 0) | (result >= self._classes))).any():
            np.copyto(one_hot, dtypes.convert(result, dtype, own), where=is_other)
        return super().hand_back(np.ascontiguousarray(one_hot), own)
