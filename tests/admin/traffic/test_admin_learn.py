"""`hopper learn`, on captures that are made here."""

import json
import struct
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import ICMPv6EchoReply, ICMPv6EchoRequest, ICMPv6ND_NS, IPv6, fragment6
from scapy.layers.l2 import ARP, LLC, Dot1Q, Dot3

from hopper import frames, policy
from hopper.protocol import REPLY, Parameters, address_text
from hopper.traffic.learning import conversations, uses
from support.drafts import A_MAC, B_MAC, Learned, ip, link, tcp, udp, write

A, B, C, SCANNER = "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.66"
DHCP = bytes(236) + bytes.fromhex("63825363")


@pytest.mark.parametrize(
    ("client_port", "port", "script", "guess"),
    [
        (1025, 51210, "S sa A PA pa", None),
        (1025, 51210, "sa A PA pa", None),
        (50000, 502, "pa PA pa", None),
        (44818, 502, "pa PA pa", None),
        (1030, 44818, "pa PA pa", None),
        (800, 2049, "pa PA pa", None),
        (50000, 502, "pa pa pa", None),
        (50000, 7001, "pa PA pa", "the range of its port"),
        (7002, 7001, "a PA pa", "who spoke first"),
    ],
)
def test_the_servers_side(operator, client_port, port, script, guess):
    found = Learned(operator, tcp(A, client_port, B, port, script))
    assert found.grants == {(A, B): f"tcp/{port}", (B, A): f"tcp/{port} reply"}
    assert str(client_port) not in found.text
    assert (
        (f"# review: the server's side is a guess, from {guess}" in found.text) if guess else "guess" not in found.text
    )


def test_a_port_with_many_peers_is_the_servers_and_a_poller_of_many_is_none(operator):
    packets = [packet for port in range(1030, 1036) for packet in tcp(A, port, B, 50001, "pa PA")]
    for last in range(10, 16):
        packets += [udp(f"10.0.0.{last}", 40001, C, 3000), udp(C, 3000, f"10.0.0.{last}", 40001)]
    found = Learned(operator, packets)
    assert (found.grants[A, B], found.grants[C, "10.0.0.12"]) == ("tcp/50001", "udp/40001")


@pytest.mark.parametrize("script", ["pa A pa A", "pa PA pa"])
def test_two_high_ports_with_no_clue_are_left_out(operator, script):
    found = Learned(operator, tcp(A, 40000, B, 50001, script))
    assert not found.grants and "nothing shows that this port is a server's" in found.left_out
    assert "40000" not in found.text and "50001" not in found.text


def test_opc_ua_is_known_by_its_messages(operator):
    response = b"MSGF" + bytes(20) + struct.pack("<HH", 1, 634)
    found = Learned(operator, [ip(B, A) / TCP(sport=53530, dport=40000, flags="PA") / response])
    assert "opc-ua-53530: tcp/53530" in found.text and found.grants[A, B] == "tcp/53530"


def test_ports_that_a_broker_hands_out_are_left_out(operator):
    packets = [*tcp(A, 50000, B, 135), *tcp(A, 50001, B, 49731), *tcp(A, 50002, C, 21), *tcp(C, 20, A, 3051)]
    found = Learned(operator, packets)
    assert (found.grants[A, B], found.grants[A, C], found.grants[C, A]) == ("tcp/135", "tcp/21", "tcp/21 reply")
    assert found.left_out.count("permit tcp/any") == 2 and "49731" not in found.text


def test_replies(operator):
    packets = [udp(A, 50000, B, 161), udp(B, 161, A, 50000), *[udp(A, 50001, C, 514)] * 20]
    packets += [udp(C, 49152, "10.0.0.4", 34964), udp("10.0.0.4", 49153, C, 49152)]
    packets += [udp("10.0.0.5", 2222, "10.0.0.6", 2222), udp("10.0.0.6", 2222, "10.0.0.5", 2222)]
    found = Learned(operator, packets)
    assert found.grants == {
        (A, B): "udp/161",
        (B, A): "udp/161 reply",
        (A, C): "udp/514",
        (C, "10.0.0.4"): "udp/34964",
        ("10.0.0.4", C): "udp/34964 reply, udp/any reply",
        ("10.0.0.5", "10.0.0.6"): "udp/2222, udp/2222 reply",
        ("10.0.0.6", "10.0.0.5"): "udp/2222, udp/2222 reply",
    }
    assert "udp/161: one-off" in found.review and "514" not in found.review
    assert all(f"  {name}: udp/" in found.text for name in ("snmp", "syslog", "profinet-rpc", "ethernet-ip-io"))


