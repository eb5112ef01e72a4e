"""A server from start to stop."""

import asyncio
import atexit
import contextlib
import functools
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import zmq

from augd_protocol import addresses
from augd_protocol.errors import InvalidInput
from augd_protocol.limits import MAX_IN_FLIGHT, Limits
from augd_protocol.system import LARGEST_FRAME

from . import system
from .device.backend import Backend
from .device.cores import cpu_threads
from .execution.card import Card
from .execution.dispatcher import Devices, Dispatcher
from .net import keys as key_files
from .net.gate import Gate
from .net.owners import Owners
from .net.service import Service
from .net.tcp import bind_tcp, resolve_tcp
from .selection import choice
from .settings import Settings

log = logging.getLogger(__name__)

_LINGER_MS = 5000
_SECONDS_FOR_CARD = 20  # a third of a client's usual timeout


@dataclass(frozen=True)
class Private:
    """What sets a private server apart: it ends with its owner, and shares the host with other ranks."""

    owner: int
    rank: int
    ranks: int
    on_ready: Callable[[str, bool], None]  # is told the device's name, and whether no GPU was found


def serve(settings: Settings, private: Private | None = None) -> None:
    """Runs until `augd stop` or a signal, or for a private server until its owners have exited."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("augd_server").setLevel(settings.log_level.upper())
    if settings.group is not None and not settings.bind:
        raise InvalidInput(
            "the default socket's folder is yours alone: with --group, --bind a path that the group can reach"
        )
    wanted = dict.fromkeys(settings.bind or [addresses.default_address()])
    keys = None if settings.keys is None else key_files.load(settings.keys)
    tcp = [resolve_tcp(address, has_keys=keys is not None) for address in wanted if address.startswith("tcp://")]
    with contextlib.ExitStack() as claims:
        # Addresses are claimed before the device is opened, so that a second server never touches the card.
        local = [
            claims.enter_context(contextlib.closing(system.LocalEndpoint(path, settings.group)))
            for path in filter(None, map(addresses.socket_path, wanted))
        ]
        devices = _choose_devices(settings, private, list(wanted))
        system.run_loop(_run(settings, devices, local, tcp, keys, private))


def _choose_devices(settings: Settings, private: Private | None, bound: list[str]) -> Devices:
    rank, ranks = (private.rank, private.ranks) if private else (0, 1)
    found, threads = choice.list_devices(), cpu_threads(settings.threads, ranks)
    wishes = choice.Wishes(
        settings.device, settings.profile, threads, settings.memory, rank if rank or ranks > 1 else None
    )
    devices = choice.choose(found, wishes, bound)
    if not devices.has_gpu and devices.sure.info.kind == "cpu":
        log.warning("%s", " ".join(["this device is only the CPU, not a GPU.", *found.why_no_gpu]))
    log.info("%s", devices.sure.description)
    return devices


async def _run(
    settings: Settings,
    devices: Devices,
    local: list[system.LocalEndpoint],
    tcp: list[str],
    keys: system.Keys | None,
    private: Private | None,
) -> None:
    stop = asyncio.Event()
    system.on_stop_signal(stop.set)
    limits = _achievable(settings.limits, devices.sure)
    owners = None
    if private is not None:
        owners = Owners(stop.set)
        owners.add(private.owner)

    with contextlib.ExitStack() as cleanup:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        cleanup.callback(context.destroy, _LINGER_MS)
        router = _router(context, limits)
        service = Service(router, devices, limits, owners, stop.set)
        cleanup.callback(service.close)
        cleanup.push(functools.partial(_close_devices, service.dispatcher))
        await _wait_for_card(service.dispatcher.card, stop)
        gate = cleanup.enter_context(contextlib.closing(Gate(router)))
        for endpoint in local:
            cleanup.enter_context(service.shared.serving(endpoint.listen(router, gate.require)))
        gate.require(keys)
        for address in tcp:
            bind_tcp(router, address)
        service.addresses = [endpoint.address for endpoint in local] + tcp
        if settings.metrics is not None:
            from .net.metrics import serve_metrics  # its import would slow every private server's start

            serve_metrics(*settings.metrics, service.status)

        log.info("listening on %s", ", ".join(map(repr, service.addresses)))
        if private is not None:
            private.on_ready(service.dispatcher.serving.info.name, not devices.has_gpu)
        await stop.wait()
        for endpoint in local:
            endpoint.mark_stopping()
        log.info("stopping: finishing accepted work")
        await service.drain()


def _close_devices(dispatcher: Dispatcher, failure: object, *_: object) -> None:
    if not dispatcher.close():
        # A driver that is unloaded under a thread of ours would crash or hang.
        atexit.register(os._exit, int(failure is not None))


async def _wait_for_card(card: Card | None, stop: asyncio.Event) -> None:
    """So that it has its memory before the training does. If it compiles for longer, the CPU serves meanwhile."""
    if card is not None:
        waits = [asyncio.create_task(event.wait()) for event in (card.tried, stop)]
        await asyncio.wait(waits, timeout=_SECONDS_FOR_CARD, return_when=asyncio.FIRST_COMPLETED)


def _router(context: "zmq.Context[zmq.Socket[bytes]]", limits: Limits) -> "zmq.Socket[bytes]":
    router = context.socket(zmq.ROUTER)
    # libzmq hangs up on a larger frame without a word. The slack lets a near miss get a proper refusal.
    router.set(zmq.MAXMSGSIZE, min(2 * max(limits.max_request, limits.max_header), LARGEST_FRAME))
    router.set(zmq.RCVHWM, MAX_IN_FLIGHT)
    router.set(zmq.SNDHWM, 16 * MAX_IN_FLIGHT)
    router.set(zmq.BACKLOG, 1024)
    router.set(zmq.TCP_KEEPALIVE, 1)  # a host that loses power never closes its connections
    router.set(zmq.TCP_KEEPALIVE_IDLE, 60)
    return router


def _achievable(limits: Limits, backend: Backend) -> Limits:
    """Lowers the limits to what the device and the system allow."""
    connections = system.make_room_for_connections(limits)
    largest = backend.info.largest_buffer
    # Kernels that work in place see a request's inputs and outputs as one buffer.
    each_way = largest // 2 if backend.direct else largest
    return msgspec.structs.replace(
        limits,
        max_connections=connections,
        memory=backend.pool.cap,
        max_request=min(limits.max_request, each_way),
        max_output=min(limits.max_output, each_way),
        max_header=min(limits.max_header, 2**27),  # keeps offsets in the table within 31 bits
    )
