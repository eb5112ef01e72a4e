"""Rotations, zooms and shifts. Each draws a matrix, and the server resamples by it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import RandomState

from augd_protocol.plan import Border

from .. import Affine, Transform
from .._for_adapters import Floats
from . import _arguments
from ._axes import NamedAxes
from ._base import Resampling

_LEAST_ZOOM = 1e-6


class _Warp(Resampling):
    def _draw_reading(self, rng: RandomState, sizes: Floats, arguments: Mapping[str, Any]) -> tuple[Floats, Floats]:
        """The matrix and offset that take an output index to the position that it reads."""
        raise NotImplementedError

    def _border(self, mode: str) -> Border:
        return _arguments.border(mode)

    def _draw(self, named: NamedAxes, rng: RandomState, arguments: Mapping[str, Any]) -> tuple[Transform, Border]:
        linear, offset = self._draw_reading(rng, np.array(named.shape, np.float64)[named.places], arguments)
        reading = np.eye(len(named.shape) + 1)
        for place, row, shift in zip(named.places, linear, offset):
            reading[place, named.places], reading[place, -1] = row, shift
        return Affine(np.linalg.inv(reading)), self._border(arguments["mode"])


class Rotate(_Warp):
    """Rotates by a uniformly random rotation about the index `n // 2`, and keeps the shape.

    As in augmend 0.1.3, half of all draws with two axes are also mirrored.

    Args:
        axis: An index, or a tuple of up to three. None means every axis, channels included.
        order: The interpolation: 0 for nearest, 1 for linear or 3 for cubic.
        mode: What lies outside the array: `"constant"` (zeros), `"nearest"`, `"reflect"`, `"mirror"` or `"wrap"`.
        workers: Ignored.
        use_gpu: Ignored, because the server chooses the device.

    Examples:
        >>> from augd import augmend
        >>> rotated = augmend.Rotate(order=0)(np.arange(25).reshape(5, 5))
        >>> rotated.shape, int(rotated[2, 2])
        ((5, 5), 12)
    """

    def __init__(
        self, axis: Any = None, order: int = 1, mode: str = "reflect", workers: int = 1, use_gpu: bool = False
    ) -> None:
        super().__init__(axis=axis, order=order, mode=mode)

    def _draw_reading(self, rng: RandomState, sizes: Floats, arguments: Mapping[str, Any]) -> tuple[Floats, Floats]:
        # The orthogonal factor of a Gaussian matrix is uniform once the other factor's diagonal is made positive.
        basis, triangle = np.linalg.qr(rng.standard_normal((len(sizes), len(sizes))))
        turn = np.where(triangle.diagonal() < 0, -basis, basis)
        if np.linalg.det(turn) < 0:
            turn = -turn  # undoes a mirroring only where the number of axes is odd
        pivot = sizes // 2
        return turn, pivot - turn @ pivot


class _Zoom(_Warp):
    def __init__(
        self, axis: Any = None, amount: Any = (0.5, 2), order: int = 1, mode: str = "constant", use_gpu: bool = False
    ) -> None:
        super().__init__(axis=axis, amount=amount, order=order, mode=mode)

    def _border(self, mode: str) -> Border:
        # augmend pads a shrunken image with numpy.pad, whose "reflect" is SciPy's "mirror".
        return "mirror" if mode == "reflect" else super()._border(mode)

    @staticmethod
    def _zoomed(sizes: Floats, factors: Floats | float) -> tuple[Floats, Floats]:
        """The first and last voxels become those of a grid of `n * factor`, which is centred on the array."""
        zoomed = np.where(sizes == 1, 1, np.maximum(np.rint(sizes * factors), 1))
        steps = np.where(zoomed > 1, (sizes - 1) / np.maximum(zoomed - 1, 1), sizes)
        return np.diag(steps), steps * ((zoomed - sizes) // 2)


class Scale(_Zoom):
    """Zooms each axis by its own random factor, and keeps the shape.

    Args:
        axis: An index, or a tuple of up to three. None means every axis, channels included.
        amount: The factor, which is above 1 to enlarge: a number, a `(low, high)` range, or one range for each axis.
        order: The interpolation: 0 for nearest, 1 for linear or 3 for cubic.
        mode: What lies outside the array: `"constant"` (zeros), `"nearest"`, `"reflect"`, `"mirror"` or `"wrap"`.
            As in `numpy.pad`, `"reflect"` does not repeat the edge voxel.
        use_gpu: Ignored, because the server chooses the device.

    Examples:
        >>> from augd import augmend
        >>> augmend.Scale(amount=[(1, 1), (0.5, 0.5)], order=0)(np.ones((2, 8), np.uint8)).tolist()
        [[0, 0, 1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1, 0, 0]]
    """

    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.pairs("amount", arguments["amount"], None, _LEAST_ZOOM)

    def _draw_reading(self, rng: RandomState, sizes: Floats, arguments: Mapping[str, Any]) -> tuple[Floats, Floats]:
        low, high = _arguments.pairs("amount", arguments["amount"], len(sizes)).T
        return self._zoomed(sizes, rng.uniform(low, high))


class IsotropicScale(_Zoom):
    """Zooms all axes by one random factor, and keeps the shape.

    Args:
        axis: An index, or a tuple of up to three. None means every axis, channels included.
        amount: The factor, which is above 1 to enlarge, or a `(low, high)` range.
        order: The interpolation: 0 for nearest, 1 for linear or 3 for cubic.
        mode: What lies outside the array: `"constant"` (zeros), `"nearest"`, `"reflect"`, `"mirror"` or `"wrap"`.
            As in `numpy.pad`, `"reflect"` does not repeat the edge voxel.
        use_gpu: Ignored, because the server chooses the device.

    Examples:
        >>> from augd import augmend
        >>> augmend.IsotropicScale(amount=0.5, order=0)(np.ones((4, 4), np.uint8)).tolist()
        [[0, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    """

    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.pair("amount", arguments["amount"], _LEAST_ZOOM)

    def _draw_reading(self, rng: RandomState, sizes: Floats, arguments: Mapping[str, Any]) -> tuple[Floats, Floats]:
        low, high = _arguments.pair("amount", arguments["amount"]).tolist()
        return self._zoomed(sizes, rng.uniform(low, high))


class Shift(_Warp):
    """Moves the content along each axis by its own random distance, and keeps the shape.

    Args:
        axis: An index, or a tuple of up to three. None means every axis, channels included.
        amount: The distance in voxels, towards higher indices: a `(low, high)` range, or one range for each axis. A
            number `a` means `(-a, a)`.
        order: The interpolation: 0 for nearest, 1 for linear or 3 for cubic.
        mode: What lies outside the array: `"constant"` (zeros), `"nearest"`, `"reflect"`, `"mirror"` or `"wrap"`.
        use_gpu: Ignored, because the server chooses the device.

    Examples:
        >>> from augd import augmend
        >>> augmend.Shift(amount=(1, 1))(np.array([1, 2, 3, 4]))
        array([0, 1, 2, 3])
    """

    def __init__(
        self, axis: Any = None, amount: Any = (-5, 5), order: int = 0, mode: str = "constant", use_gpu: bool = False
    ) -> None:
        super().__init__(axis=axis, amount=amount, order=order, mode=mode)

    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.pairs("amount", arguments["amount"], None)

    def _draw_reading(self, rng: RandomState, sizes: Floats, arguments: Mapping[str, Any]) -> tuple[Floats, Floats]:
        low, high = _arguments.pairs("amount", arguments["amount"], len(sizes)).T
        return np.eye(len(sizes)), -rng.uniform(low if np.ndim(arguments["amount"]) else -low, high)
