"""What a receiver has decrypted does not get back onto the wire, nor into a datagram of someone else's making."""

import collections
import itertools
import socket

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import ICMPv6ND_Redirect, IPv6, in6_chksum
from scapy.layers.l2 import Ether
from scapy.utils import checksum

from hopper import layer
from hopper.protocol import ENCRYPTED
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    ETHER,
    SEALED,
    SERIES,
    V4,
    V6,
    changed,
    flipped,
    flow,
    keys_of,
    packed,
    pieces,
    tagged,
    tagged_frame,
    udp,
)
from support import sealed_cases as sealed
from support.topology import Wire, without_ipv6

WORDS = b"the recipe, in full"
ERRORS = [flow(B4, A4, 1, 3), flow(B6, A6, 58, 1)]
FAMILIES = [(V4, B4), (V6, B6)]
on_hosts = pytest.mark.parametrize("wiring", [SERIES[-1], "bpf"], indirect=True)


@pytest.fixture
def wire(wiring):
    made = wiring()
    for path in ("ipv4/icmp_ratelimit", "ipv6/icmp/ratelimit"):
        made.host.write(f"/proc/sys/net/{path}", b"0")
    return made


def has_right_sums(frame):
    if frame[12] == 8:
        return (checksum(frame[14:34]), checksum(frame[34:]), Ether(frame)[IP].len) == (0, 0, len(frame) - 14)
    return (in6_chksum(58, IPv6(frame[14:54]), frame[54:]), Ether(frame)[IPv6].plen) == (0, len(frame) - 54)


def test_bad_seals_and_failed_secrets_are_dropped_at_every_stage_and_under_a_bypass(wire):
    def is_encrypted(frame):
        first = frame[{0x08: 34, 0x86: 54}.get(frame[12], 14)]
        return first & 0xFC == 0x14

    secret = tagged(udp(), SEALED, ENCRYPTED, sequence=9000)
    failures = [(frame, verdict) for _, frame, _, verdict in sealed.table() if verdict != "passed"]
    failures += [(secret, "replay"), (tagged(udp(dport=7), SEALED, ENCRYPTED), "revoked")]
    failures += [(tagged(udp(), SEALED, ENCRYPTED, epoch=6), "unknown_epoch")]
    expected = collections.Counter(
        verdict if verdict == "bad_seal" or is_encrypted(frame) else f"spared {verdict}" for frame, verdict in failures
    )
    wire.addresses.append(B_MAC)
    share, receiver = sealed.receiver(revoked=[flow(A4, B4, 17, 7, ENCRYPTED)]), wire.host.socket(B4, port=5683)
    wire.install(share)
    assert wire.judge([secret]) == {"passed": 1}
    for stage in ("observe", "accept", "tag", "enforce"):
        wire.install(share, stage=stage)
        if stage == "enforce":
            wire.keeper.run("hopperctl bypass --for 1m")
        assert wire.judge(frame for frame, _ in failures) == expected, stage
        receiver.receive_all()
        wire.tap.send_all([frame for frame, verdict in failures if verdict == "bad_seal" or is_encrypted(frame)])
        assert receiver.receive_all() == []


def test_an_icmp_error_leaves_encrypted_or_quotes_no_payload(wire):
    numbers = itertools.count(1)

    def errors(flags, flows=(), legacy=None, stage="enforce"):
        """About a datagram to a closed port in each family."""
        wire.load(SEALED, flows=flows, legacy=legacy, settings={"stage": stage})
        wire.tap.receive_all()
        wire.tap.send_all([tagged(udp(network, WORDS), SEALED, flags, sequence=next(numbers)) for network in (V4, V6)])
        return [frame for frame in wire.tap.receive_all(2) if frame[:6] == packed(A_MAC)]

    assert [WORDS in frame for frame in errors(0, legacy={"icmp-errors": 100})] == [True] * 2
    by_rule = errors(ENCRYPTED, legacy={"icmp-errors": 100})
    for frames in (by_rule, errors(ENCRYPTED, stage="tag"), map(layer.untag, errors(ENCRYPTED, ERRORS))):
        assert [(len(frame), has_right_sums(frame)) for frame in frames] == [(14 + 56, True), (14 + 96, True)]
    secret = [one._replace(flags=ENCRYPTED) for one in ERRORS]
    for frame, one in zip(errors(ENCRYPTED, secret), secret, strict=True):
        assert WORDS not in frame and WORDS in layer.decrypt(frame, SEALED, keys_of(SEALED, one))

    asker = Wire(wire.host.machine, is_b=False)
    asker.load(SEALED, legacy={"icmp-errors": 100})
    for frame, ours, peer in zip(by_rule, (A4, A6), (B4, B6), strict=True):
        client = asker.host.socket(ours, port=40000)
        client.connect((peer, 5683))
        asker.tap.send(frame)
        with pytest.raises(ConnectionRefusedError):
            client.recv(9)


@pytest.mark.parametrize("wiring", ["bpf-delegate"], indirect=True)
def test_a_devices_errors_of_every_kind_are_cut_but_not_those_about_tagged_packets(wire):
    wire.load(SEALED, settings={"stage": "tag"})
    wire.host.socket(B4, port=5683)
    assert wire.judge([tagged(udp(), SEALED, ENCRYPTED)]) == {"passed": 1}
    back, quoted = Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst=A4), udp(payload=WORDS)[14:]
    # Byte 5 is the length of a quotation that extensions follow, but in a redirect it is part of the gateway.
    errors = [changed(bytes(back / ICMP(type=kind) / quoted), 39, 32) for kind in (3, 4, 5, 11, 12)]
    others = [bytes(back / ICMP(type=3) / tagged(udp(), SEALED)[14:]), bytes(back / ICMP(type=0) / quoted)]
    wire.tap.receive_all()
    wire.host.tap("eth0", 0).send_all(errors + others)
    frames = [frame for frame in wire.tap.receive_all(7) if frame[12] == 8]
    assert [(len(one), one[39], has_right_sums(one)) for one in frames[:5]] == [(70, n, True) for n in (0, 0, 32, 0, 0)]
    assert frames[5:] == others


