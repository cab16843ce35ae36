"""hopperd on a router, on this kernel, with a controller that the test plays."""

import re
import shutil
import signal
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from hopper import __version__
from hopper.control import kiss
from hopper.domain.abilities import FIRST_RELEASE
from hopper.protocol import Parameters
from lab import ROOT, XDP_OBJECT
from support import (
    A4,
    A6,
    A_MAC,
    ALL_SUITES,
    B4,
    B6,
    B_MAC,
    NEW_RECORDS,
    SEALED,
    encode,
    epoch,
    flipped,
    flow,
    packed,
    tagged,
    udp,
)
from support.control import CONTROL, KEY, control_epoch, controlled, enrolment
from support.hopperd import HELD, NEIGHBOURS, STATE, Site, attached, local_socket, soon, start
from support.topology import bridge


@pytest.fixture
def site(native):
    return Site(native)


@pytest.mark.parametrize(("ipv6", "suite"), [(False, "aes-sha256"), (True, "speck-blake3"), (True, "siphash-chacha20")])
def test_an_enrolment_brings_the_rest(native, ipv6, suite):
    site = Site(native, ipv6, Parameters(suite))
    assert (site.first_report.serial, site.first_report.data, site.first_report.control) == (0, ((), None), ((1,), 1))
    status = site.node.show()
    assert (status["enrolled"], status["epochs"], status["controllers"][1]["address"]) == (True, [], A6)

    large = epoch(held=[0, 1], revoked=[flow(A4, B4, 6, port) for port in range(3000)])
    report = site.offer(large, serial=3, note=b"for a restored controller")
    assert (report.serial, report.data, report.problem) == (3, ((5,), 5), "")
    following = epoch(number=6, send=False, held=[2, 3])
    assert site.offer(following, kept={5: True}, serial=3, note=b"later").data == ((5, 6), 5)
    assert site.node.read(f"{STATE}/bundle") == site.bundle(large, following, serial=3, note=b"later")
    assert site.restart().note == b"later"
    assert not {"bad_tag", "wrong_port", "malformed"} & set(site.node.drops())


def test_the_enrolment_file_never_rolls_the_key_back_and_can_go(site):
    site.offer(HELD, serial=3)
    assert (site.restart().serial, site.hello.generation) == (3, 1)
    assert "already enrolled" in site.node.run("hopperctl enrol /var/lib/given")
    assert (site.restart("rm /var/lib/given").serial, site.hello.generation) == (3, 2)
    assert "cannot read" not in site.node.output_of(site.daemon)
    stored = bytes.fromhex(site.node.run(f"cat {STATE}/* | od -An -v -tx1"))
    assert [kiss.next_key(KEY, generation) in stored for generation in range(4)] == [False, False, False, True]


def test_it_notices_what_is_done_by_hand(site):
    site.node.load(site.bundle(HELD, serial=4))
    assert site.controller.report(lambda report: report.serial).serial == 4

    site.node.write("/var/lib/foreign", enrolment(2, b"stranger", node="other"))
    assert "foreign" in site.node.attempt("hopperctl enrol /var/lib/foreign")[1]
    assert "delete" in site.node.load(enrolment(2, b"second..", **site.settings))
    hello, report = site.controller.welcome(), site.controller.report()
    assert (hello.identifier, hello.generation, report.serial, report.data) == (b"second..", 0, 0, ((5,), 5))
    site.restart()
    assert site.hello.identifier == b"second.."

    site.offer(HELD, serial=5, trial=600)
    assert site.node.run(f"hopperctl unload; ls {STATE}") == ""
    assert soon(lambda: "keys are gone" in site.node.output_of(site.daemon))
    assert attached(site.node) == {"eth0"}


def test_a_bundle_that_is_refused_or_cannot_be_stored_is_a_problem(site):
    site.offer(HELD, serial=3)
    for cause, report in {
        "older": site.offer(HELD, serial=2),
        "foreign": site.offer(HELD, serial=4, node="other"),
        "does not have": site.offer(kept={9: True}, serial=4),
    }.items():
        assert (report.serial, cause in report.problem) == (3, True)
    site.node.run(f"mkdir {STATE}/.next")
    report = site.offer(HELD, serial=4)
    assert (report.serial, site.node.show()["serial"], "cannot write" in report.problem) == (3, 3, True)
    site.node.run(f"rmdir {STATE}/.next")
    report = site.offer(HELD, serial=4)
    assert (report.serial, report.problem) == (4, "")


def test_a_trial_outlasts_a_restart_and_ends_by_itself(site):
    site.offer(HELD, serial=3)
    assert site.offer(kept={5: True}, serial=4, trial=5).trial
    assert site.node.read(f"{STATE}/bundle") == site.bundle(HELD, serial=3)
    report = site.restart()
    assert (report.serial, report.trial) == (4, True)
    assert 0 < site.node.show()["trial"] <= 6
    assert site.controller.report(lambda report: not report.trial).serial == 3
    assert (site.node.show()["serial"], site.node.show()["trial"]) == (3, None)


