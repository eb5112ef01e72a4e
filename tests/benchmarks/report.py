"""Results as tables, verdicts and a chart."""

import platform
import re
from importlib import metadata
from pathlib import Path

from . import peers
from .loaders import AUGD, AUGD_PLAIN, CORES, FLOOR, FUSED

SPEED_TARGETS = {
    "volume": {"library": 16, "fused": 4},
    "patch": {"library": 9, "fused": 3},
    "plane": {"library": 1.4, "fused": 1.4},
    "tiny": {"library": 1},
    "nnunet": {"library": 4},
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


def number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def table(title, header, rows):
    lines = [[str(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    body = "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
    print(f"\n{title}\n\n{body}", flush=True)


def print_rates(races):
    def cell(entry):
        return f"{number(entry['rate'])} ({entry['workers']})" if entry else ""

    names = [AUGD, AUGD_PLAIN, FUSED, *peers.LIBRARIES, FLOOR]
    rows = [[name, *(cell(race["rates"].get(name)) for race in races.values())] for name in names]
    table("Samples a second (workers)", ["", *races], [row for row in rows if any(row[1:])])
    losses = [
        f"{workload}: {name} ({number(entry['rate'])}) beats {ours} ({number(race['rates'][ours]['rate'])})"
        for workload, race in races.items()
        for ours in (AUGD, AUGD_PLAIN)
        for name, entry in race["rates"].items()
        if name not in (AUGD, AUGD_PLAIN, FLOOR) and entry["rate"] > race["rates"][ours]["rate"]
    ]
    print("\nWhere augd loses:", *(losses or ["on none of these workloads"]), sep="\n  ")


class Verdicts:
    def __init__(self):
        self.rows = []

    def at_least(self, what, value, target, unit="", note=""):
        self.rows.append([what, f"{number(value)}{unit}{note}", f">= {number(target)}{unit}", value >= target])

    def at_most(self, what, value, target, unit=""):
        self.rows.append([what, f"{number(value)}{unit}", f"<= {number(target)}{unit}", value <= target])

    def ratio(self, workload, ratio, target):
        spread = f" ({number(ratio['low'])} to {number(ratio['high'])})"
        self.at_least(f"{workload} against {ratio['against']}", ratio["ratio"], target, "x", spread)

    def show(self):
        """Returns whether every target was met."""
        table(
            "Targets", ["", "measured", "target", ""], [[*row[:3], "met" if row[3] else "MISSED"] for row in self.rows]
        )
        return all(row[3] for row in self.rows)


def draw_chart(races, about, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.2), layout="constrained")
    *panels, caption = figure.subplots(2, 3).flat
    for axes in (*panels[len(races) :], caption):
        axes.axis("off")
    for axes, (workload, race) in zip(panels, races.items()):
        rates = {name: entry["rate"] for name, entry in race["rates"].items() if name != FLOOR}
        names = sorted(rates, key=rates.get)
        colours = [{AUGD: "#0b6fc2", AUGD_PLAIN: "#7fb5e3"}.get(name, "#b5b5b5") for name in names]
        bars = axes.barh(names, [rates[name] for name in names], color=colours)
        axes.bar_label(bars, [number(rates[name]) for name in names], padding=3)
        axes.set_title(workload, loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.25 * max(rates.values())), ylim=(len(names) - 7.6, len(names) - 0.4))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    lines = ["Samples a second out of a", "stock DataLoader. Higher is better.", "", f"Device: {about['device']}"]
    caption.text(-0.4, 0.9, "\n".join([*lines, f"{about['cores']} cores, the server's included"]), va="top")
    figure.savefig(path, dpi=100)
