"""Threads for calls into a driver. An executor's would keep a server whose driver hangs from exiting."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")


def in_thread(function: Callable[[], _Result]) -> Future[_Result]:
    outcome: Future[_Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="augd-driver", daemon=True).start()
    return outcome
