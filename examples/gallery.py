"""Draws the pictures of docs/gallery.md. Each panel is made by evaluating the expression printed under it."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import skimage
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import augd

SIZE = 160
COLUMNS = 5
KEY = 2  # one with which Transpose does not draw the original order
ORIGINAL = ""

PAGES = {
    "spatial": [
        ORIGINAL,
        "Flip('X', p=1)",
        "Rot90(1)",
        "Transpose()",
        "Rotate(25)",
        "Scale(0.7)",
        "Scale({'X': 1.5})",
        "Shift({'Y':15, 'X':-30})",
        "Shear(0.3, 'XY')",
        "Affine([[0.8, 0.2, 0],\n[0, 0.8, 25]])",
        "Elastic(12)",
        "Elastic(4, grid=14)",
        "Deform(4 * np.sin(\nnp.indices((160, 160))\n[::-1] / 6))",
        "Crop((-20, 50),\n(110, 130))",
        "CenterCrop(96)",
        "Pad(multiple=96)",
        "RandomCrop(96)",
        "RandomCrop(48,\nforeground='label')",
        "Resize((80, 160))",
        "Resample(4)",
        "Resample(4,\nantialias=True)",
    ],
    "intensity": [
        ORIGINAL,
        "Brightness(1.5)",
        "Brightness(offset=-0.2)",
        "Contrast(0.4)",
        "Gamma(2.2)",
        "Normalize()",
        "Window(0.4, 0.8)",
        "Clip(0.3, 0.7)",
        "Noise(0.1)",
        "ShotNoise(15)",
        "Blur(2.5)",
        "Blur({'X': 5})",
        "LowResolution(0.2)",
        "BiasField(1.2)",
        "Cutout(28, 4, value=1)",
        "DropPlanes(12, 'Y')",
    ],
    "artefacts": [
        "Rescale((20, 80),\nclip=True)",
        "HistogramShift(4)",
        "BrightnessGradient(\n0.6, sigma=60)",
        "LocalGamma(4, sigma=60)",
        "Sharpen(3, sigma=2)",
        "Median(9)",
        "RicianNoise(0.15)",
        "Ghosting(4, 1, 'X')",
        "Spike(0.3)",
        "Gibbs(0.2)",
        "Motion((-10, 10),\n(-10, 10), count=4)",
    ],
    "colour": [ORIGINAL, "Color(hue=0.25)", "Color(saturation=0.3)", "Color(saturation=2)", "Stain(0.3, 0.2)"],
    "other": [
        "Relabel({1: 2, 2: 0})",
        "ZeroWhere('label', 1)",
        "Compose([Rotate(-20),\nGamma(0.5)])",
        "OneOf([Blur(3),\nNoise(0.2)])",
        "Lambda(lambda s, rng:\ns | {'image':\n1 - s['image']})",
    ],
}
BORDERS = ["constant", "nearest", "reflect", "mirror", "wrap"]
OUTLINES = {1: "#ffd600", 2: "#00dcff"}


def make_sample(page: str = "") -> dict[str, np.ndarray]:
    """scikit-image's photographer, with two discs as a label: on his head, and on the camera."""
    if page == "colour":
        section = skimage.transform.resize(skimage.data.immunohistochemistry(), (SIZE, SIZE))
        return {"image": section.astype(np.float32), "label": np.zeros((SIZE, SIZE), np.uint8)}
    image = skimage.transform.resize(skimage.data.camera(), (SIZE, SIZE)).astype(np.float32)
    label = np.zeros((SIZE, SIZE), np.uint8)
    label[skimage.draw.disk((42, 65), 19)] = 1
    label[skimage.draw.disk((50, 94), 9)] = 2
    return {"image": image, "label": label}


def transforms_of(expression: str) -> list[augd.Transform]:
    """The expressions are this file's own, so evaluating them is safe."""
    return [eval(expression, {"np": np, **{name: getattr(augd, name) for name in augd.__all__}})] if expression else []


def augment(expression: str, sample: dict[str, np.ndarray], **settings: Any) -> dict[str, np.ndarray]:
    axes = "YXC"[: sample["image"].ndim]
    return augd.Pipeline(transforms_of(expression), axes=axes, spacing=1, **settings)(sample, key=KEY)


def show(panel: Axes, sample: dict[str, np.ndarray], caption: str) -> None:
    height, width = sample["label"].shape
    panel.imshow(sample["image"], cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    for id_, colour in OUTLINES.items():
        if (sample["label"] == id_).any():
            panel.contour(sample["label"] == id_, [0.5], colors=colour, linewidths=0.8)
    if (height, width) != (SIZE, SIZE):
        backing = {"facecolor": "black", "pad": 1, "linewidth": 0}
        panel.text(0, height - 1, f"{height} x {width}", color="white", fontsize=7, va="bottom", bbox=backing)
    panel.set(xticks=[], yticks=[], anchor="S")
    panel.set_xlabel(caption, fontsize=8, family="monospace", labelpad=3)


def save_page(panels: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    """Lays panels out in pixels, so that each of the image's is one of the page's."""
    rows, side, below = math.ceil(len(panels) / COLUMNS), 8, 50
    width, height = COLUMNS * (SIZE + 2 * side), rows * (SIZE + below) + side
    figure = Figure(figsize=(width / 100, height / 100), dpi=100)
    for number, (caption, sample) in enumerate(panels.items()):
        row, column = divmod(number, COLUMNS)
        left, bottom = side + column * (SIZE + 2 * side), below + (rows - 1 - row) * (SIZE + below)
        show(figure.add_axes((left / width, bottom / height, SIZE / width, SIZE / height)), sample, caption)
    figure.savefig(path, pil_kwargs={"optimize": True})
    print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "docs/images", help="for the PNGs")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, expressions in PAGES.items():
        sample = make_sample(name)
        panels = {expression or "original": augment(expression, sample) for expression in expressions}
        save_page(panels, folder / f"gallery-{name}.png")
    sample = make_sample()
    borders = {f"Scale(0.5),\nborder={border!r}": augment("Scale(0.5)", sample, border=border) for border in BORDERS}
    save_page(borders, folder / "gallery-borders.png")


if __name__ == "__main__":
    main()
