"""The policy's words for networks, unmanaged hosts, floating addresses and isolation."""

from pathlib import Path

import pytest

from hopper.policy import parse
from hopper.protocol import address_text
from support import packed

POLICY = """\
version: 1
domain: plant
crypto: {suite: siphash-chacha20}
legacy: [arp, nd, igmp]
delegates:
  edge: {inside: wan0, outside: eth0}
  cell: {inside: "lan*", outside: eth0, isolate: true}
forwarders: {core: {address: 10.0.1.1}}
hosts:
  a: {addresses: [10.0.1.10, "fd00::10"]}
  b: {addresses: [10.0.1.11]}
  pair: {addresses: [10.0.1.12], shared_by: [a, b]}
  ups: {addresses: [10.0.1.40], unmanaged: true}
  plc-1: {addresses: [10.0.2.21], via: cell, port: lan1}
  plc-2: {addresses: [10.0.2.22], via: cell, port: lan2}
networks:
  office: {prefixes: [10.8.0.0/16], via: edge}
flows:
  - {from: office, to: pair, services: [tcp/4840]}
  - {from: a, to: ups, services: [udp/161]}
"""
OFFICE = "  office: {prefixes: [10.8.0.0/16], via: edge}\n"


def networks(*entries, policy=POLICY):
    return parse(policy.replace(OFFICE, "".join(f"  {entry}\n" for entry in entries)).encode(), "p.yaml", 0)


def owner(policy, address):
    return policy.owners.get(policy.networks.key_of(packed(address)))


@pytest.mark.parametrize(
    ("old", "new", "line", "problem"),
    [
        ("10.8.0.0/16", "10.8.0.1/16", 17, "write 10.8.0.0/16 for the whole network"),
        ("10.8.0.0/16", "10.8.0.0", 17, "add the prefix's length"),
        ("10.8.0.0/16", "10.8.0.0/33", 17, "write it like 10.8.0.0/16"),
        ("10.8.0.0/16", "10.08.0.0/16", 17, "leading zeros"),
        ("10.8.0.0/16", "10.8.0.9-20", 17, "both ends of a range in full"),
        ("10.8.0.0/16", "10.8.0.9-10.8.0.1", 17, "from a lower address to a higher"),
        ("10.8.0.0/16", "'10.8.0.9-fd00::1'", 17, "of the same family"),
        ("10.8.0.0/16", "intrenet", 17, "internet"),
        ("10.8.0.0/16", "127.0.0.0/8", 17, "no unicast address"),
        ("10.8.0.0/16", "10.0.1.10/31", 17, "belongs to a host or a smaller network"),
        ("[10.8.0.0/16]", "[]", 17, "are empty"),
        ("16], via: edge", "16]", 17, "via"),
        ("16], via: edge", "16], via: egde", 17, "unknown delegate 'egde'"),
        ("16], via", "16], except: [10.9.0.0/24], via", 17, "is no part of network 'office'"),
        ("16], via", "16], except: [10.0.0.0/8], via", 17, "is excepted"),
        (OFFICE, OFFICE + OFFICE.replace("office", "other"), 18, "both have 10.8.0.0/16"),
        (OFFICE, OFFICE + "  b: {prefixes: [10.9.0.0/16], via: edge}\n", 18, "has the name of the host"),
        ("siphash-chacha20", "aes-sha256", 17, "has no networks"),
        ("from: office", "from: 10.8.0.0/16", 19, "add it under networks"),
        ("arp, nd", "arp, {kind: nd, from: office}", 4, "cannot name the network"),
        ("tcp/4840", "goose", 19, "name single hosts"),
        ("unmanaged: true", "unmanaged: true, via: cell", 13, "both 'unmanaged' and 'via'"),
        ("unmanaged: true", "unmanaged: true, stage: tag", 13, "both 'unmanaged' and 'stage'"),
        ("[udp/161]", "[udp/161], encrypt: true", 20, "cannot encrypt"),
        ("flows:", "multicast: {io: {address: 239.1.1.1, members: [a, ups]}}\nflows:", 13, "would lose its tags"),
        ("flows:", "controller: ups\nflows:", 18, "a controller tags for itself"),
        ("[a, b]", "[a]", 12, "fewer than two hosts"),
        ("[a, b]", "[a, c]", 12, "unknown host 'c'"),
        ("[a, b]", "[a, ups]", 12, "'ups' cannot hold 'pair'"),
        ("[a, b]", "[a, office]", 12, "'office' cannot hold 'pair'"),
        ("[a, b]", "[a, pair]", 12, "'pair' cannot hold 'pair'"),
        ("[a, b]", "[a, b], via: cell", 12, "both 'shared_by' and 'via'"),
        ("[10.0.1.11]", "[10.0.1.11], stage: tag", 12, "give them one stage"),
        ("isolate: true", "isolate: maybe", 7, "isolate"),
    ],
)
def test_a_mistake_is_named_with_its_line(operator, old, new, line, problem):
    assert old in POLICY
    error = operator.refusal(POLICY.replace(old, new))
    assert error.startswith(f"p.yaml:{line}:") and problem in error


