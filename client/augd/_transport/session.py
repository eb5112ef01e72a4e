"""Gets one call's jobs to the server and back, through restarts and full queues."""

import collections
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from augd_protocol import codec, messages
from augd_protocol.errors import DeviceError, LimitExceeded, ServerUnavailable
from augd_protocol.layout import Layout, lay_out

from .._planning.work import Work
from . import discovery, pool
from .connection import Connection, Lost, TimedOut, error_in
from .deadline import Deadline
from .endpoint import Endpoint
from .region import Region
from .turns import Turns

# Small samples share a request up to these. Beyond them, it pays more to overlap copying with computing.
_REQUEST_BYTES = 8 * 2**20
_REQUEST_JOBS = 256

seconds: dict[str, float] = collections.defaultdict(float)  # this process's time by phase, for the benchmarks


@dataclass(eq=False)
class _Request:
    works: list[Work]
    layout: Layout
    deadline: Deadline | None = None
    id: int = 0
    region: Region | None = None
    alone: bool = False  # a server died with this in flight
    started: bool = False
    crashes: int = 0

    @classmethod
    def of(cls, works: list[Work]) -> "_Request":
        return cls(works, lay_out([work.job for work in works]))


class Session:
    """Keeps two requests in flight, each in its own slot of shared memory, so that our copies overlap the device."""

    def __init__(self, server: str | None, timeout: float) -> None:
        self._named = server
        self._server: str | None = None
        self._timeout = timeout
        self._turns: Turns | None = None
        self._connection: Connection | None = None
        self._waiting: collections.deque[_Request] = collections.deque()
        self._in_flight: dict[int, _Request] = {}  # by slot

    def run(self, works: Iterable[Work]) -> None:
        try:
            began = time.monotonic()
            for group in _grouped(works):
                seconds["plan"] += time.monotonic() - began
                self._waiting.append(_Request.of(group))
                while self._waiting:
                    self._advance()
                began = time.monotonic()
            while self._waiting or self._in_flight:
                self._advance()
        finally:
            if self._connection is not None and not self._in_flight:
                pool.give_back(self._server, self._connection)
            elif self._connection is not None:
                self._connection.close()
            if self._turns is not None:
                self._turns.end(self)

    def _advance(self) -> None:
        """Sends one request or takes one reply."""
        try:
            if self._waiting and len(self._in_flight) < messages.REGION_SLOTS:
                slot = min(set(range(messages.REGION_SLOTS)) - self._in_flight.keys())
                self._in_flight[slot] = self._waiting.popleft()
                self._send(slot)
            else:
                self._take_reply()
        except Lost:
            self._start_again()
        except pool.NoAnswer as error:
            raise self._unavailable(error.endpoint) from None
        except TimedOut:
            assert self._connection is not None
            raise self._unavailable(self._connection.endpoint) from None

    def _send(self, slot: int, same_id: bool = False) -> None:
        request = self._in_flight[slot]
        if self._turns is None:
            self._server = discovery.chosen_server(self._named)
            self._turns = pool.turns()
            self._turns.take(self, self._timeout)
        deadline = request.deadline = request.deadline or Deadline(self._timeout)
        connection = self._connection = self._connection or pool.borrow(self._server, deadline)
        jobs, layout = [work.job for work in request.works], request.layout
        try:
            connection.limits.check_request(jobs, layout)
            if len(self._in_flight) == 1:
                connection.shrink_unused(slot, deadline)
            if late_bytes := sum([work.late_rows.header_bytes for work in request.works]):
                connection.limits.check("max_header", late_bytes, "the part of the request's header for Blur's weights")
                for work in request.works:
                    work.late_rows.write()
            region = request.region = connection.region(slot, layout.total_bytes, deadline)
            request.id = request.id if same_id else connection.new_id()
            header = codec.encode(messages.Submit(request.id, jobs, region.token if region else None, request.alone))
            connection.limits.check("max_header", len(header), "the request's header")
            if region is None:
                connection.limits.check("max_queued", layout.total_bytes, "what the request would hold in the queue")
        except LimitExceeded as error:
            self._split_or_raise(slot, error)
            return
        began = time.monotonic()
        memory = region.memory if region else np.empty(layout.input_bytes, np.uint8)
        frames = [memory[start:stop] for start, stop in layout.inputs]
        for source, frame in zip((source for work in request.works for source in work.inputs), frames):
            source.write(frame)
        seconds["copy in"] += time.monotonic() - began
        connection.send(header, () if region else frames)

    def _take_reply(self) -> None:
        assert self._connection is not None
        oldest = next(iter(self._in_flight.values()))
        assert oldest.deadline is not None
        reply, frames = self._connection.receive(oldest.deadline)
        if isinstance(reply, messages.Failed) and reply.id == 0:
            raise error_in(reply)
        slot = next((slot for slot, request in self._in_flight.items() if request.id == reply.id), None)
        if slot is None:
            return
        request = self._in_flight[slot]
        if isinstance(reply, messages.Started):
            request.started = True
        elif isinstance(reply, messages.Resend):
            self._send(slot, same_id=True)
        elif isinstance(reply, messages.Failed):
            self._split_or_raise(slot, error_in(reply))
        elif isinstance(reply, messages.Done):
            del self._in_flight[slot]
            for phase, spent in reply.seconds.items():
                seconds[phase] += spent
            began = time.monotonic()
            if request.region is not None:
                frames = [request.region.memory[start:stop] for start, stop in request.layout.outputs]
            else:
                self._connection.explain_frames()
            codec.check_frames([frame.size for frame in frames], request.layout.outputs)
            remaining = iter(frames)
            for work in request.works:
                work.deliver([next(remaining) for array in work.job.arrays if array.role == "output"])
            seconds["copy out"] += time.monotonic() - began

    def _split_or_raise(self, slot: int, error: Exception) -> None:
        """A batch is never refused for a limit that each of its samples is within."""
        works = self._in_flight.pop(slot).works
        if not isinstance(error, LimitExceeded) or len(works) == 1:
            raise error
        half = len(works) // 2
        self._waiting.extendleft([_Request.of(works[half:]), _Request.of(works[:half])])

    def _start_again(self) -> None:
        """What was in flight goes again, marked to run alone: if the server dies under it then, it is the cause."""
        assert self._connection is not None
        endpoint = self._connection.endpoint
        self._connection.close()
        self._connection = None
        while self._in_flight:
            _, request = self._in_flight.popitem()
            request.crashes += request.started
            request.alone, request.started, request.region = True, False, None
            if request.crashes == 2:
                raise DeviceError(
                    "this request crashed the server twice while it ran alone, so it is not sent again. "
                    f"Run `augd doctor`, and look for the driver's message in the log of {endpoint.address}"
                )
            if request.deadline is None or not request.deadline.next_wait():
                raise self._unavailable(endpoint)
            self._waiting.appendleft(request)

    def _unavailable(self, endpoint: Endpoint) -> ServerUnavailable:
        return ServerUnavailable(
            f"no answer from {endpoint.address} within {self._timeout:g} s. {endpoint.advice}. "
            "If it is only busy, raise the pipeline's `timeout`"
        )


def _grouped(works: Iterable[Work]) -> Iterator[list[Work]]:
    group: list[Work] = []
    size = 0
    for work in works:
        group.append(work)
        size += sum(array.nbytes for array in work.job.arrays if array.role != "temporary")
        if size >= _REQUEST_BYTES or len(group) == _REQUEST_JOBS:
            yield group
            group, size = [], 0
    if group:
        yield group
