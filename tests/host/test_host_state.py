"""What a host keeps across bundles and restarts."""

import signal

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopper.layer import Hopper
from lab.machine import wait_until
from support import (
    A4,
    A_MAC,
    B4,
    B6,
    B_MAC,
    CRASH,
    ETHER,
    SERIES,
    encode,
    epoch,
    flipped,
    flow,
    in_one_guest,
    kernels,
    lease_path,
    tagged,
    udp,
)
from support.leases import LEASE, count_from
from support.topology import Wire

FLOW = flow(B4, A4, 17, 9)


@pytest.fixture
def wire(hosting):
    return Wire(hosting)


def send(wire):
    wire.host.socket(B4).sendto(b"", (A4, 9))
    header = Ether(wire.sent(1)[0])[Hopper]
    return header.instance, header.sequence


def test_numbers_rise_by_one_across_bundles_and_never_repeat_across_restarts(wire):
    count_from(wire.host, 7, 1)
    wire.load(flows=[FLOW])
    instance, first = send(wire)
    wire.load(serial=2)
    wire.load(number=6, flows=[FLOW], serial=3)
    assert [first, send(wire)] == [1, (instance, 2)]
    wire.host.run(CRASH)
    wire.load(number=6, flows=[FLOW], serial=3)
    assert send(wire) == (instance, 1 + LEASE)


@pytest.mark.parametrize("loss", ["rm {}", "echo junk >{}"])
@in_one_guest
def test_a_lost_lease_makes_a_new_instance(wire, loss):
    instances = set()
    for _ in range(3):
        wire.load(flows=[FLOW])
        instances.add(send(wire)[0])
        wire.host.run("hopperctl unload; " + loss.format(lease_path()))
    assert len(instances) > 1


@in_one_guest
def test_a_lease_lost_while_running_is_written_again(wire):
    count_from(wire.host, 7, 1)
    wire.load(flows=[FLOW])
    instance, _ = send(wire)
    wire.host.run(f"rm {lease_path()}")
    wire.load(flows=[FLOW])
    wire.host.run(CRASH)
    wire.load(flows=[FLOW])
    assert send(wire) == (instance, 1 + LEASE)


def test_the_last_lease_is_used_and_then_numbers_start_again(wire):
    count_from(wire.host, 7, 2**64 - 1 - LEASE)
    wire.load(flows=[FLOW])
    assert send(wire) == (7, 2**64 - 1 - LEASE)
    wire.host.run(CRASH)
    wire.load(flows=[FLOW])
    assert send(wire) == (0, 0)


@in_one_guest
@pytest.mark.parametrize("spoil", ["cat /dev/zero >filler || true", "mount -o remount,ro ."], ids=["full", "read-only"])
def test_a_host_that_boots_with_a_failed_disk_checks_and_sends_as_a_new_instance(wire, spoil):
    wire.host.run("mkdir /var/lib/hopper; mount -t tmpfs -o size=64k none /var/lib/hopper")
    wire.load(flows=[FLOW])
    stored = send(wire)[0]
    unload = "cp -a /var/lib/hopper /var/lib/copy; hopperctl unload --state /var/lib/copy; rm -r /var/lib/copy"
    wire.host.run(f"{unload}; cd /var/lib/hopper; {spoil}")
    for _ in range(2):
        daemon = wire.host.start("hopperd --metrics off", ready="loaded")
        assert "sends as the new instance" in wire.host.finish(daemon, 9)[1]
        instance, sequence = send(wire)
        # The top bits tell the two delegates of a pair apart.
        assert (instance != stored, instance >> 10) == (True, stored >> 10)
        assert wire.judge([udp(), tagged(udp())]) == {"untagged": 1, "passed": 1}
        wire.load(flows=[FLOW])
        assert send(wire) == (instance, sequence + 1)
        wire.host.run(unload)


