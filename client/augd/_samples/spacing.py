"""Voxel sizes: given outright, or held by an entry of the sample."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .. import _hydra
from .._axis_names import by_axis, letter_of, named_values
from . import arrays, containers
from .axes import SPATIAL
from .entries import Path


def parse_spacing(spacing: Any, spatial: str, name: str = "spacing") -> tuple[float, ...]:
    given = spacing
    if type(spacing) is not tuple and isinstance(spacing := by_axis(spacing) or spacing, Mapping):
        named = {letter_of(axis): size for axis, size in spacing.items()}
        # A plane's header states a Z too.
        fits = len(named) == len(spacing) and (named.keys() <= set(spatial) or named.keys() == set(SPATIAL))
        spacing = [named.get(axis, 1) for axis in spatial] if fits else []
    if hasattr(spacing, "tolist"):
        spacing = spacing.tolist()
    try:
        values = [spacing] * len(spatial) if isinstance(spacing, int | float) else spacing
        sizes = () if isinstance(values, str) else tuple(map(float, values))
    except (TypeError, ValueError):
        sizes = ()
    if len(sizes) != len(spatial) or not all(0 < size < math.inf for size in sizes):
        raise InvalidInput(f"{name} must be a positive number, or one for each of {spatial!r}, not {given!r}")
    return sizes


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
