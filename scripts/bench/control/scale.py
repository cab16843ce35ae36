"""A domain of many hosts, from its policy to a revocation.

simulated nodes ── veth ── router: hopperd, XDP ── veth ── admin: hopper controller
"""

import ipaddress
import random
import shlex
from pathlib import Path
from typing import Any

from bench import BUILT
from bench.control import stores, usage
from lab.machine import Machine, wait_until

FLOWS_PER_HOST = 10
MIN_HOSTS, MAX_HOSTS = FLOWS_PER_HOST + 1, 60_000

_HOSTS = ipaddress.ip_network("10.1.0.0/16")
_ADMIN, _ADMIN_GATEWAY = "10.0.1.5", "10.0.1.1"
_FIELD, _FIELD_GATEWAY = "10.0.2.5", "10.0.2.1"
_WAIT_SECONDS = 240


def policy(hosts: int) -> str:
    """Each flow has a line of its own, which is the slowest way to write them."""
    chance = random.Random(1)
    lines = ["version: 1", "domain: bench", "controller: {host: admin, drain: 0.001s}"]
    lines += ["legacy: [arp]", "services: {modbus: tcp/502}"]
    # A random plan would give the router another number of keys in each run.
    lines += ["distribution: {scheme: manual, keys: {routers: [0, 1]}}"]
    lines += ["forwarders:", f"  router: {{class: routers, address: {_ADMIN_GATEWAY}}}"]
    lines += ["hosts:", f"  admin: {{addresses: [{_ADMIN}]}}"]
    lines += [f"  host-{host}: {{addresses: [{_HOSTS[host + 1]}]}}" for host in range(hosts)]
    lines.append("flows:")
    for host in range(hosts):
        for distance in chance.sample(range(1, hosts), FLOWS_PER_HOST):
            lines.append(f"  - {{from: host-{host}, to: host-{(host + distance) % hosts}, services: [modbus]}}")
    return "\n".join(lines) + "\n"


class _Plant:
    def __init__(self, machine: Machine, place: stores.Place) -> None:
        self._machine, self._folder, self._place = machine, place.folder, place
        self._admin, self._router, self._field = (machine.node(name) for name in ("admin", "router", "field"))
        self._router.connect("admin", self._admin, "eth0")
        self._router.connect("field", self._field, "eth0")
        self._router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        self._router.ip(
            f"address add {_ADMIN_GATEWAY}/24 dev admin",
            f"address add {_FIELD_GATEWAY}/24 dev field",
            f"route add {_HOSTS} via {_FIELD}",
        )
        self._admin.ip(f"address add {_ADMIN}/24 dev eth0", f"route add default via {_ADMIN_GATEWAY}")
        self._field.ip(
            "link set dev lo up",
            f"address add {_FIELD}/24 dev eth0",
            f"route add default via {_FIELD_GATEWAY}",
            f"route add local {_HOSTS} dev lo",
        )

    def hopper(self, *arguments: object) -> usage.Usage:
        return self._machine.call(usage.of_command, self._admin.key, self._place.command(*arguments))

    def apply_afresh(self, file: Path) -> usage.Usage:
        self._place.empty()
        return self.hopper("apply", file)

    def router_bundle_bytes(self) -> int:
        self.hopper("bundle", "router", "-o", self._folder / "router.bundle")
        return (self._folder / "router.bundle").stat().st_size

    def cold_start(self) -> float:
        """The seconds from the first hello until every host has its keys. All start at the same instant."""
        files = self._folder / "enrolments"
        self.hopper("enrol", "--all", "-o", files)
        self._router.run(f"hopperctl enrol {files}/router.enrolment")
        for name in ("router", "admin"):
            (files / f"{name}.enrolment").unlink()
        self._controller = self._admin.start(shlex.join(self._place.command("controller")), "listening")
        self._hopperd = self._router.start("hopperd", "from the controller")
        self._nodes = self._field.start(f"{BUILT}/nodes {files}", "started")
        if not wait_until(lambda: self._events("keyed"), _WAIT_SECONDS):
            raise RuntimeError(f"not every node got its keys:\n{self._field.output_of(self._nodes)[-2000:]}")
        self.hopper("status", "--wait", f"{_WAIT_SECONDS}s")
        return self._events("keyed")[0] - self._events("started")[0]

    def rekey(self) -> float:
        return self.hopper("rekey", "--wait", f"{_WAIT_SECONDS}s").seconds

    def revoke(self, host: int) -> dict[str, Any]:
        command = self.hopper("revoke", f"host-{host}", "--wait", f"{_WAIT_SECONDS}s")
        refusals = [time for time in self._events("refusing") if time > command.began]
        return {
            "receivers": len(refusals),
            "refused_seconds": max(refusals) - command.began,
            "revoke_seconds": command.seconds,
        }

    def memory(self) -> dict[str, float]:
        return {
            "controller_peak_mib": self._machine.call(usage.mib_of, self._controller, "VmHWM"),
            "hopperd_mib": self._machine.call(usage.mib_of, self._hopperd, "VmRSS"),
        }

    def check(self) -> None:
        """A rekey that went on without somebody, or past a router that checked nothing, is not the one to time."""
        if "going on without" in (said := self._admin.output_of(self._controller)):
            raise RuntimeError(f"the controller gave up on a node:\n{said[-2000:]}")
        if not self._router.show()["passed"]:
            raise RuntimeError("the router has verified no packet")

    def _events(self, kind: str) -> list[float]:
        lines = self._field.output_of(self._nodes).splitlines()
        return [float(line.split()[1]) for line in lines if line.startswith(f"{kind} ")]


def measure(machine: Machine, store: str, hosts: int, rounds: int) -> dict[str, Any]:
    with stores.place(store) as place, machine.scope():
        plant, file = _Plant(machine, place), place.folder / "policy.yaml"
        file.write_text(policy(hosts))
        applied = [plant.apply_afresh(file) for _ in range(rounds)]
        row = {
            "store": store,
            "hosts": hosts,
            "flows": hosts * FLOWS_PER_HOST,
            "apply_seconds": min(one.seconds for one in applied),
            "apply_peak_mib": max(one.peak_mib for one in applied),
            "router_bundle_bytes": plant.router_bundle_bytes(),
            "cold_start_seconds": plant.cold_start(),
            "rekey_seconds": min(plant.rekey() for _ in range(rounds)),
            **min(map(plant.revoke, range(rounds)), key=lambda times: times["refused_seconds"]),
            **plant.memory(),
        }
        plant.check()
        return row