def test_a_trial_ends_with_a_reboot_or_a_confirmation(site):
    site.offer(HELD, serial=3)
    site.offer(HELD, serial=4, trial=600)
    path = site.node.run(f"ls {STATE}/*.trial").strip()
    other_boot = flipped(site.node.read(path)[:-4], 8)
    site.node.write(path, other_boot + zlib.crc32(other_boot).to_bytes(4))
    assert site.restart().serial == 3

    site.offer(epoch(number=6, held=[0, 1]), serial=4, trial=600)
    assert not site.offer(kept={6: True}, serial=4).trial
    report = site.restart()
    assert (report.serial, report.trial, report.data) == (4, False, ((6,), 6))


def test_hellos_take_turns_in_two_control_epochs(site):
    site.offer(HELD, control=[control_epoch(send=False), control_epoch(2)])
    site.node.finish(site.daemon, signal.SIGKILL)
    site.controller.tap.receive_all()
    start(site.node)
    assert [site.controller.receive() and site.controller.epoch - CONTROL for _ in range(3)] == [1, 0, 1]
    site.controller.welcome()
    site.controller.report()
    assert site.controller.epoch == CONTROL


def test_bad_tags_are_told_in_batches_that_miss_none(site):
    log = local_socket(site.node)
    log.bind(f"/proc/{site.daemon}/root/dev/log")
    site.offer(HELD)
    site.controller.tap.send_all([flipped(tagged(udp()), -1)] * 3)
    drops, first_at = [], time.monotonic()
    while sum(drop.packets for drop in drops) < 3:
        drops += site.controller.report(lambda report: report.drops).drops
    assert {(drop.flow, drop.reason, drop.interface) for drop in drops} == {(flow(A4, B4, 17, 5683), "bad_tag", "eth0")}
    assert f"on eth0, claiming {A4} to {B4}, protocol 17, port 5683".encode() in log.recv(999)

    # The verifier holds the first two keys, so only hopperd sees the last MAC.
    forged = flipped(site.controller.frame(b"x"), 14 + 20 + 16 + 19)
    flood = [flipped(tagged(udp(dport=port)), -1) for port in range(500)]
    site.controller.tap.send_all([*flood, *[forged] * 9, tagged(udp(), epoch=9)])
    report = site.controller.report(lambda report: report.drops)
    assert time.monotonic() - first_at > 4.5
    assert [drop.reason for drop in report.drops] == ["bad_tag"] * 7 + ["unknown_epoch"]
    assert (report.drops[0].packets, report.drops[6].flow) == (9, None)
    assert sum(drop.packets for drop in report.drops[:7]) == 509


def test_neighbours_follow_addresses_and_bundles(site):
    def entries():
        return {tuple(line.split()[0:5:2]) for line in site.node.run("ip neighbour show nud permanent").splitlines()}

    assert entries() == {(A4, "eth0", A_MAC)}
    site.node.ip(f"address add {B6}/64 dev eth0", "link set eth0 down", "link set eth0 up")
    site.node.ip(f"address replace {B6}/64 dev eth0", f"route add default via {A4}")
    assert soon(lambda: entries() == {(A4, "eth0", A_MAC), (A6, "eth0", A_MAC)})
    site.node.ip(f"neighbour add 192.0.2.77 lladdr {B_MAC} dev eth0")
    site.offer(HELD, neighbours={packed(at): NEIGHBOURS[packed(A4)] for at in (A4, "10.9.9.9")})
    assert entries() == {(A4, "eth0", A_MAC), ("192.0.2.77", "eth0", B_MAC)}


def test_it_attaches_to_ports_as_they_appear_and_follows_the_patterns(native):
    node = native.node("router")
    daemon = start(node, controlled(HELD))
    node.ip(
        "link add a0 type veth peer b0",
        "link add a1 mtu 9000 type veth peer b1 mtu 9000",
        "link add a2 type vxlan id 2",
    )
    assert soon(lambda: attached(node) == {"a0", "b0", "a1", "b1"})
    assert ["hopper_xdp_frag" in node.run(f"ip link show {name}") for name in ("a0", "a1")] == [False, True]
    node.load(controlled(HELD, interfaces=["a*"]))
    assert soon(lambda: attached(node) == {"a0", "a1", "a2"})
    assert "attached to a2 in generic mode" in node.output_of(daemon)
    node.finish(daemon, signal.SIGKILL)
    assert attached(node) == {"a0", "a1", "a2"}


