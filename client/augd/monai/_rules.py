"""The table of MONAI's classes that can be converted.

A rule makes the same calls to `randomize` as the transform's own `__call__` does, in the same order, and adds what was
drawn to the entries. So MONAI itself decides every range, sign and distribution.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ._entries import Entries, PendingEntry
from ._foreground import Masks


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


def _no_differences(_: Any) -> Iterable[str]:
    return ()


# Sizes for `pays_from`, in values. A round trip costs a millisecond or two, and MONAI's steps 2 to 200 ns a value.
SMALL, MEDIUM, LARGE, HUGE = 2**13, 2**17, 2**18, 2**19


class Patch(NamedTuple):
    slices: Any
    meta: dict[str, Any] | None  # with any, it also gets its number
    others: Mapping[Hashable, Any] = {}  # entries that are no images, and differ between patches


@dataclass(frozen=True)
class Rule:
    draw: Callable[[Any, Entries], object] | None = None
    # For a transform that makes patches: from the sample, its entries and the indices of `masks`.
    patches: Callable[[Any, dict[Hashable, Any], Entries, Any], Iterable[Patch]] | None = None
    masks: Callable[[Any, dict[Hashable, Any]], Masks | None] = lambda *_: None
    check: Callable[[Any], Iterable[str] | None] = _no_differences  # raises NoMatch, or gives the differences
    pays_from: float = HUGE  # the size of image from which it saves more than a round trip costs
    fits: Callable[[Any, PendingEntry], bool] = _always  # if an intensity step does not, MONAI runs it on that sample
    takes: Callable[[Any, Any], bool] = _always  # if not, MONAI runs the whole group on that sample
    images: Callable[[Any], Sequence[Hashable]] = lambda t: t.keys  # the others among its keys are left to it
    reads_affine: bool = False
    reads_spatial_ndim: bool = True  # of a MetaTensor, which may count fewer axes than it has


RULES: dict[type, Rule] = {}


def rule(*kinds: type, **parts: Any) -> Callable[[Callable[[Any, Entries], object]], Any]:
    def register(draw: Callable[[Any, Entries], object]) -> Any:
        RULES.update(dict.fromkeys(kinds, Rule(draw, **parts)))
        return draw

    return register


def is_float32(_: Any, entry: PendingEntry) -> bool:
    """Many steps keep an image's dtype, and cut off an integer's fraction. Only MONAI does that."""
    return entry.dtype == torch.float32


def fires(transform: Any) -> bool:
    transform.randomize(None)
    return bool(transform._do_transform)


def each(transform: Any, entries: Entries) -> list[PendingEntry]:
    images = images_of(transform)
    return [entries[key] for key in (transform.key_iterator(entries) if images is transform.keys else images)]


def images_of(transform: Any) -> Sequence[Hashable]:
    return RULES[type(transform)].images(transform)
