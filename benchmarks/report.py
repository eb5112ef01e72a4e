"""The loaders' rates as a table, their targets, and the machine that they were measured on."""

import platform
import re
from importlib import metadata
from pathlib import Path

from . import peers
from .loaders import CORES, FUSED, OURS
from .tables import number, table

SPEED_TARGETS = {
    "volume": {"library, shared": 32, "library": 16, "fused": 4},
    "patch": {"library, shared": 26, "library": 9, "fused": 3},
    "plane": {"library": 3, "library, in __getitem__": 2, "fused": 1.4},
    "tiny": {"library": 2.5, "library, in __getitem__": 1, "fused": 1.2},
    "nnunet": {"library": 16},
}


def machine(server):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    status = server.status()
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": CORES,
        "device": status["device"],
        "profile": status["profile"],
        "python": platform.python_version(),
        "versions": {name: metadata.version(name) for name in ["numpy", "torch", *peers.installed_libraries()]},
    }


def print_rates(races, losses=True):
    def cell(entry):
        return f"{number(entry['rate'])} ({entry['workers']})" if entry else ""

    names = dict.fromkeys(name for race in races.values() for name in race["rates"])
    rows = [[name, *(cell(race["rates"].get(name)) for race in races.values())] for name in names]
    table("Samples a second (workers)", ["", *races], [row for row in rows if any(row[1:])])
    if losses:
        _print_losses(races)


def _print_losses(races):
    losses = [
        f"{workload}: {name} ({number(entry['rate'])}) beats {ours} ({number(race['rates'][ours]['rate'])})"
        for workload, race in races.items()
        for ours in OURS
        if ours in race["rates"]
        for name, entry in race["rates"].items()
        if name in (FUSED, *peers.LIBRARIES) and entry["rate"] > race["rates"][ours]["rate"]
    ]
    print("\nWhere augd loses:", *(losses or ["on none of these workloads"]), sep="\n  ")
