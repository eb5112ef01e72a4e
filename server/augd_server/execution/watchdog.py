"""Ends a server whose driver blocks with the GIL held, as pyopencl's launches can, so that a successor serves.

Its clock runs on while the server is suspended, so it is armed only while the card has work.
"""

import faulthandler

SECONDS = 30  # half of a client's usual timeout


class Watchdog:
    def __init__(self) -> None:
        self._is_armed = False

    def arm(self) -> None:
        if not self._is_armed:
            self._is_armed = True
            faulthandler.dump_traceback_later(SECONDS, exit=True)

    def restart(self, is_busy: bool) -> None:
        if self._is_armed:
            self._is_armed = False
            faulthandler.cancel_dump_traceback_later()
        if is_busy:
            self.arm()
