"""Devices that know nothing of HOPPER, behind delegates and gateways."""

import itertools
import socket
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP, UDP, defragment
from scapy.layers.inet6 import ICMPv6ND_NA, IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.utils import rdpcap

from hopper.bundle import Device
from hopper.protocol import Flow
from lab import ROOT
from lab.domain import Domain
from lab.machine import wait_until
from support import A_MAC, B_MAC, encode, epoch, vector_cases
from support.cells import Floor, mac_of
from support.leases import count_from
from support.topology import without_ipv6

CAPTURES = Path(ROOT).parent / "shared/captures"
CELL = f"""\
version: 1
domain: cell
legacy: [arp, nd]
delegates:
  cell: {{inside: "to-*", outside: outside}}
hosts:
  scada: {{addresses: 10.0.0.1, mac: "{mac_of("scada")}"}}
  plc: {{addresses: 10.0.0.21, mac: "{mac_of("plc")}", via: cell, port: to-plc}}
  drive: {{addresses: 10.0.0.22, mac: "{mac_of("drive")}", via: cell, port: to-drive}}
multicast:
  io: {{address: 239.192.1.1, members: [plc]}}
  trips: {{address: "01:0c:cd:01:00:01", members: [scada]}}
flows:
  - {{from: scada, to: plc, services: [tcp/502]}}
  - {{from: plc, to: scada, services: [udp/5000, tcp/1883]}}
  - {{from: scada, to: io, services: [udp/2222]}}
  - {{from: plc, to: trips, services: [goose], reply: false}}
"""


@pytest.fixture
def cell(native, tmp_path):
    floor = Floor(native, tmp_path, CELL)
    floor.delegate("cell")
    floor.host("scada", "10.0.0.1")
    floor.host("plc", "10.0.0.21", behind="cell")
    floor.host("drive", "10.0.0.22", behind="cell")
    return floor


def reading(name, source="10.0.0.21"):
    return bytes(Ether(src=mac_of(name), dst=mac_of("scada")) / IP(src=source, dst="10.0.0.1") / UDP(dport=5000) / name)


def test_a_device_cannot_send_as_its_neighbour(cell):
    cell.load("scada", "cell")
    sink = cell.nodes["scada"].socket("10.0.0.1", port=5000)
    poison = Ether(src=mac_of("drive"), dst="ff:ff:ff:ff:ff:ff") / ARP(op=2, psrc="10.0.0.1", pdst="10.0.0.21")
    frames = [reading("drive"), reading("plc"), reading("stranger"), reading("drive", "10.0.0.22"), bytes(poison)]
    hidden = Ether(frames[0]).payload
    frames += [
        bytes(Ether(src=mac_of("drive"), dst=mac_of("scada")) / Dot1Q(vlan=0) / Dot1Q(vlan=0) / Dot1Q(vlan=0) / hidden),
        bytes(Ether(src=mac_of("stranger"), dst="ff:ff:ff:ff:ff:ff") / poison.payload),
        bytes(Ether(src=mac_of("drive"), dst=mac_of("plc")) / IP(src="10.0.0.1", dst="10.0.0.21") / UDP()),
        bytes(
            Ether(src=mac_of("drive"), dst=mac_of("scada"))
            / IPv6(src="fe80::1", dst="ff02::1")
            / ICMPv6ND_NA(tgt="fd00::21")
        ),
    ]
    cell.nodes["drive"].tap("eth0").send_all(frames)
    cell.nodes["plc"].tap("eth0").send_all([reading("plc")])
    assert sink.receive_all(1) == [b"plc"]
    assert cell.drops("cell", "scada") == {("cell", "no_flow"): len(frames)}


