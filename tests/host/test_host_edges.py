"""A host at the ends of its numbers and its tables."""

import os
import random
import struct

import pytest
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.layer import Hopper
from hopper.protocol import ANY_PORT, REPLY
from lab import traffic
from support import (
    A4,
    B4,
    B6,
    B_MAC,
    DEFAULT,
    EPOCH,
    ROOTS,
    SERIES,
    cases,
    encode,
    epoch,
    flow,
    in_one_guest,
    lease_path,
    packed,
    tagged,
    udp,
)
from support.cortex_m import record, stored_flow
from support.leases import lend_module
from support.topology import Wire

WINDOW = 4032
with_the_module = pytest.mark.parametrize("hosting", SERIES[-1:], indirect=True)


@pytest.fixture
def wire(hosting):
    return Wire(hosting)


def reaches_a_host(frame):
    """Whether Linux would hand it to the module as it is, and not take or discard it by itself."""
    if frame[:6] != packed(B_MAC) or len(frame) < 54:
        return False
    if frame[12:14] == b"\x86\xdd":
        whole = len(frame) >= 54 + int.from_bytes(frame[18:20])
        return whole and frame[14] >> 4 == 6 and frame[20] and frame[22] != 0xFF and frame[38:54] == packed(B6)
    whole = 20 <= int.from_bytes(frame[16:18]) <= len(frame) - 14
    return whole and frame[12:15] == b"\x08\x00\x45" and frame[30:34] == packed(B4)


def with_checksum(frame):
    if frame[12] != 8:
        return frame
    total = int.from_bytes(frame[14:24] + frame[26:34]) % 0xFFFF
    return frame[:24] + (0xFFFF - total).to_bytes(2) + frame[26:]


def test_agrees_with_scapy_on_damaged_frames(wire):
    wire.load()
    by_verdict, epochs = {}, {EPOCH: (DEFAULT, dict(enumerate(ROOTS[:10])))}
    for frame in filter(reaches_a_host, cases.mutations(3000)):
        by_verdict.setdefault(layer.verify(frame, epochs) or "passed", []).append(with_checksum(frame))
    # Damage that the tag does not cover leaves the sequence number as it was.
    sound = by_verdict.pop("passed")
    assert (verdicts := wire.judge(sound)).keys() == {"passed", "replay"} and sum(verdicts.values()) == len(sound)
    assert len(by_verdict) == 5
    for verdict, frames in by_verdict.items():
        assert wire.judge(frames) == {verdict: len(frames)}


@in_one_guest
@pytest.mark.parametrize("last", [WINDOW, 2**64 - 1])
def test_a_whole_window_arrives_in_any_order_and_each_packet_twice(wire, last):
    wire.load()
    receiver = wire.host.socket(B4, port=5683)
    numbers = [last, last - WINDOW + 1, *range(last - WINDOW + 7, last, 13)]
    frames = [tagged(udp(payload=number.to_bytes(8)), sequence=number) for number in numbers] * 2
    later = random.Random(1).sample(frames[1:], len(frames) - 1)
    too_late = tagged(udp(), sequence=last - WINDOW)
    assert wire.judge([frames[0], *later, too_late]) == {"passed": len(numbers), "replay": len(numbers) + 1}
    assert sorted(map(int.from_bytes, receiver.receive_all())) == sorted(numbers)


@with_the_module
def test_a_sender_stops_at_the_end_of_its_numbers(wire):
    lend_module(wire.host, encode(epoch(addresses=[B4], flows=[flow(B4, A4, 17, 9)])), 2**64 - 3, 2**64 - 1)
    sender = wire.host.socket(B4)
    sender.send_all([b"", b""], (A4, 9))
    with pytest.raises(PermissionError):
        sender.sendto(b"", (A4, 9))
    assert [Ether(frame)[Hopper].sequence for frame in wire.sent(2)] == [2**64 - 3, 2**64 - 2]


@in_one_guest
def test_more_stored_heads_than_a_flow_has_room_for(wire):
    """As from a build with a larger HOPPER_INSTANCES."""
    heads = [stored_flow(flow(A4, B4, 17, 5683)) + struct.pack(">IH2xQ", EPOCH, number, 100) for number in range(20)]
    wire.host.write(lease_path().replace(".lease", ".heads"), record(b"HOPW", b"".join(heads)))
    wire.load()
    verdicts = wire.judge(tagged(udp(), instance=number, sequence=100) for number in range(20))
    assert verdicts.keys() <= {"replay", "no_room"} and verdicts["replay"] >= 16


@pytest.mark.parametrize("hosting", ["bpf"], indirect=True)
def test_a_bundle_that_overfills_the_tables_leaves_the_keys_in_force(wire):
    wire.load()
    share = epoch(number=6, addresses=[B4], flows=[flow(B4, A4, 17, 9)])
    (keys,) = share.flows.values()
    share.flows = {flow(B4, A4, 17, 0)._replace(receiver=number.to_bytes(4)): keys for number in range(132_000)}
    wire.host.write("/var/lib/large", encode(share, serial=2))
    status, said = wire.host.attempt("hopperctl load /var/lib/large")
    assert status == 1 and "HOPPER_BPF_ENTRIES" in said
    assert wire.judge([tagged(udp())]) == {"passed": 1}
    wire.load(number=6, serial=3)


@pytest.mark.skipif("HOPPER_SOAK_SECONDS" not in os.environ, reason="filling the reply state is slow: run 'make soak'")
@with_the_module
def test_a_scan_fills_the_reply_state_and_an_exchange_in_use_goes_on(wire):
    def replies(port):
        (asker := wire.host.socket(B4, port=port)).sendto(b"", (A4, 161))
        return asker, *[tagged(udp(sport=161, dport=port), flags=REPLY, sequence=port + number) for number in (0, 1)]

    # Below `enforce` the scan is noted all the same, and is quicker with no tags.
    wire.load(flows=[flow(B4, A4, 17, 0, ANY_PORT)], settings={"stage": "accept"})
    asker, before, after = replies(40000)
    assert wire.judge([before]) == {"passed": 1}
    scanner = wire.host.socket(B4, port=65535)
    for peer in (f"192.0.2.{last}" for last in range(11, 16)):
        wire.host.ip(f"neighbour add {peer} lladdr 02:00:00:00:00:09 dev eth0")
        wire.host.machine.call(traffic.scan, scanner.handle, peer)
        asker.sendto(b"", (A4, 161))
    assert wire.judge([after, replies(50000)[1]]) == {"passed": 1, "spared unsolicited": 1}
