"""Whole networks as the ends of flows."""

import struct
from functools import partial

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopper.bundle import decode
from support import SERIES, in_one_guest, packed
from support.cells import mac_of
from support.outskirts import HEAD, Outskirts, dropped, refusal, streams, talks

# Unknown to this policy, IPv6's own chatter would be counted as drops.
POLICY = """\
legacy: [arp, nd, mld]
delegates:
  edge: {inside: wan0, outside: outside}
  cell: {inside: "to-*", outside: outside}
hosts:
  scada: {addresses: [10.0.0.1, "fd00::1"]}
  plc: {addresses: [10.0.0.21, "fd00::21"], via: cell}
networks:
  office: {prefixes: [10.8.0.0/16, "fd00:8::/48"], via: edge}
  lab: {prefixes: [10.9.0.0/16], except: [10.9.9.0/24], via: edge}
  cloud: {prefixes: [internet], via: edge}
flows:
  - {from: [office, lab], to: [scada, plc], services: [udp/4840]}
  - {from: office, to: [scada, plc], services: [tcp/4840], encrypt: true}
  - {from: [scada, plc], to: [office, cloud], services: [udp/514]}
  - {from: [scada, plc], to: office, services: [tcp/443], encrypt: true}
"""
ENDS = {"scada": ("10.0.0.1", "fd00::1"), "plc": ("10.0.0.21", "fd00::21")}
CLIENTS = ("10.8.200.7", "fd00:8:0:c8::7")


def build(machine, folder, policy=POLICY, names=("scada",)):
    site = Outskirts(machine, folder, policy)
    if "plc" in names:
        site.delegate("cell")
    for name in names:
        site.host(name, *ENDS[name], behind="cell" if name == "plc" else "switch")
    site.load("edge", *("cell" if name == "plc" else name for name in names))
    return site


@pytest.mark.parametrize(
    ("hosting", "name"), [(SERIES[-1], "scada"), ("bpf", "scada"), ("bpf", "plc")], indirect=["hosting"]
)
def test_hosts_and_devices_talk_with_a_16_and_a_48(hosting, tmp_path, name):
    site = build(hosting, tmp_path, names=[name])
    node, far, keeper = site.nodes[name], site.far, site.nodes["cell" if name == "plc" else name]
    wire = site.switch.tap("edge")
    for own, client in zip(ENDS[name], CLIENTS, strict=True):
        assert talks(far, client, node, own, 4840, size=3000) and talks(node, own, far, client, 514, size=3000)
        wire.receive_all()
        assert streams(far, client, node, own, 4840) and streams(node, own, far, client, 443)
        # Byte 0 of our header has the flags, and ENCRYPTED among them.
        tagged = [frame[54 if ":" in own else 34] for frame in wire.receive_all() if len(frame) > 500]
        assert tagged and all(flags & 4 for flags in tagged)
    own = ENDS[name][0]
    assert talks(node, own, far, "8.8.8.8", 514) and talks(far, "10.9.8.1", node, own, 4840)
    assert refusal(keeper, node, own, far, "10.9.8.1", 514) == {"no_flow"}
    for client, port in (("10.9.9.1", 4840), ("8.8.8.8", 4840), ("10.8.0.1", 502)):
        assert refusal(site.edge, far, client, node, own, port) == {"no_flow"}
    # The reply key of a network does not lead to a client that has asked nothing, nor from another of its addresses.
    asker, sink = node.socket(own, port=5000), node.socket(own, port=5001)
    servers = {address: far.socket(address, port=514) for address in ("10.8.0.1", "10.8.0.2")}
    asker.sendto(b"request", ("10.8.0.1", 514))
    for server, port in (("10.8.0.2", 5000), ("10.8.0.1", 5001)):
        send = partial(servers[server].sendto, b"reply", (own, port))
        assert dropped(keeper, send, asker, sink) == {"unsolicited"}