def test_nothing_unchecked_reaches_a_device_from_outside_or_from_a_third_port(cell):
    service = cell.host("service", "10.0.0.99")
    laptop = cell.node("laptop")
    cell.nodes["cell"].connect("spare", laptop, "eth0", "master bridge")
    cell.load("scada", "cell")
    sink = cell.nodes["plc"].socket("10.0.0.21", port=161)
    frame = bytes(Ether(dst=mac_of("plc")) / IP(src="10.0.0.1", dst="10.0.0.21") / UDP(dport=161))
    for node in (service, laptop):
        node.tap("eth0").send_all([frame])
    laptop.tap("eth0").send_all([reading("plc")])
    assert not sink.receive_all(1, 0.3)
    assert cell.nodes["cell"].show()["sent"] == 0


def test_an_open_connection_is_adopted_from_the_devices_next_packet(cell):
    device, broker = cell.stream("plc", "scada", 1883)
    cell.load("cell", "scada")
    broker.send(b"early")
    assert wait_until(lambda: "unsolicited" in cell.nodes["cell"].drops())
    # Its segments are still full-size, with DF set.
    assert device.stream_to(broker, 200_000)
    assert device.recv(9) == b"early"


def test_mss_is_clamped_both_ways(cell):
    cell.load("scada", "cell")
    for end in cell.stream("scada", "plc", 502):
        assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) <= 1500 - 20 - 36 - 20


def test_groups_and_goose_keep_their_priority(cell):
    cell.load("scada", "cell")
    member = cell.nodes["plc"].socket("0.0.0.0", port=2222)
    member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, bytes([239, 192, 1, 1, 10, 0, 0, 21]))
    asker = cell.nodes["scada"].socket("10.0.0.1")
    asker.sendto(b"who", ("239.192.1.1", 2222))
    question, address = member.recvfrom(9)
    member.sendto(b"me", address)
    assert (question, asker.recv(9)) == (b"who", b"me")

    trip = Ether(src=mac_of("plc"), dst="01:0c:cd:01:00:01") / Dot1Q(prio=4, vlan=0, type=0x88B8) / bytes(range(90))
    wire, subscriber = cell.switch.tap("to-scada"), cell.nodes["scada"].tap("eth0", 0x88B8)
    wire.setsockopt(263, 8, 1)  # PACKET_AUXDATA, which has the VLAN tag that the kernel holds apart
    cell.nodes["plc"].tap("eth0").send_all([bytes(trip)])
    assert subscriber.receive_all(1) == [bytes(trip)[:12] + bytes(trip)[16:]]
    frame, ((_, _, details),), *_ = wire.recvmsg(2000, 100)
    while frame[12:14] != b"\x88\xb5":
        frame, ((_, _, details),), *_ = wire.recvmsg(2000, 100)
    assert int.from_bytes(details[16:18], "little") >> 13 == 4


def test_a_bypass_opens_a_delegate_and_unloading_removes_it(cell):
    cell.load("cell")
    source, sink = cell.datagrams("scada", "drive", 161)
    for command, count in (
        ("true", 0),
        ("hopperctl bypass --for 1m", 1),
        ("hopperctl bypass --off", 0),
        ("hopperctl unload", 1),
    ):
        cell.nodes["cell"].run(command)
        source.send(b"x")
        assert len(sink.receive_all(1, 0.3)) == count, command
    assert "hopper0" not in cell.nodes["cell"].run("ip link")


def test_another_interface_of_a_host_in_bpf_is_no_way_in(cell):
    scada, office = cell.nodes["scada"], cell.node("office")
    scada.connect("eth1", office, "eth0", f"address {B_MAC}")
    scada.ip("address add 10.9.0.1/24 dev eth1")
    cell.load("scada")
    sink = scada.socket("0.0.0.0", port=161)
    targets = ("10.0.0.1", "10.9.0.1")
    office.tap("eth0").send_all(
        [bytes(Ether(dst=B_MAC) / IP(src="10.9.0.2", dst=at) / UDP(dport=161) / at) for at in targets]
    )
    assert (sink.receive_all(1), scada.drops()) == ([b"10.9.0.1"], {"untagged": 1})


