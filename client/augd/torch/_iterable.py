"""The wrapper of iterable datasets."""

import collections
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import IterableDataset

from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._for_adapters import cached_property, draws_made, set_draws_made
from ._fetching import still_to_fetch
from ._forwarding import is_stateful
from ._read_ahead import apart_from_stream, read_group
from ._stream_kinds import match_class
from ._wrapper import Wrapper, is_missing

_MOST_SAMPLES = 32


class AugmentedIterable(Wrapper, IterableDataset[Any]):
    """Wraps an iterable dataset, and augments each of its samples, in order.

    Every sample gets a new draw. The wrapper stands in for the stream: its attributes are read and set through the
    wrapper, a DataPipe is sharded and shuffled as usual, and torchdata's `StatefulDataLoader` resumes it.

    It sends up to 32 samples or 8 MiB to the server at a time. A sample that waits for others is copied, so the stream
    may refill its arrays and containers. Objects of other classes are passed on as they are. A stream with a
    `state_dict` is never read past the batch that the loader is making.

    Args:
        dataset: Any iterable of samples. A sample that is None, or a container of nothing but None, is passed on
            unchanged.
        pipeline: The pipeline to apply.
        views: If given, each item is a list of this many independent draws of one sample. The limit is 1,024.
        overlap: The least part of each later view's voxels that lie in the first view, from 0 to 1. See
            [Overlapping views](../patches.md#overlapping-views).
        after: A function that takes each augmented sample or view, and returns the sample to pass on. It runs in the
            worker, and gets its own copy of the entries that pass through.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> stream = ({"image": np.ones((64, 64), np.float32)} for _ in range(8))
        >>> aug = augd.Pipeline([augd.RandomCrop(32), augd.Rotate()], axes="YX")
        >>> pairs = augd.torch.AugmentedIterable(stream, aug, views=2)
        >>> first, second = next(iter(DataLoader(pairs, batch_size=4)))
        >>> first["image"].shape, second["image"].shape
        (torch.Size([4, 32, 32]), torch.Size([4, 32, 32]))
    """

    def __init__(
        self,
        dataset: Iterable[Any],
        pipeline: Pipeline,
        *,
        views: int | None = None,
        overlap: float = 0,
        after: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(dataset, Iterable):
            raise InvalidInput(
                "AugmentedIterable needs a dataset with __iter__: use AugmentedDataset for a map-style one"
            )
        super().__init__(dataset, pipeline, views, overlap, after, keyed=False)
        match_class(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        match_class(self)

    def __bool__(self) -> bool:
        """Python would otherwise ask for the length, which many streams lack."""
        return operator.length_hint(self.dataset, 1) > 0

    def __iter__(self) -> Iterator[Any]:
        self._current_epoch()
        return _Pass(self, self._left_over if inspect.isgenerator(self.dataset) else collections.deque())

    @cached_property
    def _left_over(self) -> "collections.deque[Any]":
        """A generator goes on where its last pass was broken off, so what that read ahead comes first."""
        return collections.deque()


class _Pass:
    """One pass over a stream. Its state is that of the last sample delivered, whatever has been read since."""

    def __init__(self, wrapper: AugmentedIterable, waiting: "collections.deque[Any]") -> None:
        self._wrapper = wrapper
        self._stream: Any = iter(wrapper.dataset)
        self._knows_its_place = is_stateful(wrapper) or is_stateful(self._stream)
        # Another iterator may rewind for its next pass or may go on, so nothing can be read ahead for it.
        is_other_iterator = isinstance(wrapper.dataset, Iterator) and not inspect.isgenerator(wrapper.dataset)
        self._stops_with_batch = self._knows_its_place or is_other_iterator
        self._waiting = waiting
        self._ending: Exception | None = None  # to be raised once the samples before it are delivered
        self._group_size = 1
        self._delivered = 0
        self._draws_after_group = 0

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Any:
        if not self._waiting and self._ending is None:
            # Doubling, so that a slow stream's first samples come soon.
            self._group_size = min(2 * self._group_size, _MOST_SAMPLES)
            most = still_to_fetch(sys._getframe().f_back) if self._stops_with_batch else self._group_size
            samples, self._ending = read_group(self._stream, most)
            results = self._wrapper._augment(samples)
            if results:
                results[-1] = apart_from_stream(results[-1], samples[-1])
            self._waiting += results
            self._draws_after_group = self._draws_made()
        if not self._waiting:
            try:
                raise self._ending or StopIteration
            finally:
                self._ending = None
        self._delivered += 1
        return self._waiting.popleft()

    def state_dict(self) -> dict[str, Any]:
        draws = self._draws_made()
        if draws and draws == self._draws_after_group:  # the last ones went to samples that will be read again
            draws -= sum(not is_missing(item) for item in self._waiting) * (self._wrapper._views or 1)
        stream = self._stream.state_dict() if is_stateful(self._stream) else None
        return {"stream": stream, "delivered": self._delivered, "draws": draws}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["stream"] is not None:
            self._stream.load_state_dict(state["stream"])
        elif not self._knows_its_place:
            for _ in range(state["delivered"]):
                next(self._stream, None)
        self._delivered = state["delivered"]
        if (seed := self._wrapper.pipeline.seed) is not None:
            set_draws_made(seed, state["draws"])

    def _draws_made(self) -> int:
        seed = self._wrapper.pipeline.seed
        return 0 if seed is None else draws_made(seed)
