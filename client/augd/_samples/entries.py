"""One entry of a sample that a pipeline moves: an array on the grid, or a table of coordinates."""

import copy
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput, LimitExceeded

from .. import _hydra
from .._geometry.box import Box, Floats, Triple, lift
from .._geometry.run import Run
from .._geometry.zoom import Zoom
from .._sharing.pools import locate
from . import arrays, dtypes
from .axes import arrange, spatial_axes
from .containers import Path as Path
from .dtypes import AnyArray
from .targets import Boxes, Image, Label, Points, Vectors

_SLAB_VOXELS = 2**20


@functools.lru_cache(maxsize=1024, typed=True)
def describe(path: Path) -> str:
    return f"sample[{']['.join(map(repr, path))}]" if path else "the sample"


def is_named(path: Path, name: Hashable) -> bool:
    """A name is an entry's own key, the key of what holds it, or a tuple of keys from the top."""
    if isinstance(name, tuple):
        return path[: len(name)] == name
    return path[:1] == (name,) or (isinstance(name, str) and name in path)


class ArrayEntry:
    """An image, label or vector field, seen as (*channels, Z, Y, X) whatever the order of its own axes.

    `shape` is its own spatial shape, and `grid` the sample's, which differs if it has a `zoom`.
    """

    zoom: Zoom | None = None
    affine: Floats | None = None  # from its own indices to physical space, if it carries one
    has_lost_fill = False  # its fill is on the input's scale, which an earlier job has left
    may_be_frames = False  # it is a stack, and nothing says whether of instances or of frames

    def __init__(
        self, path: Path, target: Image | Label | Vectors, value: Any, axes: str, extra_channels: bool
    ) -> None:
        self.path = path
        self.name = describe(path)
        self.target = target
        self.source = value
        self._data, self.dtype, self.is_tensor = arrays.open_array(value, self.name)
        self.came_as = self.dtype  # before any steps that ran ahead of a cut along T
        shape = tuple(self._data.shape)
        self.spatial = spatial_axes(axes)
        is_usual = target.axes is None and len(shape) == len(axes)
        self.axes = axes if is_usual else self._name_axes(shape, target.axes or axes, extra_channels)
        self.empty_shape = shape if 0 in shape else None
        if self.empty_shape:
            shape = self._stand_in(shape)
        self._sizes, self.channel_shape, self.shape, self._order, self.is_in_canonical_order, self.likelier_axes = (
            arrange(shape, self.axes, self.spatial)
        )
        self.channels = math.prod(self.channel_shape)
        self.grid = self.shape
        self.whole = Box.of(lift(self.shape, 1))
        # All that tells entries apart, but for their values, their grid and what happens to them on their way.
        self.form: Hashable = (
            path,
            target._identity,
            self.channel_shape,
            self.axes,
            self.spatial,
            self.dtype,
            self.empty_shape,
        )
        if target.zoom != 1:
            self._find_grid()
        if isinstance(target, Image) and isinstance(target.fill, tuple):
            self._check_fills(len(target.fill))
        if type(value) not in arrays.PLAIN_KINDS or isinstance(target, Vectors):
            self._check(value, shape)
        if (channels := self.channels // self.size_of("T")) > plan.MAX_CHANNELS:
            raise LimitExceeded(
                f"{self.name} has {channels} channels, and the limit is {plan.MAX_CHANNELS}: check the order of `axes`"
            )

    def own_shape(self, grid: Triple) -> Triple:
        return grid if self.zoom is None else self.zoom.of_shape(grid)

    def own_run(self, run: Run) -> Run:
        return run if self.zoom is None else self.zoom.of_run(run)

    def zoom_over(self, other: "ArrayEntry") -> Zoom | None:
        """Its zoom, if the other's were 1. None if they share a grid."""
        if self.zoom == other.zoom:
            return None
        if other.zoom is None:
            return self.zoom
        return other.zoom.inverse if self.zoom is None else self.zoom.over(other.zoom)

    def box_under(self, other: "ArrayEntry", box: Box) -> Box:
        """Its own voxels that lie under a box of the other's."""
        zoom = self.zoom_over(other)
        return box if zoom is None else zoom.of_box(box)

    @property
    def shape_in_words(self) -> str:
        return f"{self.shape}" + (f" (the grid {self.grid} at zoom={self.target.zoom})" if self.zoom else "")

    def without_values(self) -> "ArrayEntry":
        """A copy that keeps none of the sample's memory alive, and cannot be read."""
        blank = copy.copy(self)
        del blank.source, blank._data
        return blank

    def with_values(self, value: Any) -> "ArrayEntry":
        """For an array of the same kind, shape and dtype."""
        entry = object.__new__(ArrayEntry)
        entry.__dict__ = self.__dict__.copy()
        entry.source = value
        is_open = type(value) is np.ndarray and self.dtype != "bfloat16"
        entry._data = value if is_open else arrays.open_array(value, self.name).data
        return entry

    def emptied(self, result: Any) -> Any:
        """Drops the blank that stood in for an empty stack."""
        return result[tuple(slice(None if length else 0) for length in self.empty_shape or ())]

    @property
    def is_shared(self) -> bool:
        return type(self._data) is np.ndarray and locate(self._data) is not None

    def size_of(self, axis: str) -> int:
        return self._sizes.get(axis, 1)

    def read(self, box: Box) -> AnyArray:
        """A view where the array is in memory; only the box is read where it is not."""
        if type(self._data) is np.ndarray:
            return box.part_of(self.canonical(self._data))
        window = dict(zip(self.spatial[::-1], box.slices[::-1]))
        return self.canonical(self._data[tuple(window.get(name, slice(None)) for name in self.axes)])

    def view(self) -> AnyArray | None:
        """Of all of it, unless it is not in memory."""
        return self.canonical(self._data) if type(self._data) is np.ndarray else None

    def slabs(self, box: Box) -> Iterator[Box]:
        """The box in parts small enough to read from an array that is larger than memory."""
        axis = 3 - len(self.spatial)
        voxels = self.channels * math.prod(box.shape[axis + 1 :])
        chunk = getattr(self._data, "chunks", None)
        chunk = chunk[self.axes.index(self.spatial[0])] if chunk else 1
        step = max(1, _SLAB_VOXELS // voxels, chunk if isinstance(chunk, int) else 1)
        for start in range(box.start[axis], box.stop[axis], step):
            yield box.along(axis, start, min(start + step, box.stop[axis]))

    def slabs_across(self, box: Box) -> tuple[int, list[Box]] | None:
        """Its slowest axis and slabs along that, if each of `slabs` would touch all of its memory, as of nibabel's."""
        if (values := self.view()) is None:
            return None
        first, strides = 3 - len(self.spatial), list(map(abs, values.strides[-3:]))
        axis = max(range(first + 1, 3), key=strides.__getitem__)
        if strides[first] >= min(strides[first + 1 :]):
            return None
        # Up to 255 planes, so that bytes can count them.
        step = min(255, max(1, 4 * _SLAB_VOXELS * box.shape[axis] // (self.channels * math.prod(box.shape))))
        start, stop = box.ranges[axis]
        return axis, [box.along(axis, at, min(at + step, stop)) for at in range(start, stop, step)]

    @property
    def is_in_memory(self) -> bool:
        return type(self._data) is np.ndarray

    def minimum(self) -> float:
        slabs = across[1] if (across := self.slabs_across(self.whole)) else self.slabs(self.whole)
        return min(dtypes.least_finite(self.read(slab), self.dtype) for slab in slabs)

    def probe(self) -> AnyArray:
        """Some of its voxels, with a row for each channel if it has C."""
        without_channels = 0 if self.is_in_memory else None  # every plane of a file would be too much to read
        return arrays.probe(self._data, self.dtype, self.axes.index("C") if "C" in self.axes else without_channels)

    def hand_back(self, result: AnyArray, dtype: str) -> Any:
        return arrays.hand_back(result, dtype, self.is_tensor)

    def canonical(self, array: AnyArray) -> AnyArray:
        """A view, as (*channels, Z, Y, X), of an array with this entry's axes."""
        if not self.is_in_canonical_order:
            array = array.transpose(self._order)
        return array if len(self.spatial) == 3 else array[..., None, :, :]

    def shape_on(self, grid: tuple[int, ...]) -> tuple[int, ...]:
        lengths = self.channel_shape + grid[3 - len(self.spatial) :]
        if self.is_in_canonical_order:
            return lengths
        shape = [0] * len(self.axes)
        for axis, length in zip(self._order, lengths):
            shape[axis] = length
        return tuple(shape)

    def require_fill(self) -> None:
        if self.has_lost_fill:
            raise InvalidInput(
                f"{self.name} has fill={self.target._fill}, which is on its input's scale, and cannot be rescaled "
                "across a Lambda or a crop along T, or by `invert` after a measured rescaling: list the spatial "
                "transforms first, write fill='min', or give `invert` a target whose fill is on the new scale"
            )

    def check_channels(self) -> None:
        """A target's own `axes` settle any doubt."""
        if self.likelier_axes and self.target.axes is None:
            raise InvalidInput(
                f"{self.name} seems to have its channels at the other end: axes={self.axes!r} gives it "
                f"{self.size_of('C')} channels on a grid of {self.shape}. Write axes={self.likelier_axes!r}, or if "
                f"that is its shape, give it the target {type(self.target).__name__}(axes={self.axes!r})"
            )

    def _name_axes(self, shape: tuple[int, ...], axes: str, extra_channels: bool) -> str:
        if sorted(spatial_axes(axes)) != sorted(self.spatial):
            raise InvalidInput(
                f"{self.name} has axes={axes!r}, but the pipeline's spatial axes are {self.spatial!r}: use the same "
                "spatial letters in both"
            )
        if len(shape) == len(axes):
            return axes
        if len(shape) == len(self.spatial):
            return spatial_axes(axes)
        if extra_channels and len(shape) == len(axes) + 1 and "C" not in axes:
            return "C" + axes
        raise InvalidInput(
            f"{self.name} has shape {shape}, which does not match axes={axes!r}: an array needs all of those axes or "
            "only the spatial ones. Change the pipeline's axes, or give this entry's target `axes` of its own"
        )

    def _find_grid(self) -> None:
        self.zoom = self.target._zoom_on(self.spatial)
        grid = self.shape if self.zoom is None else self.zoom.inverse.whole_shape(self.shape)
        if grid is None:
            raise InvalidInput(
                f"{self.name} has spatial shape {self.shape}, which at zoom={self.target.zoom} is not a whole number "
                "of the sample's voxels: correct its zoom, or crop it"
            )
        self.grid = grid

    def _check_fills(self, count: int) -> None:
        if count != self.size_of("C"):
            has = f"{self.size_of('C')} channels" if "C" in self.axes else "no C axis"
            raise InvalidInput(
                f"{self.name} has {has}, reading its axes as {self.axes!r}, but its fill has {count} values: give one "
                "number, or one for each channel"
            )

    def _stand_in(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """An image with no instances has no masks. A blank one goes through the steps, to come out on the new grid."""
        if any(length == 0 for axis, length in zip(self.axes, shape) if axis in self.spatial):
            raise InvalidInput(f"{self.name} is empty, with shape {shape}: each spatial axis needs at least one voxel")
        fill = getattr(self.target, "fill", 0)
        channels = len(fill) if isinstance(fill, tuple) else 1
        shape = tuple(length or (channels if axis == "C" else 1) for axis, length in zip(self.axes, shape))
        self._data = np.broadcast_to(np.zeros((), dtypes.storage(self.dtype)), shape)
        return shape

    def _check(self, value: Any, shape: tuple[int, ...]) -> None:
        if arrays.is_picture(value):
            if self.spatial != "YX" or (len(shape) == 3 and self.axes[:2] != "YX"):
                raise InvalidInput(
                    f"{self.name} is a PIL image, whose axes are 'YX' or 'YXC', not {self.axes!r}: change `axes`"
                )
            if value.mode in ("P", "PA") and isinstance(self.target, Image):
                raise InvalidInput(
                    f"{self.name} holds palette indices, not colours: call `.convert('RGB')` on it first"
                )
        if isinstance(self.target, Vectors) and (
            self._sizes.get("C") != len(self.spatial) or spatial_axes(self.axes) != self.spatial
        ):
            raise InvalidInput(
                f"{self.name} has shape {shape} and axes {self.axes!r}, but vectors need a C axis of length "
                f"{len(self.spatial)} and the sample's order of axes: write, for example, "
                f"Vectors(axes='C{self.spatial}')"
            )


class CoordinateEntry:
    """Points or boxes, as a float64 table."""

    canvas: tuple[int, ...] | None = None  # the grid that they say they lie on

    def __init__(self, path: Path, target: Points | Boxes, value: Any, axes: str) -> None:
        self.path = path
        self.name = describe(path)
        self.target = target
        self.spatial = spatial_axes(axes)
        ndim = len(self.spatial)
        if isinstance(target, Boxes) and len(target.format) != 2 * ndim:
            right = "xyzxyz" if ndim == 3 else "xyxy"
            raise InvalidInput(f"{self.name} is on a grid with {ndim} axes: write Boxes(format={right!r})")
        names = getattr(target, "axes", None) or self.spatial
        if sorted(spatial_axes(names)) != sorted(self.spatial):
            raise InvalidInput(
                f"{self.name} has axes={names!r}, but the pipeline's spatial axes are {self.spatial!r}: use the same "
                "spatial letters in both"
            )
        self.columns = list(map(names.index, self.spatial))  # of points
        self.frame_column = names.index("T") if "T" in names else None
        width = 2 * ndim if isinstance(target, Boxes) else len(names)
        data, dtype, self._is_tensor = arrays.open_array(self._as_array(value), self.name)
        self.table = dtypes.numbers(data[...], dtype).astype(np.float64)
        if self.table.shape == (0,):
            self.table = self.table.reshape(0, width)
        self._shape = shape = self.table.shape
        if len(shape) not in ((2,) if isinstance(target, Boxes) else (2, 3)) or shape[-1] < width:
            raise InvalidInput(f"{self.name} has shape {shape}, but {target!r} needs the shape (N, {width})")
        self.table = self.table.reshape(-1, shape[-1])
        # Half precision cannot tell neighbouring voxels apart, and integers cannot hold what lies between.
        self._dtype = "float32" if dtypes.is_float(dtype) and dtype != "float64" else "float64"

    @property
    def count(self) -> int:
        """Of its rows, or of its objects if it has three axes."""
        return int(self._shape[0])

    @property
    def positions(self) -> AnyArray:
        return self.table[:, self.columns]

    @property
    def frames(self) -> AnyArray | None:
        return None if self.frame_column is None else self.table[:, self.frame_column]

    def require_landmarks(self, swap: Sequence[tuple[int, int]]) -> None:
        count = self._shape[-2] if len(self._shape) > 1 else 1
        if len(self.table) and not all(0 <= row < count for pair in swap for row in pair):
            raise InvalidInput(
                f"{self.name} has {count} landmarks, so not every number in swap={list(swap)} has one: count them from "
                "0, and give the table the shape (objects, landmarks, columns)"
            )

    def swapped(self, table: AnyArray, swap: Sequence[tuple[int, int]]) -> AnyArray:
        if not (swap and len(table)):
            return table
        objects, pairs = table.reshape(-1, self._shape[-2], table.shape[1]).copy(), np.array(swap)
        objects[:, pairs] = objects[:, pairs[:, ::-1]]
        return objects.reshape(table.shape)

    def hand_back(self, table: AnyArray, grid: tuple[int, ...] | None) -> Any:
        """`grid` is the one that the table now lies on, or None if nothing has moved it."""
        return arrays.hand_back(
            np.array(table, self._dtype, order="C").reshape(self._shape), self._dtype, self._is_tensor
        )

    def _as_array(self, value: Any) -> Any:
        value = _hydra.plain_lists(value)
        try:
            return np.array(value, np.float64) if isinstance(value, list | tuple) else value
        except (TypeError, ValueError):
            raise InvalidInput(f"{self.name} must be rows of numbers, all of one length") from None
