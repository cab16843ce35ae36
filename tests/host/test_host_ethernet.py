"""The module in Ethernet mode, and its legacy rules."""

import socket
import struct

import pytest
from scapy.layers.l2 import LLC, Dot1AD, Dot1Q, Dot3, Ether

from hopper.bundle import UNLIMITED
from support import (
    A_MAC,
    B_MAC,
    ETHER,
    encode,
    epoch,
    flipped,
    flow,
    in_guests,
    legacy_cases,
    packed,
    tagged,
    tagged_frame,
    udp,
    vector_cases,
)
from support.leases import count_from
from support.legacy_cases import typed
from support.topology import Wire

GOOSE, PROFINET, ALL_LLC = 0x88B8, 0x8892, 4
RELAYS = "01:0c:cd:01:00:01"
CONTENT = bytes(range(46))
CYCLIC = bytes(typed(PROFINET) / CONTENT)
LLC_FRAME = bytes(Dot3(src=A_MAC, dst=B_MAC) / LLC(dsap=0x82, ssap=0x82, ctrl=3) / b"short")
VECTORS = [case for case in vector_cases(ethernet=True) if case[0].startswith("ethernet")]
FLOWS = [flow(A_MAC, B_MAC, 0, PROFINET), flow(A_MAC, B_MAC, 0, 0), flow(A_MAC, RELAYS, 0, GOOSE)]
SOL_PACKET, PACKET_AUXDATA = 263, 8


def with_mac(hosting, is_b=True):
    wire = Wire(hosting, is_b)
    wire.addresses.append(B_MAC if is_b else A_MAC)
    return wire


def goose(*tags):
    frame = Ether(src=A_MAC, dst=RELAYS)
    for tag in tags:
        frame /= tag
    frame.lastlayer().type = GOOSE
    return bytes(frame / CONTENT)


def next_frame(tap):
    """As it was on the wire: the kernel takes the outer VLAN tag out, and tells of it on the side."""
    while True:
        frame, ((_, _, aside),), _, _ = tap.recvmsg(2000, 64)
        *_, control, kind = struct.unpack("IIIHHHH", aside)
        if frame[12:14] not in (b"\x08\x00", b"\x86\xdd"):
            return frame[:12] + struct.pack(">HH", kind, control) + frame[12:] if kind else frame


def sender(hosting):
    wire = with_mac(hosting, is_b=False)
    wire.tap.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    count_from(wire.host, 1, 1)
    return wire, wire.host.tap("eth0", 0)


def test_vectors_arrive(hosting):
    wire = with_mac(hosting)
    sockets = {"ethernet": wire.host.tap("eth0", PROFINET), "ethernet, LLC": wire.host.tap("eth0", ALL_LLC)}
    for name, parameters, original, frame in VECTORS:
        wire.load(parameters)
        assert wire.judge([frame + b"padding"]) == {"passed": 1}
        assert sockets[name].receive_all() == [original]


def test_a_receiver_takes_no_type_that_is_a_length_and_no_length_that_is_a_type(hosting):
    wire = with_mac(hosting)
    for node in (wire.host, wire.peer):
        node.ip("link set dev eth0 mtu 3000")
    wire.load()
    assert wire.judge([tagged_frame(CYCLIC, port=46), tagged_frame(CYCLIC[:14] + bytes(0x800), port=0)]) == {
        "wrong_port": 2
    }


@pytest.mark.parametrize("hosting", ["bpf"], indirect=True)
def test_bpf_sends_no_frame_that_its_tag_makes_too_big(hosting):
    wire, out = sender(hosting)
    wire.load(flows=FLOWS)
    largest = bytes(typed(PROFINET) / bytes(1500 - 38))
    out.send_all([largest + b"x", largest])
    assert (next_frame(wire.tap), wire.host.drops()["too_big"]) == (tagged_frame(largest), 1)


def test_vectors_leave(hosting):
    wire, out = sender(hosting)
    for _, parameters, original, frame in VECTORS:
        count_from(wire.host, 1, 1)
        wire.load(parameters, flows=FLOWS)
        out.send(original.ljust(60, b"\0"))
        assert next_frame(wire.tap) == frame
        wire.host.run("hopperctl unload")


