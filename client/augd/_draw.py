"""A draw: one sample's random choices, made but not applied."""

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt

from augd_protocol.errors import InvalidInput

from ._apply import Application, apply
from ._record import Record
from ._samples import arrays
from ._samples.sample import Sample, declared, parse_targets
from ._samples.targets import Image, Label, Target, Vectors
from ._steps import Adjustment


class Draw:
    """Made by `Pipeline.draw`. Call it to apply it, any number of times, to any sample on the same grid."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def matrix(self) -> npt.NDArray[np.float64]:
        """The affine part, as a homogeneous matrix from input indices to output indices."""
        skipped = 3 - len(self._record.source.axes)
        return self._record.matrix[skipped:, skipped:].copy()

    @property
    def shape(self) -> tuple[int, ...]:
        """The output's spatial shape."""
        return self._record.output.shape

    @property
    def spacing(self) -> tuple[float, ...]:
        """The output's voxel size."""
        return self._record.output.spacing

    def __call__(self, sample: Any) -> Any:
        record = self._record
        is_lone = arrays.rank(sample) and not isinstance(record.targets, Target)
        if is_lone:
            _require_one_kind_of_image(record)
            record = dataclasses.replace(record, targets=None)
        return _apply_on_grid(record, Sample(sample, record.targets, record.axes), "is for")

    def invert(self, sample: Any, targets: Any = None) -> Any:
        """Takes a sample on the output grid back to the input's exact shape.

        Intensity steps are skipped, any number of channels will do, and the result is fill wherever the
        output did not see the input. `targets` defaults to the pipeline's. A lone array is a plain `Image()`,
        unless the pipeline's one target says that it holds ids or vectors.
        """
        targets = parse_targets(targets)
        if targets is None:
            targets = _lone_target(self._record, sample) if arrays.rank(sample) else self._record.targets
        record = self._record.inverse(targets)
        return _apply_on_grid(record, Sample(sample, record.targets, record.axes, extra_channels=True), "inverts from")

    def __repr__(self) -> str:
        record = self._record
        steps = [f"  {name}({', '.join(f'{k}={_show(v)}' for k, v in drawn.items())})" for name, drawn in record.notes]
        header = f"<Draw {record.source.axes} {record.source.shape} -> {record.output.shape}"
        return "\n".join([header + ":", *steps]) + ">" if steps else header + ": nothing fired>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Draw":
        return self  # it never changes

    def __reduce__(self) -> tuple[Any, ...]:
        from ._stored import FORMAT, restore_draw, store_record

        return restore_draw, (FORMAT, store_record(self._record))


def _lone_target(record: Record, array: Any) -> Target | None:
    """The array may be a model's scores, so an image's dtype and fill do not carry over, nor axes that do not fit."""
    target, ndim = record.targets, len(record.source.axes)
    if not isinstance(target, Image | Label | Vectors):
        return None
    shape, axes = getattr(array, "shape", ()), target.axes or record.axes
    sizes = dict(zip(axes, shape)) if len(shape) == len(axes) else {}
    fits = tuple(map(sizes.get, record.source.axes)) == record.output.shape
    own_axes = target.axes if fits else None
    if isinstance(target, Vectors):
        return target if fits and sizes.get("C") == ndim else None
    if isinstance(target, Label):
        return dataclasses.replace(target, axes=own_axes)
    if target.interpolation == "nearest":
        return Image("nearest", axes=own_axes)
    return Image(axes=own_axes) if own_axes else None


def _require_one_kind_of_image(record: Record) -> None:
    """A lone array has no key, so it can only be treated as a plain image would be."""
    adjustments = [step for step in record.steps if isinstance(step, Adjustment)]
    by_name = any(step.only is not None or step.reference is not None for step in adjustments)
    if by_name or any(isinstance(target, Image) and target != Image() for _, target in declared(record.targets)):
        raise InvalidInput(
            "this draw treats entries by their keys, and a lone array has none: pass it as, say, {'image': array}"
        )


def _apply_on_grid(record: Record, sample: Sample, relation: str) -> Any:
    for entry in sample.gridded[:1]:
        if entry.shape != record.source.shape:
            raise InvalidInput(
                f"{entry.name} has spatial shape {entry.shape}, reading its axes as {entry.axes!r}, "
                f"but this draw {relation} the grid {record.source.shape}"
            )
    sample.require_canvas(record.source.shape)
    return apply([Application(record, sample)])[0]


def _show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name}={_show(item)}" for name, item in value.items()) + ")"
    if isinstance(value, list | tuple):
        return "(" + ", ".join(map(_show, value)) + ")"
    return repr(value)
