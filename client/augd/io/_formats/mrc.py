"""MRC and CCP4 files from electron microscopy, through mrcfile."""

import mrcfile  # type: ignore[import-untyped]
import numpy as np

from .stored import UNKNOWN, FileToOpen, Stored, complaints

_IMOD = 1146047817
_STACKS = {".mrcs", ".st", ".ali"}


def read(request: FileToOpen) -> Stored:
    # Many programs write headers with small faults, so they are let through as long as the voxels can be read.
    with complaints(RuntimeWarning) as doubts:
        with mrcfile.open(request.path, permissive=True, header_only=True) as file:
            header, is_compressed = file.header, type(file) is not mrcfile.mrcfile.MrcFile
            shape, dtype = mrcfile.utils.data_shape_from_header(header), mrcfile.utils.data_dtype_from_header(header)
        if is_compressed:
            request.admit(shape, dtype.itemsize)
        opened = (mrcfile.open if is_compressed else mrcfile.mmap)(request.path, permissive=True)
        array = request.open_files.enter_context(opened).data
    if array is None:
        raise ValueError(doubts[-1] if doubts else "it holds no voxels")
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, 152)
    if array.dtype == np.int8 and stamp == _IMOD and not flags & 1:  # IMOD's bytes are unsigned unless it says so
        array = array.view(np.uint8)
    for doubt in doubts:
        if "larger than expected" in doubt:
            request.doubt(f"may be misread, as mrcfile says: {doubt}", "", "correct the shape in its header")
        else:
            request.notes.append(f"may be misread, as mrcfile says: {doubt}")
    axes = names = "NZYX"[-array.ndim :]
    if array.ndim == 3 and _STACKS & {suffix.lower() for suffix in request.path.suffixes}:
        axes = names = "NYX"
    elif array.ndim == 3 and header.ispg == 0 and request.is_preview:
        request.notes.append(
            "is read as a volume, though its header calls it a stack of images: for those, add --axes NYX"
        )
    elif array.ndim == 3 and header.ispg == 0:  # which many programs write of a tomogram too
        names = UNKNOWN + "YX"
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.divide(header.cella.item(), [header.mx, header.my, header.mz]).tolist()
    # The cell's axes may be stored in another order than sections, rows and columns.
    order = [int(header.mapc), int(header.mapr), int(header.maps)]
    order = order if sorted(order) == [1, 2, 3] else [1, 2, 3]
    spacing = {axes.index(axis): sizes[n - 1] for axis, n in zip("XYZ", order) if axis in axes and sizes[n - 1] > 0}
    return Stored(array, names, spacing, "Å", upwards="ZY", reads_by_parts=True)
