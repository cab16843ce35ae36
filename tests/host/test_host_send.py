"""The module as a sender, held to the vectors and to scapy."""

import errno
import socket
import struct
import time

import pytest
from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.layer import Hopper, HopperFragment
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
    ROOTS,
    SUITES,
    V4,
    V6,
    encode,
    epoch,
    every_length,
    flow,
    in_guests,
    pieces,
    udp,
    vector_cases,
)
from support.leases import count_from
from support.topology import Wire

EPOCHS = {EPOCH: (DEFAULT, dict(enumerate(ROOTS[:10])))}
UDP_FLOWS = [flow(A4, B4, 17, 5683), flow(A6, B6, 17, 5683)]
UDP_SEGMENT, SO_TXTIME = 103, 61
BACK = Ether(src=B_MAC, dst=A_MAC)


@pytest.fixture
def wire(hosting):
    made = Wire(hosting, is_b=False)
    made.load(flows=UDP_FLOWS)
    return made


def raw_socket(wire, address):
    """One that sends whole IP packets."""
    return wire.host.socket(address, socket.SOCK_RAW, protocol=socket.IPPROTO_RAW)


def test_vectors(hosting):
    wire = Wire(hosting, is_b=False, mtu=9000)
    raw = {address: raw_socket(wire, address) for address in (A4, A6)}
    for name, parameters, original, frame in vector_cases():
        if "VLAN" in name or "fragment" in name:
            continue  # the next two tests have these
        header = Ether(frame)[Hopper]
        wire.host.run("hopperctl unload")
        count_from(wire.host, header.instance, header.sequence)
        wire.load(parameters, flows=[layer.flow_of(original, int(header.flags))], mtu=9000)
        raw[A6 if "IPv6" in name else A4].sendto(original[14:], (B6 if "IPv6" in name else B4, 0))
        assert wire.sent(1) == [frame], name


@pytest.mark.parametrize("suite", SUITES)
@in_guests
def test_vlan_vector(hosting, suite):
    ((_, parameters, original, frame),) = [
        case for case in vector_cases() if "VLAN" in case[0] and case[1].suite == suite
    ]
    wire = Wire(hosting, is_b=False)
    wire.host.ip(
        "address flush dev eth0",
        "link add link eth0 name vlan up type vlan id 7",
        f"address add {A4}/24 dev vlan",
        f"neighbour add {B4} lladdr {B_MAC} dev vlan",
    )
    wire.peer.ip("link add link eth0 name vlan up type vlan id 7")
    tap = wire.peer.tap("vlan", 0x0800)
    count_from(wire.host, 1, 1)
    wire.load(parameters, flows=UDP_FLOWS)
    raw_socket(wire, A4).sendto(original[18:], (B4, 0))
    assert tap.receive_all(1) == [frame[:12] + frame[16:]]


@pytest.mark.parametrize(("network", "ours", "peer"), [(V4, A4, B4), (V6, A6, B6)], ids=["ipv4", "ipv6"])
def test_fragments_are_scapys(wire, network, ours, peer):
    """The vectors' pieces are smaller than any MTU allows, so scapy, which reproduces them, stands between."""
    sender, identifications = raw_socket(wire, ours), set()
    wire.load(flows=UDP_FLOWS, mtu=600)
    fits = 600 - 36 - len(udp(network, b"")[14:])
    for size in (fits + 1, 1400):
        datagram = udp(network, bytes(i % 251 for i in range(size)))
        sender.sendto(datagram[14:], (peer, 0))
        frames = wire.sent(len(pieces(datagram)))
        first = Ether(frames[0])
        header = {"instance": first[Hopper].instance, "sequence": first[Hopper].sequence}
        assert frames == pieces(datagram, identification=first[HopperFragment].identification, **header)
        identifications.add(first[HopperFragment].identification)
    assert len(identifications) == 2


@pytest.mark.parametrize("suite", SUITES)
def test_every_length(hosting, suite):
    wire = Wire(hosting, is_b=False)
    originals, frames = zip(*every_length(suite), strict=True)
    for ours, peer, its in ((A4, B4, slice(0, 1437)), (A6, B6, slice(1437, None))):
        wire.host.run("hopperctl unload")
        count_from(wire.host, 1, its.start + 1)
        wire.load(Parameters(suite), flows=UDP_FLOWS)
        raw_socket(wire, ours).send_all([frame[14:] for frame in originals[its]], (peer, 0))
        assert wire.sent(len(frames[its])) == list(frames[its])


@pytest.mark.parametrize(("ours", "peer"), [(A4, B4), (A6, B6)], ids=["ipv4", "ipv6"])
def test_offloaded_segments_leave_with_whole_checksums(wire, ours, peer):
    sender = wire.host.socket(ours)
    sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1000)
    sender.sendto(b"x" * 4500, (peer, 5683))
    frames = wire.sent(5)
    assert [layer.verify(frame, EPOCHS) for frame in frames] == [None] * 5
    for frame, size in zip(frames, [1000] * 4 + [500], strict=True):
        datagram = Ether(layer.untag(frame))
        assert bytes(datagram["UDP"].payload) == b"x" * size
        del datagram["UDP"].chksum
        assert bytes(datagram) == layer.untag(frame)


