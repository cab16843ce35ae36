"""What the controller keeps of the nodes' samples, and what `learn --observed` makes of it."""

from contextlib import closing
from ipaddress import ip_address

from hopper import policy
from hopper.control import alarms
from hopper.control.messages import Drop
from hopper.protocol import ICMP, REPLY, TCP, UDP, Flow
from hopper.state import state_at
from support.drafts import flows_of

POLICY = """\
version: 1
domain: plant
stage: observe
hosts: {scada: {addresses: 10.0.0.1}, plc: {addresses: 10.0.0.2}, laptop: {addresses: 10.0.0.3}}
flows: []
"""
SCADA, PLC, LAPTOP = (ip_address(f"10.0.0.{last}").packed for last in (1, 2, 3))


def test_noise_pushes_no_flow_out_and_gets_none(operator, monkeypatch):
    monkeypatch.setattr(alarms, "MAX_LET_THROUGH", 100)
    operator.apply(POLICY)
    with state_at("state").transaction() as opened:
        domain = opened.require()
    table = alarms.Alarms([], print)

    def report(sender, receiver, protocol, port, flags=0, packets=1, reason="no_flow"):
        table.add(domain, "node", Drop(Flow(receiver, sender, protocol, port, flags), reason, packets, "", True), 0)

    report(SCADA, PLC, TCP, 502, packets=20)
    report(PLC, SCADA, TCP, 502, REPLY, packets=20)
    report(SCADA, PLC, TCP, 22, packets=20)
    report(PLC, SCADA, UDP, 514)
    report(SCADA, LAPTOP, ICMP, 8)
    report(LAPTOP, SCADA, ICMP, 0)
    report(LAPTOP, SCADA, UDP, 67)
    report(b"\2" * 6, b"\xff" * 6, 0, 0x0806)
    for port in range(1, 500):
        # A client that connects again and again to a higher port, and a scan.
        report(SCADA, PLC, TCP, 2100 + port, REPLY, packets=50)
        report(PLC, SCADA, TCP, 2100 + port, packets=50)
        report(LAPTOP, PLC, TCP, port, reason="untagged")
    assert len(table.sightings()) <= 100
    with closing(state_at("state").report_writer()) as writer:
        writer.write([], {"sightings": table.sightings()})

    said = operator.json("learn --observed")
    flows = [line.partition(", reason")[0] for line in said["diff"].split("\n") if "from:" in line]
    assert flows == [
        "+  - {from: scada, to: plc, services: [modbus]",
        "+  - {from: scada, to: laptop, services: [ping]",
        "+  - {from: plc, to: scada, services: [iec-104]",
        "+  - {from: plc, to: scada, services: [syslog], reply: false",
    ]
    assert [one["subject"] for one in said["review"] if "client's port" in one["cause"]] == ["plc -> scada tcp/2404"]
    assert "+  - arp" in said["diff"] and "legacy rule dhcp" in [one["subject"] for one in said["review"]]
    causes = " ".join(one["cause"] for one in said["left_out"])
    assert "never answered" in causes and "seems to be the client's" in causes


def test_a_handshake_shows_a_server_above_its_clients_port(operator):
    operator.apply(POLICY)
    with state_at("state").transaction() as opened:
        domain = opened.require()
    table = alarms.Alarms([], print)

    def report(flow, packets):
        table.add(domain, "node", Drop(flow, "untagged", packets, "", True), 0)

    # ADS, and the data connection of active FTP. After the handshake, nodes report the client's lower port.
    for client, source, server, port in ((SCADA, 40000, PLC, 48898), (PLC, 20, LAPTOP, 51326)):
        report(Flow(server, client, TCP, port, 0), 1)
        report(Flow(client, server, TCP, port, REPLY), 1)
        report(Flow(server, client, TCP, source, REPLY), 20)
        report(Flow(client, server, TCP, source, 0), 20)
    # UDP behind hop-by-hop options is no MLD.
    report(Flow(ip_address("ff02::16").packed, ip_address("fe80::1").packed, 0, UDP, 0), 1)
    with closing(state_at("state").report_writer()) as writer:
        writer.write([], {"sightings": table.sightings()})

    said = operator.json("learn --observed")
    flows = [line.partition(", reason")[0] for line in said["diff"].split("\n") if "from:" in line]
    assert flows == ["+  - {from: scada, to: plc, services: [ads]"]
    assert "mld" not in said["diff"] and not any("broken off" in one["cause"] for one in said["left_out"])


def test_a_sender_on_a_delegates_port_is_its_device_and_networks_keep_their_names(operator):
    more = """\
crypto: {suite: siphash-chacha20}
delegates: {cell: {inside: ["lan*"], outside: lan0}}
networks: {office: {prefixes: [10.8.0.0/16], via: cell, port: lan3}}
"""
    operator.apply(POLICY + more)
    with state_at("state").transaction() as opened:
        domain = opened.require()
    table = alarms.Alarms([], print)
    senders = {"10.0.0.7": "lan1", "10.0.0.8": "lan0", "10.8.1.1": "lan0", "10.8.2.2": "lan0", "10.0.0.2": "lan2"}
    for sender, interface in senders.items():
        flow = Flow(SCADA, ip_address(sender).packed, UDP, 514, 0)
        table.add(domain, "cell", Drop(flow, "no_flow", 20, interface, True), 0)
    for port in range(33434, 33454):
        table.add(domain, "scada", Drop(Flow(PLC, SCADA, UDP, port, 0), "no_flow", 1, "eth0", True), 0)
    with closing(state_at("state").report_writer()) as writer:
        writer.write([], {"sightings": table.sightings()})

    said = operator.json("learn --observed")
    drafted = policy.parse(said["policy"].encode(), "", 0)
    places = {name: (host.via, host.port) for name, host in drafted.hosts.items() if name.startswith("host")}
    assert places == {"host-10-0-0-7": (("cell",), "lan1"), "host-10-0-0-8": ((), "")}
    flows = flows_of(drafted)
    assert (flows["office", "scada"], flows["scada", "plc"], len(drafted.rules)) == ("udp/514", "udp/33434-33534", 5)
    assert any("plc was seen behind cell" in line for line in said["warnings"])
