"""`hopper import`: subnets, ranges and `any`."""

import random
from ipaddress import ip_address
from pathlib import Path

import pytest

from hopper import policy
from hopper.policy import channels
from hopper.protocol import TCP, Flow, address_text
from support.drafts import Imported

BASE = """\
version: 1
domain: plant
crypto: {suite: siphash-chacha20}
controller: {host: scada}
delegates: {edge: {inside: [wan0, wan1], outside: eth0, address: 10.0.1.2, isolate: true}}
hosts:
  scada: {addresses: [10.0.1.10]}
  ups: {addresses: [10.0.1.40], unmanaged: true}
  printer: {addresses: [10.8.0.9], via: edge, port: wan1}
networks:
  office: {prefixes: [10.8.0.0/27], via: edge, port: wan0, stage: tag}
flows:
  - {from: office, to: scada, services: [tcp/443], encrypt: true}
"""


def permits(drafted, sender, receiver, port):
    pair = tuple(drafted.networks.key_of(ip_address(one).packed) for one in (receiver, sender))
    return channels.admits(drafted.grants.get(pair, channels.NONE), Flow(*pair, TCP, port, 0))


def prefixes(drafted, name):
    return " ".join(map(address_text, drafted.profiles[name].prefixes))


def with_base(operator, rows, options="", base=BASE):
    Path("p.yaml").write_text(base)
    return Imported(operator, f"From,To,Service,Action\n{rows}", f"--policy p.yaml {options}")


@pytest.mark.parametrize(
    "cells",
    [
        *("10.8.0.0/16,", "10.8.0.0 255.255.0.0,", "10.8.0.0 / 255.255.0.0,", "10.8.0.0 0.0.255.255,", "10.8.*.*,"),
        *("10.8.0.0 - 10.8.255.255,", "10.8.0.0,255.255.0.0", "10.8.0.0,/16", "Office (10.8.0.0 mask 255.255.0.0),"),
    ],
)
def test_a_subnet_however_it_is_written(operator, cells):
    found = Imported(operator, f"Source,Source mask,Destination,Service\n{cells},10.0.1.10,ssh")
    ((name, _),) = found.flows
    assert prefixes(found.policy, name) == "10.8.0.0/16" and "needs a gateway" in found.review[""]
    assert found.policy.isolates == {"gateway": True}


@pytest.mark.parametrize("seed", range(12))
def test_the_draft_permits_exactly_what_the_firewall_does(operator, seed):
    """With ranges that overlap each other, the policy's network and its hosts. The first row that matches decides."""
    chance, has_base = random.Random(seed), seed % 2

    def side():
        first = chance.randrange(1, 48)
        return chance.choice([(first, first), (first, min(first + chance.randrange(1, 30), 48)), (0, 31), None])

    rules = [(side(), side(), chance.choice([22, 23]), chance.random() < 0.6) for _ in range(7)]
    rows = "\n".join(
        ",".join(
            [*(f"10.8.0.{one[0]}-{one[1]}" if one else "any" for one in sides), f"tcp/{port}", ("deny", "allow")[ok]]
        )
        for *sides, port, ok in rules
    )
    found = with_base(operator, rows) if has_base else Imported(operator, f"From,To,Service,Action\n{rows}")
    assert "invalid" not in found.warnings
    keys = [found.policy.networks.key_of(bytes([10, 8, 0, last])) for last in range(50)]
    for sender, receiver in ((one, other) for one in range(50) for other in range(50) if keys[one] != keys[other]):
        for port in (22, 23):
            matching = (
                ok
                for *sides, own, ok in rules
                if own == port
                and all(not x or x[0] <= at <= x[1] for x, at in zip(sides, (sender, receiver), strict=True))
            )
            assert permits(found.policy, f"10.8.0.{sender}", f"10.8.0.{receiver}", port) == next(matching, False)
    for last in range(50) if has_base else ():
        assert permits(found.policy, f"10.8.0.{last}", "10.0.1.10", 443) == (last < 32 and last != 9)


