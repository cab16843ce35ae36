"""How long commands take on a domain that is too large to run here."""

import ipaddress
import os
import random
import secrets
import time
from contextlib import closing
from typing import Any
from unittest.mock import patch

from bench.control import stores, usage
from hopper import __version__
from hopper.domain.abilities import Abilities, Room
from hopper.protocol import address_text
from hopper.state import Installation, state_at
from hopper.state.reports import Heard
from lab.machine import Machine

_HOSTS = ipaddress.ip_network("10.128.0.0/12")
_ABILITIES = Abilities(__version__, 0b1110, (1 << 40) - 2, Room(entries=131_072))
# So that no node counts as silent before the benchmark has ended.
_AHEAD_SECONDS = 3600


def policy(hosts: int) -> str:
    chance = random.Random(1)
    lines = ["version: 1", "domain: bench", "controller: admin", "legacy: [arp]", "services: {modbus: tcp/502}"]
    lines += ["forwarders: {router: {address: 10.0.1.1}}", "hosts:", "  admin: {addresses: [10.0.1.5]}"]
    lines += [f"  host-{host}: {{addresses: [{_HOSTS[host + 1]}]}}" for host in range(hosts)]
    lines.append("flows:")
    for host in range(hosts):
        receivers = ", ".join(f"host-{at % hosts}" for at in (host + 1, host + chance.randrange(2, hosts)))
        lines.append(f"  - {{from: host-{host}, to: [{receivers}], services: [modbus]}}")
    return "\n".join(lines) + "\n"


def _enrol_and_hear_all(place: stores.Place) -> None:
    """Leaves the rows that `enrol` and the controller would."""
    with patch.dict(os.environ, HOPPER_STATE_KEY=str(place.key)):
        state, heard = state_at(place.name), dict[bytes, Heard]()
        with state.transaction(write=True) as opened:
            for node, profile in opened.outline().nodes.items():
                one = Installation(secrets.token_bytes(8), node, 1, False, 1, secrets.token_bytes(32), _ABILITIES)
                opened.add_installation(one)
                counters, address = {"passed": 2 * len(heard), "sent": len(heard)}, address_text(profile.source or b"")
                when = time.time() + _AHEAD_SECONDS
                heard[one.identifier] = Heard(when, 1, [1], 1, [1], counters=counters, address=address)
        with closing(state.report_writer()) as writer:
            writer.write(heard.items(), {"reached": 1})


def measure(machine: Machine, store: str, hosts: int, rounds: int) -> dict[str, Any]:
    with stores.place(store) as place:

        def run(*arguments: object) -> usage.Usage:
            return machine.call(usage.of_command, "", place.command(*arguments))

        def best(*arguments: object) -> float:
            return min(run(*arguments).seconds for _ in range(rounds))

        def answers(first_port: int) -> dict[str, float]:
            ports, more = range(first_port, first_port + rounds), ("--for", "2h", "--reason", "benchmark")
            return {
                "status_seconds": best("status"),
                "status_json_seconds": best("status", "--json"),
                "why_seconds": best("why", "host-1", "host-2", "tcp/502"),
                "grant_seconds": min(run("grant", "host-1", "host-5", f"tcp/{port}", *more).seconds for port in ports),
                "report_peak_mib": run("report", "-o", place.folder / "report.html").peak_mib,
            }

        (file := place.folder / "policy.yaml").write_text(policy(hosts))
        row: dict[str, Any] = {"store": store, "hosts": hosts, "apply_seconds": run("apply", file).seconds}
        row["new"] = answers(1000)
        _enrol_and_hear_all(place)
        return row | {"enrolled": answers(2000)}
