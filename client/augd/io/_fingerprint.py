"""A digest of settings that is the same in every process, and changes with the code and values that they hold.

A pickle would name an imported function and miss a change to it. The user's own code is followed wherever it leads.
An installed library's counts by its name, and by the code of what is named directly.
"""

import contextlib
import dataclasses
import functools
import hashlib
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

_PLAIN = (str, bytes, int, float, complex, type(None), type(...), np.generic, np.dtype)
_NO_BEHAVIOUR = ("__module__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl")


def fingerprint(value: object) -> str:
    summary, waiting = hashlib.blake2b(digest_size=12), [value]
    seen: dict[int, object] = {}  # which holds them, so that no other gets the same id
    while waiting:
        item = waiting.pop()
        contents = [] if isinstance(item, _PLAIN) or id(item) in seen else _contents(item)
        if not isinstance(item, (*_PLAIN, tuple, frozenset, types.CodeType)):  # Python may share those by chance
            seen[id(item)] = item
        summary.update(
            repr(item if isinstance(item, _PLAIN) else (type(item).__qualname__, len(contents))).encode() + b"\0"
        )
        waiting += contents
    return summary.hexdigest()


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
        reached = _reached_by(value) if _is_users(value.__module__) else []
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_closure_of(value), *reached]
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        return [value.__name__]
    if isinstance(value, type):
        own = [vars(kind) for kind in value.__mro__ if _is_users(kind.__module__)]
        return [value.__qualname__, *(item for each in own for item in each.items() if item[0] not in _NO_BEHAVIOUR)]
    if hasattr(value, "__array__") and hasattr(value, "shape"):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        values = array.tolist() if array.dtype == object else hashlib.blake2b(array.tobytes()).digest()
        return [array.shape, array.dtype, values]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    # A library's object, such as a path or a logger, shows what it is. Its insides may hold the time or a process's id.
    shows_itself = type(value).__repr__ is not object.__repr__ and " at 0x" not in repr(value)
    if shows_itself and not (_is_users(type(value).__module__) or callable(value)):
        return [repr(value)]
    return [type(value), getattr(value, "__dict__", None)]


@functools.cache
def _is_users(module: str | None) -> bool:
    if module == "__main__":  # whatever launched it
        return True
    top = (module or "").partition(".")[0]
    file = Path(getattr(sys.modules.get(module or ""), "__file__", None) or "")
    return top not in (*sys.stdlib_module_names, "augd") and {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _closure_of(function: types.FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            yield cell.cell_contents


def _reached_by(function: types.FunctionType) -> list[object]:
    """The globals that it names, and what it names in those that are the user's modules."""
    names = list(dict.fromkeys(_names_in(function.__code__)))
    found = [*_closure_of(function), *map(function.__globals__.get, names)]
    opened = set()
    for value in found:
        if isinstance(value, types.ModuleType) and value.__name__ not in opened and _is_users(value.__name__):
            opened.add(value.__name__)
            found += map(vars(value).get, names)
    return found


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
