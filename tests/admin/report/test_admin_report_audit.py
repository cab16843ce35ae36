"""hopper report: what it concludes about reach, exceptions and unused flows."""

import json
import random
import time
from contextlib import closing
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6
from scapy.layers.l2 import Dot1Q, Ether

from hopper import frames
from hopper.audit import gather, plant
from hopper.policy import parse
from hopper.protocol import REPLY, Parameters
from hopper.state import state_at
from hopper.state.reports import Heard
from hopper.traffic import capture

PLANT = """\
version: 1
domain: d
controller: {host: admin, drain: 0.05s}
distribution: {scheme: manual, keys: {routers: [0, 1, 2]}}
services: {web: [tcp/80, tcp/443]}
hosts:
  admin: {addresses: [10.0.0.9], zone: it}
  laptop: {addresses: [10.0.0.1, "fd00::1"], mac: "02:00:00:00:00:01", zone: it}
  scada: {addresses: [10.0.0.2, "fd00::2"], mac: "02:00:00:00:00:02", zone: ot}
  plc: {addresses: [10.0.0.3], zone: ot, via: cell, port: lan1, groups: [field]}
  drive: {addresses: [10.0.0.4], zone: ot, via: cell, port: lan2, groups: [field]}
  valve: {addresses: [10.0.0.5], zone: ot, groups: [field]}
delegates:
  cell: {inside: "lan*", outside: eth0, address: 10.0.0.6}
forwarders:
  core: {class: routers, address: 10.0.0.7}
multicast:
  io: {address: 239.1.1.1, members: [laptop, valve]}
legacy:
  - arp
  - igmp
flows:
"""
EVERYONE = {"admin", "laptop", "scada", "plc", "drive", "valve", "cell", "core"}
FIRST = PLANT.count("\n") + 1
CHAIN = ["laptop, to: scada, services: [web]", "scada, to: plc, services: [tcp/502]", "drive, to: valve, service: ping"]


def text_of(flows, base=PLANT):
    return base + "".join(f"  - {{from: {flow}}}\n" for flow in flows)


def audit(operator, flows=None, options="", base=PLANT):
    if flows is not None:
        Path("p.yaml").write_text(text_of(flows, base))
    return json.loads(operator.run(f"report {'p.yaml' * (flows is not None)} --json -o r.html {options}").out)


def reach(data):
    return {one["name"]: (set(one["direct_names"]), one["onward"]) for one in data["reach"]}


def unused(data):
    """By the flow's place."""
    return {(one["line"] - FIRST, one["kind"], *one["names"]) for one in data["unused"]}


def findings(data):
    return {one["kind"]: one for one in data["findings"]}


def test_reach_follows_requests_and_neighbours_but_not_replies(operator):
    data = audit(operator, CHAIN)
    assert reach(data) == {
        "admin": (EVERYONE - {"admin"}, 7),
        "laptop": ({"scada"}, 5),
        "scada": ({"plc"}, 4),
        "plc": ({"drive", "cell"}, 3),
        "drive": ({"plc", "cell", "valve"}, 3),
        "cell": ({"plc", "drive", "valve"}, 3),
        "valve": (set(), 0),
        "core": (set(), 0),
    }
    assert [(one["bits_known"], one["bits_left"], one["onward"]) for one in data["classes"]] == [(48, 112, 0)]


@pytest.mark.parametrize(
    ("old", "new", "flow", "name", "direct"),
    [
        ("", "", "scada, to: valve, services: [ip/sctp]", "valve", {"scada"}),
        ("", "", "scada, to: io, services: [udp/9]", "scada", {"laptop", "valve"}),
        ("", "", "scada, to: valve, services: [ping], expires: 2020-01-01", "scada", set()),
        ("valve]}", "valve], forgeable: true}", CHAIN[0], "valve", {"laptop"}),
        ("0.5], zone", "0.5], stage: tag, zone", CHAIN[0], "core", {"valve"}),
        ("[0, 1, 2]", str(list(range(10))), CHAIN[0], "core", EVERYONE - {"core"}),
    ],
)
def test_other_ways_in(operator, old, new, flow, name, direct):
    assert reach(audit(operator, [flow], base=PLANT.replace(old, new)))[name][0] == direct


