"""The module as a receiver, of frames that scapy has tagged."""

import socket

import pytest
from scapy.layers.inet import IP, TCP, fragment
from scapy.layers.inet6 import ICMPv6DestUnreach, IPv6
from scapy.layers.l2 import ARP, Ether

from hopper import layer
from hopper.protocol import ANY_PORT, REPLY, Parameters
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    ETHER,
    SUITES,
    V4,
    V6,
    cases,
    encode,
    epoch,
    every_length,
    flipped,
    flow,
    in_guests,
    legacy_cases,
    pieces,
    tagged,
    udp,
    vector_cases,
)
from support.topology import Wire, without_ipv6

FAMILIES = [(V4, A4, B4), (V6, A6, B6)]


@pytest.fixture
def wire(hosting):
    made = Wire(hosting)
    made.load()
    return made


def transport(frame):
    """The transport header and data of an untagged frame."""
    network = Ether(frame).getlayer("IP") or Ether(frame).getlayer("IPv6")
    return frame[len(frame) - len(network.payload.original) :]


@in_guests
def test_vectors(hosting):
    wire = Wire(hosting, mtu=9000)
    wire.host.ip("link add link eth0 name vlan up type vlan id 7")
    delivered = {
        (address, protocol): wire.host.socket(address, socket.SOCK_RAW, protocol=protocol)
        for address, protocol in ((B4, 1), (B4, 6), (B4, 17), (B6, 58), (B6, 17))
    }
    for name, parameters, original, frame in vector_cases():
        if name != "last fragment":
            # The vectors share sequence numbers, so each gets windows of its own.
            wire.host.run("hopperctl unload; rm -f /var/lib/hopper/*.heads")
            asks = [flow(B4, A4, 6, 502), flow(B4, A4, 17, 34964)]
            wire.load(parameters, flows=asks, mtu=9000)
        if "reply" in name:
            request = IP(src=B4, dst=A4, proto=17) / udp(sport=40000, dport=34964)[34:]
            request = IP(src=B4, dst=A4) / TCP(sport=40000, dport=502) if name == "tcp reply" else request
            wire.host.socket(B4, socket.SOCK_RAW, protocol=socket.IPPROTO_RAW).sendto(bytes(request), (A4, 0))
        assert wire.judge([frame]) == {"passed": 1}, name
        if name != "first fragment":
            (packet,) = delivered[B6 if "IPv6" in name else B4, layer.flow_of(original).protocol].receive_all(1)
            assert packet[0 if "IPv6" in name else 20 :] == transport(original), name


@pytest.mark.parametrize("suite", SUITES)
def test_every_length(hosting, suite):
    wire = Wire(hosting)
    wire.load(Parameters(suite))
    receivers = [wire.host.socket(address, port=5683) for address in (B4, B6)]
    originals, frames = zip(*every_length(suite), strict=True)
    assert wire.judge(flipped(frame, -1) for frame in frames) == {"bad_tag": len(frames)}
    assert wire.judge(frames) == {"passed": len(frames)}
    payloads = [frame[42 if frame[12] == 8 else 62 :] for frame in originals]
    assert receivers[0].receive_all() + receivers[1].receive_all() == payloads


@in_guests
def test_the_crypto_api_stands_in_for_the_aesni_routine(hosting, wire):
    if hosting.root.run("uname -m") != "x86_64\n":
        pytest.skip("only x86-64 has that routine")
    hosting.root.write("/sys/module/hopper/parameters/aesni", b"0")
    try:
        frames = [tagged(udp()), tagged(udp(V6)), flipped(tagged(udp()), -1)]
        assert wire.judge(frames) == {"passed": 2, "bad_tag": 1}
    finally:
        hosting.root.write("/sys/module/hopper/parameters/aesni", b"1")


def test_each_reason(wire):
    table = cases.ip_cases()
    table.append(("another receiver", tagged(udp(ETHER / IP(src=A4, dst="192.0.2.9"))), "no_key"))
    for verdict in {verdict for _, _, verdict in table}:
        frames = [frame for _, frame, its in table if its == verdict]
        assert wire.judge(frames) == {verdict: len(frames)}


