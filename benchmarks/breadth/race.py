"""Times each program on both sides, by one call and from a DataLoader. Every time is CPU time for one sample."""

import functools
import gc
import itertools
import os
import random
import statistics
import sys
import time
import zlib

import click
import cv2
import numpy as np
import torch

import augd
import augd.torch

from ..host import cpu_seconds
from ..loaders import CORES, Contender, Samples
from ..tables import number, table
from .programs import KINDS, PROGRAMS, unraced

MODES = {"loader": "from a DataLoader", "call": "one call"}
MEAN_TARGETS, WORST_TARGET = {"loader": 3, "call": 1.3}, 1.2
KINDS_TARGET = 2
_SAMPLES = 3
_PROBES, _PROBE_SECONDS = 16, 0.03


def _finished(sample, in_loader):
    """A call gives contiguous arrays, as augd does. Collating copies, so it is given any view that torch accepts."""
    return {name: x if in_loader and min(x.strides) > 0 else np.ascontiguousarray(x) for name, x in sample.items()}


def _apply(ways, in_loader, sample):
    for way in ways:
        sample = way(sample)
    return _finished(sample, in_loader)


def _agree(first, second, what):
    found = [{name: (x.shape, x.dtype.name) for name, x in sample.items()} for sample in (first, second)]
    if found[0] != found[1]:
        raise click.ClickException(f"{what} give different results: {found[0]} and {found[1]}")


def _fastest(ways, sample):
    """The ways take turns on the same draws, and one that is far behind drops out."""
    spent = dict.fromkeys(ways, 0.0)
    for turn in range(_PROBES):
        if len(spent) == 1 or (turn >= 4 and min(spent.values()) > _PROBE_SECONDS):
            break
        for name in spent:
            random.seed(turn)
            began = time.thread_time()
            _finished(ways[name](sample), in_loader=False)
            spent[name] += time.thread_time() - began
        best = min(spent.values())
        spent = {name: each for name, each in spent.items() if each < 3 * best + _PROBE_SECONDS}
    return min(spent, key=spent.get)


def alternative(program, form, sample):
    """The fastest way for each stage, on what the stages before it give, and the names of those ways."""
    chosen, names = [], []
    for stage in program.stages(form):
        ways = stage(form.of(sample))
        results = {name: way(sample) for name, way in ways.items()}  # which also warms them up
        names.append(_fastest(ways, sample))
        chosen.append(ways[names[-1]])
        sample = results[names[-1]]
        for name, result in results.items():
            _agree(sample, result, f"{program.name}: {names[-1]} and {name}")
    return chosen, " + ".join(dict.fromkeys(names))


class Calls:
    """One side, called in this process."""

    def __init__(self, augment, samples):
        self.augment, self.samples, self.pids = augment, itertools.cycle(samples), [os.getpid()]

    def run(self, seconds):
        end, count = time.perf_counter() + seconds, 0
        while not count or time.perf_counter() < end:
            self.augment(next(self.samples))
            count += 1
        return count


class Loader:
    """One side, in a DataLoader with a forked worker for each core."""

    def __init__(self, dataset, batch):
        self.contender = Contender(dataset, batch)
        self.contender.use_workers(CORES)
        self.contender.run(1)
        self.rate = 1 / self.contender.run(1)[1] * batch * CORES
        self.pids = [os.getpid(), *(worker.pid for worker in self.contender.loader._iterator._workers)]

    def run(self, seconds):
        count, spent = self.contender.run(self.rate * seconds)
        self.rate = count / spent
        return count


