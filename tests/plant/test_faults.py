"""Staged faults, and the command that names each:  scada ── router ── plc, with the controller on a third port."""

import contextlib
import json
import signal
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import doctor, lease_record
from support.leases import without_chance
from support.topology import Plant

ADDRESSES = {"admin": "10.0.0.5", "scada": "10.0.1.5", "plc": "10.0.2.5"}
POLICY = """\
version: 1
domain: faults
controller: {host: admin, patience: 1s, drain: 0.05s}
legacy: [arp]
hosts:
  admin: {addresses: 10.0.0.5}
  scada: {addresses: 10.0.1.5}
  plc: {addresses: 10.0.2.5}
forwarders:
  router: {interfaces: {admin: {addresses: 10.0.0.1/24}, scada: , plc: {addresses: 10.0.2.1/24}}}
flows:
  - {from: scada, to: plc, services: [udp/5000-5002]}
"""


def plug_in(machine, router, name, address):
    host, gateway = machine.node(name), address[:-1] + "1"
    host.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
    router.connect(name, host, "eth0")
    router.ip(f"address add {gateway}/24 dev {name}")
    host.ip(f"address add {address}/24 dev eth0", f"route add default via {gateway}", "link set lo up")
    return host


@pytest.fixture
def fleet(native, tmp_path):
    router = native.node("router")
    router.write("/proc/sys/net/ipv4/ip_forward", b"1")
    nodes = {name: plug_in(native, router, name, address) for name, address in ADDRESSES.items()}
    fleet = Fleet(Domain(tmp_path, POLICY), nodes.pop("admin"), {"router": router, **nodes})
    fleet.start(CONTROLLER)
    for name in ("router", *nodes):
        fleet.enrol(name)
    assert wait_until(fleet.are_current)
    return fleet


def send(node, port, count=1):
    sender = node.socket(ADDRESSES["scada"])
    for _ in range(count):
        with contextlib.suppress(OSError):
            sender.sendto(b"open the gate", (ADDRESSES["plc"], port))


def why(fleet, port, options=""):
    return fleet.nodes[CONTROLLER].attempt(f"hopper why scada plc udp/{port} --state {fleet.domain.state} {options}")


def blames(fleet, port):
    """The first finding that rests on drops."""

    def found():
        return [one for one in json.loads(why(fleet, port, "--json")[1])["findings"] if one["drops"]]

    assert wait_until(found, 30), why(fleet, port, "--json")[1]
    finding = found()[0]
    return finding["cause"], finding["node"], finding["drops"]["reason"]


def test_a_missing_flow_and_nat_on_the_path(fleet):
    assert "No node has reported a drop" in why(fleet, 5000)[1]
    send(fleet.nodes["scada"], 6000)
    fleet.nodes["router"].run(
        "nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; };"
        "add rule ip nat out ip saddr 10.0.1.5 oifname plc masquerade'"
    )
    send(fleet.nodes["scada"], 5000)

    assert blames(fleet, 6000) == ("missing_flow", "scada", "no_flow")
    status, text = why(fleet, 6000)
    assert (status, "- {from: scada, to: plc, services: [udp/6000]}" in text) == (1, True)
    assert blames(fleet, 5000) == ("nat", "plc", "bad_tag")
    assert "10.0.2.1 in place of 10.0.1.5: NAT on router" in why(fleet, 5000)[1]
    assert json.loads(why(fleet, 5001, "--json")[1])["findings"] == []


@pytest.mark.long
def test_a_clone_and_a_stale_epoch(fleet):
    scada, router = fleet.nodes["scada"], fleet.nodes["router"]
    fleet.signal("scada", signal.SIGSTOP)
    image = {name: scada.read(f"/var/lib/hopper/{name}") for name in scada.run("ls /var/lib/hopper").split()}
    # Two machines start from one disk image, one after the other. By chance, the second could begin ahead of the first.
    without_chance(scada)
    for _ in range(2):
        scada.run("hopperctl unload")
        for name, contents in image.items():
            scada.write(f"/var/lib/hopper/{name}", contents)
        scada.load(image["bundle"])
        send(scada, 5000, 40)
    assert blames(fleet, 5000) == ("cloned_node", "plc", "replay")

    fleet.domain.run("rekey", "--wait")
    send(scada, 5001)
    assert router.drops()["unknown_epoch"] == 1
    assert blames(fleet, 5001) == ("stale_epoch", "router", "unknown_epoch")
    assert (
        "scada has missed a rekey: it was last heard with epoch 1, and the domain is at epoch 2" in why(fleet, 5001)[1]
    )

    page = fleet.nodes[CONTROLLER].run("busybox wget -q -O - http://127.0.0.1:9254/metrics")
    samples = {
        (one.name.removeprefix("hopper_controller_"), *one.labels.values()): one.value
        for family in text_string_to_metric_families(page)
        for one in family.samples
    }
    assert (samples["epoch",], samples["nodes", "silent"], samples["node_state", "scada", "silent"]) == (2, 1, 1)
    assert samples["node_dropped_packets_total", "router", "unknown_epoch"] == 1


def test_a_cloned_bundle_is_named_at_the_receiver(native, tmp_path):
    plant = Plant(native, tmp_path, doctor.POLICY)
    receiver = plant.server.socket(plant.SERVER[0], port=5683)
    findings = []
    for instance in (1, 2):
        plant.client.run("hopperctl unload")
        [lease] = plant.client.run("ls /var/lib/hopper/*.lease").split()
        plant.client.write(lease, lease_record(instance, 1))
        plant.load("client")
        plant.client.socket(plant.CLIENT[0]).sendto(b"reading", (plant.SERVER[0], 5683))
        assert receiver.receive_all(1) == [b"reading"]
        findings.append(doctor.doctor(plant.server)["clones"])
    assert [finding["status"] for finding in findings] == ["ok", "warning"]
    assert "two machines have sent as 10.0.1.10 in epoch 1: a cloned bundle" in findings[1]["message"]


def test_metrics_at_a_place_that_cannot_be_had(native, tmp_path):
    admin = native.node("admin")
    admin.ip("link set lo up", "address add 10.0.0.5/24 dev lo")
    command = f"hopper controller --state {Domain(tmp_path, POLICY).state}"
    assert "write it like 127.0.0.1:9254" in admin.attempt(f"{command} --metrics 9254")[1]
    assert admin.attempt(f"{command} --metrics 192.0.2.1:9254")[0] == 1
    admin.socket("127.0.0.1", socket.SOCK_STREAM, 9254).listen()
    assert "warning: cannot serve metrics" in admin.output_of(admin.start(command, "listening"))
