"""A server's last reply can arrive after its side socket has closed, and ZeroMQ may never report that it has gone."""

import socket

import pytest
import zmq

from augd import _system
from augd._transport.connection import ServerConnection
from augd._transport.endpoint import Endpoint
from augd._transport.request import Deadline, Lost
from augd_protocol import codec, messages


def test_the_reply_is_taken_and_the_server_is_still_known_to_be_gone(monkeypatch):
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
