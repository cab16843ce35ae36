"""Hosts under the sealed suite, held to the vectors and to scapy: the module, and BPF with either crypto."""

import collections
import random
import socket

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ENCRYPTED, REPLY, Flow, Parameters
from lab import hooks
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    BROADCAST,
    ETHER,
    SEALED,
    SEALED_ROOTS,
    SERIES,
    V4,
    V6,
    cases,
    epoch,
    flipped,
    flow,
    packed,
    pieces,
    sealed_vector_cases,
    tagged,
    udp,
)
from support import sealed_cases as sealed
from support.leases import count_from

GOOSE_GROUP, ALL_LLC = "01:0c:cd:01:00:01", 4
# The far ends of the vectors that are to networks, with their free bits.
NETWORKS = [("198.51.100.77", 8), ("2001:db8:2:ff::9", 76)]
HALF_THE_BUDGET = 500_000
# A load in BPF takes seconds under emulation, so tests with many of them keep to one guest.
everywhere = pytest.mark.parametrize("wiring", [*SERIES, "bpf", *(f"{one}-kfuncs" for one in SERIES)], indirect=True)
on_each_crypto = pytest.mark.parametrize("wiring", [SERIES[-1], "bpf", f"{SERIES[-1]}-kfuncs"], indirect=True)
on_each_datapath = pytest.mark.parametrize("wiring", [SERIES[-1], "bpf"], indirect=True)


def header_at(frame):
    return {b"\x08\x00": 34, b"\x86\xdd": 54, b"\x88\xb5": 14, b"\x81\x00": 38}[frame[12:14]]


def rounds(wire, vectors, key):
    """The vectors share sequence numbers, so those with the same `key` each need a load of their own.

    With the module's crypto BPF gets only the two largest rounds, since the rest of its code is the same.
    """
    found, turns = collections.defaultdict(list), collections.Counter()
    for name, parameters, original, frame in vectors:
        group, within = key(parameters, frame)
        turns[group, within] += 1
        found[group, turns[group, within]].append((name, original, frame))
    largest_first = sorted(found.items(), key=lambda item: -len(item[1]))
    return [(group, some) for (group, _), some in largest_first[: 2 if wire.options else None]]


def claimed(frame):
    return layer.claim_of(frame, broadcasts=[BROADCAST])[1]


def to_group(wire, group):
    """A socket that hears the group."""
    joined = wire.host.socket(group, port=5683)
    joined.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, packed(group) + packed(B4))
    return joined


@pytest.mark.parametrize("series", SERIES)
def test_the_portable_endpoint_fits_debians_kernels(booted, series):
    machine, early = booted(series)
    wire = early["endpoint"]
    assert wire.host.show()["host"]["drivers"] == "portable"
    secret = tagged(udp(), SEALED, ENCRYPTED, epoch=6)
    frames = [tagged(udp()), flipped(tagged(udp()), -1), secret, flipped(secret, -1)]
    assert wire.judge(frames) == {"passed": 2, "bad_tag": 1, "bad_seal": 1}
    assert 0 < machine.call(hooks.endpoint_instructions, wire.host.key) < HALF_THE_BUDGET


@on_each_crypto
def test_vectors_arrive(wiring):
    wire = wiring()
    wire.host.ip(*(f"address add {at} dev eth0" for at, _ in NETWORKS), f"route add default via {A4}")
    has_vlan = not wire.host.attempt("ip link add link eth0 name vlan up type vlan id 7")[0]
    to_group(wire, sealed.GROUP)
    ends = [("0.0.0.0", 1), ("0.0.0.0", 6), ("0.0.0.0", 17), ("::", 58), ("::", 17)]
    raw = {(len(packed(at)), number): wire.host.socket(at, socket.SOCK_RAW, protocol=number) for at, number in ends}
    taps = {port: wire.host.tap("eth0", port or ALL_LLC) for port in (0x8892, 0x88B8, 0)}
    asker = wire.host.socket(B4, socket.SOCK_RAW, protocol=socket.IPPROTO_RAW)
    requests = [IP(src=B4, dst=A4) / TCP(sport=40000, dport=502), IP(src=B4, dst=A4, proto=17) / udp(dport=34964)[34:]]
    share = {
        "addresses": [B4, B6, B_MAC],
        "networks": NETWORKS,
        "flows": [flow(B4, A4, 6, 502), flow(B4, A4, 17, 34964)],
    }

    def key(parameters, frame):
        return parameters, (claimed(frame), frame[header_at(frame) + 6 :][:10])

    # The pieces come first, so that they meet in one round.
    for parameters, some in rounds(
        wire, sorted(sealed_vector_cases(), key=lambda case: "fragment" not in case[0]), key
    ):
        wire.host.run("hopperctl unload; rm -f /var/lib/hopper/*.heads")
        groups = dict.fromkeys([sealed.GROUP, "192.0.2.255", GOOSE_GROUP], {0, parameters.macs - 1})
        wire.install(epoch(parameters, groups=groups, roots=SEALED_ROOTS, **share), broadcasts=[BROADCAST])
        asker.send_all(list(map(bytes, requests)), (A4, 0))
        assert wire.judge(frame for *_, frame in some) == {"passed": len(some)}
        expected = collections.defaultdict(list)
        for name, original, frame in some:
            one = claimed(frame)
            if len(one.receiver) == 6:
                expected[taps[one.port]].append(original)
            elif (has_vlan or "VLAN" not in name) and not name.startswith("first fragment"):
                expected[raw[len(one.receiver), one.protocol]].append(original[header_at(original) :])
        for (length, _), one in raw.items():
            # Only IPv4's raw sockets give the IP header.
            assert [packet[20 * (length == 4) :] for packet in one.receive_all()] == expected[one]
        assert [tap.receive_all() for tap in taps.values()] == [expected[tap] for tap in taps.values()]


