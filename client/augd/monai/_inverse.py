"""Undoes the steps that a converted group recorded, each as MONAI's own transform would.

`Invertd(nearest_interp=True)` rewrites the `mode` and `align_corners` of each step, as it does in MONAI's records.
"""

import math
from typing import Any

import numpy as np
import torch

from augd_protocol.errors import InvalidInput

from ._entries import PendingEntry, run
from ._normalizing import denormalize
from ._resizing_rules import resize, respace
from ._spatial_rules import sampling


def undo_steps(value: torch.Tensor, name: str, shape: list[int], history: list[dict[str, Any]]) -> torch.Tensor:
    """`shape` is the grid that the steps ended on."""
    if any(step["kind"] == "deformed" for step in history):
        raise InvalidInput(
            f"{name} cannot be inverted, because MONAI's elastic transforms do not record their deformation: "
            "use augd.Elastic in an Augmentd, which can be inverted"
        )
    if not history:
        return value
    entry = PendingEntry(value.cpu())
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
