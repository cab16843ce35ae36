"""hopperctl doctor, with each fault staged on a node of its own."""

import lzma
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from lab import ROOT
from lab.machine import wait_until
from support import A4, encode, epoch, flipped, packed, tagged, udp
from support.cells import Floor
from support.control import control_epoch, controlled, enrolment
from support.doctor import POLICY, doctor, mend, problems
from support.hopperd import HELD, Site, start
from support.topology import Plant, Wire, bridge

RUNNING = os.uname().release
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
SIGNATURE = b"~Module signature appended~\n"
DROPS_FORWARDED = "table inet filter { chain forward { type filter hook forward priority 0; policy drop; }; }"
MASQUERADES = "table ip nat { chain out { type nat hook postrouting priority 100; oifname to-server masquerade; }; }"


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("ip link set dev to-server mtu 1400", "mtu", "to-server has an MTU of 1400, and the domain's is 1500"),
        (f"nft '{DROPS_FORWARDED}'", "firewall", "the policy of chain forward (nft, table inet filter) drops"),
        (f"nft '{MASQUERADES}'", "nat", "is NAT on the path"),
    ],
    ids=["mtu", "firewall", "nat"],
)
def test_a_fault_on_the_path_is_named_and_its_fix_brings_the_traffic_back(native, tmp_path, fault, check, words):
    plant = Plant(native, tmp_path, POLICY)
    sink, source = plant.server.socket(Plant.SERVER[0], port=5683), plant.client.socket(Plant.CLIENT[0])

    def arrives(patience):
        source.sendto(bytes(1420), sink.getsockname())
        return sink.receive_all(1, patience) == [bytes(1420)]

    assert arrives(10)
    assert not any(map(problems, plant.nodes.values()))
    plant.router.run(fault)
    assert not arrives(0.2)
    assert list(problems(plant.router)) == [check]
    assert check != "nat" or plant.server.drops()["bad_tag"] == 1
    assert words in mend(plant.router, check)
    assert arrives(10)


def test_it_is_of_use_before_any_keys(native):
    node = bridge(native, attach=False)[0]
    node.ip("link set dev near mtu 1300")
    found = doctor(node)
    assert [found[check]["status"] for check in ("kernel", "keys", "mtu", "state")] == [
        "ok",
        "warning",
        "warning",
        "ok",
    ]
    text = node.run("hopperctl doctor")
    assert "warning  keys         none are loaded yet\n" in text
    assert "fix: ip link set dev near mtu 1500\n" in text
    assert node.run("ls /var/lib") == "commands\n"
    assert "is older than 6.1" in node.attempt("setarch --uname-2.6 hopperctl doctor")[1]
    node.attach("far")
    assert "passes nothing" in problems(node)["keys"]["message"]


def test_a_forwarders_ports(native):
    node = bridge(native, attach=False)[0]
    node.attach("near")
    node.load(encode(HELD))
    node.run(f"ip link set dev far xdpgeneric obj {ROOT}/build/bench/empty.bpf.o sec xdp")
    assert "far has another XDP program" in mend(node, "xdp")
    assert "far has no verifier" in mend(node, "interfaces")
    node.run("ethtool -K near rxvlan off rx-vlan-stag-hw-parse off")
    assert "far takes VLAN tags off" in mend(node, "offloads", "warning")
    node.run("hopperctl bypass --for 1h")
    assert "let through" in mend(node, "bypass", "warning")
    node.load(encode(HELD, serial=2, interfaces=["near"]))
    assert "enter it unchecked at far" in problems(node)["interfaces"]["message"]


def test_a_hosts_interface_and_state_folder(native):
    wire = Wire(native, mtu=1400)
    wire.load()
    host = wire.host
    assert "eth0 has an MTU of 1400" in mend(host, "mtu")
    # A host's own firewall and NAT see no tags.
    host.run(f"nft '{DROPS_FORWARDED.replace('forward', 'input')}'")
    assert not problems(host)
    assert "no sound copy" in doctor(host, options="--state /var/lib/other")["state"]["message"]
    host.run("mount -o remount,ro /var/lib")
    assert "Read-only" in mend(host, "state")
    host.run("ip address flush dev eth0")
    assert "no interface holds" in problems(host)["interfaces"]["message"]


