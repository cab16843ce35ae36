"""Nodes that count, around the controller's loop with no network. The test keeps the time."""

import random
import struct
import time
from contextlib import ExitStack

from hopper.bundle.layout import pack_flow
from hopper.control import messages
from hopper.state.flows.counters import RECEIVED, SENT
from hopper.util import prefixes
from support import offline_controller

_TAKES_POLLS = 16
_ABILITIES = offline_controller.record(9, struct.pack(">BQ", 0xFF, 2**64 - 1) + b"0.2.0")
_PART = 20


def name_of(flow, way):
    start, size = pack_flow(flow), len(prefixes.split(flow.sender)[0])
    return start[:3] + bytes([way]) + start[4 : 8 + size] + start[24 : 24 + size]


class Meter:
    """A node's counters. It sends them all in each reading, as a hopperd does that has just started."""

    def __init__(self):
        self.mark, self.began = random.getrandbits(64) | 1, time.time()
        self.counters, self.missed, self.flags, self._reading = {}, 0, 0, 0

    def add(self, flow, way, packets=1, size=100):
        before = self.counters.get(name := name_of(flow, way), (0, 0))
        self.counters[name] = before[0] + packets, before[1] + packets * size

    def answer(self, poll):
        number, _, _, _, place = struct.unpack(">IQQQI", poll[1:])
        self._reading = self._reading if place else max(int(1000 * (time.time() - self.began)), self._reading + 1)
        part, more = list(self.counters.items())[place : place + _PART], place + _PART < len(self.counters)
        fields = number, self.mark, self._reading, self.missed, (place + _PART) * more, self.flags
        entries = (name + struct.pack(">QQ", *amount) for name, amount in part)
        return struct.pack(">BIQQQIB", messages.COUNTS, *fields) + b"".join(entries)


class Counting:
    """For the state in the present folder. The nodes in `meters` answer, through `deliver`."""

    def __init__(self, monkeypatch, nodes):
        self._monkeypatch, self._stack, self._passed = monkeypatch, ExitStack(), 0
        wall, uptime = time.time(), time.monotonic()
        monkeypatch.setattr(time, "time", lambda: wall + self._passed)
        for name in ("monotonic", "clock_gettime"):
            monkeypatch.setattr(time, name, lambda *_: uptime + self._passed)
        self.meters = {node: Meter() for node in nodes}
        self.deliver = lambda answer: [answer]
        self.restart()

    def restart(self):
        self.close()
        self.controller = self._stack.enter_context(offline_controller.running(self._monkeypatch))
        self._waiting = []
        self.controller.server._channel.send = lambda line, message: self._waiting.append((line, message))

    def close(self):
        self._stack.close()

    def send(self, flow, sender=None, receiver=None, **amount):
        for node, way in ((sender, SENT), (receiver, RECEIVED)):
            if node:
                self.meters[node].add(flow, way, **amount)

    def wait(self, seconds=10):
        """Lets the time pass, and then has the controller read each node and post the result."""
        self._passed += seconds
        server = self.controller.server
        self._do_chores()
        for node in self.meters:
            self.controller.hear(node, _TAKES_POLLS, _ABILITIES)
        for _ in range(30):
            self._passed += 0.05
            server._fleet.poller.work(time.monotonic())
            while self._waiting:
                line, message = self._waiting.pop(0)
                if message[0] == messages.POLL and (meter := self.meters.get(line.installation.node)):
                    for answer in self.deliver(meter.answer(message)):
                        server._hear(server._fleet.peers[line.installation.identifier], answer)
        self._do_chores()

    def _do_chores(self):
        self.controller.now = max(self.controller.now, time.monotonic())
        self.controller.tick()
