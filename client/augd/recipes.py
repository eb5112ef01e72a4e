"""Whole training recipes. They use public transforms only, so copy one to change it."""

import operator
from collections.abc import Sequence
from typing import Any

import augd

__all__ = ["nnunet"]

_ANISOTROPY = 3
_OBLONG = 1.5


def nnunet(
    patch_size: Sequence[int],
    *,
    in_plane_only: bool | None = None,
    mirror_axes: str | None = None,
    masked_channels: Sequence[int] = (),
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
        **pipeline_options: Passed to `Pipeline`, such as `seed`, `server` or `timeout`.
    """
    size, masked = _whole_numbers(patch_size), _whole_numbers(masked_channels)
    if size is None or len(size) not in (2, 3) or min(size) < 1:
        raise augd.InvalidInput(f"nnunet: patch_size must be (Y, X) or (Z, Y, X), each 1 or more, not {patch_size!r}")
    if masked is None or min(masked, default=0) < 0:
        raise augd.InvalidInput(
            f"nnunet: masked_channels must list channel indices, such as [0, 2], not {masked_channels!r}"
        )
    if in_plane_only not in (None, False, True):
        raise augd.InvalidInput(f"nnunet: in_plane_only must be True, False or None, not {in_plane_only!r}")
    if not isinstance(mirror_axes, str | None):
        raise augd.InvalidInput(
            f"nnunet: mirror_axes must be letters, such as 'YX', or '' for none, not {mirror_axes!r}"
        )
    spatial = "ZYX"[-len(size) :]
    if in_plane_only is None:
        in_plane_only = len(size) == 3 and max(size) / size[0] > _ANISOTROPY
    axes = "YX" if in_plane_only else spatial
    degrees = (15 if max(size) / min(size) > _OBLONG else 180) if len(size) == 2 else 180 if in_plane_only else 30

    transforms = [
        augd.Rotate((-degrees, degrees), axes, p=0.2),
        # nnU-Net's factor is that of the region read, so above 1 shrinks the content.
        augd.Scale((0.7, 1.4), axes, inverse=True, p=0.2),
        augd.CenterCrop(size),
        augd.Noise((0, 0.1), p=0.1),
        augd.Blur((0.5, 1), isotropic=False, units="voxels", per="C", p_channel=0.5, p=0.2),
        augd.Brightness(augd.Split(0.75, 1.25), per="C", p=0.15),
        augd.Contrast(augd.Split(0.75, 1.25), keep_range=True, per="C", p=0.15),
        augd.LowResolution((0.5, 1), axes, per="C", p_channel=0.5, p=0.25),
        augd.Gamma(augd.Split(0.7, 1.5), invert=True, keep_stats=True, per="C", p=0.1),
        augd.Gamma(augd.Split(0.7, 1.5), keep_stats=True, per="C", p=0.3),
    ]
    if mirror_axes != "":
        transforms.append(augd.Flip(mirror_axes))
    if masked:
        transforms.append(augd.ZeroWhere("label", -1, masked))
    transforms.append(augd.Relabel({-1: 0}))
    # With no channel to mask, a fill of -1 would only become 0, and 0 suits unsigned labels too.
    targets = {
        "image": augd.Image(),
        "label": augd.Label(fill=-1 if masked else 0, smooth=True),
    }
    return augd.Pipeline(transforms, **{"axes": "C" + spatial, "targets": targets, **pipeline_options})


def _whole_numbers(values: Any) -> tuple[int, ...] | None:
    """Flags are refused, so that nnU-Net's one flag a channel is not read as the indices 0 and 1."""
    try:
        listed = list(values)
        return None if any(isinstance(value, bool) for value in listed) else tuple(map(operator.index, listed))
    except TypeError:
        return None
