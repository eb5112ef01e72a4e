"""SynthSeg's recipe."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import augd

from ._arguments import read_patch_size


def synthseg(
    size: int | Sequence[int], *, swap: Sequence[tuple[int, int]] | None = None, **pipeline_options: Any
) -> "augd.Pipeline":
    """Returns a pipeline that makes a scan of random contrast and resolution from a label, after SynthSeg.

    A sample has a `label` at about 1 mm, with an id for every tissue that should show, and needs no image. The result
    also has a float32 `image` from 0 to 1, with one channel first. The steps are those of Billot et al., 2023, but
    augd's fields are smooth in other ways, so the distribution is similar and not the same.

    | Transform | Values |
    |---|---|
    | `RandomCrop` | anywhere |
    | `Flip` | along X, only with `swap` |
    | `Rotate`, `Scale`, `Shear` | up to 15 degrees, 0.8 to 1.2 along each axis, and up to 0.012 |
    | `Elastic` | up to a thirtieth of the shortest side |
    | `Synthesize`, `Clip` | means of 0 to 1 and deviations of 0 to 0.14, with no value below 0 |
    | `BiasField` | up to 0.7 |
    | `Rescale`, `Gamma` | to 0 to 1, and an exponent of 0.5 to 2 |
    | `LowResolution` | averaged to voxels of up to 4, or slices of up to 8 along one axis |

    Args:
        size: The size of the result in voxels: a number for a cube, `(Z, Y, X)` or `(Y, X)`.
        swap: The pairs of ids that are left and right, or `[]` if there are none. X must then run from left to right.
        **pipeline_options: Arguments for `Pipeline`, such as `seed`, `server` or `timeout`. `axes` and `targets`
            replace the recipe's own.

    Examples:
        >>> label = np.zeros((48, 48, 48), np.uint8)
        >>> label[10:38, 10:38, 10:38] = 3
        >>> sample = augd.recipes.synthseg(32)({"label": label})
        >>> sample["image"].shape, sample["label"].shape
        ((1, 32, 32, 32), (32, 32, 32))
    """
    shape = read_patch_size("synthseg", (size,) * 3 if hasattr(size, "__index__") and not np.ndim(size) else size)
    axes = "ZYX"[-len(shape) :]
    thick = [augd.LowResolution(augd.LogUniform(1 / 8, 1), axis, average=True) for axis in axes]
    transforms = [
        augd.RandomCrop(shape),
        *([] if swap is None else [augd.Flip("X")]),
        augd.Rotate((-15, 15)),
        augd.Scale((0.8, 1.2), isotropic=False),
        augd.Shear((-0.012, 0.012)),
        augd.Elastic((0, min(shape) / 30), units="voxels"),
        augd.Synthesize("label", std=(0, 0.14)),
        augd.Clip(0, 2),
        augd.BiasField((0, 0.7)),
        augd.Rescale(),
        augd.Gamma(augd.LogUniform(0.5, 2)),
        augd.OneOf([augd.LowResolution(augd.LogUniform(1 / 4, 1), average=True), *thick]),
    ]
    targets = {"image": augd.Image(), "label": augd.Label(swap=swap)}
    return augd.Pipeline(transforms, **{"axes": "C" + axes, "targets": targets, **pipeline_options})
