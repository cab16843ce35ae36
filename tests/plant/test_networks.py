"""What real networks and their operators do to a working plant. None of it may cost a permitted packet."""

import random
import signal
import time

import pytest

from lab.machine import wait_until
from support import A4, A_MAC, B4, B_MAC, SERIES, encode, epoch, flow, in_one_guest, kernels
from support.topology import Plant, Wire

POLICY = """
version: 1
domain: test
hosts:
  client: {addresses: [10.0.1.10, "fd00:1::10"]}
  server: {addresses: [10.0.2.21, "fd00:2::21"]}
forwarders: {router: {class: routers}}
flows: [{from: client, to: server, services: [tcp/502, udp/5000]}]
legacy: [arp, nd]
"""
FAMILIES = 0, 1
OFFLOADS = "tx rx sg tso gso gro tx-udp-segmentation rx-gro-list rx-udp-gro-forwarding txvlan rxvlan"
in_the_last_guest = pytest.mark.parametrize("hosting", SERIES[-1:], indirect=True)


@pytest.fixture
def plant(hosting, tmp_path):
    return Plant(hosting, tmp_path, POLICY)


def datagrams_cross(plant, family, sizes):
    """Each to the server, and back, exactly once."""
    payloads, there = [random.Random(size).randbytes(size) for size in sizes], (plant.SERVER[family], 5000)
    server, client = plant.server.socket(there[0], port=5000), plant.client.socket(plant.CLIENT[family])
    # One first, since the queue for an unresolved neighbour is short.
    for some in (payloads[:1], payloads[1:]):
        for sender, receiver, address in ((client, server, there), (server, client, client.getsockname())):
            sender.send_all(some, address)
            assert sorted(receiver.receive_all(len(some)), key=len) == some
    server.close()


def streams_cross(connections, size=100_000):
    for client, server in connections:
        assert client.stream_to(server, size) and server.stream_to(client, size)


@in_one_guest
def test_every_size_around_one_and_two_packets(plant):
    for family in FAMILIES:
        datagrams_cross(plant, family, [*range(1400, 1510), *range(2810, 2880), 65507 + 20 * family])
    assert plant.drops() == {}


@in_the_last_guest
def test_every_packet_is_duplicated_and_many_are_reordered(plant):
    for port in ("to-client", "to-server"):
        plant.router.run(f"tc qdisc add dev {port} root netem limit 10000 duplicate 100% delay 10ms 10ms")
    for family in FAMILIES:
        datagrams_cross(plant, family, range(10, 6000, 100))
    streams_cross([plant.connect(family, 502) for family in FAMILIES], 50_000)
    assert plant.drops().keys() == {("client", "replay"), ("server", "replay")}


@in_one_guest
def test_each_offload_on_and_off(plant):
    connections = [plant.connect(family, 502) for family in FAMILIES]
    for offload in OFFLOADS.split():
        for state in ("off", "on"):
            for host in (plant.client, plant.server):
                host.run(f"ethtool -K eth0 {offload} {state}")
            streams_cross(connections, 30_000)
            datagrams_cross(plant, 0, [1, 4000])
    assert plant.drops() == {}


@in_the_last_guest
@pytest.mark.parametrize("tags", [["802.1Q id 7"], ["802.1ad id 9", "802.1Q id 7"]], ids=["one", "two"])
def test_vlan_tags(plant, tags):
    """The router's program stays on the port below, and so must read through the tags."""
    for node, port, addresses in (
        (plant.client, "eth0", plant.CLIENT),
        (plant.router, "to-client", ("10.0.1.1", "fd00:1::1")),
    ):
        node.run(f"ethtool -K {port} txvlan off tx-vlan-stag-hw-insert off; ip address flush dev {port} scope global")
        node.ip(f"link set dev {port} mtu 1504")
        for place, tag in enumerate(tags):
            node.ip(f"link add link {port} name vlan{place} up mtu 1500 type vlan protocol {tag}")
            port = f"vlan{place}"
        node.ip(f"address add {addresses[0]}/24 dev {port}", f"address add {addresses[1]}/64 dev {port}")
    plant.client.ip("route replace default via 10.0.1.1", "route replace default via fd00:1::1")
    streams_cross([plant.connect(family, 502) for family in FAMILIES])
    for family in FAMILIES:
        datagrams_cross(plant, family, [1, 1436, 5000])
    assert plant.drops() == {}
    plant.client.run("hopperctl unload")
    before = plant.router.drops().get("untagged", 0)
    plant.client.socket(plant.CLIENT[0]).send_all([b"plain"] * 20, (plant.SERVER[0], 5000))
    assert wait_until(lambda: plant.router.drops().get("untagged", 0) >= before + 20)


