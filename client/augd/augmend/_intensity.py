"""Blur, noise and a linear change of values."""

from typing import Any, Literal

import numpy as np
from numpy.random import RandomState

from .. import Blur, Image, Noise
from .._for_adapters import AnyArray, blur_radius
from . import _arguments
from ._axes import NamedAxes
from ._base import BuiltIn

_PADDING: dict[str, Literal["constant", "edge", "reflect", "wrap"]] = {
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
}


class GaussianBlur(BuiltIn):
    """Blurs with a Gaussian whose sigma is drawn for each axis. The dtype is kept.

    Args:
        amount: Sigma in voxels, 0 or more: a number, a `(low, high)` range, or one range for each axis.
        mode: What lies outside the array: `"constant"` (zeros), `"nearest"`, `"reflect"`, `"mirror"` or `"wrap"`.
        axis: An index, or a tuple of up to three. None means every axis, channels included.
        use_gpu: Ignored, because the server chooses the device.

    Examples:
        >>> from augd import augmend
        >>> augmend.GaussianBlur(amount=1)(np.array([0, 0, 0, 100, 0, 0, 0], np.uint8)).tolist()
        [0, 5, 24, 40, 24, 5, 0]
    """

    def __init__(self, amount: Any = (1, 4), mode: str = "reflect", axis: Any = None, use_gpu: bool = False) -> None:
        super().__init__(amount=amount, mode=mode, axis=axis)

    def _check(self, arguments: dict[str, Any]) -> None:
        _arguments.pairs("amount", arguments["amount"], None, 0)

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        low, high = _arguments.pairs("amount", arguments["amount"], len(axes)).T
        sigmas = rng.uniform(low, high).tolist()
        # The server's filter reflects at the ends, so any other border is laid around the array first.
        padding = _PADDING.get(_arguments.border(arguments["mode"]))
        radii = dict(zip(axes, map(blur_radius, sigmas))) if padding else {}
        margins = [radii.get(axis, 0) for axis in range(array.ndim)]
        padded = np.pad(array, [(margin, margin) for margin in margins], padding) if padding else array
        named = NamedAxes(padded.shape, axes)
        blurred = named.run(padded, Blur(named.by_letter(sigmas)), Image(dtype=array.dtype))
        return blurred[tuple(slice(margin, margin + n) for margin, n in zip(margins, array.shape))]


class AdditiveNoise(BuiltIn):
    """Adds Gaussian noise. The result is a float array.

    Args:
        sigma: The standard deviation, in the units of the array's values, or a `(low, high)` range to draw it from. A
            function `sigma(x, rng)` returns the noise itself, and runs in your process.

    Examples:
        >>> from augd import augmend
        >>> round(float(augmend.AdditiveNoise(sigma=2)(np.zeros((200, 200))).std()), 1)
        2.0
    """

    def __init__(self, sigma: Any = 0.1) -> None:
        super().__init__(sigma=sigma)

    def _check(self, arguments: dict[str, Any]) -> None:
        if not callable(arguments["sigma"]):
            _arguments.pair("sigma", arguments["sigma"], 0)

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        if callable(arguments["sigma"]):
            noisy: AnyArray = array + arguments["sigma"](array, rng)
            return noisy
        low, high = _arguments.pair("sigma", arguments["sigma"]).tolist()
        noise = Noise(rng.uniform(low, high))
        target = Image(dtype=np.promote_types(array.dtype, np.float32))
        return NamedAxes(array.shape, axes[-3:]).run(array, noise, target, key=int(rng.randint(2**63, dtype=np.int64)))


class IntensityScaleShift(BuiltIn):
    """Returns `x * scale + shift`.

    Args:
        scale: A number, or a `(low, high)` range.
        shift: A number or a range, in the units of the array's values.
        axis: The axes that share one draw. Each position along the other axes, such as each channel, has its own. With
            None, there is one draw for the whole array.

    Examples:
        >>> from augd import augmend
        >>> augmend.IntensityScaleShift(scale=2, shift=1)(np.array([0.0, 1.0, 2.0]))
        array([1., 3., 5.])
    """

    def __init__(self, scale: Any = (0.8, 1.2), shift: Any = (-0.1, 0.1), axis: Any = None) -> None:
        super().__init__(scale=scale, shift=shift, axis=axis)

    def _check(self, arguments: dict[str, Any]) -> None:
        for name in ("scale", "shift"):
            _arguments.pair(name, arguments[name])

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        draws = np.array(array.shape)
        draws[axes] = 1
        ranges = (_arguments.pair(name, arguments[name]).tolist() for name in ("scale", "shift"))
        scale, shift = (rng.uniform(low, high, tuple(draws)).astype(np.float32) for low, high in ranges)
        result: AnyArray = array * scale
        result += shift
        return result
