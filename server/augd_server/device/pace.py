"""Sizes a turn by how fast the device has proved to be.

A GPU that drives a display resets after a kernel of about 2 s, and cards differ in speed a thousandfold.
"""

_TURN_SECONDS = 0.05
# Some 20 ms on a small integrated GPU. Below this, a card that is only busy with training would be driven in crumbs.
_LEAST_TURN = 2**22


class Pace:
    def __init__(self, most: int) -> None:
        self._most = most
        self.turn_cost: float = min(_LEAST_TURN, most)

    def record(self, cost: float, seconds: float) -> None:
        """Learns from a turn. It shrinks at once, and grows by doubling."""
        fits = cost * _TURN_SECONDS / max(seconds, 1e-6)
        if seconds > _TURN_SECONDS:
            self.turn_cost = max(min(fits, self.turn_cost), _LEAST_TURN)
        else:
            self.turn_cost = max(min(fits, 2 * cost, self._most), self.turn_cost)
