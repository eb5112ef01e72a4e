"""Runs a pipeline on the subject, and keeps of each result only the planes that the sheet shows."""

import dataclasses
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import augd

from .readers import Array
from .subject import Subject

_IMPLIED_LABELS = ("label", "mask", "seg")
_MOST_PIXELS = 1024  # along a kept plane's side, which is several times what a panel shows
_PROBES = 64  # along a side of the lattice that the grid is traced on
_SLAB = 4  # a volume this many times as wide as it is deep is by default only turned within its planes


@dataclass
class Plane:
    axes: str  # down, then across
    place: str  # such as "Z = 12"
    image: Array  # (C, down, across)
    label: Array | None
    extent: tuple[float, float]  # its physical height and width


@dataclass
class View:
    """One column of the sheet."""

    title: str
    shape: tuple[int, ...]
    steps: list[str]
    planes: list[Plane]
    sources: Array | None  # (rows, columns, ndim): the input indices that a lattice over the first plane reads
    is_rescaled: bool = False


def default_pipeline(subject: Subject) -> augd.Pipeline:
    """Mild enough for any image, with lengths in proportion to this one's."""
    spatial, shape = subject.spatial, subject.image.shape[1:]
    extents = np.multiply(shape, subject.spacing or 1)
    is_slab = len(spatial) == 3 and extents.max() > _SLAB * extents.min()
    axes = spatial.replace(spatial[extents.argmin()], "") if is_slab else spatial
    degrees = 15 if len(axes) == 3 else 30
    amount = 0.035 * min(extents[spatial.index(axis)] for axis in axes)
    is_line = any(shape[spatial.index(axis)] == 1 for axis in axes)
    transforms = [
        augd.Flip(axes),
        *([] if is_line else [augd.Rotate((-degrees, degrees), axes)]),
        augd.Scale((0.85, 1.2), axes),
        augd.Elastic(float(f"{amount:.2g}"), axes=axes),
        augd.Gamma((0.8, 1.25)),
    ]
    # With seed 0, the first two draws happen to look alike.
    return augd.Pipeline(transforms, axes=spatial, targets={"image": augd.Image(fill="min")}, seed=1)


def augment(subject: Subject, pipeline: augd.Pipeline, count: int, seed: int | None, server: str | None) -> list[View]:
    """The original, and then the draws with keys 0 to count - 1."""
    steps = list(_steps(pipeline.transforms))
    named = [getattr(step, field, None) for step in steps for field in ("foreground", "label", "within", "mask")]
    named += [name for step in steps for name in getattr(step, "only", None) or ()]
    if subject.label is None and any(getattr(step, "foreground", None) is not None for step in steps):
        subject.notes.append("with no --label there is no foreground, so crops are uniform")
    targets = _targets(pipeline.targets, named, subject.label is not None)
    entries = list(_entries(targets))
    images = sorted((entry for entry in entries if isinstance(entry[1], augd.Image)), key=lambda e: not e[1].intensity)
    labels = [entry for entry in entries if isinstance(entry[1], augd.Label) and subject.label is not None]
    if not images:
        raise augd.InvalidInput("the pipeline's targets hold no Image, so there is no place for the file in a sample")
    stand_ins = _stand_ins(steps, targets, subject)
    sample = _sample(targets, subject)
    if stand_ins:
        targets, sample = targets | dict.fromkeys(stand_ins, augd.Label()), sample | stand_ins
    is_rescaled = any(isinstance(step, augd.Window | augd.Normalize | augd.Rescale) for step in steps)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        # A server that the file names is never used: a file from elsewhere must not decide where images are sent.
        pipeline = dataclasses.replace(
            pipeline,
            transforms=list(map(_for_one_frame, pipeline.transforms)),
            axes="C" + subject.spatial,
            targets=targets,
            spacing=subject.spacing,
            seed=pipeline.seed if seed is None else seed,
            server=server,
        )
        unchanged = dataclasses.replace(pipeline, transforms=[]).draw(sample)
        views = [_view("original", unchanged, subject.image, subject.label, subject.spatial)]
        for key in range(count):
            draw = pipeline.draw(sample, key=key)
            result = draw(sample)
            image, label = _at(result, images[0][0]), _at(result, labels[0][0]) if labels else None
            view = _view(f"key {key}", draw, image, label, subject.spatial)
            view.steps = [line.strip() for line in repr(draw)[:-1].splitlines()[1:]] or ["nothing fired"]
            view.is_rescaled = is_rescaled
            views.append(view)
    subject.notes += dict.fromkeys(str(warning.message) for warning in caught if warning.category is augd.AugdWarning)
    if any(view.sources is None for view in views):
        subject.notes.append("a Deform field folds, so there is no grid to draw")
    return views


def _steps(transforms: Sequence[augd.Transform]) -> Iterator[augd.Transform]:
    for step in transforms:
        yield step
        yield from _steps(getattr(step, "transforms", ()))


def _for_one_frame(step: Any) -> Any:
    """The step without the sizes that name T."""
    if hasattr(step, "transforms"):
        return dataclasses.replace(step, transforms=list(map(_for_one_frame, step.transforms)))
    sizes = {name: getattr(step, name, None) for name in ("start", "size", "multiple")}
    timeless = {
        name: {axis: length for axis, length in by_axis.items() if axis != "T"}
        for name, by_axis in sizes.items()
        if isinstance(by_axis, Mapping) and "T" in by_axis
    }
    return dataclasses.replace(step, **timeless) if timeless else step


