"""Whole training recipes. They use public transforms only, so copy one to change it."""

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
    size = tuple(patch_size) if hasattr(patch_size, "__len__") else ()
    if len(size) not in (2, 3):
        raise augd.InvalidInput(f"nnunet: patch_size must be (Y, X) or (Z, Y, X), not {patch_size!r}")
    crop = augd.CenterCrop(size)
    spatial = "ZYX"[-len(size) :]
    if in_plane_only is None:
        in_plane_only = len(size) == 3 and max(size) / size[0] > _ANISOTROPY
    axes = "YX" if in_plane_only else spatial
    degrees = (15 if max(size) / min(size) > _OBLONG else 180) if len(size) == 2 else 180 if in_plane_only else 30

    transforms = [
        augd.Rotate((-degrees, degrees), axes, p=0.2),
        # nnU-Net's factor is that of the region read, so above 1 shrinks the content.
        augd.Scale((0.7, 1.4), axes, inverse=True, p=0.2),
        crop,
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
    if len(masked_channels):
        transforms.append(augd.ZeroWhere("label", -1, masked_channels))
    transforms.append(augd.Relabel({-1: 0}))
    # With no channel to mask, nothing tells a fill of -1 from 0, and 0 suits unsigned labels too.
    targets = {
        "image": augd.Image(),
        "label": augd.Label(fill=-1 if len(masked_channels) else 0, smooth=True),
    }
    return augd.Pipeline(transforms, **{"axes": "C" + spatial, "targets": targets, **pipeline_options})
