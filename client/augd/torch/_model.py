"""Runs a user's model on patches, and on their mirror images."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from augd_protocol.errors import InvalidInput

from .._for_adapters import AnyArray, copy_into
from ._patches import Index, Patches, within


@contextlib.contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Each of its modules gets its own mode back, since a user may have frozen some."""
    modes = [(module, module.training) for module in model.modules()] if isinstance(model, torch.nn.Module) else []
    try:
        if modes:
            model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


class PatchModel:
    """`image` is (C, Z, Y, X). `flips` counts axes from the end, and `pairs` of classes trade places in a mirror."""

    def __init__(
        self,
        model: Any,
        image: AnyArray,
        patches: Patches,
        ndim: int,
        flips: Sequence[int],
        pairs: Sequence[tuple[int, int]],
        is_mirrored: bool,
        device: torch.device | None,
    ) -> None:
        self._model, self._image, self._patches, self._ndim = model, image, patches, ndim
        self._flips = [each for count in range(len(flips) + 1) for each in itertools.combinations(flips, count)]
        self._partners = {own: other for pair in pairs for own, other in (pair, pair[::-1])}
        self._is_mirrored = is_mirrored
        owner = model if isinstance(model, torch.nn.Module) else getattr(model, "__self__", None)
        weights = [*owner.parameters(), *owner.buffers()] if isinstance(owner, torch.nn.Module) else []
        self._device = weights[0].device if weights else device or torch.device("cpu")
        self._dtype = next((each.dtype for each in weights if each.is_floating_point()), torch.float32)

    def __call__(self, indices: Sequence[Index]) -> torch.Tensor:
        """(N, C, Z, Y, X), as the input has them: left is left again."""
        batch, total = self._batch(indices), None
        for axes in self._flips:
            # The model may write to its input, and may reuse its output.
            scores = self._scores(batch.flip(axes) if len(self._flips) > 1 else batch)
            scores = scores.flip(axes) if len(self._flips) > 1 else scores
            if self._partners and len(axes) % 2 != self._is_mirrored:
                scores = scores[:, self._exchanged(scores.shape[1])]
            total = scores if total is None else total.add_(scores)
        assert total is not None
        total = total.div_(len(self._flips)) if len(self._flips) > 1 else total
        return total if self._ndim == 3 else total[:, :, None]

    def _batch(self, indices: Sequence[Index]) -> torch.Tensor:
        batch = np.zeros((len(indices), len(self._image), *self._patches.size), np.float32)
        for patch, index in zip(batch, indices):
            box = self._patches.box_of(index)
            inside = box.clipped(self._patches.grid)
            copy_into(patch[:, *within(inside, box)], inside.part_of(self._image))
        return torch.from_numpy(batch if self._ndim == 3 else batch[:, :, 0]).to(self._device, self._dtype)

    def _scores(self, batch: torch.Tensor) -> torch.Tensor:
        scores = self._model(batch)
        if isinstance(scores, Mapping):
            scores = scores.get("out", scores.get("logits", scores))
        elif isinstance(scores, list | tuple) and scores:  # deep supervision puts the finest first
            scores = scores[0]
        if not isinstance(scores, torch.Tensor):
            raise InvalidInput(
                f"the model returned a {type(scores).__name__}, and predict needs a tensor of scores: pass a function "
                "that calls the model and picks them out"
            )
        if (len(scores), *scores.shape[2:]) != (len(batch), *batch.shape[2:]):
            raise InvalidInput(
                f"the model turned a batch of shape {tuple(batch.shape)} into one of shape {tuple(scores.shape)}, and "
                "predict needs (batch, classes) and then the same grid: choose a `patch` whose size the model keeps"
            )
        return scores.as_subclass(torch.Tensor).float()

    def _exchanged(self, classes: int) -> list[int]:
        if not self._partners.keys() <= set(range(classes)):
            raise InvalidInput(
                f"the model has {classes} classes, so not every id in the pipeline's `swap` has one: give predict a "
                "pipeline whose label swaps the model's own classes"
            )
        return [self._partners.get(number, number) for number in range(classes)]
