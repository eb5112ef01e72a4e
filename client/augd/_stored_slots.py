"""Opens users' subclasses that have `slots=True`, which pickle as nothing but their fields' values, in order.

Format 1 has those as a list, without the fields that the base has gained since. Later formats have a tuple.
"""

import dataclasses
import functools
from typing import Any

from augd_protocol.errors import InvalidInput

_GAINED = {
    "augd._transforms.per_plane.PerPlane": ("per", "p_channel"),
    "augd._transforms.random_crop.RandomCrop": ("min_share",),
    "augd._transforms.degradation.LowResolution": ("average",),
    "augd._samples.targets.Points": ("swap",),
    "augd._samples.targets.Boxes": ("shape", "clip"),
}


def prepare(kind: Any) -> None:
    """Call as a class is made. `dataclass` sets its `__setstate__` after that, so ours waits for the first instance."""
    if {"__slots__", "__dataclass_fields__"} <= vars(kind).keys() and kind.__new__ is object.__new__ and _gained(kind):
        kind.__new__ = staticmethod(functools.wraps(kind.__init__)(lambda *given, **named: _new(kind, *given, **named)))


def in_this_format(kind: type, state: Any) -> Any:
    return tuple(state) if type(state) is list and _goes_by_position(kind) else state


def _gained(kind: type) -> set[str]:
    return {name for base in kind.__mro__ for name in _GAINED.get(f"{base.__module__}.{base.__name__}", ())}


def _goes_by_position(kind: type) -> bool:
    """Whether it has no pickling of the user's own."""
    methods = (getattr(kind, name, None) for name in ("__getstate__", "__setstate__"))
    return all(getattr(method, "__module__", None) in ("dataclasses", __name__) for method in methods)


def _new(prepared: Any, kind: Any, /, *given: Any, **named: Any) -> Any:
    if _goes_by_position(kind):
        kind.__setstate__ = _set_state
    following: Any = super(prepared, kind).__new__
    return following(kind) if following is object.__new__ else following(kind, *given, **named)


def _set_state(instance: Any, values: list[Any] | tuple[Any, ...]) -> None:
    fields = dataclasses.fields(instance)
    if type(values) is list:
        gained, stored = _gained(type(instance)), iter(values)
        if len(values) + len(gained) != len(fields):
            raise InvalidInput(
                f"this {type(instance).__name__} was pickled with other fields than it has now, or with one that its "
                f"base has gained ({', '.join(sorted(gained))}): build it again"
            )
        values = [field.default if field.name in gained else next(stored) for field in fields]
    for field, value in zip(fields, values):
        object.__setattr__(instance, field.name, value)
