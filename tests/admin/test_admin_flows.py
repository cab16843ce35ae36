"""The history of traffic, from the nodes' answers to `hopper flows` and the metrics."""

import random
import time
from unittest.mock import Mock

import pytest
from prometheus_client import CollectorRegistry

from hopper.control import counting, fleet, metrics, server
from hopper.protocol import ANY_PORT, ENCRYPTED, REPLY, TCP, UDP
from hopper.state import state_at, updates
from hopper.state.flows.counters import RECEIVED, SENT
from hopper.state.sqlite.board import FileBoard
from hopper.state.store import BusyError
from hopper.util.errors import HopperError
from support import flow
from support.counts import Counting, Meter, name_of

DAY = 86400
SCADA, HMI, PLC, SENSOR = "10.0.0.1", "10.0.0.3", "10.0.0.21", "10.0.0.31"
POLICY = """\
version: 1
domain: plant
controller: admin
services: {modbus: tcp/502}
delegates:
  cell: {inside: "eth*", outside: wan, address: 10.0.0.2}
hosts:
  admin: {addresses: 10.0.1.5}
  scada: {addresses: 10.0.0.1, zone: control}
  hmi: {addresses: 10.0.0.3, zone: control}
  plc: {addresses: 10.0.0.21, via: cell, port: eth1}
  drive: {addresses: 10.0.0.22, via: cell, port: eth2}
  sensor: {addresses: 10.0.0.31, zone: field}
  ups: {addresses: 10.0.0.40, unmanaged: true}
flows:
  - {from: control, to: plc, services: modbus, reason: control}
  - {from: sensor, to: scada, services: udp/5000-5099, reason: readings}
  - {from: sensor, to: ups, services: udp/161, reason: nobody counts}
  - {from: plc, to: drive, services: udp/2222, reason: inside}
  - {from: scada, to: plc, services: tcp/any, reason: wide}
"""
MODBUS, ANSWER = flow(SCADA, PLC, TCP, 502), flow(PLC, SCADA, TCP, 502, REPLY)
LAX, OPEN = 1, 2


@pytest.fixture
def plant(operator, monkeypatch):
    """The sensor counts nothing, like firmware."""
    operator.apply(POLICY)
    operator.json("enrol --all -o files")
    made = Counting(monkeypatch, ["scada", "hmi", "cell"])
    made.wait()
    yield made
    made.close()


def shown(operator, field, options=""):
    return {rule["reason"]: rule[field] for rule in operator.json(f"flows {options}")["rules"]}


def verdicts(operator, period="30d"):
    """The pairs that are unused, and why others cannot be judged."""
    answer = operator.json(f"flows --unused {period}")
    unused, undecided = (
        {(rule["reason"], pair["from"]): pair["unknown"] for rule in answer[key] for pair in rule["pairs"]}
        for key in ("rules", "undecided")
    )
    return set(unused), undecided


def test_both_ends_make_one_count_for_the_rule_that_grants_the_flow(operator, plant):
    plant.send(MODBUS, "scada", "cell", packets=50)
    plant.send(MODBUS._replace(flags=ENCRYPTED), "scada", "cell", packets=10)
    plant.send(ANSWER, "cell", "scada", packets=40, size=50)
    plant.send(flow(SCADA, PLC, TCP, 0, ANY_PORT), "scada", packets=3)
    plant.send(flow(SENSOR, SCADA, UDP, 5007), receiver="scada", packets=7)
    plant.wait(8.5)
    assert shown(operator, "packets") == {"control": 100, "readings": 7, "nobody counts": 0, "inside": 0, "wide": 3}
    assert shown(operator, "bytes")["control"] == 8000
    assert shown(operator, "packets_per_second")["control"] == pytest.approx(10, rel=0.02)
    plant.wait(60)
    (rule,) = operator.json("flows --host hmi")["rules"]
    assert (rule["packets"], rule["packets_per_second"], time.time() - rule["last"] > 60) == (100, 0, True)
    assert [(pair["from"], pair["packets"], pair["last"]) for pair in rule["pairs"]] == [("hmi", 0, None)]


