"""The draws of several views of one sample, each of which overlaps the first."""

import math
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
    if overlap and any(crop.min_share for crop in crops):
        raise InvalidInput("overlap and RandomCrop's min_share would both place the later views: drop one of them")


def overlapping_draws(pipeline: Pipeline, sample: Sample, keys: Sequence[Any], overlap: float) -> list[DrawData]:
    """One for each key. A view that no crop could bring near enough, as one that zooms far out, is drawn again."""
    best: list[DrawData] = []
    least = math.inf
    for attempt in range(_FIRST_TRIES):
        draws, shortfall = pipeline._drawer.draws([sample], [_again(keys[0], attempt)]), 0.0
        shape, steps = lift(draws[0].output.shape, 1), draws[0].steps
        first = FirstView(local_matrix(draws[0].matrix, shape, steps), shape, steps, overlap)
        for key in keys[1:]:
            again = (_again(key, attempt * _TRIES + n) for n in range(_TRIES))
            draw, its = _best_of((pipeline._drawer.draws([sample], [each], beside=first)[0] for each in again), first)
            if draw is None or (shortfall := max(shortfall, its)) >= least:
                break
            draws.append(draw)
        else:
            best, least = draws, shortfall
        # Fill, fields or moving planes may put the overlap out of reach, so ever more of a shortfall will do.
        if least <= (0 if attempt < _STRICT_TRIES else MARGIN * 2 ** (attempt - _STRICT_TRIES)):
            break
    if not best:
        raise InvalidInput(
            f"no draw of this pipeline gave views with overlap={overlap}: lower it, or rotate, scale and shift by less"
        )
    if least > min(MARGIN, 1 - overlap):
        warn(
            f"Some views share less than overlap={overlap}, because deformations or fill leave no place that does. "
            "Lower `overlap`, or deform and shift by less."
        )
    return best


def _best_of(tries: Iterable[DrawData], first: FirstView) -> tuple[DrawData | None, float]:
    """The first that will do, or else the one that falls least short, with its shortfall."""
    found, least = None, math.inf
    for draw in tries:
        if (shortfall := first.shortfall(draw.matrix, lift(draw.output.shape, 1), draw.steps)) < least:
            found, least = draw, shortfall
            if not least:
                break
    return found, least


def _again(key: Any, attempt: int) -> Any:
    return key if key is None or not attempt else digest("again", attempt, key)