@on_each_crypto
def test_vectors_leave(wiring):
    """Senders have no networks. VLANs and pieces have tests of their own."""
    wire = wiring(is_b=False)
    wire.host.ip("route add 224.0.0.0/4 dev eth0")
    raw = {len(packed(at)): wire.host.socket(at, socket.SOCK_RAW, protocol=socket.IPPROTO_RAW) for at in (A4, A6)}
    raw[4].setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    out = wire.host.tap("eth0", 0)
    vectors = [
        case for case in sealed_vector_cases() if not any(word in case[0] for word in ("network", "VLAN", "fragment"))
    ]

    def key(parameters, frame):
        numbers, one = frame[header_at(frame) + 6 :][:10], claimed(frame)
        # An encrypted flow would take its clear twin's packets.
        return (parameters, one.flags & ENCRYPTED, int.from_bytes(numbers[:2]), int.from_bytes(numbers[2:])), one

    for (parameters, _, instance, sequence), some in rounds(wire, vectors, key):
        wire.host.run("hopperctl unload")
        count_from(wire.host, instance, sequence)
        share = epoch(
            parameters, addresses=[A4, A6, A_MAC], flows=[claimed(one) for *_, one in some], roots=SEALED_ROOTS
        )
        wire.install(share, broadcasts=[BROADCAST])
        for name, original, frame in some:
            receiver = claimed(frame).receiver
            if len(receiver) == 6:
                out.send(original)
            else:
                family = socket.AF_INET if len(receiver) == 4 else socket.AF_INET6
                raw[len(receiver)].sendto(original[14:], (socket.inet_ntop(family, receiver), 0))
            assert frame in wire.tap.receive_all(1), name


@everywhere
def test_every_length_arrives(wiring):
    wire = wiring(mtu=9000)
    wire.install(sealed.receiver(), mtu=9000)
    receivers = [wire.host.socket(B4, port=5683), wire.host.socket(B6, port=5683), to_group(wire, sealed.GROUP)]
    for flags in (0, ENCRYPTED):
        originals, frames = (sum(side, []) for side in zip(*sealed.every_length(flags), strict=True))
        assert wire.judge(flipped(frame, -1) for frame in frames[::5]) == {"bad_seal": len(frames[::5])}
        assert wire.judge(frames) == {"passed": len(frames)}
        arrived = [payload for receiver in receivers for payload in receiver.receive_all()]
        assert sorted(arrived) == sorted(frame[header_at(frame) + 8 :] for frame in originals)
    if (shown := wire.host.show()["host"])["datapath"] == "bpf":
        assert shown["drivers"] == ("tuned" if wire.options else "portable")
        assert 0 < wire.host.machine.call(hooks.endpoint_instructions, wire.host.key) < HALF_THE_BUDGET


@everywhere
def test_every_length_leaves(wiring):
    wire = wiring(is_b=False, mtu=9000)
    raw = {at: wire.host.socket(at, socket.SOCK_RAW, protocol=socket.IPPROTO_RAW) for at in (A4, A6)}
    for flags in (0, ENCRYPTED):
        # In BPF, a flow that is added later counts on from the highest number so far.
        wire.host.attempt("hopperctl unload")
        count_from(wire.host, 1, 1)
        ends = [(A4, B4), (A6, B6), (A4, sealed.GROUP)]
        wire.load(SEALED, flows=[flow(*pair, 17, 5683, flags) for pair in ends], mtu=9000)
        for (ours, peer), (originals, frames) in zip(ends, sealed.every_length(flags), strict=True):
            raw[ours].send_all([frame[14:] for frame in originals], (peer, 0))
            assert wire.sent(len(frames)) == frames


