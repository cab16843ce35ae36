"""Two sites, joined by a link of each kind. The sites are in a guest, and the controller runs here.

admin ── main-router ══ foreign ══ dam-router ── plc       sluice, VXLAN, is routed
scada ──┘                                     └─ sensor    weir, L2TPv3, ends in dam-router's bridge
"""

import contextlib
import itertools
import json
import re
import signal
import socket

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Ether

from hopper.bundle import Link
from lab import boot, load
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import epoch, packed
from support.control import control_epoch, controlled
from support.hopperd import start
from support.topology import without_ipv6

HOSTS = {"scada": "10.0.1.10", "plc": "10.0.2.21", "sensor": "10.0.3.31"}
MAIN, DAM = "198.51.100.1", "198.51.100.7"
ROUTERS = ("main-router", "dam-router")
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
links:
  sluice:
    kind: vxlan
    ends:
      main-router: {{address: {MAIN}, inner: 10.0.9.1/30}}
      dam-router: {{address: {DAM}, inner: 10.0.9.2/30}}
  weir:
    kind: l2tp
    ends:
      main-router: {{address: {MAIN}, inner: 10.0.3.1/24}}
      dam-router: {{address: {DAM}, bridge: br0}}
flows:
  - {{from: scada, to: [plc, sensor], services: [udp/any, tcp/502]}}
  - {{from: [plc, sensor], to: scada, services: udp/any}}
"""
MARKER = b"open the sluice gate "
INNER_AT = 14 + 20 + 8 + 8  # both kinds have a header of 8 bytes


@pytest.fixture(scope="module")
def machines(native_machine):
    with native_machine.scope():
        admin = without_ipv6(native_machine.node("admin"))
        with boot.guest("6.12", options="panic_on_warn=1", beside=admin, taps=["tap0"]) as guest:
            guest.root.run("modprobe hopper")
            admin.ip("link set tap0 up", "address add 10.0.8.5/24 dev tap0", "route add default via 10.0.8.1")
            yield admin, guest


def associations(node, link):
    """The names of the keys for sending, and of those for receiving."""
    sending, receiving = node.run(f"ip macsec show {link}").split("RXSC")
    return re.findall(r"key (\w+)", sending), re.findall(r"key (\w+)", receiving)


def tunnel_of(node, link):
    return json.loads(node.run(f"ip -j link show {link}"))[0]["link"]


class Sites(Fleet):
    def __init__(self, machines, folder):
        admin, self.guest = machines
        nodes = {name: without_ipv6(self.guest.node(name)) for name in (*ROUTERS, *HOSTS)}
        super().__init__(Domain(folder, POLICY), admin, nodes)
        self.main, self.dam = main, dam = nodes["main-router"], nodes["dam-router"]
        self.foreign, self.ports = without_ipv6(self.guest.node("foreign")), itertools.count(5000)
        self.foreign.ip("link add switch up type bridge mcast_snooping 0")
        for name, router in (("main", main), ("dam", dam)):
            self.foreign.connect(name, router, "wan", "master switch")
            router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        for name, router in (("scada", main), ("plc", dam), ("sensor", dam)):
            router.connect(name, nodes[name], "eth0")
            nodes[name].ip(f"address add {HOSTS[name]}/24 dev eth0", f"route add default via {HOSTS[name][:7]}1")
        self.guest.root.ip("link add switch up type bridge mcast_snooping 0", "link set eth0 up master switch")
        self.guest.root.connect("main", main, "admin", "master switch")
        main.ip(
            "address add 10.0.8.1/24 dev admin", "address add 10.0.1.1/24 dev scada", f"address add {MAIN}/24 dev wan"
        )
        dam.ip("address add 10.0.2.1/24 dev plc")
        self.start(CONTROLLER)
        for name in nodes:
            self.enrol(name)
        # The foreign address and the bridge come after hopperd has started.
        assert "link weir: cannot create the tunnel" in self.said("dam-router")
        dam.ip(f"address add {DAM}/24 dev wan")
        assert wait_until(lambda: "link weir: cannot join its bridge" in self.said("dam-router"), 20)
        dam.ip("link add br0 up type bridge", "link set sensor master br0", "address add 10.0.3.2/24 dev br0")
        main.ip("route add 10.0.2.0/24 via 10.0.9.2")
        dam.ip("route add default via 10.0.9.1")
        assert wait_until(self.are_current), [self.said(name) for name in ROUTERS]

    def datagrams(self, sender, receiver):
        sink = self.nodes[receiver].socket(HOSTS[receiver], port=next(self.ports))
        source = self.nodes[sender].socket(HOSTS[sender])
        source.connect(sink.getsockname())
        return source, sink

    def stream(self, receiver):
        listener = self.nodes[receiver].socket(HOSTS[receiver], socket.SOCK_STREAM, 502)
        listener.listen()
        source = self.nodes["scada"].socket(HOSTS["scada"], socket.SOCK_STREAM)
        source.connect((HOSTS[receiver], 502))
        return source, listener.accept()

    @contextlib.contextmanager
    def losing_nothing(self):
        """Both ways over both links, in messages whose first packet is full-size."""
        pairs = [self.stream(far) for far in ("plc", "sensor")]
        pairs += [self.datagrams(*path) for far in ("plc", "sensor") for path in (("scada", far), (far, "scada"))]
        running = self.guest.call(load.start, [(a.handle, b.handle) for a, b in pairs], 0.1, 1600)
        try:
            yield
        finally:
            tallies = self.guest.call(load.stop, running)
        assert [tally.sent - tally.arrived for tally in tallies] == [0] * len(pairs)
        assert min(tally.sent for tally in tallies) > 10

    def keys(self):
        """Each end's key for sending on each link, once the other end has it and no older one is left."""

        def settled():
            found[:] = [associations(router, link) for link in ("sluice", "weir") for router in (self.main, self.dam)]
            return all(len(found[at][0]) == 1 and found[at][0] == found[at ^ 1][1] for at in range(4))

        found = []
        assert wait_until(settled, 20), found
        return {sending[0] for sending, _ in found}


