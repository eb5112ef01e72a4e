"""The draws of several views of one sample, each of which overlaps the first."""

from collections.abc import Iterable, Sequence
from typing import Any

from augd_protocol.errors import InvalidInput

from ._drawing.data import DrawData
from ._drawing.overlap import MARGIN, FirstView, local_matrix
from ._drawing.randomness import digest
from ._geometry.box import lift
from ._pipeline import Pipeline
from ._samples.sample import Sample
from ._transforms.parameters import is_number
from ._transforms.random_crop import RandomCrop
from ._warning import warn

_TRIES, _FIRST_TRIES, _STRICT_TRIES = 8, 32, 3


def check_overlap(overlap: Any, views: int | None, pipeline: Pipeline) -> None:
    if not (is_number(overlap) and 0 <= overlap <= 1):
        raise InvalidInput(f"overlap must be from 0 to 1, as a part of each view's voxels, not {overlap!r}")
    crops = [leaf for leaf in pipeline._drawer.leaves if isinstance(leaf, RandomCrop)]
    if overlap and not (crops and views and views > 1):
        raise InvalidInput("overlap places the crops of several views: pass views=2, and a pipeline with a RandomCrop")
    if overlap and crops[-1].min_share:
        raise InvalidInput("overlap and RandomCrop's min_share would both place the later views: drop one of them")


def overlapping_draws(pipeline: Pipeline, sample: Sample, keys: Sequence[Any], overlap: float) -> list[DrawData]:
    """One for each key. A view that no crop could bring near enough, as one that zooms far out, is drawn again."""
    for attempt in range(_FIRST_TRIES):
        draws = pipeline._drawer.draws([sample], [_again(keys[0], attempt)])
        shape, steps = lift(draws[0].output.shape, 1), draws[0].steps
        first = FirstView(local_matrix(draws[0].matrix, shape, steps), shape, steps, overlap)
        tolerance = 0 if attempt < _STRICT_TRIES else MARGIN * 2 ** (attempt - _STRICT_TRIES)
        for key in keys[1:]:
            tries = (
                pipeline._drawer.draws([sample], [_again(key, attempt * _TRIES + n)], beside=first)[0]
                for n in range(_TRIES)
            )
            if (draw := _best_of(tries, first, tolerance)) is None:
                break
            draws.append(draw)
        else:
            return draws
    raise InvalidInput(
        f"no draw of this pipeline gave views with overlap={overlap}: lower it, or rotate, scale and shift by less"
    )


def _best_of(tries: Iterable[DrawData], first: FirstView, tolerance: float) -> DrawData | None:
    """If every try loses too much to fill, fields or moving planes, the one that loses least must do in the end."""
    found, least = None, tolerance
    for draw in tries:
        if first.accepts(draw.matrix, shape := lift(draw.output.shape, 1), draw.steps):
            if not (shortfall := first.shortfall(shape, draw.steps)):
                return draw
            if shortfall <= least:
                found, least = draw, shortfall
    if found and least > MARGIN:
        warn(
            f"Some views share less than overlap={first.overlap}, because deformations or fill leave no place that "
            "does. Lower `overlap`, or deform and shift by less."
        )
    return found


def _again(key: Any, attempt: int) -> Any:
    return key if key is None or not attempt else digest("again", attempt, key)
