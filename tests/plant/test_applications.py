"""Ordinary sockets, on two hosts with the module, through a router with XDP, under a real policy."""

import json
import random
import socket

import pytest

from support import ALL_SUITES, in_guests
from support.topology import Plant

POLICY = """
version: 1
domain: test
crypto: {suite: aes-sha256}
hosts:
  client: {addresses: [10.0.1.10, "fd00:1::10"]}
  server: {addresses: [10.0.2.21, "fd00:2::21"]}
forwarders: {router: {class: routers}}
flows:
  - {from: client, to: server, services: [tcp/502, udp/5000-5003, ping]}
  - {from: client, to: server, services: [tcp/80]}
legacy: [arp, nd]
"""
FAMILIES = {"ipv4": 0, "ipv6": 1}
MEGABYTE = 1 << 20


@pytest.fixture
def plant(hosting, tmp_path):
    return Plant(hosting, tmp_path, POLICY)


def exchange(plant, family, payload):
    """Whether a datagram gets to the server and back."""
    server, client = plant.server.socket(Plant.SERVER[family], port=5002), plant.client.socket(Plant.CLIENT[family])
    client.sendto(payload, (Plant.SERVER[family], 5002))
    server.sendto(*server.recvfrom(65536))
    server.close()
    return client.recv(65536) == payload


@pytest.mark.parametrize("suite", ALL_SUITES)
def test_bulk_tcp_large_udp_and_ping_with_offloads_on_and_no_icmp_errors(hosting, tmp_path, suite):
    is_sealed, policy = suite == "siphash-chacha20", POLICY.replace("aes-sha256", suite)
    plant = Plant(hosting, tmp_path, policy.replace("ping]", "ping], encrypt: true") if is_sealed else policy)
    for host in (plant.client, plant.server):
        host.run("ethtool -K eth0 gro on")
    tap = plant.router.tap("to-server")
    for family in FAMILIES.values():
        client, server = plant.connect(family, 502)
        assert client.stream_to(server, MEGABYTE)
        assert server.stream_to(client, MEGABYTE)
        for end in (client, server):
            assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) == (1412, 1392)[family] - 20 * is_sealed
        tap.receive_all()
        assert exchange(plant, family, random.Random(5).randbytes(60000))
        assert max(map(len, tap.receive_all())) <= 1514
        plant.client.run(f"ping -c 1 -s 3000 -W 30 {Plant.SERVER[family]}")
    features = json.loads(plant.client.run("ethtool --json -k eth0"))[0]
    offloads = "generic-segmentation-offload", "generic-receive-offload", "tcp-segmentation-offload", "tx-checksumming"
    assert all(features[name]["active"] for name in offloads)
    assert plant.drops() == {}


FIREWALL = """
table inet host {{
    counter new {{}}
    counter answers {{}}
    chain {first} {{
        type filter hook {first} priority 0; policy drop;
        icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
        ct state established accept
        ct state new meta l4proto {{ tcp, udp }} th dport {{ 502, 5002 }} counter name new accept
    }}
    chain {second} {{
        type filter hook {second} priority 0; policy drop;
        icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
        ct state established ct direction reply counter name answers accept
    }}
}}
"""


def test_a_stateful_firewall_sees_the_inner_connection(hosting, tmp_path):
    plant = Plant(hosting, tmp_path, POLICY, load=False)
    plant.client.write("/var/lib/rules", FIREWALL.format(first="output", second="input").encode())
    plant.server.write("/var/lib/rules", FIREWALL.format(first="input", second="output").encode())
    # Connection tracking's hook comes after ours on one host and before it on the other.
    plant.client.run("nft -f /var/lib/rules")
    plant.load()
    plant.server.run("nft -f /var/lib/rules")
    for family in FAMILIES.values():
        client, server = plant.connect(family, 502)
        assert server.stream_to(client, 100_000)
        assert exchange(plant, family, bytes(9000))
    for host in (plant.client, plant.server):
        objects = json.loads(host.run("nft -j list counters"))["nftables"]
        counters = {one["counter"]["name"]: one["counter"]["packets"] for one in objects if "counter" in one}
        assert counters["new"] >= 4
        assert counters["answers"] >= 8
        assert "unknown" not in host.run("cat /proc/net/nf_conntrack")


def test_a_connection_from_before_the_keys_goes_on(hosting, tmp_path):
    plant = Plant(hosting, tmp_path, POLICY, load=False)
    connections = [plant.connect(family, 502) for family in FAMILIES.values()]
    plant.load()
    for client, server in connections:
        assert client.stream_to(server, 300_000)
        assert server.stream_to(client, 300_000)
    assert plant.drops() == {}


def test_a_rekey_by_files_to_another_suite_and_a_longer_tag_loses_nothing(plant):
    client, server = plant.connect(0, 502)
    plant.domain.apply(POLICY.replace("{suite: aes-sha256}", "{suite: speck-blake3, macs: 12, mac_bytes: 4}"))
    for step in range(3):
        if step:
            plant.domain.run("rekey")
        for name in plant.nodes:
            plant.load(name)
            assert client.stream_to(server, 20_000)
            assert exchange(plant, 1, bytes(2000))
    assert [(epoch["epoch"], epoch["suite"]) for epoch in plant.router.show()["epochs"]] == [(2, "speck-blake3")]
    assert plant.drops() == {}


@in_guests
def test_a_removed_flow_is_revoked_at_the_receiver_and_then_dies_at_the_router(plant):
    sender = plant.client.socket(Plant.CLIENT[0])
    assert exchange(plant, 0, b"before")
    plant.domain.apply(POLICY.replace("udp/5000-5003, ", ""))
    plant.load("server")
    sender.sendto(b"", (Plant.SERVER[0], 5000))
    assert plant.drops() == {("server", "revoked"): 1}
    for _ in range(2):
        plant.domain.run("rekey")
    plant.load("router")
    sender.sendto(b"", (Plant.SERVER[0], 5000))
    assert plant.drops() == {("server", "revoked"): 1, ("router", "unknown_epoch"): 1}


def test_a_node_can_be_host_and_forwarder_at_once(hosting, tmp_path):
    policy = POLICY.replace("hosts:", "hosts:\n  router: {addresses: [10.0.1.1]}")
    plant = Plant(hosting, tmp_path, policy.replace("to: server, services: [tcp/80]", "to: router, services: [ping]"))
    assert exchange(plant, 0, bytes(3000))
    plant.client.run("ping -c 1 -W 30 10.0.1.1")
    assert plant.drops() == {}
