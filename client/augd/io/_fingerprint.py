"""A digest of settings that is the same in every process, and changes with the code and values that they hold.

A pickle would name an imported function and miss a change to it.
"""

import dataclasses
import functools
import hashlib
import types
from collections.abc import Iterator, Mapping

import numpy as np

_PLAIN = (str, bytes, int, float, complex, type(None), type(...), np.generic, np.dtype)
_DEEPEST = 12


def fingerprint(value: object) -> str:
    summary = hashlib.blake2b(digest_size=12)
    for part in _parts(value, set(), 0):
        summary.update(repr(part).encode() + b"\0")
    return summary.hexdigest()


def _parts(value: object, holders: set[int], depth: int) -> Iterator[object]:
    if isinstance(value, _PLAIN):
        yield value
    elif id(value) not in holders and depth < _DEEPEST:
        yield type(value).__qualname__
        for item in _contents(value):
            yield from _parts(item, holders | {id(value)}, depth + 1)


def _contents(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return [each for pair in value.items() for each in pair]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return [*sorted(map(repr, value))]
    if isinstance(value, types.CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_reached_by(value)]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        return [value.__name__]
    if isinstance(value, type):
        is_ours = value.__module__.partition(".")[0] == "augd"
        return [value.__qualname__, *(each for each in vars(value).values() if callable(each) and not is_ours)]
    if hasattr(value, "__array__") and hasattr(value, "shape"):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        return [
            array.shape,
            array.dtype,
            array.tolist() if array.dtype == object else hashlib.blake2b(array.tobytes()).digest(),
        ]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    # Such as a path or a pattern, which show what they hold.
    has_text = type(value).__repr__ is not object.__repr__ and " at 0x" not in repr(value)
    return [type(value), vars(value) if getattr(value, "__dict__", None) else repr(value) if has_text else None]


def _reached_by(function: types.FunctionType) -> list[object]:
    """Its closure, and the globals that it names. A function of another module counts only by its code."""
    found: list[object] = []
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # not yet assigned
            continue
    for name in _names_in(function.__code__):
        value = function.__globals__.get(name)
        is_foreign = isinstance(value, types.FunctionType) and value.__globals__ is not function.__globals__
        found.append(getattr(value, "__code__", None) if is_foreign else value)
    return found


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
