"""The firmware's core on a Cortex-M, held byte for byte to the vectors and to scapy."""

import random

import pytest
from scapy.layers.inet import IP, TCP, fragment
from scapy.layers.inet6 import IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether

from hopper import layer
from hopper.protocol import Parameters
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    EPOCH,
    ETHER,
    ROOTS,
    SUITES,
    V4,
    V6,
    VECTORS,
    flipped,
    flow,
    keys_of,
    pieces,
    tagged,
    tagged_frame,
    udp,
    vector_cases,
)
from support.cases import rebuilt
from support.cortex_m import Board, Kind, bridge, flow_in, header_at, header_of, stored_flow
from support.legacy_cases import typed

BACK = Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst=A4)
FLOWS = [flow(A4, B4, 17, 5683), flow(A6, B6, 17, 5683)]
FITTING = [case for case in vector_cases(ethernet=True) if "jumbo" not in case[0]]
SHAPES = [(1, 8), (8, 1), (9, 1), (3, 3), (10, 2), (5, 7), (31, 3), (32, 4), (16, 8)]
PARAMETERS = [Parameters(suite, *shape) for suite in SUITES for shape in SHAPES]
PARAMETERS += [Parameters(SUITES[0], *shape) for shape in ((1, 9), (3, 15), (8, 16))]


def cut(frame, parameters, mtu, **header):
    keys = keys_of(parameters, layer.flow_of(frame))
    return layer.tag_fragments(frame, parameters, keys, mtu=mtu, epoch=EPOCH, **header)


def identification_of(piece):
    at = header_at(piece)
    return int.from_bytes(piece[at + 16 + piece[at + 3] :][4:8])


def test_derivations():
    board = Board()
    for case in VECTORS["derivations"]:
        given = stored_flow(flow(*(case[key] for key in ("sender", "receiver", "protocol", "port", "flags"))))
        keys = board.call(Kind.DERIVE, SUITES.index(case["suite"]) + 1, given + ROOTS[0]).result
        assert keys.hex() == case["receiver_key_0"] + case["flow_key_0"], case


def test_the_tag_of_every_vector_even_those_too_long_for_a_frame():
    board = Board()
    for name, parameters, original, frame in vector_cases(ethernet=True):
        header, rest = frame[header_at(frame) :][:16], frame[header_at(frame) + 16 :]
        given = bytes([SUITES.index(parameters.suite) + 1, parameters.macs, parameters.mac_bytes, header[3]])
        given += b"".join(keys_of(parameters, flow_in(original, frame))) + header + rest[header[3] :]
        assert board.call(Kind.MAKE_TAG, 0, given).result == rest[: header[3]], name


def test_receives_the_vectors():
    for name, parameters, original, frame in FITTING:
        asks = [flow(B4, A4, 6, 502), flow(B4, A4, 17, 34964)]
        board = Board().load(parameters, addresses=[B4, B6, B_MAC], flows=asks)
        if "reply" in name:
            board.send(BACK / TCP(sport=40000, dport=502) if "tcp" in name else udp(BACK, dport=34964))
        outcome = board.receive(frame)
        assert outcome.counted == "passed", name
        if "ethernet" in name:
            assert outcome.result == original, name
        else:
            assert outcome.result == layer.untag(frame), name
            assert "fragment" in name or outcome.result[header_at(frame) :] == original[header_at(frame) :], name


def test_forwards_the_vectors():
    for name, parameters, _, frame in FITTING:
        forged = flipped(frame, header_at(frame) + 16)
        assert bridge(parameters).transit_verdicts([frame, forged]) == ["passed", "bad_tag"], name


def test_sends_the_vectors():
    for name, parameters, original, frame in FITTING:
        if "fragment" not in name:
            header = header_of(frame)
            board = Board(A_MAC).start_at(header.instance, header.sequence)
            board.load(parameters, addresses=[A4, A6, A_MAC], flows=[flow_in(original, frame)])
            assert board.sent(original) == [frame], name


@pytest.mark.parametrize("suite", SUITES)
def test_sends_the_vectors_pieces(suite):
    """They are smaller than any MTU allows, so the stack has cut them, and their IP header has its identification."""
    frames = [frame for name, parameters, _, frame in FITTING if "fragment" in name and parameters.suite == suite]
    board = Board(A_MAC).start_at(1, 1).load(Parameters(suite), addresses=[A4], flows=FLOWS)
    assert [board.sent(layer.untag(frame)) for frame in frames] == [[rebuilt(frame, id=7)] for frame in frames]


