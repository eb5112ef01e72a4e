"""One entry on its way through a converted group: the steps that MONAI has drawn for it, and their running."""

import functools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .. import Compose, Image, Pipeline, Transform
from .._for_adapters import Floats, PresetAreaResize, PresetMove, read_sample, task
from .._for_adapters import run as run_tasks

Shape = tuple[int, ...]


@dataclass
class _Job:
    """Steps that can share a job. augd has one interpolation and one border for an array, where MONAI has many."""

    steps: list[Transform] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    to_float: bool = False


class PendingEntry:
    """`shape` and `dtype` are those after the steps so far. `value` catches up in `run`."""

    def __init__(self, value: torch.Tensor, source: Any = None) -> None:
        """`source` is the sample's own entry, with its metadata."""
        self.value = self._given = value
        self.source = source
        self.channels, self.shape, self.dtype = len(value), tuple(value.shape[1:]), value.dtype
        self.backward: Floats = np.eye(value.ndim)  # from present indices to those of the group's input
        self.patch_backward: Floats | None = None
        self.meta: dict[str, Any] = {}
        self.history: list[dict[str, Any]] = []  # what `_inverse.py` needs to undo each step
        self.jobs: list[_Job] = []

    def make_float(self) -> None:
        self.dtype = torch.float32

    def adjust(self, step: Transform) -> None:
        self.make_float()
        self._add(step, {})

    def move(self, backward: Floats, shape: Sequence[int], **settings: Any) -> None:
        """Moves whole voxels. Without `settings` it must read only inside the grid."""
        self.record("moved", backward=np.linalg.inv(backward).round().tolist())
        self.warp(backward, shape, settings, backward)

    def warp(
        self, backward: Floats, shape: Sequence[int], settings: dict[str, Any], stated: Floats, field: Any = None
    ) -> None:
        """`stated` is what the affine is told. The caller records the step."""
        shape = tuple(map(int, shape))
        if field is None and shape == self.shape and np.array_equal(backward, np.eye(len(backward))):
            return
        self._add(PresetMove(backward, shape, bool(settings), field), settings)
        self.shape, self.backward = shape, self.backward @ stated

    def average(self, shape: Shape, stated: Floats) -> None:
        self._add(PresetAreaResize(shape), {"interpolation": "linear"})
        self.shape, self.backward = shape, self.backward @ stated

    def record(self, kind: str, **values: Any) -> None:
        """Call before the step."""
        self.history.append({"kind": kind, "shape": self.shape, **values})

    def crop(self, slices: Sequence[slice]) -> None:
        ranges = [range(n)[part] for n, part in zip(self.shape, [*slices, *[slice(None)] * len(self.shape)])]
        self.move(translation([each.start for each in ranges]), [len(each) for each in ranges])

    def cut_patch(self, slices: Sequence[slice]) -> None:
        """MONAI's transforms that make several patches have no inverse."""
        self.crop(slices)
        self.history, self.patch_backward = [], self.backward

    def pad(self, widths: Sequence[Sequence[int]], border: str, fill: float = 0) -> None:
        shape = [n + before + after for n, (before, after) in zip(self.shape, widths)]
        self.move(translation([-before for before, _ in widths]), shape, border=border, fill=fill)

    def present(self, to_change: bool = False) -> torch.Tensor:
        """The values after the steps so far, for work that the server has no kernel for."""
        run([self])
        return self.value.clone() if to_change and self.is_as_given else self.value

    def replace(self, value: torch.Tensor, stated: Floats | None = None) -> None:
        """With the result of such work."""
        self.value, self.shape, self.dtype = value, tuple(value.shape[1:]), value.dtype
        self.backward = self.backward if stated is None else self.backward @ stated

    @property
    def is_as_given(self) -> bool:
        return self.value is self._given

    def voxels(self) -> torch.Tensor:
        """The present values of each channel, in any order. After only crops and flips they are a view."""
        corners = np.array([*((0, n - 1) for n in self.shape), (1, 1)], float)
        for step in reversed([step for job in self.jobs for step in job.steps]):
            if not isinstance(step, PresetMove) or step.clips:
                run([self])
                return self.value
            corners = step.backward @ corners
        return self.value[:, *(slice(int(min(ends)), int(max(ends)) + 1) for ends in corners[:-1])]

    def _add(self, step: Transform, settings: dict[str, Any]) -> None:
        # MONAI's fill is on the scale of the moment, and augd's would follow an earlier step to a new one.
        if (
            not self.jobs
            or settings.get("fill")
            or any(self.jobs[-1].settings.get(name, value) != value for name, value in settings.items())
        ):
            self.jobs.append(_Job())
        job = self.jobs[-1]
        job.steps.append(step)
        job.settings |= settings
        job.to_float = self.dtype == torch.float32


class Entries(dict[Hashable, PendingEntry]):
    """A sample's images, or a patch's."""

    others: dict[Hashable, Any]  # the rest of it, such as boxes


def run(entries: Iterable[PendingEntry]) -> None:
    """All entries' first jobs share a request, then all second ones, and so on."""
    entries = list(entries)
    for entry in entries:
        if not entry.channels:  # such as the masks of a patch with no boxes
            entry.value, entry.jobs = torch.empty(0, *entry.shape), []
    while waiting := [(entry, entry.jobs.pop(0)) for entry in entries if entry.jobs]:
        tasks = []
        for entry, job in waiting:
            pipeline = _pipeline(len(entry.shape), job.to_float, **job.settings)
            tasks.append(task(pipeline, read_sample(pipeline, entry.value), first=Compose(job.steps)))
        for (entry, _), result in zip(waiting, run_tasks(tasks)):
            entry.value = result
    for entry in entries:
        entry.value = entry.value.to(entry.dtype)


def translation(offsets: Sequence[float] | Floats) -> Floats:
    matrix = np.eye(len(offsets) + 1)
    matrix[:-1, -1] = offsets
    return matrix


@functools.lru_cache(maxsize=256)
def _pipeline(
    ndim: int, to_float: bool, interpolation: Any = "nearest", border: Any = "constant", fill: float = 0
) -> Pipeline:
    # MONAI knows no labels: an entry is whatever its mode makes of it.
    axes = "C" + "ZYX"[-ndim:]
    image = Image(interpolation, fill=fill, dtype="float32" if to_float else None, axes=axes)
    return Pipeline([], axes=axes, targets=image, border=border)
