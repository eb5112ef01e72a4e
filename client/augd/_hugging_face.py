"""Tells a batch of Hugging Face's `datasets` from a sample. Both are a mapping, and a batch's values are columns."""

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

_MOST_FRAMES = 6  # between the library and the pipeline


def is_batch(value: object, caller: FrameType | None) -> bool:
    """Whether `value` is what `with_transform`, or `map` with `batched=True`, has handed to its function."""
    for _ in range(_MOST_FRAMES if isinstance(value, Mapping) else 0):
        if caller is None:
            break
        if str(caller.f_globals.get("__name__")).startswith("datasets."):
            names = caller.f_locals
            if caller.f_code.co_name == "format_batch":
                return names.get("batch") is value
            is_batched = getattr(names.get("self"), "batched", False) or type(value).__name__ == "LazyBatch"
            return bool(is_batched) and any(each is value for each in names.get("fn_args", ()))
        caller = caller.f_back
    return False


def rows_of(columns: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    return [dict(zip(columns, row)) for row in zip(*columns.values(), strict=True)]


def columns_of(rows: Sequence[Mapping[Any, Any]], names: Mapping[Any, Any]) -> dict[Any, list[Any]]:
    return {name: [row[name] for row in rows] for name in names if not rows or name in rows[0]}
