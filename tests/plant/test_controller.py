"""The controller and hopperd on this kernel:  admin ── core ── edge ── outpost, with a laptop on core."""

import shutil
import signal
import socket
import time
from datetime import datetime, timedelta

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from lab import agent
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import Socket, wait_until
from support import flipped, tagged, udp

ROUTERS = ("core", "edge", "outpost")
POLICY = """\
version: 1
domain: chain
controller: {host: admin, patience: 3s, drain: 0.05s}
legacy: [arp, nd]
hosts:
  admin: {addresses: [10.0.0.1, "fd00::1"], mac: "02:00:00:00:00:01"}
  laptop: {addresses: 10.0.7.7}
forwarders:
  core:
    class: a
    interfaces:
      up: {addresses: [10.0.0.2/24], mac: "02:00:00:00:00:02"}
      down: {addresses: [10.0.1.1/24], mac: "02:00:00:00:01:01"}
      side:
  edge:
    class: b
    interfaces:
      up: {addresses: [10.0.1.2/24], mac: "02:00:00:00:01:02"}
      down: {addresses: [10.0.2.1/24], mac: "02:00:00:00:02:01"}
  outpost:
    class: b
    interfaces:
      up: {addresses: [10.0.2.2/24], mac: "02:00:00:00:02:02"}
flows:
  - {from: admin, to: laptop, services: tcp/22}
"""
MORE = POLICY + "  - {from: laptop, to: admin, services: tcp/443}\n"


