"""The firmware's core and each rule for keeping a secret."""

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6EchoRequest,
    ICMPv6MLReport,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    RouterAlert,
    fragment6,
)
from scapy.layers.l2 import Dot1Q, Ether

from hopper import layer
from hopper.protocol import ANY_PORT, ENCRYPTED, REPLY
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    ETHER,
    SEALED,
    V4,
    V6,
    encode,
    epoch,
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
from support.cases import TAG, rebuilt
from support.cortex_m import Board, Kind, header_of
from support.legacy_cases import typed

SECRET = b"the recipe of the day" * 4
BACK = Ether(src=B_MAC, dst=A_MAC)
BACK4, BACK6 = BACK / IP(src=B4, dst=A4), BACK / IPv6(src=B6, dst=A6)
FLOWS = [flow(A4, B4, 17, 5683, ENCRYPTED), flow(A6, B6, 17, 5683, ENCRYPTED), flow(A_MAC, B_MAC, 0, 0x88B8, ENCRYPTED)]
LAX = {"stage": "observe", "legacy": {"udp/5683": 100, "ether/0x88b8": 100, "icmp-errors": 100, "mld": 100}}
REFUSED = ("no_flow", [])
each_stage = pytest.mark.parametrize("stage", ["observe", "accept", "tag", "enforce"])
each_family = pytest.mark.parametrize("network", [V4, V6], ids=["ipv4", "ipv6"])


def sender(flows=FLOWS, **settings):
    return Board(A_MAC).start_at(1, 1).load(SEALED, addresses=[A4, A6, A_MAC], flows=flows, settings=LAX | settings)


def fragments_of(network, transport, size=600, identification=1):
    """As the stack would cut it."""
    whole = Ether(bytes(network / transport))
    if IP in whole:
        whole[IP].id = identification
        return [bytes(one) for one in fragment(whole, size)]
    header = IPv6ExtHdrFragment(id=identification, nh=whole[IPv6].nh)
    return [bytes(one) for one in fragment6(network / header / bytes(whole)[54:], size)]


def test_encrypted_flows_come_first_in_both_epochs():
    board, clear = Board(A_MAC), flow(A4, B4, 17, 5683)
    last, better = flow(A4, B4, 17, 0, ENCRYPTED | REPLY | ANY_PORT), flow(A4, B4, 17, 40000, ENCRYPTED | REPLY)
    for in_sending, in_other, expected in (
        ([clear, last], [], (last.flags, 5)),
        ([clear, last, better], [], (better.flags, 5)),
        ([clear], [last], (last.flags, 6)),
        ([last], [better], (last.flags, 5)),
        ([clear], [flow(A4, B4, 17, 9, ENCRYPTED)], (0, 5)),
    ):
        epochs = epoch(SEALED, addresses=[A4], flows=in_sending), epoch(SEALED, 6, send=False, flows=in_other)
        assert board.take_update(encode(*epochs)) is None
        assert [header_of(frame)[:2] for frame in board.sent(udp())] == [expected]


@each_stage
def test_no_stage_unready_receiver_or_legacy_rule_sends_it_in_the_clear(stage):
    board = sender(stage=stage, unready=[*map(packed, (B4, B6, B_MAC))])
    for frame in (udp(V4, SECRET), udp(V6, SECRET)):
        assert board.sent(frame) == [tagged(frame, SEALED, ENCRYPTED)]
    frame = bytes(typed(0x88B8) / SECRET)
    assert board.sent(frame) == [tagged_frame(frame, parameters=SEALED, flags=ENCRYPTED)]


@each_stage
def test_what_is_too_big_is_cut_or_dropped(stage):
    board, long = sender(stage=stage), udp(V4, (SECRET * 18)[:1472])
    assert board.sent(long) == pieces(long, 1500, 0, ENCRYPTED, SEALED)
    assert board.send(typed(0x88B8) / (SECRET * 18)[:1500])[1:3] == ("too_big", [])


@each_stage
def test_nothing_leaves_once_the_lease_has_ended(stage):
    board = sender(stage=stage)
    board.call(Kind.SHORTEN_LEASE, 1)
    assert board.send(udp(V4, SECRET)).counted == "sent"
    assert board.send(udp(V4, SECRET))[1:3] == REFUSED


