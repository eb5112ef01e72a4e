"""Plans intensity steps and the replacement of ids."""

import math
from collections.abc import Iterable, Sequence

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._geometry.box import Box, Triple, lift
from .._randomness import digest
from .._samples import dtypes
from .._samples.entries import Gridded, is_named
from .._samples.targets import Image, Label
from .._steps import Adjustment, Row
from . import host
from .filters import add_blur, radius
from .track import Track

_MEASURING = ("contrast", "gamma", "gamma_keeping_statistics", "standardize")


def measures(step: object) -> bool:
    return isinstance(step, Adjustment) and step.kind in _MEASURING


def reference_of(step: Adjustment, tracks: Iterable[Track]) -> Track | None:
    if step.reference is None:
        return None
    user, kind = ("ZeroWhere: label", Label) if step.kind == "mask" else ("Normalize: reference", Image)
    found = [track for track in tracks if is_named(track.entry.path, step.reference)]
    if len(found) != 1 or not isinstance(found[0].entry.target, kind):
        raise InvalidInput(
            f"{user}={step.reference!r} must name one entry of the sample that is an augd.{kind.__name__}"
        )
    if found[0].entry.empty_shape:
        raise InvalidInput(f"{user}={step.reference!r} names {found[0].entry.name}, which is empty: name another entry")
    return found[0]


def needs_before(step: Adjustment, after: dict[Track, Box], shape: Triple) -> dict[Track, Box]:
    before = dict(after)
    rows = [row for frame in step.rows for row in frame if row is not None]
    for track, box in after.items():
        if not step.applies_to(track.entry):
            continue
        reference = reference_of(step, after)
        if step.kind in _MEASURING:
            before[reference or track] = Box.of(shape)
        elif reference is not None:
            before[reference] = before[reference].union(box)
        elif step.kind == "blur":
            before[track] = box.grown([radius(max(sigmas)) for sigmas in zip(*rows)]).clipped(shape)
        elif step.kind == "coarsen":
            before[track] = box.grown([math.ceil(n / min(sizes)) + 1 for n, sizes in zip(shape, zip(*rows))]).clipped(
                shape
            )
    return before


def add_adjustment(step: Adjustment, tracks: list[Track]) -> None:
    images = [track for track in tracks if step.applies_to(track.entry)]
    reference = reference_of(step, tracks) if images else None
    # Statistics come first, since the reference may be one of the images that are about to change.
    measured = {}
    if step.kind in _MEASURING:
        measured = {image: _statistics(reference or image, image, step.per) for image in images}
    for image in images:
        groups, rows = _groups(image.entry, step.per), _rows(step, image.entry)
        image.changed = True
        if step.kind == "blur":
            add_blur(image, [row or (0, 0, 0) for row in rows], groups)
        elif step.kind == "coarsen":
            image.require_addressable()
            sizes = [lift([int(n) for n in row], 1) if row else image.shape for row in rows]
            source, target = image.advance("float32")
            image.job.stages.append(plan.Coarsen(source, target, sizes, image.shape, image.box.start, groups))
        elif step.kind == "mask":
            assert reference is not None
            _add_mask(image, reference, step.number, rows, groups)
        elif step.kind == "gamma_keeping_statistics":
            image.add_operation(plan.Operation("gamma", rows, groups, [measured[image]]))
            changed: list[Row] = [None if row is None else [] for row in rows]
            image.add_operation(plan.Operation("restore", changed, groups, [image.statistics(groups), measured[image]]))
        else:
            arrays = [measured[image]] if measured else []
            image.add_operation(plan.Operation(step.kind, rows, groups, arrays, _noise_key(step, image.entry)))


def add_replacement(track: Track, pairs: Sequence[tuple[int, int]]) -> None:
    dtype = track.dtype
    pairs = [(old, new) for old, new in pairs if dtypes.holds(dtype, old)]
    for _, new in pairs:
        if not dtypes.holds(dtype, new):
            raise InvalidInput(f"{track.entry.name} is {dtype}, which cannot hold the id {new}: widen its dtype")
    if not pairs:
        return
    if track.host is not None:
        track.hold_on_host(track.host.then(lambda values: host.replace_ids(values, dtype, pairs)))
    else:
        bits = [(dtypes.scalar(old, dtype).tobytes(), dtypes.scalar(new, dtype).tobytes()) for old, new in pairs]
        track.job.stages.append(plan.Relabel(*track.advance(None), bits))


def _add_mask(image: Track, label: Track, id_: int, rows: list[Row], groups: plan.Groups) -> None:
    if dtypes.holds(label.dtype, id_):
        bits = dtypes.scalar(id_, label.dtype).tobytes()
        image.add_operation(
            plan.Operation("mask", rows, groups, [label.on_device()], bits=bits, origin=label.box.start)
        )


def _groups(entry: Gridded, per: str) -> plan.Groups:
    return plan.Groups(entry.size_of("C") if per == "T" else 1, math.prod(map(entry.size_of, per)))


def _statistics(measured: Track, image: Track, per: str) -> int:
    theirs, ours = (tuple(map(track.entry.size_of, per)) for track in (measured, image))
    if theirs != ours and math.prod(theirs) != 1:
        raise InvalidInput(
            f"with per={per!r}, {image.entry.name} has {ours} groups but its reference, {measured.entry.name}, has "
            f"{theirs}: drop `per`, or name a reference with the same channels"
        )
    return measured.statistics(_groups(measured.entry, per))


def _rows(step: Adjustment, entry: Gridded) -> list[Row]:
    frames, channels = (entry.size_of(axis) if axis in step.per else 1 for axis in "TC")
    if not step.drawn_per:
        return [step.rows[0][0]] * (frames * channels)
    if frames > len(step.rows) or channels > len(step.rows[0]):
        raise InvalidInput(
            f"this draw has values for {len(step.rows)} frames and {len(step.rows[0])} channels, and "
            f"{entry.name} has {frames} and {channels}: draw from the sample with the most"
        )
    return [row for frame in step.rows[:frames] for row in frame[:channels]]


def _noise_key(step: Adjustment, entry: Gridded) -> tuple[int, int]:
    """Each image has noise of its own, whichever others are in the sample."""
    if step.kind not in ("noise", "shot"):
        return 0, 0
    return divmod(digest(step.number, tuple(map(str, entry.path))) % 2**64, 2**32)
