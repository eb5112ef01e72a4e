"""`predict`: a model's ids or scores on an image's own grid."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

from augd_protocol.errors import InvalidInput

from .. import Image, Label, Pad, Pipeline, RandomCrop, Scores
from .._for_adapters import (
    AnyArray,
    Box,
    InverseInParts,
    Scan,
    close_idle_connections,
    declared,
    every_step,
    inverse_in_parts,
    lift,
    number_of_axes,
    preparing_draw,
    spatial_axes,
)
from ._blending import Blender, Part
from ._model import PatchModel, evaluating
from ._patches import Patches

_PART, _FLAT_PART = (8, 96, 768), (1, 768, 768)
_PART_BYTES, _WORTH_FREEING = 2**25, 2**26
_IN_CACHE = 2**17  # scores that are compared at a time


def predict(
    model: Any,
    image: Any,
    pipeline: Pipeline | None = None,
    *,
    patch: int | Sequence[int] | Mapping[str, int] | None = None,
    overlap: float = 0.5,
    flips: str = "",
    batch_size: int = 1,
    output: Literal["ids", "scores"] = "ids",
) -> Any:
    """Segments a whole image or volume with a model that takes patches.

    It applies the pipeline, runs the model on overlapping patches, blends their scores with Gaussian weights, and takes
    those back to the image's own grid. The scores are the model's outputs as they are, so end it with a softmax to
    blend probabilities. Only about 1 GiB of them is held at a time, on the model's device.

    Args:
        model: A module or function from (batch, channels, *spatial) to (batch, classes, *spatial), with the spatial
            axes in the image's order. Of several outputs the first counts, or in a dict `"out"` or `"logits"`. A module
            runs on its own device and in its own dtype, in eval mode and without gradients.
        image: A `Scan`, an array or a tensor. Without a pipeline, an array has its channels first, and one of three
            axes is a volume only if `patch` has three numbers or the model has a `Conv3d`.
        pipeline: What makes an image ready for the model, such as the `prepare` of `Cases`. A `swap` of its label is
            honoured in mirrors. Whatever it crops away gets the id 0, and scores of 0.
        patch: The size that the model takes: a number, one for each spatial axis, or a dict by axis. A smaller image is
            padded as by `Pad`. By default the model takes the whole image.
        overlap: The share of a patch that it has in common with the next along each axis, from 0 to below 1.
        flips: The axes along which to mirror too, such as `"YX"`. The scores of every combination are averaged.
        batch_size: How many patches the model takes at once.
        output: `"ids"` gives the class with the highest score at each voxel. `"scores"` gives them all, as float32.

    Returns:
        Ids with the spatial axes alone, or scores with the classes in place of the image's channels, or else first.
        They are a tensor on the CPU if the image is a tensor, and otherwise a NumPy array.

    Examples:
        >>> import torch
        >>> model = torch.nn.Conv3d(1, 4, 3, padding=1)
        >>> scan = augd.io.Scan(np.ones((1, 10, 40, 40), np.int16), "CZYX", spacing=(3, 1, 1))
        >>> prepare = augd.Pipeline([augd.Resample(2), augd.Window(-175, 250)], axes="CZYX")
        >>> ids = augd.torch.predict(model, scan, prepare, patch=16, flips="YX")
        >>> ids.shape, ids.dtype
        ((10, 40, 40), dtype('uint8'))
    """
    _check(model, image, pipeline, overlap, batch_size, output)
    pipeline = pipeline or Pipeline([], axes=_axes_of(image, patch, model))
    spatial, is_tensor = spatial_axes(pipeline.axes), isinstance(image, torch.Tensor)
    if not isinstance(flips, str) or not set(flips.upper()) <= set(spatial):
        raise InvalidInput(f"flips must be a string of some of the axes {spatial!r}, not {flips!r}")
    prepared, axes, inverse = _prepared(pipeline, image.cpu() if is_tensor else image, patch)
    if prepared.nbytes > _WORTH_FREEING:
        close_idle_connections()  # they hold the image twice more, in shared memory
    patches = Patches(inverse.output_shape, _patch_size(patch, spatial, inverse.output_shape), overlap)
    mirrors = [number - len(spatial) for number, axis in enumerate(spatial) if axis in flips.upper()]
    device = image.device if is_tensor else None
    scores_of = PatchModel(model, prepared, patches, len(spatial), mirrors, inverse.pairs, inverse.mirrors, device)
    with evaluating(model):
        result = _blended(scores_of, patches, inverse, len(spatial), batch_size, output == "ids")
    if len(spatial) == 2:
        result = result[..., 0, :, :]
    if output == "scores" and "C" in axes:
        result = np.moveaxis(result, 0, axes.index("C"))
    return torch.from_numpy(result) if is_tensor else result


def _check(model: Any, image: Any, pipeline: Any, overlap: Any, batch_size: Any, output: Any) -> None:
    if not callable(model):
        raise InvalidInput(f"predict takes a model and then an image, and a {type(model).__name__} cannot be called")
    if number_of_axes(image) < 2:
        raise InvalidInput(
            f"predict takes a Scan or an array, not a {type(image).__name__}: read files with augd.io.read"
        )
    if pipeline is not None and not isinstance(pipeline, Pipeline):
        raise InvalidInput(f"pipeline must be an augd.Pipeline or None, not a {type(pipeline).__name__}")
    if pipeline and any(isinstance(step, RandomCrop) for step in every_step(pipeline.transforms)):
        raise InvalidInput(
            "this pipeline has a RandomCrop, so only that patch would be predicted: pass one that only prepares the "
            "image, and give the size as `patch`"
        )
    if not (isinstance(overlap, int | float | np.floating) and 0 <= overlap < 1):
        raise InvalidInput(f"overlap must be a share from 0 to below 1, not {overlap!r}")
    if not hasattr(batch_size, "__index__") or batch_size < 1:
        raise InvalidInput(f"batch_size must be a whole number of 1 or more, not {batch_size!r}")
    if output not in ("ids", "scores"):
        raise InvalidInput(f"output must be 'ids' or 'scores', not {output!r}")


def _axes_of(image: Any, patch: Any, model: Any) -> str:
    if isinstance(image, Scan):
        return image.axes
    rank = number_of_axes(image)
    if rank > 4:
        raise InvalidInput(
            f"predict takes one image, with no axis for the batch, and this has shape {tuple(image.shape)}"
        )
    if isinstance(patch, Sequence):
        is_volume = len(patch) == 3
    else:
        modules = model.modules() if isinstance(model, torch.nn.Module) else ()
        is_volume = any(isinstance(module, torch.nn.Conv3d) for module in modules)
    return {2: "YX", 3: "ZYX" if is_volume else "CYX", 4: "CZYX"}[rank]


def _prepared(pipeline: Pipeline, image: Any, patch: Any) -> tuple[AnyArray, str, InverseInParts]:
    """The image as the model sees it, as (C, Z, Y, X), and the axes that it came with."""
    targets = dict(declared(pipeline.targets))
    images = [path for path, each in targets.items() if isinstance(each, Image) and not isinstance(each, Scores)]
    path = images[0] if len(images) == 1 else ("image",)
    if len(images) > 1 and path not in images:
        raise InvalidInput("the pipeline has several images, and predict takes one: give that the key 'image'")
    target, key = targets.get(path) or Image(), path[-1] if path else "image"
    if target.zoom != 1:
        raise InvalidInput("predict needs an image whose target has no `zoom`: give it a pipeline without one")
    labels = {own[-1] if own else "label": each for own, each in targets.items() if isinstance(each, Label)}
    pipeline = dataclasses.replace(pipeline, targets=labels | {key: target})
    spatial, advice = spatial_axes(pipeline.axes), "so the prediction is that of one draw: leave its augmentation out"
    draw = preparing_draw(pipeline, {key: image}, 0, advice)
    size = _patch_size(patch, spatial, lift(draw.shape, 1))[-len(spatial) :]
    if any(map(operator.gt, size, draw.shape)):
        pipeline = dataclasses.replace(pipeline, transforms=[*pipeline.transforms, Pad(size)])
        draw = preparing_draw(pipeline, {key: image}, 0, advice)
    inverse = inverse_in_parts(draw)
    array = image.array if isinstance(image, Scan) else image
    result: Any = draw({key: image})[key] if pipeline.transforms or type(array) is not np.ndarray else array
    values = np.asarray(result.float() if getattr(result, "dtype", None) is torch.bfloat16 else result)
    axes = spatial if values.ndim == len(spatial) else target.axes or pipeline.axes
    if set(axes) - set("C" + spatial) or spatial_axes(axes) != spatial:
        raise InvalidInput(f"predict takes channels and the axes {spatial!r}, not {axes!r}: pass one frame at a time")
    values = np.moveaxis(values, axes.index("C"), 0) if "C" in axes else values[None]
    return values if len(spatial) == 3 else values[:, None], axes, inverse


def _patch_size(patch: Any, spatial: str, grid: tuple[int, int, int]) -> tuple[int, ...]:
    whole = dict(zip(spatial, grid[-len(spatial) :]))
    if patch is None or isinstance(patch, Mapping):
        sizes = list((whole | {str(axis).upper(): size for axis, size in (patch or {}).items()}).values())
    else:
        sizes = [patch] * len(spatial) if np.ndim(patch) == 0 else list(patch)
    if len(sizes) != len(spatial) or not all(hasattr(size, "__index__") and size > 0 for size in sizes):
        raise InvalidInput(f"patch must be a whole number above 0, or one for each of {spatial!r}, not {patch!r}")
    return lift(list(map(int, sizes)), 1)


def _blended(
    model: PatchModel, patches: Patches, inverse: InverseInParts, ndim: int, batch_size: int, wants_ids: bool
) -> AnyArray:
    first = model([(0, 0, 0)])  # the classes decide the size of all else
    classes = first.shape[1]
    if wants_ids and classes == 1:
        raise InvalidInput("the model has one channel, so there is no class to choose: threshold output='scores'")
    blender = Blender(patches, ndim, first)
    del first
    if wants_ids:
        result = np.empty(inverse.input_shape, np.uint8 if classes <= 256 else np.int32)
    else:
        result = np.empty((classes, *inverse.input_shape), np.float32)
    for part in blender.parts(_parts(inverse, classes), model, batch_size):
        scores = blender.read(part.box) if inverse.is_identity else inverse.apply(blender, part.box)
        values = _best(scores.reshape(classes, -1)) if wants_ids else scores
        own = part.box.part_of(result)
        own[...] = values.reshape(own.shape)
    return result


def _parts(inverse: InverseInParts, classes: int) -> list[Part]:
    grid = inverse.input_shape
    size = list(map(min, _FLAT_PART if grid[0] == 1 else _PART, grid))
    while True:
        middle = Box.spanning([((length - side) // 2, (length + side) // 2) for length, side in zip(grid, size)])
        voxels = max(math.prod(size), math.prod(inverse.reads(middle).shape))
        if 4 * classes * voxels <= _PART_BYTES or max(size) <= 16:
            break
        size[size.index(max(size))] = (max(size) + 1) // 2
    cuts = [[(at, min(at + side, length)) for at in range(0, length, side)] for length, side in zip(grid, size)]
    return [Part(box, inverse.reads(box)) for box in map(Box.spanning, itertools.product(*cuts))]


def _best(scores: AnyArray) -> AnyArray:
    """`argmax` along the first axis, in a tenth of its time."""
    classes, count = scores.shape
    ranks = np.arange(classes, 0, -1, dtype=np.min_scalar_type(classes))[:, None]
    best, step = np.empty(count, ranks.dtype), max(1024, _IN_CACHE // classes)
    for start in range(0, count, step):
        some = scores[:, start : start + step]
        ((some == some.max(axis=0)).view(np.uint8) * ranks).max(axis=0, out=best[start : start + step])
    if not best.all():
        raise InvalidInput("the model gave scores that are NaN: check its weights, and the image for NaN")
    return np.subtract(classes, best, out=best)
