"""`make bench`: augd beside its peers on the CPU device, and the targets that it is held to."""

import json
import sys
from pathlib import Path

import click

import augd
from tests.support.servers import Server

from . import (
    augmend_program,
    chart,
    clients,
    costs,
    counterparts,
    counts,
    files,
    host,
    loaders,
    nnunet_loader,
    null_device,
    report,
    steps,
)
from .tables import Verdicts, number, table
from .workloads import WORKLOADS

SECTIONS = [
    *WORKLOADS,
    "breadth",
    "augmend",
    "monai",
    "nnunet-loader",
    "files",
    "steps",
    "counterparts",
    "host",
    "costs",
    "clients",
    "counts",
]


def run_races(names, server, rounds, seconds, verdicts):
    races = {}
    for name in names:
        print(f"{name}...", file=sys.stderr, flush=True)
        workload = WORKLOADS[name]
        error = costs.check_against_oracle(workload, server)
        races[name] = loaders.race(workload, server.address, rounds, seconds)
        races[name] |= {"oracle_error": error, "ms": costs.breakdown(workload, server)}
        races[name]["transport_share"] = costs.transport_share(workload, server)
        for kind, target in report.SPEED_TARGETS[name].items():
            verdicts.ratio(name, races[name]["ratios"][kind], target)
    report.print_rates(races)
    rows = [
        [f"{name}: {each['ours']}", each["against"], *(number(each[key]) for key in ("ratio", "low", "high"))]
        for name, race in races.items()
        for kind, each in race["ratios"].items()
        if not kind.startswith("floor")
    ]
    table("Ratios", ["", "against", "median", "least", "most"], rows)
    rows = [[name, *(f"{ms:.3f}" for ms in race["ms"].values())] for name, race in races.items()]
    table("Milliseconds a sample, from one process", ["", *costs.PHASES], rows)
    share = max(race["transport_share"] for race in races.values())
    verdicts.at_most("a worker's shared memory, in batches", share, 3, "x")
    return races


def run_steps(server, verdicts):
    found = steps.cpu_ms(server)
    table("The server's CPU time for a 128³ volume", ["", "ms"], [[name, number(ms)] for name, ms in found.items()])
    warp = next(iter(found.values()))
    for name in ("Noise", "Gamma", "Blur"):
        verdicts.at_most(f"{name}, against the elastic warp", found[name] / warp, 0.5, "x")
    jobs = steps.whole_jobs_ms(server)
    table("Both processes' CPU time for 128³ voxels", ["", "ms"], [[name, number(ms)] for name, ms in jobs.items()])
    verdicts.at_most(*next(iter(jobs.items())), 40, " ms")
    return found | jobs


def run_host(server, verdicts):
    found = {
        "worker_ms": {"shared": host.worker_cpu_ms(server, augd.share), "plain": host.worker_cpu_ms(server, list)},
        "consumer_ms": host.consumer_cpu_ms(server),
        "call_ms": host.call_cpu_ms(server),
        "null_device": {"interpreter": null_device.carried(staging=False), "all": null_device.carried(staging=True)},
        "copies_of_shared": host.copies_held(server),
    }
    rows = [[f"a worker, `volume` from {name} arrays", number(ms), ""] for name, ms in found["worker_ms"].items()]
    rows.append(["the training process, reading a `volume`", number(found["consumer_ms"]), ""])
    client, server_ms = found["call_ms"]
    rows.append(["one `tiny` call", number(client + server_ms), f"client {client:.2f}, server {server_ms:.2f}"])
    for name, title in (("interpreter", "without the staging copy"), ("all", "with it")):
        cpu_ms, rate = found["null_device"][name].values()
        rows.append(
            [f"the server over a null device, {title}", number(cpu_ms), f"{rate:.0f} `volume` samples a second"]
        )
    table("CPU time around the kernels", ["", "ms", ""], rows)
    verdicts.at_most("a worker's CPU time for `volume`, from shared arrays", found["worker_ms"]["shared"], 1.5, " ms")
    verdicts.at_most("a `tiny` call's CPU time", client + server_ms, 0.62, " ms")
    verdicts.at_most(
        "the server's interpreter, for `volume`", found["null_device"]["interpreter"]["cpu_ms"], 0.4, " ms"
    )
    verdicts.at_most("copies of a shared dataset, with four spawned workers", found["copies_of_shared"], 1.02)
    return found


