"""Rules for transforms that change the size of voxels, or go by the affine."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data.meta_tensor import MetaTensor
from monai.data.utils import AFFINE_TOL, to_affine_nd
from monai.networks.layers.spatial_transforms import AffineTransform
from monai.transforms.croppad.array import ResizeWithPadOrCrop
from monai.transforms.spatial import dictionary as mt
from monai.utils.enums import LazyAttr
from monai.utils.misc import ensure_tuple_rep, fall_back_tuple

from .._for_adapters import Floats
from ._crop_rules import check_padding, resize_by_crop_and_pad
from ._entries import Entries, PendingEntry, Shape, translation
from ._intensity_rules import smooth
from ._rules import LARGE, MEDIUM, SMALL, dtype_name, each, fires, look_up, require, rule
from ._spatial_rules import GRID_MODES, about_centres, check_precision, check_sampling, sampling

_MODES = {**GRID_MODES, "nearest-exact": "nearest", "area": "area"}


def resize(entry: PendingEntry, shape: Sequence[int], mode: str, align_corners: bool) -> None:
    """As `torch.nn.functional.interpolate`."""
    steps = [(n - 1) / max(m - 1, 1) if align_corners else n / m for n, m in zip(entry.shape, shape)]
    scale = np.diag([*steps, 1])
    stated = scale if align_corners else about_centres(scale, entry.shape, shape)
    if mode != "area":
        # torch's "nearest" rounds down from each voxel's corner, which shifts the result by half a voxel.
        backward = translation([-0.5] * len(shape)) @ scale if mode == "nearest" else stated
        entry.warp(backward, shape, {"interpolation": _MODES[mode], "border": "nearest", "fill": 0}, stated)
    elif tuple(shape) != entry.shape:
        entry.average(tuple(shape), stated)


def check_modes(t: Any) -> None:
    for mode, align_corners in zip(t.mode, t.align_corners):
        is_linear = look_up("the interpolation modes", mode, _MODES) == "linear"
        require(is_linear or align_corners is None, f"torch does not accept align_corners with the mode {mode}")


def _check_resize(t: Any) -> None:
    check_precision(t)
    check_modes(t)


def _check_zoom(t: Any) -> None:
    _check_resize(t)
    for mode in t.padding_mode if t.rand_zoom.keep_size else ():
        check_padding(mode, t.rand_zoom.kwargs)


@rule(mt.RandZoomd, check=_check_zoom, pays_from=MEDIUM)
def _zoom(t: Any, entries: Entries) -> None:
    fired = fires(t)
    t.rand_zoom.randomize(np.empty((0, *each(t, entries)[0].shape)))
    for key, *modes in t.key_iterator(entries, t.mode, t.padding_mode, t.align_corners):
        entries[key].make_float()
        if fired:
            zoom(entries[key], t.rand_zoom, *modes)


def zoom(entry: PendingEntry, drawn: Any, mode: str, padding_mode: str, align_corners: bool) -> None:
    before = entry.shape
    entry.make_float()
    entry.record("zoomed", mode=mode, align_corners=bool(align_corners))
    resize(entry, [math.floor(n * factor) for n, factor in zip(before, drawn._zoom, strict=True)], mode, align_corners)
    if drawn.keep_size:
        resize_by_crop_and_pad(entry, ResizeWithPadOrCrop(before), padding_mode, drawn.kwargs)


def _fits_size(t: Any, value: Any) -> bool:
    size = t.resizer.spatial_size
    return len(np.atleast_1d(size)) == value.ndim - 1 if t.resizer.size_mode == "all" else isinstance(size, int)


@rule(mt.Resized, check=_check_resize, pays_from=LARGE, takes=_fits_size)
def _resized(t: Any, entries: Entries) -> None:
    size = t.resizer.spatial_size
    options = t.mode, t.align_corners, t.anti_aliasing, t.anti_aliasing_sigma
    for key, mode, align_corners, antialias, sigmas in t.key_iterator(entries, *options):
        entry = entries[key]
        longest = t.resizer.size_mode != "all" and [round(n * (size / max(entry.shape))) for n in entry.shape]
        shape = longest or fall_back_tuple(size, entry.shape)
        factors = np.divide(entry.shape, shape, dtype=np.float32)
        entry.make_float()
        if antialias and factors.max() > 1:
            own = (factors - 1) / 2 if sigmas is None else ensure_tuple_rep(sigmas, len(shape))
            smooth([entry], np.where(factors > 1, own, 0).tolist(), "erf")
        entry.record("zoomed", mode=mode, align_corners=bool(align_corners))
        resize(entry, shape, mode, align_corners)


def _new_grids(t: Any, entries: Entries) -> dict[Hashable, tuple[Floats, Shape]]:
    """Each entry's matrix and shape, from the transform itself, which lazily only works those out."""
    blanks = {}
    for key in t.key_iterator(entries):
        entry = entries[key]
        affine = entry.source.affine.numpy() @ to_affine_nd(len(entry.source.affine) - 1, entry.backward)
        blanks[key] = MetaTensor(
            torch.empty(0, *entry.shape), meta=entry.source.meta | {"affine": torch.from_numpy(affine)}
        )
    pending = {key: blank.pending_operations[-1] for key, blank in t(blanks, lazy=True).items()}
    shapes = {key: tuple(map(int, step[LazyAttr.SHAPE])) for key, step in pending.items()}
    return {
        key: (to_affine_nd(len(shapes[key]), np.array(step[LazyAttr.AFFINE].tolist())), shapes[key])
        for key, step in pending.items()
    }


