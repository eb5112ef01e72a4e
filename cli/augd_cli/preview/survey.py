"""Counts fill and foreground over many draws, and words the report."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

import augd
from augd.io._formats.stored import Array

from .trial import Trial

_USUAL_DRAWS = 200
_FEWEST_DRAWS = 10
_VOXELS_IN_ALL = 2**29  # by default, so that whole volumes take seconds and not minutes
_SEARCH_COST = 1 / 4  # of looking at a voxel of the input, against resampling one


@dataclass
class Survey:
    """Each array has a share of the voxels for each key, from 0."""

    border: str
    fill: Array
    foreground: Array | None
    patches_by_id: dict[int, int]


def survey(trial: Trial, count: int | None) -> Survey:
    count = _default_count(trial) if count is None else count
    fill, foreground = np.zeros(count), np.zeros(count)
    patches: Counter[int] = Counter()
    for key in range(count):
        outcome = trial.outcome(trial.draw(key))
        fill[key] = np.count_nonzero(outcome.fill) / outcome.fill.size
        if outcome.label is not None and outcome.foreground is not None:
            foreground[key] = outcome.foreground.size / outcome.label.size
            patches.update(map(int, np.unique(outcome.foreground).tolist()))
    if trial.roles.label is None:
        return Survey(trial.border, fill, None, {})
    return Survey(trial.border, fill, foreground, {id_: patches[id_] for id_ in sorted({*patches, *_input_ids(trial)})})


def _default_count(trial: Trial) -> int:
    voxels = math.prod(trial.draw(0).shape) * max(float(trial.zoom.prod()), 1)
    guides = [getattr(step, field, None) for step in trial.steps for field in ("foreground", "within", "weights")]
    if not trial.subject.is_large and any(name is not None for name in guides):
        voxels += math.prod(trial.grid) * _SEARCH_COST
    return min(max(int(_VOXELS_IN_ALL / voxels), _FEWEST_DRAWS), _USUAL_DRAWS)


def _input_ids(trial: Trial) -> set[int]:
    """Those that a patch could hold, so that one which none did is seen to be missing."""
    label = trial.subject.label if isinstance(trial.subject.label, np.ndarray) else trial.subject.part.label
    assert label is not None
    ids = list(trial.locations.counts) if trial.locations else np.unique(label[label > 0]).tolist()
    replaced = {old for step in trial.steps if isinstance(step, augd.Relabel) for old in dict(step.ids)}
    return {int(id_) for id_ in ids if id_ > 0} - replaced - {trial.roles.targets[trial.roles.label or ()]._ignored}


def fill_name(border: str) -> str:
    return "fill" if border == "constant" else f"{border} border"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def report(found: Survey, most_ids: int) -> list[str]:
    count, fill, name = len(found.fill), found.fill, fill_name(found.border)
    lines = [f"Over {count} draws:" if count > 1 else "Over 1 draw:"]
    if fill.any():
        lines.append(
            f"  {name.capitalize()}: {percent(fill.mean())} of voxels. {percent((fill > 0).mean())} of patches have "
            f"some, {percent((fill > 0.5).mean())} have more than half, and key {fill.argmax()} has the most, "
            f"{percent(fill.max())}."
        )
    else:
        lines.append(f"  {name.capitalize()}: none in any patch.")
    if (foreground := found.foreground) is None:
        return lines
    empty = f" Key {foreground.argmin()} is the first with none." * (not foreground.all())
    lines.append(
        f"  Foreground: {percent(foreground.mean())} of voxels. "
        f"{percent((foreground > 0).mean())} of patches have some.{empty}"
    )
    by_id = found.patches_by_id
    if len(by_id) > 1 or 0 in by_id.values():
        listed = list(by_id) if len(by_id) <= most_ids else sorted(by_id, key=by_id.__getitem__)[:most_ids]
        title = "each id" if len(listed) == len(by_id) else f"the {len(listed)} rarest of {len(by_id)} ids"
        lines.append(f"  Patches with {title}: " + ", ".join(f"{id_}={percent(by_id[id_] / count)}" for id_ in listed))
    return lines
