"""The pickled form of pipelines and draws: public names and plain data, under a format number.

Users' pickles name this module and its `restore_` functions, so those never move. A change to what is stored
raises FORMAT and migrates the older form, here or in `_formats`. Nothing else in the client imports this module: pickle
finds it through copyreg.
"""

import copyreg
import dataclasses
import pickle
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from augd_protocol.errors import InvalidInput

from ._configuration import PUBLIC, Configuration, FrozenDict, freeze, thaw
from ._draw import Draw
from ._drawing.builder import Grid
from ._drawing.data import DrawData
from ._drawing.steps import FramesStep, IntensityStep, LambdaStep, RelabelStep
from ._formats import FORMAT, migrated, migrated_effect
from ._geometry.links import Dense, DenseField, Linear, Spline
from ._geometry.planes import Planes
from ._geometry.run import Run
from ._transforms import erasing, noise, normalizing, random_crop, rotation, scaling, values
from ._transforms import preset as preset  # stored draws may have its effects
from ._transforms.control import Lambda
from ._warning import silenced

_PARTS: dict[str, Any] = {
    "frame": Grid,
    "run": Run,
    "linear": Linear,
    "spline": Spline,
    "dense": Dense,
    "planes": Planes,
    "adjustment": IntensityStep,
    "replacement": RelabelStep,
    "call": LambdaStep,
    "frames": FramesStep,
}
_TAGS = {kind: tag for tag, kind in _PARTS.items()}
# Names in users' pickles that are no longer where those look, and what now stands for each.
_MOVED: dict[str, dict[str, Any]] = {
    "augd._transforms.tone": {name: getattr(values, name) for name in ("Brightness", "Contrast", "Gamma")}
    | {"Normalize": normalizing.Normalize, "Window": scaling.Window},
    "augd._transforms.values": {"Normalize": normalizing.Normalize, "Window": scaling.Window},
    "augd._transforms.scaling": {"Normalize": normalizing.Normalize},
    "augd._transforms.degradation": {"Cutout": erasing.Cutout, "DropPlanes": erasing.DropPlanes}
    | {"Noise": noise.Noise, "ShotNoise": noise.ShotNoise},
    "augd._transforms.matrices": {"Rotate": rotation.Rotate},
    "augd._transforms.crops": {"RandomCrop": random_crop.RandomCrop},
    "augd._warnings": {"SourceLine": lambda *_: None},  # the line that built a dataset, which nothing reads
}


def register(public: Iterable[object]) -> None:
    """Takes all that `augd` exports, and makes its pipelines, transforms, targets and draws pickle as they do here."""
    for kind in public:
        if isinstance(kind, type) and issubclass(kind, Configuration):
            PUBLIC[kind.__name__] = kind
            copyreg.pickle(kind, _reduce_configuration)
    copyreg.pickle(FrozenDict, _reduce_mapping)
    copyreg.pickle(Draw, _reduce_draw)
    for module, names in _MOVED.items():
        vars(sys.modules.setdefault(module, ModuleType(module))).update(names)


class ByValue:
    """Pickles a function with cloudpickle, so that a lambda reaches a spawned worker. It unpickles as itself."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.function),)


def restore_configuration(version: int, name: str, arguments: dict[str, Any]) -> Any:
    _check(version)
    if name not in PUBLIC:
        raise InvalidInput(f"this pickle holds a {name}, which this release does not have: upgrade augd")
    with silenced():  # it warned when it was built, and each spawned worker would do so again
        return PUBLIC[name](**migrated(version, name, arguments))


def migrate_dataset(attributes: dict[str, Any]) -> dict[str, Any]:
    """Of a dataset's wrapper, which stores every argument. One from before `keyed` existed was keyed."""
    return {"_keyed": True, "_views": None, "_overlap": 0, "_after": None} | attributes


def restore_mapping(items: dict[Any, Any]) -> FrozenDict:
    return FrozenDict(items)


def restore_draw(version: int, stored: dict[str, Any]) -> Draw:
    _check(version)
    fields = stored | {name: _restore(stored[name]) for name in ("source", "output")}
    fields |= {"steps": list(map(_restore, stored["steps"])), "targets": freeze(stored["targets"])}
    # The two kinds of Rician noise differ only in what they make of an earlier step's values.
    for step in [each for each in fields["steps"] if isinstance(each, IntensityStep | LambdaStep)][1:]:
        if isinstance(step, IntensityStep):
            step.kind = migrated_effect(version, step.kind)
    fields["intensity_only"] = fields.pop("floated")
    return Draw(DrawData(**fields))


def _reduce_configuration(configuration: Configuration) -> tuple[Any, ...]:
    arguments = configuration._arguments()
    if isinstance(configuration, Lambda):
        arguments["function"] = ByValue(configuration.function)
    return restore_configuration, (FORMAT, type(configuration).__name__, arguments)


def _reduce_mapping(mapping: FrozenDict) -> tuple[Any, ...]:
    return restore_mapping, (dict(mapping),)


def _reduce_draw(draw: Draw) -> tuple[Any, ...]:
    data = draw._data
    stored = _fields(data) | {"source": _store(data.source), "output": _store(data.output)}
    stored |= {"steps": list(map(_store, data.steps)), "targets": thaw(data.targets)}
    stored["floated"] = stored.pop("intensity_only")
    return restore_draw, (FORMAT, stored)


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def _store(part: Any) -> tuple[str, dict[str, Any]]:
    fields = _fields(part)
    if isinstance(part, Run):
        fields["backward"] = list(map(_store, part.backward))
        # These are of inverses and of adapters, whose draws are never stored.
        del fields["live"], fields["averaged"], fields["content"]
    elif isinstance(part, Planes):
        del fields["uncut"]  # of inverses and transfers
    elif isinstance(part, Dense):
        fields["field"] = part.field.values
    elif isinstance(part, LambdaStep):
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
