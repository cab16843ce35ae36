"""ICMP errors about tagged packets, and containers that share a host's port."""

import socket
import struct
from functools import partial

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import ICMPv6PacketTooBig, ICMPv6TimeExceeded, IPv6
from scapy.layers.l2 import Ether

from hopper.protocol import ENCRYPTED
from lab.machine import wait_until
from support import A4, A6, A_MAC, B4, B6, B_MAC, DEFAULT, SEALED, flow
from support.cells import Floor
from support.outskirts import refusal, streams, talks

RECEIVE_ERRORS = {4: (socket.IPPROTO_IP, 11), 6: (socket.IPPROTO_IPV6, 25)}
ROUTERS = {4: "192.0.2.254", 6: "2001:db8::fe"}


def error_about(frame, version, mtu=0, quoted=500):
    if version == 4:
        front = IP(src=ROUTERS[4], dst=B4) / (ICMP(type=3, code=4, nexthopmtu=mtu) if mtu else ICMP(type=11))
    else:
        front = IPv6(src=ROUTERS[6], dst=B6) / (ICMPv6PacketTooBig(mtu=mtu) if mtu else ICMPv6TimeExceeded())
    return bytes(Ether(src=A_MAC, dst=B_MAC) / front / frame[14 : 14 + quoted])


@pytest.mark.parametrize(("parameters", "flags"), [(DEFAULT, 0), (SEALED, 0), (SEALED, ENCRYPTED)])
def test_an_error_about_a_tagged_packet_reaches_its_socket(wiring, parameters, flags):
    wire = wiring()
    flows = [flow(B4, A4, 17, 33434, flags), flow(B6, "2001:db8::/127" if flags else A6, 17, 33434, flags)]
    wire.load(parameters, flows=flows, legacy={"icmp-errors": 100})
    for version, own, peer in ((4, B4, A4), (6, B6, A6)):
        probe = wire.host.socket(own)
        probe.setsockopt(*RECEIVE_ERRORS[version], 1)
        # The second leaves in pieces.
        for size, count in ((30, 1), (2000, 2)):
            probe.sendto(bytes(size), (peer, 33434))
            sent = wire.sent(count)
            # An error that quotes too little, or a later piece, has no ports to give.
            wire.tap.send_all(
                [error_about(sent[0], version, quoted=60), *(error_about(one, version) for one in sent[::-1])]
            )
            _, ((_, _, report),), _, about = probe.recvmsg(0, 200, socket.MSG_ERRQUEUE)
            assert (struct.unpack_from("=IBB", report)[2], about[:2]) == ({4: 11, 6: 3}[version], (peer, 33434))
            assert socket.inet_pton(socket.AF_INET if version == 4 else socket.AF_INET6, ROUTERS[version]) in report
            assert probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0


def test_a_narrow_path_lowers_the_size_of_what_is_sent(wiring):
    wire = wiring()
    wire.load(SEALED, flows=[flow(B4, A4, 17, 9)], legacy={"icmp-errors": 100})
    wire.host.socket(B4).sendto(bytes(1300), (A4, 9))
    wire.tap.send(error_about(wire.sent(1)[0], 4, mtu=1200))
    assert wait_until(lambda: "mtu" in wire.host.run(f"ip route get {A4}"), 20)
    wire.host.socket(B4).sendto(bytes(1130), (A4, 9))
    assert max(map(len, wire.sent(2))) <= 14 + 1200 + 8


CONTAINERS = """\
version: 1
domain: plant
legacy: [arp, igmp]
hosts:
  server: {addresses: 10.0.0.1}
  container: {addresses: 10.0.0.2}
  client: {addresses: 10.0.0.3}
multicast:
  both: {address: 239.192.1.1, members: [server, container]}
  one: {address: 239.192.1.2, members: [container]}
flows:
  - {from: client, to: [server, container], services: [tcp/80, udp/53]}
  - {from: container, to: client, services: [udp/514]}
  - {from: client, to: [both, one], services: [udp/2222], reply: false}
"""


def test_a_container_on_a_macvlan_of_a_bpf_host_gets_its_traffic(native, tmp_path):
    floor = Floor(native, tmp_path, CONTAINERS)
    server, client = floor.host("server", "10.0.0.1"), floor.host("client", "10.0.0.3")
    container = floor.node("container")
    server.run(f"ip link add link eth0 name eth0 netns {container.namespace} type macvlan mode bridge")
    container.ip("link set dev eth0 up", "address add 10.0.0.2/24 dev eth0")
    floor.load("server", "client", "container")
    assert streams(client, "10.0.0.3", container, "10.0.0.2", 80) and streams(
        client, "10.0.0.3", server, "10.0.0.1", 80
    )
    assert talks(container, "10.0.0.2", client, "10.0.0.3", 514, size=3000)
    assert not floor.drops("server", "container", "client")

    sender = client.socket("10.0.0.3")
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("10.0.0.3"))
    for group, members in (("239.192.1.1", {server: 1, container: 2}), ("239.192.1.2", {container: 2})):
        sinks = [node.socket(group, port=2222) for node in members]
        for sink, number in zip(sinks, members.values(), strict=True):
            joined = socket.inet_aton(group) + socket.inet_aton(f"10.0.0.{number}")
            sink.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, joined)
        # A macvlan opens its filter for the group in the kernel's own time.
        assert wait_until(lambda: sender.sendto(b"?", (group, 2222)) and sinks[-1].receive_all(1, 0.2), 20)  # noqa: B023
        sender.sendto(b"io", (group, 2222))
        assert all(b"io" in iter(partial(sink.recv, 9), None) for sink in sinks)
    # Without its keys, a container gets nothing past the host.
    container.run("hopperctl unload")
    stranger = floor.host("stranger", "10.0.0.9")
    assert refusal(server, stranger, "10.0.0.9", container, "10.0.0.2", 53) == {"untagged"}