def test_what_is_spared_for_one_device_does_not_reach_a_neighbour_that_enforces(cell):
    cell.domain.apply(CELL.replace("port: to-drive", "port: to-drive, stage: tag"))
    cell.load("cell")
    sinks = [cell.nodes[name].socket("0.0.0.0", port=161) for name in ("drive", "plc")]
    link, hidden = Ether(dst="ff:ff:ff:ff:ff:ff"), IP(src="10.0.0.1", dst="10.0.0.22") / UDP(dport=161) / "hidden"
    frames = (
        link / Dot1Q(vlan=0) / Dot1Q(vlan=0) / Dot1Q(vlan=0) / hidden,
        link / IP(src="10.0.0.9", dst="10.0.0.255") / UDP(dport=161) / "all",
    )
    cell.nodes["scada"].tap("eth0").send_all(list(map(bytes, frames)))
    assert (sinks[0].receive_all(1), sinks[1].receive_all()) == ([b"all"], [])


def test_a_missing_port_is_named(native, tmp_path):
    assert "this delegate's inside port" in native.node("cell").load(Domain(tmp_path, CELL).bundle("cell"))


def test_the_ethernet_vectors_in_both_directions(native):
    middle, inside, outside = (without_ipv6(native.node(name)) for name in ("delegate", "inside", "outside"))
    middle.ip("link add name bridge up type bridge mcast_snooping 0")
    for name, end in (("inside", inside), ("outside", outside)):
        middle.connect(name, end, "eth0", "master bridge")
        middle.ip(f"link set dev {name} type bridge_slave learning off")
    near, far = inside.tap("eth0"), outside.tap("eth0")
    cases = [case for case in vector_cases(ethernet=True) if case[0].startswith("ethernet")]
    for _, parameters, original, frame in cases:
        receiver, sender, port = original[:6], original[6:12], int.from_bytes(frame[18:20])
        share = epoch(parameters, addresses=[A_MAC, B_MAC], flows=[Flow(receiver, sender, 0, port, 0)])
        middle.run("hopperctl unload; rm -rf /var/lib/hopper")
        count_from(middle, 1, 1)
        middle.load(encode(share, devices=[Device(receiver), Device(sender)], inside=["inside"], outside="outside"))
        near.send_all([original])
        assert far.receive_all(1) == [frame]
        far.send_all([frame])
        assert near.receive_all(1) == [original]
    assert len(cases) == 4


KINDS = ("module", "bpf", "device")


@pytest.mark.long
def test_every_pairing_of_module_bpf_host_and_delegate(guest, tmp_path):
    names = [f"{kind}-{side}" for kind in KINDS for side in "ab"]
    addresses = {name: (f"10.0.0.{number}", f"fd00::{number}") for number, name in enumerate(names, 1)}
    policy = "version: 1\ndomain: pairs\nlegacy: [arp, nd, mld]\nhosts:\n"
    for name, (ipv4, ipv6) in addresses.items():
        via = f", via: cell-{name[-1]}" * name.startswith("device")
        policy += f"  {name}: {{addresses: [{ipv4}, '{ipv6}'], groups: side-{name[-1]}{via}}}\n"
    policy += "delegates:\n" + "".join(f"  cell-{side}: {{inside: 'to-*', outside: outside}}\n" for side in "ab")
    floor = Floor(guest, tmp_path, policy + "flows: [{from: side-a, to: side-b, services: [tcp/any, udp/any]}]", True)
    for side in "ab":
        floor.delegate(f"cell-{side}")
    for name in names:
        floor.host(name, *addresses[name], behind=f"cell-{name[-1]}" if name.startswith("device") else "switch")
    floor.load("module-a", "module-b", "cell-a", "cell-b")
    floor.load("bpf-a", "bpf-b", options="--bpf")
    shown = [floor.nodes[name].show()["host"] for name in ("module-a", "bpf-a", "cell-a")]
    assert [(one["datapath"], one["drivers"] == "tuned") for one in shown] == [("module", False), *[("bpf", True)] * 2]

    for port, (client, server, family) in enumerate(itertools.product(KINDS, KINDS, (0, 1)), 5000):
        ends = f"{client}-a", f"{server}-b", port, family
        near, far = floor.stream(*ends)
        assert near.stream_to(far, 30_000) and far.stream_to(near, 30_000), ends
        source, sink = floor.datagrams(*ends)
        datagram = bytes(range(251)) * 30
        source.send(datagram)
        sink.sendto(*sink.recvfrom(9999))
        assert source.recv(9999) == datagram, ends
    assert floor.drops("module-a", "module-b", "bpf-a", "bpf-b", "cell-a", "cell-b") == {}


