"""The firmware's core as a receiver: verdicts, replay windows, reply state and groups."""

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ANY_PORT, REPLY, Parameters
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    DEFAULT,
    EPOCH,
    ETHER,
    ROOTS,
    V4,
    V6,
    cases,
    changed,
    encode,
    epoch,
    flipped,
    flow,
    keys_of,
    packed,
    pieces,
    tagged,
    udp,
)
from support.cortex_m import Board, header_at

BACK = Ether(src=B_MAC, dst=A_MAC)
BACK4, BACK6 = BACK / IP(src=B4, dst=A4), BACK / IPv6(src=B6, dst=A6)
GROUP4, GROUP6, BROADCAST = "239.192.1.1", "ff15::1", "192.0.2.255"
TO = {
    GROUP4: Ether(src=A_MAC, dst="01:00:5e:40:01:01") / IP(src=A4, dst=GROUP4),
    GROUP6: Ether(src=A_MAC, dst="33:33:00:00:00:01") / IPv6(src=A6, dst=GROUP6),
    BROADCAST: Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff") / IP(src=A4, dst=BROADCAST),
}
BROADCASTS = {"broadcasts": [packed(BROADCAST)]}
OURS, NEIGHBOURS = [1, 4, 6, 9], [0, 1, 4, 7, 8]


@pytest.fixture
def board():
    return Board().load()


def from_host(last, **header):
    return tagged(udp(ETHER / IP(src=f"192.0.2.{last}", dst=B4)), **header)


def test_each_reason():
    board = Board().load(groups={GROUP4: range(10)})
    for name, frame, verdict in cases.frame_cases():
        board.restart()
        assert board.verdicts([frame]) == ["no_key" if name == "a changed receiver" else verdict], name


def test_each_reason_with_the_flows_keys_cached(board):
    assert board.judge([tagged(udp()), tagged(udp(V6))]) == {"passed": 2}
    for name, frame, verdict in cases.ip_cases():
        assert verdict == "passed" or board.verdicts([frame]) == [verdict], name


def with_df(frame):
    """The tag does not cover IPv4's flags, and a receiver writes them as every sender does."""
    at = header_at(frame) - 20
    return changed(frame, at + 6, 0x40) if frame[at - 2 : at + 1] == b"\x08\x00\x45" else frame


def test_agrees_with_scapy_on_damaged_frames():
    board, judged = Board().load(groups={GROUP4: range(10)}), set()
    epochs, ours = {EPOCH: (DEFAULT, dict(enumerate(ROOTS[:10])))}, [*map(packed, (B4, B6, GROUP4))]
    for frame in cases.mutations(2500):
        outcome, expected = board.receive(frame), layer.verify(frame, epochs) or "passed"
        if frame[:6] != packed(B_MAC) and not frame[0] & 1:
            expected = ""
        elif expected in ("passed", "wrong_port", "bad_tag") and not any(address in frame[30:62] for address in ours):
            expected = "no_key"
        plain = layer.untag(with_df(frame)) if expected == "passed" else b""
        assert (outcome.counted, outcome.result) == (expected, plain), frame.hex()
        judged.add(expected)
        if expected == "passed":
            board.restart()
    assert len(judged) == 8


def test_nothing_of_an_earlier_frame_completes_a_short_one(board):
    for whole in (tagged(udp()), tagged(udp(V6))):
        assert board.verdicts([whole]) == ["passed"]
        assert set(board.verdicts(whole[:length] for length in range(len(whole)))) == {"untagged", "malformed"}


def test_a_device_with_no_keys_passes_nothing():
    board = Board()
    assert board.verdicts([tagged(udp()), tagged(udp(), epoch=0), udp()]) == ["unknown_epoch"] * 2 + ["untagged"]
    assert board.send(udp(BACK4))[1:3] == ("no_flow", [])


def test_replay_window(board):
    def judge(*numbers, instance=1, port=5683):
        return board.judge(tagged(udp(dport=port), sequence=number, instance=instance) for number in numbers)

    assert judge(10, 12, 11, 5000, 5000 - 63) == {"passed": 5}
    assert judge(5000, 5000 - 63, 5000 - 64, 13) == {"replay": 4}
    assert judge(10, instance=2) == judge(10, port=9) == {"passed": 1}
    assert board.judge([flipped(tagged(udp(), sequence=2**60), -1)]) == {"bad_tag": 1}
    assert judge(5001, 2**32 + 5001, 2**32 + 5000) == {"passed": 3}
    assert judge(2**64 - 1, 2**64 - 1, 0) == {"passed": 1, "replay": 2}


