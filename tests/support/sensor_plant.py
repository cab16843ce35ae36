"""The firmware's sensor in a domain.

admin, historian ── router ── switch ── sensor
"""

from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import Parameters, flow_keys
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until

SENSOR, HISTORIAN = ("10.0.2.31", "fd00:2::31"), ("10.0.1.10", "fd00:1::10")
ROUTER_MAC = "02:00:00:00:02:01"
POLICY = """\
version: 1
domain: plant
controller: {host: admin, patience: 2m, drain: 0.5s}
legacy: [arp, nd, mld]
hosts:
  admin: {addresses: 10.0.9.5}
  historian: {addresses: [10.0.1.10, "fd00:1::10"]}
  sensor: {addresses: [10.0.2.31, "fd00:2::31"], router: [10.0.2.1/24, "fd00:2::1/64"]}
forwarders:
  router: {address: 10.0.9.1}
flows:
  - {from: sensor, to: historian, services: [udp/4001, tcp/1883]}
  - {from: historian, to: sensor, services: [udp/4000, tcp/4000, ping]}
"""
SEALED = f"{POLICY}crypto: {{suite: siphash-chacha20}}"
ENCRYPTING = SEALED.replace("1883]}", "1883], encrypt: true}").replace("ping]}", "ping], encrypt: true}")


class Plant(Fleet):
    """The sensor is yet to be enrolled."""

    def __init__(self, native, cables, device, folder, policy=POLICY):
        nodes = {name: native.node(name) for name in ("admin", "historian", "router")}
        admin, self.historian, self.router = nodes.values()
        self.device = device
        cables.ip("link add name switch up type bridge mcast_snooping 0", "link set dev zeth0 master switch")
        cables.connect("uplink", self.router, "field", "master switch", f"address {ROUTER_MAC}")
        self.router.ip("address add 10.0.2.1/24 dev field", "address add fd00:2::1/64 dev field")
        for name, net, last in (("admin", 9, 5), ("historian", 1, 10)):
            self.router.connect(name, nodes[name], "eth0")
            for node, port, host in ((self.router, name, 1), (nodes[name], "eth0", last)):
                node.ip(f"address add 10.0.{net}.{host}/24 dev {port}", f"address add fd00:{net}::{host}/64 dev {port}")
            nodes[name].ip("link set dev lo up", f"route add default via 10.0.{net}.1")
            nodes[name].ip(f"route add default via fd00:{net}::1")
        self.router.run("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
        self.wire, self.mac = cables.tap("zeth0"), device.mac()

        super().__init__(Domain(folder, policy), nodes.pop("admin"), nodes)
        self.start(CONTROLLER)
        for name in nodes:
            self.enrol(name)
        assert wait_until(self.are_current)
        self.readings = [self.historian.socket(address, port=4001) for address in HISTORIAN]
        self.asking = [self.historian.socket(address) for address in HISTORIAN]

    def enrol_sensor(self, state="current"):
        self.enrolment = self.domain.enrolment("sensor")
        self.device.cut_power()
        self.device.flash(self.enrolment)
        self.device.power_on()
        self.await_sensor(state)
        return self

    def await_sensor(self, state, seconds=15):
        """Until it is in this state with the latest bundle."""

        def is_there():
            status = self.status()
            return (status["sensor"]["state"], status["sensor"]["serial"]) == (state, status["router"]["serial"])

        assert wait_until(is_there, seconds), self.status()["sensor"]

    def ask(self, command, family=0):
        self.asking[family].sendto(command, (SENSOR[family], 4000))
        return self.asking[family].recv(9000)

    def start_broker(self):
        self.historian.write("/var/lib/mosquitto.conf", b"listener 1883\nallow_anonymous true\nuser root\n")
        self.historian.start("mosquitto -c /var/lib/mosquitto.conf", ready="running")
        subscriber = self.historian.start("mosquitto_sub -h 127.0.0.1 -v -t 'sensors/#'")
        assert wait_until(lambda: "/reading" in self.historian.output_of(subscriber))
        return subscriber

    def from_sensor(self):
        """The tagged frames since the last call."""
        frames = [Ether(frame) for frame in self.wire.receive_all()]
        return [frame for frame in frames if frame.src == self.mac and layer.Hopper in frame]

    def tagged(self, datagram, flags=0, **header):
        """As the historian could, and past the router."""
        frame = bytes(Ether(src=ROUTER_MAC, dst=self.mac) / IP(src=HISTORIAN[0], dst=SENSOR[0]) / datagram)
        keys = flow_keys("aes-sha256", self.domain.root_keys(), layer.flow_of(frame, flags))
        return layer.tag(frame, Parameters(), keys, epoch=1, flags=flags, **header)

    def tag_drops(self):
        """On every node, of tagged packets."""
        counts = {name: self.nodes[name].drops() for name in ("historian", "router")} | {
            "sensor": self.device.numbers()
        }
        others = ("passed", "legacy", "sent", "untagged", "no_flow", "cycles sending", "cycles receiving")
        return {(name, why): n for name, some in counts.items() for why, n in some.items() if n and why not in others}
