"""The maps between a draw's input and its output, and between the outputs of two draws."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry import links
from .._geometry.box import Box, Floats, Triple, minus
from .._geometry.links import Linear, Link, Within
from .._geometry.run import Run, content_of, covering, forward_chain, inverse_runs
from .steps import FramesStep, LambdaStep, Step


def runs_on_last_frames(steps: Sequence[Step], action: str | None) -> list[Run]:
    """Each with its frames numbered as they are in the end. A Lambda is refused if an `action` is named."""
    runs: list[Run] = []
    for step in steps:
        if action and isinstance(step, LambdaStep):
            raise InvalidInput(
                f"this draw {action}: it ran a Lambda, and augd cannot know what the function did. Apply "
                "the function outside the pipeline"
            )
        if isinstance(step, Run):
            runs.append(step)
        elif isinstance(step, FramesStep):
            runs = [dataclasses.replace(run, backward=links.renumbered(run.backward, step.sources)) for run in runs]
    return runs


def cuts_of(steps: Sequence[Step]) -> list[FramesStep]:
    return [step for step in steps if isinstance(step, FramesStep)]


def positions_as_run(runs: Sequence[Run], shape: Triple, frame: int | None) -> tuple[Floats, Run]:
    """Positions are linear between the corners of a box, so warping its (3, 2, 2, 2) corners gives them all."""
    chain = [link for run in reversed(runs) for link in run.backward]
    if frame is None and links.frames_in(chain):
        raise InvalidInput("this draw moves each time frame on its own: pass frame=... to say which")
    chain = links.simplify(links.at_frame(chain, frame or 0))
    start, stop = covering(*links.bound(chain, (0, 0, 0), minus(shape, (1, 1, 1))))
    # Whole positions then stay whole in float32.
    sides = 2 ** np.ceil(np.log2(minus(stop, start)))
    to_corners = np.diag([*(1 / sides), 1])
    to_corners[:3, 3] = -np.array(start) / sides
    corners = (np.indices((2, 2, 2)).T * sides + start).T
    return corners, Run((2, 2, 2), shape, links.simplify([*chain, Linear(to_corners)]))


def transfer_steps(steps: Sequence[Step], others: Sequence[Step], source: Triple, shape: Triple) -> list[Step]:
    """From the output of `steps`, on a grid of `source`, to that of `others`, with fill wherever either lacks it."""
    ours, theirs = (runs_on_last_frames(each, "cannot transfer") for each in (steps, others))
    unpadding: list[Run] = []  # which leaves the rest a simpler map
    while ours and ours[-1].keeps_every_voxel and math.prod(source) > math.prod(ours[-1].source_shape):
        source = ours[-1].source_shape
        unpadding += inverse_runs([ours.pop()])
    onward = forward_chain(ours)
    cuts = [*(each.inverted() for each in reversed(cuts_of(steps))), *cuts_of(others)]
    cut = FramesStep.joined(cuts)
    chain = [link for run in reversed(theirs) for link in (*run.backward, Within(run.source_shape))]
    chain += links.renumbered(onward, cut.sources) if cut else onward
    backward = links.simplify(_without_idle_bounds(chain[: -1 if ours else None], shape))
    run = Run(source, shape, backward, framed=True, content=content_of(ours))
    seen = covering(*links.bound_of_grid(links.invert([*chain, Within(source)]), source)).clipped(shape)
    if run.whole_voxels is None and seen != Box.of(shape):
        run.live = seen
    return [*(_surviving(cuts, cut) if cut else ()), *unpadding, run]


def _surviving(cuts: Sequence[FramesStep], joined: FramesStep) -> list[FramesStep]:
    """`joined`, without the frames that one of the cuts drops and a later one pads again."""
    frames = {frame: frame for frame in range(joined.total)}
    for cut in cuts:
        frames = {new: frames[old] for new, old in enumerate(cut.sources) if old in frames}
    first, count = (min(frames.values()), len(frames)) if frames else (joined.total, 1)  # or else a frame of fill
    return [
        FramesStep(first, count, joined.total),
        dataclasses.replace(joined, start=joined.start - first, total=count),
    ]


def _without_idle_bounds(chain: Sequence[Link], shape: Triple) -> list[Link]:
    """What is left may be one matrix, which copies voxels, or takes the fast kernel."""
    kept: list[Link] = []
    ends: links.Range = (0, 0, 0), minus(shape, (1, 1, 1))
    for link in chain:
        before, ends = ends, link.bound(*ends)
        if not (isinstance(link, Within) and np.array_equal(before, ends)):
            kept.append(link)
    return kept
