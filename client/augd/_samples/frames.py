"""Cuts a sample's entries along T. No kernel is needed, and a lazy array is still read only where it is wanted."""

import collections
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry.box import fold
from .._warning import warn
from . import arrays, containers, dtypes
from .dtypes import AnyArray
from .entries import ArrayEntry, Path, describe
from .sample import Pairs, Sample
from .targets import Image, Label, Vectors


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


def require_frames(sample: Sample, count: int) -> None:
    """For a draw that moves each of `count` frames on its own."""
    cause = "this draw moves each time frame on its own, and"
    for entry in sample.arrays:
        if "T" not in entry.axes or entry.size_of("T") != count:
            raise InvalidInput(
                f"{cause} {entry.name} does not have those {count} frames, reading its axes as {entry.axes!r}: repeat "
                "it along T, or declare it as Keep() if it is meant to stay"
            )
        if 1 < entry.size_of("C") < entry.channels // count:
            raise InvalidInput(f"{cause} {entry.name} has a further axis besides T and C: join it with C")
    for table in sample.coordinates:
        if table.frame_column is None:
            raise InvalidInput(f"{cause} {table.name} does not say which it is in: use points, as Points(axes='TYX')")


def refuse_vectors(sample: Sample, *, reverses_time: bool = False) -> None:
    """For a draw that moves planes apart, or else one that reverses time. Its pipeline refuses declared ones."""
    for entry in sample.arrays:
        if not isinstance(entry.target, Vectors):
            continue
        if not reverses_time:
            raise InvalidInput(
                f"this draw moves each section or frame on its own, and {entry.name} holds vectors, whose ends may lie "
                "in different ones: use a pipeline without `per`"
            )
        if entry.target.stretch:
            raise InvalidInput(
                f"this draw reverses time, and {entry.name} may be a flow from each frame to the next: leave T out of "
                "Flip, or if it holds only directions, pass Vectors(stretch=False)"
            )


def cut_frames(sample: Sample, frames: range, border: str | None, *, before_swap: bool = False) -> Any:
    """The sample's value with these frames, which may run backwards. Beyond its ends, they are made by the border.

    With no border they are 0, so that a crop's search finds nothing there. `before_swap` says that labels' ids are
    still to be swapped, so new frames must hold the id that will then become the fill.
    """
    cut: dict[Path, Any] = {
        entry.path: cut_entry(entry, frames, border, sample.swaps.get(entry.path, ()) if before_swap else ())
        for entry in sample.arrays
        if "T" in entry.axes
    }
    for path, (target, values) in sample.per_frame.items():
        cut[path] = _cut_values(path, target, values, np.array(frames), border)
    for entry in sample.coordinates:
        if entry.frame_column is not None:
            table = entry.table.copy()
            table[:, entry.frame_column] = (table[:, entry.frame_column] - frames.start) * frames.step + 0.0
            cut[entry.path] = entry.hand_back(table, None)
    return containers.rebuild(sample.value, cut)


def check_frames(sample: Sample, total: int, spacing_key: str | None) -> None:
    """That a cut suits the sample, and would leave nothing behind that seems to have a value for each frame."""
    lengths = {entry.name: entry.size_of("T") for entry in sample.arrays if "T" in entry.axes}
    for path, (target, values) in sample.per_frame.items():
        axes, shape = target.axes or "", (len(values),) if isinstance(values, list | tuple) else np.shape(values)
        if len(shape) != len(axes):
            raise InvalidInput(f"{describe(path)} has shape {tuple(shape)}, which does not match axes={axes!r}")
        lengths[describe(path)] = shape[axes.index("T")]
    for name, length in lengths.items():
        if length != total:
            raise InvalidInput(
                f"{name} has {length} frames, but this draw is for {total}: make a new draw for this sample"
            )
    known = {*(entry.path for entry in sample.arrays), *sample.guides, *sample.per_frame}
    tables = {entry.path for entry in sample.coordinates}
    for path, value in containers.walk(sample.value):
        is_listed = isinstance(value, list | tuple) or containers.is_listlike(value) or arrays.rank(value) == 1
        if not is_listed or len(value) != total or path[-1:] in ((), (spacing_key,)) or _is_geometry(path, value):
            continue
        is_inside = any(path[:depth] in known or path[:depth] in tables for depth in range(len(path) + 1))
        if not is_inside and not any(each[: len(path)] == path for each in known):
            raise InvalidInput(
                f"{describe(path)} has as many items as there are frames, and a crop or flip along T would leave it "
                "behind: declare it as augd.Label(axes='T') to move it too, or as augd.Keep() if it is meant to stay. "
                "Points go in one table, as Points(axes='TYX')"
            )
    _warn_of_timeless(sample, total)


