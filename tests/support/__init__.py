"""Known keys, and frames and bundles made from them."""

import functools
import ipaddress
import json
import os
import random
import re
import struct
import zlib
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper import bundle, layer
from hopper.bundle.layout import Type
from hopper.protocol import HEADER_SIZE, NO_FREE_BITS, Flow, Parameters, cut, flow_keys, receiver_keys
from hopper.util import prefixes
from lab import ROOT, bpf

VECTORS = json.loads(Path(ROOT, "tests/vectors.json").read_text())
ROOTS = [bytes.fromhex(key) for key in VECTORS["root_keys"]] + [random.Random(i).randbytes(16) for i in range(22)]
SEALED_VECTORS = json.loads(Path(ROOT, "tests/vectors-sealed.json").read_text())
SEALED_ROOTS = [bytes.fromhex(key) for key in SEALED_VECTORS["root_keys"]]
# The listed broadcast address of those vectors.
BROADCAST = bytes([192, 0, 2, 255])
SERIES = os.environ.get("HOPPER_KERNELS", "6.1 6.12").split()
# For what only the module does, or what needs devices that this kernel may lack.
in_guests = pytest.mark.parametrize("hosting", SERIES, indirect=True)
# For what userspace does, whatever the kernel.
in_one_guest = pytest.mark.parametrize("hosting", [SERIES[-1], "bpf"], indirect=True)
# What a power cut leaves: the files as they were, and nothing in the kernel.
CRASH = "cp -a /var/lib/hopper /var/lib/kept; hopperctl unload; rm -r /var/lib/hopper; mv /var/lib/kept /var/lib/hopper"
EPOCH = 5
SUITES = ["aes-sha256", "speck-blake3"]
ALL_SUITES = [*SUITES, "siphash-chacha20"]
NEW_RECORDS = [Type.REPLAY_LIMIT, Type.PROTECTED, Type.ROUTING, Type.ISOLATE, Type.UNMANAGED, Type.SHARED]
DEFAULT = Parameters()
SEALED = Parameters("siphash-chacha20")
VERDICTS = re.findall(r"X\([A-Z_]+, (\w+)\)", Path(ROOT, "common/protocol.h").read_text())

# The two ends of every frame in the vectors.
A_MAC, B_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
A4, B4, A6, B6 = "192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"
ETHER = Ether(src=A_MAC, dst=B_MAC)
V4, V6 = ETHER / IP(src=A4, dst=B4), ETHER / IPv6(src=A6, dst=B6)


def packed(address):
    if "/" in address:
        return prefixes.pack(ipaddress.ip_network(address))
    is_mac = re.fullmatch(r"(\w\w:){5}\w\w", address)
    return bytes.fromhex(address.replace(":", "")) if is_mac else ipaddress.ip_address(address).packed


def prefix(address, free_bits):
    return prefixes.join(cut(packed(address), free_bits), free_bits)


def with_free_bits(one, free_bits):
    receiver, sender = map(prefixes.join, one[:2], free_bits)
    return one._replace(receiver=receiver, sender=sender)


def flow(sender, receiver, protocol, port, flags=0):
    return Flow(packed(receiver), packed(sender), protocol, port, flags)


def udp(network=V4, payload=b"reading", sport=40000, dport=5683):
    return bytes(network / UDP(sport=sport, dport=dport) / payload)


def keys_of(parameters, of_flow, free_bits=NO_FREE_BITS, roots=ROOTS):
    return _keys_of(parameters, of_flow, tuple(free_bits), tuple(roots[: parameters.keys]))


@functools.cache
def _keys_of(parameters, of_flow, free_bits, roots):
    return flow_keys(parameters.suite, roots, of_flow, free_bits=free_bits)


def tagged(frame, parameters=DEFAULT, flags=0, epoch=EPOCH, free_bits=NO_FREE_BITS, roots=ROOTS, **header):
    keys = keys_of(parameters, layer.flow_of(frame, flags), free_bits, roots)
    return layer.tag(frame, parameters, keys, epoch=epoch, flags=flags, free_bits=free_bits, **header)


def tagged_frame(frame, sequence=1, port=None, parameters=DEFAULT, flags=0, epoch=EPOCH, roots=ROOTS, instance=1):
    """In Ethernet mode. `port` is the one to claim in place of the true one."""
    claimed = layer.ethernet_flow_of(frame, flags)
    keys = keys_of(parameters, claimed if port is None else claimed._replace(port=port), roots=roots)
    made = layer.tag_ethernet(frame, parameters, keys, epoch=epoch, flags=flags, instance=instance, sequence=sequence)
    if port is None:
        return made
    return layer.seal(changed(made, made.index(b"\x88\xb5", 12) + 6, *port.to_bytes(2)), parameters, keys)


