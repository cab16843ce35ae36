"""Nodes that sleep: the policy's word, the controller's part, and what the operator is told."""

import json
import struct
import time
from contextlib import ExitStack
from functools import partial

import pytest

from hopper import bundle
from hopper.control import messages
from support.offline_controller import collected, record, running

POLICY = """\
version: 1
domain: plant
controller: {host: admin, patience: 2m, drain: 2s}
hosts:
  admin: {addresses: 10.0.1.5}
  historian: {addresses: 10.0.1.10}
  sensor: {addresses: 10.0.2.31, sleeps: 6h}
flows:
  - {from: sensor, to: historian, services: [udp/4001]}
"""
HOURS = 3600


class Plant:
    """Plays the nodes, and both clocks. The historian is always there."""

    def __init__(self, operator, monkeypatch, stack):
        self.operator, self.monkeypatch, self.stack, self.ahead = operator, monkeypatch, stack, 0
        self.held, self.finished = {}, {}
        for name in ("time", "monotonic", "clock_gettime"):
            monkeypatch.setattr(time, name, partial(self.read_clock, getattr(time, name)))
        operator.apply(POLICY)
        operator.json("enrol historian sensor -o files")
        self.start()

    def read_clock(self, real, *which):
        return real(*which) + self.ahead

    def start(self):
        self.stack.close()
        self.server = self.stack.enter_context(running(self.monkeypatch)).server
        self.finished.clear()

    def peer(self, node):
        return next(peer for peer in self.server._fleet.peers.values() if peer.node == node)

    def report(self, node, waking=None):
        """Loads what is on offer first. Returns the kind of the answer."""
        peer, domain = self.peer(node), self.server.domain
        if not (one := peer.line.installation).generation:
            one.generation, self.server._channel.unsaved[one.identifier] = 1, one
        if peer.offer:
            self.held[node], self.finished[node] = (*peer.offer.target, domain.control.epochs), peer.offer.transfer
        serial, data, control = self.held.get(node, (0, messages.Share(), domain.control.epochs))
        records = [record(1, struct.pack(">QB", serial, 0)), record(12, struct.pack(">BQBQ", 0, 7, 128 + 1, 3))]
        records += [record(2, struct.pack(">I??", one, 0, one == data.sending)) for one in data.epochs]
        records += [record(2, struct.pack(">I??", one.number, 1, 0)) for one in control]
        records += [record(11, struct.pack(">IHQ", *waking, 0))] if waking else []
        self.server._hear(peer, struct.pack(">BII", 1, 1, self.finished.get(node, 0)) + b"".join(records))
        kind = self.server._channel.send.call_args.args[1][0]
        self.server._fleet.work(time.monotonic())
        return kind

    def sync(self, awake=0, sleeps=6 * HOURS):
        """Returns how many bundles it took."""
        taken = next(at for at in range(5) if self.report("sensor", (sleeps, awake)) == messages.CURRENT)
        self.wait(0)
        return taken

    def wait(self, seconds, rounds=1):
        for _ in range(rounds):
            self.ahead += seconds / rounds
            self.server._fleet.last_heard = time.monotonic()
            self.server._publisher._next = 0
            self.server._chores(time.monotonic())
            self.server._fleet.work(time.monotonic())
            self.report("historian")
        self.server._publisher._next = 0
        self.server._chores(time.monotonic())

    def rekey(self, options=""):
        self.operator.json(f"rekey {options}")
        self.wait(15, rounds=10)

    def sent_to_sensor(self):
        """Since the last call."""
        channel, line = self.server._channel, self.peer("sensor").line
        calls = [call for call in channel.method_calls if call.args and call.args[0] is line]
        channel.reset_mock()
        return calls

    def row(self):
        return next(row for row in self.operator.json("status")["nodes"] if row["node"] == "sensor")

    def control_epochs(self):
        return [one.number for one in self.server.domain.control.epochs]


@pytest.fixture
def plant(operator, monkeypatch):
    with ExitStack() as stack:
        made = Plant(operator, monkeypatch, stack)
        made.wait(1, rounds=3)
        made.sync()
        made.wait(3)
        yield made


def test_the_policy_gives_the_time_to_that_node_alone(operator):
    operator.apply(POLICY)
    assert [operator.bundle(node).sleeps for node in ("sensor", "historian")] == [6 * HOURS, 0]
    assert bundle.decode(bundle.encode(operator.bundle("sensor"))).sleeps == 6 * HOURS


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (POLICY.replace("controller: {host: admin, patience: 2m, drain: 2s}\n", ""), "no controller"),
        (POLICY.replace("10.0.1.5}", "10.0.1.5, sleeps: 1h}"), "other nodes depend on it"),
        (f"{POLICY}forwarders: {{sensor: }}", "other nodes depend on it"),
        (POLICY.replace("sleeps: 6h", "sleeps: 6h, unmanaged: true"), "it is no node"),
        (POLICY.replace("6h", "often"), "often"),
        (POLICY.replace("6h", "0s"), "0s"),
        (POLICY.replace("6h", "99999d"), "sleeps"),
    ],
    ids=["no controller", "the controller", "a forwarder", "unmanaged", "no time", "zero", "centuries"],
)
def test_the_policy_refuses_a_sleep_that_cannot_be(operator, policy, cause):
    assert cause in operator.refusal(policy)


