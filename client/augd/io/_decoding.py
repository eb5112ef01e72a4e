"""Reads one case's files into the arrays that the cache keeps."""

import dataclasses
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput, LimitExceeded

from .. import Boxes, Image, Keep, Label, Locations, Pipeline, Points, Target, locations
from .._for_adapters import (
    Scan,
    digest,
    in_order,
    number_of_axes,
    preparing_draw,
    read_sample,
    target_at,
)
from ._formats.stored import Array
from ._lazy import Source
from ._matching import Case
from ._reading import read_scan, stacked


class Decoded(NamedTuple):
    arrays: dict[Hashable, Array]
    spacing: tuple[float, ...] | None
    unit: str
    foreground: Locations | None
    files: list[Path]  # all that it was made from


@dataclasses.dataclass(frozen=True)
class Decoder:
    axes: str
    prepare: Pipeline | None
    stored_axes: str | None
    spacing: Any
    max_bytes: int

    def decode(self, case: Case) -> Decoded:
        try:
            return self._decode(case)
        except (InvalidInput, LimitExceeded) as error:
            if any(path in str(error) for paths in case.files.values() for path in paths):
                raise
            files = ", ".join(paths[0] for paths in case.files.values())
            raise type(error)(f"in the case {case.name!r} ({files}), {error}") from None

    def scans_of(self, case: Case) -> dict[Hashable, Scan]:
        """Loaded, and known to share a grid."""
        labels = self._labels(case)
        scans = {
            key: stacked([self._read(Path(path), key in labels, bool(labels)) for path in paths])
            for key, paths in case.files.items()
        }
        read_sample(Pipeline([], axes=self.axes, targets={key: self._on_grid(key) for key in scans}), scans)
        for key, scan in scans.items():
            self._drop_channel(scan, key in labels)
        return scans

    def _decode(self, case: Case) -> Decoded:
        scans, labels = self.scans_of(case), self._labels(case)
        spaced = [scans[key] for key in sorted(scans, key=labels.__contains__) if scans[key].spacing]
        spacing, unit = (spaced[0].spacing, spaced[0].unit) if spaced else (None, "")
        arrays = {key: scan.array for key, scan in scans.items()}
        if self.prepare is not None:
            advice = "and each case gets only one draw: augment in your training pipeline instead"
            draw = preparing_draw(self.prepare, scans, digest(case.name), advice)
            prepared = draw(scans)
            if prepared.keys() != scans.keys():
                raise InvalidInput(f"`prepare` gave the entries {list(prepared)}: let its Lambda keep {list(scans)}")
            arrays = {key: np.asarray(prepared[key]) for key in scans}
            spacing = draw.spacing if spaced or isinstance(self.prepare.spacing, tuple) else None
        foreground = None
        if labels:
            key = "label" if "label" in labels else labels[0]
            arrays[key] = in_order(arrays[key], "C")
            foreground = locations(arrays[key], axes=scans[key].axes)
        return Decoded(
            arrays, spacing, unit, foreground, [file for scan in scans.values() for file in scan._origin.files]
        )

    def refuse_what_would_stay(self, case: Case) -> None:
        for key, value in case.values.items() if self.prepare is not None else ():
            target = self._target(key)
            is_moved = isinstance(target, Points | Boxes) or _is_table(value)
            if is_moved and not isinstance(target, Keep):
                raise InvalidInput(
                    f"the {key} of {case.name!r} is no file, so `prepare` would leave it behind: save it as one, or "
                    "drop `prepare`, or declare it there as Keep()"
                )

    def _labels(self, case: Case) -> list[Hashable]:
        return [key for key in case.files if isinstance(self._target(key), Label)]

    def _target(self, key: Hashable) -> Target | None:
        targets = self.prepare and self.prepare.targets
        return target_at(targets, (key,))

    def _on_grid(self, key: Hashable) -> Target:
        kind = Label if isinstance(self._target(key), Label) else Image
        return kind(axes=self._with_channels, zoom=getattr(self._target(key), "zoom", 1))

    @property
    def _with_channels(self) -> str:
        return self.axes if "C" in self.axes else "C" + self.axes

    def _read(self, path: Path, is_label: bool, has_label: bool) -> Scan:
        """With a C, which is dropped again where it is not wanted."""
        if is_label and path.suffix.lower() in (".jpg", ".jpeg"):
            raise InvalidInput(f"{path} is a JPEG, whose compression invents ids along every edge: save labels as PNG")
        axes, stored_axes = self._with_channels, self.stored_axes
        source = Source(path, self.max_bytes)
        # A label on the same grid shows that an unnamed axis is not one of channels.
        is_volume = "C" not in self.axes or is_label or (has_label and "Z" in axes)
        options = {"has_ids": is_label, "is_volume": is_volume}
        try:
            scan = read_scan(source, axes, stored_axes, self.spacing, **options)
        except InvalidInput:
            if not (is_label and stored_axes and "C" in stored_axes):
                raise
            scan = read_scan(source, axes, stored_axes.replace("C", ""), self.spacing, **options)
        scan.array = np.asarray(scan.array)
        if is_label:
            scan.array = _as_ids(scan, path, is_named=stored_axes is not None)
        return scan

    def _drop_channel(self, scan: Scan, is_label: bool) -> None:
        channels = scan.shape[at := scan.axes.index("C")]
        if channels == 1 and (is_label or "C" not in self.axes):
            scan.array, scan.axes = scan.array.squeeze(at), scan.axes.replace("C", "")
        elif "C" not in self.axes:
            raise InvalidInput(
                f"{scan._origin.files[0]} has {channels} channels, and axes={self.axes!r} has no C: write "
                f"axes={scan.axes!r}"
            )


def _is_table(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(row, list | tuple) or number_of_axes(row) > 0 for row in value)
    return number_of_axes(value) >= 2


def _as_ids(scan: Scan, path: Path, is_named: bool) -> Array:
    values: Array = scan.array
    if scan._origin.is_colour:
        grey = values.take([0], scan.axes.index("C"))
        # tifffile calls any three or four planes colours, unless it is told otherwise.
        has_planes = not scan._origin.naming.stored.endswith("C")
        if (values == grey).all():
            values = grey
        elif not (has_planes and is_named):
            fix = "map its colours to ids" + ", or give `stored_axes=` if its planes are masks" * has_planes
            raise InvalidInput(f"{path} has colours, but a label needs one id for each voxel: {fix}")
    if values.dtype.kind != "f":
        return values.astype(np.uint8) if values.dtype == bool else values
    low, high = values.min(), values.max()
    dtype = next(
        (each for each in ("uint8", "int16", "int32") if np.iinfo(each).min <= low <= high <= np.iinfo(each).max), None
    )
    if dtype is not None:
        ids: Array = values.astype(dtype)
        if np.array_equal(ids, values):
            return ids
        # A slope in the header leaves ids a rounding error away from whole numbers.
        ids = np.rint(values).astype(dtype)
        if np.abs(values - ids).max() < 1e-3:
            return ids
    raise InvalidInput(f"{path} is a label, but holds values that are not whole numbers: round them, or change its key")
