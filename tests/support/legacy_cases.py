"""Untagged frames, and the legacy rules that every verifier must admit them by."""

import functools

from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6MLReport2,
    ICMPv6ND_NS,
    ICMPv6ND_Redirect,
    ICMPv6PacketTooBig,
    IPv6,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    RouterAlert,
)
from scapy.layers.l2 import ARP, LLC, STP, Dot1Q, Dot3, Ether

from hopper.bundle import LEGACY_KINDS, UNLIMITED
from support import A4, A6, A_MAC, B4, B6, B_MAC, ETHER, V4, V6, packed
from support.cases import rebuilt

ARP_REQUEST = ARP(hwsrc=A_MAC, psrc=A4, pdst=B4)
OTHER_MAC = "02:00:00:00:00:07"


def typed(ether_type):
    return Ether(src=A_MAC, dst=B_MAC, type=ether_type)


def from_other(frame):
    return frame[:6] + packed(OTHER_MAC) + frame[12:]


def flood():
    """One sender's ARP requests, and then one each from a hundred others."""
    request = bytes(ETHER / ARP_REQUEST)
    return [request] * 300, [request[:10] + bytes([1, last]) + request[12:] for last in range(100)]


def _routing():
    def v4(dst=B4, **fields):
        return ETHER / IP(src=A4, dst=dst, **fields)

    def v6(dst=B6, **fields):
        return ETHER / IPv6(src="fe80::1", dst=dst, **fields)

    def ospf(version, kind=1, size=24):
        return bytes([version, kind]).ljust(size, b"\0")

    bfd, rip, ripng = b"\x20\xc0\3\x18" + bytes(20), UDP(sport=520, dport=520), UDP(sport=521, dport=521)
    near4, near6, answer = v4(ttl=255), v6(hlim=255), functools.partial(TCP, sport=179, dport=1024)
    return {
        "ospf": (
            [v4(to, proto=89, ttl=1) / ospf(2) for to in ("224.0.0.5", "224.0.0.6", B4)]
            + [v6(to, nh=89, hlim=1) / ospf(3, 5, 16) for to in ("ff02::5", "ff02::6", "fe80::2")],
            [v4(proto=89) / wrong for wrong in (ospf(3), ospf(2, 0), ospf(2, 6), ospf(2, size=23))]
            + [v4(to, proto=89) / ospf(2) for to in ("224.0.0.9", "239.0.0.5")]
            + [v4(proto=89, flags="MF") / ospf(2), v4(proto=88) / ospf(2), v6("ff05::5", nh=89) / ospf(3)]
            + [v6(nh=89) / ospf(2), v6(nh=89) / ospf(3, size=15), v6() / IPv6ExtHdrFragment(nh=89) / ospf(3)],
        ),
        "bgp": (
            [network / TCP(sport=40000, dport=179, flags=flags) for network in (V4, v6()) for flags in ("S", "PA")]
            + [V4 / answer(flags=flags) for flags in ("SA", "A", "R")],
            [network / answer(flags=flags) for network in (V4, V6) for flags in ("S", "SR", "F", "")]
            + [V4 / answer(dport=1023, flags="A"), V4 / answer(sport=180, flags="A"), V4 / UDP(dport=179) / bytes(20)]
            + [v4("224.0.0.5") / TCP(dport=179), v4(proto=6) / bytes(TCP(dport=179))[:19]],
        ),
        "bfd": (
            [near / UDP(dport=3784) / bfd for near in (near4, near6)]
            + [network / UDP(dport=4784) / bfd for network in (V4, V6)]
            + [near / UDP(dport=3785) / b"echo" for near in (near4, v4(ttl=254), v6(hlim=254))],
            [v4(ttl=254) / UDP(dport=3784) / bfd, v6(hlim=254) / UDP(dport=3784) / bfd, v4(ttl=253) / UDP(dport=3785)]
            + [near4 / UDP(dport=3784) / bfd[:-1], V4 / UDP(dport=4784) / bytes(24)]
            + [near4 / UDP(sport=3784, dport=161) / bfd, v4("224.0.0.5", ttl=255) / UDP(dport=3784) / bfd],
        ),
        "rip": (
            [v4("224.0.0.9") / rip / b"\2\2\0\0", v4("255.255.255.255") / rip / b"\1\1\0\0"]
            + [V4 / rip / b"\2\2\0\0", *(v6(to) / ripng / b"\2\1\0\0" for to in ("ff02::9", "fe80::2"))],
            [V4 / rip / wrong for wrong in (b"\3\2\0\0", b"\2\3\0\0", b"\2\2\0")]
            + [V4 / ports / b"\2\1\0\0" for ports in (ripng, UDP(sport=520, dport=161), UDP(sport=9, dport=520))]
            + [v4("224.0.0.5") / rip / b"\2\2\0\0", V6 / rip / b"\2\1\0\0", V6 / ripng / b"\2\2\0\0"],
        ),
    }


