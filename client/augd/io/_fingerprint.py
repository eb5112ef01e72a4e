"""A digest of settings that is the same in every process, and changes with the code and values that they hold.

A pickle would name an imported function and miss a change to it. The user's own code is followed wherever it leads.
An installed package's counts by its name, and by the hashes of its files that the installer recorded.
"""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import itertools
import random
import re
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

_PLAIN = (str, bytes, int, float, complex, type(None), type(...), np.generic, np.dtype)
_NO_BEHAVIOUR = ("__module__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl")


def fingerprint(value: object) -> str:
    summary = hashlib.blake2b(digest_size=12)
    waiting: list[tuple[object, type | None]] = [(value, None)]  # each with the class of the object that holds it
    seen: dict[int, tuple[int, object]] = {}  # which holds them, so that no other gets the same id
    while waiting:
        item, holder = waiting.pop()
        if isinstance(item, random.Random | np.random.RandomState | np.random.Generator | np.random.BitGenerator):
            item = (type(item), _state_that_counts(item, holder))
        if id(item) in seen:
            item = ("again", seen[id(item)][0])
        contents = [] if isinstance(item, _PLAIN) else _contents(item)
        if not isinstance(item, (*_PLAIN, tuple, frozenset, types.CodeType)):  # Python may share those by chance
            seen[id(item)] = len(seen), item
        summary.update(
            repr(item if isinstance(item, _PLAIN) else (type(item).__qualname__, len(contents))).encode() + b"\0"
        )
        if contents:
            waiting += zip(contents, itertools.repeat(_holder_within(item, holder)))
    return summary.hexdigest()


def _holder_within(item: object, outer: type | None) -> type | None:
    """None for what a function names itself, or in Python's own containers."""
    if isinstance(item, types.FunctionType):
        return None if _is_users(item.__module__) else outer
    kind = item if isinstance(item, type) else type(item)
    return outer if str(kind.__module__).partition(".")[0] in sys.stdlib_module_names else kind


def _state_that_counts(generator: Any, holder: type | None) -> object:
    """Objects hold generators that they never draw from. If each process seeds those anew, no cache would be used."""
    if generator is random._inst or generator is np.random.mtrand._rand:
        return None  # any code advances the global ones
    if isinstance(generator, random.Random):  # which does not say whether it was given a seed
        is_own = holder is None or _is_users(holder.__module__)
        return generator.getstate() if is_own and not isinstance(generator, random.SystemRandom) else None
    bits = getattr(generator, "_bit_generator", generator)
    entropy = getattr(bits.seed_seq, "entropy", None)
    is_unseeded = isinstance(entropy, int) and 96 < entropy.bit_length() <= 128  # the system gives 128 bits
    # MONAI's Compose only seeds its transforms, and an outer one gives it a random seed.
    is_idle = holder is not None and (holder.__module__, holder.__name__) == ("monai.transforms.compose", "Compose")
    return None if is_idle or (is_unseeded and holder is not None) else bits.state


def _contents(value: object) -> list[object]:
    if isinstance(value, Mapping):
        items = (each for pair in value.items() for each in pair)
        factory = value.default_factory if isinstance(value, collections.defaultdict) else None
        return [type(value), _own_attributes(value), factory, *items]
    if isinstance(value, list | tuple):
        return [*value] if type(value) is tuple else [type(value), _own_attributes(value), *value]
    if isinstance(value, set | frozenset):
        return [*sorted(map(repr, value))]
    if isinstance(value, types.CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, types.FunctionType):
        reached = [vars(value), *_reached_by(value)] if _is_users(value.__module__) else [_installed(value.__module__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_closure_of(value), *reached]
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.ModuleType):
        return [value.__name__, _installed(value.__name__)]
    if isinstance(value, types.BuiltinFunctionType | np.ufunc):
        return [value.__name__, getattr(value, "__self__", None)]
    if isinstance(value, type):
        own = [vars(kind) for kind in value.__mro__ if _is_users(kind.__module__)]
        members = (item for each in own for item in each.items() if item[0] not in _NO_BEHAVIOUR)
        return [value.__qualname__, *(_installed(kind.__module__) for kind in value.__mro__), *members]
    if hasattr(value, "__array__") and hasattr(value, "shape"):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        values = array.tolist() if array.dtype == object else hashlib.blake2b(array.tobytes()).digest()
        return [array.shape, array.dtype, values, np.ma.getmask(value) if np.ma.isMaskedArray(value) else None]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    if hasattr(type(value), "__call__") and hasattr(value, "__wrapped__") and not _is_users(type(value).__module__):  # noqa: B004
        return [type(value), value.__wrapped__]  # a compiler's or a cache's own state differs in each process
    return [type(value), *_state_of(value)]


def _own_attributes(value: object) -> object:
    return getattr(value, "__dict__", None) if _is_users(type(value).__module__) else None


def _state_of(value: object) -> list[object]:
    """What a pickle would hold. The settings of a SWIG object, such as SimpleITK's, show only in what it prints."""
    attributes = getattr(value, "__dict__", {})
    if "this" not in attributes:
        with contextlib.suppress(Exception):  # each library has its own way to refuse
            return [list(each) if isinstance(each, Iterator) else each for each in value.__reduce_ex__(4)]
    return [re.sub(r"0x[0-9a-fA-F]+", "", str(value)), attributes]


@functools.cache
def _is_users(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    return top == "__main__" or not (top in (*sys.stdlib_module_names, "augd") or _installed(module))


@functools.cache
def _installed(module: str | None) -> str:
    """A digest of the package that a module came with, or nothing if no installer put it where it is."""
    top = (module or "").partition(".")[0]
    file = Path(
        getattr(sys.modules.get(top), "__file__", None)
        or getattr(sys.modules.get(module or ""), "__file__", None)
        or ""
    )
    if top == "augd" or {"site-packages", "dist-packages"}.isdisjoint(file.parts):
        return ""
    found = map(importlib.metadata.distribution, sorted(set(_distributions().get(top, ()))))
    lines = [line for each in found for line in (each.version, *(each.read_text("RECORD") or "").splitlines())]
    files = [line for line in lines if line.startswith(top) and ".pyc," not in line and ".dist-info" not in line]
    return hashlib.blake2b(repr([top, *lines[:1], *files]).encode()).hexdigest()


_distributions = functools.cache(importlib.metadata.packages_distributions)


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
