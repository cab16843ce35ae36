"""The policy between the devices of one delegate."""

import itertools
import socket
from functools import partial

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from lab.machine import wait_until
from support.cells import Floor, mac_of
from support.outskirts import dropped, refusal, streams, talks

NUMBERS = range(1, 9)
GOOSE, TRIPS = 0x88B8, "01:0c:cd:01:00:01"


def address(number):
    return f"10.0.0.{20 + number}"


def policy(count=8, more="", stages=None):
    devices = (
        f'  plc{n}: {{addresses: {address(n)}, mac: "{mac_of(f"plc{n}")}", via: cell, port: to-plc{n}, '
        f"stage: {(stages or {}).get(n, 'enforce')}}}\n"
        for n in range(1, count + 1)
    )
    return f"""\
version: 1
domain: cell
legacy: [arp]
delegates:
  cell: {{inside: "to-*", outside: outside, isolate: true}}
hosts:
  cell: {{addresses: 10.0.0.2}}
  scada: {{addresses: 10.0.0.1}}
{"".join(devices)}{more}"""


def build(machine, folder, text, count):
    floor = Floor(machine, folder, text)
    cell = floor.delegate("cell")
    cell.ip("address add 10.0.0.2/24 dev bridge", "address add 10.0.0.3/24 dev bridge")
    plcs = {n: floor.host(f"plc{n}", address(n), behind="cell") for n in range(1, count + 1)}
    floor.load("cell")
    return floor, cell, plcs


def frame(sender, receiver, kind=GOOSE):
    return Ether(
        src=mac_of(f"plc{sender}"), dst=receiver if ":" in str(receiver) else mac_of(f"plc{receiver}"), type=kind
    )


def test_eight_plcs_reach_only_their_permitted_neighbours(native, tmp_path):
    permitted = [(n, n + 1) for n in NUMBERS[:-1]]
    flows = "".join(f"  - {{from: plc{a}, to: plc{b}, services: [udp/2222, tcp/502]}}\n" for a, b in permitted)
    flows += "".join(f"  - {{from: plc{b}, to: plc{a}, services: [goose], reply: false}}\n" for a, b in permitted)
    _, cell, plcs = build(native, tmp_path, policy(more=f"flows:\n{flows}"), 8)
    pairs = list(itertools.permutations(NUMBERS, 2))
    sinks = {n: plcs[n].socket(address(n), port=2222) for n in NUMBERS}
    taps = {n: plcs[n].tap("eth0", GOOSE) for n in NUMBERS}
    for a, b in pairs:
        plcs[a].socket(address(a)).sendto(bytes([a]), (address(b), 2222))
        taps[a].send(bytes(frame(a, b) / bytes([a] * 50)))
    assert wait_until(lambda: cell.drops() == {"no_flow": 2 * (len(pairs) - len(permitted))}, 20), cell.drops()
    assert [(one[0], b) for b in NUMBERS for one in sinks[b].receive_all(int(b > 1))] == permitted
    assert [(a, one[-1]) for a in NUMBERS for one in taps[a].receive_all(int(a < 8))] == permitted

    sinks[2].close()
    assert streams(plcs[1], address(1), plcs[2], address(2), 502)
    assert talks(plcs[1], address(1), plcs[2], address(2), 2222, size=4000)
    # A server's port opens no way to a port of its client that has asked nothing.
    closed = plcs[3].socket(address(3), port=9)
    assert dropped(cell, partial(sinks[4].sendto, b"reply", (address(3), 9)), closed) == {"unsolicited"}


SMALL = """\
multicast:
  io: {address: 239.192.1.1, members: [plc2]}
  trips: {address: "01:0c:cd:01:00:01", members: [plc2]}
flows:
  - {from: plc1, to: [plc2, scada, cell], services: [udp/2222]}
  - {from: [cell, scada], to: plc2, services: [udp/161]}
  - {from: [plc1, scada], to: io, services: [udp/2223], reply: false}
  - {from: plc1, to: trips, services: [goose], reply: false}
  - {from: plc3, to: plc2, services: [ether/0x0800], contents: unchecked}
"""


@pytest.fixture
def small(native, tmp_path):
    floor, cell, plcs = build(native, tmp_path, policy(3, SMALL), 3)
    floor.host("scada", "10.0.0.1")
    floor.load("scada")
    return floor, cell, plcs


