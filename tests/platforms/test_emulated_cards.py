"""client ── e1000e │ router │ virtio-net ── server: Linux's own drivers, on the cards that QEMU emulates."""

import json
import signal
import socket

import pytest
from scapy.layers.l2 import ARP, Dot1Q, Ether

from lab import boot
from lab.domain import Domain
from lab.machine import wait_until
from support.doctor import doctor
from support.hopperd import start
from support.topology import without_ipv6

POLICY = """
version: 1
domain: plant
mtu: 9000
legacy: [arp]
hosts:
  client: {addresses: [10.0.1.10]}
  server: {addresses: [10.0.2.10]}
forwarders:
  router: {}
flows:
  - {from: client, to: server, services: [tcp/502, udp/502]}
"""
# The model, its driver, and the router's interface once the drivers are loaded in this order.
CARDS = {"client": ("e1000e", "e1000e", "eth0"), "server": ("virtio-net-pci", "virtio_net", "eth1")}


def carrier_changes(router):
    links = json.loads(router.run("ip -s -s -json link"))
    return {one["ifname"]: one["stats64"]["tx"]["carrier_changes"] for one in links}


def have_carriers(router):
    return router.run("ip link").count(",LOWER_UP>") >= len(CARDS)


@pytest.fixture
def plant(native):
    cables, hosts, qemu = without_ipv6(native.node("cables")), {}, []
    for name, (model, _, _) in CARDS.items():
        qemu += ["-netdev", f"tap,id={name},ifname={name},script=no,downscript=no"]
        qemu += ["-device", f"{model},netdev={name},romfile="]
    with boot.guest("6.12", qemu=qemu, beside=cables) as machine:
        router = without_ipv6(machine.node("router"))
        router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        for number, (name, (_, driver, port)) in enumerate(CARDS.items(), 1):
            host = hosts[name] = without_ipv6(native.node(name))
            cables.ip(f"link set {name} netns {host.namespace} name eth0")
            host.ip("link set eth0 up", f"address add 10.0.{number}.10/24 dev eth0")
            host.ip(f"route add default via 10.0.{number}.1")
            machine.root.run(f"modprobe {driver}; ip link set eth0 netns {router.namespace} name {port}")
            router.ip(f"link set {port} up", f"address add 10.0.{number}.1/24 dev {port}")
        assert wait_until(lambda: have_carriers(router))
        yield hosts["client"], router, hosts["server"]


@pytest.mark.platforms
def test_a_router_in_use_takes_keys_without_a_restart_and_then_a_larger_mtu(plant, tmp_path):
    client, router, server = plant
    domain, before = Domain(tmp_path, POLICY), carrier_changes(router)
    assert doctor(router)["cards"]["status"] == "ok"
    daemon = start(router, domain.bundle("router"))
    modes = {one["name"]: (one["mode"], one["frags"]) for one in router.show()["forwarder"]["interfaces"]}
    assert modes == {"eth0": ("generic", True), "eth1": ("native", True)}

    # The card goes on taking the outer VLAN tag off, and what has two more behind it still gets no further.
    assert "rx-vlan-offload: on" in router.run("ethtool -k eth0")
    arrived, tag = router.tap("eth0", 0x0806), Dot1Q(vlan=0)
    ether, arp = (
        Ether(src="02:00:00:00:00:01", dst="ff:ff:ff:ff:ff:ff"),
        ARP(hwsrc="02:00:00:00:00:01", pdst="10.0.1.9"),
    )
    frames = ether / tag / tag / tag / arp / b"three", ether / tag / arp / b"one"
    client.tap("eth0").send_all([bytes(frame) for frame in frames])
    assert [b"one" in frame for frame in arrived.receive_all(1)] == [True]
    assert "(dropped 1," in router.run("tc -s qdisc show dev eth0 ingress")

    for name, host in (("client", client), ("server", server)):
        host.load(domain.bundle(name), "--bpf")
    listener, near = server.socket("10.0.2.10", socket.SOCK_STREAM, 502), client.socket("10.0.1.10", socket.SOCK_STREAM)
    listener.listen()
    near.connect(("10.0.2.10", 502))
    far = listener.accept()
    assert near.stream_to(far, 100_000) and far.stream_to(near, 100_000)
    router.finish(daemon, signal.SIGKILL)
    daemon = start(router)
    assert near.stream_to(far, 100_000)
    assert (carrier_changes(router), router.drops()) == (before, {})
    assert [doctor(router)[check]["status"] for check in ("cards", "offloads")] == ["ok", "ok"]

    router.ip("link set eth0 mtu 9000", "link set eth1 mtu 9000")
    for name, host in (("client", client), ("server", server)):
        host.ip("link set eth0 mtu 9000")
        host.load(domain.bundle(name), "--bpf")
    assert wait_until(lambda: have_carriers(router))
    assert near.stream_to(far, 100_000)
    sink, wire = server.socket("10.0.2.10", port=502), server.tap("eth0")
    client.socket("10.0.1.10").sendto(bytes(8800), ("10.0.2.10", 502))
    assert sink.receive_all(1) == [bytes(8800)]
    assert max(map(len, wire.receive_all(1))) > 8800 and not router.drops()

    # This is the restart that hopperd has avoided.
    router.finish(daemon, signal.SIGKILL)
    router.run("ethtool -K eth0 rxvlan on")
    assert wait_until(lambda: have_carriers(router))
    before = carrier_changes(router)
    router.run("ethtool -K eth0 rxvlan off")
    assert carrier_changes(router)["eth0"] > before["eth0"]
