"""Frames that every verifier must judge alike: (what it is, the frame, the verdict), under the default parameters."""

import random

from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6ExtHdrDestOpt
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether

from hopper import layer
from hopper.protocol import ANY_PORT, REPLY, Parameters
from support import (
    A4,
    A_MAC,
    B4,
    DEFAULT,
    ETHER,
    V4,
    V6,
    changed,
    flipped,
    flow,
    keys_of,
    pieces,
    tagged,
    tagged_frame,
    udp,
)

HEADER, TAG, PAYLOAD = 34, 50, 70  # where they start in a tagged IPv4 frame


def rebuilt(frame, **fields):
    """With other IPv4 fields, and the header's length and checksum to match."""
    header = IP(frame[14:34])
    for name, value in {"len": None, "chksum": None, "ihl": None, **fields}.items():
        setattr(header, name, value)
    return frame[:14] + bytes(header / frame[34:])


def resealed(frame, protocol=17, port=5683, flags=0):
    """With a right tag for the flow that it claims, so that only the check in question can stop it."""
    return layer.seal(frame, DEFAULT, keys_of(DEFAULT, flow(A4, B4, protocol, port, flags)))


def ip_cases():
    good, good6 = tagged(udp()), tagged(udp(V6))
    tcp = tagged(bytes(V4 / TCP(dport=502)))
    ping = tagged(bytes(V4 / ICMP()))
    first, last = pieces(udp(payload=bytes(800)), sequence=50)
    any_port = tagged(udp(), flags=ANY_PORT)
    return [
        ("udp", good, "passed"),
        ("udp over IPv6", good6, "passed"),
        ("tcp", tcp, "passed"),
        ("ping", ping, "passed"),
        ("ping over IPv6", tagged(bytes(V6 / ICMPv6EchoRequest())), "passed"),
        ("any port", any_port, "passed"),
        ("another protocol", tagged(bytes(ETHER / IP(src=A4, dst=B4, proto=132))), "passed"),
        ("a trailer", tagged(udp(), sequence=2) + b"trailer", "passed"),
        ("another TTL and DSCP", rebuilt(tagged(udp(), sequence=3), ttl=3, tos=0xB8), "passed"),
        ("a first piece", first, "passed"),
        ("a last piece", last, "passed"),
        ("no tag", udp(), "untagged"),
        ("no tag over IPv6", udp(V6), "untagged"),
        ("a tag behind IPv6 options", bytes(V6 / IPv6ExtHdrDestOpt(nh=253) / good6[54:]), "untagged"),
        ("half a header", rebuilt(good[: HEADER + 8]), "malformed"),
        ("half a tag", rebuilt(good[: TAG + 10]), "malformed"),
        ("half a UDP header", resealed(rebuilt(good[: PAYLOAD + 7])), "malformed"),
        ("most of a TCP header", resealed(rebuilt(tcp[:-1]), 6, 502), "malformed"),
        ("less than 20 bytes, as TCP says", rebuilt(changed(tcp, PAYLOAD + 12, 0x40)[:-1]), "malformed"),
        ("TCP options that are missing", resealed(changed(tcp, PAYLOAD + 12, 0x60), 6, 502), "malformed"),
        ("half an ICMP header", resealed(rebuilt(ping[:-4]), 1, 8), "malformed"),
        ("version 2", resealed(changed(good, HEADER, 0x20)), "malformed"),
        ("flag 4", resealed(changed(good, HEADER, 0x14)), "malformed"),
        ("flag 8", resealed(changed(good, HEADER, 0x18)), "malformed"),
        ("REPLY on ICMP", resealed(changed(ping, HEADER, 0x11), 1, 8, REPLY), "malformed"),
        *((f"next protocol {n}", changed(good, HEADER + 2, n), "malformed") for n in (0, 43, 51, 60, 253)),
        ("IPv4 options", rebuilt(good, options=[IPOption_NOP()] * 4), "malformed"),
        ("an IP fragment", rebuilt(good, flags="MF"), "malformed"),
        ("a later IP fragment", rebuilt(good, frag=8), "malformed"),
        ("half a fragment header", rebuilt(changed(last, PAYLOAD + 2, 0, 8)[: PAYLOAD + 4]) + bytes(4), "malformed"),
        ("a reserved fragment byte", resealed(changed(first, PAYLOAD + 1, 1)), "malformed"),
        ("a reserved fragment bit", resealed(flipped(first, PAYLOAD + 3, 2)), "malformed"),
        ("a piece of a piece", changed(first, PAYLOAD, 44), "malformed"),
        ("a piece past 65,535", resealed(changed(last, PAYLOAD + 2, 0xFF, 0xF8)), "malformed"),
        ("a ragged piece", resealed(rebuilt(first[:-1])), "malformed"),
        ("a long IPv4 identification", resealed(changed(last, PAYLOAD + 4, 1)), "malformed"),
        ("a first piece with half a header", resealed(rebuilt(changed(first, PAYLOAD, 6)[:86]), 6), "malformed"),
        ("a broadcast MAC address", b"\xff" * 6 + good[6:], "malformed"),
        ("a group MAC address over IPv6", b"\x33\x33" + good6[2:], "malformed"),
        ("another epoch", tagged(udp(), epoch=6), "unknown_epoch"),
        ("a control epoch", tagged(udp(), epoch=133), "unknown_epoch"),
        ("another epoch and tag length", tagged(udp(), Parameters(macs=4), epoch=6), "unknown_epoch"),
        ("another tag length", tagged(udp(), Parameters(macs=4)), "malformed"),
        ("another port inside", resealed(flipped(good, PAYLOAD + 3)), "wrong_port"),
        ("another port in a first piece", resealed(flipped(first, PAYLOAD + 11)), "wrong_port"),
        ("REPLY by destination port", resealed(changed(good, HEADER, 0x11), flags=REPLY), "wrong_port"),
        ("ANY_PORT with a port", resealed(changed(any_port, HEADER + 5, 9), 17, 9, ANY_PORT), "wrong_port"),
        ("another ICMP type", resealed(changed(ping, PAYLOAD, 13), 1, 8), "wrong_port"),
        ("a changed payload", flipped(good, -1), "bad_tag"),
        ("a changed source port", flipped(good, PAYLOAD), "bad_tag"),
        ("a changed instance", flipped(good, HEADER + 7), "bad_tag"),
        ("a changed sequence number", flipped(good, HEADER + 8), "bad_tag"),
        ("a changed sender", rebuilt(good, src="192.0.2.9"), "bad_tag"),
        ("a changed IPv6 sender", flipped(good6, 37, 8), "bad_tag"),
        ("a moved piece", flipped(last, PAYLOAD + 3, 8), "bad_tag"),
        *((f"a changed tag byte {i}", flipped(good, TAG + i), "bad_tag") for i in (0, 1, 10, 19)),
    ]


