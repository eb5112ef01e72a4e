"""The threads that drive the device, so that the event loop waits for no more than a moment's work."""

import logging
import os
import threading
import time
from collections.abc import Callable

from augd_protocol.errors import AugdError, DeviceError
from augd_protocol.limits import format_size

from ..device.backend import Backend
from ..device.interface import DeviceFault, OutOfMemory
from ..device.pool import Pool
from ..device.transfer import Channel
from .request import Request
from .scheduler import Scheduler

log = logging.getLogger(__name__)

DEVICE_FAULT_STATUS = 70
_TIME_TO_SEND = 0.02
# In voxels sampled: a few tenths of a millisecond, which is what a hop to another thread and back would add.
_SMALL = 2**17

# Hands a request to the event loop, which sets the event, if there is one, once the message is with ZeroMQ.
Notify = Callable[[Request, threading.Event | None], None]


class Engine:
    """Each thread has a queue of its own, so one request's copies overlap another's kernels.

    `on_alone` and `on_finished` are called from those threads.
    """

    def __init__(self, backend: Backend, memory: int, on_alone: Notify, on_finished: Notify) -> None:
        self.pool = Pool(memory)
        self._backend = backend
        self._scheduler = Scheduler(self.pool)
        self._on_alone = on_alone
        self._on_finished = on_finished
        try:
            channels = [Channel(backend) for _ in range(backend.requests_at_once)]
        except (OutOfMemory, DeviceFault) as error:
            raise DeviceError(f"{backend.info.name} has no room for the server ({error}): free some memory") from None
        # Only the built-in device is sure neither to compile nor to wait for anything.
        self._own_channel = None if backend.whole_memory is None else Channel(backend)
        self._threads = [
            threading.Thread(target=self._work, args=(channel,), name="augd-device", daemon=True)
            for channel in channels
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, request: Request) -> bool:
        """Runs a small request in the caller's thread. Says whether it is finished, and so gets no `on_finished`."""
        if self._own_channel is None or request.cost > _SMALL or not self._scheduler.start_now(request):
            self._scheduler.add(request)
            return False
        finished = self._give_turn(request, self._own_channel)
        if finished:
            self._scheduler.release(request)
        return finished

    def close(self) -> None:
        self._scheduler.close()
        for thread in self._threads:
            thread.join()

    def _work(self, channel: Channel) -> None:
        try:
            while request := self._scheduler.take():
                if self._give_turn(request, channel):
                    self._finish(request)
                del request  # or an idle thread would keep a departed client's memory mapped
        except Exception:
            log.exception("the device failed, so the server exits; clients resend once it is started again")
            os._exit(DEVICE_FAULT_STATUS)

    def _give_turn(self, request: Request, channel: Channel) -> bool:
        """Says whether the request is finished. If not, it is back with the scheduler."""
        try:
            if request.alone and not (request.cancelled or request.retries or request.seconds["upload"]):
                _see_sent(self._on_alone, request)
            if not request.cancelled and not request.run_turn(channel, self.pool):
                self._scheduler.pause(request)
                return False
        except (OutOfMemory, MemoryError) as error:
            channel.recover()
            if self._retry_with_empty_pool(request):
                return False
            request.error = DeviceError(
                f"{self._backend.info.name} has no room for the {format_size(request.memory)} that this request needs "
                f"({error}): free memory on the device, or use smaller patches"
            )
        except DeviceError as error:
            channel.recover()
            request.error = error
        except DeviceFault:
            raise
        except Exception as error:
            log.exception("could not run a request")
            channel.recover()
            request.error = AugdError(f"server bug: {error!r}")
        return True

    def _finish(self, request: Request) -> None:
        if request.alone:
            # Or the next request could crash the server while this one's client thinks that it is running.
            _see_sent(self._on_finished, request)
            self._scheduler.release(request)
        else:
            self._scheduler.release(request)
            self._on_finished(request, None)

    def _retry_with_empty_pool(self, request: Request) -> bool:
        """A request has two more tries, the last with the device to itself."""
        if request.arena is not None:
            request.arena.buffer = request.arena.host = None
        self._scheduler.release(request)
        self.pool.free_idle()
        if request.retries == 2:
            return False
        log.warning("the device is out of memory: freed the pool, and trying the request again")
        request.retries += 1
        request.alone |= request.retries == 2
        request.start_over()
        self._scheduler.add(request)
        return True


def _see_sent(notify: Notify, request: Request) -> None:
    """Lets a message leave before a kernel can end the process. ZeroMQ does not say when it has."""
    handed_over = threading.Event()
    notify(request, handed_over)
    handed_over.wait()
    time.sleep(_TIME_TO_SEND)