def pieces(
    frame,
    mtu=600,
    identification=7,
    flags=0,
    parameters=DEFAULT,
    epoch=EPOCH,
    free_bits=NO_FREE_BITS,
    roots=ROOTS,
    **header,
):
    keys = keys_of(parameters, layer.flow_of(frame, flags), free_bits, roots)
    header |= {"mtu": mtu, "identification": identification, "epoch": epoch, "flags": flags, "free_bits": free_bits}
    return layer.tag_fragments(frame, parameters, keys, **header)


def changed(frame, at, *values):
    return frame[:at] + bytes(values) + frame[at + len(values) :]


def flipped(frame, at, bit=1):
    at %= len(frame)
    return changed(frame, at, frame[at] ^ bit)


def vector_cases(ethernet=False, vectors=VECTORS):
    """(name, parameters, original, tagged) for each known answer."""
    for case in vectors["frames"]:
        if ethernet or not case["name"].startswith("ethernet"):
            parameters = Parameters(case["suite"], case["macs"], case["mac_bytes"])
            yield case["name"], parameters, bytes.fromhex(case["original"]), bytes.fromhex(case["tagged"])


def sealed_vector_cases(ethernet=True):
    """The same for the sealed suite, under SEALED_ROOTS and with BROADCAST listed."""
    return vector_cases(ethernet, SEALED_VECTORS)


@functools.cache
def every_length(suite, flags=0):
    """(original, tagged) for a random datagram of each size that fits the MTU, in each family."""
    chance, parameters = random.Random(suite), Parameters(suite)
    frames = [
        udp(network, chance.randbytes(size), sport=chance.randrange(1024, 65536))
        for network, header in ((V4, 20), (V6, 40))
        for size in range(1500 - header - HEADER_SIZE - parameters.tag_length - 8 + 1)
    ]
    return [(frame, tagged(frame, parameters, flags, sequence=i + 1)) for i, frame in enumerate(frames)]


def epoch(
    parameters=DEFAULT,
    number=EPOCH,
    *,
    send=True,
    held=(),
    addresses=(),
    flows=(),
    revoked=(),
    groups=None,
    networks=(),
    revoked_networks=(),
    roots=ROOTS,
):
    """`groups` maps an address to the MACs that the node checks for it. `networks` are (address, free bits), and
    `revoked_networks` (flow with cut addresses, (the receiver's free bits, the sender's)).
    """

    def keys(address, free_bits=0):
        return receiver_keys(parameters.suite, roots[: parameters.keys], packed(address), free_bits=free_bits)

    def flow_keys_of(one):
        (receiver, sender), free_bits = zip(prefixes.split(one.receiver), prefixes.split(one.sender), strict=True)
        return keys_of(parameters, one._replace(receiver=receiver, sender=sender), free_bits, roots)

    of_seal = range(parameters.macs, parameters.keys)
    return bundle.BundleEpoch(
        number,
        parameters,
        send,
        {index: roots[index] for index in held},
        {packed(at): keys(at) for at in addresses} | {prefix(at, bits): keys(at, bits) for at, bits in networks},
        {one: flow_keys_of(one) for one in flows},
        [*revoked, *(with_free_bits(*one) for one in revoked_networks)],
        groups={packed(at): {i: keys(at)[i] for i in (*indices, *of_seal)} for at, indices in (groups or {}).items()},
    )


def encode(*epochs, node="node", serial=1, legacy=None, mtu=1500, domain="plant", domain_id=bytes(16), **settings):
    return bundle.encode(bundle.Bundle(domain, domain_id, node, serial, mtu, legacy or {}, list(epochs), **settings))


def lease_record(instance, start):
    record = struct.pack(">4sHxxHQ", b"HOPL", 1, instance, start)
    return record + struct.pack(">I", zlib.crc32(record))


def store_lease(node, instance, start, name="node"):
    node.write(lease_path(name), lease_record(instance, start))


def lease_path(name="node"):
    return f"/var/lib/hopper/{0:016x}-{zlib.crc32(name.encode()):08x}.lease"


class Router:
    """The XDP object on an interface that carries nothing, fed through BPF_PROG_TEST_RUN."""

    def __init__(self, machine):
        self.node = machine.node("router")
        self.node.ip("link add name plain type veth peer name frags")
        self.node.attach("plain")
        self.node.attach("frags", section="xdp.frags")

    def load(self, *epochs, **settings):
        self.node.load(encode(*epochs, **settings), "--force")

    def judge(self, frames, interface="plain"):
        """The name of the one counter that each frame moves, such as "bad_tag" or "spared bad_tag"."""
        names = []
        for passed, (counter,) in self.node.machine.call(bpf.judge, self.node.key, interface, list(frames)):
            spared, verdict = divmod(counter, bpf.SPARED)
            assert passed == (spared or VERDICTS[verdict] in ("passed", "legacy"))
            names.append("spared " * spared + VERDICTS[verdict])
        return names
