"""`why`, `status` and a node's tools tell one true story:  client, server, the controller ── switch."""

import contextlib
import json
import re
import socket

import pytest

from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support.cells import Floor

CLIENT, SERVER, SECOND = "10.0.0.10", "10.0.0.21", "10.0.0.22"
POLICY = f"""\
version: 1
domain: plant
stage: STAGE
controller: {{host: admin, drain: 0.05s}}
legacy: [arp]
forwarders: {{switch: {{address: 10.0.0.2}}}}
hosts:
  admin: {{addresses: 10.0.0.5}}
  client: {{addresses: [{CLIENT}, "fd00::10"]}}
  server: {{addresses: [{SERVER}, {SECOND}, "fd00::21"]}}
flows:
  - {{from: client, to: server, services: [tcp/21, udp/161]}}
"""
NODES = ("admin", "switch", "client", "server")


@pytest.fixture
def start(native, tmp_path):
    def start(stage):
        floor = Floor(native, tmp_path, POLICY.replace("STAGE", stage))
        floor.switch.ip("address add 10.0.0.2/24 dev bridge")
        floor.host("admin", "10.0.0.5"), floor.host("client", CLIENT), floor.host("server", SERVER, SECOND)
        fleet = Fleet(floor.domain, floor.nodes["admin"], {name: floor.nodes[name] for name in NODES})
        fleet.start(CONTROLLER)
        for name in NODES:
            fleet.enrol(name)
        assert wait_until(fleet.are_current)
        return floor

    return start


def why(floor, service, server="server"):
    return floor.domain.json("why", "client", server, service)


def reported(floor, text):
    return {one["node"] for one in floor.domain.json("status")["drops"] if one["flow"].endswith(text)}


def test_a_roll_out_leaves_no_finding_for_a_healthy_flow(start):
    floor = start("observe")
    near, far = floor.stream("client", "server", 21)
    assert near.stream_to(far, 10) and far.stream_to(near, 10)
    assert wait_until(lambda: reported(floor, "tcp/21") >= {"switch", "server"}, 20)
    at_observe = why(floor, "tcp/21")

    floor.domain.apply(POLICY.replace("STAGE", "enforce"), "--wait", "1m")
    assert near.stream_to(far, 10) and far.stream_to(near, 10)
    assert why(floor, "tcp/21")["findings"] == at_observe["findings"] == []
    text = floor.domain.run("why", "client", "server", "tcp/21")
    assert "let through before the present stage" in text and "impersonated" not in text


def knock(node, source, destination):
    caller = node.socket(source[0], socket.SOCK_STREAM, source[1])
    caller.setblocking(False)
    with contextlib.suppress(OSError):
        caller.connect(destination)


def test_ftps_data_connections_are_found_from_its_control_port(start):
    floor = start("enforce")
    knock(floor.nodes["client"], (CLIENT, 51326), (SERVER, 60000))
    knock(floor.nodes["server"], (SERVER, 20), (CLIENT, 51327))
    assert wait_until(lambda: len(why(floor, "tcp/21")["findings"]) == 2, 15)
    assert (reported(floor, "tcp/60000"), reported(floor, "tcp/51327")) == ({"client"}, {"server"})
    found = {one["node"]: one for one in why(floor, "tcp/21")["findings"]}
    assert "passive FTP" in found["client"]["explanation"] and "active FTP" in found["server"]["explanation"]
    other = why(floor, "udp/161")
    assert (other["findings"], {one["cause"] for one in other["nearby"]}) == ([], {"other_port"})

    # The last line that each remedy offers does cure it.
    added = "".join(f"  - {one['remedy'].rpartition('add ')[2]}\n" for one in found.values())
    floor.domain.apply(POLICY.replace("STAGE", "enforce") + added, "--wait", "1m")
    for near, far in (floor.stream("client", "server", 60001), floor.stream("server", "client", 51328)):
        assert near.stream_to(far, 10)
    assert why(floor, "tcp/21")["findings"] == []


def test_a_reply_from_the_servers_other_address_is_explained(start):
    floor = start("enforce")
    client, agent = floor.nodes["client"], floor.nodes["server"].socket("0.0.0.0", port=161)
    manager = client.socket(CLIENT, port=40000)
    manager.sendto(b"get", (SECOND, 161))
    assert agent.receive_all(1)

    # It answers again and again, until the doctor has printed its totals.
    doctor = client.start("hopperctl doctor --for 1s")

    def has_ended():
        return re.search(r"\d problems?, ", client.output_of(doctor))

    assert wait_until(lambda: agent.sendto(b"value", (CLIENT, 40000)) and has_ended(), 20)
    assert "another of the server's addresses" in client.finish(doctor)[1]
    assert "another of the server's addresses" in client.run("hopperctl drops")
    assert wait_until(lambda: why(floor, "udp/161")["findings"], 15)
    for asked in ("server", SECOND):
        (finding,) = why(floor, "udp/161", asked)["findings"]
        assert f"come from {SERVER}, so server may have been asked at {SECOND}" in finding["explanation"]


def test_mld_has_one_name_everywhere(start):
    floor = start("enforce")
    client = floor.nodes["client"]
    client.write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", b"0")
    assert wait_until(lambda: reported(floor, " mld"), 10), floor.domain.run("status")
    lines = map(json.loads, client.run("hopperctl drops --json").splitlines())
    assert {one["service"] for one in lines if one["destination"] == "ff02::16"} == {"mld"}
    assert "add mld under legacy" in [one["remedy"] for one in why(floor, "tcp/21")["nearby"]]