def _stand_ins(steps: list[augd.Transform], targets: Any, subject: Subject) -> dict[str, Array]:
    """For the Locations, masks and maps that steps name, and that neither file is."""
    held = {key for path, target in _entries(targets) if not isinstance(target, augd.Keep) for key in path}
    shape, stand_ins = subject.image.shape[1:], {}
    for step in steps if isinstance(targets, dict) else ():
        for field in ("foreground", "within", "weights", "mask"):
            if not isinstance(name := getattr(step, field, None), str) or name in held or name in stand_ins:
                continue
            if field == "foreground":
                stand_ins[name] = _sample(augd.Label(), subject)
            else:
                stand_ins[name] = np.broadcast_to(np.int16(1), shape)
                subject.notes.append(f"no file holds {name!r}, so it is taken to be 1 everywhere")
    return stand_ins


def _targets(declared: Any, named: list[Any], has_label: bool) -> Any:
    """The pipeline's targets in their own form, so that the names in its steps hold, with room for both files."""
    targets = _for_our_arrays({} if declared is None else declared)
    if isinstance(targets, augd.Target):
        targets = {"image": targets}
    kinds = {type(target) for _, target in _entries(targets)}
    if isinstance(targets, tuple):
        return (*targets, augd.Label()) if has_label and augd.Label not in kinds else targets
    implied: dict[Hashable, augd.Target] = {key: augd.Label() for key in _IMPLIED_LABELS if key in named}
    if has_label and not implied and augd.Label not in kinds:
        implied[next((key for key in _IMPLIED_LABELS if key not in targets), "outlines")] = augd.Label()
    if "image" in named or augd.Image not in kinds:
        implied["image"] = augd.Image()
    return implied | targets


def _for_our_arrays(targets: Any) -> Any:
    if isinstance(targets, Mapping):
        return {key: _for_our_arrays(target) for key, target in targets.items() if target is not None}
    if isinstance(targets, tuple):
        return tuple(map(_for_our_arrays, targets))
    if isinstance(targets, augd.Image):
        return dataclasses.replace(
            targets, axes=None, zoom=1, dtype="float32" if targets.dtype == "bfloat16" else targets.dtype
        )
    if isinstance(targets, augd.Points):
        return augd.Points()
    return dataclasses.replace(targets, axes=None, zoom=1) if isinstance(targets, augd.Label) else targets


def _entries(targets: Any, path: tuple[Hashable, ...] = ()) -> Iterator[tuple[tuple[Hashable, ...], Any]]:
    if isinstance(targets, dict | tuple):
        for key, target in targets.items() if isinstance(targets, dict) else enumerate(targets):
            yield from _entries(target, (*path, key))
    else:
        yield path, targets


def _sample(targets: Any, subject: Subject) -> Any:
    if isinstance(targets, dict):
        return {key: _sample(target, subject) for key, target in targets.items()}
    if isinstance(targets, tuple):
        return tuple(_sample(target, subject) for target in targets)
    if isinstance(targets, augd.Label):
        return np.broadcast_to(np.int16(0), subject.image.shape[1:]) if subject.label is None else subject.label
    if isinstance(targets, augd.Points):
        return np.empty((0, len(subject.spatial)))
    return subject.image if isinstance(targets, augd.Image) else None


def _at(sample: Any, path: tuple[Hashable, ...]) -> Any:
    return _at(sample[path[0]], path[1:]) if path else sample


def _view(title: str, draw: augd.Draw, image: Array, label: Array | None, spatial: str) -> View:
    shape = dict(zip(spatial, draw.shape))
    extents = dict(zip(spatial, np.multiply(draw.shape, draw.spacing).tolist()))
    pairs = [pair for pair in ("YX", "ZX", "ZY") if set(pair) <= set(spatial)]
    cuts = [
        {axis: _telling_plane(label, spatial, axis, shape[axis]) for axis in spatial if axis not in p} for p in pairs
    ]
    planes = [
        Plane(
            pair,
            "".join(f"{axis} = {index}" for axis, index in cut.items()),
            _plane(image[:3], spatial, pair, cut).astype(np.float32),
            None if label is None else _plane(label, spatial, pair, cut),
            (extents[pair[0]], extents[pair[1]]),
        )
        for pair, cut in zip(pairs, cuts)
    ]
    return View(title, draw.shape, [], planes, _sources(draw, spatial, pairs[0], cuts[0]))


def _telling_plane(label: Array | None, spatial: str, axis: str, length: int) -> int:
    """The plane nearest the middle, among those with at least half as much of the label as the fullest."""
    others = tuple(number for number, name in enumerate(spatial) if name != axis)
    counts = np.zeros(length) if label is None else (label > 0).sum(axis=others)
    return int(min(np.flatnonzero(2 * counts >= counts.max()), key=lambda index: abs(index - length // 2)))


def _plane(array: Array, spatial: str, pair: str, cut: dict[str, int]) -> Array:
    plane = array[(..., *(cut.get(axis, slice(None)) for axis in spatial))]
    if spatial.index(pair[0]) > spatial.index(pair[1]):
        plane = plane.swapaxes(-1, -2)
    down, across = (-(-length // _MOST_PIXELS) for length in plane.shape[-2:])
    return plane[..., ::down, ::across].copy()


def _sources(draw: augd.Draw, spatial: str, pair: str, cut: dict[str, int]) -> Array | None:
    edges = [np.linspace(-0.5, draw.shape[spatial.index(axis)] - 0.5, _PROBES) for axis in pair]
    lattice = dict(zip(pair, np.meshgrid(*edges, indexing="ij")))
    points = np.column_stack([lattice[a].ravel() if a in pair else np.full(_PROBES**2, cut[a]) for a in spatial])
    try:
        sources: Array = draw.invert(points, augd.Points())
    except augd.InvalidInput:
        return None
    return sources.reshape(_PROBES, _PROBES, -1)
