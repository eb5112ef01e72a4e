"""Preprocessed nnU-Net datasets, written by nnU-Net's own code, and trainers on them."""

import contextlib
import io
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import comp_blosc2_params, nnUNetDatasetBlosc2
from nnunetv2.utilities.label_handling.label_handling import LabelManager

NAME = "Dataset001_Balls"
CLASSES = {"background": 0, "shell": 1, "core": 2}
REGIONS = {"background": 0, "whole": [1, 2], "core": 2}


def make_case(shape, channels, seed, ignore=False):
    """Noise with a ball of two classes in it. One end is -1, as nnU-Net marks what lies outside a scan."""
    rng = np.random.default_rng(seed)
    grids = np.ogrid[tuple(map(slice, shape))]
    distance = sum(((grid / n - rng.uniform(0.3, 0.7)) ** 2).astype(np.float32) for grid, n in zip(grids, shape))
    label = (distance < 0.25**2).astype(np.int16) + (distance < 0.15**2)
    image = rng.standard_normal((channels, *shape), np.float32) + label
    label[..., : shape[-1] // 10] = -1
    if ignore:
        label[:, -shape[1] // 4 :] = 3
    return image, label[None]


class Preprocessed:
    """`cases` gives (image, label) pairs. A cascade's previous stage gives each its own label, moved a little."""

    def __init__(self, folder, patch, cases, labels=CLASSES, masked=None, cascade=False, batch=2, levels=3):
        self.folder, self.previous = Path(folder), {} if cascade else None
        order = [1, 2] if "whole" in labels else None
        manager = LabelManager(labels, order)
        wanted = list(manager.foreground_regions if manager.has_regions else manager.foreground_labels)
        wanted += [[-1, *manager.all_labels]] if manager.has_ignore_label else []
        stored = self.folder / "preprocessed" / NAME / "cases"
        stored.mkdir(parents=True)
        for number, (image, label) in enumerate(cases):
            properties = {"class_locations": DefaultPreprocessor._sample_foreground_locations(label, wanted)}
            layout = [comp_blosc2_params(each.shape, patch, each.itemsize)[::-1] for each in (image, label)]
            nnUNetDatasetBlosc2.save_case(image, label, properties, str(stored / f"c{number}"), *layout[0], *layout[1])
            if cascade:
                self.previous[f"c{number}"] = np.roll(label[0].clip(0, 2), 2, -1).astype(np.uint8)
        # Thin patches are not halved in depth at first.
        halving = [2 if length * 3 >= max(patch) else 1 for length in patch]
        strides = [[1] * len(patch), halving, *[[2] * len(patch)] * (levels - 1)]
        configuration = {
            "data_identifier": "cases",
            "batch_size": batch,
            "patch_size": list(patch),
            "use_mask_for_norm": masked or [False] * len(image),
            "architecture": {"arch_kwargs": {"strides": strides}},
            **({"previous_stage": "coarse"} if cascade else {}),
        }
        self.plans = {"dataset_name": NAME, "plans_name": "plans", "configurations": {"fine": configuration}}
        self.description = {"labels": labels, "regions_class_order": order}

    def trainer(self, kind, **settings):
        """One that is ready to make loaders, with no network."""
        plans = json.loads(json.dumps(self.plans)) | {"continue_training": False}
        folders = {f"nnUNet_{name}": str(self.folder / name) for name in ("preprocessed", "results")}
        with mock.patch.dict(os.environ, folders), contextlib.redirect_stdout(io.StringIO()):
            trainer = kind(plans, "fine", "all", self.description, torch.device("cpu"))
        trainer._set_batch_size_and_oversample()
        vars(trainer).update(settings)
        if self.previous:
            Path(trainer.folder_with_segs_from_previous_stage).mkdir(parents=True, exist_ok=True)
            for name, label in self.previous.items():
                if not (file := Path(trainer.folder_with_segs_from_previous_stage, name)).with_suffix(".b2nd").exists():
                    nnUNetDatasetBlosc2.save_seg(label, str(file))
        return trainer

    def feeds(self, kind, workers=0, **settings):
        """The trainer's own sources of training and validation batches."""
        with mock.patch.dict(os.environ, nnUNet_n_proc_DA=str(workers)), contextlib.redirect_stdout(io.StringIO()):
            return self.trainer(kind, **settings).get_dataloaders()

    def loader(self, kind, **settings):
        return self.feeds(kind, **settings)[0].data_loader
