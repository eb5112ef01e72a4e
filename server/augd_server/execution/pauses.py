"""How long a card that has failed is left alone.

A driver can end the whole server. So a file stands for as long as the card is in use, and a successor that finds it
counts that as a failure too.
"""

import contextlib
import time
from pathlib import Path

FIRST, LONGEST = 5.0, 600.0  # seconds
_FORGOTTEN_AFTER = 30 * 24 * 3600


class Pauses:
    """Each is twice the last, until the card has served for as long as the longest."""

    def __init__(self, in_use: Path) -> None:
        self._in_use = in_use
        self._last = 0.0
        self._since: float | None = None
        with contextlib.suppress(OSError, ValueError):
            self._since, self._last = in_use.stat().st_mtime, float(in_use.read_text())
        self.predecessor_died = self._since is not None
        with contextlib.suppress(OSError):  # a killed program's private server has no successor
            for other in in_use.parent.glob(f"*{in_use.suffix}"):
                if other.stat().st_mtime < time.time() - _FORGOTTEN_AFTER:
                    other.unlink()

    def take_card(self) -> None:
        with contextlib.suppress(OSError):
            self._in_use.write_text(str(self._last))

    def start_serving(self) -> None:
        self._since = time.time()

    def leave_card(self) -> None:
        with contextlib.suppress(OSError):
            self._in_use.unlink()

    def after_failure(self) -> float:
        if self._since is not None and time.time() - self._since > LONGEST:
            self._last = 0
        self._since, self._last = None, min(max(2 * self._last, FIRST), LONGEST)
        return self._last