def chain(machine, folder, policy=POLICY, start=True):
    nodes = {name: machine.node(name) for name in ("admin", *ROUTERS)}
    line = list(nodes.values())
    for link, (near, far) in enumerate(zip(line, line[1:], strict=False)):
        near.connect("down", far, "up", *(f"address 02:00:00:00:0{link}:0{end}" for end in (1, 2)))
        for node, port, end in ((near, "down", 1), (far, "up", 2)):
            node.ip(f"address add 10.0.{link}.{end}/24 dev {port}", f"address add fd00:{link}::{end}/64 dev {port}")
            node.run("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
        near.ip(f"route add 10.0.0.0/16 via 10.0.{link}.2", f"route add fd00::/16 via fd00:{link}::2")
        if link:
            far.ip(f"route add 10.0.0.1 via 10.0.{link}.1", f"route add fd00::1 via fd00:{link}::1")
    fleet = Fleet(Domain(folder, policy), nodes.pop("admin"), nodes)
    if start:
        fleet.start(CONTROLLER)
        for name in ROUTERS:
            fleet.enrol(name)
        assert wait_until(fleet.are_current)
    return fleet


@pytest.fixture
def fleet(native, tmp_path):
    return chain(native, tmp_path)


def held(fleet):
    """The serials and epochs that are really in force."""
    shown = [fleet.nodes[name].show() for name in ROUTERS]
    return {(one["serial"], *(epoch["epoch"] for epoch in one["epochs"])) for one in shown}


def test_a_network_with_no_arp_cold_starts_hop_by_hop(native, tmp_path):
    fleet = chain(native, tmp_path, POLICY.replace("legacy: [arp, nd]", ""), start=False)
    fleet.nodes[CONTROLLER].ip("neighbour add 10.0.0.2 lladdr 02:00:00:00:00:02 dev down")
    for name in reversed(ROUTERS):
        enrolment = fleet.domain.enrolment(name)
        assert len(enrolment) < 1024
        fleet.enrol(name, enrolment)
    assert held(fleet) == {(0,)}
    fleet.start(CONTROLLER)
    assert wait_until(fleet.are_current)
    assert held(fleet) == {(1, 1)}
    assert [fleet.nodes[name].show()["admitted"] for name in ROUTERS] == [0, 0, 0]


def test_the_channel_over_ipv6_and_speck(native, tmp_path):
    policy = POLICY.replace("  outpost:\n", '  outpost:\n    address: "fd00:2::2"\n')
    fleet = chain(native, tmp_path, policy + "crypto: {suite: speck-blake3, macs: 7, mac_bytes: 3}")
    fleet.domain.run("rekey", "--control", "--wait")
    assert held(fleet) == {(4, 2)}
    assert [fleet.status()[name]["control_epochs"] for name in ROUTERS] == [[2]] * 3


def test_rekeys_on_a_schedule(fleet):
    fleet.domain.apply(POLICY.replace("patience", "rekey_every: 1s, patience"))
    assert wait_until(lambda: min(one[-1] for one in held(fleet)) >= 3)


def test_a_flow_expires(fleet):
    soon = (datetime.now() + timedelta(seconds=4)).isoformat()
    fleet.domain.apply(MORE.replace("tcp/443", f"tcp/443, expires: '{soon}'"))
    assert len(fleet.domain.secrets_of("laptop").flows) == 2
    assert wait_until(lambda: {one[1:] for one in held(fleet)} == {(2,)})
    assert len(fleet.domain.secrets_of("laptop").flows) == 1
    assert "- flow laptop -> admin: tcp/443" in fleet.domain.run("log")


def test_a_confirmed_policy_stays_and_only_then_rekeys(fleet):
    fleet.domain.apply(POLICY.replace("tcp/22", "tcp/23"), "--confirm-within", "1h", "--wait")
    fleet.domain.run("rekey")
    assert wait_until(lambda: all(fleet.status()[name]["trial"] for name in ROUTERS))
    assert held(fleet) == {(2, 1)}
    fleet.domain.run("confirm", "--wait")
    assert held(fleet) == {(5, 2)}


def test_nodes_undo_by_themselves_a_policy_that_locks_the_controller_out(fleet):
    fleet.domain.apply(POLICY.replace("[arp, nd]", "[nd]").replace('01:02"', '01:99"'), "--confirm-within", "5s")
    assert wait_until(lambda: fleet.nodes["core"].show()["serial"] == 2)
    fleet.kill(CONTROLLER)
    fleet.kill("core")
    fleet.start("core")
    assert wait_until(lambda: held(fleet) == {(1, 1)})
    fleet.start(CONTROLLER)
    assert wait_until(lambda: held(fleet) == {(3, 1)})
    assert fleet.nodes["edge"].show()["legacy"] == {"arp": 100, "nd": 100}


def test_a_forged_flood_raises_few_alarms_that_count_every_packet(native, tmp_path):
    fleet = chain(native, tmp_path, start=False)
    admin = fleet.nodes[CONTROLLER]
    admin.run("mount -t tmpfs dev /dev; mknod /dev/null c 1 3; mknod /dev/urandom c 1 9")
    syslog = Socket(admin, native.call(agent.open_socket, admin.key, socket.AF_UNIX, socket.SOCK_DGRAM, 0))
    syslog.bind(str(tmp_path / "log"))
    admin.run(f"ln -s {tmp_path}/log /dev/log")
    said = []
    fleet.start(CONTROLLER)
    fleet.enrol("core")
    laptop = native.node("laptop")
    fleet.nodes["core"].connect("side", laptop, "eth0")
    assert wait_until(lambda: fleet.are_current() and len(fleet.nodes["core"].show()["forwarder"]["interfaces"]) == 3)

    def alarms():
        said.extend(syslog.receive_all())
        return fleet.domain.json("status")["alarms"]

    def forged(source, port):
        return tagged(udp(Ether(dst="02:00:00:00:00:09") / IP(src=source, dst="10.0.0.1"), dport=port), epoch=1)

    laptop.tap("eth0").send_all([forged("10.0.7.7", 161)] * 40)
    assert wait_until(lambda: sum(alarm["packets"] for alarm in alarms()) == 40)
    claimed = "laptop (10.0.7.7) -> admin (10.0.0.1) udp/161"
    assert [(one["node"], one["interface"], one["flow"]) for one in alarms()] == [("core", "side", claimed)]
    laptop.tap("eth0").send_all([forged(f"10.9.0.{host}", 9) for host in range(250)] * 80)
    assert wait_until(lambda: sum(alarm["packets"] for alarm in alarms()) == 20040)
    assert len(alarms()) < 30
    lines = b"\n".join(said).decode()
    assert f"packets claiming {claimed}" in lines and "alarm: bad_tag at core on side" in lines


def test_replaying_a_nodes_messages_does_not_use_up_its_allowance(fleet):
    tap = fleet.nodes[CONTROLLER].tap("down", 0x0800)
    fleet.kill("core")
    fleet.start("core")
    fleet.domain.run("rekey", "--wait")
    recorded, wire = tap.receive_all(), fleet.nodes["core"].tap("up")
    wire.send_all([*recorded * 50, flipped(recorded[-1], -1)])
    fleet.domain.run("rekey", "--wait")
    assert wait_until(lambda: fleet.domain.json("status")["controller"]["dropped"] == {"bad_tag": 1})
    assert held(fleet) == {(7, 3)}


def test_a_silent_node_holds_a_rekey_up_once_and_comes_back(fleet):
    fleet.signal("outpost", signal.SIGSTOP)
    for _ in range(3):
        assert fleet.domain.json("rekey", "--wait")["warnings"][-1] == "warning: not reached: outpost"
    assert fleet.said().count("going on without outpost") == 1
    fleet.signal("outpost", signal.SIGCONT)
    assert wait_until(lambda: held(fleet) == {(10, 4)})


def test_a_revoked_router_gets_nothing_more_until_it_is_replaced(fleet):
    assert "shared with edge" in fleet.domain.run("revoke", "outpost", "--wait")
    fleet.kill("outpost")
    fleet.start("outpost")
    assert wait_until(lambda: "unknown_epoch" in fleet.nodes["edge"].drops())
    assert (fleet.status()["outpost"]["state"], fleet.nodes["outpost"].show()["serial"]) == ("revoked", 1)
    fleet.kill("outpost")
    fleet.enrol("outpost", fleet.domain.enrolment("outpost", command="replace"))
    assert wait_until(lambda: held(fleet) == {(5, 2)})


@pytest.mark.parametrize("source", ["the nodes", "the log"])
def test_a_restored_controller_catches_up_before_it_issues(fleet, tmp_path, source):
    domain, secret = fleet.domain, ("--passphrase-file", "passphrase")
    (tmp_path / "passphrase").write_text("correct horse battery\n")
    domain.run("backup", "-o", "backup", *secret)
    domain.apply(MORE)
    domain.run("revoke", "outpost", "--wait")
    domain.run("rekey", "--wait")
    before = fleet.nodes["core"].show()
    fleet.kill(CONTROLLER)
    shutil.move(domain.state, tmp_path / "lost")

    domain.run("restore", "backup", *secret, *(("--log", "lost/changes.log") if source == "the log" else ()))
    fleet.start(CONTROLLER)
    assert wait_until(lambda: [text[:10] for text in domain.json("status")["waiting_for"]] == ["the policy"])
    with pytest.raises(RuntimeError, match="issues nothing"):
        domain.enrolment("laptop")
    time.sleep(0.5)
    assert fleet.nodes["core"].show()["serial"] == before["serial"]

    domain.apply(MORE)
    assert wait_until(lambda: fleet.are_current("core", "edge"))
    after = fleet.nodes["core"].show()
    assert after["serial"] > before["serial"] and after["epochs"][0]["epoch"] > before["epochs"][0]["epoch"]
    assert fleet.status()["outpost"]["state"] == "revoked"
    domain.run("rekey", "--control", "--wait")
    assert fleet.status()["edge"]["control_epochs"] == [3]


def test_nodes_set_a_restore_from_an_old_log_right(native, tmp_path):
    fleet = chain(native, tmp_path, start=False)
    domain, secret = fleet.domain, ("--passphrase-file", "passphrase")
    (tmp_path / "passphrase").write_text("correct horse battery")
    for name in ROUTERS:
        fleet.enrol(name)
    domain.run("backup", "-o", "backup", *secret)
    shutil.copy(domain.state / "changes.log", tmp_path / "old.log")
    fleet.start(CONTROLLER)
    assert wait_until(fleet.are_current)
    domain.run("replace", "outpost", "--wait")
    fleet.kill(CONTROLLER)
    shutil.rmtree(domain.state)
    domain.run("restore", "backup", "--log", "old.log", *secret)
    fleet.start(CONTROLLER)
    assert wait_until(lambda: fleet.are_current("core", "edge"))
    assert (fleet.status()["outpost"]["state"], fleet.nodes["outpost"].show()["serial"]) == ("not enrolled", 1)


def test_control_keys_wait_while_the_controllers_own_link_is_down(fleet):
    fleet.nodes["core"].ip("address del 10.0.0.2/24 dev up", "link set dev up arp off")
    fleet.domain.run("revoke", "laptop")
    assert wait_until(lambda: fleet.domain.json("keys")["epochs"][0]["epoch"] == 2)
    fleet.nodes["core"].ip("address add 10.0.0.2/24 dev up", "link set dev up arp on")
    assert wait_until(lambda: [fleet.status()[name]["control_epochs"] for name in ROUTERS] == [[2]] * 3)


def test_a_second_controller_is_refused(fleet):
    status, message = fleet.nodes[CONTROLLER].attempt(f"hopper controller --state {fleet.domain.state}")
    assert (status, "already running" in message) == (1, True)


def test_a_controller_waits_for_its_address_only_if_it_is_told_to(native, tmp_path):
    node, command = native.node("admin"), f"hopper controller --state {Domain(tmp_path, POLICY).state}"
    node.ip("link set dev lo up")
    status, message = node.attempt(command)
    assert (status, "cannot listen on 10.0.0.1" in message) == (1, True)
    pid = node.start(f"{command} --wait-for-address", "waiting for this machine to have the address 10.0.0.1")
    node.ip("address add 10.0.0.1/32 dev lo", "address add fd00::1/128 dev lo")
    assert wait_until(lambda: "is listening" in node.output_of(pid))
    assert node.run("curl -qfs --noproxy '*' 127.0.0.1:9254/health/leading") == "leading\n"
    assert node.finish(pid, signal.SIGTERM)[0] == 0


def test_a_rekey_sends_each_epoch_once_and_all_again_to_a_node_that_may_have_changed(native, tmp_path):
    policy = POLICY.replace("laptop: {addresses: 10.0.7.7}", "outpost: {addresses: 10.0.2.2}")
    fleet = chain(native, tmp_path, policy.replace("laptop, services: tcp/22", "outpost, services: tcp/1000-1099"))
    tap = fleet.nodes["outpost"].tap("up")

    def bytes_for(*command):
        tap.receive_all()
        fleet.domain.run(*command, "--wait")
        return sum(len(frame) for frame in tap.receive_all() if frame[30:34] == bytes([10, 0, 2, 2]))

    epoch_size = len(fleet.domain.bundle("outpost"))
    assert epoch_size < bytes_for("rekey") < 2 * epoch_size
    fleet.kill(CONTROLLER)
    fleet.start(CONTROLLER)
    assert 2 * epoch_size < bytes_for("rekey") < 3.5 * epoch_size
    assert len(held(fleet)) == 1
