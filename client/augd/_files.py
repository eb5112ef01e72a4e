"""Pipeline files: JSON that people can read and edit. Only augd's own classes can be named in one."""

import dataclasses
import difflib
import json
import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import augd
from augd_protocol.errors import InvalidInput, LimitExceeded
from augd_protocol.limits import MIB, format_size

from ._configuration import Configuration
from ._pipeline import Pipeline

FORMAT = 1

_LARGEST_FILE = 256 * MIB  # room for a Deform field of 128³
_CASELESS_VALUES = ("border", "interpolation", "units", "fill", "dtype")
_NOT_IN_FILES = ("Lambda", "MatrixTransform", "Pipeline", "Target", "Transform")
_CLASSES: dict[str, Any] = {
    name: kind
    for name in augd.__all__
    if isinstance(kind := getattr(augd, name), type) and issubclass(kind, Configuration) and name not in _NOT_IN_FILES
}


def save(pipeline: Pipeline, path: str | os.PathLike[str]) -> None:
    settings = {name: _plain(value) for name, value in pipeline._arguments().items()}
    steps = ",\n".join(f"    {json.dumps(step)}" for step in settings.pop("transforms"))
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in {"format": FORMAT, **settings}.items()]
    Path(path).write_text("{\n" + ",\n".join([*lines, f'  "transforms": [\n{steps}\n  ]']) + "\n}\n", "utf-8")


def _plain(value: Any) -> Any:
    if isinstance(value, Configuration):
        name = type(value).__name__
        if _CLASSES.get(name) is not type(value):
            raise InvalidInput(f"{name} is code, which a pipeline file never holds: pickle this pipeline instead")
        return {"type": name} | {key: _plain(item) for key, item in value._arguments().items()}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray):
        return value.tolist()
    if not isinstance(value, str | int | float | None):
        raise InvalidInput(f"JSON cannot hold {value!r}: use string keys, or pickle this pipeline instead")
    return "nan" if value != value else value


def load(path: str | os.PathLike[str]) -> Pipeline:
    name = os.fspath(path)
    if os.path.getsize(path) > _LARGEST_FILE:
        raise LimitExceeded(f"{name} is over {format_size(_LARGEST_FILE)}, the most for a pipeline file")
    try:
        document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
        return _pipeline(document)
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"{name}, line {error.lineno}, column {error.colno}: {error.msg}. A pipeline file is JSON, "
            "which has straight double quotes, no comments and no comma after a last item"
        ) from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{name} is not a text file in UTF-8: save it as that") from None
    except RecursionError:
        raise InvalidInput(f"{name} is nested too deeply to be a pipeline") from None
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InvalidInput(f"{key!r} is given twice in one object: keep one")
        found[key] = value
    return found


def _pipeline(document: Any) -> Pipeline:
    if not isinstance(document, dict):
        raise InvalidInput('the file must hold one object, with "format", "axes" and "transforms"')
    version = _pop(document, "format")
    if version is None:
        raise InvalidInput(f'there is no format number: add "format": {FORMAT}')
    if version != FORMAT or isinstance(version, bool):
        raise InvalidInput(f"the file's format is {version!r}, and this release reads {FORMAT}: upgrade augd")
    pipeline: Pipeline = _build(Pipeline, document, "")
    return pipeline


def _pop(fields: dict[str, Any], name: str) -> Any:
    """Takes out a key in any letter case, unless it names a sample's entry and so holds a target."""
    key = next((key for key in fields if key.lower() == name and not isinstance(fields[key], dict | list)), None)
    return None if key is None else fields.pop(key)


def _value(value: Any, place: str, must_be_typed: bool = False) -> Any:
    if isinstance(value, list):
        return [_value(item, f"{place}[{index}]", must_be_typed) for index, item in enumerate(value)]
    name = _pop(value, "type") if isinstance(value, dict) else None
    if name is not None:
        if str(name).lower() == "lambda":
            raise InvalidInput(f"{place}: a Lambda is code, which a pipeline file never holds: add it in Python")
        return _build(_CLASSES[_nearest(str(name), _CLASSES, "type", place)], value, place)
    if must_be_typed:
        raise InvalidInput(f'{place}: a transform is an object with a "type", such as {{"type": "Flip"}}')
    return {key: _value(item, f"{place}.{key}") for key, item in value.items()} if isinstance(value, dict) else value


def _build(kind: Any, given: dict[str, Any], place: str) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    where = place or "the top level"
    arguments: dict[str, Any] = {}
    for key, value in given.items():
        name = _nearest(key, fields, f"setting of {kind.__name__}", where)
        if name in arguments:
            raise InvalidInput(f"{where}: {name!r} is given twice: keep one")
        if name in _CASELESS_VALUES and isinstance(value, str):
            value = math.nan if value.lower() == "nan" else value.lower()
        is_data = fields[name].metadata.get("array")
        arguments[name] = value if is_data else _value(value, f"{place}.{name}".lstrip("."), name == "transforms")
    for name, field in fields.items():
        if field.default is dataclasses.MISSING and name not in arguments:
            raise InvalidInput(f"{where}: {kind.__name__} needs {name!r}")
    try:
        return kind(**arguments)
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}" if place else str(error)) from None


def _nearest(name: str, valid: Collection[str], what: str, place: str) -> str:
    """The valid name that this is, in any letter case. A typo is an error that suggests the nearest."""
    by_lower = {each.lower(): each for each in valid}
    if name.lower() in by_lower:
        return by_lower[name.lower()]
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f"Did you mean {by_lower[close[0]]!r}?" if close else f"There are: {', '.join(sorted(valid))}"
    raise InvalidInput(f"{place}: {name!r} is not a {what}. {hint}")
