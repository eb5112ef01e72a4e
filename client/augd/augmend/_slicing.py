"""Steps that only reorder, cut out or overwrite whole voxels. They need no server."""

import itertools
import math
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy.random import RandomState

from augd_protocol.errors import InvalidInput

from .._for_adapters import AnyArray
from . import _arguments
from ._base import BuiltIn


class Flip(BuiltIn):
    """Flips each axis with probability 0.5, and returns a view.

    Args:
        axis: An index, or a tuple of indices. None means every axis, channels included.

    Examples:
        >>> from augd import augmend
        >>> flip, rng = augmend.Flip(), np.random.RandomState(0)
        >>> sorted({tuple(flip(np.arange(3), rng).tolist()) for _ in range(20)})
        [(0, 1, 2), (2, 1, 0)]
    """

    def __init__(self, axis: Any = None) -> None:
        super().__init__(axis=axis)

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        bits = int(rng.randint(2 ** len(axes)))
        return np.flip(array, tuple(axis for bit, axis in enumerate(reversed(axes)) if bits >> bit & 1))


class FlipRot90(Flip):
    """Puts the axes in a random order, flips each with probability 0.5, and returns a view.

    With two axes, that gives every combination of flips and rotations by 90 degrees.

    Args:
        axis: An index, or a tuple of indices. None means every axis, channels included.

    Examples:
        >>> from augd import augmend
        >>> transform, rng = augmend.FlipRot90(), np.random.RandomState(0)
        >>> len({transform(np.array([[1, 2], [3, 4]]), rng).tobytes() for _ in range(100)})
        8
    """

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        number = rng.randint(math.factorial(len(axes)))
        order = next(itertools.islice(itertools.permutations(axes), number, None))
        return super()._apply(np.moveaxis(array, order, axes), rng, axes, arguments)


class RandomCrop(BuiltIn):
    """Cuts a patch from a uniformly random place inside the array, and returns a view.

    Args:
        size: The length in voxels, or one length for each axis. The patch must fit inside the array.
        axis: An index, or a tuple of indices. None means every axis, channels included.

    Examples:
        >>> from augd import augmend
        >>> augmend.RandomCrop(size=(4, 6), axis=(1, 2))(np.zeros((3, 10, 10))).shape
        (3, 4, 6)
    """

    def __init__(self, size: Any = (200, 200), axis: Any = None) -> None:
        super().__init__(size=size, axis=axis)

    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.whole("size", _arguments.each("size", arguments["size"], None, 1))

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        sizes = map(int, _arguments.each("size", arguments["size"], len(axes)))
        for axis, size in sorted(zip(axes, sizes)):
            array = _slab(array, axis, rng.randint(_room(array, axis, "size", size) + 1), size)
        return array


class _Overwriting(BuiltIn):
    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.pair("val", arguments["val"])

    @staticmethod
    def _overwrite(part: AnyArray, rng: RandomState, arguments: dict[str, Any]) -> None:
        low, high = _arguments.pair("val", arguments["val"]).tolist()
        if part.dtype.kind in "iu" and not all(_fits(end, part.dtype) for end in (low, high)):
            raise InvalidInput(f"val={arguments['val']} does not fit {part.dtype}: change it, or convert the array")
        part[...] = rng.uniform(low, high)


class CutOut(_Overwriting):
    """Overwrites boxes at random places.

    Args:
        width: The side of a box in voxels: a number, a `(low, high)` range, or one range for each axis. A range
            excludes its upper end.
        n: The number of boxes, or a range that excludes its upper end.
        val: The value to write, or a `(low, high)` range from which each box draws one. An integer array must be able
            to hold it.
        axis: An index, or a tuple of indices. None means every axis, channels included.

    Examples:
        >>> from augd import augmend
        >>> int((augmend.CutOut(width=3, n=1)(np.ones((10, 10))) == 0).sum())
        9
    """

    def __init__(self, width: Any = (10, 16), n: Any = (2, 6), val: Any = 0, axis: Any = None) -> None:
        super().__init__(width=width, n=n, val=val, axis=axis)

    def _check(self, arguments: dict[str, Any]) -> None:
        super()._check(arguments)
        _half_open("width", arguments["width"], None)
        _half_open("n", arguments["n"], 1)

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        ranges = _half_open("width", arguments["width"], len(axes)).tolist()
        for axis, (_, high) in zip(axes, ranges):
            _room(array, axis, "width", high - 1)
        result = array.copy()
        fewest, too_many = _half_open("n", arguments["n"], 1)[0].tolist()
        for _ in range(rng.randint(fewest, too_many)):
            box = result
            for axis, width in zip(axes, [rng.randint(low, high) for low, high in ranges]):
                # As in augmend, a box stays off the last two voxels where it can.
                box = _slab(box, axis, rng.randint(max(array.shape[axis] - width - 1, 1)), width)
            self._overwrite(box, rng, arguments)
        return result


