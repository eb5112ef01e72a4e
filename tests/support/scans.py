"""Files as scanners and microscopes write them."""

import itertools
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import SimpleITK

VOLUME = np.arange(5 * 6 * 7, dtype=np.int16).reshape(5, 6, 7)  # Z, Y, X
SPACING = (3, 1, 0.5)
RAS = nib.affines.from_matvec(np.diag(SPACING[::-1]), [10, -20, 30])
ORIENTATIONS = [
    "".join(codes) for pairs in itertools.permutations(["RL", "AP", "SI"]) for codes in itertools.product(*pairs)
]


def nifti(volume=VOLUME, codes="RAS", affine=RAS):
    """`volume` is ZYX or CZYX in RAS, and the image holds it in the orientation `codes`."""
    turn = nib.orientations.axcodes2ornt
    return nib.Nifti1Image(volume.T, affine).as_reoriented(nib.orientations.ornt_transform(turn("RAS"), turn(codes)))


def save(path, volume=VOLUME, codes="RAS", affine=RAS):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nib.save(nifti(volume, codes, affine), path)
    return str(path)


def assert_overlays(path, original):
    """In nibabel and in ITK, which may go by different forms."""
    ours, theirs = nib.load(path), nib.load(original)
    assert ours.shape[:3] == theirs.shape[:3]
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-5)
    ours, theirs = (SimpleITK.ReadImage(str(each)) for each in (path, original))
    for name in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(ours, name)(), getattr(theirs, name)(), atol=1e-5)


def save_with_grey_palette(greys, path):
    """The palette runs backwards, so that no index is its own grey."""
    picture = PIL.Image.fromarray(255 - greys)
    picture.putpalette(np.arange(256, dtype=np.uint8)[::-1].repeat(3).tobytes())
    picture.save(path)
