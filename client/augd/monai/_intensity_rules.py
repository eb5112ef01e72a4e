"""Rules for intensity steps. The rows are those that the server's operations take."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from monai.networks.layers.convutils import gaussian_1d
from monai.transforms.intensity import dictionary as mt
from monai.transforms.transform import RandomizableTransform
from monai.utils.misc import ensure_tuple_rep

from .. import Gamma, Rescale, Transform, Window
from .._for_adapters import PresetIntensity
from ._entries import Entries, PendingEntry
from ._rules import HUGE, LARGE, MEDIUM, each, fires, is_float32, require, require_float32, rule

_OTHER_NOISE = "the noise has the same distribution, but comes from augd's generator"
_MOST_ITEMS = 1024  # holes, or points of a curve
_CUBIC_TERMS = [powers for powers in itertools.product(range(4), repeat=3) if sum(powers) < 4]
# Row i has the powers of x in Legendre's polynomial i.
_LEGENDRE = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [-0.5, 0, 1.5, 0], [0, -1.5, 0, 2.5]])


def _per(inner: Any) -> Any:
    return "C" if inner.channel_wise else None


def _adjust(t: Any, entries: Entries, step: Transform) -> None:
    for entry in each(t, entries):
        entry.adjust(step)


def _drawn_for_channels(t: Any, entries: Entries, inner: Any, name: str) -> list[float]:
    """One number, or one for each channel."""
    inner.randomize(np.empty((each(t, entries)[0].channels, 0)))
    return list(np.atleast_1d(getattr(inner, name)))


def _check_shift(t: Any) -> None:
    require(not any(t.factor_key), "augd does not support factor_key, which reads each image's metadata")


@rule(mt.ShiftIntensityd, mt.RandShiftIntensityd, check=_check_shift, fits=is_float32)
def _shift(t: Any, entries: Entries) -> None:
    if isinstance(t, mt.ShiftIntensityd):
        _adjust(t, entries, PresetIntensity("linear", [[1, t.shifter.offset]]))
    elif fires(t):
        offsets = _drawn_for_channels(t, entries, t.shifter, "_offset")
        _adjust(t, entries, PresetIntensity("linear", [[1, offset] for offset in offsets]))


@rule(mt.RandScaleIntensityd, check=lambda t: require_float32(t.scaler))
def _scale(t: Any, entries: Entries) -> None:
    if fires(t):
        factors = _drawn_for_channels(t, entries, t.scaler, "factor")
        _adjust(t, entries, PresetIntensity("linear", [[1 + factor, 0] for factor in factors]))


def _check_contrast(t: Any) -> None:
    require_float32(t.scaler)
    require(t.scaler.fixed_mean, "augd supports it only with fixed_mean=True")


@rule(mt.RandScaleIntensityFixedMeand, check=_check_contrast, fits=is_float32)
def _contrast(t: Any, entries: Entries) -> None:
    if fires(t):
        factors = _drawn_for_channels(t, entries, t.scaler, "factor")
        _adjust(t, entries, PresetIntensity("contrast", [[1 + factor, t.scaler.preserve_range] for factor in factors]))


def _check_std_shift(t: Any) -> None:
    require_float32(t.shifter)
    require(not t.shifter.nonzero, "augd does not support nonzero=True in this transform")


@rule(mt.RandStdShiftIntensityd, check=_check_std_shift)
def _std_shift(t: Any, entries: Entries) -> None:
    if fires(t):
        t.shifter.randomize(None)
        _adjust(t, entries, PresetIntensity("linear_in_deviations", [[1, t.shifter.factor]], _per(t.shifter) or ""))


def _noise(kind: str, inner: Any, most: Sequence[float]) -> PresetIntensity:
    """MONAI's `randomize` would make the noise itself, which is the slow part."""
    RandomizableTransform.randomize(inner, None)
    rows = [[inner.R.uniform(0, std) if inner.sample_std else std] for std in most]
    return PresetIntensity(kind, rows, number=int(inner.R.randint(2**63, dtype=np.int64)))


def _check_gaussian_noise(t: Any) -> Iterator[str]:
    inner = t.rand_gaussian_noise
    require_float32(inner)
    require(isinstance(inner.mean, Real) and isinstance(inner.std, Real), "its mean and std are not plain numbers")
    yield _OTHER_NOISE


@rule(mt.RandGaussianNoised, check=_check_gaussian_noise, pays_from=MEDIUM)
def _gaussian_noise(t: Any, entries: Entries) -> None:
    if fires(t):
        inner = t.rand_gaussian_noise
        _adjust(t, entries, _noise("noise", inner, [inner.std]))  # all keys get the same noise
        if inner.mean:
            _adjust(t, entries, PresetIntensity("linear", [[1, inner.mean]]))


