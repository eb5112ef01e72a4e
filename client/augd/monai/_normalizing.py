"""The rule for NormalizeIntensityd. MONAI can invert it, so its statistics are taken here, for the history."""

import math
from typing import Any

import numpy as np
import torch
from monai.transforms.intensity import dictionary as mt
from monai.transforms.inverse import InvertibleTransform

from augd_protocol.errors import InvalidInput

from .. import Normalize
from ._entries import Entries, PendingEntry, run
from ._rules import LARGE, each, require, require_float32, rule

_AT_ONCE = 2**15  # voxels, which as float64 stay in cache
_LEAST_STD = 1e-20


def _check(t: Any) -> None:
    inner = t.normalizer
    require_float32(inner)
    for given in (inner.subtrahend, inner.divisor):
        is_plain = given is None or (np.ndim(given) == bool(inner.channel_wise) and not torch.is_tensor(given))
        require(is_plain, "augd takes one subtrahend and divisor, or with channel_wise one for each channel")
    Normalize(mean=inner.subtrahend, std=inner.divisor)  # what it refuses stays in MONAI


@rule(mt.NormalizeIntensityd, check=_check, pays_from=LARGE)
def _normalize(t: Any, entries: Entries) -> None:
    inner = t.normalizer
    nonzero, by_channel = bool(inner.nonzero), bool(inner.channel_wise)
    for entry in each(t, entries):
        if inner.subtrahend is None:
            means, stds = zip(*(_moments(part, nonzero) for part in _parts(entry.voxels(), by_channel)))
        else:
            means, stds = (tuple(np.ravel(given).astype(float).tolist()) for given in (inner.subtrahend, inner.divisor))
        if isinstance(t, InvertibleTransform):
            zeroed = [_at_mean(entry, by_channel, *part) for part in enumerate(means)] if nonzero else None
            entry.record("normalized", means=means, stds=stds, by_channel=by_channel, zeroed=zeroed)
        entry.adjust(Normalize(nonzero=nonzero, mean=means, std=stds))


def denormalize(value: torch.Tensor, name: str, step: dict[str, Any]) -> torch.Tensor:
    result = value.clone(memory_format=torch.contiguous_format)
    parts = _parts(result, step["by_channel"])
    if len(parts) > len(step["means"]):
        raise InvalidInput(
            f"{name} cannot be inverted, because it has {len(parts)} channels, and NormalizeIntensityd measured "
            f"{len(step['means'])}: name an entry that was not normalized, such as the label, in Invertd's orig_keys"
        )
    for number, part in enumerate(parts):
        flat, mean, std = part.view(-1), step["means"][number], step["stds"][number]
        changed = torch.ones_like(flat, dtype=torch.bool)
        if step["zeroed"] is not None:
            changed = flat != 0
            changed[step["zeroed"][number]] = True
        flat.copy_(torch.where(changed, flat * std + mean, flat))
    return result


def _parts(value: torch.Tensor, by_channel: bool) -> tuple[torch.Tensor, ...]:
    return value.split(1) if by_channel else (value,)  # type: ignore[no-untyped-call]


def _moments(value: torch.Tensor, nonzero: bool) -> tuple[float, float]:
    """The mean and the deviation of the finite voxels."""
    count, total, squares = 0, 0.0, 0.0
    rows = max(_AT_ONCE // math.prod(value.shape[2:]), 1)
    for channel in value:
        for start in range(0, len(channel), rows):
            voxels = channel[start : start + rows].double().numpy().ravel()
            if not math.isfinite(square := np.einsum("i,i", voxels, voxels)):
                voxels = voxels[np.isfinite(voxels)]
                square = np.einsum("i,i", voxels, voxels)
            count += int(np.count_nonzero(voxels != 0)) if nonzero else len(voxels)
            total, squares = total + float(np.einsum("i->", voxels)), squares + float(square)
    mean = total / max(count, 1)
    std = math.sqrt(max(squares / max(count, 1) - mean**2, 0))
    return mean, std if std > _LEAST_STD else 1.0


def _at_mean(entry: PendingEntry, by_channel: bool, number: int, mean: float) -> torch.Tensor:
    """The flat indices of the voxels that become 0, and would then be taken for background."""
    if mean == 0 or float(np.float32(mean)) != mean:
        return torch.empty(0, dtype=torch.long)
    run([entry])
    return (_parts(entry.value, by_channel)[number].flatten() == mean).nonzero().flatten()
