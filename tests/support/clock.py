"""A clock for the client's timeouts that the test controls, so that no result depends on the machine's speed."""

import time
import types

import zmq


class Clock:
    """While it runs, a wait for the server that nothing ends takes no real time, and moves the clock on.
    While it stands still, waits are real and count for nothing."""

    def __init__(self, monkeypatch, is_running=lambda: True):
        self.now = 0.0
        real_poll = zmq.Poller.poll

        def poll(poller, timeout=None):
            if not is_running():
                return real_poll(poller, timeout)
            ready = real_poll(poller, 0)
            self.now += 0 if ready else timeout / 1000
            return ready

        def sleep(seconds):
            if is_running():
                self.now += seconds
            else:
                time.sleep(seconds)

        stand_in = types.SimpleNamespace(monotonic=lambda: self.now, sleep=sleep)
        monkeypatch.setattr("augd._transport.request.time", stand_in)
        monkeypatch.setattr(zmq.Poller, "poll", poll)
