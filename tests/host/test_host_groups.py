"""The module as a member of multicast and broadcast groups, and as a sender to them."""

import socket

import pytest
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ANY_PORT, REPLY
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    DEFAULT,
    EPOCH,
    ETHER,
    ROOTS,
    V4,
    V6,
    flow,
    keys_of,
    packed,
    pieces,
    tagged,
    udp,
)
from support.leases import count_from
from support.topology import Wire

GROUP4, GROUP6, BROADCAST = "239.192.1.1", "ff15::1", "192.0.2.255"
EVERYONE = Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff")
TO = {
    GROUP4: Ether(src=A_MAC, dst="01:00:5e:40:01:01") / IP(src=A4, dst=GROUP4),
    GROUP6: Ether(src=A_MAC, dst="33:33:00:00:00:01") / IPv6(src=A6, dst=GROUP6),
    BROADCAST: EVERYONE / IP(src=A4, dst=BROADCAST),
}
SETTINGS = {"broadcasts": [packed(BROADCAST)]}
OURS, NEIGHBOURS = [1, 4, 6, 9], [0, 1, 4, 7, 8]


@pytest.fixture
def wire(hosting):
    return Wire(hosting)


def member(wire, group):
    joined = wire.host.socket(group, port=5683)
    if group == GROUP4:
        joined.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, packed(group) + packed(B4))
    elif group == GROUP6:
        joined.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, packed(group) + bytes(4))
    return joined


def test_a_member_checks_its_share_and_cannot_pose_as_the_sender(wire):
    def made_with(indices, frame, sequence):
        """With only the flow keys that come from those receiver keys."""
        keys = [key if i in indices else bytes(16) for i, key in enumerate(keys_of(DEFAULT, layer.flow_of(frame)))]
        return layer.tag(frame, DEFAULT, keys, epoch=EPOCH, sequence=sequence)

    wire.load(groups=dict.fromkeys(TO, OURS), settings=SETTINGS)
    receivers, frames = [member(wire, group) for group in TO], [udp(network) for network in TO.values()]
    assert wire.judge(made_with(NEIGHBOURS, frame, 1) for frame in frames) == {"bad_tag": 3}
    assert wire.judge([*map(tagged, frames * 2), *frames]) == {"passed": 3, "replay": 3, "untagged": 3}
    assert wire.judge(made_with(OURS, frame, 2) for frame in frames) == {"passed": 3}
    assert wire.judge(pieces(udp(TO[GROUP4], bytes(800)), sequence=3)) == {"passed": 2}
    twice = [b"reading"] * 2
    assert [receiver.receive_all() for receiver in receivers] == [[*twice, bytes(800)], twice, twice]

    wire.load(groups={GROUP4: NEIGHBOURS, BROADCAST: OURS})
    probes = [made_with(OURS, frames[0], 9), tagged(frames[0]), *(tagged(frame, sequence=10) for frame in frames)]
    assert wire.judge(probes) == {"bad_tag": 1, "replay": 1, "passed": 1, "no_key": 1, "malformed": 1}
    assert wire.host.show()["epochs"][0]["groups"] == 2


def test_a_sender_hears_itself_and_any_permitted_responder(wire):
    ours = {GROUP4: B4, GROUP6: B6, BROADCAST: B4}
    count_from(wire.host, 1, 1)
    wire.load(flows=[flow(ours[group], group, 17, 5683) for group in TO], settings=SETTINGS)
    epochs = {EPOCH: (DEFAULT, dict(enumerate(ROOTS[:10])))}
    for port, (group, address) in enumerate(ours.items(), 40000):
        asker, listener = wire.host.socket(address, port=port), member(wire, group)
        asker.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        asker.send_all([b"who?", bytes(1450)], (group, 5683))
        assert listener.receive_all(2) == [b"who?", bytes(1450)], group
        sent = wire.sent(3)
        assert [Ether(frame)[layer.Hopper].sequence for frame in sent] == [1, 2, 3]
        assert [layer.verify(packed(A_MAC) + frame[6:], epochs) for frame in sent] == [None] * 3
    assert wire.host.show()["sent"] == 9

    def reply(network, sport, dport, flags=REPLY):
        return tagged(udp(network, sport=sport, dport=dport), flags=flags, sequence=dport)

    another = ETHER / IP(src="192.0.2.7", dst=B4)
    replies = [reply(V4, 5683, 40000), reply(V6, 5683, 40001), reply(another, 5683, 40002)]
    assert wire.judge([*replies, reply(another, 9, 40000, REPLY | ANY_PORT)]) == {"passed": 4}
    assert wire.judge([reply(V4, 5683, 40003), reply(V4, 9, 40000)]) == {"unsolicited": 2}


def test_a_request_to_a_group_that_had_no_flow_yet_is_answered_at_enforce(wire):
    wire.load(settings=SETTINGS | {"stage": "tag"})
    for port, group in enumerate((GROUP4, BROADCAST), 40000):
        asker = wire.host.socket(B4, port=port)
        asker.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        asker.sendto(b"who?", (group, 5683))
    wire.load(settings=SETTINGS)
    replies = [tagged(udp(sport=5683, dport=port), flags=REPLY, sequence=port) for port in (40000, 40001, 40002)]
    assert wire.judge(replies) == {"passed": 2, "unsolicited": 1}
