"""Axis names."""

import functools
from typing import NamedTuple

from augd_protocol.errors import InvalidInput

SPATIAL = "ZYX"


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


@functools.lru_cache(maxsize=1024)
def arrange(shape: tuple[int, ...], axes: str, spatial: str) -> Arrangement:
    sizes, others = dict(zip(axes, shape)), channel_axes(axes)
    return Arrangement(
        sizes,
        tuple(sizes[name] for name in others),
        tuple(sizes[name] for name in spatial),
        tuple(map(axes.index, others + spatial)),
    )
