"""What nodes are given for networks, unmanaged hosts, floating addresses and isolation."""

import random
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import pytest

from hopper.bundle import MAX_UNMANAGED, Device, Enrolment, FlowRange, decode, encode
from hopper.domain import transitions
from hopper.domain.issuer import Issuer
from hopper.policy import parse
from hopper.protocol import REPLY, TCP, UDP
from hopper.state import state_at
from hopper.util.prefixes import Addresses
from support import flow, packed
from support.offline_controller import running

PLAIN = """\
version: 1
domain: plant
controller: admin
crypto: {suite: siphash-chacha20}
legacy: [arp, nd, igmp]
delegates:
  edge: {inside: wan0, outside: eth0, address: 10.0.1.2}
  cell: {inside: "lan*", outside: eth0, address: 10.0.2.2}
forwarders: {core: {address: 10.0.1.1}}
multicast: {io: {address: 239.1.1.1, members: [b, plc-1]}}
hosts:
  admin: {addresses: [10.0.1.5]}
  a: {addresses: [10.0.1.10, "fd00::10"]}
  b: {addresses: [10.0.1.11]}
  plc-1: {addresses: [10.0.2.21], via: cell, port: lan1}
  plc-2: {addresses: [10.0.2.22], via: cell, port: lan2}
flows:
  - {from: a, to: [plc-1, io], services: [udp/502]}
"""
NODES = "admin", "a", "b", "cell", "edge", "core"
SNMP = flow("10.0.1.10", "10.0.1.40", UDP, 161)


def more(host="", flows=(), network="", policy=PLAIN):
    policy = policy.replace("hosts:\n", f"hosts:\n  {host}\n") + "".join(f"  - {{from: {one}}}\n" for one in flows)
    return policy + f"networks:\n  {network}\n" * bool(network)


def office(host="", prefixes="10.8.0.0/16"):
    return more(host, ["office, to: a, services: [tcp/80]"], f"office: {{prefixes: [{prefixes}], via: edge}}")


UPS = "ups: {addresses: [10.0.1.40], unmanaged: true}"
UNMANAGED = more(UPS, ["a, to: ups, services: [udp/161]", "ups, to: plc-2, services: [tcp/80-90], reply: false"])
FLOATING = more("pair: {addresses: [10.0.1.12], shared_by: [a, b]}", ["pair, to: plc-2, services: [tcp/502]"])
ISOLATING = PLAIN.replace("10.0.2.2}", "10.0.2.2, isolate: true}")


def has(prefixes, address):
    return Addresses.of(prefixes).meets(packed(address))


def test_a_network_costs_one_set_of_keys_for_each_prefix(operator):
    operator.apply(office(prefixes="10.8.0.0/16, 'fd00:8::/48'"))
    ends = ("10.8.0.0/16", "10.0.1.10"), ("fd00:8::/48", "fd00::10")
    (gateway,), (server,) = operator.epochs("edge"), operator.epochs("a")
    assert set(gateway.receivers) == {packed(network) for network, _ in ends}
    assert set(gateway.flows) == {flow(network, host, TCP, 80) for network, host in ends}
    assert {flow(host, network, TCP, 80, REPLY) for network, host in ends} <= set(server.flows)


def _random_policy(draw):
    def block():
        first = draw.randrange(1, 15)
        return draw.choice(["10.8.0.0/28", "10.8.0.0/29", "10.8.0.8/30", f"10.8.0.{first}-10.8.0.{first + 2}"])

    hosts = {f"h{at}": f"{{addresses: [10.8.0.{at}], via: edge}}" for at in draw.sample([1, 6, 9], draw.randrange(3))}
    networks = {"wide": f"{{prefixes: [10.8.0.0/{draw.choice([26, 27])}], via: edge}}"}
    networks |= {"narrow": f"{{prefixes: [{block()}], via: cell}}"} if draw.random() < 0.6 else {}
    host, network = ("\n  ".join(map(": ".join, one.items())) for one in (hosts, networks))
    # Each has a port of its own, so that a key shows whose flow it is.
    flows = [f"{name}, to: a, services: [tcp/{_PORTS[name]}]" for name in (*hosts, *networks)]
    return parse(more(host, flows, network).encode(), "", 0)


_PORTS = {"wide": 100, "narrow": 101, "h1": 102, "h6": 103, "h9": 104}
_ADDRESSES = [f"10.8.0.{last}" for last in (*range(18), 40)]


def _working(domain, issued):
    """The (address, port) pairs that work in both directions. Notes in `issued` what has keys in each epoch."""
    issuer = Issuer(domain)
    bundles = {node: decode(encode(issuer.bundle(node))) for node in ("a", "edge", "cell")}
    for epoch in (epoch for bundle in bundles.values() for epoch in bundle.epochs):
        issued[epoch.number].update(epoch.receivers)
    found, sending = set(), {node: next(one for one in bundles[node].epochs if one.send) for node in bundles}
    for node in ("edge", "cell"):
        for one in sending[node].flows:
            back = one._replace(receiver=one.sender, sender=one.receiver, flags=REPLY)
            if back in sending["a"].flows and one not in sending["a"].revoked and back not in sending[node].revoked:
                served = Addresses.of([one.sender]) & Addresses.of(device.address for device in bundles[node].devices)
                found |= {(address, one.port) for address in _ADDRESSES if served.meets(packed(address))}
    return found


