"""The policy language: what it grants, how it may be saved, and what it refuses."""

import ipaddress
import unicodedata

import pytest

from hopper.bundle import UNLIMITED
from hopper.policy import PolicyError, channels, load
from hopper.protocol import ANY_PORT, REPLY

BASE = """\
version: 1
domain: süd
legacy: [arp, nd]
services: {modbus: tcp/502, web: [tcp/80, tcp/443]}
hosts:
  scada: {addresses: [10.0.0.1, "fd00::1"], zone: control}
  kühler: {addresses: [10.0.0.2, "fd00::2"], groups: [plcs]}
  plc: {addresses: [10.0.0.3], groups: [plcs], mac: "02:00:00:00:02:21"}
  sensor: {addresses: ["fd00::4"]}
forwarders: {core: {class: routers}}
flows:
  - {from: scada, to: plc, services: [modbus]}
"""
MODBUS = {("10.0.0.1", "10.0.0.3", 6, 502, 0), ("10.0.0.3", "10.0.0.1", 6, 502, REPLY)}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text):
        (tmp_path / "p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load("p.yaml")

    return run


def flows(policy):
    return {
        (str(ipaddress.ip_address(flow.sender)), str(ipaddress.ip_address(flow.receiver)), *flow[2:])
        for pair, granted in policy.grants.items()
        for flow in channels.flows(*pair, granted)
    }


@pytest.mark.parametrize(
    ("rest", "forward", "back"),
    [
        ("[web], reply: false", {(6, 80, 0), (6, 443, 0)}, set()),
        ("udp/7-8", {(17, 7, 0), (17, 8, 0)}, {(17, 7, REPLY), (17, 8, REPLY)}),
        ("udp/any", {(17, 0, ANY_PORT)}, {(17, 0, REPLY | ANY_PORT)}),
        ("udp/9, reply: any-port", {(17, 9, 0)}, {(17, 9, REPLY), (17, 0, REPLY | ANY_PORT)}),
        ("ping", {(1, 8, 0)}, {(1, 0, 0)}),
        ("[icmp/unreachable, icmp/13]", {(1, 3, 0), (1, 13, 0)}, {(1, 14, 0)}),
        ("ip/sctp", {(132, 0, 0)}, {(132, 0, 0)}),
        ("ip/47, contents: unchecked, reply: no", {(47, 0, 0)}, set()),
    ],
)
def test_services(read, rest, forward, back):
    expected = {("10.0.0.1", "10.0.0.3", *each) for each in forward} | {("10.0.0.3", "10.0.0.1", *e) for e in back}
    assert flows(read(BASE.replace("[modbus]", rest))) == expected


def test_groups_zones_and_families(read):
    policy = read(BASE + "  - {from: control, to: [plcs, scada], services: ping, reply: false}")
    assert flows(policy) - MODBUS == {
        ("10.0.0.1", "10.0.0.2", 1, 8, 0),
        ("10.0.0.1", "10.0.0.3", 1, 8, 0),
        ("fd00::1", "fd00::2", 58, 128, 0),
    }
    assert flows(policy) > MODBUS


@pytest.mark.parametrize(
    "saved",
    [
        *(BASE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        BASE.replace("\n", "\r\n"),
        BASE.replace("  ", "\xa0\xa0"),
        BASE.replace("hosts:", "Hosts:\n\t# all of them"),
        f"```yaml\n{BASE}```\n",
        f"---\n{BASE}---\n",
        unicodedata.normalize("NFD", BASE),
        BASE.replace("[modbus]", "TCP/502"),
        BASE.replace("[modbus]", "ｔｃｐ/５０２"),
        BASE.replace("services: [modbus]", "service: Modbus"),
        BASE.replace("scada", "no").replace("plc:", "null:").replace("plc,", "null,"),
        BASE.replace('"', "").replace("[10.0.0.3]", "10.0.0.3"),
        BASE.replace('"02:00:00:00:02:21"', "020000000221"),
        "x-poll: &poll {from: sensor, services: [tcp/502]}\n" + BASE.replace("services: [modbus]", "<<: *poll"),
    ],
    ids=lambda _: "",
)
def test_as_people_save_it(read, saved):
    policy = read(saved)
    assert flows(policy) == MODBUS
    assert policy.domain == "süd" and "kühler" in policy.hosts
    assert [host.mac.hex() for host in policy.hosts.values() if host.mac] == ["020000000221"]


def test_settings(read):
    rules = "[arp, {kind: lldp, rate: 5}, {kind: nd, rate: unlimited}]\nmtu: 9000\nstage: enforce"
    settings = read(BASE.replace("[arp, nd]", rules)).settings
    assert (settings.mtu, settings.legacy) == (9000, {"arp": 100, "nd": UNLIMITED, "lldp": 5})


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("version: 1", "version: 2", 1, "unknown version '2'"),
        ("domain: süd\n", "", 1, "has no 'domain'"),
        ("süd", "s\u200büd", 2, "invisible character"),
        ("hosts:", "hsots:", 5, "unknown key 'hsots' in the policy; did you mean 'hosts'?"),
        ("to: plc", "to: PLC", 12, "unknown host, group or zone 'PLC'; did you mean 'plc'?"),
        ("to: plc", "to: 10.0.0.3", 12, "that address's host, 'plc'"),
        ("to: plc", "to: core", 12, "must be under hosts too"),
        ("to: plc", "to:plc", 12, "space after the ':'"),
        ("to: plc", "to: scada", 12, "to itself"),
        ("from: scada", "from: sensor", 12, "'sensor' and 'plc' have no address family in common"),
        ("sensor:", "plc:", 9, "'plc' is repeated from line 8"),
        ("fd00::4", "FD00:0::1", 9, "'FD00:0::1' already belongs to 'scada' on line 6"),
        ("10.0.0.3", "10.0.0.3/24", 8, "no prefix length, like '10.0.0.3'"),
        ("10.0.0.3", "10.0.0.03", 8, "leading zeros"),
        ("10.0.0.3", "239.0.0.3", 8, "unicast"),
        ("02:21", "02", 8, "invalid MAC address '02:00:00:00:02'"),
        ("zone: control", "zone: plc", 6, "has the name of the host on line 8"),
        ("zone: control", "via: cell", 6, "unknown delegate 'cell'; add it under delegates"),
        ("[modbus]", "[modbsu]", 12, "did you mean 'modbus'?"),
        ("[modbus]", "502", 12, "did you mean 'tcp/502'?"),
        ("[modbus]", "tpc/502", 12, "did you mean 'tcp/502'?"),
        ("[modbus]", "tcp/65536", 12, "from 1 to 65535"),
        ("[modbus]", "udp/1-1025", 12, "at most 1024 ports"),
        ("[modbus]", "[]", 12, "no service is given"),
        ("[modbus]", "ip/44", 12, "would permit everything"),
        ("[modbus]", "ip/gre", 12, "add 'contents: unchecked'"),
        ("[modbus]", "icmpv6/1", 12, "no IPv6 addresses on both sides"),
        ("[modbus]", "modbus, reason: polling, alarms", 12, "before the comma"),
        ("[modbus]", "[modbus", 12, "check the brackets"),
        ("[modbus]", "*nothing", 12, "unknown alias '*nothing'"),
        ("[modbus]", "&loop [*loop]", 12, "unknown alias '*loop'"),
        ("[modbus]", "[" * 99 + "]" * 99, 12, "nested more than 32 deep"),
        ("  plc:", "\tplc:", 8, "spaces, not tabs"),
        ("[arp, nd]", "[arp, dchp]", 3, "unknown legacy rule 'dchp'; did you mean 'dhcp'?"),
        ("[arp, nd]", "{kind: arp, rate: 1.000}", 3, "rate is '1.000'"),
        ("legacy: [arp, nd]", "stage: obsreve", 3, "unknown stage 'obsreve'; did you mean 'observe'?"),
        ("legacy: [arp, nd]", "multicast: io", 3, "multicast is 'io', not a mapping"),
        ("legacy: [arp, nd]", "mtu: 500", 3, "mtu is '500'"),
        ("legacy: [arp, nd]", "crypto: {macs: 3}", 3, "a tag of 6 bytes"),
        ("legacy: [arp, nd]", "crypto: {macs: 2, mac_bytes: 8}", 3, "at least 2 keys and still not all"),
        ("legacy: [arp, nd]", "distribution: {probability: 20}", 3, "probability is '20'"),
        ("legacy: [arp, nd]", "distribution: manual", 3, "gives class 'routers' no keys"),
        ("legacy: [arp, nd]", "distribution: {scheme: manual, keys: {routers: [10]}}", 3, "from 0 to 9"),
    ],
)
def test_errors(read, old, new, line, message):
    with pytest.raises(PolicyError) as caught:
        read(BASE.replace(old, new))
    (note,) = caught.value.notes
    assert str(note).startswith(f"p.yaml:{line}: ")
    assert message in note.message


