"""PNG, JPEG and BMP, through Pillow."""

from typing import Any

import numpy as np
from PIL import BmpImagePlugin, ImageOps, JpegImagePlugin, PngImagePlugin

from .stored import Array, FileToOpen, Stored

_EXIF_ORIENTATION = 0x0112
# Not `Image.open`, whose own limit on pixels could only be lifted for the whole process.
_BY_FIRST_BYTE: dict[bytes, Any] = {b"\xff": JpegImagePlugin.JpegImageFile, b"B": BmpImagePlugin.BmpImageFile}
_DEEP_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # a PNG's bit depth and colour type, at byte 24


def read(request: FileToOpen) -> Stored:
    with request.path.open("rb") as file:
        start = file.read(26)
    with _BY_FIRST_BYTE.get(start[:1], PngImagePlugin.PngImageFile)(request.path) as picture:
        if getattr(picture, "n_frames", 1) > 1:
            request.doubt(f"has {picture.n_frames} frames", ", of which the first is shown", "save it as a TIFF")
        if picture.format == "PNG" and start[24:] in _DEEP_COLOUR:
            return _deep(picture, request)
        is_grey = picture.mode in ("1", "L", "F") or picture.mode.startswith("I")
        colours = np.frombuffer(picture.palette.palette, np.uint8) if picture.mode == "P" else None
        has_greys = colours is not None and not request.has_ids and _are_grey(colours, picture.palette.rawmode)
        as_it_is = is_grey or (colours is not None and (request.has_ids or request.has_one_channel) and not has_greys)
        mode = picture.mode if as_it_is else "L" if picture.mode == "LA" or has_greys else "RGB"
        request.admit((picture.height, picture.width), {"1": 1, "L": 1, "P": 1, "I;16": 2, "RGB": 3}.get(mode, 4))
        if picture.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            request.notes.append(
                "is rotated upright by its EXIF tag; in your own code, use PIL.ImageOps.exif_transpose"
            )
        if request.label_of is not None and picture.format == "JPEG":
            request.notes.append("is a JPEG, whose compression invents ids along every edge")
        upright = ImageOps.exif_transpose(picture) or picture
        upright.info.pop("transparency", None)
        array = np.array(upright if as_it_is else upright.convert(mode))
    array = array.view(np.uint8) != 0 if array.dtype == bool else array  # Pillow's True is 255
    return Stored(array, "YXC"[: array.ndim], is_colour=array.ndim == 3)


def _are_grey(colours: Array, layout: str | None) -> bool:
    return not np.ptp(colours.reshape(-1, len(layout or "RGB"))[:, :3], axis=1).any()


def _deep(picture: Any, request: FileToOpen) -> Stored:
    """Pillow would keep only the upper 8 of the 16 bits."""
    import imagecodecs

    request.admit((picture.height, picture.width, 4), 2)
    array = imagecodecs.png_decode(request.path.read_bytes())
    array = array[..., 0] if array.shape[2] == 2 else array[..., :3]
    return Stored(array, "YXC"[: array.ndim], is_colour=array.ndim == 3)
