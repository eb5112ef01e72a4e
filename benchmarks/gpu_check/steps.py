"""One step of the GPU check. Each yields (name, value) as it learns them, and imports only what it needs itself."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from xml.etree import ElementTree

import click

from augd_server.selection import choice
from tests.support.servers import AUGD, ROOT, Server, environment

from ..workloads import WORKLOADS, Workload


class Unmeasurable(Exception):
    pass


class Visit:
    def __init__(self, rehearse):
        self.rehearse = rehearse
        self.workload = Workload("volume", 32, 32, 3, 2) if rehearse else WORKLOADS["volume"]
        self.wanted = "0" if rehearse else "gpu"

    def info(self):
        devices = choice.list_devices()
        found = [each for each in choice.candidates(devices.listed, self.wanted) if each.platform != "augd"]
        if not found:
            raise Unmeasurable(" ".join(devices.why_no_gpu))
        return found[0]

    def server(self):
        self.info()
        return Server("--device", self.wanted, "--profile", "gpu")

    def torch_device(self):
        import torch

        if not (self.rehearse or torch.cuda.is_available()):
            raise Unmeasurable("this torch has no CUDA")
        return torch.device("cpu" if self.rehearse else "cuda")


def doctor(visit):
    subprocess.run([*AUGD, "doctor"], env=environment())
    info = visit.info()
    yield "device", f"{info.name}, {info.platform} {info.driver}"
    hidden = subprocess.run([*AUGD, "doctor"], env=environment(CUDA_VISIBLE_DEVICES=""), capture_output=True, text=True)
    yield "CUDA_VISIBLE_DEVICES is honoured", info.name not in hidden.stdout


def tests(visit):
    visit.info()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        flags = ["-q", "--tb=line", "--disable-warnings", f"--junitxml={report}", "--profile=gpu"]
        flags += [f"--device={visit.wanted}", "tests/kernels/test_golden.py" if visit.rehearse else "tests/kernels"]
        flags += ["tests/server/test_places.py::test_a_large_view_is_read_whole_and_only_a_gpu_keeps_a_copy"]
        subprocess.run([sys.executable, "-m", "pytest", *flags], cwd=ROOT, env=environment())
        suite = ElementTree.parse(report).find("testsuite")
    total, failures, errors, skipped = (int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped"))
    yield "kernel tests that pass", total - failures - errors - skipped
    yield "kernel tests that fail", failures + errors


def kernel(visit):
    from .kernel_time import warp_ms

    ours = warp_ms(visit.info(), visit.workload)
    yield "the warp kernel by the device's clock, ms", ours

    import torch

    from ..peers import fused_warp

    device = visit.torch_device()

    def torch_ms(call, repeats=3 if visit.rehearse else 100):
        call()
        if visit.rehearse:
            began = time.perf_counter()
            for _ in range(repeats):
                call()
            return 1000 * (time.perf_counter() - began) / repeats
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            call()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / repeats

    image, label = (torch.from_numpy(array).to(device) for array in visit.workload.sample().values())
    theirs = torch_ms(lambda: fused_warp(image, label, visit.workload.out))
    yield "the warp kernel against grid_sample with its grid", theirs / ours
    source = torch.zeros(2**24 if visit.rehearse else 2**28, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    copy_rate = source.nbytes / torch_ms(lambda: target.copy_(source))
    yield "the warp's share of copy bandwidth", (image.nbytes + label.nbytes) / ours / copy_rate


def card_memory_mib():
    """In use on all cards, or None without nvidia-smi. A container cannot see it process by process."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    values = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return sum(map(int, values)) if values and all(map(str.isdecimal, values)) else None


def server(visit):
    from .. import costs

    before = card_memory_mib()
    with visit.server() as running:
        phases = costs.breakdown(visit.workload, running)
        yield "ms a sample, from one process", ", ".join(f"{name} {ms:.3f}" for name, ms in phases.items())
        after, held = card_memory_mib(), running.status()["memory"]["held"] / 2**20
        if None not in (before, after):
            yield "the context's memory, MiB", after - before - held
        yield "largest error against SciPy", costs.check_against_oracle(visit.workload, running)
    if visit.rehearse:
        yield "the context's memory, MiB", "none in a rehearsal"
    elif None in (before, after):
        raise Unmeasurable("nvidia-smi reports no memory")


def _race(visit, rivals):
    from .. import loaders

    workers = sorted({max(1, loaders.CORES // 2), loaders.CORES})
    with visit.server() as running:
        return loaders.race(visit.workload, running.address, 3, 0.2 if visit.rehearse else 1.5, workers, rivals=rivals)


def loader(visit):
    from .. import loaders
    from ..peers import floor

    rates = _race(visit, {loaders.FLOOR: floor})["rates"]
    yield "`volume` from shared arrays, samples a second", rates[loaders.AUGD_SHARED]["rate"]
    yield "`volume`, samples a second", rates[loaders.AUGD]["rate"]
    yield "a loader that augments nothing, samples a second", rates[loaders.FLOOR]["rate"]


def training(visit):
    from ..loaders import CORES
    from ..training import step_times

    widths, steps = ((4, 8), 3) if visit.rehearse else ((32, 64, 128, 256, 320), 40)
    with visit.server() as running:
        times = step_times(visit.workload, running.address, visit.torch_device(), widths, steps, max(1, CORES // 2))
    yield "a training step, ms", ", ".join(f"{name} {ms:.1f}" for name, ms in times.items())
    yield "a training step, against prepared data", times["augd"] / times["prepared"]


def peers(visit):
    from ..peers import installed_libraries

    # It is the fastest on volumes by far, and the others would use up the visit.
    fastest = {name: build for name, build in installed_libraries().items() if name == "batchgeneratorsv2"}
    if not fastest:
        raise Unmeasurable("batchgeneratorsv2 is not installed")
    yield "`volume` against the fastest library", _race(visit, fastest)["ratios"]["library"]["ratio"]


@click.command()
@click.argument("step")
@click.argument("journal", type=click.File("a"))
@click.option("--rehearse", is_flag=True)
def main(step, journal, rehearse):
    def write(**line):
        for file in (journal, sys.stdout):
            print(json.dumps(line), file=file, flush=True)

    if rehearse:
        warnings.filterwarnings("ignore", "Elastic.* would fold")  # at the small size
    try:
        for name, value in globals()[step](Visit(rehearse)):
            write(result=name, value=value)
    except (Unmeasurable, ImportError) as error:
        write(step=step, reason=str(error))


main()
