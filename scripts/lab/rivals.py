"""Two hosts with two cables between them, on which the tasks of rivals.c compete."""

import itertools
import random

from hopper import bundle
from hopper.protocol import ENCRYPTED, Flow, Parameters, flow_keys, receiver_keys
from lab import ROOT
from lab.machine import Machine

PORT = 5683
CABLES = (0, 1)
ENDS = (1, 2)


class Rivals:
    def __init__(self, machine: Machine, sources: int = 1) -> None:
        self._sources = sources
        self.nodes = near, far = machine.node("near"), machine.node("far")
        self._epochs = itertools.count(1)
        for node in self.nodes:
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        for cable in CABLES:
            near.connect(f"eth{cable}", far, f"eth{cable}", *(f"address 02:00:00:00:0{cable}:0{end}" for end in ENDS))
        for end, node in zip(ENDS, self.nodes, strict=True):
            node.ip(
                "link set dev lo up",
                *(f"address add 10.0.{c}.{last}/24 dev eth{c}" for c, last in self._addresses(end)),
                *(f"neighbour add 10.0.{c}.{3 - end} lladdr 02:00:00:00:0{c}:0{3 - end} dev eth{c}" for c in CABLES),
            )

    def _addresses(self, end: int) -> list[tuple[int, int]]:
        """The cable and the last byte of each."""
        return [(cable, end + 2 * source) for cable in CABLES for source in range(self._sources)]

    def load(self, suite: str, options: str = "", forwards: bool = False) -> None:
        """New keys for both, with encryption if the suite has it."""
        parameters, number = Parameters(suite), next(self._epochs)
        roots = [random.Random(f"{number} {i}").randbytes(16) for i in range(parameters.keys)]
        flags = ENCRYPTED if parameters.keys > parameters.macs else 0
        for end, node in zip(ENDS, self.nodes, strict=True):
            epoch = bundle.BundleEpoch(number, parameters, True, dict(enumerate(roots[:3])) if forwards else {})
            for cable, last in self._addresses(end):
                own, peer = bytes([10, 0, cable, last]), bytes([10, 0, cable, 3 - end])
                flow = Flow(peer, own, 17, PORT, flags)
                epoch.receivers[own] = receiver_keys(suite, roots, own)
                epoch.flows[flow] = flow_keys(suite, roots, flow)
            node.load(bundle.encode(bundle.Bundle("lab", bytes(16), "node", number, 1500, {}, [epoch])), options)

    def poll_in_threads(self) -> None:
        """As for real cards' interrupts. Otherwise one thread of the kernel's would run every BPF program in turn.

        The second cable's threads, and the one that tags in BPF, then interrupt the first cable's. It takes native XDP.
        """
        for node in self.nodes:
            node.run("mkdir /var/lib/sys; mount -t sysfs none /var/lib/sys")
            for cable in CABLES:
                node.write(f"/var/lib/sys/class/net/eth{cable}/threaded", b"1")
        self.nodes[0].run("for task in $(pgrep '^(napi/eth1-|backlog_napi)'); do chrt -f -p 50 $task; done")

    def _run(self, mode: str, *numbers: int) -> list[int]:
        near, far = self.nodes
        arguments = " ".join([mode, near.namespace, far.namespace, *map(str, numbers)])
        return [int(word) for word in near.run(f"{ROOT}/build/lab/rivals {arguments}").split()]

    def race(self, packets: int) -> list[int]:
        """How many were sent, how many arrived, and how many of those were not what had been sent."""
        return self._run("race", packets, self._sources)

    def wait(self, size: int, segment: int) -> list[int]:
        """The urgent task's longest waits to wake and to send, and how many of the other's datagrams arrived."""
        return self._run("wait", size, segment)
