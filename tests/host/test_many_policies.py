"""A sender forgets the counters of flows that it no longer has, and still repeats no number."""

import dataclasses
import re

import pytest
from scapy.layers.l2 import Ether

from hopper.layer import Hopper
from hopper.protocol import Parameters
from lab import traffic
from support import A4, A_MAC, B4, SERIES, encode, epoch, flow
from support.topology import Wire
from support.upgrading import install, needs_the_release

SMALL = Parameters(macs=1, mac_bytes=8)
# Three of these policies have more flows than a table of the endpoint has places.
FLOWS = 44_000
in_bpf = pytest.mark.parametrize("hosting", ["bpf"], indirect=True)


def share(wire, receiver, ports):
    """Nobody checks the tags, so any keys will do."""
    first = flow(B4, receiver, 17, 0)
    flows = {first._replace(port=port): [bytes(16)] for port in ports}
    return dataclasses.replace(epoch(SMALL, addresses=wire.addresses), flows=flows)


def use_many_flows(wire, receiver):
    """Returns how many of them have sent their packet."""
    wire.host.ip(f"neighbour replace {receiver} lladdr {A_MAC} dev eth0")
    wire.install(share(wire, receiver, range(1, FLOWS + 1)))
    before = wire.keeper.show()["sent"]
    wire.host.machine.call(traffic.scan, wire.host.socket(B4).handle, receiver)
    return wire.keeper.show()["sent"] - before


def numbers_sent(wire, port, count=1):
    wire.host.socket(B4).send_all([b""] * count, (A4, port))
    return [Ether(frame)[Hopper].sequence for frame in wire.sent(count)]


@pytest.mark.parametrize("wiring", ["bpf-delegate"], indirect=True)
def test_more_flows_than_a_table_holds_can_come_and_go(wiring):
    wire = wiring()
    wire.tap.close()
    assert [use_many_flows(wire, f"192.0.2.{last}") for last in (11, 12, 13)] == [FLOWS] * 3


@needs_the_release
@in_bpf
def test_an_upgrade_frees_a_table_that_the_last_release_has_filled(hosting):
    wire = Wire(hosting)
    install(wire.host, released=True)
    wire.install(share(wire, A4, [9]))
    used = numbers_sent(wire, 9, 5)
    wire.tap.close()
    assert sum(use_many_flows(wire, f"192.0.2.{last}") for last in (11, 12, 13)) == 131_072 - 1
    install(wire.host, released=False)
    wire.install(share(wire, A4, [8, 9]))
    wire.tap = wire.peer.tap("eth0")
    assert numbers_sent(wire, 8) and numbers_sent(wire, 9)[0] > max(used)


@pytest.mark.parametrize("hosting", SERIES[-1:], indirect=True)
def test_the_module_does_not_grow_with_each_policy(hosting):
    def kernel_objects():
        # KASAN holds freed objects back until their cache shrinks.
        hosting.root.run("for cache in /sys/kernel/slab/kmalloc-*; do echo 1 >$cache/shrink; done")
        sizes = re.findall(r"^kmalloc-\S+ +(\d+)", hosting.root.read("/proc/slabinfo").decode(), re.MULTILINE)
        return sum(map(int, sizes))

    wire, counts = Wire(hosting), []
    for last in (11, 12, 13):
        wire.install(share(wire, f"192.0.2.{last}", range(1, 5001)))
        counts.append(kernel_objects())
    assert counts[-1] - counts[0] < 5000


def test_flows_that_come_back_go_on_above_their_old_numbers(wiring):
    wire, last = wiring(), {}
    for ports in ([7, 8, 9], [7], [], [8], [7, 9], [], [9, 8, 7]):
        wire.install(share(wire, A4, ports))
        for port in ports:
            numbers = numbers_sent(wire, port, port)
            assert numbers[0] > last.get(port, -1), ports
            last[port] = numbers[-1]


@in_bpf
def test_no_number_is_repeated_wherever_a_load_is_killed(hosting):
    wire = Wire(hosting)
    both, neither = (encode(share(wire, A4, ports)) for ports in ([8, 9], [7]))
    wire.host.write("/var/lib/neither", neither)
    wire.host.load(both)
    used = {port: numbers_sent(wire, port, port) for port in (8, 9)}
    load = "-e trace=bpf hopperctl load /var/lib/neither"
    calls = wire.host.run(f"strace {load}").splitlines()
    calls = [line for line in calls if line.startswith("bpf(")]
    # The counters are the last that a load deletes.
    last = max(place for place, line in enumerate(calls, 1) if "BPF_MAP_DELETE_ELEM" in line)
    for place in (last - 8, last, last + 1):
        wire.host.load(both)
        assert "killed by SIGKILL" in wire.host.attempt(f"strace -e inject=bpf:signal=KILL:when={place} {load}")[1]
        wire.host.load(both)
        for port, numbers in used.items():
            numbers += numbers_sent(wire, port)
    assert all(numbers == sorted(set(numbers)) for numbers in used.values())
