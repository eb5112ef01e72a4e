"""The entry of a sample that holds its voxel size."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _hydra
from .._axis_names import by_axis, letter_of, named_values
from . import arrays, containers
from .entries import Path


def find_spacing(sample: Any, key: str) -> tuple[Path, Any] | None:
    """The shallowest entry with this key."""
    return next(((path, value) for path, value in containers.walk(sample) if path[-1:] == (key,)), None)


def spacing_like(old: Any, spacing: tuple[float, ...], spatial: str) -> Any:
    """A new spacing in the form of the entry that it replaces."""
    if by_axis(old):
        new = dict(zip(spatial, spacing))
        return _named_like(
            old, {name: new.get(letter_of(name) or "", size) for name, size in named_values(old).items()}
        )
    if arrays.is_tensor(old):
        return arrays.hand_back(np.array(spacing, np.float32), "float32", True).to(
            old.dtype if old.is_floating_point() else None
        )
    if isinstance(old, np.ndarray):
        return np.array(spacing, old.dtype if old.dtype.kind == "f" else np.float64)
    if isinstance(old, Mapping):
        return dict(zip(spatial, spacing))
    return list(spacing) if isinstance(old, list) or _hydra.is_list(old) else spacing


def _named_like(old: Any, sizes: dict[str, Any]) -> Any:
    if isinstance(old, tuple):
        return type(old)(*sizes.values())
    if isinstance(old, np.ndarray | np.generic):
        return np.rec.array(np.array(tuple(sizes.values()), [(name, np.float64) for name in sizes]))
    if containers.is_dataclass(old):
        return containers.rebuild(old, {(name,): size for name, size in sizes.items()})
    return type(old)(sizes)
