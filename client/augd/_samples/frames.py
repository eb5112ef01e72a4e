"""Cuts a sample's entries along T. No kernel is needed, and a lazy array is still read only where it is wanted."""

from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from . import arrays, containers, dtypes
from .dtypes import AnyArray
from .entries import ArrayEntry, Path
from .sample import Sample

_PAD_MODES: dict[str, Any] = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}


def count_frames(sample: Sample, wanted_by: str) -> int:
    counts = {entry.size_of("T"): entry.name for entry in sample.arrays if "T" in entry.axes}
    if len(counts) != 1:
        found = ", ".join(f"{name} has {count}" for count, name in counts.items()) or "no array has a T axis"
        raise InvalidInput(f"{wanted_by} names T, so the sample's arrays must have one number of frames, but {found}")
    return next(iter(counts))


def cut_frames(sample: Sample, start: int, count: int, border: str) -> Any:
    """The sample's value with `count` frames from `start`. Beyond its ends, they are made by the border."""
    cut: dict[Path, Any] = {
        entry.path: _cut(entry, start, count, border) for entry in sample.arrays if "T" in entry.axes
    }
    for entry in sample.coordinates:
        if entry.frame_column is not None:
            table = entry.table.copy()
            table[:, entry.frame_column] -= start
            cut[entry.path] = entry.hand_back(table, None)
    return containers.rebuild(sample.value, cut)


def _cut(entry: ArrayEntry, start: int, count: int, border: str) -> Any:
    axis, source = entry.axes.index("T"), entry.source
    data, dtype, is_tensor = arrays.open_array(source, entry.name)
    before = (slice(None),) * axis
    if 0 <= start <= data.shape[axis] - count:
        if not (is_tensor or isinstance(source, np.ndarray)):
            return _Frames(data, axis, start, count)
        cut = source[(*before, slice(start, start + count))]
    else:
        margins = [(0, 0)] * len(data.shape)
        margins[axis] = max(-start, 0), max(start + count - data.shape[axis], 0)
        border = getattr(entry.target, "border", None) or border
        padded = np.pad(data[...], margins, _PAD_MODES.get(border, "edge"))
        if border == "constant":
            frames = np.arange(padded.shape[axis]) - margins[axis][0]
            blank = np.moveaxis(padded, axis, 0)
            blank[(frames < 0) | (frames >= data.shape[axis])] = _fill_of(entry)
        cut = arrays.hand_back(padded[(*before, slice(max(start, 0), max(start, 0) + count))], dtype, is_tensor)
    # torchvision's types say what an entry is, and slicing drops them.
    return cut.as_subclass(type(source)) if is_tensor and type(cut) is not type(source) else cut


def _fill_of(entry: ArrayEntry) -> AnyArray:
    """Shaped to broadcast over the entry's axes but T."""
    fill = getattr(entry.target, "fill", 0)
    fills = [entry.minimum()] if fill == "min" else list(fill) if isinstance(fill, tuple) else [fill]
    if not all(dtypes.holds(entry.dtype, each) for each in fills):
        raise InvalidInput(
            f"{entry.name} is {entry.dtype}, which cannot hold fill={fill} in new frames: convert it first"
        )
    shape = [len(fills) if axis == "C" else 1 for axis in entry.axes if axis != "T"]
    return np.array([dtypes.scalar(each, entry.dtype) for each in fills]).reshape(shape)


class _Frames:
    """Some frames of a lazy array, as another."""

    def __init__(self, data: Any, axis: int, start: int, count: int) -> None:
        self.shape = (*data.shape[:axis], count, *data.shape[axis + 1 :])
        self.dtype, self.chunks = data.dtype, data.chunks
        self._data, self._axis, self._start = data, axis, start

    def __getitem__(self, window: tuple[slice, ...]) -> AnyArray:
        first, stop, step = window[self._axis].indices(self.shape[self._axis])
        frames = slice(self._start + first, self._start + stop, step)
        part: AnyArray = self._data[(*window[: self._axis], frames, *window[self._axis + 1 :])].view(self.dtype)
        return part
