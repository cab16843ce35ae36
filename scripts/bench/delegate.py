"""Delegates: the time that their programs take beside the verifier, with ten MACs, and iperf3 through two."""

import json
import math
from typing import Any, NamedTuple

from bench import probes
from bench.verifier import Rig
from bench.workloads import MTU, RECEIVER, ROOTS, SEALED, SENDER, SUITES, plain_frame, router_bundle
from hopper import bundle, layer
from hopper.protocol import ENCRYPTED, REPLY, TCP, Flow, Parameters, flow_keys, receiver_keys
from lab import bpf, hooks
from lab.machine import Node

BURST = 500
IPERF_PORT = 5201
# What is timed: the node and the programs.
PARTS = {
    "tagging": ("near", ("hopper_enter", "hopper_divert", "hopper_tag")),
    "checking": ("far", ("hopper_check", "hopper_guard")),
    "verifier": ("switch", ("hopper_xdp",)),
}


class Kind(NamedTuple):
    suite: str
    encrypted: bool = False


KINDS = [*map(Kind, SUITES), Kind(SEALED, True)]


def _bridges(rig: Rig, names: tuple[str, ...], mtu: int) -> dict[str, Node]:
    nodes = {name: rig.machine.node(name) for name in names}
    for node in nodes.values():
        node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        node.ip("link add name bridge up type bridge mcast_snooping 0")
    line = list(nodes.values())
    for west, east in zip(line, line[1:], strict=False):
        west.connect("east", east, "west", f"master bridge mtu {mtu}", f"mtu {mtu}")
        east.ip("link set dev west master bridge")
    return nodes


def _make_delegates(nodes: dict[str, Node], kind: Kind, mtu: int) -> None:
    parameters, form = Parameters(kind.suite), ENCRYPTED * kind.encrypted
    roots, datagrams = ROOTS[: parameters.keys], layer.flow_of(plain_frame(78), form)
    west, east = datagrams.sender, datagrams.receiver
    for name, device, flows, inside, outside in (
        ("near", west, [datagrams, Flow(east, west, TCP, IPERF_PORT, form)], "west", "east"),
        ("far", east, [Flow(west, east, TCP, IPERF_PORT, form | REPLY)], "east", "west"),
    ):
        share = bundle.BundleEpoch(1, parameters, True, receivers={device: receiver_keys(kind.suite, roots, device)})
        share.flows = {flow: flow_keys(kind.suite, roots, flow) for flow in flows}
        cell = bundle.Bundle("bench", bytes(16), name, 1, mtu, {"arp": 100}, [share], [])
        cell.devices, cell.inside, cell.outside = [bundle.Device(device)], [inside], outside
        nodes[name].load(bundle.encode(cell))


class Line:
    """source ── near ── switch ── far ── sink"""

    def __init__(self, rig: Rig, kind: Kind, loader: str = "hopperctl") -> None:
        self.kind, self._machine = kind, rig.machine
        self.nodes = _bridges(rig, ("source", "near", "switch", "far", "sink"), MTU)
        self.nodes["near"].loader = self.nodes["far"].loader = loader
        _make_delegates(self.nodes, kind, MTU)
        self.nodes["switch"].load(router_bundle(kind.suite, 10))
        self.nodes["switch"].attach("west")
        self._wire = self.nodes["source"].tap("east", 0)
        self._programs = {
            part: [self._machine.call(hooks.program_named, self.nodes[name].key, one) for one in programs]
            for part, (name, programs) in PARTS.items()
        }

    def _clocks(self) -> dict[str, list[tuple[int, int]]]:
        return {part: self._machine.call(bpf.run_times, programs) for part, programs in self._programs.items()}

    def burst(self, size: int) -> dict[str, float]:
        before = self._clocks()
        self._machine.call(probes.time_counted_burst, self._wire.handle, plain_frame(size), BURST)
        times = {}
        for part, after in self._clocks().items():
            spent = [(new[0] - old[0], new[1] - old[1]) for old, new in zip(before[part], after, strict=True)]
            if any(runs < BURST for _, runs in spent):
                raise RuntimeError(f"a frame was lost before the {part}")
            times[part] = round(sum(time for time, _ in spent) / BURST, 1)
        return times


def measure(rig: Rig, rounds: int) -> list[dict[str, Any]]:
    lines = [Line(rig, kind) for kind in KINDS]
    best = {(line, size): dict.fromkeys(PARTS, math.inf) for line in lines for size in (78, 1514)}
    for _ in range(rounds):
        for (line, size), times in best.items():
            times |= {part: min(time, times[part]) for part, time in line.burst(size).items()}
    if any(line.nodes["far"].drops() for line in lines):
        raise RuntimeError("a delegate dropped frames")
    what = "tuned" if rig.module_loaded else "portable"
    return [{"what": what, **line.kind._asdict(), "size": size, **times} for (line, size), times in best.items()]


def measure_streams(rig: Rig, rounds: int) -> list[dict[str, Any]]:
    """One TCP stream: source ── near ── far ── sink. The row with no suite has plain bridges."""
    lines = {kind: _bridges(rig, ("source", "near", "far", "sink"), 1500) for kind in (Kind(""), *KINDS)}
    for kind, nodes in lines.items():
        nodes["source"].ip(f"address add {SENDER}/8 dev bridge")
        nodes["sink"].ip(f"address add {RECEIVER}/8 dev bridge")
        nodes["sink"].start("iperf3 --server --forceflush", ready="listening")
        if kind.suite:
            _make_delegates(nodes, kind, 1500)
    best = dict.fromkeys(lines, 0.0)
    for _ in range(max(1, rounds // 8)):
        for kind, nodes in lines.items():
            report = json.loads(nodes["source"].run(f"iperf3 --client {RECEIVER} --time 1 --json"))
            best[kind] = max(best[kind], report["end"]["sum_received"]["bits_per_second"])
    return [{**kind._asdict(), "megabits_per_second": round(rate / 1e6)} for kind, rate in best.items()]