@pytest.mark.parametrize("seed", range(6))
def test_cutting_anew_overlaps_no_keys_and_stops_no_permitted_flow(seed):
    def permitted():
        return {(address, _PORTS[name]) for address in _ADDRESSES if (name := domain.name_of(packed(address)))}

    draw, issued = random.Random(seed), defaultdict(set)
    domain = transitions.create(_random_policy(draw))
    working = _working(domain, issued)
    for turn in range(14):
        if turn < 8 and (draw.random() < 0.5 or not domain.step):
            domain = transitions.update(domain, _random_policy(draw))
        elif domain.step:
            domain = transitions.advance(domain)[0]
        before, working = working, _working(domain, issued)
        assert before & permitted() <= working
    assert domain.settled and working == permitted()
    for prefixes in issued.values():
        assert not any(Addresses.of([one]).meets(other) for one, other in combinations(prefixes, 2))


def test_an_epoch_is_given_up_when_the_policy_goes_back_on_its_cut(operator):
    operator.apply(office())
    operator.apply(office("pc: {addresses: [10.8.1.1], via: edge}"))
    operator.apply(office())
    whole = {packed("10.8.0.0/16")}
    assert [(epoch.number, set(epoch.receivers)) for epoch in operator.epochs("edge")] == [(1, whole), (3, whole)]


def test_a_revoked_address_stays_out_of_its_network(operator):
    def is_served():
        bundle = operator.bundle("edge")
        return has((one.address for one in bundle.devices), "10.8.1.1") and any(
            has([one.sender], "10.8.1.1") for epoch in bundle.epochs for one in epoch.flows
        )

    listed = office("pc: {addresses: [10.8.1.1], via: edge}").replace("from: office", "from: [office, pc]")
    operator.apply(listed)
    assert is_served()
    operator.json("revoke pc")
    for text in (listed, office(), office(prefixes="10.8.0.0/15")):
        operator.apply(text)
        assert not is_served()
        operator.settle()
        assert not is_served() and has(operator.epochs("edge")[0].receivers, "10.8.1.0")
    operator.apply(listed.replace("pc", "laptop"))
    assert is_served()


def test_an_address_that_is_revoked_before_it_is_cut_out_is_not_served(operator):
    operator.apply(office())
    operator.apply(office("pc: {addresses: [10.8.1.1], via: edge}"))
    operator.json("revoke pc")
    assert not has((one.address for one in operator.bundle("edge").devices), "10.8.1.1")


def test_unmanaged_flows_go_to_their_other_ends_and_every_forwarder(operator):
    operator.apply(UNMANAGED)
    of_a = {FlowRange(SNMP, 161), FlowRange(flow("10.0.1.40", "10.0.1.10", UDP, 161, REPLY), 161)}
    of_cell = {FlowRange(flow("10.0.1.40", "10.0.2.22", TCP, 80), 90)}
    bundles = {node: operator.bundle(node) for node in NODES}
    admitted = {node: set(bundle.unmanaged) for node, bundle in bundles.items() if bundle.unmanaged}
    assert admitted == {"a": of_a, "cell": of_cell, "core": of_a | of_cell}
    keyed = [one for bundle in bundles.values() for one in bundle.epochs[0].flows]
    assert flow("10.0.1.10", "10.0.2.21", UDP, 502) in keyed and not any(SNMP.receiver in one[:2] for one in keyed)
    assert not any(bundle.exempt or bundle.unready for bundle in bundles.values())


@pytest.mark.parametrize(("revoked", "left"), [("ups", 0), ("a", 1), ("plc-2", 2), ("cell", 2)])
def test_revoking_either_end_removes_an_unmanaged_flow(operator, revoked, left):
    operator.apply(UNMANAGED)
    operator.json(f"revoke {revoked}")
    assert len(operator.bundle("core").unmanaged) == left


def test_an_unmanaged_flow_that_expires_stands_apart(operator):
    operator.apply(UNMANAGED + "  - {from: a, to: ups, services: [udp/162], reply: false, expires: 2099-01-01}\n")
    bundle, trap = operator.bundle("a"), SNMP._replace(port=162)
    assert {FlowRange(SNMP, 161), FlowRange(trap, 162)} <= set(bundle.unmanaged)
    assert [(one.first, one.last_port, one.is_received) for one in bundle.expiries] == [(trap, 162, False)]
    operator.apply(Path("p.yaml").read_text().replace("2099", "2020"))
    assert not any(one.first == trap for node in ("a", "core") for one in operator.bundle(node).unmanaged)