@rule(mt.Orientationd, reads_affine=True)
def _orient(t: Any, entries: Entries) -> None:
    for key, (matrix, shape) in _new_grids(t, entries).items():
        entries[key].move(matrix, shape)


def _check_spacing(t: Any) -> list[str]:
    require(all(dtype_name(each) == "float64" for each in t.dtype), "augd supports it only with dtype=float64")
    require(not any(t.align_corners), "augd does not support align_corners=True in this transform")
    require(not t.spacing_transform.recompute_affine, "augd does not support recompute_affine=True")
    check_sampling(t)
    return []


@rule(mt.Spacingd, check=_check_spacing, pays_from=SMALL, reads_affine=True)
def _spacing(t: Any, entries: Entries) -> None:
    grids = _new_grids(t, entries)
    for key, mode, padding_mode in t.key_iterator(entries, t.mode, t.padding_mode):
        entry, (matrix, shape) = entries[key], grids[key]
        entry.make_float()
        if shape != entry.shape or not np.allclose(matrix, np.eye(len(matrix)), atol=AFFINE_TOL):
            entry.record("respaced", backward=np.linalg.inv(matrix).tolist(), mode=mode, padding_mode=padding_mode)
            respace(entry, matrix, shape, mode, padding_mode)


def respace(entry: PendingEntry, matrix: Floats, shape: Shape, mode: str, padding_mode: str) -> None:
    linear = matrix[:-1, :-1]
    # In voxels. A header's rounding makes an oblique scan's new grid lean a little.
    lean = (np.abs(linear - np.diag(linear.diagonal())) @ shape).max()
    if lean > 1e-4:
        return entry.warp(matrix, shape, sampling(mode, padding_mode), matrix)
    if mode == "nearest":
        return entry.replace(_nearest(entry.present(), matrix, lean, shape, padding_mode), matrix)
    upright = np.diag(matrix.diagonal())
    upright[:, -1] = matrix[:, -1]
    return entry.warp(upright, shape, sampling(mode, padding_mode), matrix)


def _nearest(values: torch.Tensor, matrix: Floats, lean: float, shape: Shape, padding_mode: str) -> torch.Tensor:
    """At a spacing of 1.5, every other voxel lies halfway between two. So torch itself picks them."""
    sampler = AffineTransform(mode="nearest", padding_mode=padding_mode, align_corners=False, reverse_indexing=True)
    positions = np.concatenate([matrix[axis, axis] * np.arange(n) + matrix[axis, -1] for axis, n in enumerate(shape)])
    if lean and np.abs(positions % 1 - 0.5).min() < lean + 1e-9:  # the lean decides each such voxel on its own
        whole: torch.Tensor = sampler(values[None].double(), torch.from_numpy(matrix), shape)[0]
        return whole.float()
    result = values.numpy()
    for axis, (old, new) in enumerate(zip(values.shape[1:], shape)):
        is_own, theta = np.arange(len(shape)) == axis, np.eye(len(matrix))
        theta[axis, [axis, -1]] = matrix[axis, [axis, -1]]
        line = torch.arange(1.0, old + 1, dtype=torch.float64).reshape([1, 1, *np.where(is_own, old, 1)])
        picked = sampler(line, torch.from_numpy(theta), np.where(is_own, new, 1).tolist()).ravel().long().numpy()
        result = result.take(picked - 1, axis + 1)
        np.moveaxis(result, axis + 1, 0)[picked == 0] = 0
    return torch.from_numpy(result)
