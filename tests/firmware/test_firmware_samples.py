"""Zephyr's own samples, built with CONFIG_HOPPER=y and a storage partition, in a domain on one link."""

import socket

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper import layer
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until

# The samples set these addresses themselves.
SERVER, CLIENT = ("192.0.2.1", "2001:db8::1"), ("192.0.2.2", "2001:db8::2")
ADMIN = ("192.0.2.5", "2001:db8::5")
ECHO, COAP = 4242, 5683
POLICY = """\
version: 1
domain: samples
controller: {{host: admin, patience: 2m, drain: 0.5s}}
legacy: [arp, nd, mld]
hosts:
  admin: {{addresses: {admin}}}
  client: {{addresses: {client}}}
  server: {{addresses: {server}}}
flows:
  - {{from: client, to: server, services: [{services}]}}
"""


class Link(Fleet):
    """`families` picks from the pairs of addresses. The device is enrolled by a paste, and then rekeyed."""

    def __init__(self, native, cables, device, folder, families, services):
        admin, self.client = native.node("admin"), native.node("client")
        cables.ip("link add name switch up type bridge mcast_snooping 0", "link set dev zeth0 master switch")
        for name, node, (ipv4, ipv6) in (("admin", admin, ADMIN), ("client", self.client, CLIENT)):
            cables.connect(name, node, "eth0", "master switch")
            node.ip(f"address add {ipv4}/24 dev eth0", f"address add {ipv6}/64 dev eth0 nodad", "link set dev lo up")
        addresses = {"admin": ADMIN, "client": CLIENT, "server": SERVER}
        policy = POLICY.format(services=services, **{name: list(pair[families]) for name, pair in addresses.items()})
        super().__init__(Domain(folder, policy), admin, {"client": self.client})
        self.device, self.wire = device, cables.tap("zeth0")
        self.start(CONTROLLER)
        self.enrol("client")
        assert device.paste(self.domain.enrolment("server")) == "loaded"
        assert wait_until(lambda: self.are_current("client", "server"), 60), self.status()
        self.domain.run("rekey", "--wait")

    def ask(self, family, port, request):
        asking = self.client.socket(CLIENT[family])
        asking.sendto(request, (SERVER[family], port))
        return asking.recv(2000)

    def serves_only_tagged(self, family, port, request):
        """Also after a power cut, with no controller."""
        self.kill(CONTROLLER)
        self.device.reboot()
        asking = self.client.socket(CLIENT[family])
        assert wait_until(lambda: asking.sendto(request, (SERVER[family], port)) and asking.receive_all(1, 1), 30)
        answers = [
            frame for frame in map(Ether, self.wire.receive_all()) if frame[1].fields.get("src") == SERVER[family]
        ]
        assert {layer.Hopper in frame for frame in answers if UDP in frame} == {True}
        before = self.device.numbers()["untagged"]
        network = (IP, IPv6)[family](src=CLIENT[family], dst=SERVER[family])
        self.wire.send(bytes(Ether(src=answers[-1].dst, dst=answers[-1].src) / network / UDP(dport=port) / request))
        return wait_until(lambda: self.device.numbers()["untagged"] > before, 10)


@pytest.mark.application("echo")
def test_the_echo_server_serves_udp_and_tcp_over_both_families(native, cables, device, tmp_path):
    link = Link(native, cables, device, tmp_path, slice(0, 2), f"udp/{ECHO}, tcp/{ECHO}")
    for family in (0, 1):
        for message in (b"short", bytes(range(250)) * 4):
            assert link.ask(family, ECHO, message) == message
        connection = link.client.socket(CLIENT[family], socket.SOCK_STREAM)
        connection.connect((SERVER[family], ECHO))
        connection.send(b"over TCP")
        assert connection.recv(99) == b"over TCP"
    assert link.serves_only_tagged(0, ECHO, b"again")


@pytest.mark.application("coap")
def test_the_coap_server_serves_its_resources(native, cables, device, tmp_path):
    link = Link(native, cables, device, tmp_path, slice(1, 2), f"udp/{COAP}")
    confirmable_get, content = b"\x40\x01\x00\x07", b"\x60\x45\x00\x07"
    answer = link.ask(1, COAP, confirmable_get + b"\xb4test")
    assert answer.startswith(content) and b"MID: 7" in answer
    assert link.serves_only_tagged(1, COAP, confirmable_get + b"\xb4test")
