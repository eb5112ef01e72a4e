"""NumPy's own files."""

import numpy as np

from .stored import UNKNOWN, FileToOpen, Stored


def read(request: FileToOpen) -> Stored:
    try:  # Mapping reads only the header, and refuses pickled objects.
        array = np.lib.format.open_memmap(request.path, mode="r")  # type: ignore[no-untyped-call,unused-ignore]
    except ValueError as error:
        if "Python objects" in str(error):
            raise request.no_image("it holds pickled Python objects") from None
        raise
    is_like_a_picture = array.ndim == 3 and array.shape[2] in (3, 4) and min(array.shape[:2]) > 4
    if is_like_a_picture and array.dtype == np.uint8 and request.is_preview:
        return Stored(array, "YXC", is_colour=True, reads_by_parts=True)
    return Stored(array, UNKNOWN * array.ndim, reads_by_parts=True)
