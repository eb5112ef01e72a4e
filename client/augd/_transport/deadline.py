"""A timeout that counts only the time spent waiting for the server."""

import time

_SLICE = 0.05


class Deadline:
    """Waits are cut into short slices, and no gap between two counts for more than two slices.

    A longer gap is not the server's doing: the job was suspended, or we were reading an array from a slow disk.
    """

    def __init__(self, seconds: float) -> None:
        self.left = seconds
        self._last_look = time.monotonic()

    def next_wait(self) -> float:
        """How long to wait before asking again. 0 means that time is up."""
        now = time.monotonic()
        self.left -= min(now - self._last_look, 2 * _SLICE)
        self._last_look = now
        return max(min(self.left, _SLICE), 0)

    def pause(self, longest: float = _SLICE) -> bool:
        """Sleeps before another try, or says that there is no time for one."""
        wait = self.next_wait()
        time.sleep(min(wait, longest))
        return wait > 0
