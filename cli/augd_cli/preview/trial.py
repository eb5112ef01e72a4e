"""Runs a pipeline on the subject.

Fill is found with a probe: an array of ones that goes through the same draw, by nearest and with a constant border of
0. It comes out 0 wherever some run read beyond its source, whatever the image's own values, fill and border are.
"""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import augd
from augd._for_adapters import every_step
from augd.io._formats.stored import Array, Stored

from .lazy import Selection, regridded
from .roles import Keys, Roles, is_named, nested
from .subject import Subject

# No key of a user's is likely to be one of these.
_IMAGE_PROBE, _LABEL_PROBE, _MOVED = ("<preview fill>",), ("<preview label fill>",), ("<preview moved>",)
_WHERE, _ANYWHERE = ("<preview ids>",), ("<preview anywhere>",)
_SLAB = 4  # a volume this many times as wide as it is deep is by default only rotated within its planes
_PATCH_SIDES = {2: 512, 3: 128}  # of the default pipeline's crop of a large file
_LOCATIONS = 10_000


@dataclass
class Outcome:
    """What a draw's geometry does, apart from the image's values."""

    fill: Array  # bool, on the image's grid
    label: Array | None
    foreground: Array | None  # the id of each voxel of the label that is above 0 and is not fill


def default_pipeline(subject: Subject, is_ct: bool) -> augd.Pipeline:
    """Mild enough for any image, with lengths in proportion to this one's."""
    spatial, shape = subject.spatial, subject.image.shape[1:]
    crop, image = [], augd.Image(fill="min")
    if subject.is_large:
        shape = tuple(min(_PATCH_SIDES[len(spatial)], -(-length // 2)) for length in subject.part.image.shape[1:])
        finite = subject.part.image[np.isfinite(subject.part.image)]
        crop, image = [augd.RandomCrop(shape)], augd.Image(fill=float(finite.min()) if finite.size else 0)
    extents = np.multiply(shape, subject.spacing or 1)
    is_slab = len(spatial) == 3 and extents.max() > _SLAB * extents.min()
    axes = spatial.replace(spatial[extents.argmin()], "") if is_slab else spatial
    degrees = 15 if len(axes) == 3 else 30
    amount = 0.035 * min(extents[spatial.index(axis)] for axis in axes)
    is_line = any(shape[spatial.index(axis)] == 1 for axis in axes)
    warps = [
        augd.Rotate((-degrees, degrees), axes),
        augd.Scale((0.85, 1.2), axes),
        augd.Elastic(float(f"{amount:.2g}"), axes=axes),
    ]
    # Even a mild gamma moves soft tissue by hundreds of Hounsfield units, and so out of any window.
    intensity = augd.Brightness(offset=(-20, 20)) if is_ct else augd.Gamma((0.8, 1.25))
    transforms = [*crop, augd.Flip(axes), *([] if is_line else warps), intensity]
    # With seed 0, the first two draws happen to look alike.
    return augd.Pipeline(transforms, axes=spatial, targets={"image": image}, seed=1)


class Trial:
    """The pipeline, restated for the subject's arrays."""

    def __init__(self, subject: Subject, roles: Roles, seed: int | None, server: str | None) -> None:
        self.subject, self.roles = subject, roles
        self.zoom = np.array(list(roles.zoom(roles.image).values()))
        self.grid = self._grid()
        self.steps = list(every_step(roles.pipeline.transforms))
        self.border = roles.targets[roles.image].border or roles.pipeline.border
        self.locations: augd.Locations | None = None
        self._metered = [array for array in (subject.image, subject.label) if isinstance(array, Selection)]
        targets = {keys: _for_our_arrays(target) for keys, target in roles.targets.items()}
        self._sample = {keys: self._entry(keys, target) for keys, target in targets.items()}
        self._probes = {}
        for probe, keys in ((_IMAGE_PROBE, roles.image), (_LABEL_PROBE, roles.label)):
            if keys is not None and (probe == _IMAGE_PROBE or roles.zoom(keys) != roles.zoom(roles.image)):
                targets[probe] = augd.Image("nearest", intensity=False, border="constant", zoom=targets[keys].zoom)
                self._probes[probe] = self._ones(keys)
        targets[_MOVED] = dataclasses.replace(targets[roles.image], intensity=False, dtype="float32")
        spacing = None if subject.spacing is None else tuple(np.multiply(subject.spacing, self.zoom).tolist())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", augd.AugdWarning)  # they were given when the pipeline was first built
            # A server that the file names is never used: a file from elsewhere must not decide where images are sent.
            self._pipeline = dataclasses.replace(
                roles.pipeline,
                transforms=list(map(self._restated, roles.pipeline.transforms)),
                axes="C" + subject.spatial,
                targets=nested(targets),
                spacing=spacing,
                seed=roles.pipeline.seed if seed is None else seed,
                server=server,
            )

    def draw(self, key: int) -> augd.Draw:
        self._renew_allowances()
        return self._pipeline.draw(nested(self._sample), key=key)

    def image(self, draw: augd.Draw) -> Array:
        wanted = [self.roles.image, *self.roles.consulted]
        return self._apply(draw, {keys: self._sample[keys] for keys in wanted})[self.roles.image]

    def moved_image(self, draw: augd.Draw) -> Array:
        """The image after the draw's spatial steps alone."""
        return self._apply(draw, {_MOVED: self.subject.image})[_MOVED]

    def outcome(self, draw: augd.Draw) -> Outcome:
        keys = self.roles.label
        results = self._apply(draw, self._probes | ({} if keys is None else {keys: self._sample[keys]}))
        fill = results[_IMAGE_PROBE] == 0
        if keys is None:
            return Outcome(fill, None, None)
        label, target = results[keys], self.roles.targets[keys]
        counted = (label > 0) & (label != target._ignored)
        if (target.border or self.roles.pipeline.border) == "constant":
            counted &= results.get(_LABEL_PROBE, results[_IMAGE_PROBE]) != 0
            if target.smooth:  # In a corner, fill can win the vote though the nearest voxel is data.
                counted &= label != target.fill
        return Outcome(fill, label, label[counted])

    def _apply(self, draw: augd.Draw, entries: Mapping[Keys, Any]) -> dict[Keys, Array]:
        self._renew_allowances()
        result = draw(nested(entries))
        return {keys: _at(result, keys) for keys in entries}

    def _renew_allowances(self) -> None:
        for array in self._metered:
            array.renew_allowance()

    def _grid(self) -> tuple[int, ...]:
        """The sample's own, on which sizes are counted."""
        shape = self.subject.image.shape[1:]
        grid = np.divide(shape, self.zoom)
        if not np.allclose(grid, np.rint(grid), rtol=0, atol=1e-6):
            raise augd.InvalidInput(
                f"the image has shape {shape}, which at zoom={self.roles.targets[self.roles.image].zoom} is no whole "
                "number of the sample's voxels: crop it, or say with --entry which of the pipeline's images it is"
            )
        return tuple(map(round, grid.tolist()))

    def _shape(self, keys: Keys) -> tuple[int, ...]:
        return tuple(round(length * zoom) for length, zoom in zip(self.grid, self.roles.zoom(keys).values()))

    def _entry(self, keys: Keys, target: Any) -> Any:
        subject, shape = self.subject, self._shape(keys)
        if keys in self.roles.foregrounds:
            return self._locations()
        if keys in self.roles.regions:
            return self._ones(keys)
        if isinstance(target, augd.Label):
            return np.broadcast_to(np.int16(0), shape) if subject.label is None else regridded(subject.label, shape)
        return regridded(subject.image, shape) if isinstance(target, augd.Image) else None

    def _ones(self, keys: Keys) -> Any:
        ones, subject = np.broadcast_to(np.uint8(1), self._shape(keys)), self.subject
        if not isinstance(subject.image, Selection):
            return ones
        stored = Stored(ones, subject.spatial, name=subject.image.name, limit=subject.image.limit)
        self._metered.append(Selection(stored, subject.spatial, subject.spatial))
        return self._metered[-1]

    def _locations(self) -> augd.Locations:
        label = self.subject.label
        if self.locations is None and label is None:
            self.locations = _everywhere(0, self.grid)
        elif self.locations is None:
            if isinstance(label, Selection):
                label.allowance = math.inf  # It is read once, a part at a time.
            self.locations = augd.locations(regridded(label, self._shape(self.roles.label or ())))
        return self.locations

    def _without_searches(self, crop: augd.RandomCrop) -> dict[str, Any]:
        """The changes that give a crop `Locations`, since a search would read all of a large array for every draw."""

        def named(name: Any) -> list[Keys]:
            return [keys for keys in self.roles.targets if is_named(keys, name)]

        changes: dict[str, Any] = {}
        is_on_label = any(isinstance(self.roles.targets[keys], augd.Label) for keys in named(crop.foreground))
        if is_on_label and not isinstance(self.subject.label, np.ndarray):
            self._sample[_WHERE], changes["foreground"] = self._locations(), _WHERE
        regions = [*named(crop.within), *named(crop.weights)]
        if regions and set(regions) <= set(self.roles.regions):
            self._sample[_ANYWHERE] = _everywhere(1, self.grid)
            changes |= {"within": _ANYWHERE, "weights": None}
        return changes

    def _restated(self, step: Any) -> Any:
        """The step without what names T, since only one frame is augmented."""
        if hasattr(step, "transforms"):
            return dataclasses.replace(step, transforms=list(map(self._restated, step.transforms)))
        sizes = {name: getattr(step, name, None) for name in ("start", "size", "multiple")}
        changes: dict[str, Any] = {
            name: {axis: length for axis, length in by_axis.items() if axis != "T"}
            for name, by_axis in sizes.items()
            if isinstance(by_axis, Mapping) and "T" in by_axis
        }
        if isinstance(step, augd.Shift | augd.Rotate | augd.Scale) and step.per == "T":
            changes |= {"per": None, "p": step.p * step.p_channel, "p_channel": 1}
        if isinstance(step, augd.Flip) and step.axes and "T" in step.axes:
            changes |= {"axes": step.axes.replace("T", "")} if step.axes != "T" else {"axes": None, "p": 0}
        if self.subject.is_large and isinstance(step, augd.RandomCrop):
            changes |= self._without_searches(step)
        return dataclasses.replace(step, **changes) if changes else step


def _for_our_arrays(target: Any) -> Any:
    if isinstance(target, augd.Image):
        return dataclasses.replace(target, axes=None, dtype="float32" if target.dtype == "bfloat16" else target.dtype)
    return dataclasses.replace(target, axes=None) if isinstance(target, augd.Label) else target


def _everywhere(id_: int, shape: tuple[int, ...]) -> augd.Locations:
    voxels = np.random.default_rng(0).integers(0, shape, (_LOCATIONS, len(shape)))
    return augd.Locations(shape, {id_: math.prod(shape)}, {id_: voxels})


def _at(sample: Any, keys: Keys) -> Any:
    return _at(sample[keys[0]], keys[1:]) if keys else sample
