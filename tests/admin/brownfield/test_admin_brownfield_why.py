"""What `hopper why` says of networks, unmanaged hosts, floating addresses and neighbours."""

import json
import struct
from pathlib import Path

import pytest

from hopper.bundle.layout import pack_flow
from hopper.control import alarms, messages
from hopper.protocol import REPLY, TCP, UDP, VERDICTS
from support import flow, with_free_bits
from support.offline_controller import record

PC = "hosts:\n  pc: {addresses: [10.8.1.1], via: edge, port: lan0}\n"
GATEWAY = "hosts:\n  edge: {addresses: [10.0.1.2]}\n"
OPC = flow("10.8.1.1", "10.0.1.12", TCP, 4840)
TRAP = flow("10.0.2.40", "10.0.1.12", UDP, 162)


@pytest.fixture
def why(operator, plant):
    def ask(question, status, text=plant):
        Path("q.yaml").write_text(text)
        said = operator.run(f"why {question} --policy q.yaml", status)
        return said.out + said.err

    return ask


@pytest.mark.parametrize(
    ("question", "remark"),
    [
        ("office scada tcp/4840", "both need the flow: list edge under hosts, and write 'from: [office, edge]'"),
        ("10.8.200.7 10.0.1.12 tcp/4840", "office (10.8.200.7) -> scada (10.0.1.12)"),
        ("10.8.4.0/24 scada tcp/4840", "All of 10.8.4.0/24 is in the network office"),
        ("10.8.4.5-10.8.4.9 scada tcp/4840", "scada is a floating address of scada-a and scada-b"),
        ("maintenance plc-1 tcp/102", "maintenance (10.0.2.192/26) ->"),
        ("servers internet tcp/443", "It is sealed"),
        ("plc-1 plc-2 tcp/102", "It stays behind cell, with no tag"),
    ],
)
def test_what_is_allowed(why, question, remark):
    assert remark in why(question, 0)


@pytest.mark.parametrize(
    ("question", "remark"),
    [
        ("10.8.1.1 scada tcp/22", "allows it for all of office"),
        ("10.8.9.1 scada tcp/4840", "10.8.9.1 is under 'except' of office"),
        ("10.8.0.0/16 scada tcp/4840", "{prefixes: [10.8.9.0/24], via: edge, port: lan0}"),
        ("10.8.9.0/25 scada tcp/4840", "{prefixes: [10.8.9.0/25], via: edge, port: lan0}"),
        ("10.0.2.20-10.0.2.22 scada ping", "from: [plc-1, plc-2, net-10-0-2-20-10-0-2-22]"),
        ("0.0.0.0/0 admin ping", "has addresses of admin, cloud, laptops, office"),
        ("10.8.1.1 10.0.2.200 ping", "{from: office, to: laptops,"),
        ("office scada-a tcp/4840", "scada-a shares scada"),
        ("scada plc-1 tcp/502", "It has its own flows, and none of theirs"),
        ("scada-b ups udp/161", "Being unmanaged, ups checks nothing"),
        ("plc-2 plc-1 tcp/102", "With 'isolate', cell drops it"),
        ("10.7.0.1 scada ping", "takes it to run HOPPER"),
    ],
)
def test_the_lines_to_add_allow_what_is_denied(why, plant, question, remark):
    assert remark in why(question, 1)
    plant = plant[: plant.index("tests:")]
    for section, lines in json.loads(why(f"{question} --json", 1))["add"].items():
        plant = plant.replace(f"\n{section}:\n", f"\n{section}:\n" + "".join(f"  {line}\n" for line in lines))
    why(question, 0, plant.replace("ITS-GATEWAY", "edge"))


def test_a_foreign_address_is_put_behind_the_gateway_that_has_its_like(why, plant):
    vendor = plant.replace("[internet]", "[198.51.100.0/24]")
    assert "{addresses: [203.0.113.7], via: edge, port: wan0}" in why("203.0.113.7 scada ping", 1, vendor)
    assert "{prefixes: [internet], via: edge, port: wan0}" in why("servers internet tcp/443", 1, vendor)
    own = vendor.replace("[10.0.1.5]", "[203.0.113.5]")
    assert "{addresses: [203.0.113.7]}" in why("203.0.113.7 scada ping", 1, own)


