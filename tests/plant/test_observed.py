"""A plant at `observe` tells the controller what its policy lacks:  scada, printer ── switch ── delegate ── plc."""

import subprocess

from hopper import policy
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support.cells import Floor

POLICY = """\
version: 1
domain: plant
stage: observe   # for now
controller: {host: admin, drain: 0.05s}
legacy: [arp]
forwarders: {switch: {address: 10.0.0.2}}
delegates: {cell: {inside: to-plc, outside: outside, address: 10.0.0.3}}
hosts:
  admin: {addresses: 10.0.0.5}
  scada: {addresses: 10.0.0.10}
  plc: {addresses: 10.0.0.21, via: cell}
flows:
  # Its clients' ports are lower, so that those are what nodes report.
  - {from: scada, to: plc, services: [udp/65000]}
"""
NODES = ("admin", "switch", "cell", "scada")


def test_the_proposed_diff_lets_the_plant_run_at_enforce(native, tmp_path):
    floor = Floor(native, tmp_path, POLICY)
    floor.delegate("cell").ip("address add 10.0.0.3/24 dev bridge")
    floor.switch.ip("address add 10.0.0.2/24 dev bridge")
    for name, last in (("admin", 5), ("scada", 10), ("printer", 99)):
        floor.host(name, f"10.0.0.{last}")
    floor.host("plc", "10.0.0.21", behind="cell")
    fleet = Fleet(floor.domain, floor.nodes["admin"], {name: floor.nodes[name] for name in NODES})
    fleet.start(CONTROLLER)
    for name in NODES:
        fleet.enrol(name)
    assert wait_until(fleet.are_current)

    client, server = floor.stream("scada", "plc", 502)
    datagrams = [floor.datagrams("scada", "plc", 65000), floor.datagrams("plc", "scada", 514)]
    stranger = floor.datagrams("printer", "scada", 162)

    def works():
        for source, sink in datagrams:
            source.send(b"level")
            assert sink.receive_all(1)
        return client.stream_to(server, 10) and server.stream_to(client, 10)

    def proposed():
        stranger[0].send(b"no paper")
        said = floor.domain.json("learn", "--observed", "--policy", "policy.yaml")
        return works() and said["added"]["flows"] >= 3 and said

    assert wait_until(proposed)
    said = proposed()
    assert not said["left_out"] and "a host that the policy did not have" in said["diff"]
    assert floor.domain.run("learn", "--observed") == said["diff"]
    subprocess.run(["patch", "-p0"], input=said["diff"].encode(), cwd=tmp_path, check=True)
    text = (tmp_path / "policy.yaml").read_text()
    assert "# for now" in text and "# Its clients'" in text
    assert {
        (rule.senders[0].name, rule.receivers[0].name, *map(str, rule.services), rule.reply)
        for rule in policy.load(tmp_path / "policy.yaml").rules[1:]
    } == {
        ("scada", "plc", "tcp/502", "true"),
        ("plc", "scada", "udp/514", "false"),
        ("host-10-0-0-99", "scada", "udp/162", "false"),
    }

    # The operator turns the printer down.
    kept = "\n".join(line for line in text.split("\n") if "host-10-0-0-99" not in line)
    floor.domain.apply(kept.replace("stage: observe", "stage: enforce"), "--wait", "1m")
    assert floor.nodes["scada"].show()["host"]["stage"] == "enforce" and works()
    assert not floor.drops("scada", "cell")
