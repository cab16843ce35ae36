"""Disks that are full or read-only, crashes at each write, and writers at once.

strace stops a program at one of its system calls, or makes that call fail. What it has written by then survives, which
a power cut does not promise, so the order of writing, syncing and renaming is checked as well.
"""

import collections
import itertools
import json
import re
import shutil
import subprocess

import pytest
from scapy.layers.l2 import Ether

from hopper.layer import Hopper
from lab import ROOT
from lab.domain import Domain
from lab.machine import wait_until
from support import A4, B4, CRASH, encode, epoch, flow, packed
from support.control import control_epoch, enrolment
from support.topology import Wire

HOPPER = f"{ROOT}/build/bin/hopper"
POLICY = """version: 1
domain: plant
hosts: {a: {addresses: 10.0.0.1}, b: {addresses: 10.0.0.2}}
flows: [{from: a, to: b, services: udp/%d}]
legacy: arp
"""
WRITES = "write,pwrite64,fsync,fdatasync,rename,renameat,renameat2,unlink,unlinkat"
natively = pytest.mark.parametrize("hosting", ["bpf"], indirect=True)


def each_write(trace, folder):
    """strace's words for each traced call that touched the folder."""
    counts = collections.Counter()
    for call, rest in re.findall(r"^(\w+)\((.*)", trace, re.MULTILINE):
        counts[call] += 1
        if folder in rest:
            yield f"{call}:when={counts[call]}"


def assert_durable(trace):
    """A file is synced before it takes its name, and its folder after that."""
    steps = re.findall(r"^(write|fsync|renameat)\w*\(\d+</var/lib/hopper/?(\.?\w*)", trace, re.MULTILINE)
    renames = [place for place, (call, _) in enumerate(steps) if call == "renameat"]
    assert renames and all(steps[place + 1] == ("fsync", "") for place in renames)
    for (call, name), following in itertools.pairwise(steps):
        assert call != "write" or following in (("write", name), ("fsync", name))


def share(number):
    return epoch(number=number, addresses=[B4], flows=[flow(B4, A4, 17, 9)])


def number_sent(wire):
    wire.host.socket(B4).sendto(b"", (A4, 9))
    header = Ether(wire.sent(1)[0])[Hopper]
    return header.instance, header.sequence


@natively
@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("load", "signal=KILL"),
        *(pytest.param("enrol", one, marks=pytest.mark.long) for one in ("signal=KILL", "error=ENOSPC")),
    ],
)
def test_a_node_comes_back_from_a_fault_at_any_write(hosting, command, fault):
    wire = Wire(hosting)
    enrolled = enrolment(addresses=[packed(B4)], control=[control_epoch(held=())])
    wire.host.write("/var/lib/old", encode(share(5), serial=1))
    wire.host.write("/var/lib/new", encode(share(6), serial=2) if command == "load" else enrolled)
    change = f"hopperctl {command} /var/lib/new"
    # From a boot, so that the change has a lease to store.
    reset = f"hopperctl unload; rm -rf /var/lib/hopper; hopperctl load /var/lib/old; {CRASH}"
    wire.host.run(f"{reset}; strace -yo /var/lib/trace -e trace={WRITES} {change}")
    trace = wire.host.read("/var/lib/trace").decode()
    assert_durable(trace)
    writes = list(each_write(trace, "/var/lib/hopper"))
    assert len(writes) >= 8
    for write in writes:
        wire.host.run("hopperctl unload; rm -rf /var/lib/hopper; hopperctl load /var/lib/old")
        numbers = [number_sent(wire)]
        wire.host.run(CRASH)
        status, said = wire.host.attempt(f"strace -o /var/lib/trace -e inject={write}:{fault} {change}")
        assert b"INJECTED" in (traced := wire.host.read("/var/lib/trace")) or b"killed by SIGKILL" in traced, write
        assert status != 1 or "No space left" in said, write
        numbers += [number_sent(wire)] if wire.host.show()["epochs"] else []
        wire.host.run(CRASH)
        daemon = wire.host.start("hopperd --metrics off", ready="loaded")
        wire.host.finish(daemon, 9)
        numbers.append(number_sent(wire))
        assert len(set(numbers)) == len(numbers), write
        wire.host.run(change)
        assert wire.host.show()["enrolled"] == (command == "enrol"), write


