"""Runs a user's model on patches, and on their mirror images."""

import contextlib
import functools
import inspect
import itertools
import threading
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from augd_protocol.errors import InvalidInput

from .._for_adapters import AnyArray, copy_into
from ._patches import Index, Patches

_DEEPEST, _MOST_HELD = 4, 256


@contextlib.contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Each module that runs is in eval mode, even inside a function, and gets its own mode back."""
    modes: dict[torch.nn.Module, bool] = {}
    thread = threading.get_ident()

    def evaluate(module: torch.nn.Module, *_: Any) -> None:
        if not torch.compiler.is_compiling() and module not in modes and threading.get_ident() == thread:
            for each in module.modules():
                if hasattr(each, "training"):  # a frozen script has no mode
                    modes.setdefault(each, each.training)
            with contextlib.suppress(NotImplementedError):  # an exported program has no modes
                module.eval()

    with contextlib.ExitStack() as hooks, torch.no_grad():
        try:
            for module in _modules_of(model, _DEEPEST):  # the hook does not reach into compiled code
                evaluate(module)
            if not _is_module(model):
                hooks.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", ".*global hooks on modules")  # that it runs twice, which is harmless
                hooks.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(evaluate))
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode


def _modules_of(model: Any, depth: int = 1) -> list[torch.nn.Module]:
    """Itself, or those that it holds or names within that many steps. The nearest come first."""
    model = _unwrapped(model)
    found, level = {id(model): model}, [model]
    for _ in range(depth):
        held: list[Any] = []
        for holder in level:
            with contextlib.suppress(Exception):  # it may be anything, such as a dead proxy
                held += itertools.islice(_held_by(holder), _MOST_HELD)
        level = [found.setdefault(id(each), each) for each in map(_unwrapped, held) if id(each) not in found]
    return list(filter(_is_module, found.values()))


def _is_module(value: Any) -> bool:
    """`isinstance` would believe a proxy."""
    return issubclass(type(value), torch.nn.Module)


def _unwrapped(value: Any) -> Any:
    """The module behind a proxy, and anything else as it is."""
    with contextlib.suppress(Exception):  # such as a dead proxy
        if not _is_module(value) and isinstance(value, torch.nn.Module):
            return next(value.modules())
    return value


def _held_by(holder: Any) -> Iterator[Any]:
    if isinstance(holder, functools.partial):
        yield from (*_held_by(holder.func), holder.func, *holder.args, *holder.keywords.values())
    elif inspect.ismethod(holder):
        yield from (holder.__self__, holder.__func__)
    elif inspect.isfunction(holder) and hasattr(holder, "__wrapped__"):
        yield from (*_held_by(holder.__wrapped__), holder.__wrapped__)
    if inspect.isfunction(holder):
        for cell in holder.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                yield cell.cell_contents
        yield from map(holder.__globals__.get, holder.__code__.co_names)
    elif isinstance(holder, dict | list | tuple):
        yield from holder.values() if isinstance(holder, dict) else holder
    elif not isinstance(holder, torch.nn.Module | type | types.ModuleType):
        yield from getattr(holder, "__dict__", {}).values()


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
        weights = [each for module in _modules_of(model) for each in (*module.parameters(), *module.buffers())]
        is_module = any(isinstance(each, torch.nn.Module) for each in (model, getattr(model, "__self__", None)))
        # A function over modules on several devices must move its input itself.
        has_a_device = weights and (is_module or len({each.device for each in weights}) == 1)
        self._device = weights[0].device if has_a_device else device or torch.device("cpu")
        floats = [each.dtype for each in weights if each.is_floating_point() and is_module]
        self._dtype = floats[0] if floats else torch.float32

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
        batch = np.empty((len(indices), len(self._image), *self._patches.size), np.float32)
        for patch, index in zip(batch, indices):
            copy_into(patch, self._patches.box_of(index).part_of(self._image))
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
