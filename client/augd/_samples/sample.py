"""Walks a nested sample beside its targets, and builds it again with new entries."""

import copy
import dataclasses
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._configuration import FrozenDict, freeze
from .._geometry.box import Floats
from .._geometry.zoom import Zoom
from . import arrays, containers, dtypes, left_behind, vision
from .carried_geometry import Geometry, read_geometry
from .entries import ArrayEntry, CoordinateEntry, Path, describe, is_named
from .left_behind import PLAIN, LeftBehind
from .locations import Locations
from .targets import Boxes, Image, Keep, Label, Points, Scores, Target, Vectors

_ON_GRID = (Image, Label, Vectors)
_SWAPPED = (Label, Scores)
_MAPPINGS = (dict, Mapping)  # asking the abstract class takes ten times as long
_IMAGE, _LABEL = Image(), Label()
Pairs = Sequence[tuple[int, int]]
BY_KEY: dict[Hashable, Target] = {"image": _IMAGE, "label": _LABEL, "mask": _LABEL, "seg": _LABEL}


def declared(targets: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(targets, Mapping | tuple | list):
        for key, target in targets.items() if isinstance(targets, Mapping) else enumerate(targets):
            yield from declared(target, (*path, key))
    else:
        yield path, targets


def zooms_in(targets: Any, spatial: str) -> list[Zoom]:
    """Each once, and without a zoom of 1."""
    zooms = (target and target._zoom_on(spatial) for _, target in declared(targets))
    return list(dict.fromkeys(filter(None, zooms)))


def target_at(targets: Any, path: Path) -> Target | None:
    """What the targets declare for an entry, or else what its keys imply."""
    for key in path:
        if isinstance(targets, Mapping):
            targets = targets.get(key)
        elif isinstance(targets, tuple):
            targets = dict(enumerate(targets)).get(key)  # type: ignore[call-overload]
    return targets if isinstance(targets, Target) else next(filter(None, map(BY_KEY.get, path[::-1])), None)


def by_position(targets: Any, value: Any) -> Any:
    """With those for a named tuple's fields in a tuple, since its entries' paths are indices."""
    if not isinstance(targets, Mapping | tuple):
        return targets
    items = containers.items_of(value) or {}
    if isinstance(targets, tuple):
        return tuple(by_position(target, items.get(index)) for index, target in enumerate(targets))
    if isinstance(value, tuple) and targets.keys() <= set(fields := getattr(value, "_fields", ())) and fields:
        return tuple(by_position(targets.get(name), item) for name, item in zip(fields, value))
    return FrozenDict({key: by_position(target, items.get(key)) for key, target in targets.items()})


def holds_ids(value: Any) -> bool:
    """Whether a single array has a dtype that is used for ids, and that no camera or scanner writes."""
    is_table = vision.MODULE in sys.modules and isinstance(vision.target_of(value), Points | Boxes)
    if is_table or isinstance(value, dict):  # whose attributes may be its items
        return False
    dtype = getattr(value, "dtype", None)
    name = dtypes.name_of(dtype) if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    return name in ("int64", "uint64", "uint32")


def parse_targets(targets: Any) -> Any:
    """The targets as frozen mappings and tuples."""
    targets = _as_mappings(targets)
    for path, target in declared(targets):
        if target is not None and not isinstance(target, Target):
            raise InvalidInput(
                f"the target for {describe(path)} is {target!r}: write augd.Image(), Label(), Points(), Boxes(), "
                "Vectors() or Keep(), with the parentheses"
            )
    return targets


def without_borders(targets: Any) -> Any:
    """Parsed targets, with no entry's own border."""
    if isinstance(targets, dict):
        return FrozenDict({key: without_borders(item) for key, item in targets.items()})
    if isinstance(targets, tuple):
        return tuple(map(without_borders, targets))
    return (
        dataclasses.replace(targets, border=None) if isinstance(targets, Image | Label) and targets.border else targets
    )


def _as_mappings(targets: Any) -> Any:
    targets = freeze(targets)
    if containers.is_dataclass(targets):
        # The sample's own class may serve, with its other fields left at their defaults.
        defaults = {field.name: field.default for field in dataclasses.fields(targets)}
        targets = {
            name: item
            for name, default in defaults.items()
            if isinstance(item := getattr(targets, name, None), Target) or item is not default
        }
    if isinstance(targets, Mapping):
        return FrozenDict({key: _as_mappings(item) for key, item in targets.items()})
    return tuple(map(_as_mappings, targets)) if isinstance(targets, tuple) else targets


class Sample:
    """A user's sample, with the entries that a pipeline moves picked out."""

    geometry: Geometry | None = None
    blanks: tuple[Hashable, ...] = ()  # the keys of images that it lacked, and that a step must make
    form: Hashable = None  # if it was read from a pattern
    has_scores = False
    may_be_one_hot = False  # whether a label would have to be moved as its ids

    def __init__(
        self,
        value: Any,
        targets: Any,
        axes: str,
        *,
        extra_channels: bool = False,
        affines: Mapping[Path, Floats] | None = None,
    ) -> None:
        """`affines` are those of arrays that an adapter has taken out of their holders."""
        self.value = value
        self.arrays: list[ArrayEntry] = []
        self.coordinates: list[CoordinateEntry] = []
        self.left_behind: list[LeftBehind] = []
        self.swaps: dict[Path, Pairs] = {}  # the ids, channels or landmarks that trade places in a mirror
        self.per_frame: dict[Path, tuple[Image | Label, Any]] = {}  # entries with a T axis and no spatial one
        self.guides: dict[Path, Any] = {}  # Locations and kept entries, which a crop may consult
        self.axes = axes
        self._targets = targets
        self._extra_channels = extra_channels
        self._has_vision = vision.MODULE in sys.modules
        self._restores: dict[Path, vision.Restore] = {}
        self._open_dataclasses: list[int] = []
        self._in_metadata = False
        if targets is None and arrays.rank(value) and not (self._has_vision and vision.target_of(value)):
            targets = _IMAGE
        self._walk(value, targets, None, ())
        for path, guide in self.guides.items():
            if isinstance(guide, Locations):
                self.value = containers.without(self.value, path)
        if not self.arrays and not self.coordinates:
            raise InvalidInput(
                f"the sample, a {type(value).__name__}, holds nothing to augment: pass an array, "
                "a mapping with the key 'image', or say in `targets` what its entries are"
            )
        may_carry_geometry = False
        for entry in self.arrays:
            first = self.arrays[0]
            if entry.grid != first.grid:
                raise InvalidInput(
                    f"{first.name} has spatial shape {first.shape_in_words} but {entry.name} has "
                    f"{entry.shape_in_words}, reading their axes as {first.axes!r} and {entry.axes!r}: all entries "
                    "must share one grid. Resample one of them, or give its target a `zoom`"
                )
            if affines:
                entry.affine, may_carry_geometry = affines.get(entry.path), True
            kind = type(entry.source)
            may_carry_geometry |= kind not in arrays.PLAIN_KINDS and kind.__module__ != "torch"
        if may_carry_geometry:
            self.geometry = read_geometry(self.arrays)
        if self.coordinates and self.arrays:
            self.require_canvas(self.arrays[0].grid)

    def like(self, value: Any) -> "Sample":
        """Another value, read in the same way. Any further arrays come last."""
        other = Sample(value, self._targets, self.axes, extra_channels=self._extra_channels)
        other.guides, other.geometry, other.swaps = self.guides, self.geometry, self.swaps
        other.may_be_one_hot, other.has_scores = self.may_be_one_hot, self.has_scores
        for new, old in zip(other.arrays, self.arrays):
            new.came_as, new.has_lost_fill = old.came_as, old.has_lost_fill
        return other

    def without_values(self, form: Hashable) -> "Sample | None":
        """A pattern for `with_values`, or None if more than its arrays was taken from it."""
        if self.coordinates or self.per_frame or self.guides or self.left_behind or self.blanks or self._restores:
            return None
        blank = copy.copy(self)
        blank.value, blank.form, blank.arrays = None, form, [entry.without_values() for entry in self.arrays]
        return blank

    def with_values(self, value: Any) -> "Sample":
        """For a value of the same `form_of`."""
        sample = object.__new__(Sample)
        sample.__dict__ = self.__dict__.copy()
        sample.value, sample.arrays, sample.swaps = value, [], self.swaps.copy()
        for entry in self.arrays:
            sample.arrays.append(entry.with_values(value[entry.path[0]] if entry.path else value))
        return sample

    def made_of(self, value: Any) -> "Sample":
        """What a Lambda returns, which may hold other entries."""
        return Sample(value, self._targets, self.axes, extra_channels=self._extra_channels)

    def require_canvas(self, grid: tuple[int, ...]) -> None:
        for entry in self.coordinates:
            if entry.canvas not in (None, grid):
                raise InvalidInput(
                    f"{entry.name} has a canvas of {entry.canvas}, but the image's spatial shape is {grid}: correct "
                    "its canvas_size"
                )

    def named(self, name: Hashable) -> list[ArrayEntry | CoordinateEntry]:
        entries: list[ArrayEntry | CoordinateEntry] = [*self.arrays, *self.coordinates]
        return [entry for entry in entries if is_named(entry.path, name)]

    def one_named(self, name: Hashable, wanted_for: str) -> ArrayEntry | CoordinateEntry:
        found = self.named(name)
        if len(found) != 1:
            held = ", ".join(entry.name for entry in self.named(()))
            raise InvalidInput(
                f"{wanted_for}={name!r} must name exactly one entry, but it names {len(found)}. The entries are: {held}"
            )
        return found[0]

    def rebuild(self, replacements: dict[Path, Any]) -> Any:
        if self._restores:
            replacements = replacements | {path: back(replacements[path]) for path, back in self._restores.items()}
        if type(self.value) is dict and replacements:
            rebuilt = self.value.copy()
            for path, item in replacements.items():
                if len(path) != 1:
                    break
                rebuilt[path[0]] = item
            else:
                return rebuilt
        return containers.rebuild(self.value, replacements)

    def _walk(self, value: Any, target: Any, implied: Target | None, path: Path) -> None:
        """`target` is what the user declared here, and `implied` what a key such as "label" suggests."""
        on_grid = implied if target is None else target
        if (
            target is not None
            and getattr(target, "_is_per_frame", False)
            and not (value is None or isinstance(value, _MAPPINGS))
        ):
            self.per_frame[path] = target, value
        elif type(value) in arrays.PLAIN_KINDS and value.ndim >= 2 and isinstance(on_grid, _ON_GRID):
            self._add_entry(ArrayEntry(path, on_grid, value, self.axes, self._extra_channels))
        elif isinstance(target, Keep) or isinstance(value, Locations):
            self.guides[path] = value
        elif value is None or (target is None and isinstance(value, PLAIN)):
            return
        elif isinstance(value, _MAPPINGS):
            self._walk_mapping(value, target, implied, path)
        elif self._has_vision and vision.target_of(value):
            is_mask = isinstance(implied, Label) and vision.holds_integers_as_image(value)
            self._add_typed(path, *vision.open_typed(path, on_grid if is_mask else target, value, self.axes))
        elif isinstance(target, Points | Boxes) and not _holds_tables(value):
            self._add_table(CoordinateEntry(path, target, value, self.axes))
        elif isinstance(value, tuple | list):
            self._walk_sequence(value, target, implied, path)
        elif arrays.rank(value) >= 2:
            self._add_array(value, on_grid, path)
        elif containers.is_dataclass(value):
            self._walk_dataclass(value, target, implied, path)
        elif containers.is_listlike(value) and (target is not None or (implied and _holds_arrays(value))):
            self._walk_sequence(value, target, implied, path)
        elif target is not None:
            self._add_array(value, target, path)
        elif unmoved := left_behind.in_object(value, path, implied is not None):
            self.left_behind.append(unmoved)

    def _walk_mapping(self, value: Mapping[Any, Any], target: Any, implied: Target | None, path: Path) -> None:
        if isinstance(target, tuple):
            raise InvalidInput(f"{describe(path)} is a mapping, but its targets are a sequence: write them as a dict")
        is_by_key = target is not None and isinstance(target, _MAPPINGS)
        if is_by_key and not all(map(value.__contains__, target)):
            left_behind.refuse_misspelt(target, value, path)
        for key, item in value.items():
            self._walk(item, target.get(key) if is_by_key else target, BY_KEY.get(key, implied), (*path, key))

    def _walk_dataclass(self, value: Any, target: Any, implied: Target | None, path: Path) -> None:
        if id(value) in self._open_dataclasses:  # a field that points back at what holds it
            return
        fields = containers.fields_of(value)
        if isinstance(target, tuple):
            raise InvalidInput(
                f"{describe(path)} is a dataclass, but its targets are a sequence: write them as a dict keyed by its "
                "fields"
            )
        was_in_metadata = self._in_metadata
        # An undeclared dataclass with no array of its own is often a record about the sample. It may pass through.
        self._in_metadata |= bool(path) and target is None and not _holds_arrays(fields.values())
        self._open_dataclasses.append(id(value))
        self._walk_mapping(fields, target, implied, path)
        self._open_dataclasses.pop()
        self._in_metadata = was_in_metadata
        beside = left_behind.beside_fields(value, fields, path)
        self.left_behind += [each for each in beside if not (isinstance(target, Mapping) and each.path[-1] in target)]

    def _walk_sequence(self, value: Any, target: Any, implied: Target | None, path: Path) -> None:
        if isinstance(target, Mapping):
            if not hasattr(value, "_fields"):
                raise InvalidInput(
                    f"{describe(path)} is a sequence, but its targets are a mapping: write them as a tuple"
                )
            left_behind.refuse_misspelt(target, dict(zip(value._fields, value)), path)
            target = tuple(target.get(name) for name in value._fields)
        if isinstance(target, tuple) and len(target) != len(value):
            raise InvalidInput(
                f"{describe(path)} has {len(value)} entries, but there are {len(target)} targets for it: give one "
                "target for each entry"
            )
        if target is None and value:
            if implied is not None and isinstance(value[0], list | tuple) and not self._in_metadata:
                target = implied  # rows of pixels in nested lists are refused, not passed through
            elif unmoved := left_behind.in_numbers(value, path):
                self.left_behind.append(unmoved)
                return
        for index, item in enumerate(value):
            self._walk(item, target[index] if isinstance(target, tuple) else target, implied, (*path, index))

    def _add_typed(self, path: Path, entry: ArrayEntry | CoordinateEntry, restore: vision.Restore | None) -> None:
        if restore is not None:
            self._restores[path] = restore
        if isinstance(entry, ArrayEntry):
            self._add_entry(entry)
        else:
            self._add_table(entry)

    def _add_table(self, entry: CoordinateEntry) -> None:
        self.coordinates.append(entry)
        if swap := getattr(entry.target, "swap", None):
            entry.require_landmarks(swap)
            self.swaps[entry.path] = swap

    def _add_entry(self, entry: ArrayEntry) -> None:
        self.arrays.append(entry)
        if isinstance(target := entry.target, _SWAPPED):
            if target.swap:
                self.swaps[entry.path] = target.swap
            if isinstance(target, Scores):
                self.has_scores = True
            elif (target.smooth or target.swap) and entry.size_of("C") > 1:
                self.may_be_one_hot = True
        if entry.empty_shape:
            restore = self._restores.get(entry.path, lambda result: result)
            self._restores[entry.path] = lambda result: restore(entry.emptied(result))

    def _add_array(self, value: Any, target: Any, path: Path) -> None:
        if self._has_vision:
            if target is None and path == (0,) and vision.starts_with_image(self.value):
                target = _IMAGE
            if arrays.is_picture(value) and vision.takes_picture(target, self.axes) and self._is_torchvisions():
                self._add_typed(path, *vision.open_picture(path, target, value))
                return
            if path == (0,) and target is _IMAGE and self._targets is None and arrays.is_picture(value):
                self._targets = (target, *[None] * (len(self.value) - 1))  # for the array that it becomes
        if target is None and self._in_metadata:
            if left_behind.holds_array([value]):
                self.left_behind.append(left_behind.undeclared_array(path))
            return
        if target is None:
            raise InvalidInput(
                f"{describe(path)} is an array or image that `targets` does not declare, so it would no longer line "
                "up with the others: declare it as augd.Image(), Label(), Points(), Boxes(), Vectors() or Keep()"
            )
        if not isinstance(target, _ON_GRID):
            raise InvalidInput(
                f"{describe(path)} is a single value, but its targets are nested: give it a single target"
            )
        if not arrays.rank(value):
            raise InvalidInput(
                f"{describe(path)} is a {type(value).__name__}, but {target!r} needs an array: "
                f"pass {arrays.readable_form(value)}, or declare the entry as Keep()"
            )
        self._add_entry(ArrayEntry(path, target, value, self.axes, self._extra_channels))

    def _is_torchvisions(self) -> bool:
        return vision.starts_with_image(self.value) or vision.holds_typed(self.value)


def _holds_tables(value: Any) -> bool:
    if isinstance(value, tuple | list) or containers.is_listlike(value):
        return bool(value) and arrays.rank(value[0]) == 2
    return containers.is_dataclass(value)


def _holds_arrays(items: Iterable[Any]) -> bool:
    return any(arrays.rank(item) >= 2 for item in items)