def test_one_sender_cannot_use_up_anothers_room(board):
    assert board.judge(tagged(udp(), instance=number) for number in range(5)) == {"passed": 2, "no_room": 3}
    assert board.judge(tagged(udp(dport=port)) for port in range(1, 10)) == {"passed": 5, "no_room": 4}
    assert board.judge(flipped(from_host(last), -1) for last in range(20, 30)) == {"bad_tag": 10}
    assert board.verdicts(map(from_host, range(7, 11))) == ["passed"] * 3 + ["no_room"]
    known = [tagged(udp(), instance=0, sequence=2), tagged(udp()), from_host(7)]
    assert board.verdicts(known) == ["passed", "replay", "replay"]


def test_windows_last_as_long_as_their_epoch_and_the_next_has_room_too(board):
    speck = Parameters("speck-blake3", 8, 1)
    old = [from_host(last) for last in range(7, 11)]
    new = [from_host(last, parameters=speck, epoch=6) for last in range(7, 11)]
    assert board.judge(old) == {"passed": 4}
    assert board.take_update(encode(epoch(addresses=[B4]), epoch(speck, 6, send=False, addresses=[B4]))) is None
    assert board.verdicts(old + new) == ["replay"] * 4 + ["passed"] * 4
    assert (
        board.take_update(encode(epoch(speck, 6, addresses=[B4]), epoch(number=7, send=False, addresses=[B4]))) is None
    )
    assert board.verdicts(old + new) == ["unknown_epoch"] * 4 + ["replay"] * 4
    assert board.judge(from_host(last, epoch=7) for last in range(20, 24)) == {"passed": 4}


def test_an_epoch_with_the_same_byte_has_its_own_keys_and_windows(board):
    speck = Parameters("speck-blake3")
    assert board.verdicts([tagged(udp())]) == ["passed"]
    board.load(speck, EPOCH + 128)
    assert board.verdicts([tagged(udp(), sequence=2), tagged(udp(), speck)]) == ["bad_tag", "passed"]


def test_a_revoked_flow_stops_at_once_and_can_come_back(board):
    assert board.verdicts([tagged(udp())]) == ["passed"]
    board.load(revoked=[flow(A4, B4, 17, 5683)])
    frames = [tagged(udp(), sequence=2), tagged(udp()), flipped(tagged(udp()), -1), tagged(udp(dport=9))]
    assert board.verdicts(frames) == ["revoked", "revoked", "bad_tag", "passed"]
    board.load()
    assert board.verdicts([tagged(udp()), tagged(udp(), sequence=2)]) == ["replay", "passed"]


@pytest.mark.parametrize(
    ("network", "back", "peer", "ours"), [(V4, BACK4, A4, B4), (V6, BACK6, A6, B6)], ids=["ipv4", "ipv6"]
)
def test_a_reply_must_reverse_a_request(board, network, back, peer, ours):
    numbers = iter(range(1, 100))

    def reply(sport, dport, flags=REPLY):
        return tagged(udp(network, sport=sport, dport=dport), flags=flags, sequence=next(numbers))

    board.load(flows=[flow(ours, peer, 17, 161), flow(ours, peer, 17, 162, REPLY)])
    assert board.judge([reply(161, 40000), reply(9, 40000, REPLY | ANY_PORT)]) == {"unsolicited": 2}
    asked = [udp(back, dport=161), udp(back, sport=162, dport=50000), udp(back, sport=40001, dport=9)]
    assert [board.send(frame).counted for frame in asked] == ["sent", "sent", "no_flow"]
    assert board.judge([reply(161, 40000), reply(9, 40000, REPLY | ANY_PORT)]) == {"passed": 2}
    strays = [reply(161, 40001), reply(161, 22), reply(9, 40000), reply(9, 40001, REPLY | ANY_PORT), reply(50000, 162)]
    strays.append(tagged(bytes(network / TCP(sport=161, dport=40000)), flags=REPLY))
    strays.append(pieces(udp(network, bytes(900), 161, 22), flags=REPLY, sequence=200)[0])
    strays.append(tagged(udp(ETHER / IP(src="192.0.2.7", dst=B4), sport=161, dport=40000), flags=REPLY))
    assert board.judge(strays) == {"unsolicited": len(strays)}


def test_reply_state_runs_out_and_udp_does_not_crowd_out_tcp(board):
    numbers = iter(range(1, 100))

    def replies(*udp_ports):
        frames = [bytes(V4 / TCP(sport=502, dport=40000)), *(udp(sport=161, dport=port) for port in udp_ports)]
        return board.verdicts(tagged(frame, flags=REPLY, sequence=next(numbers)) for frame in frames)

    board.load(flows=[flow(B4, A4, 17, 161), flow(B4, A4, 6, 502)])
    board.uptime = start = 2**32 - 1000
    board.send(BACK4 / TCP(sport=40000, dport=502))
    for port in range(20):
        board.uptime += 1
        board.send(udp(BACK4, sport=port, dport=161))
    assert replies(12, 13, 19) == ["passed", "unsolicited", "passed", "passed"]
    board.uptime += 120_000
    assert replies(18, 19) == ["passed", "unsolicited", "passed"]
    board.uptime = start + 86_400_000
    assert replies(19) == ["passed", "unsolicited"]
    board.uptime += 1
    assert replies() == ["unsolicited"]


