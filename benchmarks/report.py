"""The loaders' rates as a table and a chart."""

import platform
import re
from importlib import metadata
from pathlib import Path

from . import peers
from .loaders import AUGD, AUGD_PLAIN, AUGD_SHARED, CORES, FUSED, OURS
from .tables import number, table

SPEED_TARGETS = {
    "volume": {"library, shared": 32, "library": 16, "fused": 4},
    "patch": {"library, shared": 26, "library": 9, "fused": 3},
    "plane": {"library": 3, "library, in __getitem__": 1.5, "fused": 1.4},
    "tiny": {"library": 1.5, "library, in __getitem__": 0.7, "fused": 1.2},
    "nnunet": {f"release: {AUGD}": 1.4, "library": 4},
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


def draw_chart(races, about, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.2), layout="constrained")
    *panels, caption = figure.subplots(2, 3).flat
    for axes in (*panels[len(races) :], caption):
        axes.axis("off")
    for axes, (workload, race) in zip(panels, races.items()):
        rates = {
            name: entry["rate"] for name, entry in race["rates"].items() if name in (*OURS, FUSED, *peers.LIBRARIES)
        }
        names = sorted(rates, key=rates.get)
        colours = [
            {AUGD_SHARED: "#084c85", AUGD: "#0b6fc2", AUGD_PLAIN: "#7fb5e3"}.get(name, "#b5b5b5") for name in names
        ]
        bars = axes.barh(names, [rates[name] for name in names], color=colours)
        axes.bar_label(bars, [number(rates[name]) for name in names], padding=3)
        axes.set_title(workload, loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.25 * max(rates.values())), ylim=(len(names) - 8.6, len(names) - 0.4))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    lines = ["Samples a second out of a", "stock DataLoader. Higher is better.", "", f"Device: {about['device']}"]
    caption.text(-0.4, 0.9, "\n".join([*lines, f"{about['cores']} cores, the server's included"]), va="top")
    figure.savefig(path, dpi=100)