@on_hosts
def test_it_is_not_routed_out_again_nor_quoted_in_a_redirect(wire):
    """As when a floating address has left a machine that forwards."""
    gone = "192.0.2.50", "2001:db8::50"
    wire.addresses += gone
    wire.host.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding")
    wire.host.ip("address add fe80::2/64 dev eth0", *(f"neighbour add {at} lladdr {A_MAC} dev eth0" for at in gone))
    wire.load(SEALED, settings={"stage": "tag"})
    plain = udp(ETHER / IP(src=A4, dst=gone[0]), WORDS * 2), udp(ETHER / IPv6(src=A6, dst=gone[1]), WORDS * 2)
    wire.tap.receive_all()
    assert wire.judge(tagged(frame, SEALED, ENCRYPTED) for frame in plain) == {"passed": 2}
    frames = wire.tap.receive_all(1)
    assert [frame for frame in frames if WORDS in frame] == []
    (redirect,) = (frame for frame in frames if ICMPv6ND_Redirect in Ether(frame))
    assert has_right_sums(redirect) and Ether(redirect)[ICMPv6ND_Redirect].dst == gone[1]
    assert wire.host.drops()["no_flow"] == 2


@pytest.mark.parametrize("wiring", [*SERIES, "bpf", "bpf-delegate"], indirect=True)
def test_decrypted_pieces_join_no_spared_or_untagged_ones(wire):
    office = without_ipv6(wire.host.machine.node("office"))
    # With the host's own MAC address, that interface would be protected too.
    side_mac = "02:00:00:00:00:77"
    wire.keeper.connect("eth1", office, "eth0", f"address {side_mac}")
    wire.addresses.append(B_MAC)
    wire.load(SEALED, settings={"stage": "tag"})
    numbers, payload, side_door = itertools.count(1, 2), bytes(range(200)) * 4, office.tap("eth0")

    def behind_options(frame):
        """An IPv6 fragment with destination options before its header."""
        return frame[:18] + (len(frame) - 46).to_bytes(2) + b"\x3c" + frame[21:54] + b"\x2c\0\1\4\0\0\0\0" + frame[54:]

    for network, ours in FAMILIES:
        receiver, top = wire.host.socket(ours, port=5683), 1 << (15 if ours == B4 else 31)
        ways = {
            "untagged": lambda piece: wire.tap.send(layer.untag(piece)),
            "spared": lambda piece: wire.tap.send(flipped(piece, piece.index(b"\x10\x05\x2c") + 34)),
            "in a spared frame": lambda piece: wire.tap.send(
                flipped(tagged_frame(layer.untag(piece), parameters=SEALED), 48)
            ),
            "by another interface": lambda piece: side_door.send(packed(side_mac) + layer.untag(piece)[6:]),
        }
        if ours == B6:
            ways["behind options"] = lambda piece: wire.tap.send(behind_options(layer.untag(piece)))
        for (name, send), high in itertools.product(ways.items(), (0, top)):
            number = next(numbers)

            def halves(flags, identification, number=number, network=network):
                return pieces(udp(network, payload), 600, identification, flags, SEALED, sequence=number)

            first, last = halves(ENCRYPTED, number | high)
            wire.tap.send(last)
            for guess in (0, top):
                send(halves(0, number | guess)[0])
            assert receiver.receive_all() == [], name
            wire.tap.send(first)
            assert receiver.receive_all() == [payload], name
        # The stage still lets a whole untagged datagram in.
        wire.tap.send_all([layer.untag(piece) for piece in halves(0, 999 | top)])
        assert receiver.receive_all() == [payload]


@pytest.mark.parametrize("wiring", ["bpf-delegate"], indirect=True)
def test_nor_do_the_fragments_that_encrypted_frames_hold(wire):
    wire.addresses.append(B_MAC)
    wire.load(SEALED, settings={"stage": "tag"})
    receiver = wire.host.socket(B4, port=5683)
    first, last = map(layer.untag, pieces(udp(payload=bytes(800))))
    wire.tap.send_all([first, tagged_frame(last, 1, parameters=SEALED, flags=ENCRYPTED)])
    assert receiver.receive_all() == []
    wire.tap.send(tagged_frame(first, 2, parameters=SEALED, flags=ENCRYPTED))
    assert receiver.receive_all() == [bytes(800)]


@on_hosts
def test_a_sender_hears_its_own_encrypted_multicast(wire):
    groups = {B4: sealed.GROUP, B6: "ff15::1"}
    wire.load(SEALED, flows=[flow(ours, group, 17, 5683, ENCRYPTED) for ours, group in groups.items()])
    listeners = [wire.host.socket(group, port=5683) for group in groups.values()]
    listeners[0].setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, packed(groups[B4]) + packed(B4))
    listeners[1].setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, packed(groups[B6]) + bytes(4))
    for listener, (ours, group) in zip(listeners, groups.items(), strict=True):
        wire.host.socket(ours).send_all([WORDS, WORDS * 76], (group, 5683))
        assert listener.receive_all(2) == [WORDS, WORDS * 76]
        assert [WORDS in frame for frame in wire.sent(3)] == [False] * 3
