"""The controller's loop with no network: reports go straight in."""

import struct
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import Mock

from hopper.control import server
from hopper.control.metrics import Collector, Health
from hopper.state import state_at


def record(kind, value):
    return struct.pack(">HH", kind, len(value)) + value


def collected():
    """The metrics of a leader."""
    return list(Collector(state_at("state"), lambda: Health("plant", True, True, True)).collect())


class Controller:
    def __init__(self, stack):
        self.server, self.now = server.Server(state_at("state"), stack), time.monotonic()
        self.tick()

    def tick(self):
        self.now += 2
        self.server._chores(self.now)

    def hear(self, node, flags=0, more=b"", finished=0):
        (peer,) = (peer for peer in self.server._fleet.peers.values() if peer.node == node)
        peer.line.installation.generation = 1
        state = record(1, struct.pack(">QB", self.server.domain.serial, flags)) + record(
            2, struct.pack(">I??", 1, 0, 1)
        )
        self.server._hear(peer, struct.pack(">BII", 1, 1, finished) + state + more)

    def rounds(self, count, nodes):
        for _ in range(count):
            for node in nodes:
                self.hear(node)
            self.tick()


@contextmanager
def running(monkeypatch):
    """On the state in the present folder."""
    wire = Mock(addresses=[bytes([10, 0, 1, 5])], port=4253, bad_tags={}, dropped={})
    monkeypatch.setattr(server, "ControlChannel", lambda _: Mock(wire=wire, lines={}, unsaved={}))
    monkeypatch.setattr(server, "Wire", Mock(return_value=wire))
    monkeypatch.setattr(server, "syslog", Mock())
    monkeypatch.setattr(server, "say", Mock())
    with ExitStack() as stack:
        yield Controller(stack)
