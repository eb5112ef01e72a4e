"""`make gpu-check`: tests and measures a GPU in one short visit, with no network.

Each step is a process of its own with a time limit, and writes each result as it comes. So a crash, a hang or the end
of the visit loses only what was still to come.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import click

from ..tables import Verdicts, number, table

# In order of worth, with each one's share of the visit: its seconds in one of nine minutes. It may also use what those
# before it have left.
STEPS = {
    "doctor": 60,
    "tests": 110,
    "kernels": 50,
    "loader": 70,
    "training": 70,
    "small-calls": 50,
    "server": 25,
    "warp": 25,
    "peers": 70,
}
_SECONDS_BESIDES = 10  # for unpacking the wheels, and for the summary

# What each result is called, the step that measures it, and its target. `kernels` adds one for each of its cases.
RESULTS = {
    "device": ("doctor", None),
    "CUDA_VISIBLE_DEVICES is honoured": ("doctor", None),
    "kernel tests that pass": ("tests", None),
    "kernel tests that fail": ("tests", ("<=", 0)),
    "kernels that were not timed": ("kernels", ("<=", 0)),
    "the warp kernel by the device's clock, ms": ("warp", None),
    "the warp kernel against grid_sample with its grid": ("warp", (">=", 2)),
    "the warp's share of copy bandwidth": ("warp", None),
    "largest error against SciPy": ("server", ("<=", 1e-3)),
    "ms a sample, from one process": ("server", None),
    "the context's memory, MiB": ("server", None),
    "`volume` from shared arrays, samples a second": ("loader", (">=", 1500)),
    "`volume`, samples a second": ("loader", (">=", 600)),
    "a loader that augments nothing, samples a second": ("loader", None),
    "`volume` from shared arrays on the CPU device, samples a second": ("loader", None),
    "the card against the CPU device": ("loader", (">=", 1)),
    "a 3D training step, ms": ("training", None),
    "a 3D training step, against prepared data": ("training", ("<=", 1.05)),
    "a 2D training step with a call a sample, ms": ("small-calls", None),
    "a 2D training step with a call a sample, against prepared data": ("small-calls", ("<=", 1.05)),
    "`volume` against the fastest library": ("peers", (">=", 30)),
}
# The targets that hold on any device. A rehearsal reports the others without judging them.
CORRECTNESS = ("kernel tests that fail", "kernels that were not timed", "largest error against SciPy")


def run_step(step, journal, seconds, rehearse):
    """Returns why the step ended early, or None."""
    if seconds < 5:
        return "no time was left"
    command = [sys.executable, "-u", "-m", "benchmarks.gpu_check.steps", step, journal, *["--rehearse"] * rehearse]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"stopped after {seconds:.0f} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its servers and workers too
        process.wait()
    return f"ended with status {status}: see its output above" if status else None


def judge(journal, rehearse):
    """Prints the latest of each result. Returns whether all were measured and every target was met."""
    found, reasons = {}, {}
    for line in map(json.loads, journal.read_text().splitlines()):
        if "result" in line:
            found[line["result"]] = line["value"]
        else:
            reasons[line["step"]] = line["reason"]  # None as the step starts
    verdicts, facts, missing = Verdicts(), [], []
    for name, (step, target) in RESULTS.items():
        if name not in found:
            missing.append([name, step, reasons.get(step) or "it was not run"])
        elif target is None or (rehearse and name not in CORRECTNESS):
            facts.append([name, number(found[name]) if isinstance(found[name], float) else found[name]])
        else:
            (verdicts.at_least if target[0] == ">=" else verdicts.at_most)(name, found[name], target[1])
    facts += [[name, value] for name, value in found.items() if name not in RESULTS]
    unfinished = {step for step, reason in reasons.items() if reason} - {step for _, step, _ in missing}
    missing += [["the rest of it", step, reasons[step]] for step in sorted(unfinished)]
    table("Measured", ["", ""], facts)
    met = verdicts.show()
    if missing:
        table("NOT MEASURED", ["", "step", "why"], missing)
    if found.get("kernel tests that fail"):
        print("\nSome kernels are wrong on this device, so do not quote its speed.")
    return met and not missing


@click.command()
@click.argument("steps", nargs=-1, type=click.Choice(list(STEPS)))
@click.option("--rehearse", is_flag=True, help="Go through every step on an OpenCL CPU device, at small sizes.")
@click.option("--minutes", type=click.FloatRange(0), default=9, help="The length of the visit.")
@click.option("--out", type=click.Path(path_type=Path), default="out")
def main(steps, rehearse, minutes, out):
    """Runs all steps afresh, or adds STEPS to the last results. Exits 1 unless every target was measured and met."""
    out.mkdir(parents=True, exist_ok=True)
    journal = out / ("gpu-rehearsal.jsonl" if rehearse else "gpu-check.jsonl")
    journal.open("a" if steps else "w").close()
    end, shares = time.monotonic() + 60 * minutes - _SECONDS_BESIDES, {step: STEPS[step] for step in steps or STEPS}
    scale = (end - time.monotonic()) / sum(shares.values())

    def note(step, reason):
        with journal.open("a") as file:
            print(json.dumps({"step": step, "reason": reason}), file=file)

    for step in list(shares):
        print(f"\n=== {step}", flush=True)
        note(step, None)
        del shares[step]
        if reason := run_step(step, journal, end - time.monotonic() - scale * sum(shares.values()), rehearse):
            note(step, reason)
    passed = judge(journal, rehearse)
    if rehearse:
        print("\nThis was a rehearsal on the CPU at small sizes. None of these is a GPU figure.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
