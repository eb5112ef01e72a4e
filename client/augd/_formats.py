"""The format number of pipeline files and pickles, and what each older format left unsaid."""

from typing import Any

FORMAT = 2
# Stored objects leave out the arguments that have their default. These had another, up to that format.
_OLD_DEFAULTS: dict[int, dict[str, dict[str, Any]]] = {
    1: {"Resize": {"antialias": False}, "Resample": {"antialias": False}},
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
