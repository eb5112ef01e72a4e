"""Gets one call's requests to the server and back, through restarts and full queues."""

import collections
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, Self

import numpy as np
from msgspec.structs import replace

from augd_protocol import codec, messages, plan
from augd_protocol.errors import DeviceError, LimitExceeded, ServerUnavailable
from augd_protocol.layout import lay_out
from augd_protocol.limits import Limits

from .._environment import chosen_server
from . import pool
from .endpoint import Endpoint
from .memory import Bytes, InPlace, SharedFile
from .request import Deadline, Lost, Owner, PendingRequest, State, TimedOut, buffers_in, error_in

if TYPE_CHECKING:
    from .connection import ServerConnection

log = logging.getLogger("augd")

seconds: dict[str, float] = collections.defaultdict(float)  # this process's time by phase, for the benchmarks


class Session(Generic[Owner]):
    """Keeps two requests in flight, each in its own slot of shared memory.

    The caller adds requests to `unsent`. Each then goes through `admit`, `stage`, `send` and `receive`, and is put back
    if it must go again. Any of those may raise `Lost` or `TimedOut`, which the caller passes to `recover`.

    It connects only once there is something to send. Leaving its `with` block gives up whatever is unanswered.
    """

    def __init__(self, server: str | None, timeout: float) -> None:
        self.unsent: collections.deque[PendingRequest[Owner]] = collections.deque()
        self.in_flight: dict[int, PendingRequest[Owner]] = {}  # by slot, the oldest first
        self._named = server
        self._server: str | None = None
        self._timeout = timeout
        self._turns: pool.Turns | None = None
        self._connection: ServerConnection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection is not None and not self.in_flight:
            pool.give_back(self._server, self._connection)
        elif self._connection is not None:
            self._connection.close()
        if self._turns is not None:
            self._turns.end(self)

    def limits(self) -> Limits:
        self._take_turn()
        return self._connect(Deadline(self._timeout)).limits

    def admit(self) -> PendingRequest[Owner] | None:
        """The next request, once it has a slot and is known to be within the server's limits."""
        while self.unsent and len(self.in_flight) < messages.REGION_SLOTS:
            self._take_turn()
            request = self.unsent.popleft()
            request.deadline = request.deadline or Deadline(self._timeout)
            connection = self._connect(request.deadline)
            request.id, request.slot = connection.new_id(), int(0 in self.in_flight)
            self.in_flight[request.slot] = request
            if len(self.in_flight) == 1:
                connection.shrink_unused(request.slot, request.deadline)
            try:
                connection.limits.check_request(request.jobs, request.layout)
            except LimitExceeded as error:
                self._split_or_raise(request, error)
            else:
                return request
        return None

    def takes_places(self, request: PendingRequest[Owner]) -> bool:
        return self._open.takes_places and request.misses < 2

    def stage(self, request: PendingRequest[Owner], places: Sequence[Mapping[int, InPlace]]) -> Iterator[Bytes] | None:
        """Gives a buffer for each input with no place, to be filled before `send`, or None if the request was split.

        `places` is empty, or says for each job where the server can reach some of its arrays. The server may refuse.
        """
        connection, deadline = self._open, request.deadline
        assert deadline is not None
        jobs, layout = request.jobs, request.layout
        if any(places):
            jobs = self._placed(jobs, places, deadline)
            layout = lay_out(jobs)
        region = connection.region(request.slot, max(layout.total_bytes, 1), deadline)
        header = codec.encode(messages.Submit(request.id, jobs, region.token if region else None, request.was_lost))
        try:
            connection.limits.check("max_header", len(header), "the request's header")
            if region is None:
                codec.check_fits_in_frames(layout)
                connection.limits.check("max_queued", layout.total_bytes, "what the request would hold in the queue")
        except LimitExceeded as error:
            self._split_or_raise(request, error)
            return None
        memory = region.memory if region else np.empty(layout.input_bytes, np.uint8)
        request.placed_jobs, request.placed_layout, request.header = jobs, layout, header
        request.region, request.frames = (memory, []) if region else (None, list(buffers_in(memory, layout.inputs)))
        return buffers_in(memory, layout.inputs)

    def send(self, request: PendingRequest[Owner]) -> None:
        self._open.send(request.header, request.frames)

    def receive(self) -> tuple[PendingRequest[Owner], Iterator[Bytes]] | None:
        """Takes one reply. If that finishes a request, gives it with the buffers of its outputs.

        They are the session's, and valid only until it is next called.
        """
        oldest = next(iter(self.in_flight.values()))
        assert oldest.deadline is not None
        reply, frames = self._open.receive(oldest.deadline)
        if isinstance(reply, messages.Failed) and reply.id == 0:
            raise error_in(reply)
        for request in self.in_flight.values():
            if request.id == reply.id:
                break
        else:
            return None
        match reply:
            case messages.Done():
                del self.in_flight[request.slot]
                for phase, spent in reply.seconds.items():
                    seconds[phase] += spent
                if reply.warning:
                    log.warning("augd: %s", reply.warning)
                if frames:
                    self._open.explain_frames()
                return request, request.outputs(frames)
            case messages.Started():
                request.on_started()
            case messages.Resend():
                self.send(request)
            case messages.Missing():
                self._open.forget_handles(reply.handles)
                request.misses += 1
                self.unsent.appendleft(self.in_flight.pop(request.slot))
            case messages.Failed():
                self._split_or_raise(request, error_in(reply))
        return None

    def recover(self, mishap: Lost | TimedOut) -> None:
        """What was in flight goes to the next server, as far as its state and its time allow."""
        endpoint = self._open.endpoint
        if isinstance(mishap, TimedOut):
            raise self._unavailable(endpoint) from None
        self._open.close()
        self._connection = None
        while self.in_flight:
            _, request = self.in_flight.popitem()
            request.on_lost()
            if request.state is State.CRASHED_TWICE:
                raise DeviceError(
                    "this request crashed the server twice while it ran alone, so it is not sent again. "
                    f"Run `augd doctor`, and look for the driver's message in the log of {endpoint.address}"
                ) from None
            if request.deadline is None or not request.deadline.next_wait():
                raise self._unavailable(endpoint) from None
            self.unsent.appendleft(request)

    @property
    def _open(self) -> "ServerConnection":
        assert self._connection is not None
        return self._connection

    def _take_turn(self) -> None:
        if self._turns is None:
            self._server = chosen_server(self._named)
            self._turns = pool.turns()
            self._turns.take(self, self._timeout)

    def _connect(self, deadline: Deadline) -> "ServerConnection":
        if self._connection is None:
            try:
                self._connection = pool.borrow(self._server, deadline)
            except pool.NoAnswer as error:
                raise self._unavailable(error.endpoint) from None
        return self._connection

    def _placed(
        self, jobs: list[plan.Job], places: Sequence[Mapping[int, InPlace]], deadline: Deadline
    ) -> list[plan.Job]:
        placed, handles = [], dict[SharedFile, bytes | None]()
        for job, own in zip(jobs, places):
            arrays = job.arrays.copy()
            for index, at in own.items():
                if at.file not in handles:
                    handles[at.file] = self._open.handle_of(at.file, deadline)
                if handle := handles[at.file]:
                    arrays[index] = replace(arrays[index], place=plan.Place(handle, at.offset, at.strides, at.whole))
            placed.append(plan.Job(arrays, job.stages))
        return placed

    def _split_or_raise(self, request: PendingRequest[Owner], error: Exception) -> None:
        """A batch is never refused for a limit that each of its samples is within."""
        del self.in_flight[request.slot]
        if not isinstance(error, LimitExceeded) or len(request.jobs) == 1:
            raise error
        self.unsent.extendleft(reversed(request.halves()))

    def _unavailable(self, endpoint: Endpoint) -> ServerUnavailable:
        return ServerUnavailable(
            f"no answer from {endpoint.address} within {self._timeout:g} s. {endpoint.advice}. "
            "If it is only busy, raise the pipeline's `timeout`"
        )