@pytest.mark.parametrize("parameters", PARAMETERS, ids=lambda one: f"{one.suite}-{one.macs}x{one.mac_bytes}")
def test_sizes_around_the_mtu(parameters):
    chance, sent, identifications, sequences = random.Random(1), [], [], {28: 1, 48: 1}
    board = Board(A_MAC).start_at(1, 1)
    in_vlans = ETHER / Dot1AD(vlan=9) / Dot1Q(vlan=7) / V6.payload
    for mtu in (576, 1500, 9000):
        board.load(parameters, addresses=[A4, A6], flows=FLOWS, settings={"mtu": mtu})
        mtu = min(mtu, 1500)
        assert board.plain_mtu == mtu - 16 - parameters.tag_length
        for network, headers in ((V4, 28), (in_vlans, 48)):
            fits = board.plain_mtu - headers
            for size in (0, fits - 1, fits, fits + 1, fits + 8, 1500 - headers):
                original, sequence = udp(network, chance.randbytes(size)), sequences[headers]
                frames = board.sent(original)
                if size <= fits:
                    assert frames == [tagged(original, parameters, sequence=sequence)], (mtu, size)
                else:
                    identifications.append(identification_of(frames[0]))
                    assert frames == cut(
                        original, parameters, mtu, identification=identifications[-1], sequence=sequence
                    ), (mtu, size)
                sent += frames
                sequences[headers] += len(frames)
    assert len(set(identifications)) == len(identifications)

    board = Board().load(parameters)
    assert [board.receive(frame).result for frame in sent] == [layer.untag(frame) for frame in sent]
    last_mac_byte = 50 + parameters.macs * parameters.mac_bytes - 1
    assert board.verdicts([flipped(sent[0], last_mac_byte), flipped(sent[2], -1)]) == ["bad_tag"] * 2
    if parameters.tag_length > parameters.macs * parameters.mac_bytes:
        assert board.verdicts([flipped(sent[0], last_mac_byte + 1)]) == ["malformed"]


def test_blake3_at_the_ends_of_blocks_and_chunks():
    speck, chance = Parameters(SUITES[1]), random.Random(2)
    board = Board().load(speck)
    sizes = [*range(140), *range(990, 1075)]
    frames = [tagged(udp(payload=chance.randbytes(size)), speck, sequence=size) for size in sizes]
    assert board.judge(frames) == {"passed": len(sizes)}


@pytest.mark.parametrize("network", [V4, V6], ids=["ipv4", "ipv6"])
def test_the_stacks_own_fragments_are_cut_again_and_need_their_first(network):
    board = Board(A_MAC).load(addresses=[A4, A6], flows=FLOWS, settings={"mtu": 600})
    whole = udp(network, random.Random(3).randbytes(3000))
    if network is V4:
        fragments = fragment(Ether(whole), 1400)
    else:
        fragments = fragment6(V6 / IPv6ExtHdrFragment(id=0x12345678, nh=17) / whole[54:], 1400)
    assert board.send(fragments[1]).counted == "no_flow"
    frames, joined = [piece for one in fragments for piece in board.sent(one)], b""
    for frame in frames:
        piece = Ether(frame)[layer.HopperFragment]
        assert (piece.offset * 8, piece.more) == (len(joined), frame is not frames[-1])
        joined += frame[header_at(frame) + 44 :]
    assert joined == whole[header_at(whole) :]
    assert max(map(len, frames)) <= 614
    assert set(map(identification_of, frames)) == {1 if network is V4 else 0x12345678}
    assert Board().load().judge(frames) == {"passed": len(frames)}


def test_a_lone_piece_arrives_whole():
    board = Board().load()
    for network in (V4, V6):
        (piece,) = pieces(udp(network))
        assert board.receive(piece).result == layer.untag(tagged(udp(network)))


def test_ethernet_mode_has_no_pieces():
    board = Board(A_MAC).start_at(1, 1).load(addresses=[A_MAC], flows=[flow(A_MAC, B_MAC, 0, 0x88B8)])
    largest = bytes(ETHER / Dot1Q(vlan=7, type=0x88B8) / bytes(1500 - 38))
    assert board.sent(largest) == [tagged_frame(largest)]
    assert board.send(largest + b"x")[1:3] == ("too_big", [])
    assert board.send(typed(0x88B9) / bytes(46))[1:3] == ("no_flow", [])

    board = Board().load(addresses=[B_MAC])
    assert board.receive(tagged_frame(largest)).result == largest
    assert board.receive(tagged_frame(largest[:80], 2) + b"trailer").result == largest[:80]
    assert board.verdicts([tagged_frame(largest[:80], 3, port=0x5FF)]) == ["wrong_port"]
