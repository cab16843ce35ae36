"""The tutorial's four machines, as guests that run its commands.

admin 10.0.1.5 ──┐
                 ├── br0 router eth2 ── plc 10.0.2.21
scada 10.0.1.10 ─┘
"""

import os
import re
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from guests import Guest, disk

from lab import ROOT

PACKAGES = Path(os.environ.get("HOPPER_PACKAGES", ""))
needs_the_packages = pytest.mark.skipif(
    "HOPPER_PACKAGES" not in os.environ, reason="the packages take minutes to test: run 'make test-packages'"
)

MANUAL = "".join(Path(ROOT, "docs", page).read_text() for page in ("tutorial.md", "install.md"))
POLICY = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
STATE = "--state /var/lib/hopper-domain"
SECTIONS = {"admin": "The controller", "router": "A router", "plc": "A host", "scada": "A host with no module"}
ADDRESSES = {"admin": "10.0.1.5", "scada": "10.0.1.10", "plc": "10.0.2.21"}
ROUTER = {
    "br0.netdev": "[NetDev]\nName=br0\nKind=bridge\nMACAddress=02:00:00:00:01:01\n",
    "br0.network": "[Match]\nName=br0\n[Network]\nAddress=10.0.1.1/24\nIPForward=ipv4\n",
    "ports.network": "[Match]\nName=eth0 eth1\n[Network]\nBridge=br0\n",
    "eth2.network": "[Match]\nName=eth2\n[Network]\nAddress=10.0.2.1/24\n",
}
# Debian's usual kernel has no tcx.
EXTRAS = {"scada": " linux-image-6.12-amd64"}


def commands(heading):
    section = re.search(rf"^#+ {heading}\n(.*?)^#", MANUAL, re.MULTILINE | re.DOTALL)[1]
    return re.findall(r"^    (\S.*)", section, re.MULTILINE)


def reaches(guest, name, seconds=60):
    return guest.attempt(f"timeout {seconds} sh -c 'until ping -c 1 -W 2 {ADDRESSES[name]}; do sleep 1; done'")[0] == 0


def assert_enforced(plant):
    assert reaches(plant.scada, "plc")
    assert not reaches(plant.plc, "scada", 4)
    host, bare, router = (guest.json("hopperctl show") for guest in (plant.plc, plant.scada, plant.router))
    assert host["host"]["datapath"] == "module" and host["passed"]
    assert bare["host"]["datapath"] == "bpf" and bare["passed"]
    assert router["passed"]
    paths = plant.router.run("hopperctl show")
    assert all(re.search(rf"eth{number}\W+tuned", paths) for number in range(3)), paths


@contextmanager
def installed(packages):
    """The machines with their packages and addresses, and no keys yet."""
    disks = {name: disk(packages, commands(heading)[0] + EXTRAS.get(name, "")) for name, heading in SECTIONS.items()}
    with ExitStack() as stack:
        cables = {name: [] for name in SECTIONS}
        for number, name in enumerate(ADDRESSES):
            for side, (owner, end) in enumerate(zip((name, "router"), socket.socketpair(), strict=True)):
                cables[owner].append((stack.enter_context(end), f"02:00:00:00:1{side}:0{number}"))
        guests = {name: Guest(name, disks[name], cables[name]) for name in SECTIONS}
        for guest in guests.values():
            stack.callback(guest.cut_power)
            guest.start()
        for name, guest in guests.items():
            guest.wait_until_up()
            files = ROUTER
            if address := ADDRESSES.get(name):
                settings = f"Address={address}/24\nGateway={address.rpartition('.')[0]}.1\n"
                files = {"eth0.network": f"[Match]\nName=eth0\n[Network]\n{settings}"}
            for file, text in files.items():
                guest.write(f"/etc/systemd/network/{file}", text.encode())
            guest.run("systemctl restart systemd-networkd")
        for guest in guests.values():
            guest.run("systemctl is-system-running --wait")
        yield SimpleNamespace(**guests, nodes=[guests[name] for name in ("router", "plc", "scada")])


def set_up(plant, policy):
    plant.admin.write("plant.yaml", policy.encode())
    for guest in (plant.admin, *plant.nodes):
        if guest is not plant.admin:
            guest.write(f"{guest.name}.enrolment", plant.admin.read(f"enrolments/{guest.name}.enrolment"))
        for command in commands(SECTIONS[guest.name])[1:]:
            guest.run(command)
    print(plant.admin.run(*commands("Checking")))


@contextmanager
def restarting(guest):
    unit = "hopper-controller" if guest.name == "admin" else "hopperd"
    before = guest.run(f"systemctl show -P MainPID {unit}")
    yield
    guest.run(f"systemctl is-active {unit}")
    assert guest.run(f"systemctl show -P MainPID {unit}") != before
    assert guest.run(f"systemctl show -P NRestarts {unit}") == "0"


@contextmanager
def losing_no_ping(plant):
    # An answer from after the end shows that the answers did not simply stop.
    one_more = "timeout 60 sh -c 'tail -n 0 -f pings | grep -m 1 \"bytes from\"'"
    plant.scada.run(f"ping -n -i 0.2 {ADDRESSES['plc']} >pings 2>&1 & echo $! >pinger; sleep 1; {one_more}")
    yield
    output = plant.scada.run(f"{one_more} >/dev/null; kill $(cat pinger); cat pings")
    answered = sorted(map(int, re.findall(r"bytes from .* icmp_seq=(\d+)", output)))
    print(f"{len(answered)} pings were answered")
    assert sorted(set(range(1, answered[-1])) - set(answered)) == []
    assert len(answered) == answered[-1], "some were answered twice"
