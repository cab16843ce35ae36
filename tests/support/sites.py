"""A plant under a controller. The hosts run the module in a guest, and the router and the controller run here.

scada, historian ── near ── router ── far ── plc, sensor
"""

import contextlib
import itertools
import socket

from hopper.state import state_at
from lab import boot, load
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until

HOSTS = {"scada": "10.0.1.10", "historian": "10.0.1.20", "plc": "10.0.2.21", "sensor": "10.0.2.31"}
POLICY = f"""\
version: 1
domain: plant
controller: {{host: admin, patience: 2m, drain: 0.05s}}
legacy: [arp]
hosts:
  admin: {{addresses: 10.0.9.5}}
{"".join(f"  {name}: {{addresses: {address}}}{chr(10)}" for name, address in HOSTS.items())}
forwarders:
  router: {{address: 10.0.9.1}}
flows:
  - {{from: scada, to: [plc, historian], services: [udp/any, tcp/502]}}
  - {{from: sensor, to: plc, services: [udp/any, tcp/502]}}
"""
ACROSS, NEAR, FAR = ("scada", "plc"), ("scada", "historian"), ("sensor", "plc")
CRYPTO = [
    "{}",
    "{suite: speck-blake3, macs: 4}",
    "{suite: siphash-chacha20}",
    "{macs: 32, mac_bytes: 4}",
    "{suite: speck-blake3, macs: 3, mac_bytes: 7}",
]


@contextlib.contextmanager
def cabled(native_machine):
    """This machine, a node on it with a switch for each side, and the guest."""
    with native_machine.scope(), contextlib.ExitStack() as stack:
        cables = native_machine.node("cables")
        guest = stack.enter_context(boot.guest("6.12", options="panic_on_warn=1", beside=cables, taps=["tap0", "tap1"]))
        guest.root.run("modprobe hopper")
        for node, port in ((guest.root, "eth"), (cables, "tap")):
            node.write("/proc/sys/net/ipv6/conf/all/disable_ipv6", b"1")
            for side in (0, 1):
                node.ip(
                    f"link add name switch{side} up type bridge", f"link set dev {port}{side} up master switch{side}"
                )
        yield native_machine, cables, guest


class Site(Fleet):
    def __init__(self, machines, folder, policy=POLICY):
        native, self.cables, self.guest = machines
        self.listeners, self.ports = {}, itertools.count(5000)
        admin, router = native.node("admin"), native.node("router")
        for node in (admin, router):
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        router.connect("admin", admin, "eth0")
        admin.ip("address add 10.0.9.5/24 dev eth0", "route add default via 10.0.9.1")
        router.run("ip address add 10.0.9.1/24 dev admin; echo 1 >/proc/sys/net/ipv4/ip_forward")
        for side, port in enumerate(("near", "far")):
            self.cables.connect(f"{port}{next(_NUMBERS)}", router, port, f"master switch{side}")
            router.ip(f"address add 10.0.{side + 1}.1/24 dev {port}")
        super().__init__(Domain(folder, policy), admin, {"router": router, **{name: self.host(name) for name in HOSTS}})
        self.start(CONTROLLER)
        for name in ("router", *HOSTS):
            self.enrol(name)
        assert wait_until(self.are_current)

    def host(self, name):
        node, network = self.guest.node(name), int(HOSTS[name].split(".")[2])
        node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        peer = f"peer name eth0 address 02:00:00:00:00:{HOSTS[name][-2:]} netns {node.namespace}"
        self.guest.root.run(f"ip link add port{next(_NUMBERS)} up master switch{network - 1} type veth {peer}")
        node.ip(
            "link set dev eth0 up", f"address add {HOSTS[name]}/24 dev eth0", f"route add default via 10.0.{network}.1"
        )
        return node

    def datagrams(self, sender, receiver, port=0):
        sink = self.nodes[receiver].socket(HOSTS[receiver], port=port)
        source = self.nodes[sender].socket(HOSTS[sender])
        source.connect(sink.getsockname())
        return source, sink

    def stream(self, sender, receiver):
        listener = self.listeners.get(receiver)
        if not listener:
            listener = self.listeners[receiver] = self.nodes[receiver].socket(HOSTS[receiver], socket.SOCK_STREAM, 502)
            listener.listen()
        source = self.nodes[sender].socket(HOSTS[sender], socket.SOCK_STREAM)
        source.connect((HOSTS[receiver], 502))
        return source, listener.accept()

    def delay(self, sender, receiver):
        """Packets on this path take 0.6 s, so that the sender's reports overtake them."""
        self.nodes[sender].run(
            "tc qdisc add dev eth0 root handle 1: prio; tc qdisc add dev eth0 parent 1:3 netem delay 600ms;"
            f"tc filter add dev eth0 parent 1: protocol ip u32 match ip dst {HOSTS[receiver]} flowid 1:3"
        )

    @contextlib.contextmanager
    def losing_nothing(self, *paths):
        """UDP and TCP on each path, in messages that take two packets."""
        pairs = [pair for path in paths for pair in (self.datagrams(*path, port=next(self.ports)), self.stream(*path))]
        running = self.guest.call(load.start, [(a.handle, b.handle) for a, b in pairs], 0.02 * len(paths), 1600)
        try:
            yield
        finally:
            tallies = self.guest.call(load.stop, running)
        assert [tally.sent - tally.arrived for tally in tallies] == [0] * len(pairs), self.drops()
        assert min(tally.sent for tally in tallies) > 10
        self.delivered = sum(tally.arrived for tally in tallies)

    def drops(self):
        nodes = {name: node for name, node in self.nodes.items() if name != CONTROLLER}
        return {(name, reason): count for name, node in nodes.items() for reason, count in node.drops().items()}

    def step(self):
        with state_at(self.domain.state).transaction() as state:
            return state.require().step


_NUMBERS = itertools.count()
