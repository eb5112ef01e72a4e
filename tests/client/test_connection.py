"""How a client learns that its server has gone, and how it looks for the next."""

import contextlib
import select
import socket
import socketserver
import threading
import time

import pytest
import zmq

import augd
from augd import _system
from augd._transport import pool
from augd._transport.connection import ServerConnection
from augd._transport.endpoint import Endpoint
from augd._transport.request import Deadline, Lost
from augd_protocol import codec, messages
from tests.support.clock import Clock
from tests.support.servers import Server, free_port, run_script
from tests.support.systems import needs_unix_sockets, not_on_windows
from tests.support.traffic import shift


def test_the_reply_is_taken_and_the_server_is_still_known_to_be_gone(monkeypatch):
    """A last reply can arrive after the side socket has closed, and ZeroMQ may never report the end."""
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger = 0
        address = f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}"
        side, servers_side = socket.socketpair()
        connection = ServerConnection(context, Endpoint(address, "", _system.Route(address), side))
        try:
            connection.send(b"request")
            client, _ = router.recv_multipart()
            servers_side.close()

            def reply_while_the_client_waits(dealer, timeout):
                monkeypatch.undo()
                router.send_multipart([client, codec.encode(messages.Done(1, {}))])
                return dealer.poll()

            monkeypatch.setattr(zmq.Socket, "poll", reply_while_the_client_waits)
            assert connection.receive(Deadline(10)) == (messages.Done(1, {}), [])
            assert connection.stale
            with pytest.raises(Lost):
                connection.receive(Deadline(10))
        finally:
            connection.close()


@contextlib.contextmanager
def forwarder(port):
    """As `ssh -L`, it accepts a connection before it knows whether the server is up. Gives its address and its log."""
    accepted = []

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            accepted.append(self.client_address)
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as onward:
                other = {onward: self.request, self.request: onward}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(2**16):
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"tcp://127.0.0.1:{listener.server_address[1]}", accepted
        finally:
            listener.shutdown()


def test_an_idle_client_does_not_knock_at_a_forwarder_whose_server_is_down():
    """Each knock would leave an event unread, and some thousands of those stop all of a process's sockets."""
    port = free_port()
    with Server("--bind", f"tcp://127.0.0.1:{port}") as server, forwarder(port) as (address, accepted):
        shift(address)
        server.restart()
        time.sleep(0.2)
        assert len(accepted) == 1
        shift(address)


def test_the_pauses_between_tries_grow(monkeypatch):
    clock, tries = Clock(monkeypatch), []

    def hang_up(*_):
        tries.append(clock.now)
        raise Lost

    monkeypatch.setattr(ServerConnection, "greet", hang_up)
    with pytest.raises(augd.ServerUnavailable):
        shift(f"tcp://127.0.0.1:{free_port()}", timeout=60)
    assert len(tries) < 60
    assert tries[1] < 0.1
    assert tries[-1] > 59.8


@pytest.mark.parametrize("call", [shift, augd.status])
def test_a_call_waits_for_a_tcp_server_that_comes_up_late(call):
    address = f"tcp://127.0.0.1:{free_port()}"
    with contextlib.ExitStack() as running:
        starter = threading.Thread(target=running.enter_context, args=[Server("--bind", address)])
        starter.start()
        try:
            call(address, timeout=60)
        finally:
            starter.join()


@needs_unix_sockets
def test_the_side_socket_of_a_server_that_came_up_late_is_watched(server):
    before_it_was_up = Endpoint(server.address, "", _system.Route(server.address), None)
    with contextlib.closing(pool.connect(before_it_was_up)) as connection:
        connection.greet(Deadline(60))
        assert not connection.stale
        connection._side.shutdown(socket.SHUT_RD)
        assert connection.stale


FEW_DESCRIPTORS = """
import resource, time, augd, numpy as np
from concurrent.futures import ThreadPoolExecutor

class Slow:
    shape, dtype = (8, 8), np.dtype(np.float32)

    def __getitem__(self, index):
        time.sleep(0.02)
        return np.ones(self.shape, self.dtype)[index]

aug = augd.Pipeline([augd.Brightness(2)], axes="YX")
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
with ThreadPoolExecutor(64) as threads:
    assert all((result == 2).all() for result in threads.map(aug, [Slow()] * 64))
"""


@not_on_windows("Windows has no limit on descriptors")
def test_threads_keep_within_a_limit_on_descriptors_that_is_set_after_the_import(server, tmp_path):
    assert run_script(FEW_DESCRIPTORS, tmp_path).stderr == ""


def test_a_server_too_old_to_state_its_release_is_named_plainly(server, monkeypatch):
    pool.close_idle()
    monkeypatch.setattr(ServerConnection, "greet", lambda *_: None)
    with pytest.raises(augd.ServerUnavailable, match="is an older augd, and this program has augd"):
        shift(server.address)
