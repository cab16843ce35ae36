"""Networks with delegates in them."""

import socket
import zlib

from lab.domain import Domain
from support.topology import without_ipv6


def mac_of(name):
    return "02:00:" + zlib.crc32(name.encode()).to_bytes(4).hex(":")


class Floor:
    """Nodes on one switch. Hosts hang on it directly, and devices behind a delegate that bridges."""

    def __init__(self, machine, folder, policy, ipv6=False):
        self.machine, self.domain, self.nodes, self.addresses = machine, Domain(folder, policy), {}, {}
        self._ipv6 = ipv6
        self.switch = self.bridge("switch")

    def node(self, name):
        made = self.nodes[name] = self.machine.node(name)
        return made if self._ipv6 else without_ipv6(made)

    def bridge(self, name):
        made = self.node(name)
        made.ip("link add name bridge up type bridge mcast_snooping 0")
        return made

    def delegate(self, name):
        made = self.bridge(name)
        self.switch.connect(name, made, "outside", "master bridge")
        made.ip("link set dev outside master bridge")
        return made

    def host(self, name, *addresses, behind="switch"):
        made, self.addresses[name] = self.node(name), addresses
        self.nodes[behind].connect(f"to-{name}", made, "eth0", "master bridge", f"address {mac_of(name)}")
        made.ip("link set dev lo up", *(f"address add {at}/{64 if ':' in at else 24} dev eth0" for at in addresses))
        return made

    def load(self, *names, options=""):
        for name in names:
            self.nodes[name].load(self.domain.bundle(name), options)

    def datagrams(self, sender, receiver, port, family=0):
        sink = self.nodes[receiver].socket(self.addresses[receiver][family], port=port)
        source = self.nodes[sender].socket(self.addresses[sender][family])
        source.connect(sink.getsockname())
        return source, sink

    def stream(self, client, server, port, family=0):
        listener = self.nodes[server].socket(self.addresses[server][family], socket.SOCK_STREAM, port)
        listener.listen()
        near = self.nodes[client].socket(self.addresses[client][family], socket.SOCK_STREAM)
        near.connect(listener.getsockname())
        return near, listener.accept()

    def drops(self, *names):
        """But for what the nodes' own stacks say unasked."""
        found = {(name, reason): count for name in names for reason, count in self.nodes[name].drops().items()}
        return {place: count for place, count in found.items() if place[1] != "no_flow" or not self._ipv6}
