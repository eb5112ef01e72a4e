"""The warp's time by an OpenCL device's own clock, which leaves out launching and waiting."""

import statistics

import numpy as np
import pyopencl as cl

from augd_protocol.layout import lay_out
from augd_protocol.messages import Submit
from augd_server.device.backend import Backend
from augd_server.device.opencl.device import OpenCLDevice, OpenCLQueue
from augd_server.device.pool import Arena, Pool
from augd_server.device.transfer import Channel
from augd_server.execution.request import Request
from augd_server.kernels.profiles import GPU


class TimedQueue(OpenCLQueue):
    def __init__(self, device):
        handle = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        super().__init__(device, handle, polling=False)
        self.launches = []

    def launch(self, *arguments):
        self.launches.append(super().launch(*arguments))
        return self.launches[-1]


def warp_ms(info, workload, draws=24):
    """The median over some draws."""
    backend = Backend(OpenCLDevice(info, GPU), GPU, 1)
    channel, sample, pipeline, times = Channel(backend), workload.sample(), workload.pipeline(), []
    for key in range(draws):
        job, channel.queue = pipeline._pending(sample, key).plan(), TimedQueue(backend.device)
        layout = lay_out([job.plan])
        frames = [np.empty(stop - start, np.uint8) for start, stop in layout.inputs]
        for source, frame in zip(job.inputs, frames):
            source.write(frame)
        task = Request(None, Submit(0, [job.plan]), layout, frames, {}, backend)
        task.arena = Arena(task.memory)
        while not task.run_turn(channel, Pool(0)):
            pass
        times.append(sum(event.profile.end - event.profile.start for event in channel.queue.launches) / 1e6)
    return statistics.median(times)
