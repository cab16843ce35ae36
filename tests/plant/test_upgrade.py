"""From the last release, built from its commit, to this one and the sealed suite, and back: all under traffic."""

import os
import re
import signal

import pytest

from lab import boot
from lab.fleet import CONTROLLER
from lab.machine import CommandError, wait_until
from support import CRASH
from support.topology import Plant, without_ipv6
from support.upgrading import MODES, NODES, RELEASED, ReleasedPlant, install, losing_nothing, needs_the_release, policy

AES, SEALED = "aes-sha256", "siphash-chacha20"
BY_HAND = """\
version: 1
domain: plant
hosts: {client: {addresses: 10.0.1.10}, server: {addresses: 10.0.2.21}}
forwarders: {router: {class: routers}}
legacy: [arp, nd, mld]
flows:
  - {from: client, to: server, services: [udp/5000, tcp/502]}
"""

pytestmark = needs_the_release


@pytest.fixture
def plant(native, tmp_path):
    admin = without_ipv6(native.node("admin"))
    return ReleasedPlant(native, admin, lambda router: router.connect("admin", admin, "eth0"), tmp_path)


def too_old(plant, text):
    """The nodes that `apply` names in its refusal."""
    try:
        plant.domain.apply(text, "--dry-run")
    except RuntimeError as refusal:
        return set(re.findall(r"(\w+) \(release", str(refusal)))
    return set()


def settle(plant, *command):
    plant.domain.run(*command, "--wait", "2m")
    assert wait_until(plant.are_current)


def seal_encrypt_and_go_back(plant):
    plant.domain.apply(policy(sealed=True, limit=True), "--wait", "2m")
    settle(plant, "rekey", "--control")
    assert (plant.suites(), plant.readable()) == ([{SEALED}, {SEALED}], MODES)
    assert plant.nodes["router"].show()["forwarder"]["replay"] == "limit"
    for encrypt in (True, False, True):
        plant.domain.apply(policy(sealed=True, encrypt=encrypt, limit=True), "--wait", "2m")
        assert plant.readable() == (set() if encrypt else MODES)
    plant.domain.apply(policy(), "--wait", "2m")
    settle(plant, "rekey", "--control")
    assert (plant.suites(), plant.readable()) == ([{AES}, {AES}], MODES)


def test_the_controller_first_and_then_node_by_node(plant):
    with plant.losing_nothing():
        plant.change(CONTROLLER)
        settle(plant, "rekey", "--control")
        for done, name in enumerate(NODES):
            assert wait_until(lambda left=NODES[done:]: too_old(plant, policy(sealed=True)) == set(left), 10)
            assert too_old(plant, policy(limit=True)) == ({"router"} if name == "router" else set())
            with pytest.raises(RuntimeError, match=rf"{name} \(release 0.1.0\).* cannot read '{SEALED}'"):
                plant.domain.apply(policy(sealed=True))
            plant.change(name)
            settle(plant, "rekey")
        seal_encrypt_and_go_back(plant)


@pytest.mark.long
def test_the_nodes_first_and_in_the_end_back_to_the_last_release(plant):
    with plant.losing_nothing():
        for name in reversed(NODES):
            plant.change(name)
        settle(plant, "rekey", "--control")
        plant.change(CONTROLLER)
        assert wait_until(lambda: not too_old(plant, policy(sealed=True)), 30)
        plant.domain.apply(policy(sealed=True, encrypt=True), "--wait", "2m")
        assert (plant.suites(), plant.readable()) == ([{SEALED}, {AES}], set())
        plant.domain.apply(policy(), "--wait", "2m")
        for name in (CONTROLLER, *NODES):
            plant.change(name, released=True)
        settle(plant, "rekey")
        assert plant.readable() == MODES


def test_nodes_with_no_daemon_and_a_router_that_was_attached_by_hand(native, tmp_path):
    plant = Plant(native, tmp_path, BY_HAND, load=False)
    for node in plant.nodes.values():
        install(node, released=True)
    plant.load()
    plant.router.attach("to-client", "to-server")
    source, sink = plant.client.socket(Plant.CLIENT[0]), plant.server.socket(Plant.SERVER[0], port=5000)
    source.connect(sink.getsockname())
    with losing_nothing(native, {bytes(1600): [(source, sink), plant.connect(0, 502)]}, plant.drops):
        for name, node in plant.nodes.items():
            install(node, released=False)
            plant.load(name)
        assert "attach it again" in plant.router.run("hopperctl show")
        plant.domain.apply(BY_HAND.replace("502]", "502], encrypt: true") + f"crypto: {{suite: {SEALED}}}")
        with pytest.raises(CommandError, match="the XDP program that is attached is too old"):
            plant.load("router")
        plant.router.attach("to-client", "to-server")
        for _ in range(2):
            plant.load()
            plant.domain.run("rekey")
        plant.load()
    assert [epoch["suite"] for epoch in plant.router.show()["epochs"]] == [SEALED]
    assert plant.client.show()["host"]["encrypted_flows"] == 2


def reboot_into_the_new_module(plant):
    """The nodes share one kernel, so they all go down together. Their files stay, and nothing else."""
    for name in NODES:
        plant.kill(name, signal.SIGTERM)
        plant.nodes[name].run(CRASH)
    plant.nodes["router"].ip(*(f"link set dev {port} xdp off" for port in ("admin", "near", "far")))
    plant.nodes["router"].run("rm /sys/fs/bpf/tc/globals/*")
    assert wait_until(lambda: not plant.machine.root.attempt("rmmod hopper")[0])
    plant.machine.root.run("modprobe hopper")
    for name in NODES:
        plant.start(name)


@pytest.mark.skipif(
    not os.environ.get("HOPPER_RELEASED_MODULE"), reason="it needs a guest of its own: run 'make test-upgrade'"
)
def test_the_old_module_serves_until_a_reboot(native, tmp_path):
    admin, module = without_ipv6(native.node("admin")), RELEASED / "kernel/hopper.ko"
    with boot.guest("6.12", options="panic_on_warn=1", beside=admin, taps=["eth0"]) as guest:
        guest.root.run(f"modinfo -F depends {module} | tr , ' ' | xargs -r modprobe -a; insmod {module}")
        guest.root.write("/proc/sys/net/ipv6/conf/all/disable_ipv6", b"1")
        guest.root.ip("link add name uplink up type bridge mcast_snooping 0", "link set dev eth0 up master uplink")
        admin.ip("link set dev eth0 up")
        plant = ReleasedPlant(
            guest, admin, lambda router: guest.root.connect("router", router, "admin", "master uplink"), tmp_path
        )
        with plant.losing_nothing(interval=0.1):
            for name in (CONTROLLER, *NODES):
                plant.change(name)
            settle(plant, "rekey", "--control")
            assert {row["release"] for row in plant.status().values()} == {None, "0.2.0"}
            assert too_old(plant, policy(sealed=True)) == {"scada", "sensor"}
            assert plant.nodes["scada"].show()["host"]["datapath"] == "module"
            assert {one["crypto"] for one in plant.nodes["router"].show()["forwarder"]["interfaces"]} == {"tuned"}
            plant.domain.apply(policy(limit=True), "--wait", "2m")
        reboot_into_the_new_module(plant)
        assert wait_until(lambda: not too_old(plant, policy(sealed=True)))
        with plant.losing_nothing(interval=0.1):
            seal_encrypt_and_go_back(plant)
