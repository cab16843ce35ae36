"""Three sites behind NAT, in a guest. The controller runs here, and reaches two of them only through the relay.

admin ── main-router ── city ──┐          ┌── mobile ──┬─ dam-router ── plc         link sluice
scada ──┘                      └─ internet ┘           └─ well-router ── sensor     link weir
                                    hub
"""

import contextlib
import itertools
import socket
import time

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from hopper.bundle import decode
from lab import boot, load
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import packed
from support.hopperd import start
from support.topology import without_ipv6

HOSTS = {"scada": "10.0.1.10", "plc": "10.0.2.21", "sensor": "10.0.3.31"}
ROUTERS = {"scada": "main-router", "plc": "dam-router", "sensor": "well-router"}
PATHS = [path for far in ("plc", "sensor") for path in (("scada", far), (far, "scada"))]
HUB = "198.51.100.9"
POLICY = f"""\
version: 1
domain: plant
controller: {{host: admin, drain: 0.5s}}
legacy: [arp]
hosts:
  admin: {{addresses: 10.0.8.5}}
{"".join(f"  {name}: {{addresses: {address}}}{chr(10)}" for name, address in HOSTS.items())}
forwarders:
  main-router: {{address: 10.0.8.1}}
  dam-router: {{address: 10.0.2.1}}
  well-router: {{address: 10.0.3.1}}
relays:
  hub: {{address: {HUB}}}
links:
  sluice: {{relay: hub, id: 1, ends: {{main-router: {{inner: 10.0.9.1/30}}, dam-router: {{inner: 10.0.9.2/30}}}}}}
  weir: {{relay: hub, id: 2, ends: {{main-router: {{inner: 10.0.9.5/30}}, well-router: {{inner: 10.0.9.6/30}}}}}}
flows:
  - {{from: scada, to: [plc, sensor], services: udp/any}}
  - {{from: [plc, sensor], to: scada, services: udp/any}}
"""
# It draws a new port for each destination, and lets in only replies.
NAT = """nft 'table nat { chain out { type nat hook postrouting priority 100; oif wan masquerade fully-random; }
chain through { type filter hook forward priority 0; iif wan ct state != established drop; }; }'"""
MARKER = b"open the sluice gate "
VXLAN_AT, INNER_AT = 42, 50
PORT_UNREACHABLE = b"\3\3"

pytestmark = pytest.mark.long


class Sites(Fleet):
    def __init__(self, admin, guest, folder):
        nodes = {name: without_ipv6(guest.node(name)) for name in (*ROUTERS.values(), *HOSTS, "hub")}
        super().__init__(Domain(folder, POLICY), admin, nodes)
        self.guest, self.hub, self.ports = guest, nodes["hub"], itertools.count(5000)
        self.city, self.mobile, internet = (without_ipv6(guest.node(name)) for name in ("city", "mobile", "internet"))
        for node in (self.city, self.mobile, internet, guest.root):
            node.ip("link add switch up type bridge mcast_snooping 0")
        for number, node in ((1, self.city), (2, self.mobile), (9, self.hub)):
            internet.connect(f"port{number}", node, "wan", "master switch")
            node.ip(f"address add 198.51.100.{number}/24 dev wan")
        for nat in (self.city, self.mobile):
            nat.run(f"ip address add 192.168.0.1/24 dev switch; echo 1 >/proc/sys/net/ipv4/ip_forward; {NAT}")
        for number, (host, name) in enumerate(ROUTERS.items(), 2):
            router, gateway = nodes[name], f"{HOSTS[host][:7]}1"
            (self.city if host == "scada" else self.mobile).connect(host, router, "wan", "master switch")
            self.lease(name, number)
            router.connect("lan", nodes[host], "eth0")
            router.run(f"ip address add {gateway}/24 dev lan; echo 1 >/proc/sys/net/ipv4/ip_forward")
            nodes[host].ip(f"address add {HOSTS[host]}/24 dev eth0", f"route add default via {gateway}")
        guest.root.ip("link set eth0 up master switch")
        guest.root.connect("main", nodes["main-router"], "admin", "master switch")
        nodes["main-router"].ip("address add 10.0.8.1/24 dev admin")

        self.hub.load(self.domain.bundle("hub"))
        self.start("hub")
        self.start(CONTROLLER)
        self.followers = [*ROUTERS.values(), *HOSTS]
        for name in self.followers:
            self.enrol(name)
        nodes["main-router"].ip("route add 10.0.2.0/24 via 10.0.9.2", "route add 10.0.3.0/24 via 10.0.9.6")
        nodes["dam-router"].ip("route add 10.0.0.0/16 via 10.0.9.1")
        nodes["well-router"].ip("route add 10.0.0.0/16 via 10.0.9.5")
        assert wait_until(lambda: self.are_current(*self.followers)), list(map(self.said, ("hub", *ROUTERS.values())))

    def lease(self, router, number):
        """As DHCP would."""
        address = f"address add 192.168.0.{number}/24 dev wan"
        self.nodes[router].ip("address flush dev wan", address, "route add default via 192.168.0.1")

    def datagrams(self, sender, receiver):
        sink = self.nodes[receiver].socket(HOSTS[receiver], port=next(self.ports))
        source = self.nodes[sender].socket(HOSTS[sender])
        source.connect(sink.getsockname())
        return source, sink

    @contextlib.contextmanager
    def losing_nothing(self):
        pairs = [self.datagrams(*path) for path in PATHS]
        running = self.guest.call(load.start, [(a.handle, b.handle) for a, b in pairs], 0.1, MARKER * 80)
        try:
            yield
        finally:
            tallies = self.guest.call(load.stop, running)
        assert [tally.sent - tally.arrived for tally in tallies] == [0] * len(pairs)
        assert min(tally.sent for tally in tallies) > 10

    def seconds_until_all_talk(self):
        began, pairs = time.monotonic(), [self.datagrams(*path) for path in PATHS]
        for source, sink in pairs:
            assert wait_until(lambda a=source, b=sink: a.send(MARKER) and b.receive_all(1, 0.1), 60)
        return time.monotonic() - began

    def places(self):
        return {(end["link"], end["end"]): (end["address"], end["port"]) for end in self.hub.show()["relay"]["ends"]}


