"""`hopper learn` in a plant with networks, routers and NAT."""

from ipaddress import ip_address
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.l2 import ARP

from hopper.protocol import ENCRYPTED, address_text
from support import SEALED, tagged
from support.drafts import A_MAC, B_MAC, Learned, ip, link, tcp, udp, write

INVENTORY = """\
version: 1
domain: plant
crypto: {suite: siphash-chacha20}
controller: {host: scada-a}
forwarders:
  core: {interfaces: {eth0: {addresses: [10.0.1.1/24]}, eth1: {addresses: [10.0.2.1/24]}}}
delegates:
  edge: {inside: wan0, outside: eth0, isolate: true}
  cell: {inside: [eth1, eth2, eth3], outside: eth0, address: 10.0.2.2, isolate: true}
hosts:
  edge: {addresses: [10.0.1.2]}
  scada-a: {addresses: [10.0.1.10]}
  scada-b: {addresses: [10.0.1.11]}
  scada: {addresses: [10.0.1.12], shared_by: [scada-a, scada-b]}
  ups: {addresses: [10.0.1.40], unmanaged: true}
  plc-1: {addresses: [10.0.2.21], via: cell, port: eth1}
  plc-2: {addresses: [10.0.2.22], via: cell, port: eth2}
networks:
  office: {prefixes: [10.8.0.0/16], via: edge}
  cloud: {prefixes: [internet], via: edge}
  laptops: {prefixes: [10.0.2.192/26], via: cell, port: eth3}
flows: []
"""
CORE, EDGE, SCADA_A, SCADA, UPS = (f"10.0.1.{last}" for last in (1, 2, 10, 12, 40))
PLC_1, PLC_2, CLOUD = "10.0.2.21", "10.0.2.22", "203.0.113.9"


def learned(operator, packets, options=""):
    Path("p.yaml").write_text(INVENTORY)
    return Learned(operator, packets, f"{options} --policy p.yaml")


def session(client, server, port, number=1):
    for packet in tcp(client, 40000 + number, server, port):
        packet[TCP].seq = 1000 * number + (packet[IP].src == client)
        yield packet


def through_nat(packets, hidden, face):
    """Each packet before and after the NAT."""
    for packet in packets:
        outer, is_leaving = packet.copy(), packet[IP].src == hidden
        setattr(outer[IP], "src" if is_leaving else "dst", face)
        early, late = (packet, outer) if is_leaving else (outer, packet)
        late[IP].ttl -= 1
        yield from (early, late)


def lease(address, server=SCADA_A):
    return udp(
        server, 67, address, 68, b"\2" + bytes(15) + ip_address(address).packed + bytes(216) + b"\x63\x82\x53\x63"
    )


def prefixes(found, name):
    return " ".join(map(address_text, found.policy.profiles[name].prefixes))


def test_addresses_get_the_inventorys_names(operator):
    packets = [packet for last in range(1, 6) for packet in session(f"10.8.{last}.7", SCADA, 4840, last)]
    packets += [*session(SCADA_A, CLOUD, 8883), *session("10.0.2.200", PLC_1, 102), *session(PLC_1, PLC_2, 44818)]
    packets += [udp(SCADA_A, 50000, UPS, 161), udp(UPS, 161, SCADA_A, 50000), udp(UPS, 50001, SCADA, 162)]
    packets += [*session(SCADA_A, CORE, 22), *session("10.8.0.1", "10.8.0.2", 445), lease("10.0.2.200")]
    packets += [ip(one, "224.0.0.5", proto=89) / bytes(24) for one in (CORE, EDGE)]
    found = learned(operator, packets)
    assert found.flows == {
        ("office", "scada"): "tcp/4840",
        ("scada-a", "cloud"): "tcp/8883",
        ("laptops", "plc-1"): "tcp/102",
        ("plc-1", "plc-2"): "tcp/44818",
        ("scada-a", "ups"): "udp/161",
        ("ups", "scada"): "udp/162",
        ("scada-a", "core"): "tcp/22",
    }
    assert found.said["added"] == {"hosts": 1, "networks": 0, "flows": 7, "legacy": 2}
    senders = {kind: [*map(address_text, own)] for kind, own in found.policy.settings.legacy_senders.items()}
    assert senders == {"dhcp": [SCADA_A], "ospf": [CORE, EDGE]}
    assert "office" not in found.review and "127." not in str(found.said) and not found.left_out
    assert "7 flows that it has already" in operator.run("learn c.pcap --policy learned.yaml").err


def test_traceroute_is_one_range_and_no_scan(operator):
    packets = [udp(SCADA_A, 50000, UPS, 514), udp(SCADA_A, 33440, UPS, 7001), udp(UPS, 7001, SCADA_A, 33440)]
    for number in range(18):
        probe = udp(SCADA_A, 45000 + 7 * number, PLC_1, 33434 + number)
        probe[IP].ttl = 1 + number // 3
        error = ip(CORE, SCADA_A) / ICMP(type=11) if number < 3 else ip(PLC_1, SCADA_A) / ICMP(type=3, code=3)
        packets += [probe, error / probe[IP]]
    found = learned(operator, packets)
    assert found.flows == {("scada-a", "plc-1"): "udp/33434-33534", ("scada-a", "ups"): "udp/514, udp/7001"}
    assert "icmp-errors" in found.policy.settings.legacy and "plc-1" not in found.review and not found.left_out


