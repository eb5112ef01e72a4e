"""The base of transforms and targets: immutable values that print, compare and pickle as their arguments."""

import copyreg
import dataclasses
import sys
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from augd_protocol.errors import InvalidInput

from . import _hydra, _stored_slots
from ._axis_names import by_axis
from ._forking import cached_names, compute_now

PUBLIC: dict[str, Any] = {}  # augd's public configuration classes by name, which is how pickles and files know them
# This attribute starts as None, so that a first call adds none while MONAI's threads walk them.
MADE_AT_FIRST_CALL = "_augd_made"
_PLAIN = frozenset({int, float, bool, str, type(None)})
_UNNAMED = frozenset({tuple, list, dict})


class PickledByCopyreg:
    """`_stored` tells copyreg how augd's own classes pickle. This serves code that does not ask copyreg."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        reduce = copyreg.dispatch_table.get(type(self))
        return super().__reduce_ex__(protocol) if reduce is None else reduce(self)


class FrozenDict(PickledByCopyreg, dict[Any, Any]):
    """Unlike a MappingProxyType it pickles and copies, as users' own transforms that hold one must."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("augd's pipelines, transforms and targets are immutable: build a new one")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


def freeze(value: Any) -> Any:
    """A copy that the caller can no longer change."""
    if type(value) in _PLAIN:
        return value
    if type(value) not in _UNNAMED and not isinstance(value, Configuration):
        value = by_axis(value) or value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    return tuple(map(freeze, value)) if isinstance(value, list | tuple) or _hydra.is_list(value) else value


def thaw(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: thaw(item) for key, item in value.items()}
    return tuple(map(thaw, value)) if isinstance(value, tuple) else value


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Configuration(PickledByCopyreg):
    def __init_subclass__(cls, **options: Any) -> None:
        """An instance of a user's class may be unpickled with no call of `__init__`, which would compile its bases."""
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("augd."):
            for base in cls.__bases__:
                getattr(base, "__dataclass_fields__", None)  # which compiles it
            _stored_slots.prepare(cls)

    def __post_init__(self) -> None:
        if _hydra.MODULE in sys.modules:
            _hydra.keep_whole(Configuration)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            self._set(field.name, _hydra.plain_lists(value) if field.metadata.get("array") else freeze(value))
        self._validate()
        compute_now(self)

    def _validate(self) -> None:
        """Checks the arguments, as far as they can be checked alone."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _fail(self, complaint: str) -> NoReturn:
        raise InvalidInput(f"{type(self).__name__}: {complaint}")

    def _require_flags(self, *names: str) -> None:
        for name in names:
            if not isinstance(getattr(self, name), bool):
                self._fail(f"{name} must be True or False, not {getattr(self, name)!r}")

    def _arguments(self) -> dict[str, Any]:
        """The arguments that would build this again, without those left at their default."""
        arguments = {}
        for field in sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True):
            value = getattr(self, field.name)
            if field.default is dataclasses.MISSING or value != field.default:
                arguments[field.name] = thaw(value)
        return arguments

    def __repr__(self) -> str:
        shown = (
            f"{name}=<array {value.shape}>" if isinstance(value, np.ndarray) else f"{name}={value!r}"
            for name, value in self._arguments().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or not isinstance(other, Configuration):
            return NotImplemented
        if PUBLIC.get(type(self).__name__) is not type(self):
            return self is other
        mine, theirs = self._arguments(), other._arguments()
        return mine.keys() == theirs.keys() and all(_same(mine[name], theirs[name]) for name in mine)

    def __hash__(self) -> int:
        return hash(type(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A user's subclass pickles as its attributes. What is cached serves this one object, and is left out."""
        kind: type = type(self)
        reduced = super().__reduce_ex__(protocol)
        if kind in copyreg.dispatch_table or isinstance(reduced, str) or len(reduced) < 3:
            return reduced
        return *reduced[:2], _stored_slots.in_this_format(kind, _without(reduced[2], cached_names(kind))), *reduced[3:]


def _without(state: Any, names: Collection[str]) -> Any:
    if type(state) is tuple:  # with slots
        return tuple(_without(part, names) for part in state)
    if type(state) is not dict:
        return state
    return {name: None if name == MADE_AT_FIRST_CALL else value for name, value in state.items() if name not in names}


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second or (first != first and second != second))
