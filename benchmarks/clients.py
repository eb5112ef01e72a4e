"""Total throughput, and each client's share of it, as one server's clients multiply."""

import multiprocessing
import time

import psutil

from .workloads import WORKLOADS

COUNTS = (4, 8, 16, 32, 64)


def _client(aug, batch, ready, stop, counts, number):
    aug.batch(batch)
    ready.wait()
    while not stop.value:
        aug.batch(batch)
        counts[number] += len(batch)


def _measure(aug, batch, clients, seconds):
    context = multiprocessing.get_context("fork")
    ready, stop, counts = context.Barrier(clients + 1), context.RawValue("b"), context.RawArray("q", clients)
    processes = [
        context.Process(target=_client, args=(aug, batch, ready, stop, counts, number), daemon=True)
        for number in range(clients)
    ]
    for process in processes:
        process.start()
    try:
        ready.wait(120)
        time.sleep(1)
        before, began = counts[:], time.perf_counter()
        time.sleep(seconds)
        done, spent = [after - earlier for after, earlier in zip(counts[:], before)], time.perf_counter() - began
    finally:
        stop.value = 1
        ready.abort()
        for process in processes:
            process.join()
    return done, spent


def many_clients(server, seconds, rounds=3):
    workload = WORKLOADS["volume"]
    aug, batch = workload.pipeline(server=server.address), [workload.sample()]
    runs = {clients: [] for clients in COUNTS}
    for _ in range(rounds):
        for clients in COUNTS:
            runs[clients].append(_measure(aug, batch, clients, seconds))
    return {
        clients: {
            "rate": sum(sum(done) for done, _ in each) / sum(spent for _, spent in each),
            "least_share": min(min(done) * clients / sum(done) for done, _ in each),
        }
        for clients, each in runs.items()
    }


def loop_cost(server):
    """CPU milliseconds that the event loop, the server's main thread, spends on a request and on each sample."""
    workload, process = WORKLOADS["tiny"], psutil.Process(server.process.pid)
    aug, sample = workload.pipeline(server=server.address), workload.sample()

    def loop_ms(batch, requests):
        def spent():
            return next(t.user_time + t.system_time for t in process.threads() if t.id == process.pid)

        before = spent()
        for _ in range(requests):
            aug.batch([sample] * batch)
        return 1000 * (spent() - before) / requests

    one, many = loop_ms(1, 3000), loop_ms(33, 300)
    return {"request_ms": one, "further_sample_ms": (many - one) / 32}
