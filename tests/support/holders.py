"""Ways of holding an array's values."""

import nibabel
import numpy as np


class Lazy:
    """The least that a lazy array needs."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, index):
        return self.values[index]


def nifti_dataobj(stored, slope, intercept):
    image = nibabel.Nifti1Image(stored, np.eye(4), dtype=stored.dtype)
    image.header.set_slope_inter(slope, intercept)
    return nibabel.Nifti1Image.from_bytes(image.to_bytes()).dataobj
