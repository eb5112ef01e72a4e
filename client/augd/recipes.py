"""Whole training recipes. They use public transforms only, so copy one to change it."""

import itertools
import math
import numbers
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

import augd

__all__ = ["cellpose", "nnunet", "nnunet_da5", "stardist"]

_ANISOTROPY = 3
_OBLONG = 1.5
# A normal distribution is a mixture of uniform ones. These four half-widths make one of deviation 0.5.
_NORMAL_REACHES = (0.41, 0.67, 0.89, 1.26)
# So narrow a Gaussian reaches only the nearest neighbours, and an unsharp mask is then a multiple of the Laplacian.
_NARROW_SIGMA = 0.25
_LAPLACIAN_GAIN = 2 + math.exp(0.5 / _NARROW_SIGMA**2)


def nnunet(
    patch_size: Sequence[int],
    *,
    in_plane_only: bool | None = None,
    mirror_axes: str | None = None,
    masked_channels: Sequence[int] = (),
    degrees: float | Sequence[float] | None = None,
    **pipeline_options: Any,
) -> "augd.Pipeline":
    """nnU-Net's default augmentation, for samples with `image` (channels first) and `label`.

    Args:
        patch_size: (Y, X) or (Z, Y, X). The patch is cut from the middle of the sample.
        in_plane_only: Turn and scale only within YX. By default, where the patch is over three times as
            wide as it is deep.
        mirror_axes: The axes that may be mirrored: all by default, and "" for none.
        masked_channels: Image channels to set to 0 where the label is -1, as it is beyond the sample's edge.
            The label's dtype must then be signed.
        degrees: The range of each angle, as (low, high), or the largest angle either way. By default it follows the
            patch's shape, as in nnU-Net.
        **pipeline_options: Passed to `Pipeline`, such as `seed`, `server` or `timeout`.
    """
    plan = _nnunet_plan("nnunet", patch_size, in_plane_only, mirror_axes, masked_channels, degrees)
    transforms = [
        augd.Rotate(plan.degrees, plan.warped, p=0.2),
        # nnU-Net's factor is that of the region read, so above 1 shrinks the content.
        augd.Scale((0.7, 1.4), plan.warped, inverse=True, p=0.2),
        augd.CenterCrop(plan.size),
        augd.Noise((0, 0.1), p=0.1),
        augd.Blur((0.5, 1), isotropic=False, units="voxels", per="C", p_channel=0.5, p=0.2),
        augd.Brightness(augd.Split(0.75, 1.25), per="C", p=0.15),
        augd.Contrast(augd.Split(0.75, 1.25), keep_range=True, per="C", p=0.15),
        augd.LowResolution((0.5, 1), plan.warped, per="C", p_channel=0.5, p=0.25),
        augd.Gamma(augd.Split(0.7, 1.5), invert=True, keep_stats=True, per="C", p=0.1),
        augd.Gamma(augd.Split(0.7, 1.5), keep_stats=True, per="C", p=0.3),
        *plan.mirroring,
    ]
    return _nnunet_pipeline(transforms, plan, pipeline_options)