@in_one_guest
def test_an_address_goes_comes_back_and_then_changes(plant):
    connection = plant.connect(0, 502)
    plant.client.ip("address del 10.0.1.10/24 dev eth0", "address add 10.0.1.10/24 dev eth0")
    plant.client.ip("route replace default via 10.0.1.1")
    streams_cross([connection])

    plant.client.ip("address del 10.0.1.10/24 dev eth0", "address add 10.0.1.11/24 dev eth0")
    plant.client.ip("route replace default via 10.0.1.1")
    plant.domain.apply(POLICY.replace("10.0.1.10", "10.0.1.11"))
    plant.CLIENT = "10.0.1.11", plant.CLIENT[1]
    for step in range(3):
        if step:
            plant.domain.run("rekey")
        plant.load()
        datagrams_cross(plant, 0, [1, 3000])
    assert plant.drops() == {}


@in_one_guest
def test_the_epochs_number_wraps(hosting, tmp_path):
    plant = Plant(hosting, tmp_path, POLICY)
    for _ in range(3 * 126):
        plant.domain.run("rekey")
    plant.load()
    connection, live = plant.connect(0, 502), []
    for _ in range(3):
        plant.domain.run("rekey")
        for name in plant.nodes:
            plant.load(name)
            streams_cross([connection], 5000)
        live.append([epoch["epoch"] for epoch in plant.server.show()["epochs"]])
    assert (live, plant.drops()) == ([[127, 128], [127, 128], [128]], {})


@in_the_last_guest
def test_the_clock_jumps(plant):
    """Neither reply state nor a bypass goes by the time of day."""
    connections, root = [plant.connect(0, 502)], plant.client.machine.root
    server, client = plant.server.socket(plant.SERVER[0], port=5000), plant.client.socket(plant.CLIENT[0])
    client.sendto(b"ask", (plant.SERVER[0], 5000))
    plant.router.run("hopperctl bypass --for 1h")
    try:
        for moment in (2**32 + 5, 100_000, 2**31 - 1):
            root.run(f"date -s @{moment}")
            server.sendto(b"answer", client.getsockname())
            assert client.recv(9) == b"answer"
            streams_cross(connections, 5000)
            assert 3000 < plant.router.show()["bypass"] <= 3600
    finally:
        root.run(f"date -s @{time.time():.0f}")
    assert plant.drops() == {}


@pytest.mark.parametrize("series", SERIES[-1:])
def test_keys_interfaces_namespaces_and_the_module_go_under_traffic(series):
    def pair(machine):
        """Two hosts that flood each other with pieces, with Ethernet mode's hooks in place too."""
        wire = Wire(machine)
        wire.tap.close()
        wire.peer.ip(f"address add {A4}/24 dev eth0")
        ends = {wire.host: (B4, B_MAC, A4), wire.peer: (A4, A_MAC, B4)}
        for node, (own, mac, other) in ends.items():
            share = {"addresses": [own, mac], "flows": [flow(own, other, 1, kind) for kind in (0, 8)]}
            for name, epochs in (("one", [epoch(**share)]), ("two", [epoch(**share), epoch(number=6, send=False)])):
                node.write(f"/var/lib/{name}", encode(*epochs, legacy={"arp": 1000}))
            node.run("hopperctl load /var/lib/one")
        floods = [(node, node.start(f"ping -qi 0.01 -l 4 -s 3000 {other}")) for node, (*_, other) in ends.items()]
        assert wait_until(lambda: all(node.show()["passed"] > 50 for node in ends))
        return wire, floods

    with kernels.checking(series, cpus=2) as machine:
        machine.root.run("modprobe hopper")
        with machine.scope():
            wire, _ = pair(machine)
            wire.host.run(
                "cd /var/lib; for i in 1 2 3; do hopperctl load two; hopperctl load one; hopperctl unload; done"
            )
            wire.host.run("hopperctl load /var/lib/one; ip link del eth0")
        with machine.scope():
            pair(machine)
        wire, floods = pair(machine)
        machine.root.run("rmmod hopper; modprobe hopper")
        for node in (wire.host, wire.peer):
            node.run("hopperctl load /var/lib/one")
        assert wait_until(lambda: wire.host.show()["passed"] > 50)
        assert wire.host.drops().keys() <= {"untagged", "no_flow"}
        for node, pid in floods:
            node.finish(pid, signal.SIGINT)
