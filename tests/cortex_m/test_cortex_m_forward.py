"""The firmware's core as a forwarder between two ports."""

from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import REPLY
from support import (
    A4,
    A_MAC,
    B4,
    B_MAC,
    DEFAULT,
    EPOCH,
    ETHER,
    ROOTS,
    cases,
    epoch,
    flipped,
    flow,
    legacy_cases,
    packed,
    tagged,
    udp,
)
from support.control import control_cases, controlled
from support.cortex_m import BRIDGE_MAC, Board, bridge

OWN, GROUP = "192.0.2.15", "239.192.1.1"
TO_GROUP = udp(Ether(src=A_MAC, dst="01:00:5e:40:01:01") / IP(src=A4, dst=GROUP))
FROM_B = udp(Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst=A4))
TAG = 50


def ports(outcome):
    return [port for port, _ in outcome.wire]


def test_each_reason():
    names, frames, verdicts = zip(*cases.frame_cases(), strict=True)
    assert dict(zip(names, bridge().transit_verdicts(frames), strict=True)) == dict(zip(names, verdicts, strict=True))


def test_agrees_with_scapy_on_damaged_frames():
    held = [0, 5, 9]
    board, epochs = bridge(held=held), {EPOCH: (DEFAULT, {index: ROOTS[index] for index in held})}
    for frame in cases.mutations(2500):
        board.uptime += 60_000  # so that no damaged source address is remembered
        expected = layer.verify(frame, epochs) or "passed"
        assert board.receive(frame)[:3] == (b"", expected, [(1, frame)] * (expected == "passed")), frame.hex()


def test_checks_only_its_share_and_keeps_no_state():
    board, good = bridge(held=[1, 9], revoked=[flow(A4, B4, 17, 5683)]), tagged(udp())
    verdicts = board.transit_verdicts(flipped(good, TAG + at) for at in range(20))
    assert [at for at, verdict in enumerate(verdicts) if verdict != "passed"] == [2, 3, 18, 19]
    assert board.transit_verdicts([good, good, tagged(udp(), flags=REPLY)]) == ["passed"] * 3


def test_learns_stations_only_from_what_it_lets_in_and_forgets_them():
    board, to_b = bridge(), tagged(udp())
    assert ports(board.receive(flipped(tagged(FROM_B), -1), 0)) == []
    assert ports(board.receive(to_b, 0)) == [1]
    assert ports(board.receive(tagged(FROM_B), 1)) == [0]
    assert ports(board.receive(to_b, 1)) == []
    board.uptime = 60_000
    assert ports(board.receive(to_b, 1)) == [0]


def test_its_own_traffic_is_a_hosts():
    board = bridge(held=[0, 1], addresses=[OWN], flows=[flow(OWN, A4, 17, 5683)])
    to_us = tagged(udp(Ether(src=A_MAC, dst=BRIDGE_MAC) / IP(src=A4, dst=OWN)))
    from_us = udp(Ether(src=BRIDGE_MAC, dst=A_MAC) / IP(src=OWN, dst=A4))
    assert ports(board.send(from_us)) == [0, 1]
    assert board.transit_verdicts([packed(B_MAC) + to_us[6:]]) == ["passed"]
    assert board.verdicts([flipped(to_us, TAG + 19), to_us, to_us]) == ["bad_tag", "passed", "replay"]
    assert ports(board.send(from_us)) == [0]


def test_a_group_that_it_belongs_to_is_both_forwarded_and_received():
    board, good = bridge(held=[0, 1], addresses=[OWN], groups={GROUP: [8, 9]}), tagged(TO_GROUP)
    forged = flipped(good, TAG + 19)
    assert board.receive(forged)[:3] == (b"", "passed, bad_tag", [(1, forged)])
    assert board.receive(good, 1)[:3] == (layer.untag(good), "passed, passed", [(0, good)])
    assert board.receive(flipped(good, TAG))[:3] == (b"", "bad_tag", [])


def test_a_host_bridges_nothing():
    assert Board(BRIDGE_MAC).load(addresses=[OWN]).receive(tagged(udp()))[:3] == (b"", "", [])


def test_legacy_rules_and_that_lldp_stays_on_its_link():
    board = bridge()
    for settings, admitted, refused in [*legacy_cases.rule_cases(), legacy_cases.sender_case()]:
        board.load(addresses=(), held=[0, 1], settings=settings)
        expected = [[(1, frame)] * ("lldp" not in settings["legacy"]) for frame in admitted]
        assert [board.receive(frame).wire for frame in admitted] == expected, settings
        assert set(board.transit_verdicts(refused)) == {"untagged"}, settings


def test_a_rate_holds_for_each_port():
    board, request = bridge(settings={"legacy": {"arp": 2}}), legacy_cases.flood()[0][0]
    assert board.transit_verdicts([request] * 3) == ["legacy", "legacy", "rate_limited"]
    assert board.receive(request, 1)[1:3] == ("legacy", [(0, request)])


def test_its_stage_and_exempt_addresses_spare_what_it_forwards():
    good = tagged(udp())
    frames = [udp(), udp(ETHER / IP(src=B4, dst=A4)), flipped(good, -1), flipped(good, 34, 4)]
    frames.append(udp(ETHER / IP(src="192.0.2.7", dst=B4)))
    reasons = ["untagged", "untagged", "bad_tag", "malformed", "untagged"]
    spared = [f"spared {reason}" for reason in reasons]
    for settings, expected in (
        ({"transit_stage": "tag"}, spared),
        ({"exempt": [packed(A4)]}, [*spared[:-1], "untagged"]),
        ({"stage": "observe"}, reasons),
    ):
        assert bridge(addresses=[OWN], settings=settings).transit_verdicts(frames) == expected, settings


def test_control_epochs_carry_only_the_control_flow():
    board, (frames, verdicts) = Board(BRIDGE_MAC), zip(*control_cases(), strict=True)
    assert board.take_file(controlled(epoch(held=[0, 1]))) is None
    assert board.transit_verdicts(frames) == list(verdicts)


def test_a_failing_crypto_driver_forwards_nothing():
    board, good = bridge(held=[0, 1]), tagged(udp())
    for working in range(7):
        board.crypto_fates = [True] * working + [False]
        assert board.transit_verdicts([good]) == ["bad_tag"], working
    assert board.transit_verdicts([good]) == ["passed"]
