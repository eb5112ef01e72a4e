"""Declares transforms and targets as frozen dataclasses, whose methods are compiled when a class is first used.

A program uses a few of some eighty, and compiling them all would be a third of `import augd`.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

from ._forking import no_forks

Kind = TypeVar("Kind", bound=type)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
def configuration(kind: Kind) -> Kind:
    """As `@dataclass(frozen=True, repr=False, eq=False)`."""
    declared = {name: value for name, value in vars(kind).items() if isinstance(value, dataclasses.Field)}
    compiled = functools.cache(functools.partial(_compile, kind, declared))
    for name in ("__init__", "__dataclass_fields__", *declared):
        setattr(kind, name, _OnFirstUse(compiled, name))
    return kind


class _OnFirstUse:
    def __init__(self, compiled: Callable[[], dict[str, Any]], name: str) -> None:
        self._compiled, self._name = compiled, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        with no_forks:
            attributes = self._compiled()
        if self._name not in attributes:
            raise AttributeError(f"the argument {self._name!r} has no default")
        made = attributes[self._name]
        return made.__get__(instance, owner) if self._name == "__init__" else made


def _compile(kind: Any, declared: dict[str, Any]) -> dict[str, Any]:
    """Gives the class's attributes. `__init__` is made apart, so that another thread never meets the base's."""
    for name, field in declared.items():
        setattr(kind, name, field)
    kind.__doc__ = kind.__doc__ or kind.__name__  # or `dataclass` would write one from `__init__`
    dataclasses.dataclass(kind, init=False, frozen=True, repr=False, eq=False)
    fields = [(field.name, field.type, copy.copy(field)) for field in dataclasses.fields(kind)]
    namespace = {name: getattr(kind, name) for name in ("__post_init__", "__doc__", "__module__")}
    twin = dataclasses.make_dataclass(kind.__name__, fields, namespace=namespace, frozen=True, repr=False, eq=False)
    if isinstance(vars(kind)["__init__"], _OnFirstUse):  # and not a test's mock
        kind.__init__ = vars(twin)["__init__"]
    return {**vars(kind), "__init__": vars(twin)["__init__"]}
