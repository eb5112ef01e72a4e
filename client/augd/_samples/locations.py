"""Where a label's ids lie, found once, so that a crop need not search the label."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from augd_protocol.errors import InvalidInput

from .._forking import preload
from . import arrays, dtypes
from .axes import parse_axes
from .dtypes import AnyArray
from .one_hot import one_hot_form

Indices = npt.NDArray[np.integer[Any]]

_MOST_IDS = 2**17
_SLAB_VOXELS = 2**22
_MOST_CLASSES = 256  # of a one-hot label


class Locations:
    """A small summary of where each id lies in a label, which saves `RandomCrop` from searching the label.

    `augd.locations` makes one. Build it yourself only if you already have such lists of voxels. Put it in a sample
    under a key of its own, and give that key to `RandomCrop` as `foreground` or `within`. It is left out of the result.
    It can be pickled, and it keeps its arguments as attributes.

    Args:
        shape: The shape of the label.
        counts: The number of voxels that each id has in the whole label.
        voxels: For each id, some of its voxels, as an integer array with one row of indices for each voxel.
        axes: The label's axes, if they are neither the pipeline's axes nor its spatial axes.

    Examples:
        >>> where = augd.Locations((100, 100), counts={1: 1}, voxels={1: [[70, 20]]})
        >>> image = np.zeros((100, 100), np.uint8)
        >>> image[70, 20] = 9
        >>> aug = augd.Pipeline([augd.RandomCrop((1, 3), foreground="where")], axes="YX")
        >>> aug({"image": image, "where": where})
        {'image': array([[0, 9, 0]], dtype=uint8)}
    """

    __module__ = "augd"

    def __init__(
        self, shape: tuple[int, ...], counts: Mapping[float, int], voxels: Mapping[float, Any], axes: str | None = None
    ) -> None:
        self.shape = tuple(map(operator.index, shape))
        self.counts = {id_: int(count) for id_, count in counts.items() if count}
        self.voxels: dict[float, Indices] = {id_: np.asarray(voxels.get(id_, ())) for id_ in self.counts}
        self.axes = None if axes is None else parse_axes(axes)
        if self.axes is not None and len(self.axes) != len(self.shape):
            raise InvalidInput(f"Locations: axes={axes!r} must name each axis of a label of shape {self.shape}")
        for id_, rows in self.voxels.items():
            fits = rows.ndim == 2 and rows.shape[1] == len(self.shape) and rows.dtype.kind in "iu" and rows.size
            if not (fits and self.counts[id_] > 0 and rows.min() >= 0 and (rows.max(axis=0) < self.shape).all()):
                raise InvalidInput(
                    f"Locations: id {id_} needs a count above 0, and rows of integer indices within the shape "
                    f"{self.shape}"
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return Locations, (self.shape, self.counts, self.voxels, self.axes)

    def __repr__(self) -> str:
        return f"<Locations of {len(self.counts)} ids in a label of shape {self.shape}>"


def trusted_locations(
    shape: tuple[int, ...], counts: dict[float, int], voxels: dict[float, Indices], axes: str
) -> Locations:
    """For what `locations` gave. Checking every voxel again would take longer than a patch does."""
    found = Locations.__new__(Locations)
    found.shape, found.counts, found.voxels, found.axes = shape, counts, voxels, axes
    return found


def locations(label: Any, count: int = 10_000, *, axes: str | None = None) -> Locations:
    """Searches a label once, so that crops can find its foreground without reading it again.

    It counts the voxels of each id, including 0, and keeps a uniform sample of their positions. A `RandomCrop` that is
    given the result reads only its own patch from a large file. The same label always gives the same result, which you
    can pickle and store beside the data. In a one-hot label, a voxel's id is the number of its channel.

    Args:
        label: An array with up to 131,072 different ids. A lazy array, such as a zarr array, is read in parts.
        count: The largest number of positions to keep for each id.
        axes: The label's axes, if they are neither the pipeline's axes nor its spatial axes.

    Examples:
        >>> label = np.eye(50, dtype=np.uint8)
        >>> where = augd.locations(label)
        >>> where.counts
        {0: 2450, 1: 50}
        >>> aug = augd.Pipeline([augd.RandomCrop(8, foreground="where")], axes="YX")
        >>> int(aug({"label": label, "where": where})["label"].max())
        1
    """
    if isinstance(count, bool) or not hasattr(count, "__index__") or count < 1:
        raise InvalidInput(f"locations: count must be a whole number of 1 or more, not {count!r}")
    if arrays.rank(label) < 2:
        raise InvalidInput(f"locations needs a label with two or more axes, not this {type(label).__name__}")
    data, dtype, _ = arrays.open_array(label, "the label")
    preload("numpy.random")
    rng, counts = np.random.default_rng(0), dict[float, int]()
    kept: dict[float, Indices] = {}
    one_hot_axis, is_set = _one_hot_axis(data, dtype, axes)
    for window in _windows(tuple(data.shape), getattr(data, "chunks", None)):
        values = dtypes.numbers(data[window], dtype)
        if one_hot_axis is not None:
            channels = np.indices(values.shape, sparse=True)[one_hot_axis] + window[one_hot_axis].start
            values = np.where(values == is_set, channels.astype(np.float32), np.float32(np.nan))
        for id_, found, by_rank in _by_id(values.ravel() != 0 if values.dtype == bool else values.ravel()):
            before = counts.get(id_, 0)
            counts[id_] = before + found
            size = min(count, counts[id_])
            new = _share_of_new(rng, found, before, size)
            rows = np.column_stack(np.unravel_index(by_rank(rng.choice(found, new, replace=False)), values.shape))
            rows = (rows + [part.start for part in window]).astype(np.min_scalar_type(max(data.shape)))
            kept[id_] = np.concatenate([rng.choice(kept[id_], size - new, replace=False), rows]) if before else rows
        if len(counts) > _MOST_IDS:
            raise InvalidInput(_TOO_MANY)
    return Locations(tuple(data.shape), dict(sorted(counts.items())), kept, axes)


_TOO_MANY = f"locations: the label has over {_MOST_IDS} different values. For a mask, pass `label > 0`"


def _one_hot_axis(data: Any, dtype: str, axes: str | None) -> tuple[int | None, float]:
    """With the value of a channel that is set. Without `axes`, the channels may be at either end."""
    ndim = len(data.shape)
    candidates = [0, ndim - 1] if axes is None else [parse_axes(axes).find("C")]
    for axis in candidates if ndim > 2 and 0 not in data.shape else ():
        is_possible = 0 <= axis < ndim and data.shape[axis] <= _MOST_CLASSES
        if is_possible and (form := one_hot_form(arrays.probe(data, dtype, axis))):
            return axis, form.value
    return None, 0


def _windows(shape: tuple[int, ...], chunks: Any) -> Iterator[tuple[slice, ...]]:
    """Parts of a few million voxels, made of whole chunks."""
    has_chunks = chunks is not None and all(isinstance(length, int) for length in chunks)
    steps = list(chunks) if has_chunks else [1] * len(shape)
    for axis in reversed(range(len(shape))):
        steps[axis] = max(min(steps[axis] * max(1, _SLAB_VOXELS // math.prod(steps)), shape[axis]), 1)
    for corner in np.ndindex(*(-(-length // step) for length, step in zip(shape, steps))):
        yield tuple(slice(at * step, (at + 1) * step) for at, step in zip(corner, steps))


def _by_id(values: AnyArray) -> Iterator[tuple[float, int, Callable[[Indices], Indices]]]:
    """Each id but NaN in rising order, with how many voxels hold it, and a function that finds the nth of those.

    Most of a label is background, so only the rest is listed.
    """
    listed = np.flatnonzero(values != 0)
    others = values[listed]
    order = np.argsort(others, kind="stable")
    others, by_id = others[order], listed[order]
    starts = np.flatnonzero(np.append(True, others[1:] != others[:-1]) & (others == others)) if len(others) else order
    if len(starts) > _MOST_IDS:
        raise InvalidInput(_TOO_MANY)
    stops = np.searchsorted(others, others[starts], "right").tolist()
    found: list[tuple[float, int, Callable[[Indices], Indices]]] = [
        (id_, stop - start, by_id[start:stop].take)
        for id_, start, stop in zip(others[starts].tolist(), starts.tolist(), stops)
    ]
    if zeros := len(values) - len(listed):
        zeros_before = listed - np.arange(len(listed))
        found.append((0, zeros, lambda ranks: ranks + np.searchsorted(zeros_before, ranks, "right")))
    for id_, count, by_rank in sorted(found, key=operator.itemgetter(0)):
        yield (int(id_) if math.isfinite(id_) and id_ == int(id_) else id_), count, by_rank


def _share_of_new(rng: "np.random.Generator", new: int, old: int, size: int) -> int:
    """How many of `size` voxels, drawn from the old and the new together, are new."""
    if old < 10**9:  # NumPy's limit, beyond which drawing with replacement is as good
        return int(rng.hypergeometric(new, old, size))
    return min(int(rng.binomial(size, new / (new + old))), new)
