"""Axis names, and voxel sizes along them."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from augd_protocol.errors import InvalidInput

from .._axis_names import by_axis, letter_of

SPATIAL = "ZYX"

_MOST_COLOURS = 4
_FEWEST_ROWS = 16


def parse_axes(axes: object) -> str:
    """The names of an array's axes, in capitals."""
    if isinstance(axes, str) and axes.isascii() and axes.isalpha():
        names = axes.upper()
        if len(set(names)) == len(names) and len(spatial_axes(names)) >= 2:
            return names
    raise InvalidInput(
        f"axes={axes!r} must name each axis once, with two or three of Z, Y and X among them, "
        "such as 'YX', 'YXC' or 'CZYX'"
    )


def parse_spacing(spacing: Any, spatial: str, name: str = "spacing") -> tuple[float, ...]:
    given = spacing
    if type(spacing) is not tuple and isinstance(spacing := by_axis(spacing) or spacing, Mapping):
        named = {letter_of(axis): size for axis, size in spacing.items()}
        # A plane's header states a Z too.
        fits = len(named) == len(spacing) and (named.keys() <= set(spatial) or named.keys() == set(SPATIAL))
        spacing = [named.get(axis, 1) for axis in spatial] if fits else []
    if hasattr(spacing, "tolist"):
        spacing = spacing.tolist()
    try:
        values = [spacing] * len(spatial) if isinstance(spacing, int | float) else spacing
        sizes = () if isinstance(values, str) else tuple(map(float, values))
    except (TypeError, ValueError):
        sizes = ()
    if len(sizes) != len(spatial) or not all(0 < size < math.inf for size in sizes):
        raise InvalidInput(f"{name} must be a positive number, or one for each of {spatial!r}, not {given!r}")
    return sizes


@functools.lru_cache(maxsize=256)
def spatial_axes(axes: str) -> str:
    return "".join(name for name in axes if name in SPATIAL)


def channel_axes(axes: str) -> str:
    """The other axes, with T and C innermost, so that a group of channels is a simple stride."""
    return "".join(sorted((name for name in axes if name not in SPATIAL), key="TC".find))


class Arrangement(NamedTuple):
    """How an array with some shape and axes is seen as (*channels, *spatial)."""

    sizes: dict[str, int]
    channel_shape: tuple[int, ...]
    spatial_shape: tuple[int, ...]
    order: tuple[int, ...]
    is_in_order: bool
    likelier_axes: str | None  # where the channels seem to be at the other end


@functools.lru_cache(maxsize=1024)
def arrange(shape: tuple[int, ...], axes: str, spatial: str) -> Arrangement:
    sizes, others = dict(zip(axes, shape)), channel_axes(axes)
    return Arrangement(
        sizes,
        tuple(sizes[name] for name in others),
        tuple(sizes[name] for name in spatial),
        tuple(map(axes.index, others + spatial)),
        others + spatial == axes,
        _likelier_axes(sizes, axes),
    )


def _likelier_axes(sizes: dict[str, int], axes: str) -> str | None:
    spatial = spatial_axes(axes)
    if "C" + spatial in axes:
        end, likelier = spatial[-1], axes.replace("C" + spatial, spatial + "C")
    elif spatial + "C" in axes:
        end, likelier = spatial[0], axes.replace(spatial + "C", "C" + spatial)
    else:
        return None
    # A few planes with many channels are common enough, so along Z it takes more channels than rows.
    fewest = max(_FEWEST_ROWS, min(sizes["Y"], sizes["X"]) if end == "Z" and len(spatial) == 3 else 0)
    is_narrow = sizes[end] <= _MOST_COLOURS < max(sizes[axis] for axis in spatial)
    return likelier if is_narrow and sizes["C"] >= fewest else None
