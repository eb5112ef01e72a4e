"""Runs jobs on a device with no server around it, as the server's threads would."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from augd_protocol import plan
from augd_protocol.layout import lay_out
from augd_protocol.messages import Submit

from ..device.backend import Backend
from ..device.pool import Arena
from ..device.transfer import Channel, Piece
from ..execution.attempt import Attempt
from ..execution.request import Request

_RACE_SIDE, _RACE_RUNS = 96, 5


def run(backend: Backend, channel: Channel, job: plan.Job, inputs: Sequence[npt.NDArray[Any]]) -> Attempt:
    frames = [array.ravel().view(np.uint8) for array in inputs]
    attempt = Attempt(Request(None, Submit(0, [job]), lay_out([job]), frames, {}), backend)
    attempt.arena = dirty_arena(backend, channel, attempt.memory)
    while not attempt.run_turn(channel):
        pass
    backend.pool.give_back(attempt.arena)
    return attempt


def dirty_arena(backend: Backend, channel: Channel, size: int) -> Arena:
    """Or a kernel that wrote nothing could pass on what the last one left."""
    arena = backend.pool.take(size)
    assert arena is not None
    if arena.buffer is None:
        backend.allocate(arena)
    channel.upload(arena, [Piece(0, np.full(size, 0x7F, np.uint8))])
    channel.settle()
    return arena


def typical_seconds(backend: Backend) -> float:
    """The least time for a volume's elastic warp with its label, and some noise."""
    rng, shape = np.random.default_rng(0), (1, _RACE_SIDE, _RACE_SIDE, _RACE_SIDE)
    inputs = [rng.random(shape, np.float32), rng.integers(0, 4, shape, np.uint8)]
    arrays = [plan.Array(array.dtype.name, shape, "input") for array in inputs]
    arrays += [plan.Array(dtype, shape, "output") for dtype in ("float32", "uint8")]
    arrays.append(plan.Array("float32", shape, "temporary"))
    control, scale = rng.uniform(-3, 3, 3 * 7**3).astype("<f4").tobytes(), 4 / _RACE_SIDE
    turn = plan.Affine([0.94, 0.34, 0, -13, -0.32, 0.88, 0.34, 5, 0.12, -0.32, 0.94, 13])
    links: list[plan.Link] = [plan.Spline((7, 7, 7), control, (scale, scale, scale), (0, 0, 0)), turn]
    warp = plan.Warp(links, "constant", [plan.Layer(0, 4, "linear"), plan.Layer(1, 3, "nearest")])
    job = plan.Job(arrays, [warp, plan.Pointwise(4, 2, [plan.Operation("noise", [[0.1]])], shape[1:])])
    channel = Channel(backend)
    runs = [run(backend, channel, job, inputs).seconds for _ in range(_RACE_RUNS)]
    # Serving, the CPU works in its client's memory, and copies nothing.
    return min(seconds["kernel"] if backend.direct else sum(seconds.values()) for seconds in runs)
