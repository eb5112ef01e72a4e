"""The table of MONAI's classes that can be converted.

A rule makes the same calls to `randomize` as the transform's own `__call__` does, in the same order, and adds what was
drawn to the entries. So MONAI itself decides every range, sign and distribution.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ._entries import Entries, PendingEntry


class NoMatch(Exception):
    """Says why a transform stays in MONAI."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise NoMatch(reason)


def look_up(argument: str, value: Any, known: Mapping[str, str]) -> str:
    """MONAI's enums are strings too."""
    require(isinstance(value, str) and value in known, f"augd supports {argument} {', '.join(known)}, but not {value}")
    return known[value]


def dtype_name(dtype: Any) -> str:
    """Of torch's or NumPy's. MONAI takes None for the image's own."""
    is_numpys = dtype is not None and not isinstance(dtype, torch.dtype)
    return np.dtype(dtype).name if is_numpys else str(dtype).removeprefix("torch.")


def require_float32(inner: Any) -> None:
    is_float32 = dtype_name(inner.dtype) == "float32"
    require(is_float32, f"augd computes in float32, and does not support dtype={inner.dtype}")


def _always(*_: Any) -> bool:
    return True


def _never(_: Any) -> float:
    return math.inf


def _no_differences(_: Any) -> Iterable[str]:
    return ()


@dataclass(frozen=True)
class Rule:
    draw: Callable[[Any, Entries], None] | None = None
    # For a transform that makes patches: from the sample and its entries, each patch's slices and metadata.
    patches: Callable[[Any, dict[Hashable, Any], Entries], list[tuple[Any, dict[str, Any]]]] | None = None
    check: Callable[[Any], Iterable[str] | None] = _no_differences  # raises NoMatch, or gives the differences
    pays_from: Callable[[Any], float] = _never  # the size of image from which it saves more than a round trip costs
    fits: Callable[[Any, PendingEntry], bool] = _always  # if an intensity step does not, MONAI runs it on that sample


RULES: dict[type, Rule] = {}

# Sizes for `pays_from`, in values. A round trip costs a millisecond or two, and MONAI's steps 5 to 200 ns a value.
SMALL, MEDIUM, LARGE = 2**13, 2**17, 2**18


def rule(*kinds: type, pays_from: float = math.inf, **parts: Any) -> Callable[[Callable[[Any, Entries], None]], Any]:
    def register(draw: Callable[[Any, Entries], None]) -> Any:
        RULES.update(dict.fromkeys(kinds, Rule(draw, pays_from=lambda _: pays_from, **parts)))
        return draw

    return register


def fires(transform: Any) -> bool:
    transform.randomize(None)
    return bool(transform._do_transform)


def each(transform: Any, entries: Entries) -> list[PendingEntry]:
    return [entries[key] for key in transform.key_iterator(entries)]