@each_family
@pytest.mark.parametrize("identification", [0, 1])
def test_a_fragment_with_unknown_ports_stays_if_it_could_be_secret(network, identification):
    board = sender()
    first, *rest = fragments_of(network, UDP(sport=40000, dport=5683) / (SECRET * 18), 600, identification)
    _, unrelated, *_ = others = fragments_of(network, TCP() / bytes(1500), 600, identification)
    assert board.send(rest[0])[1:3] == REFUSED
    assert board.sent(unrelated) == [unrelated]
    # Another datagram's ports must not stand in for its own.
    assert board.sent(others[0]) == [others[0]]
    assert board.send(rest[0])[1:3] == REFUSED
    assert [header_of(board.sent(one)[0]).flags for one in (first, *rest)] == [ENCRYPTED] * 3


def test_a_packet_that_no_flow_can_carry_stays_if_it_could_be_secret():
    def odd_ones(v4, v6):
        with_options = ETHER / IP(src=A4, dst=v4, options=[IPOption_NOP()] * 4)
        return [udp(with_options, SECRET), udp(ETHER / IPv6(src=A6, dst=v6) / IPv6ExtHdrDestOpt(), SECRET)]

    board = sender([*FLOWS, flow(A6, "ff15::1", 17, 5683, ENCRYPTED), flow(A4, "192.0.2.7", 17, 5683)])
    assert [board.send(frame)[1:3] for frame in odd_ones(B4, B6)] == [REFUSED] * 2
    others = odd_ones("192.0.2.7", "2001:db8::7")
    report = ETHER / IPv6(src=A6, dst="ff15::1", hlim=1) / IPv6ExtHdrHopByHop(options=[RouterAlert()])
    others.append(bytes(report / ICMPv6MLReport()))
    assert [board.sent(frame) for frame in others] == [[frame] for frame in others]


def test_a_build_without_ethernet_mode_keeps_such_a_flows_frames():
    board = Board(A_MAC, "cortex-m-sealed").load(SEALED, addresses=[A4], flows=FLOWS[2:], settings=LAX)
    assert board.send(typed(0x88B8) / SECRET)[1:3] == REFUSED
    assert board.send(typed(0x88B9) / bytes(46)).counted == "spared no_flow"


@each_stage
def test_a_receiver_spares_no_bad_seal_and_nothing_encrypted(stage):
    board = Board().load(SEALED, revoked=[flow(A4, B4, 17, 9, ENCRYPTED)], settings={"stage": stage})
    good = tagged(udp(), SEALED, ENCRYPTED)
    expected = {
        flipped(tagged(udp(), SEALED), -1): "bad_seal",
        flipped(good, -1): "bad_seal",
        flipped(good, TAG): "bad_tag",
        flipped(good, sealed.PAYLOAD - 1): "malformed",
        sealed.resealed(flipped(good, sealed.PAYLOAD + 3), flags=ENCRYPTED): "wrong_port",
        tagged(udp(), SEALED, ENCRYPTED, 6): "unknown_epoch",
        tagged(udp(ETHER / IP(src=A4, dst="192.0.2.7")), SEALED, ENCRYPTED): "no_key",
        tagged(udp(dport=9), SEALED, ENCRYPTED): "revoked",
        tagged(udp(), SEALED, ENCRYPTED | REPLY): "unsolicited",
        good: "passed",
        good + b"again": "replay",
        flipped(tagged(udp(), SEALED), TAG): "bad_tag" if stage == "enforce" else "spared bad_tag",
    }
    assert board.verdicts(expected) == list(expected.values())


def test_a_forwarder_spares_as_in_the_other_suites():
    board = Board("02:00:00:00:00:0f").load(SEALED, addresses=(), held=[0, 1], settings={"transit_stage": "tag"})
    assert board.transit_verdicts([flipped(tagged(udp(), SEALED, ENCRYPTED), TAG)]) == ["spared bad_tag"]


def error_about(network, quoted_len=None):
    quoted = udp(network, SECRET * 16)[14:][:quoted_len]
    return (BACK4, ICMP(type=3, code=3) / quoted) if network is V4 else (BACK6, ICMPv6DestUnreach(code=4) / quoted)


def shortest_error(network):
    back, error = error_about(network, 28 if network is V4 else 48)
    return bytes(back / error)


def after_decrypting(network, flags=None, **settings):
    """`flags` are those of its flows for errors, if it has any."""
    flows = [] if flags is None else [flow(B4, A4, 1, 3, flags), flow(B6, A6, 58, 1, flags)]
    board = Board().start_at(1, 1).load(SEALED, flows=flows, settings=settings)
    assert board.verdicts([tagged(udp(network, SECRET), SEALED, ENCRYPTED)]) == ["passed"]
    return board


