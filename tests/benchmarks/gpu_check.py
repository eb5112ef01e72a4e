"""`make gpu-check`: the oracle tests and the speed targets on a GPU. It installs nothing and needs no network."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import torch
from msgspec.structs import replace

from augd._transport import session
from tests.support.servers import AUGD, ROOT, Server, environment

from . import costs, loaders, peers, report, training
from .report import number, table
from .workloads import WORKLOADS, Workload

EXTRA_WARPS = 40

_COUNT_DEVICES = """
import sys
from augd_server.device.opencl import list_devices
print(sum(device.kind == sys.argv[1] for device in list_devices()))
"""


def count_devices(kind, **variables):
    command = [sys.executable, "-c", _COUNT_DEVICES, kind]
    return int(subprocess.run(command, env=environment(**variables), stdout=subprocess.PIPE, check=True).stdout)


def card_memory_mib():
    """In use on all cards, or None without nvidia-smi. A container cannot see it process by process."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    values = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return sum(map(int, values)) if values and all(map(str.isdecimal, values)) else None


def with_extra_warps(work, extra):
    """The same job with its warp run again into temporary arrays."""
    (warp,), arrays = work.job.stages, list(work.job.arrays)
    stages = [warp]
    for _ in range(extra):
        layers = [replace(layer, target=len(arrays) + number) for number, layer in enumerate(warp.layers)]
        arrays += [replace(arrays[layer.target], role="temporary") for layer in warp.layers]
        stages.append(replace(warp, layers=layers))
    return work._replace(job=replace(work.job, arrays=arrays, stages=stages))


def kernel_ms(works, server, extra):
    """The server's figure includes the end of the upload and its wait, so only differences in it are the kernel's."""
    session.seconds.clear()
    for work in works:
        session.Session(server.address, 60).run([with_extra_warps(work, extra)])
    return 1000 * session.seconds["kernel"] / len(works)


def kernel_alone(workload, server, device):
    """The warp's time beside torch's, and its bytes a second as a share of a plain copy's."""
    sample, aug = workload.sample(), workload.pipeline(server=server.address)
    repeats = 200 if device.type == "cuda" else 5
    works = [aug._application(sample, key).start_leg() for key in range(8)]
    once, many = (min(kernel_ms(works, server, extra) for _ in range(3)) for extra in (0, EXTRA_WARPS))
    ours = (many - once) / EXTRA_WARPS

    def torch_ms(call):
        def elapsed():
            began = time.perf_counter()
            for _ in range(repeats):
                call()
            if device.type == "cuda":
                torch.cuda.synchronize()
            return 1000 * (time.perf_counter() - began) / repeats

        return min(elapsed(), elapsed())

    image, label = (torch.from_numpy(array).to(device) for array in sample.values())
    source = torch.zeros(2**28 if device.type == "cuda" else 2**24, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    copy_rate = source.nbytes / torch_ms(lambda: target.copy_(source))
    return {
        "augd_ms": ours,
        "torch_ms": torch_ms(lambda: peers.fused_warp(image, label, workload.out)),
        "share_of_copy_bandwidth": (image.nbytes + label.nbytes) / ours / copy_rate,
    }


def measure(kind, rehearse):
    workload = Workload("volume", 32, 32, 3, 2) if rehearse else WORKLOADS["volume"]
    memory_before = card_memory_mib()
    with Server("--device", kind, "--profile", "gpu") as server:
        results = {"machine": report.machine(server), "oracle_error": costs.check_against_oracle(workload, server)}
        memory_after = card_memory_mib()
        if memory_before is not None and memory_after is not None:
            results["context_mib"] = memory_after - memory_before - server.status()["memory"]["held"] / 2**20
        choices = sorted({max(1, loaders.CORES // 2), loaders.CORES})
        results["race"] = loaders.race(workload, server.address, 3, 0.3 if rehearse else 2, choices)
        results["ms"] = costs.breakdown(workload, server)
        if rehearse or torch.cuda.is_available():
            device = torch.device("cpu" if rehearse else "cuda")
            results["kernel"] = kernel_alone(workload, server, device)
            widths, steps = ((4, 8), 3) if rehearse else ((32, 64, 128, 256, 320), 40)
            results["step_ms"] = training.step_times(workload, server.address, device, widths, steps, choices[0])
    return results


def judge(results):
    verdicts, race = report.Verdicts(), results["race"]
    report.print_rates({"volume": race})
    table("Milliseconds a sample, from one process", costs.PHASES, [[f"{ms:.3f}" for ms in results["ms"].values()]])
    floor = race["rates"][loaders.FLOOR]["rate"]
    verdicts.at_least("`volume`, samples a second", race["rates"][loaders.AUGD]["rate"], min(600, 0.7 * floor))
    if "library" in race["ratios"]:
        verdicts.ratio("volume", race["ratios"]["library"], 30)
    else:
        print("\nNot measured: the ratio to other libraries, as none is installed.")
    context = results.get("context_mib")
    facts = [
        ["device", results["machine"]["device"]],
        ["context memory", "unknown: no nvidia-smi" if context is None else f"{context:.0f} MiB"],
        ["CUDA_VISIBLE_DEVICES honoured", "yes" if results["honours_visible_devices"] else "no"],
    ]
    if "kernel" in results:
        kernel, steps = results["kernel"], results["step_ms"]
        verdicts.at_least("the warp kernel against grid_sample", kernel["torch_ms"] / kernel["augd_ms"], 2, "x")
        verdicts.at_most("a training step, against prepared data", steps["augd"] / steps["prepared"], 1.1, "x")
        facts.append(["the warp's share of copy bandwidth", f"{kernel['share_of_copy_bandwidth']:.1%}"])
        facts += [[f"a training step, {name}", f"{number(ms)} ms"] for name, ms in steps.items()]
    else:
        print("\nNot measured: the kernel beside torch's, and training, as this torch has no CUDA.")
    table("The device", ["", ""], facts)
    return verdicts.show()


@click.command()
@click.option("--rehearse", is_flag=True, help="Go through every step on the CPU device, at small sizes.")
@click.option("--out", type=click.Path(path_type=Path), default="out")
def main(rehearse, out):
    """Exits 1 if there is no GPU, a test fails or a target is missed."""
    kind = "cpu" if rehearse else "gpu"
    subprocess.run([*AUGD, "doctor"], env=environment())
    if not count_devices(kind):
        sys.exit(f"gpu-check: OpenCL lists no {kind.upper()}. To try the check itself on the CPU, add ARGS=--rehearse.")
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", "tests/kernels", "--device", kind]
    if subprocess.run(tests, cwd=ROOT, env=environment()).returncode:
        sys.exit("gpu-check: the kernels are wrong on this device, so their speed was not measured.")
    results = measure(kind, rehearse)
    results["honours_visible_devices"] = count_devices(kind, CUDA_VISIBLE_DEVICES="") == 0
    out.mkdir(parents=True, exist_ok=True)
    (out / "gpu-check.json").write_text(json.dumps(results, indent=2))
    met = judge(results)
    if rehearse:
        print("\nThis was a rehearsal on the CPU at small sizes. None of these is a GPU figure.")
    sys.exit(0 if met or rehearse else 1)


main()
