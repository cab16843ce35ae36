"""What `why`, `status` and the report make of the nodes' reports, as time passes and the state changes."""

import json
import sqlite3
from contextlib import closing
from datetime import date
from ipaddress import ip_address
from pathlib import Path

import pytest

from hopper.protocol import REPLY, TCP, UDP, Flow
from hopper.state import state_at, updates
from hopper.state.reports import Clock
from hopper.util.clock import Reading

POLICY = """\
version: 1
domain: plant
controller: admin
legacy: [arp]
forwarders:
  r1: {address: 10.0.0.1}
  r2: {address: 10.0.0.2}
delegates: {cell: {inside: eth1, outside: eth0, address: 10.0.0.3}}
hosts:
  admin: {addresses: 10.0.0.5}
  scada: {addresses: 10.0.0.10}
  plc: {addresses: 10.0.0.21, via: cell}
flows:
  - {from: scada, to: plc, services: [tcp/502, udp/69, udp/161, tcp/135]}
"""
NODES = ("admin", "r1", "r2", "cell", "scada")
R1, R2, SCADA, PLC, STRANGER = (ip_address(f"10.0.0.{last}").packed for last in (1, 2, 10, 21, 99))
DAY = 86400
MODBUS = Flow(PLC, SCADA, TCP, 502, 0)


@pytest.fixture
def site(make_site):
    return make_site(POLICY, NODES, "scada plc tcp/502")


def test_at_the_stage_tag_only_what_is_still_untagged_is_a_finding(site):
    site.start(POLICY + "stage: observe\n").drop("cell", MODBUS, "untagged", True)
    assert "no tags at the present stage" in site.run("why scada plc tcp/502").out and not site.causes()
    site.operator.apply(POLICY + "stage: tag\n", "--at-once")
    site.now += 20
    site.drop("r1", MODBUS, "untagged", True)
    assert (site.causes(), len(site.why()["dismissed"])) == ([], 2)
    site.now += 40
    site.drop("r1", MODBUS, "untagged", True)
    assert [(one["cause"], one["node"]) for one in site.why()["findings"]] == [("untagged", "r1")]


def test_what_a_bypass_let_through_ends_with_it(site):
    site.start().says["cell"] = {"bypassed": True}
    site.drop("cell", MODBUS, "wrong_port", True)
    assert site.causes() == ["wrong_keys"]
    site.says["cell"] = {}
    assert site.causes() == []


def test_drops_that_end_with_a_change_are_over_and_others_are_not(site):
    reply = Flow(SCADA, PLC, UDP, 161, REPLY)
    site.start().drop("scada", reply, "unsolicited")
    site.drop("cell", MODBUS, "bad_tag")
    site.now += 5
    site.operator.apply(POLICY.replace("tcp/135]", "tcp/135], reply: any-port"))
    site.now += 4
    site.drop("scada", reply, "unsolicited")
    site.drop("scada", reply._replace(port=69), "unsolicited")
    assert site.causes("scada plc udp/161") == []
    assert "Reports of unsolicited from scada are no cause now" in site.run("why scada plc udp/161").out
    assert (site.causes("scada plc udp/69"), site.causes()) == (["unsolicited"], ["wrong_keys"])
    site.now += 20
    site.drop("scada", reply, "unsolicited")
    assert site.causes("scada plc udp/161") == ["unsolicited"]


@pytest.mark.parametrize(("reason", "cause"), [("unknown_epoch", "stale_epoch"), ("untagged", "untagged")])
def test_a_sender_that_has_got_its_keys_is_no_longer_blamed(site, reason, cause):
    site.start().drop("cell", MODBUS, reason)
    assert site.causes() == [cause] and "missed a rekey" not in site.run("why scada plc tcp/502").out
    site.now += 30
    assert site.causes() == []
    site.says["scada"] = {"excused": True}
    assert site.causes() == [cause, "silent"]


def test_a_report_from_before_the_clock_went_back_is_not_recent(site):
    site.start().drop("cell", MODBUS, "bad_tag")
    site.now -= 3600
    assert site.causes() == []


