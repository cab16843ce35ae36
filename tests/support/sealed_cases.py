"""Frames of the sealed suite that every implementation must judge alike, and the keys to judge them with."""

import collections
import functools
import random

from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.inet6 import ICMPv6EchoRequest
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ANY_PORT, ENCRYPTED, REPLY, Parameters
from support import (
    A4,
    A_MAC,
    B4,
    B6,
    B_MAC,
    BROADCAST,
    ETHER,
    SEALED,
    V4,
    V6,
    changed,
    epoch,
    flipped,
    flow,
    keys_of,
    pieces,
    tagged,
    tagged_frame,
    udp,
)
from support.cases import HEADER, TAG, rebuilt

FREE_BITS, MACS, PAYLOAD = TAG + 16, TAG + 18, TAG + 40  # where they start in a tagged IPv4 frame
GROUP = "239.192.1.1"
TO_GROUP = Ether(src=A_MAC, dst="01:00:5e:40:01:01") / IP(src=A4, dst=GROUP)
CYCLIC = bytes(ETHER)[:12] + b"\x88\x92" + bytes(range(46))
# B is also in these networks.
NETWORKS = [(B4, 4), (B6, 64)]


def receiver(**more):
    """B's share of the epoch in which the cases are tagged."""
    return epoch(SEALED, **{"addresses": [B4, B6, B_MAC], "groups": {GROUP: [1, 4]}, "networks": NETWORKS} | more)


def resealed(frame, protocol=17, port=5683, flags=0, free_bits=(0, 0), macs_only=False, sender=A4):
    """With a right tag for the flow that it claims, or with what a thief of every router can make right."""
    keys = keys_of(SEALED, flow(sender, B4, protocol, port, flags), free_bits)
    return layer.seal(frame, SEALED, keys[: SEALED.macs] if macs_only else keys, macs_only=macs_only)


@functools.cache
def table():
    """(what it is, the frame, a forwarder's verdict, B's). No two that pass share a sequence number."""
    numbers = iter(range(1, 1000))

    def sealed(frame, flags=0, **more):
        return tagged(frame, SEALED, flags, sequence=next(numbers), **more)

    def framed(frame, flags=0, **more):
        return tagged_frame(frame, next(numbers), parameters=SEALED, flags=flags, **more)

    clear, secret, secret6 = sealed(udp()), sealed(udp(), ENCRYPTED), sealed(udp(V6), ENCRYPTED)
    secret_tcp = sealed(bytes(V4 / TCP(dport=502)), ENCRYPTED)
    first, last = pieces(udp(payload=bytes(800)), flags=ENCRYPTED, parameters=SEALED, sequence=2000)
    of_network, to_group = sealed(udp(), free_bits=(0, 8)), sealed(udp(TO_GROUP))
    any_port = sealed(udp(), ENCRYPTED | ANY_PORT)
    good = [
        ("udp", clear),
        ("udp over IPv6", sealed(udp(V6))),
        ("encrypted udp", secret),
        ("encrypted udp over IPv6", secret6),
        ("encrypted tcp", secret_tcp),
        ("an encrypted ping", sealed(bytes(V4 / ICMP()), ENCRYPTED)),
        ("an encrypted ping over IPv6", sealed(bytes(V6 / ICMPv6EchoRequest()), ENCRYPTED)),
        ("another protocol, encrypted and empty", sealed(bytes(ETHER / IP(src=A4, dst=B4, proto=132)), ENCRYPTED)),
        ("encrypted to any port", any_port),
        ("an encrypted first piece", first),
        ("an encrypted last piece", last),
        ("a trailer", sealed(udp(), ENCRYPTED) + b"trailer"),
        ("from a network", of_network),
        ("from half of all addresses", sealed(udp(), ENCRYPTED, free_bits=(0, 31))),
        ("to a network", sealed(udp(), free_bits=(4, 0))),
        ("between IPv6 networks", sealed(udp(V6), ENCRYPTED, free_bits=(64, 127))),
        ("to a group", to_group),
        ("encrypted to a group", sealed(udp(TO_GROUP), ENCRYPTED)),
        ("from a network to a group", sealed(udp(TO_GROUP), free_bits=(0, 8))),
        ("Ethernet mode", framed(CYCLIC)),
        ("encrypted Ethernet mode", framed(CYCLIC, ENCRYPTED)),
    ]
    stopped_by_all = [
        ("flag 8", resealed(changed(clear, HEADER, 0x18)), "malformed"),
        ("REPLY on encrypted ICMP", changed(sealed(bytes(V4 / ICMP()), ENCRYPTED), HEADER, 0x15), "malformed"),
        ("REPLY in Ethernet mode", changed(framed(CYCLIC, ENCRYPTED), 14, 0x15), "malformed"),
        ("padding", flipped(clear, PAYLOAD - 1), "malformed"),
        ("another tag length", tagged(udp(), Parameters(SEALED.suite, 4)), "malformed"),
        ("a whole address of the receiver's free", changed(clear, FREE_BITS, 32), "malformed"),
        ("a whole address of the sender's free", changed(clear, FREE_BITS + 1, 32), "malformed"),
        ("a whole IPv6 address free", changed(secret6, FREE_BITS + 21, 128), "malformed"),
        ("free bits in Ethernet mode", changed(framed(CYCLIC), FREE_BITS - 19, 1), "malformed"),
        ("free bits of a group", changed(to_group, FREE_BITS, 8), "malformed"),
        ("half a clear UDP header", resealed(rebuilt(clear[: PAYLOAD + 7])), "malformed"),
        ("a reserved byte of an encrypted piece", changed(first, PAYLOAD + 1, 1), "malformed"),
        ("another port in the clear", resealed(flipped(clear, PAYLOAD + 3)), "wrong_port"),
        ("a changed seal", flipped(clear, TAG + 15), "bad_tag"),
        ("a changed MAC", flipped(secret, MACS + 2), "bad_tag"),
        ("a changed sequence number", flipped(secret, HEADER + 15, 0x80), "bad_tag"),
        ("a changed length", rebuilt(secret[:-1]), "bad_tag"),
        ("a changed sender", rebuilt(clear, src="192.0.2.9"), "bad_tag"),
        ("another sender of the same network", rebuilt(of_network, src="192.0.2.9"), "bad_tag"),
        ("changed free bits", changed(of_network, FREE_BITS + 1, 9), "bad_tag"),
        ("a clear packet called encrypted", flipped(clear, HEADER, ENCRYPTED), "bad_tag"),
    ]
    stopped_by_the_receiver = [
        ("to a network that B is not", sealed(udp(), free_bits=(8, 0)), "no_key"),
        ("a changed payload", flipped(clear, -1), "bad_seal"),
        ("a changed ciphertext", flipped(secret, PAYLOAD), "bad_seal"),
        ("a changed ciphertext over IPv6", flipped(secret6, -1), "bad_seal"),
        ("a moved encrypted piece", flipped(last, PAYLOAD + 3, 8), "bad_seal"),
        ("a changed payload to a group", flipped(to_group, -1), "bad_seal"),
        ("a changed frame", flipped(framed(CYCLIC, ENCRYPTED), -1), "bad_seal"),
        ("new MACs over a new number", resealed(flipped(clear, HEADER + 8), macs_only=True), "bad_seal"),
        ("new MACs over the seal's first byte", resealed(flipped(clear, TAG), macs_only=True), "bad_seal"),
        ("new MACs over the seal's last byte", resealed(flipped(clear, TAG + 15), macs_only=True), "bad_seal"),
        ("half an encrypted UDP header", resealed(rebuilt(secret[: PAYLOAD + 7]), flags=ENCRYPTED), "malformed"),
        ("missing TCP options", resealed(flipped(secret_tcp, PAYLOAD + 12, 0x30), 6, 502, ENCRYPTED), "malformed"),
        ("another port inside", resealed(flipped(secret, PAYLOAD + 3), flags=ENCRYPTED), "wrong_port"),
        ("another port in a first piece", resealed(flipped(first, PAYLOAD + 11), flags=ENCRYPTED), "wrong_port"),
        ("REPLY by destination port", resealed(flipped(secret, HEADER), flags=ENCRYPTED | REPLY), "wrong_port"),
        ("ANY_PORT with a port", resealed(changed(any_port, HEADER + 5, 9), 17, 9, ENCRYPTED | ANY_PORT), "wrong_port"),
    ]
    return [
        *((name, frame, "passed", "passed") for name, frame in good),
        *((name, frame, verdict, verdict) for name, frame, verdict in stopped_by_all),
        *((name, frame, "passed", verdict) for name, frame, verdict in stopped_by_the_receiver),
    ]