@pytest.mark.parametrize(("ours", "peer"), [(A4, B4), (A6, B6)], ids=["ipv4", "ipv6"])
@in_guests
def test_pieces_keep_their_launch_time(wire, ours, peer):
    """The qdisc drops what is due beyond its horizon, so only the datagram that is due now may leave."""
    wire.host.run("tc qdisc add dev eth0 root fq")
    sender = wire.host.socket(ours)
    sender.setsockopt(socket.SOL_SOCKET, SO_TXTIME, struct.pack("iI", time.CLOCK_MONOTONIC, 0))
    sender.sendmsg([bytes(2000)], [(socket.SOL_SOCKET, SO_TXTIME, struct.pack("Q", 1 << 62))], 0, (peer, 5683))
    sender.sendto(b"now", (peer, 5683))
    assert [frame[-3:] for frame in wire.sent(1)] == [b"now"]
    assert wire.host.show()["sent"] == 3


def test_takes_the_first_flow_that_it_holds(wire):
    held = [(9, 0), (7, REPLY), (0, ANY_PORT), (0, REPLY | ANY_PORT)]
    sender = wire.host.socket(A4, port=7)
    for first in range(len(held)):
        wire.load(flows=[flow(A4, B4, 17, *one) for one in held[first:]])
        sender.sendto(b"", (B4, 9))
        header = Ether(wire.sent(1)[0])[Hopper]
        assert (header.port, header.flags) == held[first]


def test_sends_in_the_sending_epoch_or_else_in_the_other(wire):
    newer = flow(A4, B4, 17, 9)
    old = epoch(addresses=[A4], flows=UDP_FLOWS[:1])
    new = epoch(number=6, send=False, addresses=[A4], flows=[UDP_FLOWS[0], newer])
    sender, epochs = wire.host.socket(A4), []
    for _ in range(2):
        wire.host.load(encode(old, new))
        for port in (5683, 9):
            sender.sendto(b"", (B4, port))
        epochs.append([Ether(frame)[Hopper].epoch for frame in wire.sent(2)])
        old.send, new.send = False, True
    assert epochs == [[5, 6], [6, 6]]


@pytest.mark.parametrize(("ours", "peer"), [(A4, B4), (A6, B6)], ids=["ipv4", "ipv6"])
@in_guests
def test_a_send_with_no_flow_fails_at_once(wire, ours, peer):
    wire.tap.receive_all()
    with pytest.raises(PermissionError):
        wire.host.socket(ours).sendto(b"", (peer, 9))
    with pytest.raises(ConnectionRefusedError):
        wire.host.socket(ours, socket.SOCK_STREAM).connect((peer, 5683))
    assert wire.host.drops()["no_flow"] >= 2
    assert wire.tap.receive_all() == []


@in_guests
def test_a_link_too_narrow_for_a_piece_is_too_big(wire):
    wire.host.ip(f"route add {B4} dev eth0 mtu lock 100")
    with pytest.raises(OSError, match="too long") as caught:
        wire.host.socket(A4).sendto(b"", (B4, 5683))
    assert caught.value.errno == errno.EMSGSIZE
    assert wire.host.drops()["too_big"] == 1


@pytest.mark.parametrize("options", [[("MSS", 1460)], [("NOP", None), ("MSS", 9000)]])
def test_a_syn_offers_an_mss_that_fits(wire, options):
    wire.load(flows=[flow(A4, B4, 6, 502)], mtu=1400)
    raw_socket(wire, A4).sendto(bytes(V4 / TCP(dport=502, options=options))[14:], (B4, 0))
    expected = V4 / TCP(dport=502, options=[*options[:-1], ("MSS", 1400 - 20 - 36 - 20)])
    assert layer.untag(wire.sent(1)[0])[34:] == bytes(expected)[34:]


@in_guests
def test_an_admitted_icmp_error_lowers_the_mtu_down_to_a_floor(wire):
    def largest(ours, peer, count):
        wire.host.socket(ours).sendto(bytes(1400), (peer, 5683))
        frames = wire.sent(count)
        return frames[0], max(map(len, frames)) - 14

    def too_big(frame, mtu):
        return bytes(BACK / IP(src=B4, dst=A4) / ICMP(type=3, code=4, nexthopmtu=mtu) / frame[14:80])

    quoted, size = largest(A4, B4, 1)
    assert wire.judge([too_big(quoted, 1000)]) == {"untagged": 1}
    assert largest(A4, B4, 1)[1] == size == 1464
    wire.load(flows=UDP_FLOWS, legacy={"icmp-errors": 100})
    assert wire.judge([too_big(quoted, 1000)]) == {"legacy": 1}
    assert largest(A4, B4, 2)[1] == 1000
    wire.judge([too_big(quoted, 68)])
    assert largest(A4, B4, 3)[1] == 552

    quoted, _ = largest(A6, B6, 1)
    wire.judge([bytes(BACK / IPv6(src=B6, dst=A6) / ICMPv6PacketTooBig(mtu=1300) / quoted[14:200])])
    assert largest(A6, B6, 2)[1] == 1300