def test_hosts_nodes_and_smaller_networks_are_cut_out():
    policy = networks(
        "office: {prefixes: [10.0.0.0/16, 'fd00::/48'], except: [10.0.9.0/24], via: edge}",
        "pool: {prefixes: [10.0.2.20-10.0.2.30], except: [10.0.2.30], via: cell, port: lan3}",
    )
    expected = {
        **{"10.0.0.0": "office", "10.0.255.255": "office", "10.1.0.0": None, "10.0.9.7": None, "10.0.1.1": None},
        **{"10.0.1.12": "pair", "10.0.1.40": "ups", "10.0.2.19": "office", "10.0.2.20": "pool", "10.0.2.21": "plc-1"},
        **{"10.0.2.29": "pool", "10.0.2.30": "office", "fd00::10": "a", "fd00::11": "office", "fd00:0:1::1": None},
    }
    assert {address: owner(policy, address) for address in expected} == expected
    pool = ["10.0.2.20", "10.0.2.23", "10.0.2.24/30", "10.0.2.28/31"]
    assert list(map(address_text, policy.profiles["pool"].prefixes)) == pool


def test_the_internet_has_every_global_address_and_no_other():
    policy = networks("office: {prefixes: [internet], via: edge}")
    inside = "1.0.0.0", "8.8.8.8", "172.32.0.0", "198.51.100.1", "223.255.255.255", "2001:db8::1", "2a00::1"
    outside = "0.0.0.1", "10.9.0.1", "100.64.0.1", "127.0.0.1", "169.254.1.1", "172.31.0.1", "192.168.0.1"
    outside += "224.0.0.1", "255.255.255.255", "fd00::1", "fe80::1", "ff02::1", "::1"
    assert {owner(policy, one) for one in inside} == {"office"} and {owner(policy, one) for one in outside} == {None}


def test_the_order_of_networks_changes_nothing():
    entries = OFFICE.strip(), "lab: {prefixes: [10.8.4.0/24], via: edge}"
    one, other = networks(*entries), networks(*reversed(entries))
    assert (one.grants, one.profiles) == (other.grants, other.profiles)


@pytest.mark.parametrize(
    ("old", "new", "ends", "cause"),
    [
        (", isolate: true", "", "plc-1, to: plc-2", "both are behind 'cell'"),
        ("port: lan2", "port: lan1", "plc-1, to: plc-2", "both are on 'lan1'"),
        (", port: lan2", "", "plc-1, to: plc-2", "may share a port"),
        ("hosts:\n", "hosts:\n  edge: {addresses: 10.0.1.2}\n", "office, to: edge", "the other's delegate"),
        ("via: cell, port: lan1", "unmanaged: true", "plc-1, to: ups", "both are unmanaged"),
        ("via: edge}", "via: cell}", "office, to: plc-1", "may share a port"),
    ],
)
def test_a_deny_test_fails_where_nothing_checks(operator, old, new, ends, cause):
    test = f"tests: {{from: {ends}, service: tcp/22, expect: deny}}\n"
    assert "edge" in ends or operator.check(POLICY + test)["tests"] == 1
    error = operator.refusal(POLICY.replace(old, new) + test)
    assert "test failed" in error and cause in error


def test_a_stored_policy_with_such_a_test_still_opens(operator, monkeypatch):
    text = POLICY.replace(", isolate: true", "") + "tests: {from: plc-1, to: plc-2, service: tcp/22, expect: deny}\n"
    with monkeypatch.context() as as_released:
        as_released.setattr("hopper.policy.expectations.Expectation.check_neighbours", lambda *_: None)
        operator.apply(text)
    assert any("test failed" in one["text"] for one in operator.json("report")["findings"])
    assert "Allowed" in operator.run("why office pair tcp/4840 --state state").out
    assert Path("p.yaml").read_text() == text and "test failed" in operator.run("apply p.yaml --state state", 1).err
