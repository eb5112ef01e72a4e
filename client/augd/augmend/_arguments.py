"""Reads augmend's arguments, and refuses those that augd cannot honour."""

import operator
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from augd_protocol.errors import InvalidInput
from augd_protocol.plan import Border

from .._for_adapters import Floats

Interpolation = Literal["nearest", "linear", "cubic"]

_ORDERS: dict[int, Interpolation] = {0: "nearest", 1: "linear", 3: "cubic"}
_MODES: dict[str, Border] = {
    "constant": "constant",
    "nearest": "nearest",
    "reflect": "reflect",
    "mirror": "mirror",
    "wrap": "wrap",
    "grid-constant": "constant",
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
}


def interpolation(order: Any) -> Interpolation:
    if not (type(order) is int or np.isscalar(order)) or order not in _ORDERS:
        raise InvalidInput(f"order must be 0 (nearest), 1 (linear) or 3 (cubic), not {order!r}")
    return _ORDERS[int(order)]  # type: ignore[arg-type]


def border(mode: Any) -> Border:
    if not isinstance(mode, str) or mode not in _MODES:
        raise InvalidInput(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    return _MODES[mode]


def listed_axes(axis: Any) -> list[int]:
    try:
        listed = [operator.index(item) for item in np.atleast_1d(axis).tolist()]
    except (TypeError, ValueError):
        listed = []
    if not listed:
        raise InvalidInput(f"axis must be None, an index or a tuple of indices, not {axis!r}")
    return listed


def axes_of(axis: Any, shape: tuple[int, ...]) -> list[int]:
    """Indices from 0, in the order given."""
    ndim = len(shape)
    if axis is None and ndim:
        return list(range(ndim))
    listed = [] if axis is None else listed_axes(axis)
    axes = [index % ndim for index in listed if -ndim <= index < ndim]
    if not axes or len(set(axes)) != len(listed):
        raise InvalidInput(f"axis={axis!r} must list distinct axes of an array of shape {shape}")
    return axes


def numbers(name: str, value: Any, forms: str, least: float = -np.inf) -> Floats:
    try:
        given = np.asarray(value)
    except ValueError:
        given = np.empty(0)
    if given.dtype.kind not in "iuf" or not given.size or not np.isfinite(given).all():
        raise InvalidInput(f"{name} must be {forms}, not {value!r}")
    if given.min() < least:
        raise InvalidInput(f"{name} must be {least:g} or more, not {value!r}")
    return given.astype(np.float64)


def whole(name: str, values: Floats) -> npt.NDArray[np.int64]:
    if (values != values.round()).any() or np.abs(values).max() >= 2**31:
        raise InvalidInput(f"{name} must hold whole numbers below 2**31, not {values.tolist()}")
    return values.astype(np.int64)


def single(name: str, value: Any, least: int) -> int:
    given = whole(name, numbers(name, value, "a whole number", least))
    if given.ndim:
        raise InvalidInput(f"{name} must be one whole number, not {value!r}")
    return int(given)


def pair(name: str, value: Any, least: float = -np.inf) -> Floats:
    """A (low, high) range. A number is both of its ends."""
    forms = "a number or a (low, high) pair"
    given = numbers(name, value, forms, least)
    if given.shape not in ((), (2,)):
        raise InvalidInput(f"{name} must be {forms}, not {value!r}")
    return np.broadcast_to(given, 2)


def pairs(name: str, value: Any, count: int | None, least: float = -np.inf) -> Floats:
    """A range for each of `count` axes, as (count, 2). None stands for a count that is not yet known."""
    forms = "a number, a (low, high) pair, or one pair for each axis"
    given = numbers(name, value, forms, least)
    if given.ndim > 2 or given.shape[-1:] not in ((), (2,)):
        raise InvalidInput(f"{name} must be {forms}, not {value!r}")
    return _spread(name, given, count, (2,))


def each(name: str, value: Any, count: int | None, least: float = -np.inf) -> Floats:
    """A number for each of `count` axes."""
    if type(value) in (int, float) and least <= value and abs(value) < 2**53:
        return np.array([float(value)] * (count or 1))
    forms = "a number, or one for each axis"
    given = numbers(name, value, forms, least)
    if given.ndim > 1:
        raise InvalidInput(f"{name} must be {forms}, not {value!r}")
    return _spread(name, given, count, ())


def _spread(name: str, given: Floats, count: int | None, item: tuple[int, ...]) -> Floats:
    if given.ndim <= len(item):
        return np.broadcast_to(given, (count or 1, *item))
    if count not in (None, len(given)):
        raise InvalidInput(f"{name} has values for {len(given)} axes, but `axis` selects {count}: give one for each")
    return given


def chances(weights: Any, count: int) -> Floats:
    forms = f"{count} numbers, not all 0"
    if not count:
        raise InvalidInput("there are no transforms to choose from: pass at least one")
    given = np.ones(count) if weights is None else numbers("weights", weights, forms, 0)
    if given.shape != (count,) or not given.any():
        raise InvalidInput(f"weights must be {forms}, not {weights!r}")
    return given / float(given.sum())