@pytest.mark.parametrize(
    ("service", "flow", "place", "remedy"),
    [
        ("udp/69", Flow(SCADA, PLC, UDP, 40000, REPLY), "findings", "and {from: plc, to: scada, services: [udp/any]}"),
        ("tcp/135", Flow(PLC, SCADA, TCP, 49700, 0), "findings", "give plc a fixed range of ports"),
        ("tcp/135", Flow(PLC, SCADA, TCP, 22, 0), "nearby", "add {from: scada, to: plc, services: [tcp/22]}"),
        ("udp/161", Flow(SCADA, PLC, UDP, 40000, 0), "nearby", "add 'reply: any-port'"),
        ("tcp/502", Flow(PLC, STRANGER, TCP, 502, 0), "nearby", "add 10.0.0.99 to scada"),
        ("tcp/502", Flow(R2, R1, 89, 0, 0), "nearby", "add {kind: ospf, from: [10.0.0.1]} under legacy"),
    ],
)
def test_drops_of_what_a_flow_may_need_come_with_their_remedy(site, service, flow, place, remedy):
    site.start().drop("scada", flow, "no_flow")
    site.drop("r1", Flow(SCADA, STRANGER, TCP, 23, 0), "untagged")
    answer = site.why(f"scada plc {service}")
    assert len(answer["findings"] + answer["nearby"]) == 1 and remedy in answer[place][0]["remedy"]
    assert remedy in site.run(f"why scada plc {service}").out


def test_a_data_port_is_forgotten_once_the_server_has_a_permitted_range(site):
    site.start().drop("scada", MODBUS._replace(port=60000), "no_flow")
    assert site.causes("scada plc tcp/135") == ["data_port"]
    site.now += 60
    site.operator.apply(POLICY.replace("tcp/135", "tcp/135, tcp/50000-50009"))
    assert (site.causes("scada plc tcp/135"), len(site.why("scada plc tcp/135")["dismissed"])) == ([], 1)


def test_a_scan_is_one_remark(site):
    site.start()
    for port in range(1000, 1030):
        site.drop("scada", MODBUS._replace(port=port), "no_flow")
    (remark,) = site.why()["nearby"]
    assert "29 more like it" in remark["explanation"]


@pytest.mark.parametrize(
    ("kind", "service", "flow"),
    [
        ("ospf", "ip/ospf", Flow(R2, R1, 89, 0, 0)),
        ("bgp", "tcp/179", Flow(R2, R1, TCP, 179, 0)),
        ("bfd", "udp/3784", Flow(R2, R1, UDP, 3784, 0)),
        ("rip", "udp/520", Flow(R2, R1, UDP, 520, 0)),
    ],
)
def test_routing_is_allowed_by_its_legacy_rule_from_the_senders_named(site, kind, service, flow):
    site.start().drop("r2", flow, "untagged")
    rule = f"{{kind: {kind}, from: [r1]}}"
    text = site.run(f"why r1 r2 {service}", 1).out
    assert f"admit it with {rule} under legacy" in text and f"({kind})" in text and "under flows" not in text
    site.now += 5
    site.operator.apply(POLICY.replace("[arp]", f"[arp, {rule}]"))
    answer = site.why(f"r1 10.0.0.2 {service}")
    assert (answer["legacy"], answer["findings"]) == ([kind], [])
    site.drop("r1", flow._replace(sender=R2, receiver=R1), "untagged")
    assert site.causes(f"r2 r1 {service}", 1) == ["missing_legacy_rule"]
    exceptions = json.loads(site.run("report --json").out)["exceptions"]
    assert [one["names"] for one in exceptions if "change routes" in one["text"]] == [["10.0.0.1"]]


def test_routers_can_be_asked_about_in_a_domain_with_no_controller(operator):
    operator.apply(POLICY.replace("controller: admin\n", "").replace("[arp]", "[arp, {kind: ospf, from: [r1, r2]}]"))
    assert "by the legacy rule 'ospf'" in operator.run("why r1 r2 ip/ospf --state state").out


def expiring(site):
    return POLICY + f"  - {{from: scada, to: plc, services: [tcp/22], expires: {date.fromtimestamp(site.now + DAY)}}}\n"


def test_a_jump_that_the_controller_doubts_expires_nothing(site):
    site.start(expiring(site))
    with closing(state_at("state").report_writer()) as writer:
        writer.write([], {"clock": Clock(Reading.take(), Reading.take(), 0)})
    site.now += 400 * DAY
    assert site.why("scada plc tcp/22")["allowed"]
    assert not json.loads(site.run("report --json").out)["flows"][1]["expired"]


