"""Tells a batch of Hugging Face's `datasets` from a sample. Both are a mapping, and a batch's values are columns."""

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from augd_protocol.errors import InvalidInput

from ._samples import containers
from ._samples.sample import target_at
from ._samples.targets import Image, Label


class _InHand(NamedTuple):
    batch: Mapping[Any, Any]
    may_be_arrays: bool = False  # as in `map`. An array in a transform's batch is its user's, and may be one row's.

    def length_of(self, column: Any) -> int:
        is_array = self.may_be_arrays and len(getattr(column, "shape", ())) > 0
        return len(column) if is_array or isinstance(column, list) else 0


def rows_of(value: Any, caller: FrameType | None) -> list[dict[Any, Any]] | None:
    """None unless `value` holds the columns that `with_transform`, or a batched `map`, has handed to its function."""
    if not isinstance(value, Mapping) or not (found := _batch_in_hand(caller)):
        return None
    batch, given = found.batch, list(found.batch.values())
    if value is batch and len(lengths := set(map(found.length_of, given))) == 1 and any(lengths):
        return [dict(zip(batch, row)) for row in zip(*given)]
    count = next(filter(None, map(found.length_of, given)), 0)
    columns = {
        key: item
        for key, item in value.items()
        if found.length_of(item) == count and (isinstance(item, list) or any(item is theirs for theirs in given))
    }
    if not count or any(_is_image(value[key]) for key in value.keys() - columns) or not _holds_image(columns):
        return None
    if value is batch or any(own is theirs for own in columns.values() for theirs in given):
        return [{**value, **dict(zip(columns, row))} for row in zip(*columns.values())]
    if count == 1 or not any(_holds_image(each[0]) and not isinstance(each[0], Mapping) for each in columns.values()):
        return None
    if any(own is cell for own in columns.values() for theirs in given if isinstance(theirs, list) for cell in theirs):
        return None
    raise InvalidInput(
        f"this sample lists {count} images, and Hugging Face's batch has {count} rows, but a list's images all get one "
        "draw: for rows, put your lists in the batch itself and pass that, and for one row's frames pass a tuple"
    )


def with_pictures(rows: list[dict[Any, Any]], targets: Any) -> dict[int, dict[Any, Any]]:
    """By their numbers, without those that have None for every picture."""
    kinds = {name: target_at(targets, (name,)) for name in rows[0]}
    images = [name for name, kind in kinds.items() if isinstance(kind, Image)]
    # Beside another picture, text under "image" is a file's name.
    images = [name for name in images if not any(isinstance(row[name], str) for row in rows)] or images
    names = [
        name
        for name, kind in kinds.items()
        if name in images
        or (isinstance(kind, Label) and all(row[name] is None for row in rows))  # and not a class's number
        or any(_holds_image(row[name]) for row in rows)
    ]
    return {n: row for n, row in enumerate(rows) if not names or any(row[name] is not None for name in names)}


def columns_of(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def rows_asked_for(dataset: Any, index: Any) -> Sequence[Any] | None:
    """If `dataset[index]` would be a batch of columns."""
    if not any(kind.__module__ == "datasets.arrow_dataset" for kind in type(dataset).__mro__):
        return None
    if isinstance(index, slice):
        return range(len(dataset))[index]
    return index if isinstance(index, list | range) or getattr(index, "ndim", 0) == 1 else None


def _batch_in_hand(frame: FrameType | None) -> _InHand | None:
    given = None
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("datasets."):
            names = frame.f_locals
            if frame.f_code.co_name == "format_batch" and given is None:
                return _InHand(names["batch"]) if "batch" in names else None
            if given is None and (arguments := names.get("fn_args")):
                is_whole = isinstance(arguments[0], Mapping)  # and not some `input_columns`
                given = _InHand(arguments[0] if is_whole else dict(enumerate(arguments)), may_be_arrays=True)
            if (is_batched := names.get("batched", getattr(names.get("self"), "batched", None))) is not None:
                return given if is_batched else None
        frame = frame.f_back
    return None


def _is_image(value: object) -> bool:
    return len(getattr(value, "shape", ())) >= 2 or type(value).__module__.startswith("PIL.")


def _holds_image(value: object) -> bool:
    return any(_is_image(each) for _, each in containers.walk(value))
