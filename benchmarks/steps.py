"""The server's CPU time for each kind of step on a 128³ volume."""

import psutil

import augd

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