def test_replay_window(wire):
    def judge(*numbers, instance=1, port=5683):
        return wire.judge(tagged(udp(dport=port), sequence=number, instance=instance) for number in numbers)

    assert judge(10, 12, 11, 5000, 5000 - 4031) == {"passed": 5}
    assert judge(5000, 5000 - 4031, 5000 - 4032, 13) == {"replay": 4}
    assert judge(10, instance=2) == judge(10, port=9) == {"passed": 1}
    assert wire.judge([flipped(tagged(udp(), sequence=2**60), -1)]) == {"bad_tag": 1}
    assert judge(5001) == {"passed": 1}
    assert judge(2**64 - 1, 2**64 - 1, 0) == {"passed": 1, "replay": 2}


def test_one_sender_cannot_use_up_anothers_room(wire):
    assert wire.judge(tagged(udp(), instance=number) for number in range(20)) == {"passed": 16, "no_room": 4}
    assert wire.judge([tagged(udp(), instance=0, sequence=2)]) == {"passed": 1}
    assert wire.judge([tagged(udp(ETHER / IP(src="192.0.2.7", dst=B4)))]) == {"passed": 1}


def test_other_keys_under_the_same_epoch_number_start_with_all_their_room(wire):
    assert wire.judge(tagged(udp(), instance=number) for number in range(16)) == {"passed": 16}
    other = Parameters("speck-blake3")
    wire.load(other, options="--force", settings={"domain_id": b"another domain.."})
    assert wire.judge(tagged(udp(), other, instance=number) for number in range(16)) == {"passed": 16}


def test_windows_last_as_long_as_their_epoch(wire):
    old, new = tagged(udp()), tagged(udp(), epoch=6)
    assert wire.judge([old]) == {"passed": 1}
    both = epoch(addresses=[B4]), epoch(number=6, send=False, addresses=[B4])
    wire.host.load(encode(*both, serial=2))
    assert wire.judge([old, new, tagged(udp(), epoch=7)]) == {"replay": 1, "passed": 1, "unknown_epoch": 1}
    wire.load(number=6, serial=3)
    assert wire.judge([old, new]) == {"unknown_epoch": 1, "replay": 1}


def test_a_revoked_flow_stops_at_once_and_can_come_back(wire):
    assert wire.judge([tagged(udp())]) == {"passed": 1}
    wire.load(revoked=[flow(A4, B4, 17, 5683)])
    frames = [tagged(udp(), sequence=2), flipped(tagged(udp()), -1), tagged(udp(dport=9))]
    assert wire.judge(frames) == {"revoked": 1, "bad_tag": 1, "passed": 1}
    wire.load()
    assert wire.judge([tagged(udp()), tagged(udp(), sequence=2)]) == {"replay": 1, "passed": 1}


@pytest.mark.parametrize(("network", "peer", "ours"), FAMILIES, ids=["ipv4", "ipv6"])
def test_a_reply_must_reverse_a_request(wire, network, peer, ours):
    numbers = iter(range(1, 100))

    def reply(sport, dport, flags=REPLY):
        return tagged(udp(network, sport=sport, dport=dport), flags=flags, sequence=next(numbers))

    wire.load(flows=[flow(ours, peer, 17, 161), flow(ours, peer, 17, 162, REPLY)])
    assert wire.judge([reply(161, 40000), reply(9, 40000, REPLY | ANY_PORT)]) == {"unsolicited": 2}
    wire.host.socket(ours, port=40000).sendto(b"ask", (peer, 161))
    wire.host.socket(ours, port=162).sendto(b"a reply is no request", (peer, 50000))
    assert wire.judge([reply(161, 40000), reply(9, 40000, REPLY | ANY_PORT)]) == {"passed": 2}
    strays = [reply(161, 40001), reply(161, 22), reply(9, 40000), reply(9, 40001, REPLY | ANY_PORT), reply(50000, 162)]
    strays.append(tagged(bytes(network / TCP(sport=161, dport=40000)), flags=REPLY))
    strays.append(pieces(udp(network, bytes(900), 161, 22), flags=REPLY, sequence=200)[0])
    assert wire.judge(strays) == {"unsolicited": len(strays)}


