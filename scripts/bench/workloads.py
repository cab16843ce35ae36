"""Frames, and the keys to judge them."""

import functools
import hashlib

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from bench.probes import Workload
from hopper import bundle, layer
from hopper.protocol import HEADER_SIZE, Parameters, flow_keys
from hopper.suites import SUITES as SUITE_TABLE

SEALED, AES, SPECK = SUITES = ("siphash-chacha20", "aes-sha256", "speck-blake3")
# Of a frame with the paper's default tag. With the same payload, a sealed frame is 20 bytes longer.
SIZES = (78, 128, 256, 512, 1024, 1514)
MTU = 1520
ROOTS = [hashlib.sha256(bytes([index])).digest()[:16] for index in range(12)]
ROUTER_MAC, SENDER, RECEIVER = "02:00:00:00:00:01", "10.1.0.2", "10.2.0.2"


def frame_size(suite: str, size: int) -> int:
    """The real size of the frame that has the payload of one of SIZES."""
    return size + Parameters(suite).tag_length - Parameters(AES).tag_length


def plain_frame(size: int, ipv6: bool = False) -> bytes:
    network = IPv6(src="fd00:1::2", dst="fd00:2::2") if ipv6 else IP(src=SENDER, dst=RECEIVER)
    headers = Ether(src="02:00:00:00:00:02", dst=ROUTER_MAC) / network / UDP(sport=40000, dport=5683)
    return bytes(headers / bytes(size - HEADER_SIZE - Parameters(AES).tag_length - len(headers)))


@functools.cache
def workload(suite: str, macs: int, size: int, ipv6: bool = False) -> Workload:
    """A UDP frame with the suite's default tag, of which `macs` MACs are checked."""
    parameters, plain = Parameters(suite), plain_frame(size, ipv6)
    keys = flow_keys(suite, ROOTS[: parameters.keys], layer.flow_of(plain))
    fields = SUITE_TABLE[suite].number, parameters.macs, parameters.mac_bytes, parameters.tag_length
    return Workload(layer.tag(plain, parameters, keys, epoch=1), b"".join(ROOTS), macs, bytes(fields))


def router_bundle(suite: str, macs: int, limits_replays: bool = False, serial: int = 1) -> bytes:
    epoch = bundle.BundleEpoch(1, Parameters(suite), True, dict(enumerate(ROOTS[:macs])))
    return bundle.encode(
        bundle.Bundle("bench", bytes(16), "router", serial, MTU, {}, [epoch], limits_replays=limits_replays)
    )
