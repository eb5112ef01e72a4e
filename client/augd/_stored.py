"""The pickled form of pipelines and draws: public names and plain data, under a format number.

Users' pickles name this module and its `restore_` functions, so those never move. A change to what is stored
raises FORMAT and migrates the older form here.
"""

import dataclasses
import pickle
from typing import Any

import augd
from augd_protocol.errors import InvalidInput

from ._configuration import FrozenDict, freeze, thaw
from ._draft import Frame
from ._draw import Draw
from ._geometry.links import Dense, DenseField, Linear, Spline
from ._geometry.run import Run
from ._record import Record
from ._steps import Adjustment, Call, Replacement
from ._warnings import silenced

FORMAT = 1

_PARTS: dict[str, Any] = {
    "frame": Frame,
    "run": Run,
    "linear": Linear,
    "spline": Spline,
    "dense": Dense,
    "adjustment": Adjustment,
    "replacement": Replacement,
    "call": Call,
}
_TAGS = {kind: tag for tag, kind in _PARTS.items()}


class ByValue:
    """Pickles a function with cloudpickle, so that a lambda reaches a spawned worker. It unpickles as itself."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self._function),)


def restore_configuration(version: int, name: str, arguments: dict[str, Any]) -> Any:
    _check(version)
    with silenced():  # it warned when it was built, and each spawned worker would do so again
        return getattr(augd, name)(**arguments)


def restore_mapping(items: dict[Any, Any]) -> FrozenDict:
    return FrozenDict(items)


def restore_draw(version: int, stored: dict[str, Any]) -> Draw:
    _check(version)
    parts = {name: _restore(stored[name]) for name in ("source", "output")}
    parts |= {"steps": list(map(_restore, stored["steps"])), "targets": freeze(stored["targets"])}
    return Draw(Record(**(stored | parts)))


def store_record(record: Record) -> dict[str, Any]:
    parts = {"source": _store(record.source), "output": _store(record.output)}
    return _fields(record) | parts | {"steps": list(map(_store, record.steps)), "targets": thaw(record.targets)}


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def _store(part: Any) -> tuple[str, dict[str, Any]]:
    fields = _fields(part)
    if isinstance(part, Run):
        fields["backward"] = list(map(_store, part.backward))
        del fields["live"]  # only an inverse has one, and those are never stored
    elif isinstance(part, Dense):
        fields["field"] = part.field.values
    elif isinstance(part, Call):
        fields["function"] = ByValue(part.function)
    return _TAGS[type(part)], fields


def _restore(stored: tuple[str, dict[str, Any]]) -> Any:
    tag, fields = stored
    if tag == "run":
        fields = fields | {"backward": list(map(_restore, fields["backward"]))}
    elif tag == "dense":
        fields = fields | {"field": DenseField(fields["field"])}
    return _PARTS[tag](**fields)


def _check(version: int) -> None:
    if version > FORMAT:
        raise InvalidInput(
            f"this was pickled in augd's format {version}, and this release reads {FORMAT}: upgrade augd"
        )
