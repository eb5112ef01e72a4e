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
    count = next((len(column) for column in given if isinstance(column, list)), 0)
    columns = {key: item for key, item in value.items() if isinstance(item, list) and len(item) == count}
    if not count or any(map(_is_image, value.values())) or not any(_is_image(each[0]) for each in columns.values()):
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


def columns_of(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def _batch_in_hand(frame: FrameType | None) -> Mapping[Any, Any] | None:
    given = None
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("datasets."):
            names = frame.f_locals
            if frame.f_code.co_name == "format_batch" and given is None:
                return names.get("batch")
            given = next(iter(names.get("fn_args") or ()), None) if given is None else given
            if (is_batched := names.get("batched", getattr(names.get("self"), "batched", None))) is not None:
                return given if is_batched and isinstance(given, Mapping) else None
        frame = frame.f_back
    return None


def _is_image(value: object) -> bool:
    return len(getattr(value, "shape", ())) >= 2 or type(value).__module__.startswith("PIL.")
