"""The names that other libraries give to axes, and values that are listed under such names."""

import dataclasses
import re
from typing import Any

import numpy as np

_LETTER = re.compile(r"(?:d|\w+_)?([xyz])|([xyz])_\w+|(t)(?:ime)?|(c)(?:h|hannels?)?", re.IGNORECASE)


def letter_of(name: object) -> str | None:
    """augd's letter for a name such as "x", "size_x", "time" or "channel"."""
    match = _LETTER.fullmatch(name) if isinstance(name, str) else None
    return match and match[match.lastindex or 0].upper()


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
