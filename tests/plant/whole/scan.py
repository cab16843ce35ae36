"""Probes every address from every machine, and compares what arrives with a policy."""

import itertools
import socket
import struct
import time
from typing import NamedTuple

from hopper.policy import channels
from hopper.protocol import ICMP, TCP, UDP, Flow
from lab.machine import wait_until
from plant.whole.jobs import PROGRAMS
from plant.whole.network import AT, CONTAINER, SWITCHES
from support import packed

# The services' ports, their neighbours, and a few that nothing uses.
PORTS = (22, 23, 53, 80, 102, 123, 161, 162, 443, 502, 503, 1883, 4840, 33434, 33535, 44818, 47808)
_ECHO, _SYN = 8, 2
_MARKS = itertools.count(20_000)


class Probe(NamedTuple):
    source: str
    target: str
    protocol: int
    port: int

    def is_granted(self, policy):
        """To the rest of the plant, the container is its host."""
        source = AT["historian"] if self.source == CONTAINER else self.source
        receiver, sender = (policy.networks.key_of(packed(address)) for address in (self.target, source))
        granted = policy.grants.get((receiver, sender), channels.NONE)
        return channels.admits(granted, Flow(receiver, sender, self.protocol, self.port, 0))


class Scan:
    """Raw sockets see each probe that reaches a machine's IP stack, whether or not anything answers it."""

    def __init__(self, plant):
        self._plant = plant
        self._own = {name: plant.addresses(name) for name in plant if name not in SWITCHES}
        # Nothing routes to the link between the historian and its container.
        self._own["historian"] = [AT["historian"]]
        self._marks = {address: next(_MARKS) for own in self._own.values() for address in own}
        services = [(ICMP, _ECHO), *itertools.product((TCP, UDP), PORTS)]
        self.probes = {
            Probe(source, target, *service)
            for name, own in self._own.items()
            for source, target, service in itertools.product(own, self._targets(name), services)
        }

    def _targets(self, name):
        same = {"historian", "container"} if name == "container" else {name, "container"}
        return [address for other, own in self._own.items() if other not in same for address in own]

    def arrivals(self, expected):
        """Waits for the `expected` probes, and a little longer for any others."""
        sinks = [
            self._plant[name].socket("0.0.0.0", socket.SOCK_RAW, protocol=protocol)
            for name in self._own
            for protocol in (ICMP, TCP, UDP)
        ]
        ports, sources, arrived = ",".join(map(str, PORTS)), {mark: at for at, mark in self._marks.items()}, set()
        for name, own in self._own.items():
            for source in own:
                arguments = f"{source} {self._marks[source]} {ports} {' '.join(self._targets(name))}"
                self._plant[name].run(f"python3 -IS {PROGRAMS}/probe.py {arguments}")

        def collect():
            arrived.update(filter(None, (_read(packet, sources) for sink in sinks for packet in sink.receive_all())))
            return arrived >= expected

        wait_until(collect, 10)
        time.sleep(0.2)
        collect()
        for sink in sinks:
            sink.close()
        return arrived


def _read(packet, sources):
    protocol, target, body = packet[9], socket.inet_ntoa(packet[16:20]), packet[(packet[0] & 15) * 4 :]
    if protocol == ICMP:
        port, mark = struct.unpack_from(">B3xH", body)
        is_request = port == _ECHO
    else:
        mark, port = struct.unpack_from(">HH", body)
        is_request = protocol == UDP or body[13] == _SYN
    target = AT["historian"] if target == CONTAINER else target
    return Probe(sources[mark], target, protocol, port) if is_request and mark in sources else None


def summary(probes):
    """A line for each pair of addresses."""
    return [
        f"{' -> '.join(pair)} {channels.describe(channels.pack(channels.Run(p[2], 0, p[3], p[3]) for p in some))}"
        for pair, some in itertools.groupby(sorted(probes), lambda probe: probe[:2])
    ]