@pytest.mark.parametrize("apart", [False, True], ids=["one capture", "two"])
@pytest.mark.parametrize(
    ("client", "server", "hidden", "face", "flows"),
    [
        ("172.17.0.2", PLC_1, "172.17.0.2", SCADA_A, [("scada-a", "plc-1")]),
        ("172.17.0.2", CLOUD, "172.17.0.2", SCADA_A, [("scada-a", "cloud")]),
        (PLC_1, "172.17.0.2", "172.17.0.2", SCADA_A, [("plc-1", "scada-a")]),
        (SCADA_A, CLOUD, SCADA_A, "10.8.0.1", [("scada-a", "cloud")]),
        (SCADA_A, CLOUD, SCADA_A, EDGE, [("scada-a", "cloud")]),
        ("10.8.3.3", SCADA, "10.8.3.3", EDGE, [("office", "scada"), ("edge", "scada")]),
    ],
)
def test_both_sides_of_a_nat(operator, apart, client, server, hidden, face, flows):
    packets = [*through_nat(session(client, server, 502), hidden, face)]
    write([one for one in packets if apart and hidden in (one[IP].src, one[IP].dst)], "inner.pcap")
    packets = [one for one in packets if not apart or hidden not in (one[IP].src, one[IP].dst)]
    found = learned(operator, packets, "inner.pcap")
    assert found.flows == dict.fromkeys(flows, "tcp/502") and "masquerades" not in found.review
    assert ("NAT" in found.left_out) == (len(flows) == 1)


def test_a_gateway_may_stand_for_its_networks(operator):
    assert "if edge masquerades for cloud, office" in learned(operator, session(EDGE, SCADA, 502)).review


def test_an_unmanaged_host_is_no_member_and_does_not_encrypt(operator):
    packets = [link("ff:ff:ff:ff:ff:ff") / udp(SCADA_A, 47808, "10.0.1.255", 47808)[IP]]
    packets += [udp(one, 47808, SCADA_A, 47808) for one in (UPS, "10.0.1.11")]
    found = learned(operator, [*packets, tagged(bytes(udp(SCADA, 50000, UPS, 514)), SEALED, ENCRYPTED)])
    assert [group.members for group in found.policy.groups.values()] == [["scada-b"]]
    assert found.flows["scada", "ups"] == "udp/514" and not found.policy.encrypted
    assert "ups is unmanaged, so it is no member" in found.review and "cannot encrypt" in found.review


def test_a_floating_address_hides_no_mac(operator):
    packets = [link() / ARP(hwsrc=A_MAC, psrc=one) for one in (SCADA_A, SCADA)]
    found = learned(operator, [*packets, link(B_MAC, type=0x8892) / bytes(50)])
    assert f"add mac: {A_MAC} to scada-a first" in found.left_out


def test_networks_are_drafted_and_marked_without_a_policy(operator):
    packets = [lease(f"10.0.2.{last}") for last in (100, 103, 110)]
    packets += [
        *session("10.0.2.100", PLC_1, 102),
        *session("10.0.2.101", PLC_2, 102),
        *session(PLC_1, "10.0.2.110", 80),
    ]
    packets += [*session(SCADA_A, CLOUD, 443), *session(SCADA_A, "9.9.9.9", 443), *session("198.51.100.4", SCADA_A, 22)]
    packets += [*session("10.8.1.1", SCADA_A, 4840), *session("10.8.9.1", SCADA_A, 22)]
    found = Learned(
        operator, packets, "--network office=10.8.0.0/16 --network it=10.8.9.0/24 --gateway 10.8.0.0/16=fw:lan"
    )
    assert found.flows == {
        ("dhcp-pool", "host-10-0-2-21"): "tcp/102",
        ("host-10-0-2-101", "host-10-0-2-22"): "tcp/102",
        ("host-10-0-2-21", "host-10-0-2-110"): "tcp/80",
        ("host-10-0-1-10", "internet"): "tcp/443",
        ("remote-clients", "host-10-0-1-10"): "tcp/22",
        ("office", "host-10-0-1-10"): "tcp/4840",
        ("it", "host-10-0-1-10"): "tcp/22",
    }
    assert (prefixes(found, "dhcp-pool"), prefixes(found, "remote-clients")) == (
        "10.0.2.100 10.0.2.102/31",
        "198.51.100.4",
    )
    assert all(f"{name}: " in found.review for name in ("dhcp-pool", "internet", "remote-clients", "host-10-0-2-110"))
    assert found.policy.isolates == {"fw": True, "gateway": True} and found.policy.hosts["it"].port == "lan"
    assert "10.8.0.0/16" in operator.run("learn c.pcap --network office=10.8.0.1/16", 1).err


def test_free_bits_show_a_network(operator):
    logged = bytes(udp("10.8.3.3", 50000, SCADA, 514))
    packets = [tagged(logged, SEALED, free_bits=(0, 16), sequence=number) for number in (1, 2)]
    assert prefixes(Learned(operator, packets), "net-10-8-0-0-16") == "10.8.0.0/16"
    assert learned(operator, packets).flows == {("office", "scada"): "udp/514"}
