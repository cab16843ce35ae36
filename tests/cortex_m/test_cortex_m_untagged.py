"""The firmware's core and untagged frames: legacy rules, stages, and neighbours from the bundle."""

import pytest
from scapy.layers.inet import IP
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptDstLLAddr, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether

from hopper import layer
from hopper.protocol import REPLY
from support import A4, A6, A_MAC, B4, B6, B_MAC, flipped, flow, legacy_cases, packed, pieces, tagged, udp
from support.cortex_m import Board

BACK = Ether(src=B_MAC, dst=A_MAC)
BACK4 = BACK / IP(src=B4, dst=A4)
FLOWS = [flow(B4, A4, 17, 161)]
TAG = 50


def test_legacy_rules_hold_in_both_directions():
    board = Board()
    for settings, admitted, refused in [*legacy_cases.rule_cases(), legacy_cases.sender_case()]:
        board.load(settings=settings)
        assert [board.receive(frame)[:2] for frame in admitted] == [(frame, "legacy") for frame in admitted], settings
        assert board.judge(refused) == {"untagged": len(refused)}, settings
        assert [board.sent(frame) for frame in admitted] == [[frame] for frame in admitted], settings
        assert [frame for frame in refused if board.sent(frame)] == [], settings


def test_each_sender_has_an_allowance_of_its_own():
    board, (flood, others) = Board().load(settings={"legacy": {"arp": 10}}), legacy_cases.flood()
    assert board.verdicts(flood[:30]) == ["legacy"] * 10 + ["rate_limited"] * 20
    assert set(board.verdicts(others)) == {"legacy"}
    admitted = []
    for board.uptime in (0, 500, 2**33):
        admitted.append(board.judge(flood[:30])["legacy"])
    assert admitted == [0, 5, 10]


@pytest.mark.parametrize("stage", ["observe", "accept", "tag"])
def test_below_enforce_everything_arrives_and_is_counted(stage):
    board, good = Board().load(settings={"stage": stage}), tagged(udp())
    stripped = {
        good: "passed",
        good + b"again": "spared replay",
        flipped(good, TAG): "spared bad_tag",
        tagged(udp(), epoch=6): "spared unknown_epoch",
        tagged(udp(), flags=REPLY): "spared unsolicited",
        pieces(udp(payload=bytes(800)), sequence=10)[1]: "passed",
    }
    for frame, verdict in stripped.items():
        assert board.receive(frame)[:2] == (layer.untag(frame), verdict)
    for frame, verdict in ((udp(), "spared untagged"), (flipped(good, 34, 8), "spared malformed")):
        assert board.receive(frame)[:2] == (frame, verdict)
    assert board.alarms()[flow(A4, B4, 17, 5683), "spared bad_tag", "port0"] == 1


def test_what_leaves_at_each_stage_and_that_its_replies_outlast_it():
    board, protocols = Board(), []
    stages = [("observe", []), ("accept", []), ("tag", [packed(A4)]), ("tag", [packed("192.0.2.7")])]
    for port, (stage, unready) in enumerate(stages, 40000):
        board.load(flows=FLOWS, settings={"stage": stage, "unready": unready})
        protocols += [frame[23] for frame in board.sent(udp(BACK4, sport=port, dport=161))]
    assert protocols == [17, 17, 17, 253]
    stray = udp(BACK4, sport=40004, dport=162)
    assert board.send(stray)[1:3] == ("spared no_flow", [(0, stray), (1, stray)])

    board.load(flows=FLOWS)
    replies = [udp(sport=162 if port == 40004 else 161, dport=port) for port in range(40000, 40006)]
    frames = [tagged(reply, flags=REPLY, sequence=number) for number, reply in enumerate(replies)]
    assert board.verdicts(frames) == ["passed"] * 5 + ["unsolicited"]


def test_at_tag_a_frame_too_big_for_its_tag_leaves_without():
    board = Board(A_MAC).load(addresses=[A_MAC], flows=[flow(A_MAC, B_MAC, 0, 0x88B8)], settings={"stage": "tag"})
    frame = bytes(legacy_cases.typed(0x88B8) / bytes(1500))
    assert board.send(frame)[1:3] == ("spared too_big", [(0, frame), (1, frame)])


@pytest.fixture
def neighbourly():
    return Board().load(settings={"neighbours": {packed(A4): packed(A_MAC), packed(A6): packed(A_MAC)}})


@pytest.mark.parametrize("vlans", [0, 1])
def test_the_bundle_answers_arp(neighbourly, vlans):
    def framed(source, destination, arp):
        link = Ether(src=source, dst=destination)
        return bytes((link / Dot1Q(vlan=7) if vlans else link) / arp)

    def ask(address, op=1):
        return neighbourly.send(framed(B_MAC, "ff:ff:ff:ff:ff:ff", ARP(op=op, hwsrc=B_MAC, psrc=B4, pdst=address)))

    answer = framed(A_MAC, B_MAC, ARP(op=2, hwsrc=A_MAC, psrc=A4, hwdst=B_MAC, pdst=B4))
    assert ask(A4)[1:] == ("", [], [answer])
    assert ask("192.0.2.7")[1:] == ask(A4, op=2)[1:] == ("no_flow", [], [])


@pytest.mark.parametrize("option", [b"", ICMPv6NDOptSrcLLAddr(lladdr=B_MAC)], ids=["bare", "with-option"])
def test_the_bundle_answers_solicitations(neighbourly, option):
    def ask(address):
        network = Ether(src=B_MAC, dst="33:33:ff:00:00:01") / IPv6(src=B6, dst="ff02::1:ff00:1", hlim=255)
        return neighbourly.send(network / ICMPv6ND_NS(tgt=address) / option)

    answer = Ether(src=A_MAC, dst=B_MAC) / IPv6(src=A6, dst=B6, hlim=255) / ICMPv6ND_NA(R=1, S=1, O=1, tgt=A6)
    assert ask(A6)[1:] == ("", [], [bytes(answer / ICMPv6NDOptDstLLAddr(lladdr=A_MAC))])
    assert ask("2001:db8::7")[1:] == ("no_flow", [], [])
