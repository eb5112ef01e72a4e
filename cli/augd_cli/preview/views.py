"""Keeps, of the original and of each draw's result, only what the sheet shows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import augd
from augd.io._formats.stored import Array

from .subject import Subject
from .survey import fill_name, percent
from .trial import Trial

_MOST_PIXELS = 1024  # along a kept plane's side, which is several times what a panel shows
_VALUES_OF_ORIGINAL, _VALUES_OF_DRAW = 2**22, 2**18  # the most of a channel that the window is chosen from
_PROBES = 64  # along a side of the lattice that the grid is traced on
_RESCALING = ("Window(", "Normalize(", "Rescale(")


@dataclass
class Plane:
    axes: str  # down, then across
    place: str  # such as "Z = 12"
    image: Array  # (C, down, across)
    label: Array | None
    fill: Array | None
    extent: tuple[float, float]  # its physical height and width


@dataclass
class View:
    """One column of the sheet."""

    title: str
    shape: tuple[int, ...]
    planes: list[Plane]
    sources: Array | None  # (rows, columns, ndim): the input indices that a lattice over the first plane reads
    facts: list[str]
    steps: list[str] = field(default_factory=list)
    # (C, N): some voxels that are not fill, in their order along rows, before and after the intensity steps.
    before: Array = field(default_factory=lambda: np.empty((0, 0)))
    after: Array = field(default_factory=lambda: np.empty((0, 0)))

    @property
    def is_rescaled(self) -> bool:
        return any(step.startswith(_RESCALING) for step in self.steps)


def original(subject: Subject) -> View:
    part, spacing = subject.part, subject.spacing or (1.0,) * len(subject.spatial)
    view = _view(
        "middle part" if subject.is_large else "original",
        part.image,
        part.label,
        None,
        subject.spatial,
        np.multiply(part.image.shape[1:], spacing),
        lambda points: points + part.start,
    )
    view.before = view.after = _some_rows(part.image[:3], _VALUES_OF_ORIGINAL)
    return view


def augmented(trial: Trial, key: int) -> View:
    draw = trial.draw(key)
    image, outcome = trial.image(draw), trial.outcome(draw)

    def to_input(points: Array) -> Array | None:
        try:
            sources: Array = draw.invert((points + 0.5) / trial.zoom - 0.5, augd.Points())
        except augd.InvalidInput:  # a Deform field that folds
            return None
        on_own_grid: Array = (sources + 0.5) * trial.zoom - 0.5
        return on_own_grid

    extents = np.multiply(draw.shape, draw.spacing)
    view = _view(f"key {key}", image, outcome.label, outcome.fill, trial.subject.spatial, extents, to_input)
    view.steps = [line.strip() for line in repr(draw)[:-1].splitlines()[1:]] or ["nothing fired"]
    shares = [f"{fill_name(trial.border)} {percent(outcome.fill.mean())}"]
    if outcome.label is not None and outcome.foreground is not None:
        shares.append(f"foreground {percent(outcome.foreground.size / outcome.label.size)}")
    view.facts.append(", ".join(shares))
    is_data = ~_some_rows(outcome.fill[None], _VALUES_OF_DRAW)[0]
    view.before, view.after = (
        _some_rows(each[:3], _VALUES_OF_DRAW)[:, is_data] for each in (trial.moved_image(draw), image)
    )
    return view


def _some_rows(image: Array, most: int) -> Array:
    """Rows are kept whole, so that neighbours stay neighbours and noise can be told from detail."""
    rows = image.shape[1:-1]
    count = min(max(most // image.shape[-1], 1), math.prod(rows))
    chosen = np.unravel_index(np.linspace(0, math.prod(rows) - 1, count).astype(np.intp), rows)
    values: Array = np.stack([channel[chosen].ravel() for channel in image])
    return values


def _view(
    title: str,
    image: Array,
    label: Array | None,
    fill: Array | None,
    spatial: str,
    extents: Array,
    to_input: Callable[[Array], Array | None],
) -> View:
    shape = dict(zip(spatial, image.shape[1:]))
    pairs = [pair for pair in ("YX", "ZX", "ZY") if set(pair) <= set(spatial)]
    cuts = [{a: _telling_plane(label, fill, spatial, a, shape[a]) for a in spatial if a not in pair} for pair in pairs]
    planes = [
        Plane(
            pair,
            "".join(f"{axis} = {index}" for axis, index in cut.items()),
            _plane(image[:3], shape, pair, cut).astype(np.float64),
            None if label is None else _plane(label, shape, pair, cut),
            None if fill is None else _plane(fill, shape, pair, cut),
            (float(extents[spatial.index(pair[0])]), float(extents[spatial.index(pair[1])])),
        )
        for pair, cut in zip(pairs, cuts)
    ]
    sources = to_input(_lattice(shape, pairs[0], cuts[0]))
    lattice = None if sources is None else sources.reshape(_PROBES, _PROBES, -1)
    return View(title, image.shape[1:], planes, lattice, _facts(image))


def _facts(image: Array) -> list[str]:
    bad = image.size - np.count_nonzero(np.isfinite(image)) if image.dtype.kind == "f" else 0
    finite = image[np.isfinite(image)] if bad else image
    facts = [f"{image.dtype.name} from {number(finite.min())} to {number(finite.max())}"] if finite.size else []
    return facts + [f"{bad} NaN or infinite"] * bool(bad)


def number(value: float) -> str:
    return f"{float(value):.0f}" if 1000 <= abs(float(value)) < 1e7 else f"{float(value):.3g}"


def _telling_plane(label: Array | None, fill: Array | None, spatial: str, axis: str, length: int) -> int:
    """The plane nearest the middle, among those with at least half as much of the label as the fullest."""
    if label is None:
        return length // 2
    others = tuple(number for number, name in enumerate(spatial) if name != axis)
    marked = label > 0 if fill is None or fill.shape != label.shape else (label > 0) & ~fill
    counts = marked.sum(axis=others)
    counts = counts[(2 * np.arange(length) + 1) * len(counts) // (2 * length)]
    return int(min(np.flatnonzero(2 * counts >= counts.max()), key=lambda index: abs(index - length // 2)))


def _plane(array: Array, shape: dict[str, int], pair: str, cut: dict[str, int]) -> Array:
    """`cut` counts the voxels of `shape`, and the array may be at another zoom."""
    spatial = "".join(shape)
    own = dict(zip(spatial, array.shape[-len(spatial) :]))
    at = {axis: (2 * index + 1) * own[axis] // (2 * shape[axis]) for axis, index in cut.items()}
    plane = array[(..., *(at.get(axis, slice(None)) for axis in spatial))]
    if spatial.index(pair[0]) > spatial.index(pair[1]):
        plane = plane.swapaxes(-1, -2)
    down, across = (-(-length // _MOST_PIXELS) for length in plane.shape[-2:])
    return plane[..., ::down, ::across].copy()


def _lattice(shape: dict[str, int], pair: str, cut: dict[str, int]) -> Array:
    edges = [np.linspace(-0.5, shape[axis] - 0.5, _PROBES) for axis in pair]
    lattice = dict(zip(pair, np.meshgrid(*edges, indexing="ij")))
    return np.column_stack([lattice[a].ravel() if a in pair else np.full(_PROBES**2, cut[a]) for a in shape])
