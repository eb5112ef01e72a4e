"""Tells a batch of Hugging Face's `datasets` from a sample. Both are a mapping, and a batch's values are columns."""

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

from augd_protocol.errors import InvalidInput


def rows_of(value: Any, caller: FrameType | None) -> list[dict[Any, Any]] | None:
    """None unless `value` holds the columns that `with_transform`, or a batched `map`, has handed to its function."""
    if not isinstance(value, Mapping) or not (batch := _batch_in_hand(caller)):
        return None
    given = list(batch.values())
    if value is batch and len(set(map(_length, given))) == 1 and _length(given[0]):
        return [dict(zip(batch, row)) for row in zip(*given)]
    count = next((len(column) for column in given if isinstance(column, list)), 0)
    columns = {key: item for key, item in value.items() if isinstance(item, list) and len(item) == count}
    if not count or any(map(_is_image, value.values())) or not _holds_image(columns):
        return None
    if value is batch or any(own is theirs for own in columns.values() for theirs in given):
        return [{**value, **dict(zip(columns, row))} for row in zip(*columns.values())]
    if count == 1 or any(
        own is cell for own in columns.values() for theirs in given if isinstance(theirs, list) for cell in theirs
    ):
        return None
    raise InvalidInput(
        f"this sample lists {count} images, and Hugging Face's batch has {count} rows, but a list's images all get one "
        "draw: for rows, put your lists in the batch itself and pass that, and for one row's frames pass a tuple"
    )


def is_missing(row: dict[Any, Any]) -> bool:
    return any(cell is None for cell in row.values()) and not _holds_image(row)


def columns_of(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def rows_asked_for(dataset: Any, index: Any) -> Sequence[Any] | None:
    """If `dataset[index]` would be a batch of columns."""
    if not any(kind.__module__ == "datasets.arrow_dataset" for kind in type(dataset).__mro__):
        return None
    if isinstance(index, slice):
        return range(len(dataset))[index]
    return index if isinstance(index, list | range) or getattr(index, "ndim", 0) == 1 else None


def _batch_in_hand(frame: FrameType | None) -> Mapping[Any, Any] | None:
    given = None
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("datasets."):
            names = frame.f_locals
            if frame.f_code.co_name == "format_batch" and given is None:
                return names.get("batch")
            if given is None and (arguments := names.get("fn_args")):  # the batch, or its `input_columns`
                given = arguments[0] if isinstance(arguments[0], Mapping) else dict(enumerate(arguments))
            if (is_batched := names.get("batched", getattr(names.get("self"), "batched", None))) is not None:
                return given if is_batched else None
        frame = frame.f_back
    return None


def _is_image(value: object) -> bool:
    return len(getattr(value, "shape", ())) >= 2 or type(value).__module__.startswith("PIL.")


def _holds_image(value: object) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(_holds_image, value.values() if isinstance(value, Mapping) else value))
    return _is_image(value)


def _length(column: Any) -> int:
    return len(column) if isinstance(column, list) or len(getattr(column, "shape", ())) > 0 else 0