@pytest.fixture(scope="module")
def sites(machines, tmp_path_factory):
    return Sites(machines, tmp_path_factory.mktemp("sites"))


@pytest.mark.long
def test_nothing_is_lost_through_rekeys_and_crashes(sites):
    with sites.losing_nothing():
        before = sites.keys()
        sites.domain.run("rekey", "--wait")
        assert not before & sites.keys()
        for name in ROUTERS:
            sites.kill(name)
            sites.start(name)
        # From here the controller reaches dam-router over the other link.
        sites.main.ip("route add 10.0.2.1 via 10.0.3.2")
        sites.dam.ip("route add 10.0.8.5 via 10.0.3.1")
        sites.domain.run("rekey", "--wait")
        sites.keys()
    for name, link in itertools.product(ROUTERS, ("sluice", "weir")):
        assert f"link {link} sends with a new key, of epoch 3" in sites.said(name)
        assert "removed" not in sites.said(name)


@pytest.mark.parametrize(("far", "port"), [("plc", 4789), ("sensor", 1701)])
def test_the_foreign_network_sees_no_plaintext_and_cannot_inject_any(sites, far, port):
    tap, link = sites.foreign.tap("dam"), {"plc": "sluice", "sensor": "weir"}[far]
    source, sink = sites.datagrams("scada", far)
    source.send(MARKER * 100)
    assert sink.recv(9999) == MARKER * 100
    frames = tap.receive_all()
    secrets = [MARKER, *(packed(address) for address in HOSTS.values())]
    assert not [secret for secret in secrets for frame in frames if secret in frame]
    ours = [frame for frame in frames if UDP in (outer := Ether(frame)) and outer[UDP].dport == port]
    assert {frame[INNER_AT + 12 : INNER_AT + 14] for frame in ours} <= {b"\x88\xe5", b"\x88\xb6"}
    full = max(ours, key=len)
    assert 1500 < len(full) <= 1514

    def wrapped(inner):
        outer = Ether(full[:14]) / IP(src=MAIN, dst=DAM) / UDP(sport=port, dport=port)
        return bytes(outer / (full[INNER_AT - 8 : INNER_AT] + inner))

    # A socket for one EtherType sees what the stack would. The key frames' EtherType shows that injection works.
    plain = Ether(src="02:00:00:00:00:66", dst="ff:ff:ff:ff:ff:ff")
    injected = {0x0800: IP(src=HOSTS["scada"], dst=HOSTS[far]) / UDP(), 0x0806: ARP(pdst=HOSTS[far]), 0x88B6: b""}
    taps = {
        (device, kind): sites.dam.tap(device, kind)
        for device in (tunnel_of(sites.dam, link), link, "br0")
        for kind in injected
    }
    tap.send_all(
        [wrapped(bytes(plain)[:12] + kind.to_bytes(2) + bytes(body) + MARKER) for kind, body in injected.items()]
    )
    arrived = set()

    def has_arrived():
        arrived.update(place for place, one in taps.items() if any(MARKER in frame for frame in one.receive_all()))
        return arrived

    assert wait_until(has_arrived, 10)
    assert has_arrived() == {(tunnel_of(sites.dam, link), 0x88B6)}


