"""Pipeline files: JSON that people can read and edit. Only augd's own classes can be named in one."""

import dataclasses
import functools
import json
import math
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput, LimitExceeded
from augd_protocol.limits import MIB, format_size

from ._configuration import PUBLIC, Configuration
from ._forking import preload
from ._formats import FORMAT, migrated
from ._samples.targets import Target
from ._transforms.base import Transform
from ._transforms.parameters import LogUniform, Split

_LARGEST_FILE = 256 * MIB  # room for a Deform field of 128³
_BYTES_PER_NUMBER = 24
_CASELESS_VALUES = ("axes", "border", "interpolation", "units", "fill", "dtype")
_NOT_IN_FILES = ("Lambda", "MatrixTransform", "Target", "Transform")
# What may be named under each setting. Any other holds plain values, or a range.
_HOLDS = {"transforms": "transform", "targets": "target"}
_BASES: dict[str, Any] = {"transform": Transform, "target": Target, "range": Split | LogUniform}


@functools.cache
def _kinds(holds: str) -> dict[str, Any]:
    return {
        name: kind for name, kind in PUBLIC.items() if issubclass(kind, _BASES[holds]) and name not in _NOT_IN_FILES
    }


@functools.cache
def _target_keys() -> list[str]:
    return ["type", *{field.name for kind in _kinds("target").values() for field in dataclasses.fields(kind)}]


def save(pipeline: Configuration, path: str | os.PathLike[str]) -> None:
    settings = {name: _plain(value) for name, value in pipeline._arguments().items()}
    steps = settings.pop("transforms")
    lines = [f'  "{name}": {_text(name, value)}' for name, value in {"format": FORMAT, **settings}.items()]
    text = "{\n" + ",\n".join([*lines, f'  "transforms": {_text("transforms", steps)}']) + "\n}\n"
    _check_size(len(text), "this pipeline as a file")
    Path(path).write_text(text, "utf-8", newline="\n")


def _text(name: str, value: Any) -> str:
    """JSON with each transform and target on a line of its own."""
    if name == "transforms" and value:
        return "[\n" + ",\n".join(f"    {json.dumps(step)}" for step in value) + "\n  ]"
    if name == "targets" and value and isinstance(value, dict) and not isinstance(value.get("type"), str):
        return "{\n" + ",\n".join(f"    {json.dumps(k)}: {json.dumps(v)}" for k, v in value.items()) + "\n  }"
    return json.dumps(value)


def _check_size(size: int, what: str) -> None:
    if size > _LARGEST_FILE:
        raise LimitExceeded(
            f"{what} takes {format_size(size)}, and the limit for a pipeline file is {format_size(_LARGEST_FILE)}: "
            "keep a large Deform field in a file of its own, and add it in Python"
        )


def _plain(value: Any) -> Any:
    if isinstance(value, Configuration):
        name = type(value).__name__
        if not any(_kinds(holds).get(name) is type(value) for holds in _BASES):
            raise InvalidInput(f"{name} is code, which a pipeline file cannot hold: pickle this pipeline instead")
        arguments = value._arguments()
        if "ratios" in arguments:  # by id, and JSON's keys are text
            arguments["ratios"] = {str(id_): ratio for id_, ratio in arguments["ratios"].items()}
        return {"type": name} | {key: _plain(item) for key, item in arguments.items()}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray):
        _check_size(value.size * _BYTES_PER_NUMBER, f"a field of shape {value.shape}")
        return value.tolist()
    if not isinstance(value, str | int | float | None):
        raise InvalidInput(f"JSON cannot hold {value!r}: use string keys, or pickle this pipeline instead")
    return "nan" if value != value else value


def load(path: str | os.PathLike[str]) -> Any:
    name = os.fspath(path)
    _check_size(os.path.getsize(path), name)
    try:
        document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats, parse_float=_number)
        return _pipeline(document)
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"{name}, line {error.lineno}, column {error.colno}: {error.msg}. A pipeline file is JSON, "
            "which has straight double quotes, no comments and no comma after a last item"
        ) from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{name} is not a text file in UTF-8: save it with that encoding") from None
    except RecursionError:
        raise InvalidInput(f"{name} is nested too deeply to be a pipeline") from None
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from None


