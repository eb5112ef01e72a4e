"""nnU-Net's loader, with the order reversed: it draws a patch's augmentation first, and then reads."""

from typing import Any

import numpy as np
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader

import augd

from .._for_adapters import read_sample, run, task
from ._batch import Batch, Rows
from ._lazy_box import LazyBox
from ._targets import Finishing


class AugdDataLoader(nnUNetDataLoader):  # type: ignore[misc]
    """Cases and places are chosen by the inherited methods. `transforms` is an augd pipeline."""

    def __init__(self, dataset: Any, *, finishing: Finishing, **options: Any) -> None:
        super().__init__(dataset, **options)
        self._dataset, self._finishing = dataset, finishing

    def generate_train_batch(self) -> dict[str, Any]:
        cases = self.get_indices()
        placed = [self._place(case, self.get_do_oversample(index)) for index, case in enumerate(cases)]
        # From NumPy's global generator, so that whatever seeds nnU-Net's loader seeds these draws too.
        keys = np.random.randint(2**63, size=len(cases), dtype=np.int64).tolist()

        batch, finishing = Batch(len(cases)), self._finishing
        tensors = ({} if finishing.other_steps else {"image": 0}) | ({"label": 1} if finishing.keeps_label else {})
        size = tuple(map(int, self.final_patch_size[self.patch_size_was_2d :]))
        pipeline, rows = self.transforms, [Rows(batch, index, tensors, size) for index in range(len(cases))]
        tasks = [
            task(pipeline, read_sample(pipeline, arrays), key, first=crop, allocator=row)
            for (crop, arrays), key, row in zip(placed, keys, rows)
        ]
        for index, patch in enumerate(run(tasks)):
            label = patch["label"]
            if "previous" in patch:
                label = np.concatenate([label, patch["previous"][None]])
            batch.put(index, *finishing(patch["image"], label))
        return batch.entries() | {"keys": cases}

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
