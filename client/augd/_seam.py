"""All that adapters may use of augd besides its public names. They touch no private field of its objects.

So whatever lies below this module can change, as long as these names keep their meaning.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _hydra as hydra
from . import _system as system
from . import _transport
from ._apply import PendingSample, apply
from ._digest import digest
from ._draw import Draw
from ._drawing.builder import Grid
from ._drawing.randomness import process_place, rank_name, under_ray
from ._drawing.steps import LambdaStep
from ._forking import cached_property
from ._geometry.box import Floats
from ._pipeline import Pipeline
from ._planning.filters import radius as blur_radius
from ._planning.outputs import PLAIN_RESULTS, Results
from ._samples import dtypes
from ._samples.arrays import is_picture
from ._samples.arrays import rank as number_of_axes
from ._samples.axes import SPATIAL
from ._samples.dtypes import AnyArray
from ._samples.entries import ArrayEntry, CoordinateEntry, Path
from ._samples.sample import BY_KEY as TARGETS_BY_KEY
from ._samples.sample import Sample
from ._stored import ByValue
from ._transforms.base import Transform
from ._transforms.control import Compose
from ._transforms.fields import GivenSpline
from ._transforms.given import GivenMove, GivenRows
from ._transport.discovery import chosen_server
from ._transport.jobs import InPlace
from ._warnings import SourceLine, blaming, users_line, warn

__all__ = [
    "PLAIN_RESULTS",
    "SPATIAL",
    "TARGETS_BY_KEY",
    "AnyArray",
    "ArrayEntry",
    "ByValue",
    "CoordinateEntry",
    "Floats",
    "GivenMove",
    "GivenRows",
    "GivenSpline",
    "InPlace",
    "Path",
    "Results",
    "Sample",
    "SourceLine",
    "apply_each",
    "augment_into",
    "augment_placed",
    "augment_views",
    "blaming",
    "blur_radius",
    "cached_property",
    "chosen_server",
    "digest",
    "dtypes",
    "facts_of",
    "hydra",
    "is_picture",
    "number_of_axes",
    "process_place",
    "rank_name",
    "read_sample",
    "system",
    "under_ray",
    "users_line",
    "warn",
    "warp_each",
]


class DrawFacts(NamedTuple):
    source: Grid
    mirrors: bool
    ran_lambda: bool


def facts_of(draw: Draw) -> DrawFacts:
    data = draw._data
    return DrawFacts(data.source, data.mirrors, any(isinstance(step, LambdaStep) for step in data.steps))


def read_sample(pipeline: Pipeline, value: Any) -> Sample:
    """The entries that the pipeline would move."""
    return pipeline._read(value)


def augment_into(pipeline: Pipeline, items: Sequence[tuple[Any, Any, Results]]) -> list[Any]:
    """As `Pipeline.batch`. Each item is a sample, its key, and what makes the arrays for its results."""
    pipeline._check_server()
    return pipeline._apply([pipeline._pending(value, key, results=results) for value, key, results in items])


def augment_placed(pipeline: Pipeline, items: Sequence[tuple[Transform, Any, Any, Results]]) -> list[Any]:
    """As `augment_into`. Each item starts with a spatial step of its own, which goes before the pipeline's."""
    pipeline._check_server()
    return pipeline._apply([pipeline._pending(value, key, None, results, step) for step, value, key, results in items])


def warp_each(items: Sequence[tuple[Pipeline, Transform, Any]]) -> list[Any]:
    """Each item is a pipeline with no steps, a spatial step that draws nothing, and a sample. All share a request.

    A pipeline takes longer to build than a small sample takes to warp, so the step is given beside it.
    """
    return items[0][0]._apply([pipeline._pending(value, None, first_step=step) for pipeline, step, value in items])


def apply_each(items: Sequence[tuple[Pipeline, Sequence[Transform], Any]]) -> list[tuple[Draw, Any]]:
    """As `warp_each`, for any steps that draw nothing. It gives each item's draw beside its result."""
    server, timeout = items[0][0].server, items[0][0].timeout
    features = _transport.new_features((type(step).__name__, step._features) for _, steps, _ in items for step in steps)
    if features:
        _transport.check_features(server, timeout, features)
    samples = [pipeline._read(value) for pipeline, _, value in items]
    draws = [pipeline._draw(sample, None, None, Compose(steps)) for (pipeline, steps, _), sample in zip(items, samples)]
    return list(zip(map(Draw, draws), apply(list(map(PendingSample, draws, samples)), server, timeout, features)))


def augment_views(
    pipeline: Pipeline, sample: Sample, keys: Sequence[Any], spacing: Any, directions: Floats | None = None
) -> list[tuple[Draw, Any]]:
    """A draw and its result for each key, from a sample that is read once. `directions` are an affine's columns."""
    sample.directions = directions
    pipeline._check_server()
    draws = [pipeline._draw(sample, key, spacing) for key in keys]
    return list(zip(map(Draw, draws), pipeline._apply([PendingSample(data, sample) for data in draws])))