@natively
@pytest.mark.parametrize(
    "spoil", ["cat /dev/zero >/var/lib/hopper/filler || true", "mount -o remount,ro /var/lib/hopper"]
)
def test_a_running_host_goes_on_with_a_full_or_read_only_disk(hosting, spoil):
    wire = Wire(hosting)
    wire.host.run("mkdir /var/lib/hopper; mount -t tmpfs -o size=64k none /var/lib/hopper")
    wire.host.load(encode(share(5)))
    instance, sequence = number_sent(wire)
    wire.host.run(spoil)
    assert "cannot bring them back after a restart" in wire.host.load(encode(share(6), serial=2))
    status, said = wire.host.attempt("hopperctl save")
    assert status == 1 and re.search("No space left|Read-only", said)
    assert (number_sent(wire), wire.host.show()["serial"]) == ((instance, sequence + 1), 2)


@natively
def test_hopperd_does_without_inotify(hosting):
    host = Wire(hosting).host
    host.load(encode(share(5)))
    daemon = host.start("strace -Do /dev/null -e inject=inotify_init1:error=EMFILE hopperd", ready="loaded")
    host.load(encode(share(6), serial=2))
    assert wait_until(lambda: "noticed a new bundle" in host.output_of(daemon))
    assert "looks at it each second" in host.output_of(daemon)


def ports_in_force(domain):
    return sorted(one.port for epoch in [domain.secrets_of("a")] for one in epoch.flows)


def test_apply_is_all_or_nothing_wherever_it_is_cut_off(tmp_path):
    domain, old = Domain(tmp_path, POLICY % 1), tmp_path / "old"
    shutil.copytree(domain.state, old)
    wider = POLICY.replace("udp/%d", "udp/1-2")
    (tmp_path / "wider.yaml").write_text(wider)

    def traced(*options):
        shutil.rmtree(domain.state)
        shutil.copytree(old, domain.state)
        command = ["strace", "-yo", "trace", *options, HOPPER, "apply", "wider.yaml", "--state", domain.state]
        subprocess.run(command, cwd=tmp_path, capture_output=True)

    traced("-e", f"trace={WRITES}")
    writes, outcomes = list(each_write((tmp_path / "trace").read_text(), str(domain.state))), []
    # The journal is written in some twenty small parts, of which every fourth will do.
    for write in (one for place, one in enumerate(writes) if place % 4 == 0 or place > len(writes) - 12):
        traced("-e", f"inject={write}:signal=KILL")
        outcomes.append((domain.json("keys")["serial"], ports_in_force(domain)))
        assert outcomes[-1][0] <= domain.json("log")["entries"][-1]["serial"], write
        domain.apply(wider)
        assert ports_in_force(domain) == [1, 2], write
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [(1, [1]), (2, [1, 2])]


@pytest.mark.parametrize("spoil", ["cat /dev/zero >filler || true", "mount -o remount,ro ."])
def test_apply_on_a_full_or_read_only_disk_says_so_and_changes_nothing(native, tmp_path, spoil):
    domain, node = Domain(tmp_path, POLICY % 1), native.node("admin")
    node.run("mkdir /var/lib/domain; mount -t tmpfs -o size=256k,mode=700 none /var/lib/domain")
    domain.move_to(node)
    node.write("/var/lib/policy", (POLICY % 2).encode())
    node.run(f"cd /var/lib/domain; {spoil}")
    status, said = node.attempt("hopper apply /var/lib/policy --state /var/lib/domain")
    assert status == 1 and re.fullmatch(r"/var/lib/domain.*(free space|No space left|Read-only).*\n", said)
    assert domain.json("keys")["serial"] == 1


def test_applies_at_once_take_turns(tmp_path):
    def start(port):
        (tmp_path / f"{port}.yaml").write_text(POLICY % port)
        command = [HOPPER, "apply", f"{port}.yaml", "--state", "state", "--json"]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE)

    running = {port: start(port) for port in range(1, 5)}
    by_serial = {json.loads(process.communicate()[0])["serial"]: port for port, process in running.items()}
    assert sorted(by_serial) == [1, 2, 3, 4]
    domain = Domain(tmp_path, POLICY % by_serial[4])
    assert [entry["serial"] for entry in domain.json("log")["entries"]][:4] == [1, 2, 3, 4]
    assert domain.json("keys")["serial"] == 4
