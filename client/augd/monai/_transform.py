"""The dictionary transform."""

import copy
import operator
import os
import uuid
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection
from monai.data.meta_obj import get_track_meta
from monai.data.meta_tensor import MetaTensor
from monai.transforms.inverse import InvertibleTransform
from monai.transforms.lazy.functional import apply_pending_transforms
from monai.transforms.transform import MapTransform, Randomizable
from monai.utils.enums import TraceKeys

from augd_protocol.errors import InvalidInput

from .. import Draw, Keep, Pipeline
from .._for_adapters import (
    TARGETS_BY_KEY,
    ArrayEntry,
    CoordinateEntry,
    digest,
    draw_of,
    facts_of,
    number_of_axes,
    process_place,
    rank_name,
    read_sample,
    run,
    task,
)
from . import _meta_tensors

# MONAI's own records, whose matrices are no images.
_BOOKKEEPING = ("_meta_dict", "_transforms")


class Augmentd(Randomizable, MapTransform, InvertibleTransform):
    """Runs a pipeline as a MONAI dictionary transform.

    It takes one sample at a time, with its channel-first arrays at the top level of the dictionary. They come back as
    MetaTensors, or as plain tensors under `set_track_meta(False)`. Pending lazy operations are carried out first.

    **Spacing.** Unless the pipeline has a `spacing`, it comes from the image's affine. Angles are then physical, and
    `Shift`, `Elastic` and `Blur` are in millimetres unless you pass `units="voxels"`. Entries whose affines disagree
    are refused.

    **Affines.** Each result's affine and `pixdim` are updated, so a saved patch overlays its scan. An affine cannot
    describe `Elastic` or `Deform`, and follows only the other transforms. Points and boxes are indices on the image's
    grid and have no affine. Old-style `image_meta_dict` entries are not updated.

    **Randomness.** Draws follow MONAI's random state. To repeat them, call `set_determinism` before you build the
    `Compose`, or call `set_random_state`; the pipeline's own `seed` is not enough. Workers, epochs and ranks all draw
    differently, with torch's DataLoader as with MONAI's. `CacheDataset` and `PersistentDataset` cache what comes before
    an `Augmentd`, and never its results, even if the pipeline has nothing random in it.

    Args:
        pipeline: The pipeline to run. Its `axes` are usually `"CXYZ"` for volumes and `"CXY"` for 2D images. Its
            `targets` say what each entry is, but `image`, `label`, `mask` and `seg` need not be declared.
        keys: The only entries to augment. With None, the pipeline sees every entry, and an array that has no target is
            an error.
        num_samples: With a number, each call returns a list of that many dictionaries, each from its own draw. MONAI's
            loader flattens them into the batch. Each has a `patch_index`, so `SaveImaged` writes a file for each.
        allow_missing_keys: Whether a sample may lack some of `keys`.

    Examples:
        >>> import torch
        >>> from monai.data import MetaTensor
        >>> scan = MetaTensor(torch.zeros(1, 8, 8, 4), affine=torch.diag(torch.tensor([1.0, 1.0, 3.0, 1.0])))
        >>> transform = augd.monai.Augmentd(augd.Pipeline([augd.Resample(2)], axes="CXYZ"))
        >>> image = transform({"image": scan})["image"]
        >>> tuple(image.shape), image.pixdim.tolist()
        ((1, 4, 4, 6), [2.0, 2.0, 2.0])
    """

    def __init__(
        self,
        pipeline: Pipeline,
        keys: KeysCollection | None = None,
        *,
        num_samples: int | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        if not isinstance(pipeline, Pipeline):
            raise InvalidInput(f"Augmentd's first argument must be an augd.Pipeline, not {type(pipeline).__name__}")
        if num_samples is not None and not (hasattr(num_samples, "__index__") and num_samples >= 1):
            raise InvalidInput(f"num_samples must be a whole number of 1 or more, or None, not {num_samples!r}")
        if isinstance(pipeline.targets, tuple) or (keys is None and not isinstance(pipeline.targets, Mapping | None)):
            raise InvalidInput("Augmentd works on dictionaries: give the pipeline targets={'image': augd.Image(), ...}")
        self._sees_all = keys is None
        if keys is None:
            targets = {**TARGETS_BY_KEY, **(pipeline.targets or {})}
            keys = [key for key, kind in targets.items() if not isinstance(kind, Keep)]
        MapTransform.__init__(self, keys, allow_missing_keys or self._sees_all)
        self.pipeline = pipeline
        self.num_samples = None if num_samples is None else operator.index(num_samples)
        self._seeded_in: int | None = None
        # MONAI knows a transform by its id(), which does not survive the way to a spawned worker.
        self._mark = uuid.uuid4().hex

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> "Augmentd":
        """Seeds the draws, as for any of MONAI's random transforms, and returns this transform.

        Args:
            seed: The seed of a new `RandomState`.
            state: A `RandomState` to use when `seed` is None.

        Examples:
            >>> transform = augd.monai.Augmentd(augd.Pipeline([augd.RandomCrop(2)], axes="CXY"))
            >>> sample = {"image": np.arange(100).reshape(1, 10, 10)}
            >>> first, second = (transform.set_random_state(7)(sample)["image"] for _ in range(2))
            >>> first.tolist() == second.tolist()
            True
        """
        super().set_random_state(seed, state)
        self._seeded_in = os.getpid()
        return self

    def randomize(self, data: Any = None) -> None:
        """Does nothing. MONAI requires this method, but each call makes its own draw, so that threads can share it.

        Args:
            data: Ignored.
        """

    def __call__(self, data: Mapping[Hashable, Any]) -> Any:
        """Augments one sample, and returns a new dictionary, or a list of `num_samples` of them.

        Args:
            data: The sample. It is not changed.
        """
        return self._augment(_settled(data))

    def _augment(self, data: dict[Hashable, Any]) -> Any:
        chosen = self._chosen(data)
        sample = read_sample(self.pipeline, chosen)
        entries = sample.named(())
        for entry in entries:
            if len(entry.path) != 1:
                raise InvalidInput(f"{entry.name} is nested: for Augmentd, put each array under a top-level key")
        spacing = sample.geometry.spacing if sample.geometry and self.pipeline.spacing is None else None
        keys = [self._next_key() for _ in range(self.num_samples or 1)]
        outputs: list[dict[Hashable, Any]] = []
        tasks = [task(self.pipeline, sample, key, spacing=spacing) for key in keys]
        for draw, result in zip(map(draw_of, tasks), run(tasks)):
            moved = {
                key: self._tracked(result[key], data.get(key, sample.value[key]), entry, draw)
                for entry in entries
                if (key := entry.path[0]) in result
            }
            output = {key: value for key, value in data.items() if key in result or key not in chosen} | result
            if self.num_samples is not None:  # later transforms may change one patch's entries in place
                output = {key: None if key in moved else copy.deepcopy(value) for key, value in output.items()}
                for patch in moved.values():
                    if isinstance(patch, MetaTensor):
                        _meta_tensors.number_patch(patch, len(outputs), self.num_samples)
            outputs.append(output | moved)
        return outputs[0] if self.num_samples is None else outputs

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Undoes the spatial transforms, `Elastic` included, and returns the entries on their original grid.

        `Invertd`, `Compose.inverse` and `TestTimeAugmentation` call this, and it works on samples from DataLoader
        workers too. Intensity transforms are not undone. An entry may be on any device, and comes back on the same.

        `Invertd` treats a prediction like the entry that its `orig_keys` names. For an `Image`, it uses that image's
        interpolation, or nearest under MONAI's default of `nearest_interp=True`, and fills with 0 outside the patch.
        For a `Label`, it uses nearest and the label's `fill`, and swaps the ids in `swap` back. A prediction follows
        the `swap` under either, as ids or as a channel of scores for each id.

        Args:
            data: One sample, not a batch, whose entries are MetaTensors with the history that this transform, or a
                copy of it, gave them.

        Raises:
            InvalidInput: If an entry lacks that history or is not the size of the patch, if a later transform has not
                been undone, or if the pipeline ran a `Lambda`. `Compose` wraps this in a `RuntimeError`.

        Examples:
            >>> import torch
            >>> transform = augd.monai.Augmentd(augd.Pipeline([augd.Crop((0, 1), (1, 2))], axes="CXY"))
            >>> patch = transform({"image": torch.tensor([[[1, 2, 3, 4]]])})
            >>> patch["image"].tolist(), transform.inverse(patch)["image"].tolist()
            ([[[2, 3]]], [[[0, 2, 3, 0]]])
        """
        restored = _settled(data)
        for key in self.key_iterator(restored):
            if number_of_axes(restored[key]) >= 2 and not self._keeps(key):
                restored[key] = _meta_tensors.undo(restored[key], f"sample[{key!r}]", self._mark)
        return restored

    def _keeps(self, key: Hashable) -> bool:
        return isinstance(targets := self.pipeline.targets, Mapping) and isinstance(targets.get(key), Keep)

    def _chosen(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if self._sees_all:
            return {key: value for key, value in data.items() if key in self.keys or not _is_bookkeeping(key)}
        spacing = self.pipeline.spacing
        extra = [spacing] if isinstance(spacing, str) and spacing in data else []
        return {key: data[key] for key in [*self.key_iterator(data), *extra]}

    def _next_key(self) -> int:
        # Outside a Compose nothing seeds a transform, so NumPy's global state stands in: set_determinism seeds that.
        drawn = np.random.bytes(16) if self._seeded_in is None else self.R.bytes(16)
        # Only MONAI's loader reseeds its workers. With any other, each holds a copy of the same state.
        return digest("monai", drawn.hex(), rank_name(), () if self._seeded_in == os.getpid() else process_place())

    def _tracked(self, result: Any, source: Any, entry: ArrayEntry | CoordinateEntry, draw: Draw) -> torch.Tensor:
        tensor = torch.as_tensor(result)
        if not get_track_meta():
            return tensor.as_subclass(torch.Tensor)
        tracked, extra_info = _meta_tensors.follow(tensor, source, entry, draw)
        if self.tracing:
            shape = facts_of(draw).source.shape
            step = {TraceKeys.ORIG_SIZE: shape, TraceKeys.LAZY: False, TraceKeys.EXTRA_INFO: extra_info}
            tracked.push_applied_operation(self.get_transform_info() | step | {_meta_tensors.MARK: self._mark})
        return tracked


def _is_bookkeeping(key: Hashable) -> bool:
    return isinstance(key, str) and key.endswith(_BOOKKEEPING)


def _settled(data: Any) -> dict[Hashable, Any]:
    """A new dictionary, with lazy operations carried out. Compose has already done that; a direct call has not."""
    if not isinstance(data, Mapping):
        raise InvalidInput(f"Augmentd takes a dictionary such as {{'image': array}}, not a {type(data).__name__}")
    for key, value in data.items():
        if isinstance(value, MetaTensor) and value.is_batch:
            raise InvalidInput(f"sample[{key!r}] is a batch: split it with monai.data.decollate_batch first")
    return dict(apply_pending_transforms(dict(data), None))
