"""Loaders ask a stream's class what it can do. So its wrapper takes a subclass that gives the same answers."""

import functools
from typing import Any

from torch.utils.data import IterDataPipe

from ._forwarding import is_stateful
from ._wrapper import Wrapper


def match_class(wrapper: Wrapper) -> None:
    abilities: list[type] = []
    if is_stateful(wrapper.dataset):
        abilities.append(_Stateful)
    if isinstance(wrapper.dataset, IterDataPipe):
        abilities.append(_Pipe)
    if abilities:
        built_as: type = getattr(type(wrapper), "_built_as", type(wrapper))
        wrapper.__class__ = _subclass(built_as, *abilities)


@functools.cache
def _subclass(built_as: type, *abilities: type) -> type:
    names = {"_built_as": built_as, "__module__": built_as.__module__, "__reduce__": _reduce}
    return type(built_as.__name__, (built_as, *abilities), names)


def _reduce(wrapper: Wrapper) -> tuple[Any, ...]:
    """A pickle names the class that the program built, and the subclass is taken again as it loads."""
    state = wrapper.__getstate__()
    if isinstance(wrapper, IterDataPipe):
        # A loader sends its pipes through plain pickle, which cannot pass the epoch's shared memory on.
        state = state | {"_epoch": wrapper._epoch.number}
        # It also walks their graph by pickling, and that must leave out all that is not a pipe.
        state = state if IterDataPipe.getstate_hook is None else IterDataPipe.getstate_hook(state)
    return object.__new__, (wrapper._built_as,), state


class _Stateful(Wrapper):
    """From Python 3.12, torchdata does not see what `__getattr__` gives."""

    state_dict = Wrapper._wrapped_state
    load_state_dict = Wrapper._load_wrapped_state


class _Pipe(Wrapper, IterDataPipe[Any]):
    """A DataLoader shards and shuffles only a graph that has a DataPipe at its end."""

    def __getattr__(self, name: str) -> Any:
        # Such as `batch` and `map`, which then come after the augmentation.
        return IterDataPipe.__getattr__(self, name) if name in IterDataPipe.functions else super().__getattr__(name)
