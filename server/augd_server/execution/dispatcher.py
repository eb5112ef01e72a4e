"""Gives each request to the card if that can take it, and otherwise to the device that always serves."""

import asyncio
import functools
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from augd_protocol.errors import AugdError
from augd_protocol.limits import Limits, format_size

from ..device.backend import Backend
from .attempt import Attempt
from .card import Card, CardOffer
from .engine import Engine
from .request import Request

log = logging.getLogger(__name__)

_Step = Callable[[Attempt], None]


class Devices(NamedTuple):
    """With `--device auto` and a GPU, `sure` is the CPU. Otherwise it is the only device."""

    sure: Backend
    card: CardOffer | None
    warnings: list[str]  # about those that were passed over, to which a card that is being opened may add
    has_gpu: bool


class Dispatcher:
    """All of it runs on the event loop, and so do its callbacks. `after` follows each that is not a `submit`'s own."""

    def __init__(
        self, devices: Devices, limits: Limits, on_alone: _Step, on_finished: _Step, after: Callable[[], None]
    ) -> None:
        self.fallbacks = 0
        self.warnings = devices.warnings  # that no client has been told yet
        self._limits = limits
        self._on_finished = on_finished
        self._after = after
        self._loop = asyncio.get_running_loop()
        self._met_oversized = False
        alone, finished, finished_on_card = (
            functools.partial(self._hand_over, step) for step in (on_alone, on_finished, self._finished_on_card)
        )
        self._sure = Engine(devices.sure, alone, finished)
        self.card = devices.card and Card(devices.card, finished_on_card, self._leave_card, self._warn)

    @property
    def serving(self) -> Backend:
        return (self._card_engine or self._sure).backend

    def prepare(self, request: Request) -> Attempt:
        """Lowers it for the device that will run it. Raises if none has the memory."""
        # A request comes alone after it has crashed a server, and most likely the card's driver did that.
        if (engine := self._card_engine) and not request.message.alone:
            attempt = Attempt(request, engine.backend)
            if attempt.memory <= engine.backend.pool.cap:
                return attempt
            on_cpu = self._on_sure_device(request)
            self._warn_of_size(attempt)
            return on_cpu
        return self._on_sure_device(request)

    def submit(self, attempt: Attempt) -> None:
        if self.card and attempt.backend is not self._sure.backend:
            self.card.submit(attempt)
            return
        self.fallbacks += self.card is not None and self.card.is_wanted
        if self._sure.submit(attempt):
            self._on_finished(attempt)

    def free_idle_memory(self) -> None:
        for engine in filter(None, (self._sure, self._card_engine)):
            engine.backend.free_idle_memory()

    def close(self) -> bool:
        """Call once every request is answered. Says whether every thread has left the card's driver."""
        self._sure.stop()
        self._sure.join()
        return self.card is None or self.card.close()

    @property
    def _card_engine(self) -> Engine | None:
        return self.card.engine if self.card else None

    def _on_sure_device(self, request: Request) -> Attempt:
        attempt = Attempt(request, self._sure.backend)
        self._limits.check("memory", attempt.memory, "the device memory that the request needs")
        return attempt

    def _finished_on_card(self, attempt: Attempt) -> None:
        if self.card and attempt in self.card.attempts:  # and not with the CPU by now
            del self.card.attempts[attempt]
            self._on_finished(attempt)

    def _leave_card(self) -> None:
        assert self.card is not None
        unfinished, self.card.attempts = self.card.attempts, {}
        for lost in unfinished:
            try:
                again = self._on_sure_device(lost.request)
            except Exception as error:
                lost.error = error if isinstance(error, AugdError) else AugdError(f"server bug: {error!r}")
                self._on_finished(lost)
            else:
                self.submit(again)
        self._after()

    def _warn_of_size(self, attempt: Attempt) -> None:
        if not self._met_oversized:
            self._met_oversized = True
            self._warn(
                f"A request needs {format_size(attempt.memory)}, and augd has {format_size(attempt.backend.pool.cap)} "
                f"of {attempt.backend.info.name}, so the CPU answers those that are this large. If the GPU has more "
                "to spare, give it with `augd serve --memory`, or with AUGD_MEMORY for a private server."
            )

    def _warn(self, warning: str) -> None:
        log.warning("%s", warning)
        self.warnings.append(warning)

    def _hand_over(self, step: _Step, attempt: Attempt, done: threading.Event | None) -> None:
        """Called from the engines' threads."""

        def run() -> None:
            try:
                step(attempt)
            finally:
                if done is not None:
                    done.set()
            self._after()

        self._loop.call_soon_threadsafe(run)
