"""The server's status as Prometheus metrics."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from .tcp import cannot_bind


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status = status
        self._loop = asyncio.get_running_loop()

    async def _read(self) -> dict[str, Any]:
        return self._status()

    def collect(self) -> Iterator[Metric]:
        # Scrapes arrive on another thread, and the counts belong to the event loop.
        status = asyncio.run_coroutine_threadsafe(self._read(), self._loop).result(timeout=10)
        labels = {name: status[name] for name in ("version", "device", "profile")}
        yield InfoMetricFamily("augd", "The server and its device", labels)
        yield CounterMetricFamily("augd_samples", "Samples augmented", status["samples"])
        yield CounterMetricFamily("augd_requests", "Requests completed", status["requests"])
        yield CounterMetricFamily("augd_errors", "Requests refused or failed", status["errors"])
        yield CounterMetricFamily(
            "augd_fallbacks", "Requests that the CPU took in the GPU's place", status["fallbacks"]
        )
        yield GaugeMetricFamily("augd_gpu_failed", "1 while the GPU is out of use", status["gpu_failure"] is not None)
        seconds = CounterMetricFamily("augd_request_seconds", "Time that requests spent", labels=["phase"])
        for phase, spent in status["seconds"].items():
            seconds.add_metric([phase], spent)
        yield seconds
        queue, memory = status["queue"], status["memory"]
        yield GaugeMetricFamily("augd_clients", "Open connections", status["clients"])
        yield GaugeMetricFamily(
            "augd_queue_requests", "Requests not yet answered", queue["requests"] + queue["waiting"]
        )
        yield GaugeMetricFamily("augd_queue_bytes", "Bytes that queued requests hold", queue["bytes"])
        yield GaugeMetricFamily("augd_device_memory_bytes", "Device memory held", memory["held"])
        yield GaugeMetricFamily("augd_device_memory_limit_bytes", "The cap on device memory", memory["limit"])
        yield GaugeMetricFamily("augd_shared_memory_bytes", "Clients' memory mapped", memory["shared"])


def serve_metrics(host: str, port: int, status: Callable[[], dict[str, Any]]) -> None:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        raise cannot_bind(f"cannot serve metrics on {host}:{port} ({error}): change --metrics", error) from None