def test_several_errors_at_once(read):
    with pytest.raises(PolicyError) as caught:
        read(BASE.replace("10.0.0.2", "x").replace("to: plc", "to: y").replace("[modbus]", "z").replace("nd]", "w]"))
    assert [note.line for note in caught.value.notes] == [3, 7, 12, 12]


def test_groups_are_bounded(read):
    hosts = "".join(f"  h{i}: {{addresses: 10.1.{i >> 8}.{i & 255}, groups: all}}\n" for i in range(1001))
    text = BASE.replace("hosts:\n", f"hosts:\n{hosts}")
    with pytest.raises(PolicyError, match="1,002,002 pairs of addresses"):
        read(text + "  - {from: all, to: all, services: ping}")
    with pytest.raises(PolicyError, match="'scada' needs keys for 1,025,025 flows"):
        read(text + "  - {from: scada, to: all, services: udp/1-1024}")


def test_warnings(read):
    policy = read(BASE.replace("[arp, nd]", "arp") + "  - {from: sensor, to: plcs, services: udp/1}")
    assert [(note.line, note.message.split(",")[0]) for note in policy.warnings] == [
        (13, "'sensor' and 'plc' have no address family in common"),
        (3, "no legacy rule admits 'nd'"),
    ]


@pytest.mark.parametrize(
    ("test", "failure"),
    [
        ("from: scada, to: plc, service: [modbus, udp/53, udp/any], expect: allow", None),
        ("from: plc, to: scada, service: [tcp/any, udp/any, ping], expect: deny", None),
        ("from: scada, to: plcs, service: modbus, expect: allow", "'scada' cannot reach 'kühler' on tcp/502"),
        ("from: scada, to: plc, service: tcp/501-502, expect: allow", "cannot reach 'plc' on tcp/501;"),
        ("from: scada, to: plc, service: tcp/any, expect: deny", "on tcp/502; narrow the flow on line 12"),
        ("from: scada, to: plc, service: udp/53, expect: deny", "on udp/53; narrow the flow on line 13"),
        ("from: sensor, to: plc, service: ping, expect: allow", "no suitable address family"),
    ],
)
def test_the_policy_tests_itself(read, test, failure):
    text = BASE + f"  - {{from: scada, to: plc, services: udp/any}}\ntests:\n  - {{{test}}}"
    if failure is None:
        assert read(text).tests_passed == 1
    else:
        with pytest.raises(PolicyError, match=f"p.yaml:15: test failed: .*{failure}"):
            read(text)
