"""Entries that would pass through a pipeline, though they look as if they should move with the image."""

import collections
import contextlib
import enum
import functools
import itertools
import numbers
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from augd_protocol.errors import InvalidInput

from .._forking import preload
from . import arrays, containers
from .entries import Path, describe
from .locations import Locations

PLAIN = (str, bytes, int, float, type(None))

_INERT = (*PLAIN, np.generic, numbers.Number, os.PathLike, enum.Enum, range, slice)
_INERT_MODULES = ("builtins", "datetime", "uuid", "logging", "torch")
_IMAGE_METHODS = ("GetSpacing", "__array_interface__", "__geo_interface__")  # ITK's, NumPy's and shapely's
_COORDINATE_KEY = re.compile(r"(.*_)?(b?box(es)?|(key)?points?|landmarks?)", re.IGNORECASE)
_MOST_LOOKED_AT = 100  # an object may lead to the whole program
_AS_COORDINATES = "Declare it in `targets` as augd.Points() or Boxes()"


class LeftBehind(NamedTuple):
    path: Path
    what: str
    advice: str


def refuse(entries: Sequence[LeftBehind]) -> NoReturn:
    path, what, advice = entries[0]
    raise InvalidInput(
        f"{describe(path)} {what}, and would be left behind as the image moves. {advice}, or declare it as "
        "augd.Keep() if it is meant to stay"
    )


def undeclared_array(path: Path) -> LeftBehind:
    return LeftBehind(
        path, "is an array that `targets` does not declare", "Declare it as augd.Image(), Label() or Points()"
    )


def in_numbers(value: Any, path: Path) -> LeftBehind | None:
    """For a list or a 1-D array, which may hold coordinates."""
    if not len(value):
        return None
    if _is_row(value[0]) and all(map(_is_row, value)) and not _is_homogeneous_matrix(value):
        return LeftBehind(path, "holds rows of numbers", _AS_COORDINATES)
    if _is_named_like_coordinates(path) and _is_row(value):
        return LeftBehind(path, "is named like coordinates", f"{_AS_COORDINATES}, with a row for each")
    return None


def in_object(value: Any, path: Path, is_under_known_key: bool) -> LeftBehind | None:
    """For what is no container, and no array of two or more axes."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray) or arrays.is_tensor(value):
        if not value.ndim:
            return None
        if {"x", "y"} <= {name.lower() for name in getattr(value.dtype, "names", None) or ()}:
            return LeftBehind(path, "is a table with the columns x and y", f"{_AS_COORDINATES}, as an (N, 2) array")
        if value.dtype != object:
            return in_numbers(value, path) if _is_named_like_coordinates(path) else None
    elif _is_inert(value):
        return None
    if (containers.is_listlike(value) or isinstance(value, np.ndarray)) and (unmoved := in_numbers(value, path)):
        return unmoved
    if _is_image(value):
        return LeftBehind(path, f"is a {kind}, which augd cannot read", f"Pass {arrays.readable_form(value)}")
    if holds_array(value):
        return LeftBehind(path, f"is a {kind} that holds arrays", "Put those in a dict, list or dataclass")
    is_collection = containers.is_listlike(value) or hasattr(value, "shape")
    if is_under_known_key and not is_collection:
        return LeftBehind(path, f"is a {kind}, which augd cannot read", "Pass a NumPy array")
    return None


def beside_fields(value: Any, fields: Mapping[Hashable, Any], path: Path) -> Iterator[LeftBehind]:
    """A dataclass can have attributes that are no fields, from `__post_init__` or a cached property."""
    for name, item in getattr(value, "__dict__", {}).items():
        if name not in fields and holds_array([item]):
            yield LeftBehind((*path, name), "holds an array but is not a field of its dataclass", "Make it a field")


def holds_array(value: Any) -> bool:
    """Looks at the nearest parts first. A 3 x 3 or 4 x 4 array is taken for a matrix, which lies on no grid."""
    waiting = collections.deque(_parts(value))
    for _ in range(_MOST_LOOKED_AT):
        if not waiting:
            break
        part = waiting.popleft()
        with contextlib.suppress(Exception):  # looking at what only passes through must not fail the call
            if arrays.rank(part) >= 2:
                if getattr(part, "shape", None) not in ((3, 3), (4, 4)):
                    return True
            elif _is_image(part):
                return True
            else:
                waiting += _parts(part)
    return False


def _parts(value: Any) -> list[Any]:
    parts: Any = ()
    with contextlib.suppress(Exception):
        if isinstance(value, dict):
            parts = value.values()
        elif isinstance(value, tuple | list | set | frozenset | collections.deque | collections.UserList):
            parts = value
        elif isinstance(value, np.ndarray):
            parts = value.flat if value.dtype == object else ()
        elif not _is_inert(value):
            slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
            parts = [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]
    return [part for part in itertools.islice(parts, _MOST_LOOKED_AT) if not isinstance(part, PLAIN)]


def _is_inert(value: Any) -> bool:
    return isinstance(value, _INERT) or callable(value) or type(value).__module__ in _INERT_MODULES


def _is_image(value: Any) -> bool:
    return not hasattr(type(value), "shape") and any(hasattr(type(value), name) for name in _IMAGE_METHODS)


def _is_named_like_coordinates(path: Path) -> bool:
    return bool(path) and isinstance(path[-1], str) and _COORDINATE_KEY.fullmatch(path[-1]) is not None


def _is_row(value: Any) -> bool:
    if isinstance(value, PLAIN):
        return False
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and len(value) >= 2 and value.dtype.kind in "iuf"
    if arrays.is_tensor(value):
        return bool(value.ndim == 1 and len(value) >= 2)
    is_list = isinstance(value, tuple | list) or containers.is_listlike(value)
    return is_list and len(value) >= 2 and isinstance(value[0], numbers.Real) and isinstance(value[1], numbers.Real)


def _is_homogeneous_matrix(rows: Any) -> bool:
    return len(rows) in (3, 4) and list(rows[-1]) == [0] * (len(rows) - 1) + [1]


def refuse_misspelt(targets: Mapping[Any, Any], entries: Mapping[Any, Any], path: Path) -> None:
    """A target may be for an entry that only some samples have, so only a near miss of another key counts."""
    undeclared = [
        key for key, item in entries.items() if key not in targets and not isinstance(item, (*PLAIN, Locations))
    ]
    for declared in targets:
        for key in undeclared:
            if declared not in entries and _is_near_miss(declared, key):
                raise InvalidInput(
                    f"`targets` has {declared!r}, but the sample has {describe((*path, key))}: correct the key, or "
                    "declare that entry too"
                )


@functools.lru_cache(maxsize=1024)
def _is_near_miss(first: Hashable, second: Hashable) -> bool:
    one, other = (str(key).lower() for key in (first, second))
    if one == other or (one.isalpha() and sorted(one) == sorted(other)):
        return True
    # "label2" and "label_b" are other entries than "label" or "label_a", and no slips of the pen.
    stem, other_stem = (re.sub(r"(_?\d+|_[a-z]+)$", "", key) for key in (one, other))
    if stem == other_stem:
        return False
    preload("difflib")  # on first use, as only a missing entry needs it
    import difflib

    return difflib.SequenceMatcher(None, one, other).ratio() >= 0.75
