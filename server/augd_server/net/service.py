"""The event loop's work: admit, queue and answer. It waits for the device only on the smallest requests."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import zmq

from augd_protocol import RELEASE, codec, messages
from augd_protocol.errors import AugdError
from augd_protocol.layout import lay_out
from augd_protocol.limits import Limits

from ..device.interface import Bytes
from ..execution.attempt import Attempt
from ..execution.dispatcher import Devices, Dispatcher
from ..execution.placement import Payload
from ..execution.request import Request
from ..kernels import operations
from ..system import MOST_MAPPINGS
from .activity import Activity
from .admission import Admission, Ticket
from .owners import Owners
from .peers import Peer, Peers, Unread
from .sharing import SharedMemory

log = logging.getLogger(__name__)

_FEATURES = frozenset([messages.PLACES] if MOST_MAPPINGS else [])
_MESSAGES_AT_A_TIME = 16
# As plain numbers: arithmetic on pyzmq's enums takes longer than the calls.
_EVENTS, _POLLIN, _SNDMORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.SNDMORE)
_IDLE_BEFORE_FREEING = 120.0


class Service:
    def __init__(
        self,
        router: "zmq.Socket[bytes]",
        devices: Devices,
        limits: Limits,
        owners: Owners | None,
        stop: Callable[[], None],
    ) -> None:
        self.addresses: list[str] = []
        self._router = router
        self._limits = limits
        self._owners = owners
        self._loop = asyncio.get_running_loop()
        self._peers = Peers(router, limits)
        self.shared = SharedMemory(limits, stop, self._peers.close_unplaced)
        self._admission = Admission(limits.max_queued)
        self._activity = Activity()
        self._tickets: dict[Request, Ticket] = {}
        self._last_busy = time.monotonic()
        self._draining = False
        self.dispatcher = Dispatcher(devices, limits, self._announce, self._answer, after=self._receive)
        self._loop.add_reader(int(router.get(zmq.FD)), self._receive)
        self._loop.add_reader(int(self._peers.monitor.get(zmq.FD)), self._peers.follow_monitor)
        self._loop.call_soon(self._tick)

    async def drain(self) -> None:
        """Finishes accepted work. Later requests go unanswered, and their clients send them to the next server."""
        self._draining = True
        while self._tickets:
            await asyncio.sleep(0.01)

    def close(self) -> None:
        """Call before the sockets close: the loop aborts on a descriptor that is closed under it."""
        self._draining = True  # a start that failed has not drained, and its first tick is still to come
        self._loop.remove_reader(int(self._router.get(zmq.FD)))
        self._loop.remove_reader(int(self._peers.monitor.get(zmq.FD)))
        self._router.disable_monitor()
        self._peers.monitor.close()

    def status(self) -> dict[str, Any]:
        backend, card = self.dispatcher.serving, self.dispatcher.card
        info, pool = backend.info, backend.pool
        return {
            "pid": os.getpid(),
            "version": RELEASE,
            "protocol": messages.VERSION,
            "addresses": self.addresses,
            "private": self._owners is not None,
            "device": info.name,
            "device_index": info.index,
            "device_kind": info.kind,
            "platform": info.platform,
            "profile": backend.profile.name,
            "cpu_threads": backend.cpu_threads,
            "gpu_failure": card.failure if card else None,
            "fallbacks": self.dispatcher.fallbacks,
            "clients": len(self._peers),
            "queue": {
                "requests": len(self._tickets),
                "bytes": self._admission.queued_bytes,
                "waiting": self._admission.parked,
            },
            "memory": {
                "held": backend.held,
                "in_use": pool.in_use,
                "limit": pool.cap,
                "allocations": pool.created,
                "kept": pool.kept_bytes,
                "shared": self.shared.mapped_bytes,
            },
            "limits": msgspec.to_builtins(self._limits),
            **self._activity.summary(),
        }

    def _receive(self) -> None:
        # The descriptor signals edges, so reading must go on until the socket is empty. It goes on in a later
        # callback, or a flood of requests would keep replies and signals waiting.
        router = self._router
        for _ in range(_MESSAGES_AT_A_TIME):
            if router.closed or not int(router.get(_EVENTS)) & _POLLIN:
                return
            identity = router.recv()
            header = last = router.recv(copy=False)
            frames = []
            while last.more:
                frames.append(last := router.recv(copy=False))
            try:
                self._handle(identity, header, frames)
            except AugdError as error:
                self._refuse(identity, codec.request_id(header.buffer), error)
            except Exception as error:
                self._report_bug(identity, codec.request_id(header.buffer), error)
        self._loop.call_soon(self._receive)

    def _handle(self, identity: bytes, header: zmq.Frame, frames: list[zmq.Frame]) -> None:
        message = codec.decode_request(header.buffer, self._limits, operations.SIGNATURES)
        if isinstance(message, messages.Submit):
            if not self._draining:
                self._accept(self._peers.find(identity), message, len(header), frames)
        elif isinstance(message, messages.Hello):
            features = _FEATURES | {messages.IDENTIFYING} if self._peers.greet(identity, header) else _FEATURES
            if self._owners is not None and message.owner is not None:
                self._owners.add(message.owner)
            self._send(identity, messages.Welcome(message.id, message.version, self._limits, features, RELEASE))
        else:
            self._send(identity, messages.Report(message.id, self.status()))

    def _accept(self, peer: Peer, message: messages.Submit, header_size: int, frames: list[zmq.Frame]) -> None:
        peer.check_room(self._admission.parked_by(peer))
        layout = lay_out(message.jobs)
        self._limits.check_request(message.jobs, layout)
        payload: Payload
        if message.region is None:
            codec.check_fits_in_frames(layout)
            codec.check_frames([len(frame) for frame in frames], layout.inputs)
            payload, size = (
                [np.frombuffer(frame.buffer, np.uint8) for frame in frames],
                header_size + layout.total_bytes,
            )
        else:
            if frames:
                codec.check_frames([len(frame) for frame in frames], [])
            payload, size = self.shared.region(message.region, layout.total_bytes), header_size
        shared = {}
        if layout.placed_input_bytes or layout.placed_output_bytes:
            handles = {array.place.handle for job in message.jobs for array in job.arrays if array.place is not None}
            shared = {handle: found for handle in handles if (found := self.shared.held_by(peer.identity, handle))}
            if len(shared) < len(handles):
                self._send(peer.identity, messages.Missing(message.id, sorted(handles - shared.keys())))
                return
        self._limits.check("max_queued", size, "what the request would hold in the queue")
        request = Request(peer, message, layout, payload, shared)
        attempt, ticket = self.dispatcher.prepare(request), Ticket(peer, message.id, size)
        if self._admission.admit(ticket):
            self._tickets[request] = ticket
            peer.requests.add(request)
            self.dispatcher.submit(attempt)

    def _announce(self, attempt: Attempt) -> None:
        peer, request_id, _ = self._tickets[attempt.request]
        self._send(peer.identity, messages.Started(request_id))

    def _answer(self, attempt: Attempt) -> None:
        peer, request_id, size = self._tickets.pop(attempt.request)
        peer.requests.remove(attempt.request)
        self._admission.release(size)
        self._last_busy = time.monotonic()
        if peer.open and attempt.error is not None:
            self._refuse(peer.identity, request_id, attempt.error)
        elif peer.open:
            try:
                self._send_result(peer, attempt)
            except Exception as error:
                self._report_bug(peer.identity, request_id, error)
        self._invite()

    def _send_result(self, peer: Peer, attempt: Attempt) -> None:
        request, untold = attempt.request, self.dispatcher.warnings
        waited = time.perf_counter() - request.accepted_at - sum(attempt.seconds.values())
        seconds = {"queue": waited, **attempt.seconds}
        self._activity.record(len(request.message.jobs), seconds)
        # Nobody reads a private server's log, so the next client to be answered is told too.
        done = messages.Done(request.message.id, seconds, untold.pop(0) if untold else None)
        if tracker := self._send(peer.identity, done, attempt.frames):
            peer.unread.append(Unread(tracker, sum(frame.size for frame in attempt.frames)))

    def _invite(self) -> None:
        for ticket in self._admission.invitations():
            self._send(ticket.peer.identity, messages.Resend(ticket.request_id))

    def _tick(self) -> None:
        if self._draining:
            return
        self._peers.follow_monitor()
        self._invite()
        if time.monotonic() - self._last_busy > _IDLE_BEFORE_FREEING:
            self.dispatcher.free_idle_memory()
        self._loop.call_later(0.25, self._tick)
        self._receive()

    def _report_bug(self, identity: bytes, request_id: int, error: Exception) -> None:
        log.exception("could not handle a request")
        self._refuse(identity, request_id, AugdError(f"server bug: {error!r}"))

    def _refuse(self, identity: bytes, request_id: int, error: AugdError) -> None:
        self._activity.errors += 1
        # A client that loops on a bad request must not fill the disk.
        if self._activity.errors <= 100 or self._activity.errors % 1000 == 0:
            log.warning("error %d, %s: %r", self._activity.errors, type(error).__name__, str(error))
        self._send(identity, messages.Failed(request_id, type(error).__name__, str(error)))

    def _send(self, identity: bytes, reply: messages.Reply, frames: Sequence[Bytes] = ()) -> zmq.MessageTracker | None:
        """Never blocks: ROUTER drops what a peer is not there to take.

        A send can swallow the edge that announced a waiting request, so each callback that sends ends in `_receive`.
        """
        self._router.send(identity, _SNDMORE)
        if not frames:
            self._router.send(codec.encode(reply))
            return None
        parts = [zmq.Frame(frame.data, track=True, copy=False) for frame in frames]
        self._router.send_multipart([codec.encode(reply), *parts], copy=False)
        return zmq.MessageTracker(*parts)
