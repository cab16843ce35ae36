"""Small networks."""

import socket

from hopper.bundle import Device
from lab.domain import Domain
from lab.machine import wait_until
from support import A4, A6, A_MAC, B4, B6, B_MAC, encode, epoch, packed


def without_ipv6(node):
    """So that a node says nothing of its own accord."""
    node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
    return node


def bridge(machine, attach=True):
    """near ── bridge ── far. Gives the bridge, and a tap at each end."""
    middle, near, far = (without_ipv6(machine.node(name)) for name in ("bridge", "near", "far"))
    middle.ip("link add name bridge up type bridge mcast_snooping 0")
    for name, end in (("near", near), ("far", far)):
        middle.connect(name, end, "eth0")
        middle.ip(f"link set dev {name} master bridge", f"link set dev {name} type bridge_slave learning off")
        if attach:
            middle.attach(name)
    assert wait_until(lambda: middle.run("bridge link").count("state forwarding") == 2)
    return middle, near.tap("eth0"), far.tap("eth0")


class Wire:
    """A host with the module, and the bare other end of its cable. The host is B of the vectors, or else A.

    `keeper` is the node that has the keys, and `options` go with every load.
    """

    def __init__(self, machine, is_b=True, mtu=1500, options=""):
        a, b = (A_MAC, A4, A6), (B_MAC, B4, B6)
        (mac, *self.addresses), (peer_mac, *peers) = (b, a) if is_b else (a, b)
        self.host, self.peer = machine.node("host"), without_ipv6(machine.node("peer"))
        self.host.write("/proc/sys/net/ipv6/conf/default/addr_gen_mode", b"1")
        self.host.connect("eth0", self.peer, "eth0", f"address {mac} mtu {mtu}", f"address {peer_mac} mtu {mtu}")
        self.host.ip(
            f"address add {self.addresses[0]}/24 dev eth0",
            f"address add {self.addresses[1]}/64 dev eth0 nodad",
            *(f"neighbour add {peer} lladdr {peer_mac} dev eth0" for peer in peers),
        )
        self.tap, self.keeper, self.options = self.peer.tap("eth0"), self.host, options

    def load(self, *arguments, options="", serial=1, mtu=1500, legacy=None, settings=None, **share):
        share = epoch(*arguments, addresses=self.addresses, **share)
        self.install(share, options=options, serial=serial, mtu=mtu, legacy=legacy, **settings or {})

    def install(self, *epochs, options="", **settings):
        self.keeper.load(encode(*epochs, **settings), f"{options} {self.options}")

    def judge(self, frames):
        """Sends frames to the host, and counts its verdicts on them."""
        before = self._counters()
        self.tap.send_all(list(frames))
        return {name: count - before[name] for name, count in self._counters().items() if count != before[name]}

    def _counters(self):
        status = self.keeper.show()
        counters = status["dropped"] | {f"spared {name}": count for name, count in status["would_drop"].items()}
        # What the host itself fails to send, such as an ICMP error, is no verdict.
        return counters | {"passed": status["passed"], "legacy": status["admitted"], "no_flow": 0, "spared no_flow": 0}

    def sent(self, count):
        """The tagged frames that the host has sent."""
        frames = []
        while len(frames) < count and (arrived := self.tap.receive_all(1)):
            frames += [frame for frame in arrived if frame[23 if frame[12] == 8 else 20] == 253]
        return frames


class Cell(Wire):
    """The same, but the host is a plain device, and a delegate in its cable has the keys."""

    def __init__(self, machine):
        super().__init__(machine)
        self.keeper, self.peer = self.peer, without_ipv6(machine.node("outside"))
        self.keeper.ip("link add name bridge up type bridge mcast_snooping 0")
        self.keeper.ip("link set dev eth0 address 02:00:00:00:00:dd master bridge")
        self.keeper.connect("outside", self.peer, "eth0", "master bridge", f"address {A_MAC}")
        self.tap = self.peer.tap("eth0")

    def install(self, *epochs, stage="enforce", **settings):
        devices = [Device(packed(address), stage, packed(B_MAC)) for address in self.addresses]
        super().install(*epochs, devices=devices, inside=["eth0"], outside="outside", **settings)


class Plant:
    """client ── router ── server, with a real domain's keys in the module and in XDP."""

    CLIENT = ("10.0.1.10", "fd00:1::10")
    SERVER = ("10.0.2.21", "fd00:2::21")

    def __init__(self, machine, folder, policy, load=True):
        self.domain = Domain(folder, policy)
        self.nodes = {name: machine.node(name) for name in ("client", "router", "server")}
        self.client, self.router, self.server = self.nodes.values()
        for number, (name, addresses) in enumerate((("client", self.CLIENT), ("server", self.SERVER)), 1):
            port, gateways = f"to-{name}", (f"10.0.{number}.1", f"fd00:{number}::1")
            self.router.connect(port, self.nodes[name], "eth0", f"address 02:00:00:00:0{number}:01")
            for node, device, (ipv4, ipv6) in ((self.router, port, gateways), (self.nodes[name], "eth0", addresses)):
                node.ip(f"address add {ipv4}/24 dev {device}", f"address add {ipv6}/64 dev {device}")
            self.nodes[name].ip("link set dev lo up", *(f"route add default via {gateway}" for gateway in gateways))
        self.router.run("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
        if load:
            self.load()
            # A native XDP program on a veth would turn the peer's GSO off.
            self.router.attach("to-client", "to-server", mode="xdpgeneric")

    def load(self, *names):
        for name in names or self.nodes:
            self.nodes[name].load(self.domain.bundle(name))

    def connect(self, family, port):
        """Both ends of a TCP connection from the client."""
        listener = self.server.socket(self.SERVER[family], socket.SOCK_STREAM, port)
        listener.listen()
        client = self.client.socket(self.CLIENT[family], socket.SOCK_STREAM)
        client.connect((self.SERVER[family], port))
        return client, listener.accept()

    def drops(self):
        """Everything dropped anywhere, but for what the nodes' own stacks say unasked."""
        return {
            (name, reason): count
            for name, node in self.nodes.items()
            for reason, count in node.drops().items()
            if reason not in ("no_flow", "untagged")
        }