def mutations(count, start=0):
    """Frames of the table with a few bytes changed, from `start` on, or cut short."""
    chance = random.Random(4)
    seeds = [frame for _, frame, _, verdict in table() for _ in range(3 if verdict == "passed" else 1)]
    for _ in range(count):
        frame = chance.choice(seeds)
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(start, min(len(frame), 130))
            frame = changed(frame, at, chance.choice([0, 4, 17, 44, 253, frame[at] ^ 1 << chance.randrange(8)]))
        yield frame[: chance.randint(14, len(frame))] if not start and chance.random() < 0.1 else frame


def forwarders_verdict(frame, held):
    """Python's, for a forwarder with these root keys."""
    share = epoch(SEALED, held=held)
    return layer.verify(frame, {share.number: (SEALED, share.root_keys)}, broadcasts=[BROADCAST]) or "passed"


@functools.cache
def judged_by_a_forwarder(count, held):
    return [(frame, forwarders_verdict(frame, held)) for frame in mutations(count)]


@functools.cache
def judged_by_the_receiver(count):
    """Python's verdicts, each with its frames. Their IP headers are sound, so any stack hands them on."""
    found, shares = collections.defaultdict(list), [receiver()]

    def front(frame):
        return frame[: {0x08: 34, 0x86: 54}.get(frame[12], 14)]

    sound = {front(frame) for _, frame, _, _ in table()}
    for frame in mutations(count, start=14):
        if front(frame) in sound:
            found[layer.receive(frame, shares, broadcasts=[BROADCAST]) or "passed"].append(frame)
    return dict(found)


@functools.cache
def every_length(flags):
    """(originals, tagged) over IPv4, over IPv6 and to a group, each numbered from 1.

    IPv4 has every size that fits 1,500 bytes, and then jumbo frames. The others have every size up to a few blocks,
    and those around the end of BLAKE3's chunks.
    """
    chance = random.Random(flags)
    edges = [*range(200), *range(930, 1050), *range(1970, 2060, 3), 3030, 4060, 8190, 8896]
    found = []
    for network, sizes in ((V4, [*range(1417), *edges[320:]]), (V6, edges), (TO_GROUP, edges)):
        originals = [udp(network, chance.randbytes(size)) for size in sizes]
        found.append((originals, [tagged(one, SEALED, flags, sequence=i) for i, one in enumerate(originals, 1)]))
    return found
