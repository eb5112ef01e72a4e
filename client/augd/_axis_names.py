"""The names that other libraries give to axes, and values that are listed under such names."""

import dataclasses
import re
from typing import Any

import numpy as np

_LETTER = re.compile(r"(?:[dn]|\w+_|\w*(?:size|spacing))?([xyz])|([xyz])_\w+", re.IGNORECASE)
_WORDS = {"width": "X", "height": "Y", "depth": "Z", "t": "T", "time": "T", "c": "C", "channel": "C", "channels": "C"}


def letter_of(name: object) -> str | None:
    """augd's letter for a name such as "x", "size_x", "width", "time" or "channel"."""
    match = _LETTER.fullmatch(str(name))
    return match[match.lastindex or 0].upper() if match else _WORDS.get(str(name).lower())


def named_values(value: Any) -> dict[Any, Any]:
    """What a named tuple, NumPy record, dataclass or pandas series holds under each name. Empty for anything else."""
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", ()), value))
    if isinstance(value, np.ndarray | np.generic):
        return dict(zip(value.dtype.names, value.item())) if value.dtype.names and value.size == 1 else {}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value.to_dict() if type(value).__name__ == "Series" else {}


def by_axis(value: Any) -> dict[str, Any] | None:
    """Its numbers by augd's letters, if it names the spatial axis of each."""
    named = named_values(value)
    numbers = {letter_of(name) or "": item for name, item in named.items()}
    are_numbers = all(item is None or isinstance(item, int | float | np.number) for item in numbers.values())
    return numbers if are_numbers and 2 <= len(numbers.keys() & set("ZYX")) == len(named) else None
