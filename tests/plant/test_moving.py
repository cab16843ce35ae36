"""Nodes change their addresses, in the policy first or on the machine first, and nobody carries a file.

admin ── router ── switch ── scada, plc, cell (a delegate), gate (a forwarder)
"""

import socket

import pytest
from scapy.layers.l2 import Ether

from hopper.control import kiss
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support.cells import mac_of
from support.upgrading import install, losing_nothing, needs_the_release

ADDRESSES = {"scada": "10.0.1.10", "plc": "10.0.1.20", "cell": "10.0.1.30", "gate": "10.0.1.40"}
POLICY = """\
version: 1
domain: plant
controller: {{host: admin, patience: 1m, drain: 0.05s}}
legacy: [{legacy}]
hosts:
  admin: {{addresses: [10.0.9.5, "fd00:9::5"], mac: "{macs[admin]}"}}
  scada: {{addresses: [{scada}], mac: "{macs[scada]}"}}
  plc: {{addresses: [{plc}], mac: "{macs[plc]}"}}
  valve: {{addresses: 10.0.1.31, via: cell}}
  laptop: {{addresses: 10.0.1.99}}
delegates:
  cell: {{inside: inside, outside: eth0, address: "{cell}"}}
forwarders:
  gate: {{address: "{gate}"}}
  router:
    interfaces:
      admin: {{addresses: [10.0.9.1/24], mac: "{macs[up]}"}}
      lan: {{addresses: [10.0.1.1/24], mac: "{macs[lan]}"}}
flows:
  - {{from: scada, to: plc, services: [udp/5000]}}
"""
MACS = {name: mac_of(name) for name in ("admin", "up", "lan", *ADDRESSES)}


def on_interface(address):
    return f"{address}/64 dev eth0 nodad" if ":" in address else f"{address}/24 dev eth0"


