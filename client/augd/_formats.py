"""The format number of pipeline files and pickles, and what each older format left unsaid."""

import dataclasses
from typing import Any

FORMAT = 2
# Stored objects leave out the arguments that have their default. These had another, up to that format.
_OLD_DEFAULTS: dict[int, dict[str, dict[str, Any]]] = {
    1: {"Resize": {"antialias": False}, "Resample": {"antialias": False}},
}
# The arguments that classes have gained since format 1.
_NEW_FIELDS = {
    "PerPlane": ("per", "p_channel"),
    "RandomCrop": ("min_share",),
    "LowResolution": ("average",),
    "Points": ("swap",),
    "Boxes": ("shape", "clip"),
}
# Stored draws name their effects. These meant what now has another name, up to that format.
_OLD_EFFECTS = {1: {"rician": "folding_rician"}}


def migrated_effect(version: int, kind: str) -> str:
    for last, kinds in _OLD_EFFECTS.items():
        if version <= last:
            kind = kinds.get(kind, kind)
    return kind


def migrated(version: int, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that mean today what these meant to the class of that name in that format."""
    for last, defaults in _OLD_DEFAULTS.items():
        if version <= last:
            arguments = defaults.get(name, {}) | arguments
    return arguments


def migrated_slots(kind: Any, values: list[Any]) -> list[Any]:
    """A user's subclass with `slots=True` pickles as its fields' values alone, in their order."""
    fields = dataclasses.fields(kind)
    if len(values) == len(fields):
        return values
    new = {name for base in kind.__mro__ for name in _NEW_FIELDS.get(base.__name__, ())}
    stored = iter(values)
    return [field.default if field.name in new else next(stored) for field in fields]
