"""hopper report with a running controller: traffic, nodes and alarms, and the policy's files, owners and grants."""

import csv
import json
import re
import struct
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from hopper.bundle import pack_flow
from hopper.protocol import REPLY, VERDICTS, Flow
from hopper.traffic import capture
from support.counts import Counting
from support.offline_controller import record

DAY = 86400
MAIN = """\
version: 1
domain: d
controller: admin
legacy: [arp]
include: [cells/*.yaml]
hosts:
  admin: {addresses: [10.0.0.9], zone: it}
  scada: {addresses: [10.0.0.1], zone: ot, owner: "=ops <b>", description: "main <script> console"}
  old-a: {addresses: [10.0.0.5], zone: old}
  old-b: {addresses: [10.0.0.6], zone: old}
flows:
  - {from: scada, to: [plc, drive], services: [tcp/502, tcp/80], reason: polling}
  - {from: admin, to: scada, services: [tcp/22], reason: upkeep}
  - {from: old-a, to: old-b, services: [tcp/23], reason: old}
"""
CELL = """\
hosts:
  plc: {addresses: [10.0.0.2], zone: cell}
  drive: {addresses: [10.0.0.3], zone: cell, owner: electricians}
flows:
  - {from: scada, to: plc, services: [tcp/502, tcp/503], reason: overlapping}
  - {from: plc, to: drive, services: [udp/any], reason: wide}
  - {from: plc, to: drive, services: [udp/9], reason: covered}
"""


def flow(sender, receiver, port, flags=0):
    return Flow(*(ip_address(f"10.0.0.{at}").packed for at in (receiver, sender)), 6, port, flags)


@pytest.fixture
def applied(operator):
    Path("cells").mkdir()
    Path("cells/a.yaml").write_text(CELL)
    operator.apply(MAIN)
    operator.json("enrol --all -o nodes")
    return operator


@pytest.fixture
def plant(applied, monkeypatch):
    with closing(Counting(monkeypatch, ["admin", "scada", "plc", "drive"])) as counting:
        counting.wait()
        yield counting


def poll(plant, packets=7):
    plant.send(flow(1, 2, 502), "scada", "plc", packets=packets)
    plant.send(flow(2, 1, 502, REPLY), "plc", "scada", packets=packets)
    plant.wait()


def report(operator, options=""):
    data = operator.json(f"report -o r.html {options}")
    return data, {one["reason"]: one for one in data["flows"]}


def section(name):
    return re.search(f'<section id="{name}">(.*?)</section>', Path("r.html").read_text(), re.DOTALL)[1]


