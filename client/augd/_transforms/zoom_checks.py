"""Refuses, as a pipeline is built, the steps that cannot suit its targets' zooms."""

from collections.abc import Sequence
from typing import Any

from .._geometry.zoom import Zoom, common_unit
from .._samples.entries import Path, describe, is_named
from .._samples.targets import Image, Label
from .base import Transform
from .crops import CenterCrop, Crop
from .intensity import Intensity
from .parameters import sizes_per_axis
from .random_crop import RandomCrop
from .reorder import Rot90, Transpose
from .resizing import Resize


def check_zoom(leaves: Sequence[Transform], spatial: str, path: Path, target: Image | Label, zoom: Zoom) -> None:
    cause = f"{describe(path)} has zoom={target.zoom}"
    for leaf in leaves:
        if isinstance(leaf, Crop | CenterCrop | RandomCrop | Resize):
            for name in leaf._sizes:
                _require_whole(leaf, name, getattr(leaf, name), spatial, zoom, cause)
        elif isinstance(leaf, Transpose) or (isinstance(leaf, Rot90) and _may_swap_axes(leaf)):
            factors, axes = dict(zip(spatial, zoom[-len(spatial) :])), leaf.axes or spatial
            if len({factors[axis] for axis in axes}) > 1:
                leaf._fail(
                    f"it cannot swap the axes {axes!r} voxel for voxel, since {cause}: give it axes of equal zoom, or "
                    "use Flip or Rotate"
                )
        elif isinstance(leaf, Intensity) and _acts_on(leaf, path, target):
            leaf._chosen_effect.require_zoomable(describe(path))


def _acts_on(leaf: Intensity, path: Path, target: Image | Label) -> bool:
    is_listed = leaf.only is None or any(is_named(path, name) for name in leaf.only)
    return is_listed and isinstance(target, Image) and target.intensity


def _require_whole(leaf: Transform, name: str, value: Any, spatial: str, zoom: Zoom, cause: str) -> None:
    lengths = sizes_per_axis(value, spatial, [0] * len(spatial))
    for axis, length, unit in zip(spatial, lengths, common_unit([zoom])[-len(spatial) :]):
        if length % unit:
            leaf._fail(
                f"{name} must be a multiple of {unit} along {axis}, and is {length}: {cause}, and a voxel of that grid "
                "cannot be split"
            )


def _may_swap_axes(turn: Rot90) -> bool:
    low, high = (0, 3) if turn.k is None else turn.k if isinstance(turn.k, tuple) else (turn.k, turn.k)
    return low < high or low % 2 == 1