class DropPlanes(_Overwriting):
    """Overwrites slabs of whole planes, across one axis that is chosen at random.

    As in augmend 0.1.3, `n` sets both the number of slabs and their thickness, and `width` sets neither.

    Args:
        axis: The axes to choose from. None means every axis, channels included.
        n: The number of slabs, and the number of planes in each.
        width: Each slab starts at least this many planes before the far end.
        val: The value to write, or a `(low, high)` range from which each slab draws one. An integer array must be able
            to hold it.

    Examples:
        >>> from augd import augmend
        >>> dropped = augmend.DropPlanes(axis=0)(np.ones((4, 3), np.uint8))
        >>> sorted(dropped.tolist())
        [[0, 0, 0], [1, 1, 1], [1, 1, 1], [1, 1, 1]]
    """

    def __init__(self, axis: Any = None, n: int = 1, width: int = 1, val: Any = 0) -> None:
        super().__init__(axis=axis, n=n, width=width, val=val)

    def _check(self, arguments: dict[str, Any]) -> None:
        super()._check(arguments)
        _arguments.single("n", arguments["n"], 0)
        _arguments.single("width", arguments["width"], 1)

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        axis, count = axes[rng.randint(len(axes))], int(arguments["n"])
        room, result = _room(array, axis, "width", int(arguments["width"])), array.copy()
        for _ in range(count):
            self._overwrite(_slab(result, axis, rng.randint(room + 1), count), rng, arguments)
        return result


class DropEdgePlanes(_Overwriting):
    """Overwrites the first or the last planes, across one axis that is chosen at random.

    Args:
        axis: The axes to choose from. None means every axis, channels included.
        width: The number of planes.
        val: The value to write, or a `(low, high)` range from which each call draws one. An integer array must be able
            to hold it.

    Examples:
        >>> from augd import augmend
        >>> augmend.DropEdgePlanes(width=2)(np.ones(5, np.uint8), np.random.RandomState(0)).tolist()
        [0, 0, 1, 1, 1]
    """

    def __init__(self, axis: Any = None, width: int = 1, val: Any = 0) -> None:
        super().__init__(axis=axis, width=width, val=val)

    def _check(self, arguments: dict[str, Any]) -> None:
        super()._check(arguments)
        _arguments.single("width", arguments["width"], 1)

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        axis, width = axes[rng.randint(len(axes))], int(arguments["width"])
        room, result = _room(array, axis, "width", width), array.copy()
        self._overwrite(_slab(result, axis, room * rng.randint(2), width), rng, arguments)
        return result


def _slab(array: AnyArray, axis: int, start: int, length: int) -> AnyArray:
    return array[(*[slice(None)] * axis, slice(start, start + length))]


def _room(array: AnyArray, axis: int, name: str, length: int) -> int:
    if length > array.shape[axis]:
        raise InvalidInput(f"a {name} of {length} does not fit axis {axis} of shape {array.shape}: use a smaller one")
    return int(array.shape[axis]) - length


def _fits(value: float, dtype: np.dtype[Any]) -> bool:
    return np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max


def _half_open(name: str, value: Any, count: int | None) -> npt.NDArray[np.int64]:
    ranges = _arguments.whole(name, _arguments.pairs(name, value, count, 0))
    if not np.ndim(value):
        ranges[:, 1] += 1
    if (ranges[:, 0] >= ranges[:, 1]).any():
        raise InvalidInput(f"{name}={value} is an empty range, because the upper end is excluded: raise that end")
    return ranges
