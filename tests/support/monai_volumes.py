"""Volumes for MONAI whose three channels hold each voxel's own position in the world."""

import nibabel
import numpy as np
import torch
from monai.data import MetaTensor
from scipy.spatial.transform import Rotation

import augd
from augd.monai import Augmentd

SHAPE = (24, 20, 16)
AFFINE = np.eye(4)
AFFINE[:3, :3] = Rotation.from_euler("xz", [10, 20], degrees=True).as_matrix() * [-1, 1.5, 3]
AFFINE[:3, 3] = [150, 200, 300]


def positions(affine, shape):
    indices = np.moveaxis(np.indices(shape), 0, -1)
    return np.moveaxis(nibabel.affines.apply_affine(np.asarray(affine), indices), -1, 0)


def volume():
    label = torch.zeros((1, *SHAPE), dtype=torch.uint8)
    label[:, 6:12, 6:14, 5:11], label[:, 12:18, 6:14, 5:11] = 1, 2
    image = torch.tensor(positions(AFFINE, SHAPE), dtype=torch.float32)
    return {"image": MetaTensor(image, affine=AFFINE.copy()), "label": MetaTensor(label, affine=AFFINE.copy())}


def write_nifti(folder):
    paths = {key: str(folder / f"{key}.nii.gz") for key in ("image", "label")}
    for key, array in volume().items():
        nibabel.save(nibabel.Nifti1Image(np.moveaxis(array.numpy(), 0, -1), AFFINE), paths[key])
    return paths


def augmentd(*transforms, axes="CXYZ", num_samples=None, **options):
    return Augmentd(augd.Pipeline(transforms, axes=axes, **options), num_samples=num_samples)


def assert_affine_is_true(image, margin=0.0):
    """`margin` is the share of each axis, at both ends, that may hold fill."""
    inner = (slice(None), *(slice(round(n * margin), n - round(n * margin)) for n in image.shape[1:]))
    np.testing.assert_allclose(image.numpy()[inner], positions(image.affine, image.shape[1:])[inner], atol=0.01)