def _warn_of_timeless(sample: Sample, total: int) -> None:
    """Not refused, since a video may well have as many objects as frames."""
    timeless = [entry.path for entry in sample.arrays if "T" not in entry.axes and entry.path]
    listed = collections.Counter(path[:-1] for path in timeless if isinstance(path[-1], int) and path[:-1])
    tables = [each.path for each in sample.coordinates if each.frame_column is None and each.count == total]
    for path in (*tables, *(path for path, count in listed.items() if count == total)) if total > 1 else ():
        warn(
            f"One item for each frame? {describe(path)} has as many, but no T axis, so a crop or flip along T leaves "
            "it as it is. Stack arrays along T, and put points in one table, as Points(axes='TYX')."
        )


def _is_geometry(path: Path, value: Any) -> bool:
    """A shape or an origin has as many numbers as a short film has frames."""
    name = str(path[-1]).lower()
    return isinstance(value, tuple) and len(value) <= 4 and name.endswith(("shape", "size", "origin", "spacing"))


def _cut_values(path: Path, target: Image | Label, values: Any, numbers: AnyArray, border: str | None) -> Any:
    border, fill = border and (target.border or border), target.fill if isinstance(target.fill, int | float) else 0
    if isinstance(values, np.ndarray) and values.dtype.kind in "OSUMm":
        return np.array(_cut_values(path, target, values.tolist(), numbers, border), values.dtype)
    if isinstance(values, list | tuple):
        frames = _sources(numbers, len(values), border).tolist()
        return (list if isinstance(values, list) else tuple)(fill if frame < 0 else values[frame] for frame in frames)
    data, dtype, is_tensor = arrays.open_array(values, describe(path))
    axis = (target.axes or "").index("T")
    cut = _Frames(data, axis, _sources(numbers, data.shape[axis], border), _stored(describe(path), dtype, [fill])[0])
    return arrays.hand_back(cut.read((slice(None),) * len(cut.shape)).copy(), dtype, is_tensor)


def cut_entry(entry: ArrayEntry, numbers: range, border: str | None, swap: Pairs) -> Any:
    axis, source = entry.axes.index("T"), entry.source
    data, dtype, is_tensor = arrays.open_array(source, entry.name)
    start, count = min(numbers), len(numbers)
    is_inside, is_lazy = 0 <= start <= data.shape[axis] - count, not (is_tensor or isinstance(source, np.ndarray))
    if is_inside and not is_lazy:
        before = (slice(None),) * axis
        cut = source[(*before, slice(start, start + count))]
        if numbers.step < 0:
            cut = cut.flip(axis) if is_tensor else cut[(*before, slice(None, None, -1))]
    else:
        border = border and (getattr(entry.target, "border", None) or border)
        frames = _sources(np.array(numbers), data.shape[axis], border)
        is_filled = border == "constant" and not is_inside
        fill = _fill_of(entry, swap) if is_filled else np.zeros((), dtypes.storage(dtype))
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


def _fill_of(entry: ArrayEntry, swap: Pairs) -> AnyArray:
    """Shaped to broadcast over the entry."""
    entry.require_fill()
    fill, partners = getattr(entry.target, "fill", 0), {a: b for pair in swap for a, b in (pair, pair[::-1])}
    if isinstance(fill, tuple):
        fills = [fill[partners.get(channel, channel) % len(fill)] for channel in range(len(fill))]
    elif isinstance(entry.target, Label):
        fills = [partners.get(fill, fill)]
    else:
        fills = [entry.minimum() if fill == "min" else fill]
    return np.reshape(
        _stored(entry.name, entry.dtype, fills), [len(fills) if axis == "C" else 1 for axis in entry.axes]
    )


def _stored(name: str, dtype: str, fills: list[Any]) -> Any:
    for fill in fills:
        if not dtypes.holds(dtype, fill):
            raise InvalidInput(
                f"{name} is {dtype}, which cannot hold fill={fill} in the added time frames: convert it to a dtype "
                "that can"
            )
    return np.array([dtypes.scalar(fill, dtype) for fill in fills])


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
