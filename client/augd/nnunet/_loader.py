"""nnU-Net's loader, with the order reversed: it draws a patch's augmentation first, and then reads."""

import sys
from typing import Any

import numpy as np
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader

import augd

from .._for_adapters import read_sample, run, task
from ..torch._batch import Batch
from ._batch import Patch, sends_to_trainer
from ._lazy_box import LazyBox
from ._targets import Finishing


class AugdDataLoader(nnUNetDataLoader):  # type: ignore[misc]
    """Cases and places are chosen by the inherited methods. `transforms` is an augd pipeline."""

    def __init__(self, dataset: Any, *, finishing: Finishing, **options: Any) -> None:
        super().__init__(dataset, **options)
        self._dataset, self._finishing = dataset, finishing

    def generate_train_batch(self) -> Any:
        cases = self.get_indices()
        placed = [self._place(case, self.get_do_oversample(index)) for index, case in enumerate(cases)]
        # From NumPy's global generator, so that whatever seeds nnU-Net's loader seeds these draws too.
        keys = np.random.randint(2**63, size=len(cases), dtype=np.int64).tolist()

        batch, finishing = Batch(len(cases), sends_to_trainer(sys._getframe().f_back)), self._finishing
        final = ([] if finishing.other_steps else ["image"]) + (["label"] if finishing.keeps_label else [])
        pipeline, size = self.transforms, tuple(map(int, self.final_patch_size[self.patch_size_was_2d :]))
        tasks = [
            task(pipeline, read_sample(pipeline, arrays), key, first=crop, allocator=Patch(batch.row(row), final, size))
            for row, ((crop, arrays), key) in enumerate(zip(placed, keys))
        ]
        patches = run(tasks)
        batch.settle()
        images, targets = zip(*(finishing(patch["image"], _label_of(patch)) for patch in patches))
        data = batch.stack([image.astype(np.float32, copy=False) for image in images])
        target = list(map(batch.stack, zip(*targets))) if isinstance(targets[0], list) else batch.stack(targets)
        return {"data": data, "target": target, "keys": cases}

    def _place(self, case: str, on_foreground: bool) -> tuple["augd.Crop", dict[str, LazyBox]]:
        """The region that nnU-Net would read and pad: its part inside the case, and the crop that pads that."""
        image, label, previous, properties = self._dataset.load_case(case)
        shape = image.shape[1:]
        starts, stops = (
            list(map(int, end)) for end in self.get_bbox(shape, on_foreground, properties["class_locations"])
        )
        box: list[range | int] = [range(max(start, 0), min(stop, n)) for start, stop, n in zip(starts, stops, shape)]
        if self.patch_size_was_2d:
            box[0] = starts.pop(0)
        sample = {"image": LazyBox(image, box, np.float32), "label": LazyBox(label, box, np.int16)}
        if previous is not None:
            sample["previous"] = LazyBox(previous, box, np.int16)
        size = tuple(map(int, self.patch_size[self.patch_size_was_2d :]))
        return augd.Crop(tuple(min(start, 0) for start in starts), size), sample


def _label_of(patch: dict[str, Any]) -> Any:
    """In a cascade, the previous stage's prediction is its last channel."""
    return np.concatenate([patch["label"], patch["previous"][None]]) if "previous" in patch else patch["label"]
