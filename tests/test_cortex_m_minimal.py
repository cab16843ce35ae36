"""The firmware's core with the options of cortex_m/minimal.h."""

import pytest
from scapy.layers.inet import IP

import cases
from control_support import enrolment
from cortex_m_support import Board, header_of
from hopper import layer
from hopper.protocol import Parameters
from support import A4, A_MAC, B4, B6, ETHER, V6, encode, epoch, flow, tagged, udp, vector_cases

IMAGE = "cortex-m-minimal"
LEFT_OUT = ("IPv6", "jumbo", "reply", "fragment")


@pytest.fixture
def board():
    return Board(image=IMAGE).load(addresses=[B4])


def test_vectors():
    table = [case for case in vector_cases() if case[1].suite == "aes-sha256"]
    for name, parameters, original, frame in (case for case in table if not any(word in case[0] for word in LEFT_OUT)):
        board = Board(image=IMAGE).load(parameters, addresses=[B4])
        assert board.receive(frame)[:2] == (layer.untag(frame), "passed"), name
        header = header_of(frame)
        board = Board(A_MAC, IMAGE).start_at(header.instance, header.sequence)
        board.load(parameters, addresses=[A4], flows=[layer.flow_of(original, header.flags)])
        assert board.send(original).wire == [(0, frame)], name


def test_each_reason_with_ipv6_as_untagged(board):
    for name, frame, verdict in cases.ip_cases():
        # Its stack cannot join pieces.
        verdict = "too_big" if verdict == "passed" and "piece" in name else verdict
        board.restart()
        assert board.verdicts([frame]) == ["untagged" if "IPv6" in name else verdict], name


def test_refuses_what_it_was_built_without(board):
    for data, reason in {
        encode(epoch(addresses=[B4, B6])): "IPv6",
        encode(epoch(Parameters("speck-blake3"), addresses=[B4])): "suite",
        encode(epoch(Parameters(macs=11), addresses=[B4])): "CONFIG_HOPPER_MACS",
        encode(epoch(addresses=[B4], held=[0, 1])): "CONFIG_HOPPER_FORWARDER",
        encode(epoch(addresses=[B4], flows=[flow(B4, A4, 17, port) for port in range(4)])): "CONFIG_HOPPER_BUNDLE_ROOM",
        enrolment(): "CONFIG_HOPPER_FOLLOW",
    }.items():
        assert reason in board.take_file(data)
    assert board.verdicts([tagged(udp()), tagged(udp(V6))]) == ["passed", "untagged"]


def test_the_smallest_tables_last_through_a_rekey(board):
    stranger = udp(ETHER / IP(src="192.0.2.7", dst=B4))
    assert board.take_file(encode(epoch(addresses=[B4]), epoch(number=6, send=False, addresses=[B4]))) is None
    for number in (5, 6):
        frames = [tagged(frame, epoch=number) for frame in (udp(), udp(dport=1), udp(dport=2), stranger, udp())]
        assert board.verdicts(frames) == ["passed", "passed", "no_room", "no_room", "replay"]
