"""How long commands take on a domain that is too large to run here."""

import ipaddress
import os
import random
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any
from unittest.mock import patch

from bench.control import stores, usage
from hopper import __version__
from hopper.domain import Domain
from hopper.domain.abilities import Abilities, Room
from hopper.policy import channels
from hopper.protocol import address_text
from hopper.state import Installation, state_at
from hopper.state.flows import counters, ledger, openings
from hopper.state.flows.ledger import Count, Ledger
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
    """Leaves the rows that `enrol` and the controller would, with counts for every flow at both its ends."""
    with patch.dict(os.environ, HOPPER_STATE_KEY=str(place.key)):
        state, heard, when = state_at(place.name), dict[bytes, Heard](), time.time() + _AHEAD_SECONDS
        with state.transaction(write=True) as opened:
            domain = opened.require()
            identifiers = {node: secrets.token_bytes(8) for node in domain.nodes}
            for node, identifier in identifiers.items():
                opened.add_installation(Installation(identifier, node, 1, False, 1, bytes(range(32)), _ABILITIES))
                totals = {"passed": 2 * len(heard), "sent": len(heard)}
                address = address_text(domain.nodes[node].source or b"")
                heard[identifier] = Heard(when, domain.serial, [1], 1, [1], counters=totals, address=address)
        with closing(state.report_writer()) as writer:
            writer.write(heard.items(), {"reached": domain.serial})
        with closing(state.board()) as board:
            books = _ledgers(domain, when)
            board.write({ledger.KIND: ((identifiers[node], book.encode()) for node, book in books.items())})
            board.write({openings.KIND: _openings(domain)})


def _ledgers(domain: Domain, until: float) -> dict[str, Ledger]:
    books = {node: Ledger(node, mark=1, reading=1, since=1, until=until, interval=30) for node in domain.nodes}
    count = Count(1000, 64_000, 1000, 64_000, time.time(), 1, 1, 64).pack()
    for (receiver, sender), granted in domain.grants.items():
        for flow in channels.flows(receiver, sender, granted):
            for way, address in ((counters.SENT, sender), (counters.RECEIVED, receiver)):
                name = struct.pack(">BBBBHxx", 1, flow.flags, flow.protocol, way, flow.port) + receiver + sender
                books[domain.owners[address]].counts[name] = count
    return books


def _openings(domain: Domain) -> Iterator[tuple[bytes, bytes]]:
    sent: dict[bytes, dict[bytes, bytes]] = {address: {} for address in domain.owners}
    for (receiver, sender), granted in domain.grants.items():
        sent[sender][receiver] = granted
    return ((at, openings.follow(b"", openings.place_of(domain, at), own, 1)) for at, own in sent.items())


def measure(machine: Machine, store: str, hosts: int, rounds: int) -> dict[str, Any]:
    with stores.place(store) as place:

        def run(*arguments: object) -> usage.Usage:
            return machine.call(usage.of_command, "", place.command(*arguments))

        def best(*arguments: object) -> float:
            return min(run(*arguments).seconds for _ in range(rounds))

        def answers(first_port: int) -> dict[str, float]:
            ports, more = range(first_port, first_port + rounds), ("--for", "2h", "--reason", "benchmark")
            report = run("report", "-o", place.folder / "report.html")
            return {
                "status_seconds": best("status"),
                "status_json_seconds": best("status", "--json"),
                "why_seconds": best("why", "host-1", "host-2", "tcp/502"),
                "grant_seconds": min(run("grant", "host-1", "host-5", f"tcp/{port}", *more).seconds for port in ports),
                "report_seconds": report.seconds,
                "report_peak_mib": report.peak_mib,
            }

        (file := place.folder / "policy.yaml").write_text(policy(hosts))
        row: dict[str, Any] = {"store": store, "hosts": hosts, "apply_seconds": run("apply", file).seconds}
        row["new"] = answers(1000)
        _enrol_and_hear_all(place)
        return row | {"enrolled": answers(2000)}