def frame_cases():
    """Those too that a host's own stack would take or discard before the module saw them."""
    good, datagram = tagged(udp()), IP(src=A4, dst=B4) / UDP()
    framed = tagged_frame(good[:12] + b"\x88\x92cyclic")
    group = Ether(src=A_MAC, dst="01:00:5e:40:01:01") / IP(src=A4, dst="239.192.1.1")
    return [
        *ip_cases(),
        ("one VLAN tag", tagged(bytes(ETHER / Dot1Q(vlan=7) / datagram)), "passed"),
        ("two VLAN tags", tagged(bytes(ETHER / Dot1AD(vlan=9) / Dot1Q(vlan=7) / datagram)), "passed"),
        ("three VLAN tags", good[:12] + b"\x81\x00\x00\x07" * 3 + good[12:], "untagged"),
        ("a multicast address", tagged(udp(group)), "passed"),
        ("a bare Ethernet header", good[:14], "untagged"),
        ("less than the IP length", good[:-1], "malformed"),
        ("less than the IPv6 length", tagged(udp(V6))[:-1], "malformed"),
        ("an IP length within the header", changed(good, 16, 0, 19), "malformed"),
        ("IP version 7", changed(tagged(udp(V6)), 14, 0x70), "malformed"),
        ("IP version 5", changed(good, 14, 0x55), "malformed"),
        ("flags in Ethernet mode", changed(framed, 14, 0x11), "malformed"),
        ("a protocol in Ethernet mode", changed(framed, 16, 17), "malformed"),
        ("less than the content's length", framed[:-1], "malformed"),
        ("a changed receiver", rebuilt(good, dst="192.0.2.9"), "bad_tag"),
    ]


def mutations(count):
    """The frames above with a few of their first bytes changed, or cut short."""
    chance = random.Random(1)
    seeds = [frame for _, frame, _ in frame_cases()]
    seeds += [frame for _, frame, verdict in frame_cases() if verdict == "passed"] * 4
    for _ in range(count):
        frame = chance.choice(seeds)
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(min(len(frame), 110))
            frame = changed(frame, at, chance.choice([0, 6, 17, 44, 253, 255, frame[at] ^ 1 << chance.randrange(8)]))
        yield frame[: chance.randint(14, len(frame))] if chance.random() < 0.1 else frame
