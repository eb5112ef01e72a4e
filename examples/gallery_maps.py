"""The gallery's picture of what a draw's map gives: a field, a transfer between views, and boxes."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

import augd
from examples.gallery_drawing import OUTLINES, Panel, draw_plane, lay_out
from examples.gallery_subjects import nuclei, nuclei_with_grid


def draw_maps(width: int) -> Image.Image:
    return lay_out([*registration(width), *views(width), *detection(width)], 4, width)


def picture(image: np.ndarray, width: int, window: tuple[float, float] = (0, 1)) -> Image.Image:
    return draw_plane({"image": image, "spacing": np.ones(2)}, window, width / len(image))


def registration(width: int) -> Iterator[Panel]:
    moving = nuclei_with_grid().image
    draw = augd.Pipeline([augd.Elastic(10)], axes="YX").draw(moving, key=2)
    field = draw.coordinates() - np.indices(draw.shape)
    yield Panel(picture(moving, width), note="Input")
    yield Panel(picture(draw(moving), width), "Elastic(10)")
    for number, axis in enumerate("YX"):
        yield Panel(picture(field[number], width, (-10, 10)), "draw.coordinates()", f"Displacement along {axis}")


def views(width: int) -> Iterator[Panel]:
    image = nuclei().image[:160, :160]
    aug = augd.Pipeline([augd.RandomCrop(96), augd.Flip(), augd.Rotate()], axes="YX")
    one, other = aug.draw(image, key=1), aug.draw(image, key=2)
    yield Panel(picture(image, width), note="Input")
    yield Panel(picture(one(image), width), "x = one(image)")
    yield Panel(picture(other(image), width), "other(image)")
    yield Panel(picture(one.transfer(one(image), other, augd.Image(fill=1)), width), "one.transfer(x, other)")


def detection(width: int) -> Iterator[Panel]:
    whole, side = nuclei(), 96
    image, label = whole.image[:side, :side], whole.label[:side, :side]
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in filter(None, ndimage.find_objects(label))])
    turn, crop = augd.Rotate(45), augd.RandomCrop(48, "boxes")
    for code, steps, shape in [
        ("", [], "box"),
        ("Rotate(45), Boxes()", [turn], "box"),
        ("Rotate(45), Boxes(shape='ellipsoid')", [turn], "ellipsoid"),
        ("RandomCrop(48, 'boxes'), Rotate(45)", [crop, turn], "ellipsoid"),
    ]:
        aug = augd.Pipeline(steps, axes="YX", targets={"boxes": augd.Boxes(shape=shape)})
        sample = aug({"image": image, "boxes": boxes}, key=2)
        drawn = picture(sample["image"], width)
        for box in sample["boxes"] * width / len(sample["image"]):
            ImageDraw.Draw(drawn).rectangle(box.tolist(), outline=tuple(OUTLINES[0]), width=2)
        yield Panel(drawn, code, "" if code else "Input")
