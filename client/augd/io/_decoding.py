"""Reads one case's files into the arrays that the cache keeps."""

import dataclasses
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput, LimitExceeded

from .. import Image, Label, Locations, Pipeline, Resample, Target, locations
from .._for_adapters import Scan, digest, every_step, in_order, read_sample, target_at, warn
from ._formats.stored import Array
from ._lazy import Source
from ._matching import Case
from ._reading import read_scan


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

    def _decode(self, case: Case) -> Decoded:
        labels = [key for key in case.files if isinstance(self._target(key), Label)]
        parts = {
            key: [self._read(Path(path), key in labels, bool(labels)) for path in paths]
            for key, paths in case.files.items()
        }
        read_sample(Pipeline([], axes=self.axes, targets={key: self._on_grid(key) for key in parts}), parts)
        scans = {key: self._joined(each, key in labels) for key, each in parts.items()}
        spaced = [key for key in sorted(scans, key=labels.__contains__) if scans[key].spacing]
        spacing, unit = None, scans[spaced[0]].unit if spaced else ""
        if self.prepare is None:
            arrays = {key: scan.array for key, scan in scans.items()}
            spacing = scans[spaced[0]].spacing if spaced else None
        else:
            arrays, spacing = self._prepared(self.prepare, scans, case.name, bool(spaced))
        foreground = None
        if labels:
            key = "label" if "label" in labels else labels[0]
            arrays[key] = in_order(arrays[key], "C")
            foreground = locations(arrays[key], axes=scans[key].axes)
        files = [file for each in parts.values() for scan in each for file in scan._origin.files]
        return Decoded(arrays, spacing, unit, foreground, files)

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
        """With a C, which `_joined` drops again where it is not wanted."""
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
            scan.array = _as_ids(scan, path)
        return scan

    def _joined(self, scans: list[Scan], is_label: bool) -> Scan:
        first, at = scans[0], self._with_channels.index("C")
        array = np.concatenate([scan.array for scan in scans], at) if len(scans) > 1 else first.array
        axes = first.axes
        if array.shape[at] == 1 and (is_label or "C" not in self.axes):
            array, axes = array.squeeze(at), axes.replace("C", "")
        elif "C" not in self.axes:
            raise InvalidInput(
                f"{first._origin.files[0]} has {array.shape[at]} channels, and axes={self.axes!r} has no C: write "
                f"axes={axes!r}"
            )
        joined = Scan(array, axes, first.spacing, first.unit, first.affine)
        joined._is_turned = first._is_turned
        return joined

    def _prepared(
        self, prepare: Pipeline, scans: dict[Hashable, Scan], name: str, is_spaced: bool
    ) -> tuple[dict[Hashable, Array], tuple[float, ...] | None]:
        spacing = 1 if isinstance(prepare.spacing, str) and not is_spaced and not _resamples(prepare) else None
        draw, other = (prepare.draw(scans, key=(digest(name), each), spacing=spacing) for each in range(2))
        if repr(draw) != repr(other) or any(0 < step.p < 1 for step in every_step(prepare.transforms)):
            warn("`prepare` is random, but each case is prepared only once: augment in your training pipeline instead.")
        arrays = {key: np.asarray(array) for key, array in draw(scans).items()}
        return arrays, draw.spacing if is_spaced or isinstance(prepare.spacing, tuple) else None


def _resamples(pipeline: Pipeline) -> bool:
    return any(isinstance(step, Resample) for step in every_step(pipeline.transforms))


def _as_ids(scan: Scan, path: Path) -> Array:
    values: Array = scan.array
    if scan._origin.is_colour:
        grey = values.take([0], scan.axes.index("C"))
        if (values != grey).any():
            raise InvalidInput(f"{path} has colours, but a label needs one id for each voxel: map its colours to ids")
        values = grey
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