def nnunet_da5(
    patch_size: Sequence[int],
    *,
    in_plane_only: bool | None = None,
    mirror_axes: str | None = None,
    masked_channels: Sequence[int] = (),
    degrees: float | Sequence[float] | None = None,
    **pipeline_options: Any,
) -> "augd.Pipeline":
    """The heavier augmentation of nnU-Net's DA5 trainer. Samples and arguments are those of `nnunet`.

    Its blanked boxes hold 0, where nnU-Net's hold their own mean. docs/nnunet.md lists every difference.
    """
    plan = _nnunet_plan("nnunet_da5", patch_size, in_plane_only, mirror_axes, masked_channels, degrees)
    lengths = dict(zip(plan.spatial, plan.size))
    equal = "".join(axis for axis, length in lengths.items() if plan.size.count(length) > 1)
    widths = {axis: augd.LogUniform(max(length // 6, 1), length) for axis, length in lengths.items()}
    half: dict[str, Any] = {"per": "C", "p_channel": 0.5}
    local: dict[str, Any] = {"sigma": widths, "units": "voxels", **half}

    transforms = [
        augd.Compose([augd.Rotate(plan.degrees, plane, p=0.5) for plane in _planes(plan.warped)], p=0.4),
        augd.Scale((0.7, 1.43), plan.warped, isotropic=False, inverse=True, p=0.2),
        augd.CenterCrop(plan.size),
    ]
    if equal:
        transforms += [
            augd.OneOf([augd.Rot90(axes=plane) for plane in _planes(equal)], p=0.5),
            augd.Transpose(equal, p=0.5),
        ]
    median = augd.OneOf([augd.Median(size, **half) for size in range(2, 8)])
    transforms += [
        augd.OneOf([median, augd.Blur((0.3, 1.5), units="voxels", **half)], p=0.2),
        augd.Noise((0, 0.1), p=0.1),
        augd.OneOf([augd.Brightness(offset=(-reach, reach), **half) for reach in _NORMAL_REACHES], p=0.1),
        augd.OneOf([augd.Contrast(augd.Split(0.5, 2), keep_range, **half) for keep_range in (True, False)], p=0.2),
        augd.LowResolution((0.25, 1), plan.warped, p=0.15, **half),
        # Unlike the default recipe's, both are of the negated image.
        *[augd.Gamma(augd.Split(0.7, 1.5), invert=True, keep_stats=True, per="C", p=0.1)] * 2,
        *plan.mirroring,
        augd.OneOf([augd.Cutout(box, (1, 4), **half) for box in itertools.product(*map(_box_sides, plan.size))], p=0.4),
        augd.OneOf([augd.BrightnessGradient(amount, **local) for amount in ((-5, -1), (1, 5))], p=0.3),
        augd.OneOf([augd.LocalGamma(gamma, **local) for gamma in ((0.01, 0.8), (1.5, 4))], p=0.3),
        augd.Sharpen((0.1 * _LAPLACIAN_GAIN, _LAPLACIAN_GAIN), _NARROW_SIGMA, units="voxels", p=0.2, **half),
    ]
    return _nnunet_pipeline(transforms, plan, pipeline_options)


def stardist(
    patch_size: Sequence[int],
    *,
    normalize: bool = True,
    p_foreground: float = 0.9,
    centres: Hashable | None = None,
    **pipeline_options: Any,
) -> "augd.Pipeline":
    """StarDist's patch sampling and its notebooks' augmenter, for whole `image`s (channels last) and their `label`.

    Args:
        patch_size: (Y, X) or (Z, Y, X).
        normalize: Map each channel's percentiles 1 and 99.8 to 0 and 1. Turn it off if the images already are.
        p_foreground: The chance that the patch is made to hold an object, StarDist's `train_foreground_only`.
        centres: The key of a mask, or of its `Locations`, on which those patches are centred.
            By default they lie anywhere around a labelled voxel.
        **pipeline_options: Passed to `Pipeline`, such as `seed`, `server` or `timeout`.
    """
    size = _patch_size("stardist", patch_size)
    _require_flags("stardist", normalize=normalize)
    if not isinstance(centres, Hashable):
        raise augd.InvalidInput("stardist: centres must be the key of an entry in the sample, and not its values")
    targets: dict[Hashable, augd.Target] = {"image": augd.Image(), "label": augd.Label()}
    transforms: list[augd.Transform] = [augd.Rescale((1, 99.8), per="C")] if normalize else []
    if centres is None:
        transforms.append(augd.RandomCrop(size, "label", p_foreground, jitter=0.5))
    else:
        transforms.append(augd.RandomCrop(size, centres, p_foreground))
        targets.setdefault(centres, augd.Label())
    if size[-2] == size[-1]:
        transforms.append(augd.Transpose("YX"))
    transforms += [augd.Flip("YX"), augd.Brightness((0.6, 2), (-0.2, 0.2))]
    if len(size) == 2:
        transforms.append(augd.Noise((0, 0.02)))
    return augd.Pipeline(transforms, **{"axes": "ZYX"[-len(size) :] + "C", "targets": targets, **pipeline_options})


def cellpose(
    patch_size: Sequence[int],
    *,
    normalize: bool = True,
    scale_range: float = 0.5,
    rescale: bool = False,
    **pipeline_options: Any,
) -> "augd.Pipeline":
    """Cellpose's augmentation, for whole `image`s (channels first) and any of `label`, `cellprob` and `flows` (Y, X).

    Args:
        patch_size: (Y, X).
        normalize: Map each channel's percentiles 1 and 99 to 0 and 1. Turn it off if the images already are.
        scale_range: The width of the range of scales, whose middle is 1.
        rescale: First resample to a spacing of 1. Give each sample a `spacing` of the wanted diameter over its own.
        **pipeline_options: Passed to `Pipeline`, such as `seed`, `server` or `timeout`.
    """
    size = _patch_size("cellpose", patch_size, volumes=False)
    _require_flags("cellpose", normalize=normalize, rescale=rescale)
    if not (_is_number(scale_range) and 0 <= scale_range < 2):
        raise augd.InvalidInput(f"cellpose: scale_range must be 0 or more and below 2, not {scale_range!r}")
    transforms: list[augd.Transform] = [augd.Rescale((1, 99), per="C")] if normalize else []
    if rescale:
        transforms.append(augd.Resample(1))
    transforms += [
        augd.Flip("X"),
        augd.Rotate(),
        augd.Scale((1 - scale_range / 2, 1 + scale_range / 2)),
        augd.RandomCrop(size),
    ]
    targets = {
        "image": augd.Image(),
        "label": augd.Label(),
        "cellprob": augd.Image(intensity=False, dtype="float32"),
        "flows": augd.Vectors(stretch=False),
    }
    return augd.Pipeline(transforms, **{"axes": "CYX", "targets": targets, **pipeline_options})


class _NnunetPlan(NamedTuple):
    """What both of nnU-Net's recipes make of their arguments."""

    size: tuple[int, ...]
    spatial: str
    warped: str
    degrees: tuple[float, ...]
    mirroring: list["augd.Transform"]
    masked: tuple[int, ...]


def _nnunet_plan(
    recipe: str, patch_size: Any, in_plane_only: Any, mirror_axes: Any, masked_channels: Any, degrees: Any
) -> _NnunetPlan:
    size, masked = _patch_size(recipe, patch_size), _whole_numbers(masked_channels)
    if masked is None or min(masked, default=0) < 0:
        raise augd.InvalidInput(
            f"{recipe}: masked_channels must list channel indices, such as [0, 2], not {masked_channels!r}"
        )
    if in_plane_only not in (None, False, True):
        raise augd.InvalidInput(f"{recipe}: in_plane_only must be True, False or None, not {in_plane_only!r}")
    if not isinstance(mirror_axes, str | None):
        raise augd.InvalidInput(
            f"{recipe}: mirror_axes must be letters, such as 'YX', or '' for none, not {mirror_axes!r}"
        )
    spatial = "ZYX"[-len(size) :]
    if in_plane_only is None:
        in_plane_only = len(size) == 3 and max(size) / size[0] > _ANISOTROPY
    if degrees is None:
        degrees = (15 if max(size) / min(size) > _OBLONG else 180) if len(size) == 2 else 180 if in_plane_only else 30
    mirroring: list[augd.Transform] = [] if mirror_axes == "" else [augd.Flip(mirror_axes)]
    return _NnunetPlan(size, spatial, "YX" if in_plane_only else spatial, _angles(recipe, degrees), mirroring, masked)


def _nnunet_pipeline(transforms: list["augd.Transform"], plan: _NnunetPlan, options: dict[str, Any]) -> "augd.Pipeline":
    masking = [augd.ZeroWhere("label", -1, plan.masked)] if plan.masked else []
    # With no channel to mask, a fill of -1 would only become 0, and 0 suits unsigned labels too.
    targets = {"image": augd.Image(), "label": augd.Label(fill=-1 if plan.masked else 0, smooth=True)}
    return augd.Pipeline(
        [*transforms, *masking, augd.Relabel({-1: 0})], **{"axes": "C" + plan.spatial, "targets": targets, **options}
    )


def _planes(axes: str) -> list[str]:
    return list(map("".join, itertools.combinations(axes, 2)))


def _box_sides(length: int) -> list[int]:
    """Cutout's size is no range, so the quartiles stand for DA5's: from a tenth of the patch to under a third."""
    least = max(length // 10, 1)
    most = max(length // 3 - 1, least)
    quarter = (most - least + 1) // 4
    return sorted({least + quarter, most - quarter})


def _angles(recipe: str, degrees: Any) -> tuple[float, ...]:
    try:
        ends = (-degrees, degrees) if _is_number(degrees) else tuple(degrees)
    except TypeError:
        ends = ()
    if len(ends) != 2 or not all(map(_is_number, ends)) or ends[0] > ends[1]:
        raise augd.InvalidInput(
            f"{recipe}: degrees must be a (low, high) range, or the largest angle, 0 or more, not {degrees!r}"
        )
    return ends


def _patch_size(recipe: str, patch_size: Any, volumes: bool = True) -> tuple[int, ...]:
    size = _whole_numbers(patch_size)
    if size is None or not 2 <= len(size) <= 2 + volumes or min(size) < 1:
        forms = "(Y, X) or (Z, Y, X)" if volumes else "(Y, X)"
        raise augd.InvalidInput(f"{recipe}: patch_size must be {forms}, each 1 or more, not {patch_size!r}")
    return size


def _require_flags(recipe: str, **flags: Any) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):
            raise augd.InvalidInput(f"{recipe}: {name} must be True or False, not {value!r}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _whole_numbers(values: Any) -> tuple[int, ...] | None:
    """Flags are refused, so that nnU-Net's one flag a channel is not read as the indices 0 and 1."""
    try:
        listed = list(values)
        return None if any(isinstance(value, bool) for value in listed) else tuple(map(operator.index, listed))
    except TypeError:
        return None
