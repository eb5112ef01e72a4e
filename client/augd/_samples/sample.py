"""Walks a nested sample beside its targets, and builds it again with new entries."""

import copy
import dataclasses
import sys
from collections.abc import Hashable, Iterator, Mapping, MutableMapping
from typing import Any

from augd_protocol.errors import InvalidInput

from . import arrays, vision
from .entries import Coordinates, Gridded, Path, describe, is_named
from .targets import Boxes, Image, Keep, Label, Points, Target, Vectors

_IMAGE, _LABEL = Image(), Label()
BY_KEY: dict[Hashable, Target] = {"image": _IMAGE, "label": _LABEL, "mask": _LABEL, "seg": _LABEL}
_PLAIN = (str, bytes, int, float, type(None))


def declared(targets: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(targets, Mapping | tuple | list):
        for key, target in targets.items() if isinstance(targets, Mapping) else enumerate(targets):
            yield from declared(target, (*path, key))
    else:
        yield path, targets


def check_targets(targets: Any) -> None:
    for path, target in declared(targets):
        if target is not None and not isinstance(target, Target):
            raise InvalidInput(
                f"the target for {describe(path)} is {target!r}: write augd.Image(), Label(), Points(), Boxes(), "
                "Vectors() or Keep(), with the brackets"
            )


class Sample:
    """A user's sample, with the entries that a pipeline moves picked out."""

    def __init__(self, value: Any, targets: Any, axes: str, *, extra_channels: bool = False) -> None:
        self.value = value
        self.gridded: list[Gridded] = []
        self.coordinates: list[Coordinates] = []
        self._axes = axes
        self._extra_channels = extra_channels
        self._has_vision = vision.MODULE in sys.modules
        self._restores: dict[Path, vision.Restore] = {}
        if targets is None and arrays.rank(value) and not (self._has_vision and vision.target_of(value)):
            targets = _IMAGE
        self._walk(value, targets, None, ())
        if not self.gridded and not self.coordinates:
            raise InvalidInput(
                f"the sample, a {type(value).__name__}, holds nothing to augment: pass an array, "
                "a mapping with the key 'image', or say in `targets` what its entries are"
            )
        for entry in self.gridded[1:]:
            first = self.gridded[0]
            if entry.shape != first.shape:
                raise InvalidInput(
                    f"{first.name} has spatial shape {first.shape} but {entry.name} has {entry.shape}, reading "
                    f"their axes as {first.axes!r} and {entry.axes!r}: targets must share one grid"
                )
        if self.coordinates and self.gridded:
            self.require_canvas(self.gridded[0].shape)

    def require_canvas(self, grid: tuple[int, ...]) -> None:
        for entry in self.coordinates:
            if entry.canvas not in (None, grid):
                raise InvalidInput(
                    f"{entry.name} lies on a canvas of {entry.canvas}, but the grid is {grid}: correct its canvas_size"
                )

    def named(self, name: Hashable) -> list[Gridded | Coordinates]:
        entries: list[Gridded | Coordinates] = [*self.gridded, *self.coordinates]
        return [entry for entry in entries if is_named(entry.path, name)]

    def one_named(self, name: Hashable, wanted_for: str) -> Gridded | Coordinates:
        found = self.named(name)
        if len(found) != 1:
            held = ", ".join(entry.name for entry in self.named(()))
            raise InvalidInput(f"{wanted_for}={name!r} must name one entry, and names {len(found)} of: {held}")
        return found[0]

    def rebuild(self, replacements: dict[Path, Any]) -> Any:
        if self._restores:
            replacements = replacements | {path: back(replacements[path]) for path, back in self._restores.items()}
        touched = {path[:depth] for path in replacements for depth in range(len(path))}
        return _rebuild(self.value, (), replacements, touched)

    def _walk(self, value: Any, target: Any, implied: Target | None, path: Path) -> None:
        """`target` is what the user declared here, and `implied` what a key such as "label" suggests."""
        if isinstance(target, Keep) or value is None:
            return
        if isinstance(value, Mapping):
            self._walk_mapping(value, target, implied, path)
        elif self._has_vision and vision.target_of(value):
            self._add_typed(path, *vision.open_typed(path, target, value, self._axes))
        elif isinstance(target, Points | Boxes) and not _holds_tables(value):
            self.coordinates.append(Coordinates(path, target, value, self._axes))
        elif isinstance(value, tuple | list):
            self._walk_sequence(value, target, implied, path)
        elif target is not None or arrays.rank(value) >= 2:
            self._add_array(value, implied if target is None else target, path)
        elif not isinstance(value, _PLAIN) and dataclasses.is_dataclass(value):
            fields = dataclasses.fields(value)
            if any(arrays.rank(getattr(value, field.name, None)) >= 2 for field in fields):
                raise InvalidInput(f"{describe(path)} is a dataclass that holds arrays: pass a dict, or declare Keep()")

    def _walk_mapping(self, value: Mapping[Any, Any], target: Any, implied: Target | None, path: Path) -> None:
        if isinstance(target, tuple):
            raise InvalidInput(f"{describe(path)} is a mapping, but its targets are a sequence: give them one form")
        for key, item in value.items():
            declared = target.get(key) if isinstance(target, Mapping) else target
            self._walk(item, declared, BY_KEY.get(key, implied), (*path, key))

    def _walk_sequence(self, value: Any, target: Any, implied: Target | None, path: Path) -> None:
        if isinstance(target, Mapping):
            if not hasattr(value, "_fields"):
                raise InvalidInput(f"{describe(path)} is a sequence, but its targets are a mapping: give them one form")
            target = tuple(target.get(name) for name in value._fields)
        if isinstance(target, tuple) and len(target) != len(value):
            raise InvalidInput(f"{describe(path)} has {len(value)} entries, but there are {len(target)} targets for it")
        if implied is not None and target is None and value and isinstance(value[0], list | tuple):
            target = implied  # rows of pixels in nested lists are refused, not passed through
        for index, item in enumerate(value):
            self._walk(item, target[index] if isinstance(target, tuple) else target, implied, (*path, index))

    def _add_typed(self, path: Path, entry: Gridded | Coordinates, restore: vision.Restore | None) -> None:
        if isinstance(entry, Gridded):
            self.gridded.append(entry)
        else:
            self.coordinates.append(entry)
        if restore is not None:
            self._restores[path] = restore

    def _add_array(self, value: Any, target: Any, path: Path) -> None:
        if self._has_vision:
            if target is None and path == (0,) and vision.starts_with_image(self.value):
                target = _IMAGE
            if arrays.is_picture(value) and vision.takes_picture(target, self._axes) and self._is_torchvisions():
                self._add_typed(path, *vision.open_picture(path, target, value))
                return
        if target is None:
            raise InvalidInput(
                f"{describe(path)} is an array or picture that `targets` does not declare, and it would stop lining "
                "up with the rest: declare it as augd.Image(), Label(), Points(), Boxes(), Vectors() or Keep()"
            )
        if not isinstance(target, Image | Label | Vectors):
            raise InvalidInput(f"{describe(path)} is a single value, but its targets are nested: give them one form")
        if not arrays.rank(value):
            raise InvalidInput(
                f"{describe(path)} is a {type(value).__name__}, but {target!r} needs an array: "
                "pass one, or declare the entry as Keep()"
            )
        self.gridded.append(Gridded(path, target, value, self._axes, self._extra_channels))

    def _is_torchvisions(self) -> bool:
        return vision.starts_with_image(self.value) or vision.holds_typed(self.value)


def _holds_tables(value: Any) -> bool:
    return isinstance(value, tuple | list) and bool(value) and arrays.rank(value[0]) == 2


def _rebuild(value: Any, path: Path, replacements: dict[Path, Any], touched: set[Path]) -> Any:
    if path in replacements:
        return replacements[path]
    if path not in touched:
        return value
    if isinstance(value, Mapping):
        items = {key: _rebuild(item, (*path, key), replacements, touched) for key, item in value.items()}
        if type(value) is dict or not isinstance(value, MutableMapping):
            return items
        # A shallow copy of any other mapping may share its store with the input, which must not change.
        if not (isinstance(value, dict) or hasattr(value, "__copy__")):
            return items
        same_kind = copy.copy(value)
        for key, item in items.items():
            same_kind[key] = item
        return same_kind
    rebuilt = [_rebuild(item, (*path, index), replacements, touched) for index, item in enumerate(value)]
    return type(value)(*rebuilt) if hasattr(value, "_fields") else type(value)(rebuilt)
