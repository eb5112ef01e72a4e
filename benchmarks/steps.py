"""The server's CPU time for each kind of step on a 128³ volume."""

import dataclasses
import os

import numpy as np
import psutil

import augd

from .host import cpu_seconds
from .workloads import WORKLOADS

_WARP = WORKLOADS["volume"].pipeline().transforms
STEPS = {
    "elastic warp, with its label": (_WARP, {"image": augd.Image(), "label": augd.Label()}),
    "the same, cubic and smooth": (_WARP, {"image": augd.Image("cubic"), "label": augd.Label(smooth=True)}),
    **{
        type(step).__name__: ([step], {"image": augd.Image()})
        for step in (
            augd.Brightness(1.1),
            augd.Normalize(),
            augd.Gamma(0.8),
            augd.Noise(0.1),
            augd.ShotNoise(20),
            augd.BiasField(0.3),
            augd.Blur(1),
            augd.LowResolution(0.7),
        )
    },
}


def cpu_ms(server, rounds=3, repeats=30):
    """For each step, the least of some rounds."""
    sample = WORKLOADS["volume"].sample()

    def measure(steps, targets):
        aug, process = augd.Pipeline(steps, axes="CZYX", targets=targets, server=server.address), server.process.pid
        entries = {name: sample[name] for name in targets}
        aug(entries)
        before = sum(psutil.Process(process).cpu_times()[:2])
        for key in range(repeats):
            aug(entries, key=key)
        return 1000 * (sum(psutil.Process(process).cpu_times()[:2]) - before) / repeats

    return {name: min(measure(*step) for _ in range(rounds)) for name, step in STEPS.items()}


def whole_jobs_ms(server, rounds=3, repeats=30):
    """The CPU time of both processes, for jobs that end on 128³ voxels."""
    label = (np.indices((160,) * 3).sum(axis=0) // 15).astype(np.int32)
    synthseg = augd.recipes.synthseg(128, swap=[], server=server.address)
    views = augd.Pipeline([augd.RandomCrop(128), augd.Rotate((-20, 20))], axes="ZYX", server=server.address)
    bent = dataclasses.replace(views, transforms=[*views.transforms, augd.Elastic(4)])
    view = np.ones((128,) * 3, np.float32)

    def transfer(aug):
        return lambda key: aug.draw(label, key=key).transfer(view, aug.draw(label, key=-key))

    jobs = {
        "`recipes.synthseg(128)`, from 160³ ids": lambda key: synthseg({"label": label}, key=key),
        "`draw.coordinates()` of an elastic warp": lambda key: bent.draw(label, key=key).coordinates(),
        "`draw.transfer` between rotated views": transfer(views),
        "`draw.transfer` between elastic views": transfer(bent),
    }

    def measure(job):
        job(0)
        before = cpu_seconds(os.getpid()) + cpu_seconds(server.process.pid)
        for key in range(1, repeats + 1):
            job(key)
        return 1000 * (cpu_seconds(os.getpid()) + cpu_seconds(server.process.pid) - before) / repeats

    return {name: min(measure(job) for _ in range(rounds)) for name, job in jobs.items()}
