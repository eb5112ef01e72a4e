"""Each other contender, as a function from a sample to an augmented one, or None where it does not take part."""

import importlib.util
import itertools
import math
import os

import numpy as np
import torch
from torch.nn import functional

from .workloads import AMOUNT, DEGREES, KNOTS, SCALES

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

RADIANS = math.radians(DEGREES)


def central(workload):
    start = (workload.size - workload.out) // 2
    return (..., *[slice(start, start + workload.out)] * workload.ndim)


def floor(workload):
    return lambda sample: {name: array[central(workload)] for name, array in sample.items()}


def fused_warp(image, label, out):
    """What an expert would write: the map on a coarse grid, `interpolate`, then `grid_sample`."""
    ndim, size = image.ndim - 1, image.shape[-1]
    matrix = torch.eye(ndim) / torch.empty(1).uniform_(*SCALES)
    for first, second in itertools.combinations(range(ndim), 2):
        angle, turn = float(torch.empty(1).uniform_(-RADIANS, RADIANS)), torch.eye(ndim)
        turn[first, first] = turn[second, second] = math.cos(angle)
        turn[first, second], turn[second, first] = -math.sin(angle), math.sin(angle)
        matrix = matrix @ turn
    knots = torch.linspace(-1, 1, KNOTS) * (out - 1) / (size - 1)
    coarse = torch.stack(torch.meshgrid(*[knots] * ndim, indexing="ij")[::-1], -1)
    coarse = (coarse + (2 * torch.rand_like(coarse) - 1) * 2 * AMOUNT / (size - 1)) @ matrix
    coarse = coarse.to(image.device).movedim(-1, 0)[None]
    grid = functional.interpolate(
        coarse, (out,) * ndim, mode="trilinear" if ndim == 3 else "bilinear", align_corners=True
    )
    grid = grid.movedim(1, -1)
    return {
        "image": functional.grid_sample(image[None], grid, align_corners=True)[0],
        "label": functional.grid_sample(label[None].float(), grid, "nearest", align_corners=True)[0].byte(),
    }


def fused_torch(workload):
    if workload.is_recipe:
        return None
    return lambda sample: fused_warp(torch.from_numpy(sample["image"]), torch.from_numpy(sample["label"]), workload.out)


def batchgeneratorsv2(workload):
    from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform

    options = {
        "patch_size": (workload.out,) * workload.ndim,
        "patch_center_dist_from_border": 0,
        "random_crop": False,
        "rotation": (-RADIANS, RADIANS),
        "p_synchronize_scaling_across_axes": 1,
    }
    if workload.is_recipe:
        transform = _nnunet_recipe(SpatialTransform(p_rotation=0.2, p_scaling=0.2, scaling=(0.7, 1.4), **options))
    else:
        field = {"elastic_deform_scale": 1 / (2 * KNOTS), "elastic_deform_magnitude": AMOUNT}
        transform = SpatialTransform(
            p_elastic_deform=1, p_rotation=1, p_scaling=1, scaling=SCALES, mode_seg="nearest", **field, **options
        )

    def augment(sample):
        result = transform(image=torch.from_numpy(sample["image"]), segmentation=torch.from_numpy(sample["label"]))
        return {"image": result["image"], "label": result["segmentation"]}

    return augment


def _nnunet_recipe(spatial):
    from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
    from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
    from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
    from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
    from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
    from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
    from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
    from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
    from batchgeneratorsv2.transforms.utils.random import RandomTransform

    mild, gamma = BGContrast((0.75, 1.25)), BGContrast((0.7, 1.5))
    by_chance = [
        (GaussianNoiseTransform((0, 0.1), 1, True), 0.1),
        (GaussianBlurTransform((0.5, 1), p_per_channel=0.5, benchmark=True), 0.2),
        (MultiplicativeBrightnessTransform(mild, False), 0.15),
        (ContrastTransform(mild, True, False), 0.15),
        (SimulateLowResolutionTransform((0.5, 1), False, True, None, p_per_channel=0.5), 0.25),
        (GammaTransform(gamma, 1, False, 1, 1), 0.1),
        (GammaTransform(gamma, 0, False, 1, 1), 0.3),
    ]
    return ComposeTransforms([spatial, *itertools.starmap(RandomTransform, by_chance), MirrorTransform((0, 1, 2))])


def monai(workload):
    from monai import transforms

    if workload.is_recipe:
        return None
    ndim = workload.ndim
    options = {
        "keys": ["image", "label"],
        "prob": 1,
        "spatial_size": (workload.out,) * ndim,
        "rotate_range": (RADIANS,) * (3 if ndim == 3 else 1),
        "scale_range": (SCALES[1] - 1,) * ndim,
        "mode": ("bilinear", "nearest"),
        "padding_mode": "zeros",
    }
    if ndim == 3:
        transform = transforms.Rand3DElasticd(sigma_range=(5, 5), magnitude_range=(100, 100), **options)
    else:
        transform = transforms.Rand2DElasticd(spacing=workload.out / (KNOTS - 1), magnitude_range=(2, 2), **options)
    return lambda sample: {name: tensor.as_tensor() for name, tensor in transform(sample).items()}


def torchio(workload):
    import torchio as tio

    if workload.is_recipe or workload.ndim == 2:
        return None
    transform = tio.RandomAffineElasticDeformation(
        affine_kwargs={"scales": SCALES, "degrees": DEGREES, "isotropic": True, "default_pad_value": 0},
        elastic_kwargs={"num_control_points": KNOTS + 2, "max_displacement": AMOUNT},
    )

    def augment(sample):
        subject = tio.Subject(image=tio.ScalarImage(tensor=sample["image"]), label=tio.LabelMap(tensor=sample["label"]))
        result = transform(subject)
        return {name: result[name].data[central(workload)] for name in sample}

    return augment


def albumentations(workload):
    if workload.ndim == 3:
        return None
    import albumentations as alb
    import cv2

    cv2.setNumThreads(0)  # OpenCV's pool does not survive fork
    affine = alb.Affine(scale=SCALES, rotate=(-DEGREES, DEGREES), keep_ratio=True, p=1)
    transform = alb.Compose([affine, alb.GridDistortion(KNOTS - 1, AMOUNT * KNOTS / workload.size, p=1)])

    def augment(sample):
        result = transform(image=sample["image"][0], mask=sample["label"][0])
        return {"image": result["image"][None], "label": result["mask"][None]}

    return augment


def augmend(workload):
    import augmend as aug

    if workload.is_recipe:
        return None
    pipeline, axes = aug.Augmend(), tuple(range(workload.ndim))
    # It has no limit on the angle and turns in one plane, which favours it.
    pipeline.add([aug.Rotate(axis=axes[-2:], order=order, mode="constant") for order in (1, 0)])
    pipeline.add([aug.IsotropicScale(axis=axes, amount=SCALES, order=order) for order in (1, 0)])
    pipeline.add([aug.Elastic(axis=axes, grid=KNOTS, amount=AMOUNT, order=order) for order in (1, 0)])

    def augment(sample):
        results = pipeline([array[0] for array in sample.values()])
        return {name: np.array(result[None][central(workload)]) for name, result in zip(sample, results)}

    return augment


LIBRARIES = {
    "batchgeneratorsv2": batchgeneratorsv2,
    "albumentations": albumentations,
    "monai": monai,
    "torchio": torchio,
    "augmend": augmend,
}


def installed_libraries():
    return {name: build for name, build in LIBRARIES.items() if importlib.util.find_spec(name)}
