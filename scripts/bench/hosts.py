"""Instructions for one UDP send and receive between two namespaces, under each kind of protection.

With these QEMU options and one busy CPU, the guest's clock advances one nanosecond for each instruction.
"""

import base64
import ipaddress
from collections.abc import Callable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from bench import probes
from bench.workloads import AES, ROOTS, SEALED, SPECK
from hopper import bundle
from hopper.protocol import ENCRYPTED, Flow, Parameters, flow_keys, receiver_keys
from lab import boot
from lab.machine import Machine, Node

PAYLOADS = (64, 1200)
PORT, REPEAT = 5683, 200
# With every feature, the kernel picks the routines that it would on a real processor.
COUNT_INSTRUCTIONS = ("-cpu", "max", "-icount", "shift=0,sleep=off")
_KEY = "11" * 16

# Sets up end 1 or 2 of the link, and returns the network that the traffic then uses.
SetUp = Callable[[Node, int], str]


def _plain(node: Node, end: int) -> str:
    return "10.0.0"


def _macsec(node: Node, end: int) -> str:
    peer = f"port 1 address 02:00:00:00:00:0{3 - end}"
    node.ip(
        "link add link eth0 name secure up type macsec encrypt on",
        f"macsec add secure tx sa 0 pn 1 on key 01 {_KEY}",
        f"macsec add secure rx {peer}",
        f"macsec add secure rx {peer} sa 0 pn 1 on key 01 {_KEY}",
        f"address add 10.0.1.{end}/24 dev secure",
    )
    return "10.0.1"


def _ipsec(protocol: str, algorithm: str) -> SetUp:
    def set_up(node: Node, end: int) -> str:
        ends = "src 10.0.0.1 dst 10.0.0.2"
        node.ip(
            f"xfrm state add {ends} proto {protocol} spi 1 mode transport replay-window 32 {algorithm}",
            f"xfrm policy add {ends} dir {'out' if end == 1 else 'in'} tmpl proto {protocol} mode transport",
        )
        return "10.0.0"

    return set_up


def _wireguard(node: Node, end: int) -> str:
    ours, theirs = (X25519PrivateKey.from_private_bytes(bytes([number]) * 32) for number in (end, 3 - end))
    node.write("/var/lib/key", base64.b64encode(ours.private_bytes_raw()))
    peer = base64.b64encode(theirs.public_key().public_bytes_raw()).decode()
    node.ip("link add name secure up type wireguard", f"address add 10.0.1.{end}/24 dev secure")
    node.run(
        "wg set secure listen-port 51820 private-key /var/lib/key"
        f" peer {peer} allowed-ips 10.0.1.0/24 endpoint 10.0.0.{3 - end}:51820"
    )
    return "10.0.1"


def _hopper(suite: str, aesni: bool = True, flags: int = 0) -> SetUp:
    def set_up(node: Node, end: int) -> str:
        sender, receiver = (ipaddress.ip_address(f"10.0.0.{number}").packed for number in (1, 2))
        ours, flow = sender if end == 1 else receiver, Flow(receiver, sender, 17, PORT, flags)
        epoch = bundle.BundleEpoch(1, Parameters(suite), True)
        roots = ROOTS[: epoch.parameters.keys]
        epoch.receivers = {ours: receiver_keys(suite, roots, ours)}
        epoch.flows = {flow: flow_keys(suite, roots, flow)} if end == 1 else {}
        node.load(bundle.encode(bundle.Bundle("bench", bytes(16), "host", 1, 1500, {"arp": 100}, [epoch])))
        node.write("/sys/module/hopper/parameters/aesni", b"1" if aesni else b"0")
        return "10.0.0"

    return set_up


PEERS: dict[str, SetUp] = {
    "plain UDP": _plain,
    "MACsec": _macsec,
    "ESP-GCM": _ipsec("esp", f"aead rfc4106(gcm(aes)) 0x{_KEY}22222222 128"),
    "AH-SHA256": _ipsec("ah", f"auth-trunc hmac(sha256) 0x{_KEY * 2} 128"),
    "WireGuard": _wireguard,
    f"HOPPER {SEALED}": _hopper(SEALED),
    f"HOPPER {SEALED}, encrypted": _hopper(SEALED, flags=ENCRYPTED),
    f"HOPPER {AES}": _hopper(AES),
    f"HOPPER {AES}, crypto API only": _hopper(AES, aesni=False),
    f"HOPPER {SPECK}": _hopper(SPECK),
}


def count(machine: Machine, set_up: SetUp) -> dict[int, int]:
    ends = machine.node("sender"), machine.node("receiver")
    for node in ends:
        node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
    ends[0].connect("eth0", ends[1], "eth0", "address 02:00:00:00:00:01", "address 02:00:00:00:00:02")
    for end, node in enumerate(ends, 1):
        node.ip(f"address add 10.0.0.{end}/24 dev eth0")
        network = set_up(node, end)
    sender, receiver = ends[0].socket(f"{network}.1"), ends[1].socket(f"{network}.2", port=PORT)
    sender.connect((f"{network}.2", PORT))

    def sample(size: int) -> float:
        return machine.call(probes.time_one_by_one, sender.handle, receiver.handle, bytes(size), REPEAT)

    return {size: round(min(sample(size) for _ in range(6))) for size in PAYLOADS}


def measure() -> list[dict[str, Any]]:
    results: list[dict[str, Any]] = []
    with boot.guest("6.12", qemu=COUNT_INSTRUCTIONS) as machine:
        # This also loads the kernel's SIMD SHA-256 and AES-NI, for every peer alike.
        machine.root.run("modprobe hopper")
        for name, set_up in PEERS.items():
            with machine.scope():
                counts = count(machine, set_up)
            results += [{"what": name, "payload": size, "instructions": one} for size, one in counts.items()]
    return results
