"""torchvision's tensors, whose type says what they are. They are only looked for once the user has imported it."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from . import arrays, containers
from .axes import spatial_axes
from .dtypes import AnyArray
from .entries import ArrayEntry, CoordinateEntry, Path, describe
from .targets import Boxes, Image, Label, Points, Vectors

MODULE = "torchvision.tv_tensors"

_TARGETS = {"Image": Image(), "Video": Image(), "Mask": Label(), "BoundingBoxes": Boxes(), "KeyPoints": Points()}
# For each axis-aligned format, the matrix that takes a row of it to "xyxy".
_TO_CORNERS: dict[str, AnyArray] = {
    "XYXY": np.eye(4),
    "XYWH": np.kron([[1, 0], [1, 1]], np.eye(2)),
    "CXCYWH": np.kron([[1, -0.5], [1, 0.5]], np.eye(2)),
}

Restore = Callable[[Any], Any]


def target_of(value: object) -> Any:
    """What a value's type says that it is, or None."""
    return _target_of_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _target_of_type(kind: type) -> Any:
    module = sys.modules[MODULE]
    return next((target for name, target in _TARGETS.items() if issubclass(kind, getattr(module, name, ()))), None)


def holds_typed(value: Any) -> bool:
    return any(target_of(each) is not None for _, each in containers.walk(value))


def holds_integers_as_image(value: Any) -> bool:
    """As `v2.ToImage()` leaves a mask."""
    return isinstance(target_of(value), Image) and not value.is_floating_point()


def starts_with_image(sample: Any) -> bool:
    """Whether this is the (image, target) of torchvision's datasets. A class number is a target too."""
    if not isinstance(sample, tuple | list) or len(sample) < 2:
        return False
    if arrays.is_picture(sample[0]) and all(arrays.rank(item) < 2 for item in sample[1:]):
        return True
    return arrays.rank(sample[0]) >= 2 and holds_typed(sample[1:])


def open_typed(path: Path, declared: Any, value: Any, axes: str) -> tuple[ArrayEntry | CoordinateEntry, Restore | None]:
    """The entry for a typed tensor, and what gives its result that type again."""
    by_type = target_of(value)
    target = by_type if declared is None else declared
    if not isinstance(target, Image | Label | Vectors if isinstance(by_type, Image | Label) else type(by_type)):
        raise InvalidInput(
            f"{describe(path)} is a torchvision {type(value).__name__}, but its target is {declared!r}: write None as "
            "its target, since its type already says what it is"
        )
    if isinstance(target, Points | Boxes):
        return OnCanvas(path, target, value, axes), None
    if is_unnamed := target.axes is None and len(spatial_axes(axes)) == 2 and value.ndim >= 2:
        names = "ABDNYX" if isinstance(target, Label) else "ABTCYX"
        target = dataclasses.replace(target, axes=names[-value.ndim :])
    wrap = functools.partial(sys.modules[MODULE].wrap, like=value)
    entry = ArrayEntry(path, target, value, axes, False)
    entry.may_be_frames = is_unnamed and isinstance(target, Label) and entry.channels > 1
    return entry, wrap


def takes_picture(target: Any, axes: str) -> bool:
    """Later torchvision transforms would pass over a NumPy array, so one comes back only if the axes ask for it."""
    return isinstance(target, Image | Label) and target.axes is None and axes.endswith("YX") and "Z" not in axes


def open_picture(path: Path, target: Image | Label, value: Any) -> tuple[ArrayEntry, Restore]:
    if value.mode in ("P", "PA") and isinstance(target, Image):
        raise InvalidInput(f"{describe(path)} holds palette indices, not colours: call `.convert('RGB')` on it first")
    channels_first = np.atleast_3d(np.asarray(value)).transpose(2, 0, 1)
    entry = ArrayEntry(path, target, channels_first, "CYX", False)
    entry.is_tensor = True
    return entry, getattr(sys.modules[MODULE], "Image" if isinstance(target, Image) else "Mask")


class OnCanvas(CoordinateEntry):
    """BoundingBoxes or KeyPoints. Both list X first, and know the size of their image."""

    def __init__(self, path: Path, target: Points | Boxes, value: Any, axes: str) -> None:
        name, spatial = describe(path), spatial_axes(axes)
        if sorted(spatial) != ["X", "Y"]:
            raise InvalidInput(f"{name} has a 2D canvas, but the pipeline's axes are {axes!r}: write axes='CYX'")
        if isinstance(target, Points):
            if target.axes not in (None, "XY", spatial):
                raise InvalidInput(f"{name} has the columns X and Y, and not {target.axes!r}: leave out `axes`")
            target = dataclasses.replace(target, axes=None)
            self._to_table = np.eye(2)[["XY".index(axis) for axis in spatial]]
        elif value.format.name in _TO_CORNERS:
            self._to_table = _TO_CORNERS[value.format.name]
        else:
            raise InvalidInput(
                f"{name} holds rotated boxes ({value.format.name}), which do not stay rectangular under every spatial "
                "transform: pass their corners as KeyPoints, or convert them to XYXY"
            )
        width = len(self._to_table)
        if value.numel() and value.shape[-1] != width:
            raise InvalidInput(f"{name} has shape {tuple(value.shape)}, and its last axis must have length {width}")
        super().__init__(path, target, value.reshape(-1, width), axes)
        self.table = self.table @ self._to_table.T
        self.canvas = tuple(int(value.canvas_size["YX".index(axis)]) for axis in spatial)
        self._like = value
        self._shape = tuple(value.shape) if value.shape[-1] == width else (0, width)
        # torchvision's models take float32, and its datasets often give whole numbers.
        self._dtype = "float64" if value.dtype == sys.modules["torch"].float64 else "float32"

    def hand_back(self, table: AnyArray, grid: tuple[int, ...] | None) -> Any:
        sizes = dict(zip(self.spatial, (grid or self.canvas or ())[-2:]))
        tensor = super().hand_back(table @ np.linalg.inv(self._to_table).T, grid)
        return sys.modules[MODULE].wrap(tensor, like=self._like, canvas_size=(sizes["Y"], sizes["X"]))
