"""The threads that drive the device, so that the event loop never waits for it."""

import logging
import os
import threading
import time
from collections.abc import Callable

from augd_protocol.errors import AugdError, DeviceError
from augd_protocol.limits import format_size

from .device.backend import Backend
from .device.interface import DeviceFault, OutOfMemory
from .device.pool import Pool
from .device.transfer import Channel
from .scheduler import Scheduler
from .task import Task

log = logging.getLogger(__name__)

DEVICE_FAULT_STATUS = 70
_TIME_TO_SEND = 0.02

# Hands a task to the event loop. The event is set once its message is with ZeroMQ.
Notify = Callable[[Task], threading.Event]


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
        self._threads = [
            threading.Thread(target=self._work, args=(channel,), name="augd-device", daemon=True)
            for channel in channels
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Task) -> None:
        self._scheduler.add(task)

    def close(self) -> None:
        self._scheduler.close()
        for thread in self._threads:
            thread.join()

    def _work(self, channel: Channel) -> None:
        try:
            while task := self._scheduler.take():
                self._give_turn(task, channel)
                del task  # or an idle thread would keep a departed client's memory mapped
        except Exception:
            log.exception("the device failed, so the server exits; clients resend once it is started again")
            os._exit(DEVICE_FAULT_STATUS)

    def _give_turn(self, task: Task, channel: Channel) -> None:
        try:
            if task.alone and not (task.cancelled or task.retries or task.seconds["upload"]):
                _see_sent(self._on_alone(task))
            if not task.cancelled and not task.run_turn(channel):
                self._scheduler.pause(task)
                return
        except (OutOfMemory, MemoryError) as error:
            channel.recover()
            if self._retry_with_empty_pool(task):
                return
            task.error = DeviceError(
                f"{self._backend.info.name} has no room for the {format_size(task.memory)} that this request needs "
                f"({error}): free memory on the device, or use smaller patches"
            )
        except DeviceError as error:
            channel.recover()
            task.error = error
        except DeviceFault:
            raise
        except Exception as error:
            log.exception("could not run a request")
            channel.recover()
            task.error = AugdError(f"server bug: {error!r}")
        if task.alone:
            # Or the next request could crash the server while this one's client thinks that it is running.
            _see_sent(self._on_finished(task))
            self._scheduler.release(task)
        else:
            self._scheduler.release(task)
            self._on_finished(task)

    def _retry_with_empty_pool(self, task: Task) -> bool:
        """A task has two more tries, the last with the device to itself."""
        if task.arena is not None:
            task.arena.buffer = task.arena.host = None
        self._scheduler.release(task)
        self.pool.free_idle()
        if task.retries == 2:
            return False
        log.warning("the device is out of memory: freed the pool, and trying the request again")
        task.retries += 1
        task.alone |= task.retries == 2
        task.start_over()
        self._scheduler.add(task)
        return True


def _see_sent(handed_over: threading.Event) -> None:
    """Lets a message leave before a kernel can end the process. ZeroMQ does not say when it has."""
    handed_over.wait()
    time.sleep(_TIME_TO_SEND)
