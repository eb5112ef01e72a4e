"""Rules for flips, rotations and resamplings. MONAI's matrices take an output index to the position that it reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from monai.config.deviceconfig import USE_COMPILED
from monai.networks.layers.convutils import gaussian_1d
from monai.transforms.croppad.array import CenterSpatialCrop
from monai.transforms.spatial import dictionary as mt
from monai.transforms.transform import RandomizableTransform
from monai.transforms.utils import create_rotate, map_spatial_axes
from monai.utils.misc import fall_back_tuple

from .._for_adapters import Floats
from ._entries import Entries, PendingEntry, Shape, translation
from ._rules import LARGE, SMALL, dtype_name, each, fires, look_up, require, rule
from ._separable import along_axes, filtering

GRID_MODES = {"nearest": "nearest", "bilinear": "linear", "trilinear": "linear", "linear": "linear"}
_GRID_BORDERS = {"zeros": "constant", "border": "nearest", "reflection": "reflect"}

TIES = "halfway between two voxels, nearest interpolation takes the higher index, and torch takes the even one"
_TRUE_AFFINE = (
    "the affine is updated for the rotation, scaling and shift, and Invertd raises an error where MONAI skips it"
)


def _axes(entry: PendingEntry, spatial_axes: Any) -> list[int]:
    return [axis - 1 for axis in map_spatial_axes(len(entry.shape) + 1, spatial_axes)]


def flip(entry: PendingEntry, spatial_axes: Any) -> None:
    matrix = np.eye(len(entry.shape) + 1)
    for axis in _axes(entry, spatial_axes):
        matrix[axis, axis], matrix[axis, -1] = -1, entry.shape[axis] - 1
    entry.move(matrix, entry.shape)


def turn(entry: PendingEntry, turns: int, spatial_axes: Any) -> None:
    """As `torch.rot90`."""
    first, second = _axes(entry, spatial_axes)
    flip(entry, [[], [second], [first, second], [first]][turns % 4])
    if turns % 2:
        order = list(range(len(entry.shape) + 1))
        order[first], order[second] = second, first
        entry.move(np.eye(len(order))[order], [entry.shape[axis] for axis in order[:-1]])


@rule(mt.Flipd, mt.RandFlipd)
def _flips(t: Any, entries: Entries) -> None:
    if isinstance(t, mt.Flipd) or fires(t):
        for entry in each(t, entries):
            flip(entry, t.flipper.spatial_axis)


@rule(mt.RandAxisFlipd)
def _axis_flip(t: Any, entries: Entries) -> None:
    fired = fires(t)
    RandomizableTransform.randomize(t.flipper, None)
    axis = t.flipper.R.randint(len(each(t, entries)[0].shape))
    for entry in each(t, entries) if fired else ():
        flip(entry, [axis])


@rule(mt.Rotate90d)
def _fixed_turn(t: Any, entries: Entries) -> None:
    for entry in each(t, entries):
        turn(entry, t.rotator.k, t.rotator.spatial_axes)


@rule(mt.RandRotate90d)
def _random_turn(t: Any, entries: Entries) -> None:
    for entry in each(t, entries) if fires(t) else ():
        turn(entry, t._rand_k, t.spatial_axes)


def sampling(mode: Any, padding_mode: Any) -> dict[str, Any]:
    interpolation = look_up("the interpolation modes", mode, GRID_MODES)
    return {
        "interpolation": interpolation,
        "border": look_up("the padding modes", padding_mode, _GRID_BORDERS),
        "fill": 0,
    }


def check_sampling(t: Any) -> list[str]:
    require(not USE_COMPILED, "augd reproduces torch's resampler, and MONAI is set to use its compiled one")
    chosen = [sampling(*modes)["interpolation"] for modes in zip(t.mode, t.padding_mode)]
    return [TIES] if "nearest" in chosen else []


def check_precision(t: Any) -> None:
    for dtype in t.dtype:
        is_float = dtype_name(dtype) in ("float32", "float64")
        require(is_float, f"augd interpolates in float32, and does not support dtype={dtype}")


def about_centres(matrix: Floats, source: Shape, shape: Sequence[int]) -> Floats:
    return translation((np.array(source) - 1) / 2) @ matrix @ translation((1 - np.array(shape)) / 2)


def _check_rotate(t: Any) -> list[str]:
    check_precision(t)
    require(not any(t.align_corners), "augd does not support align_corners=True in a rotation")
    return check_sampling(t)


@rule(mt.RandRotated, check=_check_rotate, pays_from=SMALL, reads_spatial_ndim=False)
def _rotate(t: Any, entries: Entries) -> None:
    fired, drawn = fires(t), t.rand_rotate
    drawn.randomize()
    for key, mode, padding_mode in t.key_iterator(entries, t.mode, t.padding_mode):
        entry = entries[key]
        entry.make_float()
        if fired:
            ndim = len(entry.shape)
            matrix = np.asarray(create_rotate(ndim, (drawn.x,) if ndim == 2 else (drawn.x, drawn.y, drawn.z)), float)
            shape = entry.shape if drawn.keep_size else (np.abs(matrix[:-1, :-1]) @ entry.shape + 0.5).astype(int)
            backward = about_centres(matrix, entry.shape, shape)
            entry.record("resampled", backward=np.linalg.inv(backward).tolist(), mode=mode, padding_mode=padding_mode)
            entry.warp(backward, shape, sampling(mode, padding_mode), backward)


def _drawn_matrix(grid: Any, shape: Shape) -> Floats:
    grid(shape, lazy=True)  # which draws the matrix, and makes no grid
    return np.asarray(grid.affine, float)


def _resample(t: Any, entries: Entries, shape: Shape, matrix: Floats | None, field: Any = None) -> None:
    """As MONAI's `Resample`, on a grid that is counted from the centre."""
    for key, mode, padding_mode in t.key_iterator(entries, t.mode, t.padding_mode):
        entry = entries[key]
        entry.make_float()
        if field is not None:
            entry.record("deformed")  # a dense field is as large as the patch, and the history goes with every batch
        elif matrix is not None or shape != entry.shape:
            back = _on_grid(None if matrix is None else np.linalg.inv(matrix).astype(float), shape, entry.shape)
            entry.record("resampled", backward=back.tolist(), mode=mode, padding_mode=padding_mode)
        stated = about_centres(np.eye(len(shape) + 1) if matrix is None else matrix, entry.shape, shape)
        entry.warp(_on_grid(matrix, entry.shape, shape), shape, sampling(mode, padding_mode), stated, field)


