"""One switch with a controller, two hosts and a delegate:  admin, scada, laptop, cell ── plc"""

import sys
import time
from datetime import UTC, datetime

from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import clocks
from support.topology import without_ipv6

ADDRESSES = {"admin": "10.0.0.1", "scada": "10.0.0.10", "laptop": "10.0.0.7", "cell": "10.0.0.2", "plc": "10.0.0.21"}
NODES = "scada", "laptop", "cell"
BY_HAND = """\
version: 1
domain: plant
legacy: [arp]
hosts:
  admin: {addresses: 10.0.0.1}
  scada: {addresses: 10.0.0.10}
  laptop: {addresses: 10.0.0.7}
  plc: {addresses: 10.0.0.21, via: cell}
delegates:
  cell: {inside: inside, outside: eth0, address: 10.0.0.2}
flows:
  - {from: laptop, to: [scada, plc], services: udp/5000}
"""
POLICY = "controller: {host: admin, patience: 3s, drain: 0.05s}\n" + BY_HAND


def expiring(seconds, flow="from: laptop, to: [scada, plc], services: udp/5001-5003"):
    """A line for the end of a policy."""
    return f"  - {{{flow}, expires: '{datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()}'}}\n"


class Segment(Fleet):
    """`clock` is the controller's time of day."""

    hopper = f"{sys.executable} -P {clocks.__file__}"

    def __init__(self, machine, folder, policy=POLICY, names=NODES):
        self.clock, self.names, self._sockets = clocks.SettableClock(folder / "clock"), names, {}
        switch = without_ipv6(machine.node("switch"))
        switch.ip("link add name switch up type bridge")
        nodes = {name: without_ipv6(machine.node(name)) for name in ("admin", *names)}
        for name, node in nodes.items():
            switch.connect(name, node, "eth0", "master switch")
        if cell := nodes.get("cell"):
            nodes["plc"] = without_ipv6(machine.node("plc"))
            cell.connect("inside", nodes["plc"], "eth0")
            cell.ip("link add name br0 up type bridge", "link set eth0 master br0", "link set inside master br0")
        for name, node in nodes.items():
            node.ip(f"address add {ADDRESSES[name]}/24 dev {'br0' if name == 'cell' else 'eth0'}")
        super().__init__(Domain(folder, policy), nodes.pop("admin"), nodes)

    def follow(self):
        self.start(CONTROLLER)
        for name in self.names:
            self.enrol(name)
        assert wait_until(self.are_current)
        return self

    def start(self, name):
        if name != CONTROLLER:
            return super().start(name)
        command = f"{self.hopper} {self.clock.path} controller --state {self.domain.state}"
        self._pids[name] = self.nodes[name].start(command, "listening")

    def passes(self, sender, receiver, port):
        """Whether a datagram arrives."""
        if (receiver, port) not in self._sockets:
            self._sockets[receiver, port] = self.nodes[receiver].socket(ADDRESSES[receiver], port=port)
        source = self.nodes[sender].socket(ADDRESSES[sender])
        try:
            source.sendto(b"hello", (ADDRESSES[receiver], port))
        except OSError:
            return False
        finally:
            source.close()
        return self._sockets[receiver, port].receive_all(1, 0.3) == [b"hello"]
