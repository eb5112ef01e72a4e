"""What a sample costs outside the kernels: in a worker, in a call, and in memory."""

import json
import mmap
import subprocess
import sys
import time

import psutil

import augd
from tests.support.servers import environment

from .workloads import WORKLOADS


def cpu_seconds(pid):
    """Of all of a process's threads, to the nanosecond, where psutil counts in ticks of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def _loader(server, hold, workers, **options):
    from torch.utils.data import DataLoader

    from .loaders import Samples

    workload = WORKLOADS["volume"]
    samples = hold([workload.sample(seed) for seed in range(4)])
    dataset = augd.torch.AugmentedDataset(Samples(samples), workload.pipeline(server=server.address))
    loader = DataLoader(
        dataset, workload.batch, sampler=range(80), num_workers=workers, persistent_workers=True, **options
    )
    return loader, samples


def worker_cpu_ms(server, hold):
    """All of a worker's CPU time for a `volume` sample, with collating and handing over. The least of three passes."""
    (loader, _), passes = _loader(server, hold, 1), []
    [worker] = iter(loader)._workers
    for _ in range(4):
        before = cpu_seconds(worker.pid)
        count = sum(len(batch["image"]) for batch in loader)
        passes.append(1000 * (cpu_seconds(worker.pid) - before) / count)
    return min(passes[1:])


def consumer_cpu_ms(server):
    """The training process's CPU time to take a `volume` sample, and to touch each of its pages as a copy would."""
    (loader, _), passes = _loader(server, list, 1), []
    for _ in range(4):
        before, count = time.process_time(), 0
        for batch in loader:
            count += len(batch["image"])
            for tensor in batch.values():
                tensor.numpy().ravel()[:: mmap.PAGESIZE // tensor.itemsize].max()
        passes.append(1000 * (time.process_time() - before) / count)
    return min(passes[1:])


def copies_held(server):
    """The memory of a shared dataset in this process, its workers and the server together, over the dataset's bytes."""
    loader, samples = _loader(server, augd.share, 4, multiprocessing_context="spawn")
    batches = iter(loader)
    for _ in batches:
        pass
    assert all(array.max() > 0 for sample in samples for array in sample.values())  # maps every page here too
    processes = [psutil.Process(pid) for pid in (None, server.process.pid, *(each.pid for each in batches._workers))]
    maps = [[mapped for mapped in process.memory_maps() if "augd-shared" in mapped.path] for process in processes]
    assert all(maps), "a process has a copy in place of the shared memory"
    held = sum(mapped.pss for each in maps for mapped in each)
    return held / sum(array.nbytes for sample in samples for array in sample.values())


def call_cpu_ms(server):
    """The client's and the server's CPU time for one `tiny` call. The least of three processes."""
    command = [sys.executable, "-m", __name__, server.address, str(server.process.pid)]
    passes = [subprocess.run(command, env=environment(), capture_output=True, check=True).stdout for _ in range(3)]
    return min(map(json.loads, passes), key=sum)


def _time_calls(address, server_pid, calls=1000):
    sample, aug = WORKLOADS["tiny"].sample(), WORKLOADS["tiny"].pipeline(server=address)
    for _ in range(100):
        aug(sample)
    before = time.process_time(), cpu_seconds(server_pid)
    for _ in range(calls):
        aug(sample)
    return [1000 * (now - then) / calls for now, then in zip((time.process_time(), cpu_seconds(server_pid)), before)]


if __name__ == "__main__":
    print(json.dumps(_time_calls(sys.argv[1], int(sys.argv[2]))))
