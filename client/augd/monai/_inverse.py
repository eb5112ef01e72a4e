"""Undoes the steps that a converted group recorded, each as MONAI's own transform would.

`Invertd(nearest_interp=True)` rewrites the `mode` and `align_corners` of each step, as it does in MONAI's records.
"""

import math
from typing import Any

import numpy as np
import torch
from monai.data.meta_tensor import MetaTensor
from monai.data.utils import to_affine_nd

from augd_protocol.errors import InvalidInput

from .._for_adapters import Floats
from ._entries import PendingEntry, run, translation
from ._normalizing import denormalize
from ._resizing_rules import resize, respace
from ._spatial_rules import sampling


def undo_steps(value: MetaTensor, name: str, record: dict[str, Any], is_padded: bool) -> torch.Tensor:
    """The record has the grid that the steps ended on. A value that `is_padded` has been padded since."""
    shape, history = record["shape"], record["steps"]
    if any(step["kind"] == "deformed" for step in history):
        raise InvalidInput(
            f"{name} cannot be inverted, because MONAI's elastic transforms do not record their deformation: "
            "use augd.Elastic in an Augmentd, which can be inverted"
        )
    if not history:
        return value.as_tensor()
    entry = PendingEntry(value.as_tensor().cpu())
    # MONAI undoes a change of spacing by the affine, which its removal of a batch's padding can leave a voxel off.
    if is_padded or (entry.shape == tuple(shape) and any(step["kind"] == "respaced" for step in history)):
        _move_back(entry, np.linalg.pinv(value.affine.numpy()) @ record["last_affine"], shape)
    if entry.shape != tuple(shape):
        raise InvalidInput(
            f"{name} has the spatial shape {entry.shape}, but its history ends on the grid {tuple(shape)}: "
            "put it on that grid first, with its channels in front"
        )
    for step in reversed(history):
        if step["kind"] == "moved":
            was_cropped = math.prod(step["shape"]) > math.prod(entry.shape)
            settings = {"border": "constant", "fill": 0} if was_cropped else {}
            entry.move(np.array(step["backward"]), step["shape"], **settings)
            continue
        entry.make_float()
        if step["kind"] == "resampled":
            backward = np.array(step["backward"])
            entry.warp(backward, step["shape"], sampling(step["mode"], step["padding_mode"]), backward)
        elif step["kind"] == "respaced":
            respace(entry, np.array(step["backward"]), tuple(step["shape"]), step["mode"], step["padding_mode"])
        elif step["kind"] == "zoomed":
            resize(entry, step["shape"], step["mode"], step["align_corners"] is True)
        else:
            run([entry])
            entry.value = denormalize(entry.value, name, step)
    run([entry])
    return entry.value.to(value.device)


def _move_back(entry: PendingEntry, backward: Floats, shape: list[int]) -> None:
    """If only crops and pads have moved it."""
    shift = translation(backward[:-1, -1].round()[: len(shape)])
    if np.allclose(to_affine_nd(len(shape), backward), shift, atol=1e-3):
        entry.move(shift, shape, border="nearest", fill=0)
