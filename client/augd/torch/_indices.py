"""Reads a sampler's indices as positions and keys, and warns where that loses samples or repeats them."""

import sys
import weakref
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import torch

from augd_protocol.errors import InvalidInput

from .._for_adapters import warn
from ._fetching import current_pass

Key = tuple[Any, ...]

_MOST_REMEMBERED = 2**16  # a sampler that repeats has done so long before


def position_of(index: Any) -> Any:
    if not isinstance(index, tuple):
        return index
    if len(index) > 2 or not all(map(_is_count, index)):
        warn(
            "AugmentedDataset reads a tuple as (index, repeat), so only its first item reaches the "
            "dataset. If the dataset needs the whole tuple, pass keyed=False.",
        )
    return index[0]


def key_of(epoch: int, index: Any, dataset: Sized) -> Key:
    position, *repeat = index if isinstance(index, tuple) else (index,)
    if not hasattr(position, "__index__"):
        raise InvalidInput(
            f"after set_epoch, an index must be an int or (index, repeat), not {index!r}: for any other index, "
            "pass keyed=False to AugmentedDataset"
        )
    return (epoch, position + len(dataset) if position < 0 else position, *repeat)


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool | np.bool_)


class _Seen:
    def __init__(self) -> None:
        self.keys: set[tuple[int, ...]] = set()
        # accelerate fills each rank's last batch with indices from the start of the epoch.
        self.excused = int(torch.distributed.is_available() and torch.distributed.is_initialized())


_seen: "weakref.WeakKeyDictionary[Any, _Seen]" = weakref.WeakKeyDictionary()


def watch_for_repeats(dataset: object, keys: Sequence[Key]) -> None:
    """Only within one worker's pass: a second pass with the same epoch is how a validation set is held fixed."""
    fetcher = current_pass(sys._getframe())
    if fetcher is None:
        return
    seen = _seen.get(fetcher) or _seen.setdefault(fetcher, _Seen())
    if len(seen.keys) > _MOST_REMEMBERED:
        seen.keys.clear()
    before = len(seen.keys)
    seen.keys.update((id(dataset), *map(int, key)) for key in keys)
    if len(seen.keys) - before == len(keys):
        return
    if seen.excused:
        seen.excused -= 1
        return
    warn(
        "The sampler repeats an index within an epoch. After set_epoch, which accelerate calls for you, the repeats "
        "are augmented identically. Pass keyed=False to AugmentedDataset, or yield (index, repeat).",
    )