def _number(text: str) -> float:
    """JSON has one kind of number, so other tools may write a size of 96 as 96.0."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InvalidInput(f"{key!r} is given twice in one object: keep one")
        found[key] = value
    return found


def _pipeline(document: Any) -> Any:
    if not isinstance(document, dict):
        raise InvalidInput('the file must hold one object, with "format", "axes" and "transforms"')
    version = document.pop(_find(document, "format", "the top level", f'add "format": {FORMAT}'))
    if type(version) is not int or version < 1:
        raise InvalidInput(f'{json.dumps(version)} is not a format number: write "format": {FORMAT}')
    if version > FORMAT:
        raise InvalidInput(f"the file's format is {version}, and this release reads {FORMAT}: upgrade augd")
    return _build(PUBLIC["Pipeline"], document, "", version)


def _find(fields: dict[str, Any], name: str, place: str, advice: str) -> str:
    """The one key that is `name` in some letter case."""
    keys = [key for key in fields if key.lower() == name]
    if len(keys) > 1:
        raise InvalidInput(f"{place}: {name!r} is given twice: keep one")
    if not keys:
        typos = _alike(name, fields.keys() - _target_keys(), 0.7)
        hint = f"is {typos[0]!r} a misspelling of it?" if typos else advice
        raise InvalidInput(f"{place}: there is no {name!r}: {hint}")
    return keys[0]


def _value(value: Any, place: str, holds: str, version: int) -> Any:
    if isinstance(value, list):
        return [_value(item, f"{place}[{index}]", holds, version) for index, item in enumerate(value)]
    if isinstance(value, dict) and _is_typed(value, holds):
        return _typed(value, place, holds, version)
    if isinstance(value, dict):
        return {key: _value(item, f"{place}.{key}", holds, version) for key, item in value.items()}
    if holds == "transform" or (holds == "target" and value is not None):
        raise InvalidInput(f"{place}: {json.dumps(value)} is not a {holds}: write an object, {_example(holds)}")
    return value


def _is_typed(fields: dict[str, Any], holds: str) -> bool:
    """A mapping of targets holds no plain values, so a sample's entry may be called "type" too."""
    if holds == "target":
        plain = [key.lower() for key, value in fields.items() if isinstance(value, str | int | float)]
        return any(_alike(key, _target_keys(), 0.7) for key in plain)
    return holds == "transform" or any(key.lower() in ("type", "low", "high") for key in fields)


def _typed(fields: dict[str, Any], place: str, holds: str, version: int) -> Any:
    name = str(fields.pop(_find(fields, "type", place, f"add one, {_example(holds)}")))
    if name.lower() == "lambda":
        raise InvalidInput(f"{place}: a Lambda is code, which a pipeline file cannot hold: add it in Python")
    return _build(_kinds(holds)[_nearest(name, _kinds(holds), holds, place)], fields, place, version)


def _example(holds: str) -> str:
    name = {"transform": "Flip", "target": "Image", "range": "Split"}[holds]
    return f'such as {{"type": "{name}"}}'


def _build(kind: Any, given: dict[str, Any], place: str, version: int) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    where = place or "the top level"
    arguments: dict[str, Any] = {}
    for key, value in given.items():
        name = _nearest(key, fields, f"setting of {kind.__name__}", where)
        if name in arguments:
            raise InvalidInput(f"{where}: {name!r} is given twice: keep one")
        is_data = fields[name].metadata.get("array")
        arguments[name] = value if is_data else _argument(name, value, f"{place}.{name}".lstrip("."), version)
    for name, field in fields.items():
        if field.default is dataclasses.MISSING and name not in arguments:
            raise InvalidInput(f"{where}: {kind.__name__} needs {name!r}")
    try:
        return kind(**migrated(version, kind.__name__, arguments))
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}" if place else str(error)) from None
    except (TypeError, OverflowError) as error:
        raise InvalidInput(f"{where}: {kind.__name__} has a value of the wrong kind ({error})") from None


def _argument(name: str, value: Any, place: str, version: int) -> Any:
    if name in _CASELESS_VALUES and isinstance(value, str):
        word = value.strip().lower()
        return math.nan if word == "nan" else word
    if name == "fill" and isinstance(value, list):
        return [_argument(name, each, place, version) for each in value]
    if name == "ids" and isinstance(value, dict):  # JSON's keys are always text
        return [(int(old) if re.fullmatch(r"-?\d{1,20}", old) else old, new) for old, new in value.items()]
    return _value(value, place, _HOLDS.get(name, "range"), version)


def _nearest(name: str, valid: Collection[str], what: str, place: str) -> str:
    """The valid name that this is, in any letter case. A typo is an error that suggests the nearest."""
    by_lower = {each.lower(): each for each in valid}
    if name.lower() in by_lower:
        return by_lower[name.lower()]
    close = _alike(name.lower(), by_lower, 0.6)
    hint = f"Did you mean {by_lower[close[0]]!r}?" if close else f"There are: {', '.join(sorted(valid))}"
    raise InvalidInput(f"{place}: {name!r} is not a {what}. {hint}")


def _alike(name: str, among: Collection[str], least: float) -> list[str]:
    """The most alike first."""
    preload("difflib")  # on first use, as only reading a file needs it
    import difflib

    return difflib.get_close_matches(name, among, cutoff=least)