@pytest.mark.parametrize(("network", "peer", "ours"), FAMILIES, ids=["ipv4", "ipv6"])
@in_guests
def test_pieces_join_in_any_order_and_an_overlap_discards_them(wire, network, peer, ours):
    receiver, payload = wire.host.socket(ours, port=5683), bytes(range(256)) * 6
    datagram = udp(network, payload)
    count = len(pieces(datagram))
    assert wire.judge(reversed(pieces(datagram, identification=1))) == {"passed": count}
    assert receiver.receive_all() == [payload]

    first, *rest = pieces(datagram, identification=2, sequence=10)
    overlapping = pieces(datagram, mtu=400, identification=2, sequence=20)[1]
    assert wire.judge([first, overlapping, *rest]) == {"passed": count, "malformed": 1}
    assert receiver.receive_all() == []

    assert wire.judge(pieces(udp(network), identification=3, sequence=30)) == {"passed": 1}
    assert receiver.receive_all() == [b"reading"]


@in_guests
def test_a_tagged_piece_never_joins_an_untagged_one(hosting):
    wire = Wire(hosting)
    receiver = wire.host.socket(B4, port=5683)
    datagram = udp(ETHER / IP(src=A4, dst=B4, id=7), bytes(800))
    first, last = pieces(datagram)
    waiting = layer.untag(last)
    wire.tap.send_all([waiting])
    wire.load()
    assert wire.judge([first, waiting]) == {"passed": 1, "untagged": 1}
    assert receiver.receive_all() == []
    assert wire.judge(map(bytes, fragment(Ether(datagram), 400))) == {"untagged": 3}


def test_arp_needs_a_rule_and_keeps_to_its_rate(wire):
    request = bytes(Ether(src=A_MAC, dst=B_MAC) / ARP(hwsrc=A_MAC, psrc=A4, pdst=B4))
    assert wire.judge([request]) == {"untagged": 1}
    wire.load(legacy={"arp": 2})
    flood, others = legacy_cases.flood()
    verdicts = wire.judge(flood)
    assert verdicts["legacy"] >= 2
    assert verdicts["rate_limited"] > 250
    assert wire.judge(others) == {"legacy": len(others)}
    assert any(ARP in Ether(frame) for frame in wire.tap.receive_all(1))


@in_guests
def test_another_interface_is_left_alone_but_is_no_way_in(hosting, wire):
    office = without_ipv6(hosting.node("office"))
    wire.host.connect("eth1", office, "eth0")
    wire.host.ip("address add 10.9.0.1/24 dev eth1")
    office.ip("address add 10.9.0.2/24 dev eth0", "route add default via 10.9.0.1")
    receiver, sender = wire.host.socket("0.0.0.0", port=9), office.socket("10.9.0.2")
    sender.sendto(b"to the protected address", (B4, 9))
    sender.sendto(b"to the other", ("10.9.0.1", 9))
    assert receiver.receive_all(1) == [b"to the other"]
    assert wire.judge([udp(ETHER / IP(src=A4, dst="10.9.0.1"), dport=9)]) == {"untagged": 1}
    assert wire.host.show()["host"]["interfaces"] == ["eth0"]


def test_a_forwarding_host_does_not_tag_what_others_send_in_its_name(hosting, wire):
    office = without_ipv6(hosting.node("office"))
    wire.host.connect("eth1", office, "eth0", f"address {B_MAC}")
    wire.host.write("/proc/sys/net/ipv6/conf/all/forwarding", b"1")
    wire.load(flows=[flow(B6, A6, 17, 5683), flow(B6, A6, 58, 1)], legacy={"icmp-errors": 100})
    spoofed = ETHER / IPv6(src=B6, dst=A6)
    office.tap("eth0").send_all([udp(spoofed), bytes(spoofed / ICMPv6DestUnreach())])
    status = wire.host.show()
    assert (status["sent"], status["dropped"]["untagged"]) == (0, 2)
