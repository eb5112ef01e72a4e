"""The random transform, and the fixed one that stands for it in a subject's history."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torchio
from torchio.transforms.augmentation import RandomTransform

from augd_protocol.errors import InvalidInput

from .. import Draw, Image, Keep, Label, Pipeline
from .._for_adapters import SPATIAL, digest, draw_of, facts_of, rank_name, read_sample, run, task
from ._images import replace_data, target_for

# TorchIO makes NumPy raise at any overflow or NaN, and augd counts on its defaults.
_NUMPYS_DEFAULTS: dict[str, Any] = {"all": "warn", "under": "ignore"}
_RECORDED = ("draw", "axes", "targets", "types", "include", "exclude")


class Augment(RandomTransform):
    """Runs a pipeline as a TorchIO transform, with one draw for all of a subject's images, so that they stay aligned.

    **Targets.** A `ScalarImage` is treated as an `Image`, and a `LabelMap` as a `Label`. A sampling map moves with
    them, but intensity transforms skip it. If the pipeline's `targets` is one `Image` or `Label`, it applies to every
    image of that kind. A dict sets entries by name, such as points, or `Keep()` for an image that must not change.

    **Geometry.** The images must share one affine. Unless the pipeline has a `spacing`, it comes from that affine, so
    lengths are in millimetres. `Flip("LR")`, `"AP"` and `"SI"` flip the axis that is closest to that direction in the
    patient. The affine is updated for every flip, crop, rotation and scaling, but it cannot describe `Elastic`.

    **Randomness.** Draws come from torch's generator, so `torch.manual_seed` repeats them. Workers and ranks all draw
    differently.

    **History.** Each draw is recorded. `apply_inverse_transform` takes the subject, with any prediction that you have
    added to it, back to the original grid. It does not undo intensity transforms.

    Args:
        pipeline: The pipeline to run. Its `axes` name TorchIO's (C, W, H, D), and are usually `"CXYZ"`. Use `"CXY"` for
            images of one slice.
        **kwargs: The arguments of any TorchIO transform, such as `p`, `include` and `exclude`.

    Examples:
        >>> import torch
        >>> import torchio as tio
        >>> row = torch.tensor([1, 2, 3]).reshape(1, 3, 1, 1)
        >>> subject = tio.Subject(t1=tio.ScalarImage(tensor=row * 10.0), seg=tio.LabelMap(tensor=row))
        >>> flipped = augd.torchio.Augment(augd.Pipeline([augd.Flip("LR", p=1)], axes="CXYZ"))(subject)
        >>> flipped.t1.data.flatten().tolist(), flipped.seg.data.flatten().tolist()
        ([30.0, 20.0, 10.0], [3, 2, 1])
    """

    def __init__(self, pipeline: Pipeline, **kwargs: Any) -> None:
        if not isinstance(pipeline, Pipeline):
            raise InvalidInput(f"Augment needs an augd.Pipeline, not {type(pipeline).__name__}")
        if not set(pipeline.axes.removeprefix("C")) <= set(SPATIAL):
            raise InvalidInput(f"TorchIO's images have channels first: write axes='CXYZ', not {pipeline.axes!r}")
        if isinstance(pipeline.targets, tuple):
            raise InvalidInput("Augment finds images by name: give the pipeline targets={'t1': augd.Image(), ...}")
        super().__init__(**kwargs)  # type: ignore[no-untyped-call]
        self.pipeline = pipeline
        self.args_names = ["pipeline"]
        self._by_images: dict[Any, Pipeline] = {}

    def apply_transform(self, subject: Any) -> Any:
        """Augments a subject in place and returns it. TorchIO calls this on a copy when you call the transform.

        Args:
            subject: A `torchio.Subject`.
        """
        with np.errstate(**_NUMPYS_DEFAULTS):
            images = _moving(subject, self, self.pipeline.targets)
            pipeline = self._pipeline_for(images)
            affines: dict[Any, Any] = {(name,): image.affine for name, image in images.items()}
            sample = read_sample(pipeline, _entries(subject, images, pipeline.axes), affines)
            grid = sample.arrays[0].grid
            spacing = sample.geometry.spacing if sample.geometry and pipeline.spacing is None else None
            # TorchIO draws from torch, which seeds each worker, but not each rank.
            key = digest("torchio", int(torch.randint(2**62, ())), rank_name())
            drawn = task(pipeline, sample, key, spacing=spacing)
            draw, [result] = draw_of(drawn), run([drawn])
            _write(subject, images, result, (grid, draw.shape), np.linalg.inv(draw.matrix))
        types = {name: image.type for name, image in images.items()}
        replay = AugdDraw(draw, pipeline.axes, pipeline.targets, types, include=self.include, exclude=self.exclude)
        subject.add_transform(replay, {name: getattr(replay, name) for name in _RECORDED})
        return subject

    def _pipeline_for(self, images: Mapping[str, Any]) -> Pipeline:
        kinds, declared = tuple((name, image.type) for name, image in images.items()), self.pipeline.targets
        if kinds not in self._by_images:
            targets = {name: target_for(name, image, declared) for name, image in images.items()}
            spatial = self.pipeline.axes.removeprefix("C")
            self._by_images[kinds] = dataclasses.replace(
                self.pipeline,
                axes=f"C{spatial}D"[:4],
                targets=(dict(declared) if isinstance(declared, Mapping) else {}) | targets,
            )
        return self._by_images[kinds]


class AugdDraw(torchio.Transform):
    """One draw. TorchIO finds this class by its name, to replay or invert a subject's history."""

    types: Mapping[str, str] | None = None  # of the images that it was drawn for

    def __init__(self, draw: Draw, axes: str, targets: Any, types: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.draw, self.axes, self.targets, self.types = draw, axes, targets, types
        self.args_names = ["draw", "axes", "targets", "types"]
        self.invert_transform = False
        self.image_interpolation: str | None = None  # which apply_inverse_transform may set

    def apply_transform(self, subject: Any) -> Any:
        images, draw = _moving(subject, self, self.targets), self.draw
        entries, grids = _entries(subject, images, self.axes), (facts_of(draw).source.shape, draw.shape)
        with np.errstate(**_NUMPYS_DEFAULTS):
            if self.invert_transform:
                targets = dict(self.targets) | {
                    name: self._inverse_target(name, image) for name, image in images.items()
                }
                present = {name: target for name, target in targets.items() if name in entries}
                _write(subject, images, draw.invert(entries, present), grids[::-1], draw.matrix)
            else:
                _write(subject, images, draw(entries, self._other_targets(images)), grids, np.linalg.inv(draw.matrix))
        return subject

    def _other_targets(self, images: Mapping[str, Any]) -> dict[str, Any] | None:
        """None if the draw's own suit these images. One with a new name, or with another type, goes by its type."""
        others = {
            name: target_for(name, image, None)
            for name, image in images.items()
            if name not in self.targets or (self.types or {}).get(name, image.type) != image.type
        }
        return dict(self.targets) | others if others else None

    def _inverse_target(self, name: str, image: Any) -> Any:
        """The image may be a prediction, so an input's dtype and fill do not carry over."""
        target = target_for(name, image, self.targets)
        if not isinstance(target, Image):
            return target
        if image.type == torchio.LABEL:
            return Label(zoom=target.zoom)
        interpolation = "nearest" if self.image_interpolation == "nearest" else target.interpolation
        return dataclasses.replace(target, interpolation=interpolation, fill=0, dtype=None)


def _moving(subject: Any, transform: Any, declared: Any) -> dict[str, Any]:
    images = subject.get_images_dict(intensity_only=False, include=transform.include, exclude=transform.exclude)
    moving = {name: image for name, image in images.items() if not isinstance(target_for(name, image, declared), Keep)}
    if not moving:
        raise InvalidInput(
            f"Augment would change none of the subject's images, {subject.get_images_names()}: "
            "check include, exclude and any Keep() target"
        )
    return moving


def _entries(subject: Any, images: Mapping[str, Any], axes: str) -> dict[str, Any]:
    """The images' data, and whatever else the subject holds, which may be points."""
    for name, image in images.items():
        if axes.endswith("D") and image.shape[-1] != 1:
            raise InvalidInput(f"{name!r} has {image.shape[-1]} slices, and the pipeline is 2D: write axes='CXYZ'")
    others = {name: value for name, value in subject.items() if not isinstance(value, torchio.Image)}
    return {name: image.data for name, image in images.items()} | others


def _write(subject: Any, images: Mapping[str, Any], result: Mapping[str, Any], grids: Any, backward: Any) -> None:
    for name, value in list(subject.items()):
        if name in images:
            # One image may stand under two names, which can have different targets.
            is_shared = sum(other is value for other in subject.values()) > 1
            subject[name] = copy.deepcopy(value) if is_shared else value
            replace_data(subject[name], result[name], grids, backward)
        elif name in result and not isinstance(value, torchio.Image):
            subject[name] = result[name]
        elif not isinstance(value, torchio.Image):  # Locations, which are left out
            del subject[name]
            vars(subject).pop(name, None)
    made = [name for name in result if name not in subject or isinstance(subject[name], torchio.Image)]
    for name in [name for name in made if name not in images]:  # by Synthesize
        like = subject[next(iter(images))]
        subject[name] = torchio.ScalarImage(tensor=like.data, affine=like.affine)  # type: ignore[no-untyped-call]
        replace_data(subject[name], result[name], (grids[1], grids[1]), np.eye(4))
    subject.update_attributes()
