"""A server's status, for a person to read."""

import datetime
from typing import Any

from augd_protocol.limits import format_size


def describe(report: dict[str, Any]) -> str:
    queue, memory, latency = report["queue"], report["memory"], report["latency_ms"]
    uptime = datetime.timedelta(seconds=round(report["uptime_seconds"]))
    only_cpu = ": only the CPU, not a GPU" if report["device_kind"] == "cpu" else ""
    rows = {
        "server": f"augd {report['version']}, pid {report['pid']}, up {uptime}",
        "addresses": ", ".join(report["addresses"]),
        "device": f"{report['device']} ({report['profile']} profile){only_cpu}",
        "clients": report["clients"],
        "queue": f"{queue['requests']} accepted ({format_size(queue['bytes'])}), {queue['waiting']} waiting",
        "memory": (
            f"{format_size(memory['held'])} of {format_size(memory['limit'])} on the device, "
            f"{format_size(memory['shared'])} shared by clients"
        ),
        "served": f"{report['samples']} samples in {report['requests']} requests, {report['errors']} errors",
        "throughput": f"{report['samples_per_second']:.1f} samples a second over the last 10 s",
        "latency": "idle" if latency["p50"] is None else f"median {latency['p50']:.1f} ms, p99 {latency['p99']:.1f} ms",
    }
    if report["fallbacks"] or report["gpu_failure"]:
        rows["fallbacks"] = f"the CPU took {report['fallbacks']} requests in the GPU's place"
    if report["gpu_failure"]:
        rows["gpu"] = report["gpu_failure"]
    return "\n".join(f"{name:<11} {value}" for name, value in rows.items())
