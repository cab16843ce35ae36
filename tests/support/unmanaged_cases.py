"""Flows of unmanaged hosts, and the frames on both sides of each of their edges."""

from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6

from hopper.bundle import FlowRange
from hopper.protocol import ANY_PORT, REPLY
from support import A4, A6, A_MAC, B4, B6, B_MAC, ETHER, V4, V6, flow, udp


def table():
    """The flows, the frames that a forwarder admits for them, and those that it does not."""
    flows = [
        FlowRange(flow(A4, B4, 17, 161), 163),
        FlowRange(flow(A4, B4, 17, 170), 170),
        FlowRange(flow(A4, B4, 6, 502, REPLY), 502),
        FlowRange(flow(A4, B4, 1, 8), 8),
        FlowRange(flow(A6, B6, 17, 0, ANY_PORT), 0),
        FlowRange(flow(A4, "10.8.0.0/16", 17, 514), 514),
        FlowRange(flow("10.8.0.0/16", B4, 17, 514), 514),
        FlowRange(flow(A_MAC, B_MAC, 0, 0x8892), 0x8892),
    ]

    def between(source, target, port):
        return udp(ETHER / IP(src=source, dst=target), dport=port)

    def in_fragments(packet):
        return [bytes(one) for one in fragment(packet / bytes(2000))]

    def raw(kind):
        return bytes(ETHER)[:12] + kind.to_bytes(2) + bytes(50)

    admitted = [udp(dport=port) for port in (161, 162, 163, 170)] + in_fragments(V4 / UDP(dport=161))
    admitted += [bytes(V4 / TCP(sport=502, dport=40000)), bytes(V4 / ICMP(type=8)), udp(V6, dport=9), raw(0x8892)]
    admitted += [between(A4, "10.8.0.0", 514), between(A4, "10.8.255.255", 514), between("10.8.3.4", B4, 514)]
    refused = [udp(dport=port) for port in (160, 164, 169, 171)] + [udp(sport=161, dport=9), between(B4, A4, 161)]
    refused += [bytes(V4 / TCP(dport=502)), bytes(V4 / TCP(dport=161)), bytes(V4 / ICMP(type=0)), raw(0x8893)]
    refused += [bytes(V6 / TCP(dport=9)), udp(ETHER / IPv6(src=B6, dst=A6)), between("192.0.2.3", B4, 161)]
    refused += [between(A4, "10.7.255.255", 514), between(A4, "10.9.0.0", 514), between("10.8.0.1", "10.8.0.2", 514)]
    refused += in_fragments(V4 / UDP(dport=9))[:1] + in_fragments(ETHER / IP(src=A4, dst=B4, proto=132))
    return flows, admitted, refused
