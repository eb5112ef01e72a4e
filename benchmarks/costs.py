"""What single calls cost, and how that grows."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

import augd
from augd._transport import pool, session
from tests.support import oracle
from tests.support.servers import Server, environment, free_port, short_folder

from . import peers
from .workloads import WORKLOADS, Workload

PHASES = ["draw", "copy in", "queue", "upload", "kernel", "download", "copy out"]


def milliseconds(call, repeats):
    """The mean over keys 0 to `repeats`, the best of three passes."""

    def one_pass():
        began = time.perf_counter()
        for key in range(repeats):
            call(key)
        return 1000 * (time.perf_counter() - began) / repeats

    call(0)
    return min(one_pass() for _ in range(3))


def check_against_oracle(workload, server):
    """Raises if the outputs that are being timed are wrong. Returns the largest error in the image."""
    sample, aug = workload.sample(), workload.pipeline(server=server.address)
    if workload.is_recipe:  # its intensity steps have oracles of their own in tests/kernels
        steps = [augd.Rotate((-30, 30)), augd.Scale((0.7, 1.4)), augd.CenterCrop(workload.out)]
        aug = augd.Pipeline(steps, axes=aug.axes, targets=aug.targets, server=server.address)
    draw, sparse = aug.draw(sample, key=1), (slice(None), *[slice(None, None, 3)] * workload.ndim)
    result, positions = draw(sample), oracle.source_positions(draw)[sparse]
    image, label = (result[name][sparse][0] for name in ("image", "label"))
    error = np.abs(image - oracle.linear(sample["image"][0], positions)).max()
    if workload.is_recipe:
        expected, lead = oracle.vote(sample["label"][0], positions)
        clear = lead > 1e-3
    else:
        expected, clear = oracle.nearest(sample["label"][0], positions), oracle.clear_of_ties(positions)
    if not error < 1e-3 or not np.array_equal(label[clear], expected[clear]):
        raise SystemExit(f"{workload.name}: augd's output differs from the oracle's")
    return float(error)


def breakdown(workload, server):
    """Milliseconds a sample in each phase, from one process. `draw` includes planning."""
    aug, batch = (
        workload.pipeline(server=server.address),
        [workload.sample()] * (1 if workload.ndim == 3 else workload.batch),
    )
    repeats = 200 if workload.is_recipe else 20
    aug.batch(batch)
    session.seconds.clear()
    for _ in range(repeats):
        aug.batch(batch)
    phases = {phase: 1000 * seconds / repeats / len(batch) for phase, seconds in session.seconds.items()}
    phases["draw"] = milliseconds(lambda key: aug._drawer.tasks(batch[:1], [key])[0].plan(None), 50)
    return {phase: phases[phase] for phase in PHASES}


def kernel_cpu_ms(server):
    """All of the server's CPU time for one `volume` sample, beside hand-fused torch's."""
    workload, process = WORKLOADS["volume"], psutil.Process(server.process.pid)
    sample, aug, fused = workload.sample(), workload.pipeline(server=server.address), peers.fused_torch(workload)
    torch.set_num_threads(1)
    aug(sample)
    before = sum(process.cpu_times()[:2])
    for key in range(100):
        aug(sample, key=key)
    return {"augd": 10 * (sum(process.cpu_times()[:2]) - before), "fused": milliseconds(lambda _: fused(sample), 3)}


def memmap_growth(server):
    steps = [*WORKLOADS["volume"].pipeline().transforms, augd.RandomCrop(96)]
    aug, times = augd.Pipeline(steps, axes="ZYX", server=server.address), {}
    with tempfile.TemporaryDirectory() as folder:
        for size in (256, 512):
            sample = {}
            for name, dtype in (("image", np.float32), ("label", np.uint8)):
                np.save(Path(folder, f"{name}{size}.npy"), np.ones((size,) * 3, dtype))
                sample[name] = np.load(Path(folder, f"{name}{size}.npy"), mmap_mode="r")
            times[size] = milliseconds(lambda key, sample=sample: aug(sample, key=key), 60)
    return {"ms": times, "ratio": times[512] / times[256]}


def voxel_growth(server):
    times = {}
    for size, repeats in ((128, 30), (276, 10)):
        workload = Workload("volume", size, size, 3, 1)
        sample, aug = workload.sample(), workload.pipeline(server=server.address)
        times[size] = 1e6 * milliseconds(lambda key, aug=aug, sample=sample: aug(sample, key=key), repeats) / size**3
    return {"ns": times, "ratio": times[276] / times[128]}


def inverse_cost(server, name):
    sample, aug = WORKLOADS[name].sample(), WORKLOADS[name].pipeline(server=server.address)
    draws, result = [aug.draw(sample, key=key) for key in range(12)], aug(sample)
    forward = milliseconds(lambda key: draws[key](sample), len(draws))
    inverse = milliseconds(lambda key: draws[key].invert(result), len(draws))
    return {"forward_ms": forward, "inverse_ms": inverse, "ratio": inverse / forward}


def points_ms():
    workload = WORKLOADS["volume"]
    aug, sample = workload.pipeline(targets={"points": augd.Points()}), workload.sample()
    draws, points = (
        [aug.draw(sample, key=key) for key in range(8)],
        np.random.default_rng(0).uniform(0, 127, (10_000, 3)),
    )
    return milliseconds(lambda key: draws[key]({"points": points}), len(draws))


def smooth_label_ms(server):
    """One set of 2,000 cubes, with two ids and with an id each."""
    z, y, x = np.indices((100, 100, 200)) // 10
    steps = WORKLOADS["volume"].pipeline().transforms
    aug = augd.Pipeline(steps, axes="ZYX", targets=augd.Label(smooth=True), server=server.address)
    labels = {2: ((z + y + x) % 2).astype(np.uint16), 2000: (200 * z + 20 * y + x).astype(np.uint16)}
    return {ids: milliseconds(lambda key, label=label: aug(label, key=key), 6) for ids, label in labels.items()}


def transport_share(workload, server):
    """The shared memory that one worker holds, as a multiple of a batch's bytes in and out."""
    pool.close_idle()
    time.sleep(0.5)
    before, sample, aug = server.status()["memory"], workload.sample(), workload.pipeline(server=server.address)
    for _ in range(10):
        results = aug.batch([sample] * workload.batch)
    batch_bytes = workload.batch * sum(array.nbytes for each in (sample, results[0]) for array in each.values())
    return (server.status()["memory"]["shared"] - before["shared"]) / batch_bytes


