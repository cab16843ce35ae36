"""The time that a delegate's programs take, beside the verifier's with the same ten MACs, on the same real packets."""

import math
from typing import Any

from bench import probes
from bench.verifier import Rig
from bench.workloads import AES, ROOTS, SPECK, router_bundle, workload
from hopper import bundle, layer
from hopper.protocol import Parameters, flow_keys, receiver_keys
from lab import bpf
from lab.machine import Node

BURST = 500
# What is timed: the node and the programs.
PARTS = {
    "tagging": ("near", ("hopper_enter", "hopper_divert", "hopper_tag")),
    "checking": ("far", ("hopper_check", "hopper_guard")),
    "verifier": ("switch", ("hopper_xdp",)),
}


def _line(rig: Rig, suite: str) -> dict[str, Node]:
    """source ── near ── switch ── far ── sink"""
    nodes = {name: rig.machine.node(name) for name in ("source", "near", "switch", "far", "sink")}
    for node in nodes.values():
        node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        node.ip("link add name bridge up type bridge mcast_snooping 0")
    line = list(nodes.values())
    for west, east in zip(line, line[1:], strict=False):
        west.connect("east", east, "west", "master bridge")
        east.ip("link set dev west master bridge")

    flow = layer.flow_of(layer.untag(workload(suite, 10, 78).frame))
    for name, device, inside, outside in (
        ("near", flow.sender, "west", "east"),
        ("far", flow.receiver, "east", "west"),
    ):
        share = bundle.BundleEpoch(1, Parameters(suite), True, receivers={device: receiver_keys(suite, ROOTS, device)})
        share.flows = {flow: flow_keys(suite, ROOTS, flow)}
        cell = bundle.Bundle("bench", bytes(16), name, 1, 1500, {}, [share], [], devices=[bundle.Device(device)])
        cell.inside, cell.outside = [inside], outside
        nodes[name].load(bundle.encode(cell))
    nodes["switch"].load(router_bundle(suite, 10))
    nodes["switch"].attach("west")
    return nodes


def measure(rig: Rig, rounds: int) -> list[dict[str, Any]]:
    rows = []
    for suite in (AES, SPECK):
        nodes = _line(rig, suite)
        wire = nodes["source"].tap("east", 0)

        def clocks(nodes: dict[str, Node] = nodes) -> dict[str, dict[str, tuple[int, int]]]:
            return {name: rig.machine.call(bpf.run_times, nodes[name].key) for name, _ in PARTS.values()}

        for size in (78, 1514):
            frame, best = layer.untag(workload(suite, 10, size).frame), dict.fromkeys(PARTS, math.inf)
            for _ in range(rounds):
                before = clocks()
                rig.machine.call(probes.time_counted_burst, wire.handle, frame, BURST)
                after = clocks()
                for part, (name, programs) in PARTS.items():
                    if any(after[name][one][1] - before[name][one][1] < BURST for one in programs):
                        raise RuntimeError(f"a frame was lost before {name}")
                    spent = sum(after[name][one][0] - before[name][one][0] for one in programs)
                    best[part] = min(best[part], round(spent / BURST, 1))
            rows.append({"what": "tuned" if rig.module_loaded else "portable", "suite": suite, "size": size, **best})
        if nodes["far"].drops():
            raise RuntimeError("the delegate dropped frames")
    return rows
