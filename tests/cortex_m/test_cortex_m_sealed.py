"""The firmware's core in siphash-chacha20, held to the vectors and to Python."""

import ipaddress
import random

import pytest
from scapy.layers.inet import IP, TCP, fragment
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ENCRYPTED, REPLY, Parameters
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    BROADCAST,
    DEFAULT,
    ETHER,
    SEALED,
    SEALED_ROOTS,
    SEALED_VECTORS,
    V4,
    V6,
    changed,
    encode,
    epoch,
    flipped,
    flow,
    keys_of,
    packed,
    pieces,
    sealed_vector_cases,
    tagged,
    udp,
)
from support import sealed_cases as sealed
from support.cases import TAG, rebuilt
from support.control import CONTROL, PORT, control_epoch, controlled
from support.cortex_m import BRIDGE_MAC, Board, Kind, bridge, flow_in, free_bits_of, header_at, header_of, stored_flow

BACK = Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst=A4)
LISTED = {"broadcasts": [BROADCAST]}
both_forms = pytest.mark.parametrize("flags", [0, ENCRYPTED], ids=["clear", "encrypted"])


def receiver(stage="enforce", **more):
    board = Board()
    assert board.take_file(encode(sealed.receiver(**more), stage=stage, **LISTED)) is None
    return board


def from_host(address, flags=0, **more):
    return tagged(udp(ETHER / IP(src=address, dst=B4)), SEALED, flags, **more)


def keys_for(frame, parameters):
    return keys_of(parameters, layer.claim_of(frame, **LISTED)[1], free_bits_of(frame), SEALED_ROOTS)


def text_of(address):
    return address.hex(":") if len(address) == 6 else str(ipaddress.ip_address(address))


def test_derivations():
    board = Board()
    for case in SEALED_VECTORS["derivations"]:
        one = flow(*(case[key] for key in ("sender", "receiver", "protocol", "port", "flags")))
        given = stored_flow(one, (case["receiver_free_bits"], case["sender_free_bits"]))
        keys = board.call(Kind.DERIVE, 3, given + SEALED_ROOTS[0]).result
        assert keys.hex() == case["receiver_key_0"] + case["flow_key_0"], case


def test_receives_the_vectors():
    for name, parameters, original, frame in sealed_vector_cases():
        to, free_bits = text_of(layer.claim_of(frame, **LISTED)[1].receiver), free_bits_of(frame)[0]
        share = {"groups": {to: [0, 7]}} if frame[0] & 1 else {"networks": [(to, free_bits)]} if free_bits else {}
        asks = [flow(B4, A4, 6, 502), flow(B4, A4, 17, 34964)]
        board = Board().load(
            parameters, addresses=[B4, B6, B_MAC], flows=asks, roots=SEALED_ROOTS, settings=LISTED, **share
        )
        if "reply" in name:
            board.send(BACK / TCP(sport=40000, dport=502) if "tcp" in name else udp(BACK, dport=34964))
        expected = layer.decrypt(frame, parameters, keys_for(frame, parameters), **LISTED)
        if "fragment, encrypted" in name:
            expected = rebuilt(expected, id=0x8007)
        assert board.receive(frame)[:2] == (expected, "passed"), name
        assert "fragment" in name or expected[header_at(frame) :] == original[header_at(frame) :], name


def test_forwards_the_vectors():
    for name, parameters, _, frame in sealed_vector_cases():
        board, forged = bridge(parameters, roots=SEALED_ROOTS, settings=LISTED), flipped(frame, header_at(frame) + 34)
        assert board.transit_verdicts([frame, forged]) == ["passed", "bad_tag"], name


def test_sends_the_vectors():
    for name, parameters, original, frame in sealed_vector_cases():
        if "fragment" not in name and "network" not in name:
            board = Board(A_MAC).start_at(*header_of(frame)[-2:])
            board.load(
                parameters, addresses=[A4], flows=[flow_in(original, frame)], roots=SEALED_ROOTS, settings=LISTED
            )
            assert board.sent(original) == [frame], name


@both_forms
def test_sends_the_vectors_pieces(flags):
    frames = [
        frame for name, *_, frame in sealed_vector_cases() if "fragment" in name and header_of(frame).flags == flags
    ]
    board = Board(A_MAC).start_at(1, 1)
    board.load(SEALED, addresses=[A4], flows=[flow(A4, B4, 17, 5683, flags)], roots=SEALED_ROOTS)
    sent = [board.sent(layer.decrypt(frame, SEALED, keys_for(frame, SEALED))) for frame in frames]
    assert sent == [[rebuilt(frame, id=7)] for frame in frames] != []


def test_each_reason():
    names, frames, in_transit, at_the_end = zip(*sealed.table(), strict=True)
    assert list(zip(names, bridge(SEALED).transit_verdicts(frames), strict=True)) == list(
        zip(names, in_transit, strict=True)
    )
    board = receiver()
    for name, frame, verdict in zip(names, frames, at_the_end, strict=True):
        board.restart()
        assert board.verdicts([frame]) == [verdict], name