@pytest.fixture(scope="module")
def sites(native_machine, tmp_path_factory):
    with native_machine.scope():
        admin = without_ipv6(native_machine.node("admin"))
        with boot.guest("6.12", options="panic_on_warn=1", beside=admin, taps=["tap0"]) as guest:
            guest.root.run("modprobe hopper")
            admin.ip("link set tap0 up", "address add 10.0.8.5/24 dev tap0", "route add default via 10.0.8.1")
            yield Sites(admin, guest, tmp_path_factory.mktemp("sites"))


def test_rekeys_and_crashes_lose_nothing_and_the_relay_sees_only_ciphertext(sites):
    tap, places = sites.hub.tap("wan"), sites.places()
    with sites.losing_nothing():
        sites.domain.run("rekey", "--control", "--wait")
        for name in ("hub", *ROUTERS.values()):
            sites.kill(name)
            time.sleep(1)
            sites.start(name)
        sites.domain.run("rekey", "--wait")
    assert sites.places() == places and places[1, 0][0] == places[2, 1][0] == "198.51.100.2"
    assert all("sends with a new key, of epoch 3" in sites.said(name) for name in ROUTERS.values())
    held = decode(sites.hub.read("/var/lib/hopper/bundle"))
    assert (held.serial, held.epochs, held.control) == (1, [], [])

    frames = [frame for frame in tap.receive_all() if frame[12:14] == b"\x08\0"]
    assert not [secret for secret in (MARKER, *map(packed, HOSTS.values())) for frame in frames if secret in frame]
    # While hopperd was down, the relay's kernel refused the dials.
    refusals = {frame for frame in frames if frame[23] == socket.IPPROTO_ICMP}
    assert {frame[34:36] for frame in refusals} <= {PORT_UNREACHABLE}
    frames = [frame for frame in frames if frame not in refusals]
    assert {frame[INNER_AT + 12 : INNER_AT + 14] for frame in frames} == {b"\x88\xe5", b"\x88\xb6"}
    assert max(map(len, frames)) > 1500
    # The source of a MACsec frame names its link and its end, whatever the tunnel's header says.
    sent = {
        (frame[INNER_AT + 11], 1 - frame[INNER_AT + 7], Ether(frame)[IP].dst, Ether(frame)[UDP].dport)
        for frame in frames
        if frame[26:30] == packed(HUB) and frame[INNER_AT + 13] == 0xE5
    }
    assert sent == {(*end, *place) for end, place in places.items()}


def test_a_site_cannot_send_into_another_link(sites):
    well, dam = sites.nodes["well-router"].tap("hopper-00000002"), sites.nodes["dam-router"].tap("wan")
    outside, before = sites.mobile.tap("sensor"), sites.hub.show()["relay"]["dropped"]["unknown_sender"]
    well.send(b"\xff" * 6 + b"\2" * 6 + b"\x88\xe5" + MARKER)
    captured = []
    assert wait_until(lambda: captured.extend(one for one in outside.receive_all() if MARKER in one) or captured, 20)
    frame = Ether(captured[0][: VXLAN_AT + 6] + b"\1" + captured[0][VXLAN_AT + 7 :])
    del frame[UDP].chksum
    sites.nodes["well-router"].tap("wan").send(bytes(frame))
    assert wait_until(lambda: sites.hub.show()["relay"]["dropped"]["unknown_sender"] == before + 1, 20)
    assert not [one for one in dam.receive_all() if MARKER in one]


