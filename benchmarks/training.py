"""How much augmentation slows a U-Net that trains on the same card."""

import itertools
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

from .loaders import Samples
from .peers import fused_warp

PREPARED, IN_PROCESS = "prepared", "in-process torch"


class UNet(nn.Module):
    def __init__(self, widths, ndim):
        super().__init__()
        conv, norm, up = (getattr(nn, f"{name}{ndim}d") for name in ("Conv", "InstanceNorm", "ConvTranspose"))

        def block(inputs, outputs, stride=1):
            return nn.Sequential(
                *(conv(inputs, outputs, 3, stride, 1), norm(outputs, affine=True), nn.LeakyReLU()),
                *(conv(outputs, outputs, 3, 1, 1), norm(outputs, affine=True), nn.LeakyReLU()),
            )

        pairs = list(itertools.pairwise(widths))
        self.first, self.last = block(1, widths[0]), conv(widths[0], 4, 1)
        self.down = nn.ModuleList(block(narrow, wide, 2) for narrow, wide in pairs)
        self.enlarge = nn.ModuleList(up(wide, narrow, 2, 2) for narrow, wide in pairs[::-1])
        self.up = nn.ModuleList(block(2 * narrow, narrow) for narrow, _ in pairs[::-1])

    def forward(self, x):
        skips = [self.first(x)]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for enlarge, up in zip(self.enlarge, self.up):
            x = up(torch.cat([enlarge(x), skips.pop()], 1))
        return self.last(x)


def step_times(workload, augmented, device, widths, steps, workers):
    """Yields the least milliseconds a step so far, by name, after each measurement.

    It trains on data prepared in advance, on each dataset that `augmented` makes of it, and with torch augmenting.
    """
    on_card = device.type == "cuda"
    samples = [workload.sample(seed) for seed in range(4)]
    datasets = {PREPARED: Samples(samples), **augmented(samples), IN_PROCESS: Samples(samples)}
    model = UNet(widths, workload.ndim).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def now():
        if on_card:
            torch.cuda.synchronize()
        return time.perf_counter()

    def measure(name):
        warm_up = max(1, steps // 5)
        indices = range((warm_up + steps) * workload.batch)
        loader = DataLoader(datasets[name], workload.batch, sampler=indices, num_workers=workers, pin_memory=on_card)
        for number, batch in enumerate(loader):
            if number == warm_up:
                began = now()
            image, label = (batch[key].to(device, non_blocking=True) for key in ("image", "label"))
            if name == IN_PROCESS:
                warped = [fused_warp(*pair, workload.out) for pair in zip(image, label)]
                image, label = (torch.stack([each[key] for each in warped]) for key in ("image", "label"))
            with torch.autocast(device.type, torch.bfloat16, enabled=on_card):
                loss = nn.functional.cross_entropy(model(image), label[:, 0].long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if number == warm_up + steps - 1:
                ended = now()
        return 1000 * (ended - began) / steps

    least = {}
    for name in [*datasets] * 2:
        least[name] = min(measure(name), least.get(name, float("inf")))
        yield least
