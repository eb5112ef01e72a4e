"""The threads that drive one device, so that the event loop waits for no more than a moment's work."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable

from augd_protocol.errors import AugdError, DeviceError
from augd_protocol.limits import format_size

from ..device.backend import Backend
from ..device.interface import DeviceFault, OutOfMemory
from ..device.transfer import Channel
from .attempt import Attempt
from .scheduler import Scheduler

log = logging.getLogger(__name__)

DEVICE_FAULT_STATUS = 70
_TIME_TO_SEND = 0.02
# In voxels sampled: a few tenths of a millisecond, which is what a hop to another thread and back would add.
_SMALL = 2**17

# Hands an attempt to the event loop, which sets the event, if there is one, once the message is with ZeroMQ.
Notify = Callable[[Attempt, threading.Event | None], None]


class Engine:
    """Each thread has a queue of its own, so one request's copies overlap another's kernels.

    The callbacks are called from those threads. With `on_failure`, another device stands behind this one, so whatever
    goes wrong is reported there, and no request fails.
    """

    def __init__(
        self,
        backend: Backend,
        on_alone: Notify,
        on_finished: Notify,
        on_failure: Callable[[Exception], None] | None = None,
    ) -> None:
        self.backend = backend
        self._scheduler = Scheduler(backend.pool)
        self._on_alone = on_alone
        self._on_finished = on_finished
        self._on_failure = on_failure
        self._turns: dict[Channel, object] = {}
        try:
            self._channels = [Channel(backend) for _ in range(backend.requests_at_once)]
        except (OutOfMemory, DeviceFault) as error:
            raise DeviceError(f"{backend.info.name} has no room for the server ({error}): free some memory") from None
        # Only the built-in device is sure not to wait for anything.
        self._own_channel = None if backend.whole_memory is None else Channel(backend)
        self._threads = [
            threading.Thread(target=self._work, args=(channel,), name="augd-device", daemon=True)
            for channel in self._channels
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, attempt: Attempt) -> bool:
        """Runs a small request in the caller's thread. Says whether it is finished, and so gets no `on_finished`."""
        if self._own_channel is None or attempt.cost > _SMALL or not self._scheduler.start_now(attempt):
            self._scheduler.add(attempt)
            return False
        finished = self._give_turn(attempt, self._own_channel)
        if finished:
            self._scheduler.release(attempt)
        return finished

    def turns(self) -> list[object]:
        """A token for each turn that is under way."""
        return list(self._turns.values())

    def stop(self) -> None:
        """Returns at once, whatever the device is doing. No unfinished attempt writes to a client's memory again."""
        self._scheduler.close()
        for channel in self._channels:
            channel.cut_off()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _work(self, channel: Channel) -> None:
        try:
            while attempt := self._scheduler.take():
                self._turns[channel] = object()
                finished = self._give_turn(attempt, channel)
                del self._turns[channel]
                if finished:
                    self._finish(attempt)
                del attempt  # or an idle thread would keep a departed client's memory mapped
        except Exception as error:
            if self._on_failure is None:
                log.exception("the device failed, so the server exits; clients resend once it is started again")
                os._exit(DEVICE_FAULT_STATUS)
            self._on_failure(error)
        # The device may still be using the memory that goes with this engine.
        with contextlib.suppress(Exception):
            channel.recover()

    def _give_turn(self, attempt: Attempt, channel: Channel) -> bool:
        """Says whether the attempt is finished. If not, it is back with the scheduler."""
        try:
            if attempt.alone and not (attempt.cancelled or attempt.retries or attempt.seconds["upload"]):
                _see_sent(self._on_alone, attempt)
            if not attempt.cancelled and not attempt.run_turn(channel):
                self._scheduler.pause(attempt)
                return False
        except Exception as error:
            if self._on_failure is not None or isinstance(error, DeviceFault):
                raise
            channel.recover()
            if not isinstance(error, OutOfMemory | MemoryError):
                log.exception("could not run a request")
                attempt.error = AugdError(f"server bug: {error!r}")
            elif self._retry_with_empty_pool(attempt):
                return False
            else:
                attempt.error = DeviceError(
                    f"{self.backend.info.name} has no room for the {format_size(attempt.memory)} that this request "
                    f"needs ({error}): free memory on the device, or use smaller patches"
                )
        return True

    def _finish(self, attempt: Attempt) -> None:
        if attempt.alone:
            # Or the next request could crash the server while this one's client thinks that it is running.
            _see_sent(self._on_finished, attempt)
            self._scheduler.release(attempt)
        else:
            self._scheduler.release(attempt)
            self._on_finished(attempt, None)

    def _retry_with_empty_pool(self, attempt: Attempt) -> bool:
        """A request has two more tries, the last with the device to itself."""
        if attempt.arena is not None:
            attempt.arena.buffer = attempt.arena.host = None
        self._scheduler.release(attempt)
        self.backend.pool.free_idle()
        if attempt.retries == 2:
            return False
        log.warning("the device is out of memory: freed the pool, and trying the request again")
        attempt.retries += 1
        attempt.alone |= attempt.retries == 2
        attempt.start_over()
        self._scheduler.add(attempt)
        return True


def _see_sent(notify: Notify, attempt: Attempt) -> None:
    """Lets a message leave before a kernel can end the process. ZeroMQ does not say when it has."""
    handed_over = threading.Event()
    notify(attempt, handed_over)
    handed_over.wait()
    time.sleep(_TIME_TO_SEND)