def test_a_member_checks_its_share_and_cannot_pose_as_the_sender(board):
    def made_with(indices, frame, sequence):
        keys = [key if i in indices else bytes(16) for i, key in enumerate(keys_of(DEFAULT, layer.flow_of(frame)))]
        return layer.tag(frame, DEFAULT, keys, epoch=EPOCH, sequence=sequence)

    board.load(groups=dict.fromkeys(TO, OURS), settings=BROADCASTS)
    frames = [udp(network) for network in TO.values()]
    assert board.judge(made_with(NEIGHBOURS, frame, 1) for frame in frames) == {"bad_tag": 3}
    assert board.judge([*map(tagged, frames * 2), *frames]) == {"passed": 3, "replay": 3, "untagged": 3}
    assert board.judge(made_with(OURS, frame, 2) for frame in frames) == {"passed": 3}
    assert board.judge(pieces(udp(TO[GROUP4], bytes(800)), sequence=3)) == {"passed": 2}

    board.load(groups={GROUP4: NEIGHBOURS, BROADCAST: OURS})
    probes = [made_with(OURS, frames[0], 9), tagged(frames[0]), *(tagged(frame, sequence=10) for frame in frames)]
    assert board.verdicts(probes) == ["bad_tag", "replay", "passed", "no_key", "malformed"]


def test_a_request_to_a_group_admits_any_responder():
    board = Board(A_MAC).start_at(1, 1)
    flows = [flow(A6 if group == GROUP6 else A4, group, 17, 5683) for group in TO]
    board.load(addresses=[A4, A6], flows=flows, settings=BROADCASTS)
    for port, network in enumerate(TO.values(), 40000):
        assert board.sent(udp(network, sport=port)) == [tagged(udp(network, sport=port))]

    def reply(network, sport, dport):
        return tagged(udp(network, sport=sport, dport=dport), flags=REPLY, sequence=dport)

    another = BACK / IP(src="192.0.2.7", dst=A4)
    replies = [reply(BACK4, 5683, 40000), reply(BACK6, 5683, 40001), reply(another, 5683, 40002)]
    assert board.judge(replies) == {"passed": 3}
    assert board.judge([reply(BACK4, 5683, 40003), reply(BACK4, 9, 40000)]) == {"unsolicited": 2}


def test_a_failing_crypto_driver_lets_nothing_in(board):
    """The first packet of a flow takes ten derivations, a hash and ten MACs; later ones derive nothing."""
    for sequence, calls in enumerate((21, 11)):
        frame = tagged(udp(), sequence=sequence)
        for working in range(calls):
            board.crypto_fates = [True] * working + [False]
            assert board.verdicts([frame]) == ["bad_tag"], working
        board.crypto_calls = 0
        assert (board.verdicts([frame]), board.crypto_calls) == (["passed"], calls)


def test_more_flows_than_the_cache_holds(board):
    for sequence in range(3):
        frames = [tagged(udp(network, dport=port), sequence=sequence) for network in (V4, V6) for port in range(6)]
        assert board.judge(frames) == {"passed": 12}
        assert board.judge(flipped(frame, -1) for frame in frames) == {"bad_tag": 12}


def test_alarms_name_drops_but_no_mere_duplicates(board):
    doubled = [tagged(udp(dport=1), sequence=number // 2) for number in range(2, 80)]
    board.verdicts([*doubled, *[tagged(udp(dport=2))] * 21, flipped(tagged(udp()), -1), udp()])
    board.send(udp(BACK4, dport=9))
    assert board.alarms() == {
        (flow(A4, B4, 17, 2), "replay", "port0"): 5,
        (flow(A4, B4, 17, 5683), "bad_tag", "port0"): 1,
        (flow(A4, B4, 17, 5683), "untagged", "port0"): 1,
        (flow(B4, A4, 17, 9), "no_flow", ""): 1,
    }
    assert board.alarms() == {}


def test_no_flood_hides_a_bad_tag_from_the_alarms(board):
    board.verdicts([frame for port in range(9) for frame in (udp(dport=port), tagged(udp(dport=port), epoch=6))])
    board.verdicts(flipped(from_host(last), -1) for last in range(10, 30))
    assert sum(count for (_, verdict, _), count in board.alarms().items() if verdict == "bad_tag") == 20
