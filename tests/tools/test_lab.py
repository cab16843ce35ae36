"""What the other tests count on in the lab itself."""

import socket

import pytest

from support import A4, B4


def test_a_destroyed_node_leaves_no_connection_that_could_speak_in_a_later_test(native):
    server = native.node("server")
    with native.scope():
        client = native.node("client")
        server.connect("eth0", client, "eth0")
        for node, address in ((client, A4), (server, B4)):
            node.ip(f"address add {address}/24 dev eth0")
        listener = server.socket(B4, socket.SOCK_STREAM, 502)
        listener.listen()
        client.socket(A4, socket.SOCK_STREAM).connect((B4, 502))
        accepted = listener.accept()
    with pytest.raises(ConnectionResetError):
        accepted.recv(1)
