"""The names of what a sample of a drop shows. userspace/node/base/reasons.c gives a node's tools the same ones."""

from hopper.domain import Domain
from hopper.policy.channels import Run
from hopper.protocol import ETHERNET, ICMP, ICMPV6, TCP, UDP, Flow, is_group

# The reasons for which a packet without a tag is dropped.
UNTAGGED_REASONS = ("untagged", "no_flow", "rate_limited")

_HOP_BY_HOP = 0
_TO_BRIDGES = b"\x01\x80\xc2\0\0"
_BY_TYPE = {0x0806: "arp", 0x88CC: "lldp", 0x88F7: "ptp"}
_BY_PROTOCOL = {2: "igmp", 89: "ospf", 112: "vrrp"}
_BY_PORT = {
    (protocol, port): kind
    for kind, protocol, ports in (
        ("icmp-errors", ICMP, (3, 11, 12)),
        ("icmp-errors", ICMPV6, (1, 2, 3, 4)),
        ("nd", ICMPV6, (133, 134, 135, 136)),
        ("dhcp", UDP, (67, 68, 546, 547)),
        ("bgp", TCP, (179,)),
        ("bfd", UDP, (3784, 3785, 4784)),
        ("rip", UDP, (520, 521)),
    )
    for port in ports
}


def legacy_kind(flow: Flow) -> str | None:
    """The legacy rule that is meant for such packets. It may ask more of them than a sample shows."""
    receiver, _, protocol, port, _ = flow
    if len(receiver) == 6:
        return "stp" if not port and receiver.startswith(_TO_BRIDGES) else _BY_TYPE.get(port)
    if protocol == _HOP_BY_HOP:
        # The port is the protocol behind the options, or 0 from a node that has not looked.
        return "mld" if len(receiver) == 16 and is_group(receiver) and port in (0, ICMPV6) else None
    if protocol == UDP and port in (319, 320) and is_group(receiver):
        return "ptp"
    return _BY_PROTOCOL.get(protocol) or _BY_PORT.get((protocol, port))


def may_be_masqueraded(domain: Domain, node: str, flow: Flow) -> bool:
    """Whether a delegate reports it from an address of its own, which NAT may have put in place of a device's."""
    profile = domain.profiles.get(node)
    is_own = domain.owners.get(flow.sender) == node or bool(profile and profile.has(flow.sender))
    return bool(profile and profile.outside and node in domain.devices and is_own)


def service_text(flow: Flow) -> str:
    """In a policy's words. A channel has protocol 0 for Ethernet mode, and so cannot stand for IP's protocol 0."""
    if flow.protocol == ETHERNET and len(flow.receiver) != 6:
        return legacy_kind(flow) or "ip/0"
    return str(Run(flow.protocol, flow.flags, flow.port, flow.port))


def traffic_text(flow: Flow, reason: str) -> str:
    """The service, and for packets without a tag the legacy rule too, as in `icmp/3 (icmp-errors)`."""
    service, kind = service_text(flow), legacy_kind(flow) if reason in UNTAGGED_REASONS else None
    return f"{service} ({kind})" if kind and kind != service else service
