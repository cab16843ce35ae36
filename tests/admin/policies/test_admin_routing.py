"""Legacy rules for routing, and the warnings of routing that needs data keys."""

import pytest

from hopper.bundle import ROUTING_KINDS
from hopper.bundle.layout import Type
from hopper.state import state_at

POLICY = """\
version: 1
domain: plant
crypto: {{suite: siphash-chacha20}}
hosts:
  r1: {{addresses: [10.0.5.1, "fd00:5::1"]}}
  r2: {{addresses: 10.0.5.2}}
  old: {{addresses: 10.0.5.3, via: cell}}
  server: {{addresses: 10.0.5.4}}
  plain: {{addresses: 10.0.5.9}}
delegates: {{cell: {{inside: eth1, outside: eth0}}, other: {{inside: eth1, outside: eth0}}}}
forwarders: {{r1: {{}}, r2: {{}}, switch: {{}}}}
legacy: [arp, nd, {rules}]
flows: [{flows}]
"""
OSPF = "{kind: ospf, from: [10.0.5.1, r2]}"


def routing_warnings(operator, rules="", flows=""):
    found = operator.check(POLICY.format(rules=rules, flows=flows))["warnings"]
    return [one for one in found if any(kind.upper() in one for kind in ROUTING_KINDS)]


def test_only_forwarders_and_the_nodes_of_its_senders_get_a_rule(operator):
    operator.apply(POLICY.format(rules=f"{OSPF}, {{kind: bgp, from: [r2, server, old], rate: 70}}", flows=""))
    nodes = "r1", "switch", "server", "cell", "plain", "other"
    bundles = {node: operator.bundle(node) for node in nodes}
    both, bgp = {"ospf": 1000, "bgp": 70}, {"bgp": 70}
    assert [bundles[node].legacy for node in nodes] == [
        {"arp": 100, "nd": 100} | rules for rules in (both, both, bgp, bgp, {}, {})
    ]
    assert bundles["server"].legacy_senders == {"bgp": [bytes([10, 0, 5, last]) for last in (2, 3, 4)]}
    with state_at("state").transaction() as state:
        assert [node for node in nodes if Type.ROUTING not in state.require().features(node)] == ["plain", "other"]


def test_a_revoked_router_leaves_the_rule(operator):
    operator.apply(POLICY.format(rules=OSPF, flows=""))
    operator.json("revoke r2")
    assert operator.bundle("r1").legacy_senders == {"ospf": [bytes([10, 0, 5, 1])]}
    assert operator.bundle("plain").legacy_senders == {}


@pytest.mark.parametrize("kind", ROUTING_KINDS)
def test_a_rule_must_name_its_senders(operator, kind):
    for rule in (kind, f"{{kind: {kind}, rate: 5}}"):
        error = operator.refusal(POLICY.format(rules=rule, flows=""))
        assert f"name the routers, like {{kind: {kind}, from: [" in error


@pytest.mark.parametrize(
    ("service", "kind"),
    [("ip/ospf", "ospf"), ("tcp/179", "bgp"), ("udp/3784-3785", "bfd"), ("udp/4784", "bfd"), ("udp/520", "rip")]
    + [("udp/521", "rip")],
)
def test_a_flow_for_routing_is_warned_of_with_the_rule_to_write(operator, service, kind):
    (warning,) = routing_warnings(operator, flows=f"{{from: r2, to: server, services: [{service}]}}")
    assert "depends on data keys" in warning
    rule = warning.partition("; add ")[2].removesuffix(" to legacy")
    assert rule == f"{{kind: {kind}, from: [r2, server]}}"
    assert routing_warnings(operator, rule) == []


@pytest.mark.parametrize(
    ("rules", "flow", "advice"),
    [
        (OSPF, "to: r1, services: [ip/89]", "remove it from the flow"),
        (OSPF, "to: server, services: [ip/89]", "add server to 'from' of the legacy rule 'ospf'"),
        ("", "to: r1, services: [tcp/any]", "add {kind: bgp, from: [r1, r2]} to legacy"),
        ("", "to: server, services: [tcp/any, udp/500-600]", None),
        (OSPF, "to: r1, services: [tcp/any]", None),
        ("{kind: bgp, from: [r1, r2]}", "to: r1, services: [tcp/any]", None),
        ("{kind: bgp, from: [r1, r2]}", "to: r1, services: [tcp/any], encrypt: true", "take tcp/any out of it"),
        ("{kind: ospf, from: [r1, r2]}", "to: r1, services: [ping]", "OSPFv3 is sent from link-local addresses"),
        ('{kind: ospf, from: [r1, "fe80::1"]}', "to: r1, services: [ping]", None),
    ],
)
def test_other_warnings(operator, rules, flow, advice):
    found = routing_warnings(operator, rules, f"{{from: r2, {flow}}}")
    assert [advice in one for one in found] == [True] * bool(advice), found