def test_each_reason_with_the_flows_keys_cached():
    board = receiver()
    good = [frame for name, frame, *_ in sealed.table() if name in ("udp", "encrypted udp", "to a group")]
    assert board.judge(good) == {"passed": 3}
    for name, frame, _, verdict in sealed.table():
        assert verdict == "passed" or board.verdicts([frame]) == [verdict], name


def test_receives_damaged_frames_as_python_does():
    board, share, judged = receiver(), sealed.receiver(), set()
    for frame in sealed.mutations(2500):
        expected = layer.receive(frame, [share], **LISTED) or "passed"
        if frame[:6] != packed(B_MAC) and not frame[0] & 1:
            expected = ""
        assert board.verdicts([frame]) == [expected], frame.hex()
        judged.add(expected)
        if expected == "passed":
            board.restart()
    assert len(judged) == 9


def test_forwards_damaged_frames_as_python_does():
    board = bridge(SEALED, held=[0, 5, 9], settings=LISTED)
    for frame in sealed.mutations(2500):
        board.uptime += 60_000  # so that no damaged source address is remembered
        expected = sealed.forwarders_verdict(frame, [0, 5, 9])
        assert board.receive(frame)[:3] == (b"", expected, [(1, frame)] * (expected == "passed")), frame.hex()


@both_forms
@pytest.mark.parametrize("network", [V4, sealed.TO_GROUP], ids=["host", "group"])
def test_every_end_of_a_block(network, flags):
    chance, sizes = random.Random(1), [*range(140), *range(960, 1060), 1416]
    originals = [udp(network, chance.randbytes(size)) for size in sizes]
    frames = [tagged(one, SEALED, flags, sequence=number) for number, one in enumerate(originals, 1)]
    board = Board(A_MAC).start_at(1, 1).load(SEALED, addresses=[A4], flows=[layer.flow_of(originals[0], flags)])
    assert [board.sent(one) for one in originals] == [[frame] for frame in frames]
    board = receiver()
    assert [board.receive(frame).result[34:] for frame in frames] == [one[34:] for one in originals]


@both_forms
@pytest.mark.parametrize("shape", [(1, 8), (9, 1), (10, 2), (13, 8), (27, 4), (30, 3)], ids=str)
def test_sizes_around_the_mtu(shape, flags):
    parameters, chance = Parameters(SEALED.suite, *shape), random.Random(2)
    for network, sender, to, headers in ((V4, A4, B4, 28), (V6, A6, B6, 48)):
        board = Board(A_MAC).start_at(1, 1)
        board.load(parameters, addresses=[sender], flows=[flow(sender, to, 17, 5683, flags)])
        assert board.plain_mtu == 1500 - 16 - parameters.tag_length
        originals = [udp(network, chance.randbytes(board.plain_mtu - headers + more)) for more in (0, 1)]
        frames = [frame for one in originals for frame in board.sent(one)]
        cut = pieces(originals[1], 1500, 0, flags, parameters, sequence=2)
        assert frames == [tagged(originals[0], parameters, flags), *cut]
        assert Board().load(parameters).judge(frames) == {"passed": 3}


@both_forms
@pytest.mark.parametrize(
    ("order", "count"), [(range(2), 2), (range(12), 13), ((0, 2, 1, 3), 6), ((0, 1, 3, 2), 5)], ids=str
)
def test_the_stacks_full_fragments_take_hardly_more_pieces(order, count, flags):
    """Two datagrams take turns, as two threads' would."""
    board, chance = Board(A_MAC).load(SEALED, addresses=[A4], flows=[flow(A4, B4, 17, 5683, flags)]), random.Random(4)
    size = board.plain_mtu - 20
    wholes = [udp(ETHER / IP(src=A4, dst=B4, id=one), chance.randbytes(size * (len(order) - 1))) for one in (1, 2)]
    cut = [fragment(Ether(whole), size) for whole in wholes]
    frames = [frame for place in order for fragments in cut for frame in board.sent(fragments[place])]
    assert (len(frames), max(map(len, frames))) == (2 * count, 1514)
    board = Board().load(SEALED)
    received = sorted((Ether(board.receive(frame).result)[IP] for frame in frames), key=lambda ip: (ip.id, ip.frag))
    for whole, parts in zip(wholes, (received[:count], received[count:]), strict=True):
        joined = b""
        for ip in parts:
            assert (8 * ip.frag, bool(ip.flags.MF)) == (len(joined), ip is not parts[-1])
            joined += ip.original[20:]
        assert joined == whole[34:]


