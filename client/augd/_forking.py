"""A forked child has only the thread that forked, so a lock that another thread held stays locked in it for good.

Python holds such locks while it imports a module, and in 3.11 while it computes a `functools.cached_property`.
"""

import functools
import importlib
import logging  # noqa: F401  It locks before a fork too. Loaded first, it locks after us, and cannot block an import.
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ._system import on_fork

T = TypeVar("T")

no_forks = threading.RLock()  # while one thread holds this, another's fork waits


@functools.cache
def preload(module: str) -> None:
    """Call before an import that is put off until its first use."""
    with no_forks:
        importlib.import_module(module)


class cached_property(Generic[T]):
    """As in Python 3.12, with no lock: two threads may both compute the value."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


def compute_now(instance: object) -> None:
    """Its cached properties. MONAI's loader walks each `__dict__` below a dataset while other threads already read."""
    kind: type = type(instance)
    for name in cached_names(kind):
        getattr(instance, name)


@functools.cache
def cached_names(kind: type) -> list[str]:
    return [name for base in kind.__mro__ for name, value in vars(base).items() if isinstance(value, cached_property)]


on_fork(before=no_forks.acquire, after_in_parent=no_forks.release, after_in_child=no_forks.release)
