"""Lets a wrapper stand in for its dataset.

A loader, its `worker_init_fn` and the trainers all reach for the outermost dataset, and expect to find the user's.
"""

import copy
import functools
import inspect
import sys
from types import FrameType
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


class HeldDataset:
    """A wrapper's `.dataset`, which for a `worker_init_fn` may also mean that of the dataset that it stands in for."""

    def __get__(self, wrapper: Forwarding | None, kind: type | None = None) -> Any:
        if wrapper is None:
            return self
        if "dataset" not in vars(wrapper):
            raise AttributeError("dataset")
        meant = _meant_holder(wrapper, sys._getframe(1))
        return vars(wrapper)["dataset"] if meant is wrapper else meant.dataset

    def __set__(self, wrapper: Forwarding, dataset: Any) -> None:
        meant = _meant_holder(wrapper, sys._getframe(2))  # past `Forwarding.__setattr__`
        if meant is wrapper:
            vars(wrapper)["dataset"] = dataset
        else:
            meant.dataset = dataset

    def __delete__(self, wrapper: Forwarding) -> None:
        del vars(wrapper)["dataset"]


def _meant_holder(wrapper: Forwarding, caller: FrameType) -> Any:
    is_ours = str(caller.f_globals.get("__name__")).startswith("augd.")
    if is_ours or not sets_up_worker(caller) or caller.f_locals.get("self") is wrapper:
        return wrapper
    held: Any = wrapper
    while issubclass(type(held), Forwarding):
        held = vars(held).get(held._HELD_AS)
    if not hasattr(held, "dataset"):
        return wrapper
    # Code that asks its way in finds the same dataset with the wrapper as without. Other code counts its steps.
    if {"hasattr", "getattr", "isinstance"}.isdisjoint(caller.f_code.co_names):
        raise InvalidInput(
            f"in this worker_init_fn, `.dataset` of the wrapper could be your {type(held).__name__} or that one's own "
            "`.dataset`: write `.wrapped_dataset` for the first, and `.wrapped_dataset.dataset` for the second"
        )
    return held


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
