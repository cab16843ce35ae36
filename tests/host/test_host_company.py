"""A host beside the kernel's other networking: flowtables, VRF, ipvlan and br_netfilter."""

import contextlib
import itertools
import socket

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from lab import agent
from lab.machine import CommandError, Socket
from support import A4, A_MAC, B4, B_MAC, SERIES, flow, tagged, udp
from support.doctor import mend, problems
from support.topology import Wire, without_ipv6

FLOWS = [flow(B4, A4, 17, 9)]
NAT = """
table ip nat {
    chain out { type nat hook postrouting priority srcnat; oifname eth0 masquerade; }
}
table inet fast {
    flowtable quick { hook ingress priority 0; devices = { eth0, guest }; }
    chain transit { type filter hook forward priority 0; meta l4proto udp flow add @quick; }
}
"""


@pytest.fixture(params=[f"{SERIES[-1]}-module", f"{SERIES[-1]}-bpf"])
def wire(request, booted):
    series, datapath = request.param.split("-")
    with booted(series)[0].scope() as machine:
        yield Wire(machine, options="--bpf" * (datapath == "bpf"))


def protocols(frames):
    return [frame[23] for frame in frames if frame[12:14] == b"\x08\0"]


def assert_sound(wire, node=None, device=""):
    """Only the tagged packet arrives, and the answer leaves with a tag."""
    node = node or wire.host
    one = Socket(node, node.machine.call(agent.open_socket, node.key, socket.AF_INET, socket.SOCK_DGRAM, 0))
    one.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
    one.bind((B4, 5683))
    wire.tap.send_all([udp(payload=b"forged"), tagged(udp(payload=b"honest"))])
    assert one.receive_all(1) == [b"honest"]
    wire.tap.receive_all()
    one.sendto(b"", (A4, 9))
    assert protocols(wire.tap.receive_all(1)) == [253]


def test_a_flowtable_takes_no_connection_of_ours(guest):
    wire, inner = Wire(guest), without_ipv6(guest.node("container"))
    wire.host.connect("guest", inner, "eth0")
    wire.host.ip("address add 172.17.0.1/24 dev guest")
    inner.ip("address add 172.17.0.2/24 dev eth0", "route add default via 172.17.0.1")
    wire.host.write("/var/lib/rules", NAT.encode())
    wire.host.run("echo 1 >/proc/sys/net/ipv4/ip_forward; nft -f /var/lib/rules")
    early, late = (inner.socket("172.17.0.2", port=port) for port in (40000, 40001))

    def exchange(client, answer=lambda frame: frame):
        """The protocols in which three requests leave, and how many of their answers arrive."""
        left, arrived = [], 0
        for _ in range(3):
            client.sendto(b"", (A4, 9))
            left += protocols(wire.tap.receive_all(1))
            wire.tap.send_all([answer(udp(sport=9, dport=client.getsockname()[1]))])
            arrived += len(client.receive_all(1, 0.3))
        return set(left), arrived

    assert exchange(early) == ({17}, 3)
    assert "[OFFLOAD]" in wire.host.read("/proc/net/nf_conntrack").decode()
    wire.load(flows=FLOWS)
    numbers = itertools.count(1)
    for client in (early, late):
        assert exchange(client, lambda frame: tagged(frame, flags=1, sequence=next(numbers))) == ({253}, 3)
        assert exchange(client) == ({253}, 0)


def test_in_a_vrf(wire):
    wire.host.ip(
        *("link add red up type vrf table 7", "link set dev eth0 master red"),
        f"neighbour replace {A4} lladdr {A_MAC} dev eth0",
    )
    wire.load(flows=FLOWS)
    assert_sound(wire, device="red")
    assert (wire.host.show()["host"]["interfaces"], problems(wire.host)) == (["eth0"], {})


@pytest.mark.parametrize("mode", ["l2", "l3", "l3s"])
def test_a_container_on_an_ipvlan_is_a_host_of_its_own(wire, mode):
    parent, inner = wire.host, without_ipv6(wire.host.machine.node("container"))
    parent.ip("address flush dev eth0", f"link add link eth0 name own netns {inner.namespace} type ipvlan mode {mode}")
    parent.ip("address add 192.0.2.3/24 dev eth0", f"neighbour add {A4} lladdr {A_MAC} dev eth0")
    inner.ip("link set dev own up", f"address add {B4}/24 dev own", f"neighbour add {A4} lladdr {A_MAC} dev own")
    wire.keeper, wire.addresses = inner, [B4]
    if mode != "l3s":
        wire.load(flows=FLOWS)
        return assert_sound(wire, inner)
    with contextlib.suppress(CommandError):
        wire.load(flows=FLOWS)
    assert inner.show()["open"] and "mode l3s" in problems(inner)["interfaces"]["message"]


@pytest.mark.parametrize("mode", ["l2", "l3", "l3s"])
def test_an_address_on_an_ipvlan_of_the_host_itself(wire, mode):
    wire.host.ip(
        *("address flush dev eth0", f"link add link eth0 name own up type ipvlan mode {mode}"),
        *(f"address add {B4}/24 dev own", f"neighbour add {A4} lladdr {A_MAC} dev own"),
    )
    if mode == "l2":
        wire.load(flows=FLOWS)
        return assert_sound(wire)
    with contextlib.suppress(CommandError):
        wire.load(flows=FLOWS)
    assert "own is an ipvlan" in problems(wire.host)["interfaces"]["message"]


def test_br_netfilter(wire):
    other = without_ipv6(wire.host.machine.node("other"))
    wire.host.machine.root.run("modprobe br_netfilter")
    wire.host.ip(
        *("address flush dev eth0", f"link add br0 address {B_MAC} up type bridge", "link set dev eth0 master br0"),
        *(f"address add {B4}/24 dev br0", f"neighbour add {A4} lladdr {A_MAC} dev br0"),
    )
    wire.host.connect("next", other, "eth0", "master br0")
    wire.host.run("echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables")
    wire.load(flows=FLOWS)
    assert_sound(wire)
    if wire.host.show()["host"]["datapath"] == "module":
        assert "br_netfilter" in mend(wire.host, "bridges")
    far, passing = other.tap("eth0"), Ether(src=A_MAC, dst="02:00:00:00:00:07") / IP(src=A4, dst="192.0.2.7")
    wire.tap.send_all([tagged(udp(passing))])
    assert far.receive_all(1, 2) == [tagged(udp(passing))]
