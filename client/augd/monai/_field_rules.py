"""Rules for MONAI's smooth fields. Its fields are enlarged one axis at a time, which gives the same values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from monai.transforms.smooth_field import dictionary as mt

from ._entries import Entries, PendingEntry, translation
from ._rules import MEDIUM, SMALL, dtype_name, each, is_float32, look_up, require, rule
from ._separable import along_axes
from ._spatial_rules import TIES, sampling

# As torch's modes for planes.
_MODES = {"linear": "bilinear", "trilinear": "bilinear"} | {
    mode: mode for mode in ("nearest", "nearest-exact", "area", "bilinear", "bicubic")
}


def _check_field(inner: Any, modes: Any) -> None:
    require(inner.sfield.spatial_size is not None, "it has no spatial_size")
    require(inner.sfield.field.is_cpu, "it keeps its field on a device")
    for mode in modes:
        look_up("the interpolation modes", mode, _MODES)


def _field(source: Any, mode: str) -> torch.Tensor:
    matrices = []
    for length, zoom in zip(source.total_rand_size, source.spatial_zoom):
        units = torch.eye(length)[None, :, :, None]
        enlarged = torch.nn.functional.interpolate(units, None, (zoom, 1), _MODES[mode], source.align_corners, False)
        matrices.append(enlarged[0, :, :, 0].T.contiguous())
    field = along_axes(source.field[0], matrices)
    (least, most), (low, high) = field.aminmax(), source.field.aminmax()
    return field.sub_(least).mul_((high - low) / (most - least)).add_(low)


def _drawn(t: Any, entries: Entries, modes: Any) -> Iterator[tuple[int, PendingEntry, torch.Tensor]]:
    t.randomize()
    fields: dict[str, torch.Tensor] = {}
    for number, entry in enumerate(each(t, entries) if t._do_transform else ()):
        if (mode := modes[number % len(modes)]) not in fields:
            fields[mode] = _field(t.trans.sfield, mode)
        yield number, entry, fields[mode]


_OF_INTENSITY = {"check": lambda t: _check_field(t.trans, t.mode), "fits": is_float32, "pays_from": MEDIUM}


@rule(mt.RandSmoothFieldAdjustIntensityd, **_OF_INTENSITY)
def _intensity(t: Any, entries: Entries) -> None:
    for _, entry, field in _drawn(t, entries, t.mode):
        entry.replace(entry.present() * field)


@rule(mt.RandSmoothFieldAdjustContrastd, **_OF_INTENSITY)
def _contrast(t: Any, entries: Entries) -> None:
    for _, entry, field in _drawn(t, entries, t.mode):
        values = entry.present(to_change=True)
        low, high = values.aminmax()
        # `pow` takes five times as long.
        entry.replace(values.sub_(low).div_(high - low + 1e-10).log_().mul_(field).exp_().mul_(high - low).add_(low))


def _check_deform(t: Any) -> Iterator[str]:
    inner = t.trans
    _check_field(inner, t.field_mode)
    require(
        dtype_name(inner.grid_dtype) in ("float32", "float64"), f"augd does not support grid_dtype={inner.grid_dtype}"
    )
    require(min(inner.sfield.spatial_size) > 1, "an axis has one voxel")
    if "nearest" in [sampling(mode, inner.grid_padding_mode)["interpolation"] for mode in t.grid_mode]:
        yield TIES
    yield "if it changes the size, Invertd raises an error where MONAI skips it"


@rule(mt.RandSmoothDeformd, check=_check_deform, pays_from=SMALL)
def _deform(t: Any, entries: Entries) -> None:
    inner = t.trans
    for number, entry, field in _drawn(t, entries, t.field_mode):
        shape, old = np.array(field.shape[1:]), np.array(entry.shape)
        settings = sampling(t.grid_mode[number % len(t.grid_mode)], inner.grid_padding_mode)
        if inner.grid_align_corners:
            backward = np.diag([*((old - 1) / (shape - 1)), 1])
            settings["border"] = settings["border"].replace("reflect", "mirror")
        else:
            backward = translation([-0.5] * len(old)) @ np.diag([*(old / (shape - 1)), 1])
        in_voxels = field.numpy() * ((shape - 1) / 2).astype(np.float32).reshape(-1, *[1] * len(shape))
        dtype = entry.dtype
        entry.make_float()
        if (shape != old).any():  # otherwise MONAI's inverse passes over it
            entry.record("deformed")
        entry.warp(backward, shape.tolist(), settings, np.eye(len(backward)), in_voxels)
        if dtype != entry.dtype:
            entry.replace(entry.present().to(dtype))