def test_an_end_that_reboots_comes_back_with_other_keys(sites):
    before = sites.keys()
    sites.kill("dam-router")
    identifier = int(tunnel_of(sites.dam, "weir").removeprefix("hopper-"), 16)
    sites.dam.ip(f"link delete {tunnel_of(sites.dam, 'sluice')}", f"l2tp del tunnel tunnel_id {identifier}")
    sites.kill(CONTROLLER)
    sites.start("dam-router")
    assert wait_until(lambda: sites.said("dam-router").count(" is up") == 2, 20)
    sites.dam.ip("route add default via 10.0.9.1")
    assert not before & sites.keys()
    for far in ("plc", "sensor"):
        source, sink = sites.datagrams(far, "scada")
        source.send(b"back")
        assert sink.recv(9) == b"back"


def test_ends_out_of_step_replays_and_removal_over_ipv6(machines):
    def bundle(end, data, control, serial=1, kinds=("vxlan", "l2tp")):
        addresses = [packed(f"fd00::{1 + side}") for side in (end, 1 - end)]
        links = [
            Link(kind, kind, end, n, 4000 + n, 1398, *addresses, inner=packed(f"10.0.{n}.{1 + end}"), prefix_length=24)
            for n, kind in enumerate(kinds, 1)
        ]
        epochs = [epoch(number=data, held=[0, 1]), *(control_epoch(n, send=n == control[-1]) for n in control)]
        for one in epochs:
            one.link_keys.update({link.identifier: bytes([link.identifier, one.number]) * 16 for link in links})
        return controlled(epochs[0], control=epochs[1:], links=links, serial=serial, interfaces=["none"])

    with machines[1].scope() as guest:
        awake, asleep = ends = guest.node("awake"), guest.node("asleep")
        awake.connect("wan", asleep, "wan")
        tap = asleep.tap("wan", 0x86DD)
        for end, node in enumerate(ends):
            node.ip(f"address add fd00::{1 + end}/64 dev wan")
        awake.run("ethtool -K wan tx off")  # so that what the tap sees can be sent again
        daemons = start(awake, bundle(0, 9, [1, 2])), start(asleep, bundle(1, 5, [1]))

        def have_said(words, times):
            return all(node.output_of(pid).count(words) == times for node, pid in zip(ends, daemons, strict=True))

        assert wait_until(lambda: have_said(" is up", 2), 20), awake.output_of(daemons[0])
        assert have_said("of the control epoch alone", 2)
        assert "inet" not in awake.run(f"ip address show {tunnel_of(awake, 'l2tp')}")
        asleep.load(bundle(1, 9, [1, 2], serial=2))
        assert wait_until(lambda: have_said("of epoch 9", 2), 20)
        assert wait_until(lambda: len(associations(asleep, "vxlan")[1]) == 1, 20)

        # With the sender stopped, only an old offer could change the receiver's keys.
        awake.signal(daemons[0], signal.SIGSTOP)
        before, recorded = (
            associations(asleep, "vxlan")[1],
            [frame for frame in tap.receive_all() if frame[82:84] == b"\x88\xb6"],
        )
        assert len(recorded) > 4
        awake.tap("wan").send_all(recorded)
        assert associations(asleep, "vxlan")[1] == before
        awake.signal(daemons[0], signal.SIGCONT)

        asleep.load(bundle(1, 9, [1, 2], serial=3, kinds=()))
        assert wait_until(lambda: asleep.run("ip -o link; ip l2tp show tunnel").count("\n") == 2, 20)
