"""The plant's work. A job starts its servers, and returns a function that does the work once and checks the result."""

import itertools
import socket
from pathlib import Path

PROGRAMS = Path(__file__).parent.with_name("programs")
# Each round writes new values, so that no earlier round can answer for it.
values = itertools.count(1)


def needs(*flows):
    """Notes the flows that `learn` must find for a job, each as "sender receiver service"."""

    def note(job):
        job.flows = {tuple(flow.split()) for flow in flows}
        return job

    return note


def call(client, address, server, port):
    """Moves bulk data both ways over TCP. Returns the client's address, as the server sees it."""
    listener, near = server.socket("0.0.0.0", socket.SOCK_STREAM, port), client.socket("0.0.0.0", socket.SOCK_STREAM)
    listener.listen()
    near.connect((address, port))
    far = listener.accept()
    assert near.stream_to(far, 50_000) and far.stream_to(near, 50_000)
    seen = far.getpeername()[0]
    # The server closes last, so that its port is free again at once.
    near.close()
    assert far.recv(1) == b""
    far.close()
    listener.close()
    return seen
