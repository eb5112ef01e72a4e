"""What the server alone can carry: the real server in the GPU profile, over a device that does nothing.

`python -m benchmarks.null_device serve ...` is that server. With NO_STAGING set it also skips the host's side of each
copy, which runs on any core, and so leaves only what needs the one interpreter.
"""

import os
import random
import sys
import time

import numpy as np
import psutil

from augd_protocol import codec, messages, plan
from tests.support.servers import Server
from tests.support.wire import Wire

COMMAND = [sys.executable, "-m", "benchmarks.null_device"]
_SHAPE = (1, 128, 128, 128)


def carried(staging, seconds=2.0):
    """`volume` samples from shared arrays into a batch's memory, one to a request, with four requests in flight."""
    variables = {} if staging else {"NO_STAGING": "1"}
    with Server("--profile=gpu", "--device=cpu", command=COMMAND, **variables) as server, Wire(server.address) as wire:
        size = 5 * int(np.prod(_SHAPE))
        handles = wire.handle(bytes(size))[0], wire.handle(bytes(size), writable=True)[0]
        headers = [codec.encode(messages.Submit(number, [_volume_job(*handles)])) for number in range(4)]
        process, passes = psutil.Process(server.process.pid), []
        for header in headers:
            wire.send(header)
        for _ in range(4):
            count, began, cpu = 0, time.perf_counter(), sum(process.cpu_times()[:2])
            while (spent := time.perf_counter() - began) < seconds / 2:
                reply, _ = wire.receive()
                assert isinstance(reply, messages.Done), reply
                wire.send(headers[reply.id])
                count += 1
            passes.append((1000 * (sum(process.cpu_times()[:2]) - cpu) / count, count / spent))
    cpu_ms, rate = min(passes)
    return {"cpu_ms": cpu_ms, "rate": rate}


def _volume_job(to_read, to_write):
    voxels, strides = int(np.prod(_SHAPE)), np.array([0, 128 * 128, 128, 1])
    arrays = []
    for dtype, start in (("float32", 0), ("uint8", 4 * voxels)):
        size = plan.ITEMSIZE[dtype]
        place = plan.Place(to_read, start, tuple((size * strides).tolist()), (start, start + size * voxels))
        arrays.append(plan.Array(dtype, _SHAPE, "input", place))
        arrays.append(plan.Array(dtype, _SHAPE, "output", plan.Place(to_write, start)))
    spline = plan.Spline(
        (7, 7, 7), np.random.default_rng().random(3 * 7**3, np.float32).tobytes(), (0.03,) * 3, (0,) * 3
    )
    links = [spline, plan.Affine([random.random() for _ in range(12)])]
    return plan.Job(arrays, [plan.Warp(links, "constant", [plan.Layer(0, 1, "linear"), plan.Layer(2, 3, "nearest")])])


if __name__ == "__main__":
    from augd_cli import main
    from augd_server.device import transfer
    from augd_server.device.native.device import NativeQueue
    from augd_server.selection import known_answers

    known_answers.check = NativeQueue.launch = NativeQueue.upload = NativeQueue.download = lambda *_: None
    if "NO_STAGING" in os.environ:
        transfer.stage = lambda *_: None
    main(prog_name="augd")