@pytest.mark.long
def test_sixty_thousand_clients_repeat_no_nonce_and_take_no_other_flows_room(native, tmp_path):
    site = build(native, tmp_path)
    scada, server = site.nodes["scada"], site.nodes["scada"].socket("10.0.0.1", port=4840)
    flows = decode(site.domain.bundle("edge")).epochs[0].flows
    assert [one.port for one in flows if one[:3] == (packed("10.0.0.1"), packed("10.8.0.0/16"), 17)] == [4840, 514]
    idle = [site.far.socket(f"10.9.0.{number}") for number in range(1, 200)]
    for client in idle:
        client.sendto(b"ask", ("10.0.0.1", 4840))
    askers = [server.recvfrom(9)[1] for _ in idle]

    start = bytes(Ether(dst=mac_of("wan0"), src=mac_of("far"), type=0x0800))
    inside, wire, nonces = site.far.tap("eth0", 0x0806), site.switch.tap("edge"), set()
    headers = [bytes(IP(src=f"10.8.{high}.0", dst="10.0.0.1", proto=17, len=28)) for high in range(240)]
    for first in range(0, 240, 4):
        frames = []
        for header in headers[first : first + 4]:
            for low in range(250):
                checksum = (int.from_bytes(header[10:12]) - low) % 0xFFFF
                ip = header[:10] + checksum.to_bytes(2) + header[12:15] + bytes([low]) + header[16:]
                frames.append(start + ip + struct.pack(">HHHH", 1024 + 251 * low, 4840, 8, 0))
        inside.send_all(frames)
        assert len(server.receive_all(len(frames))) == len(frames)
        nonces.update(frame[38:50] for frame in wire.receive_all() if frame[23] == 253)
    assert len(nonces) == 60_000

    # More than the whole table holds, which pushes out only the crowd's own state.
    for number in range(6):
        front = start + bytes(IP(src=f"10.8.255.{number}", dst="10.0.0.1", proto=17, len=28))
        inside.send_all([front + struct.pack(">HHHH", port, 4840, 8, 0) for port in range(1, 1 << 16)])
    for asker in askers:
        server.sendto(b"answer", asker)
    assert [client.recv(9) for client in idle] == [b"answer"] * len(idle)
    assert not {"no_room", "replay", "unsolicited"} & {*site.edge.drops(), *scada.drops()}


LAPTOP = "  laptop: {addresses: [10.8.0.7], via: edge}\nnetworks:"


def rekey_by_hand(site, check):
    """Loads the bundles of each step on one node after the other, and calls `check` after each."""
    while True:
        for name in ("scada", "edge"):
            site.load(name)
            check()
        if len(decode(site.domain.bundle("edge")).epochs) == 1:
            return
        site.domain.run("rekey")


@pytest.mark.long
def test_a_new_cutting_loses_nothing_and_a_revoked_address_stays_out(native, tmp_path):
    site = build(native, tmp_path)
    scada = site.nodes["scada"]

    def office_works(*clients):
        for client in ("10.8.0.6", "10.8.77.1", *clients):
            assert talks(site.far, client, scada, "10.0.0.1", 4840) and talks(scada, "10.0.0.1", site.far, client, 514)

    def laptop_is_out():
        office_works()
        assert refusal(site.edge, site.far, "10.8.0.7", scada, "10.0.0.1", 4840) == {"no_flow"}

    flows = "  - {from: laptop, to: scada, services: [udp/4840]}\n  - {from: scada, to: laptop, services: [udp/514]}\n"
    site.domain.apply(HEAD + POLICY.replace("networks:", LAPTOP) + flows)
    rekey_by_hand(site, lambda: office_works("10.8.0.7"))
    site.domain.run("revoke", "laptop")
    site.load("edge")
    rekey_by_hand(site, laptop_is_out)
    site.domain.apply(HEAD + POLICY)
    rekey_by_hand(site, laptop_is_out)
    assert refusal(scada, scada, "10.0.0.1", site.far, "10.8.0.7", 514) == {"no_flow"}


def test_an_excepted_address_is_out_before_the_rekey_has_ended(native, tmp_path):
    site = build(native, tmp_path)
    scada = site.nodes["scada"]
    site.domain.apply(HEAD + POLICY.replace('"fd00:8::/48"], ', '"fd00:8::/48"], except: 10.8.0.7, '))
    site.load("edge")
    assert refusal(site.edge, site.far, "10.8.0.7", scada, "10.0.0.1", 4840) == {"no_flow"}
    assert refusal(site.edge, scada, "10.0.0.1", site.far, "10.8.0.7", 514) == {"no_key"}
    assert talks(site.far, "10.8.0.8", scada, "10.0.0.1", 4840)


