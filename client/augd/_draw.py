"""A draw: one sample's random choices, made but not applied."""

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt

from augd_protocol.errors import InvalidInput

from . import _transport
from ._apply import PendingSample, apply
from ._configuration import Stored
from ._drawing.data import DrawData
from ._drawing.steps import IntensityStep
from ._planning.effects import effect_of
from ._samples import arrays
from ._samples.sample import Sample, declared, parse_targets
from ._samples.targets import Image, Label, Target, Vectors


class Draw(Stored):
    """Made by `Pipeline.draw`. Call it to apply it, any number of times, to any sample on the same grid."""

    def __init__(self, data: DrawData) -> None:
        self._data = data

    @property
    def matrix(self) -> npt.NDArray[np.float64]:
        """The affine part, as a homogeneous matrix from input indices to output indices."""
        skipped = 3 - len(self._data.source.axes)
        return self._data.matrix[skipped:, skipped:].copy()

    @property
    def shape(self) -> tuple[int, ...]:
        """The output's spatial shape."""
        return self._data.output.shape

    @property
    def spacing(self) -> tuple[float, ...]:
        """The output's voxel size."""
        return self._data.output.spacing

    def __call__(self, sample: Any) -> Any:
        data = self._data
        is_lone = arrays.rank(sample) and not isinstance(data.targets, Target)
        if is_lone:
            _require_one_kind_of_image(data)
            data = dataclasses.replace(data, targets=None)
        return _apply_on_grid(data, Sample(sample, data.targets, data.axes), "is for")

    def invert(self, sample: Any, targets: Any = None) -> Any:
        """Takes a sample on the output grid back to the input's exact shape.

        Intensity steps are skipped, any number of channels will do, and the result is fill wherever the
        output did not see the input. `targets` defaults to the pipeline's. A lone array is a plain `Image()`,
        unless the pipeline's one target says that it holds ids or vectors.
        """
        targets = parse_targets(targets)
        if targets is None:
            targets = _lone_target(self._data, sample) if arrays.rank(sample) else self._data.targets
        data = self._data.inverse(targets)
        return _apply_on_grid(data, Sample(sample, data.targets, data.axes, extra_channels=True), "inverts from")

    def __repr__(self) -> str:
        data = self._data
        steps = [f"  {name}({', '.join(f'{k}={_show(v)}' for k, v in drawn.items())})" for name, drawn in data.notes]
        header = f"<Draw {data.source.axes} {data.source.shape} -> {data.output.shape}"
        return "\n".join([header + ":", *steps]) + ">" if steps else header + ": nothing fired>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Draw":
        return self  # it never changes


def _lone_target(data: DrawData, array: Any) -> Target | None:
    """The array may be a model's scores, so an image's dtype and fill do not carry over, nor axes that do not fit."""
    target, ndim = data.targets, len(data.source.axes)
    if not isinstance(target, Image | Label | Vectors):
        return None
    shape, axes = getattr(array, "shape", ()), target.axes or data.axes
    sizes = dict(zip(axes, shape)) if len(shape) == len(axes) else {}
    zoom = target._zoom_on(data.source.axes)
    grid = data.output.shape if zoom is None else zoom.whole_shape(data.output.shape)
    fits = tuple(map(sizes.get, data.source.axes)) == grid
    own_axes = target.axes if fits else None
    if isinstance(target, Vectors):
        return target if fits and sizes.get("C") == ndim else None
    if isinstance(target, Label):
        return dataclasses.replace(target, axes=own_axes)
    if target.interpolation == "nearest":
        return Image("nearest", axes=own_axes, zoom=target.zoom)
    return Image(axes=own_axes, zoom=target.zoom) if own_axes or zoom else None


def _require_one_kind_of_image(data: DrawData) -> None:
    """A lone array has no key, so it can only be treated as a plain image would be."""
    adjustments = [step for step in data.steps if isinstance(step, IntensityStep)]
    by_name = any(step.only is not None or step.reference is not None for step in adjustments)
    if by_name or any(isinstance(target, Image) and target != Image() for _, target in declared(data.targets)):
        raise InvalidInput(
            "this draw treats entries by their keys, and a lone array has none: pass it as, say, {'image': array}"
        )


def _apply_on_grid(data: DrawData, sample: Sample, relation: str) -> Any:
    for entry in sample.arrays[:1]:
        if entry.grid != data.source.shape:
            raise InvalidInput(
                f"{entry.name} has spatial shape {entry.shape_in_words}, reading its axes as {entry.axes!r}, "
                f"but this draw {relation} the grid {data.source.shape}"
            )
    sample.require_canvas(data.source.shape)
    effects = [effect_of(step) for step in data.steps if isinstance(step, IntensityStep)]
    needs = [(effect.transform_name, effect.emits) for effect in effects]
    needs += [(repr(entry.target), entry.target._features) for entry in sample.arrays if entry.target._features]
    features = _transport.new_features(needs)
    return apply([PendingSample(data, sample)], data.server, data.timeout, features)[0]


def _show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name}={_show(item)}" for name, item in value.items()) + ")"
    if isinstance(value, list | tuple):
        return "(" + ", ".join(map(_show, value)) + ")"
    return repr(value)