@pytest.mark.parametrize("seed", range(20))
def test_random_policies_against_plain_search_and_the_real_grants(seed):
    draw, names = random.Random(seed), [f"h{at}" for at in range(9)]
    base = "version: 1\ndomain: d\nhosts:\n"
    base += "".join(f"  {name}: {{addresses: [10.0.0.{at + 1}]}}\n" for at, name in enumerate(names)) + "flows:\n"
    flows = []
    for _ in range(draw.randrange(4, 40)):
        chosen = draw.sample(names[: 4 + seed % 6], draw.randint(2, 3))
        service, reply = draw.choice(["tcp/1", "tcp/2", "tcp/1-2", "ping"]), draw.choice(["true", "false"])
        flows.append(f"{chosen[0]}, to: [{', '.join(chosen[1:])}], services: [{service}], reply: {reply}")

    def read(kept):
        return parse(text_of(kept, base).encode(), "", 0)

    whole = read(flows)
    found = gather.audit(plant.Plant(whole, 0), None, [])
    for one in found.reach:
        reached = {one.name}
        for rule in whole.rules * len(names):
            reached |= {host.name for host in rule.receivers if rule.senders[0].name in reached}
        assert one.onward == len(reached) - 1
    kept = [flow for flow, row in zip(flows, found.flows, strict=True) if not row.unused]
    assert read(kept).grants == whole.grants
    assert all(read(kept[:at] + kept[at + 1 :]).grants != whole.grants for at in range(len(kept)))


def test_a_flow_is_not_redundant_beside_one_that_ends_sooner(operator):
    flows = [
        "scada, to: field, services: [tcp/any], expires: 2099-01-01",
        "scada, to: plc, services: [tcp/502]",
        "scada, to: valve, services: [tcp/502], expires: 2098-01-01",
        "laptop, to: plc, services: [tcp/502], expires: 2020-01-01",
    ]
    data = audit(operator, flows)
    assert unused(data) == {(2, "redundant"), (3, "expired")}
    assert [(one["unused"], one["expired"]) for one in data["flows"]][1::2] == [(None, False), (True, True)]
    assert "no_traffic" in findings(data)


def test_every_loosening_is_listed(operator):
    base = PLANT.replace("valve]}", "valve], forgeable: true}").replace(
        "class: routers", "class: routers, stage: accept"
    )
    base = base.replace("0.4], zone: ot", "0.4], stage: tag, zone: it")
    base = base.replace("- igmp", "- {kind: PROFINET, from: [scada], rate: unlimited}")
    flows = ["scada, to: valve, services: [ip/gre], contents: unchecked", "scada, to: plc, services: [udp/any]"]
    data = audit(operator, [*flows, "laptop, to: plc, services: [udp/7], reply: any-port"], base=base)
    assert [(one["kind"], one["names"], one["line"]) for one in data["exceptions"]] == [
        ("stage", ["drive"], None),
        ("forwarder_stage", ["core"], None),
        ("unchecked_contents", ["scada", "valve"], FIRST),
        ("any_port", ["scada", "plc"], FIRST + 1),
        ("any_port_reply", ["laptop", "plc"], FIRST + 2),
        ("forgeable_group", ["io"], None),
        ("legacy", [], FIRST - 3),
        ("legacy", ["scada"], FIRST - 2),
        ("behind_delegate", ["cell", "plc", "drive"], None),
    ]
    assert [one["kind"] for one in data["findings"] if one["severity"] == "high"] == ["stage", "zones_share_delegate"]


def ip(sender, receiver):
    return Ether(src="02:00:00:00:09:01", dst="02:00:00:00:09:02") / IP(
        src=f"10.0.0.{sender}", dst=f"10.0.0.{receiver}"
    )


def record(packets, snap=None):
    records = (capture.Record(10**18 + at, bytes(one)[:snap], len(one)) for at, one in enumerate(packets))
    Path("c.pcap").write_bytes(capture.pcap_header() + b"".join(map(capture.pcap_record, records)))


@pytest.mark.parametrize("form", ["plain", "tagged", "pieces", "cut short"])
def test_a_capture_shows_what_no_packet_used(operator, form):
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    data = bytes(300)
    packets = [
        (ip(1, 2) / TCP(sport=40000, dport=443) / data, 0),
        (ip(3, 2) / TCP(sport=502, dport=40000, flags="A") / data, REPLY),
        # A request from the service's port is no reply.
        (ip(5, 1) / TCP(sport=22, dport=40000, flags="S"), 0),
        (link / Dot1Q(vlan=5) / IPv6(src="fd00::2", dst="fd00::1") / ICMPv6EchoRequest(), 0),
        (link / IP(src="10.0.0.2", dst="239.1.1.1") / UDP(sport=7, dport=9), 0),
        (ip(5, 2) / ICMP(type=8), 0),
    ]
    keys = Parameters(), [bytes(16)] * 10
    sent = [Ether(src=link.src, dst=link.dst, type=0x88B8) / data]
    for packet, flags in packets:
        if form == "pieces":
            sent += frames.tag_fragments(packet, *keys, mtu=200, identification=1, epoch=1, flags=flags)
        else:
            sent.append(packet if form == "plain" else frames.tag(packet, *keys, epoch=1, flags=flags))
    record([*sent, bytes(5), bytes(ip(1, 2) / TCP())[:30]], 110 if form == "cut short" else None)
    flows = [
        "laptop, to: scada, services: [web, ping, goose]",
        "scada, to: field, services: [tcp/502]",
        "laptop, to: valve, services: [tcp/22]",
        "scada, to: laptop, services: [ping]",
        "scada, to: io, services: [udp/9]",
        "admin, to: drive, services: [tcp/22]",
        "scada, to: valve, services: [ping]",
    ]
    data = audit(operator, flows, "--capture c.pcap")
    assert unused(data) == {
        (0, "idle_services", "tcp/80", "ping"),
        (1, "idle_receivers", "drive", "valve"),
        (2, "no_packet"),
        (5, "hosts_not_seen"),
        (6, "no_packet"),
    }
    assert [one["unused"] for one in data["flows"]] == [False, False, True, False, False, True, True]
    assert "cannot tell" not in Path("r.html").read_text()