def test_with_the_module(booted):
    with booted("6.12")[0].scope() as machine:
        wire = Wire(machine)
        wire.load()
        wire.tap.send_all([flipped(tagged(udp()), -1)])
        assert "bad_tag             1  192.0.2.1 → 192.0.2.2  udp/5683" in wire.host.run("hopperctl drops")
        wire.host.run("mkdir -p /boot; mount -t tmpfs boot /boot; touch /boot/vmlinuz-99.1.0-1-amd64")
        found = doctor(wire.host)
        assert found["module"]["message"].endswith("/updates/hopper.ko, with BTF")
        assert [check for check, finding in found.items() if finding["status"] != "ok"] == ["next_kernel"]
        assert found["next_kernel"]["status"] == "problem"


def test_a_delegates_outside_needs_the_domains_mtu(native, tmp_path):
    policy = """
version: 1
domain: plant
delegates: {cell: {inside: to-plc, outside: outside}}
hosts: {scada: {addresses: [10.0.0.1]}, plc: {addresses: [10.0.0.2], via: cell}}
flows: [{from: scada, to: plc, services: [udp/502]}]
legacy: [arp]
"""
    floor = Floor(native, tmp_path, policy)
    cell, plc = floor.delegate("cell"), floor.host("plc", "10.0.0.2", behind="cell")
    floor.host("scada", "10.0.0.1")
    floor.load("cell")
    cell.ip("link set dev outside mtu 1400", "link set dev to-plc mtu 1300")
    assert "outside has an MTU of 1400" in mend(cell, "mtu")
    assert not problems(cell)
    plc.socket("10.0.0.2").sendto(b"", ("10.0.0.1", 69))
    assert wait_until(lambda: "10.0.0.2 → 10.0.0.1  udp/69" in cell.run("hopperctl drops"), 10)


class Disk:
    """A node with its own /boot, /lib/modules and firmware variables."""

    def __init__(self, machine):
        self.node = machine.node("node")
        self.node.run(
            "mkdir /var/lib/upper /var/lib/work; lib=$(realpath /lib);"
            "mount -t overlay -o lowerdir=$lib,upperdir=/var/lib/upper,workdir=/var/lib/work lib $lib;"
            "mkdir -p /lib/modules;"
            "for folder in /boot /lib/modules /sys/firmware /sys/kernel/security /sys/module; do"
            " mount -t tmpfs ours $folder; done"
        )
        self.built_for = Path(ROOT, "build/kernels/6.12/release").read_text().strip()
        self.real = Path(ROOT, "build/kernels/6.12/module/hopper.ko").read_bytes()

    def install(self, release, contents=None, name="hopper.ko", signed=False):
        contents = contents or self.real.replace(f"vermagic={self.built_for}".encode(), f"vermagic={release}".encode())
        contents += SIGNATURE * signed
        packed = lzma.compress(contents, preset=0) if name.endswith(".xz") else contents
        self.node.write(f"/lib/modules/{release}/updates/{name}", packed)
        self.node.write(f"/lib/modules/{release}/modules.dep", f"kernel/grasshopper.ko:\nupdates/{name}:\n".encode())

    def says(self, check):
        finding = doctor(self.node)[check]
        return f"{finding['status']}: {finding['message']}: {finding['fix']}"


def test_the_module_must_match_and_be_signed_where_the_kernel_asks(native):
    disk = Disk(native)
    assert disk.says("module").startswith("warning: not installed")
    disk.install(RUNNING, disk.real.replace(b"vermagic=", b"vermagic=other-"))
    assert disk.says("module").startswith(f"problem: /lib/modules/{RUNNING}/updates/hopper.ko was built for other-")
    disk.install(RUNNING)
    disk.node.write(SECURE_BOOT, b"\6\0\0\0\0")
    assert (disk.says("module")[:13], disk.says("secure_boot")[:2]) == ("ok: installed", "ok")
    disk.node.write("/sys/kernel/security/lockdown", b"none [integrity] confidentiality\n")
    assert disk.says("secure_boot").startswith("problem: the kernel is locked down and")
    disk.node.write(SECURE_BOOT, b"\6\0\0\0\1")
    assert disk.says("secure_boot").startswith("problem: Secure Boot is on and")
    disk.install(RUNNING, name="hopper.ko.xz", signed=True)
    assert "loads only if the key that signed it is enrolled" in disk.says("secure_boot")
    disk.node.write("/sys/module/hopper/notes/.note.gnu.build-id", b"of some other build")
    assert "the one that is loaded is another build" in disk.node.attempt("hopperctl doctor")[1]