@on_each_crypto
def test_pieces_leave_as_scapys_and_join_again_under_the_largest_and_smallest_tags(wiring):
    wire, chance = wiring(is_b=False), random.Random(2)
    raw = {at: wire.host.socket(at, socket.SOCK_RAW, protocol=socket.IPPROTO_RAW) for at in (A4, A6)}
    receivers = {at: wire.host.socket(at, port=5683) for at in (A4, A6)}
    shapes = [(30, 3, ENCRYPTED), (27, 4, 0), (27, 4, ENCRYPTED), (8, 1, ENCRYPTED)]
    for number, (macs, mac_bytes, flags) in enumerate(shapes[: 1 if wire.options else None], 1):
        parameters = Parameters(SEALED.suite, macs, mac_bytes)
        wire.load(parameters, number, flows=[flow(A4, B4, 17, 5683, flags), flow(A6, B6, 17, 5683, flags)], mtu=600)
        for network, ours, peer in ((V4, A4, B4), (V6, A6, B6)):
            payload, shape = chance.randbytes(1401), {"parameters": parameters, "flags": flags, "epoch": number}
            datagram, back = udp(network, payload), Ether(src=B_MAC, dst=A_MAC) / type(network[1])(src=peer, dst=ours)
            raw[ours].sendto(datagram[14:], (peer, 0))
            frames = wire.sent(len(pieces(datagram, **shape)))
            header = Ether(frames[0])[layer.Hopper]
            numbers = {"instance": header.instance, "sequence": header.sequence}
            assert frames == pieces(datagram, identification=header.payload.identification, **shape | numbers)
            answer = pieces(udp(back, payload), **shape)
            assert wire.judge(reversed(answer)) == {"passed": len(answer)}
            assert receivers[ours].receive_all() == [payload]


@on_each_crypto
def test_each_reason_and_damaged_frames(wiring):
    wire, by_verdict = wiring(), collections.defaultdict(list)
    wire.install(sealed.receiver(), broadcasts=[BROADCAST])
    for _, frame, _, verdict in sealed.table():
        by_verdict[verdict].append(frame)
    for verdict, frames in by_verdict.items():
        assert wire.judge(frames) == {verdict: len(frames)}

    damaged = sealed.judged_by_the_receiver(2000)
    assert len(damaged) == 7
    for verdict, frames in damaged.items():
        # Damage that the tag does not cover leaves the number as it was.
        assert wire.judge(frames) == {"replay" if verdict == "passed" else verdict: len(frames)}


@on_each_datapath
def test_a_network_has_one_window_and_one_revocation_but_each_address_its_own_replies(wiring):
    def from_network(host, sequence, bits=8, flags=0, to=B4, **ports):
        frame = udp(ETHER / IP(src=f"192.0.2.{host}", dst=to), **ports)
        return tagged(frame, SEALED, flags, free_bits=(4 * (to != B4), bits), sequence=sequence)

    wire = wiring()
    wire.host.ip("address add 192.0.2.3/24 dev eth0", "address add 192.0.2.4/24 dev eth0")
    share = {"networks": sealed.NETWORKS, "flows": [flow(B4, A4, 17, 161)]}
    wire.load(SEALED, **share)
    assert wire.judge([from_network(1, 1), from_network(9, 2), from_network(9, 1, bits=7)]) == {"passed": 3}
    assert wire.judge([from_network(9, 1), from_network(200, 2)]) == {"replay": 2}
    assert wire.judge(from_network(1, 1, to=f"192.0.2.{to}") for to in (3, 4)) == {"passed": 1, "replay": 1}

    wire.host.socket(B4, port=40000).sendto(b"ask", (A4, 161))
    replies = [from_network(host, host, flags=REPLY, sport=161, dport=40000) for host in (1, 9)]
    assert [wire.judge([reply]) for reply in replies] == [{"passed": 1}, {"unsolicited": 1}]

    # Its windows are stored by the cut addresses too.
    wire.host.run("hopperctl unload")
    wire.load(SEALED, revoked_networks=[(Flow(packed(B4), packed("192.0.2.0"), 17, 5683, 0), (0, 7))], **share)
    frames = [from_network(77, 2), from_network(77, 3), from_network(77, 4, bits=7), from_network(200, 4, bits=7)]
    assert wire.judge(frames) == {"replay": 1, "passed": 2, "revoked": 1}


@on_each_datapath
def test_two_epochs_of_different_suites(wiring):
    wire, to_a = wiring(), [flow(B4, A4, 17, 9)]
    old = epoch(addresses=[B4], flows=to_a)
    wire.install(old, epoch(SEALED, 6, send=False, addresses=[B4], flows=[*to_a, flow(B4, A4, 17, 7, ENCRYPTED)]))
    good = [tagged(udp()), tagged(udp(), SEALED, epoch=6), tagged(udp(), SEALED, ENCRYPTED, epoch=6)]
    bad = [flipped(good[0], cases.HEADER, ENCRYPTED), tagged(udp(), SEALED), tagged(udp(), epoch=6)]
    assert wire.judge(good + bad) == {"passed": 3, "malformed": 3}
    text, status = wire.host.run("hopperctl show"), wire.host.show()
    assert [one["suite"] for one in status["epochs"]] == ["aes-sha256", SEALED.suite]
    assert status["host"]["encrypted_flows"] == 1
    assert "epoch 6: siphash-chacha20, 10 MACs of 2 bytes" in text and "sends on, in all epochs: 1" in text
