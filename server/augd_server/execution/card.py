"""A GPU that is a help and never a risk: it is opened in the background, given up at any failure, and tried again."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import itertools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from augd_protocol.errors import DeviceError

from ..device.backend import Backend
from ..device.interface import DeviceFault, OutOfMemory
from . import pauses
from .attempt import Attempt
from .engine import Engine, Notify
from .threads import in_thread
from .watchdog import Watchdog

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# A turn is meant to take 50 ms. Its time is counted in looks, since a clock would run on while the server is suspended.
_LOOK_EVERY, _LOOKS_AT_A_HANG, _LOOKS_AT_A_SLOW_START = 0.5, 20, 240


class CardOffer(NamedTuple):
    """`open` raises DeviceError, or gives None if the CPU is the better device. Its argument asks for a new trial."""

    open: Callable[[bool], Backend | None]
    in_use: Path  # see `pauses`


class Card:
    """All of it runs on the event loop. `on_lost` must find other devices for its `attempts`."""

    def __init__(
        self, offer: CardOffer, on_finished: Notify, on_lost: Callable[[], None], warn: Callable[[str], None]
    ) -> None:
        self.engine: Engine | None = None  # while it serves
        self.attempts: dict[Attempt, None] = {}  # that it has not finished, in order
        self.failure: str | None = None
        self.is_wanted = True
        self.tried = asyncio.Event()
        self._offer = offer
        self._on_finished = on_finished
        self._on_lost = on_lost
        self._warn = warn
        self._pauses = pauses.Pauses(offer.in_use)
        self._watchdog = Watchdog()
        self._failures: list[str] = []  # that the engine's threads have reported
        self._reported = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._call: concurrent.futures.Future[Any] | None = None  # the latest, in another thread
        self._keeping = self._loop.create_task(self._keep())

    def submit(self, attempt: Attempt) -> None:
        assert self.engine is not None
        self.attempts[attempt] = None
        self._watchdog.arm()
        self.engine.submit(attempt)

    def close(self) -> bool:
        """Says whether every thread has left the driver."""
        self._keeping.cancel()
        self._watchdog.restart(False)
        self._pauses.leave_card()
        if self.engine is not None:
            self.engine.stop()
            self._call = in_thread(self.engine.join)
        return self._call is None or not concurrent.futures.wait([self._call], timeout=1).not_done

    async def _keep(self) -> None:
        if self._pauses.predecessor_died:
            await asyncio.sleep(self._fail("The last server at this address crashed or was killed as it used the GPU."))
        while (pause := await self._use()) is not None:
            await self._in_thread(gc.collect)  # the card's memory goes back now
            self._pauses.leave_card()
            await asyncio.sleep(pause)
        self._pauses.leave_card()
        self.is_wanted, self.failure = False, None
        self.tried.set()

    async def _use(self) -> float | None:
        """Opens the card, and serves until it fails. Returns the pause, or None if the CPU is the better device."""
        self._pauses.take_card()
        engine = await self._opened()
        if not isinstance(engine, Engine):
            return None if engine is None else self._fail(engine)
        self.engine = engine
        self._pauses.start_serving()
        pause = self._fail(await self._watch(engine))
        self.engine = None
        self._watchdog.restart(False)
        engine.stop()
        self._on_lost()
        await self._in_thread(engine.join)  # so a card that hangs for good is never tried again
        return pause

    async def _opened(self) -> Engine | str | None:
        opening = asyncio.ensure_future(self._in_thread(functools.partial(self._open, self.failure is not None)))
        for look in itertools.count():
            self._watchdog.restart(not opening.done())
            if opening.done():
                break
            if look == _LOOKS_AT_A_SLOW_START and self.failure is None:
                self.failure = f"The GPU has not finished starting in {look * _LOOK_EVERY:g} s."
                self._warn(f"{self.failure} The CPU answers in its place until it has.")
            await asyncio.wait([opening], timeout=_LOOK_EVERY)
        return opening.result()

    def _open(self, afresh: bool) -> Engine | str | None:
        """A failure comes back as text: an error would keep the card's memory alive."""
        try:
            backend = self._offer.open(afresh)
            # No request that is to run alone comes here.
            return None if backend is None else Engine(backend, self._on_finished, self._on_finished, self._report)
        except Exception as error:
            return str(error) if isinstance(error, DeviceError) else f"The GPU failed: {error!r}."

    def _report(self, error: Exception) -> None:
        """Called from the engine's threads."""
        if not isinstance(error, OutOfMemory | MemoryError | DeviceFault):
            log.error("could not run a request on the GPU", exc_info=error)
        self._failures.append(f"{'is full' if isinstance(error, OutOfMemory) else 'failed'}: {str(error)!r}")
        with contextlib.suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._reported.set)

    async def _watch(self, engine: Engine) -> str:
        """Returns why it could not go on."""
        name, looks = engine.backend.info.name, dict[object, int]()
        log.info("serving on %s", engine.backend.description)
        self.failure = None
        self._failures.clear()
        self.tried.set()
        while not self._failures:
            self._reported.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._reported.wait(), _LOOK_EVERY)
            self._watchdog.restart(bool(self.attempts))
            looks = {turn: looks.get(turn, 0) + 1 for turn in engine.turns()}
            if max(looks.values(), default=0) > _LOOKS_AT_A_HANG:
                self._failures.append(f"has not answered for {_LOOK_EVERY * _LOOKS_AT_A_HANG:g} s")
        return f"{name} {self._failures[0]}."

    def _fail(self, failure: str) -> float:
        """Returns the seconds to wait before the next try."""
        self.failure, pause = failure, self._pauses.after_failure()
        self.tried.set()
        if pause == pauses.FIRST:
            self._warn(f"{failure} The CPU answers in its place, and the GPU will be tried again.")
        else:
            log.info("%s The next try is in %g s.", failure, pause)
        return pause

    async def _in_thread(self, function: Callable[[], _Result]) -> _Result:
        self._call = call = in_thread(function)
        return await asyncio.wrap_future(call)
