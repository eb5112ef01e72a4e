"""Draws the pictures of docs/gallery.md and of the README. Run it as `python -m examples.gallery`.

Each panel of the gallery is made by evaluating the expression printed under it.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import augd
from examples import gallery_subjects as subjects
from examples.gallery_drawing import GAP, Panel, draw_plane, draw_volume, lay_out, with_few_colours
from examples.gallery_maps import draw_maps
from examples.gallery_subjects import Sample, Subject

WIDTH = 256  # of a 2D panel; a volume takes two such cells
KEY = 2  # with this key, Transpose does not draw the original order
TIMES = " \N{MULTIPLICATION SIGN} "

CT, STACK = subjects.chest_ct(), subjects.nuclei_stack()
CT_SLICE = CT.plane(35)
CELLS = replace(STACK.plane(11).unlabelled(), spacing=(1, 1), unit="pixels")

SHEETS: dict[str, tuple[Subject, list[str]]] = {
    "affine": (
        CT_SLICE,
        [
            "Flip('X', p=1)",
            "Flip('Y', p=1)",
            "Rotate(25)",
            "Scale(0.7)",
            "Scale({'Y': 1.4})",
            "Shift({'Y': 30, 'X': -60})",
            "Shear(0.4, 'XY')",
            "Rot90(1)",
            "Transpose()",
            "Affine([[0.7, 0.2, 0], [0, 0.7, 45]])",
            "Compose([Rotate(-40), Scale(1.5)])",
        ],
    ),
    "elastic": (
        subjects.nuclei_with_grid(),
        ["Elastic(12)", "Elastic(4, grid=12)", "Deform(4 * np.sin(\nnp.indices((160, 160))\n[::-1] / 8))"],
    ),
    "crops": (
        CT_SLICE,
        [
            "CenterCrop(80)",
            "Crop((30, 10), (90, 70))",
            "RandomCrop(80)",
            "RandomCrop(64, foreground='label')",
            "CenterCrop(80), Rotate(45)",
            "Pad(150)",
            "CenterCrop(80), Pad(multiple=64)",
        ],
    ),
    "resampling": (CT_SLICE.unlabelled(), ["Resize((32, 170))", "Resample(7)", "Resample(7, antialias=True)"]),
    "borders": (
        subjects.skin(),
        [
            "Scale(0.5), border='constant'",
            "Scale(0.5), targets={'image': Image(fill=0.9)}",
            "Scale(0.5), border='nearest'",
            "Scale(0.5), border='reflect'",
            "Scale(0.5), border='mirror'",
            "Scale(0.5), border='wrap'",
        ],
    ),
    "3d-ct": (
        CT,
        [
            "Rotate({'YX': 30})",
            "Rotate({'ZX': 30})",
            "Rotate((-30, 30))",
            "Elastic(25)",
            "Flip('Z', p=1)",
            "Resample(8)",
            "RandomCrop((32, 80, 80), foreground='label')",
        ],
    ),
    "3d-stack": (
        STACK,
        [
            "Rotate({'YX': 45}), border='reflect'",
            "Rotate({'ZX': 20})",
            "Rotate({'ZX': 20}), spacing=None",
            "Elastic(3, axes='YX'), border='reflect'",
            "Resample(0.26)",
        ],
    ),
    "scaling": (
        replace(CT_SLICE.unlabelled(), window=None),
        [
            "Window(-160, 240)",
            "Window(-1000, -200)",
            "Window(100, 700)",
            "Clip(-300, 300)",
            "Rescale((1, 99), clip=True)",
            "Normalize()",
            "Clip(-300, 300), Normalize()",
        ],
    ),
    "brightness": (
        CELLS,
        [
            "Brightness(1.6)",
            "Contrast(0.4)",
            "Gamma(0.6)",
            "Gamma(1.6)",
            "HistogramShift(6)",
            "BrightnessGradient(0.6, sigma=40), key=9",
            "LocalGamma(0.3, sigma=40), key=5",
        ],
    ),
    "noise": (
        CELLS,
        [
            "Noise(0.15)",
            "ShotNoise(30)",
            "ShotNoise(5)",
            "Blur(2)",
            "Blur({'X': 5})",
            "Sharpen(2, sigma=2)",
            "Median(7)",
            "LowResolution(0.2)",
            "Cutout(28, 4)",
            "DropPlanes(12, 'Y')",
            "OneOf([Blur(4), Noise(0.3)])",
        ],
    ),
    "mri": (
        subjects.brain_slice(),
        [
            "BiasField(2), key=1",
            "RicianNoise(0.12)",
            "Gibbs(0.2)",
            "Ghosting(4, 1, 'X')",
            "Spike(0.4)",
            "Motion((-10, 10), (-10, 10), count=4)",
            "Motion(0, (-10, 10), count=8, axes='Y')",
        ],
    ),
    "3d-mri": (
        subjects.brain_mri(),
        ["BiasField(2.5), key=7", "Ghosting(3, 1, 'Y')", "Motion((-10, 10), (-10, 10), count=6)"],
    ),
    "colour": (
        subjects.skin(),
        [
            "Stain(0.5, 0.1), key=1",
            "Stain(0.5, 0.1), key=2",
            "Stain(0.5, 0.1), key=4",
            "Color(hue=-0.08)",
            "Color(hue=0.08)",
            "Color(saturation=0.4)",
            "Color(saturation=1.8)",
        ],
    ),
    "3d-sections": (
        STACK,
        [
            "Shift((-2, 2), per='Z')",
            "Shift((-6, 6), per='Z', p_channel=0.2)",
            "Rotate((-15, 15), per='Z')",
        ],
    ),
    "synthesis": (
        replace(CT_SLICE, window=None),
        [
            "Synthesize('label')",
            "Synthesize('label'), key=3",
            "Synthesize('label'),\nLowResolution(0.2, 'Y',\naverage=True)",
            *(f"Normalize(), RandomConvolution(), key={key}" for key in (1, 2, 3, 4)),
        ],
    ),
    "labels": (
        CT_SLICE,
        ["Relabel({1: 0, 3: 1})", "ZeroWhere('label', 1)", "Lambda(lambda s, rng:\ns | {'image':\n-400 - s['image']})"],
    ),
}

README_ROWS = {
    "Nuclei": (
        STACK.plane(11),
        "Flip(), Rotate(), Scale((0.85, 1.15)), Elastic(2), Gamma((0.75, 1.3)), ShotNoise((60, 600)),"
        "targets={'image': Image(border='reflect'), 'label': Label(smooth=True, border='reflect')}",
    ),
    "Chest CT": (
        CT_SLICE,
        "Rotate((-40, 40)), Scale((0.85, 1.3)), Elastic(14), Gamma((0.7, 1.4)), Noise((0, 50)),"
        "targets={'image': Image(fill=-1000), 'label': Label(smooth=True)}, seed=3",
    ),
}


def evaluate(expression: str) -> tuple[tuple[augd.Transform, ...], dict[str, Any]]:
    """An expression's transforms and settings. The expressions are this file's own, so evaluating them is safe."""
    names = {name: getattr(augd, name) for name in augd.__all__}
    return eval(f"split({expression})", {"split": lambda *steps, **settings: (steps, settings), "np": np, **names})


def augment(subject: Subject, expression: str) -> Sample:
    steps, given = evaluate(expression)
    targets = {"image": augd.Image(fill=subject.fill)}
    settings = {"axes": subject.axes, "spacing": "spacing", "targets": targets, "key": KEY} | given
    key = settings.pop("key")
    return augd.Pipeline(steps, **settings)(subject.sample, key=key)


def describe(sample: Sample, subject: Subject, *, is_input: bool) -> str:
    """What a picture cannot show: the input's size or a new one, and the range of values where each has its own."""
    image, spacing = sample["image"], sample["spacing"]
    notes = ["Input"] if is_input else []
    if subject.window is None:
        notes.append(f"values {round(float(image.min()), 2):g} to {round(float(image.max()), 2):g}")
    elif is_input or image.shape != subject.image.shape:
        notes.append(TIMES.join(map(str, image.shape[: len(spacing)])))
        if subject.unit != "pixels" and (is_input or not np.allclose(spacing, subject.spacing)):
            steps = [f"{step:.2g}" for step in spacing]
            notes[-1] += f" at {TIMES.join(steps if len(set(steps)) > 1 else steps[:1])} {subject.unit}"
    return ", ".join(notes)


