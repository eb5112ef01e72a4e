"""Rules for Gibbs ringing and spikes. MONAI's mask is a ball, so the server's filters along axes cannot make it.

An image is real, so half of its spectrum will do, and a spike is one wave.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from monai.transforms.intensity import dictionary as mt

from .._for_adapters import AnyArray
from ._entries import Entries
from ._rules import MEDIUM, each, fires, is_float32, rule


def _half_spectrum(values: torch.Tensor) -> torch.Tensor:
    spectrum: torch.Tensor = torch.fft.rfftn(values, dim=list(range(1, values.ndim)))
    return spectrum


@rule(mt.RandGibbsNoised, fits=is_float32, pays_from=MEDIUM)
def _gibbs(t: Any, entries: Entries) -> None:
    if not fires(t):
        return
    t.rand_gibbs_noise.randomize(None)
    for entry in each(t, entries):
        shape, radius = entry.shape, (1 - t.rand_gibbs_noise.sampled_alpha) * max(entry.shape) / math.sqrt(2)
        frequencies = [*map(np.arange, shape[:-1]), np.arange(shape[-1] // 2 + 1)]
        # The ball is off centre along even axes. Taking the real part averages each frequency with its opposite.
        kept = np.zeros(list(map(len, frequencies)), np.float32)
        for sign in (1, -1):
            *outer, last = np.ix_(*(((sign * k + n // 2) % n - (n - 1) / 2) ** 2 for k, n in zip(frequencies, shape)))
            kept += last <= radius**2 - sum(outer)
        spectrum = _half_spectrum(entry.present()).mul_(torch.from_numpy(kept).mul_(0.5))
        entry.replace(torch.fft.irfftn(spectrum, shape))


def _usual_levels(values: torch.Tensor) -> list[tuple[float, float]]:
    """As MONAI's default range: around 2.5 times each channel's mean logarithm."""
    sums = _half_spectrum(values).abs().add_(1e-10).log_().flatten(1, -2).sum(1).double()
    mirrored = sums[:, 1 : (values.shape[-1] + 1) // 2]
    means = 2.5 * (sums.sum(1) + mirrored.sum(1)) / math.prod(values.shape[1:])
    return [(0.95 * mean, 1.1 * mean) for mean in means.tolist()]


@rule(
    mt.RandKSpaceSpikeNoised,
    fits=lambda t, entry: is_float32(t, entry) and _has_ranges(t, entry.channels),
    pays_from=MEDIUM,
)
def _spike(t: Any, entries: Entries) -> None:
    inner = t.rand_noise
    for entry in each(t, entries) if fires(t) else ():
        values = entry.present(to_change=True).contiguous()
        inner.sampled_locs, inner.sampled_k_intensity = [], []
        inner.randomize(values, inner._make_sequence(values) if inner.intensity_range else _usual_levels(values))
        for (channel, *place), level in zip(inner.sampled_locs, inner.sampled_k_intensity):
            *outer, last = (np.exp(2j * np.pi * (at - n // 2) / n * np.arange(n)) for at, n in zip(place, entry.shape))
            down, rows = functools.reduce(np.multiply.outer, outer).ravel(), values[channel].view(-1, len(last))
            real, imaginary = (rows @ _as_pairs(last)).numpy().T
            old = np.einsum("i,i", real + 1j * imaginary, down).conjugate()
            change = (np.exp(level + 1j * np.angle(old)) - old) / rows.numel()
            rows.addmm_(_as_pairs(down * change), _as_pairs(last.conjugate()).T)
        entry.replace(values)


def _has_ranges(t: Any, channels: int) -> bool:
    ranges = t.rand_noise.intensity_range
    return np.ndim(ranges) < 2 or len(ranges) == channels


def _as_pairs(numbers: AnyArray) -> torch.Tensor:
    return torch.view_as_real(torch.from_numpy(numbers.astype(np.complex64)))