def test_a_listed_host_and_a_smaller_network_are_cut_out(why, plant):
    text = plant.replace("hosts:\n", PC).replace("10.0.2.192/26", "10.8.2.0/24")
    for asked, name in (("pc", "pc"), ("10.8.1.1", "pc"), ("laptops", "laptops")):
        assert f"{name} is listed by itself, so it is cut out of office" in why(f"{asked} scada tcp/4840", 1, text)
    assert "part of the network laptops, and not of office" in why("10.8.2.9 scada tcp/4840", 1, text)
    assert "It lacks pc -> scada tcp/4840. The rest" in why("10.8.1.0/24 scada tcp/4840", 1, text)


@pytest.mark.parametrize(
    ("question", "problem"),
    [
        ("10.8.1.1 10.8.1.2 ping", "both in 'office'"),
        ("10.8.1.1/16 scada ping", "write 10.8.0.0/16 for the whole network"),
        ("224.0.0.0/4 scada ping", "no unicast address"),
        ("10.0.1.1-10.0.1.2 scada ping", "only addresses of forwarders, delegates"),
    ],
)
def test_a_question_that_has_no_answer(why, question, problem):
    assert problem in why(question, 2)


def test_an_unmanaged_flow_is_permitted_and_not_sealed(why, plant):
    assert "sealed" not in (said := why("scada-a ups udp/161", 0)) and "needs no keys" in said
    found = json.loads(why("ups scada udp/162 --json", 0))["unauthenticated"]
    assert found == [{"from": "ups", "to": "scada", "services": "udp/162"}]
    said = why("scada-a line udp/161", 0, plant.replace("to: ups,", "to: line,"))
    assert "Some of it is unauthenticated" in said and "The rest is sealed" in said


def test_neighbours_that_nothing_checks(why, plant):
    plant = plant[: plant.index("tests:")]
    for old, new, cause in [
        (", isolate: true", "", "both are behind 'cell' and nothing checks there; add 'isolate: true'"),
        ("port: eth2", "port: eth1", "both are on 'eth1' of 'cell'"),
        (", port: eth2", "", "they may share a port"),
    ]:
        said = why("plc-2 plc-1 tcp/102", 1, plant.replace(old, new))
        assert f"all the same, since {cause}" in said and "drops it" not in said


def test_a_revoked_address_is_no_part_of_its_network(site, plant):
    site.start(plant.replace("hosts:\n", PC)).operator.json("revoke pc")
    site.operator.apply(plant)
    answer = site.why("10.8.1.1 scada tcp/4840", 1)
    assert "10.8.1.1 was an address of pc, which was revoked" in answer["notes"][0]
    assert answer["add"]["hosts"] == ["host-10-8-1-1: {addresses: [10.8.1.1], via: edge, port: lan0}"]
    assert site.why("10.8.1.2 scada tcp/4840")["allowed"]
    assert site.operator.json("status")["barred"] == [{"address": "10.8.1.1", "host": "pc"}]


def test_a_host_waits_for_the_rekey_that_cuts_it_out(site, plant):
    site.start().operator.apply(plant.replace("hosts:\n", PC).replace("from: office, to", "from: [office, pc], to"))
    assert (site.causes("pc scada tcp/4840"), site.causes()) == (["not_cut_yet"], [])
    assert "have no keys: pc." in site.run("status").out
    site.operator.settle()
    assert site.causes("pc scada tcp/4840") == [] and "no keys" not in site.run("status").out


def test_a_sample_with_free_bits_is_named_by_its_network(site):
    drop = pack_flow(with_free_bits(OPC, (0, 11))) + struct.pack(">BI", VERDICTS.index("bad_tag"), 3) + b"eth0"
    report = struct.pack(">BII", 1, 1, 0) + record(1, struct.pack(">QB", 1, 0)) + record(7, drop)
    (sample,) = messages.parse(report).drops
    site.start().alarms.add(site.domain(), "core", sample, 0)
    (alarm,) = json.loads(site.run("status --json").out)["alarms"]
    assert (alarm["flow"], alarm["sender"]) == ("office (10.8.1.1) -> scada (10.0.1.12) tcp/4840", "10.8.1.1")
    asked = ("office", "10.8.1.1", "10.8.1.0/24", "10.8.1.2")
    assert [site.causes(f"{one} scada tcp/4840") for one in asked] == [["wrong_keys"]] * 3 + [[]]


