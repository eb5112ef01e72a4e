"""StarDist's and Cellpose's recipes."""

from collections.abc import Hashable, Sequence
from typing import Any

import augd

from ._arguments import is_number, read_patch_size, require_flags


def stardist(
    patch_size: Sequence[int],
    *,
    normalize: bool = True,
    p_foreground: float = 0.9,
    centres: Hashable | None = None,
    **pipeline_options: Any,
) -> "augd.Pipeline":
    """Returns the patch sampling of StarDist 0.9, with the normalisation and augmenter of its training notebooks.

    A sample has a whole `image`, with channels last or without channels, and its `label`. The transforms are:

    | Transform | Values |
    |---|---|
    | `Rescale` | each channel's percentiles 1 and 99.8 become 0 and 1, without clipping |
    | `RandomCrop` | anywhere around a labelled voxel with probability `p_foreground`, and otherwise uniform |
    | `Transpose`, `Flip` | any of the eight symmetries of a square in YX; Z is never flipped |
    | `Brightness` | one factor of 0.6 to 2 and one offset of -0.2 to 0.2 for all channels |
    | `Noise` | a sigma of 0 to 0.02, in 2D only |

    Args:
        patch_size: The size of the result in voxels, as `(Y, X)` or `(Z, Y, X)`.
        normalize: Whether to include `Rescale`. Pass False if the images are already normalised.
        p_foreground: The probability that the patch is placed on an object, which is StarDist's
            `train_foreground_only`.
        centres: The key of a mask, or of its `Locations`, whose voxels are the possible centres of those patches. With
            None, they lie anywhere around a labelled voxel.
        **pipeline_options: Arguments for `Pipeline`, such as `seed`, `server` or `timeout`. `axes` and `targets`
            replace the recipe's own.

    Examples:
        >>> label = np.zeros((100, 100), np.uint16)
        >>> label[70:80, 20:30] = 5
        >>> patch = augd.recipes.stardist((32, 32), p_foreground=1)({"image": label * 100, "label": label})
        >>> patch["image"].shape, np.unique(patch["label"]).tolist()
        ((32, 32), [0, 5])
    """
    size = read_patch_size("stardist", patch_size)
    require_flags("stardist", normalize=normalize)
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
    """Returns the normalisation and `random_rotate_and_resize` of Cellpose 4.2, with the defaults of its `train_seg`.

    The recipe is 2D. A sample has a whole `image`, with channels first or without channels, and any of these:

    - `label` holds instance ids, and is sampled by nearest.
    - `cellprob` holds the cell probability. It is interpolated linearly, and comes back as float32.
    - `flows` has the shape `(2, Y, X)`, with the Y flow first. The vectors rotate and flip with the image, and keep
      their length.

    | Transform | Values |
    |---|---|
    | `Rescale` | each channel's percentiles 1 and 99 become 0 and 1, without clipping |
    | `Resample` | to a spacing of 1, only with `rescale` |
    | `Flip` | along X, with probability 0.5 |
    | `Rotate` | by any angle |
    | `Scale` | from `1 - scale_range / 2` to `1 + scale_range / 2` |
    | `RandomCrop` | fused with the four above into one resampling, with a fill of 0 |

    Args:
        patch_size: The size of the result in pixels, as `(Y, X)`.
        normalize: Whether to include `Rescale`. Pass False if the images are already normalised.
        scale_range: The width of the range of scale factors, from 0 to below 2.
        rescale: Whether to enlarge each sample by its `spacing` first. Set that to the cell diameter that you want,
            divided by the diameter in the image.
        **pipeline_options: Arguments for `Pipeline`, such as `seed`, `server` or `spacing`. `axes` and `targets`
            replace the recipe's own.

    Examples:
        >>> image, flows = np.eye(100, dtype=np.float32), np.full((2, 100, 100), 0.5**0.5, np.float32)
        >>> patch = augd.recipes.cellpose((32, 32))({"image": image, "flows": flows})
        >>> patch["flows"].shape, round(float(np.hypot(*patch["flows"][:, 16, 16])), 3)
        ((2, 32, 32), 1.0)
    """
    size = read_patch_size("cellpose", patch_size, volumes=False)
    require_flags("cellpose", normalize=normalize, rescale=rescale)
    if not (is_number(scale_range) and 0 <= scale_range < 2):
        raise augd.InvalidInput(f"cellpose: scale_range must be 0 or more and below 2, not {scale_range!r}")
    transforms: list[augd.Transform] = [augd.Rescale((1, 99), per="C")] if normalize else []
    if rescale:
        transforms.append(augd.Resample(1, antialias=False))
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
