"""What `hopper why` reads from a policy."""

import json
from pathlib import Path

import pytest

POLICY = """\
version: 1
domain: plant
services: {modbus: tcp/502}
hosts:
  scada: {addresses: [10.0.1.10, "fd00::10"], mac: "02:00:00:00:01:10", zone: control}
  "no": {addresses: [10.0.1.11], zone: control}
  vendor: {addresses: [10.0.1.12]}
  plc-1: {addresses: [10.0.2.21], mac: "02:00:00:00:02:21", groups: [plcs], via: cell}
  plc-2: {addresses: [10.0.2.22], mac: "02:00:00:00:02:22", groups: [plcs], via: cell}
delegates:
  cell: {inside: eth1, outside: eth0}
multicast:
  io: {address: 239.192.1.1, members: [plcs]}
legacy: [arp, nd, igmp, icmp-errors, dhcp, {kind: profinet, from: scada}]
flows:
  - {from: scada, to: plcs, services: [modbus, ping], reason: polling}
  - from: control
    to: plc-1
    services: udp/any
  - {from: vendor, to: plc-1, services: [tcp/102], expires: 2020-01-31}
  - {from: scada, to: io, services: [udp/2222]}
  - {from: scada, to: plc-2, services: [tcp/80-81]}
  - {from: scada, to: plc-2, services: [tcp/82]}
"""


@pytest.fixture
def why(operator):
    Path("p.yaml").write_text(POLICY)
    return lambda question, status: operator.run(f"why {question} --policy p.yaml", status)


@pytest.mark.parametrize(
    ("question", "lines"),
    [
        ("scada plcs modbus", [16]),
        ("10.0.1.10 10.0.2.22 TCP/502", [16]),
        ("no plc-1 udp/161", [17]),
        ("scada 239.192.1.1 udp/2222", [21]),
        ("scada plc-2 tcp/80-82", [22, 23]),
        ("plc-1 scada icmp/echo-reply", [16]),
        ("plc-1 scada icmp/unreachable", []),
        ("10.0.1.10 10.0.2.21 profinet", []),
        ("02:00:00:00:01:10 02:00:00:00:02:21 modbus", [16]),
        ("02-00-00-00-01-10 plc-1 profinet", []),
    ],
)
def test_what_is_allowed_has_its_rules(why, question, lines):
    answer = json.loads(why(f"{question} --json", 0).out)
    assert [rule["line"] for rule in answer["rules"]] == lines
    assert answer["allowed"]
    assert lines or answer["legacy"]


def test_a_rule_is_shown_in_the_policys_words(why):
    assert why("no plc-1 udp/161", 0).out.splitlines() == [
        "Allowed: no (10.0.1.11) -> plc-1 (10.0.2.21) udp/161",
        "  p.yaml:17: {from: control, to: plc-1, services: udp/any}",
    ]


@pytest.mark.parametrize(
    ("question", "remark"),
    [
        ("control plcs modbus", "It lacks no -> plc-1 tcp/502, no -> plc-2 tcp/502"),
        ("scada plc-2 tcp/80-83", "It lacks scada -> plc-2 tcp/83"),
        ("scada plc-1 tcp/any", "It lacks scada -> plc-1 tcp/any"),
        ("no plc-2 modbus", "{from: 'no', to: plc-2"),
        ("plc-1 scada modbus", "line 16 grants it the other way round"),
        ("vendor plc-1 tcp/102", "line 20 granted it until 2020-0"),
        ("plc-1 plc-2 tcp/22", "all the same, since both are behind 'cell'"),
        ("10.9.9.9 scada tcp/22", "host-10-9-9-9: {addresses: [10.9.9.9]}"),
        ("scada vendor ip/gre", "contents: unchecked"),
        ("scada vendor udp/67", "legacy rule 'dhcp'"),
        ("plc-1 scada profinet", "services: [profinet]"),
    ],
)
def test_what_is_denied_is_allowed_by_the_lines_to_add(why, question, remark):
    assert remark in why(question, 1).out
    text = POLICY
    for section, lines in json.loads(why(f"{question} --json", 1).out)["add"].items():
        text = text.replace(f"\n{section}:\n", f"\n{section}:\n" + "".join(f"  {line}\n" for line in lines))
    Path("p.yaml").write_text(text)
    why(question, 0)


def test_a_line_that_the_policy_would_refuse_comes_with_the_objection(why):
    Path("p.yaml").write_text(POLICY + "tests: {from: vendor, to: scada, service: ping, expect: deny}")
    assert "would then say: test failed: 'vendor' can reach 'scada'" in why("vendor scada ping", 1).out
    assert "would then say" not in why("vendor scada tcp/22", 1).out
    assert "{broadcast: 255.255.255.255," in why("vendor 255.255.255.255 udp/67", 1).out


def test_members_reply_only_in_their_groups_family(why):
    policy = POLICY.replace("[10.0.2.21]", '[10.0.2.21, "fd00::21"]').replace("udp/2222", "ip/ospf")
    Path("p.yaml").write_text(policy)
    why("10.0.2.21 10.0.1.10 ip/ospf", 0)
    why("fd00::21 fd00::10 ip/ospf", 1)


def test_hosts_that_cannot_carry_the_service_are_denied(why):
    assert "First give both scada and vendor a 'mac'" in why("scada vendor goose", 1).out
    assert "an address of a family" in why("fd00::10 plc-1 modbus", 1).out


@pytest.mark.parametrize(
    ("question", "error"),
    [
        ("scda plcs modbus", "did you mean 'scada'?"),
        ("scada plcs 502", "did you mean 'tcp/502'?"),
        ("scada 10.0.2.021 ping", "leading zeros"),
        ("io scada ping", "can only receive"),
        ("scada cell ping", "only forwards"),
        ("scada 10.0.1.10 ping", "one host"),
    ],
)
def test_a_wrong_question_is_not_a_denial(why, question, error):
    assert error in why(question, 2).err


def test_the_state_answers_with_the_policy_in_force(operator):
    assert "give --policy FILE, or --state" in operator.run("why a b ping", 2).err
    operator.apply(POLICY)
    Path("p.yaml").write_text(POLICY + "  - {from: vendor, to: scada, services: ping}\n")
    assert "line 16 of the policy in force" in operator.run("why scada plcs ping --state state").out
    operator.run("why vendor scada ping --state state", 1)
    assert (
        "p.yaml is not the policy in force" in operator.run("why vendor scada ping --state state --policy p.yaml").err
    )
    operator.json("revoke plc-1")
    [finding] = operator.json("why scada plc-1 ping")["findings"]
    assert (finding["cause"], finding["node"]) == ("revoked_node", "plc-1")
