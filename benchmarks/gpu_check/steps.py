"""One step of the GPU check. Each yields (name, value) as it learns them, and imports only what it needs itself."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import time
import warnings

import click

from augd_server.device.native import library
from augd_server.selection import choice
from tests.support.servers import AUGD, ROOT, Server, environment

from ..tables import number
from ..workloads import WORKLOADS, Workload

NO_CPU_DEVICE = "the CPU kernels are missing or older than their sources: run `make gpu-wheels` again"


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

    def cpu_server(self):
        """Gives None if there is no CPU device, which must not cost the card's own figures."""
        built = library.FOLDER / library.TARGETS[library.host_name()].file_name
        return Server("--device", "cpu") if library.is_current(built) else contextlib.nullcontext()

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
    flags = ["-v", "--tb=line", "--disable-warnings", "--color=no", "--profile=gpu", f"--device={visit.wanted}"]
    flags += ["tests/server/test_places.py::test_a_large_view_is_read_whole_and_only_a_gpu_keeps_a_copy"]
    flags += ["tests/kernels/test_golden.py" if visit.rehearse else "tests/kernels"]
    command, passed, failed = [sys.executable, "-u", "-m", "pytest", *flags], 0, 0
    with subprocess.Popen(command, cwd=ROOT, env=environment(), stdout=subprocess.PIPE, text=True) as pytest:
        for line in pytest.stdout:
            outcome = re.match(r"tests/\S+::.* (PASSED|FAILED|ERROR)\b", line)
            if outcome and outcome[1] == "PASSED":
                passed += 1
            else:
                failed += bool(outcome)
                print(line, end="")
            if outcome:
                yield "kernel tests that pass", passed
                yield "kernel tests that fail", failed
    if pytest.returncode != bool(failed):
        raise Unmeasurable(f"pytest ended with status {pytest.returncode}")


def kernels(visit):
    import augd
    from augd_server.kernels import profiles, programs
    from tests.support.counting import CASES

    from .kernel_time import timed_server

    def on_cpu_ms(call):
        call(0, cpu.address)
        before = cpu.status()["seconds"]["kernel"]
        call(1, cpu.address)
        return 1000 * (cpu.status()["seconds"]["kernel"] - before)

    def calls():
        for name, case in CASES.items():
            array = case._replace(shape=tuple(min(n, 48) for n in case.shape) if visit.rehearse else case.shape).array()
            yield name, lambda key, server, case=case, array=array: case.run(array, key, server=server)
        shared, steps = augd.share(WORKLOADS["patch"].sample()), [augd.RandomCrop(64), augd.Brightness(2)]
        yield (
            "a crop of a shared array",
            lambda key, server: augd.Pipeline(steps, axes="CZYX", server=server)(shared, key=key),
        )

    visit.info()
    untimed, keys = set(programs.kernels_of(profiles.GPU)), range(1 if visit.rehearse else 5)
    with timed_server(visit.wanted) as (card, kernel_ms), visit.cpu_server() as cpu:
        for name, call in calls():
            times = kernel_ms(lambda key, call=call: call(key, card.address), keys)
            untimed -= times.keys()
            parts = ", ".join(f"{kernel} {number(ms)}" for kernel, ms in times.items())
            baseline = f"; the CPU device {number(on_cpu_ms(call))}" if cpu else ""
            yield f"{name}, ms", f"{number(sum(times.values()))} ({parts}){baseline}"
    yield "kernels that were not timed", len(untimed)


def warp(visit):
    from .kernel_time import timed_server

    visit.info()
    with timed_server(visit.wanted) as (card, kernel_ms):
        sample, pipeline = visit.workload.sample(), visit.workload.pipeline(server=card.address)
        ours = kernel_ms(lambda key: pipeline(sample, key=key), range(24))["warp"]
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


def _race(visit, server, rivals, seconds):
    from .. import loaders

    workers = [max(1, loaders.CORES // 2)]
    return loaders.race(visit.workload, server.address, 3, 0.1 if visit.rehearse else seconds, workers, rivals=rivals)


def loader(visit):
    from .. import loaders
    from ..peers import floor

    with visit.server() as card:
        rates = _race(visit, card, {loaders.FLOOR: floor}, 1)["rates"]
    yield "`volume` from shared arrays, samples a second", rates[loaders.AUGD_SHARED]["rate"]
    yield "`volume`, samples a second", rates[loaders.AUGD]["rate"]
    yield "a loader that augments nothing, samples a second", rates[loaders.FLOOR]["rate"]
    with visit.cpu_server() as cpu:
        if cpu is None:
            raise Unmeasurable(NO_CPU_DEVICE)
        on_cpu = _race(visit, cpu, {loaders.FLOOR: floor}, 0.5)["rates"][loaders.AUGD_SHARED]["rate"]
    yield "`volume` from shared arrays on the CPU device, samples a second", on_cpu
    yield "the card against the CPU device", rates[loaders.AUGD_SHARED]["rate"] / on_cpu


def _train(visit, title, workload, dataset, steps):
    from ..loaders import CORES
    from ..training import PREPARED, step_times

    widths, steps = ((4, 8), 3) if visit.rehearse else ((32, 64, 128, 256, 320), steps)
    with visit.server() as card, visit.cpu_server() as cpu:

        def augmented(samples):
            servers = {"augd": card, "augd on the CPU device": cpu}
            return {name: dataset(samples, workload.pipeline(server=on.address)) for name, on in servers.items() if on}

        for times in step_times(workload, augmented, visit.torch_device(), widths, steps, max(1, CORES // 2)):
            yield f"{title}, ms", ", ".join(f"{name} {ms:.1f}" for name, ms in times.items())
            if "augd" in times:
                yield f"{title}, against prepared data", times["augd"] / times[PREPARED]


def training(visit):
    from augd.torch import AugmentedDataset

    from ..loaders import Samples

    yield from _train(
        visit, "a 3D training step", visit.workload, lambda data, aug: AugmentedDataset(Samples(data), aug), 30
    )


def small_calls(visit):
    """Each sample is a request of its own, and each of those makes the card switch away from the training."""
    from ..loaders import Samples

    side = 32 if visit.rehearse else 256
    yield from _train(
        visit, "a 2D training step with a call a sample", Workload("small", side, side, 2, 16), Samples, 100
    )


def peers(visit):
    from ..peers import installed_libraries

    # It is the fastest on volumes by far, and the others would use up the visit.
    fastest = {name: build for name, build in installed_libraries().items() if name == "batchgeneratorsv2"}
    if not fastest:
        raise Unmeasurable("batchgeneratorsv2 is not installed")
    with visit.server() as card:
        yield "`volume` against the fastest library", _race(visit, card, fastest, 1)["ratios"]["library"]["ratio"]


@click.command()
@click.argument("step")
@click.argument("journal", type=click.File("a"))
@click.option("--rehearse", is_flag=True)
def main(step, journal, rehearse):
    def write(**line):
        for file in [journal] if step == "tests" else [journal, sys.stdout]:
            print(json.dumps(line), file=file, flush=True)

    if rehearse:
        warnings.filterwarnings("ignore", "Elastic.* would fold")  # at the small size
    try:
        for name, value in globals()[step.replace("-", "_")](Visit(rehearse)):
            write(step=step, result=name, value=value)
    except (Unmeasurable, ImportError) as error:
        write(step=step, reason=str(error))


main()