def round_trips(device):
    """Milliseconds for a `volume` image to go to the server and back, with almost no work done on it."""
    address, image, times = f"tcp://127.0.0.1:{free_port()}", WORKLOADS["volume"].sample()["image"], {}
    with Server("--bind", address, "--device", device) as server:
        for name, where in (("shared memory", server.address), ("frames over TCP", address)):
            aug = augd.Pipeline([augd.Brightness(1)], axes="CZYX", server=where)
            times[name] = milliseconds(lambda _, aug=aug: aug(image), 20)
        pool.close_idle()
    return times


_IMPORT = """
import time, numpy
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
memory, began = resident(), time.perf_counter()
import augd
print(1000 * (time.perf_counter() - began), (resident() - memory) / 1e6)
"""
_FIRST_CALL = """
import time, numpy, augd
aug, began = augd.Pipeline([augd.Rotate(), augd.Elastic(3)], axes="YX", server="private"), time.perf_counter()
aug(numpy.ones((100, 100), "float32"))
print(time.perf_counter() - began)
"""


def start_up():
    def medians(code, folder):
        command = [sys.executable, "-c", code]
        # An installed package has its bytecode, and the first run writes that of a checkout.
        variables = environment(AUGD_RUNTIME_DIR=folder, PYTHONDONTWRITEBYTECODE="")
        runs = [subprocess.run(command, env=variables, capture_output=True, check=True) for _ in range(5)]
        time.sleep(1)  # the last private server is still clearing up
        return [statistics.median(map(float, column)) for column in zip(*(run.stdout.split() for run in runs))]

    with short_folder() as folder:
        return dict(
            zip(["import_ms", "import_mb", "first_call_s"], medians(_IMPORT, folder) + medians(_FIRST_CALL, folder))
        )
