"""Frames, and the keys to judge them."""

import hashlib

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from bench.probes import Workload
from hopper import bundle, layer
from hopper.protocol import Parameters, flow_keys
from hopper.suites import SUITES

AES, SPECK = "aes-sha256", "speck-blake3"
SIZES = (78, 128, 256, 512, 1024, 1514)
ROOTS = [hashlib.sha256(bytes([index])).digest()[:16] for index in range(10)]
ROUTER_MAC, RECEIVER = "02:00:00:00:00:01", "10.2.0.2"


def workload(suite: str, macs: int, size: int, ipv6: bool = False) -> Workload:
    """A tagged UDP frame of `size` bytes with the default tag, of which `macs` MACs are checked."""
    parameters = Parameters(suite)
    network = IPv6(src="fd00:1::2", dst="fd00:2::2") if ipv6 else IP(src="10.1.0.2", dst=RECEIVER)
    headers = Ether(src="02:00:00:00:00:02", dst=ROUTER_MAC) / network / UDP(sport=40000, dport=5683)
    plain = headers / bytes(size - 36 - len(headers))
    frame = layer.tag(plain, parameters, flow_keys(suite, ROOTS, layer.flow_of(plain)), epoch=1)
    return Workload(frame, b"".join(ROOTS), macs, bytes([SUITES[suite].number, 10, 2, 20]))


def router_bundle(suite: str, macs: int) -> bytes:
    epoch = bundle.BundleEpoch(1, Parameters(suite), True, dict(enumerate(ROOTS[:macs])))
    return bundle.encode(bundle.Bundle("bench", bytes(16), "router", 1, 1500, {}, [epoch]))