def test_it_is_asleep_until_its_time_has_passed_and_then_silent(plant):
    def metric(name):
        (family,) = (one for one in collected() if one.name == f"hopper_controller_{name}")
        return {tuple(one.labels.values()): one.value for one in family.samples}

    plant.wait(6 * HOURS - 60)
    row = plant.row()
    assert (row["state"], row["sleeps"], row["passed"], row["would_drop"]) == ("asleep", 6 * HOURS, 7, {"untagged": 3})
    assert metric("node_due_timestamp_seconds") == {("sensor",): pytest.approx(row["last_contact"] + 6 * HOURS)}
    assert (metric("nodes")["asleep",], metric("nodes")["silent",]) == (1, 0)
    assert not plant.operator.run("status --wait 1s --state state").err
    assert "out_of_touch" not in [
        one["kind"] for one in plant.operator.json("report")["findings"] if "sensor" in str(one)
    ]
    plant.wait(120)
    assert plant.row()["state"] == "silent"


def test_rekeys_and_restarts_send_it_nothing_and_one_bundle_brings_it_back(plant):
    plant.sent_to_sensor()
    for _ in range(3):
        plant.rekey()
        assert not plant.sent_to_sensor()
        plant.start()
    assert plant.server.domain.settled and plant.server.domain.sending == 4
    (finding,) = plant.operator.json("why sensor historian udp/4001")["findings"]
    assert finding["cause"] == "asleep" and "hopper_sync()" in json.dumps(finding)
    assert plant.sync() == 1 and plant.row()["epochs"] == [4]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_rekey_waits_for_as_long_as_it_has_asked_to_stay_awake(plant, restarts):
    plant.sync(awake=40)
    assert plant.row()["state"] == "current"
    if restarts:
        plant.start()
    plant.rekey()
    assert plant.sent_to_sensor() and plant.server.domain.sending == 1
    plant.wait(35, rounds=14)
    assert plant.server.domain.settled and plant.row()["state"] == "asleep"


def test_no_node_sleeps_for_longer_than_the_policy_lets_it(plant):
    plant.sync(sleeps=2**32 - 1)
    assert plant.row()["sleeps"] == 6 * HOURS
    plant.operator.apply(POLICY.replace(", sleeps: 6h", ""))
    plant.wait(HOURS)
    assert plant.row()["state"] == "asleep"
    plant.sync()
    plant.wait(100)
    assert plant.row()["state"] == "silent"


@pytest.mark.parametrize("end", ["it wakes", "its time passes", "the operator insists"])
def test_the_old_control_keys_stay_until(plant, end):
    operator = plant.operator
    plant.rekey("--control")
    plant.rekey()
    plant.wait(5 * HOURS)
    assert plant.control_epochs() == [1, 2] and plant.server.domain.sending == 3
    assert "until these have woken: sensor" in operator.run("status --wait 1s --state state").out
    assert operator.json("status")["control_keys_await"] == {"sensor": pytest.approx(time.time() + HOURS, abs=150)}
    assert "sleepers have: sensor" in operator.run("rekey --step --state state", 1).err
    if end == "it wakes":
        plant.sync()
    elif end == "its time passes":
        plant.wait(HOURS + 150)
    else:
        operator.json("rekey --step --control")
    plant.wait(10, rounds=5)
    assert plant.control_epochs() == [2] and not operator.json("status")["control_keys_await"]
    assert ("enrol --again" in plant.row()["problem"]) == (end != "it wakes")


def test_waiting_for_it_holds_up_no_trial_and_no_revocation(plant):
    plant.rekey("--control")
    plant.operator.apply(POLICY.replace("4001", "4001, ping"), "--confirm-within 10m")
    assert plant.operator.json("revoke historian --dry-run")["stranded"] == []


@pytest.mark.parametrize("missed", [None, "", "--control"])
def test_no_trial_takes_it_back_to_retired_keys(plant, missed):
    if missed is not None:
        plant.rekey(missed)
    plant.operator.apply(POLICY.replace("4001", "4001, ping"), "--confirm-within 10m")
    plant.wait(3, rounds=3)
    plant.sent_to_sensor()
    plant.sync()
    pieces = [call.args[1] for call in plant.sent_to_sensor() if call.args[1][0] == messages.PIECE]
    assert {any(piece[11:15]) for piece in pieces} == {missed is None}


def test_the_wait_for_it_starts_again_after_the_controller_was_cut_off(plant):
    plant.rekey("--control")
    for _ in range(8):
        plant.ahead += HOURS
        plant.server._chores(time.monotonic())
    plant.wait(300, rounds=10)
    assert plant.control_epochs() == [1, 2]
    plant.wait(7 * HOURS, rounds=10)
    assert plant.control_epochs() == [2]


def test_a_linux_host_is_waited_for_and_then_counts_as_asleep(plant):
    plant.report("sensor")
    plant.wait(0)
    assert plant.row()["state"] == "current"
    plant.rekey("--control")
    assert plant.server.domain.sending == 1
    plant.wait(150, rounds=15)
    assert (plant.server.domain.sending, plant.control_epochs(), plant.row()["state"]) == (2, [1, 2], "asleep")


def test_a_sleeper_that_has_its_bundle_holds_up_no_stage(plant):
    plant.operator.apply(POLICY.replace("sleeps", "stage: tag, sleeps"), "--at-once")
    plant.operator.apply(POLICY)
    plant.wait(20, rounds=8)
    assert plant.operator.json("status")["stages"] == {"moving": True, "waiting_for": ["sensor"]}
    plant.sync()
    plant.wait(20, rounds=8)
    assert not plant.operator.json("status")["stages"]["moving"]