def _check_rician_noise(t: Any) -> Iterator[str]:
    inner = t.rand_rician_noise
    require_float32(inner)
    require(not np.any(inner.mean) and not inner.relative, "augd supports it only with mean=0 and relative=False")
    require(inner.channel_wise or isinstance(inner.std, Real), "its std is not a plain number")
    yield _OTHER_NOISE


@rule(mt.RandRicianNoised, check=_check_rician_noise, pays_from=MEDIUM)
def _rician_noise(t: Any, entries: Entries) -> None:
    inner = t.rand_rician_noise
    for entry in each(t, entries) if fires(t) else ():
        entry.adjust(
            _noise("folding_rician", inner, ensure_tuple_rep(inner.std, entry.channels if inner.channel_wise else 1))
        )


def smooth(entries: list[PendingEntry], sigmas: Any, approx: str, sharpen: float | None = None) -> None:
    for entry in entries:
        weights = []
        for sigma, length in zip(ensure_tuple_rep(sigmas, len(entry.shape)), entry.shape):
            bell = gaussian_1d(torch.as_tensor(sigma), 4.0, approx)
            unused = max(len(bell) // 2 - (length - 1), 0)  # those that could meet only the zeros around the image
            weights.append(bell[unused : len(bell) - unused].tolist())
        entry.adjust(PresetIntensity.of_filter(weights, sharpen))


@rule(mt.GaussianSmoothd, pays_from=MEDIUM)
def _fixed_smooth(t: Any, entries: Entries) -> None:
    smooth(each(t, entries), t.converter.sigma, t.converter.approx)


@rule(mt.RandGaussianSmoothd, pays_from=MEDIUM)
def _smooth(t: Any, entries: Entries) -> None:
    if fires(t):
        drawn, ndim = t.rand_smooth, len(each(t, entries)[0].shape)
        drawn.randomize(None)
        smooth(each(t, entries), (drawn.x, drawn.y, drawn.z)[:ndim], drawn.approx)


@rule(mt.RandGaussianSharpend, pays_from=MEDIUM)
def _sharpen(t: Any, entries: Entries) -> None:
    if fires(t):
        drawn, ndim = t.rand_sharpen, len(each(t, entries)[0].shape)
        drawn.randomize(None)
        smooth(each(t, entries), (drawn.x1, drawn.y1, drawn.z1)[:ndim], drawn.approx)
        smooth(each(t, entries), (drawn.x2, drawn.y2, drawn.z2)[:ndim], drawn.approx, drawn.a)


def _check_gamma(t: Any) -> None:
    require(np.min(t.adjuster.gamma) > 0, "its gamma can be 0 or negative")


@rule(mt.AdjustContrastd, mt.RandAdjustContrastd, check=_check_gamma, fits=is_float32, pays_from=LARGE)
def _gamma(t: Any, entries: Entries) -> None:
    inner, gamma = t.adjuster, t.adjuster.gamma
    if isinstance(t, mt.RandAdjustContrastd):
        if not fires(t):
            return
        inner.randomize(None)
        gamma = inner.gamma_value
    _adjust(t, entries, Gamma(gamma, bool(inner.invert_image), bool(inner.retain_stats)))


def _check_histogram(t: Any) -> None:
    require(t.shifter.num_control_points[1] <= _MOST_ITEMS, f"it can have over {_MOST_ITEMS} control points")


@rule(mt.RandHistogramShiftd, check=_check_histogram, fits=is_float32, pays_from=MEDIUM)
def _histogram(t: Any, entries: Entries) -> None:
    if fires(t):
        t.shifter.randomize(None)
        _adjust(t, entries, PresetIntensity("curve", [t.shifter.floating_control_points]))


def _check_bias(t: Any) -> Iterator[str]:
    require_float32(t.rand_bias_field)
    require(t.rand_bias_field.degree <= 3, "augd's bias fields are of degree 3 at most")
    yield "augd runs it only on 3D images, and MONAI still runs it on 2D ones"


@rule(
    mt.RandBiasFieldd, check=_check_bias, fits=lambda _, entry: sum(n > 1 for n in entry.shape) == 3, pays_from=MEDIUM
)
def _bias(t: Any, entries: Entries) -> None:
    if fires(t):
        drawn, legendre = t.rand_bias_field, np.zeros((4, 4, 4))
        drawn.randomize(each(t, entries)[0].shape)
        for degrees, weight in zip((term for term in _CUBIC_TERMS if sum(term) <= drawn.degree), drawn._coeff):
            legendre[degrees] = weight
        monomials = np.einsum("abc,ai,bj,ck->ijk", legendre, _LEGENDRE, _LEGENDRE, _LEGENDRE)
        _adjust(t, entries, PresetIntensity("bias", [[monomials[powers] for powers in _CUBIC_TERMS]]))


def _check_dropout(t: Any) -> Iterator[str]:
    if not (t.dropper.dropout_holes or isinstance(t.dropper.fill_value, Real)):
        yield "the random fill has the same distribution, but comes from a quicker generator"


@rule(mt.RandCoarseDropoutd, check=_check_dropout, fits=is_float32)
def _dropout(t: Any, entries: Entries) -> None:
    if not fires(t):
        return
    inner = t.dropper
    inner.randomize(each(t, entries)[0].shape)
    is_constant = isinstance(inner.fill_value, Real)
    if is_constant and inner.dropout_holes and len(inner.hole_coords) <= _MOST_ITEMS:
        row = [inner.fill_value]
        for _, *hole in inner.hole_coords:
            box = [slice(0, 1), *hole][-3:]
            row += [part.start for part in box] + [part.stop for part in box]
        _adjust(t, entries, PresetIntensity("erase", [row]))
    elif is_constant or inner.dropout_holes:
        _change_holes(inner, each(t, entries))
    else:
        for entry in each(t, entries):
            values = entry.present()
            low, high = inner.fill_value or map(float, values.aminmax())
            result = _uniform(inner.R.randint(2**63, dtype=np.int64), values.shape).mul_(high - low).add_(low)
            for hole in inner.hole_coords:
                result[hole] = values[hole]
            entry.replace(result)


def _uniform(seed: int, shape: torch.Size) -> torch.Tensor:
    """Floats from 0 to 1. Random fractions under the exponent of 1 are quicker to make than a generator's floats."""
    bits = np.random.SFC64(seed).random_raw(-(-shape.numel() // 2)).view(np.uint32)[: shape.numel()]
    bits &= 0x007FFFFF
    bits |= 0x3F800000
    return torch.from_numpy(bits.view(np.float32).reshape(shape)).sub_(1)


@rule(mt.RandCoarseShuffled, fits=is_float32)
def _shuffle(t: Any, entries: Entries) -> None:
    if fires(t):
        t.shuffle.randomize(each(t, entries)[0].shape)
        _change_holes(t.shuffle, each(t, entries))


def _change_holes(inner: Any, entries: list[PendingEntry]) -> None:
    """Every voxel in them takes one of MONAI's own random numbers."""
    for entry in entries:
        entry.replace(torch.from_numpy(inner._transform_holes(entry.present(to_change=True).numpy())))


def _scaling(
    kind: type, inner: str, pays_from: float, *differences: str
) -> Callable[[Callable[[Any], Transform]], Any]:
    """For a transform that one public step matches. Arguments that the step refuses leave it in MONAI."""

    def register(step_for: Callable[[Any], Transform]) -> Any:
        def check(t: Any) -> Sequence[str]:
            require_float32(getattr(t, inner))
            step_for(getattr(t, inner))
            return differences

        return rule(kind, check=check, pays_from=pays_from)(
            lambda t, entries: _adjust(t, entries, step_for(getattr(t, inner)))
        )

    return register


def _rising(low: Any, high: Any) -> tuple[float, float]:
    require(
        isinstance(low, Real) and isinstance(high, Real) and low < high,
        f"its output range, {low} to {high}, is not a pair of increasing numbers",
    )
    return low, high


@_scaling(mt.ScaleIntensityRanged, "scaler", HUGE)
def _window(inner: Any) -> Transform:
    return Window(inner.a_min, inner.a_max, to=_rising(inner.b_min, inner.b_max), clip=bool(inner.clip))


@_scaling(mt.ScaleIntensityd, "scaler", HUGE, "a constant image becomes minv, where MONAI multiplies it by minv")
def _rescale(inner: Any) -> Transform:
    if inner.minv is None and inner.maxv is None:
        return PresetIntensity("linear", [[1 + (inner.factor or 0), 0]])
    return Rescale(to=_rising(inner.minv, inner.maxv), per=_per(inner))


@_scaling(
    mt.ScaleIntensityRangePercentilesd,
    "scaler",
    MEDIUM,
    "if the two percentiles are equal, augd takes their difference as 1, where MONAI only shifts the image",
)
def _percentiles(inner: Any) -> Transform:
    low, high = to = _rising(inner.b_min, inner.b_max)
    if inner.relative:
        to = low + (high - low) * inner.lower / 100, low + (high - low) * inner.upper / 100
    return Rescale((inner.lower, inner.upper), to, bool(inner.clip), per=_per(inner))
