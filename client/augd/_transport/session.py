"""Gets one call's jobs to the server and back, through restarts and full queues."""

import collections
import logging
import time
from typing import Any, Self

from augd_protocol import messages
from augd_protocol.errors import DeviceError, LimitExceeded, ServerUnavailable

from . import discovery, pool
from .connection import Lost, ServerConnection, TimedOut, error_in
from .deadline import Deadline
from .endpoint import Endpoint
from .jobs import BoundJob, Bytes, Features
from .request import Request, State, seconds
from .turns import Turns

log = logging.getLogger("augd")

# Small samples share a request up to these. Beyond them, it pays more to overlap copying with computing.
_REQUEST_BYTES = 8 * 2**20
_REQUEST_JOBS = 256
_SLOTS = frozenset(range(messages.REGION_SLOTS))

Finished = list[tuple[Any, list[Bytes | None]]]


class Session:
    """Gathers jobs into requests, and keeps two in flight, each in its own slot of shared memory.

    It connects only once there is something to send. Leaving its `with` block gives up whatever is unanswered.
    """

    def __init__(self, server: str | None, timeout: float, features: Features) -> None:
        self._named = server
        self._server: str | None = None
        self._timeout = timeout
        self._features = features
        self._turns: Turns | None = None
        self._connection: ServerConnection | None = None
        self._jobs: list[BoundJob] = []  # gathered for the next request
        self._owners: list[Any] = []
        self._gathered_bytes = 0
        self._unsent: collections.deque[Request] = collections.deque()
        self._in_flight: dict[int, Request] = {}  # by slot
        self._lent_at: float | None = None  # when the caller was given output buffers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_loan()
        if self._connection is not None and not self._in_flight:
            pool.give_back(self._server, self._connection)
        elif self._connection is not None:
            self._connection.close()
        if self._turns is not None:
            self._turns.end(self)

    @property
    def must_wait(self) -> bool:
        """Whether a full request is ready, which `wait` must send before more jobs are submitted."""
        return bool(self._unsent)

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs or self._unsent or self._in_flight)

    def submit(self, job: BoundJob, owner: Any) -> None:
        """`owner` comes back from `wait`, beside the job's outputs."""
        self._end_loan()
        self._jobs.append(job)
        self._owners.append(owner)
        for array in job.plan.arrays:
            if array.role != "temporary":
                self._gathered_bytes += array.nbytes
        if self._gathered_bytes >= _REQUEST_BYTES or len(self._jobs) == _REQUEST_JOBS:
            self._close_request()

    def wait(self) -> Finished:
        """Sends one request if a slot is free, or else takes one reply. Gives the jobs that this finished.

        Their buffers are the session's, and valid only until it is next called.
        """
        self._end_loan()
        if self._jobs and not self._unsent:
            self._close_request()
        try:
            if not self._unsent or len(self._in_flight) == len(_SLOTS):
                return self._take_reply()
            slot = min(_SLOTS - self._in_flight.keys()) if self._in_flight else 0
            self._send(slot, self._unsent.popleft())
        except Lost:
            self._start_again()
        except TimedOut:
            assert self._connection is not None
            raise self._unavailable(self._connection.endpoint) from None
        return []

    def check_features(self) -> None:
        """Connects, unless this server had them all when it was last asked. Each request is checked as it is sent."""
        if not self._features.keys() <= pool.last_features(discovery.chosen_server(self._named)):
            self._take_turn()
            self._connect(Deadline(self._timeout))

    def _close_request(self) -> None:
        self._unsent.append(Request(self._jobs, self._owners))
        self._jobs, self._owners, self._gathered_bytes = [], [], 0

    def _take_turn(self) -> None:
        if self._turns is None:
            self._server = discovery.chosen_server(self._named)
            self._turns = pool.turns()
            self._turns.take(self, self._timeout)

    def _connect(self, deadline: Deadline) -> ServerConnection:
        if self._connection is None:
            try:
                self._connection = pool.borrow(self._server, deadline)
            except pool.NoAnswer as error:
                raise self._unavailable(error.endpoint) from None
            self._connection.require(self._features)
        return self._connection

    def _send(self, slot: int, request: Request, same_id: bool = False) -> None:
        self._take_turn()
        deadline = request.deadline = request.deadline or Deadline(self._timeout)
        connection = self._connect(deadline)
        self._in_flight[slot] = request
        if not same_id:
            request.id = connection.new_id()
        if len(self._in_flight) == 1:
            connection.shrink_unused(slot, deadline)
        try:
            header = request.prepare(connection, slot, deadline)
        except LimitExceeded as error:
            self._split_or_raise(slot, error)
        else:
            connection.send(header, request.write_inputs())

    def _take_reply(self) -> Finished:
        oldest = next(iter(self._in_flight.values()))
        assert self._connection is not None
        assert oldest.deadline is not None
        reply, frames = self._connection.receive(oldest.deadline)
        if isinstance(reply, messages.Failed) and reply.id == 0:
            raise error_in(reply)
        for slot, request in self._in_flight.items():
            if request.id == reply.id:
                return self._act_on(reply, frames, slot, request)
        return []

    def _act_on(self, reply: messages.AnyReply, frames: list[Bytes], slot: int, request: Request) -> Finished:
        assert self._connection is not None
        match reply:
            case messages.Done():
                del self._in_flight[slot]
                for phase, spent in reply.seconds.items():
                    seconds[phase] += spent
                if reply.warning:
                    log.warning("augd: %s", reply.warning)
                if frames:
                    self._connection.explain_frames()
                self._lent_at = time.perf_counter()
                return request.outputs(frames)
            case messages.Started():
                request.on_started()
            case messages.Resend():
                self._send(slot, request, same_id=True)
            case messages.Missing():
                self._connection.forget_handles(reply.handles)
                request.misses += 1
                self._send(slot, request)
            case messages.Failed():
                self._split_or_raise(slot, error_in(reply))
        return []

    def _end_loan(self) -> None:
        if self._lent_at is not None:
            seconds["copy out"] += time.perf_counter() - self._lent_at
            self._lent_at = None

    def _split_or_raise(self, slot: int, error: Exception) -> None:
        """A batch is never refused for a limit that each of its samples is within."""
        request = self._in_flight.pop(slot)
        if not isinstance(error, LimitExceeded) or len(request.jobs) == 1:
            raise error
        self._unsent.extendleft(reversed(request.halves()))

    def _start_again(self) -> None:
        """What was in flight goes to the next server, as far as its state and its time allow."""
        assert self._connection is not None
        endpoint = self._connection.endpoint
        self._connection.close()
        self._connection = None
        while self._in_flight:
            _, request = self._in_flight.popitem()
            request.on_lost()
            if request.state is State.CRASHED_TWICE:
                raise DeviceError(
                    "this request crashed the server twice while it ran alone, so it is not sent again. "
                    f"Run `augd doctor`, and look for the driver's message in the log of {endpoint.address}"
                )
            if request.deadline is None or not request.deadline.next_wait():
                raise self._unavailable(endpoint)
            self._unsent.appendleft(request)

    def _unavailable(self, endpoint: Endpoint) -> ServerUnavailable:
        return ServerUnavailable(
            f"no answer from {endpoint.address} within {self._timeout:g} s. {endpoint.advice}. "
            "If it is only busy, raise the pipeline's `timeout`"
        )