def test_a_flow_that_a_wrong_clock_has_expired_is_denied_with_one_story(site):
    policy = expiring(site)
    site.start(policy)
    with state_at("state").transaction(write=True) as opened:
        updates.expire(opened, opened.require(), site.now + 500 * DAY)
    site.drop("scada", MODBUS._replace(port=22), "no_flow")
    answer = site.why("scada plc tcp/22", 1)
    assert (answer["rules"], answer["add"], site.causes("scada plc tcp/22", 1)) == ([], {}, ["expired_early"])
    assert "clock was ahead" in answer["notes"][0] and "'hopper apply' of the same policy" in answer["notes"][0]
    audit = json.loads(site.run("report --json").out)
    assert audit["flows"][1]["expired"] and "expired_early" in [one["kind"] for one in audit["findings"]]
    site.operator.apply(policy)
    assert site.causes("scada plc tcp/22") == []


def test_an_open_node_is_never_called_protected(site):
    site.start().says["cell"] = {"open": True, "problem": "eth0 has lost its program"}
    assert "OPEN, so that packets get past the checks at any stage: cell." in site.run("status").out
    status = json.loads(site.run("status --json").out)
    assert (status["open"], status["devices"][0]["open"]) == (["cell"], True)
    assert "open: cell" in site.run("status --wait 0.1s", 1).err
    (finding,) = site.why("admin plc tcp/502", 1)["findings"]
    assert (finding["cause"], "eth0 has lost" in finding["explanation"]) == ("open", True)

    audit = json.loads(site.run("report --json -o page.html").out)
    assert [(one["severity"], one["names"]) for one in audit["findings"] if one["kind"] == "open"] == [
        ("high", ["cell"])
    ]
    assert {one["name"]: one["state"] for one in audit["devices"] if one["open"]} == dict.fromkeys(
        ("cell", "plc"), "current, open"
    )
    assert [one["direct_names"] for one in audit["reach"] if one["name"] == "r1"] == [["plc"]]
    assert Path("page.html").read_text().count('enforce <span class="tag high">open</span>') == 2


def test_status_waits_for_an_enrolled_node_that_was_never_heard(site):
    del site.start().says["scada"]
    assert "never heard: scada" in site.run("status --wait 0.1s", 1).err
    # As in a state that release 0.1.0 has enrolled.
    with closing(sqlite3.connect("state/state.db")) as database:
        database.execute("DROP TABLE abilities")
    assert [one["release"] for one in site.operator.json("status")["nodes"] if one["node"] == "scada"] == [None]
    site.says |= {"scada": {}, "r2": {"excused": True}}
    assert site.run("status --wait 0.1s").err == "warning: not reached: r2\n"


def test_the_controllers_own_host_need_not_run_hopperd(site):
    del site.start().says["admin"]
    assert site.run("status --wait 0.1s").err == "warning: not reached: admin\n"


def test_status_does_not_wait_for_a_spare_on_the_shelf(site):
    site.start().publish()
    site.operator.json("spare scada -o scada.spare")
    assert "never heard" in site.operator.run("status --wait 0.1s --state state").out


@pytest.mark.parametrize(("suite", "is_sealed"), [("siphash-chacha20", True), ("aes-sha256", False)])
def test_the_report_says_what_is_dropped_at_any_stage(site, suite, is_sealed):
    site.start(POLICY + f"stage: tag\ncrypto: {{suite: {suite}}}\n").says["cell"] = {"bypassed": True}
    texts = {one["kind"]: one["text"] for one in json.loads(site.run("report --json").out)["exceptions"]}
    assert ["wrong seal" in texts[kind] for kind in ("bypass", "stage")] == [is_sealed] * 2


@pytest.mark.parametrize(
    ("receiver", "port", "text"),
    [("0180c2000000", 0, "llc (stp)"), ("020000000007", 0, "llc"), ("0180c200000e", 0x88CC, "ether/0x88cc (lldp)")],
)
def test_status_names_what_only_bridges_see(site, receiver, port, text):
    site.start().drop("r1", Flow(bytes.fromhex(receiver), b"\2" * 6, 0, port, 0), "untagged")
    assert site.run("status").out.endswith(f" {text}\n")