@each_family
def test_an_error_leaves_encrypted_or_quotes_only_headers(network):
    back, error = error_about(network, 200)
    long, short = bytes(back / error), shortest_error(network)
    assert after_decrypting(network, legacy={"icmp-errors": 9}).sent(long) == [short]
    assert after_decrypting(network, 0, stage="accept").sent(long) == [short]
    assert after_decrypting(network, 0).sent(long) == [tagged(short, SEALED)]
    assert after_decrypting(network, ENCRYPTED).sent(long) == [tagged(long, SEALED, ENCRYPTED)]

    ping = bytes(BACK4 / ICMP() / SECRET if network is V4 else BACK6 / ICMPv6EchoRequest(data=SECRET))
    assert after_decrypting(network, **LAX).sent(ping) == [ping]
    board = Board().load(SEALED, settings=LAX)
    assert (board.verdicts([tagged(udp(network), SEALED)]), board.sent(long)) == (["passed"], [long])


@each_family
@pytest.mark.parametrize("flags", [None, 0])
def test_an_error_that_the_stack_has_cut_leaves_as_one_short_one(network, flags):
    board, short = after_decrypting(network, flags, stage="tag"), shortest_error(network)
    sent = [frame for one in fragments_of(*error_about(network)) for frame in board.sent(one)]
    assert sent == [short if flags is None else tagged(short, SEALED)]


def identification_of(frame):
    """Of a fragment whose IPv4 checksum is right."""
    packet = Ether(frame)
    if IP not in packet:
        return packet[IPv6ExtHdrFragment].id
    del packet[IP].chksum
    assert bytes(packet) == frame
    return packet[IP].id


@each_family
@pytest.mark.parametrize("top_bit", [0, 1])
def test_decrypted_pieces_join_only_each_other(network, top_bit):
    mark = 0x8000 if network is V4 else 0x8000_0000
    board = Board().load(SEALED, addresses=[B4, B6, B_MAC], settings={"stage": "tag"})
    whole, identification = udp(network, SECRET * 10), 7 + top_bit * mark
    secret = pieces(whole, 600, identification, ENCRYPTED, SEALED)
    assert [identification_of(board.receive(piece).result) for piece in secret] == [7 + mark] * 2

    clear = pieces(whole, 600, identification, 0, SEALED)[0]
    untagged = layer.untag(clear)
    strangers = [clear, flipped(clear, 34 + 16 + 20 * (network is V6)), untagged]
    strangers.append(bytes(Ether(src=A_MAC, dst=B_MAC) / Dot1Q(vlan=7, type=Ether(untagged).type)) + untagged[14:])
    strangers.append(flipped(tagged_frame_of_ip(untagged), 30))
    if network is V4:
        strangers.append(bytes(ETHER / IP(src=A4, dst=B4, id=identification, frag=9, options=[IPOption_NOP()] * 4)))
    else:
        strangers.append(
            bytes(V6 / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / IPv6ExtHdrFragment(id=identification, m=1, nh=17))
        )
    assert [identification_of(board.receive(frame).result) for frame in strangers] == [7] * len(strangers)


def tagged_frame_of_ip(frame):
    """IP inside Ethernet mode, which no honest sender makes."""
    made = tagged_frame(frame[:12] + b"\x88\xb8" + frame[14:], parameters=SEALED)
    return made[:18] + frame[12:14] + made[20:]


def test_no_fragment_brings_another_inside_it_and_whole_packets_stay_as_they_are():
    board = Board().load(SEALED, settings={"stage": "tag"})
    nested = V6 / IPv6ExtHdrFragment(id=1, m=1) / IPv6ExtHdrFragment(id=0x8000_0007, m=1, nh=17) / bytes(8)
    assert board.receive(nested).result == b""
    whole = rebuilt(udp(), id=0x8007)
    assert board.receive(whole).result == whole


def test_a_member_reads_its_own_multicast_when_it_comes_back():
    original = udp(sealed.TO_GROUP, SECRET)
    one = layer.flow_of(original, ENCRYPTED)
    board = Board(A_MAC).load(SEALED, addresses=[A4], flows=[one], groups={sealed.GROUP: [2, 3]})
    (frame,) = board.sent(original)
    assert SECRET[:16] not in frame
    assert (
        board.receive(frame).result
        == layer.decrypt(frame, SEALED, keys_of(SEALED, one))
        == rebuilt(original, flags="DF")
    )