@functools.cache
def frames():
    """For each rule, what it admits and what only looks like it."""
    nd, alert = ETHER / IPv6(src=A6, dst=B6, hlim=255), IPv6ExtHdrHopByHop(options=[RouterAlert()])
    mld = ETHER / IPv6(src=A6, dst="ff02::16", hlim=1) / alert
    igmp = {"src": A4, "dst": "224.0.0.22", "proto": 2, "ttl": 1, "options": [IPOption_Router_Alert()]}
    bpdu = LLC(dsap=0x42, ssap=0x42, ctrl=3) / STP()
    bootp = bytes(236) + bytes.fromhex("63825363")
    ask, offer, ptp = UDP(sport=68, dport=67), UDP(sport=67, dport=68), b"\0\2" + bytes(42)
    anyone, to_group = ETHER / IP(src="0.0.0.0", dst="255.255.255.255"), ETHER / IP(src=A4, dst="224.0.1.129")
    vrrp = {"src": A4, "dst": "224.0.0.18", "proto": 112, "ttl": 255}
    vrrp6 = {"src": A6, "dst": "ff02::12", "nh": 112, "hlim": 255}
    table = {
        "arp": (
            [ETHER / ARP_REQUEST, ETHER / Dot1Q(vlan=7) / ARP_REQUEST],
            [ETHER / ARP_REQUEST / bytes(500), ETHER / ARP(op=3, hwsrc=A_MAC, psrc=A4, pdst=B4)],
        ),
        "nd": (
            [nd / ICMPv6ND_NS()],
            [V6 / ICMPv6EchoRequest(), nd / ICMPv6ND_Redirect(), nd / IPv6ExtHdrFragment() / ICMPv6ND_NS()]
            + [ETHER / IPv6(src=A6, dst=B6, hlim=254) / ICMPv6ND_NS()],
        ),
        "igmp": (
            [ETHER / IP(**igmp) / bytes(8)],
            [ETHER / IP(**igmp | other) / bytes(8) for other in ({"ttl": 2}, {"dst": B4}, {"flags": "MF"})],
        ),
        "mld": ([mld / ICMPv6MLReport2()], [mld / ICMPv6EchoRequest()]),
        "icmp-errors": (
            [V4 / ICMP(type=3, code=4), V4 / ICMP(type=11), V6 / ICMPv6PacketTooBig()],
            [V4 / ICMP(type=5), V4 / ICMP(type=8), ETHER / IP(src=A4, dst=B4, flags="MF") / ICMP(type=3)],
        ),
        "stp": ([Dot3(src=A_MAC, dst="01:80:c2:00:00:00") / bpdu], [Dot3(src=A_MAC, dst=B_MAC) / bpdu]),
        "lldp": (
            [Ether(src=A_MAC, dst="01:80:c2:00:00:0e", type=0x88CC) / bytes(20)],
            [Ether(src=A_MAC, dst=B_MAC, type=0x88CC) / bytes(20)],
        ),
        "dhcp": (
            [anyone / ask / bootp, V4 / offer / bootp, V6 / UDP(sport=546, dport=547), V6 / UDP(sport=547, dport=546)],
            [V4 / ask / bytes(240), V4 / ask / bootp[:-1], V4 / UDP(sport=69, dport=67) / bootp]
            + [V4 / UDP(sport=67, dport=161) / bootp, V6 / ask / bootp, V6 / UDP(sport=546, dport=546)],
        ),
        "vrrp": (
            [ETHER / IP(**vrrp) / bytes(12), ETHER / IPv6(**vrrp6) / bytes(24)],
            [ETHER / IP(**vrrp | other) / bytes(12) for other in ({"ttl": 254}, {"dst": B4}, {"dst": "224.0.0.19"})]
            + [ETHER / IPv6(**vrrp6 | other) / bytes(24) for other in ({"hlim": 254}, {"dst": "ff05::12"})],
        ),
        "ptp": (
            [typed(0x88F7) / ptp, to_group / UDP(sport=319, dport=319) / ptp, to_group / UDP(dport=320) / ptp],
            [typed(0x88F7) / ptp[:33], typed(0x88F7) / bytes(44), V4 / UDP(dport=319) / ptp]
            + [to_group / UDP(dport=321) / ptp, to_group / UDP(dport=319) / ptp[:33]],
        ),
        "ether/0x88b8": (
            [typed(0x88B8) / bytes(46), ETHER / Dot1Q(vlan=0, prio=4, type=0x88B8) / bytes(46)],
            [typed(0x88B9) / bytes(46)],
        ),
        "udp/4789": (
            [V4 / UDP(dport=4789), V6 / UDP(dport=4789)],
            [V4 / UDP(sport=4789, dport=161), V4 / TCP(dport=4789)]
            + [ETHER / IP(src=A4, dst=B4, flags="MF") / UDP(dport=4789)],
        ),
    }
    table |= _routing()
    assert set(table) > set(LEGACY_KINDS)
    return {rule: ([*map(bytes, good)], [*map(bytes, bad)]) for rule, (good, bad) in table.items()}


def rule_cases():
    """(a bundle's settings, the frames that they admit, those that they do not)"""
    table = frames()
    for rule, (admitted, _) in table.items():
        refused = [frame for other, (good, bad) in table.items() for frame in bad + (good if other != rule else [])]
        yield {"legacy": {rule: UNLIMITED}}, admitted, refused


def sender_case():
    """The same, for rules that name their senders: by either address, and never a DHCP client."""
    table, other = frames(), "192.0.2.7"
    (ask, offer, *_), (vrrp, vrrp6), (goose, _) = (table[rule][0] for rule in ("dhcp", "vrrp", "ether/0x88b8"))
    senders = {"dhcp": [other], "vrrp": [A4], "ether/0x88b8": [OTHER_MAC], "arp": [other, OTHER_MAC]}
    settings = {
        "legacy": dict.fromkeys([*senders, "nd"], UNLIMITED),
        "legacy_senders": {rule: [*map(packed, named)] for rule, named in senders.items()},
    }
    arp = bytes(ETHER / ARP_REQUEST)
    admitted = [ask, rebuilt(offer, src=other), vrrp, from_other(goose), from_other(arp), *table["nd"][0]]
    admitted.append(bytes(ETHER / ARP(hwsrc=A_MAC, psrc=other, pdst=B4)))
    return settings, admitted, [offer, from_other(offer), rebuilt(vrrp, src=other), vrrp6, goose, arp]