@pytest.mark.parametrize(
    ("name", "client", "server", "port"),
    [
        ("modbus", "192.168.23.200", "192.168.23.30", 502),
        ("s7", "192.168.23.200", "192.168.23.30", 102),
        ("opcua", "192.168.0.43", "192.168.0.48", 51210),
    ],
)
def test_the_captures_cross_two_delegates_and_a_router(native, tmp_path, name, client, server, port):
    if not CAPTURES.is_dir():
        pytest.skip("the captures are not part of the project, and ../shared/captures is absent")
    policy = f"""
    version: 1
    domain: capture
    hosts: {{client: {{addresses: {client}, via: near}}, server: {{addresses: {server}, via: far}}}}
    delegates: {{near: {{inside: inside, outside: outside}}, far: {{inside: inside, outside: outside}}}}
    forwarders: {{switch: {{}}}}
    flows: [{{from: client, to: server, services: [tcp/{port}]}}]
    """
    floor, taps = Floor(native, tmp_path, policy), {}
    for address, cell in ((client, "near"), (server, "far")):
        device = floor.node(address)
        floor.delegate(cell).connect("inside", device, "eth0", "master bridge")
        # Half of one capture lacks even its IP checksums, which a bridge with a firewall would refuse.
        floor.nodes[cell].attempt("echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables")
        floor.switch.ip(f"link set dev {cell} nomaster")
        floor.switch.ip(f"link set dev {cell} address {mac_of('router')}", f"route add {address} dev {cell}")
        floor.switch.ip(f"neighbour add {address} lladdr {mac_of(address)} dev {cell}")
        floor.switch.attach(cell)
        taps[address] = device.tap("eth0", 0x0800)
    floor.switch.run("cd /proc/sys/net/ipv4; echo 1 >ip_forward; for f in conf/*/rp_filter; do echo 0 >$f; done")
    floor.load("near", "far", "switch")

    packets = [packet[IP] for packet in rdpcap(str(CAPTURES / f"{name}.pcapng"))]
    # A capture that begins with an answer lacks the request, which the delegate rightly waits for.
    packets = list(itertools.dropwhile(lambda packet: packet.src != client, packets))
    for packet in packets:
        link = Ether(src=mac_of(packet.src), dst=mac_of("router"), type=0x0800)
        taps[packet.src].send_all([bytes(link) + packet.original])
        pieces = [IP(frame[14:]) for frame in taps[packet.dst].receive_all(1 + (packet.len > 1464))]
        assert pieces, floor.drops("near", "far", "switch")
        (arrived,) = defragment(pieces) if len(pieces) > 1 else pieces
        assert arrived[TCP].seq == packet[TCP].seq
        assert (
            bytes(arrived)[20 + 4 * arrived[TCP].dataofs : arrived.len]
            == packet.original[20 + 4 * packet[TCP].dataofs : packet.len]
        )
    assert floor.drops("near", "far", "switch") == {}
    assert floor.switch.show()["passed"] >= len(packets) > 200


