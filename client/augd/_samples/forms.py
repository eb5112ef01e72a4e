"""Reads a sample as an earlier one of the same form was read, since most datasets give only a few forms."""

import sys
from collections.abc import Hashable
from typing import Any

from .arrays import PLAIN_KINDS
from .left_behind import PLAIN

_PLAIN = frozenset([*PLAIN, bool])


def form_of(value: Any) -> Hashable:
    """Equal for samples that are read alike. None unless it is an array, or a flat dict or tuple of plain things."""
    kind, tensor = type(value), getattr(sys.modules.get("torch"), "Tensor", None)
    form: list[Any] = [kind]
    for key, item in value.items() if kind is dict else enumerate(value) if kind is tuple else [("", value)]:
        if kind is dict and type(key) is not str:
            return None
        own = type(item)
        if own in _PLAIN:
            form += key, own
        elif (own in PLAIN_KINDS and not item.dtype.hasobject) or (own is tensor and not item.is_nested):
            form += key, own, item.shape, item.dtype
        else:
            return None
    return tuple(form)