def test_counts_are_exact_through_losses_repeats_restarts_and_failed_writes(operator, plant, monkeypatch):
    chance, sent = random.Random(1), 0
    plant.deliver = lambda answer: [answer] * chance.choice((0, 1, 1, 2))
    for _ in range(25):
        for port in chance.sample(range(5000, 5100), 30):
            plant.send(flow(SENSOR, SCADA, UDP, port), receiver="scada", packets=port % 7)
            sent += port % 7
        with monkeypatch.context() as patch:
            if chance.random() < 0.3:
                patch.setattr(FileBoard, "write", Mock(side_effect=HopperError("the disk is full")))
            plant.wait()
        if chance.random() < 0.4:
            plant.restart()
    plant.deliver = lambda answer: [answer]
    plant.wait()
    plant.wait()
    assert shown(operator, "packets")["readings"] == sent
    plant.meters["scada"] = Meter()
    plant.send(flow(SENSOR, SCADA, UDP, 5001), receiver="scada", packets=2)
    plant.wait()
    assert shown(operator, "packets")["readings"] == sent + 2


def test_only_what_was_watched_for_the_whole_time_is_unused(operator, plant):
    plant.wait(29 * DAY)
    unused, undecided = verdicts(operator)
    assert (unused, undecided["control", "hmi"][:36]) == (set(), "it is known to be idle for only 29d1")
    operator.apply(POLICY.replace("modbus, reason: control}", "modbus, reason: control}\n" + NEW))
    plant.send(MODBUS, "scada", "cell")
    plant.wait()
    plant.restart()
    plant.wait(2 * DAY)
    unused, undecided = verdicts(operator)
    assert unused == {("control", "hmi"), ("readings", "sensor"), ("wide", "scada")}
    assert undecided.pop(("new", "hmi")).startswith("it is known to be idle for only 2d")
    assert undecided == {
        ("nobody counts", "sensor"): "sensor has reported no counts, and ups is unmanaged",
        ("inside", "plc"): "plc can reach drive without passing the checks of cell",
    }
    lines = operator.run("flows --unused 30d --state state").out.splitlines()
    assert lines[1].endswith("the rule is in use") and lines[2].endswith("the pair is unused")
    assert "Use in the last 30d cannot be known for 3 pairs:" in lines


NEW = "  - {from: hmi, to: plc, services: tcp/102, reason: new}"


@pytest.mark.parametrize("mishap", ["lax", "open", "full", "silent", "long outage", "clock", "downgraded"])
def test_a_gap_at_the_only_end_that_counts_is_no_proof(operator, plant, mishap):
    plant.wait(31 * DAY)
    assert ("readings", "sensor") in verdicts(operator)[0]
    meter = plant.meters["scada"]
    meter.flags, meter.missed = {"lax": LAX, "open": OPEN}.get(mishap, 0), int(mishap == "full")
    meter.mark, meter.began = meter.mark * (mishap != "downgraded"), meter.began + DAY * (mishap == "clock")
    if mishap in ("silent", "long outage"):
        del plant.meters["scada"]
    plant.wait(DAY + 60)
    meter.flags = 0
    if mishap == "long outage":
        plant.meters["scada"] = Meter()
    plant.wait()
    unused, undecided = verdicts(operator)
    assert ("readings", "sensor") in undecided.keys() - unused
    # The delegate has seen all that came to its device.
    assert ("wide", "scada") in unused


def test_a_short_restart_is_passed_over_only_after_a_long_time(operator, plant):
    plant.wait(31 * DAY)
    del plant.meters["scada"]
    plant.wait(120)
    plant.meters["scada"] = Meter()
    plant.wait()
    assert ("readings", "sensor") in verdicts(operator, "1m")[1]
    plant.wait(DAY)
    assert ("readings", "sensor") in verdicts(operator)[0]


def test_a_cell_is_watched_from_when_it_isolates(operator, plant):
    plant.wait(31 * DAY)
    operator.apply(POLICY.replace("outside: wan", "outside: wan, isolate: true"))
    assert verdicts(operator)[1]["inside", "plc"] == "the controller has not seen it in force"
    plant.wait()
    plant.wait(2 * DAY)
    assert ("inside", "plc") in verdicts(operator)[1].keys() & verdicts(operator, "1d")[0]


def test_a_node_can_report_only_its_own_flows_and_only_so_many(operator, plant, monkeypatch):
    monkeypatch.setattr(counting, "MAX_COUNTS", 10)
    liar = plant.meters["hmi"]
    for claim, way in (
        (MODBUS, SENT),
        (MODBUS, RECEIVED),
        (flow(HMI, PLC, TCP, 503), SENT),
        (flow(HMI, PLC, TCP, 502), 9),
    ):
        liar.add(claim, way)
    for port in range(5000, 5040):
        plant.send(flow(SENSOR, SCADA, UDP, port), receiver="scada")
    plant.wait(DAY)
    assert shown(operator, "packets") == {"control": 0, "readings": 10, "nobody counts": 0, "inside": 0, "wide": 0}
    assert [len(one.counts) for one in ledgers(plant, "hmi", "scada")] == [0, 10]
    assert shown(operator, "unknown", "--host sensor --service udp/5050")["readings"]