def test_what_is_cut_out_of_a_network_keeps_its_gateway_stage_and_flows(operator):
    found = with_base(operator, "10.8.0.5,ups,ssh,deny\noffice,ups,ssh,allow\n10.8.0.6,scada,https,allow")
    assert [permits(found.policy, f"10.8.0.{last}", "10.0.1.40", 22) for last in (4, 5, 6)] == [True, False, True]
    host = found.policy.hosts["host-10-8-0-5"]
    assert (host.via, host.port, host.stage) == (("edge",), "wan0", found.policy.hosts["office"].stage)
    assert (ip_address("10.0.1.10").packed, host.addresses[0]) in found.policy.encrypted
    assert with_base(operator, "10.8.0.6,scada,https,allow").policy.source.decode() == BASE


def test_a_denial_by_zone_or_by_name_covers_the_subnet(operator):
    rows = "Guests (10.7.0.0/24),Lobby,10.0.0.1,http,allow\n,Lobby,any,ssh,deny\nGuests,,any,s7,deny\n"
    rows += '10.7.0.0/16,,10.0.0.1,"ssh, s7",allow'
    found = Imported(operator, f"From,From zone,To,Service,Action\n{rows}")
    assert found.flows == {
        ("Guests", "host-10-0-0-1"): "tcp/80",
        ("net-10-7-0-0-16", "host-10-0-0-1"): "tcp/22, tcp/102",
    }


def test_where_a_network_gets_its_gateway(operator):
    rows = "10.9.0.0/16,scada,ssh,allow\nscada,any,ntp,allow"
    found = with_base(operator, rows)
    assert found.policy.hosts["net-10-9-0-0-16"].via == ("edge",) and "like the policy's other" in found.warnings
    found = with_base(operator, rows, "--gateway edge:wan1 --gateway 10.9.0.0/16=dmz")
    places = {name: (host.via, host.port) for name, host in found.policy.hosts.items()}
    assert (places["net-10-9-0-0-16"], places["anywhere"]) == ((("dmz",), ""), (("edge",), "wan1"))
    assert found.policy.isolates["dmz"] and "dmz: a placeholder" in found.warnings
    assert "inside ports of edge" in operator.run("import m.csv --policy p.yaml --gateway edge:eth0", 1).err


def test_an_old_suite_gets_only_the_known_hosts(operator):
    base = "version: 1\ndomain: d\nhosts: {a: {addresses: 10.0.0.1}, b: {addresses: 10.1.0.1}}\nflows: []\n"
    found = with_base(operator, "10.0.0.0/24,b,ssh,allow\n10.5.0.0/24,b,ssh,allow", base=base)
    assert found.flows == {("a", "b"): "tcp/22"}
    assert "has no networks" in found.review["m.csv:2"] and "no networks" in found.left_out["m.csv:3"]


def test_an_unmanaged_sender_is_no_member(operator):
    found = with_base(operator, '"ups, scada",239.1.1.1,udp/5000,allow\nups,239.1.1.2,udp/5000,allow')
    assert [group.members for group in found.policy.groups.values()] == [["scada"]]
    assert "ups is unmanaged" in found.warnings and "can be a member" in found.left_out["m.csv:3"]


@pytest.mark.parametrize(("given", "far"), [("198.51.100.0/24", False), ("internet", True)])
def test_a_dns_name_of_a_mud_file(operator, given, far):
    text = (Path(__file__).parent / "samples/level-sensor.json").read_text()
    Imported(operator, text, f"--device s=10.0.3.1 --host broker.example.com={given}", "s.json")
    reached = [
        permits(policy.load("out.yaml"), "10.0.3.1", one, 8883) for one in ("198.51.100.7", "9.9.9.9", "10.9.9.9")
    ]
    assert reached == [True, far, False]