def run_costs(server, verdicts):
    found = {
        "kernel_cpu_ms": costs.kernel_cpu_ms(server),
        "memmap": costs.memmap_growth(server),
        "voxel": costs.voxel_growth(server),
        "inverse": {name: costs.inverse_cost(server, name) for name in ("volume", "patch", "plane")},
        "points_ms": costs.points_ms(),
        "smooth_label_ms": costs.smooth_label_ms(server),
        "round_trip_ms": costs.round_trips("cpu"),
        "loop": clients.loop_cost(server),
        "start_up": costs.start_up(),
    }
    kernel, start_up, smooth = found["kernel_cpu_ms"], found["start_up"], found["smooth_label_ms"]
    verdicts.at_most("the server's CPU time for `volume`", kernel["augd"], max(45, kernel["fused"] / 4), " ms")
    verdicts.at_most("a patch from a 512³ memmap, against 256³", found["memmap"]["ratio"], 1.3, "x")
    verdicts.at_most("time a voxel at 276³, against 128³", found["voxel"]["ratio"], 1.5, "x")
    for name, inverse in found["inverse"].items():
        verdicts.at_most(f"inverting `{name}`, against the warp", inverse["ratio"], 5, "x")
    verdicts.at_most("10,000 points through `volume`", found["points_ms"], 50, " ms")
    verdicts.at_most("a smooth label of 2,000 ids, against 2", smooth[2000] / smooth[2], 1.2, "x")
    verdicts.at_most("`import augd`, after NumPy", start_up["import_ms"], 100, " ms")
    verdicts.at_most("its memory", start_up["import_mb"], 10, " MB")
    verdicts.at_most("a warm private server's first answer", start_up["first_call_s"], 1.5, " s")
    rows = [[f"an 8 MB image there and back, {name}", number(ms)] for name, ms in found["round_trip_ms"].items()]
    rows += [["the event loop, a request of one sample", number(found["loop"]["request_ms"])]]
    rows += [["the event loop, each further sample", number(found["loop"]["further_sample_ms"])]]
    rows += [["hand-fused torch, `volume` on one core", number(kernel["fused"])]]
    table("Other costs", ["", "ms"], rows)
    return found


def run_clients(server, seconds, verdicts):
    found = clients.many_clients(server, 2 * seconds)
    rows = [[count, number(entry["rate"]), f"{entry['least_share']:.2f}"] for count, entry in found.items()]
    table("One server, `volume`", ["clients", "samples a second", "least share"], rows)
    rates = [entry["rate"] for entry in found.values()]
    verdicts.at_least("least throughput of 4 to 64 clients, against the peak", min(rates) / max(rates), 0.85, "x")
    verdicts.at_least("a client's least share", min(entry["least_share"] for entry in found.values()), 0.5, "x")
    return found


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--rounds", type=click.IntRange(1), help="By default 5, or 3 in breadth.")
@click.option("--seconds", type=click.FloatRange(0.01), help="One contender's turn. By default 2, or 0.2 in breadth.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Draws the data of breadth and of files.")
@click.option("--only", multiple=True, metavar="TEXT", help="Runs the rows of breadth whose names contain TEXT.")
@click.option("--calls-only", "mode", flag_value="call", help="Times breadth by single calls alone.")
@click.option("--loader-only", "mode", flag_value="loader", help="Times breadth from a DataLoader alone.")
@click.option("--out", type=click.Path(path_type=Path), default="out")
def main(sections, rounds, seconds, seed, only, mode, out):
    """Runs SECTIONS, or all of them. Exits 1 if a target is missed."""
    sections, verdicts = sections or SECTIONS, Verdicts()
    short_turns, rounds, seconds = (rounds or 3, seconds or 0.2), rounds or 5, seconds or 2.0
    out.mkdir(parents=True, exist_ok=True)
    with Server("--device", "cpu") as server:
        results = {"machine": report.machine(server)}
        print(json.dumps(results["machine"]))
        if names := [name for name in sections if name in WORKLOADS]:
            results["workloads"] = run_races(names, server, rounds, seconds, verdicts)
            chart.draw(results["workloads"], results["machine"], out / "speed.png")
        if "breadth" in sections:
            from .breadth import race as breadth  # the other sections do not need OpenCV

            modes = [mode] if mode else list(breadth.MODES)
            results["breadth"] = breadth.run(server, verdicts, seed, only, modes, *short_turns)
        if "augmend" in sections:
            race = results["augmend"] = augmend_program.race(server.address, rounds, seconds)
            report.print_rates({"an augmend program": race}, losses=False)
            verdicts.ratio("an augmend program", race["ratios"]["library"], 1.5)
        if "monai" in sections:
            from . import monai_recipes  # MONAI takes seconds to import

            results["monai"] = monai_recipes.run(server, verdicts)
        if "nnunet-loader" in sections:
            results["nnunet_loader"] = nnunet_loader.run(server, verdicts)
        if "files" in sections:
            results["files"] = files.run(server, verdicts, seed)
        if "steps" in sections:
            results["steps"] = run_steps(server, verdicts)
        if "counterparts" in sections:
            results["counterparts"] = counterparts.run(server, verdicts)
        if "host" in sections:
            results["host"] = run_host(server, verdicts)
        if "costs" in sections:
            results["costs"] = run_costs(server, verdicts)
        if "clients" in sections:
            results["clients"] = run_clients(server, seconds, verdicts)
        if "counts" in sections:
            results["counts"] = counts.run(verdicts)
    (out / "bench.json").write_text(json.dumps(results, indent=2))
    sys.exit(0 if verdicts.show() else 1)


if __name__ == "__main__":
    main()