def sheet(operator, table):
    operator.json("report --csv -o out")
    with open(f"out/{table}.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def verdicts(data):
    return {(one["file"], one["line"], one["kind"], *one["names"]) for one in data["unused"]}


@pytest.mark.stores("sqlite", "postgresql")
def test_a_conduit_counts_a_packet_once_however_many_rules_grant_it(operator, plant):
    poll(plant)
    data, flows = report(operator)
    assert [(flows[name]["packets"], flows[name]["bytes"]) for name in ("polling", "overlapping")] == [(14, 1400)] * 2
    conduits = {(one["from_zone"], one["to_zone"]): one for one in data["conduits"]}
    assert {ends: one["packets"] for ends, one in conduits.items()} == {
        ("it", "ot"): 0,
        ("ot", "cell"): 14,
        ("old", "old"): None,
        ("cell", "cell"): 0,
    }
    assert conduits["ot", "cell"]["packets_per_second"] > 0 and conduits["ot", "cell"]["pairs"] == 2
    assert "14 packets, 1.4 kB" in section("zones") and "B/s</tspan>" in section("zones")
    assert [row["packets"] for row in sheet(operator, "conduits")] == ["0", "14", "", "0"]


def test_only_a_flow_that_was_watched_for_long_enough_is_unused(operator, plant):
    poll(plant)
    data, flows = report(operator)
    assert [flows[name]["unused"] for name in ("polling", "upkeep", "old")] == [False, None, None]
    assert verdicts(data) == {("cells/a.yaml", 7, "redundant")}
    assert re.search("Where it cannot tell.*too early.*old-a has reported no counts", section("unused"), re.DOTALL)

    plant.wait(31 * DAY)
    poll(plant)
    data, flows = report(operator)
    assert [flows[name]["unused"] for name in ("polling", "upkeep", "old")] == [False, True, None]
    assert flows["upkeep"]["idle_seconds"] > 31 * DAY and "old-b has reported no counts" in flows["old"]["uncounted"]
    assert {one for one in verdicts(data) if not one[0]} == {
        (None, 12, "idle_services", "tcp/80"),
        (None, 12, "idle_receivers", "drive"),
        (None, 13, "idle"),
    }
    assert "No packet has used it for 31 days" in section("unused")
    assert report(operator, "--unused 60d")[1]["upkeep"]["unused"] is None

    del plant.meters["admin"], plant.meters["scada"]
    plant.wait(DAY)
    assert report(operator)[1]["upkeep"]["unused"] is None


def test_counts_refute_a_capture_that_missed_a_flow(operator, plant):
    poll(plant)
    frame = bytes(
        Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(src="10.0.0.9", dst="10.0.0.1") / TCP(dport=22)
    )
    Path("c.pcap").write_bytes(capture.pcap_header() + capture.pcap_record(capture.Record(10**18, frame, len(frame))))
    flows = report(operator, "--capture c.pcap")[1]
    assert [flows[name]["unused"] for name in ("polling", "upkeep", "old")] == [False, False, True]


def test_nodes_show_their_state_and_alarms(operator, plant):
    drop = record(7, pack_flow(flow(9, 2, 502)) + struct.pack(">BI", VERDICTS.index("bad_tag"), 40) + b"eth0")
    plant.controller.hear("plc", more=record(6, bytes(4)) + drop)
    del plant.meters["drive"]
    plant.wait(200)
    data, _ = report(operator)
    nodes = {one["name"]: (one["state"], one["alarms"]) for one in data["nodes"]}
    assert [nodes[name] for name in ("plc", "drive", "old-a")] == [("current", 1), ("silent", 0), ("never heard", 0)]
    assert {one["name"] for one in data["devices"] if one["alarms"]} == {"plc"}
    (alarm,) = sheet(operator, "alarms")
    assert (alarm["node"], alarm["interface"], alarm["reason"], alarm["packets"]) == ("plc", "eth0", "bad_tag", "40")
    assert "admin (10.0.0.9) -&gt; plc (10.0.0.2) tcp/502" in section("nodes")
    assert "alarmed" in section("zones") and "silent" in section("devices")


def test_owners_and_descriptions_are_shown_as_text(applied):
    data, _ = report(applied)
    assert {one["name"]: (one["owner"], one["description"]) for one in data["devices"] if one["owner"]} == {
        "scada": ("=ops <b>", "main <script> console"),
        "drive": ("electricians", ""),
    }
    assert "=ops &lt;b&gt;" in section("devices") and "main &lt;script&gt; console" in section("devices")
    assert "'=ops <b>" in [row["owner"] for row in sheet(applied, "devices")]


@pytest.mark.parametrize(("source", "main"), [("--state state", None), ("p.yaml", "p.yaml")])
def test_a_rule_of_an_included_file_has_that_file_and_its_line(applied, source, main):
    data = json.loads(applied.run(f"report {source} --json -o r.html").out)
    assert [(one["file"], one["line"]) for one in data["flows"]][2:4] == [(main, 14), ("cells/a.yaml", 5)]
    assert [(one["file"], one["line"]) for one in data["devices"] if one["name"] == "drive"] == [("cells/a.yaml", 3)]
    (conduit,) = (one for one in data["conduits"] if one["from_zone"] == "ot")
    assert (conduit["lines"], conduit["places"]) == ([12], ["12", "cells/a.yaml:5"])
    assert data["unused"][0]["text"].endswith("on line 6 of cells/a.yaml.") and data["included"] == ["cells/a.yaml"]
    assert "cells/a.yaml:6" in section("exceptions") and "cells/a.yaml:5" in section("flows")
    assert not re.search(r"\b10{7}\d", Path("r.html").read_text() + json.dumps(data))


def test_a_warning_has_its_file_too(applied):
    Path("cells/a.yaml").write_text(CELL.replace("10.0.0.3]", '"fd00::3", 10.0.0.3]'))
    Path("cells/b.yaml").write_text(
        'hosts: {six: {addresses: [10.0.0.7, "fd00::7"]}}\n'
        "flows:\n  - {from: six, to: cell, services: [icmpv6/echo-request]}\n"
    )
    found = json.loads(applied.run("report p.yaml --json").out)["findings"]
    assert [one["places"] for one in found if "leaves out" in one["text"]] == [["cells/b.yaml:3"]]


def test_the_report_replaces_no_included_file(applied):
    Path("copy.txt").write_text(CELL)
    assert "would replace a policy" in applied.run("report --state state -o copy.txt", 1).err


def test_a_grant_shows_who_why_and_until_when_and_counts_as_a_flow(applied):
    applied.json("grant old-a plc tcp/22 --for 2h --reason <vendor>")
    data, flows = report(applied)
    (grant,) = data["grants"]
    assert (grant["sender"], grant["reason"], grant["ended"], grant["overdue"]) == ("old-a", "<vendor>", False, False)
    assert grant["user"] and grant["start"] < grant["expires"] == flows["<vendor>"]["expires"]
    assert (flows["<vendor>"]["line"], flows["<vendor>"]["grant"]) == (None, grant["number"])
    assert [one["places"] for one in data["conduits"] if one["to_zone"] == "cell" and one["from_zone"] == "old"] == [
        [f"grant {grant['number']}"]
    ]
    assert "plc" in next(one["direct_names"] for one in data["reach"] if one["name"] == "old-a")
    assert all(text in section("grants") for text in ("&lt;vendor&gt;", grant["user"], "in force"))
    assert sheet(applied, "grants")[0]["expires"] == grant["expires"]

    applied.json(f"grant --end {grant['number']}")
    data, flows = report(applied)
    assert (
        data["grants"][0]["ended"]
        and "<vendor>" not in flows
        and "grants" not in [one["kind"] for one in data["findings"]]
    )