@in_one_guest
def test_a_host_sends_untagged_to_a_network_that_cannot_read_tags_yet(hosting, tmp_path):
    policy = POLICY.replace("via: edge}\n  cloud", "via: edge, stage: observe}\n  cloud")
    site = Outskirts(hosting, tmp_path, f"stage: tag\n{policy}  - {{from: scada, to: lab, services: [udp/514]}}\n")
    scada, wire = site.host("scada", "10.0.0.1"), site.switch.tap("edge")
    site.load("scada")
    assert talks(scada, "10.0.0.1", site.far, "10.9.1.1", 514)
    wire.receive_all()
    scada.socket("10.0.0.1").sendto(b"reading", ("10.8.1.1", 514))
    assert 253 in [frame[23] for frame in wire.receive_all(1)]


GATEWAY = """\
legacy: [arp, nd, mld, icmp-errors]
delegates:
  edge: {inside: wan0, outside: outside, isolate: ISOLATE}
hosts:
  scada: {addresses: [10.0.0.1]}
  edge: {addresses: [10.0.0.254]}
networks:
  office: {prefixes: [10.8.0.0/16], via: edge}
  cloud: {prefixes: [internet], via: edge}
flows:
  - {from: [office, edge], to: scada, services: [tcp/4840, udp/4840]}
  - {from: edge, to: scada, services: [udp/514]}
  - {from: scada, to: cloud, services: [tcp/443, udp/123, ping]}
"""


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_the_gateway_masquerades_both_ways(native, tmp_path, isolate):
    site = build(native, tmp_path, GATEWAY.replace("ISOLATE", isolate))
    scada, far = site.nodes["scada"], site.far
    site.masquerade("{ wan0, outside }")
    far.ip("route del default via 192.168.0.1")
    assert streams(scada, "10.0.0.1", far, "8.8.8.8", 443) and talks(scada, "10.0.0.1", far, "8.8.8.8", 123, size=3000)
    scada.run("ping -c1 -W10 8.8.8.8")

    far.ip("route add default via 192.168.0.1")
    scada.ip("route del default via 10.0.0.254")
    assert streams(far, "10.8.1.1", scada, "10.0.0.1", 4840)
    assert talks(far, "10.8.1.2", scada, "10.0.0.1", 4840, size=3000)
    # The gateway's address lends nobody a flow that it lacks.
    assert refusal(site.edge, far, "10.8.1.1", scada, "10.0.0.1", 514) == {"no_flow"}
    assert refusal(site.edge, far, "8.8.8.8", scada, "10.0.0.1", 4840) == {"no_flow"}
    # Nor does a port from which the cloud may answer.
    assert refusal(site.edge, far, "8.8.8.8", scada, "10.0.0.1", 4840, source_port=123) == {"no_flow"}
    assert talks(site.edge, "10.0.0.254", scada, "10.0.0.1", 514)


PUBLIC = """\
legacy: [arp, nd, mld]
delegates:
  edge: {inside: [wan0, lan], outside: outside, isolate: true}
hosts:
  scada: {addresses: [10.0.0.1]}
networks:
  cloud: {prefixes: [internet, 192.168.0.0/24], via: edge, port: wan0}
  guests: {prefixes: [10.7.0.0/24], via: edge, port: lan}
flows:
  - {from: [scada, guests], to: cloud, services: [udp/123]}
  - {from: guests, to: cloud, services: [udp/514], reply: false}
"""


def test_an_isolating_gateway_masquerades_with_an_address_of_the_foreign_network(native, tmp_path):
    site = Outskirts(native, tmp_path, PUBLIC)
    scada, guest = site.host("scada", "10.0.0.1"), site.node("guest")
    site.edge.connect("lan", guest, "eth0")
    site.edge.ip("address add 10.7.0.1/24 dev lan")
    guest.ip("address add 10.7.0.2/24 dev eth0", "route add default via 10.7.0.1")
    site.load("edge", "scada")
    # What is on another port gets no answer that the policy denies it.
    client, server = guest.socket("10.7.0.2"), site.far.socket("8.8.8.8", port=514)
    client.sendto(b"log", ("8.8.8.8", 514))
    assert dropped(site.edge, partial(server.sendto, *server.recvfrom(9)), client) == {"no_flow"}
    site.masquerade("wan0")
    assert talks(scada, "10.0.0.1", site.far, "8.8.8.8", 123) and talks(guest, "10.7.0.2", site.far, "8.8.8.8", 123)