def test_the_policy_holds_toward_the_delegate_itself_and_the_outside(small):
    floor, cell, plcs = small
    assert talks(plcs[1], address(1), cell, "10.0.0.2", 2222) and talks(cell, "10.0.0.2", plcs[2], address(2), 161)
    scada = floor.nodes["scada"]
    assert talks(plcs[1], address(1), scada, "10.0.0.1", 2222) and talks(scada, "10.0.0.1", plcs[2], address(2), 161)
    assert cell.show()["isolate"] and not cell.drops()
    # Nor does an address that the policy lacks, or a broadcast, lead into it.
    for sender, target, port in ((2, "10.0.0.2", 2222), (1, "10.0.0.2", 22), (1, "10.0.0.3", 2222)):
        assert refusal(cell, plcs[sender], address(sender), cell, target, port) == {"no_flow"}
    shouter, listener = plcs[1].socket(address(1)), cell.socket("0.0.0.0", port=2222)
    shouter.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    assert dropped(cell, partial(shouter.sendto, b"all", ("10.0.0.255", 2222)), listener) == {"no_flow"}
    assert refusal(cell, cell, "10.0.0.2", plcs[1], address(1), 161) == {"no_flow"}
    victim, server = cell.socket("10.0.0.2", port=9), plcs[2].socket(address(2), port=161)
    assert dropped(cell, partial(server.sendto, b"reply", ("10.0.0.2", 9)), victim) == {"unsolicited"}


def test_a_frame_leaves_only_by_the_port_of_its_receiver(small):
    floor, _, plcs = small
    taps = {n: plcs[n].tap("eth0") for n in plcs}

    def datagram(sender, mac, target, port=2222):
        return bytes(frame(sender, mac, 0x0800) / IP(src=address(sender), dst=target) / UDP(dport=port) / bytes(30))

    everyone = "ff:ff:ff:ff:ff:ff"
    for_second = [
        datagram(1, everyone, address(2)),
        datagram(1, "01:00:5e:40:01:01", "239.192.1.1", 2223),
        bytes(frame(1, TRIPS) / bytes(50)),
    ]
    # Each of these has a flow by its IP address, and the MAC address of someone else.
    astray = [datagram(1, 3, address(2)), datagram(1, 3, "10.0.0.1"), datagram(1, 2, "10.0.0.1")]
    unchecked = datagram(3, 2, address(1), 9)
    taps[1].send_all(astray + for_second)
    taps[3].send(unchecked)
    sender = floor.nodes["scada"].socket("10.0.0.1")
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("10.0.0.1"))
    sender.sendto(b"from outside", ("239.192.1.1", 2223))

    def heard(number, count=0):
        own = bytes.fromhex(mac_of(f"plc{number}").replace(":", ""))
        return [one for one in taps[number].receive_all(count) if one[6:12] != own and one[12:14] != b"\x08\x06"]

    arrived = []
    assert wait_until(lambda: arrived.extend(heard(2)) or any(b"from outside" in one for one in arrived), 20)
    # The bridge has yet to learn where the second is, and floods that one of `astray` too.
    assert {one for one in arrived if b"from outside" not in one} - {astray[0]} == {*for_second, unchecked}
    assert heard(1) == heard(3) == []


def test_the_stricter_stage_of_two_neighbours_holds(native, tmp_path):
    _, cell, plcs = build(native, tmp_path, policy(3, "flows: []", {1: "observe", 2: "tag"}), 3)
    assert talks(plcs[1], address(1), plcs[2], address(2), 9)
    assert cell.show()["would_drop"]["no_flow"] == 2 and not cell.drops()
    assert refusal(cell, plcs[1], address(1), plcs[3], address(3), 9) == {"no_flow"}
    assert refusal(cell, plcs[3], address(3), plcs[1], address(1), 9) == {"no_flow"}
    assert refusal(cell, plcs[1], address(1), cell, "10.0.0.2", 9) == {"no_flow"}
    # A lax device's broadcast reaches its lax neighbours alone, and a device that enforces cannot send one in its name.
    sinks = {node: node.socket("0.0.0.0", port=161) for node in (cell, plcs[2], plcs[3])}

    def shout(number):
        packet = IP(src=address(1), dst="10.0.0.255") / UDP(dport=161) / b"all"
        plcs[number].tap("eth0").send(bytes(frame(number, "ff:ff:ff:ff:ff:ff", 0x0800) / packet))

    shout(1)
    assert sinks[plcs[2]].receive_all(1) == [b"all"]
    assert dropped(cell, partial(shout, 3), *sinks.values()) == {"no_flow"}
    cell.run("hopperctl bypass --for 1m")
    assert talks(plcs[3], address(3), plcs[1], address(1), 9)


def test_a_delegate_that_routes_isolates_too(native, tmp_path):
    text = policy(0, "") + "".join(
        f"  plc{n}: {{addresses: 10.0.{n}.21, via: cell, port: to-plc{n}}}\n" for n in (1, 2)
    )
    floor = Floor(native, tmp_path, text + "flows: [{from: plc1, to: plc2, services: [tcp/502]}]")
    cell, plcs = floor.delegate("cell"), {}
    cell.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
    for n in (1, 2):
        plcs[n] = floor.host(f"plc{n}", f"10.0.{n}.21", behind="cell")
        cell.ip(f"link set dev to-plc{n} nomaster", f"address add 10.0.{n}.1/24 dev to-plc{n}")
        plcs[n].ip(f"route add default via 10.0.{n}.1")
    floor.load("cell")
    assert streams(plcs[1], "10.0.1.21", plcs[2], "10.0.2.21", 502)
    assert refusal(cell, plcs[2], "10.0.2.21", plcs[1], "10.0.1.21", 502) == {"no_flow"}