def _on_grid(matrix: Floats | None, source: Shape, shape: Shape) -> Floats:
    scale = np.diag([*(min(n, 2) / 2 for n in source), 1])  # MONAI counts an axis of one voxel as two
    return about_centres(np.eye(len(scale)) if matrix is None else scale @ matrix, source, shape)


def _check_grid(t: Any, inner: Any) -> list[str]:
    device = inner.resampler.device
    require(
        device is None or torch.device(device).type == "cpu",
        f"it puts its results on the device {device}, and augd returns them on the CPU",
    )
    return check_sampling(t)


@rule(mt.RandAffined, check=lambda t: _check_grid(t, t.rand_affine), pays_from=SMALL)
def _affine(t: Any, entries: Entries) -> None:
    fired, drawn, before = fires(t), t.rand_affine, each(t, entries)[0].shape
    drawn.randomize()
    shape = fall_back_tuple(drawn.spatial_size, before)
    _resample(t, entries, shape, _drawn_matrix(drawn.rand_affine_grid, shape) if fired else None)
    for _ in each(t, entries) if fired or shape != before else ():
        drawn.randomize()  # MONAI draws again for each key, and ignores the result


def _check_elastic(t: Any) -> Iterator[str]:
    yield from _check_grid(t, t.rand_2d_elastic if isinstance(t, mt.Rand2DElasticd) else t.rand_3d_elastic)
    yield _TRUE_AFFINE


@rule(mt.Rand2DElasticd, check=_check_elastic, pays_from=LARGE)
def _elastic_2d(t: Any, entries: Entries) -> None:
    fired, drawn = fires(t), t.rand_2d_elastic
    shape = fall_back_tuple(drawn.spatial_size, each(t, entries)[0].shape)
    drawn.randomize(shape)
    if not fired:
        return _resample(t, entries, shape, None)
    knots = torch.as_tensor(drawn.deform_grid(shape))[None, :2].float()
    spacing = list(drawn.deform_grid.spacing)
    fine = torch.nn.functional.interpolate(knots, None, spacing, "bicubic", False, recompute_scale_factor=True)[0]
    positions = fine.numpy()[(slice(None), *CenterSpatialCrop(shape).compute_slices(fine.shape[1:]))]
    field = np.stack(
        [along - (index - (n - 1) / 2) for along, index, n in zip(positions, np.indices(shape, sparse=True), shape)],
        dtype=np.float32,
    )
    return _resample(t, entries, shape, _drawn_matrix(drawn.rand_affine_grid, shape), field)


@rule(mt.Rand3DElasticd, check=_check_elastic, pays_from=SMALL)
def _elastic_3d(t: Any, entries: Entries) -> None:
    fired, drawn = fires(t), t.rand_3d_elastic
    shape = fall_back_tuple(drawn.spatial_size, each(t, entries)[0].shape)
    drawn.randomize(shape)
    if not fired:
        return _resample(t, entries, shape, None)
    bell = gaussian_1d(torch.as_tensor(drawn.sigma), truncated=3.0)
    smoothed = along_axes(torch.from_numpy(drawn.rand_offset), [filtering(n, bell) for n in shape])
    field = smoothed.mul_(drawn.magnitude).numpy()
    return _resample(t, entries, shape, _drawn_matrix(drawn.rand_affine_grid, shape), field)
