"""Hosts that send and read no tags, among nodes that enforce."""

import time
from functools import partial

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from lab.machine import wait_until
from support import SERIES
from support.cells import Floor, mac_of
from support.outskirts import dropped, offer, refusal, streams, talks

POLICY = f"""\
version: 1
domain: plant
legacy: [arp]
delegates:
  cell: {{inside: "to-*", outside: outside, isolate: true}}
hosts:
  scada: {{addresses: 10.0.0.1, mac: "{mac_of("scada")}"}}
  plc: {{addresses: 10.0.0.21, mac: "{mac_of("plc")}", via: cell}}
  ups: {{addresses: 10.0.0.40, mac: "{mac_of("ups")}", unmanaged: true}}
  other: {{addresses: 10.0.0.50}}
flows:
  - {{from: other, to: [scada, plc], services: [udp/162]}}
  - {{from: [scada, plc], to: ups, services: [udp/161, tcp/80, ping, profinet]}}
  - {{from: ups, to: [scada, plc], services: [udp/162, tcp/502]}}
"""
UPS, ADDRESSES = "10.0.0.40", {"scada": "10.0.0.1", "plc": "10.0.0.21"}


def build(machine, folder, name, policy=POLICY):
    floor = Floor(machine, folder, policy)
    keeper = floor.delegate("cell") if name == "plc" else None
    node, ups = floor.host(name, ADDRESSES[name], behind="cell" if keeper else "switch"), floor.host("ups", UPS)
    floor.load("cell" if keeper else name)
    return floor, keeper or node, node, ups


ends = pytest.mark.parametrize(
    ("hosting", "name"), [(SERIES[-1], "scada"), ("bpf", "scada"), ("bpf", "plc")], indirect=["hosting"]
)


@ends
def test_exactly_its_flows_travel_untagged(hosting, tmp_path, name):
    floor, keeper, node, ups = build(hosting, tmp_path, name)
    own = ADDRESSES[name]
    assert talks(node, own, ups, UPS, 161, size=4000) and talks(ups, UPS, node, own, 162, size=4000)
    assert streams(node, own, ups, UPS, 80) and streams(ups, UPS, node, own, 502)
    node.run(f"ping -c1 -W10 {UPS}")
    taps = {name: node.tap("eth0", 0x8892), "ups": ups.tap("eth0", 0x8892)}
    for sender, receiver in ((name, "ups"), ("ups", name)):
        taps[sender].send(frame := bytes(Ether(src=mac_of(sender), dst=mac_of(receiver), type=0x8892) / bytes(50)))
        assert taps[receiver].receive_all(1) == [frame]
    status = keeper.show()
    assert (keeper.drops(), status["sent"], status["unmanaged_flows"]) == ({}, 0, 12)

    assert refusal(keeper, ups, UPS, node, own, 161) == {"untagged"}
    assert refusal(keeper, node, own, ups, UPS, 162) == {"no_flow"}
    # Neither end can use a server's port to reach a client that has asked nothing.
    servers = {ups: ups.socket(UPS, port=161), node: node.socket(own, port=162)}
    for server, client, target in ((ups, node, own), (node, ups, UPS)):
        send = partial(offer, servers[server], b"reply", (target, 9))
        assert dropped(keeper, send, client.socket(target, port=9)) <= {"unsolicited", "no_flow"}
    # The same service from a managed host still needs its tag.
    forged = Ether(src=mac_of("ups"), dst=mac_of(name)) / IP(src="10.0.0.50", dst=own) / UDP(dport=162)
    assert dropped(keeper, partial(taps["ups"].send, bytes(forged)), servers[node]) == {"untagged"}

    floor.domain.run("revoke", "ups")
    floor.load("cell" if name == "plc" else name)
    assert refusal(keeper, ups, UPS, node, own, 502) == {"untagged"} and keeper.show()["unmanaged_flows"] == 0


def test_a_node_ends_such_a_flow_by_itself(native, tmp_path):
    ending = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 8))
    flow = f"  - {{from: ups, to: scada, services: [udp/163-170], expires: {ending}}}\n"
    _, _, scada, ups = build(native, tmp_path, "scada", POLICY + flow)
    scada.start("hopperd")
    assert talks(ups, UPS, scada, "10.0.0.1", 163)
    source, sink = ups.socket(UPS), scada.socket("10.0.0.1", port=163)
    assert wait_until(lambda: source.sendto(b"trap", sink.getsockname()) and "untagged" in scada.drops())
    assert talks(ups, UPS, scada, "10.0.0.1", 162)
