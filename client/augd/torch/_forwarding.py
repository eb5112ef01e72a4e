"""Lets a wrapper stand in for its dataset.

A loader, its `worker_init_fn` and the trainers all reach for the outermost dataset, and expect to find the user's.
"""

import copy
import functools
import inspect
import sys
from typing import Any, Self

from torch.utils.data import Dataset, IterDataPipe, MapDataPipe

from augd_protocol.errors import InvalidInput

from ._fetching import sets_up_worker


class Forwarding:
    """An attribute that the wrapper lacks is read, set and deleted on the dataset.

    Special names are not: a `__getitems__` from further in would give samples that are not augmented.
    """

    _HELD_AS = "dataset"

    @property
    def __class__(self) -> type:
        """A `worker_init_fn` may ask `isinstance` before it divides a stream. Trainers need the truth."""
        dataset = vars(self).get(self._HELD_AS)
        if not sets_up_worker(sys._getframe(1)) or isinstance(dataset, IterDataPipe | MapDataPipe):
            return type(self)  # torch would shard a pipe twice
        return dataset.__class__ if isinstance(dataset, Dataset) else type(self)

    @__class__.setter
    def __class__(self, kind: type) -> None:
        vars(object)["__class__"].__set__(self, kind)

    def __getattr__(self, name: str) -> Any:
        if self._is_own(name):
            return object.__getattribute__(self, name)  # which raises
        value = getattr(vars(self)[self._HELD_AS], name)
        if not (inspect.ismethod(value) or isinstance(value, _Method)):
            return value
        method = _Method(_call, self, name, value)
        vars(method)["__wrapped__"] = value  # for its signature
        return method

    def __setattr__(self, name: str, value: Any) -> None:
        # What a subclass's methods set is their own, even if the dataset has an attribute of that name.
        if not self._is_own(name) and sys._getframe(1).f_locals.get("self") is not self:
            dataset = vars(self)[self._HELD_AS]
            if hasattr(dataset, "__dict__") or hasattr(type(dataset), name):
                setattr(dataset, name, value)
                return
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_own(name):
            super().__delattr__(name)
        else:
            delattr(vars(self)[self._HELD_AS], name)

    def __reduce__(self) -> tuple[Any, ...]:
        """The default refuses an object whose `__class__` is not its type."""
        return object.__new__, (type(self),), self.__getstate__()

    def __copy__(self) -> Self:
        """The dataset is copied too, so that what is set on a copy does not change the original."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        if isinstance(dataset := vars(self)[self._HELD_AS], Dataset):
            vars(twin)[self._HELD_AS] = copy.copy(dataset)
        return twin

    def _is_own(self, name: str) -> bool:
        own = vars(self)
        return name.startswith("__") or name in own or self._HELD_AS not in own or hasattr(type(self), name)


class _Method(functools.partial[Any]):
    """One of the dataset's. It pickles, as a `collate_fn` must for a spawned worker."""


def _call(wrapper: Forwarding, name: str, method: Any, /, *arguments: Any, **options: Any) -> Any:
    dataset, result = vars(wrapper)[wrapper._HELD_AS], method(*arguments, **options)
    if result is dataset:
        return wrapper
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else ()
    if any(isinstance(each, (Dataset, type(dataset))) for each in (result, *parts)):
        raise InvalidInput(
            f"{name}() makes a new dataset, which would not be augmented: call it on your own dataset, and wrap what "
            "it returns"
        )
    return result


def is_stateful(value: object) -> bool:
    """Whether torchdata's StatefulDataLoader would save and restore it."""
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