def test_a_redundant_pair_fails_over_and_back_with_connections_open(native, tmp_path):
    policy = CELL.replace("  cell: {", "  twin: {inside: 'to-*', outside: outside}\n  cell: {")
    floor = Floor(native, tmp_path, policy.replace("via: cell", "via: [cell, twin]"))
    field = floor.bridge("field")
    for name in ("cell", "twin"):
        field.connect(name, floor.delegate(name), "to-plc")
        floor.nodes[name].ip("link set dev to-plc master bridge")
    floor.host("scada", "10.0.0.1")
    floor.host("plc", "10.0.0.21", behind="field")
    floor.load("scada", "cell", "twin")

    def use(active, idle):
        """As spanning tree would."""
        field.ip(f"link set dev {idle} nomaster", f"link set dev {active} master bridge")
        for node in (floor.switch, floor.nodes[active]):
            node.ip("link set dev bridge type bridge fdb_flush")

    use("cell", "twin")
    connections = floor.stream("scada", "plc", 502), floor.stream("plc", "scada", 1883)
    for active, idle in (("twin", "cell"), ("cell", "twin"), ("twin", "cell")):
        use(active, idle)
        before = floor.nodes[active].show()["sent"]
        for client, server in connections:
            assert client.stream_to(server, 50_000) and server.stream_to(client, 50_000)
        assert floor.nodes[active].show()["sent"] > before
    assert floor.drops("scada") == {}


def routed(machine, *links):
    """A line of nodes. Link i is 10.i.0.0/24, and each end of it routes everything beyond by the other."""
    nodes = [without_ipv6(machine.node(name)) for name in links]
    for number, (near, far) in enumerate(itertools.pairwise(nodes), 1):
        near.connect("east", far, "west")
        near.ip(f"address add 10.{number}.0.1/24 dev east", f"route add default via 10.{number}.0.2")
        far.ip(
            f"address add 10.{number}.0.2/24 dev west",
            *(f"route add 10.{back}.0.0/24 via 10.{number}.0.1" for back in range(1, number)),
        )
        far.write("/proc/sys/net/ipv4/ip_forward", b"1")
    return nodes


def gateway_policy(name, ours, theirs, flow, outside, inside):
    return f"""
    version: 1
    domain: {name}
    legacy: [arp]
    delegates: {{gateway: {{inside: {inside}, outside: {outside}}}}}
    hosts: {{ours: {{addresses: {ours}}}, theirs: {{addresses: {theirs}, via: gateway}}}}
    flows: [{{{flow}, services: [tcp/443]}}]
    """


def talk(client, source, server, address):
    listener = server.socket(address, socket.SOCK_STREAM, 443)
    listener.listen()
    near = client.socket(source, socket.SOCK_STREAM)
    near.connect((address, 443))
    far = listener.accept()
    assert near.stream_to(far, 100_000) and far.stream_to(near, 100_000)
    return far.getpeername()[0]


def test_a_gateway_with_nat_is_closed_but_for_the_listed_host(native, tmp_path):
    host, gateway, vendor = routed(native, "host", "gateway", "vendor")
    domain = Domain(tmp_path, gateway_policy("plant", "10.1.0.1", "10.2.0.2", "from: ours, to: theirs", "west", "east"))
    gateway.run(
        "nft 'table ip nat { chain out { type nat hook postrouting priority 100; oifname east masquerade; }; }'"
    )
    host.load(domain.bundle("ours"))
    gateway.load(domain.bundle("gateway"))
    assert talk(host, "10.1.0.1", vendor, "10.2.0.2") == "10.2.0.1"
    vendor.ip("address add 10.2.0.66/24 dev west")
    for source in ("10.2.0.2", "10.2.0.66"):
        vendor.socket(source).sendto(b"", ("10.1.0.1", 161))
    assert (gateway.drops(), host.drops()) == ({"no_flow": 2}, {})


def test_two_domains_meet_at_two_gateways(native, tmp_path):
    client, ours, theirs, server = routed(native, "client", "ours", "theirs", "server")
    sides = (
        ("plant", client, ours, "10.1.0.1", "10.3.0.2", "from: ours, to: theirs", "west", "east"),
        ("office", server, theirs, "10.3.0.2", "10.1.0.1", "from: theirs, to: ours", "east", "west"),
    )
    for name, host, gateway, *rest in sides:
        (tmp_path / name).mkdir()
        domain = Domain(tmp_path / name, gateway_policy(name, *rest))
        host.load(domain.bundle("ours"))
        gateway.load(domain.bundle("gateway"))
    assert talk(client, "10.1.0.1", server, "10.3.0.2") == "10.1.0.1"
    assert min(node.show()["passed"] for node in (client, ours, theirs, server)) > 50