def test_the_next_kernel_needs_its_module(native):
    disk = Disk(native)
    disk.install(RUNNING)
    disk.node.run("mkdir -p /lib/modules/99.3.0/build; touch /boot/vmlinuz-1.0.0")
    assert disk.says("next_kernel").startswith("ok: no newer")
    disk.node.run("touch /boot/vmlinuz-99.1.0-9; mkdir -p /lib/modules/99.1.0-10/kernel")
    assert disk.says("next_kernel").startswith("warning: Linux 99.1.0-10 is installed and has no module")
    assert disk.says("next_kernel").endswith("make module install KERNEL=99.1.0-10")
    disk.install("99.1.0-10")
    assert disk.says("next_kernel").startswith("ok: Linux 99.1.0-10")


def test_the_driver_for_a_tv_card_is_not_our_module(native):
    disk, driver = Disk(native), "kernel/drivers/media/pci/mantis/hopper.ko"
    for release in (RUNNING, "99.1.0"):
        disk.node.write(f"/lib/modules/{release}/{driver}", f"\0vermagic={release} SMP".encode())
        disk.node.write(f"/lib/modules/{release}/modules.dep", f"{driver}:\n".encode())
    assert disk.says("module").startswith("warning: not installed")
    disk.install(RUNNING)
    assert disk.says("next_kernel").startswith("warning: Linux 99.1.0 is installed and has no module")
    disk.node.write("/sys/module/hopper/taint", b"\n")
    assert "driver for a TV card" in disk.says("module")


def test_hopperd_and_the_controller(native):
    site = Site(native)
    site.offer(HELD, serial=3)
    assert doctor(site.node)["controller"]["message"].startswith("192.0.2.1 answered")
    assert not problems(site.node)
    site.offer(HELD, serial=2)
    assert "older" in problems(site.node)["hopperd"]["message"]

    site.node.finish(site.daemon, signal.SIGKILL)
    assert "not running" in problems(site.node)["hopperd"]["message"]
    site.node.run(f"nft '{DROPS_FORWARDED.replace('forward', 'input')}'")
    start(site.node)
    assert "has not answered" in problems(site.node)["controller"]["message"]
    assert "control channel's packets on their way in" in mend(site.node, "firewall")
    site.controller.welcome()
    site.controller.report()
    assert not problems(site.node)


def test_stored_keys_that_are_not_in_force(native):
    node, rebooted = bridge(native)[0], native.node("rebooted")
    node.load(enrolment())
    rebooted.write("/var/lib/hopper/bundle", node.read("/var/lib/hopper/bundle"))
    assert "this node is unprotected" in problems(rebooted)["keys"]["message"]


def test_drops_that_rise_are_told_with_their_cause(native):
    node, near, _ = bridge(native)
    node.load(encode(epoch(number=6, held=[0, 1])))
    near.send_all([udp()] * 3)
    watcher = node.start("hopperctl doctor")
    while " controller " not in node.output_of(watcher):
        near.send_all([tagged(udp())])
        time.sleep(0.05)
    status, text = node.finish(watcher)
    (line,) = [line for line in text.splitlines() if line[9:].startswith("drops")]
    assert (status, line[:37]) == (1, "problem  drops        unknown_epoch: ")
    assert "such as 192.0.2.1 → 192.0.2.2 udp/5683; usually a stale epoch" in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("doctor --for soon", '"soon" is not a time'),
        ("doctor --follow", "doctor has no option --follow"),
        ("drops eth0", 'unexpected argument "eth0"'),
        ("bypass --for 0s", '"0s" is not a time'),
        ("load", "load needs a bundle"),
    ],
)
def test_wrong_usage(native, arguments, words):
    status, output = native.root.attempt(f"hopperctl {arguments}")
    assert (status, words in output) == (2, True)


@pytest.mark.parametrize("has_keys", [True, False])
def test_the_controllers_own_machine_must_let_strangers_in(native, has_keys):
    node = Wire(native, is_b=False).host
    node.run(f"nft '{DROPS_FORWARDED.replace('forward', 'input')}'")
    node.run("nft add rule inet filter input ct state established accept")
    assert doctor(node)["firewall"]["status"] == "ok"
    if has_keys:
        node.load(controlled(epoch(addresses=[A4]), source=packed(A4), control=[control_epoch(held=(), source=A4)]))
    else:
        node.socket(A4, socket.SOCK_RAW, protocol=253)
    assert "control channel's packets on their way in" in mend(node, "firewall")