def test_what_failed_is_listed_and_not_permitted(operator):
    closed = udp(A, 50003, B, 69)
    packets = [*tcp(A, 50000, B, 22, "S S S"), *tcp(A, 50001, B, 23, "S ra"), *tcp(A, 50002, B, 80, "S sa R")]
    packets += [*tcp(A, 50004, B, 443, "A r"), closed, ip(B, A) / ICMP(type=3, code=3) / closed[IP], ip(A, C) / ICMP()]
    found = Learned(operator, packets)
    assert not found.grants
    assert sorted(found.left_out.split("\n")) == [
        f"{A} -> {B} tcp/22: never answered",
        f"{A} -> {B} tcp/23, tcp/443, udp/69: refused",
        f"{A} -> {B} tcp/80: broken off before any data",
        f"{A} -> {C} ping: never answered",
    ]


def test_a_scan_gains_nothing_and_pushes_nothing_out_of_full_tables(operator, monkeypatch):
    monkeypatch.setattr(conversations, "MAX_CONVERSATIONS", 40)
    monkeypatch.setattr(uses, "MAX_USES", 80)
    packets = [udp(C, 50000, B, 162), *tcp(A, 1025, B, 51000), *tcp(SCANNER, 40000, B, 502)]
    for port in range(1, 80):
        packets += [*tcp(SCANNER, 40000, C, port, "S ra"), udp(SCANNER, 53, B, 1000 + port)]
        packets += [udp(SCANNER, 53, C, 40000 + port), *tcp(SCANNER, 80, A, 2000 + port, "A r")]
    found = Learned(operator, [*packets, *tcp(A, 1025, B, 51000, "pa PA")])
    assert found.grants == {(C, B): "udp/162", (A, B): "tcp/51000", (B, A): "tcp/51000 reply"}
    assert f"{SCANNER}: looks like a scan" in found.left_out


def test_vlans_ipv6_fragments_ping_and_a_host_by_itself(operator):
    a, b = "fd00::1", "fd00::2"
    packets = [link() / Dot1Q(vlan=5) / Dot1Q(vlan=6) / one[IP] for one in tcp(A, 50000, B, 20000)]
    packets += [link() / piece for piece in fragment(udp(A, 50000, C, 4713, b"\1" * 4000)[IP])]
    packets += [link() / piece for piece in fragment6(udp(a, 50000, b, 514, b"\1" * 4000)[IPv6], 1280)]
    packets += [
        ip(B, C) / ICMP(),
        ip(C, B) / ICMP(type=0),
        ip(a, b) / ICMPv6EchoRequest(),
        ip(b, a) / ICMPv6EchoReply(),
    ]
    packets += [*tcp("127.0.0.1", 50000, "127.0.0.2", 80), *tcp(A, 50000, A, 80), ip(C, A, proto=47) / b"inside"]
    found = Learned(operator, [*packets, ip(C, A, proto=51) / bytes(24), bytes(packets[0])[:30]])
    assert found.grants == {
        (A, B): "tcp/20000",
        (B, A): "tcp/20000 reply",
        (A, C): "udp/4713",
        (a, b): "udp/514, ping",
        (b, a): "ping reply",
        (B, C): "ping",
        (C, B): "ping reply",
        (C, A): "ip/47",
    }
    assert "a tunnel" in found.review and "IP protocol 51" in found.left_out and "cut short" in found.left_out