def test_too_many_unmanaged_flows_are_refused(operator):
    ports = ", ".join(f"udp/{2 * at + 1000}" for at in range(MAX_UNMANAGED // 2 + 1))
    assert "the limit is 4,096" in operator.refusal(more(UPS, [f"a, to: ups, services: [{ports}]"]))


def test_a_host_that_becomes_unmanaged_loses_its_keys(operator):
    operator.apply(UNMANAGED.replace(", unmanaged: true", ""))
    assert "a host became unmanaged" in operator.apply(UNMANAGED)["rekey_started"]
    assert not any(SNMP in epoch.flows for epoch in operator.epochs("a"))
    assert flow("10.0.1.40", "10.0.1.10", UDP, 161, REPLY) in operator.epochs("a")[0].revoked


def test_both_halves_hold_a_floating_address_and_revoking_one_spares_the_other(operator):
    operator.apply(FLOATING)
    modbus, address = flow("10.0.1.12", "10.0.2.22", TCP, 502), packed("10.0.1.12")
    one, other = operator.bundle("a"), operator.bundle("b")
    assert one.shared == other.shared == [address] and address in one.addresses and not one.devices
    assert (old := one.epochs[0].flows[modbus]) == other.epochs[0].flows[modbus]
    operator.json("revoke a")
    assert operator.epochs("b")[0].flows[modbus] == old and modbus not in operator.epochs("cell")[0].revoked
    operator.settle()
    assert operator.epochs("b")[0].flows[modbus] != old
    operator.json("revoke b")
    assert modbus in operator.epochs("cell")[0].revoked


def test_a_delegate_holds_a_floating_address_to_the_ports_of_its_halves(operator):
    def ports():
        return [one for one in operator.bundle("cell").devices if one.address == address]

    address = packed("10.0.1.12")
    operator.apply(FLOATING.replace("[a, b]", "[plc-1, plc-2]").replace("pair, to: plc-2", "pair, to: a"))
    assert ports() == [Device(address, port="lan1"), Device(address, port="lan2")]
    assert address not in operator.bundle("cell").addresses
    operator.json("revoke plc-1")
    assert ports() == [Device(address, port="lan2")]
    assert all(flow("10.0.1.12", "10.0.1.10", TCP, 502) in epoch.flows for epoch in operator.epochs("cell"))


def test_the_halves_never_send_as_one_instance(operator):
    def numbers():
        return {Enrolment.decode(Path(f"files/{node}.enrolment").read_bytes()).number % 64 for node in "ab"}

    operator.apply(PLAIN)
    operator.json("enrol --all -o files")
    Path("p.yaml").write_text(FLOATING)
    assert len(numbers()) == 1 and "hopper enrol --again" in operator.run("apply p.yaml --state state", 1).err
    operator.json("enrol b --again -o files")
    operator.apply(FLOATING)
    operator.json("enrol a --again -o files")
    assert len(numbers()) == 2


@pytest.mark.parametrize(
    ("text", "word", "nodes"),
    [
        (UNMANAGED, "unmanaged", ["a", "cell", "core"]),
        (FLOATING, "shared_by", ["a", "b"]),
        (ISOLATING, "isolate", ["cell"]),
    ],
    ids=lambda value: value if value in ("unmanaged", "shared_by", "isolate") else "",
)
def test_nodes_that_cannot_read_a_new_word_make_apply_refuse_it(operator, monkeypatch, text, word, nodes):
    operator.apply(PLAIN)
    operator.json("enrol --all -o files")
    operator.json("enrol b --again -o files")
    with running(monkeypatch) as controller:
        for node in NODES:
            controller.hear(node)
        controller.tick()
    Path("p.yaml").write_text(text)
    error = operator.run("apply p.yaml --state state", 1).err
    assert f"cannot read '{word}'" in error
    assert [node for node in sorted(NODES) if f" {node} (release 0.1.0)" in error] == nodes


def test_the_new_records_survive_a_file(operator):
    text = more(UPS, ["office, to: [ups, pair, plc-1], services: [tcp/80]"], policy=FLOATING)
    text = text.replace("10.0.2.2}", "10.0.2.2, isolate: true}")
    operator.apply(text + "stage: tag\nnetworks: {office: {prefixes: [10.8.0.0/16], via: edge, stage: observe}}\n")
    issuer, read = Issuer(state_at("state").read()), {node: operator.bundle(node) for node in NODES}
    for node, bundle in read.items():
        made = issuer.bundle(node)
        for name in ("isolates", "members", "shared", "devices", "unready", "exempt", "addresses"):
            assert getattr(bundle, name) == getattr(made, name)
        assert set(bundle.unmanaged) == set(made.unmanaged) and encode(bundle) == encode(made)
    assert read["cell"].isolates and read["cell"].members == [(packed("239.1.1.1"), "lan1")]
    assert read["a"].unready == [packed("10.8.0.0/16")]
    assert FlowRange(flow("10.8.0.0/16", "10.0.1.40", TCP, 80), 80) in read["edge"].unmanaged