@both_forms
@pytest.mark.parametrize("stage", ["enforce", "observe"])
def test_a_thief_of_every_router_gets_nothing_delivered(stage, flags):
    recorded, chance = tagged(udp(), SEALED, flags), random.Random(3)
    guessed = keys_of(SEALED, flow(A4, B4, 17, 5683, flags))[:10]
    attempts = [flipped(recorded, -1), flipped(recorded, TAG - 1, 2), rebuilt(recorded + b"more")]
    attempts += [changed(recorded, TAG, *chance.randbytes(16)) for _ in range(20)]
    forged = [sealed.resealed(frame, flags=flags, macs_only=True) for frame in attempts]
    forged.append(layer.tag(udp(), SEALED, [*guessed, *guessed[:2]], epoch=5, flags=flags))
    assert set(bridge(SEALED).transit_verdicts(forged)) == {"passed"}
    board = receiver(stage)
    assert board.verdicts([*forged, recorded, *forged]) == [*(dropped := ["bad_seal"] * 24), "passed", *dropped]


def test_a_groups_mac_address_does_not_choose_the_seal():
    frame = tagged(udp(sealed.TO_GROUP), SEALED)
    assert receiver().verdicts([packed(B_MAC) + frame[6:]]) == ["passed"]


def test_a_network_shares_windows_and_revocations_but_not_reply_state():
    def judge(*frames):
        return board.verdicts(from_host(address, free_bits=bits, sequence=number) for address, bits, number in frames)

    board = receiver(flows=[flow(B4, "192.0.3.1", 17, 161)])
    assert judge(*((f"192.0.3.{last}", (0, 8), last) for last in range(1, 9))) == ["passed"] * 8
    others = [("192.0.3.0", (0, 0), 1), ("192.0.3.0", (0, 7), 1), ("192.0.3.0", (4, 8), 1)]
    assert judge(("192.0.3.77", (0, 8), 1), *others) == ["replay", "passed", "passed", "passed"]

    board.send(udp(Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst="192.0.3.1"), dport=161))
    replies = [udp(ETHER / IP(src=f"192.0.3.{last}", dst=B4), sport=161, dport=40000) for last in (1, 2)]
    frames = [tagged(one, SEALED, REPLY, free_bits=(0, 8), sequence=number) for number, one in enumerate(replies)]
    assert board.verdicts(frames) == ["passed", "unsolicited"]

    board = receiver(revoked_networks=[(flow("192.0.3.0", B4, 17, 5683), (0, 8))])
    assert judge(("192.0.3.9", (0, 8), 1), *others) == ["revoked", "passed", "passed", "passed"]


def test_a_receiver_that_is_a_network_shares_neither_keys_nor_windows_with_its_first_host():
    board = receiver(addresses=[B6])
    frames = [tagged(udp(ETHER / IP(src=A4, dst="192.0.2.0")), SEALED, free_bits=(bits, 0)) for bits in (0, 3, 4)]
    assert board.verdicts(frames) == ["no_key", "no_key", "passed"]
    assert receiver(addresses=["192.0.2.0"]).verdicts(frames) == ["passed", "no_key", "passed"]


def test_only_a_sealed_data_epoch_has_secrets_and_networks():
    board, reply = Board(), udp(sport=PORT, dport=PORT)
    control = [control_epoch(parameters=SEALED)]
    assert board.take_file(controlled(epoch(addresses=[B4]), control=control)) is None
    good = tagged(reply, SEALED, REPLY, CONTROL)
    frames = [good, flipped(good, -1), flipped(good, sealed.MACS), tagged(reply, SEALED, REPLY | ENCRYPTED, CONTROL)]
    frames += [tagged(reply, SEALED, REPLY, CONTROL, (0, 8)), flipped(tagged(udp(), DEFAULT), 34, ENCRYPTED)]
    assert board.verdicts(frames) == ["passed", "bad_seal", "bad_tag", "malformed", "malformed", "malformed"]

    upward = udp(BACK, sport=PORT, dport=PORT)
    (frame,) = board.sent(upward)
    assert frame == tagged(upward, SEALED, 0, CONTROL, instance=header_of(frame)[-2], sequence=header_of(frame)[-1])
    board = Board(BRIDGE_MAC)
    assert board.take_file(controlled(epoch(held=[0, 1]), control=control)) is None
    assert board.transit_verdicts(frames) == ["passed", "passed", "bad_tag", "malformed", "malformed", "malformed"]


def test_no_flood_hides_a_bad_seal_from_the_alarms():
    board = receiver()
    board.verdicts([frame for port in range(9) for frame in (udp(dport=port), tagged(udp(dport=port), epoch=6))])
    board.verdicts(flipped(from_host(f"192.0.2.{last}"), at) for last in range(10, 30) for at in (-1, TAG))
    alarms = board.alarms()
    assert alarms[flow("192.0.2.10", B4, 17, 5683), "bad_seal", "port0"] == 1
    for forgery in ("bad_seal", "bad_tag"):
        assert sum(count for (_, verdict, _), count in alarms.items() if verdict == forgery) == 20
    assert (len(alarms), board.alarms()) == (8, {})
