"""PNG, JPEG and BMP, through Pillow."""

import numpy as np
from PIL import Image, ImageOps

from .stored import FileToOpen, Stored

_EXIF_ORIENTATION = 0x0112


def read(request: FileToOpen) -> Stored:
    Image.MAX_IMAGE_PIXELS = None  # --max-image takes its place
    as_label = request.label_of is not None
    with Image.open(request.path, formats=["PNG", "JPEG", "BMP"]) as picture:
        is_grey = picture.mode in ("1", "L", "F") or picture.mode.startswith("I")
        as_it_is = is_grey or (as_label and picture.mode == "P")
        mode = picture.mode if as_it_is else "L" if picture.mode == "LA" else "RGB"
        request.admit((picture.height, picture.width), {"1": 1, "L": 1, "P": 1, "I;16": 2, "RGB": 3}.get(mode, 4))
        notes = []
        if picture.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            notes.append("is rotated upright by its EXIF tag; in your own code, use PIL.ImageOps.exif_transpose")
        if as_label and picture.format not in ("PNG", "BMP"):
            notes.append("is a JPEG, whose compression invents ids along every edge")
        upright = ImageOps.exif_transpose(picture) or picture
        upright.info.pop("transparency", None)
        array = np.asarray(upright if as_it_is else upright.convert(mode))
    return Stored(array, "YXC"[: array.ndim], is_colour=array.ndim == 3, notes=notes)