def test_a_capture_of_something_else_is_no_evidence(operator):
    record([ip(77, 78) / TCP()])
    data = audit(operator, CHAIN, "--capture c.pcap")
    assert not data["unused"] and "no evidence" in data["warnings"][0]
    assert "cannot tell which flows are used" in Path("r.html").read_text()


def hear(reports):
    with state_at("state").transaction() as opened:
        known = {one.node: one.identifier for one in opened.installations()}
    with closing(state_at("state").report_writer()) as writer:
        writer.write(((known[node], Heard(time.time(), **report)) for node, report in reports.items()), {})


def test_the_state_shows_idle_revoked_and_bypassed_nodes(operator):
    flows = ["laptop, to: scada", "scada, to: plc", "scada, to: drive", "scada, to: valve", "scada, to: admin"]
    operator.apply(text_of(f"{flow}, services: [udp/9]" for flow in flows))
    operator.json("enrol --all -o nodes")
    operator.json("revoke drive")
    data = audit(operator, options="--state state")
    assert unused(data) == {(2, "revoked", "drive")} and "no_traffic" in findings(data)
    assert reach(data)["scada"][0] == {"plc", "valve", "admin"}

    busy = {"counters": {"sent": 5, "passed": 5}}
    hear({"laptop": {"counters": {"passed": 5}}, "scada": busy, "cell": busy | {"bypassed": True}, "admin": {}})
    data = audit(operator, options="--state state")
    assert unused(data) == {
        (0, "sent_nothing", "laptop"),
        (2, "revoked", "drive"),
        (3, "never_heard", "valve"),
        (4, "passed_nothing", "admin"),
    }
    assert [one["unused"] for one in data["flows"]] == [None, None, True, None, None]
    assert [one["certain"] for one in data["unused"]] == [False, True, False, False]
    assert findings(data)["bypass"]["names"] == ["cell"] and reach(data)["core"][0] == {"plc"}
    assert "cannot tell whether a flow between busy hosts is used" in Path("r.html").read_text()


def test_a_flow_that_a_capture_shows_is_not_unused_by_the_counters(operator):
    operator.apply(text_of(CHAIN[:1]))
    operator.json("enrol --all -o nodes")
    hear({"admin": {}})
    record([ip(1, 2) / TCP(dport=port) for port in (80, 443)])
    data = audit(operator, options="--state state --capture c.pcap")
    assert not data["unused"] and data["flows"][0]["unused"] is False


def test_counters_say_nothing_of_hosts_that_do_not_tag(operator):
    operator.apply(text_of(CHAIN[:1]) + "stage: observe\n")
    operator.json("enrol --all -o nodes")
    hear({"laptop": {}, "scada": {}})
    assert not audit(operator, options="--state state")["unused"]


def test_a_flow_that_the_state_has_yet_to_revoke_still_counts(operator, monkeypatch):
    operator.apply(
        text_of([f"{CHAIN[0]}, expires: 2090-01-01", "laptop, to: valve, service: ping, expires: 2020-01-01"])
    )
    monkeypatch.setattr(time, "time", lambda: 4e9)
    data = audit(operator, options="--state state")
    assert findings(data)["overdue"]["lines"] == [FIRST] and reach(data)["laptop"][0] == {"scada"}


def test_a_file_that_is_not_in_force_is_called_that(operator):
    operator.apply(text_of(CHAIN))
    assert "not_in_force" not in findings(audit(operator, CHAIN, "--state state"))
    data = audit(operator, CHAIN[:1], "--state state")
    assert data["findings"][0]["kind"] == "not_in_force" and len(data["flows"]) == 1
