"""An isolating delegate: the time that its programs take for a frame from one of eight devices to its neighbour."""

import math
from typing import Any

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from bench import probes
from bench.delegate import BURST
from bench.verifier import Rig
from bench.workloads import MTU, ROOTS, SEALED
from hopper import bundle, layer
from hopper.protocol import Parameters, flow_keys
from lab import bpf, hooks
from lab.machine import Machine

DEVICES = range(1, 9)
MODES = "IP", "Ethernet"
_PROGRAMS = ("hopper_enter", "hopper_guard")


def _frame(mode: str, sender: int, receiver: int) -> bytes:
    ether = Ether(src=f"02:00:00:00:00:{sender:02}", dst=f"02:00:00:00:00:{receiver:02}")
    if mode == "Ethernet":
        return bytes(ether)[:12] + b"\x88\x92" + bytes(46)
    return bytes(
        ether / IP(src=f"10.0.0.{sender}", dst=f"10.0.0.{receiver}") / UDP(sport=40000, dport=2222) / bytes(18)
    )


def _bundle() -> bytes:
    parameters, devices = Parameters(SEALED), []
    share = bundle.BundleEpoch(1, parameters, True)
    for number in DEVICES:
        to_next = number, number % len(DEVICES) + 1
        flows = layer.flow_of(_frame("IP", *to_next)), layer.ethernet_flow_of(_frame("Ethernet", *to_next))
        share.flows |= {flow: flow_keys(SEALED, ROOTS, flow) for flow in flows}
        devices += [bundle.Device(flow.sender, "enforce", flows[1].sender, f"port{number}") for flow in flows]
    cell = bundle.Bundle("bench", bytes(16), "cell", 1, MTU, {}, [share], [])
    cell.devices, cell.inside, cell.outside, cell.isolates = devices, ["port*"], "outside", True
    return bundle.encode(cell)


class Cell:
    def __init__(self, machine: Machine, loader: str = "hopperctl") -> None:
        self._machine, cell, devices = machine, machine.node("cell"), machine.node("devices")
        for node in (cell, devices):
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        cell.ip("link add name bridge up type bridge mcast_snooping 0")
        for port in ("outside", *(f"port{number}" for number in DEVICES)):
            cell.connect(port, devices, port, "master bridge")
        # Or the bridge would flood, and run a program for each copy.
        cell.run("bridge fdb add 02:00:00:00:00:02 dev port2 master static")
        cell.loader = loader
        cell.load(_bundle())
        self._wire, self._sink = devices.tap("port1", 0), devices.tap("port2")
        self._programs = [machine.call(hooks.program_named, cell.key, name) for name in _PROGRAMS]

    def burst(self, mode: str) -> float:
        before = self._machine.call(bpf.run_times, self._programs)
        self._machine.call(probes.time_counted_burst, self._wire.handle, _frame(mode, 1, 2), BURST)
        after = self._machine.call(bpf.run_times, self._programs)
        if len(self._sink.receive_all(BURST)) < BURST:
            raise RuntimeError("a frame between neighbours was lost")
        return round(sum(new[0] - old[0] for old, new in zip(before, after, strict=True)) / BURST, 1)


def measure(rig: Rig, rounds: int) -> list[dict[str, Any]]:
    cell, best = Cell(rig.machine), dict.fromkeys(MODES, math.inf)
    for _ in range(rounds):
        best = {mode: min(time, cell.burst(mode)) for mode, time in best.items()}
    return [{"mode": mode, "nanoseconds": time} for mode, time in best.items()]
