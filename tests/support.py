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

from hopper import bundle, layer, suites
from hopper.protocol import Flow, Parameters, flow_keys, receiver_key
from lab import ROOT, bpf

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())
ROOTS = [bytes.fromhex(key) for key in VECTORS["root_keys"]] + [random.Random(i).randbytes(16) for i in range(22)]
SERIES = os.environ.get("HOPPER_KERNELS", "6.1 6.12").split()
# For what only the module does, or what needs devices that this kernel may lack.
in_guests = pytest.mark.parametrize("hosting", SERIES, indirect=True)
# For what userspace does, whatever the kernel.
in_one_guest = pytest.mark.parametrize("hosting", [SERIES[-1], "bpf"], indirect=True)
# What a power cut leaves: the files as they were, and nothing in the kernel.
CRASH = "cp -a /var/lib/hopper /var/lib/kept; hopperctl unload; rm -r /var/lib/hopper; mv /var/lib/kept /var/lib/hopper"
EPOCH = 5
SUITES = ["aes-sha256", "speck-blake3"]
DEFAULT = Parameters()
VERDICTS = re.findall(r"X\([A-Z_]+, (\w+)\)", Path(ROOT, "common/protocol.h").read_text())

# The two ends of every frame in the vectors.
A_MAC, B_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
A4, B4, A6, B6 = "192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"
ETHER = Ether(src=A_MAC, dst=B_MAC)
V4, V6 = ETHER / IP(src=A4, dst=B4), ETHER / IPv6(src=A6, dst=B6)


def packed(address):
    is_mac = re.fullmatch(r"(\w\w:){5}\w\w", address)
    return bytes.fromhex(address.replace(":", "")) if is_mac else ipaddress.ip_address(address).packed


def flow(sender, receiver, protocol, port, flags=0):
    return Flow(packed(receiver), packed(sender), protocol, port, flags)


def udp(network=V4, payload=b"reading", sport=40000, dport=5683):
    return bytes(network / UDP(sport=sport, dport=dport) / payload)


@functools.cache
def keys_of(parameters, of_flow):
    return flow_keys(parameters.suite, ROOTS[: parameters.macs], of_flow)


def tagged(frame, parameters=DEFAULT, flags=0, epoch=EPOCH, **header):
    keys = keys_of(parameters, layer.flow_of(frame, flags))
    return layer.tag(frame, parameters, keys, epoch=epoch, flags=flags, **header)


def tagged_frame(frame, sequence=1, port=None):
    """In Ethernet mode. `port` is the one to claim in place of the true one."""
    at = 12
    while frame[at : at + 2] in (b"\x81\x00", b"\x88\xa8"):
        at += 4
    kind, content = int.from_bytes(frame[at : at + 2]), frame[at + 2 :]
    if kind < 0x600:
        kind, content = 0, content[:kind]
    port = kind if port is None else port
    header = struct.pack(">BBBBHHQ", 0x10, EPOCH, 0, DEFAULT.tag_length, port, 1, sequence)
    payload, keys = len(content).to_bytes(2) + content, keys_of(DEFAULT, Flow(frame[:6], frame[6:12], 0, port, 0))
    tag = suites.SUITES[DEFAULT.suite].macs(keys, DEFAULT.mac_bytes, header + payload)
    return frame[:at] + b"\x88\xb5" + header + tag + payload


def pieces(frame, mtu=600, identification=7, flags=0, **header):
    keys = keys_of(DEFAULT, layer.flow_of(frame, flags))
    return layer.tag_fragments(
        frame, DEFAULT, keys, mtu=mtu, identification=identification, epoch=EPOCH, flags=flags, **header
    )


def changed(frame, at, *values):
    return frame[:at] + bytes(values) + frame[at + len(values) :]


def flipped(frame, at, bit=1):
    at %= len(frame)
    return changed(frame, at, frame[at] ^ bit)


def vector_cases(ethernet=False):
    """(name, parameters, original, tagged) for each known answer."""
    for case in VECTORS["frames"]:
        if ethernet or not case["name"].startswith("ethernet"):
            parameters = Parameters(case["suite"], case["macs"], case["mac_bytes"])
            yield case["name"], parameters, bytes.fromhex(case["original"]), bytes.fromhex(case["tagged"])


@functools.cache
def every_length(suite):
    """(original, tagged) for a random datagram of each size that fits the MTU, in each family."""
    chance, parameters = random.Random(suite), Parameters(suite)
    frames = [
        udp(network, chance.randbytes(size), sport=chance.randrange(1024, 65536))
        for network, header in ((V4, 20), (V6, 40))
        for size in range(1500 - header - 36 - 8 + 1)
    ]
    return [(frame, tagged(frame, parameters, sequence=i + 1)) for i, frame in enumerate(frames)]


def epoch(parameters=DEFAULT, number=EPOCH, *, send=True, held=(), addresses=(), flows=(), revoked=(), groups=None):
    """`groups` maps an address to the MACs that the node checks for it."""
    roots = ROOTS[: parameters.macs]
    return bundle.BundleEpoch(
        number,
        parameters,
        send,
        {index: roots[index] for index in held},
        {packed(at): [receiver_key(parameters.suite, root, packed(at)) for root in roots] for at in addresses},
        {one: keys_of(parameters, one) for one in flows},
        list(revoked),
        groups={
            packed(at): {index: receiver_key(parameters.suite, roots[index], packed(at)) for index in indices}
            for at, indices in (groups or {}).items()
        },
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
