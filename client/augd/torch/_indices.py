"""For a dataset with `keyed=True`: reads a sampler's indices as positions and keys."""

from collections.abc import Sized
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

Key = tuple[Any, ...]


def position_of(index: Any) -> Any:
    if not isinstance(index, tuple):
        return index
    if len(index) not in (1, 2) or not all(map(_is_count, index)):
        raise _unfit(index)
    return index[0]


def key_of(epoch: int, index: Any, dataset: Sized) -> Key:
    position, *repeat = index if isinstance(index, tuple) else (index,)
    if not hasattr(position, "__index__"):
        raise _unfit(index)
    return (epoch, position + len(dataset) if position < 0 else position, *repeat)


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool | np.bool_)


def _unfit(index: Any) -> InvalidInput:
    return InvalidInput(
        f"with keyed=True, an index must be an int or (index, repeat), not {index!r}: with keyed=False, any index "
        "reaches the dataset whole"
    )