class Plant(Fleet):
    """`listed` has each node's addresses in the policy, and `given` its machine's."""

    def __init__(self, machine, folder, *names, legacy="arp, nd", more="", released=()):
        self.listed, self.given = dict(ADDRESSES), {name: ADDRESSES[name] for name in names}
        self._legacy, self._more = legacy, more
        admin, router, switch = (machine.node(name) for name in ("admin", "router", "switch"))
        nodes = {"router": router} | {name: machine.node(name) for name in names}
        super().__init__(Domain(folder, self.policy()), admin, nodes)
        for node in (switch, *self.nodes.values()):
            node.write("/proc/sys/net/ipv6/conf/default/accept_dad", b"0")
        switch.ip("link add name bridge up type bridge mcast_snooping 0")
        router.connect("admin", admin, "eth0", f"address {MACS['up']}", f"address {MACS['admin']}")
        router.connect("lan", switch, "router", f"address {MACS['lan']}")
        switch.ip("link set dev router master bridge")
        router.run("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
        for port, network in (("admin", 9), ("lan", 1)):
            router.ip(f"address add 10.0.{network}.1/24 dev {port}", f"address add fd00:{network}::1/64 dev {port}")
        admin.ip(*(f"address add {on_interface(address)}" for address in ("10.0.9.5", "fd00:9::5")))
        admin.ip("route add default via 10.0.9.1", "route add default via fd00:9::1")
        admin.ip(f"neighbour add 10.0.9.1 lladdr {MACS['up']} dev eth0")
        for name in names:
            switch.connect(name, nodes[name], "eth0", "master bridge", f"address {MACS[name]}")
            self._add(name, self.given[name])
        if "cell" in names:
            nodes["cell"].connect("inside", machine.node("valve"), "eth0")
        for name in released:
            install(self.nodes[name], released=True)
        self.start(CONTROLLER)
        for name in nodes:
            self.enrol(name)
        assert wait_until(self.are_current)

    def policy(self):
        return POLICY.format(macs=MACS, legacy=self._legacy, **self.listed) + self._more

    def apply(self, *options, **addresses):
        self.listed |= addresses
        self.domain.apply(self.policy(), *options)

    def _add(self, name, address):
        gateway = "fd00:1::1" if ":" in address else "10.0.1.1"
        self.nodes[name].ip(f"address add {on_interface(address)}", f"route replace default via {gateway}")

    def give(self, **addresses):
        for name in addresses:
            self.nodes[name].ip(f"address del {on_interface(self.given[name])}")
        for name, address in addresses.items():
            self._add(name, address)
        self.given |= addresses
        # After a swap, the others' ARP caches would take many seconds to notice.
        for node in self.nodes.values():
            node.run("ip neighbour flush all")

    def settle(self):
        """Waits until no rekey is under way, and each node is current at the address that its machine has."""

        def is_settled():
            status = self.domain.json("status")
            rows = {row["node"]: row for row in status["nodes"]}
            found = {name: (rows[name]["state"], rows[name]["heard_at"]) for name in self.given}
            is_rekeying = any(len(rows[name]["epochs"]) > 1 and not rows[name]["trial"] for name in self.given)
            return found == {name: ("current", at) for name, at in self.given.items()} and not is_rekeying

        assert wait_until(is_settled, 40), (self.status(), {name: self.said(name) for name in self.given})

    def keeps_earlier_keys(self, name):
        return ".source" in self.nodes[name].run("ls /var/lib/hopper")

    def carries_data(self):
        sink = self.nodes["plc"].socket(self.given["plc"], port=5000)
        source = self.nodes["scada"].socket(self.given["scada"])
        source.sendto(b"reading", (self.given["plc"], 5000))
        arrived = sink.receive_all(1)
        sink.close()
        return arrived == [b"reading"]

    def alarms(self):
        return self.domain.json("status")["alarms"]


def test_hosts_move_in_either_order_and_swap(native, tmp_path):
    plant = Plant(native, tmp_path, "scada", "plc")
    plant.apply(scada="10.0.1.11")
    plant.settle()
    said = "scada: it is still at its old address 10.0.1.10; give the machine 10.0.1.11"
    assert said in plant.domain.run("status") and plant.status()["scada"]["address"] == "10.0.1.11"
    plant.give(scada="10.0.1.11", plc="10.0.1.21")
    plant.apply(plc="10.0.1.21")
    plant.settle()
    assert plant.carries_data() and "old address" not in plant.domain.run("status")

    plant.apply(scada="10.0.1.21", plc="10.0.1.11")
    plant.settle()
    plant.give(scada="10.0.1.21", plc="10.0.1.11")
    plant.settle()
    plant.give(scada="10.0.1.11", plc="10.0.1.21")
    plant.apply(scada="10.0.1.11", plc="10.0.1.21")
    plant.settle()
    assert plant.carries_data() and not plant.alarms()
    assert not plant.keeps_earlier_keys("scada") and not plant.keeps_earlier_keys("plc")


def test_no_packet_is_lost_if_both_addresses_are_listed_for_a_while(native, tmp_path):
    plant = Plant(native, tmp_path, "scada", "plc", legacy="arp, nd, mld")
    scada, plc = plant.nodes["scada"], plant.nodes["plc"]

    def readings_for(address):
        source, sink = scada.socket("10.0.1.10"), plc.socket(address, port=5000)
        source.connect((address, 5000))
        # What a stack says unasked is `no_flow`.
        return losing_nothing(native, {100: [(source, sink)]}, lambda: {*scada.drops(), *plc.drops()} - {"no_flow"})

    with readings_for("10.0.1.20"):
        plant.apply("--wait", plc="10.0.1.20, 10.0.1.21")
        plc.ip("address add 10.0.1.21/24 dev eth0")
        plant.apply("--wait", plc="10.0.1.21, 10.0.1.20")
        plant.given["plc"] = "10.0.1.21"
        plant.settle()
    with readings_for("10.0.1.21"):
        plant.apply("--wait", plc="10.0.1.21")
        plc.run("echo 1 >/proc/sys/net/ipv4/conf/eth0/promote_secondaries; ip address del 10.0.1.20/24 dev eth0")
        plant.settle()


def test_a_delegate_and_a_forwarder_change_their_family(native, tmp_path):
    plant = Plant(native, tmp_path, "cell", "gate", more="crypto: {macs: 32, mac_bytes: 4}")
    plant.give(cell="fd00:1::30")
    plant.apply(cell="fd00:1::30", gate="fd00:1::40")
    plant.settle()
    plant.give(gate="fd00:1::40")
    plant.settle()
    plant.give(gate="10.0.1.41")
    plant.apply(cell="10.0.1.32", gate="10.0.1.41")
    plant.settle()
    plant.give(cell="10.0.1.32")
    plant.settle()
    assert not plant.alarms()


@pytest.mark.long
def test_a_move_outlasts_further_changes_and_restarts(native, tmp_path):
    plant = Plant(native, tmp_path, "gate", more="crypto: {suite: siphash-chacha20}")
    for address in ("10.0.1.41", "10.0.1.42"):
        plant.apply(gate=address)
        plant.settle()
    for name in ("gate", CONTROLLER):
        plant.kill(name)
        plant.start(name)
        plant.domain.run("rekey")
        plant.settle()

    # Neither is running while the policy and the machine change, and the controller's key is the older.
    plant.kill(CONTROLLER)
    saved = (plant.domain.state / "state.db").read_bytes()
    plant.start(CONTROLLER)
    assert wait_until(lambda: plant.said("gate").count("associated") == 3)
    for name in ("gate", CONTROLLER):
        plant.kill(name)
    (plant.domain.state / "state.db").write_bytes(saved)
    plant.apply(gate="10.0.1.43")
    plant.give(gate="10.0.1.43")
    for name in (CONTROLLER, "gate"):
        plant.start(name)
    plant.settle()


def test_a_move_on_trial_is_undone_or_lapses(native, tmp_path):
    plant = Plant(native, tmp_path, "gate")
    gate = plant.nodes["gate"]
    plant.give(gate="10.0.1.41")
    plant.apply("--confirm-within", "1h", gate="10.0.1.41")
    plant.settle()
    plant.domain.run("undo")
    plant.settle()
    assert "still at its old address 10.0.1.41" in plant.status()["gate"]["problem"]
    plant.give(gate="10.0.1.40")
    plant.settle()

    # The controller is down while the machine moves and the trial runs out, so the node has to keep untried keys.
    plant.apply("--confirm-within", "3s", gate="10.0.1.42")
    assert wait_until(lambda: gate.show()["trial"] is not None)
    plant.kill(CONTROLLER)
    plant.give(gate="10.0.1.42")
    assert wait_until(lambda: gate.show()["trial"] is None)
    plant.start(CONTROLLER)
    plant.settle()
    assert plant.status()["gate"]["address"] == "10.0.1.40"


def test_the_old_address_ends_with_the_control_keys(native, tmp_path):
    plant = Plant(native, tmp_path, "gate")
    plant.apply(gate="10.0.1.41")
    plant.settle()
    assert plant.keeps_earlier_keys("gate")
    plant.domain.run("revoke", "laptop")
    assert wait_until(lambda: plant.status()["router"]["control_epochs"] == [2])
    assert plant.status()["gate"]["state"] != "current"
    plant.give(gate="10.0.1.41")
    plant.settle()
    assert not plant.keeps_earlier_keys("gate") and plant.status()["gate"]["control_epochs"] == [2]


def test_a_recorded_invitation_does_not_move_a_node_back(native, tmp_path):
    plant = Plant(native, tmp_path, "gate")
    tap = plant.nodes["router"].tap("lan")
    plant.give(gate="10.0.1.41")
    plant.apply(gate="10.0.1.41")
    plant.settle()
    frames = [frame for frame in tap.receive_all() if frame[12:14] == b"\x08\x00" and frame[23] == 253]
    recorded = [frame for frame in frames if frame[34 + 16 + frame[37] + 9] == kiss.INVITATION]
    assert {Ether(frame).payload.dst for frame in recorded} == {"10.0.1.41"}
    plant.give(gate="10.0.1.42")
    plant.apply(gate="10.0.1.42")
    plant.settle()
    plant.nodes["gate"].ip("address add 10.0.1.41/24 dev eth0")
    arrivals = plant.nodes["gate"].socket("10.0.1.41", socket.SOCK_RAW, protocol=253)
    tap.send_all(recorded)
    assert arrivals.receive_all(len(recorded))
    plant.domain.run("rekey")
    plant.settle()
    assert plant.said("gate").count("invites this node to 10.0.1.41") == 1


def test_a_host_moves_where_there_is_no_arp(native, tmp_path):
    plant = Plant(native, tmp_path, "scada", legacy="")
    plant.kill("scada")
    plant.apply(scada="10.0.1.11")
    assert wait_until(lambda: plant.are_current("router"))
    plant.start("scada")
    assert wait_until(lambda: plant.nodes["scada"].show()["serial"] > 1)
    plant.give(scada="10.0.1.11")
    plant.settle()
    assert wait_until(lambda: "10.0.1.10 " not in plant.nodes["router"].run("ip neighbour show nud permanent"))


@needs_the_release
@pytest.mark.parametrize("released", ["gate", CONTROLLER])
def test_with_the_last_release_the_policy_goes_first(native, tmp_path, released):
    plant = Plant(native, tmp_path, "gate", released=[released])
    plant.apply(gate="10.0.1.41")
    assert wait_until(lambda: plant.nodes["gate"].show()["serial"] == 2)
    plant.give(gate="10.0.1.41")
    plant.domain.run("rekey", "--wait")
    assert plant.nodes["gate"].show()["epochs"][0]["epoch"] == 2