@in_guests
def test_only_verified_frames_arrive_and_keep_their_vlan(hosting):
    wire = with_mac(hosting)
    wire.load(groups={RELAYS: [2, 5]})
    wire.host.ip(
        "link add link eth0 name seven up type vlan id 7",
        "link add link eth0 name outer up type vlan id 9 protocol 802.1ad",
        "link add link outer name inner up type vlan id 7",
    )
    subscribers = [wire.host.tap(name, GOOSE) for name in ("eth0", "seven", "inner")]
    frames = [goose(Dot1Q(vlan=0, prio=4)), goose(Dot1Q(vlan=7, prio=4)), goose(Dot1AD(vlan=9), Dot1Q(vlan=7))]
    assert wire.judge(tagged_frame(frame, number) for number, frame in enumerate(frames)) == {"passed": 3}
    assert [subscriber.receive_all()[:1] for subscriber in subscribers] == [[goose()]] * 3

    receivers = [wire.host.tap("eth0", kind) for kind in (GOOSE, PROFINET, ALL_LLC)]
    good = tagged_frame(CYCLIC)
    faults = {
        "untagged": [CYCLIC, LLC_FRAME, frames[1]],
        "malformed": [good[:-1], flipped(good, 14)],
        "no_key": [tagged_frame(packed("01:0c:cd:01:00:02") + CYCLIC[6:])],
        "wrong_port": [tagged_frame(CYCLIC, port=46)],
        "bad_tag": [flipped(good, -1), flipped(good, 11, 4)],
        "replay": [tagged_frame(goose())],
    }
    assert wire.judge(sum(faults.values(), [])) == {reason: len(its) for reason, its in faults.items()}
    assert [receiver.receive_all() for receiver in receivers] == [[]] * 3

    wire.load(settings={"stage": "accept"})
    assert wire.judge([CYCLIC, flipped(good, 30)]) == {"spared untagged": 1, "spared bad_tag": 1}
    assert receivers[1].receive_all() == [CYCLIC] * 2


@in_guests
def test_frames_leave_tagged_with_their_vlan_by_a_rule_or_not_at_all(hosting):
    wire, out = sender(hosting)
    wire.load(flows=FLOWS, legacy={"ether/0x88ba": 1})
    wire.host.ip("link add link eth0 name seven up type vlan id 7 egress-qos-map 0:4")
    in_band = [goose(Dot1Q(vlan=0, prio=4)), goose(Dot1AD(vlan=9), Dot1Q(vlan=7, prio=6))]
    out.send_all(in_band)
    wire.host.tap("seven", 0).send(goose())
    expected = [tagged_frame(frame, number) for number, frame in enumerate([*in_band, goose(Dot1Q(vlan=7, prio=4))], 1)]
    assert [next_frame(wire.tap) for _ in expected] == expected

    largest, by_rule = bytes(typed(PROFINET) / bytes(1500 - 38)), bytes(typed(0x88BA) / CONTENT)
    for refused in (largest + b"x", bytes(typed(GOOSE) / CONTENT), legacy_cases.from_other(CYCLIC), expected[0]):
        with pytest.raises(OSError, match="No buffer space"):
            out.send(refused)
    out.send_all([largest, by_rule])
    assert [next_frame(wire.tap), next_frame(wire.tap)] == [tagged_frame(largest), by_rule]
    assert wire.host.drops()["too_big"] == 1

    wire.load(flows=FLOWS, settings={"stage": "tag", "unready": [packed(RELAYS)]})
    out.send_all([goose(), largest + b"x", LLC_FRAME])
    assert [next_frame(wire.tap) for _ in range(3)] == [goose(), largest + b"x", tagged_frame(LLC_FRAME)]


@in_guests
def test_the_guard_follows_the_mac_address(hosting):
    wire = with_mac(hosting)
    wire.load()
    wire.host.ip(f"link add name bridge up address {B_MAC} type bridge", "link set dev eth0 master bridge")
    receiver = wire.host.tap("bridge", PROFINET)
    assert wire.judge([CYCLIC, tagged_frame(CYCLIC)]) == {"untagged": 1, "passed": 1}
    assert receiver.receive_all() == [CYCLIC]
    wire.host.ip("link delete bridge", "link set dev eth0 address 02:00:00:00:00:09")
    assert wire.judge([CYCLIC]) == {}
    wire.host.ip(f"link set dev eth0 address {B_MAC}")
    assert wire.judge([CYCLIC]) == {"untagged": 1}
    wire.addresses.remove(B_MAC)
    wire.load()
    assert wire.judge([CYCLIC, tagged(udp())]) == {"passed": 1}


@in_guests
def test_legacy_rules_and_their_senders(hosting):
    wire, table = with_mac(hosting), legacy_cases.frames()
    wire.load(legacy=dict.fromkeys(table, UNLIMITED))
    admitted, refused = (sum(side, []) for side in zip(*table.values(), strict=True))
    # With no VLAN device, the stack itself discards that request.
    admitted.remove(bytes(ETHER / Dot1Q(vlan=7) / legacy_cases.ARP_REQUEST))
    assert (wire.judge(admitted), wire.judge(refused)) == ({"legacy": len(admitted)}, {"untagged": len(refused)})

    settings, admitted, refused = legacy_cases.sender_case()
    wire.host.load(encode(epoch(addresses=wire.addresses), **settings))
    assert (wire.judge(admitted), wire.judge(refused)) == ({"legacy": len(admitted)}, {"untagged": len(refused)})
    status = wire.host.show()
    assert (set(status["legacy_by_sender"]), status["host"]["addresses"][2]) == (set(settings["legacy_senders"]), B_MAC)
    with pytest.raises(PermissionError):
        wire.host.socket(wire.addresses[0], socket.SOCK_DGRAM, 67).sendto(admitted[1][42:], ("192.0.2.1", 68))