@pytest.mark.parametrize(
    "stop", ["hopperctl unload", f"hopperctl save; {CRASH}", "hopperd"], ids=lambda stop: stop[:16]
)
def test_stored_heads_refuse_replays_after_a_restart(wire, stop):
    wire.load()
    # More than one netlink message holds.
    frames = [tagged(udp(dport=port), instance=i, sequence=100) for port in range(300) for i in range(3)]
    assert wire.judge(frames) == {"passed": len(frames)}
    if stop == "hopperd":
        assert wire.host.finish(wire.host.start("hopperd", ready="loaded"), signal.SIGTERM)[0] == 0
    wire.host.run(CRASH if stop == "hopperd" else stop)
    wire.load()
    assert wire.judge([*frames, tagged(udp(dport=1), sequence=99)]) == {"replay": len(frames) + 1}
    assert wire.judge([tagged(udp(dport=1), sequence=101)]) == {"passed": 1}


def test_a_bad_bundle_is_refused_and_the_keys_stay(wire):
    wire.load(serial=5)
    other = epoch(number=6, addresses=[B4])
    for cause, contents in {
        "damaged": flipped(encode(other, serial=6), 99),
        "older": encode(other, serial=4),
        "for node": encode(other, serial=6, node="other"),
        "for domain": encode(other, serial=6, domain="mill", domain_id=b"x" * 16),
    }.items():
        wire.host.write("/var/lib/bad", contents)
        status, message = wire.host.attempt("hopperctl load /var/lib/bad")
        assert (status, cause in message) == (1, True)
    assert wire.judge([tagged(udp())]) == {"passed": 1}
    wire.host.run("hopperctl load /var/lib/bad --force")
    assert wire.judge([tagged(udp(), sequence=2), tagged(udp(), epoch=6)]) == {"unknown_epoch": 1, "passed": 1}


@in_one_guest
def test_a_bundle_that_leaves_an_interface_open_says_so(wire):
    wire.load()
    assert "eth0 holds no address of this bundle" in wire.host.load(encode(epoch(addresses=["10.9.0.1"])))


def test_a_large_bundle_loads_whole(wire):
    share = epoch(addresses=[B4], flows=[FLOW])
    share.flows |= {flow(B4, A4, 6, port): share.flows[FLOW] for port in range(20000)}
    count_from(wire.host, 7, 1)
    wire.host.load(encode(share))
    assert wire.host.show()["epochs"][0]["flows"] == 20001
    assert send(wire)[1] == 1


@pytest.mark.parametrize("series", SERIES)
def test_the_modules_life_on_a_kernel_without_ipv6(series):
    with kernels.checking(series, "ipv6.disable=1") as machine:
        host, peer = machine.node("host"), machine.node("peer")
        host.connect("eth0", peer, "eth0", f"address {B_MAC}")
        host.ip(f"address add {B4}/24 dev eth0")
        host.load(encode(epoch(addresses=[B6, B4], flows=[FLOW])))  # the kernel finds the module by its netlink family
        assert "generic" not in host.show()["host"]["drivers"]
        peer.tap("eth0").send_all([tagged(udp()), tagged(udp(ETHER / IP(src=A4, dst="192.0.2.9")))])
        assert (host.show()["passed"], host.drops()["no_key"]) == (1, 1)

        host.ip(f"neighbour add {A4} lladdr {A_MAC} dev eth0")
        sender, tap = host.socket(B4), peer.tap("eth0", 0x0800)
        sender.sendto(b"", (A4, 9))
        daemon = host.start("hopperd", ready="loaded")
        machine.root.run("rmmod hopper; modprobe hopper")
        assert wait_until(lambda: host.output_of(daemon).count("loaded") == 2)
        assert host.show()["serial"] == 1
        sender.sendto(b"", (A4, 9))
        before, after = (Ether(frame)[Hopper] for frame in tap.receive_all(2))
        assert before.instance == after.instance and after.sequence > before.sequence
        # Only out of tree, and unsigned where the kernel knows of signatures.
        assert int(machine.root.read("/proc/sys/kernel/tainted")) & ~8192 == 4096
