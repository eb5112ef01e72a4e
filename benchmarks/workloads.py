"""The workloads, and augd's pipeline for each."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

import augd

DEGREES, SCALES, AMOUNT, KNOTS = 30, (0.8, 1.2), 5, 5


@dataclass(frozen=True)
class Workload:
    name: str
    size: int
    out: int
    ndim: int
    batch: int

    @property
    def axes(self):
        return "CZYX" if self.ndim == 3 else "CYX"

    @property
    def is_recipe(self):
        return self.name == "nnunet"

    def sample(self, seed=0):
        """A float32 image and a uint8 label of four blobby classes, both with one channel."""
        rng, shape = np.random.default_rng(seed), (self.size,) * self.ndim
        coarse = rng.normal(size=(6,) * self.ndim).astype(np.float32)
        smooth = ndimage.zoom(coarse, self.size / 6, order=1)
        label = np.digitize(smooth, [0, 0.4, 0.8]).astype(np.uint8)
        return {"image": (smooth + 0.1 * rng.standard_normal(shape, np.float32))[None], "label": label[None]}

    def pipeline(self, **options):
        if self.is_recipe:
            return augd.recipes.nnunet((self.out,) * self.ndim, **options)
        steps = [augd.Rotate((-DEGREES, DEGREES)), augd.Scale(SCALES), augd.Elastic(AMOUNT, KNOTS)]
        if self.out != self.size:
            steps.append(augd.CenterCrop(self.out))
        return augd.Pipeline(steps, axes=self.axes, **options)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("volume", 128, 128, 3, 2),
        Workload("patch", 160, 96, 3, 4),
        Workload("plane", 512, 512, 2, 16),
        Workload("tiny", 100, 100, 2, 32),
        Workload("nnunet", 205, 128, 3, 2),
    )
}