def ledgers(plant, *nodes):
    turns = {peer.node: turn for peer, turn in plant.controller.server._fleet.poller._turns.items()}
    return [turns[node].ledger for node in nodes]


def test_no_node_is_polled_while_many_lack_their_bundles(operator, plant, monkeypatch):
    monkeypatch.setattr(fleet, "_MANY_LAGGING", 0)
    served = plant.controller.server._fleet
    monkeypatch.setattr(served.poller, "work", Mock(return_value=1))
    served.lagging.add(next(iter(served.peers.values())))
    served.work(0)
    assert not served.poller.work.called
    served.lagging.clear()
    served.work(0)
    assert served.poller.work.called


def test_filters(operator, plant):
    plant.send(flow(SENSOR, SCADA, UDP, 5007), receiver="scada", packets=7)
    plant.send(flow(SENSOR, SCADA, UDP, 5008), receiver="scada", packets=8)
    plant.wait()
    assert list(shown(operator, "packets", "--zone field")) == ["readings", "nobody counts"]
    assert list(shown(operator, "packets", "--host cell")) == ["control", "inside", "wide"]
    assert list(shown(operator, "packets", "--service MODBUS --host scada")) == ["control", "wide"]
    ((pair,),) = shown(operator, "pairs", "--service udp/5008").values()
    assert (pair["services"], pair["packets"]) == (["udp/5008"], 8)
    for option, words in (("--host scda", "'scada'?"), ("--zone feld", "'field'?"), ("--service tcp502", "'tcp/502'?")):
        assert words in operator.run(f"flows {option} --state state", 1).err
    assert operator.run("flows --service tcp/1 --zone field --state state").out == "No rule in force matches.\n"


def test_follow_prints_a_pair_again_only_when_its_count_rises(operator, plant, monkeypatch):
    turns = iter([0, 4, 0])

    def sleep(_):
        if (packets := next(turns, None)) is None:
            raise KeyboardInterrupt
        plant.send(MODBUS, "scada", "cell", packets=packets)
        plant.wait()

    monkeypatch.setattr(time, "sleep", sleep)
    table, news = operator.run("flows --follow --zone control --service modbus --state state", 130).out.split("\n\n")
    assert "hmi" in table
    assert [line.split()[:7] for line in news.splitlines()[2:]] == [
        ["line", "16", "scada", "plc", "modbus", "4", "400"]
    ]


def test_metrics_are_by_rule_and_parse_the_policy_once(plant, monkeypatch):
    plant.send(MODBUS, "scada", "cell", packets=5)
    plant.wait(DAY)
    monkeypatch.setattr(updates, "stored_policy", Mock(wraps=updates.stored_policy))
    monkeypatch.setattr(metrics, "_QUICK_SECONDS", float("inf"))
    registry = CollectorRegistry()
    registry.register(metrics.Collector(state_at("state"), lambda: metrics.Health("plant", True, True, True)))

    def value(name, *labels):
        return registry.get_sample_value(
            f"hopper_controller_{name}", dict(zip(metrics._RULE_LABELS, labels, strict=False))
        )

    assert value("rule_packets_total", "line 16", "control", "plc", "modbus") == 5
    assert value("rule_idle_seconds", "line 20", "scada", "plc", "tcp/any") == pytest.approx(DAY, abs=20)
    assert value("rule_idle_seconds", "line 18", "sensor", "ups", "udp/161") is None
    assert (value("rules_unknown"), updates.stored_policy.call_count) == (2, 1)


def test_a_node_that_reports_the_largest_counts_breaks_no_report(operator, plant):
    plant.meters["scada"].counters |= {name_of(MODBUS, SENT): (2**64 - 1, 2**64 - 1), name_of(ANSWER, RECEIVED): (5, 5)}
    plant.wait()
    operator.json("report -o report.html")
    assert shown(operator, "packets")["control"] >= 2**64 - 1


def test_the_history_outlasts_a_controller_whose_first_look_at_the_state_fails(operator, plant, monkeypatch):
    plant.send(MODBUS, "scada", "cell", packets=50)
    plant.wait()
    plant.meters.update((name, Meter()) for name in plant.meters)
    plant.wait()
    with monkeypatch.context() as patch:
        patch.setattr(server.Server, "_refresh", Mock(side_effect=BusyError("not now")))
        plant.restart()
    plant.wait()
    plant.wait()
    assert shown(operator, "packets")["control"] == 50
