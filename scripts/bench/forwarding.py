"""Real frames through a router: sender ── veth ── XDP, IP forwarding ── veth ── receiver."""

import statistics
from typing import Any

from bench import probes
from bench.verifier import Rig
from bench.workloads import AES, MTU, RECEIVER, ROUTER_MAC, SPECK, SUITES, router_bundle, workload
from lab.machine import Node

BURST, SINGLES = 5_000, 5_000
PERCENTILES = {"median": 500, "p99": 990, "p99.9": 999}


class _Path:
    def __init__(self, rig: Rig, what: str, suite: str) -> None:
        self.name, self.suite, self._machine = what, suite, rig.machine
        sender, router, self._receiver = (rig.machine.node(name) for name in ("sender", "router", "receiver"))
        for node in (sender, router, self._receiver):
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        router.connect("in", sender, "eth0", f"address {ROUTER_MAC} mtu {MTU}", f"mtu {MTU}")
        router.connect("out", self._receiver, "eth0", f"mtu {MTU}", f"mtu {MTU}")
        router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        router.ip(
            "address add 10.1.0.1/8 dev in",
            "address add 10.2.0.1/24 dev out",
            f"neighbour add {RECEIVER} lladdr 02:00:00:00:00:09 dev out",
            f"link set dev in xdpdrv obj {rig.object_of(what)} sec xdp",
        )
        if what != "empty":
            router.load(router_bundle(suite, 2))
        self._sender = sender.tap("eth0", 0)

    def burst(self, size: int) -> float:
        before = _received(self._receiver)
        time = self._machine.call(probes.time_burst, self._sender.handle, workload(self.suite, 2, size).frame, BURST)
        if _received(self._receiver) - before != BURST:
            raise RuntimeError(f"{self.name} lost packets")
        return time

    def singles(self, size: int) -> list[float]:
        tap, frame = self._receiver.tap("eth0"), workload(self.suite, 2, size).frame
        times = self._machine.call(probes.time_each, self._sender.handle, tap.handle, frame, SINGLES)
        tap.close()
        return times


def _received(node: Node) -> int:
    (line,) = (line for line in node.read("/proc/self/net/dev").decode().splitlines() if "eth0:" in line)
    return int(line.split(":")[1].split()[1])


def measure(rig: Rig, rounds: int) -> list[dict[str, Any]]:
    paths = [_Path(rig, "empty", AES), *(_Path(rig, "portable", suite) for suite in SUITES)]
    if rig.module_loaded:
        paths += [_Path(rig, "tuned", suite) for suite in (AES, SPECK)]
    runs = [(path, size) for size in (78, 256, 512, 1024, 1514) for path in paths]
    bursts: dict[tuple[_Path, int], list[float]] = {run: [] for run in runs}
    singles: dict[tuple[_Path, int], list[float]] = {run: [] for run in runs}
    for _ in range(rounds):
        for path, size in runs:
            bursts[path, size].append(path.burst(size))
            singles[path, size] += path.singles(size)

    quantiles = {run: statistics.quantiles(times, n=1000) for run, times in singles.items()}
    return [
        {
            "what": path.name,
            "suite": path.suite,
            "size": size,
            "packets_per_second": round(1e9 / min(bursts[path, size])),
            "latency_ns": {name: round(quantiles[path, size][at - 1]) for name, at in PERCENTILES.items()},
            "added_latency_ns": {
                name: round(quantiles[path, size][at - 1] - quantiles[paths[0], size][at - 1])
                for name, at in PERCENTILES.items()
            },
        }
        for path, size in runs
    ]
