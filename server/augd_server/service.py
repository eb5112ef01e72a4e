"""The event loop's work: admit, queue and answer. It never waits for the device."""

import asyncio
import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import msgspec
import numpy as np
import zmq

from augd_protocol import codec, messages
from augd_protocol.errors import AugdError
from augd_protocol.layout import lay_out
from augd_protocol.limits import Limits

from .activity import Activity
from .admission import Admission, Ticket
from .connections import Connection, Connections, Unread
from .device.backend import Backend
from .device.interface import Bytes
from .engine import Engine
from .owners import Owners
from .regions import Region, RegionExchange
from .task import Task

log = logging.getLogger(__name__)

_MESSAGES_AT_A_TIME = 16
_IDLE_BEFORE_FREEING = 120.0


class Service:
    def __init__(self, router: "zmq.Socket[bytes]", backend: Backend, limits: Limits, owners: Owners | None) -> None:
        self.addresses: list[str] = []
        self.regions = RegionExchange(limits)
        self._router = router
        self._backend = backend
        self._limits = limits
        self._owners = owners
        self._loop = asyncio.get_running_loop()
        self._connections = Connections(router, limits)
        self._admission = Admission(limits.max_queued)
        self._activity = Activity()
        self._tickets: dict[Task, Ticket] = {}
        self._last_busy = time.monotonic()
        self._draining = False
        self._engine = Engine(
            backend,
            limits.memory,
            on_alone=functools.partial(self._hand_over, self._announce),
            on_finished=functools.partial(self._hand_over, self._answer),
        )
        self._loop.add_reader(int(router.get(zmq.FD)), self._receive)
        self._loop.add_reader(int(self._connections.monitor.get(zmq.FD)), self._connections.follow_monitor)
        self._loop.call_soon(self._tick)

    async def drain(self) -> None:
        """Finishes accepted work. Later requests go unanswered, and their clients send them to the next server."""
        self._draining = True
        while self._tickets:
            await asyncio.sleep(0.01)
        self._engine.close()

    def close(self) -> None:
        """Call before the sockets close: the loop aborts on a descriptor that is closed under it."""
        self._loop.remove_reader(int(self._router.get(zmq.FD)))
        self._loop.remove_reader(int(self._connections.monitor.get(zmq.FD)))
        self._router.disable_monitor()
        self._connections.monitor.close()

    def status(self) -> dict[str, Any]:
        info, pool = self._backend.info, self._engine.pool
        return {
            "pid": os.getpid(),
            "version": _version(),
            "protocol": messages.VERSION,
            "addresses": self.addresses,
            "private": self._owners is not None,
            "device": info.name,
            "device_index": info.index,
            "device_kind": info.kind,
            "platform": info.platform,
            "profile": self._backend.profile.name,
            "cpu_threads": self._backend.cpu_threads,
            "clients": len(self._connections),
            "queue": {
                "requests": len(self._tickets),
                "bytes": self._admission.queued_bytes,
                "waiting": self._admission.parked,
            },
            "memory": {
                "held": pool.held,
                "in_use": pool.in_use,
                "limit": pool.cap,
                "allocations": pool.created,
                "shared": self.regions.mapped_bytes,
            },
            "limits": msgspec.to_builtins(self._limits),
            **self._activity.summary(),
        }

    def _receive(self) -> None:
        # The descriptor signals edges, so reading must go on until the socket is empty. It goes on in a later
        # callback, or a flood of requests would keep replies and signals waiting.
        for _ in range(_MESSAGES_AT_A_TIME):
            if self._router.closed or not int(self._router.get(zmq.EVENTS)) & zmq.POLLIN:
                return
            identity, header, *frames = self._router.recv_multipart(copy=False)
            try:
                self._handle(identity.bytes, header, frames)
            except AugdError as error:
                self._refuse(identity.bytes, codec.request_id(header.buffer), error)
            except Exception as error:
                self._report_bug(identity.bytes, codec.request_id(header.buffer), error)
        self._loop.call_soon(self._receive)

    def _handle(self, identity: bytes, header: zmq.Frame, frames: list[zmq.Frame]) -> None:
        match request := codec.decode_request(header.buffer, self._limits):
            case messages.Hello():
                self._connections.greet(identity, int(header.get(zmq.SRCFD)))
                if self._owners is not None and request.owner is not None:
                    self._owners.add(request.owner)
                self._send(identity, messages.Welcome(request.id, messages.VERSION, self._limits))
            case messages.Status():
                self._send(identity, messages.Report(request.id, self.status()))
            case messages.Run() if not self._draining:
                self._accept(self._connections.find(identity), request, len(header), frames)

    def _accept(self, connection: Connection, request: messages.Run, header_size: int, frames: list[zmq.Frame]) -> None:
        connection.check_room(self._admission.parked_by(connection))
        layout = lay_out(request.jobs)
        self._limits.check_request(request.jobs, layout)
        data: Region | list[Bytes]
        if request.region is None:
            codec.check_frames([len(frame) for frame in frames], layout.inputs)
            data, size = (
                [np.frombuffer(frame.buffer, np.uint8) for frame in frames],
                header_size + layout.total_bytes,
            )
        else:
            codec.check_frames([len(frame) for frame in frames], [])
            data, size = self.regions.find(request.region, layout.total_bytes), header_size
        self._limits.check("max_queued", size, "what the request would hold in the queue")
        task = Task(connection, request, layout, data, self._backend)
        self._limits.check("memory", task.memory, "the device memory that the request needs")
        ticket = Ticket(connection, request.id, size)
        if self._admission.admit(ticket):
            self._tickets[task] = ticket
            connection.tasks.add(task)
            self._engine.submit(task)

    def _hand_over(self, step: Callable[[Task], None], task: Task) -> threading.Event:
        """Called from the engine's threads."""
        done = threading.Event()

        def run() -> None:
            try:
                step(task)
            finally:
                done.set()

        self._loop.call_soon_threadsafe(run)
        return done

    def _announce(self, task: Task) -> None:
        self._send(self._tickets[task].connection.identity, messages.Started(task.request_id))

    def _answer(self, task: Task) -> None:
        connection, _, size = self._tickets.pop(task)
        connection.tasks.remove(task)
        self._admission.release(size)
        self._last_busy = time.monotonic()
        if connection.open and task.error is not None:
            self._refuse(connection.identity, task.request_id, task.error)
        elif connection.open:
            try:
                self._send_result(connection, task)
            except Exception as error:
                self._report_bug(connection.identity, task.request_id, error)
        self._invite()

    def _send_result(self, connection: Connection, task: Task) -> None:
        waited = time.perf_counter() - task.accepted_at - sum(task.seconds.values())
        seconds = {"queue": waited, **task.seconds}
        self._activity.record(task.samples, seconds)
        if tracker := self._send(connection.identity, messages.Done(task.request_id, seconds), task.frames):
            connection.unread.append(Unread(tracker, sum(frame.size for frame in task.frames)))

    def _invite(self) -> None:
        for ticket in self._admission.invitations():
            self._send(ticket.connection.identity, messages.Resend(ticket.request_id))

    def _tick(self) -> None:
        if self._draining:
            return
        self._connections.follow_monitor()
        self._invite()
        # Training shares the card, so a server that nobody is using gives its memory back.
        if time.monotonic() - self._last_busy > _IDLE_BEFORE_FREEING:
            self._engine.pool.free_idle()
        self._loop.call_later(0.25, self._tick)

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
        """Never blocks: ROUTER drops what a peer is not there to take."""
        parts = [zmq.Frame(frame.data, track=True, copy=False) for frame in frames]
        self._router.send_multipart([identity, codec.encode(reply), *parts], copy=False)
        # A send can swallow the edge that announced a waiting request.
        self._loop.call_soon(self._receive)
        return zmq.MessageTracker(*parts) if parts else None


@functools.cache
def _version() -> str:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version("augd")
    return "not installed"
