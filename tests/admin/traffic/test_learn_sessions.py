"""`hopper learn`: sessions that are more than a request and its reply, and captures that are out of the ordinary."""

import struct
from pathlib import Path

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import ARP

from hopper.traffic.capture import Capture, pcap_header
from support.drafts import A_MAC, B_MAC, Learned, link, tcp, udp, write

A, B, C = "10.0.0.1", "10.0.0.2", "10.0.0.3"
FRAME = bytes(udp(A, 50000, B, 514))
SNAP = b"\xaa\xaa\x03\0\0\0" + FRAME[12:]


@pytest.mark.parametrize(
    ("port", "asked", "end", "mark"),
    [(4712, [0], 400, "a stream"), (4712, [0], 60, "a stream"), (50000, [0, 300], 310, "fix this port")]
    + [(4712, range(0, 400, 60), 380, None)],
)
def test_a_stream_that_outlasts_a_reply_gets_a_flow(operator, port, asked, end, mark):
    packets = [(at, udp(A, port, B, 4713)) for at in asked] + [(at, udp(B, 4713, A, port)) for at in range(1, end, 10)]
    found = Learned(operator, sorted(packets, key=lambda pair: pair[0]))
    assert found.grants == {(A, B): "udp/4713", (B, A): f"udp/{port}, " * bool(mark) + "udp/4713 reply"}
    assert mark in found.review if mark else not found.review


def test_a_session_that_moves_to_another_port(operator):
    packets = [udp(A, 41000, B, 5094), udp(B, 5100, A, 41000), *[udp(A, 41000, B, 5100), udp(B, 5100, A, 41000)] * 9]
    found = Learned(operator, packets)
    assert {(*map(str, rule.services), rule.senders[0].name, rule.reply) for rule in found.policy.rules} == {
        ("udp/5094", "host-10-0-0-1", "any-port"),
        ("udp/5100", "host-10-0-0-1", "false"),
    }
    assert "moved the session" in found.review


@pytest.mark.parametrize(("ttl", "is_pinned"), [(64, False), (63, True)], ids=["a second port", "a router"])
def test_a_mac_is_pinned_only_if_the_host_sends_from_it(operator, ttl, is_pinned):
    other, logged = "02:00:00:00:00:77", udp(A, 50000, B, 514)[IP]
    logged.ttl = ttl
    packets = [
        link() / ARP(hwsrc=A_MAC, psrc=A, pdst=B),
        link(B_MAC, type=0x8892) / bytes(50),
        link(sender=other) / logged,
    ]
    found = Learned(operator, packets)
    assert found.grants == {(A, B): "udp/514", (A_MAC, B_MAC): "profinet"}
    assert bool(found.policy.hosts["host-10-0-0-1"].mac) == is_pinned
    assert (f"{A_MAC} claims {A}, which also sends from {other}" in found.review) != is_pinned


@pytest.mark.parametrize("to", [A, "10.0.0.255", "255.255.255.255"])
def test_whoever_answers_who_is_hears_the_broadcast(operator, to):
    def bacnet(sender, receiver):
        return (
            link("ff:ff:ff:ff:ff:ff" if receiver.endswith("255") else B_MAC) / udp(sender, 47808, receiver, 47808)[IP]
        )

    found = Learned(operator, [bacnet(A, B), bacnet(B, A), bacnet(A, "10.0.0.255"), bacnet(B, to), (60, bacnet(C, A))])
    members = {group.name: group.members for group in found.policy.groups.values()}
    assert "host-10-0-0-2" in members["group-10-0-0-255"] and "host-10-0-0-3" not in members["group-10-0-0-255"]
    assert to == A or "host-10-0-0-1" in members[f"group-{to.replace('.', '-')}"]


def test_a_second_capture_of_the_same_packets_adds_nothing(operator):
    packets = [*tcp(A, 50000, B, 502, "S sa A PA pa A FA fa"), udp(A, 50000, B, 161), udp(B, 161, A, 50000)]
    alone = Learned(operator, packets).text
    write([link(sender="02:00:00:00:00:fe") / packet[IP] for packet in packets], "far.pcap")
    assert "one-off" in alone and Learned(operator, packets, "far.pcap").text == alone


@pytest.mark.parametrize(
    ("packets", "cause"),
    [
        ([], "c.pcap has no packet"),
        ([udp("127.0.0.1", 50000, "127.0.0.1", 502), udp("::1", 50000, "::1", 502)], "2 packets on the loopback"),
        ([udp(A, 50000, A, 502)], "1 packet from a host to itself"),
        ([udp(A, 50000, "0.0.0.0", 502)], "1 packet with an address that no host can have"),
        ([link() / ARP(hwsrc=A_MAC, psrc=A)], "1 packet for the legacy rule arp"),
        ([link() / IP(src=A, dst=B, frag=9, proto=17)], "1 packet in later fragments"),
        ([*tcp(A, 50000, B, 22, "S")], "1 left out"),
    ],
)
def test_an_empty_policy_has_its_cause(operator, packets, cause):
    assert f"the policy has no flow: {cause}" in Learned(operator, packets).warnings


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("magic", "minor", "extra"), [(0xA1B2CD34, 4, 8), (0xA1B2C3D4, 2, 0)])
def test_old_kinds_of_pcap(tmp_path, order, magic, minor, extra):
    lengths = (len(FRAME), 99)[:: 1 if minor == 4 else -1]
    record = struct.pack(f"{order}4I{extra}x", 1, 2, *lengths) + FRAME
    (tmp_path / "c").write_bytes(struct.pack(f"{order}IHH8xII", magic, 2, minor, 0xFFFF, 1) + record * 2)
    assert [record[:3] for record in Capture(tmp_path / "c")] == [(1_000_002_000, FRAME, 99)] * 2


LINKS = {
    6: bytes(14) + SNAP,
    9: b"\xff\x03\0\x21" + FRAME[14:],
    10: b"\x50" + bytes(12) + SNAP,
    51: b"\x11\0\0\1\0\x22\0\x21" + FRAME[14:],
    104: b"\x0f\0" + FRAME[12:],
    105: b"\x08\x01" + bytes(22) + SNAP,
    117: b"\x3d\2" + bytes(62) + FRAME[14:],
    127: b"\0\0\x08\0\0\0\0\0\x88\x01" + bytes(24) + SNAP,
    192: b"\0\0\x08\0\1\0\0\0" + FRAME,
    239: b"\2\0\0\0\x08\0\1\0\x08\0\0\0" + struct.pack("<HH", len(FRAME) - 10, 9) + FRAME[14:],
    240: bytes(4) + FRAME,
    274: b"\x55" * 7 + b"\xd5" + FRAME,
    285: FRAME[:12] + b"\xda\xda" + bytes(6) + FRAME[12:],
}


@pytest.mark.parametrize("kind", LINKS)
def test_other_kinds_of_link(operator, kind):
    records = (struct.pack("<4I", 0, 0, len(data), len(data)) + data for data in (LINKS[kind], LINKS[kind][:3]))
    Path("other.pcap").write_bytes(pcap_header()[:20] + struct.pack("<I", kind) + b"".join(records))
    found = Learned(operator, [], "other.pcap")
    assert found.grants == {(A, B): "udp/514"} and f"left out 1 of link type {kind}" in found.warnings
