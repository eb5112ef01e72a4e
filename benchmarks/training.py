"""How much augmentation slows a 3D U-Net that trains on the same card."""

import itertools
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

import augd.torch

from .loaders import Samples
from .peers import fused_warp


def _block(inputs, outputs, stride=1):
    return nn.Sequential(
        *(nn.Conv3d(inputs, outputs, 3, stride, 1), nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()),
        *(nn.Conv3d(outputs, outputs, 3, 1, 1), nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()),
    )


class UNet(nn.Module):
    def __init__(self, widths):
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.first, self.last = _block(1, widths[0]), nn.Conv3d(widths[0], 4, 1)
        self.down = nn.ModuleList(_block(narrow, wide, 2) for narrow, wide in pairs)
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for narrow, wide in pairs[::-1])
        self.up = nn.ModuleList(_block(2 * narrow, narrow) for narrow, _ in pairs[::-1])

    def forward(self, x):
        skips = [self.first(x)]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for enlarge, up in zip(self.enlarge, self.up):
            x = up(torch.cat([enlarge(x), skips.pop()], 1))
        return self.last(x)


def step_times(workload, server, device, widths, steps, workers):
    """Milliseconds a step: on data prepared in advance, with augd, and with torch augmenting on the card."""
    on_card = device.type == "cuda"
    samples = [workload.sample(seed) for seed in range(4)]
    datasets = {
        "prepared": Samples(samples),
        "augd": augd.torch.AugmentedDataset(Samples(samples), workload.pipeline(server=server)),
        "in-process torch": Samples(samples),
    }
    model = UNet(widths).to(device)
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
            if name == "in-process torch":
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

    rounds = [{name: measure(name) for name in datasets} for _ in range(2)]
    return {name: min(each[name] for each in rounds) for name in datasets}