def test_a_foreign_program_is_left_alone_and_reported(site):
    site.offer(HELD, interfaces=["eth0"])
    site.node.ip("link add a0 type veth peer b0", f"link set a0 xdp obj {ROOT}/build/bench/empty.bpf.o sec xdp")
    assert "a0 has an XDP program that hopperd did not attach" in site.offer(HELD).problem
    assert "a0 has" in site.restart().problem
    assert attached(site.node) == {"eth0", "b0"}
    site.node.ip("link set a0 xdp off")
    site.controller.report(lambda report: not report.problem)
    assert attached(site.node) == {"eth0", "a0", "b0"}


def test_it_reports_what_it_can_read_and_no_more_than_the_attached_program_can(site):
    ours, sealed = site.first_report.abilities, epoch(SEALED, 6, held=[0, 1])
    assert (ours.release, ours.suite_names(), ours.lacks(ALL_SUITES, NEW_RECORDS)) == (__version__, ALL_SUITES, [])
    site.offer(HELD, serial=2)

    # The loader knows the first release's program by its lack of this map.
    site.node.write("/var/lib/earlier.o", Path(XDP_OBJECT).read_bytes().replace(b"hopper_copies", b"hopper_others"))
    site.node.finish(site.daemon, signal.SIGKILL)
    site.node.run("ip -force link set dev eth0 xdp obj /var/lib/earlier.o sec xdp")
    site.daemon = start(site.node, options="--object /nowhere")
    site.controller.welcome()
    less = site.controller.report().abilities
    assert (less.release, less.suites, less.records) == (__version__, FIRST_RELEASE.suites, FIRST_RELEASE.records)
    assert "of an earlier release" in site.node.run("hopperctl show")
    for report in (site.offer(sealed, serial=3), site.offer(HELD, serial=3, limits_replays=True)):
        assert (report.serial, "too old for it" in report.problem) == (2, True)

    assert site.restart().abilities == ours
    assert site.offer(sealed, serial=3, limits_replays=True).serial == 3


def test_it_is_ready_with_few_privileges_and_little_memory(native):
    node = bridge(native, attach=False)[0]
    manager = local_socket(node)
    manager.bind("\0manager")
    daemon = start(node, controlled(HELD), program="env NOTIFY_SOCKET=@manager hopperd")
    assert (manager.recv(99), attached(node)) == (b"READY=1", {"near", "far"})
    facts = dict(re.findall(r"(\w+):\s+(\w+)", node.read(f"/proc/{daemon}/status").decode()))
    net_admin_and_bpf = f"{1 << 12 | 1 << 39:016x}"
    assert [facts[name] for name in ("CapEff", "CapPrm", "CapBnd", "NoNewPrivs")] == [net_admin_and_bpf] * 3 + ["1"]
    assert int(facts["VmRSS"]) < 10240
    node.run(f"flock -w 5 {STATE} true")


def test_without_its_object_it_serves_what_is_attached_or_fails(native):
    node, near, far = bridge(native, attach=False)
    node.write("/var/lib/given", encode(HELD))
    for path, cause in (("/nowhere", "cannot read the XDP object /nowhere"), ("/var/lib/given", "not an XDP object")):
        status, message = node.attempt(f"hopperd --bundle /var/lib/given --object {path}")
        assert (status, cause in message) == (1, True)
    node.attach("near")
    start(node, encode(epoch(number=6, held=[0, 1]), serial=2), "--object /nowhere")
    near.send_all([tagged(udp(), epoch=6)])
    assert len(far.receive_all(1)) == 1


@pytest.mark.long
def test_upgrades_lose_nothing_even_to_another_layout(native, tmp_path):
    for name in ("Makefile", "Kconfig", "common", "bpf", "packaging", "userspace"):
        source = Path(ROOT, name)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / name)
    (tmp_path / ".config").write_text("CONFIG_HOPPER_CACHE_KIB=1024\n")
    subprocess.run(["make", "-sj2", "node"], cwd=tmp_path, check=True)

    node, near, far = bridge(native, attach=False)
    node.run(f"ip link set near xdpgeneric obj {XDP_OBJECT} sec xdp")
    node.load(encode(HELD))
    burst, sent = [tagged(udp(dport=port)) for port in range(100)], 0
    for program in ["hopperd", f"{tmp_path}/build/bin/hopperd"] * 2 + ["hopperd"]:
        daemon = node.start(program)
        while "loaded" not in (output := node.output_of(daemon)):
            assert "cannot" not in output
            near.send_all(burst)
            assert len(far.receive_all(len(burst))) == len(burst)
            sent += len(burst)
        assert "replaced the verifier on near" in output
        node.finish(daemon, signal.SIGKILL)
    assert "xdpgeneric" in node.run("ip link show near")
    assert node.show()["passed"] == sent > 0
    node.attach("far")  # the pins fit this build again
