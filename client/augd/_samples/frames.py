"""Cuts a sample's entries along T. No kernel is needed, and a lazy array is still read only where it is wanted."""

from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry.box import fold
from . import arrays, containers, dtypes
from .dtypes import AnyArray
from .entries import ArrayEntry, Path
from .sample import Sample
from .targets import Label


def count_frames(sample: Sample, wanted_by: str) -> int:
    counts = {entry.size_of("T"): entry.name for entry in sample.arrays if "T" in entry.axes}
    if len(counts) != 1:
        found = ", ".join(f"{name} has {count}" for count, name in counts.items()) or "no array has a T axis"
        raise InvalidInput(
            f"{wanted_by} names T, so the sample's arrays must all have the same number of time frames, but {found}"
        )
    for entry in sample.arrays:
        if entry.may_be_frames:
            raise InvalidInput(
                f"{wanted_by} names T, but {entry.name} is a stack of masks that may be time frames or instances: "
                "declare it as Label(axes='TYX'), Label(axes='NYX') or Label(axes='TNYX')"
            )
    return next(iter(counts))


def cut_frames(sample: Sample, start: int, count: int, border: str | None, *, before_swap: bool = False) -> Any:
    """The sample's value with `count` frames from `start`. Beyond its ends, they are made by the border.

    With no border they are 0, so that a crop's search finds nothing there. `before_swap` says that labels' ids are
    still to be swapped, so new frames must hold the id that will then become the fill.
    """
    cut: dict[Path, Any] = {
        entry.path: _cut(entry, start, count, border, before_swap) for entry in sample.arrays if "T" in entry.axes
    }
    for entry in sample.coordinates:
        if entry.frame_column is not None:
            table = entry.table.copy()
            table[:, entry.frame_column] -= start
            cut[entry.path] = entry.hand_back(table, None)
    return containers.rebuild(sample.value, cut)


def _cut(entry: ArrayEntry, start: int, count: int, border: str | None, before_swap: bool) -> Any:
    axis, source = entry.axes.index("T"), entry.source
    data, dtype, is_tensor = arrays.open_array(source, entry.name)
    is_inside, is_lazy = 0 <= start <= data.shape[axis] - count, not (is_tensor or isinstance(source, np.ndarray))
    if is_inside and not is_lazy:
        cut = source[(*(slice(None),) * axis, slice(start, start + count))]
    else:
        border = border and (getattr(entry.target, "border", None) or border)
        numbers = np.arange(start, start + count)
        frames = _sources(numbers, data.shape[axis], border)
        is_filled = border == "constant" and not is_inside
        fill = _fill_of(entry, before_swap) if is_filled else np.zeros((), dtypes.storage(dtype))
        cut = _Frames(data, axis, frames, fill)
        if is_lazy:
            return cut
        cut = arrays.hand_back(cut.read((slice(None),) * len(cut.shape)), dtype, is_tensor)
    # torchvision's types say what an entry is, and slicing drops them.
    return cut.as_subclass(type(source)) if is_tensor and type(cut) is not type(source) else cut


def _sources(numbers: AnyArray, total: int, border: str | None) -> AnyArray:
    """The frame that each number reads, or -1 for fill."""
    if border is None or border == "constant":
        return np.where((numbers >= 0) & (numbers < total), numbers, -1)
    return fold(numbers, total, border)


def _fill_of(entry: ArrayEntry, before_swap: bool) -> AnyArray:
    """Shaped to broadcast over the entry."""
    fill = getattr(entry.target, "fill", 0)
    if before_swap and isinstance(entry.target, Label):
        fill = next((b if a == fill else a for a, b in entry.target.swap or () if fill in (a, b)), fill)
    fills = [entry.minimum()] if fill == "min" else list(fill) if isinstance(fill, tuple) else [fill]
    if not all(dtypes.holds(entry.dtype, each) for each in fills):
        raise InvalidInput(
            f"{entry.name} is {entry.dtype}, which cannot hold fill={fill} in the added time frames: convert it to a "
            "dtype that can"
        )
    shape = [len(fills) if axis == "C" else 1 for axis in entry.axes]
    return np.array([dtypes.scalar(each, entry.dtype) for each in fills]).reshape(shape)


class _Frames:
    """Some frames of an array, as a lazy one."""

    def __init__(self, data: Any, axis: int, frames: AnyArray, fill: AnyArray) -> None:
        self.shape = (*data.shape[:axis], len(frames), *data.shape[axis + 1 :])
        self.dtype, self.chunks = data.dtype, getattr(data, "chunks", None)
        self._data, self._axis, self._frames, self._fill = data, axis, frames, fill

    def __getitem__(self, window: tuple[slice, ...]) -> AnyArray:
        part: AnyArray = self.read(window).view(self.dtype)
        return part

    def read(self, window: tuple[slice, ...]) -> AnyArray:
        """Each range of neighbouring frames is read at once, and no other frame is read."""
        before, after = window[: self._axis], window[self._axis + 1 :]
        frames, fill = self._frames[window[self._axis]], np.broadcast_to(self._fill, self.shape)[window]
        wanted = np.unique(frames[frames >= 0])
        ranges = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1) if len(wanted) else []
        parts: list[AnyArray] = [
            self._data[(*before, slice(int(each[0]), int(each[-1]) + 1), *after)] for each in ranges
        ]
        if len(parts) == 1 and np.array_equal(wanted, frames):
            return parts[0]
        blank = fill[(*(slice(None),) * self._axis, slice(1))]
        places = np.where(frames >= 0, np.searchsorted(wanted, frames), len(wanted))
        joined: AnyArray = np.concatenate([*parts, blank], self._axis).take(places, self._axis)
        return joined