def _race(ours, theirs, server, rounds, seconds):
    """The sides alternate, after a turn that warms them up. Each gets the round of its median time."""

    def turn(side):
        def clocks():
            return np.array([sum(map(cpu_seconds, side.pids)), cpu_seconds(server.process.pid)])

        before = clocks()
        count = side.run(seconds)
        return (1000 * (clocks() - before) / count).tolist()

    ours.run(seconds)
    theirs.run(seconds / 2)
    turns = [(turn(ours), turn(theirs)[0]) for _ in range(rounds)]
    client, on_server = sorted((each for each, _ in turns), key=sum)[(rounds - 1) // 2]
    other = statistics.median_low(each for _, each in turns)
    return {"client_ms": client, "server_ms": on_server, "other_ms": other, "ratio": other / (client + on_server)}


def measure(program, form, rng, server, modes, rounds, seconds):
    samples = [form.sample(rng) for _ in range(_SAMPLES)]
    ways, winner = alternative(program, form, samples[0])
    call = functools.partial(_apply, ways, False)
    expected = call(samples[0])
    dtype = expected["image"].dtype
    targets = {"image": augd.Image(dtype=dtype.name)} if dtype.kind != "f" else None
    steps = program.steps(form)
    spacing = (1,) * form.ndim if any(isinstance(step, augd.Resample) for step in steps) else None
    axes = form.axes
    if program.is_film:
        axes, targets = axes.replace("Z", "T"), (targets or {}) | {"label": augd.Label(axes="TYX")}
    pipeline = augd.Pipeline(steps, axes=axes, targets=targets, spacing=spacing, server=server.address)
    _agree(pipeline(samples[0]), expected, f"{program.name}: augd and {winner}")
    found = {"form": str(form), "batch": form.batch, "against": winner}
    if "loader" in modes:
        gc.freeze()  # or a worker's collector copies every page that it inherited
        theirs = Loader(Samples(samples, functools.partial(_apply, ways, True)), form.batch)
        ours = Loader(augd.torch.AugmentedDataset(Samples(samples), pipeline), form.batch)
        found["loader"] = _race(ours, theirs, server, rounds, seconds)
        del ours, theirs
        gc.unfreeze()
    if "call" in modes:
        found["call"] = _race(Calls(pipeline, samples), Calls(call, samples), server, rounds, seconds / 3)
    return found


def rows(seed):
    """A row's form depends only on the seed and its program's name, so it is the same when it runs alone."""
    for program in PROGRAMS:
        rng = np.random.default_rng([seed, zlib.crc32(program.name.encode())])
        for size, form in list(program.data.draw(rng)):
            yield f"{program.name}, {size}", program, form, rng.spawn(1)[0]


def _cells(times):
    ours = f"{number(times['client_ms'])} + {number(times['server_ms'])}"
    return [ours, number(times["other_ms"]), f"{times['ratio']:.2f}"]


def _report(found, seed, modes, verdicts):
    header = [cell for mode in modes for cell in (f"{mode}: client + server", "other", "ratio")]
    body = [
        [name, row["form"], row["against"], *(cell for mode in modes for cell in _cells(row[mode]))]
        for name, row in found.items()
    ]
    table(f"CPU ms a sample, with seed {seed}", ["", "form", "fastest other way", *header], body)
    apart = [name for name in found if name.rpartition(",")[0] in {program.name for program in KINDS}]
    for name in apart if "loader" in modes else ():
        verdicts.at_least(f"{name}, {MODES['loader']}", found[name]["loader"]["ratio"], KINDS_TARGET, "x")
    found = {name: row for name, row in found.items() if name not in apart}
    for mode in modes if found else ():
        ratios = sorted((row[mode]["ratio"], name) for name, row in found.items())
        lost = [[name, found[name]["form"], *_cells(found[name][mode])] for ratio, name in ratios if ratio < 1]
        title = f"augd loses {len(lost)} of {len(found)}, {MODES[mode]}"
        table(title, ["", "form", "client + server", "other", "ratio"], lost)
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        verdicts.at_least(f"{len(found)} programs, {MODES[mode]}: geometric mean", mean, MEAN_TARGETS[mode], "x")
        if mode == "loader":
            verdicts.at_least(f"the worst of them: {ratios[0][1]}", ratios[0][0], WORST_TARGET, "x")


def run(server, verdicts, seed, only, modes, rounds, seconds):
    """Races the rows whose names contain one of the texts in `only`, or all of them."""
    if missing := unraced():
        raise click.ClickException(f"add a program to benchmarks/breadth/programs.py for {', '.join(missing)}")
    chosen = [row for row in rows(seed) if any(text.lower() in row[0].lower() for text in only or [""])]
    if not chosen:
        raise click.UsageError(f"no row's name contains {' or '.join(map(repr, only))}")
    torch.set_num_threads(1)  # as in a worker; a parent that has used OpenMP's threads cannot safely fork
    cv2.setNumThreads(0)
    found = {}
    for name, *row in chosen:
        found[name] = measure(*row, server, modes, rounds, seconds)
        ratios = ", ".join(f"{mode} {found[name][mode]['ratio']:.2f}" for mode in modes)
        print(f"{name}: {ratios}", file=sys.stderr, flush=True)
    _report(found, seed, modes, verdicts)
    return {"seed": seed, "rows": found}
