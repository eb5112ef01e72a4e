"""The scans and micrographs that the gallery augments. data/README.md says where each comes from."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from augd.io import read

DATA = Path(__file__).parent / "data"
AIR = -1000

Sample = dict[str, np.ndarray]


@dataclass(frozen=True)
class Subject:
    """An image with its label, if it has one, and what is needed to augment and show it."""

    image: np.ndarray
    label: np.ndarray | None
    axes: str
    spacing: tuple[float, ...]
    unit: str
    window: tuple[float, float] | None = (0, 1)  # black and white; None takes each picture's own extremes
    fill: float = 0

    @property
    def sample(self) -> Sample:
        labels = {} if self.label is None else {"label": self.label}
        return {"image": self.image, "spacing": np.array(self.spacing, float), **labels}

    def plane(self, z: int) -> "Subject":
        return replace(self, image=self.image[z], label=self.label[z], axes="YX", spacing=self.spacing[1:])

    def unlabelled(self) -> "Subject":
        return replace(self, label=None)


def read_upright(name: str) -> tuple[np.ndarray, tuple[float, ...]]:
    """A NIfTI file's voxels and spacing as ZYX, running from the head down, from the front back, and right to left."""
    scan = read(DATA / name, axes="ZYX")
    return np.flip(scan.array), scan.spacing


def chest_ct() -> Subject:
    (image, spacing), (label, _) = read_upright("chest-ct.nii.gz"), read_upright("chest-ct-label.nii.gz")
    return Subject(image, label, "ZYX", spacing, "mm", window=(-1100, 700), fill=AIR)


def brain_mri() -> Subject:
    image, spacing = read_upright("brain-mri.nii.gz")
    return Subject(image / np.float32(180), None, "ZYX", spacing, "mm")


def brain_slice() -> Subject:
    image = np.pad(read(DATA / "brain-mri-slice.png").array, ((0, 0), (18, 18)))
    return Subject(image / np.float32(180), None, "YX", (1, 1), "mm")


def nuclei() -> Subject:
    image, label = (read(DATA / name).array for name in ("nuclei.tif", "nuclei-label.tif"))
    return Subject(image / np.float32(130), label, "YX", (1, 1), "pixels")


def nuclei_with_grid() -> Subject:
    """Straight lines are drawn into the image, since a deformation is hard to see on nuclei alone."""
    whole = nuclei()
    image, label = whole.image[:160, :160].copy(), whole.label[:160, :160]
    image[10::20] = image[:, 10::20] = 0.8
    return replace(whole, image=image, label=label)


def nuclei_stack() -> Subject:
    image, label = (read(DATA / name).array for name in ("nuclei-3d.tif", "nuclei-3d-label.tif"))
    return Subject(image / np.float32(140), label, "ZYX", (0.87, 0.26, 0.26), "µm")


def skin() -> Subject:
    return Subject(read(DATA / "skin.png").array / np.float32(255), None, "YXC", (1, 1), "pixels")
