"""All that adapters may use of augd besides its public names. They touch no private field of its objects.

So whatever lies below this module can change, as long as these names keep their meaning.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from augd_protocol.copying import copy_into, in_order

from . import _hugging_face as hugging_face
from . import _hydra as hydra
from . import _system as system
from ._draw import Draw
from ._drawing.builder import Grid
from ._drawing.randomness import digest, draws_made, next_entropy, process_place, rank_name, set_draws_made, under_ray
from ._drawing.steps import LambdaStep
from ._environment import chosen_server
from ._forking import cached_property
from ._geometry.box import Box, Floats, lift
from ._inverse_parts import InverseInParts
from ._pipeline import Pipeline
from ._planning.filters import radius as blur_radius
from ._planning.outputs import NEW_ARRAYS, Allocator
from ._preparing import every_step, preparing_draw
from ._run import Task, run
from ._samples import containers, dtypes
from ._samples.arrays import is_picture
from ._samples.arrays import rank as number_of_axes
from ._samples.axes import SPATIAL, parse_axes, parse_spacing, spatial_axes
from ._samples.carried_geometry import moved_affine, upright_step, with_affine
from ._samples.dtypes import AnyArray
from ._samples.entries import ArrayEntry, CoordinateEntry, Path
from ._samples.locations import trusted_locations
from ._samples.sample import BY_KEY as TARGETS_BY_KEY
from ._samples.sample import Sample, declared, target_at
from ._samples.scan import Scan
from ._sharing.in_place import read_in_place
from ._sharing.results import OwnedBytes
from ._stored import ByValue, migrate_dataset
from ._transforms.base import Transform
from ._transforms.fields import PresetSpline
from ._transforms.preset import PresetAreaResize, PresetIntensity, PresetMove
from ._transport.memory import InPlace
from ._transport.pool import close_idle as close_idle_connections
from ._views import check_overlap, overlapping_draws
from ._warning import warn

__all__ = [
    "NEW_ARRAYS",
    "SPATIAL",
    "TARGETS_BY_KEY",
    "Allocator",
    "AnyArray",
    "ArrayEntry",
    "Box",
    "ByValue",
    "CoordinateEntry",
    "Floats",
    "InPlace",
    "InverseInParts",
    "OwnedBytes",
    "Path",
    "PresetAreaResize",
    "PresetIntensity",
    "PresetMove",
    "PresetSpline",
    "Sample",
    "Scan",
    "blur_radius",
    "cached_property",
    "check_overlap",
    "chosen_server",
    "close_idle_connections",
    "containers",
    "copy_into",
    "declared",
    "digest",
    "draw_of",
    "draws_made",
    "dtypes",
    "every_step",
    "facts_of",
    "hugging_face",
    "hydra",
    "in_order",
    "inverse_in_parts",
    "is_picture",
    "lift",
    "migrate_dataset",
    "moved_affine",
    "next_entropy",
    "number_of_axes",
    "parse_axes",
    "parse_spacing",
    "preparing_draw",
    "process_place",
    "rank_name",
    "read_in_place",
    "read_sample",
    "run",
    "set_draws_made",
    "spatial_axes",
    "system",
    "target_at",
    "task",
    "trusted_locations",
    "under_ray",
    "upright_step",
    "view_tasks",
    "warn",
    "with_affine",
]


class DrawFacts(NamedTuple):
    source: Grid
    exchanges_ids: bool
    ran_lambda: bool


def facts_of(draw: Draw) -> DrawFacts:
    data = draw._data
    return DrawFacts(data.source, data.exchanges_ids, any(isinstance(step, LambdaStep) for step in data.steps))


def read_sample(pipeline: Pipeline, value: Any, affines: Mapping[Path, Floats] | None = None) -> Sample:
    """The entries that the pipeline would move."""
    return pipeline._drawer.read(value, affines)


def task(
    pipeline: Pipeline,
    sample: Sample,
    key: Any = None,
    *,
    spacing: Any = None,
    first: Transform | None = None,
    allocator: Allocator = NEW_ARRAYS,
) -> Task:
    """A draw for the sample, to be given to `run`. `first` goes before the pipeline's own steps.

    A pipeline takes longer to build than a small sample takes to warp, so a step that differs each time goes there.
    """
    return Task(pipeline._drawer.draws([sample], [key], spacing, first)[0], sample, allocator)


def view_tasks(
    pipeline: Pipeline,
    samples: Sequence[Sample],
    keys: Sequence[Any],
    allocators: Sequence[Allocator],
    views: int,
    overlap: float,
) -> list[Task]:
    """A sample is listed for each of its `views`. The later ones have `overlap` of their voxels in the first."""
    if overlap:
        draws = []
        for first in range(0, len(samples), views):
            draws += overlapping_draws(pipeline, samples[first], keys[first : first + views], overlap)
    else:
        draws = pipeline._drawer.draws(samples, keys)
    return list(map(Task, draws, samples, allocators))


def draw_of(task: Task) -> Draw:
    return Draw(task.draw)


def inverse_in_parts(draw: Draw) -> InverseInParts:
    return InverseInParts(draw._data)
