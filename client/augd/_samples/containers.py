"""The containers that a sample is made of, and how each is built again around new entries."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .. import _hydra
from .._configuration import Configuration

Path = tuple[Hashable, ...]


def is_dataclass(value: object) -> bool:
    """A lazy array may be written as a dataclass, and augd's own transforms and targets are. Neither is a container."""
    kind = type(value)
    if not hasattr(kind, "__dataclass_fields__") or isinstance(value, Configuration):
        return False
    return not (hasattr(kind, "__getitem__") and hasattr(value, "shape") and hasattr(value, "dtype"))


def is_listlike(value: object) -> bool:
    return isinstance(value, collections.deque | collections.UserList) or _hydra.is_list(value)


def fields_of(value: Any) -> dict[Hashable, Any]:
    return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}


def items_of(value: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by key or index. None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list) or is_listlike(value):
        return dict(enumerate(value))
    return fields_of(value) if is_dataclass(value) else None


def walk(value: Any, is_leaf: Callable[[Any], object] = lambda _: False) -> Iterator[tuple[Path, Any]]:
    """The value and all that it holds, the shallowest first. A dataclass may point back at what holds it."""
    waiting: collections.deque[tuple[Path, Any, tuple[Any, ...]]] = collections.deque([((), value, ())])
    while waiting:
        path, value, holders = waiting.popleft()
        yield path, value
        if (items := items_of(value)) and not is_leaf(value) and not any(value is holder for holder in holders):
            waiting += [((*path, key), item, (*holders, value)) for key, item in items.items()]


def rebuild(value: Any, replacements: dict[Path, Any]) -> Any:
    """Copies the containers on the way to each replaced entry, and shares all others with `value`."""
    touched = {path[:depth] for path in replacements for depth in range(len(path))}
    return _rebuild(value, (), replacements, touched)


def _deep_copy(value: Any) -> Any:
    """torch would copy all of the tensor that a row is a view of."""
    tensors = (each for _, each in walk(value) if type(each).__module__ == "torch" and hasattr(each, "clone"))
    return copy.deepcopy(value, {id(each): each.clone() for each in tensors if not each.requires_grad})


def unshared(result: Any, source: Any, copy_of: Callable[[Any], Any] = _deep_copy) -> Any:
    """The result, with copies in place of whatever it has in common with its source, as far as `copy_of` can."""
    return _unshared(result, {id(value): value for _, value in walk(source)}, copy_of)


def _unshared(value: Any, originals: dict[int, Any], copy_of: Callable[[Any], Any]) -> Any:
    if id(value) in originals:
        if isinstance(value, np.memmap) and not value.flags.writeable:
            return value  # perhaps a whole file
        with contextlib.suppress(Exception):  # each library has its own error for an open file or a lock
            return copy_of(value)
        if not isinstance(value, dict | collections.UserDict | list | tuple):
            return value
    copies: dict[Path, Any] = {
        (key,): _unshared(item, originals, copy_of) for key, item in (items_of(value) or {}).items()
    }
    return rebuild(value, copies) if copies else value


def without(value: Any, path: Path) -> Any:
    """A copy with one entry left out of its mapping, or set to None in its dataclass."""
    parent = value
    for key in path[:-1]:
        parent = (items_of(parent) or {})[key]
    if isinstance(parent, Mapping) and path:
        rest = {key: item for key, item in parent.items() if key != path[-1]}
        if type(parent) is not dict and (rest := mapping_like(parent, rest)).keys() == parent.keys():  # type: ignore[assignment]
            del rest[path[-1]]
        return rebuild(value, {path[:-1]: rest})
    if not (path and is_dataclass(parent)):
        raise InvalidInput(
            "Locations go under a key of their own, in a mapping or a dataclass: {'where': locations, ...}"
        )
    return rebuild(value, {path: None})


def _rebuild(value: Any, path: Path, replacements: dict[Path, Any], touched: set[Path]) -> Any:
    if path in replacements:
        return replacements[path]
    if path not in touched:
        return value
    if isinstance(value, Mapping):
        items = {key: _rebuild(item, (*path, key), replacements, touched) for key, item in value.items()}
        return items if type(value) is dict else mapping_like(value, items)
    if not isinstance(value, tuple | list) and is_dataclass(value):
        # Not dataclasses.replace: __post_init__ may convert or normalise, and must not do so twice.
        same_kind = copy.copy(value)
        for name, item in fields_of(value).items():
            if (new := _rebuild(item, (*path, name), replacements, touched)) is not item:
                object.__setattr__(same_kind, str(name), new)
        return same_kind
    rebuilt = [_rebuild(item, (*path, index), replacements, touched) for index, item in enumerate(value)]
    if _hydra.is_list(value):
        return rebuilt
    return type(value)(*rebuilt) if hasattr(value, "_fields") else type(value)(rebuilt)


def mapping_like(old: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    # A shallow copy of some mappings shares its store with the input, which must not change.
    if not isinstance(old, MutableMapping) or not (isinstance(old, dict) or hasattr(old, "__copy__")):
        return items
    try:
        same_kind = copy.copy(old)
        if getattr(old, "__dict__", None) is old:  # its items are its attributes
            same_kind.__dict__ = same_kind  # type: ignore[assignment]
        for key, item in items.items():
            same_kind[key] = item
    except Exception:  # it is read-only or typed, as a config can be, and each library has its own error for that
        return items
    return same_kind