def test_groups_have_those_that_join_or_answer(operator):
    everyone = link("ff:ff:ff:ff:ff:ff") / udp(A, 50000, "10.0.0.255", 44818)[IP]
    packets = [udp(A, 2222, "239.192.1.1", 2222), ip(B, "239.192.1.1", proto=2) / b"\x16\0\0\0\xef\xc0\1\1"]
    packets += [ip(C, "224.0.0.22", proto=2) / b"\x22\0\0\0\0\0\0\1\4\0\0\0\xef\xc0\1\1"]
    found = Learned(operator, [*packets, everyone, udp(C, 44818, A, 50000)])
    assert [(group.members, group.broadcast) for group in found.policy.groups.values()] == [
        (["host-10-0-0-3"], True),
        (["host-10-0-0-2", "host-10-0-0-3"], False),
    ]
    assert found.grants == {(A, "239.192.1.1"): "udp/2222", (A, "10.0.0.255"): "udp/44818", (C, A): "udp/44818 reply"}


@pytest.mark.parametrize("room", [uses.MAX_USES, 400])
def test_a_flood_that_changes_its_port_gets_no_flow_and_displaces_none(operator, monkeypatch, room):
    monkeypatch.setattr(uses, "MAX_USES", room)
    packets, first = [*tcp(A, 50000, B, 502), udp(A, 50000, B, 162), udp(C, 50000, A, 514)], bytes(udp(A, 50000, B, 9))
    packets += [
        first[:26] + struct.pack(">I", 11 << 24 | at) + first[30:36] + at.to_bytes(2) + first[38:]
        for at in range(1000, 2500)
    ]
    found = Learned(operator, packets)
    assert found.grants == {(A, B): "tcp/502, udp/162", (B, A): "tcp/502 reply", (C, A): "udp/514"}
    assert f"{B}: looks like the target of a flood" in found.left_out


def test_a_host_is_not_taken_for_a_broadcast_address(operator):
    stray = link("ff:ff:ff:ff:ff:ff") / IP(src=A, dst=C) / UDP(sport=67, dport=68)
    found = Learned(operator, [stray, *tcp(C, 50000, B, 502), *tcp(A, 50000, C, 102)])
    assert (found.grants[C, B], found.grants[A, C]) == ("tcp/502", "tcp/102") and not found.policy.groups


def test_ethernet_mode_and_legacy_rules(operator):
    trip = "01:0c:cd:01:00:01"
    packets = [link() / ARP(hwsrc=A_MAC, psrc=A, pdst=B), link(trip) / Dot1Q(type=0x88B8) / bytes(50)]
    packets += [link(type=0x8892) / bytes(50), link(A_MAC, B_MAC, type=0x8892) / bytes(50)]
    packets += [Dot3(src=B_MAC, dst="01:80:c2:00:00:00") / LLC(dsap=0x42, ssap=0x42, ctrl=3) / bytes(35)]
    packets += [link("01:80:c2:00:00:0e", type=0x88CC) / bytes(50), udp("0.0.0.0", 68, "255.255.255.255", 67, DHCP)]
    packets += [ip("fe80::1", "ff02::1:ff00:2") / ICMPv6ND_NS(), *[bytes(link(type=0x88F7) / bytes(50))] * 150]
    found = Learned(operator, packets)
    assert found.grants == {(A_MAC, trip): "goose", (A_MAC, B_MAC): "profinet", (B_MAC, A_MAC): "profinet"}
    assert found.policy.settings.legacy == {"arp": 100, "nd": 100, "stp": 100, "lldp": 100, "dhcp": 100, "ptp": 300}
    assert found.policy.hosts["host-10-0-0-1"].mac and "needs a delegate" in found.review


def test_stray_packets_bring_no_legacy_rule(operator):
    packets = [udp(SCANNER, 40000, B, port, DHCP) for port in (67, 68)]
    packets += [udp(SCANNER, 68, B, 67), udp(SCANNER, 68, B, 67, bytes(300)), udp("fd00::66", 40000, "fd00::2", 547)]
    packets += [ip(SCANNER, B, proto=number) / bytes(20) for number in (2, 112)]
    found = Learned(operator, [*packets, *tcp(A, 50000, B, 502)])
    assert found.policy.settings.legacy == {"arp": 100}
    assert "5 packets: they go to DHCP's ports" in found.left_out