def test_ends_come_back_after_a_change_of_address_and_after_the_relays_power_cut(sites):
    before = sites.places()
    sites.mobile.ip("address flush dev wan", "address add 198.51.100.77/24 dev wan")
    print(f"back {sites.seconds_until_all_talk():.1f} s after a new outside address")
    moved = sites.places()
    assert moved[1, 0][0] == moved[2, 1][0] == "198.51.100.77" and moved[1, 1] == before[1, 1]
    assert "link sluice has reached its relay, from 198.51.100.77" in sites.said("dam-router")

    sites.lease("dam-router", 33)
    print(f"back {sites.seconds_until_all_talk():.1f} s after a new local address, and so a new outside port")
    assert sites.places()[1, 0] != moved[1, 0]

    sites.kill("hub")
    sites.hub.run("tc qdisc delete dev wan clsact")
    sites.start("hub")
    print(f"back {sites.seconds_until_all_talk():.1f} s after the relay has lost all its places")


def test_a_site_that_was_off_during_rekeys_comes_back(sites):
    sites.domain.apply(POLICY.replace("drain: 0.5s", "drain: 0.5s, patience: 3s"), "--wait")
    sites.kill("well-router")
    sites.nodes["well-router"].ip("link delete hopper-00000002")
    for _ in range(2):
        sites.domain.run("rekey")
        assert wait_until(lambda: not sites.domain.json("keys")["rekey"]["step"])
    sites.lease("well-router", 44)
    sites.start("well-router")
    sites.nodes["well-router"].ip("route add 10.0.0.0/16 via 10.0.9.5")
    assert wait_until(lambda: sites.are_current(*sites.followers), 180)
    sites.seconds_until_all_talk()


def test_a_spare_that_runs_beside_its_end_is_reported(sites):
    spare = sites.nodes["spare"] = without_ipv6(sites.guest.node("spare"))
    sites.mobile.connect("spare", spare, "wan", "master switch")
    sites.lease("spare", 66)
    assert "another machine" not in sites.said("dam-router")
    sites.enrol("spare", sites.domain.enrolment("dam-router", command="spare"))
    assert wait_until(lambda: "is also dialled by another machine" in sites.said("dam-router"))
    sites.kill("spare")
    spare.ip("link delete hopper-00000001")
    sites.seconds_until_all_talk()


def test_a_replaced_end_is_shut_out(sites):
    sites.domain.apply(POLICY, "--wait")
    new = without_ipv6(sites.guest.node("successor"))
    sites.mobile.connect("successor", new, "wan", "master switch")
    sites.nodes["successor"] = new
    sites.lease("successor", 55)
    before = sites.places()[1, 0]
    sites.enrol("successor", sites.domain.enrolment("dam-router", command="replace"))
    assert wait_until(lambda: "has seen a later key for this end" in sites.said("dam-router"))
    assert wait_until(lambda: "link sluice is up" in sites.said("successor"))
    assert sites.places()[1, 0] != before


def test_ends_dial_over_ipv6_with_no_controller(sites, tmp_path):
    policy = POLICY.replace("controller: {host: admin, drain: 0.5s}\n", "").replace(HUB, "fd00::9")
    domain = Domain(tmp_path, policy.replace("[arp]", "[arp, nd]"))
    with sites.guest.scope() as guest:
        nodes = {name: guest.node(f"{name}-6") for name in ("hub", "main-router", "dam-router")}
        hub, main, dam = nodes.values()
        hub.ip("link add switch up type bridge mcast_snooping 0", "address add fd00::9/64 dev switch nodad")
        for number, end in enumerate((main, dam), 1):
            hub.connect(f"port{number}", end, "wan", "master switch")
            end.ip(f"address add fd00::{number}/64 dev wan nodad")
        daemons = {node: start(node, domain.bundle(name)) for name, node in nodes.items()}
        assert wait_until(lambda: all("link sluice is up" in end.output_of(daemons[end]) for end in (main, dam)))
        dam.ip("address delete fd00::2/64 dev wan", "address add fd00::22/64 dev wan nodad")
        assert wait_until(lambda: "reached its relay, from fd00::22, port 4789" in dam.output_of(daemons[dam]))
        assert wait_until(lambda: "the other end has not dialled it" in main.output_of(daemons[main]))
