"""Untagged frames, and the names by which every datapath's samples of them must be shown."""

from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6MLReport2, ICMPv6ND_NS, IPv6, IPv6ExtHdrHopByHop, RouterAlert
from scapy.layers.l2 import ARP, LLC, STP, Dot3, Ether

from support import A4, A6, A_MAC, B4, ETHER, V4, V6

_TO_GROUP = ETHER / IPv6(src=A6, dst="ff02::16", hlim=1) / IPv6ExtHdrHopByHop(options=[RouterAlert()])

# To a host's own address, to a group or to all. Each is a frame, its service, and the legacy rule that is meant for it.
FOR_HOSTS = [
    (V4 / TCP(sport=51326, dport=60000, flags="S"), "tcp/60000", None),
    (V6 / TCP(sport=20, dport=51326, flags="SEC"), "tcp/51326", None),
    (V4 / TCP(sport=48898, dport=40000, flags="SA"), "tcp/48898 reply", None),
    (V4 / TCP(sport=502, dport=40000, flags="PA"), "tcp/502 reply", None),
    (_TO_GROUP / ICMPv6MLReport2(), "mld", "mld"),
    (_TO_GROUP / UDP(), "ip/0", None),
    (V6 / ICMPv6ND_NS(), "icmpv6/135", "nd"),
    (V4 / ICMP(type=3), "icmp/3", "icmp-errors"),
    (ETHER / IP(src=A4, dst="224.0.0.1", proto=2, ttl=1) / bytes(8), "ip/2", "igmp"),
    (ETHER / IP(src=A4, dst="224.0.0.18", proto=112, ttl=255) / bytes(12), "ip/112", "vrrp"),
    (ETHER / IP(src=A4, dst="224.0.0.5", proto=89, ttl=1) / bytes(24), "ip/89", "ospf"),
    (ETHER / IP(src=A4, dst="224.0.1.129") / UDP(sport=319, dport=319), "udp/319", "ptp"),
    (V4 / UDP(sport=319, dport=319), "udp/319", None),
    (V4 / UDP(sport=68, dport=67), "udp/67", "dhcp"),
    (V4 / TCP(sport=40000, dport=179), "tcp/179", "bgp"),
    (V4 / UDP(sport=49152, dport=3784), "udp/3784", "bfd"),
    (V6 / UDP(sport=521, dport=521), "udp/521", "rip"),
    (ETHER / ARP(hwsrc=A_MAC, psrc=A4, pdst=B4), "ether/0x0806", "arp"),
]
FOR_BRIDGES = [
    (Dot3(src=A_MAC, dst="01:80:c2:00:00:00") / LLC(dsap=0x42, ssap=0x42, ctrl=3) / STP(), "llc", "stp"),
    (Dot3(src=A_MAC, dst="02:00:00:00:00:07") / LLC() / bytes(40), "llc", None),
    (Ether(src=A_MAC, dst="01:80:c2:00:00:0e", type=0x88CC) / bytes(46), "ether/0x88cc", "lldp"),
]


def text_of(service, rule):
    return f"{service} ({rule})" if rule not in (None, service) else service
