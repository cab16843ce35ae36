"""The controller's loop, with no network: reports go straight in."""

import math
import struct

import pytest

from hopper.bundle import pack_flow
from hopper.control import server
from hopper.protocol import ENCRYPTED, VERDICTS, Flow
from support.offline_controller import collected, record, running

POLICY = """\
version: 1
domain: plant
controller: admin
stage: observe
hosts:
  admin: {addresses: 10.0.1.5}
  scada: {addresses: 10.0.1.10, mac: "02:00:00:00:01:10"}
  relay: {addresses: 10.0.1.11, mac: "02:00:00:00:01:11"}
multicast: {trip: {address: "01:0c:cd:01:00:01", members: scada}}
flows: {from: relay, to: trip, services: goose}
"""
ENFORCING = POLICY.replace("observe", "enforce")
NODES = ("admin", "scada", "relay")

pytestmark = pytest.mark.stores("sqlite", "postgresql")


@pytest.fixture
def controller(operator, monkeypatch):
    operator.apply(POLICY)
    operator.json("enrol --all -o files")
    with running(monkeypatch) as controller:
        yield controller


def stages(operator):
    return {row["stage"] for row in operator.json("status")["nodes"]}


@pytest.mark.parametrize("options", ["", "--confirm-within 1h"])
def test_raising_waits_for_a_node_however_long(operator, controller, options):
    operator.apply(ENFORCING, options)
    controller.now += 86400
    controller.rounds(10, ("admin", "scada"))
    assert stages(operator) == {"observe"} and operator.json("status")["stages"]["waiting_for"] == ["relay"]
    assert "enrolled and current: relay." in operator.run("status --state state").out
    assert "has not reached" in operator.run("status --wait 0.1s --state state", 1).err
    controller.rounds(5, NODES)
    assert stages(operator) == {"enforce"} and operator.json("status --wait 1s")["stages"]["waiting_for"] == []


def test_lowering_goes_on_without_a_silent_node(operator, controller):
    operator.apply(ENFORCING)
    controller.rounds(6, NODES)
    operator.apply(POLICY)
    controller.rounds(10, ("admin", "scada"))
    assert stages(operator) == {"enforce"}
    controller.now += 86400
    controller.rounds(5, ("admin", "scada"))
    assert stages(operator) == {"observe"}


def test_stages_wait_for_packets_on_their_way_but_leave_enforce_at_once(operator, controller):
    slow = "controller: {host: admin, drain: 1h}"
    operator.apply(ENFORCING.replace("controller: admin", slow), "--at-once")
    controller.rounds(2, NODES)
    operator.apply(POLICY.replace("controller: admin", slow))
    controller.rounds(10, NODES)
    assert stages(operator) == {"tag"}
    controller.now += 3600
    controller.rounds(5, NODES)
    assert stages(operator) == {"observe"}


def test_a_node_that_keeps_changing_its_word_cannot_hold_a_step_up_for_ever(operator, controller):
    operator.apply(ENFORCING)
    controller.tick()
    serial = controller.server.domain.serial
    for wait, steps in ((0, 0), (600, 1)):
        for node in NODES:
            controller.hear(node)
        controller.server._fleet.last_move = math.inf
        controller.now += wait
        controller.tick()
        assert controller.server.domain.serial == serial + steps


def test_a_bypass_raises_one_alarm_each_time_that_it_begins(operator, controller):
    for flags in (0, 2, 2, 0, 6):
        controller.hear("scada", flags)
    controller.tick()
    assert sum("alarm: bypass at scada" in call.args[0] for call in server.say.call_args_list) == 2
    assert "observe (BPF), BYPASSED" in operator.run("status --state state").out
    assert [(one["node"], one["reason"]) for one in operator.json("status")["alarms"]] == [("scada", "bypass")]


def test_what_a_stage_lets_through_is_shown_apart(operator, controller):
    flow = pack_flow(Flow(bytes.fromhex("010ccd010001"), bytes.fromhex("020000000111"), 0, 0x88B8, 0))
    drops = [record(7, flow + struct.pack(">BI", VERDICTS.index("bad_tag") + mark, 5) + b"eth0") for mark in (0, 128)]
    controller.hear("scada", more=record(8, struct.pack(">QQ", 0, 7)) + record(6, bytes(4)) + b"".join(drops))
    controller.tick()
    status = operator.json("status")
    assert [row["would_drop"] for row in status["nodes"]] == [{}, {}, {"untagged": 7}]
    text = "relay (02:00:00:00:01:11) -> trip (01:0c:cd:01:00:01) goose"
    assert {(one["flow"], one["let_through"]) for one in status["alarms"]} == {(text, False), (text, True)}
    assert "bad_tag (let through)" in operator.run("status --state state").out


def test_a_bad_seal_raises_an_alarm_and_shows_in_status_metrics_and_why(operator, controller):
    flow = Flow(bytes.fromhex("010ccd010001"), bytes.fromhex("020000000111"), 0, 0x88B8, ENCRYPTED)
    drop = record(7, pack_flow(flow) + struct.pack(">BI", 16, 5) + b"eth0")
    controller.hear("scada", more=record(3, struct.pack(">17Q", *[0] * 16, 5)) + record(6, bytes(4)) + drop)
    controller.hear("relay", more=record(3, struct.pack(">16Q", *range(16))))
    controller.tick()
    (alarm,) = (call.args[0] for call in server.say.call_args_list if "alarm" in call.args[0])
    assert alarm.startswith("alarm: bad_seal at scada on eth0: 5 packets") and alarm.endswith("goose encrypted")
    dropped = {row["node"]: row["dropped"] for row in operator.json("status")["nodes"]}
    assert dropped["scada"] == {"bad_seal": 5} and "bad_seal" not in dropped["relay"]
    samples = [sample for family in collected() for sample in family.samples]
    assert [one.value for one in samples if one.labels == {"node": "scada", "reason": "bad_seal"}] == [5]
    assert operator.json("why relay trip goose")["findings"][0]["cause"] == "changed_payload"