@pytest.mark.parametrize(
    ("question", "dropped", "reason", "cause", "words"),
    [
        ("office scada tcp/4840", OPC, "untagged", "untagged", "by another way than edge"),
        ("office scada tcp/4840", OPC, "replay", "cloned_node", "'hopper revoke edge'"),
        ("office scada tcp/4840", OPC, "unknown_epoch", "stale_epoch", "edge and this node"),
        ("office scada tcp/4840", flow("10.0.1.12", "10.8.1.1", TCP, 4840, REPLY), "replay", "cloned_node", "a or sc"),
        ("office scada tcp/4840", flow("10.0.1.1", "10.0.1.12", TCP, 4840), "bad_tag", "nat", "an address of office"),
        ("ups scada udp/162", TRAP, "untagged", "not_admitted", "has core behind"),
        ("ups scada udp/162", TRAP, "unknown_epoch", "unmanaged_tagged", "still runs HOPPER"),
        ("ups scada udp/162", TRAP, "bad_tag", "unmanaged_tagged", "still runs HOPPER"),
    ],
)
def test_no_drop_is_blamed_on_keys_that_nobody_should_have(site, question, dropped, reason, cause, words):
    site.start().drop("core", dropped, reason)
    (finding,) = site.why(question)["findings"]
    assert finding["cause"] == cause and words in finding["explanation"] + finding["remedy"]


def test_every_reason_has_an_answer_at_a_low_stage(site, plant):
    site.start(plant + "stage: tag\n")
    for reason in VERDICTS:
        for dropped in (OPC, TRAP, OPC._replace(port=22), flow("10.0.1.12", "10.8.1.1", TCP, 4840, REPLY)):
            site.drop("core", dropped, reason, True)
            site.drop("edge", dropped, reason)
    assert {"no_room", "unsolicited"} <= set(site.causes()) & set(site.causes("ups scada udp/162"))
    assert {one["cause"] for one in site.why()["nearby"]} == {"other_port"}
    assert site.why("10.8.7.7 scada tcp/4840")["nearby"] == []


def test_a_drop_between_neighbours(site):
    site.start().drop("cell", flow("10.0.2.200", "10.0.2.22", TCP, 102), "no_flow")
    (finding,) = site.why("laptops plc-2 tcp/102", 1)["findings"]
    assert (finding["cause"], finding["explanation"][:23]) == ("missing_flow", "cell isolates its ports")


@pytest.mark.parametrize(
    ("listed", "senders", "question", "status", "lacking"),
    [
        (False, "office", "office", 0, "edge"),
        (True, "office", "10.8.1.1", 0, "edge"),
        (True, "edge", "office", 1, "office"),
        (True, "edge", "edge", 0, "cloud, office"),
        (True, "[office, edge]", "office", 0, None),
    ],
)
def test_masquerading_needs_two_flows(site, plant, listed, senders, question, status, lacking):
    plant = plant[: plant.index("tests:")].replace("from: office", f"from: {senders}")
    site.start(plant.replace("hosts:\n", GATEWAY) if listed else plant)
    site.drop("edge", flow("10.0.1.2", "10.0.1.12", TCP, 4840), "no_flow")
    findings = site.why(f"{question} scada tcp/4840", status)["findings"]
    said = [
        (one["cause"], one["explanation"].rpartition("from ")[2], "under hosts" in one["remedy"]) for one in findings
    ]
    assert said == [("masquerading", lacking, not listed)] * bool(lacking)


def test_what_is_revoked_is_the_cause_but_a_revoked_half_is_not(site):
    site.start().operator.json("revoke ups")
    site.drop("core", TRAP, "untagged")
    assert {one["remedy"] for one in site.why("ups scada udp/162")["findings"]} == {
        "'hopper replace ups' restores them"
    }
    site.operator.json("revoke scada-a")
    del site.says["scada-a"]
    assert site.causes() == []
    site.operator.json("revoke scada-b")
    del site.says["scada-b"]
    assert site.causes() == ["revoked_node"] * 2


def test_the_clients_of_a_network_push_no_other_observation_out(site, monkeypatch):
    monkeypatch.setattr(alarms, "MAX_LET_THROUGH", 50)
    domain, rare = site.start().domain(), flow("10.0.1.10", "10.0.2.21", TCP, 502)
    for one in (rare, *(flow(f"10.8.3.{at}", "10.0.1.12", TCP, 22) for at in range(200))):
        site.alarms.add(domain, "core", messages.Drop(one, "untagged", 1, "eth0", True), 0)
    kept = [one.claimed() for one in site.alarms.sightings()]
    assert rare in kept and 1 < len(kept) <= 50