@pytest.mark.parametrize(
    "packet",
    [udp(B, 67, A, 68, DHCP), bytes(udp(B, 67, A, 68, DHCP))[:96], udp("fe80::1", 546, "ff02::1:2", 547)],
    ids=["whole", "cut short", "IPv6"],
)
def test_dhcp_is_admitted_with_a_mark(operator, packet):
    found = Learned(operator, [packet])
    servers = [*map(address_text, found.policy.settings.legacy_senders.get("dhcp", ()))]
    assert "dhcp" in found.policy.settings.legacy and servers == [B] * (bytes(packet)[12:14] == b"\x08\0")
    assert f"legacy rule dhcp: {'only these may' if servers else 'anyone can'} answer" in found.review


def test_tagged_traffic_says_which_side_serves(operator):
    request, reply = tcp(A, 502, B, 50001, "PA pa")
    keys = [bytes(16)] * 10
    packets = frames.tag_fragments(reply, Parameters(), keys, mtu=80, identification=1, epoch=1, flags=REPLY)
    packets += [frames.tag(request, Parameters(), keys, epoch=1)]
    packets += [frames.tag(udp(A, 4253, C, 4253), Parameters(), keys, epoch=129)]
    assert Learned(operator, packets).grants == {(A, B): "tcp/50001", (B, A): "tcp/50001 reply"}


def test_more_than_a_policy_can_hold_is_left_out(operator):
    packets = [link("ff:ff:ff:ff:ff:ff") / udp(A, 47808, f"10.0.{net}.255", 47808)[IP] for net in range(34)]
    packets += [udp(f"10.1.0.{last}", 2222, "239.1.1.1", 2222) for last in range(1, 31)]
    found = Learned(operator, packets * 4)
    assert len(found.policy.groups) == 33 and found.left_out.count("broadcast addresses, and the limit is 32") == 2
    assert "forgeable" in found.review


def test_files_are_not_overwritten_by_surprise(operator):
    write(tcp(A, 50000, B, 502))
    Path("mine.yaml").write_text("mine")
    assert "--force" in operator.run("learn c.pcap -o mine.yaml", 1).err
    assert "one of the files to read" in operator.run("learn c.pcap -o c.pcap --force", 1).err
    assert "not a pcap" in operator.run("learn mine.yaml -o new.yaml", 1).err
    assert "--state" in operator.run("learn --observed", 1).err
    assert Path("mine.yaml").read_text() == "mine" and not Path("new.yaml").exists()
    assert policy.parse(operator.run("learn c.pcap --domain 007").out.encode(), "", 0).domain == "007"


def test_routing_becomes_legacy_rules_that_name_the_routers(operator):
    hellos = [link() / IP(src=one, dst="224.0.0.5", proto=89) / bytes(24) for one in (A, B)]
    hellos.append(link() / IPv6(src="fe80::1", dst="ff02::5", nh=89) / bytes(16))
    others = [*tcp(A, 40000, C, 179), udp(A, 50000, B, 3784), udp(B, 520, "224.0.0.9", 520), *tcp(A, 40001, B, 502)]
    learned = Learned(operator, hellos + others)
    senders = {kind: [*map(address_text, named)] for kind, named in learned.policy.settings.legacy_senders.items()}
    assert senders == {"ospf": [A, B, "fe80::1"], "bgp": [A, C], "bfd": [A, B], "rip": [B]}
    assert (learned.grants[A, B], len(learned.grants), learned.policy.groups) == ("tcp/502", 2, {})
    assert "legacy rule ospf: these can change routes" in learned.review

    write([*hellos, link() / IP(src=C, dst="224.0.0.5", proto=89) / bytes(24)])
    said = json.loads(operator.run("learn c.pcap --policy learned.yaml --json").out)
    assert [(one["subject"], one["cause"].partition(",")[0]) for one in said["left_out"]] == [(C, "seen in OSPF")]