def draw_sheet(subject: Subject, expressions: list[str]) -> Image.Image:
    """The input and each expression's result, all at one physical scale."""
    extent = np.multiply(subject.image.shape[: len(subject.spacing)], subject.spacing)
    if subject.axes == "ZYX":
        draw, columns, width = draw_volume, 2, 2 * WIDTH + GAP
        scale = (width - 2 * GAP) / (2 * extent[2] + extent[1])
    else:
        draw, columns, width, scale = draw_plane, 4, WIDTH, WIDTH / extent.max()
    panels = []
    for expression in "", *expressions:
        sample = augment(subject, expression) if expression else subject.sample
        window = subject.window or (sample["image"].min(), sample["image"].max())
        note = describe(sample, subject, is_input=not expression)
        panels.append(Panel(draw(sample, window, scale), expression, note))
    return lay_out(panels, columns, width)


def draw_readme() -> Image.Image:
    panels = []
    for title, (subject, expression) in README_ROWS.items():
        scale = WIDTH / (subject.image.shape[1] * subject.spacing[1])
        draws = {f"Random draw {key}": augment(subject, f"{expression}, key={key}") for key in range(1, 5)}
        for note, sample in ({f"{title}: input": subject.sample} | draws).items():
            panels.append(Panel(draw_plane(sample, subject.window, scale), note=note))
    return lay_out(panels, 5, WIDTH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[1] / "docs/images"
    parser.add_argument("--folder", type=Path, default=default, help="where to save them (default: docs/images)")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    sheets = {name: draw_sheet(*each) for name, each in SHEETS.items()} | {"maps": draw_maps(WIDTH)}
    for name, sheet in sheets.items():
        # Without subsampling, JPEG keeps the colour of thin outlines.
        sheet.save(folder / f"gallery-{name}.jpg", quality=88, subsampling=0, optimize=True)
    with_few_colours(draw_readme()).save(folder / "readme.png")
    print(f"Saved {len(sheets) + 1} pictures in {folder}")


if __name__ == "__main__":
    main()
